"""Who is asking: by a token, or by the cookie that a browser got for one."""

import hashlib
import hmac
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta

from gridwarden.console.documents import Session, now
from gridwarden.events.console import User

SESSION_LASTS = timedelta(hours=14)
"""A twelve-hour shift and its handovers."""
_LOCAL = Session(name="local", role="operator", open=True)


def _digest(text: str) -> bytes:
    return hashlib.sha256(text.encode(errors="replace")).digest()


class Users:
    """A cookie is signed with its user's token.

    So every replica accepts it with no shared store, and a new token ends that user's sessions.
    """

    def __init__(self, users: Mapping[str, User]) -> None:
        self._users = users
        # The time that finding a digest takes says nothing of the token.
        self._names = {_digest(user.token.get_secret_value()): name for name, user in users.items()}

    def by_token(self, token: str) -> Session | None:
        if not self._users:
            return _LOCAL
        name = self._names.get(_digest(token))
        return Session(name=name, role=self._users[name].role) if name else None

    def by_cookie(self, cookie: str) -> Session | None:
        if not self._users:
            return _LOCAL
        try:
            encoded, until, _ = cookie.split(".")
            name, expires = bytes.fromhex(encoded).decode(), datetime.fromtimestamp(int(until), UTC)
            genuine = hmac.compare_digest(cookie.encode(), self.cookie(name, expires).encode())
        except (ValueError, KeyError, OverflowError, OSError):
            return None
        if not genuine or expires < now():
            return None
        return Session(name=name, role=self._users[name].role, expires=expires)

    def cookie(self, name: str, expires: datetime) -> str:
        claim = f"{name.encode().hex()}.{int(expires.timestamp())}"
        key = self._users[name].token.get_secret_value().encode()
        return f"{claim}.{hmac.new(key, claim.encode(), 'sha256').hexdigest()}"
