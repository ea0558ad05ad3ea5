"""A utility's worth of meters, for the demo, tests and benchmarks. Needs no power-flow engine."""

from datetime import datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gridwarden.events.columns import TIMESTAMP, arrow_schema
from gridwarden.events.errors import InputError
from gridwarden.events.readings import Reading
from gridwarden.events.topology import MeterChange
from gridwarden.training.meters.instruments import FIELDS, POWER_FACTOR, RESIDUAL, VOLTAGES, rounded
from gridwarden.training.meters.operating_points import OperatingPoints

HEALTHY_STEPS = 3
SHORTEST_FAULT, LONGEST_FAULT = 5, 11
RECOVERY_STEPS = 5
TRANSFORMERS_PER_FEEDER, FEEDERS_PER_REGION = 20, 10


def _names(prefix: str, numbers: np.ndarray) -> pa.Array:
    return pc.binary_join_element_wise(prefix, pa.array(numbers + 1).cast(pa.string()), "-")


class Utility:
    """Meters that replay solved operating points with noise, and now and then have a fault.

    Faults begin at the fourth step and strike meters one by one, whatever their neighbours show.

    >>> from datetime import UTC
    >>> Utility(meters=100, seed=0).readings(datetime(2027, 1, 2, tzinfo=UTC)).num_rows
    100
    """

    def __init__(self, meters: int, seed: int, fault_share: float = 0.01) -> None:
        if meters < 1:
            raise InputError(f"a utility needs at least one meter, not {meters}")
        if not 0 <= fault_share <= 0.5:
            raise InputError(f"the share of meters in a fault must be 0 to 0.5, not {fault_share}")
        self._rng = np.random.default_rng(seed)
        self._points = points = OperatingPoints.load()
        feeders, sites = points.wiring.shape
        self._transformer, position = np.divmod(np.arange(meters, dtype=np.int32), sites)
        design = self._rng.integers(feeders, size=meters // sites + 1, dtype=np.int32)
        self._site = design[self._transformer] * sites + position
        self._ids = _names("M", np.arange(meters))
        self._faulty = points.faulty.reshape(feeders * sites, -1, len(FIELDS))
        self._step = 0
        self._kind = np.zeros(meters, np.int8)
        self._fault_end = np.full(meters, -RECOVERY_STEPS, np.int32)
        self._faults_per_step = fault_share * meters / ((SHORTEST_FAULT + LONGEST_FAULT) / 2)
        self._faults_begun = 0

    def registry(self) -> pa.Table:
        count, feeder = len(self._site), self._transformer // TRANSFORMERS_PER_FEEDER
        columns = {
            "type": pa.repeat("meter", count),
            "meter_id": self._ids,
            "time": pa.nulls(count, TIMESTAMP),
            "nominal_voltage": self._points.nominal_voltage.ravel()[self._site],
            "wiring": pa.array(self._points.wiring.ravel()).take(self._site),
            "transformer": _names("T", self._transformer),
            "feeder": _names("F", feeder),
            "region": _names("R", feeder // FEEDERS_PER_REGION),
            "removed": pa.nulls(count, pa.bool_()),
        }
        return pa.table(columns, schema=arrow_schema(MeterChange))

    def readings(self, time: datetime, cut_off: np.ndarray | None = None) -> pa.Table:
        """Advance one step, and give one reading per meter. `cut_off` marks the dead ones."""
        self._step += 1
        self._begin_faults()
        steps = self._points.healthy.shape[2]
        # Back and forth through the solved steps, so that load never jumps at a seam.
        step = abs(self._step % (2 * steps - 2) - (steps - 1))
        values = self._points.healthy[:, :, step].reshape(-1, len(FIELDS)).take(self._site, axis=0)
        faulted = np.flatnonzero(self._fault_end > self._step)
        values[faulted] = self._faulty[self._site[faulted], self._kind[faulted]]
        if cut_off is not None:
            values[cut_off] *= 0  # what a meter does not report stays unknown
            values[cut_off, POWER_FACTOR] = np.nan

        supply, load = self._rng.random((2, len(values)), np.float32) - 0.5
        supply, load = 1 + 0.008 * supply, 1 + 0.2 * load
        values = values.T.copy()
        values[VOLTAGES] *= supply
        for field in set(range(VOLTAGES.stop, len(FIELDS))) - {POWER_FACTOR, RESIDUAL}:
            values[field] *= load
        measured = [pa.array(column, from_pandas=True) for column in rounded(values.T).T]
        times = pa.repeat(pa.scalar(time, TIMESTAMP), len(self._site))
        return pa.table([self._ids, times, *measured], schema=arrow_schema(Reading))

    def labels(self) -> pa.Array:
        """The true class of each of the latest readings."""
        classes = pa.array(["normal", *self._points.kinds.tolist()])
        return classes.take(np.where(self._fault_end > self._step, self._kind + 1, 0))

    def _begin_faults(self) -> None:
        due = int(np.ceil((self._step - HEALTHY_STEPS) * self._faults_per_step))
        wanted = due - self._faults_begun
        if wanted <= 0:
            return
        # Not every site can show every kind, so draw more than are wanted.
        count = len(self._site)
        meters = self._rng.choice(count, min(count, 20 * wanted), replace=False)
        kinds = self._rng.integers(len(self._points.kinds), size=len(meters))
        possible = ~np.isnan(self._faulty[self._site[meters], kinds, VOLTAGES.start])
        rested = self._fault_end[meters] + RECOVERY_STEPS <= self._step
        chosen = np.flatnonzero(possible & rested)[:wanted]
        self._kind[meters[chosen]] = kinds[chosen]
        durations = self._rng.integers(SHORTEST_FAULT, LONGEST_FAULT + 1, len(chosen))
        self._fault_end[meters[chosen]] = self._step + durations
        self._faults_begun += len(chosen)
