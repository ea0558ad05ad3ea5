"""Publish events and follow alerts from Python."""

import base64
import math
import time
from collections import Counter, OrderedDict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from typing import Any, Self, TypeVar

import pyarrow as pa
from confluent_kafka import Consumer, KafkaError, KafkaException, Message, Producer, TopicPartition
from pydantic import TypeAdapter, ValidationError

from gridwarden.events.base import describe
from gridwarden.events.dispatch import Assessment
from gridwarden.events.errors import BrokerFullError, GridwardenError, InputError, UnreachableError
from gridwarden.events.incidents import Incident
from gridwarden.events.outputs import SOURCES, Alert, DeadLetter, Source, Verdict, stable_id
from gridwarden.streams.cluster import Cluster, librdkafka_options
from gridwarden.streams.codecs import arrow_records
from gridwarden.streams.outages import log
from gridwarden.streams.outgoing import Events, as_arrow, as_json, checked_tables, key_of
from gridwarden.streams.settings import load_settings
from gridwarden.streams.topics import STREAMS, Stream, Topics, stream_named

Followed = TypeVar("Followed")

# An Arrow record's header outweighs a few readings in JSON.
_LEAST_ROWS_FOR_ARROW = 64
_ROWS_AT_ONCE, _RECORDS_AT_ONCE = 16_384, 4_096
_MOCK_UNREAD_BYTES = 2 * 2**20
_REMEMBERED_IDS = 500_000
_ALERTS, _DEAD_LETTERS = TypeAdapter(Alert), TypeAdapter(DeadLetter)
_INCIDENTS = TypeAdapter(Incident)
_ANSWERS: TypeAdapter[Verdict | Assessment] = TypeAdapter(Verdict | Assessment)
_REFUSALS = KafkaError.TOPIC_AUTHORIZATION_FAILED, KafkaError.UNKNOWN_TOPIC_OR_PART


def check_readable(topic: str | None, error: KafkaError) -> None:
    """Raise unless it is an error that a consumer gets over by itself."""
    if error.fatal() or error.code() in _REFUSALS:
        raise GridwardenError(f"cannot read {topic}: {error.str()}")


