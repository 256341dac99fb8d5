"""Answers that are not the API server's, and stored data that is hostile, end no process and prove nothing absent."""

from contextlib import asynccontextmanager

import pytest

from adapters.kubernetes import Manifests
from reconciler import Client, Controller, KindName, KindNotServed, KubeError
from reconciler.install.owners import rules_for_pruning
from reconciler.testing import FaultProxy, Respond
from tests.fixtures.widgets import (
    CLUSTER_ROLE,
    CONFIG_MAP,
    CRD,
    KINDS,
    WIDGET,
    Widget,
    bare,
    config_map,
    crd,
    manifest,
    part,
    spelled_out,
)
from tests.world import eventually

JOURNAL = "reconciler.dev/journal"


@pytest.fixture
def answers(world, monkeypatch):
    """Has the proxy answer with a body of the test's choosing."""

    def answer(match, status, body):
        monkeypatch.setattr(world.proxy, "_error_body", lambda fault: ("text/html", body))
        return world.proxy.inject(match, Respond(status))

    return answer


@pytest.mark.parametrize(
    ("status", "body"),
    [
        (200, b"<html>Please log in</html>"),
        (200, b'{"message": "please log in"}'),
        (404, b"404 page not found"),
        (404, b'{"kind": "Status", "reason": "NotFound", "details": {"name": "another"}}'),
    ],
)
async def test_only_the_servers_own_word_proves_absence(world, answers, status, body):
    async with Client.connect(world.proxy.kubeconfig) as client:
        kind = await client.kind(CONFIG_MAP)
        assert await client.get(kind, "a", world.namespace) is None
        answers(lambda request: True, status, body)
        for ask in (
            client.get(kind, "a", world.namespace),
            client.delete(kind, "a", world.namespace),
            client.list(kind),
            client.kind(WIDGET),
        ):
            with pytest.raises(KubeError) as failure:
                await ask
            assert not isinstance(failure.value, KindNotServed)


async def test_an_object_is_not_absent_because_its_version_is_no_longer_served(world):
    group, controller = f"{world.namespace}.example.com", bare()
    definition = await world.apply(crd(group, versions=("v2", "v1")))
    await eventually(lambda: world.client.discovery.find(KindName(group, "v1", "Gadget"), fresh=True))
    old = await world.client.kind(f"{group}/v1/Gadget")
    await world.apply(manifest(f"{group}/v1/Gadget", "g"))

    @controller.component(name="a")
    async def render(widget, context):
        return [config_map("a")] if await context.get(f"{group}/v1/Gadget", "g") else []

    async with world.operator(controller):
        await world.create()
        await world.ready()
        await world.patch(CRD, f"gadgets.{group}", {"spec": {"versions": definition["spec"]["versions"][:1]}})
        await world.reports("ReconciliationError", "does not serve")
    with pytest.raises(KubeError):
        await world.client.get(old, "g", world.namespace)
    assert await world.get(CONFIG_MAP, "a")


async def test_a_proxys_404_does_not_end_a_teardown(world, answers):
    async with world.operator(spelled_out()):
        await world.create(components=[part("a", manifest(CLUSTER_ROLE, world.namespace))])
        await world.ready()
        fault = answers(lambda request: "rbac" in request.path, 404, b"404 page not found")
        await world.remove()
        await world.reports("ReconciliationError", "404 page not found")
        fault.remove()
        await world.removed()
    assert await world.get(CLUSTER_ROLE, world.namespace) is None


async def test_a_login_page_from_discovery_ends_no_process(world, answers):
    group = f"{world.namespace}.example.com"
    async with world.operator(spelled_out()):
        await world.create(components=[part("a", manifest(f"{group}/v1/Gadget", "g"))])
        await world.reports("ReconciliationError", "does not serve")
        fault = answers(lambda request: group in request.path, 200, b"<html>")
        await eventually(lambda: fault.hits > 2)
        fault.remove()
        await world.apply(crd(group))
        await world.ready()


async def test_a_callback_that_raises_ends_neither_its_mirror_nor_the_process(world):
    seen = []

    def changed(obj, exists):
        seen.append(obj["metadata"]["name"])
        raise RuntimeError("a bug")

    class Mirroring(Manifests):
        @asynccontextmanager
        async def connect(self, runtime):
            await runtime.mirror(CONFIG_MAP, changed)
            yield

    async with world.operator(Controller(Widget, adapter=Mirroring(*KINDS)), namespace=world.namespace):
        for name in "ab":
            await world.apply(config_map(name))
            await eventually(lambda name=name: name in seen)
        await world.create()
        await world.ready()


async def test_a_journal_nested_deeper_than_the_stack_stops_only_its_owner(world):
    abyss = '{"version": 1, "x": ' + "[" * 5000 + "]" * 5000 + "}"
    await world.create("deep")
    owner = await world.patch(WIDGET, "deep", {"metadata": {"annotations": {JOURNAL: abyss}}})
    assert await rules_for_pruning(world.client, [owner], [], []) == []
    electing = {"leader_elect": True, "leader_election_namespace": world.namespace}
    async with world.operator(spelled_out(), kubeconfig=world.cluster.kubeconfig, **electing):
        await world.reports("ReconciliationError", "is damaged (it is nested too deeply)", name="deep")
        await world.create(components=[part("a", config_map("a"))])
        await world.ready()
        # A standby reads the journals to warm its caches, in the order of their owners' names.
        async with (
            FaultProxy.for_kubeconfig(world.cluster.kubeconfig) as proxy,
            world.operator(spelled_out(), kubeconfig=proxy.kubeconfig, **electing),
        ):
            await eventually(lambda: any(each.resource == "configmaps" for each in proxy.requests))
