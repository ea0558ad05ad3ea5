import json
import pickle
import random
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gridwarden.agents.learning import catalog
from gridwarden.events.learning import Sample
from gridwarden.models.bundle import load_pretrained
from tests.schooling import CLASSES, School, at, label, lessons, starter


@pytest.fixture
def taught():
    school = School()
    school.send(*lessons(0, 200))
    return school


def test_a_better_candidate_is_promoted_with_its_evidence(taught):
    assert School().accuracy() < 0.7 < 0.75 < taught.accuracy()
    version, change = taught.card.versions[1], taught.card.log[1]
    assert (change.action, change.by, change.previous) == ("promote", "gridwarden", "first")
    assert version.evidence.e_value >= version.evidence.needed >= 20
    assert version.learned + version.evidence.labels <= 200
    assert version.evidence.candidate.macro_f1 > version.evidence.serving.macro_f1


def test_with_approval_a_proven_candidate_waits():
    school = School(promotion="approval")
    assert not school.decide(catalog.promote("cause", "Ana")).accepted
    school.send(*lessons(0, 260))
    leader = school.card.candidates[0]
    assert leader.ready
    assert school.card.serving == "first"
    assert school.decide(catalog.promote("cause", "Ana")).serving == leader.version
    assert (school.card.versions[-1].by, school.serving.digest) == ("Ana", leader.digest)


def test_a_rollback_restores_the_version_and_holds(taught):
    decision = catalog.rollback("cause", "Ana", "first", "distrusted")
    assert taught.decide(decision).accepted
    taught.restart()
    taught.send(*lessons(200, 200), decision)
    assert taught.serving.digest == starter().digest
    assert (taught.card.promotion, taught.card.log[-1].reason) == ("approval", "distrusted")
    assert taught.card.candidates[0].ready
    assert "no version before" in taught.decide(catalog.rollback("cause", "Ana")).message
    taught.decide(catalog.promote("cause", "Ana"))
    assert taught.card.promotion == "automatic"


DICE = random.Random(0)
SPOILERS = {
    "all one class": lambda cause: "salt",
    "shifted": lambda cause: CLASSES[CLASSES.index(cause) - 1],
    "random": lambda cause: DICE.choice(CLASSES),
    "a third flipped": lambda c: DICE.choice(CLASSES) if DICE.random() < 0.45 else c,
    "one class renamed": lambda cause: cause.replace("bird", "tree"),
}


@pytest.mark.parametrize("spoil", SPOILERS)
def test_a_burst_of_wrong_labels_promotes_nothing_worse(taught, spoil):
    DICE.seed(0)
    before = taught.accuracy()
    taught.send(*lessons(200, 600, SPOILERS[spoil]))
    assert taught.accuracy() > before - 0.01


@pytest.mark.parametrize("spoil", list(SPOILERS)[:4])
def test_nor_when_they_are_the_first_labels_ever(spoil):
    school = School(starter(coast=True))
    DICE.seed(0)
    before = school.accuracy()
    school.send(*lessons(0, 400, SPOILERS[spoil]))
    assert school.accuracy() > before - 0.01


def test_labels_that_say_nothing_are_never_believed():
    school = School(starter(coast=True), probation=0)
    DICE.seed(0)
    school.send(*lessons(0, 400, lambda cause: DICE.choice(["bird", *CLASSES])))
    assert school.card.serving == "first"


def test_a_rule_that_the_model_knows_nothing_of_needs_no_probation():
    school = School()
    for event in lessons(0, 200):
        if isinstance(event, Sample):
            near = event.attributes["shore"] == "near"
            school.send(event, label(int(event.event_id[2:]), "salt" if near else "tree"))
    assert school.card.versions[1].evidence.serving.accuracy < 0.4
    assert school.card.versions[-1].evidence.candidate.accuracy > 0.9


def test_a_change_that_outlasts_probation_is_believed_and_can_be_undone():
    school = School(probation=3_600)
    school.send(*lessons(0, 100))
    good = school.card.serving
    wrong = list(lessons(100, 400, SPOILERS["shifted"], by="import"))
    school.send(*wrong)
    assert school.accuracy() < 0.5
    assert school.card.drifts[0].error_after > school.card.drifts[0].error_before
    assert not school.decide(catalog.undo("cause", "Ana", "import", end=at(99))).accepted
    ruling = school.decide(catalog.undo("cause", "Ana", "import", at(50), at(600)))
    assert (ruling.serving, "400 events" in ruling.message) == (good, True)
    school.send(*wrong)
    assert school.card.labels.learned == school.card.quality.labels == 100


def test_undoing_one_early_label_does_not_lose_what_the_others_taught():
    school = School()
    school.send(*lessons(0, 1, by="Bo"), *lessons(1, 250))
    before = school.card.serving
    assert "1 event;" in school.decide(catalog.undo("cause", "Ana", "Bo")).message
    assert school.card.serving != before
    assert school.accuracy() > 0.75


def test_declared_classes_and_attributes_are_learned():
    declared = {"cause": {"classes": ["gull", "goat"], "attributes": {"Height": "number"}}}
    school = School(declared=declared, examples=100)
    for event in lessons(0, 160):
        number = int(event.event_id[2:])
        if isinstance(event, Sample):
            school.send(event.model_copy(update={"attributes": {"height": str(number % 10)}}))
        else:
            school.send(label(number, "gull" if number % 10 > 4 else "goat"))
    school.restart()
    bundle = school.serving
    X = bundle.encode({"wind": [1, 1], "shore": ["far"] * 2, "Height": [1, 8]})
    assert [bundle.classes[at] for at in bundle.classify(X)[0]] == ["goat", "gull"]


