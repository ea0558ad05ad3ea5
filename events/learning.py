"""What learning runs on: labels, the samples that they are joined to, and operators' decisions."""

from typing import Annotated, Literal, Self, get_args

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from gridwarden.events.base import Attributes, Event, Identifier, Time

Task = Literal["meter", "cause", "equipment", "dispatch", "outage"]
TASKS: tuple[Task, ...] = get_args(Task)
SERVICE = "gridwarden"
"""Who made a label, or promoted a version, when no person did."""
MOST_PARTS = 100
_DAY = 86_400

EventId = Annotated[str, Field(min_length=1, max_length=256)]
ModelName = Annotated[str, Field(pattern=r"^(meter|cause|dispatch|outage|equipment/[^\n]{1,128})$")]


def task_of(model: str) -> Task:
    return next(task for task in TASKS if task == model.partition("/")[0])


class Label(Event):
    """What turned out to be true of an event, of an alert, or of a meter over a time range."""

    task: Task
    label: Identifier | None = None
    time: Time
    """When it became known. Of two labels for one event, the later holds."""
    event_id: EventId | None = None
    alert_id: Identifier | None = None
    """An alert's `id` or `episode`."""
    meter_id: Identifier | None = None
    start: Time | None = None
    end: Time | None = None
    by: Identifier | None = None
    withdrawn: bool | None = None
    """The earlier labels no longer hold, and the truth is unknown."""

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if self.label is None and not self.withdrawn:
            raise ValueError("give a label, or withdraw the earlier one with withdrawn=true")
        if self.event_id or self.alert_id:
            return self
        if not (self.meter_id and self.start and self.end):
            raise ValueError("name an event_id, an alert_id, or a meter_id with start and end")
        if self.end < self.start:
            raise ValueError("end is before start")
        return self


class Sample(Event):
    """An event's features as they were when it was scored."""

    model: ModelName
    event_id: EventId
    subject: Identifier
    time: Time
    attributes: Attributes = Field(default_factory=dict)
    """Features by name. Unknown ones are left out."""
    version: Identifier | None = None
    """Of the model that scored it."""
    episode: Identifier | None = None
    """Of the alert that it raised or kept open."""
    label: Identifier | None = None
    """Where the service knows the truth at once, as of a simulated command."""
    presumed: Identifier | None = None
    """The class that it is taken for if no label says otherwise in time."""
    weight: float = Field(1.0, gt=0, le=1e9)
    """How many events it stands for, where only some are sampled."""
    era: Identifier | None = None
    """Changes when the subject's topology does, which starts adaptation at once."""


class Decision(Event):
    """An operator's decision on a model."""

    id: Identifier
    task: Task
    model: ModelName
    action: Literal["push", "promote", "rollback", "undo"]
    time: Time
    by: Identifier
    reason: Annotated[str, Field(max_length=1000)] | None = None
    version: Identifier | None = None
    """By default the leading candidate is promoted, and the previous version rolled back to."""
    data: str | None = None
    """One of the `parts` of a pushed bundle."""
    part: int = Field(0, ge=0, lt=MOST_PARTS)
    parts: int = Field(1, ge=1, le=MOST_PARTS)
    over: Identifier | None = None
    """The digest of the configured bundle that a push replaces. With another, it is refused."""
    labels_by: Identifier | None = None
    """With `start` and `end`, which labels to undo. Any that is left out takes them all."""
    start: Time | None = None
    end: Time | None = None


class Declared(BaseModel):
    """A utility's own classes and attributes for one model."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    classes: tuple[Identifier, ...] = Field((), max_length=100)
    """In place of the bundle's."""
    attributes: dict[Identifier, Literal["number", "text"]] = Field({}, max_length=100)
    """Besides the bundle's features."""

    @field_validator("classes")
    @classmethod
    def _distinct(cls, classes: tuple[str, ...]) -> tuple[str, ...]:
        if len(classes) == 1 or len({name.lower() for name in classes}) < len(classes):
            raise ValueError("declare two classes or more, each once")
        return classes


class Learning(BaseModel):
    """The settings of online learning. Times are in seconds."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    enabled: bool = True
    promotion: Literal["automatic", "approval"] = "automatic"
    significance: float = Field(0.05, gt=0, le=0.5)
    """The chance that a candidate which is no better passes its trial, however long that runs."""
    probation: float = Field(30 * _DAY, ge=0)
    """How long labels that contradict earlier ones must keep coming before they are believed."""
    keep: float = Field(30 * _DAY, gt=0, le=3660 * _DAY)
    """How long a sample waits for its label."""
    presume_after: float = Field(3 * _DAY, ge=0, le=3660 * _DAY)
    """When an unalerted reading that nobody has labelled counts as normal."""
    memory_mb: float = Field(32, gt=0, le=4096)
    """For each task's waiting samples."""
    examples: int = Field(20_000, ge=100, le=1_000_000)
    """How many labelled events of each model can still be corrected and undone."""
    half_life: float | None = Field(None, gt=0)
    """Of naive Bayes counts. Without one they never fade."""
    versions: int = Field(12, ge=3, le=1000)
    """How many of each model are kept."""
    declared: dict[ModelName, Declared] = {}

    @field_validator("declared")
    @classmethod
    def _open_to_change(cls, declared: dict[str, Declared]) -> dict[str, Declared]:
        for model, each in declared.items():
            if model in ("meter", "dispatch") or (model == "outage" and each.classes):
                what = "classes" if model == "outage" else "classes and features"
                raise ValueError(f"the {what} of {model} are fixed")
        return {model.lower(): each for model, each in declared.items()}
