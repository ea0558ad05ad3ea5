"""Bytewax with this product's design inside: whole batches as items, a processor a partition.

Neither its Kafka connector nor its state for each meter is used, only its scheduler and recovery.
"""

from itertools import chain

import bytewax.operators as op
import numpy as np
from bytewax.connectors.kafka import KafkaSource
from bytewax.dataflow import Dataflow
from bytewax.inputs import StatefulSourcePartition
from confluent_kafka import OFFSET_BEGINNING, Consumer, Message, TopicPartition

from benchmarks.peers import job
from benchmarks.peers.on_bytewax import run
from gridwarden.agents.meters.processor import READINGS, TOPOLOGY, MeterProcessor
from gridwarden.models.bundle import load_pretrained
from gridwarden.streams.partitioning import partitions_of


class Log(StatefulSourcePartition):
    def __init__(self, partition: int, offset: int) -> None:
        options = {"bootstrap.servers": job.KAFKA, "group.id": "none", "enable.auto.commit": False}
        self._consumer = Consumer(job.CONSUMER | options)
        self._consumer.assign([TopicPartition(job.READINGS_TOPIC, partition, offset)])
        self._key, self._offset = str(partition), offset

    def next_batch(self) -> list[tuple[str, list[bytes]]]:
        if not (records := self._consumer.consume(job.BATCH, 0)):
            return []
        if error := next(filter(None, map(Message.error, records)), None):
            raise RuntimeError(error)
        self._offset = records[-1].offset() + 1
        return [(self._key, list(map(Message.value, records)))]

    def snapshot(self) -> int:
        return self._offset


class Logs(KafkaSource):
    def build_part(self, step_id: str, for_part: str, resume_state: int | None) -> Log:
        return Log(int(for_part.partition("-")[0]), resume_state or OFFSET_BEGINNING)


class Shard(op.StatefulBatchLogic):
    def __init__(self, state: dict[str, np.ndarray] | None) -> None:
        self._processor, self._registered = MeterProcessor(load_pretrained("meter")), bool(state)
        if state:
            self._processor.restore(state)

    def on_batch(self, values: list[list[bytes]]) -> tuple[list[job.Message], bool]:
        readings = list(chain.from_iterable(values))
        batch = {READINGS: job.decode(readings)}
        if batch[READINGS] and not self._registered:
            homes = partitions_of(job.REGISTRY["meter_id"], job.PARTITIONS)
            own = partitions_of(batch[READINGS]["meter_id"], job.PARTITIONS)[0]
            batch[TOPOLOGY], self._registered = job.REGISTRY.filter(homes == own), True
        alerts = self._processor.process(batch).alerts
        job.JUDGED[0] += len(readings)
        return job.messages(alerts), self.RETAIN

    def snapshot(self) -> dict[str, np.ndarray]:
        return {name: array.copy() for name, array in self._processor.state().items()}


if __name__ == "__main__":
    flow = Dataflow("meters")
    batches = op.input("readings", flow, Logs([job.KAFKA], [job.READINGS_TOPIC]))
    run(flow, op.key_rm("unkey", op.stateful_batch("judge", batches, Shard)))
