"""Data stays while it is unknown who wants it, and what unlocks or backs kept data stays with it."""

import json
from secrets import token_hex

import anyio
import pytest

from reconciler import Component, Operator, Waiting
from tests.cli.invoking import invoke
from tests.fixtures.widgets import (
    CLAIM,
    CONFIG_MAP,
    CRD,
    KEEP,
    SECRET,
    SERVICE,
    STATEFUL_SET,
    VOLUME,
    WIDGET,
    bare,
    claim,
    config_map,
    crd,
    manifest,
    part,
    secret,
    service,
    spelled_out,
    stateful_set,
    workload,
)
from tests.world import eventually

ENABLED = {"reconciler.dev/prune": "enabled"}
KEPT = "reconciler.dev/kept"


def password(name="login"):
    return secret(name, {"reconciler.dev/generate-once": "password"}, password=token_hex())


def is_kept(obj):
    metadata = obj["metadata"]
    return KEPT in metadata.get("labels", {}) and not metadata.keys() & {"ownerReferences", "deletionTimestamp"}


async def kept(world, *arguments):
    flags = ("-n", world.namespace, "--kubeconfig", world.cluster.kubeconfig)
    return await anyio.to_thread.run_sync(invoke, Operator("widgets", spelled_out()), "kept", *arguments, *flags)


async def listed(world, *arguments):
    return {f"{each['kind']} {each['name']}" for each in json.loads((await kept(world, *arguments, "-ojson")).out)}


async def test_a_render_that_waits_keeps_data_and_the_whole_of_a_component_that_it_may_have_replaced(world):
    controller, database = bare(), [workload("db", STATEFUL_SET), secret("login"), service("db")]

    @controller.components
    def parts(widget):
        async def render(widget, context):
            if name == "new" and not await context.get(SECRET, "licence"):
                raise Waiting("waiting for the licence")
            return database

        name = widget.spec["part"]
        extras = Component("extras", lambda _: [config_map("extra"), secret("extra")], when=lambda _: name == "old")
        return [Component(name, render), extras]

    async with world.operator(controller):
        await world.create(part="old")
        await world.ready()
        before = [
            await world.uid(kind, name) for kind, name in ((STATEFUL_SET, "db"), (SECRET, "login"), (SERVICE, "db"))
        ]
        await world.edit(part="new")
        await world.gone(CONFIG_MAP, "extra")
        await world.reports("Waiting", "pruning is withheld: it is unknown what new wants")
        assert await world.get(SECRET, "extra")
        await world.apply(secret("licence"))
        await world.ready()
        assert await world.get(SECRET, "extra") is None
    assert [
        await world.uid(kind, name) for kind, name in ((STATEFUL_SET, "db"), (SECRET, "login"), (SERVICE, "db"))
    ] == before


async def test_a_mark_that_is_set_while_the_operator_is_down_saves_data(world):
    async with world.operator(spelled_out()):
        await world.create(components=[part("a", secret("precious"), secret("plain"))])
        await world.ready()
    await world.patch(SECRET, "precious", {"metadata": {"annotations": KEEP}})
    await world.remove()
    async with world.operator(spelled_out()):
        await world.removed()
    await world.gone(SECRET, "plain")
    assert is_kept(await world.get(SECRET, "precious"))


@pytest.mark.parametrize(
    ("edit", "reason"),
    [
        ({"pausedUntil": "true", "components": []}, "Paused"),
        ({"components": [part("a"), part("a")]}, "ReconciliationError"),
    ],
    ids=["paused", "at fault"],
)
async def test_a_mark_takes_effect_on_an_owner_that_is_not_being_served(world, edit, reason):
    async with world.operator(spelled_out()):
        await world.create(components=[part("a", secret("precious"), config_map("precious"), config_map("plain"))])
        await world.ready()
        await world.edit(**edit)
        await world.reports(reason)
        for kind in (SECRET, CONFIG_MAP):
            await world.patch(kind, "precious", {"metadata": {"labels": KEEP}})
            await world.exists(kind, "precious", lambda obj: "ownerReferences" not in obj["metadata"])
        assert await world.get(CONFIG_MAP, "plain")
        await world.remove(propagation="Foreground")
        await world.removed()
    assert is_kept(await world.get(SECRET, "precious"))
    assert is_kept(await world.get(CONFIG_MAP, "precious"))


