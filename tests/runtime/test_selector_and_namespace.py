"""`--selector` and `--namespace` split owners between deployments."""

import json
import secrets
from datetime import UTC, datetime

import pytest

from reconciler import Client, Context, Operator, Rule, Settings
from reconciler.install.rbac import roles_and_bindings
from reconciler.kube.errors import ConfigurationError
from reconciler.process.leader import Election
from reconciler.process.leases import LeaseFinder
from reconciler.process.peers import Activity
from reconciler.process.slices import Slice
from tests.fixtures.widgets import CONFIG_MAP, SECRET, WIDGET, bare, config_map, part, secret, spelled_out
from tests.runtime.test_leader import LEASE
from tests.world import eventually

SHARD = "reconciler.dev/share"


def serving(world, shard, controller=None, **settings):
    return world.operator(controller or spelled_out(), selector=f"test={world.namespace}-{shard}", **settings)


async def move(world, shard, name="w", **spec):
    await world.patch(WIDGET, name, {"metadata": {"labels": {"test": f"{world.namespace}-{shard}"}}, "spec": spec})


async def shard_of(world, name):
    return (await world.exists(CONFIG_MAP, name))["metadata"]["labels"].get(SHARD)


async def test_each_shard_has_its_own_lease_and_watches_only_its_own_children(world):
    admin = {"kubeconfig": world.cluster.kubeconfig}
    electing = {"leader_elect": True, "leader_election_namespace": world.namespace}
    async with serving(world, "a"), serving(world, "b", **admin, **electing), serving(world, "c", **admin, **electing):
        for shard in "abc":
            await world.create(shard, components=[part("main", config_map(shard))])
            await move(world, shard, shard)
            await world.ready(shard)
        assert len(await world.client.list(LEASE, world.namespace)) == 2
    (selector,) = {r.query["labelSelector"] for r in world.proxy.requests if r.resource == "configmaps" and not r.name}
    assert [each["metadata"]["name"] for each in await world.client.list(CONFIG_MAP, selector=selector)] == ["a"]


async def test_an_owner_that_moves_keeps_what_it_wants_and_loses_what_it_does_not(world):
    async with serving(world, "a"), serving(world, "b", settle_window=1):
        await world.create(components=[part("main", config_map("stays"), config_map("goes"))])
        await move(world, "a")
        await world.ready()
        uid, first_shard = await world.uid(CONFIG_MAP, "stays"), await shard_of(world, "stays")
        # The first shard hears of the relabelled child before it hears that the owner has left.
        with world.proxy.stalled_watches(lambda r: r.resource == "widgets" and r.query["labelSelector"][-1] == "a"):
            await move(world, "b", components=[part("main", config_map("stays"))])
            await world.ready()
            await eventually(lambda: any((r.verb, r.resource) == ("get", "widgets") for r in world.proxy.requests))
        assert await world.get(CONFIG_MAP, "goes") is None
        await world.exists(WIDGET, "w", lambda owner: first_shard not in json.dumps(owner))
        await world.patch(CONFIG_MAP, "stays", {"data": {"key": "drifted"}})
        await world.exists(CONFIG_MAP, "stays", lambda obj: obj["data"] == {"key": "value"})
    assert await world.uid(CONFIG_MAP, "stays") == uid
    assert [r.name for r in world.writes("configmaps") if r.status < 300] == ["stays", "goes", "stays", "goes", "stays"]


async def test_a_generated_password_survives_sharding_and_its_end(world):
    def generating():
        controller = bare()

        @controller.component()
        def login(widget, context: Context):
            live = context.resource("Secret", "login")
            made = secret("login", password=secrets.token_hex())
            return [made | {"stringData": None, "data": live["data"]} if live else made]

        return controller

    async def converge(**settings):
        async with world.operator(generating(), **settings):
            await world.settle()
            return await world.exists(SECRET, "login")

    await world.create()
    unsharded = {"selector": "", "namespace": world.namespace}
    before, sharded, after = await converge(**unsharded), await converge(selector="test"), await converge(**unsharded)
    assert SHARD in sharded["metadata"]["labels"].keys() - before["metadata"]["labels"].keys()
    assert before["data"] == sharded["data"]
    assert after == sharded


