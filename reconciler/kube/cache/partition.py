"""Caches that hold only the objects of this process's shards.

The API server cannot select by a hash, so each watch still carries every object, and the others' are dropped as they
arrive. In return no object is labelled for its shard, and moving a shard writes nothing but its Lease.

Guarantees: once `cover` has returned for a shard, the informer has that shard's objects as of the call or later, until
the shard is dropped. Covering one shard holds back no event of another.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

import anyio

from reconciler.kube.cache.informer import Informer
from reconciler.kube.cache.watch import list_items
from reconciler.kube.client import Client
from reconciler.kube.errors import KubeError
from reconciler.kube.items import Item, revision_of
from reconciler.kube.kinds import Kind, ObjectKey

DigestOf = Callable[[ObjectKey, str], str]
"""From an object's key and its value of the index label, to the digest of the owner that it is or belongs to."""


def by_label(key: ObjectKey, value: str) -> str:
    """For objects whose index label has their owner's digest."""
    return value


@dataclass
class Partition:
    count: int
    held: set[int] = field(default_factory=set)

    def shard_of(self, digest: str) -> int:
        """Replicas of different releases must agree on this. What is no digest belongs to no shard."""
        try:
            return int(digest[:8], 16) % self.count
        except ValueError:
            return -1


class PartitionedInformer(Informer):
    def __init__(
        self, client: Client, partition: Partition, digest_of: DigestOf, query: tuple[Kind, str, str, str]
    ) -> None:
        """`query` has the arguments of an `Informer`."""
        super().__init__(*query)
        self._client, self._partition, self._digest_of = client, partition, digest_of
        self._followed: set[int] = set()
        """The shards whose events are taken."""
        self._covered: set[int] = set()
        """Those of them that have been listed too."""
        self._listing: set[int] = set()
        self._adding: set[int] = set()
        """What the whole list under way is for, and what the list of gained shards is for. They can overlap in time."""
        self._added_at: dict[int, int] = {}
        """The revision at which each gained shard was listed. The watch may be behind that."""
        self._list_ended: anyio.Event | None = None
        self._lists, self._covering = 0, anyio.Lock()

    def keeps(self, item: Item) -> bool:
        return self._shard_of(item) in self._followed

    async def cover(self, shard: int) -> None:
        """As `ready`, for one shard. One list serves all the shards that the process has gained since the last."""
        await self.ready()
        while shard not in self._covered:
            if shard not in self._partition.held:
                raise KubeError(f"this process does not hold shard {shard}")
            async with self._covering:
                if self._list_ended:
                    await self._list_ended.wait()
                elif shard not in self._covered:
                    await self._add(self._partition.held - self._covered)

    def drop(self, shard: int) -> None:
        """Nobody is told, since the objects have not gone."""
        for shards in (self._followed, self._covered, self._listing, self._adding):
            shards.discard(shard)
        self._store.discard(lambda key, index: self._shard_at(key, index) == shard)

    def listing(self) -> None:
        self._followed |= self._partition.held
        self._listing, self._list_ended = {*self._followed}, self._list_ended or anyio.Event()
        super().listing()

    def listed(self, items: list[Item], resource_version: str) -> None:
        self._covered, self._lists = self._covered | self._listing, self._lists + 1
        self._added_at.clear()
        super().listed([*filter(self.keeps, items)], resource_version)
        self._end_list()

    def failed(self, error: KubeError) -> None:
        super().failed(error)
        self._end_list()

    def changed(self, item: Item, *, deleted: bool) -> None:
        shard = self._shard_of(item)
        # A list that is newer than this event, and did not have the object, shows that it has gone since.
        has_gone = self.revision(item.key) < item.revision <= self._added_at.get(shard, 0)
        # An object whose label now names another shard's owner has left, as far as this cache goes.
        super().changed(item, deleted=deleted or has_gone or shard not in self._followed)

    def written(self, item: Item) -> None:
        if self.keeps(item) or self.revision(item.key):
            self._announce(self._store.written(item, matches=self.keeps(item) and self._matches(item)))

    async def _add(self, shards: set[int]) -> None:
        def is_new(item: Item) -> bool:
            return self._shard_of(item) in shards

        self._followed |= shards
        self._adding, lists = {*shards}, self._lists
        with self._store.merging() as merge:
            items, position = await list_items(self._client, self.kind, self.namespace, self.selector, is_new)
            # A whole list that has ended meanwhile may be the newer, and has covered these shards.
            if lists != self._lists or self._list_ended:
                return
            revision, listed = revision_of(position), {each.key for each in items}

            def has_gone(key: ObjectKey, index: str) -> bool:
                is_missing = key not in listed and 0 < self.revision(key) <= revision
                return is_missing and self._shard_at(key, index) in self._adding

            self._store.discard(has_gone)
            self._covered |= self._adding
            self._added_at |= dict.fromkeys(self._adding, revision)
            for change in merge(each for each in items if self._shard_of(each) in self._adding):
                self._announce(change, initial=True)

    def _shard_of(self, item: Item) -> int:
        return self._shard_at(item.key, (item.metadata.labels or {}).get(self.index_label, ""))

    def _shard_at(self, key: ObjectKey, index: str) -> int:
        return self._partition.shard_of(self._digest_of(key, index))

    def _end_list(self) -> None:
        if ended := self._list_ended:
            self._list_ended = None
            ended.set()
