"""The cluster that trials run on: set up once for a scenario, and reset after each run."""

import math
import os
import secrets
import shlex
import shutil
import subprocess
import sys
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import Any, Self

import anyio
import anyio.to_thread

from reconciler.install.guard import ALLOW_DELETION, GUARDED_BY
from reconciler.kube.cache.cache import Cache
from reconciler.kube.client import Client, encode
from reconciler.kube.errors import ApiError, KubeError
from reconciler.kube.kinds import Kind, Object
from reconciler.kube.patches import merge_patch
from reconciler.testing.cluster.binaries import helm_folders
from reconciler.testing.cluster.local import LocalCluster
from reconciler.testing.crash.forkserver import Fork, ForkServers
from reconciler.testing.crash.objects import CRD, ClusterObjects, is_derived, is_put_back
from reconciler.testing.crash.scenario import OutputOf, Scenario, ScenarioError, Step, WaitFor
from reconciler.testing.crash.state import Key, Normalizer
from reconciler.testing.errors import LocalClusterError
from reconciler.testing.outside import OutsideService
from reconciler.testing.process import Process
from reconciler.testing.proxy.requests import Request

_BOOKKEEPING = ("uid", "resourceVersion", "generation", "creationTimestamp", "managedFields")
_WEBHOOKS = "WebhookConfiguration.admissionregistration.k8s.io"
_NOT_INHERITED = ("KUBERNETES_SERVICE_HOST", "KUBERNETES_SERVICE_PORT")


class StepRefused(ScenarioError):
    """A step cannot be taken now."""


