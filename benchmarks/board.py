"""Which objects of a kind are in a wanted state, from a watch that takes little CPU from what is being measured."""

import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

import anyio
import msgspec

from benchmarks.rig import PATIENCE
from reconciler import Client, KubeError, Object
from reconciler.kube.cache.watch import Watch
from reconciler.kube.items import Item
from reconciler.testing import Process


def is_ready(owner: Object) -> bool:
    status = owner.get("status", {})
    ready = any(each["type"] == "Ready" and each["status"] == "True" for each in status.get("conditions", ()))
    return ready and status.get("observedGeneration") == owner["metadata"]["generation"]


class Board:
    """A `watch.Sink`."""

    def __init__(self, is_wanted: Callable[[Object], bool]) -> None:
        self.done: dict[tuple[str, str], Object] = {}
        """The metadata of the objects that are in the wanted state, by namespace and name."""
        self._is_wanted = is_wanted
        self._news = anyio.Event()

    async def until(self, holds: Callable[[], bool], process: Process, patience: float = PATIENCE) -> float | None:
        """The `time.monotonic` at which it came to hold, or None if it did not in time."""
        with anyio.move_on_after(patience):
            while not holds():
                if process.returncode:
                    raise SystemExit(f"the process under test failed:\n{process.output()[-4000:]}")
                if self._news.is_set():
                    self._news = anyio.Event()
                with anyio.move_on_after(1):
                    await self._news.wait()
            return time.monotonic()
        return None

    async def seconds_until(self, holds: Callable[[], bool], process: Process, since: float) -> float:
        if (moment := await self.until(holds, process)) is None:
            raise SystemExit(f"no convergence in {PATIENCE} s:\n{process.output()[-4000:]}")
        return moment - since

    def has_served(self, edited: Object) -> bool:
        metadata = edited["metadata"]
        seen = self.done.get((metadata["namespace"], metadata["name"]))
        return seen is not None and seen["generation"] >= metadata["generation"]

    def listed(self, items: list[Item], resource_version: str) -> None:
        self.done.clear()
        for item in items:
            self.changed(item, deleted=False)

    def changed(self, item: Item, *, deleted: bool) -> None:
        obj = msgspec.json.decode(item.raw)
        if not deleted and self._is_wanted(obj):
            self.done[item.key] = obj["metadata"]
        else:
            self.done.pop(item.key, None)
        self._news.set()

    def listing(self) -> None: ...
    def watching(self) -> None: ...
    def failed(self, error: KubeError) -> None: ...


@asynccontextmanager
async def board(client: Client, kind: str, is_wanted: Callable[[Object], bool] = is_ready) -> AsyncIterator[Board]:
    sink = Board(is_wanted)
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(Watch(client, await client.kind(kind), sink).run)
        yield sink
        tasks.cancel_scope.cancel()
