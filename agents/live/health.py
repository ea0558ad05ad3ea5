"""A worker's answers to probes, and the metrics of its process."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from gridwarden.events.errors import InputError
from gridwarden.streams.settings import Settings


@asynccontextmanager
async def answering_probes(
    settings: Settings, problems: Callable[[], list[str]]
) -> AsyncIterator[None]:
    """`/healthz` asks only that the event loop turns: a restart mends no outage of Kafka."""
    if settings.health is None:
        yield
        return
    from aiohttp import web
    from prometheus_client.aiohttp import make_aiohttp_handler

    async def answer(request: web.Request) -> web.Response:
        found = problems() if request.path == "/readyz" else []
        return web.json_response({"problems": found}, status=503 if found else 200)

    app = web.Application()
    app.add_routes([web.get(path, answer) for path in ("/healthz", "/readyz")])
    app.add_routes([web.get("/metrics", make_aiohttp_handler())])
    server = web.AppRunner(app, access_log=None)
    await server.setup()
    host, _, port = settings.health.rpartition(":")
    try:
        try:
            await web.TCPSite(server, host.strip("[]"), int(port)).start()
        except (OSError, OverflowError) as error:
            raise InputError(f"cannot answer probes at {settings.health}: {error}") from None
        yield
    finally:
        await server.cleanup()
