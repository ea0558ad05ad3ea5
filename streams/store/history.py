"""Alerts, incidents and dead letters as the console reads them: by query, and as a feed."""

import json
import time
from collections.abc import AsyncIterator, Callable, Collection, Sequence
from typing import Generic, NamedTuple, TypeVar

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field
from redis.asyncio import Redis

from gridwarden.events.base import Identifier, to_microseconds
from gridwarden.events.incidents import Incident, IncidentState, Level, circuit_of
from gridwarden.events.outputs import Alert, DeadLetter, Severity, Source, State
from gridwarden.streams.settings import Settings
from gridwarden.streams.store.history_shelves import (
    LAST_TIME,
    Bounds,
    Document,
    Shelves,
    place_of,
)
from gridwarden.streams.store.history_shelves import SHELVES as SHELVES
from gridwarden.streams.store.history_shelves import Shelf as Shelf

Item = TypeVar("Item", Alert, Incident, DeadLetter)
MOST_PER_PAGE = 1000
AT_ONCE = 250
"""Documents to a script, which keeps Redis from others for a few milliseconds."""
CAUGHT_UP, REACHED = "caught up", "reached"
"""Stored among the offsets. The second is the Kafka timestamp up to which all is stored."""
# Where no index serves every filter, a page ends after this many times its limit were looked at.
_MOST_SCANS = 5
_LONGEST_WAIT = 5
_BYTES_EACH: dict[Shelf, int] = {"alert": 2_000, "incident": 20_000, "dead_letter": 2_000}
_LEAST_BYTES = 16 * 2**20
_SHELF_OF: dict[type, Shelf] = {Alert: "alert", Incident: "incident", DeadLetter: "dead_letter"}


