"""A cache of single objects by name, and of the matches of selectors, that belong to someone else.

One metadata-only watch per kind says when something that is followed changes, and it is fetched when next wanted.
Memory therefore grows with what is followed, not with the cluster's other ConfigMaps and Secrets.
"""

from collections.abc import Collection, Hashable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import anyio

from reconciler.kube.cache.source import Source
from reconciler.kube.cache.watch import list_items
from reconciler.kube.client import Client
from reconciler.kube.items import Item, changed_annotations, revision_of, version_of
from reconciler.kube.kinds import Kind, ObjectKey
from reconciler.kube.selectors import Selector
from reconciler.kube.subscribers import Wake


class Query(NamedTuple):
    """One object by its name or, with no name, every match in one namespace or in all."""

    namespace: str
    name: str = ""
    selector: str = ""


@dataclass(frozen=True, slots=True)
class Ignoring:
    """A subscriber that need not be woken for a change to these annotations alone."""

    wake: Wake
    annotations: frozenset[str]

    def __call__(self) -> None:
        self.wake()


@dataclass(slots=True, eq=False)
class _Followed:
    query: Query
    selector: Selector
    items: dict[ObjectKey, Item] = field(default_factory=dict)
    revision: int = 0
    """What `items` are as of."""
    index_keys: Collection[Hashable] = ()
    current: bool = False
    fetching: anyio.Lock = field(default_factory=lambda: anyio.Lock(fast_acquire=True))

    def matches(self, item: Item) -> bool:
        is_within = self.query.namespace in ("", item.key.namespace) and self.query.name in ("", item.key.name)
        return is_within and self.selector.matches(item.metadata.labels or {})


class References(Source):
    """Subscribers' topics are `Query`s. Subscribe before calling `get`."""

    def __init__(self, client: Client, kind: Kind, namespace: str, *, status: bool = True) -> None:
        """Without `status`, a change to an object's status alone is ignored."""
        super().__init__(kind, namespace)
        self._client, self._status = client, status
        self._followed: dict[Hashable, _Followed] = {}
        self._index: dict[Hashable, set[_Followed]] = {}
        self._during_fetch: dict[_Followed, list[tuple[Item, bool]]] = {}

    async def get(self, query: Query) -> list[Item]:
        # The watch has its position before the fetch, so no later change can be missed.
        await self.ready()
        if not (followed := self._followed.get(query)):
            followed = self._followed[query] = _Followed(query, Selector.parse(query.selector))
        async with followed.fetching:
            if not followed.current:
                await self._fetch(followed)
        return [followed.items[key] for key in sorted(followed.items)]

    def revision(self, key: ObjectKey) -> int:
        return max((each.items[key].revision for each in self._index.get(key, ()) if key in each.items), default=0)

    def listed(self, items: list[Item], resource_version: str) -> None:
        self._outdate(self._followed.values())
        super().listed(items, resource_version)

    def changed(self, item: Item, *, deleted: bool) -> None:
        for changes in self._during_fetch.values():
            changes.append((item, deleted))
        news = (each for each in self._near(item) if self._is_news(each, item, deleted))
        self._outdate(news, None if deleted else item)

    def written(self, item: Item) -> None:
        for changes in self._during_fetch.values():
            changes.append((item, False))
        # The answer to a request is the latest that there is, even if its revision is lower, as after a restore.
        self._outdate((each for each in self._near(item) if self._differs(each, item)), item)

    def deleted(self, key: ObjectKey, uid: str) -> None:
        self._outdate(self._index.get(key, ()))

    async def _fetch(self, followed: _Followed) -> None:
        namespace, name, selector = followed.query
        # Set first: a relist during the fetch then clears it again.
        followed.current, self._during_fetch[followed] = True, []
        try:
            if name:
                item = await self._client.get_item(self.kind, name, namespace)
                items, version = ([item], item.metadata.resource_version) if item else ([], "")
            else:
                items, version = await list_items(self._client, self.kind, namespace, selector)
        except BaseException:
            followed.current = False
            raise
        finally:
            changes = self._during_fetch.pop(followed)
        followed.items, followed.revision = {each.key: each for each in items}, revision_of(version)
        self._reindex(followed)
        # Only now is it known which objects these changes are to be compared with.
        if any(self._is_news(followed, *change) for change in changes):
            self._outdate([followed])

    def _reindex(self, followed: _Followed) -> None:
        """Index it by the objects that it has, and by what a newcomer must have: a name, a label, or a namespace."""
        for key in followed.index_keys:
            self._index[key].remove(followed)
            if not self._index[key]:
                del self._index[key]
        namespace, name, _ = followed.query
        labels = [[(namespace, r.key, v) for v in r.values or [None]] for r in followed.selector if r.operator == "in"]
        rarest = min(labels, key=lambda keys: len(self._index.get(keys[0], ())), default=[(namespace, name)])
        followed.index_keys = {*followed.items, *rarest} if self._followed.get(followed.query) is followed else ()
        for key in followed.index_keys:
            self._index.setdefault(key, set()).add(followed)

    def _near(self, item: Item) -> set[_Followed]:
        labels = item.metadata.labels or {}
        traits = [("",), *labels.items(), *((label, None) for label in labels)]
        keys = [item.key, *((scope, *trait) for scope in ("", item.key.namespace) for trait in traits)]
        return {each for key in keys for each in self._index.get(key, ()) if each not in self._during_fetch}

    def _is_news(self, followed: _Followed, item: Item, deleted: bool) -> bool:
        if deleted and item.key in followed.items:
            return True
        return not 0 < item.revision <= followed.revision and self._differs(followed, item)

    def _differs(self, followed: _Followed, item: Item) -> bool:
        if known := followed.items.get(item.key):
            return version_of(item, status=self._status) != version_of(known, status=self._status)
        return followed.matches(item)

    def _outdate(self, outdated: Iterable[_Followed], item: Item | None = None) -> None:
        """`item` is what an object has become, if that is the cause."""
        for followed in outdated:
            followed.current = False
            known = followed.items.get(item.key) if item and not self._status else None
            changed = changed_annotations(known, item) if known and item else None
            for wake in self.subscribers.of(followed.query):
                if not (changed and isinstance(wake, Ignoring) and changed <= wake.annotations):
                    wake()

    def _dropped(self, topic: Hashable) -> None:
        if followed := self._followed.pop(topic, None):
            self._reindex(followed)
        super()._dropped(topic)
