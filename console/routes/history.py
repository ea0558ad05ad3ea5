"""Alerts, incidents and dead letters: queries, exports and the live feed."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from typing import Annotated, Any

from fastapi import Header, Query, Request, Response

from gridwarden.console import export
from gridwarden.console.backend import Backend
from gridwarden.console.routing import Caller, Services, found, router
from gridwarden.console.streaming import Streamed
from gridwarden.events.base import Identifier
from gridwarden.events.incidents import Incident
from gridwarden.events.outputs import Alert, DeadLetter
from gridwarden.streams.store.history import (
    SHELVES,
    AlertQuery,
    DeadLetterQuery,
    IncidentQuery,
    Page,
    Shelf,
)

viewers = router("viewer", "operator")
ROUTERS = (viewers,)
_EXPORTED_AT_ONCE = 250
_SHELF = f"({'|'.join(SHELVES)})"
_POSITION = r"^[!-~]{0,100}$"


def _streamed(media_type: str) -> dict[str, Any]:
    content = {media_type: {"schema": {"type": "string"}}}
    return {"response_class": Response, "responses": {200: {"content": content}}}


@viewers.get("/api/alerts")
async def alerts(query: Annotated[AlertQuery, Query()], backend: Services) -> Page[Alert]:
    """Newest first. A page may be short and still have a `next`."""
    return await backend.ask(backend.history.alerts, query)


@viewers.get("/api/alerts/{alert_id}")
async def alert(alert_id: Identifier, backend: Services) -> Alert:
    return found(await backend.ask(backend.history.alert, alert_id), "alert")


@viewers.get("/api/incidents")
async def incidents(query: Annotated[IncidentQuery, Query()], backend: Services) -> Page[Incident]:
    return await backend.ask(backend.history.incidents, query)


@viewers.get("/api/incidents/{incident_id}")
async def incident(incident_id: Identifier, backend: Services) -> Incident:
    return found(await backend.ask(backend.history.incident, incident_id), "incident")


@viewers.get("/api/incidents/{incident_id}/alerts")
async def alerts_of_incident(
    incident_id: Identifier, query: Annotated[AlertQuery, Query()], backend: Services
) -> Page[Alert]:
    await incident(incident_id, backend)
    return await alerts(query.model_copy(update={"incident": incident_id}), backend)


@viewers.get("/api/incident-counts")
async def incident_counts(backend: Services) -> dict[str, dict[str, int]]:
    """By state, then by priority."""
    return await backend.ask(backend.history.incident_counts)


@viewers.get("/api/dead-letters")
async def dead_letters(
    query: Annotated[DeadLetterQuery, Query()], backend: Services
) -> Page[DeadLetter]:
    return await backend.ask(backend.history.dead_letters, query)


@viewers.get("/api/alerts.csv", **_streamed("text/csv"))
async def export_alerts(
    query: Annotated[AlertQuery, Query()], backend: Services, request: Request
) -> Response:
    """All that match, unless a `limit` is given."""
    return await _export(request, backend, backend.history.alerts, query, export.ALERT_COLUMNS)


@viewers.get("/api/incidents.csv", **_streamed("text/csv"))
async def export_incidents(
    query: Annotated[IncidentQuery, Query()], backend: Services, request: Request
) -> Response:
    """All that match, unless a `limit` is given."""
    columns = export.INCIDENT_COLUMNS
    return await _export(request, backend, backend.history.incidents, query, columns)


async def _export(
    request: Request,
    backend: Backend,
    read: Callable[[Any], Awaitable[Page]],
    query: AlertQuery | IncidentQuery,
    columns: Sequence[str],
) -> Response:
    """If Redis fails midway the connection is cut, so that half a file is not taken for whole."""
    left = query.limit if "limit" in request.query_params else float("inf")

    async def page_at(cursor: str | None) -> Page:
        wanted = {"cursor": cursor, "limit": min(left, _EXPORTED_AT_ONCE)}
        return await backend.ask(read, query.model_copy(update=wanted))

    async def pieces(page: Page) -> AsyncGenerator[bytes, None]:
        nonlocal left
        yield export.header(columns)
        while True:
            yield export.rows(columns, page.items)
            left -= len(page.items)
            if not (page.next and left):
                return
            page = await page_at(page.next)

    headers = {"content-type": "text/csv; charset=utf-8", "content-disposition": "attachment"}
    return Streamed(pieces(await page_at(query.cursor)), backend.exports, headers)


@viewers.get("/api/events", **_streamed("text/event-stream"))
async def events(
    request: Request,
    backend: Services,
    caller: Caller,
    kinds: Annotated[str, Query(pattern=f"^{_SHELF}(,{_SHELF})*$")] = "alert,incident",
    after: Annotated[str, Query(pattern=_POSITION, description="A page's `position`.")] = "",
    last_event_id: Annotated[str, Header(pattern=_POSITION)] = "",
) -> Response:
    """Server-sent events of these kinds, from now or from a position, with heartbeats.

    `reset` says that the history no longer reaches the position: query again, and read on.
    """
    feed = request.app.state.feed
    shelves = frozenset[Shelf](shelf for shelf in SHELVES if shelf in kinds.split(","))
    stream = feed.events(last_event_id or after or await feed.end(), shelves, caller.expires)
    headers = {"content-type": "text/event-stream", "x-accel-buffering": "no"}
    return Streamed(stream, backend.subscribers, headers)
