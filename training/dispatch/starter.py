"""Rebuild the shipped forest: `python -m gridwarden.training.dispatch.starter`.

It learns from Riverside and from random grids made here, so it owes nothing to any data set.
"""

import math

import numpy as np

from gridwarden.events.dispatch import Limits
from gridwarden.grid.description import Branch, Bus, Description, Pi, Unit
from gridwarden.grid.importing import read_grid
from gridwarden.grid.network import Network
from gridwarden.grid.simulation import Labelled, simulate
from gridwarden.grid.state import State
from gridwarden.models.bundle import PRETRAINED
from gridwarden.training.dispatch.demo import GRID_FILE
from gridwarden.training.dispatch.fitting import evaluate

_GRIDS = 80
_COMMANDS_PER_GRID = 300


def random_grid(rng: np.random.Generator, kv: float) -> Description:
    """Stations joined by the shortest lines, with loops: closed at 110 kV, and open below."""
    count, meshed = int(rng.integers(15, 45)), kv >= 110
    km, ohms, amps, mw, mva = (
        (70, 0.12 + 0.39j, 650, 9, 300) if meshed else (6, 0.16 + 0.12j, 360, 0.35, 25)
    )
    places = rng.uniform(0, km, (count, 2))
    apart = np.linalg.norm(places[:, None] - places, axis=2) + 0.01 * km
    buses = [Bus(id=f"bus/{index}", kv=kv) for index in range(count)]
    branches: list[Branch] = []
    units, infeeds = [], int(rng.integers(1, 4))
    for bus in range(infeeds):
        source = len(buses)
        buses.append(Bus(id=f"bus/{source}", kv=380 if meshed else 110))
        units.append(Unit(id=f"source/{bus}", role="source", bus=source, voltage_pu=1.03))
        taps = [Pi(0.003 / mva, 0.14 / mva, ratio=1 + 0.0125 * tap) for tap in range(-4, 5)]
        for _ in range(rng.integers(1, 3)):
            branches.append(
                Branch(
                    id=f"trafo/{len(branches)}", buses=(source, bus), sections=taps,
                    lowest_tap=-4, ratings=(mva, mva), transformer=True,
                )
            )  # fmt: skip
    lines = [(int(apart[bus, :bus].argmin()), bus, True) for bus in range(infeeds, count)]
    for bus in rng.integers(count, size=int(count * rng.uniform(0.3, 0.9) / (1 if meshed else 4))):
        others = np.argsort(apart[bus])[1:5]
        lines.append((int(rng.choice(others)), int(bus), meshed))
    for a, b, closed in lines:
        z, rating = ohms * apart[a, b] / kv**2, amps * kv * math.sqrt(3) / 1e3
        branches.append(
            Branch(
                id=f"line/{len(branches)}", buses=(a, b), sections=[Pi(z.real, z.imag)],
                ratings=(rating, rating), closed=(True, closed),
            )
        )  # fmt: skip
    for bus in range(count):
        p = mw * rng.lognormal(-0.5, 0.6)
        units.append(Unit(id=f"load/{bus}", role="load", bus=bus, p_mw=p, q_mvar=0.3 * p))
        if rng.random() < 0.3:
            p = mw * rng.lognormal(0.3, 0.7)
            units.append(Unit(id=f"sgen/{bus}", role="generator", bus=bus, p_mw=p))
    return Description(buses=buses, branches=branches, units=units)


def main() -> None:
    rng, limits = np.random.default_rng(0), Limits()
    grids = [read_grid(GRID_FILE)[0]]
    grids += [random_grid(rng, 110 if index % 3 else 20) for index in range(_GRIDS)]
    parts = [
        simulate(State.as_imported(Network(grid)), limits, _COMMANDS_PER_GRID, seed)
        for seed, grid in enumerate(grids)
    ]
    # Whole grids are left out of training, as a user's will be.
    data = Labelled(
        np.concatenate([part.portraits for part in parts]),
        np.concatenate([part.labels for part in parts]),
        np.arange(len(parts)).repeat(_COMMANDS_PER_GRID),
    )
    name = f"Riverside and {_GRIDS} random grids, each counted as one scenario"
    trained = evaluate(data, name, limits, {"n_estimators": 40, "min_samples_leaf": 8})
    trained.bundle.save(PRETRAINED / "dispatch")
    print(trained.bundle.card["metrics"])


if __name__ == "__main__":
    main()
