"""The order of a teardown holds under `--cascade=foreground`, with the operator up or down. See `loop/anchor.py`."""

import anyio
import pytest

from adapters.kubernetes import Manifests
from reconciler import Controller, CustomResource, Operator
from reconciler.testing import HoldReply, Respond
from tests.fixtures.widgets import (
    CONFIG_MAP,
    DEPLOYMENT,
    KEEP,
    WIDGET,
    bare,
    config_map,
    part,
    spelled_out,
    workload,
)
from tests.world import eventually

TEMPLATE, POD = "v1/PodTemplate", "v1/Pod"
HELD, FREED = ({"metadata": {"finalizers": each}} for each in (["example.com/hold"], None))


def stack(*database):
    return [part("db", config_map("db"), *database), part("app", config_map("app"), dependsOn=["db"])]


def owners(obj):
    return [each["kind"] for each in obj["metadata"].get("ownerReferences", ())]


async def owned_by(world, name, *kinds, kind=CONFIG_MAP):
    return await world.exists(kind, name, lambda obj: owners(obj) == list(kinds))


async def anchor_of(world):
    return next((each for each in (await world.uids(TEMPLATE)).items() if "anchor" in each[0]), None)


async def has_no_anchor(world):
    async def probe():
        return not await anchor_of(world)

    await eventually(probe)


async def collector_is_done(world):
    await world.exists(WIDGET, "w", lambda owner: owner["metadata"]["finalizers"] == ["reconciler.dev/teardown"])


async def test_a_dependency_waits_for_its_dependents_and_the_owner_for_the_pods(world):
    async with world.operator(spelled_out()):
        await world.create(components=stack(workload("db")))
        await world.ready()
        await world.settle()
        applied = [each.resource for each in world.writes() if each.resource != "widgets"]
        assert applied == ["podtemplates", "podtemplates", "configmaps", "deployments", "configmaps"]
    [pod] = await world.uids(POD)
    await world.patch(POD, pod, HELD)
    await world.patch(CONFIG_MAP, "app", HELD)
    await world.remove(propagation="Foreground")
    for kind in (CONFIG_MAP, DEPLOYMENT):
        assert "deletionTimestamp" not in (await owned_by(world, "db", "PodTemplate", kind=kind))["metadata"]
    async with world.operator(spelled_out()):
        await world.reports("Deleting", "db: waiting for app to be pruned first")
    await world.patch(CONFIG_MAP, "app", FREED)
    await collector_is_done(world)
    async with world.operator(spelled_out()):
        await world.exists(POD, pod, lambda obj: "deletionTimestamp" in obj["metadata"])
        await world.reports("Deleting", "db is being deleted, and waits for foregroundDeletion")
        await world.patch(POD, pod, FREED)
        await world.removed()
    assert (await world.get(CONFIG_MAP, "db"), await world.uids(DEPLOYMENT), await world.uids(TEMPLATE)) == (
        None,
        {},
        {},
    )


@pytest.mark.parametrize("code", ["finalize", "on_delete"])
async def test_teardown_code_finds_what_it_needs(world, code):
    controller, seen = bare(), []
    controller.component(name="db")(lambda widget: [config_map("db")])

    async def back_up(widget):
        seen.append(await world.get(CONFIG_MAP, "db"))

    (controller.finalize if code == "finalize" else controller.task(on_delete=True, depends_on=["db"]))(back_up)
    async with world.operator(controller):
        await world.create()
        await world.ready()
    await world.remove(propagation="Foreground")
    await collector_is_done(world)
    async with world.operator(controller):
        await world.removed()
    assert seen[0]
    assert await world.get(CONFIG_MAP, "db") is None


async def test_an_orphaning_delete_frees_the_objects_from_the_anchor_too(world):
    async with world.operator(spelled_out()):
        await world.create(components=stack())
        await world.ready()
    await world.remove(propagation="Orphan")
    await collector_is_done(world)
    async with world.operator(spelled_out()):
        await world.removed()
    await has_no_anchor(world)
    await owned_by(world, "db")
    await owned_by(world, "app")


