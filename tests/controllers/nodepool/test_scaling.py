"""A pool whose size is an autoscaler's to choose, while Git holds the rest."""

import json

import pytest

from controllers.controlplane.api import CONTROL_PLANE
from reconciler.install.crds import install_crds
from tests.controllers.controlplane.planes import part, publish
from tests.controllers.nodepool.commands import enforce, ids
from tests.controllers.nodepool.pools import NODE_POOL, spec
from tests.fixtures.widgets import manifest
from tests.world import condition, eventually

NODE, CRD = "v1/Node", "apiextensions.k8s.io/v1/CustomResourceDefinition"
AUTOSCALER = "autoscaling/v2/HorizontalPodAutoscaler"


@pytest.fixture(autouse=True)
def _printed_policy(cloud):
    enforce(cloud)


def unsized():
    return {"platform": spec(0)["platform"]}


def stand_in(group, version, kind, plural, scope):
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    versions = [{"name": version, "served": True, "storage": True, "schema": schema}]
    names = {"kind": kind, "plural": plural}
    crd = manifest(
        CRD, f"{plural}.{group}", spec={"group": group, "scope": scope, "names": names, "versions": versions}
    )
    crd["metadata"]["annotations"] = {"api-approved.kubernetes.io": "unapproved, a stand-in"}
    return crd


async def scale_of(world, name="w"):
    path = f"/apis/reconciler.dev/v1alpha1/namespaces/{world.namespace}/nodepools/{name}/scale"
    scale = json.loads(await world.client.connection.request("get the scale", "GET", path))
    return scale["spec"].get("replicas", 0), scale["status"].get("selector")


async def has_size(world, replicas, name="w"):
    await world.exists(NODE_POOL, name, lambda pool: pool["spec"].get("replicas") == replicas)
    await world.ready(name)
    assert await scale_of(world, name) == (replicas, f"reconciler.dev/nodepool={name}")


@pytest.mark.parametrize("how", ["--server-side", "--server-side=false"])
async def test_git_leaves_the_size_alone_once_replicas_has_left_the_manifest(world, cloud, how):
    def apply(fields):
        pool = manifest(NODE_POOL, "w", namespace=world.namespace, spec=fields)
        world.cluster.kubectl("apply", how, "--filename=-", stdin=json.dumps(pool))

    async with cloud.operator():
        apply(spec(3))
        await world.ready()
        apply(unsized())
        await has_size(world, 3)
        world.cluster.kubectl("scale", "rnp/w", "--current-replicas=3", "--replicas=4", "-n", world.namespace)
        apply(unsized())
        await has_size(world, 4)
    assert [each["state"] for each in cloud.instances()] == ["running"] * 4


@pytest.mark.slow
async def test_a_blueprint_leaves_the_size_alone_once_it_stops_rendering_replicas(world, cloud):
    async def render(fields, tier):
        await publish(world, part("pool", manifest(NODE_POOL, "w", spec=fields | {"nodeLabels": {"tier": tier}})))

    async def has(tier, replicas):
        await world.exists(NODE_POOL, "w", lambda pool: pool["spec"]["nodeLabels"]["tier"] == tier)
        await has_size(world, replicas)

    cloud.process("--controllers=controlplane,nodepool")
    await render(spec(2), "a")
    await world.apply(manifest(CONTROL_PLANE, "w", spec={"blueprint": world.namespace}))
    await has("a", 2)
    await render(unsized(), "b")
    await has("b", 2)
    await world.patch(NODE_POOL, "w", {"spec": {"replicas": 3}}, "scale")
    await render(unsized(), "c")
    await has("c", 3)
    assert [each["state"] for each in cloud.instances()] == ["running"] * 3


async def test_a_pool_with_no_replicas_starts_at_one_stays_at_zero_and_keeps_what_it_takes_back(world, cloud):
    async with cloud.operator():
        await world.create(**unsized())
        await has_size(world, 1)
        await world.edit(replicas=0)
        await has_size(world, 0)
        await world.edit(replicas=None, pausedUntil="true")
        await world.exists(NODE_POOL, "w", lambda pool: pool["spec"].get("replicas") == 0)

        await world.edit(replicas=3, pausedUntil=None)
        await has_size(world, 3)
        before = ids(cloud.live_instances())
        await world.remove(propagation="Orphan")
        await world.removed()
        await world.create(**unsized())
        await has_size(world, 3)
    assert ids(cloud.live_instances()) == before


