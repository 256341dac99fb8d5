"""Stands in for the scheduler and the kubelets: `python -m reconciler.testing.cluster.pods KUBECONFIG`.

No container runs. Each Pod is bound to a Node and reported Running and Ready, or Succeeded if it is a Job's, and a
deleted Pod goes at once. Pods on any Node are served. Pods get no address, so nothing ever dials one. The Pod
annotation `reconciler.dev/simulate` changes the outcome for as long as it is there:

    hold    Pending; or not ready, if it was running already
    fail    Failed if it is a Job's; otherwise in a crash loop

Two watches note the latest state of each changed object, and one loop for each acts on those in batches. Writes
carry preconditions, so acting on a stale state fails harmlessly and the newer event follows.
"""

import argparse
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from pathlib import Path

import anyio
import msgspec
import structlog

from reconciler.kube.cache.watch import Watch
from reconciler.kube.client import Client
from reconciler.kube.errors import Conflict, KubeError, NotFound
from reconciler.kube.items import Item
from reconciler.kube.kinds import Object

_ANNOTATION = "reconciler.dev/simulate"
_NODE = "local"
_LABELS = {"kubernetes.io/hostname": _NODE, "kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64"}
_CONCURRENT_WRITES = 8
_RETRY_SECONDS = 0.5
_JSON = {"Content-Type": "application/json"}

log = structlog.get_logger()


class _Backlog:
    """A watch's sink: the objects that have changed since they were last acted on."""

    def __init__(self, act: Callable[[Object], Awaitable[None]], *, with_deleted: bool = False) -> None:
        self.synced = anyio.Event()
        self._act = act
        self._with_deleted = with_deleted
        self._pending: dict[str, Item] = {}
        self._wake = anyio.Event()
        self._writing = anyio.Semaphore(_CONCURRENT_WRITES)

    def listing(self) -> None:
        """Nothing is cached, so a list needs no preparation."""

    def listed(self, items: list[Item], resource_version: str) -> None:
        for item in items:
            self.changed(item, deleted=False)
        self.synced.set()

    def watching(self) -> None:
        """The list has said all there is to say."""

    def changed(self, item: Item, *, deleted: bool) -> None:
        if deleted and not self._with_deleted:
            self._pending.pop(item.metadata.uid, None)
        else:
            self._pending[item.metadata.uid] = item
            self._wake.set()

    def failed(self, error: KubeError) -> None:
        """The watch logs the error and retries."""

    async def run(self) -> None:
        while True:
            await self._wake.wait()
            batch, self._pending, self._wake = self._pending, {}, anyio.Event()
            failed: list[Item] = []
            async with anyio.create_task_group() as tasks:
                for item in batch.values():
                    tasks.start_soon(self._attempt, item, failed)
            for item in failed:
                self._pending.setdefault(item.metadata.uid, item)
            if failed:
                with anyio.move_on_after(_RETRY_SECONDS):
                    await self._wake.wait()
                self._wake.set()

    async def _attempt(self, item: Item, failed: list[Item]) -> None:
        async with self._writing:
            try:
                await self._act(msgspec.json.decode(item.raw))
            except (Conflict, NotFound):
                pass
            except KubeError as error:
                log.warning("will try again", error=str(error))
                failed.append(item)


class _Simulator:
    def __init__(self, client: Client) -> None:
        self._client = client

    async def run(self) -> None:
        await self._register_node()
        backlogs = {"v1/Pod": _Backlog(self._serve_pod), "v1/Node": _Backlog(self._mend_node, with_deleted=True)}
        async with anyio.create_task_group() as tasks:
            for kind, backlog in backlogs.items():
                tasks.start_soon(Watch(self._client, await self._client.kind(kind), backlog).run)
                tasks.start_soon(backlog.run)
            for backlog in backlogs.values():
                await backlog.synced.wait()
            # LocalCluster waits for this line.
            print("simulating Pods", flush=True)

    async def _mend_node(self, node: Object) -> None:
        if node["metadata"]["name"] == _NODE:
            await self._register_node()

    async def _register_node(self) -> None:
        node = await self._client.get("v1/Node", _NODE)
        if node is None:
            metadata = {"name": _NODE, "labels": _LABELS}
            node = await self._client.create({"apiVersion": "v1", "kind": "Node", "metadata": metadata})
        status = node.get("status", {})
        conditions = _with_conditions(status, {"Ready": True}, _now())
        if conditions != status.get("conditions"):
            await self._client.patch("v1/Node", _NODE, "", {"status": {"conditions": conditions}}, subresource="status")

    async def _serve_pod(self, pod: Object) -> None:
        metadata, spec = pod["metadata"], pod["spec"]
        name, namespace = metadata["name"], metadata["namespace"]
        path = f"/api/v1/namespaces/{namespace}/pods/{name}"
        deleting = "deletionTimestamp" in metadata

        if not spec.get("nodeName"):
            if not deleting and not spec.get("schedulingGates"):
                node = _pinned_node(spec) or await self._selected_node(spec.get("nodeSelector", {}))
                binding = {"metadata": {"name": name, "uid": metadata["uid"]}, "target": {"name": node}}
                await self._send(f"bind Pod {namespace}/{name}", "POST", f"{path}/binding", binding)
        elif changes := _status_changes(pod, _now()):
            patch = {"metadata": {"resourceVersion": metadata["resourceVersion"]}, "status": changes}
            await self._client.patch("v1/Pod", name, namespace, patch, subresource="status")
        elif deleting and metadata.get("deletionGracePeriodSeconds"):
            options = {"gracePeriodSeconds": 0, "preconditions": {"uid": metadata["uid"]}}
            await self._send(f"delete Pod {namespace}/{name}", "DELETE", path, options)

    async def _selected_node(self, labels: dict[str, str]) -> str:
        """Our own Node, unless only another one matches and is not cordoned. Other constraints are ignored."""
        if labels.items() <= _LABELS.items():
            return _NODE
        selector = ",".join(f"{key}={value}" for key, value in labels.items())
        nodes = await self._client.list("v1/Node", selector=selector, fields="spec.unschedulable=false")
        return min((each["metadata"]["name"] for each in nodes), default=_NODE)

    async def _send(self, action: str, method: str, path: str, body: Object) -> None:
        await self._client.connection.request(action, method, path, body=msgspec.json.encode(body), headers=_JSON)


