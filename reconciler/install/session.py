"""One run of the installer: its writes, what it says about them, and the one deadline that its waits share."""

from collections.abc import Awaitable, Callable, Iterable

import anyio

from reconciler.install.guard import is_guard
from reconciler.kube.client import Client
from reconciler.kube.errors import ApiError, Conflict, KindNotServed, KubeError, NotFound, Unreachable
from reconciler.kube.kinds import Object, ObjectKey

_FIRST_PAUSE, _LONGEST_PAUSE = 0.02, 1.0


class InstallError(KubeError):
    pass


def describe(manifest: Object) -> str:
    key = ObjectKey(manifest["metadata"].get("namespace", ""), manifest["metadata"]["name"])
    return f"{'CRD' if manifest['kind'] == 'CustomResourceDefinition' else manifest['kind']} {key}"


def refuse(refusals: list[str]) -> None:
    if refusals:
        lines = (" ".join(each.split()) for each in refusals)
        raise InstallError("\n  ".join(["nothing was changed, because:", *lines]))


class Session:
    def __init__(
        self,
        client: Client,
        *,
        timeout: float = 60.0,
        dry_run: bool = False,
        report: Callable[[str], None] = lambda line: None,
    ) -> None:
        self.client = client
        self.dry_run = dry_run
        self.report = report
        self._timeout = timeout
        self._deadline = anyio.current_time() + timeout

    @property
    def expired(self) -> bool:
        return anyio.current_time() > self._deadline

    async def live(self, manifest: Object) -> Object | None:
        return await self.client.get(*_address(manifest))

    async def rehearse(
        self, manifests: Iterable[Object], review: Callable[[Object], Awaitable[list[str]]] | None = None
    ) -> list[str]:
        """Every reason for which the server would refuse these, and those of `review`, given what would be stored."""
        refusals = []
        for manifest in manifests:
            try:
                result = await self._apply(manifest, dry_run=True)
            except (ApiError, KindNotServed, ValueError) as error:
                refusals.append(str(error))
                continue
            # The apply would succeed, and the object would go all the same.
            if result and result["metadata"].get("deletionTimestamp") and not is_guard(manifest):
                refusals.append(f"{describe(manifest)} is being deleted; wait until it is gone")
            elif result and review:
                refusals += await review(result)
        return refusals

    async def apply(self, manifest: Object) -> None:
        before = await self.live(manifest)
        after = await self._apply(manifest, dry_run=self.dry_run)
        outcome = "created" if not before else "unchanged" if _content(before) == _content(after) else "configured"
        note = " (dry run)" if after else " (dry run; not checked, since it needs an object above)"
        self.report(f"{describe(manifest)} {outcome}{note if self.dry_run else ''}")

    async def delete(self, live: Object) -> None:
        await self.client.delete(*_address(live), uid=live["metadata"]["uid"])
        self.report(f"{describe(live)} deleted")

    async def refusal_to_delete(self, manifest: Object) -> str:
        """The answer to a dry run. Empty if the server would delete the object."""
        kind, name, namespace = _address(manifest)
        path = (await self.client.kind(kind)).path(namespace, name)
        try:
            await self.client.connection.request(f"delete {describe(manifest)}", "DELETE", path, {"dryRun": "All"})
        except ApiError as error:
            return str(error)
        return ""

    async def patch(self, live: Object, metadata: Object) -> None:
        await self.client.patch(*_address(live), {"metadata": {"uid": live["metadata"]["uid"], **metadata}})

    async def wait(self, failure: str, obstacle: Callable[[], Awaitable[str]]) -> None:
        """Return once `obstacle` names none. At the deadline, raise `failure` with the last one that it named."""
        pause = _FIRST_PAUSE
        while True:
            try:
                reason = await obstacle()
            except (ApiError, Unreachable) as error:
                if isinstance(error, ApiError) and error.refused and error.code != 429:
                    raise
                reason = str(error)
            if not reason:
                return
            if self.expired:
                raise InstallError(f"{failure} after {self._timeout:g}s: {reason}")
            await anyio.sleep(pause)
            pause = min(pause * 1.5, _LONGEST_PAUSE)

    async def _apply(self, manifest: Object, *, dry_run: bool) -> Object:
        """Empty for a dry run that needs a namespace or a role which an earlier write would have made."""
        while True:
            try:
                return await self.client.apply(manifest, dry_run=dry_run)
            except NotFound:
                if dry_run:
                    return {}
                raise
            except Conflict:
                # Another installer created it in the same instant.
                if self.expired:
                    raise
                await anyio.sleep(_FIRST_PAUSE)


def _address(manifest: Object) -> tuple[str, str, str]:
    metadata = manifest["metadata"]
    return f"{manifest['apiVersion']}/{manifest['kind']}", metadata["name"], metadata.get("namespace", "")


def _content(obj: Object) -> Object:
    metadata = obj.get("metadata", {})
    return obj | {"status": None, "metadata": (metadata.get("labels"), metadata.get("annotations"))}
