from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gridwarden.agents.processor import Tick
from gridwarden.agents.subjects import Subjects
from gridwarden.events.columns import microseconds
from gridwarden.events.meter_events import MeterEvent, Meters
from gridwarden.events.topology import MeterChange
from gridwarden.streams.store.snapshots import copied
from tests.builders import (
    DEAD,
    PHASE_LOST,
    START,
    STEP,
    healthy,
    meter_processor,
    reading,
    series,
    simulated,
    steps_of,
    table,
)

YEAR = 4 * 24 * 365


def outcome_of(readings, **options):
    return meter_processor(**options).process({"readings": table(readings)})


def reasons(outcome):
    return [rejection[:2] for rejection in outcome.rejections["readings"]]


def test_the_first_reading_for_a_time_counts():
    outcome = outcome_of([*series(*healthy(3)), reading(1), reading(1, **PHASE_LOST)])
    assert (outcome.alerts, outcome.repeats["readings"]) == ([], 1)
    assert reasons(outcome) == [(4, "conflict")]


def test_a_late_gross_fault_is_raised_and_cleared():
    outcome = outcome_of([reading(0), reading(1), reading(3), reading(4), reading(2, **DEAD)])
    assert steps_of(outcome.alerts) == [("supply_loss", "raised", 2), ("supply_loss", "cleared", 3)]
    assert reasons(outcome) == []


def test_a_late_reading_inside_an_episode_adds_nothing():
    lost = [reading(step, **PHASE_LOST) for step in (1, 3, 2)]
    outcome = outcome_of([reading(0), *lost[:2], reading(4), lost[2]])
    assert steps_of(outcome.alerts) == [("phase_loss", "raised", 1), ("phase_loss", "cleared", 4)]


def test_a_late_healthy_reading_does_not_clear():
    outcome = outcome_of([reading(0), reading(2, **PHASE_LOST), reading(1)])
    assert steps_of(outcome.alerts) == [("phase_loss", "raised", 2)]


def test_lateness_is_per_meter():
    readings = [*series(*healthy(3)), reading(-40, **DEAD), reading(-40, "M-2")]
    assert reasons(outcome_of(readings)) == [(3, "too_late")]
    assert reasons(outcome_of(readings, lateness=86_400)) == []


def test_a_reading_behind_the_window_is_refused_rather_than_counted_twice():
    assert reasons(outcome_of([*series(*healthy(12)), reading(1)])) == [(12, "too_late")]


@pytest.mark.parametrize("ahead", [96, 50 * YEAR], ids=["a day", "years"])
@pytest.mark.parametrize("wrong", [1, 2, 20])
def test_a_jump_forward_does_not_advance_a_meters_time(ahead, wrong):
    steps = [*range(4), *range(ahead, ahead + wrong), *range(30, 34)]
    outcome = outcome_of([*map(reading, steps), reading(34, **PHASE_LOST)])
    assert reasons(outcome) == []
    assert [a.kind for a in outcome.alerts] == ["bad_data"] * (ahead > YEAR) + ["phase_loss"]


@pytest.mark.parametrize("gap", [6, 96])
def test_a_backlog_after_the_newest_reading_leaves_its_fault_open(gap):
    live = reading(10 + gap, **PHASE_LOST)
    readings = [*series(*healthy(10)), live, *map(reading, range(10, 10 + gap)), live]
    outcome = outcome_of([*readings, reading(11 + gap)])
    assert reasons(outcome) == []
    assert steps_of(outcome.alerts) == [
        ("phase_loss", "raised", 10 + gap),
        ("phase_loss", "cleared", 11 + gap),
    ]


def test_an_episode_from_a_clock_years_ahead_is_withdrawn():
    readings = [*series(*healthy(4)), reading(YEAR, **DEAD), *map(reading, range(4, 20))]
    steps = [step for step in steps_of(outcome_of(readings).alerts) if step[0] != "bad_data"]
    assert steps == [("supply_loss", "raised", YEAR), ("supply_loss", "cleared", YEAR)]


