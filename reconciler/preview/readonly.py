"""Access to a cluster for commands that only look: nothing can be written, and files can stand in for objects."""

import copy
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager
from contextvars import ContextVar
from typing import Any, NoReturn

from reconciler.api.settings import Settings
from reconciler.kube.cache.cache import Cache
from reconciler.kube.cache.reader import Reader
from reconciler.kube.client import Client
from reconciler.kube.connection import Connection
from reconciler.kube.errors import Forbidden, KubeError
from reconciler.kube.kinds import Kind, Object, ObjectKey
from reconciler.kube.selectors import Selector
from reconciler.runtime.metrics import Metrics
from reconciler.runtime.runtime import Runtime

Overlay = Mapping[tuple[str, ObjectKey], Object]
"""Objects to be read in place of the cluster's, by unversioned kind and key."""

_DENIED = ContextVar[list[Forbidden] | None]("denied", default=None)


@contextmanager
def denied_reads() -> Iterator[list[Forbidden]]:
    """Collects the reads that the server refuses within the block, whoever catches the error."""
    token = _DENIED.set(denied := list[Forbidden]())
    try:
        yield denied
    finally:
        _DENIED.reset(token)
        if (outer := _DENIED.get()) is not None:
            outer += denied


class WriteRefused(KubeError):
    def __init__(self, action: str) -> None:
        super().__init__(f"cannot {action}: this command only reads")


class _ReadOnlyConnection(Connection):
    async def request(
        self, action: str, method: str, path: str, query: Mapping[str, str] | None = None, *rest: Any, **options: Any
    ) -> bytes:
        # The server ignores dryRun in the query of a DELETE that has a body.
        if method != "GET" and (method == "DELETE" or (query or {}).get("dryRun") != "All"):
            raise WriteRefused(action)
        try:
            return await super().request(action, method, path, query, *rest, **options)
        except Forbidden as error:
            if method == "GET" and (denied := _DENIED.get()) is not None:
                denied.append(error)
            raise


def _refuse() -> NoReturn:
    raise WriteRefused("write")


@asynccontextmanager
async def read_only_runtime(settings: Settings, field_manager: str) -> AsyncIterator[Runtime]:
    """Its client sends only reads and dry runs, and its `check_leadership` always raises."""
    async with (
        _ReadOnlyConnection.open(settings.kubeconfig, settings.context, agent=field_manager) as connection,
        Cache.open(Client(connection, field_manager)) as cache,
    ):
        yield Runtime(settings, cache, Metrics(), _refuse, preview=True)


class DirectReader(Reader):
    """Asks the server each time. The operator's caches would need the right to watch every namespace."""

    def __init__(self, cache: Cache, namespace: str, overlay: Overlay) -> None:
        super().__init__(cache, lambda: None)
        self._namespace = namespace
        self._overlay = overlay
        self.used_overlay = False

    async def labelled(
        self, kind: Kind, shared: str, label: str, value: str, *, anywhere: bool, by_shard: bool = False
    ) -> list[Object]:
        return await self.client.list(kind, "" if anywhere else self._namespace, selector=f"{shared},{label}={value}")

    async def matching(self, kind: Kind, namespace: str, selector: str) -> Sequence[Object]:
        listed = await self.client.list(kind, namespace, selector=selector)
        found = {ObjectKey(each["metadata"].get("namespace", ""), each["metadata"]["name"]): each for each in listed}
        for (name, key), obj in self._overlay.items():
            if name == kind.name.unversioned and namespace in ("", key.namespace):
                matches = Selector.parse(selector).matches(obj["metadata"].get("labels") or {})
                self.used_overlay |= bool(found.pop(key, None)) or matches
                found |= {key: copy.deepcopy(obj)} if matches else {}
        return [found[key] for key in sorted(found)]

    async def get(self, kind: Kind, key: ObjectKey, *, status: bool = True) -> Object | None:
        if obj := self._overlay.get((kind.name.unversioned, key)):
            self.used_overlay = True
            return copy.deepcopy(obj)
        return await self.client.get(kind, key.name, key.namespace)