class TrialCluster:
    def __init__(
        self,
        scenario: Scenario,
        folder: Path,
        binaries: Path,
        local: LocalCluster,
        client: Client,
        cache: Cache,
        fork_servers: ForkServers,
    ) -> None:
        self.scenario, self.folder, self.local, self.client = scenario, folder, local, client
        self.watched = ClusterObjects(cache, Normalizer(scenario.ignore))
        self.kubeconfig = local.kubeconfig
        """With the rights that the controller is to have."""
        self._binaries, self._run = binaries, secrets.token_hex(4)
        self.deleted_uid = ""
        """Of the object that the latest `delete` step named. The controller may make another of that name."""
        self.service_settings: dict[str, dict[str, Any]] = {}
        self._before_setup: set[Key] = set()
        self._pristine: dict[Key, Object] = {}
        self._after_setup: dict[Key, Object] = {}
        self._has_old_versions = False
        self._fork_servers = fork_servers

    @classmethod
    @asynccontextmanager
    async def open(
        cls,
        scenario: Scenario,
        folder: Path,
        directory: Path,
        services: Sequence[OutsideService],
        binaries: Path,
        fork_servers: ForkServers,
    ) -> AsyncIterator[Self]:
        async with AsyncExitStack() as stack:
            local = LocalCluster(directory, binaries=binaries, services=services)
            await anyio.to_thread.run_sync(stack.enter_context, local)
            client = await stack.enter_async_context(Client.connect(local.kubeconfig, field_manager="crashtest"))
            cache = await stack.enter_async_context(Cache.open(client))
            cluster = cls(scenario, folder, binaries, local, client, cache, fork_servers)
            stack.callback(fork_servers.close)
            await cluster._set_up()
            cluster.service_settings = await cluster._with_outputs(scenario.services.settings)
            yield cluster

    def start(self, command: Sequence[str], log: Path, environment: Mapping[str, str]) -> Process:
        """Run one of the scenario's commands."""
        argv, variables = self._prepare(command, environment)
        return Process(argv, log=log, env=variables, cwd=self.folder)

    def fork(self, command: Sequence[str], log: Path, environment: Mapping[str, str]) -> Fork:
        """As `start`, with the scenario's `preload` already imported."""
        argv, variables = self._prepare(command, environment)
        return self._fork_servers.start(argv, log=log, env=variables, cwd=self.folder)

    def _prepare(self, command: Sequence[str], environment: Mapping[str, str]) -> tuple[list[str], dict[str, str]]:
        """The arguments, and an environment that reaches this cluster and none of the user's."""
        dropped = {*self.local.unset_variables(), *_NOT_INHERITED}
        own = self.local.environment() | dict(environment)
        if reserved := sorted(self.scenario.env.keys() & {*own, *dropped}):
            raise ScenarioError(
                f"env.{reserved[0]}: the explorer sets this, to keep the controller in the test cluster"
            )
        variables = {name: value for name, value in os.environ.items() if name not in dropped}
        # `python` must find the virtual environment with the controller's packages, even if that is not activated.
        variables["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), variables.get("PATH", "")])
        variables |= {name: self._filled(value, own["KUBECONFIG"]) for name, value in self.scenario.env.items()} | own
        variables["PATH"] = os.pathsep.join([variables["PATH"], str(self._binaries), *helm_folders()])
        variables["KUBECACHEDIR"] = str(self.local.directory / "kubectl-cache")
        command = [self._filled(each, own["KUBECONFIG"]) for each in command]
        program = str(self.folder / command[0]) if os.sep in command[0] else command[0]
        if not (found := shutil.which(program, path=variables["PATH"])):
            raise ScenarioError(f"cannot run {command[0]}: there is no such program")
        return [found, *command[1:]], variables

    def _filled(self, text: str, kubeconfig: str) -> str:
        text = text.replace("{kubeconfig}", kubeconfig).replace("{scratch}", str(self.local.directory))
        return text.replace("{run}", self._run)

    async def run(self, command: Sequence[str], environment: Mapping[str, str], *, timeout: float) -> str:
        """Run a command to its end. Returns how it failed, if it did."""
        code = None
        with self.start(command, self.local.directory / "logs" / "commands.log", environment) as process:
            with anyio.move_on_after(timeout):
                code = await anyio.to_thread.run_sync(process.wait, abandon_on_cancel=True)
            ending = f"did not end in {timeout:g}s" if code is None else f"exited with {code}"
            return "" if code == 0 else f"{shlex.join(command)} {ending}:\n{process.output()[-2000:]}".strip(":\n")

    async def _with_outputs(self, value: Any) -> Any:
        if isinstance(value, list):
            return [await self._with_outputs(each) for each in value]
        if isinstance(value, dict):
            return {name: await self._with_outputs(each) for name, each in value.items()}
        if not isinstance(value, OutputOf):
            return value
        argv, variables = self._prepare(value.output_of, {})
        done = await anyio.run_process(argv, stdin=subprocess.DEVNULL, env=variables, cwd=self.folder, check=False)
        if done.returncode:
            complaint = done.stderr.decode(errors="replace")[-2000:].rstrip()
            raise ScenarioError(f"outputOf: {shlex.join(value.output_of)} exited with {done.returncode}:\n{complaint}")
        return done.stdout.decode(errors="replace").rstrip("\n")

    def objects(self) -> dict[Key, Object]:
        """What the scenario and the controller have made or changed."""
        return {
            key: obj
            for key, obj in self.watched.objects.items()
            if not (key in self._before_setup and _is_same(obj, self._after_setup[key])) and not is_derived(key, obj)
        }

    async def run_step(self, step: Step) -> int:
        """Returns the revision just after the step. Raises `StepRefused`."""
        written = None
        try:
            for manifest in step.apply.objects if step.apply else ():
                written = await self._apply(manifest)
            if step.patch:
                kind, key = self.locate(step.patch.object)
                written = await self.client.patch(kind, key.name, key.namespace, step.patch.merge)
            if step.delete:
                kind, key = self.locate(step.delete)
                self.deleted_uid = self.watched.objects.get(key, {}).get("metadata", {}).get("uid", "")
                if not await self.client.delete(kind, key.name, key.namespace):
                    raise StepRefused(f"there is no {key}")
                written = self.watched.objects.get(key)
            return int(written["metadata"]["resourceVersion"]) if written else await self.revision()
        except KubeError as error:
            raise StepRefused(str(error)) from None

    async def revision(self) -> int:
        """etcd's revision now, from a write to a kind that is not compared."""
        metadata = {
            "name": "crashtest",
            "namespace": "kube-node-lease",
            "annotations": {"at": str(anyio.current_time())},
        }
        lease = {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata}
        return int((await self.client.apply(lease))["metadata"]["resourceVersion"])

    def resources_of_steps(self) -> set[str]:
        """The plurals of the kinds that the steps name."""
        steps = self.scenario.steps
        words = [each["kind"] for step in steps if step.apply for each in step.apply.objects]
        words += (
            name.partition("/")[0] for step in steps if (name := step.patch.object if step.patch else step.delete)
        )
        return {kind.plural for word in words if (kind := self.watched.kind_named(word))}

    async def touch(self, request: Request) -> None:
        """Give the object of this request a new resource version, as another writer would, and change nothing else."""
        kinds = self.watched.kinds.values()
        kind = next(
            (each for each in kinds if (each.name.group, each.plural) == (request.group, request.resource)), None
        )
        if kind and (obj := await self.client.get(kind, request.name, request.namespace)):
            entry: Object = {"manager": "another-writer", "operation": "Update", "apiVersion": kind.name.api_version}
            entry |= {"fieldsType": "FieldsV1", "fieldsV1": {"f:metadata": {"f:annotations": {"f:touched": {}}}}}
            patch = {"metadata": {"managedFields": [*obj["metadata"].get("managedFields", ()), entry]}}
            with suppress(ApiError):
                await self.client.patch(kind, request.name, request.namespace, patch)

    async def expire_leases(self, names: Iterable[tuple[str, str]]) -> None:
        """Client-go times a Lease from when it first sees it, so the holder is removed too."""
        expired = {"holderIdentity": "", "leaseDurationSeconds": 1, "renewTime": "2000-01-01T00:00:00.000000Z"}
        for namespace, name in names:
            with suppress(ApiError):
                await self.client.patch("coordination.k8s.io/v1/Lease", name, namespace, {"spec": expired})

    def locate(self, reference: str) -> tuple[Kind, Key]:
        word, _, name = reference.partition("/")
        if not (kind := self.watched.kind_named(word)):
            raise StepRefused(f"the cluster has no kind named {word}; put its CRD in setup")
        keys = [key for key in self.watched.objects if (key.kind, key.name) == (kind.name.unversioned, name)]
        if len(keys) > 1:
            raise ScenarioError(f"{reference} is in several namespaces; give the objects different names")
        return kind, keys[0] if keys else Key(kind.name.unversioned, *kind.key("default", name))

    async def unmet(self, wait_for: WaitFor, *, may_be_absent: bool) -> str:
        """Why the condition does not hold yet; empty if it holds."""
        kind, key = self.locate(wait_for.object)
        if not (obj := self.watched.objects.get(key)):
            return "" if may_be_absent else f"{key} does not exist"
        if path := wait_for.json_path:
            value, wanted = await self._json_path(kind, key, path), wait_for.equals
            holds = bool(value) if wanted is None else value == wanted
            return "" if holds else f"{path} of {key} is {value!r}" + ("" if wanted is None else f", not {wanted!r}")
        status, generation = obj.get("status") or {}, obj["metadata"].get("generation")
        found: Object = next(
            (each for each in status.get("conditions") or () if each.get("type") == wait_for.condition), {}
        )
        current = found.get("observedGeneration", status.get("observedGeneration", generation)) == generation
        holds = found.get("status") == "True" and current
        return "" if holds else f"{key} is not {wait_for.condition}: {found.get('message') or 'it gives no reason'}"

    async def _json_path(self, kind: Kind, key: Key, path: str) -> str:
        """kubectl evaluates it, so the dialect is the one that users know."""
        template = path if "{" in path else f"{{.{path.removeprefix('$').removeprefix('.')}}}"
        get = [
            "get",
            f"{kind.plural}.{kind.name.group}",
            key.name,
            f"--namespace={key.namespace}",
            "--ignore-not-found",
        ]
        try:
            return await anyio.to_thread.run_sync(lambda: self.local.kubectl(*get, f"--output=jsonpath={template}"))
        except LocalClusterError as error:
            raise ScenarioError(f"waitFor.jsonPath: {str(error).partition('failed: ')[2][:200]}") from None

    async def reset(self) -> None:
        """With the controller stopped, undo all that a run did."""
        self._run = secrets.token_hex(4)
        if not self._has_old_versions:
            return await self._put_back()
        # Only the setup can store objects in an old version again.
        for crd in self.watched.converting():
            patch = {"spec": {"conversion": {"strategy": "None", "webhook": None}}}
            await self.client.patch(self.watched.kinds[CRD], crd["metadata"]["name"], "", patch)
        self._after_setup = self._pristine
        await self._put_back()
        return await self._set_up()

    async def _put_back(self) -> None:
        with anyio.move_on_after(60):
            while True:
                await self.watched.follow_kinds()
                added = [key for key in self.watched.objects if key not in self._after_setup]
                changed = [
                    key
                    for key, obj in self._after_setup.items()
                    if not _is_same(self.watched.objects.get(key, {}), obj) and is_put_back(key, obj)
                ]
                # A webhook that the stopped controller served would refuse the rest, so it goes first and returns last.
                hooks = [key for key in self.watched.objects if key.kind.endswith(_WEBHOOKS)]
                if others := [key for key in (*added, *changed) if not key.kind.endswith(_WEBHOOKS)]:
                    added, changed = list(dict.fromkeys([*hooks, *added])), [key for key in changed if key in others]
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
            await self.client.patch(kind, key.name, key.namespace, {"metadata": {"finalizers": None}})
        if "deletionTimestamp" not in obj["metadata"]:
            if GUARDED_BY in obj["metadata"].get("annotations", ()):
                await self.client.patch(kind, key.name, "", {"metadata": {"annotations": {ALLOW_DELETION: "true"}}})
            await self.client.delete(kind, key.name, key.namespace, uid=obj["metadata"]["uid"])
        elif key.kind == "Namespace" and all(each.namespace != key.name for each in added):
            # The namespace controller would take five seconds to find the namespace empty.
            body, headers = encode(obj | {"spec": {"finalizers": []}}), {"Content-Type": "application/json"}
            await self.client.connection.request(
                "finalize", "PUT", kind.path("", key.name, "finalize"), None, body, headers
            )

    async def _restore(self, key: Key, added: Sequence[Key]) -> None:
        kind, wanted, live = (
            self.watched.kinds[key.kind],
            _content(self._after_setup[key]),
            self.watched.objects.get(key),
        )
        if live is None:
            await self.client.create(wanted)
        elif "deletionTimestamp" in live["metadata"]:
            await self._remove(key, added)
        else:
            patch = merge_patch(_content(live), wanted)
            await self.client.patch(kind, key.name, key.namespace, patch)
            if "status" in patch:
                await self.client.patch(
                    kind, key.name, key.namespace, {"status": patch["status"]}, subresource="status"
                )

    async def _set_up(self) -> None:
        await self._wait_until_quiet()
        self._pristine = dict(self.watched.objects)
        self._before_setup = set(self._pristine)
        for number, entry in enumerate(self.scenario.setup):
            try:
                for manifest in entry.apply.objects if entry.apply else ():
                    await self._apply(manifest)
            except (KubeError, StepRefused) as error:
                raise ScenarioError(f"setup[{number}]: {error}") from None
            if entry.run and (failure := await self.run(entry.run, {}, timeout=math.inf)):
                raise ScenarioError(failure)
        await self._wait_until_quiet()
        if account := self.scenario.service_account:
            namespace, name = account.split("/")
            if not await self.client.get("v1/ServiceAccount", name, namespace):
                raise ScenarioError(f"serviceAccount: there is no {account}; make it in setup")
            self.kubeconfig = await anyio.to_thread.run_sync(self.local.service_account_kubeconfig, namespace, name)
        self._has_old_versions = any(each["status"]["storedVersions"][1:] for each in self.watched.converting())
        # The collector cannot list those until the controller converts them, and would take 30 s to give up.
        await anyio.to_thread.run_sync(lambda: self.local.refresh_garbage_collector(wait=not self._has_old_versions))
        await self._wait_until_quiet()
        self._after_setup = dict(self.watched.objects)
        self._before_setup &= self._after_setup.keys()

    async def _wait_until_quiet(self) -> None:
        with anyio.move_on_after(30):
            while not self.watched.is_complete or anyio.current_time() - self.watched.changed_at < 0.5:
                await self.watched.follow_kinds()
                await anyio.sleep(0.05)

    async def _apply(self, manifest: Object) -> Object:
        # A CRD applied earlier in the same file may not be served yet.
        with anyio.move_on_after(10):
            while not self.watched.is_complete:
                await self.watched.follow_kinds()
                await anyio.sleep(0.02)
        kind = await self.client.kind(f"{manifest['apiVersion']}/{manifest['kind']}")
        default = {"namespace": "default"} if kind.namespaced else {}
        metadata = default | manifest["metadata"]
        key = Key(kind.name.unversioned, *kind.key(metadata.get("namespace", ""), metadata.get("name", "")))
        if "deletionTimestamp" in self.watched.objects.get(key, {}).get("metadata", {}):
            raise StepRefused(f"{key} is still being deleted")
        return await self.client.apply(manifest | {"metadata": metadata})


def _is_same(one: Object, other: Object) -> bool:
    return one is other or _content(one) == _content(other)


def _content(obj: Object) -> Object:
    """The fields that a reset restores. The status of a built-in kind is left to Kubernetes."""
    metadata = {name: value for name, value in obj.get("metadata", {}).items() if name not in _BOOKKEEPING}
    group = obj.get("apiVersion", "").rpartition("/")[0]
    built_in = "." not in group or group.endswith(".k8s.io")
    return {name: value for name, value in obj.items() if name != "status" or not built_in} | {"metadata": metadata}
