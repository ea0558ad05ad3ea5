import pytest

from gridwarden.events.meter_events import MeterEvent, Meters
from tests.builders import (
    DEAD,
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

GASP, RESTORED = "3.26.0.85", "3.26.0.216"
SAG_A, SAG_A_END, SAG_B, SAG_B_END = "3.26.131.223", "3.26.131.224", "3.26.132.223", "3.26.132.224"


def event(step, code, meter="M-1"):
    return {"meter_id": meter, "time": START + step * STEP, "code": code}


def as_they_come(*arrivals, **options):
    """The outcome of each event or reading, after four healthy readings."""
    processor = meter_processor(**options)
    processor.process({"readings": table(series(*healthy(4)))})
    return [
        processor.process(
            {"meter_events": table([one], MeterEvent)}
            if "code" in one
            else {"readings": table([one])}
        )
        for one in arrivals
    ]


def steps(*arrivals, **options):
    return [step for each in as_they_come(*arrivals, **options) for step in steps_of(each.alerts)]


def episode(kind, raised, cleared):
    return [(kind, "raised", raised), (kind, "cleared", cleared)]


@pytest.mark.parametrize(
    ("arrivals", "raised", "cleared"),
    [
        ([event(3.5, GASP), event(5.5, RESTORED)], 3.5, 5.5),
        ([event(3.5, GASP), reading(4, **DEAD), event(4.5, RESTORED), reading(5)], 3.5, 4.5),
        ([event(3.5, GASP), reading(6), event(5.5, RESTORED)], 3.5, 6),
        ([reading(4, **DEAD), event(3.5, GASP), event(4.5, RESTORED)], 4, 4.5),
        ([reading(4, **DEAD), reading(5), event(3.5, GASP), event(4.5, RESTORED)], 4, 5),
        ([event(3.5, GASP), event(5.5, RESTORED), reading(4, **DEAD), reading(6)], 3.5, 5.5),
        ([event(5.5, RESTORED), event(3.5, GASP)], 3.5, 5.5),
        ([event(4.5, GASP), reading(4), reading(4.5), event(5, RESTORED)], 4.5, 5),
        ([event(3.5, GASP), event(3.5, GASP), event(5, RESTORED), event(3.5, GASP)], 3.5, 5),
        ([event(3.5, GASP), reading(5, **DEAD), event(4, RESTORED), reading(6)], 3.5, 6),
    ],
    ids=[
        "events alone",
        "events around a reading",
        "a reading shows the return",
        "the gasp follows the reading",
        "both events follow the readings",
        "the readings follow both events",
        "restored comes first",
        "healthy readings up to the gasp",
        "repeats",
        "dead again after restored",
    ],
)
def test_an_outage_is_one_episode_in_whatever_order_it_is_told(arrivals, raised, cleared):
    assert steps(*arrivals) == episode("supply_loss", raised, cleared)


def test_each_outage_is_its_own_episode():
    arrivals = [event(4, GASP), event(5, RESTORED), event(6, GASP), event(7, RESTORED)]
    assert steps(*arrivals) == episode("supply_loss", 4, 5) + episode("supply_loss", 6, 7)


def test_a_sag_lasts_until_all_of_its_phases_are_back():
    arrivals = [event(4, SAG_A), event(4, SAG_B), reading(5, **volts(190)), event(6, SAG_A_END)]
    arrivals += [event(7, SAG_B_END), event(8, "sag_end_c")]
    assert steps(*arrivals) == episode("undervoltage", 4, 8)


def test_readings_end_a_swell_whose_end_was_never_announced():
    assert steps(event(3.5, "3.26.133.248"), *map(reading, range(4, 8))) == episode(
        "overvoltage", 3.5, 6
    )


def test_a_sag_adds_nothing_to_a_graver_episode_and_gives_way_to_one():
    lost = reading(4, **PHASE_LOST)
    assert steps(lost, event(4.5, SAG_A), event(4.6, SAG_A_END)) == [("phase_loss", "raised", 4)]
    assert steps(event(4, SAG_A), event(5, GASP)) == [
        *episode("undervoltage", 4, 5),
        ("supply_loss", "raised", 5),
    ]


def test_codes_come_from_the_settings_and_an_unknown_one_is_rejected():
    settings = Meters(codes={"POWER_DOWN": "last_gasp", "3.*": "ignored"})
    arrivals = event(4, "3.12.0.257"), event(4, "POWER_DOWN"), event(5, RESTORED), event(6, "7.1")
    outcomes = as_they_come(*arrivals, settings=settings)
    assert [len(each.alerts) for each in outcomes] == [0, 1, 1, 0]
    assert outcomes[1].alerts[0].evidence["event_code"] == "POWER_DOWN"
    rejected = [[bad.reason for bad in each.rejections["meter_events"]] for each in outcomes]
    assert rejected == [[], [], [], ["unknown_code"]]


def test_a_meter_that_gasped_is_not_also_silent():
    readings = [reading(s, f"M-{m}") for s in range(30) for m in range(4) if m != 1 or s < 10]
    batch = {"readings": table(readings), "meter_events": table([event(9.5, GASP)], MeterEvent)}
    alerts = meter_processor(whole_feed=True).process(batch).alerts
    assert steps_of(alerts) == [("supply_loss", "raised", 9.5)]
    assert alerts[0].evidence["window"]["ua"] == [231] * 8
