"""Every object in the cluster, kept current by a watch on every kind."""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import anyio
import msgspec

from reconciler.kube.cache.cache import Cache
from reconciler.kube.cache.informer import Informer
from reconciler.kube.cache.store import Change
from reconciler.kube.errors import KubeError
from reconciler.kube.items import decode
from reconciler.kube.kinds import Kind, KindName, Object

CRD = "CustomResourceDefinition.apiextensions.k8s.io"
LEASE = "Lease.coordination.k8s.io"

_AGGREGATED = {"Accept": "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"}
# Built-in kinds that change without the controller, or that only reflect other objects.
_UNWATCHED = {
    "Event",
    "Endpoints",
    "EndpointSlice",
    "IPAddress",
    "FlowSchema",
    "PriorityLevelConfiguration",
    "APIService",
}


class Key(NamedTuple):
    kind: str
    namespace: str
    name: str

    def __str__(self) -> str:
        kind = self.kind.partition(".")[0]
        return f"{kind} {self.namespace}/{self.name}" if self.namespace else f"{kind} {self.name}"


class ClusterObjects:
    def __init__(self, cache: Cache) -> None:
        self.objects: dict[Key, Object] = {}
        self.kinds: dict[str, Kind] = {}
        self.changed_at = anyio.current_time()
        self.last_change = ""
        self._cache = cache
        self._aliases: dict[str, str] = {}
        self._informers: dict[str, Informer] = {}
        self._kinds_changed = True

    def kind_named(self, word: str) -> Kind | None:
        """A kind by any name that kubectl would take for it."""
        return self.kinds.get(self._aliases.get(word.lower(), ""))

    async def follow_kinds(self) -> None:
        """Start watching kinds that have arrived. This costs nothing unless a CRD has changed."""
        if not self._kinds_changed:
            return
        served: dict[str, Kind] = {}
        for path in ("/api", "/apis"):
            body = await self._cache.client.connection.request("discover kinds", "GET", path, headers=_AGGREGATED)
            for kind, words in _watchable(msgspec.json.decode(body)):
                served.setdefault(kind.name.unversioned, kind)
                for word in words:
                    self._aliases.setdefault(word, kind.name.unversioned)
                    self._aliases.setdefault(f"{word}.{kind.name.group}", kind.name.unversioned)
        for name in [name for name, informer in self._informers.items() if name not in served or informer.error]:
            self._informers.pop(name).lifetime.cancel()
            self.objects = {key: obj for key, obj in self.objects.items() if key.kind != name}
        self.kinds = served
        for name in served.keys() - self._informers.keys():
            self._informers[name] = informer = self._cache.informer(served[name], "")
            informer.listen(partial(self._changed, served[name]))
        try:
            for informer in self._informers.values():
                await informer.ready()
        except KubeError:
            return
        # Discovery trails the CRDs by a moment.
        defined = {
            f"{obj['spec']['names']['kind']}.{obj['spec']['group']}"
            for key, obj in self.objects.items()
            if key.kind == CRD
        }
        self._kinds_changed = not defined <= served.keys()

    @property
    def is_complete(self) -> bool:
        return not self._kinds_changed

    def _changed(self, kind: Kind, change: Change, initial: bool) -> None:
        key = Key(kind.name.unversioned, *change.key)
        if change.new:
            self.objects[key] = decode(change.new.raw, kind)
        else:
            self.objects.pop(key, None)
        self._kinds_changed |= key.kind == CRD
        if key.kind != LEASE:
            self.changed_at, self.last_change = anyio.current_time(), f"{key} changed"


def _watchable(document: Any) -> Iterator[tuple[Kind, list[str]]]:
    """Each kind that can be watched, with the names that kubectl accepts for it. Preferred versions come first."""
    for group in document["items"]:
        name = group["metadata"].get("name", "")
        for version in group.get("versions") or ():
            for resource in version.get("resources") or ():
                kind = resource.get("responseKind", {}).get("kind", "")
                built_in = "." not in name or name.endswith(".k8s.io")
                if {"list", "watch"} <= set(resource["verbs"]) and not (built_in and kind in _UNWATCHED):
                    served = Kind(
                        KindName(name, version["version"], kind),
                        resource["resource"],
                        resource["scope"] == "Namespaced",
                    )
                    yield served, [kind.lower(), resource["resource"], *resource.get("shortNames", ())]
