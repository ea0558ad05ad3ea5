"""Routers that check the caller's role before they read a byte of the body."""

import asyncio
import codecs
from collections.abc import Callable, Coroutine
from typing import Annotated, Any, TypeVar

from fastapi import APIRouter, Depends, HTTPException, Request, Response
from fastapi.routing import APIRoute
from fastapi.security import APIKeyCookie, HTTPBearer
from pydantic_core import from_json
from starlette.datastructures import MutableHeaders
from starlette.types import Message

from gridwarden.console.backend import Backend
from gridwarden.console.documents import Problem, Session
from gridwarden.events.console import Role

Item = TypeVar("Item")
COOKIE = "gridwarden_session"
MOST_REQUEST_BYTES = 64 * 1024
BODY_SECONDS = 30
_SCHEMES = [
    Depends(HTTPBearer(scheme_name="token", auto_error=False)),
    Depends(APIKeyCookie(name=COOKIE, scheme_name="session", auto_error=False)),
]


async def _backend(request: Request) -> Backend:
    return request.app.state.backend


async def _caller(request: Request) -> Session:
    return request.state.caller


Services = Annotated[Backend, Depends(_backend)]
Caller = Annotated[Session, Depends(_caller)]


def unauthorized(detail: str) -> HTTPException:
    return HTTPException(401, detail, {"WWW-Authenticate": "Bearer"})


def found(item: Item | None, what: str) -> Item:
    if item is None:
        raise HTTPException(404, f"there is no such {what}, or it is no longer kept")
    return item


def _too_large(most: int) -> HTTPException:
    return HTTPException(413, f"the body may have {most:,} bytes")


def body_size(request: Request, most: int) -> int:
    """As declared. One that comes in chunks may be of any size up to the limit."""
    size = (
        most
        if "transfer-encoding" in request.headers
        else int(request.headers.get("content-length", 0))
    )
    if size > most:
        raise _too_large(most)
    return size


async def read_body(request: Request, most: int) -> bytes:
    body_size(request, most)
    if request.headers.get("content-encoding", "identity") != "identity":
        raise HTTPException(415, "send the body uncompressed")
    pieces, size = [], 0
    try:
        async with asyncio.timeout(BODY_SECONDS):
            async for piece in request.stream():
                if (size := size + len(piece)) > most:
                    raise _too_large(most)
                pieces.append(piece)
    except TimeoutError:
        raise HTTPException(408, f"the body must arrive within {BODY_SECONDS} s") from None
    return b"".join(pieces)


def _admit(request: Request, roles: tuple[Role, ...]) -> None:
    users = request.app.state.backend.users
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        caller = users.by_token(token.strip())
    else:
        caller = users.by_cookie(request.cookies.get(COOKIE, ""))
    if caller is None:
        raise unauthorized("sign in, or send a user's token as `Authorization: Bearer TOKEN`")
    request.state.caller = caller
    if caller.role not in roles:
        raise HTTPException(403, f"this needs the role {' or '.join(roles)}, not {caller.role}")


async def _as_json(request: Request) -> Request:
    """Whatever its type says, since `curl -d` calls everything a form."""
    body = (await read_body(request, MOST_REQUEST_BYTES)).removeprefix(codecs.BOM_UTF8)
    try:
        # FastAPI's parser lets through text that is not Unicode.
        from_json(body)
    except ValueError as error:
        raise HTTPException(422, f"the body is not JSON: {error}") from None
    MutableHeaders(raw=request.scope["headers"])["content-type"] = "application/json"

    async def receive() -> Message:
        return {"type": "http.request", "body": body}

    return Request(request.scope, receive)


def router(*roles: Role) -> APIRouter:
    """For these roles; without any, for everyone."""

    class Route(APIRoute):
        def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
            handle = super().get_route_handler()

            async def guarded(request: Request) -> Response:
                if roles:
                    _admit(request, roles)
                return await handle(await _as_json(request) if self.body_field else request)

            return guarded

    return APIRouter(
        route_class=Route,
        dependencies=_SCHEMES if roles else [],
        tags=[*roles] or ["anyone"],
        responses={
            "4XX": {"model": Problem, "description": "Refused. After 429, try again."},
            503: {"model": Problem, "description": "Kafka or Redis is away. Try again."},
        },
    )
