"""Simulated regions with faults, forecasts and oil samples, and a storm that crosses them."""

import math
from collections.abc import Sequence
from datetime import datetime, timedelta

import numpy as np
import pyarrow as pa

from gridwarden.events.columns import to_table
from gridwarden.events.equipment import EquipmentSample
from gridwarden.events.errors import InputError
from gridwarden.events.regions import MOST_REGIONS, Fault, Region, RegionChange, Ring, Weather
from gridwarden.models.gas import GASES

STEP = timedelta(minutes=1)
CYCLE = 240
"""Steps from one storm to the next."""
STORM_START, STEPS_TO_CROSS, STEPS_OVERHEAD, STEPS_OF_WARNING = 6, 10, 8, 3
FORECAST_EVERY, SAMPLE_EVERY = 15, 10
TRANSFORMERS_PER_REGION = 2
_FAULTS_PER_STEP, _STORM_FAULTS_PER_STEP = 0.002, 1.5

_WEATHER = {  # calm, and in the storm
    "tmax_c": (12, 9),
    "tmin_c": (5, 4),
    "humidity_pct": (78, 95),
    "wind_max_kmh": (18, 62),
    "gust_max_kmh": (32, 92),
    "precip_mm": (0.5, 40),
    "snow_cm": (0, 0),
    "pressure_min_kpa": (101.7, 98.6),
}
_HEALTHY_PPM = np.array([12, 5, 2.5, 1.5, 0])
_DEFECTS_PPM = np.array([[70, 210, 65, 560, 6], [260, 60, 12, 110, 150]])  # hot spot, arcing
_DEFECT_START, _STEPS_TO_DEVELOP = 8, 10
# A map must fit in one record.
_MOST_OUTLINED, _POINTS_PER_SIDE = 100, 20
_WAVES = (0.2, 1.3), (0.08, 3.7), (0.025, 9.1), (0.01, 21.0)


class Territory:
    """Regions in rows, by default R-1 to R-n, which the storm crosses from west to east.

    A step's events depend only on the seed, the start and the step's number.

    >>> from datetime import UTC
    >>> Territory(regions=6, seed=0).step(datetime(2027, 1, 2, tzinfo=UTC), 0)["weather"].num_rows
    6
    """

    def __init__(
        self, regions: int, seed: int, names: Sequence[str] = (), pace: timedelta = STEP
    ) -> None:
        if not 1 <= regions <= MOST_REGIONS:
            raise InputError(f"a territory has 1 to {MOST_REGIONS:,} regions, not {regions}")
        self.names = list(names) or [f"R-{number}" for number in range(1, regions + 1)]
        self._pace = pace
        self._seed, self._width = seed, math.ceil(math.sqrt(regions))
        self._population = np.random.default_rng(seed).lognormal(10.5, 0.6, regions).round()
        east = np.arange(regions) % self._width / max(self._width - 1, 1)
        self._arrival = STORM_START + (east * STEPS_TO_CROSS).round()

    def map(self) -> RegionChange:
        names, width = self.names, self._width
        beside = [(names[at - 1], names[at]) for at in range(len(names)) if at % width]
        return RegionChange(
            regions=tuple(
                Region(name=name, population=people, timezone="UTC", outline=self._outline(at))
                for at, (name, people) in enumerate(zip(names, self._population, strict=True))
            ),
            edges=(*beside, *zip(names, names[width:], strict=False)),
        )

    def _outline(self, at: int) -> tuple[Ring] | None:
        """A square cell, warped by waves that bend a shared border alike for both its sides."""
        if len(self.names) > _MOST_OUTLINED:
            return None
        corners = complex(at % self._width, -(at // self._width)) + np.array([0, 1, 1 - 1j, -1j, 0])
        border = np.linspace(corners[:-1], corners[1:], _POINTS_PER_SIDE, endpoint=False).T.ravel()
        x, y = border.real, border.imag
        for size, rate in _WAVES:
            x = x + size * np.sin(rate * (y + 0.3 * x) + rate)
            y = y + size * np.cos(rate * (x - 0.4 * y))
        return (tuple(zip(x.round(3).tolist(), y.round(3).tolist(), strict=True)),)

    def step(self, start: datetime, number: int) -> dict[str, pa.Table]:
        """The events of one step, by stream. They all lie at or just before its end."""
        rng, time = np.random.default_rng([self._seed, number]), start + number * self._pace
        overhead = number % CYCLE - self._arrival
        return {
            "weather": to_table(Weather, self._weather(rng, time, number, overhead)),
            "faults": to_table(Fault, self._faults(rng, time, overhead)),
            "equipment": to_table(EquipmentSample, self._samples(rng, time, number)),
        }

    def _weather(
        self, rng: np.random.Generator, time: datetime, number: int, overhead: np.ndarray
    ) -> list[Weather]:
        stormy = (overhead >= -STEPS_OF_WARNING) & (overhead < STEPS_OVERHEAD)
        due = (overhead == -STEPS_OF_WARNING) | (number % FORECAST_EVERY == 0)
        return [
            Weather.model_validate(
                {
                    "region": self.names[at],
                    "time": time,
                    "attributes": {
                        name: round(values[int(stormy[at])] * rng.normal(1, 0.003), 1)
                        for name, values in _WEATHER.items()
                    },
                }
            )
            for at in np.flatnonzero(due)
        ]

    def _faults(
        self, rng: np.random.Generator, time: datetime, overhead: np.ndarray
    ) -> list[Fault]:
        stormy = (overhead >= 0) & (overhead < STEPS_OVERHEAD)
        counts = rng.poisson(np.where(stormy, _STORM_FAULTS_PER_STEP, _FAULTS_PER_STEP))
        regions = rng.permutation(np.repeat(self.names, counts)).tolist()
        ago = np.sort(rng.random(len(regions)))[::-1].tolist()
        return [
            Fault(
                fault_id=f"F-{time:%y%m%d-%H%M%S}-{at + 1}",
                time=time - ago[at] * self._pace,
                region=region,
                attributes={"customers": str(math.ceil(rng.lognormal(3.5, 1.8)))},
            )
            for at, region in enumerate(regions)
        ]

    def _samples(
        self, rng: np.random.Generator, time: datetime, number: int
    ) -> list[EquipmentSample]:
        """In each cycle one transformer develops a defect, and is mended half-way through."""
        cycle, age = divmod(number, CYCLE)
        count, samples = TRANSFORMERS_PER_REGION * len(self.names), []
        grown = np.clip((age - _DEFECT_START) / _STEPS_TO_DEVELOP, 0, 1) * (age < CYCLE / 2)
        for at in range(number % SAMPLE_EVERY, count, SAMPLE_EVERY):
            defect = _DEFECTS_PPM[cycle % 2] * grown * (at == (3 * cycle + 1) % count)
            ppm = (_HEALTHY_PPM + defect) * rng.lognormal(0, 0.03, len(GASES))
            samples.append(
                EquipmentSample(
                    event_id=f"E-{time:%y%m%d-%H%M%S}-{at + 1}",
                    asset_id=f"PT-{at + 1}",
                    time=time,
                    attributes={gas: f"{value:.3g}" for gas, value in zip(GASES, ppm, strict=True)},
                )
            )
        return samples
