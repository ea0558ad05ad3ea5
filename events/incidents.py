"""Incidents, and what operators do with them."""

from datetime import timedelta
from typing import Annotated, Literal, Self, get_args

from pydantic import (
    AwareDatetime,
    BaseModel,
    ConfigDict,
    Field,
    HttpUrl,
    Secret,
    field_validator,
    model_validator,
)
from pydantic_settings import NoDecode

from gridwarden.events.base import Event, Identifier, Time
from gridwarden.events.learning import Task
from gridwarden.events.outputs import ModelVersion, Output, Severity, Source

PRIORITIES: tuple[Severity, ...] = get_args(Severity)
"""From least to most urgent."""
IncidentState = Literal["unacknowledged", "acknowledged", "returned", "shelved", "closed", "merged"]
"""ISA-18.2's. `returned` is cleared but unacknowledged, and `closed` is its "normal"."""
OPEN_STATES: tuple[IncidentState, ...] = ("unacknowledged", "acknowledged", "returned", "shelved")
Level = Literal["meter", "transformer", "feeder", "region", "asset", "command", "service", "many"]
"""`many` gathers subjects that have no known upstream element in common."""
MOST_SUBJECTS, MOST_EXAMPLES, MOST_CIRCUITS, MOST_LOGGED = 100, 10, 500, 100
LONGEST_SHELF = timedelta(days=7)


class Action(Event):
    """What an operator did. Sending one again with the same `id` changes nothing."""

    id: Identifier
    incident_id: Identifier
    action: Literal["acknowledge", "shelve", "unshelve", "comment", "confirm", "correct"]
    time: Time
    by: Identifier
    text: Annotated[str, Field(max_length=1000)] | None = None
    """The comment, or the reason for any other action."""
    until: Time | None = None
    """When a shelf ends, by the wall clock."""
    task: Task | None = None
    """Which of the incident's `claims` is confirmed or corrected; by default the first."""
    label: Identifier | None = None
    """What a correction says is true, or the prediction that a confirmation saw."""

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if self.action == "shelve" and not (
            self.until and self.time < self.until <= self.time + LONGEST_SHELF
        ):
            raise ValueError(f"shelve needs until, a time in the next {LONGEST_SHELF.days} days")
        if self.action == "comment" and not (self.text or "").strip():
            raise ValueError("comment needs text")
        if self.action == "correct" and not self.label:
            raise ValueError("correct needs a label")
        return self


class Location(Output):
    """The lowest element that is upstream of all of an incident's alerts."""

    level: Level
    name: str | None = None
    transformer: str | None = None
    feeder: str | None = None
    region: str | None = None
    meters: int | None = None
    """How many are registered behind it."""


class Cause(Output):
    """The verdict on the region's fault that is nearest in time."""

    label: str
    probabilities: dict[str, float]
    uncertain: bool
    fault_id: str
    time: AwareDatetime
    model: ModelVersion


class Switching(Output):
    """The confirmed opening that cut off the incident's location."""

    grid_id: str
    device: str
    time: AwareDatetime
    command_id: str | None = None
    """Of the command that asked for it. Without one, protection may have opened the device."""
    step: int | None = None
    """Its number in a switching sheet, from 1."""
    planned: bool = False
    """The command was assessed as safe or risky, so it had declared the load that it cut off."""


class Example(Output):
    """One of an incident's alerts, whose evidence stands for the rest."""

    id: str
    episode: str
    subject: str
    kind: str
    event_id: str | None = None
    """Of the fault, sample or forecast that raised it."""


class Claim(Output):
    """What Gridwarden says of an incident, which an operator can confirm or correct."""

    task: Task
    predicted: str | None
    """None for a cause where no fault has been reported."""
    label: str | None = None
    """What an operator said."""


class Incident(Output):
    """The alerts that have one upstream cause. Each revision replaces the one before."""

    id: str
    revision: int
    time: AwareDatetime
    """When this revision was made."""
    title: str
    source: Source
    kind: str
    priority: Severity
    state: IncidentState
    active: bool
    """Whether any of its alerts is still raised."""
    onset: AwareDatetime
    last_onset: AwareDatetime
    cleared: AwareDatetime | None = None
    location: Location
    affected: int
    """How many meters, or other subjects, have had an alert."""
    still_affected: int
    subjects: list[str] = Field(default_factory=list)
    """The first hundred of them."""
    kinds: dict[str, int] = Field(default_factory=dict)
    """How many episodes of each kind it has."""
    circuits: list[str] = Field(default_factory=list)
    """What `circuit_of` gives for its alerts."""
    examples: list[Example] = Field(default_factory=list)
    summary: str = ""
    """That of its gravest alert."""
    cause: Cause | None = None
    switching: Switching | None = None
    claims: list[Claim] = Field(default_factory=list)
    overflow: bool = False
    """It gathers unrelated small troubles that came too fast to be listed one by one."""
    occurrences: int = 1
    """It counts up when the same trouble returns soon after clearing."""
    acknowledged_by: str | None = None
    shelved_until: AwareDatetime | None = None
    merged_into: str | None = None
    log: list[Action] = Field(default_factory=list)
    """The latest hundred actions. The `actions` topic keeps them all."""

    def claim(self, task: Task | None) -> Claim | None:
        return next((claim for claim in self.claims if task in (None, claim.task)), None)

    def refusal(self, action: Action) -> str | None:
        """Why the action cannot be taken on this incident, if it cannot."""
        if action.action in ("confirm", "correct"):
            claim = self.claim(action.task)
            if claim is None:
                return f"the incident has no {action.task or 'model'}'s claim to {action.action}"
            if action.action == "confirm" and claim.predicted is None:
                return f"no {claim.task} was predicted; use correct to give one"
        return None


def circuit_of(source: Source, subject: str, evidence: dict[str, object]) -> str:
    """The feeder of a meter's alert, or failing that what is known; for others, the subject."""
    if source != "meter":
        return subject
    return str(
        evidence.get("feeder") or evidence.get("transformer") or evidence.get("region") or ""
    )


Urls = Annotated[tuple[Secret[HttpUrl], ...], NoDecode]


class Incidents(BaseModel):
    """The settings of incidents, their history and their notifications."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    window: float = Field(default=1200, ge=1, le=86_400)
    """Seconds between onsets that may have one cause: a little over the meters' interval."""
    kept_alerts: int = Field(default=1_000_000, ge=1)
    kept_incidents: int = Field(default=10_000, ge=1)
    kept_dead_letters: int = Field(default=100_000, ge=1)
    kept_days: float = Field(default=30, gt=0, le=36_500)
    webhooks: Urls = ()
    alertmanagers: Urls = ()
    notify_from: Severity = "medium"
    """The least priority that is notified."""

    @field_validator("webhooks", "alertmanagers", mode="before")
    @classmethod
    def _between_spaces(cls, urls: object) -> object:
        return urls.split() if isinstance(urls, str) else urls
