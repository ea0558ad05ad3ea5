"""A back-test as one HTML page, whose size does not grow with the history."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from datetime import timedelta
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from gridwarden.agents.arrivals import DAY
from gridwarden.agents.processor import Batch
from gridwarden.agents.timeline import SECOND
from gridwarden.events.base import from_microseconds
from gridwarden.training.backtest import plots
from gridwarden.training.backtest.ledger import BASELINE, CANDIDATE, LABELS, RULE, SIDES
from gridwarden.training.backtest.run import Backtest, Findings
from gridwarden.training.pages import write_page

_BINS, _MOST_LANES, _MOST_LISTED = 100, 24, 500
_LONGEST_TEXT = 300
_TICK_MINUTES = 1, 5, 15, 60, 180, 360, 720


class Lane(NamedTuple):
    source: str
    kind: str
    counts: dict[str, dict[int, int]]
    """By side or change, and by bin."""

    def total(self, side: str) -> int:
        return sum(self.counts.get(side, {}).values())

    @property
    def peak(self) -> int:
        return max(max(self.counts.get(side, {0: 1}).values()) for side in (BASELINE, CANDIDATE))


def score_rows(findings: Findings, meter_days: float) -> list[list[str]]:
    """Headings, and a row for each side. Without labels, no alarm is known to be false."""

    def rate(count: int) -> str:
        return f"{1000 * count / meter_days:,.1f}" if meter_days else "–"

    def duration(seconds: float | None) -> str:
        return "–" if seconds is None else str(timedelta(seconds=round(seconds)))

    rows = [["", "Alarms", "Per 1,000 meter-days"]]
    if findings.labels:
        rows[0][2:] = ["False", "False per 1,000 meter-days", "Faults found", "Named rightly"]
        rows[0] += ["Time to detection, median", "90th percentile"]
    for side, score in findings.scores.items():
        rows.append([side, f"{score.alarms:,}", rate(score.alarms)])
        if findings.labels:
            rows[-1][2:] = [f"{score.false:,}", rate(score.false)]
            rows[-1] += [f"{score.found:,} of {score.faults:,}", f"{score.named:,}"]
            rows[-1] += [duration(score.delay(50)), duration(score.delay(90))]
    return rows


def write_report(
    path: Path,
    backtest: Backtest,
    findings: Findings,
    batches: Iterable[Batch],
    about: Mapping[str, str],
) -> None:
    """`batches` is the history again, and `about` describes it and the two sides."""
    span = max(backtest.end - backtest.start, 1)
    lanes = _lanes(backtest, span)
    sides = [BASELINE, CANDIDATE, RULE, *([LABELS] if findings.labels else [])]
    write_page(
        "backtest/report.html",
        path,
        about=about,
        start=backtest.start,
        end=backtest.end,
        findings=findings,
        meters=backtest.rule.meters,
        meter_days=backtest.rule.meter_days,
        scores=score_rows(findings, backtest.rule.meter_days),
        lanes=lanes[:_MOST_LANES],
        other_lanes=len(lanes[_MOST_LANES:]),
        bins=_BINS,
        ticks=_ticks(backtest.start, span),
        listed=list(islice(backtest.ledger.differences(), _MOST_LISTED)),
        plots=plots.plots_of(backtest, findings.cases, batches),
        width=plots.WIDTH,
        height=plots.HEIGHT,
        sides={True: sides, False: SIDES[:2]},
        when=lambda time: f"{from_microseconds(time):%Y-%m-%d %H:%M:%S}",
        longest=_LONGEST_TEXT,
    )


def _ticks(start: int, span: int) -> list[tuple[float, str]]:
    """A few round times, each with its share of the way."""
    steps = (minutes * 60 * SECOND for minutes in _TICK_MINUTES)
    step = next((each for each in steps if span <= 6 * each), (span // DAY // 6 + 1) * DAY)
    layout = "%Y-%m-%d" if step >= DAY else "%m-%d %H:%M"
    times = range(start + -start % step, start + span + 1, step)
    return [((time - start) / span, from_microseconds(time).strftime(layout)) for time in times]


def _lanes(backtest: Backtest, span: int) -> list[Lane]:
    """Those with differences first, and then the busiest."""
    counts: dict[tuple[str, str], dict[str, dict[int, int]]] = defaultdict(dict)
    rows = backtest.ledger.db.execute(
        """
        SELECT source, kind, side,
            max(0, min(:bins - 1, CAST((time - :start) * 1.0 * :bins / :span AS INTEGER))) AS bin,
            count(*)
        FROM (
            SELECT source, kind, side, raised AS time FROM episodes WHERE side IN (:one, :other)
            UNION ALL SELECT source, kind, 'changed', time FROM differences
            UNION ALL SELECT source, old_kind, 'changed', time FROM differences
                WHERE old_kind != kind
        ) GROUP BY source, kind, side, bin
        """,
        {"bins": _BINS, "start": backtest.start, "span": span, "one": BASELINE, "other": CANDIDATE},
    )
    for source, kind, side, place, count in rows:
        counts[source, kind].setdefault(side, {})[place] = count
    lanes = [Lane(*key, own) for key, own in counts.items()]
    return sorted(lanes, key=lambda lane: (-lane.total("changed"), -lane.total(BASELINE)))
