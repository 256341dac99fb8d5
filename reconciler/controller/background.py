"""What runs for an owner between its passes: attempts at tasks, timers and daemons.

All of it is in one task group that ends with the term, so it runs only in the leader. None of it holds a worker.
"""

import hashlib
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import NamedTuple

import anyio
import msgspec

from reconciler.kube.cache.reader import Reader
from reconciler.runtime.callback import Callback
from reconciler.runtime.owner import Owner, without_marks
from reconciler.runtime.passes import Pass, Runtime


def spec_digest(owner: Owner) -> str:
    """Not every kind has a generation. On someone else's kind, labels and annotations are how we are configured."""
    declared = {name: value for name, value in owner.object.items() if name not in ("metadata", "status")}
    if owner.serving.existing:
        declared["metadata"] = [without_marks(owner.object)["metadata"].get(name) for name in ("labels", "annotations")]
    return hashlib.sha256(msgspec.json.encode(declared, order="deterministic")).hexdigest()


class _Job(NamedTuple):
    name: str
    at_teardown: bool
    scope: anyio.CancelScope


class Background:
    def __init__(self) -> None:
        self._jobs: dict[str, set[_Job]] = {}
        """By the owner's UID."""

    @asynccontextmanager
    async def open(self, runtime: Runtime) -> AsyncIterator[None]:
        self._runtime = runtime
        async with anyio.create_task_group() as self._tasks:
            yield
            self._tasks.cancel_scope.cancel()

    def start(
        self,
        owner: Owner,
        work: Callable[[Pass], Awaitable[None]],
        name: str,
        function: Callback,
        *,
        at_teardown: bool = False,
    ) -> anyio.CancelScope:
        """`work` calls `function`. It gets a `Pass` of its own, whose reads share the caches and wake nobody."""
        job = _Job(name, at_teardown, anyio.CancelScope())

        async def run() -> None:
            reader = Reader(self._runtime.cache, lambda: None, owner.key.namespace)
            try:
                with job.scope:
                    await work(Pass(self._runtime, owner, reader, {}))
                # A thread cannot be cancelled, and teardown must not overtake it.
                await function.idle(owner.uid)
            finally:
                reader.close()
                self._jobs[owner.uid].remove(job)
                if not self._jobs[owner.uid]:
                    del self._jobs[owner.uid]

        self._jobs.setdefault(owner.uid, set()).add(job)
        self._tasks.start_soon(run)
        return job.scope

    def cancel(self, uid: str, *, for_teardown: bool = False) -> list[str]:
        """Returns the names of those that have yet to end. `for_teardown` spares the tasks that are part of it."""
        jobs = [each for each in self._jobs.get(uid, ()) if not (for_teardown and each.at_teardown)]
        for job in jobs:
            job.scope.cancel()
        return sorted({each.name for each in jobs})
