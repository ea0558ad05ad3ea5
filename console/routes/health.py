"""How the console and the pipeline are doing."""

from contextlib import suppress

from fastapi import HTTPException
from fastapi.responses import PlainTextResponse
from prometheus_client import generate_latest

from gridwarden.agents.learning.catalog import read_models
from gridwarden.console.documents import Pipeline, Readiness
from gridwarden.console.pipeline_metrics import PipelineMetrics
from gridwarden.console.routing import Services, router
from gridwarden.events.errors import UnreachableError

anyone, viewers = router(), router("viewer", "operator")
ROUTERS = anyone, viewers


@anyone.get("/healthz")
async def alive() -> dict[str, str]:
    """The process answers. Restarting it would not bring back Kafka or Redis."""
    return {"status": "ok"}


@anyone.get("/readyz")
async def ready(backend: Services) -> Readiness:
    """Kafka and Redis answered within the last ten seconds."""
    beat = backend.heartbeat()
    if away := [name for name, up in (("Kafka", beat.kafka), ("Redis", beat.redis)) if not up]:
        raise HTTPException(503, f"no answer from {' or '.join(away)}")
    return Readiness(kafka=beat.kafka, redis=beat.redis)


@viewers.get("/api/pipeline")
async def pipeline(backend: Services) -> Pipeline:
    """Every shard's counts, lag and latency. It answers while Kafka or Redis is away."""
    return Pipeline(**dict(backend.heartbeat()), status=backend.status)


@viewers.get("/metrics", response_class=PlainTextResponse)
async def metrics(backend: Services) -> PlainTextResponse:
    """For Prometheus. It answers while Kafka or Redis is away."""
    cards = []
    with suppress(UnreachableError):
        cards = await backend.read(read_models) if backend.status else []
    workers = PipelineMetrics(backend.heartbeat(), backend.status, cards)
    text = generate_latest(workers) + generate_latest(backend.traffic.registry)
    return PlainTextResponse(text, media_type="text/plain; version=0.0.4")
