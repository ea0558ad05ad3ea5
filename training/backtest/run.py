"""Replay a history twice in step, and work out what differs."""

import heapq
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from gridwarden.agents.processor import Batch
from gridwarden.agents.replay import Replay, Results
from gridwarden.agents.replay.cutting import parted
from gridwarden.events.columns import microseconds, to_events
from gridwarden.events.learning import Label
from gridwarden.training.backtest import differences, scoring
from gridwarden.training.backtest.ledger import BASELINE, CANDIDATE, LABELS, RULE, Episode, Ledger
from gridwarden.training.backtest.rule import Rule

MOST_CASES = 200
_GRAVITY = {"critical": 4, "high": 3, "": 3, "medium": 2, "low": 1}


class Case(NamedTuple):
    """An episode to draw. The greater comes first."""

    rank: tuple[int, int, int]
    verdict: str
    episodes: tuple[Episode, ...]
    """The baseline's and the candidate's, or a label."""
    moves: tuple[str, ...] = ()


@dataclass
class Findings:
    changes: Counter[str] = field(default_factory=Counter)
    """Alerts, by `appeared`, `vanished`, `moved` and `same`."""
    scores: dict[str, scoring.Score] = field(
        default_factory=lambda: {side: scoring.Score() for side in (BASELINE, CANDIDATE, RULE)}
    )
    labels: int = 0
    """Of meters, within their readings."""
    other_labels: int = 0
    """Of meters, but naming no reading or alert of this history."""
    cases: list[Case] = field(default_factory=list)
    all_cases: int = 0

    def consider(self, case: Case) -> None:
        self.all_cases += 1
        (heapq.heappush if len(self.cases) < MOST_CASES else heapq.heappushpop)(self.cases, case)


class Backtest:
    """Feed it every batch, and then `conclude`."""

    def __init__(self, ledger: Ledger, baseline: Replay, candidate: Replay, lateness: float):
        self.ledger, self.rule = ledger, Rule(ledger, lateness)
        self._runs = {BASELINE: baseline, CANDIDATE: candidate}
        self.start, self.end = 0, 0
        """Of the events, in microseconds."""

    def feed(self, batch: Batch) -> Iterator[tuple[str, Results]]:
        for side, run in self._runs.items():
            for results in run.feed(batch):
                self.ledger.add_alerts(side, results.alerts)
                yield side, results
        self.rule.feed(batch)
        for name, table in parted(batch)[1].items():
            if name == "labels":
                refused = scoring.add_labels(self.ledger, to_events(Label, table))
                yield BASELINE, Results(rejections={name: refused})
            elif table:
                times = microseconds(table["time"])
                self.start, self.end = self.start or int(times[0]), max(self.end, int(times[-1]))

    def conclude(self) -> Findings:
        for side, run in self._runs.items():
            self.ledger.add_alerts(side, run.close().alerts)
        findings = Findings(other_labels=scoring.settle_labels(self.ledger))
        (labelled,) = self.ledger.db.execute("SELECT count(label) FROM labels").fetchone()
        for sides in self.ledger.by_subject():
            wrong = self._score(sides, findings)
            self._compare(sides, wrong if labelled else set(), findings)
        findings.cases.sort(reverse=True)
        return findings

    def _score(self, sides: dict[str, list[Episode]], findings: Findings) -> set[Episode]:
        """Returns the false alarms and the misses of the baseline and the candidate."""
        first = next(episode for episodes in sides.values() for episode in episodes)
        if first.source != "meter":
            return set()
        labels: Sequence[Episode] = sides[LABELS]
        if labels:
            start, end, _ = self.rule.watched(first.subject)
            labels = [label for label in labels if label.cleared >= start and label.onset <= end]
            findings.labels += len(labels)
            findings.other_labels += len(sides[LABELS]) - len(labels)
        wrong = {side: score.add(sides[side], labels) for side, score in findings.scores.items()}
        for missed in set(wrong[BASELINE]) & set(wrong[CANDIDATE]):
            findings.consider(Case(_rank(1, missed), "missed", (missed,)))
        return {*wrong[BASELINE], *wrong[CANDIDATE]}

    def _compare(
        self, sides: dict[str, list[Episode]], wrong: set[Episode], findings: Findings
    ) -> None:
        for pair in differences.paired(sides[BASELINE], sides[CANDIDATE]):
            old, new = map(self.ledger.alerts_of, pair)
            found = list(differences.between(old, new))
            findings.changes.update(each.change for each in found)
            findings.changes["same"] += len(old) - sum(bool(each.baseline) for each in found)
            self.ledger.add_differences(found)
            episodes = tuple(filter(None, pair))
            if found:
                verdict: str = "moved" if old and new else found[0].change
                moves = tuple(
                    f"{d.state}: {d.summary if d.moved else d.change}" for d in found if old and new
                )
                findings.consider(Case(_rank(2, episodes[-1]), verdict, episodes, moves))
            else:
                false = episodes[-1] in wrong
                verdict = "false alarm" if false else "same"
                findings.consider(Case(_rank(int(false), episodes[-1]), verdict, episodes))


def _rank(interest: int, episode: Episode) -> tuple[int, int, int]:
    return interest, _GRAVITY[episode.severity], -episode.onset