@pytest.mark.parametrize(
    ("data", "kind", "name", "propagation"),
    [
        (claim("data"), CLAIM, "data", "Background"),
        (stateful_set("db"), CLAIM, "data-db-0", "Background"),
        (stateful_set("db"), CLAIM, "data-db-0", "Foreground"),
        (secret("copy", KEEP), SECRET, "copy", "Foreground"),
    ],
    ids=["claim", "claim template", "claim template, foreground", "marked, foreground"],
)
async def test_a_generated_password_stays_with_the_data_and_comes_back_with_it(world, data, kind, name, propagation):
    async with world.operator(spelled_out()):
        await world.create(components=[part("a", password(), data)])
        await world.ready()
        first = await world.get(SECRET, "login")
    await world.remove(propagation=propagation)
    if propagation == "Foreground":
        await world.exists(WIDGET, "w", lambda owner: owner["metadata"]["finalizers"] == ["reconciler.dev/teardown"])
    async with world.operator(spelled_out()):
        await world.removed()
        assert is_kept(await world.get(SECRET, "login"))
        assert is_kept(await world.get(kind, name))
        await world.create(components=[part("a", password(), data)])
        await world.ready()
    again = await world.get(SECRET, "login")
    assert again["data"] == first["data"]
    assert KEPT not in again["metadata"]["labels"]
    assert KEPT not in (await world.get(kind, name))["metadata"]["labels"]


async def test_a_password_stays_for_data_that_was_released_earlier_and_goes_when_there_is_none(world):
    async with world.operator(spelled_out()):
        for name in ("kept", "purged", "none"):
            await world.create(name, components=[part("a", password(name), *([claim(name)] if name != "none" else []))])
            await world.ready(name)
            await world.edit(name, components=[part("a", password(name))])
            await world.ready(name)
        await world.delete(CLAIM, "purged")
        for name in ("kept", "purged", "none"):
            await world.remove(name)
            await world.removed(name)
    assert (await world.uids(SECRET)).keys() == {"kept"}


async def test_a_loss_is_remembered_while_nothing_uses_the_value_and_a_prune_is_no_loss(world):
    async with world.operator(spelled_out()):
        await world.create(components=[part("a", password())])
        await world.ready()
        for components in ([], [part("a", password())]):
            await world.edit(components=components)
            await world.ready()
        await world.delete(SECRET, "login")
        await world.reports("ReconciliationError", "is lost")
        await world.edit(components=[])
        await world.ready()
        await world.edit(components=[part("a", password())])
        await world.reports("ReconciliationError", "is lost")
    assert await world.get(SECRET, "login") is None


@pytest.mark.parametrize("keeps", [True, False], ids=["claim kept", "claim pruned"])
async def test_a_volume_goes_only_with_its_claim(world, keeps):
    size, name = {"storage": "1Gi"}, world.namespace
    spec = {"storageClassName": "", "accessModes": ["ReadWriteOnce"]}
    volume = manifest(VOLUME, name, spec=spec | {"capacity": size, "hostPath": {"path": "/none"}})
    bound = claim("data", None if keeps else ENABLED)
    bound["spec"] |= spec | {"volumeName": name}
    async with world.operator(spelled_out()):
        await world.create(components=[part("volume", volume), part("claim", bound, dependsOn=["volume"])])
        await world.exists(CLAIM, "data", lambda obj: obj["status"]["phase"] == "Bound")
        await world.ready()
        await world.remove()
        await world.removed()
    if keeps:
        assert is_kept(await world.get(VOLUME, name))
        assert await listed(world) == {"PersistentVolumeClaim data", f"PersistentVolume {name}"}
        assert (await kept(world, "widget/w", "--purge")).code == 0
    await world.gone(VOLUME, name)


async def test_a_namespace_or_a_crd_is_not_deleted_from_under_kept_data(world):
    group, child = f"{world.namespace}.example.com", f"{world.namespace}-child"
    definition = crd(group)
    definition["metadata"]["annotations"] = ENABLED
    gadget, inner = manifest(f"{group}/v1/Gadget", "g", KEEP), secret("inner", KEEP)
    inner["metadata"]["namespace"] = child
    async with world.operator(spelled_out()):
        await world.create(components=[part("a", definition, gadget, manifest("v1/Namespace", child, ENABLED), inner)])
        await world.ready()
        await world.remove()
        await world.removed()
    assert is_kept(await world.get(CRD, f"gadgets.{group}"))
    assert is_kept(await world.get("v1/Namespace", child))
    refused = await kept(world, "widget/w", "--purge")
    assert f"Namespace {child} is not deleted: Secret inner would be deleted with it" in refused.err
    await world.gone(CRD, f"gadgets.{group}")
    assert await world.client.get(SECRET, "inner", child)


