"""How commands and the console read the learners' models, and steer them."""

import asyncio
import uuid
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, Literal

from pydantic import AwareDatetime, BaseModel, ValidationError

from gridwarden.events.base import describe
from gridwarden.events.errors import InputError
from gridwarden.events.learning import MOST_PARTS, TASKS, Decision, Task, task_of
from gridwarden.streams.store.connection import views_key

if TYPE_CHECKING:
    from redis.asyncio import Redis

    from gridwarden.models.bundle import Bundle

MODELS = "models"
"""The view that holds a task's `Shelf`."""
PART_CHARACTERS = 400_000
_POLL_SECONDS = 0.1


class Scores(BaseModel):
    accuracy: float
    macro_f1: float
    recalls: dict[str, float] = {}
    """Of the classes that occurred."""
    auc: float | None = None
    """Where there are two classes."""


class Evidence(BaseModel):
    """A candidate against the serving version, on labels that neither had learned."""

    against: str
    labels: int
    candidate: Scores
    serving: Scores
    e_value: float
    """How many times a stake on the candidate has grown. Chance seldom takes it to `needed`."""
    needed: float
    objection: str | None = None
    """Why it is not promoted even so."""


class Version(BaseModel):
    version: str
    digest: str
    origin: Literal["configured", "learned", "pushed"]
    method: str
    created: AwareDatetime | None
    """Unknown for a configured bundle."""
    by: str
    learned: int = 0
    """How many labelled events it has learned since it was configured or pushed."""
    evidence: Evidence | None = None


class Candidate(Version):
    ready: bool = False
    """It has passed its trial, and waits for approval."""


class Change(BaseModel):
    """An entry in a model's log. `version` is the one that served afterwards."""

    action: Literal["configure", "push", "promote", "rollback", "undo"]
    version: str
    previous: str | None
    time: AwareDatetime | None
    by: str
    reason: str | None = None


class Quality(Scores):
    """The serving versions' figures on the latest labels, each scored before it was learned."""

    time: AwareDatetime
    labels: int
    version: str


class Drift(BaseModel):
    """A change in the serving model's rate of errors."""

    time: AwareDatetime
    error_before: float
    error_after: float


class LabelCounts(BaseModel):
    learned: int = 0
    """Labelled events, each once, less those withdrawn or undone."""
    repeated: int = 0
    corrected: int = 0
    withdrawn: int = 0
    undone: int = 0
    by_class: dict[str, int] = {}


class Lesson(BaseModel):
    """A labelled event, and what the serving model had made of it."""

    event_id: str
    label: str
    verdict: str | None
    by: str | None
    time: AwareDatetime


class ModelCard(BaseModel):
    """All that a learner tells of one model. Lists are oldest first, but candidates best first."""

    name: str
    task: Task
    serving: str
    configured: str | None = None
    """The digest of the bundle that the settings name."""
    classes: list[str]
    """Those that a label may give."""
    promotion: Literal["automatic", "approval"]
    """A rollback makes it wait for approval, until a promotion, a push or an undo."""
    versions: list[Version]
    candidates: list[Candidate] = []
    log: list[Change] = []
    quality: Quality | None = None
    history: list[Quality] = []
    drifts: list[Drift] = []
    labels: LabelCounts = LabelCounts()
    latest: list[Lesson] = []
    waiting_samples: int = 0
    evicted_samples: int = 0
    """Dropped before their time, to keep within the memory bound."""
    problem: str | None = None
    """Why the latest study made no candidate."""


class Shelf(BaseModel):
    """One task's models."""

    models: list[ModelCard]
    parked_labels: int = 0
    """Those that wait for their events."""


class Ruling(BaseModel):
    """What came of a decision."""

    id: str
    accepted: bool
    message: str
    serving: str | None = None


def job_name(task: Task) -> str:
    return f"learn-{task}"


def ruling_view(decision_id: str) -> str:
    return f"ruling:{decision_id}"


def cards_in(views: Mapping[str, str | None]) -> list[ModelCard]:
    """The models in a learner's `Outcome.views`; none if it changed none."""
    shelf = views.get(MODELS)
    return Shelf.model_validate_json(shelf).models if shelf else []


async def read_models(redis: "Redis", prefix: str) -> list[ModelCard]:
    """Empty until a worker has run with learning enabled."""
    shelves = [await redis.hget(views_key(prefix, job_name(task)), MODELS) for task in TASKS]
    return [card for shelf in shelves if shelf for card in Shelf.model_validate_json(shelf).models]


async def read_ruling(
    redis: "Redis", prefix: str, decision: Decision, seconds: float
) -> Ruling | None:
    """Wait for the learner's answer. None means that the decision still waits in Kafka."""
    key, clock = views_key(prefix, job_name(decision.task)), asyncio.get_running_loop()
    deadline = clock.time() + seconds
    while not (ruling := await redis.hget(key, ruling_view(decision.id))):
        if clock.time() >= deadline:
            return None
        await asyncio.sleep(_POLL_SECONDS)
    return Ruling.model_validate_json(ruling)


def promote(model: str, by: str, version: str | None = None, reason: str | None = None) -> Decision:
    """Serve a candidate, by default the leading one, or any version that is listed."""
    return _decision("promote", model, by=by, version=version, reason=reason)


def rollback(
    model: str, by: str, version: str | None = None, reason: str | None = None
) -> Decision:
    """Serve an earlier version, by default the one before, and set aside what came since."""
    return _decision("rollback", model, by=by, version=version, reason=reason)


def undo(
    model: str,
    by: str,
    labels_by: str | None = None,
    start: datetime | None = None,
    end: datetime | None = None,
    reason: str | None = None,
) -> Decision:
    """Take back the labels that someone gave, or that were given in a time range, or both."""
    if not (labels_by or start or end):
        raise InputError("say whose labels to undo, or from when to when")
    if start and end and end < start:
        raise InputError("the time range ends before it starts")
    return _decision("undo", model, by=by, labels_by=labels_by, start=start, end=end, reason=reason)


def push(
    model: str, by: str, bundle: "Bundle", reason: str | None = None, over: str | None = None
) -> list[Decision]:
    """Serve a bundle, and learn on from it. All the parts must be published, in order."""
    first, text = _decision("push", model, by=by, reason=reason, over=over), bundle.packed()
    if bundle.task != first.task:
        raise InputError(f"the bundle is for the {bundle.task} task, not {first.task}")
    parts = [text[at : at + PART_CHARACTERS] for at in range(0, len(text), PART_CHARACTERS)]
    if len(parts) > MOST_PARTS:
        raise InputError(
            f"a bundle of over {MOST_PARTS * PART_CHARACTERS // 10**6} MB cannot be pushed; "
            "name it in the setting `models`"
        )
    return [
        first.model_copy(update={"data": data, "part": part, "parts": len(parts)})
        for part, data in enumerate(parts)
    ]


def _decision(action: Any, model: str, **fields: Any) -> Decision:
    task, _, kind = model.partition("/")
    if task not in TASKS or bool(kind) != (task == "equipment"):
        raise InputError(
            f"there is no model {model!r}; there are meter, cause, outage, dispatch and "
            "equipment/TYPE"
        )
    try:
        return Decision(
            id=uuid.uuid4().hex,
            task=task_of(model),
            model=model.lower(),
            action=action,
            time=datetime.now(UTC),
            **fields,
        )
    except ValidationError as error:
        raise InputError(describe(error)) from None
