"""One cluster's Nodes, by the instance that each runs on, and the writes that a pool makes to them."""

import json
from collections.abc import Awaitable, Callable, Collection, Iterable
from dataclasses import replace
from datetime import UTC, datetime
from urllib.parse import quote

import anyio

from adapters.aws.planning import node_marks
from adapters.aws.pool import pods
from adapters.aws.state import DO_NOT_DISRUPT, Node, NodeMarks, Pod, Taint
from reconciler import ApiError, Client, Object, Rule, Runtime

# The label finds a Node after EC2 has stopped listing its instance. The label and annotations are a stored format.
DRAINED_FOR = "reconciler.dev/drained-for"
DRAIN_STARTED = "reconciler.dev/drain-started"
MANAGED = "reconciler.dev/managed-keys"
SCALE_DOWN_FIRST = "reconciler.dev/scale-down-first"
NO_LOAD_BALANCERS = "node.kubernetes.io/exclude-from-external-load-balancers"
_OURS = "reconciler"
"""The value of that label when a drain has set it."""
_SCALE_DOWN_DISABLED = "cluster-autoscaler.kubernetes.io/scale-down-disabled"

RULES = (
    Rule("", "nodes", ("get", "list", "watch", "patch", "delete")),
    Rule("", "pods", ("list",)),
    Rule("", "pods/eviction", ("create",)),
    Rule("", "persistentvolumeclaims", ("get",)),
    Rule("storage.k8s.io", "volumeattachments", ("list",)),
)
NODE = "v1/Node"
_JSON = {"Content-Type": "application/json"}
_HELD_PODS_MAX_AGE = 30.0


class Nodes:
    """The Node watch, started by the first pool. Heartbeats change no field that is kept here, so wake no pool."""

    def __init__(self, runtime: Runtime, changed: Callable[[str], None], *, remote: bool = False) -> None:
        """`changed` is called with the instance id of each Node that changes."""
        self.remote = remote
        """Whether a pool's kubeconfig, and so a tenant, chose the server."""
        self._runtime = runtime
        self._changed = changed
        self._by_name: dict[str, Node] = {}
        self._held_pods_seen: dict[str, float] = {}
        """By Node UID, when it was last seen to have a Pod that asks not to be evicted."""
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

    async def of(self, instances: Iterable[str], owner_digest: str, at_stake: Collection[str] = ()) -> dict[str, Node]:
        """The Pods of the instances `at_stake` are looked up, since a scale-down chooses its zones only once."""
        await self._synced()
        ids, found = set(instances), {}
        ours = [each for each in self._by_name.values() if each.instance in ids or each.drained_for == owner_digest]
        # An instance that registered again under another name has two Nodes. The later one runs its Pods.
        for node in sorted(ours, key=lambda each: (each.created, bool(each.drain_started), each.name)):
            if node.drain_started and node.instance in ids:
                found[node.instance] = await self._with_drain_progress(node)
            elif node.instance in at_stake:
                found[node.instance] = await self._with_pods_weighed(node)
            elif (seen := self._held_pods_seen.get(node.uid)) is not None:
                is_recent = self._runtime.clock.monotonic() - seen < _HELD_PODS_MAX_AGE
                found[node.instance] = replace(node, spared=node.spared or is_recent or await self.has_held_pods(node))
            else:
                found[node.instance] = node
        return found

    async def has_held_pods(self, node: Node) -> bool:
        """Pods are not watched, so this is asked just before a drain. If it is true, `of` shows the Node as spared."""
        now = self._runtime.clock.now()
        if any(pods.must_leave(pod, now) and pods.parse(pod, now).held_by for pod in await self._pods_on(node)):
            self._held_pods_seen[node.uid] = self._runtime.clock.monotonic()
            return True
        self._held_pods_seen.pop(node.uid, None)
        return False

    async def _with_pods_weighed(self, node: Node) -> Node:
        now = self._runtime.clock.now()
        leaving = [pod for pod in await self._pods_on(node) if pods.must_leave(pod, now)]
        is_held = any(pods.parse(pod, now).held_by for pod in leaving)
        # An ephemeral volume ends with its Pod.
        has_claims = any("persistentVolumeClaim" in each for pod in leaving for each in pod["spec"].get("volumes", ()))
        return replace(node, spared=node.spared or is_held, has_claims=has_claims)

    async def _pods_on(self, node: Node) -> list[Object]:
        return [*filter(pods.is_running, await self.client.list("v1/Pod", fields=f"spec.nodeName={node.name}"))]

    async def _with_drain_progress(self, node: Node) -> Node:
        running, now = await self._pods_on(node), self._runtime.clock.now()
        node = replace(node, forwards_traffic=any(pod["spec"].get("hostNetwork") for pod in running))
        parsed = [(pods.parse(pod, now), pods.tolerates_cordon(pod)) for pod in running if pods.must_leave(pod, now)]
        leaving = [pod for pod, would_return in parsed if pod.held_by or not would_return]
        # A Pod that would come straight back ends with the instance, but not while its disruption budget forbids that.
        leaving = leaving or [pod for pod, _ in parsed if await self._is_protected(pod)]
        # With no kubelet to unmount them, volumes detach sooner if the instance is terminated.
        if leaving or not node.ready:
            return replace(node, pods=tuple(leaving))
        attachments = await self._runtime.client.list("storage.k8s.io/v1/VolumeAttachment")
        sources = (each["spec"]["source"] for each in attachments if each["spec"]["nodeName"] == node.name)
        attached = {each.get("persistentVolumeName") for each in sources}
        # The volumes of the Pods that stay never detach.
        for namespace, name in {claim for pod in running for claim in pods.claims(pod)} if attached else ():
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
        else:
            self._held_pods_seen.pop(obj["metadata"]["uid"], None)
        if new != old:
            for node in filter(None, (old, new)):
                self._changed(node.instance)


