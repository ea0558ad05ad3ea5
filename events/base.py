"""Field types that all events share."""

from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from numbers import Real
from typing import Annotated

from pydantic import (
    AfterValidator,
    AwareDatetime,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StringConstraints,
    ValidationError,
)

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
EARLIEST_TIME = datetime(1990, 1, 1, tzinfo=UTC)
LATEST_TIME = datetime(2200, 1, 1, tzinfo=UTC)
MAX_ID_LENGTH = 128
MAX_ATTRIBUTES = 500
MICROSECOND = timedelta(microseconds=1)


def to_microseconds(time: datetime) -> int:
    return (time - EPOCH) // MICROSECOND


def from_microseconds(microseconds: int) -> datetime:
    return EPOCH + MICROSECOND * int(microseconds)


def _from_a_set_clock(time: datetime) -> datetime:
    if not EARLIEST_TIME <= time < LATEST_TIME:
        raise ValueError(
            f"the year {time.year} is outside {EARLIEST_TIME.year} to {LATEST_TIME.year - 1}; "
            "is the device's clock set?"
        )
    return time.astimezone(UTC)


def _as_text(attributes: object) -> object:
    """One spelling for each value, so that 18, 18.0 and a file's "18" are the same attribute."""
    if not isinstance(attributes, dict):
        return {} if attributes is None else attributes
    texts = {}
    for name, value in attributes.items():
        if isinstance(value, str):
            if value:
                texts[name] = value
        elif isinstance(value, float):
            if value == value:
                texts[name] = repr(float(value) + 0.0).removesuffix(".0")
        elif isinstance(value, int | Real) or getattr(value, "dtype", None) == "bool":
            # NumPy's narrow floats print their shortest digits only as themselves.
            if value == value:
                texts[name] = str(value).lower().removesuffix(".0")
        elif isinstance(value, date):
            texts[name] = value.isoformat()
        elif value is not None:
            texts[name] = value
    return texts


Attributes = Annotated[
    dict[str, str],
    Field(max_length=MAX_ATTRIBUTES),
    BeforeValidator(_as_text, json_schema_input_type=dict[str, str | float | bool | None] | None),
]
"""An event's free columns: text, numbers or flags, all kept as text. Nulls are left out."""
Identifier = Annotated[str, StringConstraints(min_length=1, max_length=MAX_ID_LENGTH)]
Time = Annotated[AwareDatetime, AfterValidator(_from_a_set_clock)]


@dataclass(frozen=True)
class Measured:
    """Marks a measurement. A value outside the range makes the field unknown, not the event bad."""

    unit: str
    low: float
    high: float


class Event(BaseModel):
    """An input event. Fields that Gridwarden does not know are ignored."""

    model_config = ConfigDict(frozen=True)


def describe(error: ValidationError) -> str:
    """Name every invalid field on one line."""
    return "; ".join(
        f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}".removeprefix(": ")
        for problem in error.errors(include_url=False, include_input=False)
    ).replace("Value error, ", "")
