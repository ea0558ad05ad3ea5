import asyncio
import random
import secrets
import time
from datetime import timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gridwarden.cli.stack import local_redis
from gridwarden.events.outputs import DeadLetter
from gridwarden.streams.settings import Settings
from gridwarden.streams.store.connection import connect
from gridwarden.streams.store.history import (
    AlertQuery,
    DeadLetterQuery,
    History,
    IncidentQuery,
    document_of,
)
from tests.agents.incidents.room import START, Room, alert, cleared, meters, out

KINDS, SEVERITIES = ["leakage", "silent", "supply_loss"], ["low", "high"]
_rng = random.Random(1)
RAISED = [
    alert(f"M-{n % 7}", _rng.choice(KINDS), n // 7, severity=_rng.choice(SEVERITIES))
    for n in range(140)
]
ALERTS = RAISED + cleared(RAISED[::3], 12)


@pytest.fixture(scope="module")
def run():
    with local_redis() as url:

        def run(scenario, **incidents):
            async def main():
                own = Settings(redis=url, prefix=secrets.token_hex(4), incidents=incidents)
                async with connect(own) as redis:
                    await scenario(History(redis, own), redis)

            asyncio.run(main())

        yield run


async def everything(ask, query):
    items, page = [], None
    while page is None or page.next:
        page = await ask(query.model_copy(update={"cursor": page and page.next}))
        assert len(page.items) <= query.limit
        items += page.items
    return items


minutes = st.none() | st.integers(0, 20).map(lambda n: START + timedelta(minutes=n))


@settings(max_examples=40)
@given(
    query=st.builds(
        AlertQuery,
        since=minutes,
        until=minutes,
        limit=st.sampled_from([1, 7, 1000]),
        cursor=st.none(),
        kind=st.lists(st.sampled_from(KINDS), max_size=2),
        severity=st.lists(st.sampled_from(SEVERITIES), max_size=1),
        state=st.lists(st.sampled_from(["raised", "cleared"]), max_size=1),
        subject=st.sampled_from([None, None, "M-3", "nobody"]),
    )
)
def test_pages_hold_each_match_once_and_newest_first(run, query):
    async def scenario(history, _):
        await history.add(ALERTS + ALERTS[:50])
        found = await everything(history.alerts, query)
        expected = [
            each
            for each in ALERTS
            if (query.since or START) <= each.time < (query.until or START + timedelta(1))
            and each.kind in (query.kind or KINDS)
            and each.severity in (query.severity or SEVERITIES)
            and each.state in (query.state or [each.state])
            and query.subject in (None, each.subject)
        ]
        assert sorted(found, key=lambda a: a.id) == sorted(expected, key=lambda a: a.id)
        assert [each.time for each in found] == sorted((a.time for a in found), reverse=True)

    run(scenario)


def test_incidents_show_their_latest_revision_and_find_their_alerts(run):
    one, two = meters("F1"), meters("F2")
    groups = out(one), out(two[:20]), out(two[20:40]), out(one[:1], kind="leakage")
    room, alerts = Room(one + two), [each for group in groups for each in group]
    room.hear(alerts, then=10)
    trip = room.act(room.incidents[0], "acknowledge")

    async def scenario(history, _):
        await history.add(alerts + out(one, minute=600) + room.published + room.published[:3])
        assert await history.incident(trip.id) == trip
        assert (await history.incidents(IncidentQuery(state=["acknowledged"]))).items == [trip]
        assert (await history.incidents(IncidentQuery(subject="F1"))).items == [trip]
        assert await history.incident_counts() == {
            "acknowledged": {"critical": 1},
            "unacknowledged": {"high": 3},
        }
        found = [
            await everything(history.alerts, AlertQuery(incident=each.id, limit=3))
            for each in room.incidents
        ]
        assert {frozenset(a.id for a in own) for own in found} == {
            frozenset(a.id for a in group) for group in groups
        }
        assert (await history.alerts(AlertQuery(incident="none"))).items == []

    run(scenario)


def test_the_feed_resumes_and_says_when_a_reader_has_fallen_off(run):
    async def scenario(history, redis):
        start = await history.position()
        waiting = asyncio.create_task(history.follow(start, limit=4, wait=5))
        await history.add(ALERTS[:10] * 2)
        first = await waiting
        rest = await history.follow(first.position)
        assert [entry.json for entry in first.entries + rest.entries] == [
            each.model_dump_json() for each in ALERTS[:10]
        ]
        assert await history.follow(rest.position) == ([], rest.position, False)
        await history.add(ALERTS[10:30])
        assert (await history.follow(first.position)).gap
        assert len((await history.follow(rest.position)).entries) == 20
        assert not (await history.follow(start, ["incident"])).gap
        for nonsense in "", "x", "²", "9" * 17, "9" * 99:
            assert (await history.follow(nonsense)).gap
        end = await history.position()
        await redis.flushall()
        await history.add(ALERTS)
        assert (await history.follow(end)).gap

    run(scenario, kept_alerts=20)


def test_count_and_age_bound_it_but_an_active_incident_stays(run):
    room = Room()
    room.hear(out(map(str, range(5)), source="equipment"))
    active, *_ = room.incidents
    room.hear(cleared(out(map(str, range(1, 5)), source="equipment")))

    async def scenario(history, redis):
        await redis.flushall()
        await history.add(ALERTS + room.published)
        assert await history.sizes() == {"alert": 20, "incident": 3, "dead_letter": 0}
        assert await history.alert(ALERTS[0].id) is None
        assert await history.incident(active.id) == active
        tomorrow = history.bounds("alert")._replace(oldest_sent=int(time.time() + 86_400) * 1000)
        await history.shelves.put("alert", [], tomorrow)
        assert [key.rpartition(b":")[2] for key in await redis.keys("*:alert:*")] == [b"feed"]

    run(scenario, kept_alerts=20, kept_incidents=2)


def test_large_dead_letters_are_bounded_by_their_size(run):
    where = {"topic": "t", "partition": 0, "row": None, "detail": "", "size": 1}
    payload = _rng.randbytes(300_000).hex()
    letters = [
        DeadLetter(id=str(n), offset=n, reason="big", payload=payload, **where) for n in range(60)
    ]

    async def scenario(history, _):
        await history.add(letters)
        assert 30 < (await history.sizes())["dead_letter"] < 56
        assert await history.dead_letter("59") == letters[-1]
        assert (await history.dead_letters(DeadLetterQuery(reason=["late"]))).items == []

    run(scenario, kept_dead_letters=100)


def test_a_writer_whose_offsets_are_not_the_stored_ones_is_refused(run):
    async def scenario(history, _):
        document = document_of(ALERTS[0], ALERTS[0].model_dump_json(), int(time.time() * 1000))
        put, bounds = history.shelves.put, history.bounds("alert")
        assert not await put("alert", [document], bounds, ('{"a": 1}', '{"a": 2}'))
        assert await history.alert(document.id) is None
        assert await put("alert", [document], bounds, ("{}", '{"a": 1}'))

    run(scenario)
