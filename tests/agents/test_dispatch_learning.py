import pickle
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from gridwarden.agents.dispatch import adaptation
from gridwarden.agents.dispatch.assessor import Assessor
from gridwarden.agents.dispatch.processor import DispatchProcessor
from gridwarden.agents.processor import BACKGROUND
from gridwarden.events.dispatch import RISKS, GridChange, Limits
from gridwarden.grid.network import Network
from gridwarden.grid.simulation import around, operable, simulate
from gridwarden.grid.state import State
from gridwarden.models.trees.caution import confusion, macro_f1
from gridwarden.training.dispatch.starter import random_grid
from gridwarden.training.learning.dispatch_service import Service
from tests.agents.test_dispatch import (
    CLOSE,
    LOOP,
    OPEN,
    Room,
    at,
    change,
    command,
    forest,
    grid,
    powers,
)
from tests.grid.grids import riverside


@pytest.fixture
def small_jobs(monkeypatch):
    monkeypatch.setattr(adaptation, "JOB_COMMANDS", 2)


class School(Room):
    def __init__(self, whole_feed=False):
        super().__init__()
        self.processor = DispatchProcessor(forest(), Limits(), whole_feed, learning=True)
        self.samples, self.labels = [], []

    def take(self, outcome):
        self.samples += outcome.sent.get("samples.dispatch", [])
        self.labels += outcome.sent.get("labels", [])
        return super().take(outcome)

    def jobs(self, background):
        jobs = self.processor.slow_jobs().items()
        return {key: job for key, job in jobs if key.startswith(BACKGROUND) == background}

    def sweep(self):
        while jobs := self.jobs(background=False):
            key, job = jobs.popitem()
            self.take(self.processor.finish(key, job()))

    def simulate(self, most=1000, result=None):
        """How many jobs ran."""
        done = 0
        while done < most and (jobs := self.jobs(background=True)):
            key, job = jobs.popitem()
            self.take(self.processor.finish(key, result or pickle.loads(pickle.dumps(job))()))
            done += 1
        return done

    def pretend(self):
        return self.simulate(result='[[{"opens": 1}, "safe"]]')


def test_each_swept_step_is_a_sample_as_scored_and_a_label():
    school = School().run(grid(0), command(1, "C", **LOOP), command(20, "S", steps=[CLOSE, OPEN]))
    single, sheet = (answer for answer in school.answers if answer.final)
    assert [sample.event_id for sample in school.samples] == ["C", "S/1", "S/2"]
    for sample, label, step in zip(
        school.samples, school.labels, [single, *sheet.steps], strict=True
    ):
        assert (label.event_id, label.time, label.label) == (
            sample.event_id,
            sample.time,
            step.verdict,
        )
        assert sample.attributes.pop("grid") == "north"
        assert {name: float(text) for name, text in sample.attributes.items()} == step.portrait


def test_a_command_that_the_interlocks_stop_teaches_nothing():
    school = School().run(grid(0), command(1, **OPEN))
    assert (school.finals, school.samples, school.labels) == (["dangerous"], [], [])


def test_a_watched_command_is_a_new_sample_only_on_a_new_topology():
    school = School().run(grid(0), command(1, **LOOP), powers(3, **{"Heath load": 0.55}))
    assert len(school.samples) == 1
    school.run(change(5, "Dairy-Heath", closed=True))
    assert [sample.event_id for sample in school.samples] == ["C", "C@2"]


def test_without_learning_nothing_is_sent_or_simulated():
    room = Room(grid(0))
    room.batch(command(1, **LOOP))
    ((key, job),) = room.processor.slow_jobs().items()
    assert room.processor.finish(key, job()).sent == {}
    assert not room.processor.slow_jobs()


def test_only_a_new_topology_starts_a_round():
    school = School().run(grid(0))
    assert school.pretend() == adaptation.ROUND_JOBS
    school.run(powers(1, **{"Heath load": 0.5}), change(2, "Kiln-Brook", tagged=True))
    assert school.pretend() == 0
    school.run(change(3, "Dairy-Heath", closed=True))
    assert school.pretend() == adaptation.ROUND_JOBS
    assert len({sample.era for sample in school.samples}) == 2
    assert len({sample.event_id for sample in school.samples}) == len(school.samples)


