"""Read topics as a bystander: no group is joined, no offset committed and no topic made."""

import time
from collections import defaultdict
from collections.abc import Collection, Iterator

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, Message, TopicPartition

from gridwarden.events.errors import UnreachableError
from gridwarden.streams.client import check_readable
from gridwarden.streams.cluster import Cluster, librdkafka_options
from gridwarden.streams.codecs import Record
from gridwarden.streams.settings import Settings

Log = tuple[str, int]
_RECORDS_AT_ONCE, _BYTES_AT_ONCE = 10_000, 4 * 2**20
_POLL_SECONDS = 0.1


class Tap:
    """Reads each partition from its beginning."""

    def __init__(self, settings: Settings) -> None:
        self._timeout, self._cluster = settings.timeout, Cluster(settings)
        options = {
            "group.id": f"{settings.prefix}.record",
            "enable.auto.commit": False,
            "enable.partition.eof": True,
            "isolation.level": "read_committed",
            "auto.offset.reset": "error",
            "fetch.wait.max.ms": 100,
            "fetch.queue.backoff.ms": 10,
            "queued.max.messages.kbytes": 16 * 1024,
        }
        self._consumer = Consumer(librdkafka_options(settings) | options)
        self.offsets: dict[Log, int] = {}
        self.losses: list[str] = []

    def close(self) -> None:
        self._consumer.close()

    def find(self, topics: Collection[str]) -> dict[Log, int]:
        """Start on those of these topics that exist, and give their partitions' ends."""
        existing = self._cluster.metadata(self._timeout).topics
        counts = {name: len(existing[name].partitions) for name in topics if name in existing}
        found = self._cluster.ends(counts, self._timeout)
        ends = {(end.topic, end.partition): end.offset for end in found}
        if ends.keys() - self.offsets.keys():
            # Left to find these itself, the consumer would first wait half a second.
            firsts = self._cluster.ends(counts, self._timeout, earliest=True)
            new = [first for first in firsts if (first.topic, first.partition) not in self.offsets]
            self.offsets |= {(first.topic, first.partition): first.offset for first in new}
            self._consumer.incremental_assign(new)
        return ends

    def up_to(self, ends: dict[Log, int]) -> Iterator[dict[Log, list[Record]]]:
        """Poll until these ends are reached. Records past them come too."""
        deadline = time.monotonic() + self._timeout
        while behind := {log: self.offsets[log] for log in ends if self.offsets[log] < ends[log]}:
            if time.monotonic() > deadline:
                raise UnreachableError(
                    f"gave up on {self._cluster.outage.service}: nothing came from "
                    f"{next(iter(behind))[0]} for {self._timeout:g} s"
                )
            fetched = self.poll()
            yield fetched
            if any(self.offsets[log] > offset for log, offset in behind.items()):
                deadline = time.monotonic() + self._timeout

    def poll(self) -> dict[Log, list[Record]]:
        fetched: dict[Log, list[Record]] = defaultdict(list)
        deadline, size = time.monotonic() + _POLL_SECONDS, 0
        for _ in range(_RECORDS_AT_ONCE):
            # One at a time, since a record of readings may be a thousand times another's size.
            message = self._consumer.poll(0)
            if message is None:
                message = self._consumer.poll(max(deadline - time.monotonic(), 0))
            if message is None:
                break
            log = message.topic() or "", message.partition() or 0
            if error := message.error():
                self._note(log, error, message)
                continue
            offset, headers = message.offset() or 0, message.headers() or ()
            record = offset, max(message.timestamp()[1], 0), None, message.value(), headers
            fetched[log].append(Record(*record))  # type: ignore[arg-type]
            self.offsets[log], size = offset + 1, size + len(message)
            if size > _BYTES_AT_ONCE:
                break
        return fetched

    def _note(self, log: Log, error: KafkaError, message: Message) -> None:
        if error.code() == KafkaError._PARTITION_EOF:
            # Transactions and compaction leave offsets at which there is no record.
            self.offsets[log] = max(self.offsets[log], message.offset() or 0)
        elif error.code() == KafkaError._AUTO_OFFSET_RESET:
            self.losses.append(
                f"Kafka deleted records of {log[0]}/{log[1]} from offset {self.offsets[log]} on "
                "before they were read"
            )
            self._consumer.incremental_unassign([TopicPartition(*log)])
            self._consumer.incremental_assign([TopicPartition(*log, OFFSET_BEGINNING)])
        else:
            check_readable(log[0], error)
            self._cluster.outage.failed(error.str())
