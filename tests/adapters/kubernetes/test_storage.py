"""A change that cannot take effect neither blocks the others nor passes for done."""

import pytest

from adapters.kubernetes.objects.claims import is_less
from adapters.kubernetes.planning.stuck_pods import stuck_pod
from tests.fixtures.widgets import (
    CLAIM,
    CONFIG_MAP,
    DEPLOYMENT,
    STATEFUL_SET,
    VOLUME,
    claim,
    config_map,
    manifest,
    part,
    spelled_out,
    stateful_set,
    workload,
)


def size(text):
    return {"spec": {"resources": {"requests": {"storage": text}}}}


def image(tag):
    return {"image": f"example.com/app:{tag}"}


def runs(tag):
    return lambda obj: obj["spec"]["template"]["spec"]["containers"][0]["image"].endswith(f":{tag}")


async def disk(world, *, expandable):
    """A class, named as the namespace is, with one volume of 1Gi."""
    name = world.namespace
    await world.client.apply(
        manifest(
            "storage.k8s.io/v1/StorageClass", name, provisioner="example.com/disks", allowVolumeExpansion=expandable
        )
    )
    spec = {"storageClassName": name, "accessModes": ["ReadWriteOnce"], "capacity": {"storage": "1Gi"}}
    await world.client.apply(
        manifest(VOLUME, name, spec=spec | {"csi": {"driver": "example.com", "volumeHandle": name}})
    )


def stack(world, storage, tag):
    data = claim("data")
    data["spec"] |= size(storage)["spec"] | {"storageClassName": world.namespace}
    return [
        part("a", data, workload("beside", container=image(tag))),
        part("b", workload("after", container=image(tag)), dependsOn=["a"]),
    ]


async def bound(world, name):
    await world.exists(CLAIM, name, lambda obj: obj["status"]["phase"] == "Bound")


async def resize(world, name, storage):
    await world.patch(CLAIM, name, {"status": {"capacity": {"storage": storage}}}, "status")


async def test_a_claim_may_be_grown_from_outside_and_its_own_growth_is_waited_for(world):
    await disk(world, expandable=True)
    async with world.operator(spelled_out()):
        await world.create(components=stack(world, "1Gi", 1))
        await bound(world, "data")
        await world.patch_as("autoscaler", CLAIM, "data", size("2Gi"))
        await resize(world, "data", "2Gi")
        await world.edit(components=stack(world, "1Gi", 2))
        await world.ready()
        assert (await world.get(CLAIM, "data"))["spec"]["resources"] == size("2Gi")["spec"]["resources"]

        await world.edit(components=stack(world, "3Gi", 3))
        await world.exists(DEPLOYMENT, "after", runs(3))
        await world.reports("WaitingForRolloutComplete", "has 2Gi, and is yet to be resized to 3Gi")
        await resize(world, "data", "3Gi")
        await world.ready()

        await world.edit(components=stack(world, "1Gi", 4))
        await world.exists(DEPLOYMENT, "after", runs(4))
        await world.reports("ReconciliationError", "can not be less than")


async def test_a_claim_that_cannot_grow_holds_nothing_back(world):
    await disk(world, expandable=False)
    async with world.operator(spelled_out()):
        await world.create(components=stack(world, "1Gi", 1))
        await bound(world, "data")
        await world.edit(components=stack(world, "2Gi", 2))
        for name in ("beside", "after"):
            await world.exists(DEPLOYMENT, name, runs(2))
        await world.reports("ReconciliationError", "must support resize")


async def test_drift_that_cannot_be_healed_holds_nothing_back(world):
    def components(tag):
        return [part("a", config_map("settings"), workload("app", container=image(tag)))]

    async with world.operator(spelled_out()):
        await world.create(components=components(1))
        await world.ready()
        await world.patch(CONFIG_MAP, "settings", {"data": {"key": "other"}, "immutable": True})
        await world.edit(components=components(2))
        await world.exists(DEPLOYMENT, "app", runs(2))
        await world.reports("ReconciliationError", "cannot heal ConfigMap")


