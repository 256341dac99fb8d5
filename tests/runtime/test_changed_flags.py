"""A rolling upgrade that changes `--selector`, `--namespace` or `--controllers` runs old and new Pods side by side."""

import socket
from contextlib import AsyncExitStack

import anyio
import pytest

from reconciler import Client, ObjectKey, Rule, Settings
from reconciler.process.leader import Election
from reconciler.process.leases import LeaseFinder
from reconciler.process.slices import Slice, workload_of
from reconciler.testing import FaultProxy, HoldRequest
from tests.fixtures.widgets import CONFIG_MAP, WIDGET, config_map, part, spelled_out
from tests.runtime.test_leader import LEASE
from tests.world import FastClock, eventually, grant

CONTROLLERS = ("a", "a.helper", "b", "c")
A, B, AB = ("a", "a.helper"), ("b",), ("a", "a.helper", "b")
CLASHING = [
    (Slice(), Slice(controllers=A)),
    (Slice(controllers=A), Slice()),
    (Slice(controllers=A), Slice(controllers=AB)),
    (Slice(controllers=AB), Slice(controllers=("b", "c"))),
    (Slice(selector="x=y", controllers=AB), Slice(selector="x in (y)", controllers=B)),
    (Slice(), Slice(("one",))),
    (Slice(), Slice(selector="x=y")),
]
CLASHING_IF_LISTED = [
    # The later release has added a companion to the controller.
    (Slice(controllers=("a",)), Slice(controllers=A)),
    (Slice(("one",)), Slice()),
    (Slice(selector="x=y"), Slice()),
    (Slice(("one",)), Slice(("one", "two"))),
    (Slice(("one", "two")), Slice(("two",))),
    (Slice(("one", "two")), Slice(("two", "three"), controllers=B)),
]
APART = [
    (Slice(controllers=A), Slice(controllers=B)),
    (Slice(selector="x=y"), Slice(selector="x=z")),
    (Slice(selector="tier=gold"), Slice(selector="team=a")),
]


def election(client, world, operator, part, *, is_release=False):
    """The release writes no annotation, and reads no Lease but its own."""
    if is_release:
        return Election(client, ObjectKey(world.namespace, part.lease_name(operator)))
    flags = {"namespace": ",".join(part.namespaces), "selector": part.selector}
    settings = Settings(leader_election_namespace=world.namespace, **flags)
    finder = LeaseFinder(client, operator, part.controllers, settings, CONTROLLERS)
    return Election(client, finder.usual, finder)


@pytest.mark.parametrize("is_release", [False, True])
@pytest.mark.parametrize("may_list", [False, True])
async def test_of_two_slices_that_clash_one_leads_even_if_the_other_restarts(world, monkeypatch, may_list, is_release):
    monkeypatch.setattr(socket, "gethostname", lambda: "operator-5d8f7c6b9d-x2k4q")
    verbs = ["get", "create", "patch", *(["list"] if may_list else [])]
    async with Client.connect(grant(world.cluster, world.namespace, [Rule.for_kind(LEASE, verbs)])) as client:
        for number, (before, after) in enumerate([*CLASHING, *(CLASHING_IF_LISTED if may_list else ())]):
            name = f"clashing{number}"
            old = election(client, world, name, before, is_release=is_release)
            assert await old.try_to_acquire()
            assert not await election(client, world, name, after).try_to_acquire(), (before, after)
            # Only a process that saw the holder can tell whose a Lease without the annotation was.
            if before != Slice(("one", "two")) or not is_release:
                await old.release()
                assert await election(client, world, name, after).try_to_acquire(), (before, after)
                assert not await election(client, world, name, before, is_release=is_release).try_to_acquire()
        for number, (before, after) in enumerate(APART):
            assert await election(client, world, f"apart{number}", before, is_release=is_release).try_to_acquire()
            assert await election(client, world, f"apart{number}", after).try_to_acquire(), (before, after)


async def test_slices_that_superseded_one_lease_all_lead_and_a_rollback_gets_it_back(world):
    old = election(world.client, world, "op", Slice(), is_release=True)
    assert await old.try_to_acquire()
    await old.release()
    slices = [election(world.client, world, "op", Slice((each,))) for each in ("one", "two")]
    for _ in range(2):
        assert [await each.try_to_acquire() for each in slices] == [True, True]
    assert not await old.try_to_acquire()
    for each in slices:
        await each.release()
    with anyio.fail_after(40):
        await old.acquire()


async def test_of_two_clashing_slices_that_race_for_their_leases_the_later_backs_off(world):
    async with FaultProxy.for_kubeconfig(world.cluster.kubeconfig) as proxy, Client.connect(proxy.kubeconfig) as client:
        held = proxy.inject(lambda request: (request.verb, request.resource) == ("create", "leases"), HoldRequest())
        slow = election(client, world, "op", Slice(controllers=A))
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(slow.try_to_acquire)
            await held.reached()
            assert await election(world.client, world, "op", Slice(controllers=AB)).try_to_acquire()
            held.release()
    assert not slow.is_held()
    assert "holderIdentity" not in (await world.get(LEASE, slow.lease.name))["spec"]


async def test_an_owner_has_one_writer_while_the_selector_changes_and_is_served_once_the_old_pods_have_gone(world):
    def pod(selector):
        electing = {"leader_elect": True, "leader_election_namespace": world.namespace}
        return world.operator(
            spelled_out(), clock=FastClock(5), kubeconfig=world.cluster.kubeconfig, selector=selector, **electing
        )

    async def writer():
        return (await world.owner())["status"]["journal"]["shard"].removeprefix(";")

    narrow, wide = f"test={world.namespace}", f"test in ({world.namespace},more)"
    stop_old = anyio.Event()

    async def run_old(task_status):
        async with pod(narrow):
            task_status.started()
            await stop_old.wait()

    async with AsyncExitStack() as stack:
        await (await stack.enter_async_context(anyio.create_task_group())).start(run_old)
        await world.create(components=[part("main", config_map("a"))])
        await world.ready()
        uid = await world.uid(CONFIG_MAP, "a")
        stack.callback(stop_old.set)
        await stack.enter_async_context(pod(wide))
        assert "waits until that has stopped" in await world.warned("ServedElsewhere")
        assert await writer() == narrow

        stop_old.set()
        await world.patch(CONFIG_MAP, "a", {"data": {"key": "drifted"}})
        await world.exists(WIDGET, "w", lambda owner: owner["status"]["journal"]["shard"] == f";{wide}")
        await world.exists(CONFIG_MAP, "a", lambda obj: obj["data"] == {"key": "value"})

        # An old Pod restarts, and leaves the owner where it is.
        async with pod(narrow):
            await eventually(world.passes)
            assert await writer() == wide
        assert await world.uid(CONFIG_MAP, "a") == uid


@pytest.mark.parametrize(
    ("host", "workload"),
    [
        ("reconciler-5d8f7c6b9d-x2k4q", "reconciler"),
        ("reconciler-b-5d8f7c6b9-x2k4q", "reconciler-b"),
        ("a" * 50 + "-5d8f7c6x2k4q", "a" * 50),
        ("laptop", "laptop"),
    ],
)
def test_a_pods_name_gives_its_deployment(host, workload):
    assert workload_of(host) == workload