class Client:
    """A connection to Gridwarden's topics. Keywords are settings, such as `prefix` or `timeout`.

    Examples
    --------
    >>> with Client("127.0.0.1:9092") as client:  # doctest: +SKIP
    ...     alerts = client.subscribe()
    ...     client.publish("readings", {"meter_id": "M-1", "time": "2027-01-02T08:00Z", "ua": 0})
    ...     print(next(alerts).kind)
    """

    def __init__(self, kafka: str | None = None, **settings: Any) -> None:
        self._settings = load_settings(kafka=kafka, **settings)
        self._topics = Topics(self._settings.prefix)
        self._cluster = Cluster(self._settings)
        self._producer = Producer(
            librdkafka_options(self._settings)
            | {
                "enable.idempotence": True,
                # Java's hash, which puts each meter in the partition of the shard that owns it.
                "partitioner": "murmur2_random",
                "linger.ms": 2,
                "message.timeout.ms": max(int(self._settings.timeout * 1000), 10),
            }
        )
        self._partitions: dict[str, int] = {}
        self._closed = False
        self._unread_bytes: Counter[tuple[str, int]] = Counter()
        self._ends: dict[tuple[str, int], int] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Also ends subscriptions, in whichever thread they are read."""
        self._closed = True

    def publish(self, stream: str, events: Events) -> int:
        """Send events, and return their number once Kafka has them all.

        They may be dicts, event models, an Arrow table or a data frame. If one is invalid, none
        is sent and InputError says which. Sending again after UnreachableError is safe.
        """
        target = stream_named(stream)
        return self._publish(target, checked_tables(target, events))

    def publish_checked(self, stream: str, table: pa.Table) -> int:
        """For Gridwarden's own readers, whose tables are valid and in their streams' schemas."""
        target = stream_named(stream)
        return self._publish(target, [(target, table)])

    def _publish(self, target: Stream, checked: list[tuple[Stream, pa.Table]]) -> int:
        topic, count = self._topics.of(target), sum(table.num_rows for _, table in checked)
        if target.takes_arrow and count >= _LEAST_ROWS_FOR_ARROW:
            ((_, table),) = checked
            partitions = self._ensure([topic], self._settings.timeout)[topic]
            for start in range(0, count, _ROWS_AT_ONCE):
                records = as_arrow(target, table.slice(start, _ROWS_AT_ONCE), partitions)
                self._send(topic, records, {arrow_records.KEYED: b""})
        else:
            encoded = [record for each in checked for record in as_json(*each)]
            self._ensure([topic], self._settings.timeout)
            for start in range(0, count, _RECORDS_AT_ONCE):
                self._send(topic, encoded[start : start + _RECORDS_AT_ONCE], {})
        return count

    def subscribe(
        self,
        *,
        from_start: bool = False,
        sources: Sequence[Source] = SOURCES,
        timeout: float | None = None,
    ) -> Iterator[Alert]:
        """Alerts from this call on, each once. It ends after `timeout` seconds without any."""
        if unknown := [source for source in sources if source not in SOURCES]:
            raise InputError(f"there is no source {unknown[0]!r}; there are {', '.join(SOURCES)}")
        return self._follow(_ALERTS, list(map(self._topics.alerts, sources)), from_start, timeout)

    def verdicts(
        self, *, from_start: bool = False, timeout: float | None = None
    ) -> Iterator[Verdict | Assessment]:
        """The answers to faults, forecasts, samples and commands, as `subscribe` gives alerts."""
        return self._follow(_ANSWERS, [self._topics.verdicts], from_start, timeout)

    def incidents(
        self, *, from_start: bool = False, timeout: float | None = None
    ) -> Iterator[Incident]:
        """Each revision of each incident, as `subscribe` gives alerts."""
        return self._follow(_INCIDENTS, [self._topics.incidents], from_start, timeout)

    def redrive(self, letter: DeadLetter) -> None:
        """Send a dead letter's record to its topic again, as it was."""
        payload = base64.b64decode(letter.payload)
        stream = next((s for s in STREAMS.values() if self._topics.of(s) == letter.topic), None)
        if stream is None:
            raise InputError(
                f"only records of the input topics can be sent again, not {letter.topic}'s"
            )
        if len(payload) < letter.size:
            raise InputError(
                "the dead letter holds only the start of its record; send the original"
            )
        self._ensure([letter.topic], self._settings.timeout)
        self._send(letter.topic, [(key_of(stream, payload), payload)], {})

    def dead_letters(
        self, *, from_start: bool = False, timeout: float | None = None
    ) -> Iterator[DeadLetter]:
        """The records that could not be used, as `subscribe` gives alerts."""
        return self._follow(_DEAD_LETTERS, [self._topics.dead_letters], from_start, timeout)

    def _ensure(self, topics: Sequence[str], patience: float) -> dict[str, int]:
        if wanted := dict.fromkeys(topics - self._partitions.keys(), self._settings.partitions):
            self._partitions |= self._cluster.ensure(wanted, patience)
        return {name: self._partitions[name] for name in topics}

    def _send(
        self, topic: str, records: Iterable[tuple[str, bytes]], headers: dict[str, Any]
    ) -> None:
        failures = []

        def delivered(error: KafkaError | None, message: Message) -> None:
            if error:
                failures.append(error.str())
            elif self._cluster.is_mock:
                log_name = topic, message.partition() or 0
                self._unread_bytes[log_name] += len(message) + 64
                self._ends[log_name] = (message.offset() or 0) + 1

        self._let_the_mock_drain()
        try:
            for key, value in records:
                self._producer.produce(topic, value, key, headers=headers, on_delivery=delivered)
        except KafkaException as error:
            failures.append(error.args[0].str())
        while self._producer.flush(3):
            self._cluster.outage.failed("no broker answers")
        if failures:
            raise UnreachableError(f"{self._cluster.outage.service} refused events: {failures[0]}")

    def _let_the_mock_drain(self) -> None:
        """The demo's broker drops what overflows a partition, so wait until a worker has it."""
        full = [name for name, size in self._unread_bytes.items() if size > _MOCK_UNREAD_BYTES]
        if not full:
            return
        deadline = time.monotonic() + self._settings.timeout
        asked = [TopicPartition(*name) for name in full]
        with closing(self._consumer()) as consumer:
            while any(
                read.offset < self._ends[read.topic, read.partition]
                for read in consumer.committed(asked, self._settings.timeout)
            ):
                if time.monotonic() > deadline:
                    raise BrokerFullError("the demo's broker is full, and no worker is reading it")
                time.sleep(0.05)
        for name in full:
            del self._unread_bytes[name]

    def _consumer(self) -> Consumer:
        """One that reads the workers' offsets but neither joins their group nor commits."""
        options = {
            "group.id": self._settings.prefix,
            "enable.auto.commit": False,
            "auto.offset.reset": "earliest",
            "fetch.wait.max.ms": 100,
            "error_cb": self._connection_failed,
        }
        return Consumer(librdkafka_options(self._settings) | options)

    def _connection_failed(self, error: KafkaError) -> None:
        if error.code() == KafkaError._ALL_BROKERS_DOWN:
            self._cluster.outage.failed("no broker answers")

    def _follow(
        self,
        model: TypeAdapter[Followed],
        topics: list[str],
        from_start: bool,
        timeout: float | None,
    ) -> Iterator[Followed]:
        patience = math.inf if timeout is None else self._settings.timeout
        # Settled now, not at the first fetch, so nothing published after this call is missed.
        starts = self._cluster.ends(self._ensure(topics, patience), patience, earliest=from_start)
        consumer = self._consumer()
        consumer.assign(starts)
        return self._each_once(model, consumer, math.inf if timeout is None else timeout)

    def _each_once(
        self, model: TypeAdapter[Followed], consumer: Consumer, timeout: float
    ) -> Iterator[Followed]:
        seen: OrderedDict[str, None] = OrderedDict()
        deadline = time.monotonic() + timeout
        with closing(consumer):
            while not self._closed and time.monotonic() < deadline:
                message = consumer.poll(0.1)
                if message is None:
                    continue
                if failure := message.error():
                    check_readable(message.topic(), failure)
                    continue
                self._cluster.outage.worked()
                try:
                    output = model.validate_json(message.value() or b"")
                except ValidationError as error:
                    log.warning(
                        "Skipped a foreign record on %s: %s", message.topic(), describe(error)
                    )
                    continue
                # An incident keeps its id through its revisions.
                identity = None if isinstance(output, Incident) else getattr(output, "id", None)
                identity = identity or stable_id(message.value())
                if identity not in seen:
                    seen[identity] = None
                    if len(seen) > _REMEMBERED_IDS:
                        seen.popitem(last=False)
                    yield output
                deadline = time.monotonic() + timeout
