"""A Blueprint and its revisions, as one reconcile of a ControlPlane reads them."""

from collections.abc import AsyncIterator
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from controllers.controlplane import limits, pinning, revisions, versions
from controllers.controlplane.api import REVISION, BlueprintPolicy
from controllers.controlplane.blueprint import CompiledBlueprint
from controllers.controlplane.revisions import Content, Revision
from reconciler import Context, Object, ReconcileError, Waiting


class Edition(NamedTuple):
    """A revision with what it holds."""

    revision: Revision
    blueprint: CompiledBlueprint
    is_pinnable: bool = False
    version: str | None = None

    def __str__(self) -> str:
        return f"revision {self.revision.number}" if self.revision.number else "this edit of the Blueprint"


class Catalog:
    def __init__(self, blueprint: Object, context: Context) -> None:
        self._blueprint, self._context = blueprint, context
        self.name: str = blueprint["metadata"]["name"]
        self.policy = BlueprintPolicy.model_validate(blueprint["spec"])
        self.annotations: dict[str, str] = blueprint["metadata"].get("annotations") or {}
        self.announced = Revision.parse(self.annotations.get(revisions.ANNOTATION))
        self.good = Revision.parse(self.annotations.get(revisions.GOOD))
        self.failed = Revision.parse(self.annotations.get(revisions.FAILED, "").partition(" ")[0])
        self.versions = versions.read(self.annotations)
        self.signing_key = self.annotations.get(revisions.SIGNING_KEY, "")
        self.has_withheld = False
        """Whether `offers` has said no to anything."""

    async def latest(self) -> Edition:
        """The Blueprint as it is now. Its number is 0 until the Blueprint's controller has stored it."""
        if self._context.preview:
            content = (await pinning.pin(self._blueprint, self._context)).content
        else:
            content = await pinning.current(self._blueprint, partial(self._context.get, status=False))
        # An edit whose charts are still to be pulled does not count yet.
        if not pinning.is_pinned(content):
            if before := await self.find(self.announced):
                return before
            raise Waiting(f"waiting for the Blueprint {self.name} to pull its charts; its status says more")
        number = self.announced.number if self.announced and self.announced.digest == content.digest else 0
        blueprint = await revisions.compiled(content.digest, lambda: content)
        return Edition(Revision(number, content.digest), blueprint, version=content.version)

    async def newest(self) -> Edition | None:
        """The latest edit or, while its includes cannot be put together, the revision before it."""
        with suppress(ReconcileError):
            return await self.latest()
        return await self.find(self.announced)

    async def numbered(self, number: int) -> Edition | None:
        found = await self._context.get(REVISION, revisions.object_name(self.name, number), status=False)
        if not found:
            return None
        digest = found["spec"]["digest"]
        is_pinnable = (found["metadata"].get("annotations") or {}).get(revisions.PINNABLE) == "true"
        blueprint = await revisions.compiled(digest, partial(Content.unpack, found))
        return Edition(Revision(number, digest), blueprint, is_pinnable, found["spec"].get("version"))

    async def find(self, revision: Revision | None) -> Edition | None:
        # What was run before the Blueprint had any revision is likely to have become its first.
        found = await self.numbered(revision.number or 1) if revision else None
        return found if found and revision and found.revision.digest == revision.digest else None

    async def named(self, version: str) -> Edition | None:
        if found := await self.find(self.versions.get(version)):
            return found
        newest = await self.newest()
        return newest if newest and newest.version == version and not self.misnaming(newest) else None

    def misnaming(self, edition: Edition) -> str:
        return versions.reuse(self.versions, edition.version, edition.revision.digest)

    async def recent(self) -> AsyncIterator[Edition]:
        newest = self.announced.number if self.announced else 0
        for number in range(newest, max(newest - limits.REVISIONS_KEPT, 0), -1):
            if found := await self.numbered(number):
                yield found

    async def offers(self, edition: Edition) -> bool:
        """Whether a new ControlPlane may have it. What a later revision has taken out is withdrawn."""
        is_offered = await self._is_offered(edition)
        self.has_withheld |= not is_offered
        return is_offered

    async def _is_offered(self, edition: Edition) -> bool:
        digest = edition.revision.digest
        if edition.is_pinnable or (self.policy.rollout and self.good and self.good.digest == digest):
            return True
        if self.policy.rollout and self.good and self.failed and self.failed.digest == digest:
            return False
        return bool((newest := await self.newest()) and newest.revision.digest == digest)

    def approves(self, revision: Revision) -> bool:
        return revision.is_named_by(self.annotations.get(revisions.APPROVED))
