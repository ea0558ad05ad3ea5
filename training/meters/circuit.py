"""A feeder as an OpenDSS circuit, with the neutral as a conductor of its own."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from math import sqrt

import numpy as np

from gridwarden.events.errors import GridwardenError
from gridwarden.training.meters.feeders import POLES, Feeder, Site

NEUTRAL = 4
PRIMARY_KV = 33.0


@dataclass(frozen=True)
class Demand:
    """Complex power as a share of each connection's rating, at nominal voltage."""

    sites: np.ndarray
    """By site and phase."""
    unmetered: np.ndarray
    """By pole and phase."""


def nodes(bus: str, conductors: Iterable[int]) -> str:
    return ".".join([bus, *map(str, conductors)])


def site_bus(feeder: Feeder, index: int) -> str:
    return f"site{index}" if feeder.sites[index].pole else "pole0"


def site_load(feeder: Feeder, index: int, name: str, phases: tuple[int, ...], kva: complex) -> str:
    """Define a load between `phases`, or from a single one to the neutral."""
    bus = site_bus(feeder, index)
    if len(phases) == 1:
        where = f"phases=1 bus1={bus}.{phases[0]}.{NEUTRAL} kv={feeder.volts / 1000}"
    elif len(phases) == 2:
        where = f"phases=1 bus1={nodes(bus, phases)} kv={feeder.volts / 500}"
    else:
        where = f"phases=3 conn=delta bus1={bus} kv={feeder.volts * sqrt(3) / 1000}"
    return f"new load.{name} {where} model=2 {_power(kva)}"


def _power(kva: complex) -> str:
    # An admittance of exactly zero would leave a disconnected conductor floating.
    return f"kw={kva.real or 1e-6:.6g} kvar={kva.imag:.6g}"


def _line(name: str, start: str, end: str, ohms: list[complex]) -> str:
    def diagonal(values: Iterable[float]) -> str:
        return "|".join("0 " * row + f"{value:.6g}" for row, value in enumerate(values))

    return (
        f"new line.{name} phases={len(ohms)} bus1={start} bus2={end} length=1 "
        f"rmatrix=[{diagonal(z.real for z in ohms)}] xmatrix=[{diagonal(z.imag for z in ohms)}] "
        f"cmatrix=[{diagonal([1.0] * len(ohms))}]"
    )


def _supply(feeder: Feeder) -> Iterator[str]:
    kv = feeder.volts / 1000
    kva = kv * feeder.rated_amperes * len(feeder.phases)
    fault_mva = feeder.source_strength * kva / 1000
    r, x = feeder.transformer_percent.real, feeder.transformer_percent.imag
    yield f"new circuit.feeder basekv={PRIMARY_KV} mvasc3={fault_mva} mvasc1={fault_mva}"
    yield _line("primary", "sourcebus", "primary", [0.1 + 0.1j] * 3)
    if len(feeder.phases) == 3:
        yield (
            "new transformer.main phases=3 buses=[primary secondary] conns=[delta wye] "
            f"kvs=[{PRIMARY_KV} {kv * sqrt(3)}] kvas=[{kva} {kva}] xhl={x} %loadloss={r}"
        )
    else:
        yield (
            "new transformer.main phases=1 windings=3 buses=[primary.1.0 secondary.1.0 "
            f"secondary.0.2] kvs=[{PRIMARY_KV / sqrt(3)} {kv} {kv}] kvas=[{kva} {kva} {kva}] "
            f"xhl={x / 2} xht={x / 2} xlt={x / 3} %rs=[{r / 2} {r} {r}]"
        )
    for phase in feeder.phases:
        yield (
            f"new transformer.regulator{phase} phases=1 buses=[secondary.{phase} board.{phase}] "
            f"kvs=[{kv} {kv}] kvas=[{kva} {kva}] xhl=0.01 %loadloss=0.01"
        )


