"""Each forecast's risk of an outage, judged against what is usual for its region."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gridwarden.agents.arrivals import DAY, HOUR
from gridwarden.agents.attributes import Inputs, Model
from gridwarden.agents.episodes import Episodes
from gridwarden.agents.regions.evidence import Evidence
from gridwarden.agents.regions.features import LOG, OUTAGE_LOG_ODDS, Described
from gridwarden.agents.regions.windows import PERIOD
from gridwarden.events.base import Event, from_microseconds
from gridwarden.events.errors import InputError
from gridwarden.events.learning import SERVICE, Label
from gridwarden.events.outputs import Alert, Severity, Verdict
from gridwarden.models.bundle import Bundle

KIND = "outage_risk"
OUTAGE, NO_OUTAGE = "outage", "no_outage"
LAPSE = "the period that was at risk is over"
# Tomorrow's forecast may come a little late, and should still find the episode open.
GRACE = 6 * HOUR
# How many times its region's usual odds a risk must be to raise, escalate or keep an alert.
RAISE_ODDS, HIGH_ODDS, KEEP_ODDS = 3.0, 8.0, 2.0
LEAST_RISK = 0.1
_USUAL_DAYS, _FIRST_GUESS_DAYS = 90, 3
_QUALITY_FORECASTS = 365
_LASTING = ("region", "population", "outages_28d", "outage_rate", OUTAGE_LOG_ODDS)
_YES = ("1", "true", "yes", "y", "outage")
_NO = ("0", "false", "no", "n", "none", "normal", "no_outage", "no outage")


def outage_class(classes: Sequence[str], rows: Mapping[str, int]) -> int:
    """The position of the class that means an outage: by its name, or else as the rarer."""
    if len(classes) != 2:
        raise InputError(f"an outage model needs two classes, not {', '.join(classes)}")
    found = {at for at, name in enumerate(classes) if name.lower() in _YES}
    found |= {1 - at for at, name in enumerate(classes) if name.lower() in _NO}
    return min(found or (1, 0), key=lambda at: rows.get(classes[at], 0))


def served_class(bundle: Bundle) -> int:
    return outage_class(bundle.classes, bundle.card.get("training_rows", {}))


@dataclass(slots=True)
class Record:
    """Fading means over a region's forecasts."""

    excess: float
    """Of their log odds over those of an ordinary day."""
    days: float
    time: int
    labelled: int = 0
    outage_share: float = 0.0
    mean_probability: float = 0.0
    brier_score: float = 0.0

    def learn(self, time: int, excess: float) -> None:
        # Weighing by time keeps a storm's many forecasts from becoming the usual.
        step = min(abs(time - self.time) / DAY, 1)
        self.days, self.time = min(self.days + step, _USUAL_DAYS), time
        self.excess += (excess - self.excess) * step / self.days

    def label(self, probability: float, came: bool) -> None:
        self.labelled += 1
        weight = 1 / min(self.labelled, _QUALITY_FORECASTS)
        self.outage_share += (came - self.outage_share) * weight
        self.mean_probability += (probability - self.mean_probability) * weight
        self.brier_score += ((probability - came) ** 2 - self.brier_score) * weight


