"""The shipped model and the limits, on readings that are written out rather than simulated."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gridwarden.agents.meters.features import line_voltage
from gridwarden.training.meters.traffic import Utility
from tests.builders import START, STEP, meter_processor, table

NAMES = ("ua", "ub", "uc", "ia", "ib", "ic", "p_kw", "pf")
RURAL = (248, 238, 253, 9.9, 2.9, 6.0, 4.43, 0.95)
HOUSE = (231, 229, 230, 8, 5, 6, 4.2, 0.96)
VOLTAGES_ONLY = NAMES[3:]
LEFT_OUT = [(), ("pf",), ("p_kw", "pf"), VOLTAGES_ONLY]


def fields(values, **changes):
    return dict(zip(NAMES, values, strict=True)) | changes


def process(readings, nominal=230, wiring="four_wire", left_out=()):
    registry = [{"meter_id": "M", "nominal_voltage": nominal, "wiring": wiring}] if nominal else []
    events = [
        {"meter_id": "M", "time": START + step * STEP} | values | dict.fromkeys(left_out)
        for step, values in enumerate(readings)
    ]
    return meter_processor(*registry).process({"readings": table(events)})


def last_verdict(readings, **meter):
    return list(process(readings, **meter).verdicts)[-1].label


def after(usual, changes, **meter):
    return last_verdict([usual] * 8 + [usual | changes], **meter)


# Power flows at a four-wire customer on the IEEE European low-voltage test feeder.
@pytest.mark.parametrize("left_out", LEFT_OUT)
@pytest.mark.parametrize("nominal", [240, None])
@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (RURAL, "normal"),
        ((248, 238, 253, 10.2, 2.9, 6.0, 4.5, 0.95), "normal"),
        ((19, 290, 315, 893, 3.5, 7.5, 20, 1.0), "short_circuit"),
        ((1, 289, 318, 0, 3.5, 7.6, 3.2, 0.95), "short_circuit"),
        ((261, 252, 265, 10.4, 3.0, 6.3, 4.9, 0.95), "overvoltage"),
        ((179, 312, 267, 7.1, 3.7, 6.4, 3.9, 0.95), "lost_neutral"),
        ((0, 238, 252, 0, 2.8, 6.0, 2.1, 0.95), "phase_loss"),
        ((67, 236, 250, 0, 18, 21, 7.9, 0.88), "phase_loss"),
        ((153, 85, 253, 6.1, 1.0, 6.1, 2.4, 0.95), "phase_loss"),
        ((247, 237, 258, 9.9, 2.8, 13.7, -0.5, -0.35), "normal"),
        ((240, 240, 254, 41, 2.9, 6.1, 12, 0.99), "normal"),
        ((237, 226, 241, 138, 132, 137, 37, 0.38), "normal"),
        ((251, 238, 254, 0, 0, 0, 0, None), "normal"),
    ],
)
def test_cases_from_another_feeder(values, expected, nominal, left_out):
    assert after(fields(RURAL), fields(values), nominal=nominal, left_out=left_out) == expected


phases = st.sampled_from("abc")
left_outs = st.sampled_from(LEFT_OUT)


@given(phases, st.floats(255, 310), left_outs)
def test_one_high_phase_is_overvoltage(phase, volts, left_out):
    assert after(fields(HOUSE), {f"u{phase}": volts}, left_out=left_out) == "overvoltage"


@given(phases, st.floats(150, 205), left_outs)
def test_one_low_phase_is_undervoltage(phase, volts, left_out):
    assert after(fields(HOUSE), {f"u{phase}": volts}, left_out=left_out) == "undervoltage"


@given(st.floats(30, 205), left_outs)
def test_all_phases_low_is_undervoltage(volts, left_out):
    sag = {"ua": volts, "ub": volts + 1, "uc": volts - 1}
    assert after(fields(HOUSE), sag, left_out=left_out) == "undervoltage"


@given(phases, st.floats(0, 195), st.floats(200, 3000), st.sampled_from([None, 0.3, 0.7, 1]))
def test_a_sag_with_hundreds_of_amperes_is_a_short_circuit(phase, volts, amperes, pf):
    short = {f"u{phase}": volts, f"i{phase}": amperes, "pf": pf}
    assert after(fields(HOUSE), short) == "short_circuit"


@given(phases, st.floats(196, 204), st.floats(200, 3000), st.sampled_from([None, 1]))
def test_so_is_a_slight_sag_unless_its_power_factor_is_a_starting_motors(phase, volts, amperes, pf):
    short = {f"u{phase}": volts, f"i{phase}": amperes, "pf": pf}
    assert after(fields(HOUSE), short) == "short_circuit"


@given(phases, st.floats(50, 3000))
def test_a_current_spike_alone_is_healthy(phase, amperes):
    assert after(fields(HOUSE), {f"i{phase}": amperes}) == "normal"


@given(st.floats(0.1, 0.5), st.integers(0, 8), left_outs)
def test_residual_current_on_a_house_is_leakage_however_long_it_lasts(amperes, healthy, left_out):
    readings = [fields(HOUSE, i_residual=0.003)] * healthy + [
        fields(HOUSE, i_residual=amperes)
    ] * 60
    labels = [verdict.label for verdict in process(readings, left_out=left_out).verdicts]
    assert labels == ["normal"] * healthy + ["leakage"] * 60


@pytest.mark.parametrize("left_out", LEFT_OUT)
def test_a_small_leak_shows_against_the_sites_standing_leakage(left_out):
    house = fields(HOUSE, i_residual=0.003)
    assert after(house, {"i_residual": 0.045}, left_out=left_out) == "leakage"
    assert after(house, {"i_residual": 0.02}, left_out=left_out) == "normal"


@pytest.mark.parametrize(("volts", "expected"), [(230, []), (200, ["undervoltage"])])
def test_a_large_sites_standing_leakage_raises_nothing(volts, expected):
    factory = fields(HOUSE, ia=180, ib=170, ic=190, i_residual=0.15)
    alerts = process([factory] * 8 + [factory | {"ua": volts}] * 8).alerts
    assert [alert.kind for alert in alerts] == expected


def test_standing_leakage_stays_harmless_when_the_load_falls():
    day = fields(HOUSE, ia=180, ib=170, ic=190, i_residual=0.35)
    night = fields(HOUSE, i_residual=0.35)
    assert process([day] * 8 + [night] * 40).alerts == []
    assert last_verdict([day] * 8 + [night] * 40 + [night | {"i_residual": 1}]) == "leakage"


@pytest.mark.parametrize(
    ("wiring", "nominal", "usual", "faulty", "expected"),
    [
        ("split_phase", 120, {"ua": 121, "ub": 120}, {"ua": 85, "ub": 156}, "lost_neutral"),
        ("split_phase", 120, {"ua": 121, "ub": 120}, {"ua": 0}, "phase_loss"),
        ("split_phase", 120, {"ua": 121, "ub": 120}, {"ua": 100}, "undervoltage"),
        ("three_wire", 100, {"ua": 100, "ub": 0, "uc": 101}, {"ua": 0}, "phase_loss"),
        ("three_wire", 100, {"ua": 100, "uc": 101}, {"ua": 50, "uc": 51}, "phase_loss"),
        ("three_wire", 100, {"ua": 100, "uc": 101}, {"ua": 86, "uc": 87}, "undervoltage"),
        ("three_wire", 100, {"ua": 100, "uc": 101}, {"ua": 82}, "undervoltage"),
        ("single_phase", 230, {"ua": 230, "ia": 5}, {"ua": 0, "ia": 0}, "supply_loss"),
        ("single_phase", 230, {"ua": 230, "ia": 5}, {"ua": 100}, "undervoltage"),
        ("single_phase", 230, {"ua": 230, "ia": 5}, {"ua": 140, "ia": 400}, "short_circuit"),
    ],
)
def test_other_wirings(wiring, nominal, usual, faulty, expected):
    assert after(usual, faulty, nominal=nominal, wiring=wiring) == expected


def test_an_unbalance_that_grows_slowly_is_only_undervoltage():
    evening = [fields(HOUSE, ua=230 - 3 * n, ub=230 + 1.5 * n, uc=230 + 1.5 * n) for n in range(13)]
    assert [alert.kind for alert in process(evening).alerts] == ["undervoltage"]


def test_a_car_charger_on_a_weak_feeder_is_no_short_circuit():
    usual = fields(HOUSE, ua=218, ub=226, uc=226, ia=2, ib=2, ic=2)
    charging = usual | {"ua": 203, "ub": 229, "uc": 229, "ia": 34, "pf": 0.99}
    assert [alert.kind for alert in process([usual] * 8 + [charging] * 8).alerts] == [
        "undervoltage"
    ]


@given(st.complex_numbers(max_magnitude=0.49))
def test_moving_the_star_point_leaves_the_line_voltage_alone(star):
    corners = np.exp(2j * np.pi / 3 * np.arange(3))
    assert line_voltage(*abs(corners - star)) == pytest.approx(1)


def test_demo_traffic_gets_the_verdicts_that_it_was_made_for():
    utility, processor = Utility(meters=1500, seed=5, fault_share=0.2), meter_processor()
    processor.process({"topology": utility.registry()})
    said, truth = [], []
    for step in range(12):
        outcome = processor.process({"readings": utility.readings(START + step * STEP)})
        said += [verdict.label for verdict in outcome.verdicts]
        truth += utility.labels().to_pylist()
    said, truth = np.array(said), np.array(truth)
    assert set(said[truth == "normal"]) == {"normal"}
    assert "normal" not in said[truth != "normal"]
    assert np.mean((said == truth)[truth != "normal"]) > 0.9
