"""What runs for an owner between its passes: attempts at tasks, timers and daemons.

All of it is in one task group that ends with the term, so it runs only in the leader. None of it holds a worker.
"""

import hashlib
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

import anyio
import msgspec

from reconciler.kube.cache.reader import Reader
from reconciler.runtime.owner import Owner
from reconciler.runtime.passes import Pass, Runtime


def spec_digest(owner: Owner) -> str:
    """Not every kind has a generation, and on some an annotation moves it."""
    declared = {name: value for name, value in owner.object.items() if name not in ("metadata", "status")}
    return hashlib.sha256(msgspec.json.encode(declared, order="deterministic")).hexdigest()


class Background:
    def __init__(self) -> None:
        self._scopes: dict[str, set[anyio.CancelScope]] = {}

    @asynccontextmanager
    async def open(self, runtime: Runtime) -> AsyncIterator[None]:
        self._runtime = runtime
        async with anyio.create_task_group() as self._tasks:
            yield
            self._tasks.cancel_scope.cancel()

    def start(self, owner: Owner, work: Callable[[Pass], Awaitable[None]]) -> anyio.CancelScope:
        """`work` gets a `Pass` of its own, whose reads share the caches and wake nobody."""
        scope = anyio.CancelScope()

        async def run() -> None:
            reader = Reader(self._runtime.cache, lambda: None, owner.key.namespace)
            try:
                with scope:
                    await work(Pass(self._runtime, owner, reader, {}))
            finally:
                reader.close()
                self._scopes[owner.uid].remove(scope)
                if not self._scopes[owner.uid]:
                    del self._scopes[owner.uid]

        self._scopes.setdefault(owner.uid, set()).add(scope)
        self._tasks.start_soon(run)
        return scope

    def cancel(self, uid: str) -> None:
        for scope in self._scopes.get(uid, ()):
            scope.cancel()