class Risks:
    """The verdicts on one batch's forecasts. `follow` must see every row before they are read."""

    def __init__(self, model: Model, weather: Described, records: dict[str, Record]) -> None:
        self._model, self._rows, self._records = model, weather.rows, records
        self._inputs = Inputs(model, weather.column, len(weather.rows))
        self._evidence = Evidence(model, weather, self._inputs)
        self._class, matrix = served_class(model.bundle), self._inputs.matrix
        risks = self._score(matrix)
        self._risks, self._log_odds = risks.round(4).tolist(), _log_odds(risks)
        # The risk on a day of which nothing is known but the region and its past month and year.
        lasting = [
            each.name.lower().removeprefix(LOG) in _LASTING for each in model.bundle.features
        ]
        self._ordinary = _log_odds(self._score(np.where(lasting, matrix, np.float32("nan"))))
        self._usual: list[float] = []
        self._latest: dict[str, int] = {}

    def follow(self, i: int, episodes: Episodes) -> str | None:
        """Returns the episode that the forecast raised or kept open."""
        row, risk = self._rows[i], self._risks[i]
        record = self._records.get(row.region)
        if record is None:
            record = self._records[row.region] = Record(0.0, _FIRST_GUESS_DAYS, row.time)
        log_odds, usual = self._log_odds[i], self._ordinary[i] + record.excess
        odds = math.exp(log_odds - usual)
        self._usual.append(round(1 / (1 + math.exp(-usual)), 4))
        if row.time >= record.time or row.time < record.time - PERIOD:
            self._latest[row.region] = i
        record.learn(row.time, log_odds - self._ordinary[i])
        assert row.forecast
        row.forecast.probability = risk
        for forecast, came in row.settled:
            record.label(forecast.probability, came)

        due, opened = row.start + PERIOD + GRACE, episodes.of(row.region).get(KIND)
        if opened and odds < KEEP_ODDS:
            # A calm day after tomorrow, or a stale forecast, says nothing of the day at risk.
            if (
                row.time > opened.last
                and row.time < opened.due
                and self._same_lead(i, opened.alert)
            ):
                episodes.clear(opened, row.time, f"back to usual: {self._summary(i)}")
            return None
        episode = episodes.prolong(row.region, KIND, row.time, due) if opened else None
        severity: Severity = (
            "high" if odds >= HIGH_ODDS and not self._evidence.unfamiliar[i] else "medium"
        )
        if episode is None and odds >= RAISE_ODDS and risk >= LEAST_RISK:
            episodes.begin(row.region, KIND, row.time, due, severity=severity, **self._alert(i))
        elif episode and severity == "high" != episode.alert.severity:
            episodes.update(episode, severity=severity, **self._alert(i))
        episode = episodes.of(row.region).get(KIND)
        return episode.alert.episode if episode else None

    def labels(self) -> list[Event]:
        """For each earlier forecast whose period is over, whether an outage came."""
        return [
            Label(
                task="outage",
                event_id=forecast.event_id,
                label=OUTAGE if came else NO_OUTAGE,
                time=from_microseconds(row.time),
                by=SERVICE,
            )
            for row in self._rows
            for forecast, came in row.settled
        ]

    def verdicts(self) -> Iterator[Verdict]:
        for i, (row, time, evidence) in enumerate(self._evidence.all()):
            risk = self._risks[i]
            labels = {forecast.event_id: came for forecast, came in row.settled}
            yield Verdict(
                event_id=row.event_id,
                subject=row.region,
                time=time,
                label=OUTAGE if risk >= 0.5 else NO_OUTAGE,
                probabilities={OUTAGE: risk, NO_OUTAGE: round(1 - risk, 4)},
                evidence=self._opinion(i) | evidence | {"labels": labels},
                model=self._model.version,
                topology_version=row.version,
            )

    def views(self) -> dict[str, str | None]:
        views: dict[str, str | None] = {}
        for region, i in self._latest.items():
            record, row = self._records[region], self._rows[i]
            quality = ("labelled", "outage_share", "mean_probability", "brier_score")
            views[f"risk:{region}"] = json.dumps(
                self._opinion(i)
                | {"event_id": row.event_id, "probability": self._risks[i]}
                | {"time": from_microseconds(row.time).isoformat()}
                | {"quality": {name: round(getattr(record, name), 4) for name in quality}}
            )
        return views

    def _score(self, matrix: np.ndarray) -> np.ndarray:
        return self._model.bundle.probabilities(matrix)[:, self._class]

    def _lead_hours(self, i: int) -> float:
        return (self._rows[i].start - self._rows[i].time) / HOUR

    def _same_lead(self, i: int, alert: Alert) -> bool:
        return abs(self._lead_hours(i) - alert.evidence.get("lead_hours", 0)) < PERIOD / HOUR / 2

    def _summary(self, i: int) -> str:
        doubt = "uncertain: " if self._evidence.unfamiliar[i] else ""
        return (
            f"{doubt}{self._risks[i]:.0%} risk of an outage in {self._rows[i].region}, "
            f"where {self._usual[i]:.0%} is usual{self._model.caveat}"
        )

    def _opinion(self, i: int) -> dict[str, Any]:
        return {
            "summary": self._summary(i),
            "uncertain": self._evidence.unfamiliar[i],
            "usual": self._usual[i],
            "lead_hours": self._lead_hours(i),
        }

    def _alert(self, i: int) -> dict[str, Any]:
        evidence = {
            "event_id": self._rows[i].event_id,
            "reasons": self._model.reasons(self._inputs.matrix[i], self._class),
            "starter_model": self._model.starter,
        }
        return {
            "confidence": self._risks[i],
            "evidence": self._opinion(i) | evidence | self._evidence.of(i),
            "model": self._model.version,
            "topology_version": self._rows[i].version,
        }


def _log_odds(probabilities: np.ndarray) -> list[float]:
    return np.log((probabilities + 1e-4) / (1 - probabilities + 1e-4)).tolist()