async def test_an_anchor_that_outlives_its_owner_ends_the_deletion_as_it_was_asked_for(world):
    async def force_out(name, propagation):
        await world.remove(name, propagation)
        await world.exists(WIDGET, name, lambda owner: len(owner["metadata"]["finalizers"]) == 1)
        await world.patch(WIDGET, name, FREED)
        await owned_by(world, name, "PodTemplate")

    def parts(name):
        return [part("db", config_map(name)), part("app", config_map(f"{name}-app"), dependsOn=["db"])]

    names = ("deleted", "orphaned", "recreated", "succeeded", "elsewhere", "w")
    async with world.operator(spelled_out()):
        for name in names:
            await world.create(name, components=parts(name))
        for name in names:
            await world.ready(name)
    before = await world.uids(CONFIG_MAP)
    for name, propagation in zip(names, ("Foreground", "Orphan", "Background", "Orphan"), strict=False):
        await force_out(name, propagation)
    await world.create("recreated", components=parts("recreated"))
    await world.create("succeeded", components=parts("other"))
    await world.patch(WIDGET, "elsewhere", {"metadata": {"labels": {"test": "another-shard"}}})

    async with world.operator(spelled_out(), selector=f"test={world.namespace}"):
        await world.gone(CONFIG_MAP, "deleted")
        await owned_by(world, "orphaned")
        await owned_by(world, "succeeded")
        await owned_by(world, "other", "Widget", "PodTemplate")
        await world.exists(CONFIG_MAP, "recreated", lambda obj: sorted(owners(obj)) == ["PodTemplate", "Widget"])
        await world.patch(CONFIG_MAP, "w-app", HELD)
        await world.remove()
        await world.reports("Deleting", "waiting for app")
        await world.patch(WIDGET, "w", FREED)
        await world.gone(CONFIG_MAP, "w")
        await world.patch(CONFIG_MAP, "w-app", FREED)
    assert await world.uid(CONFIG_MAP, "recreated") == before["recreated"]
    assert owners(await world.get(CONFIG_MAP, "elsewhere")) == ["Widget", "PodTemplate"]
    deleted = [each.name for each in world.writes("podtemplates") if each.verb == "delete"]
    assert len([name for name in deleted if name.startswith("teardown-anchor")]) == 4


async def test_the_anchor_comes_and_goes_without_changing_anything_else(world):
    refusal = world.proxy.inject(lambda r: r.resource == "podtemplates", Respond(403))
    async with world.operator(spelled_out()):
        await world.create(components=stack(workload("db"), config_map("kept", KEEP), config_map("marked")))
        await world.ready()
        assert "--cascade=foreground keeps no order" in await world.warned("NoCascadeWitness")
    refusal.remove()
    before = await owned_by(world, "db", "Widget", kind=DEPLOYMENT)
    await world.edit(pausedUntil="true")

    async with world.operator(spelled_out()):
        await owned_by(world, "db", "Widget", "PodTemplate", kind=DEPLOYMENT)
        name, _ = await anchor_of(world)
        await world.delete(TEMPLATE, name)
        _, uid = await eventually(lambda: anchor_of(world))
        for kind, each in ((DEPLOYMENT, "db"), (CONFIG_MAP, "db"), (CONFIG_MAP, "marked")):
            await world.exists(kind, each, lambda obj: obj["metadata"]["ownerReferences"][-1]["uid"] == uid)
        await world.patch(CONFIG_MAP, "marked", {"metadata": {"annotations": KEEP}})
        await owned_by(world, "marked")
        await owned_by(world, "kept")
        await owned_by(world, "app", "Widget")

        await world.settle()
        world.proxy.requests.clear()
        await world.edit(pausedUntil=None)
        await world.ready()
        await world.settle()
        assert not [each for each in world.proxy.requests if each.name == "db" or each.resource == "podtemplates"]

        cache = [part("cache", config_map("cache")), part("client", dependsOn=["cache"])]
        await world.edit(components=[*stack(workload("db")), *cache])
        await world.ready()
        await world.settle()
        assert [each.verb for each in world.writes() if each.name == "cache"] == ["apply"]
        await owned_by(world, "cache", "Widget", "PodTemplate")

        await world.edit(components=stack(workload("db"))[:1])
        after = await owned_by(world, "db", "Widget", kind=DEPLOYMENT)
        await has_no_anchor(world)
        assert not [
            each for each in await world.events() if each["reason"] == "DriftHealed" and "db" in each["message"]
        ]
    for field in ("uid", "generation"):
        assert after["metadata"][field] == before["metadata"][field]


