import json
import pickle
from datetime import UTC, datetime, timedelta
from functools import cache

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gridwarden.agents.dispatch import processor as module
from gridwarden.agents.dispatch.processor import DispatchProcessor
from gridwarden.events.columns import to_table
from gridwarden.events.dispatch import EQUIPMENT_STATES, Command, GridChange, Limits
from gridwarden.events.errors import InputError
from gridwarden.grid.description import Branch, Bus, Description, Pi, Unit
from gridwarden.grid.operations import OPERATIONS
from gridwarden.grid.state import State
from gridwarden.models.bundle import load_pretrained
from gridwarden.training.dispatch import demo

START = datetime(2027, 1, 2, 8, tzinfo=UTC)
CLOSE = {"device": "Dairy-Heath", "operation": "close", "parallel_approved": True}
OPEN = {"device": "Glebe-Heath", "operation": "open"}
LOOP = {"device": "Kiln-Brook", "operation": "close"}
forest = cache(lambda: load_pretrained("dispatch"))
network = cache(lambda: demo.grid_change(demo.GRID_FILE, "north")[0])


def at(minute):
    return None if minute is None else START + timedelta(minutes=minute)


def grid(minute=None):
    return network().model_copy(update={"time": at(minute)})


def change(minute, device, **fields):
    return GridChange(type="device", grid_id="north", time=at(minute), device=device, **fields)


def powers(minute, **values):
    return GridChange(type="power", grid_id="north", time=at(minute), powers=values or None)


def command(minute, name="C", **fields):
    return Command(**{"command_id": name, "grid_id": "north", "time": at(minute)} | fields)


class Room:
    def __init__(self, *events, whole_feed=False):
        self.processor = DispatchProcessor(forest(), Limits(), whole_feed)
        self.answers, self.alerts, self.rejections, self.views = [], [], [], {}
        self.run(*events)

    def take(self, outcome):
        self.answers += outcome.verdicts
        self.alerts += outcome.alerts
        self.rejections += outcome.rejections.get("grids", [])
        self.views |= outcome.views
        return outcome

    def batch(self, *events):
        models = {"grids": GridChange, "commands": Command}
        tables = {
            name: to_table(model, [event for event in events if isinstance(event, model)])
            for name, model in models.items()
        }
        return self.take(self.processor.process(tables))

    def sweep(self):
        while jobs := self.processor.slow_jobs():
            job_id = next(reversed(jobs))
            self.take(self.processor.finish(job_id, pickle.loads(pickle.dumps(jobs[job_id]))()))

    def run(self, *events):
        for event in events:
            self.batch(event)
            self.sweep()
        return self

    def restart(self):
        state = self.processor.state()
        self.processor = DispatchProcessor(forest(), Limits())
        self.processor.restore(state)

    @property
    def finals(self):
        return [answer.verdict for answer in self.answers if answer.final]

    @property
    def episodes(self):
        return [(alert.kind, alert.state) for alert in self.alerts]


def test_safe_is_said_only_after_the_sweep():
    room = Room(grid())
    room.batch(command(0, device="line/2", operation="open"))
    (pending,) = room.answers
    assert (pending.verdict, pending.final, bool(pending.provisional)) == ("pending", False, True)
    room.sweep()
    final = room.answers[-1]
    assert (final.verdict, final.final, final.topology_version) == ("safe", True, 1)
    assert final.id != pending.id
    assert final.expires == at(15)


def test_an_interlock_answers_at_once_and_alerts_until_the_command_expires():
    room = Room(grid())
    room.batch(command(0, device="line/12", operation="open"))
    assert not room.processor.slow_jobs()
    assert (room.finals, room.answers[0].lost_load_mw) == (["dangerous"], 0.6)
    assert "Dairy load" in room.answers[0].reasons[0]
    room.run(powers(16))
    assert room.episodes == [("dangerous_command", "raised"), ("dangerous_command", "cleared")]


