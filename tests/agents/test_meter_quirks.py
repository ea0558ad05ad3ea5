"""What real meters send: none of it is an electrical fault, and none of it hides one."""

from datetime import UTC, datetime, timedelta, timezone

import numpy as np
import pyarrow as pa
import pytest

from gridwarden.events.columns import TIMESTAMP, check_rows
from gridwarden.events.readings import Reading
from tests.builders import (
    DEAD,
    HEALTHY,
    PHASE_LOST,
    START,
    STEP,
    meter_processor,
    reading,
    steps_of,
    table,
    volts,
)

VOLTS, AMPERES = ("ua", "ub", "uc"), ("ia", "ib", "ic", "i_residual")
SHORT = {"ua": 95, "ub": 240, "uc": 244, "ia": 120}
FAULTS = [
    (PHASE_LOST, "phase_loss"),
    (DEAD, "supply_loss"),
    (volts(295), "overvoltage"),
    (volts(140), "undervoltage"),
    (SHORT, "short_circuit"),
    ({"i_residual": 1.2}, "leakage"),
]
YEAR = 365 * 96


@pytest.fixture(params=["registered", "unregistered"])
def judge(request):
    registry = [{"meter_id": "M-1", "nominal_voltage": 230}] * (request.param == "registered")
    return lambda readings: meter_processor(*registry, whole_feed=True).process(
        {"readings": table(readings)}
    )


def lively(steps, **changes):
    """Healthy readings whose last digits move."""
    usual = HEALTHY | {"i_residual": 0.004}
    return [
        reading(
            step,
            **{
                name: value * (1 + 0.003 * np.sin(step + at))
                for at, (name, value) in enumerate(usual.items())
            }
            | changes,
        )
        for step in steps
    ]


def scaled(readings, factor, fields):
    return [each | {name: each[name] * factor for name in fields} for each in readings]


def raised(outcome):
    assert outcome.rejections["readings"] == []
    return [(kind, step) for kind, state, step in steps_of(outcome.alerts) if state == "raised"]


@pytest.mark.parametrize("code", [65535, 4294967.295, 2147483.647, -9999, 65.535, 655.35])
@pytest.mark.parametrize("fields", [("ua",), VOLTS, ("i_residual",), (*VOLTS, *AMPERES, "pf")])
@pytest.mark.parametrize("start", [0, 10])
def test_error_codes_are_reported_once(judge, code, fields, start):
    readings = lively(range(start)) + lively(range(start, start + 5), **dict.fromkeys(fields, code))
    readings += lively(range(start + 5, 20)) + lively([20], **SHORT)
    assert raised(judge(readings)) == [("bad_data", start), ("short_circuit", 20)]


def test_an_error_code_that_comes_and_goes_does_not_flap(judge):
    readings = [lively([step], **({} if step % 30 else {"ia": 65535}))[0] for step in range(300)]
    assert raised(judge(readings)) == [("bad_data", 0), ("bad_data", 30)]


@pytest.mark.parametrize("factor", [10, 100, 1000])
@pytest.mark.parametrize("fields", [VOLTS, VOLTS + AMPERES], ids=["voltages", "everything"])
@pytest.mark.parametrize("start", [0, 10])
def test_scaled_values_are_reported_once_and_faults_are_still_found(judge, factor, fields, start):
    for fault, kind in FAULTS:
        true = lively(range(20)) + lively([20, 21], **fault) + lively(range(22, 60))
        outcome = judge(true[:start] + scaled(true[start:40], factor, fields) + true[40:])
        assert raised(outcome) == [("bad_data", start), (kind, 20)]
        assert [alert.state for alert in outcome.alerts][2:] == ["cleared"] * 2
        assert f"{factor} times" in outcome.alerts[0].evidence["summary"]
        assert outcome.alerts[1].evidence["reading"]["ua"] == pytest.approx(true[20]["ua"], 1e-4)


@pytest.mark.parametrize("factor", [0.1, 0.01, 0.001])
@pytest.mark.parametrize("start", [0, 10])
def test_shrunken_voltages_under_load_are_no_supply_loss(judge, factor, start):
    true = lively(range(20), p_kw=4.1) + lively([20], **DEAD)
    outcome = judge(true[:start] + scaled(true[start:], factor, VOLTS))
    assert raised(outcome) == [("bad_data", start), ("supply_loss", 20)]


