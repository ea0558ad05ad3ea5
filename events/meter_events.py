"""What a meter announces between its readings, and the settings of the meter job."""

from typing import Literal, get_args

from pydantic import BaseModel, ConfigDict, Field

from gridwarden.events.base import Event, Identifier, Time

Meaning = Literal[
    "last_gasp", "restored",
    "sag", "sag_a", "sag_b", "sag_c",
    "sag_end", "sag_end_a", "sag_end_b", "sag_end_c",
    "swell", "swell_a", "swell_b", "swell_c",
    "swell_end", "swell_end_a", "swell_end_b", "swell_end_c",
    "ignored",
]  # fmt: skip
_DAY = 86_400
_PHASES = {0: "", 131: "_a", 132: "_b", 133: "_c"}
_EXCURSIONS = {223: "sag", 224: "sag_end", 248: "swell", 249: "swell_end"}
STANDARD_CODES: dict[str, str] = {
    "3.26.0.85": "last_gasp",
    "3.26.0.216": "restored",
    **{
        f"3.26.{subdomain}.{action}": name + phase
        for subdomain, phase in _PHASES.items()
        for action, name in _EXCURSIONS.items()
    },
    **{meaning: meaning for meaning in get_args(Meaning)},
}


class MeterEvent(Event):
    meter_id: Identifier
    time: Time
    code: Identifier
    """An end device event type of IEC 61968-9, or a meaning itself, such as `last_gasp`."""


class Meters(BaseModel):
    """The settings of the meter job. Times are in seconds."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    codes: dict[Identifier, Meaning] = {}
    """Besides the standard ones, which they override. `*` stands for any text."""
    per_shard: int = Field(2_000_000, ge=1, le=15_000_000)
    """Further meters are refused."""
    forget_after: float = Field(90 * _DAY, ge=_DAY, le=3660 * _DAY)
    """How long a meter may say nothing before its alerts are cleared and its state dropped."""
