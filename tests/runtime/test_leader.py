import signal
from contextlib import AsyncExitStack

import anyio
import pytest

from reconciler import Client, ObjectKey, Operator, Rule, Settings
from reconciler.install.rbac import binding, operator_role
from reconciler.kube.errors import ConfigurationError
from reconciler.process.leader import Election, LeadershipLost
from reconciler.process.leases import LeaseFinder
from reconciler.testing import DropRequest, FaultProxy, HoldRequest, Respond
from tests.fixtures.widgets import CONFIG_MAP, config_map, part, spelled_out
from tests.world import FastClock, eventually

LEASE = "coordination.k8s.io/v1/Lease"


@pytest.fixture(scope="session")
def widget_role(install):
    return install(Operator("widgets", spelled_out()), Rule.for_kind(LEASE, ["get", "create", "patch"]))


@pytest.fixture
async def replica(world, widget_role):
    """Starts a process behind a proxy of its own, and waits until it leads or stands by."""
    async with AsyncExitStack() as stack:

        async def start(name):
            proxy = await stack.enter_async_context(FaultProxy.for_kubeconfig(widget_role))
            flags = ["--leader-elect", f"--leader-election-namespace={world.namespace}"]
            process = world.process(
                "-m", "tests.fixtures.widgets", flags=flags, env={"KUBECONFIG": str(proxy.kubeconfig)}, log=name
            )
            await eventually(lambda: '"leading"' in process.output() or '"standing by"' in process.output())
            return process, proxy

        yield start


def electing(world, clock=None):
    return world.operator(spelled_out(), clock=clock, leader_elect=True, leader_election_namespace=world.namespace)


def asked(proxy, verb, resource):
    return [each for each in proxy.requests if (each.verb, each.resource) == (verb, resource)]


async def test_of_three_replicas_the_standbys_write_nothing_and_one_takes_over_with_warm_caches(world, replica):
    first, _ = await replica("first")
    processes, standbys = zip(*[await replica(name) for name in ("second", "third")], strict=True)
    leader = (await world.client.list(LEASE, world.namespace))[0]["spec"]["holderIdentity"]
    await eventually(lambda: f'"identity":"{leader}"' in first.output())
    await eventually(lambda: all(each.output().count(f'"holder":"{leader}"') == 1 for each in processes))
    await world.create(components=[part("main", config_map("a"))])
    await world.ready()
    await eventually(lambda: all(asked(proxy, "watch", "configmaps") for proxy in standbys))
    assert not any(proxy.writes for proxy in standbys)

    assert await anyio.to_thread.run_sync(first.stop, 60) == 0
    await world.edit(components=[part("main", config_map("b"))])
    await world.ready()
    assert await world.get(CONFIG_MAP, "a") is None
    written = sorted(({each.resource for each in proxy.writes} for proxy in standbys), key=len)
    assert written[0] <= {"leases"} < written[1]
    assert [len(asked(proxy, "list", "configmaps")) for proxy in standbys] == [1, 1]
    (lease,) = await world.client.list(LEASE, world.namespace)
    assert lease["spec"]["leaseTransitions"] == 1


async def test_sigterm_lets_the_reconcile_under_way_finish_and_only_then_gives_up_the_lease(world, replica):
    process, proxy = await replica("only")
    held = proxy.inject(lambda request: request.verb == "apply", HoldRequest(), times=1)
    await world.create(components=[part("main", config_map("a"))])
    await held.reached()
    process.send_signal(signal.SIGTERM)
    await eventually(lambda: '"stopping"' in process.output())
    await world.create("late", components=[part("main", config_map("b"))])
    (lease,) = await world.client.list(LEASE, world.namespace)
    assert lease["spec"]["holderIdentity"]
    held.release()
    assert await anyio.to_thread.run_sync(process.wait, 60) == 0
    await world.ready()
    assert "status" not in await world.owner("late")
    (lease,) = await world.client.list(LEASE, world.namespace)
    assert "holderIdentity" not in lease["spec"]


async def test_a_new_leader_whose_watch_is_late_does_not_prune_by_an_old_spec(world, replica):
    first, _ = await replica("first")
    await world.create(components=[part("main", config_map("a"))])
    await world.ready()
    _, proxy = await replica("second")
    await eventually(lambda: asked(proxy, "watch", "configmaps"))
    with proxy.stalled_watches(lambda request: request.resource == "widgets"):
        await world.edit(components=[part("main", config_map("a"), config_map("b"))])
        await world.ready()
        await anyio.to_thread.run_sync(first.stop, 60)
        await eventually(lambda: asked(proxy, "get", "widgets") or asked(proxy, "delete", "configmaps"))
        await eventually(world.passes)
    await world.settle()
    assert {each.resource for each in proxy.writes} == {"leases"}