def test_a_command_never_changes_the_state():
    room = Room(grid(), command(0, "A", **CLOSE), command(1, "B", **OPEN))
    assert room.finals == ["safe", "dangerous"]


@pytest.mark.parametrize(
    ("asked", "check"),
    [
        (command(1, grid_id="south", **LOOP), "unknown_grid"),
        (command(-1, **LOOP), "unknown_grid"),
        (command(31, **LOOP), "stale_state"),
        (command(1), "impossible"),
        (command(1, steps=[]), "impossible"),
        (command(1, steps=[OPEN], **LOOP), "impossible"),
        (command(1, steps=[OPEN] * 101), "impossible"),
        (command(1, steps=[{"device": 7, "operation": "open"}]), "impossible"),
    ],
)
def test_every_command_gets_an_answer(asked, check):
    (answer,) = Room(grid(0), asked).answers
    assert (answer.verdict, answer.final, answer.checks) == ("cannot_assess", True, [check])


def test_an_empty_change_keeps_the_state_fresh():
    assert Room(grid(0), powers(20), command(45, **LOOP)).finals == ["safe"]


def test_changes_apply_as_of_their_times():
    tag, untag = (change(m, "Kiln-Brook", tagged=on) for m, on in ((20, True), (40, False)))
    commands = [command(minute, f"C{minute}", **LOOP) for minute in (1, 21, 41)]
    room = Room(grid(0), untag, tag, *commands, whole_feed=True)
    assert room.finals == ["safe", "dangerous", "safe"]


def test_a_change_without_a_time_holds_at_once():
    room = Room(grid(0), powers(9), change(None, "Kiln-Brook", tagged=True), command(1, **LOOP))
    assert room.finals == ["dangerous"]


def test_a_change_that_does_not_fit_is_refused_whole():
    strange = GridChange(type="grid", grid_id="north", network="bm8=")
    room = Room(powers(0), grid(), change(0, "line/99", closed=True), strange)
    room.run(powers(0, **{"Heath load": 9, "Nowhere": 1}), command(1, **OPEN))
    assert len(room.rejections) == 4
    assert (room.answers[0].topology_version, room.answers[0].lost_load_mw) == (1, 0.5)


def test_a_tag_outlasts_a_reload_of_the_grid():
    room = Room(grid(0), change(1, "Kiln-Brook", tagged=True), grid(2), command(3, **LOOP))
    assert room.finals == ["dangerous"]


def test_a_sheet_is_followed_until_it_is_carried_out():
    room = Room(grid(), command(0, steps=[CLOSE, OPEN]), change(1, "Dairy-Heath", closed=True))
    assert (room.answers[-1].steps_done, len(room.answers[-1].steps)) == (1, 1)
    room.run(change(2, "Glebe-Heath", closed=False), change(3, "Dairy-Heath", tagged=True))
    assert (room.finals, room.alerts) == (["safe", "safe"], [])


def test_a_pending_sheet_alerts_when_it_gets_worse_and_clears_when_it_recovers():
    room = Room(grid(), command(0, steps=[CLOSE, OPEN]))
    room.run(*(powers(minute, **{"Heath load": mw}) for minute, mw in ((1, 9), (2, 14), (3, 1))))
    assert room.finals == ["safe", "risky", "dangerous", "safe"]
    assert room.episodes == [("verdict_worsened", s) for s in ("raised", "updated", "cleared")]
    assert len({answer.id for answer in room.answers}) == len(room.answers)


def test_a_sheet_in_the_wrong_order_is_given_a_better_one():
    final = Room(grid(), command(0, steps=[OPEN, CLOSE])).answers[-1]
    assert (final.verdict, final.proposed_order, final.proposed_verdict) == (
        "dangerous",
        [2, 1],
        "safe",
    )


