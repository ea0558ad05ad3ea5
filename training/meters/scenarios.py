"""What is done to a healthy feeder: faults, and harmless events that resemble them."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from gridwarden.training.meters.circuit import NEUTRAL, nodes, site_bus, site_load
from gridwarden.training.meters.feeders import POLES, Feeder, log_uniform

Rng = np.random.Generator


@dataclass(frozen=True)
class Injection:
    commands: list[str] = field(default_factory=list)
    fault: str | None = None
    """The class of the injected fault, unless a voltage band defines that class."""
    reached: frozenset[int] = frozenset()
    """The sites whose supply or installation has the fault."""
    carrying: frozenset[int] = frozenset()
    """The sites whose meter carries short-circuit current."""
    symmetric: bool = False
    supply_pu: float | None = None
    demand_scale: dict[int, float] = field(default_factory=dict)


def _customer(feeder: Feeder, rng: Rng) -> int:
    return int(rng.integers(1, len(feeder.sites)))


def _some(phases: tuple[int, ...], count: int, rng: Rng) -> list[int]:
    return rng.permutation(phases)[:count].tolist()


def _beyond(feeder: Feeder, pole: int) -> frozenset[int]:
    return frozenset(index for index, site in enumerate(feeder.sites) if site.pole >= pole)


def _short(feeder: Feeder, rng: Rng, pole: int, behind: int | None) -> Injection:
    """Join conductors through an arc of up to the resistance of the loop that feeds it."""
    loop = feeder.transformer_percent / 100 * feeder.volts / feeder.rated_amperes
    loop += 2 * pole * feeder.span_ohms
    bus, phases, returns = f"pole{pole}", feeder.phases, f"pole{pole}"
    if behind is not None:
        bus, phases = site_bus(feeder, behind), feeder.sites[behind].phases
        loop += 2 * feeder.sites[behind].service_ohms
        # The protective conductor joins the neutral ahead of the meter.
        returns = returns if rng.random() < 0.3 else bus
    shorted = _some(phases, rng.choice([1, 2, 3], p=[0.65, 0.2, 0.15]), rng)
    ends = [(shorted[0], f"{bus}.{shorted[1]}")] if len(shorted) == 2 else None
    ohms = abs(loop) * log_uniform(rng, 0.02, 1.0)
    return Injection(
        [
            f"new fault.short{phase} phases=1 bus1={bus}.{phase} bus2={end} r={ohms}"
            for phase, end in ends or [(phase, f"{returns}.{NEUTRAL}") for phase in shorted]
        ],
        fault="short_circuit",
        reached=_beyond(feeder, 0),
        carrying=frozenset({0, behind or 0}),
        symmetric=len(shorted) == len(feeder.phases),
    )


def short_behind_meter(feeder: Feeder, rng: Rng) -> Injection:
    index = _customer(feeder, rng)
    return _short(feeder, rng, feeder.sites[index].pole, index)


def short_upstream(feeder: Feeder, rng: Rng) -> Injection:
    return _short(feeder, rng, int(rng.integers(1, POLES + 1)), None)


def leakage(feeder: Feeder, rng: Rng) -> Injection:
    """From 30 mA, where a residual-current device trips, and above the site's standing leakage."""
    commands, leaking = [], _some(tuple(range(1, len(feeder.sites))), 3, rng)
    for index in leaking:
        site = feeder.sites[index]
        amperes = log_uniform(rng, 0.03 + 2 * site.standing_leakage, 3)
        commands.append(
            f"new fault.leak{index} phases=1 r={feeder.volts / amperes} "
            f"bus1={nodes(site_bus(feeder, index), _some(site.phases, 1, rng))}"
        )
    return Injection(commands, fault="leakage", reached=frozenset(leaking))


def _open(feeder: Feeder, rng: Rng, fault: str, count: int) -> Injection:
    """Break `count` phases, or the neutral if none, in the main or in one service cable."""
    if rng.random() < 0.5:
        pole = int(rng.integers(1, POLES))
        line, phases, reached = f"span{pole}", feeder.phases, _beyond(feeder, pole)
    else:
        index = _customer(feeder, rng)
        line, phases, reached = f"service{index}", feeder.sites[index].phases, frozenset({index})
    positions = tuple(range(1, len(phases) + 1))
    broken = _some(positions, min(count, max(len(phases) - 1, 1)), rng) or [len(phases) + 1]
    return Injection([f"open line.{line} 1 {position}" for position in broken], fault, reached)


def open_phase(feeder: Feeder, rng: Rng) -> Injection:
    """Where a site has load between phases, that load feeds the open phase back."""
    return _open(feeder, rng, "phase_loss", 1 if rng.random() < 0.85 else 2)


