"""The documents that describe the API and the topics."""

from typing import Any

from fastapi import Request

from gridwarden.console.asyncapi import asyncapi
from gridwarden.console.routing import Services, router
from gridwarden.console.schemas import input_definitions

users = router("viewer", "publisher", "operator")
ROUTERS = (users,)


@users.get("/openapi.json")
async def openapi(request: Request) -> dict[str, Any]:
    document = request.app.openapi()
    # The streams' routes read their own bodies, so FastAPI has not met those models.
    document["components"]["schemas"] |= input_definitions()
    return document


@users.get("/asyncapi.json")
async def topics(backend: Services) -> dict[str, Any]:
    return asyncapi(backend.settings.prefix)
