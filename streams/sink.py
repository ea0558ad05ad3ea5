"""Outputs as Kafka messages, and a producer that waits for their receipts."""

import asyncio
from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa
from aiokafka import AIOKafkaProducer

from gridwarden.events.outputs import Alert, DeadLetter, Output, stable_id
from gridwarden.streams.partitioning import partitions_of
from gridwarden.streams.topics import Topics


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
    return Message(
        topics.alerts(output.source) if isinstance(output, Alert) else topics.verdicts,
        fields.get("subject") or fields["grid_id"],
        value,
        type(output).__name__.lower(),
        fields.get("id") or stable_id(value),
        fields["time"].isoformat(),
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


async def publish(producer: AIOKafkaProducer, messages: Sequence[Message]) -> None:
    """Return once every message is on all in-sync replicas."""
    by_log: dict[tuple[str, int], list[Message]] = {}
    for topic in {message.topic for message in messages}:
        own = [message for message in messages if message.topic == topic]
        count = len(await producer.partitions_for(topic))
        homes = partitions_of(pa.array([message.key for message in own]), count).tolist()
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