@pytest.mark.parametrize("stray", [22.9, 2.3, 0.23])
def test_a_dead_line_at_a_tenth_of_its_voltage_is_not_taken_for_a_scale(judge, stray):
    readings = lively(range(10)) + lively(range(10, 15), **DEAD | volts(stray))
    assert [kind for kind, _ in raised(judge(readings))] == ["supply_loss"]


@pytest.mark.parametrize("factor", [10, 100, 1000])
@pytest.mark.parametrize(("start", "power"), [(0, 4.1), (10, None)])
def test_scaled_currents_are_no_leakage(judge, factor, start, power):
    true = lively(range(20), p_kw=power) + lively([20], i_residual=1.2) + lively(range(21, 50))
    outcome = judge(true[:start] + scaled(true[start:30], factor, AMPERES) + true[30:])
    assert raised(outcome) == [("bad_data", start), ("leakage", 20)]


@pytest.mark.parametrize("factor", [10, 100, 1000])
@pytest.mark.parametrize("start", [0, 10])
@pytest.mark.parametrize("fields", [AMPERES, AMPERES[:3]], ids=["all", "not the residual"])
def test_currents_that_the_power_belies_neither_make_a_fault_nor_hide_one(
    judge, factor, start, fields
):
    true = lively(range(20), p_kw=4.1) + lively([20], p_kw=4.1, i_residual=0.5)
    true += lively(range(21, 30), p_kw=4.1) + lively([30], **SHORT)
    outcome = judge(true[:start] + scaled(true[start:], factor, fields))
    assert raised(outcome) == [("bad_data", start), ("leakage", 20), ("short_circuit", 30)]


@pytest.mark.parametrize("factor", [100, 1000])
@pytest.mark.parametrize("start", [0, 10])
def test_power_shows_scaled_currents_without_a_power_factor(judge, factor, start):
    true = lively(range(20), p_kw=0.5, pf=None, ia=1, ib=0.7, ic=0.6, i_residual=0.009)
    outcome = judge(true[:start] + scaled(true[start:], factor, AMPERES))
    assert raised(outcome) == [("bad_data", start)]


def test_currents_that_are_rescaled_during_an_undervoltage_are_no_short_circuit(judge):
    true = lively(range(10), p_kw=4.1) + lively(range(10, 20), p_kw=3.3, **volts(185))
    outcome = judge(true[:15] + scaled(true[15:], 100, AMPERES))
    assert raised(outcome) == [("undervoltage", 12), ("bad_data", 15)]


def test_milliamperes_are_known_by_their_size_where_there_is_no_power(judge):
    true = [reading(step, i_residual=0.004) for step in range(10)] + [reading(10, i_residual=0.5)]
    outcome = judge(scaled(true, 1000, AMPERES))
    assert raised(outcome) == [("bad_data", 1), ("leakage", 10)]
    assert outcome.alerts[1].evidence["reading"]["i_residual"] == 0.5


@pytest.mark.parametrize(
    "later",
    [
        {"ia": 300, "ib": 290, "ic": 310, "p_kw": 197},
        {"p_kw": 0.2, "pf": None},
        {"p_kw": 0.2},
    ],
    ids=["a pump starts", "a low power factor", "export on some phases"],
)
def test_real_loads_are_not_taken_for_a_scale(judge, later):
    idle = {"ia": 3, "ib": 3, "ic": 3, "p_kw": 1.97}
    assert raised(judge(lively(range(10), **idle) + lively(range(10, 18), **idle | later))) == []


def test_a_motor_start_beside_standing_leakage_is_no_scale(judge):
    site = {"ia": 52, "ib": 50, "ic": 51, "i_residual": 0.088}
    start = site | {"ia": 480, "ib": 470, "ic": 475}
    assert raised(judge(lively(range(10), **site) + lively([10], **start))) == []


def test_a_short_circuit_that_lasts_is_no_scale(judge):
    readings = lively(range(10)) + lively(range(10, 14), **SHORT | {"ia": 11_400})
    assert raised(judge(readings)) == [("short_circuit", 10)]


