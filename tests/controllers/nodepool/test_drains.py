"""A drain on a real API server: what it holds on the Node, and what it does with each kind of Pod."""

import pytest

from tests.controllers.nodepool.commands import enforce
from tests.controllers.nodepool.pools import DYNAMIC, aws, spec
from tests.controllers.nodepool.test_nodes import BUDGET, NODE, POD, REGISTERS, occupy
from tests.fixtures.widgets import manifest
from tests.world import condition, eventually

STARTED, DRAINED_FOR = "reconciler.dev/drain-started", "reconciler.dev/drained-for"
EXCLUDED = "node.kubernetes.io/exclude-from-external-load-balancers"
DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"
WAITING = "WaitingForRolloutComplete"


@pytest.fixture(autouse=True)
def _nodes_register(cloud):
    cloud.configure(register_nodes=True)
    enforce(cloud)


async def run_pod(world, name, node, metadata=None, **fields):
    pod = manifest(POD, name, spec={"nodeName": node, "containers": [{"name": "a", "image": "example.com/a"}]} | fields)
    pod["metadata"] |= metadata or {}
    await eventually(lambda: world.get("v1/ServiceAccount", "default"))
    await world.apply(pod)
    await world.exists(POD, name, lambda pod: pod["status"]["phase"] == "Running")


def marks(node):
    labels, annotations = (node["metadata"].get(each, {}) for each in ("labels", "annotations"))
    return node["spec"].get("unschedulable"), labels.get(DRAINED_FOR), labels.get(EXCLUDED), annotations.get(STARTED)


async def test_a_scale_down_spares_the_last_node_of_a_zone_in_which_a_pod_has_a_volume(world, cloud):
    enforce(cloud, "--dynamic-hosts")
    placement = DYNAMIC | {"minZones": 3}
    async with cloud.operator():
        await world.create(**spec(3, zones=3, hostPlacement=placement), **REGISTERS)
        await world.ready()
        assert len({each["zone"] for each in cloud.live_instances()}) == 3
        # Of hosts that are alike, the one with the lowest id is otherwise the first to be emptied.
        first = min(cloud.live_instances(), key=lambda each: each["host"])
        volume = {"name": "data", "persistentVolumeClaim": {"claimName": "data"}}
        await run_pod(world, "db", first["node_name"], volumes=[volume])
        await world.edit(replicas=1)
        await world.ready()
    assert [each["id"] for each in cloud.live_instances()] == [first["id"]]


async def test_a_drain_is_held_whatever_its_node_loses(world, cloud):
    async with cloud.operator():
        await world.create(**spec(1), **REGISTERS, taints=[{"key": "dedicated", "effect": "NoSchedule"}])
        await world.ready()
        name = cloud.instances()[0]["node_name"]
        await occupy(world, name, protected=True)
        await world.edit(replicas=0)
        await world.reports(WAITING, "disruption budget")
        held = marks(node := await world.get(NODE, name))

        def is_held(found):
            return marks(found) == held and found["spec"].get("taints") == node["spec"]["taints"]

        await world.patch_as("kubectl", NODE, name, {"spec": {"unschedulable": None}})
        await world.exists(NODE, name, is_held)
        await world.patch_as("kubectl", NODE, name, {"metadata": {"labels": {DRAINED_FOR: None, EXCLUDED: None}}})
        await world.exists(NODE, name, is_held)
        assert all(held)

    await world.delete(NODE, name)
    async with cloud.operator():
        await world.reports(WAITING, "was deleted during its drain")
        await world.client.create(
            manifest(NODE, name, spec={"providerID": node["spec"]["providerID"]}) | {"status": node["status"]}
        )
        await world.exists(NODE, name, is_held)

        await world.edit(replicas=1)
        await world.ready()
        assert not any(marks(await world.get(NODE, name)))

        await world.patch_as("kubectl", NODE, name, {"metadata": {"labels": {EXCLUDED: ""}}})
        await world.edit(replicas=0)
        await world.reports(WAITING, "disruption budget")
        await world.edit(replicas=1)
        await world.ready()
        assert marks(await world.get(NODE, name)) == (None, None, "", None)
    assert [each["state"] for each in cloud.instances()] == ["running"]


async def test_pods_leave_in_order_and_status_names_those_that_cannot(world, cloud):
    async with cloud.operator():
        await world.create(**spec(1), **REGISTERS)
        await world.ready()
        node = cloud.instances()[0]["node_name"]
        await occupy(world, node, protected=True)
        await world.apply(
            manifest(BUDGET, "c", spec={"minAvailable": 0, "selector": {"matchLabels": {"app": "tenant"}}})
        )
        await run_pod(world, "dns", node, priorityClassName="system-cluster-critical")
        await run_pod(world, "agent", node, {"labels": {"cluster.x-k8s.io/drain": "skip"}})
        await run_pod(world, "batch", node, {"labels": {"cluster.x-k8s.io/drain": "wait-completed"}})
        await world.edit(replicas=0)
        owner = await world.reports(WAITING, "several disruption budgets select it")
        assert "/batch with cluster.x-k8s.io/drain=wait-completed" in condition(owner)["message"]

        for budget in "bc":
            await world.delete(BUDGET, budget)
        await world.gone(POD, "tenant")
        await world.settle()
        assert (await world.uids(POD)).keys() == {"dns", "agent", "batch"}
        await world.patch(POD, "batch", {"status": {"phase": "Succeeded"}}, "status")
        await world.ready()
    assert {request.name for request in world.writes("pods")} == {"tenant", "dns"}


async def test_a_roll_takes_the_other_nodes_first_and_a_deletion_ends_despite_do_not_disrupt(world, cloud):
    async with cloud.operator():
        await world.create(**spec(3), **REGISTERS, nodeDrainTimeout="1s")
        await world.ready()
        # Left to itself, the roll would take them in this order.
        annotated, busy, plain = sorted((each["id"], each["node_name"]) for each in cloud.instances())[::-1]
        await world.patch(NODE, annotated[1], {"metadata": {"annotations": {DO_NOT_DISRUPT: "true"}}})
        await run_pod(world, "training", busy[1], {"annotations": {DO_NOT_DISRUPT: "true"}})
        await world.edit(**aws(instanceType="m5.large"))
        await world.reports(WAITING, f"/training with {DO_NOT_DISRUPT}), with no time limit")
        assert ({each["id"] for each in cloud.instances() if each["ended"]}, world.writes("pods")) == ({plain[0]}, [])

        await world.delete(POD, "training")
        await world.reports(WAITING, f"waiting for Node {annotated[1]} to lose the annotation {DO_NOT_DISRUPT}")
        assert not any(marks(await world.get(NODE, annotated[1])))

        await run_pod(world, "training", annotated[1], {"annotations": {DO_NOT_DISRUPT: "true"}})
        await world.remove()
        await world.removed()
    assert cloud.counts() == (0, 0)


async def test_a_deletion_holds_its_drain_too_and_names_a_writer_that_keeps_undoing_it(world, cloud):
    async def uncordon_until_reported():
        await world.patch_as("kubectl", NODE, node, {"spec": {"unschedulable": None}})
        return f"Node {node} is fought over" in condition(await world.owner())["message"]

    async with cloud.operator():
        await world.create(**spec(1), **REGISTERS)
        await world.ready()
        node = cloud.instances()[0]["node_name"]
        await occupy(world, node, protected=True)
        await world.remove()
        await world.reports("Deleting", "disruption budget")
        await eventually(uncordon_until_reported)
        await world.exists(NODE, node, lambda found: all(marks(found)))
        await world.delete(BUDGET, "b")
        await world.removed()
