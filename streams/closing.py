"""End tasks and clients that may not take the first hint.

aiokafka's background tasks, and Python 3.11's `wait_for` in redis-py, can swallow a cancellation.
A shard that waited for them would stay unserved, under a lease that its worker goes on renewing.
"""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

_PATIENCE_SECONDS = 1


def cancel_until_done(task: "asyncio.Future[Any]") -> None:
    if task.cancel():
        task.get_loop().call_later(_PATIENCE_SECONDS, cancel_until_done, task)


async def close_promptly(close: Callable[[], Awaitable[object]]) -> None:
    """Whatever goes wrong in closing must not hide the error that led to it."""
    closing = asyncio.ensure_future(close())
    closing.add_done_callback(lambda task: task.cancelled() or task.exception())
    closing.get_loop().call_later(_PATIENCE_SECONDS, cancel_until_done, closing)
    await asyncio.wait([closing], timeout=3 * _PATIENCE_SECONDS)
