from dataclasses import replace

import numpy as np
import pytest

from gridwarden.agents.equipment.processor import EquipmentProcessor
from gridwarden.agents.learning import catalog
from gridwarden.agents.learning.vocabulary import Vocabulary
from gridwarden.agents.regions.processor import RegionProcessor
from gridwarden.events.columns import to_table
from gridwarden.events.equipment import EquipmentSample
from gridwarden.events.learning import Declared, Label, Sample
from gridwarden.events.regions import Fault, RegionChange, Weather
from gridwarden.models.bundle import load_pretrained
from tests.schooling import School, at, label, sample

DAY = 24 * 60


def rescored(bundle, sent):
    vocabulary = Vocabulary(bundle.features)
    rows = [vocabulary.encode(Sample.model_validate(dict(each)).attributes) for each in sent]
    return bundle.probabilities(vocabulary.matrix(rows).copy())


@pytest.fixture
def regions():
    declared = {"cause": Declared(attributes={"Breaker": "text"})}
    bundles = load_pretrained("cause"), load_pretrained("outage")
    return RegionProcessor(*bundles, timezone="UTC", learning=True, declared=declared)


def test_a_faults_sample_holds_what_was_scored_and_what_is_declared(regions):
    attributes = {"customers": 120, "breaker": "B-7", "cause": "storm"}
    faults = [
        Fault(fault_id=f"F-{n}", time=at(n), region="Hope", attributes=attributes) for n in (1, 2)
    ]
    outcome = regions.process({"faults": to_table(Fault, faults)})
    sent, bundle = outcome.sent["samples.cause"], load_pretrained("cause")
    for verdict, chances in zip(outcome.verdicts, rescored(bundle, sent), strict=True):
        assert verdict.probabilities == dict(zip(bundle.classes, chances.round(4), strict=True))
    assert sent[0].episode == outcome.alerts[0].episode
    assert sent[1].attributes["Breaker"] == "B-7"
    assert "cause" not in sent[1].attributes


def test_the_service_labels_each_forecast_once_its_day_is_over(regions):
    forecasts = [Weather(region="Hope", time=at(day * DAY)) for day in range(4)]
    fault = Fault(fault_id="F-1", time=at(DAY + 60), region="Hope")
    outcome = regions.process(
        {"weather": to_table(Weather, forecasts), "faults": to_table(Fault, [fault])}
    )
    assert [each.label for each in outcome.sent["labels"]] == ["no_outage", "outage"]
    school = School(load_pretrained("outage"))
    school.send(*outcome.sent["samples.outage"], *outcome.sent["labels"])
    assert school.card.labels.by_class == {"no_outage": 1, "outage": 1}


def test_a_new_map_starts_a_study_on_that_map_at_once():
    school = School(load_pretrained("outage"), promotion="approval")
    for n in range(40):
        school.send(sample(n, "outage", attributes={"region": "AB"[n % 2]}))
        school.send(label(n, str(n % 2), task="outage"))
    before = {each.version for each in school.card.candidates}
    change = RegionChange(regions=[{"name": "A"}, {"name": "B"}], edges=[("A", "B")])
    school.note(school.learner.process({"regions": to_table(RegionChange, [change])}))
    new = next(each for each in school.card.candidates if each.version not in before)
    school.decide(catalog.promote("outage", "Ana", new.version))
    assert school.serving.features[0].categories[-2:] == ("A", "B")
    assert school.serving.scorer.inputs.spatial[-2:, -2:].tolist() == [[1, 0], [1, 1]]


def test_equipment_is_sampled_and_adopts_a_model_for_a_new_type():
    bundle = load_pretrained("transformer")
    processor = EquipmentProcessor({"transformer": bundle}, learning=True)
    processor.adopt("equipment/reactor", replace(bundle, version="2"))
    gases = {"h2": 900, "ch4": 210, "c2h6": 12, "c2h4": 260, "c2h2": 420}
    events = [
        EquipmentSample(event_id=kind, asset_id=kind, asset_type=kind, time=at(0), attributes=gases)
        for kind in ("Reactor", "pole", "transformer")
    ]
    outcome = processor.process({"equipment": to_table(EquipmentSample, events)})
    sent = outcome.sent["samples.equipment"]
    assert [(each.model, each.version) for each in sent] == [
        ("equipment/reactor", "2"),
        ("equipment/transformer", bundle.version),
    ]
    assert np.isclose(rescored(bundle, sent).max(), outcome.alerts[0].confidence, atol=1e-4)
    school = School(bundle)
    named = {"task": "equipment", "alert_id": outcome.alerts[1].id, "time": at(9)}
    school.send(*sent, Label(label="normal", **named))
    assert school.card.labels.by_class == {"normal": 1}
