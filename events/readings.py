"""A meter reading."""

from typing import Annotated

from gridwarden.events.base import Event, Identifier, Measured, Time

Volts = Annotated[float | None, Measured("V", 0, 50_000)]
# Some meters sign the current of exported power.
Amperes = Annotated[float | None, Measured("A", -30_000, 30_000)]


class Reading(Event):
    """What one meter measured at one time. A missing measurement is unknown, never zero."""

    meter_id: Identifier
    time: Time
    ua: Volts = None
    ub: Volts = None
    uc: Volts = None
    ia: Amperes = None
    ib: Amperes = None
    ic: Amperes = None
    p_kw: Annotated[float | None, Measured("kW", -60_000, 60_000)] = None
    # Rounding takes some meters a little past unity.
    pf: Annotated[float | None, Measured("", -1.05, 1.05)] = None
    i_residual: Amperes = None
    i_neutral: Amperes = None
