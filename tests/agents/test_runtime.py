"""The parts of the worker that need no broker."""

import asyncio
import json
import logging
import time
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gridwarden.agents.live import quarantine
from gridwarden.agents.live.watch import Watch
from gridwarden.cli.stack import local_redis
from gridwarden.streams import logs
from gridwarden.streams.closing import close_promptly
from gridwarden.streams.settings import Settings
from gridwarden.streams.store.connection import connect
from gridwarden.streams.store.leases import Leases, workers_key
from gridwarden.streams.store.status import ShardStatus, Status
from tests.builders import meter_processor, simulated


@settings(max_examples=10)
@given(st.sets(st.integers(0, 199), max_size=4))
def test_poisonous_events_are_set_aside_and_leave_no_trace(poisonous):
    readings = simulated(10, 20, seed=1, fault_share=0.3)[1]
    marked = readings.append_column("_poison", [[row in poisonous for row in range(200)]])
    processor = meter_processor()

    def process(batch):
        outcome = processor.process(batch)
        assert not any(batch["readings"]["_poison"].to_pylist())
        return outcome

    outcomes = list(quarantine.sift(processor, {"readings": marked}, process))
    others = readings.filter([row not in poisonous for row in range(200)])
    expected = meter_processor().process({"readings": others}).alerts
    assert [alert for outcome in outcomes for alert in outcome.alerts] == expected
    rejected = [found for outcome in outcomes for found in outcome.rejections["readings"]]
    assert [(r.position, r.reason) for r in rejected] == [
        (p, "poisonous") for p in sorted(poisonous)
    ]


def troubles_over(*reports):
    """What stands after each of a shard's reports, two seconds apart."""
    watch, known, found = Watch(Settings()), set(), []
    for look, report in enumerate(reports):
        now = 10_000 + 2 * look
        shard = ShardStatus(**{"job": "meters", "shard": 0, "reported": now} | report)
        known = dict(watch.troubles(Status(now=now, workers=[], shards=[shard]), set(known)))
        found.append([kind for kind, _ in known])
    return found


def test_lag_is_news_while_it_grows_and_stands_until_it_is_small():
    growing = [{"lag": 1000 * n, "lag_seconds": 70} for n in range(1, 7)]
    shrinking = [{"lag": 500, "lag_seconds": 40}, {"lag": 5, "lag_seconds": 1}]
    assert troubles_over(*growing, *shrinking)[4:] == [[], ["lag_growing"], ["lag_growing"], []]
    assert not any(troubles_over(*reversed(growing)))


def test_a_feed_is_silent_only_if_it_was_heard_and_nothing_waits_unread():
    assert troubles_over({"heard": {"readings": 1}}) == [["feed_silent"]]
    assert troubles_over({}, {"heard": {"readings": 1}, "lag": 9}) == [[], []]


def test_a_shard_that_nobody_serves_is_news_once_workers_have_had_time():
    found = troubles_over(*[{"reported": 1}] * 40, {})
    assert (found[0], found[-2], found[-1]) == ([], ["shard_unserved"], [])


def test_shards_are_shared_among_the_workers_that_offer_their_job():
    async def share(url):
        async with connect(Settings(redis=url)) as redis:
            both, *others = (Leases(redis, "p", 60) for _ in range(3))
            offers = {both: {"meters": 8, "dispatch": 1}} | {one: {"meters": 8} for one in others}
            everything = await both.renew(offers[both], [])
            for other in others:
                assert not await other.renew(offers[other], [])
            # What it still runs stays its own until it has stopped.
            kept = await both.renew(offers[both], everything)
            assert not await others[0].renew(offers[others[0]], [])
            await both.renew(offers[both], kept)
            return [await worker.renew(offer, []) for worker, offer in offers.items()]

    with local_redis() as url:
        shares = asyncio.run(share(url))
    assert "dispatch:0" in shares[0]
    assert sorted(len(each - {"dispatch:0"}) for each in shares) == [2, 3, 3]
    assert len(set().union(*shares)) == 9


def test_a_silent_workers_shards_go_to_those_who_were_told_to_load_them():
    async def inherit(url):
        async with connect(Settings(redis=url)) as redis:
            silent, *heirs = (Leases(redis, "p", 60) for _ in range(3))
            everything = await silent.renew({"meters": 5}, [])
            ((name, expiry),) = await redis.zrange(workers_key("p"), 0, -1, withscores=True)

            async def renew(order):
                return {heir: await heir.renew({"meters": 5}, []) for heir in order}

            await renew(heirs)
            assert not any(heir.inherited for heir in heirs)
            await redis.zadd(workers_key("p"), {name: expiry - 10_000})
            assert not any((await renew(heirs)).values())
            told = {heir: heir.inherited for heir in heirs}
            assert sorted(shard for each in told.values() for shard in each) == sorted(everything)
            await redis.zadd(workers_key("p"), {name: 0})
            assert await renew(reversed(heirs)) == told

    with local_redis() as url:
        asyncio.run(inherit(url))


@pytest.mark.parametrize("terminal", [False, True])
def test_a_log_line_is_one_line_without_passwords(monkeypatch, terminal):
    monkeypatch.setattr("sys.stderr.isatty", lambda: terminal)
    message = "M-1\nERROR \x1b[2J at rediss://me:s3cret@host"
    line = logs.Formatter().format(logging.makeLogRecord({"msg": message, "job": "meters"}))
    assert line.isprintable()
    assert "s3cret" not in line
    assert line.endswith("job=meters") if terminal else json.loads(line)["job"] == "meters"


def test_closing_ends_even_if_a_cancellation_is_swallowed():
    stages = []

    async def close():
        with suppress(asyncio.CancelledError):
            await asyncio.Event().wait()
        stages.append("swallowed")
        try:
            await asyncio.Event().wait()
        finally:
            stages.append("ended")

    asyncio.run(close_promptly(close))
    assert stages == ["swallowed", "ended"]


def test_a_busy_worker_keeps_its_lease_and_a_stuck_one_loses_it():
    async def taken_after_each_stall(url):
        async with connect(Settings(redis=url)) as redis:
            stalled, taken = Leases(redis, "p", 2), []
            stalled.prolong_while_busy(lambda: connect(Settings(redis=url)))
            await stalled.renew({"meters": 2}, [])
            for seconds in 3, 5.5:
                time.sleep(seconds)  # noqa: ASYNC251 - the event loop is meant to stand still
                taken.append(len(await Leases(redis, "p", 1).renew({"meters": 2}, [])))
            await stalled.leave()
            return taken

    with local_redis() as url:
        assert asyncio.run(taken_after_each_stall(url)) == [0, 2]