@pytest.mark.parametrize("load", [None, 0, 0.2], ids=["no currents", "vacant", "idle"])
def test_kilovolts_are_known_by_their_digits_where_there_is_no_load(judge, load):
    currents = dict.fromkeys(AMPERES[:3], load)
    outcome = judge(
        lively(range(10), **currents) + scaled(lively(range(10, 20), **currents), 0.001, VOLTS)
    )
    assert raised(outcome) == [("bad_data", 10)]
    dead = lively(range(10), **currents) + lively([10], **currents | volts(0.2))
    assert raised(judge(dead)) == [("supply_loss", 10)]


def test_a_change_to_kilovolts_during_a_fault_leaves_that_fault(judge):
    true = lively(range(10)) + lively(range(10, 20), **volts(291.3))
    outcome = judge(true[:15] + scaled(true[15:], 0.001, VOLTS))
    assert raised(outcome) == [("overvoltage", 10), ("bad_data", 15)]


@pytest.mark.parametrize("wild", [1000, 2400])
@pytest.mark.parametrize("start", [0, 10])
def test_one_wild_reading_sets_no_scale(judge, wild, start):
    readings = lively(range(start)) + lively([start], **volts(wild)) + lively(range(start + 1, 20))
    assert raised(judge(readings + lively([20], **volts(140)))) == [
        ("bad_data", start),
        ("undervoltage", 20),
    ]


@pytest.mark.parametrize(("sent", "meant"), [(95, 0.95), (-87.5, -0.875), (654.41, -0.95)])
def test_a_power_factor_in_percent_or_wrapped_is_read_rightly(judge, sent, meant):
    (alert,) = judge(lively(range(10), pf=sent) + lively([10], pf=sent, **PHASE_LOST)).alerts
    assert alert.evidence["reading"]["pf"] == pytest.approx(meant, abs=1e-3)


def test_a_phase_that_always_read_zero_is_reported_once_and_the_others_are_watched(judge):
    readings = lively(range(50), **PHASE_LOST) + lively([50], ub=0, ib=0, **PHASE_LOST)
    assert raised(judge(readings)) == [("bad_data", 0), ("phase_loss", 50)]


def test_a_loaded_phase_at_zero_volts_is_bad_data_even_where_it_is_registered():
    readings = lively(range(10), uc=0) + lively(range(10, 20), **PHASE_LOST)
    processor = meter_processor({"meter_id": "M-1", "wiring": "four_wire"})
    assert raised(processor.process({"readings": table(readings)})) == [("bad_data", 0)]


@pytest.mark.parametrize("spike", [900, 9000, 29_000])
def test_a_current_spike_leaves_the_baseline_alone(judge, spike):
    readings = lively(range(10)) + lively([10], ia=spike) + lively([11]) + lively([12], **SHORT)
    (alert,) = judge(readings).alerts
    assert alert.kind == "short_circuit"
    assert alert.evidence["features"]["lowest_phase_current_to_baseline"] == pytest.approx(12, 0.05)


def test_a_current_spike_during_an_undervoltage_is_no_short_circuit(judge):
    low = volts(185)
    readings = lively(range(10)) + lively(range(10, 15), **low) + lively([15], ia=9000, **low)
    assert raised(judge(readings)) == [("undervoltage", 12)]


def test_a_residual_spike_that_no_phase_carries_is_no_leakage(judge):
    assert raised(judge(lively(range(10)) + lively([10], i_residual=800))) == [("bad_data", 10)]


@pytest.mark.parametrize("last", [{}, volts(266.4)], ids=["healthy", "just over the band"])
def test_frozen_values_are_reported_once(judge, last):
    (stuck,) = lively([10], **last)
    frozen = [stuck | {"time": START + step * STEP} for step in range(10, 60)]
    outcome = judge(lively(range(10)) + frozen + lively(range(60, 80)))
    assert steps_of(outcome.alerts) == [("bad_data", "raised", 22), ("bad_data", "cleared", 71)]


def with_offsets(hours, before, after):
    """Two hours each side of a change of the clocks, at which the wall clock moves by `hours`."""

    def local(each, changed):
        wall = each["time"] + timedelta(hours=1 + hours * changed)
        return each | {
            "time": wall.replace(tzinfo=timezone(timedelta(hours=after if changed else before)))
        }

    return [local(each, step >= 8) for step, each in enumerate(lively(range(16)))]


