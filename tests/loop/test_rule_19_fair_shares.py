"""No owner or namespace can use up workers, request slots or watches, and the Lease waits for none of them."""

import threading

import pytest

from reconciler import Operator, Rule
from reconciler.testing import HoldRequest
from tests.fixtures.widgets import CLUSTER_ROLE, CONFIG_MAP, SECRET, WIDGET, bare, config_map, manifest, secret
from tests.world import eventually

LEASE = "coordination.k8s.io/v1/Lease"


@pytest.fixture(scope="session")
def widget_role(install):
    return install(Operator("widgets", bare()), Rule.for_kind(LEASE, ["get", "create", "patch"]))


async def crowd(world, suffix, count, **spec):
    namespace = f"{world.namespace}-{suffix}"
    await world.client.create(manifest("v1/Namespace", namespace))
    for number in range(count):
        await world.client.create(manifest(WIDGET, f"w{number}", namespace=namespace, spec=spec))


async def test_slow_writes_and_blocked_functions_hold_up_neither_another_namespace_nor_the_lease(world):
    controller, test_over, blocked = bare(), threading.Event(), []

    @controller.component()
    def main(widget):
        if widget.spec.get("blocks"):
            blocked.append(widget.metadata.name)
            test_over.wait()
        make = (lambda name: manifest(CLUSTER_ROLE, name)) if widget.spec.get("roles") else config_map
        prefix = f"{widget.spec.get('prefix', 'slow')}-{widget.metadata.name}"
        return [make(f"{prefix}-{number}") for number in range(16)]

    async def renewed_at():
        return (await world.get(LEASE, "widgets"))["spec"]["renewTime"]

    # The requests are never forwarded, so they leave nothing behind.
    slow = world.proxy.inject(lambda request: request.is_write and request.name.startswith("slow-"), HoldRequest())
    await crowd(world, "maps", 10)
    await crowd(world, "roles", 10, roles=True)
    await crowd(world, "threads", 10, blocks=True)
    settings = {"workers": 8, "leader_elect": True, "leader_election_namespace": world.namespace}
    try:
        async with world.operator(controller, **settings):
            await eventually(lambda: slow.hits >= 32 and blocked)
            before = await renewed_at()
            await world.create(prefix="quick")
            await world.ready()
            await world.exists(LEASE, "widgets", lambda lease: lease["spec"]["renewTime"] != before)
            assert await world.metric("controller_runtime_reconcile_total", result="error") == 0
            assert len(blocked) <= 8
    finally:
        test_over.set()


async def test_a_selector_for_each_owner_opens_no_watch_for_each(world):
    controller = bare()

    @controller.component()
    async def notes(widget, context):
        listed = await context.list(SECRET, selector=f"for-{widget.metadata.name}=yes")
        return [config_map(f"{widget.metadata.name}-{each['metadata']['name']}") for each in listed]

    async with world.operator(controller, namespace=world.namespace):
        for name in "abcdefgh":
            await world.create(name)
            await world.ready(name)
        await world.apply(secret("s") | {"metadata": {"name": "s", "labels": {"for-a": "yes", "for-h": "yes"}}})
        for name in ("a-s", "h-s"):
            await world.exists(CONFIG_MAP, name)
        await world.apply(secret("s"))
        for name in ("a-s", "h-s"):
            await world.gone(CONFIG_MAP, name)
    watches = [each for each in world.proxy.requests if (each.verb, each.resource) == ("watch", "secrets")]
    assert [each.namespace for each in watches] == [world.namespace] * 3
