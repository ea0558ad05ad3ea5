"""The console's own requests and answers. Alerts, incidents and models come as they are stored."""

import secrets
from datetime import UTC, datetime
from typing import Any, Literal

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field

from gridwarden.agents.learning.catalog import Ruling
from gridwarden.events.base import Identifier, Time
from gridwarden.events.console import Role
from gridwarden.events.dispatch import Command
from gridwarden.events.learning import Decision, ModelName, Task
from gridwarden.streams.store.status import Status


def new_id() -> str:
    return secrets.token_hex(16)


def now() -> datetime:
    return datetime.now(UTC)


class Document(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)


class Problem(Document):
    detail: str


class Accepted(Document):
    accepted: int
    """How many events Kafka now has."""


class SignIn(Document):
    token: str


class Session(Document):
    name: str
    role: Role
    open: bool = False
    """No users are configured, so whoever reaches the loopback address is an operator."""
    expires: AwareDatetime | None = None


class Question(Command):
    """A command or a switching sheet. It is judged as of now unless it has a time."""

    command_id: Identifier = Field(default_factory=new_id)
    time: Time = Field(default_factory=now)


class Act(Document):
    model_config = ConfigDict(extra="forbid")

    id: Identifier = Field(default_factory=new_id)
    """Give one to make a retry harmless."""
    action: Literal["acknowledge", "shelve", "unshelve", "comment", "confirm", "correct"]
    text: str | None = Field(None, max_length=1000)
    """The comment, or the reason for any other action."""
    until: Time | None = None
    """When a shelf ends."""
    task: Task | None = None
    """Which of the incident's `claims` is confirmed or corrected; by default the first."""
    label: Identifier | None = None
    """What a correction says is true."""


class Choice(Document):
    # A misspelt version would promote another.
    model_config = ConfigDict(extra="forbid")

    model: ModelName
    version: Identifier | None = None
    reason: str | None = Field(None, max_length=1000)


class Decided(Document):
    decision: Decision
    ruling: Ruling | None


class Readiness(Document):
    kafka: bool
    redis: bool


class Heartbeat(Readiness):
    now: AwareDatetime
    workers: int
    unserved: int
    """Shards that no living worker is reporting on."""
    lag_seconds: float
    """Of the shard that is furthest behind."""
    history_lag_seconds: float | None
    """How far the stored alerts and incidents are behind Kafka's. None until they are copied."""
    problems: list[str]
    """Why what the console shows may be out of date. Empty when it is current."""


class Pipeline(Heartbeat):
    status: Status | None
    """None while Redis is away."""


class Window(Document):
    """Oldest first, as in an alert's evidence. A field that the meter does not report is null."""

    time: list[AwareDatetime]
    ua: list[float | None] | None = None
    ub: list[float | None] | None = None
    uc: list[float | None] | None = None
    ia: list[float | None] | None = None
    ib: list[float | None] | None = None
    ic: list[float | None] | None = None
    i_residual: list[float | None] | None = None


class Risk(Document):
    model_config = ConfigDict(extra="allow")

    probability: float
    usual: float
    uncertain: bool
    summary: str
    time: AwareDatetime
    lead_hours: float


class MappedRegion(Document):
    name: str
    population: float | None = None
    timezone: str | None = None
    neighbours: list[str]
    outline: list[Any] | None = None
    risk: Risk | None = None
    """By its latest forecast."""


class GridVersion(Document):
    id: str
    version: int
    confirmed: AwareDatetime | None
    """When its state was last confirmed. A study case has no time."""


class Drawn(Document):
    id: str
    """The device, as a command names it."""
    name: str | None
    marks: list[str]
    """Of `earthed`, `tagged`, `faulted`, `maintenance` and `cold`."""


class DrawnBus(Drawn):
    kv: float
    place: tuple[float, float] | None
    internal: bool
    """Inside a device, such as a transformer's star point."""
    supplied: bool


class DrawnBranch(Drawn):
    buses: tuple[int, int]
    transformer: bool
    closed: tuple[bool, bool]
    """Whether each end conducts."""
    loading: float | None
    """In percent of its rated current. None without a rating, or if the power flow fails."""


class DrawnSwitch(Drawn):
    bus: int
    other_bus: int | None
    branch: int | None
    closed: bool
    disconnector: bool


class DrawnUnit(Drawn):
    role: str
    bus: int
    p_mw: float
    closed: bool


class Drawing(GridVersion):
    """A grid as last confirmed. Numbers of buses and branches are places in these lists."""

    buses: list[DrawnBus]
    branches: list[DrawnBranch]
    switches: list[DrawnSwitch]
    units: list[DrawnUnit]
