"""Electrical units, as multiples of the ones that events use."""

UNITS: dict[str, tuple[str, float]] = {
    **dict.fromkeys(("v", "volt", "volts", "vac", "vrms", "伏"), ("V", 1)),
    **dict.fromkeys(("a", "amp", "amps", "ampere", "amperes", "aac", "arms", "安"), ("A", 1)),
    **dict.fromkeys(("w", "watt", "watts", "瓦"), ("kW", 1e-3)),
    **dict.fromkeys(("kw", "千瓦"), ("kW", 1)),
    **dict.fromkeys(("kv", "千伏"), ("V", 1e3)),
    **dict.fromkeys(("ma", "毫安"), ("A", 1e-3)),
    **dict.fromkeys(("%", "percent", "pct"), ("", 1e-2)),
    "mv": ("V", 1e-3),
    "ka": ("A", 1e3),
    "mw": ("kW", 1e3),
}


def scale(written: str, unit: str | None) -> float | None:
    """What turns a value in the `written` unit into `unit`; None if it measures something else."""
    base, factor = ("kW", 1e-6) if written == "mW" else UNITS.get(written.lower(), ("?", 0))
    return factor if base == unit else None
