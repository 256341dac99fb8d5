"""What all the controllers of one process share."""

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace

from reconciler.api.settings import Settings
from reconciler.kube.cache.cache import Cache
from reconciler.kube.cache.store import Change
from reconciler.kube.client import Client
from reconciler.kube.connection import Connection
from reconciler.kube.items import decode
from reconciler.kube.kinds import Object
from reconciler.runtime.clock import Clock
from reconciler.runtime.metrics import Metrics


@dataclass(frozen=True)
class Runtime:
    """What all the controllers of one process share. An adapter gets it in `connect`."""

    settings: Settings
    """The flags that the process runs with."""
    cache: Cache
    metrics: Metrics
    """Adds Prometheus metrics to `/metrics`: call `counter`, `gauge` or `histogram` with a name, help and labels."""
    check_leadership: Callable[[], None]
    """Raises unless this process may still write. Call it just before each write to an outside service."""
    preview: bool = False
    """Whether this is a command that only reads, such as `plan`, and not the operator."""
    clock: Clock = field(default_factory=Clock)
    """The engine's clock."""
    is_slice_running: Callable[[str, str, str], Awaitable[bool | None]] | None = None
    """For the engine: whether a process leads for a namespace, selector and controller. None if that is unknown."""

    async def mirror(self, kind: str, changed: Callable[[Object, bool], None]) -> Callable[[], Awaitable[None]]:
        """Call `changed(obj, exists)` for each object of a kind, now and on every change, until the process ends.

        What this returns waits for the first list, and raises while the objects cannot be known.
        """
        served = await self.cache.client.kind(kind)

        def listener(change: Change, initial: bool) -> None:
            if entry := change.new or change.old:
                changed(decode(entry.raw, served), change.new is not None)

        informers = {self.cache.informer(served, namespace) for namespace in self.cache.namespace.split(",")}
        for informer in informers:
            informer.listen(listener)

        async def ready() -> None:
            for informer in informers:
                await informer.ready()

        return ready

    @asynccontextmanager
    async def in_cluster(self, kubeconfig: bytes, allowed_addresses: Sequence[str] = ()) -> AsyncIterator["Runtime"]:
        """Open a `Runtime` for another cluster. It has its own caches, and its writes have the same leadership check.

        The kubeconfig may be a tenant's, so one that names a file or a plugin raises `ConfigurationError`. One that
        leads to plain HTTP, or to a local address outside `allowed_addresses`, raises `AddressRefused`.
        """
        agent = self.client.field_manager
        async with Connection.open(kubeconfig, agent=agent, allowed_addresses=allowed_addresses) as connection:
            client = Client(connection, self.client.field_manager)
            client.before_write = self.check_leadership
            async with Cache.open(client) as cache:
                yield replace(self, cache=cache)

    @property
    def client(self) -> Client:
        """The operator's client for Kubernetes."""
        return self.cache.client