@pytest.mark.parametrize("propagation", ["Background", "Foreground"])
async def test_an_owner_that_is_deleted_while_its_anchor_is_on_its_way_out_leaves_nothing(world, propagation):
    async with world.operator(spelled_out()):
        await world.create(components=stack())
        await world.ready()
        name, _ = await anchor_of(world)
        await world.patch(TEMPLATE, name, HELD)
        await world.edit(components=stack()[:1])
        await world.exists(TEMPLATE, name, lambda anchor: "deletionTimestamp" in anchor["metadata"])
        await world.ready()
        await world.settle()
        # Until the collector has freed the objects, it would strip the owner's reference from them and spare them.
        assert (await world.owner())["metadata"]["finalizers"] == ["reconciler.dev/teardown"]
        assert len(await world.uids(TEMPLATE)) == 2
        await world.remove("w", propagation)
        await world.gone(CONFIG_MAP, "db")
        await world.gone(WIDGET, "w")
        await world.patch(TEMPLATE, name, FREED)


async def test_the_finalizer_and_the_witness_go_once_the_anchor_has_gone(world):
    async with world.operator(spelled_out()):
        await world.create(components=stack())
        await world.ready()
        await world.edit(components=stack()[:1])
        await world.exists(WIDGET, "w", lambda owner: not owner["metadata"].get("finalizers"))
        assert not await anchor_of(world)
        await owned_by(world, "db", "Widget")
        await world.settle()
        assert not await world.uids(TEMPLATE)


async def test_the_witness_goes_too_if_the_anchor_has_gone_before_its_delete_is_answered(world):
    async with world.operator(spelled_out()):
        await world.create(components=stack())
        await world.ready()
        name, _ = await anchor_of(world)
        # After a failed prune, no event of an object's is still to come when the anchor is removed.
        world.proxy.inject(lambda request: request.verb == "delete" and request.name == "db", Respond(500), times=1)
        held = world.proxy.inject(lambda request: request.verb == "delete" and request.name == name, HoldReply())
        await world.edit(components=[stack()[0] | {"when": False}, stack()[1]])
        await held.reached()
        await has_no_anchor(world)
        # For the operator's watch to show that too.
        await anyio.sleep(0.5)
        held.release()
        await world.gone(TEMPLATE, name.replace("teardown-anchor", "cascade-witness"))


class Region(CustomResource, group="test.reconciler.dev", version="v1", namespaced=False):
    pass


async def test_a_cluster_scoped_owner_keeps_its_order_too(world, make_world, install):
    controller, name = Controller(Region, adapter=Manifests(CONFIG_MAP)), world.namespace
    controller.component(name="db")(lambda region: [config_map("db", namespace=name)])
    controller.component(name="app", depends_on=["db"])(lambda region: [config_map("app", namespace=name)])
    kind = "test.reconciler.dev/v1/Region"
    async with make_world(kind, install(Operator("regions", controller))) as regions:
        async with regions.operator(controller):
            await regions.create(name)
            await regions.ready(name)
        await regions.remove(name, "Foreground")
        await regions.exists(kind, name, lambda owner: len(owner["metadata"]["finalizers"]) == 1)
        assert [bool(await world.get(CONFIG_MAP, each)) for each in ("app", "db")] == [False, True]
        async with regions.operator(controller):
            await regions.removed(name)
    assert await world.get(CONFIG_MAP, "db") is None
