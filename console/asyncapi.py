"""An AsyncAPI document of the public topics, generated from their schemas."""

from importlib.metadata import version
from typing import Any

from pydantic import BaseModel

from gridwarden.console.schemas import ARROW, definitions, input_definitions, reference
from gridwarden.events.dispatch import Assessment
from gridwarden.events.incidents import Incident
from gridwarden.events.outputs import SOURCES, Alert, DeadLetter, Verdict
from gridwarden.streams.topics import STREAMS, Stream, Topics

_TEXT = {"type": "string"}
_CLOUD_EVENTS = {
    "type": "object",
    "properties": {
        f"ce_{name}": _TEXT for name in ("specversion", "id", "source", "type", "subject", "time")
    },
}


def _message(model: type[BaseModel], key: str | None) -> dict[str, Any]:
    message = {"name": model.__name__, "payload": reference(model)}
    if key:
        message["bindings"] = {"kafka": {"key": _TEXT | {"description": key}}}
    return message


def _inputs(stream: Stream) -> dict[str, Any]:
    message = _message(stream.model, stream.key and f"Its `{stream.key}`.")
    messages = {stream.model.__name__: message | {"summary": f"Up to {stream.max_bytes:,} bytes."}}
    if stream.example:
        messages[stream.model.__name__]["examples"] = [{"payload": stream.example}]
    if stream.takes_arrow:
        messages["Arrow"] = {
            "summary": f"Many {stream.name} as Arrow IPC, with a column for each field.",
            "contentType": ARROW,
            "payload": _TEXT | {"format": "binary"},
        }
    return messages


def asyncapi(prefix: str) -> dict[str, Any]:
    topics = Topics(prefix)
    outputs: dict[str, dict[type[BaseModel], str]] = {
        **{topics.alerts(source): {Alert: "Its `subject`."} for source in SOURCES},
        topics.incidents: {Incident: "Its `id`."},
        topics.verdicts: {Verdict: "Its `subject`.", Assessment: "Its `grid_id`."},
        topics.dead_letters: {DeadLetter: "The topic that it came from."},
    }
    messages: dict[str, dict[str, Any]] = {}
    for stream in STREAMS.values():
        messages.setdefault(topics.of(stream), {}).update(_inputs(stream))
    for topic, keys in outputs.items():
        messages[topic] = {
            model.__name__: _message(model, key) | {"headers": _CLOUD_EVENTS}
            for model, key in keys.items()
        }
    names = {topic: topic.removeprefix(f"{prefix}.") for topic in messages}
    published = {model: None for keys in outputs.values() for model in keys}
    return {
        "asyncapi": "3.0.0",
        "info": {
            "title": "Gridwarden's Kafka topics",
            "version": version("gridwarden"),
            "description": "Gridwarden sends each output at least once; drop repeats by `ce_id`.",
        },
        "defaultContentType": "application/json",
        "channels": {
            name: {"address": topic, "messages": messages[topic]} for topic, name in names.items()
        },
        "operations": {
            name: {
                "action": "send" if topic in outputs else "receive",
                "channel": {"$ref": f"#/channels/{name}"},
            }
            for topic, name in names.items()
        },
        "components": {"schemas": definitions(published, "serialization") | input_definitions()},
    }
