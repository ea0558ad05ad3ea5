"""Scored events with their features, while they wait for labels and after they have them."""

import heapq
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, fields
from itertools import chain, count
from typing import NamedTuple, get_args

import numpy as np
import pyarrow as pa

from gridwarden.events.learning import SERVICE
from gridwarden.events.outputs import State, stable_id

# What Python spends on a case and its entries in the indexes, and more on an episode's.
_CASE_BYTES, _EPISODE_BYTES = 820, 720
_MOST_CLAIMS = 16


class Claim(NamedTuple):
    """What one label says of one event. Without a class, it withdraws the earlier claims."""

    time: int
    by: str | None
    label: str | None
    target: str | None
    """The alert's episode or the meter's range, if the label named more than this event."""
    heard: int = 0
    """The course's count of labels when it came."""
    undone: bool = False


@dataclass(slots=True, eq=False)
class Case:
    event_id: str
    subject: str
    time: int
    values: bytes
    """Its row under the course's `Vocabulary`."""
    episode: str | None
    era: str | None
    weight: float
    presumed: str | None
    due: int
    """When it is presumed, or else dropped, unless a label has come."""
    spare: bool = False
    """Not needed as a presumed example, and so the first to make room."""
    claims: tuple[Claim, ...] = ()
    verdict: str | None = None
    """The serving model's, when the first label came."""
    chance: float = 0.0
    """The probability that this model gave the last class."""

    @property
    def truth(self) -> Claim | None:
        """The latest claim, where a person's outranks the service's own."""
        if len(self.claims) == 1:
            claim = self.claims[0]
        else:
            standing = (each for each in reversed(self.claims) if not each.undone)
            claim = max(standing, key=lambda c: (c.by != SERVICE, c.time), default=_NO_CLAIM)
        return None if claim.undone or claim.label is None else claim

    @property
    def label(self) -> str | None:
        return truth.label if (truth := self.truth) else None

    def claim(self, claim: Claim) -> bool:
        """Whether it is new. An undone claim is remembered, so that its repeat stays undone."""
        if any(each[:-2] == claim[:-2] for each in self.claims):
            return False
        self.claims = (*self.claims, claim)
        if len(self.claims) > _MOST_CLAIMS:
            truth = self.truth
            oldest = min((c for c in self.claims if c is not truth), key=lambda c: c.time)
            self.claims = tuple(each for each in self.claims if each is not oldest)
        return True

    @property
    def size(self) -> int:
        texts = len(self.event_id) + len(self.subject) + len(self.values)
        return _CASE_BYTES + texts + _EPISODE_BYTES * bool(self.episode)


_NO_CLAIM = Claim(0, None, None, None)
_TEXT, _WHOLE, _REAL, _FLAG = pa.string(), pa.int64(), pa.float64(), pa.bool_()
_CLAIM = pa.struct(zip(Claim._fields, (_WHOLE, _TEXT, _TEXT, _TEXT, _WHOLE, _FLAG), strict=True))
_SCHEMA = pa.schema(
    zip(
        (each.name for each in fields(Case)),
        (
            *(_TEXT, _TEXT, _WHOLE, pa.binary(), _TEXT, _TEXT, _REAL, _TEXT, _WHOLE, _FLAG),
            *(pa.list_(_CLAIM), _TEXT, _REAL),
        ),
        strict=True,
    )
)


def names_of(episode: str) -> list[str]:
    """The ids by which a label may name an episode: its own, and its alerts'."""
    return [episode, *(stable_id(episode, state) for state in get_args(State))]


