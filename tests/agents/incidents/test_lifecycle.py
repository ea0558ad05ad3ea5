import pytest
from pydantic import ValidationError

from gridwarden.events.incidents import MOST_LOGGED, Action
from tests.agents.incidents.room import START, Room, alert, cleared, meters, out

FEEDER = meters("F1")
TRIP = out(FEEDER)


@pytest.fixture
def room():
    room = Room(FEEDER)
    (room.trip,) = room.hear(TRIP)
    return room


def test_acknowledged_then_cleared_is_closed(room):
    seen = room.act(room.trip, "acknowledge")
    assert (seen.state, seen.acknowledged_by) == ("acknowledged", "ana")
    assert room.hear(cleared(TRIP))[0].state == "closed"


def test_cleared_then_acknowledged_is_closed_and_a_return_calls_again(room):
    assert room.hear(cleared(TRIP, 2))[0].state == "returned"
    assert room.act(room.trip, "acknowledge").state == "closed"
    assert [incident.state for incident in room.hear(out(FEEDER, minute=5))] == ["unacknowledged"]


@pytest.mark.parametrize(("clears", "state"), [(False, "unacknowledged"), (True, "closed")])
def test_a_shelf_ends_by_the_wall_clock(room, clears, state):
    room.act(room.trip, "acknowledge")
    room.act(room.trip, "shelve", until=room.in_seconds(600))
    room.hear(cleared(TRIP) if clears else [])
    room.wipe()
    assert room.wait(590)[0].state == "shelved"
    assert room.wait(10)[0].state == state


def test_a_shelf_quietens_chatter_but_not_an_escalation():
    room, one = Room(FEEDER), FEEDER[:1]
    (small,) = room.hear(out(one))
    room.act(small, "shelve", until=room.in_seconds(86_400))
    room.hear(cleared(out(one), 1), then=7200)
    assert [incident.state for incident in room.hear(out(one, minute=120))] == ["shelved"]
    (grown,) = room.hear(out(FEEDER[1:], minute=120))
    assert (grown.id, grown.state, grown.location.level) == (small.id, "unacknowledged", "feeder")


def test_an_alert_that_gets_worse_calls_again_with_its_news():
    room, named = Room(), {"subject": "C-7", "kind": "verdict_worsened", "source": "dispatch"}
    (incident,) = room.hear([alert(severity="low", summary="risky", **named)])
    room.act(incident, "acknowledge")
    worse = alert(severity="critical", summary="dangerous", **named)
    (now,) = room.hear([worse.model_copy(update={"state": "updated"})])
    assert (now.state, now.priority, now.summary) == ("unacknowledged", "critical", "dangerous")


def test_an_action_counts_once_and_the_log_says_who_did_what(room):
    room.act(room.trip, "shelve", id="S", until=room.in_seconds(60), text="crew on site")
    room.act(room.trip, "unshelve", by="ben")
    last = room.act(room.trip, "shelve", id="S", until=room.in_seconds(60))
    assert last.state == "unacknowledged"
    assert [(a.by, a.action, a.text) for a in last.log] == [
        ("ana", "shelve", "crew on site"),
        ("ben", "unshelve", None),
    ]


def test_a_wipe_repeats_no_action_even_beyond_the_log(room):
    room.act(room.trip, "correct", label="phase_loss")
    for n in range(MOST_LOGGED + 5):
        last = room.act(room.trip, "comment", text="ü" * 999 + str(n % 10))
    assert len(last.model_dump_json().encode()) < 300_000
    labels = len(room.labels)
    assert (room.wipe(), len(room.labels), room.refused) == ([last], labels, [])


def test_without_its_own_topic_ids_still_come_out_the_same(room):
    room.act(room.trip, "acknowledge")
    room.published.clear()
    (again,) = room.wipe(without={"incidents"})
    assert (again.id, again.state) == (room.trip.id, "acknowledged")


@pytest.mark.parametrize("kind", ["supply_loss", "leakage"])
def test_a_lost_commit_makes_no_second_incident(kind):
    room, alerts = Room(FEEDER), out(FEEDER[:1], kind=kind)
    room.send("alerts.meter", alerts)
    before = room.snapshot()
    (incident,) = room.wait(1)
    room.restore(before)
    room.send("incidents", [incident])
    assert room.wait(1) == [incident]
    assert [each.state for each in room.hear(cleared(alerts))] == ["returned"]


def test_findings_become_labels_for_the_examples(room):
    room.act(room.trip, "confirm")
    assert {(label.task, label.label, label.by) for label in room.labels} == {
        ("meter", "supply_loss", "ana")
    }
    assert [label.alert_id for label in room.labels] == [each.episode for each in TRIP[:10]]
    corrected = room.act(room.trip, "correct", label="phase_loss")
    assert corrected.claim("meter").label == room.labels[-1].label == "phase_loss"


def test_a_diagnosis_is_labelled_by_its_sample():
    room = Room()
    (incident,) = room.hear([alert("T-9", "arcing", source="equipment", event_id="E-5")])
    room.act(incident, "correct", label="thermal")
    assert [(each.task, each.event_id, each.label) for each in room.labels] == [
        ("equipment", "E-5", "thermal")
    ]


def test_an_action_that_cannot_be_taken_is_refused(room):
    room.act(room.trip, "confirm", task="cause")
    room.act(room.trip, "correct", task="equipment", label="arcing")
    room.send("actions", [Action(id="X", incident_id="?", action="confirm", time=START, by="ana")])
    assert [each.reason for each in room.refused] == ["unusable_action"] * 2 + ["unknown_incident"]
    assert room.incidents == [room.trip]


@pytest.mark.parametrize(
    "fields",
    [
        {"action": "shelve"},
        {"action": "shelve", "until": START},
        {"action": "shelve", "until": "2030-01-01T00:00:00Z"},
        {"action": "comment", "text": " "},
        {"action": "correct"},
    ],
)
def test_an_incomplete_action_is_invalid(fields):
    with pytest.raises(ValidationError, match="needs"):
        Action(id="A", incident_id="I", time=START, by="ana", **fields)
