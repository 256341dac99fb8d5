"""A cache of every object of one kind that matches a label selector, indexed by one label."""

from collections.abc import Callable, Hashable
from functools import partial

import structlog

from reconciler.kube.cache.source import Source
from reconciler.kube.cache.store import Change, Store
from reconciler.kube.items import Item, decode, revision_of
from reconciler.kube.kinds import Kind, Object, ObjectKey
from reconciler.kube.selectors import Selector

Listener = Callable[[Change, bool], None]
"""Gets a change, and whether it is only the first list telling what was already there."""

log = structlog.get_logger()

BY_NAMESPACE = "metadata.namespace"
"""In place of an index label, which could have no such name."""
ANY = "*"


class Informer(Source):
    """Subscribers' topics are values of the index label, or `ANY`."""

    def __init__(self, kind: Kind, namespace: str, selector: str, index_label: str) -> None:
        super().__init__(kind, namespace)
        self._listeners: list[Listener] = []
        self.selector, self.index_label, self._parsed = selector, index_label, Selector.parse(selector)
        self._store = Store(partial(_index_of, index_label))

    def get(self, key: ObjectKey) -> Object | None:
        entry = self._store.get(key)
        return decode(entry.raw, self.kind) if entry else None

    def revision(self, key: ObjectKey) -> int:
        return entry.revision if (entry := self._store.get(key)) else 0

    def uids(self) -> dict[ObjectKey, str]:
        return {key: entry.uid for key in self._store.keys() if (entry := self._store.get(key))}  # noqa: SIM118

    async def cover(self, shard: int) -> None:
        """As `ready`. Only a partitioned informer has more to do."""
        await self.ready()

    def listen(self, listener: Listener, *, essential: bool = True) -> None:
        """Tell `listener` what is here and every later change. The informer then runs for as long as the cache."""
        self.essential |= essential
        self._listeners.append(listener)
        self.replay(listener)

    def replay(self, listener: Listener) -> None:
        """Tell `listener` what is here, as a first list would."""
        for key in self._store.keys():  # noqa: SIM118 - not a dict
            self._tell(listener, Change(key, None, self._store.get(key)), True)

    def indexed(self, value: str) -> list[Object]:
        entries = map(self._store.get, sorted(self._store.keys())) if value == ANY else self._store.indexed(value)
        return [decode(entry.raw, self.kind) for entry in entries if entry]

    def revisions(self, value: str) -> dict[ObjectKey, int] | None:
        """Of what `indexed` gives. None if that cannot be trusted."""
        return None if self.error else self._store.revisions(value)

    def listing(self) -> None:
        self._store.begin_list()

    def listed(self, items: list[Item], resource_version: str) -> None:
        initial = not self.synced
        for change in self._store.replace(items, revision_of(resource_version)):
            self._announce(change, initial)
        super().listed(items, resource_version)

    def changed(self, item: Item, *, deleted: bool) -> None:
        self._announce(self._store.event(item, deleted=deleted))

    def written(self, item: Item) -> None:
        self._announce(self._store.written(item, matches=self._matches(item)))

    def deleted(self, key: ObjectKey, uid: str) -> None:
        self._announce(self._store.deleted(key, uid))

    def _matches(self, item: Item) -> bool:
        return self._parsed.matches(item.metadata.labels or {})

    def _dropped(self, topic: Hashable) -> None:
        if not self._listeners:
            super()._dropped(topic)
        if self.lifetime.cancel_called:
            # An informer is part of a cycle, so its objects would otherwise wait for a full garbage collection.
            self._store = Store(lambda item: "")

    def _tell(self, listener: Listener, change: Change, initial: bool) -> None:
        try:
            listener(change, initial)
        except Exception:
            log.exception("a watch's callback failed", kind=str(self.kind.name), object=str(change.key))

    def _announce(self, change: Change | None, initial: bool = False) -> None:
        if change is None:
            return
        for listener in self._listeners:
            self._tell(listener, change, initial)
        # Whoever subscribed before the first list is waiting for it in `ready`.
        if not initial:
            for index in {ANY} | {entry.indexed_as for entry in (change.old, change.new) if entry}:
                self.subscribers.wake(index)


def _index_of(label: str, item: Item) -> str:
    return item.key.namespace if label == BY_NAMESPACE else (item.metadata.labels or {}).get(label, "")