async def test_kept_lists_what_owners_have_left_and_purges_only_what_is_named_and_unused(world):
    async with world.operator(spelled_out()):
        await world.create("gone", components=[part("a", password(), claim("data"), stateful_set("db"))])
        await world.create("orphaned", components=[part("a", config_map("orphan"))])
        await world.create(components=[part("a", claim("live"), claim("old"), claim("unlabelled"))])
        for name in ("gone", "orphaned", "w"):
            await world.ready(name)
        await world.edit(components=[part("a", claim("live"))])
        await world.remove("gone")
        await world.remove("orphaned", "Orphan")
        await world.ready()
        await world.removed("gone")
        await world.removed("orphaned")
    # As releases before 0.3.0 left it; and a copy, whose marks are void.
    await world.patch(CLAIM, "unlabelled", {"metadata": {"labels": {KEPT: None}}})
    marks = {key: (await world.get(SECRET, "login"))["metadata"][key] for key in ("labels", "annotations")}
    await world.apply(secret("copy") | {"metadata": {"name": "copy", **marks}})
    left = {"Secret login", "PersistentVolumeClaim data", "PersistentVolumeClaim data-db-0"}
    others = {"ConfigMap orphan", "PersistentVolumeClaim old", "PersistentVolumeClaim unlabelled"}
    assert await listed(world) == left | others
    assert f"Widget {world.namespace}/gone (deleted)" in (await kept(world, "widget/gone")).out

    assert "name an owner" in (await kept(world, "--purge")).error
    assert (await kept(world, "widget/gone", "--purge", "--dry-run")).out.count("would be deleted") == 3
    volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
    await world.apply(
        manifest("v1/Pod", "reader", spec=workload("x", pod={"volumes": volumes})["spec"]["template"]["spec"])
    )
    refused = await kept(world, "widget/gone", "--purge")
    assert (refused.code, "Pod reader uses it" in refused.err) == (1, True)
    assert await listed(world, "widget/gone") == left - {"PersistentVolumeClaim data-db-0"}
    await world.delete("v1/Pod", "reader")
    assert (await kept(world, "widget/gone", "--purge")).code == 0
    assert await eventually(lambda: listed(world)) == others


async def test_a_custom_resource_is_purged_without_the_mark_that_would_keep_what_it_owns(world):
    group = f"{world.namespace}.example.com"
    await world.apply(crd(group))
    gadget = manifest(f"{group}/v1/Gadget", "g", KEEP)
    gadget["metadata"]["finalizers"] = ["example.com/teardown"]
    async with world.operator(spelled_out()):
        await world.create(components=[part("a", gadget)])
        await world.ready()
        await world.remove()
        await world.removed()
    assert (await kept(world, "widget/w", "--purge")).code == 0
    metadata = (await world.get(f"{group}/v1/Gadget", "g"))["metadata"]
    assert ("deletionTimestamp" in metadata, KEEP.keys() & metadata["annotations"].keys()) == (True, set())


async def test_a_purge_takes_the_claims_of_a_stateful_set_that_is_left_or_leaves_their_password(world):
    released = stateful_set("released")
    released["metadata"]["annotations"] = KEEP
    sets = {"orphaned": stateful_set("orphaned"), "released": released, "removed": stateful_set("removed")}
    async with world.operator(spelled_out()):
        for name, each in sets.items():
            await world.create(name, components=[part("a", password(name), each)])
        for name in sets:
            await world.ready(name)
            await world.remove(name, "Background" if name == "released" else "Orphan")
        for name in sets:
            await world.removed(name)
    for name in ("orphaned", "released"):
        left = {f"Secret {name}", f"StatefulSet {name}", f"PersistentVolumeClaim data-{name}-0"}
        refused = await kept(world, f"widget/{name}", "--purge")
        assert await listed(world, f"widget/{name}") == left
        assert f"Pod {name}-0 uses it; scale StatefulSet {name} to 0 first" in refused.err
        await world.patch(STATEFUL_SET, name, {"spec": {"replicas": 0}})
        await world.gone("v1/Pod", f"{name}-0")
        assert (await kept(world, f"widget/{name}", "--purge")).code == 0
        for kind, gone in ((CLAIM, f"data-{name}-0"), (STATEFUL_SET, name), (SECRET, name)):
            await world.gone(kind, gone)

    # Nothing says any more whose this claim is.
    await world.delete(STATEFUL_SET, "removed")
    await world.gone("v1/Pod", "removed-0")
    assert "data-removed-0 may need it" in (await kept(world, "widget/removed", "--purge")).err
    await world.delete(CLAIM, "data-removed-0")
    assert (await kept(world, "widget/removed", "--purge")).code == 0
    await world.gone(SECRET, "removed")
