"""The process's shared caches. Each starts on first use and stops with its last subscriber."""

import contextvars
import math
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Coroutine, Hashable, Iterator
from contextlib import asynccontextmanager
from typing import Any, Self

import anyio
from anyio.abc import TaskGroup

from reconciler.kube.cache.by_name import ByName, Sleep
from reconciler.kube.cache.informer import Informer
from reconciler.kube.cache.partition import DigestOf, Partition, PartitionedInformer
from reconciler.kube.cache.references import References
from reconciler.kube.cache.source import Source
from reconciler.kube.cache.watch import Watch
from reconciler.kube.client import Client
from reconciler.kube.errors import KubeError, RevisionsWentBackwards
from reconciler.kube.items import Item
from reconciler.kube.kinds import Kind, ObjectKey

# How long a refusal to list or watch a kind is taken to stand.
_REFUSAL_SECONDS = 300.0


class Cache:
    """Subscribe to what `informer` or `references` returns before the next `await`, or it may stop meanwhile.

    The block that opened it ends with `RevisionsWentBackwards` if the server turns out to be behind the caches.
    """

    def __init__(
        self, client: Client, tasks: TaskGroup, namespace: str, now: Callable[[], float], sleep: Sleep
    ) -> None:
        self.client = client
        self.namespace = namespace
        """The namespaces that this process serves, separated by commas, or empty for all."""
        self.partition: Partition | None = None
        """Set, before the first informer starts, in a process that serves only some shards."""
        self._tasks, self._now, self._sleep = tasks, now, sleep
        self._refused_until: dict[tuple[Kind, str], float] = {}
        self._sources: defaultdict[str, dict[Hashable, Source]] = defaultdict(dict)

    @classmethod
    @asynccontextmanager
    async def open(
        cls,
        client: Client,
        namespace: str = "",
        now: Callable[[], float] = anyio.current_time,
        sleep: Sleep = anyio.sleep,
    ) -> AsyncIterator[Self]:
        async with anyio.create_task_group() as tasks:
            client.observer = cache = cls(client, tasks, namespace, now, sleep)
            tasks.start_soon(client.discovery.poll)
            try:
                yield cache
            finally:
                client.observer = None
                # An adapter may keep its runtime, and with it this cache, until it is next connected.
                cache._sources.clear()
                tasks.cancel_scope.cancel()

    def informer(
        self, kind: Kind, namespace: str, selector: str = "", index_label: str = "", digest_of: DigestOf | None = None
    ) -> Informer:
        """With `digest_of`, a process that has shards keeps only what is theirs."""
        query = (kind, namespace if kind.namespaced else "", selector, index_label)
        partition = self.partition if digest_of else None
        source = self._sources[kind.name.unversioned].get(key := (*query, bool(partition)))
        if not isinstance(source, Informer) or source.lifetime.cancel_called:
            part = PartitionedInformer(self.client, partition, digest_of, query) if partition and digest_of else None
            source = part or Informer(*query)
            keeps = part.keeps if part else None
            self._start(key, source, Watch(self.client, kind, source, source.namespace, selector, keeps=keeps))
        return source

    def shard_of(self, digest: str) -> int:
        return self.partition.shard_of(digest) if self.partition else 0

    def drop(self, shard: int) -> None:
        assert self.partition
        self.partition.held.discard(shard)
        for source in self.sources():
            if isinstance(source, PartitionedInformer):
                source.drop(shard)

    def references(self, kind: Kind, namespace: str, *, status: bool = True) -> References:
        key = (kind, namespace, status)
        source = self._sources[kind.name.unversioned].get(key)
        if not isinstance(source, References) or source.lifetime.cancel_called:
            source = References(self.client, kind, namespace, status=status)
            self._start(key, source, Watch(self.client, kind, source, namespace, changes_only=True))
        return source

    def by_name(self, kind: Kind, *, status: bool = True) -> ByName:
        source = self._sources[kind.name.unversioned].get(key := (kind, status))
        if not isinstance(source, ByName) or source.lifetime.cancel_called:
            source = ByName(self.client, kind, self._spawn, self._sleep, status=status)
            self._start(key, source, None)
        return source

    def is_refused(self, kind: Kind, namespace: str) -> bool:
        """Whether the server has lately refused a list or a watch of the kind there."""
        return self._now() < self._refused_until.get((kind, namespace), -math.inf)

    def refused(self, kind: Kind, namespace: str) -> None:
        self._refused_until = {key: until for key, until in self._refused_until.items() if self.is_refused(*key)}
        self._refused_until[kind, namespace] = self._now() + _REFUSAL_SECONDS

    def running(self, kind: Kind) -> list[Source]:
        """Those that have a watch of the kind."""
        sources = self._sources[kind.name.unversioned].values()
        return [each for each in sources if not each.lifetime.cancel_called and not isinstance(each, ByName)]

    def sources(self) -> Iterator[Source]:
        for sources in self._sources.values():
            yield from sources.values()

    def written(self, kind: Kind, item: Item) -> None:
        for source in self._covering(kind, item.key):
            # The same object at another version has another shape.
            if source.kind == kind:
                source.written(item)

    def deleted(self, kind: Kind, key: ObjectKey, uid: str) -> None:
        for source in self._covering(kind, key):
            source.deleted(key, uid)

    async def refresh(self, kind: Kind, key: ObjectKey, uid: str) -> Item | None:
        """Read one object from the server, and catch the caches up on it ahead of their watches."""
        cached = max((source.revision(key) for source in self._covering(kind, key)), default=0)
        item = await self.client.get_item(kind, key.name, key.namespace)
        if item and 0 < item.revision < cached:
            self._void(kind)
        if uid and (not item or item.metadata.uid != uid):
            self.deleted(kind, key, uid)
        if item:
            self.written(kind, item)
        return item

    def _void(self, kind: Kind) -> None:
        async def fail() -> None:
            raise RevisionsWentBackwards(f"the server's revisions of {kind.plural} went backwards")

        self._tasks.start_soon(fail)

    def _covering(self, kind: Kind, key: ObjectKey) -> list[Source]:
        sources = self._sources.get(kind.name.unversioned)
        return [source for source in sources.values() if source.namespace in ("", key.namespace)] if sources else []

    def _start(self, key: Hashable, source: Source, watch: Watch | None) -> None:
        sources = self._sources[source.kind.name.unversioned]
        sources[key], source.now = source, self._now
        # Any other kind only lists again: it may be an aggregated API, with revisions of its own, that a tenant chose.
        if watch:
            watch.went_backwards = lambda: self._void(source.kind) if source.essential else None

        async def run() -> None:
            try:
                with source.lifetime:
                    await (watch.run() if watch else anyio.sleep_forever())
            finally:
                # A thread can outlive its reconcile and the term. Left waiting, it would block its owner for ever.
                if watch:
                    source.failed(KubeError(f"the watch of {source.kind.plural} has stopped"))
            if sources.get(key) is source:
                del sources[key]

        self._spawn(run, f"watch {source.kind.name}")

    def _spawn(self, run: Callable[[], Coroutine[Any, Any, None]], name: str = "follow by name") -> None:
        # A watch serves every owner, so it must not inherit the context of the reconcile that happened to start it.
        contextvars.Context().run(lambda: self._tasks.start_soon(run, name=name))
