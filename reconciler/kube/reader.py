"""One owner's reads from the shared caches. Whatever a pass reads, a later change to it wakes the owner."""

from collections.abc import Hashable

from reconciler.kube.cache import Cache
from reconciler.kube.client import Client
from reconciler.kube.errors import KindNotServed
from reconciler.kube.kinds import Kind, KindName, Object, ObjectKey
from reconciler.kube.subscribers import Subscribers, Wake


class Reader:
    """Lives as long as its owner. One pass at a time uses it, so it needs no lock."""

    __slots__ = ("_cache", "_held", "_read", "_renewed", "wake")

    def __init__(self, cache: Cache, wake: Wake) -> None:
        self._cache = cache
        self.wake = wake
        # Dicts for sets, since an empty one is a third of the size, and there is a reader for every owner.
        self._held: dict[tuple[Subscribers, Hashable], None] = {}
        self._renewed: dict[tuple[Subscribers, Hashable], None] = {}
        self._read: dict[tuple[Kind, ObjectKey], tuple[str, str]] = {}
        """The UID and resource version at which this pass has read each single object."""

    @property
    def client(self) -> Client:
        """Uncached access. What is written through it shows in the caches at once."""
        return self._cache.client

    async def kind(self, name: KindName) -> Kind | None:
        """The served kind. If there is none, the owner is woken when it arrives."""
        discovery = self._cache.client.discovery
        kind = await discovery.find(name)
        if kind is None:
            self.subscribe(discovery.arrivals, name)
        return kind

    async def labelled(self, kind: Kind, shared: str, label: str, value: str, *, anywhere: bool) -> list[Object]:
        """Those objects with `label=value`, out of a cache of all with `shared`, which is another `label=value`.

        In a process that serves one namespace, only `anywhere` looks beyond it.
        """
        informer = self._cache.informer(kind, "" if anywhere else self._cache.namespace, shared, label)
        self.subscribe(informer.subscribers, value)
        await informer.ready()
        return informer.indexed(value)

    async def get(self, kind: Kind, key: ObjectKey) -> Object | None:
        references = self._cache.references(kind, key.namespace)
        self.subscribe(references.subscribers, key)
        try:
            obj = await references.get(key)
        except KindNotServed:
            if await self.kind(kind.name._replace(version="")):
                raise
            return None
        metadata = obj["metadata"] if obj else {}
        self._read[kind, key] = (metadata.get("uid", ""), metadata.get("resourceVersion", ""))
        return obj

    async def is_current(self) -> bool:
        """Whether the server still has what `get` has returned in this pass. If not, the caches catch up."""
        for (kind, key), (uid, version) in self._read.items():
            latest = await self._cache.refresh(kind, key, uid)
            if (latest.metadata.resource_version if latest else "") != version:
                return False
        return True

    async def refresh(self, kind: Kind, key: ObjectKey, uid: str = "") -> None:
        """Catch up on one object, which the caches have under `uid`, after a failed precondition."""
        await self._cache.refresh(kind, key, uid)

    def subscribe(self, subscribers: Subscribers, topic: Hashable) -> None:
        """Have `topic` wake the owner, until a whole pass goes by without this call."""
        subscription = (subscribers, topic)
        self._renewed[subscription] = None
        if subscription not in self._held:
            self._held[subscription] = None
            subscribers.add(topic, self.wake)

    def begin_pass(self) -> None:
        self._read = {}

    def release_unread(self) -> None:
        """Let go of what has not been read since the last call."""
        for subscribers, topic in self._held.keys() - self._renewed.keys():
            subscribers.remove(topic, self.wake)
        self._held, self._renewed, self._read = self._renewed, {}, {}

    def close(self) -> None:
        self._renewed.clear()
        self.release_unread()
