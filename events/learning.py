"""What learning runs on: labels, the samples that they are joined to, and operators' decisions."""

from typing import Annotated, Literal, get_args

from pydantic import BaseModel, ConfigDict, Field

from gridwarden.events.base import Attributes, Event, Identifier, Time

Task = Literal["meter", "cause", "equipment", "dispatch", "outage"]
TASKS: tuple[Task, ...] = get_args(Task)


class Label(Event):
    """What turned out to be true of an event, of an alert, or of a meter over a time range."""

    task: Task
    label: Identifier
    time: Time
    """When it became known. Of two labels for one event, the later holds."""
    event_id: Identifier | None = None
    alert_id: Identifier | None = None
    """An alert's `id` or `episode`."""
    meter_id: Identifier | None = None
    start: Time | None = None
    end: Time | None = None
    by: Identifier | None = None


class Sample(Event):
    """An event's features as they were when it was scored."""

    model: Identifier
    """The task, or for equipment `equipment/TYPE`."""
    event_id: Annotated[str, Field(min_length=1, max_length=256)]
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


class Decision(Event):
    """An operator's decision on a model."""

    id: Identifier
    task: Task
    model: Identifier
    action: Literal["push", "promote", "rollback"]
    time: Time
    by: Identifier
    version: Identifier | None = None


class Learning(BaseModel):
    """The settings of online learning."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    enabled: bool = True
