from datetime import timedelta

import numpy as np
import pytest

from gridwarden.agents.equipment.duval import duval_zones
from gridwarden.agents.equipment.processor import EquipmentProcessor
from gridwarden.events.columns import to_table
from gridwarden.events.equipment import EquipmentSample
from gridwarden.models.bundle import load_pretrained
from tests.builders import START

HEALTHY = {"h2": 12, "ch4": 5, "c2h6": 2.5, "c2h4": 1.5, "c2h2": 0}
HOT = {"h2": 82, "ch4": 215, "c2h6": 67, "c2h4": 561, "c2h2": 6}
ARCING = {"h2": 272, "ch4": 65, "c2h6": 14, "c2h4": 111, "c2h2": 150}
BUNDLES = {"transformer": load_pretrained("transformer")}


def sample(day, gases, asset="T-1", **fields):
    time = START + timedelta(days=day)
    return EquipmentSample(
        event_id=f"E-{day}", asset_id=asset, time=time, attributes=gases, **fields
    )


def judge(*samples, processor=None):
    processor = processor or EquipmentProcessor(BUNDLES)
    outcome = processor.process({"equipment": to_table(EquipmentSample, samples)})
    outcome.verdicts = list(outcome.verdicts)
    return outcome


def steps(outcome):
    return [(alert.kind, alert.state) for alert in outcome.alerts]


@pytest.mark.parametrize(
    ("shares", "zone"),
    [
        ((99, 1, 0), "PD"),
        ((85, 14, 1), "T1"),
        ((60, 39, 1), "T2"),
        ((20, 70, 10), "T3"),
        ((30, 10, 60), "D1"),
        ((30, 30, 40), "D2"),
        ((5, 60, 35), "D2"),
        ((60, 32, 8), "DT"),
        ((20, 60, 20), "DT"),
        ((0, 0, 0), None),
        ((5, np.nan, 1), None),
    ],
)
def test_duvals_zones(shares, zone):
    assert duval_zones(*np.array(shares, float)[:, None]) == [zone]


def test_a_defect_is_one_episode_from_its_first_sample_to_its_repair():
    outcome = judge(*(sample(n, g) for n, g in enumerate([HEALTHY, HOT, HOT, ARCING, HEALTHY])))
    kinds = "high_thermal_fault", "high_energy_discharge"
    assert steps(outcome) == [(kind, state) for kind in kinds for state in ("raised", "cleared")]
    assert [each.evidence["duval_zone"] for each in outcome.verdicts[2:4]] == ["T3", "D2"]
    assert outcome.verdicts[2].evidence["features"]["h2_per_day"] == 35
    assert "starter model" in outcome.alerts[0].evidence["summary"]


def test_typical_gases_raise_nothing_and_are_never_a_certain_defect():
    rng = np.random.default_rng(0)
    ppm = rng.uniform(0, [60, 40, 30, 20, 0.5], (300, 5)).tolist()
    outcome = judge(*(sample(n, dict(zip(HEALTHY, row, strict=True))) for n, row in enumerate(ppm)))
    assert outcome.alerts == []
    assert all(each.label == "normal" or each.evidence["uncertain"] for each in outcome.verdicts)


def test_names_match_in_any_case_and_an_undetected_gas_is_none():
    written = {name.upper(): value for name, value in HEALTHY.items()} | {"C2H2": "<0.5"}
    assert judge(sample(0, written, asset_type="Transformer")) == judge(sample(0, HEALTHY))


def test_what_is_missing_is_named_and_ends_no_episode():
    outcome = judge(
        sample(0, HOT),
        sample(1, HEALTHY | {"c2h4": -1}),
        sample(2, {"h2": 900}),
        sample(3, HOT, "B-1", asset_type="breaker"),
    )
    _, partial, bare, breaker = outcome.verdicts
    assert (partial.evidence["missing"], partial.evidence["uncertain"]) == (["c2h4"], True)
    assert (
        (bare.label, bare.probabilities)
        == (breaker.label, breaker.probabilities)
        == ("unknown", {})
    )
    assert breaker.evidence["missing"] == ["a model for 'breaker'"]
    assert steps(outcome) == [("high_thermal_fault", "raised")]


def test_repeats_conflicts_lateness_and_a_jump():
    days = [(5, HEALTHY), (5, HEALTHY), (5, HOT), (4, HOT), (900, HOT), (6, HEALTHY)]
    outcome = judge(*(sample(*each) for each in days))
    assert outcome.repeats["equipment"] == 1
    assert [each[:2] for each in outcome.rejections["equipment"]] == [
        (2, "conflict"),
        (3, "too_late"),
    ]
    assert [state for _, state in steps(outcome)] == ["raised", "cleared"]


def test_an_unheard_assets_episode_lapses():
    outcome = judge(sample(0, HOT), sample(800, HEALTHY, "T-2"), sample(800, HEALTHY, "T-3"))
    assert outcome.alerts[-1].evidence["summary"] == "no sample for two years"


def test_cuts_and_restarts_change_nothing():
    rng, kinds = np.random.default_rng(0), [HEALTHY, HOT, ARCING, {}]
    samples = [
        sample(n // 2 / 10 - rng.random() / 3, kinds[rng.integers(4)], f"T-{rng.integers(3)}")
        for n in range(60)
    ]
    whole, processor, verdicts, alerts = judge(*samples), EquipmentProcessor(BUNDLES), [], []
    for start in range(0, 60, 7):
        outcome = judge(*samples[start : start + 7], processor=processor)
        verdicts, alerts = verdicts + outcome.verdicts, alerts + outcome.alerts
        state, processor = processor.state(), EquipmentProcessor(BUNDLES)
        processor.restore(state)
    assert (verdicts, alerts) == (whole.verdicts, whole.alerts)
    assert len(alerts) > 10
