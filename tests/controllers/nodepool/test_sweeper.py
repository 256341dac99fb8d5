"""Machines whose NodePool is gone."""

import re
from types import SimpleNamespace

import pytest

from adapters.aws import tags
from adapters.aws.cleanup import sweeper
from adapters.aws.ec2.client import Ec2
from adapters.aws.ec2.inventory import Inventory
from controllers.nodepool.api import NodePool
from reconciler import Client, Settings
from reconciler.testing import Respond
from tests.controllers.nodepool.commands import ids, leave_behind, owner_tags
from tests.controllers.nodepool.pools import CLUSTER, TWO_TO_A_HOST, spec
from tests.world import eventually

GRACE = 100


class Stepper:
    """A sweeper on the real API server and the simulator, which sweeps at the times that the test names."""

    def __init__(self, client, ec2):
        self.now, self._ec2 = 0.0, ec2
        self.runtime = SimpleNamespace(client=client, settings=Settings(), clock=self)
        self.sweeper = sweeper.Sweeper(self.runtime, ec2, NodePool.definition.kind, GRACE, delete=True)

    def monotonic(self):
        return self.now

    async def at(self, *times):
        for time in times:
            self.now = time
            by_owner = await Inventory(self._ec2, self, CLUSTER, 0, lambda owner: None).as_of(0)
            await self.sweeper.sweep(by_owner, await self._ec2.account_id())


@pytest.fixture
async def sweeps(world, cloud):
    cloud.configure(pending_seconds=0, shutting_down_seconds=0)
    async with Client.connect(world.proxy.kubeconfig) as client, Ec2.connect() as ec2:
        yield Stepper(client, ec2)


async def test_by_default_orphans_are_reported_once_and_kept(world, cloud):
    [orphan] = await leave_behind(owner_tags(world.namespace))
    process = cloud.process("--orphan-grace-period=1ms")
    await eventually(lambda: len(cloud.calls("DescribeHosts")) >= 4)
    [report] = re.findall(".*orphaned machines.*", process.output())
    assert orphan in report
    assert "--sweep-orphans" in report
    assert cloud.counts() == (1, 0)


async def test_with_the_flag_only_this_clusters_orphans_are_deleted(world, cloud):
    cluster = "p?o*"
    ours, theirs = owner_tags(world.namespace, "gone", cluster), owner_tags(world.namespace, "gone", "prod")
    kept = {cloud.add_host(TWO_TO_A_HOST, tags=each) for each in (theirs, {tags.CLUSTER: cluster})}
    supplied = cloud.add_host(TWO_TO_A_HOST)
    await leave_behind(ours, host=supplied)
    await leave_behind(ours, size=2, host=cloud.add_host(TWO_TO_A_HOST, tags=ours))
    kept |= {supplied, *await leave_behind(theirs), *await leave_behind(ours | {tags.OWNER: "Other.example.com/a/b"})}
    # The operator's selector hides this pool from its cache, and it exists all the same.
    await world.create("unwatched", **spec(1))
    await world.patch(world.owner_kind, "unwatched", {"metadata": {"labels": None}})
    kept |= {*await leave_behind(owner_tags(world.namespace, "unwatched", cluster))}
    cloud.configure(occupancy_linger=1)

    cloud.process("--sweep-orphans", "--orphan-grace-period=1s", f"--cluster-id={cluster}", "--selector=test")
    await cloud.reaches(3, 3)
    assert ids(cloud.live_instances() + cloud.live_hosts()) == kept


async def test_nothing_is_deleted_before_the_grace_period_ends(world, cloud, sweeps):
    orphaned = owner_tags(world.namespace)
    await leave_behind(orphaned, size=2, host=cloud.add_host(TWO_TO_A_HOST, tags=orphaned))
    await sweeps.at(0, GRACE - 1)
    assert (cloud.counts(), sweeps.sweeper.orphans) == ((2, 1), 3)
    await sweeps.at(GRACE, GRACE + 1, GRACE + 2)
    assert (cloud.counts(), sweeps.sweeper.orphans) == ((0, 0), 0)
    assert [len(cloud.calls(action)) for action in ("TerminateInstances", "ReleaseHosts")] == [1, 1]


@pytest.mark.parametrize("interruption", ["the owner", "403", "404", "500", "a missed sweep"])
async def test_anything_but_the_servers_word_that_the_pool_is_absent_starts_the_grace_period_again(
    world, cloud, sweeps, interruption
):
    await leave_behind(owner_tags(world.namespace))
    await sweeps.at(0)
    if interruption == "the owner":
        await world.create(**spec(1))
        await sweeps.at(GRACE)
        await world.remove()
    elif interruption == "a missed sweep":
        sweeps.sweeper.start_over()
    else:
        fault = world.proxy.inject(lambda request: request.resource == "nodepools", Respond(int(interruption)))
        await sweeps.at(GRACE)
        fault.remove()
    await sweeps.at(GRACE + 1, 2 * GRACE)
    assert cloud.counts() == (1, 0)
    await sweeps.at(2 * GRACE + 1)
    assert cloud.counts() == (0, 0)


async def test_an_operator_for_one_namespace_leaves_the_others_alone(world, cloud, sweeps):
    sweeps.runtime.settings = Settings(namespace=world.namespace)
    await leave_behind(owner_tags(world.namespace))
    elsewhere = await leave_behind(owner_tags("elsewhere"))
    await sweeps.at(0, GRACE)
    assert ids(cloud.live_instances()) == set(elsewhere)


async def test_one_instance_that_cannot_be_terminated_does_not_shield_the_others(world, cloud, sweeps):
    stuck, _, _ = await leave_behind(owner_tags(world.namespace), size=3)
    protected = Respond(400, "OperationNotPermitted")
    cloud.proxy.inject(lambda request: request.is_write and stuck in request.query.values(), protected)
    await sweeps.at(0, GRACE)
    assert ids(cloud.live_instances()) == {stuck}
