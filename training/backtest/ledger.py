"""Episodes, labels and differences, in a temporary database so that memory stays bounded."""

import sqlite3
from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import attrgetter
from typing import Any, NamedTuple

from gridwarden.events.base import to_microseconds
from gridwarden.events.differences import Difference
from gridwarden.events.outputs import Alert

BASELINE, CANDIDATE, RULE, LABELS = SIDES = "Baseline", "Candidate", "Threshold rule", "Labels"
STILL_OPEN = 2**62

_SCHEMA = """
PRAGMA journal_mode = OFF;
CREATE TABLE episodes (
    side, id, source, subject, kind, onset, raised, cleared, severity, summary,
    PRIMARY KEY (source, subject, side, id)
) WITHOUT ROWID;
CREATE TABLE alerts (side, episode, id, json, PRIMARY KEY (side, episode, id));
CREATE TABLE labels (target PRIMARY KEY, known, label, alert, subject, start, finish);
CREATE TABLE differences (time, source, kind, old_kind, json);
"""


class Episode(NamedTuple):
    """Times are in microseconds. A label's `raised` is None unless it says when the fault began."""

    side: str
    id: str
    source: str
    subject: str
    kind: str
    onset: int
    raised: Any
    cleared: int = STILL_OPEN
    severity: str = ""
    summary: str = ""


class Ledger:
    def __init__(self) -> None:
        # SQLite keeps a database without a name in a temporary file, behind a small cache.
        self.db = sqlite3.connect("")
        self.db.executescript(_SCHEMA)

    def close(self) -> None:
        self.db.close()

    def add_alerts(self, side: str, alerts: Iterable[Alert]) -> None:
        for alert in alerts:
            row = side, alert.episode, alert.id, alert.model_dump_json()
            self.db.execute("INSERT OR IGNORE INTO alerts VALUES (?, ?, ?, ?)", row)
            named = side, alert.episode, alert.source, alert.subject
            onset, time = to_microseconds(alert.onset), to_microseconds(alert.time)
            summary = str(alert.evidence.get("summary", ""))
            self.begin(
                [Episode(*named, alert.kind, onset, time, STILL_OPEN, alert.severity, summary)]
            )
            if alert.state == "cleared":
                self.end([(time, *named)])

    def begin(self, episodes: Iterable[Episode]) -> None:
        marks = ", ".join("?" * len(Episode._fields))
        self.db.executemany(f"INSERT OR IGNORE INTO episodes VALUES ({marks})", episodes)

    def end(self, endings: Iterable[tuple[int, str, str, str, str]]) -> None:
        """Each is a time, and the first four fields of an episode."""
        self.db.executemany(
            "UPDATE episodes SET cleared = ? WHERE side = ? AND id = ? AND source = ? "
            "AND subject = ?",
            endings,
        )

    def alerts_of(self, episode: Episode | None) -> list[Alert]:
        if episode is None:
            return []
        rows = self.db.execute(
            "SELECT json FROM alerts WHERE side = ? AND episode = ? ORDER BY rowid", episode[:2]
        )
        return [Alert.model_validate_json(text) for (text,) in rows]

    def add_differences(self, differences: Iterable[Difference]) -> None:
        for each in differences:
            row = to_microseconds(each.time), each.source, each.kind, (each.baseline or each).kind
            self.db.execute(
                "INSERT INTO differences VALUES (?, ?, ?, ?, ?)", (*row, each.model_dump_json())
            )

    def differences(self) -> Iterator[Difference]:
        """In order of time."""
        rows = self.db.execute("SELECT json FROM differences ORDER BY time, rowid")
        return (Difference.model_validate_json(text) for (text,) in rows)

    def by_subject(self) -> Iterator[dict[str, list[Episode]]]:
        """Each subject's episodes by side, in order of onset."""
        rows = self.db.execute("SELECT * FROM episodes ORDER BY source, subject")
        for _, own in groupby(map(Episode._make, rows), attrgetter("source", "subject")):
            sides: dict[str, list[Episode]] = {side: [] for side in SIDES}
            for episode in sorted(own, key=attrgetter("onset", "kind")):
                sides[episode.side].append(episode)
            yield sides

    def during(self, like: Episode, side: str, start: int, end: int, most: int) -> list[Episode]:
        """One side's episodes of the same subject."""
        rows = self.db.execute(
            "SELECT * FROM episodes WHERE source = ? AND subject = ? AND side = ? "
            "AND cleared >= ? AND onset <= ? ORDER BY onset LIMIT ?",
            (like.source, like.subject, side, start, end, most),
        )
        return list(map(Episode._make, rows))
