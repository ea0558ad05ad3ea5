"""Incidents, and what operators do with them."""

from typing import Literal

from pydantic import AwareDatetime, BaseModel, ConfigDict

from gridwarden.events.base import Event, Identifier, Time
from gridwarden.events.outputs import Output


class Incident(Output):
    """The alerts that have one upstream cause. Each revision replaces the one before."""

    id: str
    revision: int
    time: AwareDatetime


class Action(Event):
    id: Identifier
    incident_id: Identifier
    action: Literal["acknowledge", "shelve", "unshelve", "comment", "confirm", "correct"]
    time: Time
    by: Identifier


class Incidents(BaseModel):
    """The settings of incidents, their history and their notifications."""

    model_config = ConfigDict(frozen=True, extra="forbid")