def test_a_late_short_circuit_is_not_hidden_by_the_supply_loss_after_it():
    readings = [*series(*healthy(10)), reading(12, **DEAD)]
    readings += [reading(step, ua=90, ia=900) for step in (10, 11)]
    assert steps_of(outcome_of(readings).alerts) == [
        ("supply_loss", "raised", 12),
        ("short_circuit", "raised", 10),
        ("short_circuit", "cleared", 12),
    ]


def test_a_first_reading_from_the_future_does_not_block_the_rest():
    assert reasons(outcome_of([reading(50 * YEAR), *series(*healthy(3))])) == []


def test_a_long_gap_loses_nothing():
    outcome = outcome_of([*series(*healthy(4)), reading(YEAR, **DEAD), reading(YEAR + 1)])
    assert [alert.state for alert in outcome.alerts] == ["raised", "cleared"]
    assert reasons(outcome) == []


def fleet(steps, quiet=(), count=4):
    """`quiet` holds the steps at which M-0 says nothing."""
    return [
        reading(step, f"M-{meter}")
        for step in steps
        for meter in range(count)
        if meter or step not in quiet
    ]


@pytest.mark.parametrize("count", [2, 30])
def test_a_meter_is_silent_when_it_misses_readings_that_others_make(count):
    alerts = outcome_of(fleet(range(30), range(10, 20), count), whole_feed=True).alerts
    assert steps_of(alerts) == [("silent", "raised", 12.5), ("silent", "cleared", 20)]
    assert {alert.subject for alert in alerts} == {"M-0"}


def test_two_missed_readings_are_not_silence():
    assert outcome_of(fleet(range(30), [10, 11]), whole_feed=True).alerts == []


def test_no_meter_is_silent_while_the_whole_feed_is_down():
    staggered = [
        reading(step + meter / 30, f"M-{meter}")
        for step in [*range(10), *range(200, 210)]
        for meter in range(30)
    ]
    assert outcome_of(staggered, whole_feed=True).alerts == []


def test_each_meter_has_its_own_cadence():
    slow = [step for step in range(200) if step % 24]
    assert outcome_of(fleet(range(200), slow), whole_feed=True).alerts == []


def test_one_clock_far_ahead_silences_nobody():
    processor = meter_processor()
    for step in range(12):
        readings = [*fleet([step], count=20), reading(step + YEAR, "ahead")]
        assert processor.process({"readings": table(readings)}).alerts == []
        assert step < 2 or processor.tick(processor.pulse()).alerts == []


def ticking(*deliveries):
    """The alerts of deliveries with two ticks after each, as a worker makes them."""
    processor, alerts = meter_processor(), []
    for readings in deliveries:
        alerts += processor.process({"readings": table(readings)}).alerts
        alerts += [alert for _ in "12" for alert in processor.tick(processor.pulse()).alerts]
    return [(alert.subject, alert.state) for alert in alerts]


def test_one_reading_from_the_future_does_not_stop_the_feeds_time():
    steps = [fleet([step], quiet=range(8, 20)) for step in range(6, 20)]
    assert ticking(fleet(range(6)), [reading(YEAR, "ahead")], *steps) == [("M-0", "raised")]


def test_one_reading_from_the_future_does_not_stop_a_replays_ticks():
    readings = [*fleet(range(6)), reading(YEAR, "ahead"), *fleet(range(6, 20), range(8, 20))]
    assert steps_of(outcome_of(readings, whole_feed=True).alerts) == [("silent", "raised", 10.5)]


def test_meters_that_deliver_a_day_at_once_are_silent_only_after_missing_one():
    def day(number, meters):
        steps = range(96 * number, 96 * number + 96)
        return [[reading(step, f"M-{meter}") for step in steps] for meter in meters]

    usual = [*day(0, range(6)), *day(1, range(6)), *day(2, range(1, 6))]
    assert ticking(*usual) == []
    assert ticking(*usual, *day(3, range(1, 6))) == [("M-0", "raised")]


