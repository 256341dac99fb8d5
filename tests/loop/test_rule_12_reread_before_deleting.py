"""What cannot be undone waits for the server's word, and a server that has gone back in time voids every cache."""

import anyio
import pytest

from adapters.aws.simulator import Ec2Simulator
from controllers.main import operator
from reconciler import Client
from reconciler.install.crds import crd_for, install_crds
from reconciler.testing import FaultProxy, LocalCluster, Respond
from tests.controllers.nodepool.pools import CLUSTER, NODE_POOL, spec
from tests.fixtures.widgets import SECRET, WIDGET, bare, config_map, part, secret, spelled_out
from tests.world import World, eventually


async def test_a_prune_that_a_stale_owner_asks_for_is_not_made(world):
    wanted = [part("a", secret("a"))]
    async with world.operator(spelled_out()):
        await world.create(components=wanted)
        await world.ready()
    controller, seen, go_on = bare(), anyio.Event(), anyio.Event()

    @controller.component(name="a")
    async def render(widget):
        if not widget.spec["components"]:
            seen.set()
            await go_on.wait()
        return [secret("a")] if widget.spec["components"] else []

    await world.edit(components=[])
    async with world.operator(controller):
        await seen.wait()
        await world.edit(components=wanted)
        go_on.set()
        await world.ready()
    assert not [each for each in world.writes() if each.verb == "delete"]


async def test_a_prune_that_a_stale_reference_asks_for_is_not_made(world):
    controller, seen, go_on = bare(), anyio.Event(), anyio.Event()

    @controller.component(name="a")
    async def render(widget, context):
        if await context.get("v1/ConfigMap", "switch"):
            return [secret("a")]
        seen.set()
        await go_on.wait()
        return []

    await world.apply(config_map("switch"))
    async with world.operator(controller):
        await world.create()
        await world.ready()
        uid = await world.uid(SECRET, "a")
        await world.delete("v1/ConfigMap", "switch")
        await seen.wait()
        with world.proxy.stalled_watches():
            await world.apply(config_map("switch"))
            go_on.set()
        await world.settle()
    assert await world.uid(SECRET, "a") == uid


async def test_nothing_is_pruned_while_the_owner_cannot_be_confirmed(world):
    async with world.operator(spelled_out()):
        await world.create(components=[part("a", secret("a"))])
        await world.ready()
        refusal = world.proxy.inject(lambda r: (r.verb, r.resource) == ("get", "widgets"), Respond(404))
        await world.edit(components=[])
        await world.reports("ReconciliationError", "cannot get Widget")
        assert await world.get(SECRET, "a")
        refusal.remove()
        await world.gone(SECRET, "a")
    assert await world.get(WIDGET, "w")


@pytest.fixture
async def restorable(tmp_path):
    ec2 = Ec2Simulator()
    with LocalCluster(tmp_path / "cluster", services=[ec2]) as cluster:
        async with Client.connect(cluster.kubeconfig) as client, FaultProxy.for_kubeconfig(cluster.kubeconfig) as proxy:
            await install_crds(client, [crd_for(each.owner) for each in operator.controllers])
            world = World(cluster, "default", client, proxy, NODE_POOL, tmp_path)
            yield world, ec2.account()
            world.close()


@pytest.mark.cluster
async def test_after_a_restore_of_etcd_no_replica_acts_on_its_newer_cache_and_edits_are_served(restorable):
    world, account = restorable
    flags = ["--leader-elect", "--controllers=nodepool", f"--cluster-id={CLUSTER}", "--aws-poll-interval=500ms"]

    def replica(name):
        return world.process("-m", "controllers.main", flags=flags, env=account.environment(), log=name)

    leader = replica("leader")
    await world.create(**spec(3))
    await world.ready()
    standby = replica("standby")
    await eventually(lambda: "standing by" in standby.output())
    world.cluster.back_up_etcd()

    await world.edit(replicas=0)
    await world.ready()
    for count in range(300):
        await world.patch(NODE_POOL, "w", {"metadata": {"annotations": {"count": str(count)}}})
    await anyio.to_thread.run_sync(world.cluster.restore_etcd)
    terminations = len(account.calls("TerminateInstances"))
    await eventually(lambda: len(account.live_instances()) == 3)
    await world.ready()

    await anyio.to_thread.run_sync(leader.stop)
    await world.edit(replicas=4)
    await world.ready()
    assert (len(account.live_instances()), len(account.calls("TerminateInstances"))) == (4, terminations)
    assert "as after a restore of etcd" in standby.output()


async def test_nothing_is_created_on_a_cached_owners_word_while_its_watch_is_down(world):
    """After a restore, the server's journal may lack a kind that the cached one has. Such an object would leak."""
    async with world.operator(spelled_out()):
        await world.create(components=[part("a", secret("a"))])
        await world.ready()
        down = world.proxy.inject(lambda r: r.resource == "widgets" and r.verb in ("list", "watch"), Respond(503))
        world.proxy.cut_watches()
        await eventually(lambda: down.hits > 1)
        await world.edit(components=[])
        world.proxy.requests.clear()
        await world.delete(SECRET, "a")
        await world.ready()
    assert not world.writes("secrets")
