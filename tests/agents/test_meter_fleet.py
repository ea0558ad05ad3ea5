"""Meters that move, leave, or are too many."""

import pytest

from gridwarden.agents.processor import Tick
from gridwarden.events.base import to_microseconds
from gridwarden.events.meter_events import Meters
from gridwarden.events.topology import MeterChange
from tests.builders import (
    PHASE_LOST,
    START,
    STEP,
    healthy,
    meter_processor,
    reading,
    series,
    steps_of,
    table,
    volts,
)

DAY = 96
HOME = {"meter_id": "M-1", "nominal_voltage": 230, "transformer": "T-1", "feeder": "F-1"}


def change(step, meter="M-1", **fields):
    return {"meter_id": meter, "time": None if step is None else START + step * STEP} | fields


def read(processor, readings):
    return processor.process({"readings": table(readings)})


def register(processor, *changes):
    return processor.process({"topology": table(changes, MeterChange)})


def tick(processor, step):
    return processor.tick(Tick(to_microseconds(START + step * STEP), 0)).alerts


def size(processor):
    return sum(array.nbytes for array in processor.state().values())


@pytest.mark.parametrize("step", [10, None], ids=["timed", "untimed"])
@pytest.mark.parametrize(
    ("fields", "restarts"),
    [
        ({"transformer": "T-2"}, True),
        ({"feeder": "F-2"}, True),
        ({"nominal_voltage": 240}, True),
        ({"transformer": "T-1", "nominal_voltage": 230}, False),
        ({"region": "first given"}, False),
    ],
)
def test_a_meter_that_moves_or_is_rerated_restarts_its_baseline(fields, restarts, step):
    processor = meter_processor(HOME)
    read(processor, series(*healthy(10)))
    register(processor, change(step, **fields))
    heavy = {"ia": 80, "ib": 80, "ic": 80}
    *_, sag = read(processor, [reading(10, **heavy), reading(11, **heavy, **volts(190))]).verdicts
    surge = sag.evidence["features"]["lowest_phase_current_to_baseline"]
    assert surge == pytest.approx(1 if restarts else 80 / 18.7, rel=0.05)


def test_a_moved_meter_learns_its_level_and_phases_anew():
    there = {"ua": 120, "ub": 121, "uc": 0, "ic": 0}
    readings = series(*healthy(10), *[there] * 10)
    changes = change(None, transformer="T-1"), change(10, transformer="T-2")
    assert read(meter_processor(*changes), readings).alerts == []
    assert read(meter_processor(changes[0]), readings).alerts != []


def test_a_removal_clears_alerts_and_leaves_a_new_meter():
    processor = meter_processor(HOME)
    raised = read(processor, series({}, PHASE_LOST | {"pf": 300})).alerts
    cleared = register(processor, change(None, removed=True)).alerts
    assert {(a.episode, "cleared") for a in raised} == {(a.episode, a.state) for a in cleared}
    assert len(cleared) == 2
    (verdict,) = read(processor, [reading(1, **volts(120))]).verdicts
    assert (verdict.label, verdict.topology_version) == ("normal", 0)


@pytest.mark.parametrize("whole_feed", [False, True], ids=["live", "replay"])
def test_a_meter_removed_at_a_time_is_cleared_then_and_never_silent(whole_feed):
    processor, alerts = meter_processor(HOME, change(9.5, removed=True), whole_feed=whole_feed), []
    for step in range(30):
        own = [reading(step, **(PHASE_LOST if step > 7 else {}))] * (step < 10)
        alerts += read(processor, [*own, reading(step, "M-2"), reading(step, "M-3")]).alerts
        alerts += [] if whole_feed else tick(processor, step) + tick(processor, step)
    assert steps_of(alerts) == [("phase_loss", "raised", 8), ("phase_loss", "cleared", 9.5)]


def test_a_registration_after_a_removal_starts_afresh():
    changes = HOME, change(2, removed=True), change(2, nominal_voltage=120)
    (alert,) = read(meter_processor(*changes), series(*healthy(3))).alerts
    assert (alert.kind, "transformer" in alert.evidence) == ("overvoltage", False)


def test_long_silence_clears_alerts_and_frees_all_but_a_registration():
    processor = meter_processor(HOME, settings=Meters(forget_after=10 * 86_400), whole_feed=True)
    names = [f"M-{number}" for number in range(1, 41)]
    faults = [{}] * 5 + [PHASE_LOST]
    alerts = read(
        processor, [reading(s, m, **f) for s, f in enumerate(faults) for m in names]
    ).alerts
    before = size(processor)
    stayers = [reading(step, f"S-{m}") for step in range(6, 20 * DAY, 2) for m in range(8)]
    alerts += read(processor, stayers).alerts
    by_state = [{a.episode for a in alerts if a.state == state} for state in ("raised", "cleared")]
    assert by_state[0] == by_state[1]
    assert len(by_state[0]) == 2 * len(names)
    assert size(processor) < before / 4
    (alert,) = read(processor, [reading(20 * DAY, **volts(120))]).alerts
    assert (alert.kind, alert.evidence["transformer"]) == ("undervoltage", "T-1")


def test_old_and_repeated_changes_take_no_room():
    moves = [change(step, transformer=f"T-{step}") for step in range(500)]
    processor = meter_processor(*[HOME] * 500, *moves)
    tick(processor, 100 * DAY)
    assert size(processor) < size(meter_processor(HOME)) + 100
    register(processor, change(None, feeder="F-2"))
    (alert,) = read(processor, [reading(100 * DAY, **volts(140))]).alerts
    place = alert.evidence["transformer"], alert.evidence["feeder"]
    assert (alert.topology_version, place) == (501, ("T-499", "F-2"))


def test_meters_beyond_the_limit_are_refused_until_one_is_removed():
    processor = meter_processor(settings=Meters(per_shard=2))
    readings = [reading(0, meter) for meter in "ABCAD"] + [reading(0, "B", **PHASE_LOST)]
    rejected = [bad[:2] for bad in read(processor, readings).rejections["readings"]]
    assert rejected == [(2, "too_many_meters"), (4, "too_many_meters"), (5, "conflict")]
    (refused,) = register(processor, change(None, "A", removed=True), HOME).rejections["topology"]
    assert refused[:2] == (1, "too_many_meters")
    tick(processor, 1)
    outcome = read(processor, [reading(1, "C"), reading(1, "B", **PHASE_LOST)])
    assert (outcome.rejections["readings"], [a.subject for a in outcome.alerts]) == ([], ["B"])