@pytest.mark.parametrize("annotations", [None, {"reconciler.dev/recreate": "true"}], ids=["in place", "recreated"])
async def test_a_claim_templates_size_reaches_the_claims_and_cannot_shrink(world, annotations):
    def components(storage, tag):
        made = stateful_set("db", annotations=annotations, container=image(tag))
        made["spec"]["volumeClaimTemplates"][0]["spec"] |= size(storage)["spec"] | {"storageClassName": world.namespace}
        return [part("a", made)]

    await disk(world, expandable=True)
    async with world.operator(spelled_out()):
        await world.create(components=components("1Gi", 1))
        await bound(world, "data-db-0")
        await world.edit(components=components("2Gi", 2))
        await world.exists(STATEFUL_SET, "db", runs(2))
        await world.exists(CLAIM, "data-db-0", lambda obj: obj["spec"]["resources"]["requests"]["storage"] == "2Gi")
        await world.reports("WaitingForRolloutComplete", "data-db-0 has 1Gi, and is yet to be resized to 2Gi")
        await resize(world, "data-db-0", "2Gi")
        await world.ready()

        await world.edit(components=components("500Mi", 3))
        await world.exists(STATEFUL_SET, "db", runs(3))
        await world.reports("WaitingForRolloutComplete", "cannot shrink to 500Mi")


@pytest.mark.parametrize("tags", [(1, "broken", 1), (1, "broken", 2), ("broken", 1)], ids=["undo", "fix", "first"])
async def test_the_pod_that_blocks_a_stateful_sets_recovery_is_replaced(world, tags):
    async with world.operator(spelled_out()):
        await world.create()
        for tag in tags:
            pods = {"reconciler.dev/simulate": "fail" if tag == "broken" else "run"}
            made = workload("app", STATEFUL_SET, pods=pods, container=image(tag), replicas=2)
            await world.edit(components=[part("a", made)])
            if tag == "broken":
                name = "app-1" if tags[0] == 1 else "app-0"
                await world.exists("v1/Pod", name, lambda pod: "CrashLoopBackOff" in str(pod["status"]))
            else:
                await world.ready()
    assert [each.name for each in world.writes("pods")] == [name]


def pod(ordinal, revision, state="ready", owner="uid"):
    status = {"conditions": [{"type": "Ready", "status": str(state == "ready")}]}
    status["containerStatuses"] = [{"state": {"waiting": {"reason": state}} if state[0].isupper() else {}}]
    metadata = {"name": f"db-{ordinal}", "labels": {"controller-revision-hash": revision}}
    return {"metadata": metadata | {"ownerReferences": [{"uid": owner}]}, "status": status}


@pytest.mark.parametrize(
    ("pods", "partition", "expected"),
    [
        ([pod(0, "old"), pod(1, "withdrawn", "running")], 0, "db-1"),
        ([pod(0, "old"), pod(1, "withdrawn", "running")], 2, None),
        ([pod(0, "old"), pod(1, "withdrawn", "running", owner="another")], 0, None),
        ([pod(0, "old"), pod(1, "new", "CrashLoopBackOff")], 0, None),
        ([pod(0, "old"), pod(1, "old", "ImagePullBackOff")], 0, "db-1"),
        ([pod(0, "old"), pod(1, "old", "running")], 0, None),
        ([pod(0, "old"), pod(1, "old", "ContainerCreating")], 0, None),
        ([pod(0, "old", "CrashLoopBackOff"), pod(1, "old")], 0, None),
        ([pod(0, "old", "CrashLoopBackOff"), pod(1, "new", "CrashLoopBackOff")], 0, None),
    ],
)
def test_no_pod_is_replaced_that_may_recover_or_would_spread_a_bad_revision(pods, partition, expected):
    spec, status = {"updateStrategy": {"rollingUpdate": {"partition": partition}}}, {"updateRevision": "new"}
    found = stuck_pod({"metadata": {"uid": "uid"}, "spec": spec, "status": status | {"currentRevision": "old"}}, pods)
    assert (found and found["metadata"]["name"]) == expected


def test_sizes_are_compared_as_quantities():
    rising = ["500m", "1", "1k", "1Ki", "1e6", "1Mi", "999Mi", "1Gi", "1.5Gi", "2G", "1Ti", "1E"]
    assert all(is_less(one, other) == (i < j) for i, one in enumerate(rising) for j, other in enumerate(rising))
    assert not any(is_less(*pair) for pair in [("1024Mi", "1Gi"), ("1Gi", "1024Mi"), ("", "1"), ("1", "1GB")])
