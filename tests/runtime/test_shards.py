"""`--shards`: replicas divide the owners between them, and an owner never has two writers."""

import gc
import signal
import time
from collections import Counter
from contextlib import AsyncExitStack, asynccontextmanager

import anyio
import pytest

from reconciler import Client, Controller, CustomResource, KubeError, ObjectKey, Operator, Rule, Settings
from reconciler.install.rbac import roles_and_bindings
from reconciler.kube.cache.informer import Informer
from reconciler.kube.errors import ConfigurationError
from reconciler.process.leader import RENEW_DEADLINE, Election
from reconciler.process.leases import LeaseFinder
from reconciler.process.peers import LEASE_SECONDS, timestamp
from reconciler.process.shard_leases import ShardLeases
from reconciler.testing import FaultProxy, HoldRequest, Respond
from tests.fixtures.widgets import CONFIG_MAP, bare, config_map, part, spelled_out
from tests.runtime.test_leader import LEASE, asked
from tests.world import FastClock, eventually

OWNERS = [f"w{number}" for number in range(16)]


class Overseer(CustomResource, group="test.reconciler.dev", version="v1"):
    pass


@pytest.fixture(scope="session")
def widget_role(install):
    operator = Operator("widgets", spelled_out(), Controller(Overseer))
    return install(operator, Rule.for_kind(LEASE, ["get", "list", "create", "patch"]))


class Replica:
    """An operator in this process, behind a proxy of its own."""

    def __init__(self, proxy):
        self.proxy, self.stop, self.stopped = proxy, anyio.Event(), anyio.Event()

    async def end(self):
        self.stop.set()
        await self.stopped.wait()

    def wrote_for(self):
        return {each.name for each in self.proxy.writes if each.resource in ("widgets", "configmaps")} - {""}


@pytest.fixture
def replicas(world, widget_role):
    @asynccontextmanager
    async def running():
        async with AsyncExitStack() as stack, anyio.create_task_group() as tasks:

            async def start(*controllers, shards=4, **flags):
                replica = Replica(await stack.enter_async_context(FaultProxy.for_kubeconfig(widget_role)))
                settings = Settings(
                    kubeconfig=replica.proxy.kubeconfig,
                    shards=shards,
                    leader_election_namespace=world.namespace,
                    **flags,
                )
                operator = Operator("widgets", *controllers or [spelled_out()])

                async def run(task_status):
                    await operator.run(settings, stop=replica.stop, clock=FastClock(8), task_status=task_status)
                    replica.stopped.set()

                await tasks.start(run)
                return replica

            yield start
            tasks.cancel_scope.cancel()

    return running


async def holders(world):
    leases = await world.client.list(LEASE, world.namespace)
    return {each["metadata"]["name"]: each["spec"].get("holderIdentity") for each in leases}


async def divided(world, *counts):
    async def probe():
        shards = Counter(holder for name, holder in (await holders(world)).items() if "-shard-" in name and holder)
        assert sorted(shards.values()) == sorted(counts)
        return True

    await eventually(probe)


async def edit_all(world, value):
    for name in OWNERS:
        await world.edit(name, components=[part("main", config_map(name, key=value))])
    for name in OWNERS:
        await world.ready(name)


