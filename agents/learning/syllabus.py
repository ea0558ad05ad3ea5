"""What differs between the tasks: who learns, and what a candidate must show."""

from dataclasses import dataclass

from gridwarden.agents.timeline import SECOND
from gridwarden.events.learning import Declared, Learning, Task
from gridwarden.models.bundle import Bundle
from gridwarden.models.online.student import Student
from gridwarden.models.online.trial import Merit


@dataclass(frozen=True)
class Syllabus:
    merits: tuple[Merit, ...] = ("recall",)
    """The stake is split among these. Probabilities show a small gain long before verdicts do."""
    balance: float = 1.0
    """The power of its rarity by which a class is weighted."""
    window: int = 1
    """How many times the setting `examples` it keeps, where each label teaches little."""
    protected: str | None = None
    """The class whose recall must not fall."""
    computed: bool = False
    """Its labels come from the physics, thousands at a time, and need no probation."""
    declared: Declared | None = None
    """In place of the settings', where the task fixes them."""


SYLLABUSES: dict[Task, Syllabus] = {
    "meter": Syllabus(),
    "cause": Syllabus(("recall", "probability"), balance=0.5),
    "equipment": Syllabus(),
    "dispatch": Syllabus(
        protected="dangerous",
        computed=True,
        declared=Declared(classes=("dangerous", "risky", "safe"), attributes={"grid": "text"}),
    ),
    "outage": Syllabus(("probability",), balance=0, window=3),
}


def student_for(base: Bundle, settings: Learning) -> Student:
    if base.scorer.kind in ("forest", "routed-forests"):
        from gridwarden.models.online import forests

        return forests.GridForestStudent() if base.task == "dispatch" else forests.ForestStudent()
    if base.scorer.kind == "factorization-machine":
        from gridwarden.models.online.factorization import FactorizationStudent

        return FactorizationStudent()
    from gridwarden.models.online.bayes import BayesStudent

    half_life = settings.half_life and settings.half_life * SECOND
    return BayesStudent(half_life, sampled=base.task == "meter")


def class_names(bundle: Bundle) -> tuple[str, ...]:
    """A bundle's classes as labels and verdicts spell them."""
    if bundle.task != "outage":
        return bundle.classes
    from gridwarden.agents.regions.outages import NO_OUTAGE, OUTAGE, served_class

    return (NO_OUTAGE, OUTAGE) if served_class(bundle) else (OUTAGE, NO_OUTAGE)


def classes_of(base: Bundle, declared: Declared) -> tuple[str, ...]:
    """The classes that are learned. Declaring the bundle's own changes nothing."""
    own = class_names(base)
    same = set(map(str.lower, own)) == set(map(str.lower, declared.classes))
    return own if same or not declared.classes else declared.classes
