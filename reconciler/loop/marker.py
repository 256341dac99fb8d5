"""The empty objects that the engine keeps beside an owner, for what the garbage collector does with them.

They are PodTemplates because no controller acts on that kind, so the right to write one gives nothing away.
"""

from typing import ClassVar

from reconciler.kube.cache.reader import Reader
from reconciler.kube.kinds import Kind, KindName, Object, ObjectKey
from reconciler.loop.owner import Owner
from reconciler.runtime.store import Store

KIND = Kind(KindName("", "v1", "PodTemplate"), "podtemplates", True)
LABEL = "reconciler.dev/witness-for"
"""Every marker has it, so that one watch serves them all."""
OWNER_NAME = "reconciler.dev/owner-name"
OWNER_UID = "reconciler.dev/owner-uid"


class Marker:
    """One owner's, for one reconcile."""

    prefix: ClassVar[str]
    purpose: ClassVar[str]
    """For people who come across it. `{}` stands for the owner."""

    def __init__(self, store: Store, reader: Reader, owner: Owner) -> None:
        self._store, self._reader, self._owner = store, reader, owner
        self.key = self.key_for(owner)
        self.found: Object | None = None

    @classmethod
    def key_for(cls, owner: Owner) -> ObjectKey:
        return ObjectKey(owner.key.namespace or "default", f"{cls.prefix}-{owner.digest[:12]}")

    @property
    def owner_uid(self) -> str:
        """Whom it was made for, which may be an earlier owner of the same name."""
        return self.found["metadata"].get("annotations", {}).get(OWNER_UID, "") if self.found else ""

    async def read(self) -> None:
        """From the server."""
        self.found = await self._store.read(KIND, self.key)

    async def read_cached(self) -> None:
        self.found, owner = None, self._owner
        anywhere = not owner.key.namespace
        for each in await self._reader.labelled(KIND, LABEL, LABEL, owner.digest, anywhere=anywhere, by_shard=True):
            if (each["metadata"]["namespace"], each["metadata"]["name"]) == self.key:
                self.found = each

    async def delete(self, propagation: str = "Background") -> None:
        if self.found:
            metadata = self.found["metadata"]
            await self._store.delete(KIND, self.key, metadata["uid"], metadata["resourceVersion"], propagation)
            self._reader.wrote(KIND, self.key, None)
            self.found = None

    async def _apply(self, **metadata: object) -> None:
        owner = self._owner
        purpose = f"{self.purpose.format(f'{owner.kind.name.kind} {owner.key.name}')} It never runs."
        metadata |= {
            **self.key._asdict(),
            "labels": {LABEL: owner.digest},
            "annotations": {OWNER_UID: owner.uid, OWNER_NAME: owner.key.name, "kubernetes.io/description": purpose},
        }
        template = {"spec": {"containers": [{"name": "none", "image": "none"}]}}
        manifest = {"apiVersion": "v1", "kind": "PodTemplate", "metadata": metadata, "template": template}
        self.found = await self._store.apply(manifest)
        self._reader.wrote(KIND, self.key, self.found)
