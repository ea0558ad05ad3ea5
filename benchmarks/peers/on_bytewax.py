"""Bytewax as its guide has it: the Kafka connector, state keyed by meter, and recovery."""

from datetime import timedelta
from functools import partial
from typing import Any

import bytewax.operators as op
from bytewax.connectors.kafka import KafkaSink, KafkaSinkMessage, KafkaSource, KafkaSourceMessage
from bytewax.dataflow import Dataflow, Stream
from bytewax.recovery import RecoveryConfig, init_db_dir
from bytewax.run import cli_main

from benchmarks.peers import job
from gridwarden.streams.source import tune_memory_for_batches


class Scorer:
    """A keyed step sees one meter at a time, so scoring in batches is the next step's work."""

    def __init__(self) -> None:
        self.batch, self._alerts = job.Batch(), []

    def settle(self) -> None:
        self._alerts += self.batch.judge()

    def alerts(self, _wakings: list[Any]) -> list[job.Message]:
        self.settle()
        alerts, self._alerts = self._alerts, []
        return alerts


class Meter(op.StatefulBatchLogic):
    def __init__(self, scorer: Scorer, row: bytes | None) -> None:
        self._scorer, self._batch, self._row = scorer, scorer.batch, row

    def on_batch(self, values: list[KafkaSourceMessage]) -> tuple[tuple[None, ...], bool]:
        batch = self._batch
        waking = () if batch.readings else (None,)
        for record in values:
            batch.readings.append(record.value)
        batch.cells[record.key.decode()] = self
        return waking, self.RETAIN

    def snapshot(self) -> bytes | None:
        self._scorer.settle()  # or the row would lack the epoch's last readings
        return self._row

    def get_bytes(self, key: bytes) -> bytes | None:
        return self._row

    def set_bytes(self, key: bytes, value: bytes) -> None:
        self._row = value


def by_meter(records: list[KafkaSourceMessage]) -> list[tuple[str, KafkaSourceMessage]]:
    return [(record.key.decode(), record) for record in records]


def run(flow: Dataflow, alerts: Stream[job.Message]) -> None:
    records = op.map("address", alerts, lambda message: KafkaSinkMessage(*message))
    op.output("alerts", records, KafkaSink([job.KAFKA], job.ALERTS_TOPIC, job.PRODUCER))
    if not any(job.FOLDER.glob("*.sqlite3")):
        init_db_dir(job.FOLDER, 1)
    tune_memory_for_batches()
    epoch = timedelta(seconds=job.SNAPSHOT_SECONDS)
    cli_main(flow, epoch_interval=epoch, recovery_config=RecoveryConfig(job.FOLDER))


if __name__ == "__main__":
    flow, scorer = Dataflow("meters"), Scorer()
    source = KafkaSource(
        [job.KAFKA], [job.READINGS_TOPIC], add_config=job.CONSUMER, batch_size=job.BATCH
    )
    readings = op.flat_map_batch("key", op.input("readings", flow, source), by_meter)
    wakings = op.stateful_batch("windows", readings, partial(Meter, scorer))
    run(flow, op.flat_map_batch("score", wakings, scorer.alerts))