def _pinned_node(spec: Object) -> str:
    """The Node that a DaemonSet pinned this Pod to, if any."""
    required = (
        spec.get("affinity", {}).get("nodeAffinity", {}).get("requiredDuringSchedulingIgnoredDuringExecution", {})
    )
    for term in required.get("nodeSelectorTerms") or ():
        for field in term.get("matchFields", ()):
            if field["key"] == "metadata.name" and field["operator"] == "In":
                return str(field["values"][0])
    return ""


def _status_changes(pod: Object, now: str) -> Object:
    """The fields of a bound Pod's status that differ from what its kubelet would report."""
    metadata, status = pod["metadata"], pod.get("status", {})
    if status.get("phase") in ("Succeeded", "Failed"):
        return {}
    started = status.get("startTime", now)
    mode = metadata.get("annotations", {}).get(_ANNOTATION)
    of_job = any(owner["kind"] == "Job" for owner in metadata.get("ownerReferences", ()))

    def exited(code: int, reason: str) -> Object:
        return {"terminated": {"exitCode": code, "reason": reason, "startedAt": started, "finishedAt": now}}

    if "deletionTimestamp" in metadata:
        # Only a Job waits to see how its deleted Pods ended.
        if not of_job:
            return {}
        phase, state = "Failed", exited(137, "Error")
    elif mode == "hold" and status.get("phase") != "Running":
        phase, state = "Pending", {"waiting": {"reason": "ContainerCreating"}}
    elif of_job:
        phase, state = ("Failed", exited(1, "Error")) if mode == "fail" else ("Succeeded", exited(0, "Completed"))
    elif mode == "fail":
        phase, state = "Running", {"waiting": {"reason": "CrashLoopBackOff"}}
    else:
        phase, state = "Running", {"running": {"startedAt": started}}

    ready = "running" in state and mode != "hold"
    conditions = {"PodScheduled": True, "Initialized": True, "ContainersReady": ready, "Ready": ready}
    wanted = {
        "phase": phase,
        "startTime": started,
        "conditions": _with_conditions(status, conditions, now),
        "containerStatuses": [
            {
                "name": container["name"],
                "image": container["image"],
                "imageID": "",
                "ready": ready,
                "started": "running" in state,
                "restartCount": int(mode == "fail" and not of_job),
                "state": state,
                "lastState": {},
            }
            for container in pod["spec"]["containers"]
        ],
    }
    return {field: value for field, value in wanted.items() if status.get(field) != value}


def _with_conditions(status: Object, wanted: dict[str, bool], now: str) -> list[Object]:
    conditions = {condition["type"]: condition for condition in status.get("conditions", ())}
    for name, holds in wanted.items():
        if conditions.get(name, {}).get("status") != str(holds):
            conditions[name] = {"type": name, "status": str(holds), "lastTransitionTime": now}
    return list(conditions.values())


def _now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


async def _simulate(kubeconfig: Path) -> None:
    async with Client.connect(kubeconfig, field_manager="pod-simulator") as client:
        await _Simulator(client).run()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Report the Pods of a cluster that has no kubelets as running.")
    # No default: on a real cluster this would overwrite the status of every Pod.
    parser.add_argument("kubeconfig", type=Path)
    anyio.run(_simulate, parser.parse_args().kubeconfig)
