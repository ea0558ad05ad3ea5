"""What a check has to say, and how it names plant."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from gridwarden.events.dispatch import JUDGEMENTS, Judgement, Limits
from gridwarden.grid.network import Network

_MOST_NAMED = 3


class Finding(NamedTuple):
    level: Judgement
    """The best verdict that it leaves possible. A mere remark has `safe`."""
    check: str
    text: str


def worst(levels: Iterable[Judgement]) -> Judgement:
    return max(levels, key=JUDGEMENTS.index, default="safe")


def named(network: Network, devices: np.ndarray) -> str:
    names = ", ".join(str(network.devices[index]) for index in devices[:_MOST_NAMED])
    more = len(devices) - _MOST_NAMED
    return f"{names} and {more} more" if more > 0 else names


def deviation(voltage: np.ndarray) -> np.ndarray:
    """From nominal. A bus without supply has none: it counts as lost load."""
    return np.abs(voltage - 1) * (voltage > 0)


def deviation_towards(was: np.ndarray, now: np.ndarray) -> np.ndarray:
    """The earlier deviation on the side of the later: a low voltage excuses no high one."""
    return deviation(was) * ((was > 1) == (now > 1))


def breaches(
    network: Network,
    loadings: tuple[np.ndarray, np.ndarray],
    voltages: tuple[np.ndarray, np.ndarray],
    limits: Limits,
    margins: tuple[float, float] | None = None,
) -> Iterator[Finding]:
    """The worst overload and the worst voltage, of those that grew from before to after.

    Without `margins`, any growth counts, and so does any crossing of a limit.
    """
    loading_margin, voltage_margin = margins or (0.01, 1e-4)

    def worst_of(was: np.ndarray, now: np.ndarray, limit: float, margin: float) -> int | None:
        grown = (now > limit) & ((now > was + margin) | ((was <= limit) & (margins is None)))
        return int((now * grown).argmax()) if grown.any() else None

    was, now = loadings
    if (at := worst_of(was, now, limits.loading, loading_margin)) is not None:
        yield Finding(
            "dangerous" if now[at] >= limits.emergency_loading else "risky",
            "overload",
            f"{network.devices[network.branch_device[at]]} is loaded to {now[at]:.1f}% "
            f"(before: {was[at]:.1f}%)",
        )
    was, now = voltages
    off = deviation(now) * ~network.internal
    earlier = deviation_towards(was, now)
    if (at := worst_of(earlier, off, limits.voltage_deviation, voltage_margin)) is not None:
        yield Finding(
            "dangerous" if off[at] >= limits.emergency_voltage_deviation else "risky",
            "voltage",
            f"{network.devices[network.bus_device[at]]} is at {now[at]:.3f} pu "
            f"(before: {was[at]:.3f} pu)",
        )