@pytest.mark.parametrize("hours", [1, -1], ids=["missing hour", "repeated hour"])
def test_daylight_saving_changes_nothing(judge, hours):
    assert raised(judge(with_offsets(hours, 1, 1 + hours))) == []


@pytest.mark.parametrize(("hours", "conflicts"), [(1, 0), (-1, 4)])
def test_daylight_saving_under_one_offset_raises_nothing(judge, hours, conflicts):
    outcome = judge(with_offsets(hours, 1, 1))
    assert outcome.alerts == []
    assert [bad.reason for bad in outcome.rejections["readings"]] == ["conflict"] * conflicts


def test_a_clock_in_1970_is_refused_with_the_reason():
    unset = pa.array([datetime(1970, 1, 1, 0, 15, tzinfo=UTC)], TIMESTAMP)
    (rejection,) = check_rows(Reading, table(lively([0])).set_column(1, "time", unset))
    assert "is the device's clock set?" in rejection.detail


@pytest.mark.parametrize("off", [10 * YEAR, -26 * YEAR], ids=["ahead", "reset to 2000"])
def test_a_clock_that_is_years_out_for_a_while_is_reported_once(judge, off):
    readings = lively([*range(10), *range(10 + off, 20 + off), *range(20, 40)])
    outcome = judge(readings + lively([40], **PHASE_LOST))
    assert [a.kind for a in outcome.alerts if a.state == "raised"] == ["bad_data", "phase_loss"]
    assert [a.kind for a in outcome.alerts if a.state == "cleared"] == ["bad_data"]


def test_repeated_rows_do_not_make_a_blip_persist(judge):
    blip = lively([10], **volts(270))
    outcome = judge(lively(range(10)) + blip * 5 + lively(range(8, 10)) + lively([11]))
    assert (raised(outcome), outcome.repeats["readings"]) == ([], 6)


@pytest.mark.parametrize("length", [16, 96], ids=["four hours", "a day"])
@pytest.mark.parametrize("live", [0, 1, 3, 10], ids="after {} live readings".format)
@pytest.mark.parametrize("newest_first", [False, True])
def test_a_backlog_is_used_whole_and_its_fault_is_one_episode(judge, length, live, newest_first):
    end = 10 + length
    backlog = lively(range(10, 15)) + lively([15, 16, 17], **PHASE_LOST) + lively(range(18, end))
    readings = lively(range(10)) + lively(range(end, end + live))
    readings += backlog[::-1] if newest_first else backlog
    outcome = judge(readings + lively(range(end + live, end + live + 3)))
    assert [(a.kind, a.state) for a in outcome.alerts] == [
        ("phase_loss", "raised"),
        ("phase_loss", "cleared"),
    ]
    assert raised(outcome)[0][1] in (15, 17)
    assert len(list(outcome.verdicts)) == end + live + 3


def test_the_real_transformer_shows_its_known_episodes(public_data):
    from pyarrow import csv

    rows = csv.read_csv(public_data / "transformer-telemetry" / "CurrentVoltage.csv").to_pylist()
    names = dict(zip(VOLTS + AMPERES[:3], ("VL1", "VL2", "VL3", "IL1", "IL2", "IL3"), strict=True))
    readings = [
        {"meter_id": "T", "time": row["DeviceTimeStamp"].replace(tzinfo=UTC)}
        | {name: row[column] for name, column in names.items()}
        for row in rows
    ]
    alerts = meter_processor(whole_feed=True).process({"readings": table(readings)}).alerts
    onsets = {(alert.kind, f"{alert.onset:%F %H:%M}") for alert in alerts}
    assert {("supply_loss", "2019-07-01 11:37"), ("phase_loss", "2019-07-16 06:20")} <= onsets
    assert [onset for kind, onset in onsets if kind == "supply_loss"] == ["2019-07-01 11:37"]
    # A sixth day has one such reading, which is too few for an episode.
    low_days = {onset[5:10] for kind, onset in onsets if kind == "undervoltage"}
    assert low_days == {"07-23", "09-27", "10-01", "10-03", "10-04"}
    assert not {kind for kind, _ in onsets} & {"bad_data", "overvoltage", "leakage"}
