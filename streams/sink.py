"""Outputs as Kafka messages, and a producer that waits for their receipts."""

import asyncio
from collections.abc import Iterable
from typing import NamedTuple

from aiokafka import AIOKafkaProducer

from gridwarden.events.outputs import Alert, DeadLetter, Verdict, stable_id
from gridwarden.streams.topics import Topics


class Message(NamedTuple):
    topic: str
    key: str
    value: str
    headers: dict[str, str]


def to_message(topics: Topics, output: Alert | Verdict | DeadLetter) -> Message:
    """A plain JSON body with CloudEvents headers. One subject's outputs share a partition."""
    if isinstance(output, DeadLetter):
        topic, kind, key, identity = topics.dead_letters, "dead-letter", output.topic, output.id
    elif isinstance(output, Alert):
        topic, kind, key, identity = (
            topics.alerts(output.source),
            "alert",
            output.subject,
            output.id,
        )
    else:
        topic, kind, key = topics.verdicts, "verdict", output.subject
        identity = stable_id(output.model.name, output.subject, output.event_id)
    headers = {
        "content-type": "application/json",
        "ce_specversion": "1.0",
        "ce_id": identity,
        "ce_source": f"/{topic}",
        "ce_type": f"gridwarden.{kind}",
        "ce_subject": key,
    }
    if not isinstance(output, DeadLetter):
        headers["ce_time"] = output.time.isoformat()
    return Message(topic, key, output.model_dump_json(), headers)


async def publish(producer: AIOKafkaProducer, messages: Iterable[Message]) -> None:
    """Return once every message is on all in-sync replicas; `send` alone only queues it."""
    receipts = [
        await producer.send(
            topic,
            value.encode(),
            key.encode(),
            headers=[(name, text.encode()) for name, text in headers.items()],
        )
        for topic, key, value, headers in messages
    ]
    await asyncio.gather(*receipts)
