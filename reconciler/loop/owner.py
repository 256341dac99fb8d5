"""The object that a reconcile is about, and the writes made to it.

Every write is a merge patch with a resourceVersion. An apply would recreate a deleted owner, or land on a successor of
the same name.

On a kind that someone else defines, every name has the operator's in it, so that several can serve one object. Its
status is not ours either, so what only `status.journal` could hold is kept in a second annotation.
"""

import hashlib
import shlex
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec

from reconciler.kube.errors import Conflict, NotFound
from reconciler.kube.kinds import Kind, Object, ObjectKey
from reconciler.kube.patches import merge_patch
from reconciler.kube.selectors import Selector
from reconciler.runtime.store import Store

FINALIZER = "reconciler.dev/teardown"
JOURNAL = "reconciler.dev/journal"


class Serving(NamedTuple):
    """How one operator serves one kind. The names that follow from it are a stored format."""

    operator: str = ""
    existing: bool = False
    selector: Selector = Selector()

    @property
    def label(self) -> str:
        """On each owner that there is something to undo for, so that it is found after it has stopped matching."""
        return f"{self.operator}.reconciler.dev/served" if self.existing or self.selector else ""

    def name(self, shared: str) -> str:
        return f"{self.operator}.{shared}" if self.existing else shared

    def identity(self, kind: Kind, key: ObjectKey) -> str:
        return f"{f'{self.operator}:' if self.existing else ''}{kind.name.unversioned}/{key.namespace}/{key.name}"

    def digest(self, kind: Kind, key: ObjectKey) -> str:
        return hashlib.sha256(self.identity(kind, key).encode()).hexdigest()[:32]

    def selects(self, obj: Object) -> bool:
        return self.selector.matches(obj["metadata"].get("labels") or {})

    def concerns(self, obj: Object) -> bool:
        return self.selects(obj) or self.label in (obj["metadata"].get("labels") or {})


_WHOLE_KIND = Serving()
_STATUS = "reconciler.dev/status"
_SERVED, _LEAVING = "true", "leaving"


def without_marks(obj: Object) -> Object:
    """For the author's model: a child that inherited these would pass for an owner."""
    metadata, marks = obj["metadata"], (".reconciler.dev/served", f".{JOURNAL}", f".{_STATUS}")
    cleaned = {
        field: {name: value for name, value in metadata[field].items() if not name.endswith(marks)}
        for field in ("labels", "annotations")
        if metadata.get(field)
    }
    return obj | {"metadata": metadata | {field: cleaned.get(field, {}) for field in ("labels", "annotations")}}


class OwnerChanged(Exception):
    """The owner changed or went away under the reconcile, which must start again."""


class Owner:
    """What an adapter knows of the owner."""

    def __init__(self, kind: Kind, obj: Object, serving: Serving = _WHOLE_KIND, shard: str = "") -> None:
        self.kind = kind
        """The owner's kind."""
        self.object = obj
        """The whole object, as it was last read or written."""
        metadata = obj["metadata"]
        self.key = ObjectKey(metadata.get("namespace", ""), metadata["name"])
        """The owner's namespace and name."""
        self.uid: str = metadata["uid"]
        """The owner's `metadata.uid`."""
        self.generation: int = metadata.get("generation", 0)
        """The owner's `metadata.generation`."""
        is_leaving = (metadata.get("labels") or {}).get(serving.label) == _LEAVING
        self.deleting = "deletionTimestamp" in metadata or not serving.selects(obj) or is_leaving
        """Whether it is to be torn down: it is being deleted, or has stopped matching its controller's selector."""
        self.may_stop_matching = bool(serving.selector)
        """Whether the controller has a selector. The owner can then be torn down undeleted, with no garbage
        collection.
        """
        self.identity = serving.identity(kind, self.key)
        """Kind, namespace and name. Unlike the UID, these survive a restore from backup."""
        self.digest = serving.digest(kind, self.key)
        """The identity in 32 hex digits, for labels and tags."""
        self.shard = shard
        """A digest of the owner's kind and this process's `--selector`, or empty if it has none."""

    @property
    def annotations(self) -> Mapping[str, str]:
        """The owner's annotations."""
        return self.object["metadata"].get("annotations") or {}


