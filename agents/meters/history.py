"""What is known of each meter before any model speaks. Training reads its features here too."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from gridwarden.agents import timeline
from gridwarden.agents.meters import features, levels, trace, values
from gridwarden.agents.meters.registry import FIRST_CHANGE, Registry
from gridwarden.agents.subjects import Subjects
from gridwarden.events.columns import microseconds

_WINDOW_SPAN = 24 * 3600 * timeline.SECOND


class Description(NamedTuple):
    """Arrays with one entry for each reading, used or not."""

    readings: pa.Table
    rows: np.ndarray
    times: np.ndarray
    values: np.ndarray
    problems: np.ndarray
    admissions: np.ndarray
    registrations: np.ndarray
    expectations: np.ndarray
    features: np.ndarray
    phases: np.ndarray
    replaced: np.ndarray


class MeterHistory:
    """Registrations, levels and windows. `more_state` adds arrays with a row for each meter."""

    def __init__(self, lateness: float = timeline.LATENESS, **more_state: np.dtype) -> None:
        self.allowance = int(lateness * timeline.SECOND)
        self.registry = Registry()
        self.meters = Subjects(
            first_change=FIRST_CHANGE,
            timeline=timeline.TIMELINE,
            level=levels.LEVEL,
            window=features.WINDOW,
            **more_state,
        )

    def register(self, changes: pa.Table) -> np.ndarray:
        """Gives the meters' rows."""
        rows = self.meters.rows(changes["meter_id"])
        self.registry.add(self.meters["first_change"], rows, changes)
        return rows

    def describe(self, readings: pa.Table) -> Description:
        """Advance the meters' windows by these readings, in the order given."""
        meters, times = self.meters, microseconds(readings["time"])
        rows = meters.rows(readings["meter_id"])
        measured, problems, digests = values.screen(readings)
        admissions = timeline.admit(
            meters["timeline"], rows, times, digests, self.allowance, _WINDOW_SPAN
        )
        # A lesser return is as likely to be a backlog that follows its newest reading.
        returned = np.flatnonzero(admissions["status"] == timeline.CLOCK_RETURNED)
        leapt = admissions["following"][returned] - times[returned] > timeline.LEAP
        problems[returned[leapt]] |= values.CLOCK_JUMPED
        registrations = self.registry.as_of(meters["first_change"], rows, times)
        expectations = levels.expect(
            meters["level"], rows, times, admissions, registrations, measured, problems, digests
        )
        return Description(
            readings,
            rows,
            times,
            measured,
            problems,
            admissions,
            registrations,
            expectations,
            *features.advance(meters["window"], rows, admissions, expectations, measured, problems),
        )

    def windows(
        self, rows: np.ndarray, times: np.ndarray, ends: np.ndarray, seen: Description | None
    ) -> tuple[np.ndarray, ...]:
        """Meters' readings up to these times, from before the positions `ends` in the last batch.

        Gives their times with the newest last, where each window starts, and `trace.shown`.
        """
        slot_times, traces = self.meters["timeline"]["times"], self.meters["window"]["traces"]
        if seen is None:
            slot_times, traces = abs(slot_times[rows]), traces[rows]
        else:
            meters, wanted = np.unique(rows, return_inverse=True)
            batch = seen.rows, seen.admissions, seen.replaced
            slot_times, traces = trace.rewind(
                slot_times[meters], traces[meters], meters, *batch, wanted, ends.copy()
            )
        slot_times[
            (slot_times > times[:, None]) | (slot_times < times[:, None] - timeline.LEAP)
        ] = 0
        opaque = traces.view(trace.TRACE.str)  # NumPy would copy field by field
        opaque[slot_times == 0] = bytes(trace.TRACE.itemsize)
        order = np.arange(len(rows))[:, None], slot_times.argsort(axis=1)
        starts = (slot_times == 0).sum(axis=1)
        return slot_times[order], starts, *trace.shown(opaque[order].view(trace.TRACE))