def test_constant_switching_costs_bounded_work_and_the_last_topology_is_still_learned():
    school, jobs = School().run(grid(0)), 0
    for minute in range(120):
        school.run(change(minute, "Dairy-Heath", closed=minute % 2 == 0))
        assert len(school.jobs(background=True)) <= 1
        jobs += school.pretend()
    assert jobs <= adaptation.MOST_CREDIT + 120 * 60 / adaptation.SECONDS_PER_JOB
    school.run(powers(600))
    assert school.pretend() >= adaptation.ROUND_JOBS - 1


def test_with_the_whole_feed_a_change_is_learned_no_earlier_than_its_time():
    school = School(whole_feed=True).run(grid(0), change(20, "Dairy-Heath", closed=True))
    assert school.pretend() == 0
    assert school.run(command(1, "A", **LOOP)).pretend() == adaptation.ROUND_JOBS
    assert school.run(command(21, "B", **LOOP)).pretend() == adaptation.ROUND_JOBS


def test_a_restart_within_a_round_gives_the_same_samples(small_jobs):
    schools = [School().run(grid(0), change(1, "Dairy-Heath", closed=True)) for _ in range(2)]
    schools[0].simulate(4)
    schools[1].simulate(2)
    state, schools[1].processor = schools[1].processor.state(), School().processor
    schools[1].processor.restore(state)
    schools[1].simulate(2)
    assert len(schools[0].samples) == 8
    assert schools[0].samples == schools[1].samples
    assert {sample.label for sample in schools[0].samples} <= set(RISKS)


def test_a_grid_that_cannot_be_assessed_ends_its_round_at_once():
    flawed = riverside().network.description.model_copy(update={"gaps": ["a DC line"]})
    school = School().run(grid(0).model_copy(update={"network": flawed.pack()}))
    assert (school.simulate(), school.samples) == (1, [])


def test_commands_gather_around_what_moved():
    state = riverside()
    moved = state.network.device("Glebe-Heath")
    listed = [device.id for device in around(state, moved.switches)]
    assert listed.count(moved.id) == 3
    assert set(listed) == {device.id for device in operable(state)}
    assert sum(listed.count(name) == 1 for name in listed) > len(set(listed)) / 2


def test_an_adopted_version_gives_the_next_opinion():
    school = School().run(grid(0), command(1, "A", **LOOP))
    alarmed = forest().scorer.with_counts(np.eye(3)[[0] * len(forest().scorer.left)])
    school.processor.adopt("dispatch", replace(forest(), scorer=alarmed, version="new"))
    school.run(command(20, "B", **LOOP))
    last = school.answers[-1]
    assert (last.provisional, last.model.version, last.verdict) == ("dangerous", "new", "safe")
    assert [sample.version for sample in school.samples] == [forest().version, "new"]


@cache
def meshed(seed):
    return State.as_imported(Network(random_grid(np.random.default_rng(seed), 110)))


def test_a_new_grid_is_learned_and_leaves_the_opinions_on_another_as_they_were():
    service, limits = Service(forest(), Limits(), {}), Limits()
    grids = {"north": meshed(1000), "south": meshed(1001)}
    tests = {name: simulate(state, limits, 300, seed=999) for name, state in grids.items()}

    def opinions(name):
        return Assessor(service.serving, limits).risks(name, tests[name].portraits)

    shipped = {name: opinions(name) for name in grids}
    network = grids["north"].network.packed
    service.change(GridChange(type="grid", grid_id="north", time=at(0), network=network))
    for _ in range(10):
        service.simulate()
    before, after = (
        macro_f1(confusion(tests["north"].labels, each))
        for each in (shipped["north"], opinions("north"))
    )
    assert after > before + 0.05
    assert (opinions("south") == shipped["south"]).all()