def open_neutral(feeder: Feeder, rng: Rng) -> Injection:
    return Injection() if feeder.is_plant else _open(feeder, rng, "lost_neutral", 0)


def open_primary_phase(feeder: Feeder, rng: Rng) -> Injection:
    phase = rng.integers(1, 4) if len(feeder.phases) == 3 else 1
    return Injection([f"open line.primary 1 {phase}"], "phase_loss", _beyond(feeder, 0))


def outage(feeder: Feeder, rng: Rng) -> Injection:
    line = rng.choice(["service0", "span1", "span2"])
    return Injection([f"open line.{line} 1 {phase}" for phase in feeder.phases])


def _supply_between(low: float, high: float) -> Callable[[Feeder, Rng], Injection]:
    return lambda _, rng: Injection(supply_pu=rng.uniform(low, high))


def _regulator_between(low: float, high: float) -> Callable[[Feeder, Rng], Injection]:
    def inject(feeder: Feeder, rng: Rng) -> Injection:
        tap = rng.uniform(low, high) / feeder.supply_pu
        stuck = _some(feeder.phases, 1 if rng.random() < 0.75 else 2, rng)
        return Injection([f"edit transformer.regulator{p} wdg=2 tap={tap}" for p in stuck])

    return inject


def _appliance(
    amperes: Callable[[float, Rng], float], power_factor: float, all_phases: bool = False
) -> Callable[[Feeder, Rng], Injection]:
    """Switch on a load at one site; `amperes` is given the site's rating."""

    def inject(feeder: Feeder, rng: Rng) -> Injection:
        index = _customer(feeder, rng)
        site = feeder.sites[index]
        between_phases = all_phases or site.wiring == "three_wire"
        phases = site.phases if between_phases else tuple(_some(site.phases, 1, rng))
        kva = amperes(site.rated_amperes, rng) * feeder.volts / 1000 * len(phases)
        angle = np.exp(1j * np.arccos(power_factor))
        return Injection([site_load(feeder, index, "appliance", phases, kva * angle)])

    return inject


def more_standing_leakage(feeder: Feeder, rng: Rng) -> Injection:
    """Every site switches on more of the equipment whose filters leak by design."""
    return Injection(
        [
            f"edit reactor.insulation{index} "
            f"r={feeder.volts / site.standing_leakage / rng.uniform(1.2, 2)}"
            for index, site in enumerate(feeder.sites[1:], 1)
        ]
    )


def vacancy(feeder: Feeder, rng: Rng) -> Injection:
    return Injection(demand_scale={_customer(feeder, rng): 0.0 for _ in range(2)})


def cold_load_pickup(feeder: Feeder, rng: Rng) -> Injection:
    return Injection(demand_scale=dict.fromkeys(range(len(feeder.sites)), rng.uniform(2, 3.5)))


# Each feeder goes through every scenario this many times, in random order.
SCENARIOS: dict[str, tuple[Callable[[Feeder, Rng], Injection], int]] = {
    "leakage": (leakage, 3),
    "short_behind_meter": (short_behind_meter, 2),
    "short_upstream": (short_upstream, 1),
    "open_phase": (open_phase, 3),
    "open_primary_phase": (open_primary_phase, 1),
    "open_neutral": (open_neutral, 4),
    "outage": (outage, 1),
    "high_supply": (_supply_between(1.12, 1.35), 1),
    "low_supply": (_supply_between(0.55, 0.9), 1),
    "regulator_high": (_regulator_between(1.12, 1.35), 1),
    "regulator_low": (_regulator_between(0.7, 0.9), 1),
    "near_upper_edge": (_supply_between(1.07, 1.1), 1),
    "near_lower_edge": (_supply_between(0.92, 0.96), 1),
    "pv_export": (_appliance(lambda rated, rng: -rated * rng.uniform(0.2, 0.8), 1.0), 1),
    "ev_charging": (_appliance(lambda _, rng: rng.choice([16, 32]), 0.99), 1),
    "motor_start": (_appliance(lambda rated, rng: rated * rng.uniform(1, 3), 0.35, True), 1),
    "lamp": (_appliance(lambda _, rng: rng.uniform(0.1, 0.6), 1.0), 1),
    "heavy_unbalance": (_appliance(lambda rated, rng: rated * rng.uniform(0.5, 1), 0.97), 1),
    "more_standing_leakage": (more_standing_leakage, 1),
    "vacancy": (vacancy, 1),
    "cold_load_pickup": (cold_load_pickup, 1),
}
