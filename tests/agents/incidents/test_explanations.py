from datetime import timedelta

import pytest

from gridwarden.events.dispatch import GridChange
from gridwarden.events.findings import Finding
from gridwarden.grid.description import Branch, Bus, Description, Pi, Unit
from gridwarden.grid.network import Network
from tests.agents.incidents.room import MODEL, START, Room, alert, cleared, meters, out

F1, F2 = meters("F1"), meters("F2")
OPINION = {"uncertain": False, "ieee_1782": {"tree": "vegetation"}}
CHANCES = {"tree": 0.7, "lightning": 0.3}


@pytest.fixture
def room():
    return Room(F1 + F2)


def at(minute):
    return START + timedelta(minutes=minute)


def verdict(fault, minute=0, region="North"):
    said = {"probabilities": CHANCES, "evidence": OPINION, "model": MODEL}
    return [Finding(event_id=fault, subject=region, time=at(minute), **said)]


def fault_alert(fault):
    return [alert("North", "tree", 0, "fault", "medium", event_id=fault, probabilities=CHANCES)]


@pytest.mark.parametrize("pause", [0, 2, 600])
@pytest.mark.parametrize("fault_first", [True, False])
def test_a_trip_and_its_fault_are_one_incident_with_the_cause(room, fault_first, pause):
    for alerts in [fault_alert("X-1"), out(F1)][:: 1 if fault_first else -1]:
        room.hear(alerts, then=pause)
    (trip,) = room.wait(2)
    assert (trip.title, trip.cause.label) == ("Supply loss on feeder F1: 200 meters", "tree")
    confirmed = room.act(trip, "confirm")
    assert [(each.task, each.event_id, each.label) for each in room.labels] == [
        ("cause", "X-1", "tree")
    ]
    assert room.wipe() == [confirmed]
    assert not room.hear(cleared(out(F1)))[0].active


def test_a_fault_alone_is_an_incident(room):
    (fault,) = room.hear(fault_alert("X-1"))
    assert (fault.title, fault.claim(None).predicted) == ("Fault (tree) in North", "tree")


def test_a_storms_faults_are_one_incident_that_a_trip_does_not_swallow(room):
    room.hear(fault_alert("X-1"))
    room.hear([alert("North", "wind", 40, "fault", event_id="X-2", probabilities=CHANCES)])
    storm, trip = room.hear(out(F1, minute=40))
    assert (storm.title, storm.active, trip.cause.fault_id) == ("Faults in North", True, "X-2")


def test_each_trip_gets_its_own_fault_and_none_gets_a_far_one(room):
    room.send("verdicts", verdict("elsewhere", region="South") + verdict("old", -60))
    assert room.hear(out(F1))[0].cause is None
    room.send("verdicts", verdict("X-1", -1))
    room.wait(1)
    assert room.hear(out(F2, minute=10))[1].cause is None
    room.send("verdicts", verdict("X-2", 9))
    assert [incident.cause.fault_id for incident in room.wait(1)] == ["X-1", "X-2"]


def test_a_cause_given_before_the_fault_is_reported_labels_it_then(room):
    (trip,) = room.hear(out(F1))
    assert room.act(trip, "correct", task="cause", label="bird").claim("cause").label == "bird"
    assert not room.labels
    room.send("verdicts", verdict("X-1"))
    room.wait(1)
    assert [(each.event_id, each.label) for each in room.labels] == [("X-1", "bird")]


def radial_grid():
    """A source, a cable, and behind it the line that is feeder F1. Beside them, F2."""
    lines = [("cable", (0, 1)), ("F1", (1, 2)), ("F2", (0, 3))]
    description = Description(
        buses=[Bus(id=f"bus/{n}", kv=20) for n in range(4)],
        branches=[
            Branch(id=f"line/{n}", name=name, buses=buses, sections=[Pi(0.001, 0.001)])
            for n, (name, buses) in enumerate(lines)
        ],
        units=[Unit(id="source/0", bus=0, role="source", voltage_pu=1)],
    )
    return [GridChange(type="grid", grid_id="G", network=Network(description).packed)]


def switched(device, minute, closed=False, **more):
    return [
        GridChange(
            type="device", grid_id="G", device=device, time=at(minute), closed=closed, **more
        )
    ]


@pytest.mark.parametrize("step_first", [True, False])
def test_a_confirmed_step_is_named_and_makes_the_outage_planned(room, step_first):
    steps = [{"device": d, "operation": "open", "verdict": "safe"} for d in ("other", "Cable")]
    room.send("grids", radial_grid())
    room.send("verdicts", [Finding(command_id="C-7", grid_id="G", time=at(-30), steps=steps)])
    room.hear([] if step_first else out(F1 + F2))
    room.send("grids", switched("line/0", -3))
    room.restore(room.snapshot())
    planned, other = room.hear(out(F1 + F2))
    step = planned.switching
    assert (step.device, step.command_id, step.step, planned.priority) == (
        "line/0",
        "C-7",
        2,
        "low",
    )
    assert (other.switching, other.priority) == (None, "critical")
    assert room.wipe() == [planned, other]


@pytest.mark.parametrize("judged", [None, "dangerous"])
def test_an_opening_that_nobody_approved_is_named_but_stays_urgent(room, judged):
    command = {"device": "F1", "operation": "open", "verdict": judged, "time": at(-1)}
    room.send("verdicts", [Finding(command_id="C-7", grid_id="G", **command)] if judged else [])
    room.send("grids", switched("F1", 0))
    (trip,) = room.hear(out(F1))
    assert (trip.switching.device, trip.priority) == ("F1", "critical")


@pytest.mark.parametrize(
    "changes",
    [
        switched("F1", 10),
        switched("F1", -600),
        switched("F1", -10) + switched("F1", -5, closed=True),
        switched("F1", 0, faulted=True),
        switched("no such device", 0),
    ],
)
def test_other_changes_explain_nothing(room, changes):
    room.send("grids", radial_grid() + changes)
    assert room.hear(out(F1))[0].switching is None
