"""Which machines are a pool's: in which account, under which cluster id, and whatever has happened to their tags."""

import json
from types import SimpleNamespace

import pytest

from adapters.aws import tags
from adapters.aws.ec2.client import Ec2
from adapters.aws.ec2.inventory import Inventory, Leads
from tests.controllers.nodepool.commands import enforce, ids, leave_behind, owner_tags
from tests.controllers.nodepool.pools import CLUSTER, DYNAMIC, NODE_POOL, aws, spec
from tests.world import condition, eventually

JOURNAL, PRUNE = "reconciler.dev/journal", "reconciler.dev/prune"
SWEEPING = {"sweep_orphans": True, "orphan_grace_period": 0.01}


@pytest.fixture(autouse=True)
def _printed_policy(cloud):
    enforce(cloud, "--dynamic-hosts", f"--cluster-id={CLUSTER}")


async def polls(cloud, count=3):
    before = len(cloud.calls("DescribeHosts"))
    await eventually(lambda: len(cloud.calls("DescribeHosts")) >= before + count)


async def untag(cloud, machines, *keys):
    """As an administrator."""
    cloud.configure(policy=None)
    async with Ec2.connect() as ec2:
        await ec2.untag(sorted(ids(machines)), keys)
    enforce(cloud, "--dynamic-hosts", f"--cluster-id={CLUSTER}")


@pytest.mark.parametrize("journal", ["today's", "the first release's, restored without status"])
async def test_another_account_or_cluster_id_is_refused_and_the_finalizer_stays(
    world, cloud, simulator, monkeypatch, journal
):
    async with cloud.operator():
        await world.create(**spec(1, hostPlacement=DYNAMIC))
        owner = await world.ready()
    if journal != "today's":
        old = json.dumps({"version": 1, "kinds": owner["status"]["journal"]["kinds"]})
        await world.patch(NODE_POOL, "w", {"metadata": {"annotations": {JOURNAL: old}}})
        await world.patch(NODE_POOL, "w", {"status": dict.fromkeys(owner["status"])}, "status")

    other = simulator.account()
    with monkeypatch.context() as changed:
        changed.setenv("AWS_ACCESS_KEY_ID", other.name)
        async with cloud.operator():
            await world.reports("ReconciliationError", f"/{CLUSTER}; give it the right credentials and --cluster-id")
            await world.settle()
    await world.remove()
    async with cloud.operator({"cluster_id": "another"}):
        await world.reports("ReconciliationError", "/another; give it the right")
        await world.settle()
    assert (cloud.counts(), other.instances(), other.hosts()) == ((1, 1), [], [])
    async with cloud.operator():
        await world.removed()
    assert cloud.counts() == (0, 0)


async def test_the_annotation_that_status_names_hands_the_pool_to_another_account(world, cloud, simulator, monkeypatch):
    async with cloud.operator():
        await world.create(**spec(1))
        await world.ready()
    other = simulator.account()
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", other.name)
    async with cloud.operator():
        owner = await world.reports("ReconciliationError", "annotate the pool with")
        key, value = condition(owner)["message"].split()[-1].split("=")
        await world.patch(NODE_POOL, "w", {"metadata": {"annotations": {key: value}}})
        assert (await world.ready())["status"]["journal"]["notes"] == {
            "aws": [f"account {value}", "subnets known", "zone us-east-1a 1"]
        }
    assert len(other.instances()) == len(cloud.live_instances()) == 1


async def test_a_rebuilt_cluster_launches_no_second_set_until_someone_chooses_a_way_out(world, cloud):
    enforce(cloud, "--dynamic-hosts", "--any-cluster")
    names, default_id = ("w", "shared", "running"), {"cluster_id": ""}
    async with cloud.operator(default_id):
        await world.create("running", **spec(0))
        await world.ready("running")
    old = {name: await leave_behind(owner_tags(world.namespace, name)) for name in names}
    async with cloud.operator(default_id):
        for name in ("w", "shared"):
            await world.create(name, **spec(1, hostPlacement=DYNAMIC))
            owner = await world.reports("ReconciliationError", f"--cluster-id={CLUSTER} to take them back", name)
        await world.edit(userDataSecretRef={"name": "missing"})
        await world.settle()
        await world.edit(userDataSecretRef=None, **aws(hostPlacement=None))
        await world.reports("ValidationFailed", f"under the cluster id {CLUSTER}", type="ValidationSucceeded")
        assert cloud.counts() == (3, 0)

        key, value = condition(owner)["message"].split()[-1].split("=")
        await world.patch(NODE_POOL, "shared", {"metadata": {"annotations": {key: value}}})
        await world.edit("running", replicas=1)
        for name in ("shared", "running"):
            await world.ready(name)
            await world.remove(name)
        for name in ("shared", "running"):
            await world.removed(name)
    async with cloud.operator():
        await world.ready()
    assert (ids(cloud.live_instances()), len(cloud.instances())) == ({id for [id] in old.values()}, 5)


async def test_with_an_explicit_cluster_id_another_clusters_pool_of_that_name_is_no_obstacle(world, cloud):
    enforce(cloud, "--any-cluster")
    await leave_behind(owner_tags(world.namespace, cluster="other"))
    async with cloud.operator():
        await world.create(**spec(1))
        await world.ready()
    assert cloud.counts() == (2, 0)