def test_a_meter_without_supply_is_not_also_silent():
    readings = [*fleet(range(8)), reading(8, "M-0", **DEAD), *fleet(range(8, 30), range(30))]
    assert [alert.kind for alert in outcome_of(readings, whole_feed=True).alerts] == ["supply_loss"]


def disorderly(seed):
    """Changes, readings and events, with gaps, repeats, disorder, scales, moves and removals."""
    registry, readings = simulated(30, 40, seed, fault_share=0.2)
    rng = np.random.default_rng(seed)
    rows = np.arange(readings.num_rows)
    factors = np.where((rows % 30 == 5) & (rows > 200) & (rows < 900), 100, 1).astype("f4")
    for name in "ua", "ub", "uc":
        readings = readings.set_column(
            readings.column_names.index(name), name, pc.multiply(readings[name], factors)
        )
    rows = rows[(rows % 30 > 1) | (rows < 300) | (rows > 700)]
    rows = np.concatenate([rows, rng.choice(rows, 50)])
    delays = rng.exponential(200, len(rows)) * (rng.random(len(rows)) < 0.1)

    def some(count, field, values):
        times = START + np.sort(rng.uniform(0, 40, count)) * STEP
        return [
            {"meter_id": f"M-{rng.integers(1, 35)}", "time": time, field: rng.choice(values).item()}
            for time in times
        ]

    changes = table(some(8, "removed", [True]) + some(8, "feeder", ["F-8", "F-9"]), MeterChange)
    events = table(some(60, "code", ["last_gasp", "restored", "sag_a", "sag_end", "?"]), MeterEvent)
    return (
        pa.concat_tables([registry[:20], changes]),
        readings.take(rows[np.argsort(rows + delays)]),
        events,
    )


@settings(max_examples=25)
@given(st.integers(0, 1000), st.lists(st.integers(0, 1200), max_size=30), st.booleans())
def test_any_cut_into_batches_and_any_restore_give_the_same_outcome(seed, cuts, restoring):
    registry, readings, events = disorderly(seed)
    reached = np.maximum.accumulate(microseconds(readings["time"]))
    after_readings = np.searchsorted(reached, microseconds(events["time"]), "right")
    options = {"whole_feed": True, "learning": True, "settings": Meters(per_shard=31)}

    def run(bounds):
        processor = meter_processor(**options)
        processor.process({"topology": registry})
        alerts, samples, rejected = [], [], set()
        for start, end in pairwise(bounds):
            first, last = np.searchsorted(after_readings, [start, end]).tolist()
            outcome = processor.process(
                {"readings": readings[start:end], "meter_events": events[first:last]}
            )
            alerts += outcome.alerts
            samples += outcome.sent.get("samples.meter", [])
            for stream, offset in ("readings", start), ("meter_events", first):
                rejected |= {
                    (stream, offset + bad.position, bad.reason)
                    for bad in outcome.rejections.get(stream, [])
                }
            if restoring:
                state, processor = copied(processor.state()), meter_processor(**options)
                processor.restore(state)
        long_after = processor.tick(Tick(int(reached[-1]) + 365 * 86_400 * 10**6, 0))
        return alerts + long_after.alerts, samples, rejected

    whole = run([0, 2400])
    assert len({alert.id for alert in whole[0]}) == len(whole[0]) > 10
    assert run([0, *sorted(cuts), 2400]) == whole


@given(st.lists(st.lists(st.text(max_size=3), max_size=40), max_size=6))
def test_subjects_get_rows_as_a_dict_would_give_them(batches):
    subjects, expected = Subjects(), {}
    for ids in batches:
        rows = subjects.rows(pa.array(ids, pa.string())).tolist()
        assert rows == [expected.setdefault(name, len(expected)) for name in ids]
    assert subjects.names(np.arange(len(subjects))) == list(expected)
