"""A kept object is released instead of deleted, and never carries an owner reference."""

import pytest

from tests.fixtures.widgets import (
    CLAIM,
    CONFIG_MAP,
    CRD,
    KEEP,
    claim,
    config_map,
    crd,
    manifest,
    part,
    spelled_out,
)


def is_released(obj):
    metadata = obj["metadata"]
    ours = [label for label in metadata.get("labels", {}) if label.startswith("reconciler.dev/")]
    return ours == ["reconciler.dev/kept"] and "ownerReferences" not in metadata and "deletionTimestamp" not in metadata


async def test_marked_objects_claims_namespaces_and_crds_are_released_and_then_ours_again(world):
    definition = crd(f"{world.namespace}.example.com")
    objects = {
        CONFIG_MAP: config_map("marked", KEEP),
        CLAIM: claim("data"),
        "v1/Namespace": manifest("v1/Namespace", f"{world.namespace}-child"),
        CRD: definition,
    }

    async def live():
        return [await world.get(kind, each["metadata"]["name"]) for kind, each in objects.items()]

    async with world.operator(spelled_out()):
        await world.create(components=[part("a", *objects.values())])
        await world.ready()
        before = await live()
        assert not any("ownerReferences" in each["metadata"] for each in before)

        await world.edit(components=[])
        await world.ready()
        assert all(map(is_released, await live()))

        await world.edit(components=[part("a", *objects.values())])
        await world.ready()
    assert [(each["metadata"]["uid"], each["metadata"]["labels"]) for each in await live()] == [
        (each["metadata"]["uid"], each["metadata"]["labels"]) for each in before
    ]
    assert not [r for r in world.writes() if r.verb == "delete"]


async def test_enabled_overrides_the_default_for_a_claim(world):
    async with world.operator(spelled_out()):
        await world.create(components=[part("a", claim("data", {"reconciler.dev/prune": "enabled"}))])
        assert (await world.exists(CLAIM, "data"))["metadata"]["ownerReferences"]
        await world.edit(components=[])
        await world.gone(CLAIM, "data")


@pytest.mark.parametrize("in_manifest", [None, {"reconciler.dev/prune": "enabled"}], ids=["unmarked", "enabled"])
async def test_a_mark_on_the_live_object_saves_it_from_the_garbage_collector(world, in_manifest):
    async with world.operator(spelled_out()):
        await world.create(components=[part("a", config_map("precious", in_manifest), config_map("plain"))])
        await world.ready()
        await world.patch(CONFIG_MAP, "precious", {"metadata": {"annotations": KEEP}})
        await world.exists(CONFIG_MAP, "precious", lambda obj: "ownerReferences" not in obj["metadata"])
        await world.settle()
        await world.remove()
        await world.gone(CONFIG_MAP, "plain")
    assert KEEP.items() <= (await world.get(CONFIG_MAP, "precious"))["metadata"]["annotations"].items()


async def test_a_live_mark_takes_effect_while_the_render_is_broken(world):
    async with world.operator(spelled_out()):
        await world.create(components=[part("a", config_map("precious"))])
        await world.ready()
        await world.edit(components=[part("a", fails=True)])
        await world.reports("ReconciliationError")
        await world.patch(CONFIG_MAP, "precious", {"metadata": {"annotations": KEEP}})
        await world.exists(CONFIG_MAP, "precious", lambda obj: "ownerReferences" not in obj["metadata"])


async def test_the_reference_follows_the_mark_in_the_manifest(world):
    async with world.operator(spelled_out()):
        await world.create()
        for mark in (None, KEEP, None):
            await world.edit(components=[part("a", config_map("a", mark))])
            await world.ready()
            assert ("ownerReferences" in (await world.get(CONFIG_MAP, "a"))["metadata"]) == (mark is None)


async def test_a_recreated_owner_takes_back_what_its_predecessor_kept(world):
    async with world.operator(spelled_out()):
        await world.create(components=[part("a", claim("data"))])
        uid = await world.uid(CLAIM, "data")
        await world.ready()
        await world.remove()
        await world.removed()
        await world.create(components=[part("a", claim("data"))])
        await world.ready()
    assert await world.uid(CLAIM, "data") == uid