class Cases:
    """`ledger` holds those that have had a label, in the order in which it came.

    The others wait, within `most_bytes`. Unalerted ones get half of that at most, and the newest
    of them are turned away rather than the oldest dropped, or none would live to be presumed.
    """

    def __init__(self, most_bytes: float, *, by_subject: bool) -> None:
        self.most_bytes, self._indexes_subjects = most_bytes, by_subject
        self.ledger: list[Case] = []
        self.evicted = 0
        self._alerted: OrderedDict[Case, None] = OrderedDict()
        self._unalerted: OrderedDict[Case, None] = OrderedDict()
        self._bytes = self._unalerted_bytes = 0
        self._deadlines: list[tuple[int, int, str, int, Case]] = []
        self._serial = count()
        self._by_event: dict[str, list[Case]] = {}
        self._by_alert: dict[str, list[Case]] = {}
        self._by_subject: dict[str, list[Case]] = {}

    @property
    def waiting(self) -> int:
        return len(self._alerted) + len(self._unalerted)

    def of_event(self, event_id: str) -> list[Case]:
        return self._by_event.get(event_id, [])

    def of_alert(self, alert_id: str) -> list[Case]:
        return self._by_alert.get(alert_id, [])

    def of_subject(self, subject: str, start: int, end: int) -> list[Case]:
        return [case for case in self._by_subject.get(subject, ()) if start <= case.time <= end]

    def add(self, case: Case) -> None:
        """Let it wait. Call `make_room` once any labels that came before it have been applied."""
        self._index(case)
        self._wait(case)

    def make_room(self) -> None:
        while self._unalerted_bytes > self.most_bytes / 2:
            oldest = next(iter(self._unalerted))
            self._evict(oldest if oldest.spare else next(reversed(self._unalerted)))
        while self._bytes > self.most_bytes:
            self._evict(next(iter(self._alerted)))

    def overdue(self, now: int) -> Iterator[Case]:
        """Each must be entered, postponed or dropped."""
        while self._deadlines and self._deadlines[0][0] <= now:
            *_, case = heapq.heappop(self._deadlines)
            if case in self._pool(case):
                yield case

    def postpone(self, case: Case, due: int) -> None:
        case.due, case.spare = due, True
        heapq.heappush(self._deadlines, self._deadline(case))

    def enter(self, case: Case) -> None:
        self._stop_waiting(case)
        self.ledger.append(case)

    def drop(self, case: Case) -> None:
        self._stop_waiting(case)
        self._forget(case)

    def let_go(self, oldest: int) -> None:
        for case in self.ledger[:oldest]:
            self._forget(case)
        del self.ledger[:oldest]

    def state(self) -> np.ndarray:
        cases = [*self.ledger, *self._alerted, *self._unalerted]
        columns = [[getattr(case, name) for case in cases] for name in _SCHEMA.names]
        sink, options = pa.BufferOutputStream(), pa.ipc.IpcWriteOptions(compression="zstd")
        with pa.ipc.new_stream(sink, _SCHEMA, options=options) as writer:
            writer.write_table(pa.table(columns, schema=_SCHEMA))
        return np.frombuffer(sink.getvalue(), np.uint8)

    def restore(self, state: np.ndarray) -> None:
        table = pa.ipc.open_stream(state.tobytes()).read_all()
        for row in zip(*table.to_pydict().values(), strict=True):
            case = Case(*row)
            case.claims = tuple(Claim(**each) for each in row[_SCHEMA.get_field_index("claims")])
            self._index(case)
            if case.claims:
                self.ledger.append(case)
            else:
                self._wait(case)

    def _pool(self, case: Case) -> dict[Case, None]:
        return self._unalerted if case.presumed else self._alerted

    def _wait(self, case: Case) -> None:
        self._pool(case)[case] = None
        self._weigh(case, case.size)
        heapq.heappush(self._deadlines, self._deadline(case))
        # Cases that were labelled or evicted leave their deadlines behind.
        if len(self._deadlines) > 64 + 1.25 * self.waiting:
            self._deadlines = sorted(map(self._deadline, chain(self._alerted, self._unalerted)))

    def _deadline(self, case: Case) -> tuple[int, int, str, int, Case]:
        return case.due, case.time, case.event_id, next(self._serial), case

    def _stop_waiting(self, case: Case) -> None:
        del self._pool(case)[case]
        self._weigh(case, -case.size)

    def _weigh(self, case: Case, size: int) -> None:
        self._bytes += size
        self._unalerted_bytes += size * bool(case.presumed)

    def _evict(self, case: Case) -> None:
        self.evicted += not case.spare
        self.drop(case)

    def _index(self, case: Case) -> None:
        self._by_event.setdefault(case.event_id, []).append(case)
        if self._indexes_subjects:
            self._by_subject.setdefault(case.subject, []).append(case)
        if case.episode:
            if case.episode not in self._by_alert:
                shared: list[Case] = []
                self._by_alert |= dict.fromkeys(names_of(case.episode), shared)
            self._by_alert[case.episode].append(case)

    def _forget(self, case: Case) -> None:
        _remove(case, self._by_event, case.event_id)
        if self._indexes_subjects:
            _remove(case, self._by_subject, case.subject)
        if case.episode and _remove(case, self._by_alert, case.episode):
            for name in names_of(case.episode)[1:]:
                del self._by_alert[name]


def _remove(case: Case, index: dict[str, list[Case]], key: str) -> bool:
    """Whether it was the key's last."""
    index[key].remove(case)
    if not index[key]:
        del index[key]
    return key not in index


def in_order(cases: Iterable[Case]) -> list[Case]:
    """The indexes' own order does not survive a snapshot."""
    return sorted(cases, key=lambda case: (case.time, case.event_id))