async def test_replicas_divide_the_owners_and_neither_a_move_nor_a_new_count_recreates_anything(world, replicas):
    for name in OWNERS:
        await world.create(name)
    async with replicas() as start:
        first = await start()
        await edit_all(world, "1")
        before = await world.client.list(CONFIG_MAP, world.namespace)
        first.proxy.requests.clear()
        second = await start()
        await divided(world, 2, 2)
        await eventually(lambda: asked(second.proxy, "watch", "configmaps"))
        assert (first.wrote_for(), second.wrote_for(), asked(first.proxy, "list", "widgets")) == (set(), set(), [])
        assert await world.client.list(CONFIG_MAP, world.namespace) == before

        await edit_all(world, "2")
        assert first.wrote_for()
        assert second.wrote_for() == {*OWNERS} - first.wrote_for() != set()

        # Neither another count nor a release that knows no shards may begin while any of the old replicas is left.
        third, release = await start(shards=3), Election(world.client, ObjectKey(world.namespace, "widgets"))
        await first.end()
        await divided(world, 4)
        await edit_all(world, "3")
        assert not third.proxy.writes or {each.resource for each in third.proxy.writes} == {"selfsubjectaccessreviews"}
        assert not await release.try_to_acquire()
        await second.end()
        await divided(world, 3)
        await edit_all(world, "4")
        assert third.wrote_for() == {*OWNERS}
        await third.end()
        assert await release.try_to_acquire()
    assert await world.uids(CONFIG_MAP) == {each["metadata"]["name"]: each["metadata"]["uid"] for each in before}


async def test_shards_divide_the_owners_that_a_namespace_and_a_selector_choose(world, replicas):
    chosen, flags = OWNERS[:10], {"namespace": world.namespace, "selector": "tier=gold"}
    async with replicas() as start:
        first, second = await start(**flags), await start(**flags)
        await divided(world, 2, 2)
        for name in OWNERS:
            await world.create(name, components=[part("main", config_map(name))])
            labels = {"tier": "gold" if name in chosen else "iron"}
            await world.patch(world.owner_kind, name, {"metadata": {"labels": labels}})
        for name in chosen:
            await world.ready(name)
        assert first.wrote_for()
        assert second.wrote_for() == {*chosen} - first.wrote_for() != set()


async def test_a_task_moves_with_its_shard_under_the_same_token_and_the_others_run_on(world, replicas):
    attempts, contexts = [], {}

    def controller(replica):
        made = bare()

        @made.task()
        async def migrate(widget, context):
            attempts.append((replica, widget.metadata.name, context.token))
            contexts[replica, widget.metadata.name] = context
            await anyio.sleep_forever()

        return made

    for name in OWNERS:
        await world.create(name)
    async with replicas() as start:
        await start(controller("first"))
        await eventually(lambda: len(attempts) == len(OWNERS))
        await start(controller("second"))
        await divided(world, 2, 2)
        moved = {name for name in OWNERS if contexts["first", name].cancelled.is_set()}
        await eventually(lambda: {name for replica, name, _ in attempts if replica == "second"} == moved)
    assert 0 < len(moved) < len(OWNERS)
    assert len(attempts) == len(OWNERS) + len(moved)
    assert len({(name, token) for _, name, token in attempts}) == len(OWNERS)


async def test_a_controller_that_is_not_sharded_goes_with_shard_0(world, replicas):
    served = []

    def controllers(replica):
        overseers = Controller(Overseer, sharded=False)
        overseers.reconcile(lambda owner: served.append((replica, owner.metadata.name)))
        return spelled_out(), overseers

    for name in OWNERS:
        await world.apply({"apiVersion": "test.reconciler.dev/v1", "kind": "Overseer", "metadata": {"name": name}})
    async with replicas() as start:
        first, second = await start(*controllers("first")), await start(*controllers("second"))
        await divided(world, 2, 2)
        await eventually(lambda: len({*served}) == len(OWNERS))
        [leader] = {replica for replica, _ in served}
        leading, other = (first, second) if leader == "first" else (second, first)
        assert not asked(other.proxy, "watch", "overseers")
        await leading.end()
        await eventually(lambda: len({*served}) == 2 * len(OWNERS))


