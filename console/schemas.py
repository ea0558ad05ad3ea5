"""JSON Schemas of what travels, for the OpenAPI and AsyncAPI documents."""

from collections.abc import Iterable
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import JsonSchemaMode, models_json_schema

from gridwarden.events.base import Event
from gridwarden.events.columns import measurements
from gridwarden.streams.topics import STREAMS, TOPOLOGY, Stream

ARROW = "application/vnd.apache.arrow.stream"
_PLACE = "#/components/schemas/{model}"


def reference(model: type[BaseModel]) -> dict[str, Any]:
    return {"$ref": _PLACE.format(model=model.__name__)}


def schema_of(stream: Stream) -> dict[str, Any]:
    """Topology takes changes of every type."""
    if stream is not TOPOLOGY:
        return reference(stream.model)
    return {"anyOf": [reference(each.model) for each in STREAMS.values() if each.change_types]}


def definitions(models: Iterable[type[BaseModel]], mode: JsonSchemaMode) -> dict[str, Any]:
    models = list(models)
    found = models_json_schema([(model, mode) for model in models], ref_template=_PLACE)[1]["$defs"]
    for model in models:
        for name, mark in measurements(model).items() if issubclass(model, Event) else ():
            limits = f"{mark.low:g} to {mark.high:g} {mark.unit}".strip()
            found[model.__name__]["properties"][name]["description"] = f"Unknown outside {limits}."
    return found


def input_definitions() -> dict[str, Any]:
    return definitions((stream.model for stream in STREAMS.values()), "validation")
