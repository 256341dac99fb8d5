"""A cache of single objects, by name, that belong to someone else.

One metadata-only watch per kind says when a followed object changes, and the object is fetched when next wanted. Memory
therefore grows with what is followed, not with the cluster's other ConfigMaps and Secrets.
"""

from collections.abc import Hashable
from dataclasses import dataclass, field

import anyio

from reconciler.kube.cache.source import Source
from reconciler.kube.client import Client
from reconciler.kube.items import Item, version_of
from reconciler.kube.kinds import Kind, ObjectKey


@dataclass(slots=True)
class _Followed:
    item: Item | None = None
    current: bool = False
    fetching: anyio.Lock = field(default_factory=lambda: anyio.Lock(fast_acquire=True))


class References(Source):
    """Subscribers' topics are `ObjectKey`s. Subscribe before calling `get`."""

    def __init__(self, client: Client, kind: Kind, namespace: str, *, status: bool = True) -> None:
        """Without `status`, a change to an object's status alone is passed over."""
        super().__init__(kind, namespace)
        self._client, self._status = client, status
        self._followed: dict[Hashable, _Followed] = {}

    async def get(self, key: ObjectKey) -> Item | None:
        # The watch has its position before the fetch, so no later change can be missed.
        await self.ready()
        followed = self._followed.get(key) or self._followed.setdefault(key, _Followed())
        async with followed.fetching:
            if not followed.current:
                # Set first: a change during the fetch then clears it again.
                followed.current = True
                try:
                    followed.item = await self._client.get_item(self.kind, key.name, key.namespace)
                except BaseException:
                    followed.current = False
                    raise
        return followed.item

    def revision(self, key: ObjectKey) -> int:
        followed = self._followed.get(key)
        return followed.item.revision if followed and followed.item else 0

    def listed(self, items: list[Item], resource_version: str) -> None:
        for key in self._followed:
            self._outdate(key)
        super().listed(items, resource_version)

    def changed(self, item: Item, *, deleted: bool) -> None:
        followed = self._followed.get(item.key)
        is_old = followed and followed.item and 0 < item.revision <= followed.item.revision
        if followed and (deleted or not (is_old or self._is_only_status(followed, item))):
            self._outdate(item.key)

    def written(self, item: Item) -> None:
        followed = self._followed.get(item.key)
        # The answer to a request is the latest that there is, even if its revision is lower, as after a restore.
        if followed and not ((followed.item and followed.item.raw == item.raw) or self._is_only_status(followed, item)):
            self._outdate(item.key)

    def deleted(self, key: ObjectKey, uid: str) -> None:
        if key in self._followed:
            self._outdate(key)

    def _is_only_status(self, followed: _Followed, item: Item) -> bool:
        # During a fetch, there is no knowing what the change is to be compared with.
        if self._status or followed.fetching.locked():
            return False
        return version_of(item, status=False) == version_of(followed.item, status=False)

    def _outdate(self, key: Hashable) -> None:
        self._followed[key].current = False
        self.subscribers.wake(key)

    def _dropped(self, topic: Hashable) -> None:
        self._followed.pop(topic, None)
        super()._dropped(topic)
