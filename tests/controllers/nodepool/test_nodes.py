"""Instances that are Nodes: registration, draining and removal."""

import pytest

from tests.controllers.nodepool.commands import enforce, ids
from tests.controllers.nodepool.pools import NODE_POOL, aws, spec
from tests.fixtures.widgets import CLAIM, DAEMON_SET, manifest, workload
from tests.world import condition, eventually

NODE, POD, BUDGET = "v1/Node", "v1/Pod", "policy/v1/PodDisruptionBudget"
ATTACHMENT = "storage.k8s.io/v1/VolumeAttachment"
REGISTERS = {"nodeRegistration": {"timeout": "15m"}}


@pytest.fixture(autouse=True)
def _nodes_register(cloud):
    cloud.configure(register_nodes=True)
    enforce(cloud)


async def occupy(world, node, *, protected, **fields):
    """Put a Pod on the node, under a budget that allows no disruption if `protected`."""
    pod = manifest(POD, "tenant", spec={"nodeName": node, "containers": [{"name": "main", "image": "example.com/app"}]})
    pod["spec"] |= fields
    pod["metadata"]["labels"] = {"app": "tenant"}
    await eventually(lambda: world.get("v1/ServiceAccount", "default"))
    await world.apply(pod)
    await world.exists(POD, "tenant", lambda pod: pod["status"]["phase"] == "Running")
    if protected:
        await world.apply(
            manifest(BUDGET, "b", spec={"minAvailable": 1, "selector": {"matchLabels": {"app": "tenant"}}})
        )
        await world.exists(BUDGET, "b", lambda budget: budget["status"].get("currentHealthy") == 1)


async def test_ready_means_a_ready_node(world, cloud):
    cloud.configure(node_delay=3600)
    async with cloud.operator():
        await world.create(**spec(1), **REGISTERS)
        await eventually(lambda: [each for each in cloud.instances() if each["state"] == "running"])
        await world.settle()
        await world.reports("WaitingForRolloutComplete", "0 of 1 instances are ready")
        cloud.advance_clock(3600)
        await world.edit(nodeRegistration={"timeout": "2h"})
        await world.ready()


async def test_an_instance_that_never_registers_degrades_the_pool_and_is_replaced(world, cloud):
    cloud.configure(register_nodes=False)
    async with cloud.operator():
        await world.create(**spec(1), nodeRegistration={"timeout": "2s"})
        owner = await world.reports("LaunchesFailing", "did not register as a Node in time", type="Degraded")
        assert condition(owner, "ValidationSucceeded")["status"] == "True"
        cloud.configure(register_nodes=True)
        assert condition(await world.ready(), "Degraded")["status"] == "False"
    assert cloud.instances()[0]["state"] == "terminated"


