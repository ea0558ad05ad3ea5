"""Labelled time series of meter readings, from power flows on generated feeders."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from gridwarden.events.base import MICROSECOND, to_microseconds
from gridwarden.events.columns import TIMESTAMP, to_table
from gridwarden.events.topology import MeterChange
from gridwarden.training.meters.circuit import Circuit, Demand
from gridwarden.training.meters.feeders import POLES, Feeder, design_feeder
from gridwarden.training.meters.instruments import FIELDS, VOLTAGES, measure, true_values
from gridwarden.training.meters.labels import label
from gridwarden.training.meters.scenarios import SCENARIOS, Injection

START = datetime(2026, 1, 1, tzinfo=UTC)
CADENCE = timedelta(minutes=1)
SETTLING_STEPS = 10


class Simulation(NamedTuple):
    readings: pa.Table
    """A reading's columns, then `label`, `rule` (the clause behind it), `scenario` and `feeder`."""
    registry: pa.Table


def simulate(feeders: int, seed: int) -> Simulation:
    """Each feeder depends only on the seed and its own number."""
    runs = [
        _run(f"F{number:04}", np.random.default_rng([seed, number])) for number in range(feeders)
    ]
    return Simulation(
        *(pa.concat_tables(tables).combine_chunks() for tables in zip(*runs, strict=True))
    )


def _episodes(feeder: Feeder, rng: np.random.Generator) -> Iterator[tuple[str, Injection, int]]:
    yield "healthy", Injection(), SETTLING_STEPS
    names = [name for name, (_, repeats) in SCENARIOS.items() for _ in range(repeats)]
    for name in rng.permutation(names).tolist():
        # Some events outlast a window, which must not come to take them as usual.
        steps = 12 if rng.random() < 0.05 else int(rng.integers(1, 4))
        yield name, SCENARIOS[name][0](feeder, rng), steps
        yield "healthy", Injection(), int(rng.integers(2, 5))


def _wandering_loads(
    rng: np.random.Generator, usual: np.ndarray, swing: np.ndarray
) -> Iterator[np.ndarray]:
    """Log-normal load that remembers its last value, at a power factor of each phase's own."""
    angle = np.exp(1j * np.arccos(rng.uniform(0.85, 1, usual.shape)))
    level = rng.normal(size=usual.shape)
    while True:
        level = 0.9 * level + np.sqrt(1 - 0.9**2) * rng.normal(size=usual.shape)
        yield np.minimum(usual * np.exp(swing * level), 1) * angle


def _demands(feeder: Feeder, rng: np.random.Generator) -> Iterator[Demand]:
    # Large sites add up many appliances, so their load is higher and steadier than a home's.
    large = np.array([[site.rated_amperes > 100] for site in feeder.sites])
    usual = np.where(large, 0.3, 0.1) * rng.lognormal(0, 0.5, large.shape)
    swing = np.where(large, 0.25, 0.7)
    sites = _wandering_loads(rng, usual * rng.lognormal(0, swing, (len(large), 3)), swing)
    background = rng.uniform(0.08, 0.35) * rng.lognormal(0, 0.3, (POLES, 3))
    return map(Demand, sites, _wandering_loads(rng, background, np.array(0.25)))


def _run(name: str, rng: np.random.Generator) -> Simulation:
    feeder = design_feeder(name, rng)
    circuit, demands = Circuit(feeder), _demands(feeder, rng)
    scenarios, injections, solutions, drift = [], [], [], 0.0
    for scenario, injection, steps in _episodes(feeder, rng):
        if scenario == "healthy":
            circuit.restore()
        circuit.apply(injection.commands)
        scale = np.array([[injection.demand_scale.get(i, 1.0)] for i in range(len(feeder.sites))])
        for _ in range(steps):
            demand, drift = next(demands), 0.9 * drift + rng.normal(0, 0.002)
            supply = (injection.supply_pu or feeder.supply_pu) + drift
            solutions.append(circuit.solve(supply, Demand(demand.sites * scale, demand.unmetered)))
            scenarios.append(scenario)
            injections.append(injection)

    volts, amperes = np.array(solutions).transpose(1, 2, 0, 3)
    times = to_microseconds(START) + np.arange(len(solutions)) * (CADENCE // MICROSECOND)
    tables, registry = [], []
    for index, site in enumerate(feeder.sites):
        meter_id = f"{name}-M{index}"
        truth = true_values(site, volts[index], amperes[index])
        values = measure(site, truth, rng).astype(np.float32)
        voltages_pu = truth[:, VOLTAGES] / site.nominal_voltage
        labels, rules = zip(
            *(
                label(each, index, site, pu)
                for each, pu in zip(injections, voltages_pu, strict=True)
            ),
            strict=True,
        )
        columns = {"meter_id": [meter_id] * len(times), "time": pa.array(times, TIMESTAMP)}
        columns |= {
            field: pa.array(values[:, i], from_pandas=True) for i, field in enumerate(FIELDS)
        }
        columns |= {
            "label": labels,
            "rule": rules,
            "scenario": scenarios,
            "feeder": [name] * len(times),
        }
        tables.append(pa.table(columns))
        registry.append(
            MeterChange(
                meter_id=meter_id,
                nominal_voltage=site.nominal_voltage,
                wiring=site.wiring,
                transformer=f"{name}-T",
                feeder=name,
            )
        )
    return Simulation(pa.concat_tables(tables).sort_by("time"), to_table(MeterChange, registry))
