"""What incidents need from the verdicts topic, which holds both verdicts and assessments."""

from pydantic import AwareDatetime

from gridwarden.events.base import Event
from gridwarden.events.outputs import ModelVersion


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