async def test_a_replica_that_loses_shard_0_keeps_neither_its_caches_nor_its_gauges(world, widget_role):
    overseers, began = Controller(Overseer, sharded=False), anyio.Event()

    @overseers.reconcile
    async def hang(owner):
        began.set()
        await anyio.sleep_forever()

    def cached():
        return {each for each in gc.get_objects() if type(each) is Informer and each.kind.plural == "overseers"}

    await world.apply({"apiVersion": "test.reconciler.dev/v1", "kind": "Overseer", "metadata": {"name": "o"}})
    flags = {"shards": 2, "leader_elect": True, "leader_election_namespace": world.namespace}
    others = cached()
    async with world.operator(spelled_out(), overseers, clock=FastClock(8), **flags):
        await began.wait()
        assert await world.metric("controller_runtime_active_workers", controller=overseers.name) > 0
        taken = {"holderIdentity": "another", "leaseDurationSeconds": 600}
        await world.client.patch(LEASE, "widgets-shard-0", world.namespace, {"spec": taken})
        await world.measures(0, "controller_runtime_active_workers", controller=overseers.name)
        assert await world.metric("workqueue_longest_running_processor_seconds", controller=overseers.name) == 0
        gc.collect()
        assert cached() <= others


async def test_a_shard_is_served_only_after_a_write_to_its_lease_which_is_in_the_operators_namespace(world, cluster):
    name = home = world.namespace
    await world.apply({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": name}})
    for each in roles_and_bindings(Operator(name, spelled_out()), home):
        await world.client.apply(each)
    tenures, stop = [], anyio.Event()

    async def serve(tenure):
        tenures.append(tenure)
        await tenure.leaving.wait()

    async with (
        FaultProxy.for_kubeconfig(cluster.service_account_kubeconfig(home, name)) as proxy,
        Client.connect(proxy.kubeconfig) as client,
        anyio.create_task_group() as tasks,
    ):
        await eventually(
            lambda: cluster.kubectl(
                "auth",
                "can-i",
                "list",
                "leases",
                f"--namespace={home}",
                f"--as=system:serviceaccount:{home}:{name}",
                check=False,
            ).startswith("yes")
        )
        finder = LeaseFinder(client, name, (), Settings(namespace="default"))
        election = Election(client, finder.usual, finder)
        shards = ShardLeases(client, election, 2, FastClock(20))
        await shards.check_rights()
        await election.acquire()
        tasks.start_soon(shards.run, serve, stop)
        await eventually(lambda: len(tenures) == 2)

        # As after an outage, the Lease has expired under this replica's name, and another replica gets to it first.
        lease = f"{election.lease.name}-shard-1"
        refusals = proxy.inject(lambda request: request.name == lease, Respond(409))
        await world.client.patch(LEASE, lease, home, {"spec": {"leaseDurationSeconds": 1}})
        tenures[1].leaving.set()
        proxy.requests.clear()
        await eventually(lambda: sum(each.name == lease and b"renewTime" in each.body for each in proxy.writes) > 2)
        assert len(tenures) == 2

        await world.client.patch(LEASE, lease, home, {"metadata": {"labels": None}})
        refusals.remove()
        await eventually(lambda: len(tenures) == 3, seconds=10)
        stop.set()


@asynccontextmanager
async def contenders(world, count, replicas, clock):
    """Replicas with nothing but their Leases. Gives each one's tenures, past and present."""
    tenures, stop = [[] for _ in range(replicas)], anyio.Event()

    async def run(own):
        async def serve(tenure):
            own.append(tenure)
            await tenure.leaving.wait()

        election = Election(world.client, ObjectKey(world.namespace, "widgets"), clock=clock)
        shards = ShardLeases(world.client, election, count, clock)
        await election.acquire()
        tasks.start_soon(election.hold)
        await shards.run(serve, stop)

    async with anyio.create_task_group() as tasks:
        for own in tenures:
            tasks.start_soon(run, own)
        yield tenures
        tasks.cancel_scope.cancel()


@pytest.mark.parametrize(("winner", "is_renewed"), [("2 shards", True), ("3 shards", False)])
async def test_a_renewal_that_loses_a_race_counts_if_the_winner_shares_the_lease(world, cluster, winner, is_renewed):
    async with FaultProxy.for_kubeconfig(cluster.kubeconfig) as proxy, Client.connect(proxy.kubeconfig) as client:
        election = Election(client, ObjectKey(world.namespace, "widgets"))
        ShardLeases(client, election, 2, FastClock(1))
        await election.acquire()
        held = proxy.inject(lambda request: request.is_write, hold := HoldRequest(), times=1)
        proxy.inject(lambda request: request.is_write, Respond(409))

        async def overtake():
            await eventually(lambda: held.hits)
            await world.patch(LEASE, "widgets", {"spec": {"holderIdentity": winner, "renewTime": timestamp()}})
            hold.release()

        async with anyio.create_task_group() as tasks:
            tasks.start_soon(overtake)
            assert await election.renew() == election.is_held() == is_renewed


async def test_of_replicas_that_begin_together_none_ever_serves_more_than_its_share(world):
    async with contenders(world, 9, 3, FastClock(1)) as tenures:
        await eventually(lambda: sum(map(len, tenures)) >= 9)
        assert [*map(len, tenures)] == [3, 3, 3]


@pytest.mark.slow
async def test_a_shard_that_has_lapsed_stays_taken_while_its_last_write_may_be_on_its_way(world):
    async with contenders(world, 2, 1, FastClock(8)) as [tenures]:
        await eventually(lambda: len(tenures) == 2)
        began, tenures[1].renewed_at = time.monotonic(), time.monotonic() - RENEW_DEADLINE
        await eventually(lambda: len(tenures) == 3)
        assert tenures[2].renewed_at - began >= LEASE_SECONDS - RENEW_DEADLINE
        assert tenures[0].is_held()


@pytest.mark.slow
async def test_a_shard_whose_lease_cannot_be_renewed_stops_writing_and_the_others_go_on(world, replicas):
    errors, controller = {}, bare()

    @controller.daemon
    async def write_on(widget, context):
        name = widget.metadata.name
        errors.setdefault(name, None)
        # As a thread would, it outlives its cancellation.
        with anyio.CancelScope(shield=True):
            while not (errors[name] or has_ended.is_set()):
                try:
                    await context.client.apply(config_map(name, namespace=world.namespace))
                except KubeError as error:
                    errors[name] = str(error)
                await anyio.sleep(1)

    has_ended = anyio.Event()
    for name in OWNERS:
        await world.create(name)
    async with replicas() as start:
        try:
            only = await start(controller)
            await eventually(lambda: len(errors) == len(OWNERS))
            only.proxy.inject(lambda request: request.name == "widgets-shard-1", Respond(500))
            await eventually(lambda: any(errors.values()))
        finally:
            has_ended.set()
    assert {*errors.values()} == {None, "this process no longer holds shard 1"}


@pytest.mark.slow
async def test_a_frozen_replica_loses_its_shards_and_writes_nothing_when_it_wakes(world, widget_role):
    for name in OWNERS:
        await world.create(name)
    async with FaultProxy.for_kubeconfig(widget_role) as proxy:
        flags = ["--leader-elect", f"--leader-election-namespace={world.namespace}", "--shards=4"]
        frozen = world.process(
            "-m", "tests.fixtures.widgets", flags=flags, env={"KUBECONFIG": str(proxy.kubeconfig)}, log="frozen"
        )
        await divided(world, 4)
        world.process("-m", "tests.fixtures.widgets", flags=flags, log="other")
        await divided(world, 2, 2)
        await edit_all(world, "1")
        await world.measures(2, "reconciler_shard_held")
        frozen.send_signal(signal.SIGSTOP)
        await edit_all(world, "2")
        await divided(world, 4)
        proxy.requests.clear()
        frozen.send_signal(signal.SIGCONT)
        await divided(world, 2, 2)
        assert not [each for each in proxy.writes if each.resource not in ("leases", "selfsubjectaccessreviews")]
        await edit_all(world, "3")


@pytest.mark.parametrize(
    ("settings", "message"), [({"shards": 0}, "give 1 to 128"), ({"shards": 2, "leader_elect": False}, "Leases")]
)
async def test_shards_that_could_not_work_are_refused(settings, message):
    with pytest.raises(ConfigurationError, match=message):
        await Operator("widgets", spelled_out()).run(Settings(**settings))