async def test_an_instance_with_copied_tags_is_reported_and_never_counted_terminated_or_swept(world, cloud):
    async with cloud.operator(SWEEPING):
        await world.create(**spec(1))
        await world.ready()
        tokens = ("0c2f5b8a-58a7-4f0b-9d6e-6f1c0c1e1d34", "0" * 32)
        copies = {id for token in tokens for id in await leave_behind(cloud.instances()[0]["tags"], token=token)}
        owner = await world.reports("ForeignInstances", f"{min(copies)} and 1 more", type="ForeignInstances")
        assert (owner["status"]["replicas"], condition(owner)["status"]) == (1, "True")
        await world.remove()
        await world.removed()
        await polls(cloud)
    assert ids(cloud.live_instances()) == copies


async def test_machines_that_lose_their_owner_tag_are_tagged_again_and_removed_with_the_pool(world, cloud):
    async with cloud.operator():
        await world.create(**spec(1, hostPlacement=DYNAMIC))
        await world.ready()
    machines = cloud.instances() + cloud.hosts()
    await untag(cloud, machines, tags.OWNER)
    await world.patch(NODE_POOL, "w", {"status": {"components": None}}, "status")
    async with cloud.operator():
        await eventually(lambda: all(tags.OWNER in each["tags"] for each in cloud.instances() + cloud.hosts()))
        await world.ready()
    await untag(cloud, machines, tags.OWNER)
    await world.remove()
    async with cloud.operator():
        await world.removed()
    assert (cloud.counts(), ids(cloud.instances() + cloud.hosts())) == ((0, 0), ids(machines))


async def test_an_instance_that_loses_its_cluster_tag_is_not_replaced_and_status_names_it(world, cloud):
    async with cloud.operator():
        await world.create(**spec(1))
        await world.ready()
    [instance] = cloud.instances()
    await untag(cloud, [instance], tags.CLUSTER, tags.OWNER)
    async with cloud.operator():
        await world.reports("ReconciliationError", f"cannot tag Machines {instance['id']}")
    assert len(cloud.instances()) == 1


@pytest.mark.parametrize("lead", ["id", "token"])
async def test_a_recent_listing_that_did_not_look_for_an_untagged_instance_is_not_reused(cloud, lead):
    token = "5" * 32
    [id] = await leave_behind(owner_tags(), token=token)
    await untag(cloud, cloud.instances(), tags.CLUSTER, tags.OWNER)
    leads = Leads(ids=[id, "i-0123456789abcdef0"]) if lead == "id" else Leads(tokens=[token, "6" * 32])
    async with Ec2.connect() as ec2:
        inventory = Inventory(ec2, SimpleNamespace(monotonic=lambda: 0.0), CLUSTER, 0, lambda owner: None)
        assert await inventory.as_of(0) == {}
        await inventory.as_of(0, leads)
        assert [each.id for each in inventory.of("any", {id}).instances] == [id]

        calls = len(cloud.calls("DescribeInstances"))
        await inventory.as_of(0, leads)
        assert len(cloud.calls("DescribeInstances")) == calls


@pytest.mark.parametrize("marks", [{"annotations": {PRUNE: "disabled"}}, {"labels": {PRUNE: "false"}}], ids=str)
async def test_with_pruning_disabled_the_machines_outlive_the_pool_and_the_sweeper_until_it_is_back(
    world, cloud, marks
):
    async with cloud.operator(SWEEPING):
        await world.create(**spec(2, hostPlacement=DYNAMIC))
        await world.patch(NODE_POOL, "w", {"metadata": marks})
        await world.ready()
        await world.remove()
        await world.removed()
        await polls(cloud)
        assert cloud.counts() == (2, 1)

        await world.create(**spec(2, hostPlacement=DYNAMIC))
        await world.ready()
        assert {each["tags"][tags.OWNER] for each in cloud.instances()} == {
            f"NodePool.reconciler.dev/{world.namespace}/w"
        }
        await world.remove()
        await world.removed()
    assert (cloud.counts(), len(cloud.instances())) == ((0, 0), 2)


async def test_an_orphaning_delete_while_the_operator_is_down_keeps_the_machines(world, cloud):
    async with cloud.operator():
        await world.create(**spec(1, hostPlacement=DYNAMIC))
        await world.ready()
    await world.remove(propagation="Orphan")
    await world.exists(NODE_POOL, "w", lambda pool: "orphan" not in pool["metadata"]["finalizers"])
    async with cloud.operator(SWEEPING):
        await world.removed()
        await polls(cloud)
    assert [each["tags"][tags.OWNER][:5] for each in cloud.live_instances() + cloud.live_hosts()] == [tags.KEPT] * 2


async def test_a_launch_that_ec2_does_not_list_yet_is_waited_for_and_kept_too(world, cloud):
    cloud.configure(read_lag=3600)
    async with cloud.operator(SWEEPING):
        await world.create(**spec(1))
        await cloud.reaches(1)
        await world.patch(NODE_POOL, "w", {"metadata": {"labels": {PRUNE: "disabled"}}})
        await world.remove()
        await world.reports("Deleting")
        cloud.configure(read_lag=0)
        await world.removed()
    assert [each["tags"][tags.OWNER][:5] for each in cloud.live_instances()] == [tags.KEPT]


async def test_polls_leave_out_terminated_instances_and_a_launch_that_dies_unseen_is_still_noticed(world, cloud):
    cloud.configure(pending_seconds=0, shutting_down_seconds=0, launches_die="Server.InternalError")
    async with cloud.operator():
        await world.create(**spec(1))
        await world.reports("LaunchesFailing", "died: Server.InternalError", type="Degraded")
        await world.edit(replicas=0)
        await world.ready()
        before = len(cloud.calls("DescribeInstances"))
        await polls(cloud)
    for call in cloud.calls("DescribeInstances")[before:]:
        assert {"instance-state-name", "running"} <= {*call["parameters"].values()}
        assert "terminated" not in call["parameters"].values()
