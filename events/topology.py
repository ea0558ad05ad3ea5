"""Changes to what is connected where."""

from typing import Annotated, Literal, get_args

from pydantic import ConfigDict, Field

from gridwarden.events.base import Event, Identifier, Time

Wiring = Literal["four_wire", "three_wire", "single_phase", "split_phase"]
WIRINGS: tuple[Wiring, ...] = get_args(Wiring)


class MeterChange(Event):
    """Registers a meter, or changes the fields given and keeps the others.

    The change holds for readings from `time` on; without a time it has always held.
    """

    # A misspelt field would leave the meter judged against the wrong voltage.
    model_config = ConfigDict(extra="forbid")

    type: Literal["meter"] = "meter"
    meter_id: Identifier
    time: Time | None = None
    nominal_voltage: Annotated[float, Field(ge=24, le=40_000)] | None = None
    """What `ua`, `ub` and `uc` read on a healthy supply, in volts."""
    wiring: Wiring | None = None
    transformer: Identifier | None = None
    feeder: Identifier | None = None
    region: Identifier | None = None
    removed: bool | None = None
    """The meter is gone: its alerts are cleared, and its registration and state dropped."""