@pytest.mark.parametrize("minute", [1, -1, None])
def test_a_slow_sweep_never_has_the_last_word_over_a_newer_change(minute):
    room = Room(grid())
    room.batch(command(0, **LOOP))
    room.batch(change(minute, "Kiln-Brook", tagged=True))
    room.sweep()
    assert room.answers[-1].verdict == "dangerous"
    assert room.episodes == [("verdict_worsened", "raised")]


def test_two_commands_that_are_harmless_alone_conflict():
    first, second = ({"device": name, "operation": "open"} for name in ("East-Mill", "South-Mill"))
    light = grid(), powers(None, **{"Mill load": (5, 1)})
    room = Room(*light, command(0, "A", **first), command(1, "B", **second))
    assert room.finals == ["safe", "risky"]
    assert "conflicts with A" in room.answers[-1].reasons[0]
    assert room.run(powers(2, **{"Mill load": 4})).finals == ["safe", "risky"]
    assert room.run(change(3, "East-Mill", closed=False)).finals[-1] == "dangerous"
    assert Room(*light, command(0, "A", **first), command(11, "B", **second)).finals == ["safe"] * 2


def test_repeated_and_reversed_commands_are_remarked_on():
    room = Room(grid(), command(0, "A", **LOOP), command(1, "B", **LOOP))
    assert "repeated" in room.answers[-1].checks
    room.run(change(2, "Kiln-Brook", closed=True), command(3, "C", **LOOP | {"operation": "open"}))
    assert "reversed" in room.answers[-1].checks


def test_an_exact_copy_is_counted_and_not_answered_again():
    room = Room(grid(), command(0, **LOOP))
    assert room.batch(command(0, **LOOP)).repeats == {"commands": 1}
    assert room.finals == ["safe"]


def test_old_changes_are_folded_but_not_forgotten(monkeypatch):
    monkeypatch.setattr(module, "_KEPT_CHANGES", 3)
    room = Room(grid(0), command(0, steps=[CLOSE]), change(1, "Kiln-Brook", tagged=True))
    room.run(*map(powers, range(2, 12))).restart()
    room.run(command(12, "now", **LOOP), command(2, "old", **LOOP), command(2, "S", steps=[LOOP]))
    said = {a.command_id: (a.verdict, a.topology_version) for a in room.answers if not a.revision}
    assert (said["now"], said["old"][0]) == (("dangerous", 12), "cannot_assess")


def test_an_alert_whose_command_is_unknown_after_a_rebuild_is_cleared():
    raised = Room(grid(), command(0, **OPEN)).alerts
    room = Room(grid())
    room.processor.reopen(raised)
    assert [(a.episode, a.state) for a in room.run(powers(1)).alerts] == [
        (raised[0].episode, "cleared")
    ]


def test_the_views_give_the_latest_state():
    views = Room(grid(), change(1, "Kiln-Brook", closed=True)).views
    packed = json.loads(views["grid-network:north"]), json.loads(views["grid-state:north"])["state"]
    state = State.unpack(*packed)
    assert state.equipment_state(state.network.device("Kiln-Brook")) == "running"


def test_another_tasks_model_is_refused():
    with pytest.raises(InputError, match="train dispatch"):
        DispatchProcessor(load_pretrained("meter"), Limits())


def test_the_demo_shows_each_kind_of_answer():
    room = Room(*(event for step in range(8) for event in demo.events(at(step), step)))
    assert {"safe", "dangerous"} <= set(room.finals)
    assert any(answer.proposed_order for answer in room.answers)
    assert ("verdict_worsened", "raised") in room.episodes
    assert not room.rejections


