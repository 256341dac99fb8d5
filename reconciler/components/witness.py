"""Telling `kubectl delete --cascade=orphan` from any other delete, even after the garbage collector has finished.

The garbage collector strips owner references and then removes its `orphan` finalizer, and may do both while the
operator is down. The only trace is an object that had a reference to the owner and has lost it. An owner that has no
such object, such as one with only machines, is given one: the witness.

The witness is a PodTemplate because no controller acts on that kind, so the right to write one gives nothing away.
"""

import structlog

from reconciler.api.rbac import READ, Rule
from reconciler.kube.errors import ApiError, Forbidden
from reconciler.kube.kinds import Kind, KindName, Object, ObjectKey
from reconciler.runtime.passes import Pass

RULE = Rule("", "podtemplates", (*READ, "create", "patch", "delete"))

_KIND = Kind(KindName("", "v1", "PodTemplate"), "podtemplates", True)
_LABEL = "reconciler.dev/witness-for"
_OWNER_UID = "reconciler.dev/owner-uid"
_DENIED = (400, 403, 422)

log = structlog.get_logger()


class Witness:
    """One owner's, for one reconcile."""

    def __init__(self, current: Pass) -> None:
        self._current, self._owner, self._client = current, current.owner, current.runtime.client
        self._key = ObjectKey(self._owner.key.namespace or "default", f"cascade-witness-{self._owner.digest[:12]}")
        self._found: Object | None = None

    async def testify(self) -> bool | None:
        """In a teardown: whether the owner is being deleted as an orphan, or None if there is no witness to say."""
        owner = self._owner
        try:
            self._found = await self._client.get(_KIND, self._key.name, self._key.namespace)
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
            listed = await self._current.reader.labelled(_KIND, _LABEL, _LABEL, self._owner.digest, anywhere=anywhere)
            self._found = next((each for each in listed if self._is_at_key(each)), None)
            if not needed:
                await self.delete()
            elif not self._found or not self._is_referenced(self._found):
                # The event for a stripped reference can arrive ahead of the owner's deletion.
                await self._owner.confirm()
                await self._client.apply(self._manifest())
        except ApiError as error:
            if error.code not in _DENIED:
                raise
            if needed and self._current.hints.get(Witness) != str(error):
                self._current.hints[Witness] = str(error)
                message = f"a delete with --cascade=orphan may be taken for an ordinary one: {error}"
                log.warning("no witness", reason=message)
                await self._owner.event("NoCascadeWitness", message, "Warning")

    async def delete(self) -> None:
        if self._found:
            await self._client.delete(_KIND, self._key.name, self._key.namespace, uid=self._found["metadata"]["uid"])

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
