"""The console: the HTTP API, the web page and the metrics, as one ASGI application."""

import asyncio
import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib import import_module
from importlib.metadata import version
from pathlib import Path

from confluent_kafka import KafkaException
from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, JSONResponse
from fastapi.staticfiles import StaticFiles
from starlette.requests import ClientDisconnect

from gridwarden.console.backend import Backend
from gridwarden.console.bodies import events_in
from gridwarden.console.feed import Feed
from gridwarden.console.guard import Guard, log
from gridwarden.console.routes import (
    actions,
    contracts,
    health,
    history,
    models,
    plant,
    publishing,
    session,
)
from gridwarden.events.errors import BrokerFullError, GridwardenError, InputError
from gridwarden.streams.settings import Settings
from gridwarden.streams.topics import READINGS

STATIC = Path(__file__).with_name("static")
_MODULES = session, publishing, history, actions, plant, models, health, contracts
_MOST_DETAIL = 1000


async def _refuse(_: Request, error: Exception) -> JSONResponse:
    """FastAPI's own answer repeats the input, which may be a token."""
    if isinstance(error, RequestValidationError):
        faults = [f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors()]
        detail = "; ".join(faults).replace("Value error, ", "")
    else:
        detail = str(error)
    return JSONResponse({"detail": detail[:_MOST_DETAIL]}, 422)


async def _unavailable(_: Request, error: Exception) -> JSONResponse:
    status = 429 if isinstance(error, BrokerFullError) else 503
    return JSONResponse({"detail": str(error)}, status, {"Retry-After": "2"})


def _load_kernels() -> None:
    import_module("gridwarden.agents.dispatch.assessor")
    events_in(READINGS, json.dumps([READINGS.example]).encode())


async def _warm_up(backend: Backend) -> None:
    """Spare the first drawing, assessment and readings a few seconds, once they can be of use."""
    while not backend.heartbeat().workers:  # noqa: ASYNC110
        await asyncio.sleep(1)
    await asyncio.to_thread(_load_kernels)


def create_app(settings: Settings) -> FastAPI:
    backend = Backend(settings)
    feed = Feed(backend)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        await backend.look_at_redis()
        chores = backend.keep(backend.look_at_redis), backend.keep(backend.look_at_kafka)
        tasks = list(map(asyncio.create_task, (*chores, feed.watch(), _warm_up(backend))))
        yield
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        await backend.redis.aclose()
        log.info("The console has stopped.")

    app = FastAPI(
        title="Gridwarden",
        version=version("gridwarden"),
        summary="Publish a utility's telemetry, and read what is wrong and why.",
        description="An operation's tags are the roles that may use it.",
        lifespan=lifespan,
        openapi_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
        exception_handlers={
            RequestValidationError: _refuse,
            InputError: _refuse,
            ClientDisconnect: _refuse,
            GridwardenError: _unavailable,
            KafkaException: _unavailable,
        },
    )
    app.state.backend, app.state.feed = backend, feed
    app.add_middleware(Guard, open=not settings.console.users, traffic=backend.traffic)
    for module in _MODULES:
        for routes in module.ROUTERS:
            app.include_router(routes)

    @app.get("/", include_in_schema=False)
    async def page() -> FileResponse:
        return FileResponse(STATIC / "index.html")

    app.mount("/static", StaticFiles(directory=STATIC, check_dir=False))
    return app
