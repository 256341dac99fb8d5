"""The cluster that trials run on: set up once for a scenario, and reset after each run."""

import os
import shlex
import shutil
import sys
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import Self

import anyio
import anyio.to_thread

from reconciler.kube.cache.cache import Cache
from reconciler.kube.client import Client, encode
from reconciler.kube.errors import ApiError, KubeError
from reconciler.kube.kinds import Kind, Object
from reconciler.kube.patches import merge_patch
from reconciler.testing.cluster.local import LocalCluster
from reconciler.testing.crash.objects import CRD, LEASE, ClusterObjects, Key
from reconciler.testing.crash.scenario import Scenario, ScenarioError, Step, WaitFor
from reconciler.testing.outside import OutsideService
from reconciler.testing.process import Process

_BOOKKEEPING = ("uid", "resourceVersion", "generation", "creationTimestamp", "managedFields")
_NOT_INHERITED = ("KUBERNETES_SERVICE_HOST", "KUBERNETES_SERVICE_PORT")


class TrialCluster:
    def __init__(
        self, scenario: Scenario, folder: Path, local: LocalCluster, client: Client, watched: ClusterObjects
    ) -> None:
        self.scenario, self.folder, self.local, self.watched = scenario, folder, local, watched
        self._client = client
        self._before_setup: set[Key] = set()
        self._after_setup: dict[Key, Object] = {}

    @classmethod
    @asynccontextmanager
    async def open(
        cls,
        scenario: Scenario,
        folder: Path,
        directory: Path,
        services: Sequence[OutsideService],
        binaries: Path | None,
    ) -> AsyncIterator[Self]:
        async with AsyncExitStack() as stack:
            local = LocalCluster(directory, binaries=binaries, services=services)
            await anyio.to_thread.run_sync(stack.enter_context, local)
            client = await stack.enter_async_context(Client.connect(local.kubeconfig, field_manager="crashtest"))
            cluster = cls(
                scenario, folder, local, client, ClusterObjects(await stack.enter_async_context(Cache.open(client)))
            )
            await cluster._set_up()
            yield cluster

    def start(self, command: Sequence[str], log: Path, environment: Mapping[str, str]) -> Process:
        """Run one of the scenario's commands, in an environment that reaches this cluster and none of the user's."""
        dropped = {*self.local.unset_variables(), *_NOT_INHERITED}
        own = self.local.environment() | dict(environment)
        if reserved := sorted(self.scenario.env.keys() & {*own, *dropped}):
            raise ScenarioError(
                f"env.{reserved[0]}: the explorer sets this, to keep the controller in the test cluster"
            )
        variables = {name: value for name, value in os.environ.items() if name not in dropped}
        # `python` must find the virtual environment with the controller's packages, even if that is not activated.
        variables["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{variables.get('PATH', '')}"
        variables |= self.scenario.env | own
        program = self.folder / command[0] if os.sep in command[0] else command[0]
        if not (found := shutil.which(program, path=variables["PATH"])):
            raise ScenarioError(f"cannot run {command[0]}: there is no such program")
        return Process([found, *command[1:]], log=log, env=variables, cwd=self.folder)

    def objects(self) -> dict[Key, Object]:
        """What the scenario and the controller have made or changed."""
        return {
            key: obj
            for key, obj in self.watched.objects.items()
            if not (key in self._before_setup and _content(obj) == _content(self._after_setup[key]))
            and not _is_derived(key, obj)
        }

    async def run_step(self, step: Step, what: str) -> None:
        try:
            for manifest in step.apply.objects if step.apply else ():
                await self._apply(manifest)
            if step.patch:
                kind, key = self.locate(step.patch.object)
                await self._client.patch(kind, key.name, key.namespace, step.patch.merge)
            if step.delete:
                kind, key = self.locate(step.delete)
                if not await self._client.delete(kind, key.name, key.namespace):
                    raise ScenarioError(f"there is no {key}")
        except (KubeError, ScenarioError) as error:
            raise ScenarioError(f"{what}: {error}") from None

    def locate(self, reference: str) -> tuple[Kind, Key]:
        word, _, name = reference.partition("/")
        if not (kind := self.watched.kind_named(word)):
            raise ScenarioError(f"the cluster has no kind named {word}; put its CRD in setup")
        keys = [key for key in self.watched.objects if (key.kind, key.name) == (kind.name.unversioned, name)]
        if len(keys) > 1:
            raise ScenarioError(f"{reference} is in several namespaces; give the objects different names")
        return kind, keys[0] if keys else Key(kind.name.unversioned, *kind.key("default", name))

    def unmet(self, wait_for: WaitFor, *, may_be_absent: bool) -> str:
        """Why the condition does not hold yet; empty if it holds."""
        _, key = self.locate(wait_for.object)
        if not (obj := self.watched.objects.get(key)):
            return "" if may_be_absent else f"{key} does not exist"
        status, generation = obj.get("status") or {}, obj["metadata"].get("generation")
        found: Object = next(
            (each for each in status.get("conditions") or () if each.get("type") == wait_for.condition), {}
        )
        current = found.get("observedGeneration", status.get("observedGeneration", generation)) == generation
        holds = found.get("status") == "True" and current
        return "" if holds else f"{key} is not {wait_for.condition}: {found.get('message') or 'it gives no reason'}"

    async def reset(self) -> None:
        """With the controller stopped, undo all that a run did."""
        with anyio.move_on_after(60):
            while True:
                await self.watched.follow_kinds()
                added = [key for key in self.watched.objects if key not in self._after_setup]
                changed = [
                    key
                    for key, obj in self._after_setup.items()
                    if key.kind != LEASE and _content(self.watched.objects.get(key, {})) != _content(obj)
                    if not _is_derived(key, obj)
                ]
                if not added and not changed and anyio.current_time() - self.watched.changed_at > 0.1:
                    return
                for key in [*added, *changed]:
                    with suppress(ApiError):
                        await (self._restore if key in changed else self._remove)(key, added)
                await anyio.sleep(0.03)
        raise ScenarioError(f"cannot put the cluster back between runs: {', '.join(map(str, [*added, *changed][:5]))}")

    async def _remove(self, key: Key, added: Sequence[Key]) -> None:
        if not (obj := self.watched.objects.get(key)):
            return
        kind = self.watched.kinds[key.kind]
        if obj["metadata"].get("finalizers") and key.kind != CRD:
            await self._client.patch(kind, key.name, key.namespace, {"metadata": {"finalizers": None}})
        if "deletionTimestamp" not in obj["metadata"]:
            await self._client.delete(kind, key.name, key.namespace, uid=obj["metadata"]["uid"])
        elif key.kind == "Namespace" and all(each.namespace != key.name for each in added):
            # The namespace controller would take five seconds to find the namespace empty.
            body, headers = encode(obj | {"spec": {"finalizers": []}}), {"Content-Type": "application/json"}
            await self._client.connection.request(
                "finalize", "PUT", kind.path("", key.name, "finalize"), None, body, headers
            )

    async def _restore(self, key: Key, added: Sequence[Key]) -> None:
        kind, wanted, live = (
            self.watched.kinds[key.kind],
            _content(self._after_setup[key]),
            self.watched.objects.get(key),
        )
        if live is None:
            await self._client.create(wanted)
        elif "deletionTimestamp" in live["metadata"]:
            await self._remove(key, added)
        else:
            patch = merge_patch(_content(live), wanted)
            await self._client.patch(kind, key.name, key.namespace, patch)
            if "status" in patch:
                await self._client.patch(
                    kind, key.name, key.namespace, {"status": patch["status"]}, subresource="status"
                )

    async def _set_up(self) -> None:
        await self._wait_until_quiet()
        self._before_setup = set(self.watched.objects)
        for number, entry in enumerate(self.scenario.setup):
            try:
                for manifest in entry.apply.objects if entry.apply else ():
                    await self._apply(manifest)
            except KubeError as error:
                raise ScenarioError(f"setup[{number}]: {error}") from None
            if entry.run:
                with self.start(entry.run, self.local.directory / "logs" / "setup.log", {}) as process:
                    if code := await anyio.to_thread.run_sync(process.wait, abandon_on_cancel=True):
                        raise ScenarioError(f"{shlex.join(entry.run)} exited with {code}:\n{process.output()[-2000:]}")
        await self._wait_until_quiet()
        await anyio.to_thread.run_sync(self.local.refresh_garbage_collector)
        await self._wait_until_quiet()
        self._after_setup = dict(self.watched.objects)
        self._before_setup &= self._after_setup.keys()

    async def _wait_until_quiet(self) -> None:
        with anyio.move_on_after(30):
            while not self.watched.is_complete or anyio.current_time() - self.watched.changed_at < 0.5:
                await self.watched.follow_kinds()
                await anyio.sleep(0.05)

    async def _apply(self, manifest: Object) -> None:
        # A CRD applied earlier in the same file may not be served yet.
        with anyio.move_on_after(10):
            while not self.watched.is_complete:
                await self.watched.follow_kinds()
                await anyio.sleep(0.02)
        kind = await self._client.kind(f"{manifest['apiVersion']}/{manifest['kind']}")
        default = {"namespace": "default"} if kind.namespaced else {}
        await self._client.apply(manifest | {"metadata": default | manifest["metadata"]})


def _content(obj: Object) -> Object:
    """The fields that a reset restores. The status of a built-in kind is left to Kubernetes."""
    metadata = {name: value for name, value in obj.get("metadata", {}).items() if name not in _BOOKKEEPING}
    group = obj.get("apiVersion", "").rpartition("/")[0]
    built_in = "." not in group or group.endswith(".k8s.io")
    return {name: value for name, value in obj.items() if name != "status" or not built_in} | {"metadata": metadata}


def _is_derived(key: Key, obj: Object) -> bool:
    """Whether Kubernetes made this object, as it makes Pods for a Deployment. Such objects are not compared."""
    controllers = (each["apiVersion"] for each in obj["metadata"].get("ownerReferences", ()) if each.get("controller"))
    standard = (key.kind, key.name) in (("ConfigMap", "kube-root-ca.crt"), ("ServiceAccount", "default"))
    return key.kind == LEASE or standard or any(version in ("apps/v1", "batch/v1") for version in controllers)
