"""Outputs as Kafka messages, and a producer that waits for their receipts."""

import asyncio
from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa
from aiokafka import AIOKafkaProducer

from gridwarden.events.base import Event
from gridwarden.events.incidents import Incident
from gridwarden.events.outputs import Alert, DeadLetter, Output, stable_id
from gridwarden.streams.outages import log
from gridwarden.streams.partitioning import partitions_of
from gridwarden.streams.topics import ALL_STREAMS, Topics

# A broker refuses more by default, and the outbox would never empty.
_MOST_BYTES = 950_000
_MOST_SUMMARY = 2_000


class Message(NamedTuple):
    topic: str
    key: str
    value: str
    """Plain JSON. The rest becomes CloudEvents headers."""
    kind: str
    id: str
    time: str


def to_message(topics: Topics, output: Output) -> Message:
    """One subject's outputs share a partition, and so keep their order."""
    value = output.model_dump_json()
    if isinstance(output, DeadLetter):
        return Message(topics.dead_letters, output.topic, value, "dead-letter", output.id, "")
    fields = vars(output)
    if "evidence" in fields and len(value.encode()) > _MOST_BYTES:
        summary = str(fields["evidence"].get("summary", ""))[:_MOST_SUMMARY]
        shortened = {"evidence": {"summary": summary, "cut_short": True}}
        value = output.model_copy(update=shortened).model_dump_json()
    if isinstance(output, Incident):
        time = fields["time"].isoformat()
        return Message(topics.incidents, output.id, value, "incident", stable_id(value), time)
    return Message(
        topics.alerts(output.source) if isinstance(output, Alert) else topics.verdicts,
        fields.get("subject") or fields["grid_id"],
        value,
        type(output).__name__.lower(),
        fields.get("id") or stable_id(value),
        fields["time"].isoformat(),
    )


def to_stream(topics: Topics, name: str, event: Event) -> Message:
    """An event for one of the service's own streams."""
    stream, value = ALL_STREAMS[name], event.model_dump_json(exclude_none=True)
    key = getattr(event, stream.key) if stream.key else name
    return Message(
        topics.of(stream), key, value, type(event).__name__.lower(), stable_id(value), ""
    )


def _headers(message: Message) -> list[tuple[str, bytes]]:
    headers = [
        ("content-type", b"application/json"),
        ("ce_specversion", b"1.0"),
        ("ce_id", message.id.encode()),
        ("ce_source", f"/{message.topic}".encode()),
        ("ce_type", f"gridwarden.{message.kind}".encode()),
        ("ce_subject", message.key.encode()),
    ]
    return [*headers, ("ce_time", message.time.encode())] if message.time else headers


def _fits(message: Message) -> bool:
    if 4 * len(message.value) <= _MOST_BYTES or len(message.value.encode()) <= _MOST_BYTES:
        return True
    log.error("Left out the %s %s, which is too large for Kafka.", message.kind, message.id)
    return False


async def publish(producer: AIOKafkaProducer, messages: Sequence[Message]) -> None:
    """Return once every message is on all in-sync replicas."""
    by_log: dict[tuple[str, int], list[Message]] = {}
    for topic in {message.topic for message in messages}:
        own = [message for message in messages if message.topic == topic and _fits(message)]
        count = len(await producer.partitions_for(topic))
        homes = partitions_of(
            pa.array([message.key for message in own], pa.string()), count
        ).tolist()
        for message, partition in zip(own, homes, strict=True):
            by_log.setdefault((topic, partition), []).append(message)
    await asyncio.gather(*(_send_in_order(producer, *log, own) for log, own in by_log.items()))


async def _send_in_order(
    producer: AIOKafkaProducer, topic: str, partition: int, messages: Sequence[Message]
) -> None:
    """Batches are much cheaper than `send`. Awaiting each keeps a failure from reordering them."""
    sent = 0
    while sent < len(messages):
        batch = producer.create_batch()
        while sent < len(messages) and batch.append(
            timestamp=None,
            key=messages[sent].key.encode(),
            value=messages[sent].value.encode(),
            headers=_headers(messages[sent]),
        ):
            sent += 1
        await (await producer.send_batch(batch, topic, partition=partition))