devices = st.sampled_from(
    ["Dairy-Heath", "Glebe-Heath", "Heath", "line/7", "link/35", "source/40", "transformer/31",
     "Solar park", "Heath load", "line/99"]
)  # fmt: skip
numbers = st.none() | st.sampled_from([0, 1, -2, 40, float("nan")])
steps = st.fixed_dictionaries(
    {
        "device": devices,
        "operation": st.sampled_from(["open", "close", *OPERATIONS]),
        "state": st.sampled_from(EQUIPMENT_STATES),
        "parallel_approved": st.booleans(),
        "cuts_load_mw": st.sampled_from([None, 500]),
        "cuts_generation_mw": st.just(500),
        "tap": numbers,
        "p_mw": numbers,
    }
)
facts = st.dictionaries(st.sampled_from(["closed", "tagged", "earthed"]), st.booleans(), min_size=1)
happenings = st.one_of(
    steps,
    st.lists(steps, min_size=1, max_size=3).map(lambda s: {"steps": s}),
    st.tuples(devices, facts),
)


@settings(max_examples=120)
@given(st.lists(st.tuples(happenings, st.integers(0, 9), st.booleans()), min_size=3, max_size=10))
def test_answers_depend_on_neither_cuts_nor_restarts_nor_the_sweeps_pace(script):
    events, minute = [], 0
    for number, (what, wait, _) in enumerate(script):
        minute += wait + 1
        is_change = isinstance(what, tuple)
        events.append(
            change(minute, what[0], **what[1])
            if is_change
            else command(minute, str(number), **what)
        )
    steady, unsteady, replayed = Room(grid(0), *events), Room(grid(0)), Room(whole_feed=True)
    for event, (_, _, restart) in zip(events, script, strict=True):
        unsteady.batch(event)
        if restart:
            unsteady.restart()
    replayed.batch(grid(0), *events)
    for room in (unsteady, replayed):
        room.sweep()
        for kind in ("answers", "alerts"):
            mine, theirs = ({x.model_dump_json() for x in getattr(r, kind)} for r in (room, steady))
            # A replay knows all changes before any command, so none of them ends a watch.
            assert mine <= theirs if (room, kind) == (replayed, "alerts") else mine == theirs
    answered = {answer.command_id for answer in steady.answers if answer.final}
    assert answered == {event.command_id for event in events if isinstance(event, Command)}
    assert all(answer.final for answer in steady.answers if answer.verdict == "safe")


def three_lines(internal=False):
    description = Description(
        buses=[Bus(id="near", kv=20), Bus(id="far", kv=20, internal=internal)],
        branches=[Branch(id=name, buses=(0, 1), sections=[Pi(1e-3, 1e-3)]) for name in "abc"],
        units=[
            Unit(id="source", role="source", bus=0, voltage_pu=1),
            Unit(id="load", role="load", bus=1, p_mw=1),
        ],
    )
    return GridChange(type="grid", grid_id="north", network=description.pack())


def test_three_commands_conflict_though_no_two_do():
    room = Room(three_lines(), *(command(1, n, device=n, operation="open") for n in "abc"))
    assert room.finals == ["safe", "safe", "risky"]
    assert "conflicts with a, b" in room.answers[-1].reasons[0]


def test_a_device_with_no_bus_of_its_own_gets_an_answer():
    room = Room(three_lines(internal=True), command(1, device="far", operation="earth"))
    room.run(change(2, "far", earthed=True), command(3, "D", device="far", operation="unearth"))
    assert [answer.command_id for answer in room.answers if answer.final] == ["C", "D"]


def test_steps_inside_a_step_are_not_passed_over():
    room = Room(grid(), command(1, steps=[CLOSE | {"steps": [OPEN]}]))
    assert [answer.verdict for answer in room.answers] == ["cannot_assess"]


def test_a_sweep_that_fails_still_gives_an_answer():
    processor = DispatchProcessor(forest(), Limits())
    asked = to_table(Command, [command(1, **CLOSE)])
    processor.process({"grids": to_table(GridChange, [grid()]), "commands": asked})
    ((job_id, job),) = processor.slow_jobs().items()
    (answer,) = processor.finish(job_id, job.func("damaged", *job.args[1:])).verdicts
    assert (answer.verdict, answer.final) == ("cannot_assess", True)
