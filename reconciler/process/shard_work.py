"""One controller's work on one shard. A process without `--shards` has all its owners in shard 0."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import anyio

from reconciler.loop.journal import Journal
from reconciler.process.tenure import TENURE, Tenure


@dataclass
class ShardWork:
    number: int = 0
    tenure: Tenure | None = None
    since: float = field(default_factory=anyio.current_time)
    recovered: dict[str, Journal] = field(default_factory=dict)
    """By UID: where the resources of someone else's kind of owner were found, until it has been reconciled."""
    is_open: bool = False
    """Whether its owners have been listed, and may be reconciled."""
    _reconciles: set[anyio.CancelScope] = field(default_factory=set)
    _is_idle: anyio.Event = field(default_factory=anyio.Event)

    @contextmanager
    def reconcile(self) -> Iterator[None]:
        TENURE.set(self.tenure or TENURE.get())
        with anyio.CancelScope() as scope:
            self._reconciles.add(scope)
            try:
                yield
            finally:
                self._reconciles.remove(scope)
                if not (self._reconciles or self.is_open):
                    self._is_idle.set()

    async def close(self, *, cancel: bool = False) -> None:
        """Start no further reconcile, and wait for those under way."""
        self.is_open = False
        for scope in self._reconciles if cancel else ():
            scope.cancel()
        while self._reconciles:
            self._is_idle = anyio.Event()
            await self._is_idle.wait()