async def test_a_leader_that_is_cut_off_stands_by_and_leads_again_without_a_restart(world):
    async with electing(world, FastClock(5)):
        await world.measures(1, "leader_election_master_status")
        cut = world.proxy.inject(lambda request: request.resource == "leases", DropRequest())
        await eventually(lambda: len(asked(world.proxy, "list", "widgets")) > 1)
        assert await world.metric("leader_election_master_status") == 0
        await world.create(components=[part("main", config_map("a"))])
        hits = cut.hits
        await eventually(lambda: cut.hits > hits + 3)
        assert {each.resource for each in world.writes()} == {"leases"}
        cut.remove()
        await world.ready()


async def test_a_process_that_may_not_use_the_lease_says_so_instead_of_standing_by(world):
    with pytest.raises(ExceptionGroup) as failure:
        async with world.operator(spelled_out(), leader_elect=True, leader_election_namespace="no-such-namespace"):
            await anyio.sleep(40)
    assert failure.group_contains(ConfigurationError, match="no-such-namespace.*--leader-election-namespace")


async def test_a_busy_server_is_waited_for_while_the_lease_is_located(cluster, namespace):
    async with FaultProxy.for_kubeconfig(cluster.kubeconfig) as proxy, Client.connect(proxy.kubeconfig) as client:
        busy = proxy.inject(lambda request: request.resource == "clusterrolebindings", Respond(503), times=2)
        located = await LeaseFinder(client, namespace, (), Settings()).locate()
    assert (located, busy.hits) == (ObjectKey("default", namespace), 2)


async def test_a_released_lease_is_free_at_once_and_its_holder_may_write_no_more(world):
    election = Election(world.client, ObjectKey(world.namespace, "a"))
    with pytest.raises(LeadershipLost):
        election.check()
    await election.acquire()
    election.check()
    await election.release()
    assert "holderIdentity" not in (await world.get(LEASE, "a"))["spec"]
    with pytest.raises(LeadershipLost):
        election.check()


async def test_a_leader_whose_lease_was_taken_stops_and_leaves_it_alone(world):
    election = Election(world.client, ObjectKey(world.namespace, "a"), clock=FastClock(10))
    await election.acquire()
    await world.patch(LEASE, "a", {"spec": {"holderIdentity": "another"}})
    with anyio.fail_after(40), pytest.raises(LeadershipLost):
        await election.hold()
    await election.release()
    assert (await world.get(LEASE, "a"))["spec"]["holderIdentity"] == "another"


async def test_a_lease_expires_by_our_own_clock_whatever_time_is_written_on_it(world):
    spec = {"holderIdentity": "dead", "leaseDurationSeconds": 1, "renewTime": "2000-01-01T00:00:00.000000Z"}
    await world.apply(
        {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": "a"}, "spec": spec}
    )
    election = Election(world.client, ObjectKey(world.namespace, "a"))
    assert not await election.try_to_acquire()
    await world.patch(LEASE, "a", {"spec": {"renewTime": "2999-01-01T00:00:00.000000Z"}})
    with anyio.fail_after(40):
        await election.acquire()
    election.check()


async def test_a_plain_run_meets_the_installed_operator_at_its_lease(world, cluster):
    name = world.namespace
    installed = Election(world.client, ObjectKey(world.namespace, name))
    await installed.acquire()
    role = operator_role(Operator(name, spelled_out()))

    async def lease_for(client=world.client, **settings):
        return await LeaseFinder(client, name, (), Settings(**settings)).find()

    async with world.operator(
        spelled_out(), name=name, clock=FastClock(10), leader_elect=True, kubeconfig=cluster.kubeconfig
    ):
        await world.measures(1, "leader_election_master_status")
        assert await lease_for() == ("default", name)
        for each in (role, binding(role, name, world.namespace)):
            await world.client.apply(each)
        await world.measures(0, "leader_election_master_status")
        await installed.release()
        await world.measures(1, "leader_election_master_status")
        assert (await world.get(LEASE, name))["spec"]["holderIdentity"]

    await world.apply({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": name}})
    async with Client.connect(cluster.service_account_kubeconfig(world.namespace, name)) as own_rights:
        assert await lease_for(own_rights) == installed.lease
    assert await lease_for(leader_election_namespace="mine") == ("mine", name)
