"""What incidents need from the alerts, and from the topic of verdicts and assessments."""

from typing import Any

from pydantic import AwareDatetime
from typing_extensions import TypedDict

from gridwarden.events.base import Event
from gridwarden.events.outputs import Alert, ModelVersion


class Gist(TypedDict, total=False):
    summary: Any
    transformer: Any
    feeder: Any
    region: Any
    event_id: Any


class BriefAlert(Alert):
    """Without the readings and features in its evidence, which are most of the cost of decoding."""

    evidence: Gist  # type: ignore[assignment]


class Opinion(Event):
    uncertain: bool = False
    ieee_1782: dict[str, str] | None = None
    """Only the verdict on a fault has it."""


class JudgedStep(Event):
    device: str | None = None
    operation: str | None = None
    verdict: str | None = None


class Finding(JudgedStep):
    time: AwareDatetime
    event_id: str | None = None
    subject: str | None = None
    probabilities: dict[str, float] | None = None
    evidence: Opinion | None = None
    model: ModelVersion | None = None
    command_id: str | None = None
    grid_id: str | None = None
    steps: list[JudgedStep] | None = None
    steps_done: int | None = None
