"""How many requests are in flight. Each share, such as a namespace's owners, gets an equal part of the slots."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Hashable
from contextlib import asynccontextmanager
from contextvars import ContextVar

import anyio
import anyio.lowlevel

SHARE = ContextVar[Hashable]("share", default=None)
"""Whom the current task's requests count against, whatever objects they are for."""

_DIVIDED, _CEILING = 100, 500


class Slots:
    def __init__(self) -> None:
        self._limiters: dict[Hashable, anyio.CapacityLimiter] = {}
        self._users = Counter[Hashable]()
        self._sockets = asyncio.Semaphore(_CEILING)

    @asynccontextmanager
    async def one(self, *, for_write: bool) -> AsyncIterator[None]:
        """A share that arrives waits for none of the others, which shrink to their part as their requests end."""
        # Webhooks delay only writes, and other shares may be waiting for a read, as of discovery.
        share = SHARE.get(), for_write
        limiter = self._limiters.get(share) or self._limiters.setdefault(share, anyio.CapacityLimiter(1))
        limiter.total_tokens = max(1, _DIVIDED // len(self._limiters))
        self._users[share] += 1
        try:
            await _acquire(limiter)
            try:
                async with self._sockets:
                    yield
            finally:
                limiter.release()
        finally:
            self._users[share] -= 1
            if not self._users[share]:
                del self._users[share], self._limiters[share]


async def _acquire(limiter: anyio.CapacityLimiter) -> None:
    """`acquire` would go round the event loop even when a slot is free."""
    await anyio.lowlevel.checkpoint_if_cancelled()
    try:
        limiter.acquire_nowait()
    except anyio.WouldBlock:
        await limiter.acquire()
