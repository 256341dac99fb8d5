"""Keeping the order of a teardown under foreground deletion, in which the garbage collector takes everything at once.

An object that must outlast others gets a second owner reference, to the anchor, which has no owner. The collector
spares an object that has a living owner, and only strips its other reference. The operator deletes it in its turn.

Guarantees: the anchor goes last, so a create that lands late is collected. One that has outlived its owner is deleted,
and takes its objects along unless that owner's witness shows `--cascade=orphan`.
Assumptions: the finalizer and the witness are there before the anchor, and stay until it has gone. Otherwise the
collector could strip an object's reference to a deleted owner, and then the anchor would free that object.
Caveats: a reference cannot cross namespaces, so a cluster-scoped owner has no anchor. Its adapters give such objects no
owner reference at all.
"""

from collections.abc import Callable
from contextlib import closing

from reconciler.kube.cache.partition import by_label
from reconciler.kube.cache.store import Change
from reconciler.kube.errors import Forbidden, KubeError
from reconciler.kube.items import decode
from reconciler.kube.kinds import Object, ObjectKey
from reconciler.loop.loop import Loop
from reconciler.loop.marker import KIND, LABEL, OWNER_NAME, Marker
from reconciler.loop.owner import Owner
from reconciler.loop.witness import Witness


class Anchor(Marker):
    prefix = "teardown-anchor"
    purpose = "Keeps the objects of {} from the garbage collector until their turn comes."
    is_unknown = False
    """Whether the lookup has failed, for another cause than a lack of rights."""

    @property
    def reference(self) -> Object | None:
        """None unless the anchor is this owner's, is there to stay, and can be found again."""
        metadata = self.found["metadata"] if self.found else {}
        if self.owner_uid != self._owner.uid or "deletionTimestamp" in metadata or not metadata.get("labels"):
            return None
        return {"apiVersion": "v1", "kind": KIND.name.kind, "name": self.key.name, "uid": metadata["uid"]}

    async def look(self) -> None:
        """A failure is not raised. The witness is in the same cache, and its reader reports the cause."""
        try:
            await self.read_cached()
            self.is_unknown = False
        except KubeError as error:
            self.is_unknown = not isinstance(error, Forbidden)

    async def create(self) -> None:
        """Or take over that of an earlier owner of this name. One that is being deleted has to go first."""
        if not self.reference and not self._is_terminating:
            await self._apply()

    async def remove(self, *, orphan: bool) -> None:
        """The objects that have no other owner go with it, unless `orphan`, or unless their owner had orphaned them."""
        if not self.found or self._is_terminating:
            return
        frees = orphan or await self._holds_orphans()
        await self.delete("Orphan" if frees else "Background")
        if frees:
            # It stays until the collector has freed its objects, and its going must then wake the owner.
            await self.look()
            self._reader.wrote(KIND, self.key, self.found)

    async def free_earlier_orphans(self) -> None:
        """What an earlier owner of this name has orphaned must not go with this one."""
        if self.found and self.owner_uid != self._owner.uid and await self._holds_orphans():
            await self.remove(orphan=True)

    @property
    def _is_terminating(self) -> bool:
        return self.found is not None and "deletionTimestamp" in self.found["metadata"]

    async def _holds_orphans(self) -> bool:
        return bool(await Witness(self._store, self._reader, self._owner).testify(self.owner_uid))


class StrayMarkers:
    """One controller's markers whose owners have gone: with no teardown, as orphans, or before a create had landed."""

    def __init__(self, loop: Loop, wake: Callable[[ObjectKey], None]) -> None:
        """`wake` is called for the owner of each marker that there is, that comes or that goes."""
        self._loop, self._wake, runtime = loop, wake, loop.runtime
        namespaces = runtime.settings.namespaces if loop.program.has_resources else ()
        self._informers = [runtime.cache.informer(KIND, each, LABEL, LABEL, by_label) for each in namespaces]
        for informer in self._informers:
            informer.listen(self._changed, essential=False)

    async def wake_owners(self, shard: int) -> None:
        """For a shard that has just been taken over."""
        for informer in self._informers:
            await informer.cover(shard)
            informer.replay(self._changed)

    async def sweep(self, key: ObjectKey) -> None:
        """For an owner that is not in the cache. It may be another shard's, or have been made again just now."""
        owner, store = self._owner_named(key), self._loop.store
        if not any(each.revision(sort.key_for(owner)) for each in self._informers for sort in (Anchor, Witness)):
            return
        with closing(store.reader(lambda: None, key.namespace)) as reader:
            # These are read first, so that a delete fails if a new owner takes them over meanwhile.
            anchor, witness = Anchor(store, reader, owner), Witness(store, reader, owner)
            await witness.read_cached()
            await anchor.read()
            if not await store.read(self._loop.kind, key):
                await (anchor.remove(orphan=False) if anchor.found else witness.delete())

    def _changed(self, change: Change, initial: bool) -> None:
        if entry := change.new or change.old:
            name = decode(entry.raw, KIND)["metadata"].get("annotations", {}).get(OWNER_NAME, "")
            owner = self._owner_named(self._loop.kind.key(change.key.namespace, name or "-"))
            # Other controllers' markers are in the same cache.
            if change.key in (Anchor.key_for(owner), Witness.key_for(owner)):
                self._wake(owner.key)

    def _owner_named(self, key: ObjectKey) -> Owner:
        return self._loop.owner({"metadata": {**key._asdict(), "uid": ""}})