def test_a_pushed_bundle_serves_once_all_its_parts_have_come(taught, monkeypatch):
    monkeypatch.setattr(catalog, "PART_CHARACTERS", 1_000)
    *parts, last = catalog.push("cause", "Ana", starter("first", 7))
    taught.send(*parts)
    taught.restart()
    assert taught.card.versions[-1].origin == "learned"
    assert taught.decide(last).serving.startswith("first-")
    assert (taught.serving.scorer.counts == starter("first", 7).scorer.counts).all()
    broken = [p.model_copy(update={"id": "x", "data": "?"}) for p in (*parts, last)]
    assert "cannot load" in taught.decide(*broken).message


def test_a_changed_setting_takes_over_and_an_unchanged_one_does_not(taught):
    learned, other = taught.card.serving, starter("second", 8)
    taught.restart()
    assert taught.card.serving == learned
    taught.restart(other)
    assert json.loads(taught.views["serving:cause"])["base"] == other.digest
    assert (taught.card.serving, taught.card.labels.learned) == ("second", 200)
    assert taught.decide(catalog.rollback("cause", "Ana")).serving == learned


def test_an_old_push_does_not_replace_a_bundle_that_was_configured_since():
    push = catalog.push("cause", "Ana", starter("pushed", 7), over=School().card.configured)
    assert School().decide(*push).serving == "pushed"
    ruling = School(starter("second", 8)).decide(*push)
    assert (ruling.accepted, ruling.serving) == (False, "second")


def test_versions_are_bounded_and_their_bundles_go_with_them():
    school = School(versions=3)
    for number in range(6):
        school.decide(*catalog.push("cause", "Ana", replace(starter(), version=f"v{number}")))
    assert [each.version for each in school.card.versions] == ["v3", "v4", "v5"]
    bundles = {key for key in school.views if key.startswith("bundle:")}
    assert bundles == {f"bundle:{each.digest}" for each in school.card.versions}


def test_a_label_corrected_during_a_study_is_not_absorbed_as_it_was():
    school = School(whole_feed=False, examples=100)
    school.send(*lessons(0, 150, lambda cause: "bird"))
    for correction in [label(0, "tree", 200)], list(lessons(300, 20)):
        ((job_id, job),) = school.learner.slow_jobs().items()
        school.send(*correction)
        school.note(school.learner.finish(job_id, pickle.loads(pickle.dumps(job))()))
        school.restart()
        school.send(*lessons(400, 20))
    counted = [each for each in school.card.candidates if each.method == "counts added"]
    latest = max(counted, key=lambda each: each.learned)
    school.decide(catalog.promote("cause", "Ana", latest.version))
    added = school.serving.scorer.class_counts - starter().scorer.class_counts
    assert added.tolist() == [added.sum() - 1, 0, 1]
    assert added.sum() > 100


def test_labels_that_come_all_at_once_are_both_learned_and_tried():
    school = School(whole_feed=False)
    school.send(*lessons(0, 400))
    while jobs := school.learner.slow_jobs():
        ((job_id, job),) = jobs.items()
        school.note(school.learner.finish(job_id, job()))
    assert school.accuracy() > 0.85


def test_the_shipped_forest_learns_too():
    bundle = load_pretrained("transformer")
    school = School(bundle)
    for number in range(40):
        attributes = {each.name: number % 2 for each in bundle.features}
        fields = {"event_id": f"E-{number}", "subject": "T", "attributes": attributes}
        truth = bundle.classes[number % 2]
        school.send(Sample(model=school.model, time=at(number), label=truth, **fields))
    assert max(each.evidence.candidate.accuracy for each in school.card.candidates) == 1


@pytest.fixture(scope="module")
def history():
    events, r = [], random.Random(1)
    for event in lessons(0, 150):
        number = int(event.event_id[2:])
        if isinstance(event, Sample):
            presumed = "bird" if number % 5 == 0 else None
            fields = {
                "episode": f"E-{number // 3}",
                "presumed": presumed,
                "subject": str(number % 4),
            }
            events.append(event.model_copy(update=fields))
        elif number % 10:
            events += [event] * r.choice([1, 1, 2])
        else:
            events.append(label(max(number - r.randrange(20), 0), "tree", number, by="Bo"))
            events.append(label(None, "salt", number, alert_id=f"E-{number // 3 + r.randrange(2)}"))
    events.append(catalog.undo("cause", "Ana", "Bo").model_copy(update={"time": at(150)}))
    options = {"examples": 100, "presume_after": 600, "keep": 3_000, "memory_mb": 0.01}
    whole = School(**options)
    whole.send(*events, *lessons(151, 45))
    assert len(whole.card.log) > 2
    return [*events, *lessons(151, 45)], options, whole


@settings(max_examples=6)
@given(cuts=st.dictionaries(st.integers(1, 370), st.booleans(), min_size=2, max_size=12))
def test_cuts_and_restarts_change_nothing(history, cuts):
    events, options, whole = history
    school, start = School(**options), 0
    for end, restart in sorted(cuts.items()):
        school.send(*events[start:end])
        if restart:
            school.restart()
        start = end
    school.send(*events[start:])
    assert school.card == whole.card
    assert school.views.keys() == whole.views.keys()
    assert school.serving.digest == whole.serving.digest
