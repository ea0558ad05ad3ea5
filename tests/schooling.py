"""A small world for learners: the starting model knows of wind, but not of the coast."""

import json
from datetime import timedelta
from functools import cache

import numpy as np

from gridwarden.agents.learning import catalog
from gridwarden.agents.learning.processor import Learner
from gridwarden.events.columns import to_table
from gridwarden.events.learning import Label, Learning, Sample
from gridwarden.models import BICNaiveBayes
from gridwarden.models.bundle import Bundle, unpack_bundle
from tests.builders import START

CLASSES = ("bird", "salt", "tree")


def faults(count, seed=0, coast=True):
    """Attributes and causes. Without `coast`, salt strikes anywhere."""
    random = np.random.default_rng(seed)
    wind, shore = random.uniform(0, 100, count).round(), random.choice(["near", "far"], count)
    salty = (shore == "near") & (wind < 70) if coast else random.random(count) < 0.1
    causes = np.where(salty, "salt", np.where(wind > 40, "tree", "bird"))
    return {"wind": wind, "shore": shore}, causes


@cache
def starter(version="first", seed=100, coast=False):
    model = BICNaiveBayes().fit(*faults(200, seed, coast))
    return Bundle.from_estimator(
        model, task="cause", name="cause", version=version, card={"starter": True}
    )


def at(minutes):
    return START + timedelta(minutes=minutes)


def sample(number, model="cause", subject="Hope", minutes=None, **fields):
    fields.setdefault("attributes", {"wind": 10})
    time = at(number if minutes is None else minutes)
    return Sample(model=model, event_id=f"F-{number}", subject=subject, time=time, **fields)


def label(number, name, minutes=None, task="cause", **fields):
    event_id = None if number is None else f"F-{number}"
    time = at(number if minutes is None else minutes)
    return Label(task=task, event_id=event_id, label=name, time=time, **fields)


def lessons(first, count, spoil=lambda cause: cause, by="crew", coast=True):
    """Samples a minute apart, each followed by its label."""
    columns, causes = faults(count, first, coast)
    for i, cause in enumerate(causes.tolist()):
        yield sample(first + i, attributes={name: each[i] for name, each in columns.items()})
        yield label(first + i, spoil(cause), by=by)


def as_batch(task, events):
    streams = {}
    for event in events:
        name = {Sample: f"samples.{task}", Label: "labels"}.get(type(event), "decisions")
        streams.setdefault(name, []).append(event)
    return {name: to_table(type(own[0]), own) for name, own in streams.items()}


class School:
    """A learner, and what it has published."""

    def __init__(self, bundle=None, whole_feed=True, **settings):
        self.bundle, self._whole_feed = bundle or starter(), whole_feed
        self.task, self._settings = self.bundle.task, Learning(**settings)
        self.model = "equipment/transformer" if self.task == "equipment" else self.task
        self.views, self.rejections, self.letters = {}, [], []
        self.learner = self._new_learner()
        self.note(self.learner.process({}))

    def _new_learner(self):
        return Learner(self.task, {self.model: self.bundle}, self._settings, self._whole_feed)

    def note(self, outcome):
        self.views = {key: text for key, text in (self.views | outcome.views).items() if text}
        self.rejections += outcome.rejections.get("labels", [])
        self.letters += outcome.dead_letters

    def send(self, *events):
        self.note(self.learner.process(as_batch(self.task, events)))

    def decide(self, *parts):
        self.send(*parts)
        return catalog.Ruling.model_validate_json(self.views[catalog.ruling_view(parts[0].id)])

    def restart(self, bundle=None):
        state = {name: array.copy() for name, array in self.learner.state().items()}
        self.bundle = bundle or self.bundle
        self.learner = self._new_learner()
        self.learner.restore(state)
        self.note(self.learner.process({}))

    @property
    def card(self):
        return catalog.cards_in(self.views)[0]

    @property
    def serving(self):
        digest = json.loads(self.views[f"serving:{self.model}"])["digest"]
        return unpack_bundle(self.views[f"bundle:{digest}"])

    def accuracy(self, coast=True):
        columns, causes = faults(2_000, 999_999, coast)
        bundle = self.serving
        return (
            np.array(bundle.classes)[bundle.classify(bundle.encode(columns))[0]] == causes
        ).mean()