async def test_a_node_that_stays_unready_is_repaired(world, cloud):
    async with cloud.operator():
        await world.create(**spec(1), nodeRegistration={"timeout": "3s"}, management={"autoRepair": True})
        await world.ready()
        node = cloud.instances()[0]["node_name"]
        await world.patch(NODE, node, {"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}, "status")
        await world.gone(NODE, node)
        await world.ready()
    assert [each["state"] for each in cloud.instances()] == ["terminated", "running"]


async def test_a_drain_respects_a_budget_survives_a_kill_and_ends_with_the_node_removed(world, cloud):
    process = cloud.process()
    await world.create(**spec(1), **REGISTERS)
    await world.ready()
    node = cloud.instances()[0]["node_name"]
    await occupy(world, node, protected=True)
    await world.apply(workload("agent", DAEMON_SET))
    await world.exists(DAEMON_SET, "agent", lambda agent: agent["status"].get("numberReady", 0) >= 2)

    await world.edit(replicas=0)
    await world.reports("WaitingForRolloutComplete", "disruption budget")
    cordoned = await world.get(NODE, node)
    assert cordoned["spec"]["unschedulable"]
    process.kill()
    async with cloud.operator():
        await world.settle()
        assert (await world.get(NODE, node))["metadata"]["annotations"] == cordoned["metadata"]["annotations"]
        assert cloud.instances()[0]["state"] == "running"

        await world.delete(BUDGET, "b")
        await world.ready()
    assert (await world.get(NODE, node), await world.get(POD, "tenant"), cloud.counts()) == (None, None, (0, 0))
    assert {request.name for request in world.writes("pods")} == {"tenant"}
    await world.delete(DAEMON_SET, "agent")


async def test_a_drain_that_outlasts_its_timeout_does_not_hold_up_deletion(world, cloud):
    async with cloud.operator():
        await world.create(**spec(1), **REGISTERS, nodeDrainTimeout="3s")
        await world.ready()
        node = cloud.instances()[0]["node_name"]
        await occupy(world, node, protected=True)
        await world.remove()
        await world.reports("Deleting", "draining Node")
        await world.removed()
    assert (await world.get(NODE, node), cloud.counts()) == (None, (0, 0))


async def test_a_budget_holds_a_roll_past_the_drain_timeout_and_a_kept_pool_gives_its_node_back(world, cloud):
    async with cloud.operator():
        await world.create(**spec(1), **REGISTERS, nodeDrainTimeout="1ms")
        await world.ready()
        node = cloud.instances()[0]["node_name"]
        await occupy(world, node, protected=True, tolerations=[{"operator": "Exists"}])
        await world.edit(**aws(instanceType="m5.large"))
        owner = await world.reports("WaitingForRolloutComplete", "the disruption budget b does not allow it")
        assert f"({world.namespace}/tenant), with no time limit" in condition(owner)["message"]

        await world.patch(NODE, node, {"spec": {"unschedulable": False}})
        await world.exists(NODE, node, lambda found: found["spec"].get("unschedulable"))
        await world.patch(NODE_POOL, "w", {"metadata": {"annotations": {"reconciler.dev/prune": "Disabled"}}})
        await world.remove()
        await world.removed()
        assert ("unschedulable" in (await world.get(NODE, node))["spec"], cloud.counts()) == (False, (2, 0))

        await world.create(**spec(1, instanceType="m5.large"), **REGISTERS, readyNodeDrainTimeout="1s")
        await world.ready()
    assert (await world.get(NODE, node), cloud.counts()) == (None, (1, 0))


async def test_calling_off_a_drain_removes_only_the_operators_own_cordon(world, cloud):
    async def cordon(value):
        await world.patch_as("kubectl", NODE, node, {"spec": {"unschedulable": value}})

    async def start_drain():
        await world.edit(replicas=0)
        await world.reports("WaitingForRolloutComplete", "disruption budget")

    async def is_cordoned_after_a_revert():
        await world.edit(replicas=1)
        await world.ready()
        found = await world.get(NODE, node)
        assert "reconciler.dev/drain-started" not in found["metadata"]["annotations"]
        return found["spec"].get("unschedulable", False)

    async with cloud.operator():
        await world.create(**spec(1), **REGISTERS)
        await world.ready()
        node = cloud.instances()[0]["node_name"]
        await occupy(world, node, protected=True)
        await cordon(True)
        await start_drain()
        assert await is_cordoned_after_a_revert()

        # The administrator gives theirs up, so the one that follows is the operator's.
        await start_drain()
        await cordon(None)
        await world.exists(NODE, node, lambda found: found["spec"].get("unschedulable"))
        assert not await is_cordoned_after_a_revert()
        await start_drain()

    await cordon(None)
    await cordon(True)
    await world.remove(propagation="Orphan")
    async with cloud.operator():
        await world.removed()
    kept = await world.get(NODE, node)
    assert (kept["spec"]["unschedulable"], kept["metadata"]["labels"].get("reconciler.dev/drained-for")) == (True, None)


async def test_a_node_is_removed_even_after_ec2_has_forgotten_its_instance(world, cloud):
    cloud.configure(shutting_down_seconds=600)
    async with cloud.operator():
        await world.create(**spec(1), **REGISTERS)
        await world.ready()
        await world.edit(replicas=0)
        await world.reports("WaitingForRolloutComplete", "to terminate")
    cloud.advance_clock(2 * 3600)
    async with cloud.operator():
        await world.gone(NODE, cloud.instances()[0]["node_name"])


async def test_a_roll_whose_replacement_never_joins_stalls_though_the_spec_asks_for_no_registration(world, cloud):
    async with cloud.operator():
        await world.create(**spec(2))
        await world.ready()
        for instance in cloud.instances():
            await world.exists(NODE, instance["node_name"])
        cloud.configure(register_nodes=False)
        await world.edit(**aws(instanceType="m5.large"))
        await world.reports("WaitingForRolloutComplete", "the roll waits for a Ready Node")
        await world.settle()
    assert [each["state"] for each in cloud.instances()] == ["running"] * 3


async def test_when_a_node_was_first_missed_is_kept_across_a_restart(world, cloud):
    async with cloud.operator():
        await world.create(**spec(1), **REGISTERS)
        await world.ready()
    cloud.advance_clock(2 * 3600)
    await world.delete(NODE, cloud.instances()[0]["node_name"])
    notes = []
    for _ in range(2):
        async with cloud.operator():
            await world.reports("WaitingForRolloutComplete", "0 of 1 instances are ready")
            await world.settle()
        notes.append((await world.owner())["status"]["journal"]["notes"]["aws"])
    assert notes[0] == notes[1]
    assert [note.split()[0] for note in notes[0]] == ["account", "nodeless", "subnets", "zone"]
    assert cloud.counts() == (1, 0)


async def test_a_drain_leaves_pods_that_tolerate_the_cordon_and_waits_for_the_other_volumes_to_detach(world, cloud):
    async with cloud.operator():
        await world.create(**spec(1), **REGISTERS)
        await world.ready()
        node = cloud.instances()[0]["node_name"]
        for name in ("staying", "nfs"):
            wanted = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
            await world.apply(manifest(CLAIM, name, spec=wanted | {"volumeName": f"{node}-{name}"}))
        volumes = [{"name": name, "persistentVolumeClaim": {"claimName": name}} for name in ("staying", "nfs")]
        await occupy(world, node, protected=False, tolerations=[{"operator": "Exists"}], volumes=volumes)
        names = [f"{node}-{each}" for each in ("staying", "leaving")]
        for name in names:
            attached = {"attacher": "ebs.csi.aws.com", "nodeName": node, "source": {"persistentVolumeName": name}}
            await world.client.create(manifest(ATTACHMENT, name, spec=attached))
        await world.edit(replicas=0)
        await world.reports("WaitingForRolloutComplete", "waiting for volumes to detach")
        assert cloud.instances()[0]["state"] == "running"
        await world.client.delete(ATTACHMENT, names[1])
        await world.ready()
    assert (cloud.counts(), world.writes("pods")) == ((0, 0), [])
    await world.client.delete(ATTACHMENT, names[0])


async def test_an_outage_of_every_node_costs_one_instance_while_no_replacement_joins(world, cloud):
    async with cloud.operator():
        await world.create(**spec(3), **REGISTERS, management={"autoRepair": True})
        await world.ready()
        await world.edit(nodeRegistration={"timeout": "1s"})
        cloud.configure(register_nodes=False)
        before = cloud.live_instances()
        for each in before:
            unready = {"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}
            await world.patch(NODE, each["node_name"], unready, "status")
        await eventually(lambda: sum(each["ended"] is not None for each in cloud.instances()) >= 3)
    assert len(ids(before) & ids(cloud.live_instances())) == 2
