"""Meters' episodes against labels: false alarms, misses and time to detection."""

from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from itertools import accumulate

import numpy as np

from gridwarden.agents.meters.kinds import KINDS
from gridwarden.events.base import to_microseconds
from gridwarden.events.columns import Rejection
from gridwarden.events.learning import Label
from gridwarden.models.labels import class_named
from gridwarden.training.backtest.ledger import LABELS, Episode, Ledger

NORMAL = "normal"
NOT_ELECTRICAL = NORMAL, "bad_data", "silent"
_KINDS = [kind for kind in KINDS if kind != "unknown"]


def add_labels(ledger: Ledger, labels: Iterable[Label]) -> list[Rejection]:
    """Of two labels for one target, the later holds."""
    rejections = []
    for position, label in enumerate(labels):
        if label.task != "meter":
            continue
        said = None if label.withdrawn else class_named(label.label or "", _KINDS)
        if not (said or label.withdrawn):
            # Any other word for "all is well" would count as a fault that was missed.
            detail = f"{label.label!r} is not what a meter can show; there are {', '.join(_KINDS)}"
            rejections.append(Rejection(position, "undeclared_class", detail))
            continue
        meter, start, end = label.meter_id, label.start, label.end
        if label.event_id:
            meter, _, time = label.event_id.rpartition("@")
            start = end = None
            with suppress(ValueError):
                start = end = datetime.fromisoformat(time)
        times = [to_microseconds(t) if t and t.tzinfo else None for t in (start, end)]
        alert = None if label.event_id else label.alert_id
        ledger.db.execute(
            "INSERT INTO labels VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE "
            "SET known = excluded.known, label = excluded.label WHERE excluded.known >= known",
            (
                alert or repr((meter, times)),
                to_microseconds(label.time),
                said,
                alert,
                meter,
                *times,
            ),
        )
    return rejections


def settle_labels(ledger: Ledger) -> int:
    """Turn the labels into episodes, and return how many name nothing in this history."""
    ledger.db.executescript("""
        CREATE TEMP TABLE named AS
            SELECT DISTINCT alert, episode FROM labels JOIN alerts ON alert = id
            UNION SELECT alert, episode FROM labels JOIN alerts ON alert = episode;
        CREATE TEMP TABLE spans AS
            SELECT target, subject, label, start, finish, known, iif(start < finish, start, NULL)
                AS began FROM labels WHERE alert IS NULL AND start IS NOT NULL
            UNION ALL
            SELECT episode, episodes.subject, label, onset, max(onset, cleared - 1), known, NULL
                FROM episodes JOIN named ON episode = id JOIN labels USING (alert)
                WHERE source = 'meter';
    """)
    ledger.db.execute(
        "INSERT INTO episodes SELECT ?, target, 'meter', subject, label, start, began, finish, "
        "'', '' FROM (SELECT *, max(known) FROM spans GROUP BY target) WHERE label IS NOT NULL",
        [LABELS],
    )
    (unplaced,) = ledger.db.execute(
        "SELECT count(*) FROM labels WHERE label IS NOT NULL AND iif(alert IS NULL, start IS NULL, "
        "alert NOT IN (SELECT alert FROM named))"
    ).fetchone()
    return int(unplaced)


class _Spans:
    """Episodes in order of onset. A label includes its end; an alarm ends as it is cleared."""

    def __init__(self, episodes: Sequence[Episode]) -> None:
        self._episodes, self._onsets = episodes, [episode.onset for episode in episodes]
        self._reach = list(accumulate(map(_last, episodes), max))

    def meeting(self, other: Episode) -> list[Episode]:
        first, end = bisect_left(self._reach, other.onset), bisect_right(self._onsets, _last(other))
        return [each for each in self._episodes[first:end] if _last(each) >= other.onset]


def _last(episode: Episode) -> int:
    return max(episode.onset, episode.cleared - (episode.side != LABELS))


@dataclass
class Score:
    alarms: int = 0
    false: int = 0
    """Alarms that meet no labelled fault."""
    refuted: int = 0
    """Those of them that meet a label of `normal`."""
    faults: int = 0
    found: int = 0
    named: int = 0
    """Faults that met an alarm of their own kind."""
    delays: "array[float]" = field(default_factory=lambda: array("f"))
    """In seconds, for the faults that were found and whose start is labelled."""

    def add(self, episodes: Sequence[Episode], labels: Sequence[Episode]) -> list[Episode]:
        """Count one meter's. Returns its false alarms and missed faults."""
        alarms = [episode for episode in episodes if episode.kind not in NOT_ELECTRICAL]
        faults = [label for label in labels if label.kind not in NOT_ELECTRICAL]
        in_faults, in_alarms = _Spans(faults), _Spans(alarms)
        in_health = _Spans([label for label in labels if label.kind == NORMAL])
        wrong = [alarm for alarm in alarms if not in_faults.meeting(alarm)]
        self.alarms, self.faults = self.alarms + len(alarms), self.faults + len(faults)
        self.false += len(wrong)
        self.refuted += sum(bool(in_health.meeting(alarm)) for alarm in wrong)
        for fault in faults:
            met = in_alarms.meeting(fault)
            if not met:
                wrong.append(fault)
                continue
            self.found += 1
            self.named += any(alarm.kind == fault.kind for alarm in met)
            if fault.raised is not None:
                self.delays.append(max(min(alarm.raised for alarm in met) - fault.onset, 0) / 1e6)
        return wrong

    def delay(self, percentile: float) -> float | None:
        return float(np.percentile(self.delays, percentile)) if self.delays else None
