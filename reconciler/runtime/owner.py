"""The custom resource that a pass is about, and the writes made to it.

Every write is a merge patch with a resourceVersion. An apply would recreate a deleted owner, or land on a successor of
the same name.
"""

import hashlib
from collections.abc import Mapping
from typing import Any, Literal

from reconciler.kube.cache.cache import Cache
from reconciler.kube.errors import Conflict, NotFound
from reconciler.kube.items import decode
from reconciler.kube.kinds import Kind, Object, ObjectKey
from reconciler.kube.patches import merge_patch
from reconciler.runtime.events import Recorder

FINALIZER = "reconciler.dev/teardown"


class OwnerChanged(Exception):
    """The owner changed or went away under the pass, which must start again."""


class Owner:
    def __init__(self, cache: Cache, kind: Kind, obj: Object, events: Recorder | None = None, share: str = "") -> None:
        self._cache = cache
        self._events = events
        self.share = share
        """A digest of the owner's kind and this process's `--selector`, or empty if it has none."""
        self.inherited = False
        """Whether an earlier leader may have acted on a newer spec than our cache has shown yet."""
        self.kind = kind
        self.object = obj
        """The owner as last read or written."""
        metadata = obj["metadata"]
        self.key = ObjectKey(metadata.get("namespace", ""), metadata["name"])
        self.uid: str = metadata["uid"]
        self.generation: int = metadata.get("generation", 0)
        self.deleting = "deletionTimestamp" in metadata
        self.identity = f"{kind.name.unversioned}/{self.key.namespace}/{self.key.name}"
        """Kind, namespace and name. Unlike the UID, these survive a restore from backup."""
        self.digest = hashlib.sha256(self.identity.encode()).hexdigest()[:32]
        """The identity in 32 hex digits, for labels and tags."""

    @property
    def status(self) -> Object:
        return self.object.get("status") or {}

    @property
    def annotations(self) -> Mapping[str, str]:
        return self.object["metadata"].get("annotations") or {}

    @property
    def finalizers(self) -> list[str]:
        return self.object["metadata"].get("finalizers") or []

    async def update(self, *, finalizer: bool, annotations: Mapping[str, str | None] | None = None) -> None:
        """Hold or drop our finalizer and set annotations, in one write if any is needed."""
        metadata: Object = {}
        if changed := {key: value for key, value in (annotations or {}).items() if self.annotations.get(key) != value}:
            metadata["annotations"] = changed
        if FINALIZER in self.finalizers and not finalizer:
            metadata["finalizers"] = [name for name in self.finalizers if name != FINALIZER]
        elif finalizer and FINALIZER not in self.finalizers and not self.deleting:
            metadata["finalizers"] = [*self.finalizers, FINALIZER]
        if metadata:
            await self._patch({"metadata": metadata})
            if self.deleting and not self.finalizers:
                self._cache.deleted(self.kind, self.key, self.uid)

    async def write_status(self, fields: Mapping[str, Any], *, despite_edits: bool = False) -> None:
        """Set these fields of status, if they differ; None removes one.

        `despite_edits` lets the write through an edit to the spec or metadata that was made during the pass.
        """
        patch = merge_patch({name: self.status.get(name) for name in fields}, fields)
        if not patch:
            return
        try:
            await self._patch({"status": patch}, "status")
        except OwnerChanged:
            latest = await self._read() if despite_edits else None
            if not latest or (latest.get("status") or {}) != self.status:
                raise
            self.object = latest
            await self._patch({"status": patch}, "status")
            # The status is written, and the edit still needs a pass of its own.
            raise

    async def confirm(self) -> None:
        """Check with the server, not the cache, that the owner is still there, and unchanged but for its status."""
        latest = await self._cache.refresh(self.kind, self.key, self.uid)
        if latest is None or _as_declared(decode(latest.raw, self.kind)) != _as_declared(self.object):
            raise OwnerChanged
        self.inherited = False

    async def event(self, reason: str, message: str, type: Literal["Normal", "Warning"] = "Normal") -> None:
        """Record a Kubernetes Event."""
        kind = self.kind.name
        subject = {"apiVersion": kind.api_version, "kind": kind.kind, **self.key._asdict(), "uid": self.uid}
        await (self._events or Recorder(self._cache.client)).record(subject, reason, message, type)

    async def _read(self) -> Object | None:
        latest = await self._cache.client.get(self.kind, self.key.name, self.key.namespace)
        return latest if latest and latest["metadata"]["uid"] == self.uid else None

    async def _patch(self, patch: Object, subresource: str = "") -> None:
        metadata = {**patch.get("metadata", {}), "resourceVersion": self.object["metadata"]["resourceVersion"]}
        try:
            self.object = await self._cache.client.patch(
                self.kind, self.key.name, self.key.namespace, {**patch, "metadata": metadata}, subresource=subresource
            )
        except (Conflict, NotFound) as error:
            await self._catch_up()
            # A CRD without a status subresource answers 404 too, and starting again would not help.
            if isinstance(error, NotFound) and await self._read():
                raise
            raise OwnerChanged from error
        self.inherited = False

    async def _catch_up(self) -> None:
        await self._cache.refresh(self.kind, self.key, self.uid)


def _as_declared(owner: Object) -> Object:
    """Not just the generation: a restored etcd gives the same number to another spec."""
    return owner | {"status": None, "metadata": owner["metadata"] | {"resourceVersion": None, "managedFields": None}}
