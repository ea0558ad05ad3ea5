"""Samples from the processors that read their features by name."""

from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa

from gridwarden.agents.attributes import Lookup, Model, numbers, texts
from gridwarden.events.base import Event, from_microseconds
from gridwarden.events.learning import Declared, Sample

Scored = tuple[str, str, int, str | None]
"""An event's id, subject and time, and the episode that it raised or kept open."""

# No category is longer, and a record must stay small whatever an event's attributes hold.
_LONGEST_TEXT = 256


class Sampler:
    """Takes the features of the configured model, the serving one and those declared.

    That includes the ones which selection has dropped, as it may take them up again.
    """

    def __init__(self, name: str, configured: Model | None, declared: Declared | None) -> None:
        self._name, self._configured = name, configured
        self._declared = declared.attributes if declared else {}

    def samples(self, serving: Model, lookup: Lookup, events: Sequence[Scored]) -> list[Event]:
        wanted = {name: (serving, kind == "text") for name, kind in self._declared.items()}
        for model in filter(None, (self._configured, serving)):
            wanted |= {each.name: (model, each.nominal) for each in model.bundle.features}
        columns = []
        for name, (model, nominal) in wanted.items():
            column = model.column(name, lookup)
            if not nominal:
                column = numbers(column, len(events)).astype(np.float32)
            columns.append(texts(column, len(events)))
        return [
            Sample.model_construct(
                model=self._name,
                event_id=event_id,
                subject=subject,
                time=from_microseconds(time),
                attributes=_known(wanted, row),
                version=serving.version.version,
                episode=episode,
            )
            for (event_id, subject, time, episode), *row in zip(
                events, *map(pa.Array.to_pylist, columns), strict=True
            )
        ]


def _known(names: Iterable[str], row: Sequence[str | None]) -> dict[str, str]:
    pairs = zip(names, row, strict=True)
    return {name: text for name, text in pairs if text and len(text) <= _LONGEST_TEXT}
