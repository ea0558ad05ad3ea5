"""Signing in and out, for a browser."""

from fastapi import Request, Response

from gridwarden.console.documents import Session, SignIn, now
from gridwarden.console.guard import log
from gridwarden.console.routing import COOKIE, Caller, Services, router, unauthorized
from gridwarden.console.users import SESSION_LASTS

anyone, users = router(), router("viewer", "publisher", "operator")
ROUTERS = anyone, users


@users.get("/api/session")
async def who_am_i(caller: Caller) -> Session:
    return caller


@anyone.post("/api/session")
async def sign_in(given: SignIn, backend: Services, request: Request, answer: Response) -> Session:
    """Exchange a user's token for a cookie."""
    session = backend.users.by_token(given.token.strip())
    if session is None:
        raise unauthorized("no user has this token")
    if not session.open:
        session.expires = now() + SESSION_LASTS
        # Behind a proxy that ends TLS, only the browser knows that there is any.
        secure = request.url.scheme == "https" or request.headers.get("origin", "")[:6] == "https:"
        cookie = backend.users.cookie(session.name, session.expires)
        answer.set_cookie(COOKIE, cookie, secure=secure, httponly=True, samesite="strict")
        log.info("A user signed in.", extra={"user": session.name})
    return session


@anyone.delete("/api/session", status_code=204)
async def sign_out(answer: Response) -> None:
    answer.delete_cookie(COOKIE, httponly=True, samesite="strict")
