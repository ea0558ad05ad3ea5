"""Labels whose events have not been seen. They travel by different topics, and may yet come."""

import base64
from collections import OrderedDict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from gridwarden.agents.episodes import Codec
from gridwarden.agents.learning.cases import names_of
from gridwarden.agents.timeline import SECOND
from gridwarden.events.columns import Rejection
from gridwarden.events.learning import Label, Sample
from gridwarden.events.outputs import DeadLetter, stable_id
from gridwarden.streams.codecs import origins

GRACE = 10 * SECOND
MOST_PARKED = 50_000
_NEVER = 2**62


class Parked(NamedTuple):
    label: Label
    letter: DeadLetter
    """What is published if its event never comes."""
    due: int


_PARKED = Codec(list[Parked])


class Parking:
    def __init__(self, keep: float) -> None:
        self._days = f"{keep / 86_400:g}"
        self._parked: OrderedDict[str, Parked] = OrderedDict()
        self._by_target: dict[str, list[str]] = {}

    def __len__(self) -> int:
        return len(self._parked)

    def park(self, label: Label, table: pa.Table, row: int) -> Iterator[DeadLetter]:
        """Yields the letters of those that must make room."""
        detail = f"no sample of {_named(label)} is kept: it was never scored or sampled, "
        detail += f"or is over {self._days} days old"
        rejection = Rejection(row, "unknown_event", detail)
        if origins.SENT in table.column_names:
            (letter,) = origins.dead_letters(table.slice(row, 1), [rejection])
            self._add(Parked(label, letter, table[origins.SENT][row].as_py() * 1000 + GRACE))
        else:
            self._add(Parked(label, _letter(label, rejection), _NEVER))
        while len(self._parked) > MOST_PARKED:
            yield self.remove(next(iter(self._parked))).letter

    def waiting_for(self, sample: Sample) -> list[Parked]:
        if not self._parked:
            return []
        targets = sample.event_id, sample.subject, *(names_of(sample.episode or ""))
        ids = dict.fromkeys(id for target in targets for id in self._by_target.get(target, ()))
        return [self._parked[id] for id in ids]

    def remove(self, letter_id: str) -> Parked:
        parked = self._parked.pop(letter_id)
        target = _target(parked.label)
        self._by_target[target].remove(letter_id)
        if not self._by_target[target]:
            del self._by_target[target]
        return parked

    def due(self) -> int | None:
        due = next((each.due for each in self._parked.values()), _NEVER)
        return None if due == _NEVER else due

    def overdue(self, now: int) -> list[DeadLetter]:
        ids = [id for id, each in self._parked.items() if each.due <= now]
        return [self.remove(id).letter for id in ids]

    def state(self) -> np.ndarray:
        return _PARKED.dump(list(self._parked.values()))

    def restore(self, state: np.ndarray) -> None:
        self._parked, self._by_target = OrderedDict(), {}
        for parked in _PARKED.load(state):
            self._add(parked)

    def _add(self, parked: Parked) -> None:
        if parked.letter.id not in self._parked:
            self._parked[parked.letter.id] = parked
            self._by_target.setdefault(_target(parked.label), []).append(parked.letter.id)


def _target(label: Label) -> str:
    return label.event_id or label.alert_id or label.meter_id or ""


def _named(label: Label) -> str:
    if label.event_id or label.alert_id:
        return f"the {'event' if label.event_id else 'alert'} {_target(label)!r}"
    return f"the meter {label.meter_id!r} in that time range"


def _letter(label: Label, rejection: Rejection) -> DeadLetter:
    """For a label that came from a file."""
    payload = label.model_dump_json(exclude_none=True).encode()
    return DeadLetter(
        id=stable_id(payload),
        topic="labels",
        partition=0,
        offset=0,
        row=None,
        reason=rejection.reason,
        detail=rejection.detail,
        size=len(payload),
        payload=base64.b64encode(payload).decode(),
    )
