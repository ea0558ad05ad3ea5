"""The equipment processor: samples in, verdicts and alerts out."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from gridwarden.agents.arrivals import DAY
from gridwarden.agents.attributes import Model
from gridwarden.agents.episodes import Episodes
from gridwarden.agents.equipment.diagnoses import UNKNOWN, Diagnoses
from gridwarden.agents.equipment.history import STREAM, Described, EquipmentHistory, Sample
from gridwarden.agents.learning.sampling import Sampler
from gridwarden.agents.processor import Batch, Outcome, Processor
from gridwarden.agents.timeline import LATENESS
from gridwarden.events.base import Event, from_microseconds
from gridwarden.events.learning import Declared
from gridwarden.events.outputs import Alert, ModelVersion, Severity, Verdict
from gridwarden.models.bundle import Bundle

# Oil is often sampled once a year, and a defect does not mend while nobody looks.
_UNHEARD = 730 * DAY
_RULED_OUT_BELOW = 0.15
_HIGH_FROM = 0.8
_NO_MODEL = ModelVersion(name="none", version="0")

Judged = dict[int, tuple[Diagnoses, int]]
"""By position in the batch, the diagnoses that hold a sample and its row in them."""


class EquipmentProcessor(Processor):
    """Reads the stream `equipment`. An asset has at most one open episode.

    Parameters
    ----------
    bundles
        A model for each type of asset, whose name matches in any case.
    lateness
        Seconds by which a sample may trail its asset's newest.
    learning
        Whether to send each sample's features to the learner.
    declared
        By model, further attributes to send.
    """

    def __init__(
        self,
        bundles: Mapping[str, Bundle],
        *,
        lateness: float = LATENESS,
        learning: bool = False,
        declared: Mapping[str, Declared] | None = None,
    ) -> None:
        self._models = {kind.lower(): Model(each, "equipment") for kind, each in bundles.items()}
        self._configured, self._learning = dict(self._models), learning
        self._declared = declared or {}
        self._history = EquipmentHistory(lateness)
        self._episodes = Episodes("equipment", _UNHEARD, "no sample for two years")

    def adopt(self, model: str, bundle: Bundle) -> None:
        self._models[model.partition("/")[2]] = Model(bundle, "equipment")

    def process(self, batch: Batch) -> Outcome:
        if not batch.get(STREAM):
            return Outcome()
        attributes, samples, gate = self._history.admit(batch[STREAM])
        judged: Judged = {}
        described: dict[str, Described] = {}
        for kind, model in self._models.items():
            if own := [sample for sample in samples if sample.asset_type.lower() == kind]:
                described[kind] = Described(attributes, own)
                diagnoses = Diagnoses(model, described[kind])
                judged |= {sample.position: (diagnoses, i) for i, sample in enumerate(own)}
        self._episodes.alerts = []
        episodes: dict[int, str] = {}
        for sample in samples:
            self._episodes.expire(sample.now)
            if sample.position in judged:
                self._follow(sample, *judged[sample.position])
                for episode in self._episodes.of(sample.asset).values():
                    if episode.last == sample.time:
                        episodes[sample.position] = episode.alert.episode
        verdicts = self._verdicts(samples, judged)
        outcome = Outcome(self._episodes.alerts, verdicts, gate.rejections, gate.repeats)
        if self._learning and described:
            outcome.sent["samples.equipment"] = self._for_learning(described, episodes)
        return outcome

    def state(self) -> dict[str, np.ndarray]:
        return {"assets": self._history.state(), "episodes": self._episodes.state()}

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        self._history.restore(state["assets"])
        self._episodes.restore(state["episodes"])

    def reopen(self, alerts: Sequence[Alert]) -> None:
        self._episodes.reopen(alerts)

    def _for_learning(
        self, described: Mapping[str, Described], episodes: Mapping[int, str]
    ) -> list[Event]:
        by_position: dict[int, Event] = {}
        for kind, own in described.items():
            name = f"equipment/{kind}"
            sampler = Sampler(name, self._configured.get(kind), self._declared.get(name))
            events = [(s.event_id, s.asset, s.time, episodes.get(s.position)) for s in own.samples]
            made = sampler.samples(self._models[kind], own.column, events)
            by_position |= zip((each.position for each in own.samples), made, strict=True)
        return [by_position[position] for position in sorted(by_position)]

    def _follow(self, sample: Sample, diagnoses: Diagnoses, i: int) -> None:
        episodes, label, time = self._episodes, diagnoses.label(i), sample.time
        if label == UNKNOWN:
            return
        if episodes.of(sample.asset):
            episodes.withdraw(time + self._history.allowance, sample.asset)
        certain = not diagnoses.uncertain(i)
        healthy = label == diagnoses.healthy or diagnoses.typical[i]
        severity: Severity = "medium" if certain else "low"
        if certain and diagnoses.confidence(i) >= _HIGH_FROM:
            severity = "high"
        for kind, episode in list(episodes.of(sample.asset).items()):
            if time < episode.last:
                return
            # Neighbouring defects shade into each other, so a mere change of lead ends nothing.
            ruled_out = diagnoses.probabilities(i).get(kind, 0) < _RULED_OUT_BELOW
            if diagnoses.sound(i) or (kind != label and certain and ruled_out):
                episodes.clear(episode, time, f"now {diagnoses.evidence(i)['summary']}")
            elif episodes.prolong(sample.asset, kind, time, time + _UNHEARD):
                if kind == label and severity == "high" != episode.alert.severity:
                    episodes.update(episode, severity=severity, **_alert(sample, diagnoses, i))
                return
        if not healthy:
            fields = _alert(sample, diagnoses, i)
            episodes.begin(sample.asset, label, time, time + _UNHEARD, severity=severity, **fields)

    def _verdicts(self, samples: list[Sample], judged: Judged) -> Iterator[Verdict]:
        for sample in samples:
            if sample.position in judged:
                diagnoses, i = judged[sample.position]
                label, probabilities = diagnoses.label(i), diagnoses.probabilities(i)
                evidence, model = diagnoses.evidence(i), diagnoses.model.version
            else:
                missing = f"a model for {sample.asset_type!r}"
                summary = f"no diagnosis without {missing}; there are {', '.join(self._models)}"
                evidence = {"summary": summary, "uncertain": True, "missing": [missing]}
                label, probabilities, model = UNKNOWN, {}, _NO_MODEL
            yield Verdict(
                event_id=sample.event_id,
                subject=sample.asset,
                time=from_microseconds(sample.time),
                label=label,
                probabilities=probabilities,
                evidence=evidence,
                model=model,
                topology_version=0,
            )


def _alert(sample: Sample, diagnoses: Diagnoses, i: int) -> dict[str, Any]:
    evidence = diagnoses.evidence(i) | {
        "event_id": sample.event_id,
        "asset_type": sample.asset_type,
        "probabilities": diagnoses.probabilities(i),
        "reasons": diagnoses.reasons(i),
        "starter_model": diagnoses.model.starter,
    }
    return {
        "confidence": diagnoses.confidence(i),
        "evidence": evidence,
        "model": diagnoses.model.version,
        "topology_version": 0,
    }
