"""One cluster's Nodes, by the instance that each runs on, and the writes that a pool makes to them."""

import json
from collections.abc import Awaitable, Callable, Iterable, Iterator
from dataclasses import replace
from datetime import UTC, datetime
from urllib.parse import quote

import anyio

from adapters.aws.planning import node_marks
from adapters.aws.state import Node, NodeMarks, Pod, Taint
from reconciler import ApiError, Client, Object, Rule, Runtime

# The label finds a Node after EC2 has stopped listing its instance. The label and annotations are a stored format.
DRAINED_FOR = "reconciler.dev/drained-for"
DRAIN_STARTED = "reconciler.dev/drain-started"
MANAGED = "reconciler.dev/managed-keys"

RULES = (
    Rule("", "nodes", ("get", "list", "watch", "patch", "delete")),
    Rule("", "pods", ("list",)),
    Rule("", "pods/eviction", ("create",)),
    Rule("", "persistentvolumeclaims", ("get",)),
    Rule("storage.k8s.io", "volumeattachments", ("list",)),
)
NODE = "v1/Node"
_JSON = {"Content-Type": "application/json"}
_CORDON_TAINT = "node.kubernetes.io/unschedulable"


class Nodes:
    """The Node watch, started by the first pool. Heartbeats change no field that is kept here, so wake no pool."""

    def __init__(self, runtime: Runtime, changed: Callable[[str], None], *, remote: bool = False) -> None:
        """`changed` is called with the instance id of each Node that changes."""
        self.remote = remote
        """Whether a pool's kubeconfig, and so a tenant, chose the server."""
        self._runtime = runtime
        self._changed = changed
        self._by_name: dict[str, Node] = {}
        self._starting = anyio.Lock()
        self._ready: Callable[[], Awaitable[None]] | None = None

    @property
    def client(self) -> Client:
        return self._runtime.client

    async def check(self) -> None:
        """Raise unless the server answers now, and the watch can be trusted."""
        await self.client.get(NODE, "reconciler-probe")
        await self._synced()

    async def missing_rights(self) -> list[str]:
        """A drain that is refused halfway would hold a deletion for ever, so the rights are asked for first."""
        missing, path = [], "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
        for rule, verb in ((each, verb) for each in RULES for verb in each.verbs):
            resource, _, subresource = rule.resource.partition("/")
            asked = {"group": rule.group, "resource": resource, "subresource": subresource, "verb": verb}
            body = json.dumps({"spec": {"resourceAttributes": asked}})
            answer = await self.client.connection.request("review access", "POST", path, None, body.encode(), _JSON)
            missing += [] if json.loads(answer)["status"]["allowed"] else [f"{verb} {rule.resource}"]
        return missing

    async def _synced(self) -> None:
        async with self._starting:
            self._ready = self._ready or await self._runtime.mirror(NODE, self._update)
        await self._ready()

    async def of(self, instances: Iterable[str], owner_digest: str) -> dict[str, Node]:
        await self._synced()
        ids, found = set(instances), {}
        ours = [each for each in self._by_name.values() if each.instance in ids or each.drained_for == owner_digest]
        # An instance that registered again under another name has two Nodes. The later one runs its Pods.
        for node in sorted(ours, key=lambda each: (bool(each.drain_started), each.created, each.name)):
            draining = node.drain_started and node.instance in ids
            found[node.instance] = await self._with_drain_progress(node) if draining else node
        return found

    async def _with_drain_progress(self, node: Node) -> Node:
        pods = await self._runtime.client.list("v1/Pod", fields=f"spec.nodeName={node.name}")
        running = [pod for pod in pods if pod.get("status", {}).get("phase") not in ("Succeeded", "Failed")]
        evictable = [pod for pod in running if _is_evictable(pod)]
        leaving = [_pod(pod) for pod in evictable if not _tolerates_cordon(pod)]
        # A Pod that would come straight back ends with the instance, but not while its disruption budget forbids that.
        leaving = leaving or [pod for pod in map(_pod, evictable) if await self._is_protected(pod)]
        # With no kubelet to unmount them, volumes detach sooner if the instance is terminated.
        if leaving or not node.ready:
            return replace(node, pods=tuple(leaving))
        attachments = await self._runtime.client.list("storage.k8s.io/v1/VolumeAttachment")
        sources = (each["spec"]["source"] for each in attachments if each["spec"]["nodeName"] == node.name)
        attached = {each.get("persistentVolumeName") for each in sources}
        # The volumes of the Pods that stay never detach.
        for namespace, name in {claim for pod in running for claim in _claims(pod)} if attached else ():
            if claim := await self._runtime.client.get("v1/PersistentVolumeClaim", name, namespace):
                attached.discard(claim["spec"].get("volumeName"))
        return replace(node, volumes=tuple(sorted(attached - {None})))

    async def _is_protected(self, pod: Pod) -> bool:
        """Whether an eviction would be refused now. It is asked for as a dry run."""
        path = f"/api/v1/namespaces/{quote(pod.namespace, safe='')}/pods/{quote(pod.name, safe='')}/eviction"
        eviction = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": pod.name},
            "deleteOptions": {"dryRun": ["All"]},
        }
        try:
            await self.client.connection.request(
                f"evict Pod {pod.namespace}/{pod.name}",
                "POST",
                path,
                {"dryRun": "All"},
                json.dumps(eviction).encode(),
                _JSON,
            )
        except ApiError as error:
            return error.code != 404
        return False

    def _update(self, obj: Object, exists: bool) -> None:
        name, new = obj["metadata"]["name"], _parse(obj) if exists else None
        old = self._by_name.pop(name, None)
        if new:
            self._by_name[name] = new
        if new != old:
            for node in filter(None, (old, new)):
                self._changed(node.instance)


