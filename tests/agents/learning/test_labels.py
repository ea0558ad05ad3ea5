import base64
import gc
import tracemalloc

import pyarrow as pa
import pytest
from pydantic import ValidationError

from gridwarden.agents.learning import catalog
from gridwarden.agents.learning.parking import GRACE
from gridwarden.agents.processor import Tick
from gridwarden.events.learning import Label, Learning
from gridwarden.events.outputs import stable_id
from gridwarden.models.bundle import load_pretrained
from gridwarden.streams.codecs import origins
from tests.schooling import School, as_batch, at, label, sample

DAY = 24 * 60
THE_END = Tick(2**62, 0)


def classes(school):
    return {name: count for name, count in school.card.labels.by_class.items() if count}


def test_the_latest_label_holds_in_whatever_order_they_come():
    school = School()
    school.send(sample(1), label(1, "Tree", 3 * DAY))
    for again in label(1, "Tree", 3 * DAY), label(1, "tree", 4 * DAY), label(1, "salt", DAY):
        school.send(again)
    assert (classes(school), school.card.labels.repeated) == ({"tree": 1}, 3)
    school.send(label(1, "bird", 5 * DAY))
    assert (classes(school), school.card.labels.corrected) == ({"bird": 1}, 1)
    school.send(label(1, None, 6 * DAY, withdrawn=True))
    school.send(label(1, "bird", 5 * DAY), sample(1))
    assert (classes(school), school.card.labels.withdrawn) == ({}, 1)


def test_a_person_overrules_the_service():
    school = School()
    school.send(sample(1), label(1, "tree", 2, by="Ana"), label(1, "bird", 9, by="gridwarden"))
    assert classes(school) == {"tree": 1}


@pytest.mark.parametrize("alert_id", ["E", stable_id("E", "raised"), stable_id("E", "cleared")])
def test_a_label_on_an_alert_holds_for_its_whole_episode(alert_id):
    school = School()
    school.send(sample(1, episode="E"), sample(2, episode="E"), sample(3, episode="other"))
    school.send(label(None, "salt", 4, alert_id=alert_id))
    school.send(sample(5, episode="E"))
    assert classes(school) == {"salt": 3}


def test_a_class_may_be_written_as_people_write_it():
    school = School(declared={"cause": {"classes": ["bird_animal", "Third party"]}})
    school.send(sample(1), label(1, "Bird Animal"), sample(2), label(2, "third-party"))
    assert school.card.labels.by_class == {"bird_animal": 1, "Third party": 1}


def test_undeclared_classes_and_unknown_events_are_refused_with_the_reason():
    school = School(keep=86_400)
    school.send(sample(1), label(1, "goblins"), label(2, "tree"), label(1, "x", task="meter"))
    school.send(sample(3, minutes=2 * DAY))
    school.send(label(1, "tree", 2 * DAY))
    school.note(school.learner.tick(THE_END))
    (refused,) = school.rejections
    assert refused[:2] == (0, "undeclared_class")
    assert "there are bird, salt, tree" in refused.detail
    assert [letter.reason for letter in school.letters] == ["unknown_event"] * 2
    assert b"F-1" in base64.b64decode(school.letters[1].payload)
    assert school.card.labels.learned == 0


def test_a_label_that_overtakes_its_event_waits_for_it_through_a_restart():
    school = School(whole_feed=False)
    table = as_batch("cause", [label(1, "tree"), label(2, "tree")])["labels"]
    columns = {origins.TOPIC: ["t"] * 2, origins.PARTITION: [0, 0], origins.SENT: [7, 7]}
    columns |= {origins.POSITION: [0, 1 << origins.ROW_BITS], origins.BYTES: [b"a", b"b"]}
    for name, column in columns.items():
        table = table.append_column(name, pa.array(column))
    school.note(school.learner.process({"labels": table}))
    school.restart()
    school.send(sample(1))
    assert school.learner.due() == 7_000 + GRACE
    school.note(school.learner.tick(Tick(school.learner.due(), 0)))
    assert classes(school) == {"tree": 1}
    assert [(each.offset, each.reason) for each in school.letters] == [(1, "unknown_event")]
    assert school.learner.due() is None


def test_one_wrong_clock_expires_nothing():
    school = School()
    school.send(*(sample(n, subject=f"R-{n}") for n in range(5)))
    school.send(sample(9, subject="ahead", minutes=9_000 * DAY))
    school.send(label(0, "tree", 10))
    assert classes(school) == {"tree": 1}


def test_waiting_samples_keep_within_the_memory_bound():
    school = School(memory_mb=0.5)
    batch = as_batch("cause", [sample(n, episode=f"{n:032}") for n in range(3_000)])
    tracemalloc.start()
    school.note(school.learner.process(batch))
    gc.collect()
    used, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert used < 0.6 * 2**20
    assert school.card.waiting_samples + school.card.evicted_samples == 3_000
    school.send(label(2_999, "tree"))
    assert classes(school) == {"tree": 1}


def reading(number, meter="M-1", **fields):
    return sample(number, "meter", meter, attributes={"lowest_voltage_pu": 1}, **fields)


def test_unalerted_readings_count_as_normal_unless_someone_says_otherwise():
    school = School(load_pretrained("meter"), whole_feed=False)
    school.send(*(reading(n, presumed="normal") for n in range(6)), reading(6, episode="E"))
    leak = {"task": "meter", "meter_id": "M-1", "start": at(1), "end": at(2)}
    school.send(label(None, "leakage", 10, **leak))
    assert classes(school) == {"leakage": 2}
    school.send(reading(7, minutes=4 * DAY, presumed="normal"))
    assert classes(school) == {"leakage": 2, "normal": 4}
    school.send(label(None, "leakage", 5 * DAY, **leak | {"end": at(3)}, by="Bo"))
    assert classes(school) == {"leakage": 3, "normal": 3}
    assert school.decide(catalog.undo("meter", "Ana", labels_by="Bo")).accepted
    assert classes(school) == {"leakage": 2, "normal": 4}


def test_a_flood_of_unalerted_readings_displaces_no_alerted_one_and_is_still_learned_from():
    school = School(load_pretrained("meter"), whole_feed=False, memory_mb=0.05)
    school.send(reading(0, episode="E"))
    school.send(*(reading(n, minutes=10 * n, presumed="normal") for n in range(1, 500)))
    school.send(label(None, "leakage", 5_000, task="meter", alert_id="E"))
    assert classes(school)["leakage"] == 1
    assert classes(school)["normal"] > 20


@pytest.mark.parametrize(
    "fields",
    [{"label": "tree"}, {"event_id": "F-1"}, {"label": "x", "meter_id": "M", "start": at(0)}],
)
def test_an_incomplete_label_is_malformed(fields):
    with pytest.raises(ValidationError):
        Label(task="cause", time=at(0), **fields)


@pytest.mark.parametrize("model", ["meter", "outage", "dispatch", "weather"])
def test_fixed_classes_cannot_be_declared(model):
    with pytest.raises(ValidationError):
        Learning(declared={model: {"classes": ["a", "b"]}})


def test_nothing_is_studied_while_every_label_is_presumed():
    school = School(load_pretrained("meter"), whole_feed=False)
    school.send(*(reading(n, minutes=n * DAY, presumed="normal") for n in range(50)))
    assert classes(school)["normal"] > 32
    assert not school.learner.slow_jobs()
    school.send(
        label(None, "leakage", 50 * DAY, task="meter", meter_id="M-1", start=at(0), end=at(1))
    )
    assert school.learner.slow_jobs()
