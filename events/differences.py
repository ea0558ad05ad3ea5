"""What a back-test says of one alert."""

from typing import Literal

from pydantic import AwareDatetime

from gridwarden.events.outputs import Alert, Output, Source, State

Change = Literal["appeared", "vanished", "moved"]


class Difference(Output):
    """Its own fields are the candidate's, or the baseline's if the alert vanished."""

    change: Change
    source: Source
    subject: str
    kind: str
    state: State
    time: AwareDatetime
    moved: list[str]
    """The fields that differ."""
    summary: str
    baseline: Alert | None
    candidate: Alert | None