async def cordon(client: Client, node: Node, owner_digest: str, now: datetime) -> None:
    """The same write records when the drain started, so that the drain timeout holds across restarts."""
    started = (node.drain_started or now).isoformat(timespec="seconds")
    metadata = {"uid": node.uid, "labels": {DRAINED_FOR: owner_digest}, "annotations": {DRAIN_STARTED: started}}
    await client.patch(NODE, node.name, "", {"metadata": metadata, "spec": {"unschedulable": True}})


async def uncordon(client: Client, node: Node) -> None:
    """End the drain. Someone else's cordon stays: writing the same value did not take the field from its manager."""
    obj = await client.get(NODE, node.name)
    if not obj or obj["metadata"]["uid"] != node.uid:
        return
    others = (each for each in obj["metadata"].get("managedFields", ()) if each.get("manager") != client.field_manager)
    is_theirs = any("f:unschedulable" in each.get("fieldsV1", {}).get("f:spec", {}) for each in others)
    metadata = {
        "resourceVersion": obj["metadata"]["resourceVersion"],
        "labels": {DRAINED_FOR: None},
        "annotations": {DRAIN_STARTED: None},
    }
    await client.patch(
        NODE, node.name, "", {"metadata": metadata, "spec": {} if is_theirs else {"unschedulable": None}}
    )


async def mark(client: Client, seen: Node, wanted: NodeMarks) -> None:
    """Taints are one list, which others write too, so it is read again and written back under a precondition."""
    obj = await client.get(NODE, seen.name)
    if not obj or not (node := _parse(obj)) or node.uid != seen.uid:
        return
    labels, taints = node_marks.merged(node, wanted)
    kept = [each for each in obj["spec"].get("taints", ()) if _taint(each) in taints]
    metadata = {
        "resourceVersion": obj["metadata"]["resourceVersion"],
        "labels": {**dict.fromkeys(node.marks.labels.keys() - labels.keys()), **wanted.labels},
        "annotations": {MANAGED: node_marks.managed_keys(node, wanted)},
    }
    added = [each._asdict() for each in sorted(taints - node.marks.taints)]
    await client.patch(NODE, node.name, "", {"metadata": metadata, "spec": {"taints": [*kept, *added]}})


def _taint(taint: Object) -> Taint:
    return Taint(taint["key"], taint["effect"], taint.get("value", ""))


def _pod(pod: Object) -> Pod:
    metadata = pod["metadata"]
    return Pod(metadata["namespace"], metadata["name"], metadata["uid"], "deletionTimestamp" in metadata)


def _is_evictable(pod: Object) -> bool:
    """A static Pod and a DaemonSet's Pod belong to their Node."""
    metadata = pod["metadata"]
    return not (
        "kubernetes.io/config.mirror" in metadata.get("annotations", {})
        or any(each["kind"] == "DaemonSet" and each.get("controller") for each in metadata.get("ownerReferences", ()))
    )


def _tolerates_cordon(pod: Object) -> bool:
    return any(
        each.get("key", _CORDON_TAINT) == _CORDON_TAINT
        and not each.get("value")
        and each.get("effect", "NoSchedule") == "NoSchedule"
        for each in pod["spec"].get("tolerations", ())
    )


def _claims(pod: Object) -> Iterator[tuple[str, str]]:
    metadata = pod["metadata"]
    for volume in pod["spec"].get("volumes", ()):
        if "persistentVolumeClaim" in volume:
            yield metadata["namespace"], volume["persistentVolumeClaim"]["claimName"]
        elif "ephemeral" in volume:
            yield metadata["namespace"], f"{metadata['name']}-{volume['name']}"


def _parse(obj: Object) -> Node | None:
    metadata, provider = obj["metadata"], obj.get("spec", {}).get("providerID", "")
    if not provider.startswith("aws://"):
        return None
    ready: Object = next((each for each in obj.get("status", {}).get("conditions", ()) if each["type"] == "Ready"), {})
    try:
        started = datetime.fromisoformat(metadata.get("annotations", {})[DRAIN_STARTED]).astimezone(UTC)
    except (KeyError, ValueError):
        started = None
    return Node(
        name=metadata["name"],
        uid=metadata["uid"],
        instance=provider.rpartition("/")[2],
        ready=ready.get("status") == "True",
        since=datetime.fromisoformat(ready.get("lastTransitionTime") or metadata["creationTimestamp"]),
        created=metadata["creationTimestamp"],
        marks=NodeMarks(metadata.get("labels", {}), frozenset(map(_taint, obj["spec"].get("taints", ())))),
        managed=metadata.get("annotations", {}).get(MANAGED, ""),
        drain_started=started,
        drained_for=metadata.get("labels", {}).get(DRAINED_FOR, ""),
        uncordoned=bool(started) and not obj["spec"].get("unschedulable"),
    )
