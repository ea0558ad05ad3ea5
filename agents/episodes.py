"""Open episodes of the slow streams. Each ends by itself unless events keep it open."""

import heapq
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np
from pydantic import TypeAdapter

from gridwarden.events.base import from_microseconds, to_microseconds
from gridwarden.events.outputs import Alert, Source, State

Kept = TypeVar("Kept")


class Codec(Generic[Kept]):
    """State as JSON, in the array of bytes that a snapshot takes."""

    def __init__(self, kind: type[Kept]) -> None:
        self._adapter = TypeAdapter(kind)

    def dump(self, state: Kept) -> np.ndarray:
        return np.frombuffer(self._adapter.dump_json(state), np.uint8)

    def load(self, array: np.ndarray) -> Kept:
        return self._adapter.validate_json(array.tobytes())


@dataclass(slots=True)
class Episode:
    alert: Alert
    """The latest that was published."""
    last: int
    """The time of the latest event that kept it open."""
    due: int
    events: int = 1


_OPEN = Codec(dict[str, dict[str, Episode]])


class Episodes:
    """One source's episodes, by subject and kind. Their alerts are appended to `alerts`.

    `span` is how long an episode of unknown history stays open, and `lapse` says why one ended.
    """

    def __init__(self, source: Source, span: int, lapse: str) -> None:
        self._source, self._span, self._lapse = source, span, lapse
        self._open: dict[str, dict[str, Episode]] = {}
        self._deadlines: list[tuple[int, str, str]] = []
        self.alerts: list[Alert] = []

    def of(self, subject: str) -> Mapping[str, Episode]:
        return self._open.get(subject, {})

    def prolong(self, subject: str, kind: str, time: int, due: int) -> Episode | None:
        """The episode that an event at `time` belongs to, if one is open."""
        episode = self.of(subject).get(kind)
        if episode is None:
            return None
        if episode.due <= time:
            self.clear(episode, episode.due, self._lapse)
            return None
        episode.last, episode.due = max(episode.last, time), max(episode.due, due)
        episode.events += 1
        return episode

    def begin(self, subject: str, kind: str, time: int, due: int, **fields: Any) -> None:
        onset = from_microseconds(time)
        named = {"source": self._source, "subject": subject, "kind": kind, "state": "raised"}
        alert = Alert.of(time=onset, onset=onset, **named, **fields)
        self._add(Episode(alert, time, due))
        self.alerts.append(alert)

    def update(self, episode: Episode, **fields: Any) -> None:
        """An episode is updated at most once, since its alerts' ids follow from their states."""
        if episode.alert.state == "raised":
            self._step(episode, "updated", episode.last, fields)

    def clear(self, episode: Episode, time: int, summary: str) -> None:
        evidence = {"summary": summary, "events": episode.events}
        self._step(episode, "cleared", max(time, episode.last), {"evidence": evidence})
        kinds = self._open[episode.alert.subject]
        del kinds[episode.alert.kind]
        if not kinds:
            del self._open[episode.alert.subject]

    def expire(self, now: int) -> None:
        while self._deadlines and self._deadlines[0][0] <= now:
            due, subject, kind = heapq.heappop(self._deadlines)
            episode = self.of(subject).get(kind)
            if episode and episode.due == due:
                self.clear(episode, due, self._lapse)
            elif episode:
                heapq.heappush(self._deadlines, (episode.due, subject, kind))

    def withdraw(self, after: int, subject: str | None = None) -> None:
        """End what events from a clock that ran ahead began, which would else never lapse."""
        kinds = self._open.values() if subject is None else [self.of(subject)]
        for episode in [each for own in kinds for each in own.values() if each.last > after]:
            self.clear(episode, episode.last, "withdrawn: its time lay ahead of later events")

    def state(self) -> np.ndarray:
        return _OPEN.dump(self._open)

    def restore(self, state: np.ndarray) -> None:
        self._open = _OPEN.load(state)
        self._index()

    def reopen(self, alerts: Sequence[Alert]) -> None:
        known = {each.alert.episode: each for own in self._open.values() for each in own.values()}
        self._open, self._deadlines = {}, []
        for alert in alerts:
            if alert.source == self._source:
                time = to_microseconds(alert.time)
                episode = known.get(alert.episode) or Episode(alert, time, time + self._span)
                episode.alert = alert
                self._add(episode)

    def _add(self, episode: Episode) -> None:
        subject, kind = episode.alert.subject, episode.alert.kind
        self._open.setdefault(subject, {})[kind] = episode
        heapq.heappush(self._deadlines, (episode.due, subject, kind))
        # Episodes that were cleared early leave their deadlines behind.
        if len(self._deadlines) > 1000 + 200 * len(self._open):
            self._index()

    def _index(self) -> None:
        self._deadlines = sorted(
            (episode.due, subject, kind)
            for subject, own in self._open.items()
            for kind, episode in own.items()
        )

    def _step(self, episode: Episode, state: State, time: int, fields: dict[str, Any]) -> None:
        before = {name: value for name, value in episode.alert if name not in ("id", "episode")}
        episode.alert = Alert.of(
            **before | fields | {"state": state, "time": from_microseconds(time)}
        )
        self.alerts.append(episode.alert)
