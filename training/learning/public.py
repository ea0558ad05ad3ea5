"""Does learning pay on real faults and outages, and do wrong labels do harm?"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from gridwarden.agents.attributes import AttributeColumns
from gridwarden.agents.regions.features import FAULT_WINDOWS
from gridwarden.agents.regions.history import RegionHistory
from gridwarden.agents.regions.outages import NO_OUTAGE, OUTAGE
from gridwarden.events.learning import Declared
from gridwarden.events.regions import Fault
from gridwarden.models.bayes.bic import BICNaiveBayes
from gridwarden.models.bundle import Bundle, load_pretrained
from gridwarden.streams.files import FileOptions, read_events
from gridwarden.training.learning.courses import History, Period, Run
from gridwarden.training.regions import bc_hydro
from gridwarden.training.regions.bc_hydro import Recording
from gridwarden.training.regions.starters import (
    CAUSE_NUMBERS,
    CAUSE_TEXTS,
    outage_model,
    training_rows,
)

YEAR, BURST = np.timedelta64(365, "D"), np.timedelta64(90, "D")
LABEL_DELAY = np.timedelta64(6, "h")
_PGE_ZONE, _PGE_TEST_START = "America/Los_Angeles", np.datetime64("2023-01-01T08:00")
_PGE_ATTRIBUTES = ("circuit", "protection_mode", "device")
_PGE_NOT_CAUSES = ("unknown", "company_initiated")

Setup = tuple[History, Bundle, Bundle]
"""A history, the model that learning starts from, and one fitted on all before the test period."""


def _test_period(start: np.datetime64, validation: bool) -> Period:
    return (start - YEAR, start) if validation else (start, start + YEAR)


def _cause_model(
    recording: Recording, nominal: tuple[str, ...], numeric: tuple[str, ...], until: np.datetime64
) -> Bundle:
    """The estimator and settings of `gridwarden train cause`."""
    table, labels, _ = training_rows(recording, nominal, numeric, until)
    model = BICNaiveBayes().fit(table.filter(labels != ""), labels[labels != ""])
    card = {"features_used": model.selected_features_}
    return Bundle.from_estimator(model, task="cause", name="cause", version="batch", card=card)


def _bc_hydro_causes(folder: Path, validation: bool) -> Setup:
    faults, test = bc_hydro.faults(folder), _test_period(bc_hydro.TEST_START, validation)
    ids, begin = faults.events["fault_id"].to_pylist(), faults.times[0] + YEAR
    first, whole = (_cause_model(faults, CAUSE_TEXTS, CAUSE_NUMBERS, t) for t in (begin, test[0]))
    zone = bc_hydro.TIMEZONE
    return (
        History("cause", faults, ids, faults.labels, zone, begin, test, LABEL_DELAY),
        first,
        whole,
    )


def _bc_hydro_outages(folder: Path, validation: bool) -> Setup:
    days, test = bc_hydro.outages(folder), _test_period(bc_hydro.TEST_START, validation)
    ids = [row.event_id for row in RegionHistory().describe(days.batch).weather.rows]
    truth, begin = np.where(days.labels == "1", OUTAGE, NO_OUTAGE), days.times[0] + YEAR
    delay = LABEL_DELAY + np.timedelta64(1, "D")
    history = History("outage", days, ids, truth, bc_hydro.TIMEZONE, begin, test, delay)
    return history, outage_model(days, begin), outage_model(days, test[0])


def _pge_causes(folder: Path, validation: bool) -> Setup:
    columns = {"outage_id": "fault_id", "start_local": "time", "county": "region"}
    options = FileOptions(timezone=_PGE_ZONE, columns=columns, repeated_hour="first")
    events = read_events(folder / "fault-causes-pge/faults.csv", Fault, options).table
    events = events.sort_by("time")
    truth = np.array(AttributeColumns(events["attributes"]).get("cause")).astype(str)
    truth[np.isin(truth, _PGE_NOT_CAUSES)] = ""
    faults, test = Recording("faults", events, truth, []), _test_period(_PGE_TEST_START, False)
    if validation:
        test = _PGE_TEST_START - np.timedelta64(153, "D"), _PGE_TEST_START
    ids = events["fault_id"].to_pylist()
    history = History("cause", faults, ids, truth, _PGE_ZONE, faults.times[0], test, LABEL_DELAY)
    declared = Declared(
        classes=tuple(history.classes), attributes=dict.fromkeys(_PGE_ATTRIBUTES, "text")
    )
    numeric = ("month", "hour", "weekday", "customers", *FAULT_WINDOWS)
    whole = _cause_model(faults, (*CAUSE_TEXTS, *_PGE_ATTRIBUTES), numeric, test[0])
    return replace(history, declared=declared), load_pretrained("cause"), whole


SETUPS: dict[str, Callable[[Path, bool], Setup]] = {
    "bc-hydro-causes": _bc_hydro_causes,
    "bc-hydro-outages": _bc_hydro_outages,
    "pge-causes": _pge_causes,
}


def experiments(folder: Path, names: Sequence[str], validation: bool) -> Iterator[dict[str, Any]]:
    """For each history, a run with true labels, and one with two bursts of wrong ones."""
    for name in names:
        history, first, whole = SETUPS[name](folder, validation)
        run = Run(history, first)
        yield {
            "history": name,
            "labels": "true",
            "frozen": run.frozen(first),
            "learning": run.as_served(),
            "batch": run.frozen(whole),
            "promotions": len(run.served) - 1,
            "last_method": run.card.versions[-1].method,
            "cpu_seconds": round(run.cpu_seconds, 1),
        }
        # One when learning begins and candidates win most easily, and one within the test.
        tested = history.recording.times[history.during(history.test)]
        starts = history.learning_from, tested[len(tested) // 4]
        bursts = [(start, start + BURST) for start in starts]
        run = Run(history, first, bursts)
        yield {
            "history": name,
            "labels": "30% flipped in two bursts of 90 days",
            "learning": run.as_served(),
            "worst_fall_in_points": run.worst_fall(bursts),
            "promotions": len(run.served) - 1,
        }
