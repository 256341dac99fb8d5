"""Every object in the cluster, kept current by a watch on every kind, and what has happened to them."""

from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import anyio
import msgspec

from reconciler.kube.cache.cache import Cache
from reconciler.kube.cache.informer import Informer
from reconciler.kube.cache.store import Change
from reconciler.kube.errors import ApiError, KubeError
from reconciler.kube.items import decode
from reconciler.kube.kinds import Kind, KindName, Object
from reconciler.loop.anchor import Anchor
from reconciler.loop.marker import OWNER_UID
from reconciler.testing.crash import history
from reconciler.testing.crash.state import Key, Normalizer

CRD = "CustomResourceDefinition.apiextensions.k8s.io"
LEASE = "Lease.coordination.k8s.io"

_DEFAULT_ACCOUNT = ("ServiceAccount", "default")
_STANDARD = {("ConfigMap", "kube-root-ca.crt"), ("ConfigMap", "garbage-collector-probe"), _DEFAULT_ACCOUNT}
# Built-in kinds that change without the controller, or that only reflect other objects.
_UNWATCHED = {"Event", "IPAddress", "FlowSchema", "PriorityLevelConfiguration"}
# Kinds that Kubernetes makes from other objects, and that a controller may make too.
_DERIVABLE = {"Pod", "ReplicaSet", "ControllerRevision", "Job", "Endpoints", "EndpointSlice", "APIService"}


def is_derived(key: Key, obj: Object) -> bool:
    """Whether Kubernetes made this object, as it makes Pods for a Deployment. Its fields are not compared."""
    kind, metadata = key.kind.partition(".")[0], obj["metadata"]
    if kind not in _DERIVABLE:
        return key.kind == LEASE or (key.kind, key.name) in _STANDARD
    if kind in ("Endpoints", "EndpointSlice", "APIService"):
        return all(each.get("manager", "").startswith("kube-") for each in metadata.get("managedFields", ()))
    controllers = {each["apiVersion"] for each in metadata.get("ownerReferences", ()) if each.get("controller")}
    return bool(controllers & ({"batch/v1"} if kind == "Job" else {"apps/v1", "batch/v1"}))


def is_put_back(key: Key, obj: Object) -> bool:
    """Whether a reset undoes changes to it. Kubernetes makes a default ServiceAccount, but leaves it as it is then."""
    return not is_derived(key, obj) or (key.kind, key.name) == _DEFAULT_ACCOUNT


def _defines(crd: Object) -> str:
    return f"{crd['spec']['names']['kind']}.{crd['spec']['group']}"


class ClusterObjects:
    def __init__(self, cache: Cache, ignoring: Normalizer) -> None:
        self.objects: dict[Key, Object] = {}
        self.kinds: dict[str, Kind] = {}
        self.events: list[history.Event] = []
        """For the run in progress to take."""
        self.changed_at = anyio.current_time()
        """Not counting changes to times and ignored fields, which a controller at rest may go on making."""
        self.last_change = ""
        self._cache, self._ignoring = cache, ignoring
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
        stored_as = {
            _defines(crd): next(each["name"] for each in crd["spec"]["versions"] if each["storage"])
            for crd in self.converting()
        }
        async for kind, words in self._watchable():
            # The storage version can be read while the controller, and with it any conversion webhook, is down.
            if kind.name.unversioned not in served or kind.name.version == stored_as.get(kind.name.unversioned):
                served[kind.name.unversioned] = kind
            for word in words:
                self._aliases.setdefault(word, kind.name.unversioned)
                self._aliases.setdefault(f"{word}.{kind.name.group}", kind.name.unversioned)
        for name in [name for name, each in self._informers.items() if each.kind != served.get(name) or each.error]:
            self._informers.pop(name).lifetime.cancel()
            self.objects = {key: obj for key, obj in self.objects.items() if key.kind != name}
        self.kinds = served
        for name in served.keys() - self._informers.keys():
            self._informers[name] = informer = self._cache.informer(served[name], "")
            informer.listen(partial(self._changed, served[name]))
        try:
            for name in self._informers.keys() - stored_as.keys():
                await self._informers[name].ready()
        except KubeError:
            return
        # Discovery trails the CRDs by a moment.
        defined = {_defines(obj) for key, obj in self.objects.items() if key.kind == CRD}
        self._kinds_changed = not defined <= served.keys()

    def converting(self) -> list[Object]:
        """The CRDs that have a conversion webhook."""
        crds = (obj for key, obj in self.objects.items() if key.kind == CRD)
        return [each for each in crds if each["spec"].get("conversion", {}).get("strategy") == "Webhook"]

    @property
    def is_complete(self) -> bool:
        return not self._kinds_changed

    def _changed(self, kind: Kind, change: Change, initial: bool) -> None:
        key = Key(kind.name.unversioned, *change.key)
        old, new = self.objects.pop(key, None), decode(change.new.raw, kind) if change.new else None
        if new:
            self.objects[key] = new
        self._kinds_changed |= key.kind == CRD
        if key.kind == LEASE:
            return
        derived = is_derived(key, new or old or {"metadata": {}})
        happened = list(history.events(key, old, new))
        for event in happened:
            if not derived or (key.kind, event.change) == ("Pod", history.Change.DELETED):
                orphan = event.change is history.Change.CREATED and self._has_lost_its_owner(new or {})
                self.events.append(replace(event, derived=derived, excusable=orphan))
        paths = self._ignoring.changed_paths(key, old, new) if old and new else []
        if paths or ((happened or not new) and not self._ignoring.ignores(key)):
            self.changed_at = anyio.current_time()
            self.last_change = f"{key} changed" + (f" in {', '.join(paths[:3])}" if paths else "")

    def _has_lost_its_owner(self, obj: Object) -> bool:
        metadata = obj["metadata"]
        owners = {each["uid"] for each in metadata.get("ownerReferences", ()) if Anchor.prefix not in each["name"]}
        if metadata["name"].startswith(Anchor.prefix):
            owners = {metadata.get("annotations", {}).get(OWNER_UID)}
        alive = (each["metadata"] for each in self.objects.values() if "deletionTimestamp" not in each["metadata"])
        return bool(owners) and owners.isdisjoint(each["uid"] for each in alive)

    async def _watchable(self) -> AsyncIterator[tuple[Kind, list[str]]]:
        """Each kind that can be watched, with the names that kubectl accepts for it. Preferred versions come first."""

        async def get(path: str) -> Any:
            return msgspec.json.decode(await self._cache.client.connection.request("discover kinds", "GET", path))

        groups = (await get("/apis"))["groups"]
        for group, version in [("", "v1"), *((g["name"], v["version"]) for g in groups for v in g["versions"])]:
            resources, built_in = [], "." not in group or group.endswith(".k8s.io")
            # An aggregated API has no server here.
            with suppress(ApiError):
                resources = (await get(f"/apis/{group}/{version}" if group else "/api/v1"))["resources"]
            for each in resources:
                if {"list", "watch"} <= set(each["verbs"]) and not (built_in and each["kind"] in _UNWATCHED):
                    served = Kind(KindName(group, version, each["kind"]), each["name"], each["namespaced"])
                    yield served, [each["kind"].lower(), each["name"], *each.get("shortNames", ())]