async def test_one_namespace_is_served_with_nothing_but_a_role_in_it(world):
    rules = [*spelled_out().rules(), Rule.for_kind(LEASE, ["get", "create", "patch"])]
    listed = [{"apiGroups": [r.group], "resources": [r.resource], "verbs": list(r.verbs)} for r in rules]
    await world.apply(
        {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "Role", "metadata": {"name": "r"}, "rules": listed}
    )
    world.cluster.kubectl("create", "serviceaccount", "op", "-n", world.namespace)
    world.cluster.kubectl(
        "create", "rolebinding", "r", "--role=r", f"--serviceaccount={world.namespace}:op", "-n", world.namespace
    )
    kubeconfig = world.cluster.service_account_kubeconfig(world.namespace, "op")
    async with world.operator(
        spelled_out(), kubeconfig=kubeconfig, namespace=world.namespace, selector="", leader_elect=True
    ):
        await world.create(components=[part("main", config_map("a"))])
        await world.ready()
        await world.edit(components=[part("main", secret("b"))])
        await world.ready()
        assert await world.get(CONFIG_MAP, "a") is None
        assert await world.metric("rest_client_requests_total", code=403) == 0


async def test_a_process_stands_by_while_the_installed_operator_serves_the_same_owners(world, cluster):
    name = home = world.namespace
    await world.apply({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": name}})
    for each in roles_and_bindings(Operator(name, spelled_out()), home):
        await world.client.apply(each)

    def election(client=world.client, controllers=(), **settings):
        finder = LeaseFinder(client, name, controllers, Settings(**settings))
        return Election(client, finder.usual, finder)

    async def leads(*arguments, **settings):
        contender = election(*arguments, **settings)
        led = await contender.try_to_acquire()
        await contender.release()
        return led

    async with Client.connect(cluster.service_account_kubeconfig(home, name)) as own_rights:
        early, unsharded = election(namespace="kube-public"), election(own_rights)
        assert await early.try_to_acquire()
        assert await unsharded.try_to_acquire()
        assert not await early.try_to_acquire()
        assert not early.is_held()
        for shard in ({"namespace": "default"}, {"selector": "a=b"}, {"controllers": ["some"]}):
            assert not await leads(**shard)
        assert await leads(selector="a=b", leader_election_namespace="default")

        # The installed operator becomes two shards, and its old Lease stays behind.
        await unsharded.release()
        shards = [election(own_rights, namespace="default", selector=each) for each in ("tier=gold", "team=a")]
        assert [await each.try_to_acquire() for each in shards] == [True, True]
        assert {each.lease.namespace for each in shards} == {home}
        assert not await leads()
        assert not await leads(namespace="default")
        assert not await leads(namespace="default", selector="tier in (gold)")
        assert await leads(namespace="kube-system")
        assert await leads(selector="tier!=gold,!team")


@pytest.mark.parametrize(
    ("ours", "theirs", "overlap"),
    [
        (Slice(), Slice(("a",), "b", ("c",)), True),
        (Slice(("a", "b")), Slice(("b", "c")), True),
        (Slice(("a",)), Slice(("b",)), False),
        (Slice(controllers=("a",)), Slice(controllers=("b",)), False),
        *(
            (Slice(selector="a=1"), Slice(selector=each), False)
            for each in ("a=2", "a!=1", "!a", "a>1", "b,a in (2,3)")
        ),
        *((Slice(selector="a!=1"), Slice(selector=each), True) for each in ("a!=2", "a", "!a", "b=1", "a<3,a>0")),
    ],
)
def test_shards_overlap_unless_no_owner_can_be_in_both(ours, theirs, overlap):
    assert ours.may_overlap(theirs) == theirs.may_overlap(ours) == overlap


def test_a_lease_is_in_use_until_its_own_standbys_have_had_time_to_take_it_over():
    def lease(**spec):
        return {"metadata": {"uid": "1"}, "spec": {"leaseDurationSeconds": 15, **spec}}

    held, activity = lease(holderIdentity="a", renewTime=datetime.now(UTC).isoformat()), Activity()
    assert [activity.is_in_use(held, now, margin=5) for now in (0, 19, 21)] == [True, True, False]
    assert [activity.is_in_use(lease(), now, margin=5) for now in (30, 34, 36)] == [True, True, False]
    assert not Activity().is_in_use(lease(), 0, margin=5)
    assert not Activity().is_in_use(lease(holderIdentity="a", renewTime="2000-01-01T00:00:00.000000Z"), 0)


async def test_a_selector_that_is_not_one_is_refused_before_connecting():
    with pytest.raises(ConfigurationError, match="'a in b' is not a label selector"):
        await Operator("widgets", spelled_out()).run(Settings(selector="a in b"))
