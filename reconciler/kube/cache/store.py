"""The contents of one cache, merged from two sources: a watch, and the answers to our own writes.

Guarantees: once a write has been recorded, nothing older than it is returned, however late the watch is. An event that
only repeats what a write told us is not reported as a change.
Assumptions: the watch delivers in order, and resource versions of one kind are ordered integers.
Caveats: where they are not integers, own writes are not recorded and the watch alone decides. The answer to a delete
has no revision, so deleting an object that the store never had does not hide an earlier one of the same name.
"""

from collections.abc import Callable, Iterable, Iterator, KeysView
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, AnyStr, NamedTuple

import msgspec

from reconciler.kube.items import Item
from reconciler.kube.kinds import ObjectKey

# A watch that is this many removals behind has long since been cut off with a 410.
_MOST_TOMBSTONES = 10_000


class Entry(msgspec.Struct, frozen=True, gc=False):
    """An object's managedFields are a quarter of it and often the same as its neighbours', so they are kept apart."""

    rest: bytes
    managed_fields: bytes
    cut_at: int
    uid: str
    revision: int
    indexed_as: str

    @classmethod
    def of(cls, item: Item, indexed_as: str) -> "Entry":
        fields = _shared(bytes(item.metadata.managed_fields))
        before, found, after = item.raw.partition(fields) if fields else (item.raw, b"", b"")
        # They are not found if they were nested too deeply to be read whole.
        fields = fields if found else b""
        return cls(before + after, fields, len(before), item.metadata.uid, item.revision, _shared(indexed_as))

    @property
    def raw(self) -> bytes:
        return b"".join((self.rest[: self.cut_at], self.managed_fields, self.rest[self.cut_at :]))


@lru_cache(maxsize=256)
def _shared(value: AnyStr) -> AnyStr:
    """An equal value that was seen lately, so that one copy serves both."""
    return value


class Change(NamedTuple):
    key: ObjectKey
    old: Entry | None
    new: Entry | None


class Store:
    def __init__(self, index: Callable[[Item], str]) -> None:
        self._index_of = index
        self._entries: dict[ObjectKey, Entry] = {}
        self._by_index: dict[str, list[ObjectKey]] = {}
        self._watched_to = 0
        # For what we removed ourselves: the UIDs that are gone for good, and by key, the oldest revision worth showing.
        self._deleted: dict[str, None] = {}
        self._floors: dict[ObjectKey, int] = {}
        self._written_since_list: set[ObjectKey] | None = None
        self._removed_while_merging: dict[ObjectKey, int] | None = None

    def keys(self) -> KeysView[ObjectKey]:
        return self._entries.keys()

    def get(self, key: ObjectKey) -> Entry | None:
        return self._entries.get(key)

    def indexed(self, index: str) -> list[Entry]:
        return [self._entries[key] for key in sorted(self._by_index.get(index, ()))]

    def revisions(self, index: str) -> dict[ObjectKey, int]:
        """One that is no integer counts as the hash of the object."""
        entries = ((key, self._entries[key]) for key in self._by_index.get(index, ()))
        return {key: entry.revision or hash(entry.rest) for key, entry in entries}

    def begin_list(self) -> None:
        self._written_since_list = set()
        # The list will be newer than all of these or, after a restore of etcd, right to overrule them.
        self._deleted.clear()
        self._floors.clear()

    def replace(self, items: Iterable[Item], revision: int) -> list[Change]:
        """Take a complete list. Only writes made since `begin_list` can be newer than it."""
        newer = {
            key
            for key in self._written_since_list or ()
            if (entry := self._entries.get(key)) and entry.revision > revision
        }
        self._written_since_list, self._watched_to = None, revision
        listed = {item.key: item for item in items if not self._is_tombstoned(item)}
        changes = [self._set(key, None) for key in self._entries.keys() - listed.keys() - newer]
        for key, item in listed.items():
            old = self._entries.get(key)
            if key not in newer and not (old and old.revision and old.revision == item.revision):
                changes.append(self._set(key, item))
        return changes

    @contextmanager
    def merging(self) -> Iterator[Callable[[Iterable[Item]], list[Change]]]:
        """Open this before a list of further objects, whose events are taken already. It gives what adds them."""
        removed = self._removed_while_merging = {}

        def is_news(item: Item) -> bool:
            old = self._entries.get(item.key)
            is_newer = item.revision > old.revision if old else item.revision > removed.get(item.key, -1)
            return is_newer and not self._is_tombstoned(item)

        try:
            yield lambda items: [self._set(each.key, each) for each in items if is_news(each)]
        finally:
            self._removed_while_merging = None

    def discard(self, is_unwanted: Callable[[ObjectKey, str], bool]) -> None:
        """By key and index."""
        for key in [key for key, entry in self._entries.items() if is_unwanted(key, entry.indexed_as)]:
            self._set(key, None)

    def event(self, item: Item, *, deleted: bool) -> Change | None:
        """Take an event from the watch."""
        key, revision = item.key, item.revision
        self._watched_to = revision
        old = self._entries.get(key)
        if revision >= self._floors.get(key, 0):
            self._floors.pop(key, None)
        if deleted:
            if self._removed_while_merging is not None:
                self._removed_while_merging[key] = revision
            return self._set(key, None) if old and revision >= old.revision else None
        if self._is_tombstoned(item) or (old and revision and revision <= old.revision):
            return None
        return self._set(key, item)

    def written(self, item: Item, *, matches: bool) -> Change | None:
        """Take the answer to our own write or read. `matches` is whether it still belongs in this store."""
        key, revision = item.key, item.revision
        old = self._entries.get(key)
        if revision <= self._watched_to or (old and revision <= old.revision) or self._is_tombstoned(item):
            return None
        if not matches:
            _remember(self._floors, key, revision)
            return self._set(key, None) if old else None
        if self._written_since_list is not None:
            self._written_since_list.add(key)
        return self._set(key, item)

    def deleted(self, key: ObjectKey, uid: str) -> Change | None:
        """Record that we deleted this object."""
        # The watch cannot tell us when to forget it: leaving the selector is reported just as deletion is.
        _remember(self._deleted, uid, None)
        old = self._entries.get(key)
        if not old or old.uid != uid:
            return None
        _remember(self._floors, key, old.revision)
        return self._set(key, None)

    def _is_tombstoned(self, item: Item) -> bool:
        return item.metadata.uid in self._deleted or item.revision < self._floors.get(item.key, 0)

    def _set(self, key: ObjectKey, item: Item | None) -> Change:
        old, new = self._entries.pop(key, None), None
        if old and old.indexed_as:
            keys = self._by_index[old.indexed_as]
            keys.remove(key)
            if not keys:
                del self._by_index[old.indexed_as]
        if item:
            key = ObjectKey(_shared(key.namespace), key.name)
            new = self._entries[key] = Entry.of(item, self._index_of(item))
            if new.indexed_as:
                self._by_index.setdefault(new.indexed_as, []).append(key)
        return Change(key, old, new)


def _remember(tombstones: dict[Any, Any], key: object, value: object) -> None:
    tombstones.pop(key, None)
    tombstones[key] = value
    if len(tombstones) > _MOST_TOMBSTONES:
        del tombstones[next(iter(tombstones))]
