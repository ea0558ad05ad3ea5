"""Long answers: only so many at once, and none to a reader that has stopped."""

import asyncio
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing, suppress

from fastapi.responses import StreamingResponse
from starlette.types import Message, Receive, Scope, Send

from gridwarden.console.lanes import too_busy

STALL_SECONDS = 60


class Seats:
    def __init__(self, most: int, what: str) -> None:
        self.most, self.what, self.taken = most, what, 0


class Streamed(StreamingResponse):
    """The next piece is made only once the last has left, so a slow reader holds just one."""

    def __init__(
        self, pieces: AsyncGenerator[bytes, None], seats: Seats, headers: Mapping[str, str]
    ) -> None:
        super().__init__(pieces, headers=headers)
        self._pieces, self._seats = pieces, seats

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_in_time(message: Message) -> None:
            async with asyncio.timeout(STALL_SECONDS):
                await send(message)

        if self._seats.taken >= self._seats.most:
            raise too_busy(f"{self._seats.most} {self._seats.what} are open")
        self._seats.taken += 1
        try:
            with suppress(TimeoutError):
                async with aclosing(self._pieces):
                    await super().__call__(scope, receive, send_in_time)
        finally:
            self._seats.taken -= 1
