from dataclasses import replace

import pytest

from gridwarden.agents.meters.sampling import BURST
from tests.builders import (
    PHASE_LOST,
    START,
    STEP,
    healthy,
    meter_bundle,
    meter_processor,
    reading,
    series,
    simulated,
    table,
)


def outcome_of(readings, **options):
    return meter_processor(**options).process({"readings": readings})


def test_an_alert_carries_the_readings_up_to_it():
    readings = series(*[{"ua": 230.1 + step} for step in range(12)], PHASE_LOST, *healthy(9))
    raised, cleared = (alert.evidence["window"] for alert in outcome_of(table(readings)).alerts)
    assert list(raised) == ["time", "ua", "ub", "uc", "ia", "ib", "ic"]
    assert raised["time"] == [f"{START + step * STEP:%FT%TZ}" for step in range(5, 13)]
    assert raised["ua"] == [235.1, 236.1, 237.1, 238.1, 239.1, 240.1, 241.1, 231]
    assert raised["ic"] == pytest.approx([6] * 7 + [0], rel=0.04)
    assert cleared["uc"] == [232] * 6 + [0, 232]


def test_a_young_window_is_short_and_marks_what_was_unknown():
    readings = [reading(1, ub=None, i_residual=0.004), reading(0), reading(2, i_residual=1.2)]
    window = outcome_of(table(readings)).alerts[0].evidence["window"]
    assert (window["ub"], window["i_residual"]) == ([229.4, None, 229.4], [None, 0.0039, 1.2])


def test_an_adopted_model_signs_the_alerts_that_follow():
    processor = meter_processor()
    processor.process({"readings": table(series({}, PHASE_LOST))})
    processor.adopt("meter", replace(meter_bundle(), version="2"))
    (cleared,) = processor.process({"readings": table([reading(2)])}).alerts
    assert (cleared.state, cleared.model.version) == ("cleared", "2")


def test_a_few_meters_have_every_reading_sampled_as_it_was_scored():
    readings = table(series(*healthy(3), PHASE_LOST, PHASE_LOST, {}))
    outcome = outcome_of(readings, learning=True)
    samples, verdicts = outcome.sent["samples.meter"], list(outcome.verdicts)
    assert [each.event_id for each in samples] == [each.event_id for each in verdicts]
    episode = outcome.alerts[0].episode
    assert [each.episode for each in samples] == [None] * 3 + [episode] * 2 + [None]
    assert [each.presumed for each in samples] == ["normal"] * 3 + [None] * 2 + ["normal"]
    features = {name: float(text) for name, text in samples[3].attributes.items()}
    assert features == pytest.approx(verdicts[3].evidence["features"], abs=1e-4)
    assert outcome_of(readings).sent == {}


def test_a_storm_in_a_large_fleet_gives_a_bounded_sample_that_favours_alerts():
    registry, readings = simulated(20_000, 8, seed=1, fault_share=0.1)
    processor = meter_processor(learning=True)
    outcome = processor.process({"topology": registry, "readings": readings})
    samples = outcome.sent["samples.meter"]
    faulty = [each for each in samples if not each.presumed]
    # Faults begin in five steps of a quarter of an hour, and each minute adds ten.
    assert BURST <= len(faulty) < 1.1 * BURST + 4 * 150
    assert 32 < len(samples) - len(faulty) < 100
    assert (
        len({each.episode for each in faulty} & {each.episode for each in outcome.alerts})
        > BURST / 2
    )


def test_an_alert_soon_after_a_storm_is_still_sampled():
    meters = [f"M-{number}" for number in range(2 * BURST)]
    readings = [reading(0, meter) for meter in [*meters, "later"]]
    readings += [reading(1, meter, **PHASE_LOST) for meter in meters]
    outcome = outcome_of(table([*readings, reading(1.1, "later", **PHASE_LOST)]), learning=True)
    assert outcome.sent["samples.meter"][-1].episode == outcome.alerts[-1].episode
    assert outcome.alerts[-1].subject == "later"