class Query(BaseModel):
    """Items match every filter that is given, and any of a filter's values."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    since: AwareDatetime | None = None
    until: AwareDatetime | None = Field(None, description="Exclusive.")
    limit: int = Field(100, ge=1, le=MOST_PER_PAGE)
    cursor: str | None = Field(None, pattern="^[0-9a-f]{40}$", description="A page's `next`.")


class AlertQuery(Query):
    source: list[Source] = []
    kind: list[Identifier] = []
    severity: list[Severity] = []
    state: list[State] = []
    subject: Identifier | None = None
    incident: Identifier | None = None


class IncidentQuery(Query):
    source: list[Source] = []
    kind: list[Identifier] = []
    level: list[Level] = Field([], description="That of its location.")
    priority: list[Severity] = []
    state: list[IncidentState] = []
    subject: Identifier | None = Field(None, description="The name of its location.")


class DeadLetterQuery(Query):
    topic: list[str] = []
    reason: list[Identifier] = []


class Page(BaseModel, Generic[Item]):
    items: list[Item]
    next: str | None = Field(description="The cursor of the next page; null after the last.")
    position: str = Field(description="Follow the feed from here to miss no later change.")


class Entry(NamedTuple):
    position: str
    shelf: Shelf
    json: str


class News(NamedTuple):
    entries: list[Entry]
    position: str
    """Where to go on from."""
    gap: bool
    """The feed no longer reaches back to the position asked for. Query again, and go on."""


def _class_of(item: Alert | Incident | DeadLetter) -> tuple[str, ...]:
    if isinstance(item, Alert):
        return item.source, item.kind, item.severity, item.state
    if isinstance(item, Incident):
        return item.source, item.kind, item.location.level, item.priority, item.state
    return item.topic, item.reason


def _fits(values: Sequence[str], filters: Sequence[Collection[str]]) -> bool:
    return all(value in own or not own for value, own in zip(values, filters, strict=True))


def document_of(item: Alert | Incident | DeadLetter, text: str, sent: int) -> Document:
    """Alerts are ordered by their time, incidents by onset, dead letters by when they were sent."""
    if isinstance(item, DeadLetter):
        return Document(item.id, text, [(_class_of(item), sent * 1000)], sent)
    onset = to_microseconds(item.onset)
    if isinstance(item, Incident):
        terms = [(_class_of(item), onset), ((item.location.name or "",), onset)]
        pinned = item.active or item.state == "shelved"
        return Document(item.id, text, terms, sent, item.revision, pinned)
    when = to_microseconds(item.time)
    circuit = item.source, item.kind, circuit_of(item.source, item.subject, item.evidence)
    terms = [(_class_of(item), when), ((item.subject,), when), (circuit, onset)]
    return Document(item.id, text, terms, sent)


def _belongs(alert: Alert, incident: Incident) -> bool:
    level, name = incident.location.level, incident.location.name
    return (
        (level != "meter" or alert.subject == name)
        and (level != "transformer" or alert.evidence.get("transformer") == name)
        and alert.source == incident.source
        and alert.kind in incident.kinds
        and incident.onset <= alert.onset <= incident.last_onset
        and circuit_of(alert.source, alert.subject, alert.evidence) in incident.circuits
    )


def _span(query: Query) -> tuple[int, int]:
    since = to_microseconds(query.since) if query.since else 0
    return since, to_microseconds(query.until) if query.until else LAST_TIME


class History:
    """Pages are newest first, and cost the same however much is stored."""

    def __init__(self, redis: Redis, settings: Settings) -> None:
        self.shelves, self._settings = Shelves(redis, settings.prefix), settings.incidents

    async def alerts(self, query: AlertQuery) -> Page[Alert]:
        filters = query.source, query.kind, query.severity, query.state
        since, until = span = _span(query)
        terms: list[tuple[str, ...]] | None = [(query.subject,)] if query.subject else None
        incident = await self.incident(query.incident) if query.incident else None
        if query.incident and not incident:
            terms = []
        elif incident and not terms:
            kinds = [kind for kind in incident.kinds if _fits([kind], [query.kind])]
            terms = [(incident.source, k, each) for k in kinds for each in incident.circuits]
            span = to_microseconds(incident.onset), to_microseconds(incident.last_onset) + 1

        def wanted(alert: Alert) -> bool:
            return (
                query.subject in (None, alert.subject)
                and since <= to_microseconds(alert.time) < until
                and (not incident or _belongs(alert, incident))
            )

        return await self._page(Alert, query, filters, terms, span, wanted)

    async def incidents(self, query: IncidentQuery) -> Page[Incident]:
        filters = query.source, query.kind, query.level, query.priority, query.state
        terms = [(query.subject,)] if query.subject else None
        return await self._page(
            Incident,
            query,
            filters,
            terms,
            _span(query),
            lambda incident: query.subject in (None, incident.location.name),
        )

    async def all_incidents(self, query: IncidentQuery) -> AsyncIterator[list[Incident]]:
        """Page after page."""
        while True:
            page = await self.incidents(query)
            yield page.items
            if not page.next:
                return
            query = query.model_copy(update={"cursor": page.next})

    async def has_all_incidents(self) -> bool:
        """False from a wipe until the incidents topic has been read again."""
        return CAUGHT_UP in await self._marks()

    async def reached(self) -> float | None:
        """In seconds since 1970, the time up to which it has all that was published."""
        return (await self._marks()).get(REACHED, 0) / 1000 or None

    async def dead_letters(self, query: DeadLetterQuery) -> Page[DeadLetter]:
        filters = query.topic, query.reason
        return await self._page(DeadLetter, query, filters, None, _span(query), lambda _: True)

    async def alert(self, alert_id: str) -> Alert | None:
        return await self._one(Alert, alert_id)

    async def incident(self, incident_id: str) -> Incident | None:
        return await self._one(Incident, incident_id)

    async def dead_letter(self, letter_id: str) -> DeadLetter | None:
        return await self._one(DeadLetter, letter_id)

    async def incident_counts(self) -> dict[str, dict[str, int]]:
        """By state, then by priority."""
        counts: dict[str, dict[str, int]] = {}
        for (*_, priority, state), count in (await self.shelves.classes("incident")).items():
            own = counts.setdefault(state, {})
            own[priority] = own.get(priority, 0) + count
        return counts

    async def sizes(self) -> dict[Shelf, int]:
        return {shelf: sum((await self.shelves.classes(shelf)).values()) for shelf in SHELVES}

    async def position(self) -> str:
        """The present end of the feed."""
        return (await self.shelves.head())["position"]

    async def follow(
        self, after: str, shelves: Collection[Shelf] = SHELVES, *, limit: int = 500, wait: float = 0
    ) -> News:
        """What came after a position, waiting up to `wait` seconds (at most five) for any.

        An incident that changed several times since comes once, as it is now.
        """
        start = int(after) if after.isascii() and after.isdigit() and len(after) < 18 else 0
        arrivals = []
        if start:
            wait = min(wait, _LONGEST_WAIT)
            arrivals = await self.shelves.arrivals(list(shelves), start, limit, wait)
        # Read second, so that it shows whatever was evicted meanwhile.
        head = await self.shelves.head()
        earliest = max(int(head.get(f"{shelf}:evicted", head["born"])) for shelf in shelves)
        if not earliest <= start <= int(head["position"]):
            return News([], head["position"], gap=True)
        entries = [Entry(str(position), shelf, text) for position, shelf, text in arrivals if text]
        return News(entries, str(arrivals[-1][0]) if arrivals else after, gap=False)

    async def add(self, items: Sequence[Alert | Incident | DeadLetter]) -> None:
        """Store items as if Kafka had just delivered them."""
        now = int(time.time() * 1000)
        for model, shelf in _SHELF_OF.items():
            own = [item for item in items if type(item) is model]
            for start in range(0, len(own), AT_ONCE):
                part = own[start : start + AT_ONCE]
                documents = [document_of(item, item.model_dump_json(), now) for item in part]
                await self.shelves.put(shelf, documents, self.bounds(shelf))

    def bounds(self, shelf: Shelf) -> Bounds:
        most: int = getattr(self._settings, f"kept_{shelf}s")
        oldest = time.time() - self._settings.kept_days * 86_400
        return Bounds(most, max(most * _BYTES_EACH[shelf], _LEAST_BYTES), int(oldest * 1000))

    async def _marks(self) -> dict[str, int]:
        return json.loads((await self.shelves.head()).get("offsets", "{}"))

    async def _one(self, model: type[Item], identity: str) -> Item | None:
        text = await self.shelves.get(_SHELF_OF[model], identity)
        return model.model_validate_json(text) if text else None

    async def _page(
        self,
        model: type[Item],
        query: Query,
        filters: Sequence[Collection[str]],
        terms: Sequence[Sequence[str]] | None,
        span: tuple[int, int],
        wanted: Callable[[Item], bool],
    ) -> Page[Item]:
        """Without `terms`, those of the classes that fit the filters."""
        shelf, position = _SHELF_OF[model], await self.position()
        if terms is None:
            terms = [each for each in await self.shelves.classes(shelf) if _fits(each, filters)]
        low, under = map(place_of, span)
        under = min(under, bytes.fromhex(query.cursor)) if query.cursor else under
        items: list[Item] = []
        for _ in range(_MOST_SCANS):
            found = await self.shelves.scan(shelf, terms, low, under, query.limit + 1)
            for place, value in found:
                if len(items) == query.limit:
                    return Page(items=items, next=under.hex(), position=position)
                item, under = model.model_validate_json(self.shelves.json_in(value)), place
                if _fits(_class_of(item), filters) and wanted(item):
                    items.append(item)
            if len(found) <= query.limit:
                return Page(items=items, next=None, position=position)
        return Page(items=items, next=under.hex(), position=position)
