import pytest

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

REGISTERED = {"meter_id": "M-1", "nominal_voltage": 230, "wiring": "four_wire"}


def alerts_for(readings, *changes):
    return meter_processor(*changes).process({"readings": table(readings)}).alerts


@pytest.mark.parametrize("registry", [[REGISTERED], []], ids=["registered", "unregistered"])
@pytest.mark.parametrize(
    ("fault", "kind"),
    [
        (PHASE_LOST, "phase_loss"),
        (DEAD, "supply_loss"),
        ({"ua": 19, "ub": 280, "uc": 300, "ia": 893, "pf": 1}, "short_circuit"),
        (volts(295), "overvoltage"),
        (volts(140), "undervoltage"),
        ({"ua": 170, "ub": 305, "uc": 255}, "lost_neutral"),
        ({"i_residual": 1.2}, "leakage"),
    ],
)
def test_a_gross_fault_is_one_episode_from_its_first_reading(fault, kind, registry):
    recovered = [{"i_residual": 0.001}] * 4
    alerts = alerts_for(series(*healthy(5), *[fault] * 12, *recovered), *registry)
    assert [(a.kind, a.state) for a in alerts] == [(kind, "raised"), (kind, "cleared")]
    assert alerts[0].time == alerts[0].onset == alerts[1].onset == START + 5 * STEP
    assert alerts[0].episode == alerts[1].episode
    assert alerts[0].id != alerts[1].id
    assert alerts[0].evidence["nominal_voltage_assumed"] == (not registry)


def test_a_current_spike_alone_is_no_fault():
    assert alerts_for(series(*healthy(5), {"ia": 900}, *healthy(3)), REGISTERED) == []


def test_a_marginal_fault_must_persist():
    blips = series(*healthy(4), *[volts(256), volts(256), {}] * 5)
    assert alerts_for(blips, REGISTERED) == []
    raised, cleared = alerts_for(series(*healthy(4), *[volts(256)] * 5, *healthy(4)), REGISTERED)
    assert steps_of([raised, cleared]) == [
        ("overvoltage", "raised", 6),
        ("overvoltage", "cleared", 11),
    ]
    assert raised.onset == START + 4 * STEP
    assert raised.evidence["voltage_limits"] == [207, 253]


def test_a_marginal_fault_must_also_last_a_minute():
    seconds = [reading(second / 900, **volts(256)) for second in range(0, 70, 5)]
    (raised,) = alerts_for(seconds, REGISTERED)
    assert (raised.time - START).total_seconds() == pytest.approx(60)


def test_a_voltage_that_hugs_the_limit_does_not_flap():
    wavering = [*[volts(254)] * 3, *[volts(252)] * 5] * 6
    alerts = alerts_for(series(*healthy(3), *wavering, *[volts(252)] * 7), REGISTERED)
    assert [alert.state for alert in alerts] == ["raised", "cleared"]


def test_an_episode_that_turns_gross_is_updated_once():
    worsening = series(*healthy(3), *[volts(256)] * 3, volts(290), volts(256), volts(290))
    alerts = alerts_for(worsening, REGISTERED)
    assert [(a.state, a.severity) for a in alerts] == [
        ("raised", "medium"),
        ("updated", "critical"),
    ]


def test_one_voltage_fault_hands_over_to_the_next():
    alerts = alerts_for(series({}, PHASE_LOST, DEAD, {}), REGISTERED)
    assert steps_of(alerts) == [
        ("phase_loss", "raised", 1),
        ("phase_loss", "cleared", 2),
        ("supply_loss", "raised", 2),
        ("supply_loss", "cleared", 3),
    ]


def test_leakage_is_seen_beside_a_lasting_undervoltage():
    leaking = volts(200) | {"i_residual": 0.6}
    alerts = alerts_for(series(*healthy(3), *[volts(200)] * 4, leaking), REGISTERED)
    assert steps_of(alerts) == [("undervoltage", "raised", 5), ("leakage", "raised", 7)]


