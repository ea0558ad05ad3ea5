"""What every request meets first: the checks against other sites, and the record of it."""

import logging
import time
from ipaddress import ip_address
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from gridwarden.console.metrics import Traffic

MOST_ADDRESS_BYTES = 4096
log = logging.getLogger("gridwarden.console")
_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "
        "font-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'self'; "
        "frame-ancestors 'none'"
    ),
    "x-frame-options": "DENY",
    "x-content-type-options": "nosniff",
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "same-origin",
}
_METHODS = {"GET", "HEAD", "POST", "DELETE"}


def _names_loopback(host: str) -> bool:
    try:
        name = urlsplit(f"//{host}").hostname or ""
        return name == "localhost" or ip_address(name).is_loopback
    except ValueError:
        return False


def _from_another_site(method: str, headers: Headers) -> bool:
    """Browsers say where a request comes from, and no page can make them lie. A link is fine."""
    if site := headers.get("sec-fetch-site"):
        link = method == "GET" and headers.get("sec-fetch-dest") == "document"
        return site not in ("same-origin", "none") and not link
    origin = headers.get("origin")
    return origin is not None and origin.partition("://")[2] != headers.get("host")


class Guard:
    """`open` says that there are no users, so that only the address keeps others out."""

    def __init__(self, app: ASGIApp, open: bool, traffic: Traffic) -> None:
        self._app, self._open, self._traffic = app, open, traffic

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        began, status = time.perf_counter(), None

        async def send_guarded(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                headers, status = MutableHeaders(scope=message), message["status"]
                headers.update(_HEADERS)
                headers["cache-control"] = "no-cache" if "etag" in headers else "no-store"
                self._record(scope, status, time.perf_counter() - began)
            await send(message)

        try:
            await (self._refusal(scope) or self._app)(scope, receive, send_guarded)
        except Exception:
            if status is not None:
                raise
            log.exception("A request failed.")
            failure = JSONResponse({"detail": "the console failed; its log says why"}, 500)
            await failure(scope, receive, send_guarded)

    def _refusal(self, scope: Scope) -> JSONResponse | None:
        headers, status = Headers(scope=scope), 403
        if len(scope["raw_path"]) + len(scope["query_string"]) > MOST_ADDRESS_BYTES:
            status, detail = 414, f"a path and its query may have {MOST_ADDRESS_BYTES:,} bytes"
        elif _from_another_site(scope["method"], headers):
            detail = "another site's page may not use the console"
        # Another name is DNS rebinding, or a proxy that opens the console to a network.
        elif self._open and (
            not _names_loopback(headers.get("host", ""))
            or any(name.startswith(("forwarded", "x-forwarded-", "x-real-ip")) for name in headers)
        ):
            detail = (
                "without users the console answers only to localhost, and not through a proxy; "
                "add them in the setting console.users"
            )
        else:
            return None
        return JSONResponse({"detail": detail}, status)

    def _record(self, scope: Scope, status: int, seconds: float) -> None:
        """By the route's pattern: an address as it was sent may hold anything, even a token."""
        route = getattr(scope.get("route"), "path", "other")
        method = scope["method"] if scope["method"] in _METHODS else "other"
        self._traffic.requests.labels(method, route, status).inc()
        self._traffic.seconds.labels(method, route).observe(seconds)
        if status in (401, 403):
            caller = scope.get("state", {}).get("caller")
            facts = {"user": caller and caller.name, "client": (scope["client"] or [None])[0]}
            log.warning("Refused %s %s with %d.", method, route, status, extra=facts)
