"""What the two kinds of cache share: a watch that runs while anyone subscribes, and knowing when to be trusted."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable

import anyio

from reconciler.kube.errors import Forbidden, KindNotServed, KubeError, Unauthorized
from reconciler.kube.items import Item
from reconciler.kube.kinds import Kind, ObjectKey
from reconciler.kube.subscribers import Subscribers


class Source(ABC):
    """A `watch.Sink`. Every method runs on the event loop, and none but `ready` waits."""

    def __init__(self, kind: Kind, namespace: str) -> None:
        self.kind = kind
        self.namespace = namespace
        self.subscribers = Subscribers(self._dropped)
        self.lifetime = anyio.CancelScope()
        self.error: KubeError | None = None
        """Why the contents cannot be trusted."""
        self.essential = False
        """Whether a controller itself, and not just some owner, depends on this."""
        self.outage: tuple[float, KubeError] | None = None
        """Since when the watch has been down, and the latest reason."""
        self.now: Callable[[], float] = anyio.current_time
        self.synced = False
        self._answered = anyio.Event()

    async def ready(self) -> None:
        """Wait for the first list to end. Raise if the contents are unknown, which is not the same as empty."""
        if not self._answered.is_set():
            await self._answered.wait()
        if self.error:
            raise self.error.with_traceback(None)

    def listing(self) -> None:  # noqa: B027 - optional
        pass

    def listed(self, items: list[Item], resource_version: str) -> None:
        self.synced = True
        self._answered.set()
        self.watching()

    def watching(self) -> None:
        self.outage = None
        if self.error:
            self.error = None
            self.subscribers.wake_all()

    def failed(self, error: KubeError) -> None:
        self.outage = (self.outage[0] if self.outage else self.now(), error)
        # A passing outage leaves the contents merely late, and every write carries a precondition. These errors last.
        if not self.synced or isinstance(error, Forbidden | Unauthorized | KindNotServed):
            first, self.error = self.error is None, error
            if first and self.synced:
                self.subscribers.wake_all()
        self._answered.set()

    @abstractmethod
    def revision(self, key: ObjectKey) -> int:
        """The revision at which the object is cached, or 0."""

    @abstractmethod
    def changed(self, item: Item, *, deleted: bool) -> None: ...

    @abstractmethod
    def written(self, item: Item) -> None:
        """We wrote this object, which is of this source's kind and within its namespace."""

    @abstractmethod
    def deleted(self, key: ObjectKey, uid: str) -> None:
        """We deleted this object."""

    def _dropped(self, topic: Hashable) -> None:
        if not self.subscribers.topics and not self.essential:
            self.lifetime.cancel()
