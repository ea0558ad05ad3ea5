"""Meters, regions, grids and current assessments, from what the workers keep."""

import asyncio
import json

from fastapi import HTTPException

from gridwarden.console.documents import Drawing, GridVersion, MappedRegion, Window
from gridwarden.console.drawing import draw, version_of
from gridwarden.console.routing import Services, router
from gridwarden.events.base import Identifier
from gridwarden.events.dispatch import Assessment
from gridwarden.streams.store import glimpses

viewers = router("viewer", "operator")
ROUTERS = (viewers,)
_LOOKS, _LOOK_SECONDS = 15, 0.2


@viewers.get("/api/meters/{meter_id:path}")
async def meter(meter_id: Identifier, backend: Services) -> Window:
    """Its latest eight readings, from its worker's memory. The first answer takes a moment."""
    for _ in range(_LOOKS if backend.heartbeat().workers else 0):
        if window := await backend.read(glimpses.ask, meter_id):
            return Window.model_validate_json(window)
        await asyncio.sleep(_LOOK_SECONDS)
    raise HTTPException(404, f"no worker has readings of a meter {meter_id!r}")


@viewers.get("/api/regions")
async def regions(backend: Services) -> list[MappedRegion]:
    """The map, with each region's risk of an outage."""
    places, risks = await backend.views("regions", "region"), await backend.views("regions", "risk")
    # Forecasts may come for regions that no map names.
    return [
        MappedRegion(
            name=name,
            risk=json.loads(risks.get(name, b"null")),
            **json.loads(places.get(name, b'{"neighbours": []}')),
        )
        for name in sorted(places.keys() | risks.keys())
    ]


@viewers.get("/api/grids")
async def grids(backend: Services) -> list[GridVersion]:
    states = await backend.views("dispatch", "grid-state")
    return [version_of(*grid) for grid in sorted(states.items())]


@viewers.get("/api/grids/{grid_id:path}")
async def grid(grid_id: Identifier, backend: Services) -> Drawing:
    views = f"grid-network:{grid_id}", f"grid-state:{grid_id}"
    network, state = await backend.view("dispatch", *views)
    if not (network and state):
        raise HTTPException(404, f"no grid {grid_id!r} has been loaded")
    return await asyncio.to_thread(draw, grid_id, network, state)


@viewers.get("/api/assessments")
async def assessments(backend: Services, grid_id: Identifier | None = None) -> list[Assessment]:
    """Of the commands and sheets that are still being watched, newest first."""
    views = await backend.views("dispatch", "assessment")
    current = map(Assessment.model_validate_json, views.values())
    wanted = [each for each in current if grid_id in (None, each.grid_id)]
    return sorted(wanted, key=lambda each: (each.time, each.id), reverse=True)