class StoredOwner(Owner):
    """The engine's side of it."""

    def __init__(self, store: Store, kind: Kind, obj: Object, serving: Serving = _WHOLE_KIND, shard: str = "") -> None:
        super().__init__(kind, obj, serving, shard)
        self.serving, self._store = serving, store
        self.is_terminating = "deletionTimestamp" in obj["metadata"]
        self.is_in_doubt = False
        """Whether the cache may be wrong about it: after a takeover, or while its watch is down."""

    @property
    def status(self) -> Object:
        """Only what is ours."""
        if not self.serving.existing:
            return self.object.get("status") or {}
        with suppress(msgspec.DecodeError):
            kept = msgspec.json.decode(self.annotations.get(self.serving.name(_STATUS), ""), type=Object)
            # A copy of the owner must not replay the original's intents.
            return kept if kept.pop("uid", "") == self.uid else {}
        return {}

    @property
    def as_argument(self) -> str:
        """How a command line names it."""
        namespace = f" -n {self.key.namespace}" if self.key.namespace else ""
        return shlex.quote(f"{self.kind.name.unversioned.lower()}/{self.key.name}") + namespace

    @property
    def has_finalizer(self) -> bool:
        return self.serving.name(FINALIZER) in self.finalizers

    @property
    def finalizers(self) -> list[str]:
        return self.object["metadata"].get("finalizers") or []

    async def update(self, *, finalizer: bool, annotations: Mapping[str, str | None] | None = None) -> None:
        """Hold or drop our finalizer and set annotations, in one write if any is needed."""
        to_undo = finalizer or any((annotations or {}).values())
        await self._mark(
            finalizer, annotations or {}, self._labels.get(self.serving.label) or (_SERVED if to_undo else None)
        )

    async def commit_to_teardown(self) -> None:
        """An author's function may undo what nothing would do again. So matching once more must wait for the end."""
        if not self.is_terminating:
            await self._mark(self.has_finalizer, {}, _LEAVING)

    async def forget_dropped_versions(self) -> None:
        """The server refuses every apply to an object whose managedFields name a version that its CRD has lost."""
        entries, name = self.object["metadata"].get("managedFields", ()), self.kind.name
        others = {each.get("apiVersion", "") for each in entries} - {name.api_version}
        versions = {
            each: name._replace(version=each.rpartition("/")[2]) for each in others if not self.serving.existing
        }
        if dropped := [each for each, kind in versions.items() if not await self._store.serves(kind)]:
            moved = [
                each | {"apiVersion": name.api_version} if each["apiVersion"] in dropped else each for each in entries
            ]
            await self._patch({"metadata": {"managedFields": moved}})

    async def release(self) -> None:
        """Let go of an owner that has been torn down. If it lives on, it loses every mark of ours."""
        if self.is_terminating:
            return await self.update(finalizer=False)
        if not self.serving.existing:
            await self.write_status(dict.fromkeys(self.status))
        return await self._mark(False, dict.fromkeys(map(self.serving.name, (JOURNAL, _STATUS))), None)

    @property
    def _labels(self) -> Mapping[str, str]:
        return self.object["metadata"].get("labels") or {}

    async def _mark(self, finalizer: bool, annotations: Mapping[str, str | None], label: str | None) -> None:
        metadata: Object = {}
        if changed := {key: value for key, value in annotations.items() if self.annotations.get(key) != value}:
            metadata["annotations"] = changed
        if self.serving.label and self._labels.get(self.serving.label) != label:
            metadata["labels"] = {self.serving.label: label}
        ours = self.serving.name(FINALIZER)
        if self.has_finalizer and not finalizer:
            metadata["finalizers"] = [name for name in self.finalizers if name != ours]
        elif finalizer and not self.has_finalizer and not self.deleting:
            metadata["finalizers"] = [*self.finalizers, ours]
        if metadata:
            await self._patch({"metadata": metadata})
            if (
                self.is_terminating
                and not self.finalizers
                and not self.object["metadata"].get("deletionGracePeriodSeconds")
            ):
                self._store.forget(self.kind, self.key, self.uid)

    async def write_status(self, fields: Mapping[str, Any], *, despite_edits: bool = False) -> None:
        """Set these fields of status, if they differ; None removes one.

        `despite_edits` lets the write through an edit to the spec or metadata that was made during the reconcile.
        """
        if self.serving.existing:
            return await self._keep_beside_status(fields)
        patch = merge_patch({name: self.status.get(name) for name in fields}, fields)
        if not patch:
            return None
        try:
            await self._patch({"status": patch}, "status")
        except OwnerChanged:
            latest = await self._read() if despite_edits else None
            if not latest or (latest.get("status") or {}) != self.status:
                raise
            self.object = latest
            await self._patch({"status": patch}, "status")
            # The status is written, and the edit still needs a reconcile of its own.
            raise

    async def _keep_beside_status(self, fields: Mapping[str, Any]) -> None:
        if journal := fields.get("journal"):
            kept = {name: journal[name] for name in ("version", "applied", "intents") if name in journal}
            text = msgspec.json.encode({"uid": self.uid, "journal": kept}, order="deterministic").decode()
            annotations = {self.serving.name(_STATUS): text if kept.keys() - {"version"} else None}
            await self.update(finalizer=self.has_finalizer, annotations=annotations)

    async def confirm(self) -> None:
        """Check with the server, not the cache, that the owner is still there, and unchanged but for its status."""
        latest = await self._read()
        if latest is None or _as_declared(latest) != _as_declared(self.object):
            raise OwnerChanged
        self.is_in_doubt = False

    async def reload(self) -> bool:
        """For a write that holds whatever has changed meanwhile. Returns whether the owner is still there."""
        self.object = (latest := await self._read()) or self.object
        return latest is not None

    async def _read(self) -> Object | None:
        latest = await self._store.read(self.kind, self.key, self.uid)
        return latest if latest and latest["metadata"]["uid"] == self.uid else None

    async def _patch(self, patch: Object, subresource: str = "") -> None:
        metadata = {**patch.get("metadata", {}), "resourceVersion": self.object["metadata"]["resourceVersion"]}
        generation = self.object["metadata"].get("generation")
        try:
            self.object = await self._store.patch(self.kind, self.key, {**patch, "metadata": metadata}, subresource)
        except (Conflict, NotFound) as error:
            # A CRD without a status subresource answers 404 too, and starting again would not help.
            if await self._read() and isinstance(error, NotFound):
                raise
            raise OwnerChanged from error
        self.is_in_doubt = False
        # Any write fills in the defaults that a converted object lacks, and that counts as an edit of the spec.
        if not self.serving.existing and self.object["metadata"].get("generation") != generation:
            raise OwnerChanged


def _as_declared(owner: Object) -> Object:
    """Not just the generation: a restored etcd gives the same number to another spec."""
    return owner | {"status": None, "metadata": owner["metadata"] | {"resourceVersion": None, "managedFields": None}}
