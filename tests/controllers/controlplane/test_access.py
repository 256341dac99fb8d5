"""What a tenant who holds only the editor role can get from a Blueprint."""

import pytest

from controllers.controlplane.api import CONTROL_PLANE, REVISION
from controllers.main import operator
from reconciler import Rule
from tests.controllers.controlplane.planes import (
    BLUEPRINT,
    NAME,
    as_backed_up,
    blueprint,
    order,
    page,
    part,
    publish,
    running,
    texts,
)
from tests.fixtures.widgets import CLUSTER_ROLE, manifest
from tests.tenants import CONTROL_PLANE_EDITOR, tenant


def copy_of(plane, name, **spec):
    """With all its annotations."""
    copied = as_backed_up(plane)
    return copied | {"metadata": copied["metadata"] | {"name": name}, "spec": plane["spec"] | spec}


@pytest.fixture
async def planes(make_world, install):
    role = install(operator, Rule.for_kind(CLUSTER_ROLE, ("get", "list", "watch", "create", "patch", "delete")))
    async with make_world(CONTROL_PLANE, role) as made:
        yield made


async def test_cluster_scope_with_no_selector_serves_only_those_that_it_served_before(planes):
    async def roles():
        names = (each["metadata"]["name"] for each in await planes.client.list(CLUSTER_ROLE))
        return {each.removeprefix(f"{name}-") for each in names if each.startswith(f"{name}-")}

    name = planes.namespace
    reader = part("reader", manifest(CLUSTER_ROLE, f"{name}-{NAME}"), when="values.?reader.orValue(true)")
    await planes.client.apply(manifest(BLUEPRINT, f"{name}-plain", spec={"components": [page("plain")]}))
    await planes.create("switcher", blueprint=f"{name}-plain")
    await publish(planes, reader, allowClusterScope=True, namespaceSelector={})
    await order(planes)
    async with running(planes), tenant(planes.cluster, name, CONTROL_PLANE_EDITOR) as client:
        await blueprint(planes, updatedControlPlanes=1)
        await planes.ready("switcher")
        await publish(planes, reader, allowClusterScope=True)
        await blueprint(planes)
        await client.create(copy_of(served := await planes.owner(), "copy"))
        annotations = {k: v for k, v in served["metadata"]["annotations"].items() if not k.endswith("journal")}
        switch = {"metadata": {"annotations": annotations}, "spec": {"blueprint": name}}
        await client.patch(CONTROL_PLANE, "switcher", name, switch)
        for each in ("copy", "switcher"):
            await planes.reports("NotPermitted", "no namespaceSelector", each)
        assert await roles() == {"w"}

        await planes.edit(values={"reader": False})
        await planes.ready()
        assert await roles() == set()
        await planes.remove()
        await planes.removed()
        await planes.client.create(as_backed_up(served))
        await planes.ready()
        assert await roles() == {"w"}

        for selector in ({"namespaceSelector": {"matchLabels": {"team": "other"}}}, {}):
            await publish(planes, reader, allowClusterScope=True, **selector)
            await blueprint(planes)
            await planes.reports("NotPermitted", "does not match" if selector else "no namespaceSelector")


async def test_turning_cluster_scope_on_gives_it_to_nobody_until_there_is_a_selector(planes):
    await publish(planes, page("1"))
    await order(planes)
    async with running(planes):
        await planes.ready()
        await publish(planes, page("2"), part("a", manifest(CLUSTER_ROLE, planes.namespace)), allowClusterScope=True)
        await planes.reports("ReconciliationError", "a spec.namespaceSelector that matches this namespace")
        assert await texts(planes) == {"w": "2"}
        assert not await planes.client.get(CLUSTER_ROLE, planes.namespace)


async def test_a_withdrawn_revision_is_only_for_those_that_have_run_it(planes):
    await publish(planes, page("withdrawn"), rollout={"maxConcurrent": 5})
    await order(planes)
    async with running(planes), tenant(planes.cluster, planes.namespace, CONTROL_PLANE_EDITOR) as client:
        await blueprint(planes, lastGoodRevision=1)
        old = await planes.ready()
        await publish(planes, page("new"), rollout={"maxConcurrent": 5})
        await blueprint(planes, lastGoodRevision=2)

        planes.proxy.requests.clear()
        await client.create(copy_of(old, "pins", revision=1))
        await client.create(copy_of(old, "forges"))
        await planes.reports("InvalidSpec", "revision 1 is withdrawn", "pins")
        await planes.ready("forges")
        assert [each.name for each in planes.writes("configmaps")] == ["forges"]
        for name in ("w", "forges"):
            await client.patch(CONTROL_PLANE, name, planes.namespace, {"spec": {"revision": 1}})
        await planes.reports("InvalidSpec", "revision 1 is withdrawn", "forges")
        pinned = await planes.ready()
        assert await texts(planes) == {"w": "withdrawn", "forges": "new"}

        await planes.remove()
        await planes.removed()
        await planes.client.create(as_backed_up(pinned))
        await planes.ready()
        offer = {"metadata": {"annotations": {"reconciler.dev/pinnable": "true"}}}
        await planes.client.patch(REVISION, f"{planes.namespace}-1", "", offer)
        await planes.ready("pins")