def test_a_missing_measurement_neither_raises_nor_clears():
    unmeasured = {"uc": None, "ic": None}
    readings = series({}, unmeasured, dict.fromkeys(DEAD), PHASE_LOST, unmeasured, unmeasured, {})
    assert steps_of(alerts_for(readings, REGISTERED)) == [
        ("phase_loss", "raised", 3),
        ("phase_loss", "cleared", 6),
    ]


@pytest.mark.parametrize(
    "junk",
    [{"ua": 65535}, {"ua": -9999}, {"ia": -9999}, {"ub": 4294967.295}, {"ua": 2310}, {"pf": 300}],
)
def test_a_bad_field_is_reported_once_and_the_rest_is_used(junk):
    alerts = alerts_for(series({}, junk, {}, junk, junk | PHASE_LOST, *healthy(12)), REGISTERED)
    assert steps_of(alerts) == [
        ("bad_data", "raised", 1),
        ("phase_loss", "raised", 4),
        ("phase_loss", "cleared", 5),
        ("bad_data", "cleared", 16),
    ]
    assert alerts[0].evidence["summary"].startswith(f"{next(iter(junk))} = ")


@pytest.mark.parametrize("level", [57.7, 100, 120, 127, 220, 230, 240, 277, 400])
def test_an_unregistered_meter_is_judged_at_its_own_level(level):
    well, lost = volts(level), volts(level) | PHASE_LOST
    alerts = alerts_for(series(*[well] * 10, lost, well, *[volts(level * 1.4)] * 30))
    assert steps_of(alerts) == [
        ("phase_loss", "raised", 10),
        ("phase_loss", "cleared", 11),
        ("overvoltage", "raised", 12),
    ]


def test_the_assumed_level_is_the_most_lenient_that_fits():
    assert alerts_for(series(*healthy(10), *[volts(262)] * 9, *[volts(200)] * 9)) == []


def limits_after(*history):
    (alert,) = alerts_for(series(*history, DEAD))
    assert alert.evidence["nominal_voltage_assumed"]
    assert "level assumed" in alert.evidence["summary"]
    return alert.evidence["voltage_limits"]


@pytest.mark.parametrize(
    ("usual", "limits"),
    [(221, [198, 242]), (231, [207, 253]), (235, [207, 264]), (239, [216, 264]), (120, [108, 132])],
)
def test_two_days_of_healthy_voltage_show_the_level(usual, limits):
    assert limits_after(*[volts(usual)] * 200) == limits


def test_hours_of_quick_readings_do_not_show_the_level():
    readings = [reading(step / 15, **volts(240)) for step in range(600)]
    assert alerts_for(readings + [reading(step, **volts(205)) for step in range(40, 50)]) == []


def test_a_voltage_that_swings_widely_keeps_room_for_it():
    assert limits_after(*[volts(240), volts(229), volts(251)] * 70) == [207, 264]


@pytest.mark.parametrize(("later", "limit"), [(231, 216), (220, 198)])
def test_a_shown_level_gives_way_only_to_a_voltage_far_from_it(later, limit):
    assert limits_after(*[volts(240)] * 200, *[volts(later)] * 400)[0] == limit


def test_a_long_undervoltage_does_not_lower_a_shown_level():
    alerts = alerts_for(series(*[volts(240)] * 200, *[volts(212)] * 600))
    assert steps_of(alerts) == [("undervoltage", "raised", 202)]


def test_an_unknown_meters_first_zeros_are_no_supply_loss_unless_they_last():
    assert alerts_for(series(DEAD, *healthy(5))) == []
    assert steps_of(alerts_for(series(DEAD, DEAD))) == [("supply_loss", "raised", 1)]
    assert steps_of(alerts_for(series(DEAD), REGISTERED)) == [("supply_loss", "raised", 0)]


@pytest.mark.parametrize("faulty", [277, 120])
def test_a_long_fault_does_not_become_the_level(faulty):
    alerts = alerts_for(series({}, *[volts(faulty)] * 100, *healthy(4)))
    assert [alert.state for alert in alerts] == ["raised", "cleared"]
    assert alerts[1].time > START + 100 * STEP