async def cordon(client: Client, node: Node, owner_digest: str, now: datetime) -> None:
    """The same write records when the drain started, so that the drain timeout holds across restarts."""
    started = (node.drain_started or now).isoformat(timespec="seconds")
    labels = {DRAINED_FOR: owner_digest} | (
        {} if NO_LOAD_BALANCERS in node.marks.labels else {NO_LOAD_BALANCERS: _OURS}
    )
    metadata = {"uid": node.uid, "labels": labels, "annotations": {DRAIN_STARTED: started}}
    await client.patch(NODE, node.name, "", {"metadata": metadata, "spec": {"unschedulable": True}})


async def uncordon(client: Client, node: Node) -> None:
    """End the drain. Someone else's cordon stays: writing the same value did not take the field from its manager."""
    obj = await client.get(NODE, node.name)
    if not obj or obj["metadata"]["uid"] != node.uid:
        return
    others = (each for each in obj["metadata"].get("managedFields", ()) if each.get("manager") != client.field_manager)
    is_theirs = any("f:unschedulable" in each.get("fieldsV1", {}).get("f:spec", {}) for each in others)
    excluded_by_us = obj["metadata"].get("labels", {}).get(NO_LOAD_BALANCERS) == _OURS
    metadata = {
        "resourceVersion": obj["metadata"]["resourceVersion"],
        "labels": {DRAINED_FOR: None} | ({NO_LOAD_BALANCERS: None} if excluded_by_us else {}),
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


def _parse(obj: Object) -> Node | None:
    metadata, provider = obj["metadata"], obj.get("spec", {}).get("providerID", "")
    if not provider.startswith("aws://"):
        return None
    ready: Object = next((each for each in obj.get("status", {}).get("conditions", ()) if each["type"] == "Ready"), {})
    labels, annotations = metadata.get("labels", {}), metadata.get("annotations", {})
    cordoned = bool(obj["spec"].get("unschedulable"))
    try:
        started = datetime.fromisoformat(annotations[DRAIN_STARTED]).astimezone(UTC)
    except (KeyError, ValueError):
        started = None
    return Node(
        name=metadata["name"],
        uid=metadata["uid"],
        instance=provider.rpartition("/")[2],
        ready=ready.get("status") == "True",
        since=datetime.fromisoformat(ready.get("lastTransitionTime") or metadata["creationTimestamp"]),
        created=metadata["creationTimestamp"],
        marks=NodeMarks(labels, frozenset(map(_taint, obj["spec"].get("taints", ())))),
        managed=annotations.get(MANAGED, ""),
        drain_started=started,
        drained_for=labels.get(DRAINED_FOR, ""),
        reopened=bool(started) and not (cordoned and DRAINED_FOR in labels and NO_LOAD_BALANCERS in labels),
        cordoned=cordoned,
        scale_down_first=annotations.get(SCALE_DOWN_FIRST, "false") != "false",
        do_not_disrupt=annotations.get(DO_NOT_DISRUPT) == "true",
        spared=annotations.get(_SCALE_DOWN_DISABLED) == "true",
    )
