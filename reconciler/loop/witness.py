"""Telling `kubectl delete --cascade=orphan` from any other delete, even after the garbage collector has finished.

The garbage collector strips owner references and then removes its `orphan` finalizer, and may do both while the
operator is down. The only trace is an object that had a reference to the owner and has lost it. An owner that has no
such object, such as one with only machines, is given one: the witness.

The witness is a PodTemplate because no controller acts on that kind, so the right to write one gives nothing away.
"""

from typing import TYPE_CHECKING

import structlog

from reconciler.api.notes import Note
from reconciler.api.rbac import READ, Rule
from reconciler.kube.errors import ApiError, Forbidden
from reconciler.kube.kinds import Kind, KindName, Object, ObjectKey

if TYPE_CHECKING:
    from reconciler.loop.reconcile import Reconcile

RULE = Rule("", "podtemplates", (*READ, "create", "patch", "delete"))

ORPHANING = "/orphaning"
"""The key of the note in the journal, which is no adapter's name."""

_KIND = Kind(KindName("", "v1", "PodTemplate"), "podtemplates", True)
_LABEL = "reconciler.dev/witness-for"
_OWNER_UID = "reconciler.dev/owner-uid"
_DENIED = (400, 403, 422)

log = structlog.get_logger()


class Orphaned(Note, frozen=True):
    """The owner with this UID is known to be deleted as an orphan, whatever becomes of its witness."""

    formats = ("{uid}",)
    uid: str


class Witness:
    """One owner's, for one reconcile."""

    def __init__(self, reconcile: "Reconcile") -> None:
        self._reconcile, self._owner, self._store = reconcile, reconcile.owner, reconcile.loop.store
        self._key = ObjectKey(self._owner.key.namespace or "default", f"cascade-witness-{self._owner.digest[:12]}")
        self._found: Object | None = None

    async def testify(self) -> bool | None:
        """In a teardown: whether the owner is being deleted as an orphan, or None if there is no witness to say."""
        owner = self._owner
        try:
            self._found = await self._store.read(_KIND, self._key)
        except Forbidden:
            self._found = None
        if "orphan" in owner.finalizers:
            return True
        if self._found and self._found["metadata"].get("annotations", {}).get(_OWNER_UID) == owner.uid:
            return not self._is_referenced(self._found)
        return None

    async def keep(self, *, needed: bool) -> None:
        """Create or remove it. A cluster that will not have it gets a warning, and is served all the same."""
        try:
            anywhere = not self._owner.key.namespace
            listed = await self._reconcile.reader.labelled(_KIND, _LABEL, _LABEL, self._owner.digest, anywhere=anywhere)
            self._found = next((each for each in listed if self._is_at_key(each)), None)
            if not needed:
                await self.delete()
            elif not self._found or not self._is_referenced(self._found):
                # The event for a stripped reference can arrive ahead of the owner's deletion.
                await self._owner.confirm()
                self._reconcile.reader.wrote(_KIND, self._key, await self._store.apply(self._manifest()))
        except ApiError as error:
            if error.code not in _DENIED:
                raise
            if needed and self._reconcile.memory.warning != str(error):
                self._reconcile.memory.warning = str(error)
                message = f"a delete with --cascade=orphan may be taken for an ordinary one: {error}"
                log.warning("no witness", reason=message)
                await self._reconcile.event("NoCascadeWitness", message, warning=True)

    async def delete(self) -> None:
        if self._found:
            await self._store.delete(_KIND, self._key, self._found["metadata"]["uid"])
            self._reconcile.reader.wrote(_KIND, self._key, None)

    def _is_at_key(self, obj: Object) -> bool:
        return (obj["metadata"]["namespace"], obj["metadata"]["name"]) == self._key

    def _is_referenced(self, obj: Object) -> bool:
        return any(each["uid"] == self._owner.uid for each in obj["metadata"].get("ownerReferences") or ())

    def _manifest(self) -> Object:
        owner, kind = self._owner, self._owner.kind.name
        purpose = f"Shows whether {kind.kind} {owner.key.name} was deleted with --cascade=orphan. It never runs."
        metadata = {
            **self._key._asdict(),
            "labels": {_LABEL: owner.digest},
            "annotations": {_OWNER_UID: owner.uid, "kubernetes.io/description": purpose},
            "ownerReferences": [
                {"apiVersion": kind.api_version, "kind": kind.kind, "name": owner.key.name, "uid": owner.uid}
            ],
        }
        template = {"spec": {"containers": [{"name": "none", "image": "none"}]}}
        return {"apiVersion": "v1", "kind": "PodTemplate", "metadata": metadata, "template": template}
