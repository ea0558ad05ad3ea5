"""Prometheus metrics of the workers and their models, from what they report to Redis."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate

from prometheus_client import Metric
from prometheus_client.core import HistogramMetricFamily
from prometheus_client.registry import Collector

from gridwarden.agents.learning.catalog import ModelCard
from gridwarden.console.backend import is_served
from gridwarden.console.documents import Heartbeat
from gridwarden.streams.store.status import LATENCY_BUCKETS, Status

COUNTERS = {
    "events": "Events read.",
    "alerts": "Alerts raised, updated or cleared.",
    "dead_letters": "Records and rows that could not be used.",
}
GAUGES = {
    "kafka_up": "Whether Kafka answers this console.",
    "redis_up": "Whether Redis answers this console.",
    "workers": "Workers that hold a lease.",
    "shard_served": "Whether a living worker is reporting on the shard.",
    "lag_records": "Records that the shard has not read.",
    "lag_seconds": "How far the shard is behind.",
    "history_lag_seconds": "How far the stored alerts and incidents are behind Kafka's.",
    "stream_silent_seconds": "Time since any shard read a record of the stream.",
    "snapshot_age_seconds": "Time since the shard's state was saved.",
    "model_info": "The version that serves.",
    "model_accuracy": "On the latest labels.",
    "model_macro_f1": "On the latest labels.",
    "model_auc": "On the latest labels, where there are two classes.",
    "model_recall": "On the latest labels.",
    "model_labels": "Labelled events learned, less those withdrawn or undone.",
    "model_candidates_ready": "Candidates that wait for approval.",
    "model_drift_timestamp_seconds": "When its rate of errors last changed.",
}
Point = tuple[str, dict[str, str], float | None]


def _of_shards(status: Status) -> Iterator[Point]:
    yield "workers", {}, len(status.workers)
    heard: dict[str, float] = {}
    for shard in status.shards:
        # Prometheus keeps the label `job` for the target.
        at = {"processor": shard.job, "shard": str(shard.shard)}
        yield from (("events", at | {"stream": k}, n) for k, n in shard.events.items())
        yield from (("dead_letters", at | {"reason": k}, n) for k, n in shard.dead_letters.items())
        yield "alerts", at, shard.alerts
        yield "shard_served", at, is_served(shard, status)
        yield "lag_records", at, shard.lag
        yield "lag_seconds", at, shard.lag_seconds
        yield "snapshot_age_seconds", at, shard.snapshot and max(status.now - shard.snapshot, 0)
        heard |= {stream: max(time, heard.get(stream, 0)) for stream, time in shard.heard.items()}
    for stream, time in heard.items():
        yield "stream_silent_seconds", {"stream": stream}, max(status.now - time, 0)


def _of_model(card: ModelCard) -> Iterator[Point]:
    at = {"model": card.name}
    yield "model_info", at | {"version": card.serving}, 1
    yield "model_labels", at, card.labels.learned
    yield "model_candidates_ready", at, sum(candidate.ready for candidate in card.candidates)
    if card.drifts:
        yield "model_drift_timestamp_seconds", at, card.drifts[-1].time.timestamp()
    if quality := card.quality:
        yield "model_accuracy", at, quality.accuracy
        yield "model_macro_f1", at, quality.macro_f1
        yield "model_auc", at, quality.auc
        yield from (("model_recall", at | {"class": k}, n) for k, n in quality.recalls.items())


def _latency(status: Status) -> Metric:
    family = HistogramMetricFamily(
        "gridwarden_latency_seconds",
        "From a record's timestamp in Kafka to its commit.",
        labels=("processor", "shard"),
    )
    bounds = [*map(str, map(float, LATENCY_BUCKETS)), "+Inf"]
    for shard in status.shards:
        buckets = list(zip(bounds, accumulate(shard.latency_counts), strict=True))
        family.add_metric((shard.job, str(shard.shard)), buckets, shard.latency_sum)
    return family


@dataclass
class PipelineMetrics(Collector):
    """What is unknown is left out, never given as zero."""

    beat: Heartbeat
    status: Status | None
    cards: Sequence[ModelCard]

    def collect(self) -> Iterator[Metric]:
        points: list[Point] = [("kafka_up", {}, self.beat.kafka), ("redis_up", {}, self.beat.redis)]
        points.append(("history_lag_seconds", {}, self.beat.history_lag_seconds))
        points += [point for card in self.cards for point in _of_model(card)]
        if self.status:
            points += _of_shards(self.status)
            yield _latency(self.status)
        for kind, suffix, texts in (("counter", "_total", COUNTERS), ("gauge", "", GAUGES)):
            for name, text in texts.items():
                family = Metric(f"gridwarden_{name}", text, kind)
                for of, labels, value in points:
                    if of == name and value is not None:
                        family.add_sample(family.name + suffix, labels, value)
                yield family