async def test_scale_has_a_selector_while_the_pool_cannot_launch(world, cloud):
    async with cloud.operator():
        await world.create("a", platform=spec(0, ami="ami-00000000000000000")["platform"])
        await world.create("b", **spec(2), nodeRegistration={"kubeconfigSecretRef": {"name": "missing"}})
        for name, replicas in (("a", 1), ("b", 2)):
            await world.exists(NODE_POOL, name, lambda pool: "replicas" in pool["spec"])
            await world.reports("ValidationFailed", name=name, type="ValidationSucceeded")
            assert await scale_of(world, name) == (replicas, f"reconciler.dev/nodepool={name}")


async def test_scale_down_takes_the_chosen_node_and_then_the_cordoned_one(world, cloud):
    cloud.configure(register_nodes=True)
    async with cloud.operator():
        await world.create(**spec(3), nodeRegistration={})
        await world.ready()
    # Left to itself, scale-down would take them in the opposite order.
    chosen, cordoned, plain = sorted(cloud.instances(), key=lambda each: each["id"])
    first = {"metadata": {"annotations": {"reconciler.dev/scale-down-first": "true"}}}
    await world.patch_as("kubectl", NODE, chosen["node_name"], first)
    await world.patch_as("kubectl", NODE, cordoned["node_name"], {"spec": {"unschedulable": True}})
    async with cloud.operator():
        for left in ([cordoned, plain], [plain]):
            await world.edit(replicas=len(left))
            await world.ready()
            assert ids(cloud.live_instances()) == ids(left)


async def test_the_short_name_finds_a_pool_beside_karpenters_kind(world, tmp_path):
    def get(kind):
        return world.cluster.kubectl("get", kind, "-o", "name", "-n", world.namespace, "--cache-dir", tmp_path).split()

    await world.create(**spec(0))
    await install_crds(world.client, [stand_in("karpenter.sh", "v1", "NodePool", "nodepools", "Cluster")])
    try:
        assert (get("nodepool"), get("rnp")) == ([], ["nodepool.reconciler.dev/w"])
    finally:
        await world.client.delete(CRD, "nodepools.karpenter.sh")
        await world.gone(CRD, "nodepools.karpenter.sh")


@pytest.mark.slow
async def test_a_horizontal_pod_autoscaler_sizes_a_pool_by_an_external_metric(world, cloud):
    # A list of custom resources at this path reads as a metrics adapter's answer.
    metrics = stand_in("external.metrics.k8s.io", "v1beta1", "ExternalMetricValue", "backlog", "Namespaced")
    kind = "external.metrics.k8s.io/v1beta1/ExternalMetricValue"
    target = {"apiVersion": "reconciler.dev/v1alpha1", "kind": "NodePool", "name": "w"}
    metric = {"metric": {"name": "backlog"}, "target": {"type": "AverageValue", "averageValue": "10"}}
    autoscaler = {
        "scaleTargetRef": target,
        "maxReplicas": 5,
        "metrics": [{"type": "External", "external": metric}],
        "behavior": {"scaleDown": {"stabilizationWindowSeconds": 0}},
    }
    await install_crds(world.client, [metrics])
    try:
        async with cloud.operator():
            await world.create(**spec(1))
            await world.edit(replicas=None)
            await world.apply(manifest(AUTOSCALER, "w", spec=autoscaler))
            for backlog, replicas in (("30", 3), ("20", 2)):
                await world.apply(manifest(kind, "jobs") | {"metricName": "backlog", "value": backlog})
                await eventually(lambda replicas=replicas: cloud.counts() == (replicas, 0), 120)
                await has_size(world, replicas)
            assert condition(await world.get(AUTOSCALER, "w"), "ScalingActive")["reason"] == "ValidMetricFound"
    finally:
        await world.delete(AUTOSCALER, "w")
        await world.client.delete(CRD, metrics["metadata"]["name"])
