"""The cache of one controller's owners: in each namespace, those that match and those that did."""

from collections.abc import Callable, Container
from contextlib import suppress

import msgspec

from reconciler.kube.cache.store import Change
from reconciler.kube.errors import NotFound
from reconciler.kube.kinds import Kind, Object, ObjectKey
from reconciler.loop.owner import FINALIZER, JOURNAL, Serving
from reconciler.runtime.runtime import Runtime

_METADATA_ONLY = {"Accept": "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json"}

Listener = Callable[[Change, bool], None]


class Owners:
    def __init__(self, runtime: Runtime, kind: Kind, serving: Serving, selector: str, listener: Listener) -> None:
        """`selector` is the controller's. The process's own, for sharding, narrows both watches."""
        self._runtime, self._kind, self._serving = runtime, kind, serving
        selectors = [selector, serving.label] if serving.selector else [""]
        self._informers = [
            runtime.cache.informer(
                kind,
                namespace,
                ",".join(filter(str.strip, (each, runtime.settings.selector))),
                digest_of=lambda key, _: serving.digest(kind, key),
            )
            for namespace in runtime.settings.namespaces
            for each in selectors
        ]
        for informer in self._informers:
            informer.listen(listener)

    def shard_of(self, key: ObjectKey) -> int:
        cache = self._runtime.cache
        return cache.shard_of(self._serving.digest(self._kind, key)) if cache.partition else 0

    async def reclaim(self, shard: int, with_resources: Container[str], key: ObjectKey | None = None) -> None:
        """Label again each owner of a shard, or just one, that has lost our label along with all its others.

        Neither watch would show it, and it would never be torn down. `with_resources` has the UIDs of owners that
        may have lost their journal too.
        """
        client, settings, serving = self._runtime.client, self._runtime.settings, self._serving
        query = {
            "labelSelector": ",".join(filter(str.strip, (f"!{serving.label}", settings.selector))),
            "fieldSelector": f"metadata.name={key.name}" if key else "",
        }
        for namespace in ([key.namespace] if key else settings.namespaces) if serving.selector else ():
            async for page in client.pages(
                self._kind, namespace if self._kind.namespaced else "", query, _METADATA_ONLY
            ):
                for metadata in (msgspec.json.decode(raw)["metadata"] for raw in page.items or ()):
                    journal = metadata.get("annotations", {}).get(serving.name(JOURNAL), "")
                    has_finalizer = serving.existing and serving.name(FINALIZER) in metadata.get("finalizers", ())
                    is_in_shard = self.shard_of(ObjectKey(metadata.get("namespace", ""), metadata["name"])) == shard
                    if is_in_shard and (
                        has_finalizer
                        or metadata["uid"] in with_resources
                        or f'"operator":"{serving.operator}"' in journal
                    ):
                        patch = {"metadata": {"uid": metadata["uid"], "labels": {serving.label: "true"}}}
                        with suppress(NotFound):
                            await client.patch(self._kind, metadata["name"], metadata.get("namespace", ""), patch)

    async def ready(self) -> None:
        for informer in self._informers:
            await informer.ready()

    async def cover(self, shard: int) -> None:
        for informer in self._informers:
            await informer.cover(shard)

    @property
    def is_cut_off(self) -> bool:
        """Whether a watch is down. The server may then have been restored, with other caches back before this one."""
        return any(each.outage for each in self._informers)

    def replay(self, listener: Listener, shard: int) -> None:
        for informer in self._informers:
            informer.replay(lambda change, _: listener(change, True) if self.shard_of(change.key) == shard else None)

    def keys(self) -> set[ObjectKey]:
        return {key for informer in self._informers for key in informer.uids()}

    def uids(self) -> set[str]:
        return {uid for informer in self._informers for uid in informer.uids().values()}

    def get(self, key: ObjectKey) -> Object | None:
        """The newest that any watch has."""
        return max(self._informers, key=lambda each: each.revision(key)).get(key)

    def revision(self, key: ObjectKey) -> int:
        return max(each.revision(key) for each in self._informers)