@pytest.mark.parametrize(("level", "count", "odd"), [(277, 6, 263.5), (400, 7, 240), (120, 2, 200)])
def test_one_odd_reading_does_not_change_a_young_level(level, count, odd):
    alerts = alerts_for(series(*[volts(level)] * count, volts(odd), *[volts(level)] * 20))
    assert [alert.state for alert in alerts] in ([], ["raised", "cleared"])


def test_a_blip_on_an_unused_phase_does_not_stick():
    single = {"ub": 0, "uc": 0, "ib": 0, "ic": 0}
    readings = series(single, single | {"ib": 0.6}, single | {"ub": 30}, *[single] * 12)
    assert [alert.state for alert in alerts_for(readings)] == ["raised"] * 2 + ["cleared"] * 2


def test_a_dead_lines_wandering_voltage_is_one_supply_loss():
    alerts = alerts_for(series({}, *[DEAD | volts(22), DEAD | volts(24)] * 5, {}), REGISTERED)
    assert steps_of(alerts) == [("supply_loss", "raised", 1), ("supply_loss", "cleared", 11)]


def test_a_meter_first_seen_in_a_fault_finds_its_level():
    assert alerts_for(series(volts(280), volts(280), *healthy(20))) == []


@pytest.mark.parametrize(
    ("shown", "wiring"),
    [
        ({"ub": 0, "uc": 0, "ib": 0, "ic": 0}, "single_phase"),
        ({"ub": None, "uc": None, "ib": None, "ic": None}, "single_phase"),
        ({"ua": 120, "ub": 121, "uc": 0, "ic": 0}, "split_phase"),
        ({"ua": 100, "ub": 0, "uc": 101, "ib": 0}, "three_wire"),
    ],
)
@pytest.mark.parametrize("registered", [True, False])
def test_unused_phases_are_not_lost_phases(shown, wiring, registered):
    registry = [{"meter_id": "M-1", "wiring": wiring}] * registered
    (alert,) = alerts_for(series(*[shown] * 10, shown | {"ua": 0, "ub": 0, "uc": 0}), *registry)
    assert (alert.kind, alert.evidence["wiring"]) == ("supply_loss", wiring)


def test_a_phase_that_was_never_live_is_a_fault_only_if_registered():
    readings = series(*[PHASE_LOST] * 20)
    assert steps_of(alerts_for(readings)) == [("bad_data", "raised", 0)]
    assert steps_of(alerts_for(readings, REGISTERED)) == [("phase_loss", "raised", 0)]


def test_a_change_applies_from_its_time_and_keeps_other_fields():
    rerated = {"meter_id": "M-1", "time": START + 3 * STEP, "nominal_voltage": 120}
    first = REGISTERED | {"feeder": "F-9"}
    (alert,) = alerts_for(series(*healthy(5)), rerated, first, first)
    assert steps_of([alert]) == [("overvoltage", "raised", 3)]
    assert (alert.topology_version, alert.evidence["feeder"]) == (2, "F-9")


def test_every_used_reading_has_a_verdict():
    readings = [*series({}, PHASE_LOST, dict.fromkeys(DEAD)), reading(0)]
    verdicts = list(meter_processor().process({"readings": table(readings)}).verdicts)
    assert [verdict.label for verdict in verdicts] == ["normal", "phase_loss", "unknown"]
    assert verdicts[0].event_id == "M-1@2026-03-02T08:00:00Z"
    assert sum(verdicts[1].probabilities.values()) == pytest.approx(1)


def test_reopened_episodes_outrank_the_processors_own():
    raised = alerts_for(series({}, PHASE_LOST), REGISTERED)
    processor = meter_processor(REGISTERED)
    processor.process({"readings": table(series({}, DEAD, meter="M-2"))})
    processor.reopen(raised)
    (cleared,) = processor.process({"readings": table([reading(2), reading(2, "M-2")])}).alerts
    assert (cleared.state, cleared.episode) == ("cleared", raised[0].episode)