def _network(feeder: Feeder) -> Iterator[str]:
    yield from _supply(feeder)
    conductors = (*feeder.phases, NEUTRAL)
    span = [feeder.span_ohms] * len(feeder.phases) + [feeder.span_ohms * feeder.neutral_ratio]
    for pole in range(1, POLES + 1):
        start, end = nodes(f"pole{pole - 1}", conductors), nodes(f"pole{pole}", conductors)
        yield _line(f"span{pole}", start, end, span)
        yield f"new reactor.earth{pole} phases=1 bus1=pole{pole}.4 r={feeder.electrode_ohms} x=0"
        for phase in feeder.phases:
            yield (
                f"new load.pole{pole}_{phase} phases=1 bus1=pole{pole}.{phase}.{NEUTRAL} "
                f"kv={feeder.volts / 1000} model=2"
            )
    for index, site in enumerate(feeder.sites):
        conductors, bus = (*site.phases, NEUTRAL), site_bus(feeder, index)
        start = (
            nodes(f"pole{site.pole}", conductors)
            if site.pole
            else nodes("board", (*site.phases, 0))
        )
        ohms = [site.service_ohms] * len(conductors)
        yield _line(f"service{index}", start, nodes(bus, conductors), ohms)
        if site.pole:
            yield (
                f"new reactor.insulation{index} phases=1 bus1={bus}.{site.phases[0]} "
                f"r={feeder.volts / site.standing_leakage} x=0"
            )
            for name, phases, _ in _site_loads(site, np.zeros(3)):
                yield site_load(feeder, index, f"site{index}_{name}", phases, 0j)


def _site_loads(site: Site, shares: np.ndarray) -> Iterator[tuple[str, tuple[int, ...], complex]]:
    for phase in site.phases:
        yield str(phase), (phase,), shares[phase - 1] * (1 - site.motor_share)
    if site.motor_share:
        yield "motors", site.phases, shares.mean() * len(site.phases) * site.motor_share


class Circuit:
    """Solves one feeder. Every load is an impedance, so open conductors always have a solution."""

    def __init__(self, feeder: Feeder) -> None:
        try:
            from opendssdirect import dss
        except ImportError as error:
            raise GridwardenError(
                "simulation needs OpenDSS: pip install '.[simulate]' in a clone"
            ) from error
        self._dss = dss
        self._feeder = feeder
        self._definition = ["clear", *_network(feeder), "set loadmodel=admittance controlmode=off"]

    def restore(self) -> None:
        """Return to the healthy network."""
        self.apply(self._definition)

    def apply(self, commands: Iterable[str]) -> None:
        self._dss.Commands("\n".join(commands))

    def solve(self, supply_pu: float, demand: Demand) -> tuple[np.ndarray, np.ndarray]:
        """Voltage to earth and current into each site, by phase a, b, c and neutral."""
        feeder = self._feeder
        kv = feeder.volts / 1000
        commands = [f"edit vsource.source pu={supply_pu}"]
        for pole, shares in enumerate(demand.unmetered * kv * feeder.rated_amperes / POLES, 1):
            commands += [f"edit load.pole{pole}_{p} {_power(shares[p - 1])}" for p in feeder.phases]
        for index, site in enumerate(feeder.sites[1:], 1):
            commands += [
                f"edit load.site{index}_{name} {_power(share * kv * site.rated_amperes)}"
                for name, _, share in _site_loads(site, demand.sites[index])
            ]
        self.apply([*commands, "solve"])

        volts, amperes = np.zeros((2, len(feeder.sites), NEUTRAL), complex)
        for index, site in enumerate(feeder.sites):
            self._dss.Circuit.SetActiveElement(f"line.service{index}")
            columns = [conductor - 1 for conductor in (*site.phases, NEUTRAL)]
            element, far_end = self._dss.CktElement, slice(len(columns), None)
            volts[index, columns] = np.array(element.Voltages()).view(complex)[far_end]
            amperes[index, columns] = -np.array(element.Currents()).view(complex)[far_end]
        return volts, amperes
