"""A label finds candidates. Only the ownership digest, and no other controller, makes an object ours."""

import json

from reconciler.testing import HoldRequest
from tests.fixtures.widgets import CLUSTER_ROLE, CONFIG_MAP, SECRET, config_map, manifest, part, secret, spelled_out
from tests.world import components, eventually

ADOPT = {"metadata": {"annotations": {"reconciler.dev/adopt": "true"}}}


async def controller_reference(world):
    boss = await world.apply(config_map("boss"))
    return {"apiVersion": "v1", "kind": "ConfigMap", "name": "boss", "uid": boss["metadata"]["uid"], "controller": True}


async def test_a_secret_with_all_our_labels_and_annotations_copied_onto_it_survives(world):
    async with world.operator(spelled_out()):
        await world.create(components=[part("a", secret("ours"), manifest(CLUSTER_ROLE, world.namespace))])
        await world.ready()
        marks = (await world.get(SECRET, "ours"))["metadata"]
        copy = secret("copy")
        copy["metadata"] |= {"labels": marks["labels"], "annotations": marks["annotations"]}
        copy = await world.apply(copy)

        await world.edit(components=[])
        await world.gone(SECRET, "ours")
        await world.remove()
        await world.removed()
    assert await world.get(SECRET, "copy") == copy


async def test_an_object_that_another_controller_has_taken_is_not_pruned(world):
    async with world.operator(spelled_out()):
        await world.create(components=[part("a", config_map("a"))])
        await world.ready()
        taken = await world.patch(
            CONFIG_MAP, "a", {"metadata": {"ownerReferences": [await controller_reference(world)]}}
        )
        await world.reports("ReconciliationError", "is controlled by ConfigMap boss")
        await world.edit(components=[])
        await world.ready()
    assert await world.get(CONFIG_MAP, "a") == taken


async def test_a_delete_carries_preconditions_and_spares_a_successor_of_the_same_name(world):
    held = world.proxy.inject(lambda r: r.verb == "delete", HoldRequest(), times=1)
    async with world.operator(spelled_out()):
        await world.create(components=[part("a", config_map("a"))])
        ours = await world.exists(CONFIG_MAP, "a")
        await world.edit(components=[])
        request = await held.reached()
        await world.delete(CONFIG_MAP, "a")
        successor = await world.apply(config_map("a"))
        held.release()
        await world.ready()
    assert json.loads(request.body) == {
        "propagationPolicy": "Background",
        "preconditions": {key: ours["metadata"][key] for key in ("uid", "resourceVersion")},
    }
    assert await world.get(CONFIG_MAP, "a") == successor


async def test_an_existing_object_is_a_conflict_and_untouched_until_it_is_marked_for_adoption(world):
    theirs = await world.apply(config_map("shared", key="theirs"))
    async with world.operator(spelled_out()):
        await world.create(components=[part("a", config_map("shared", key="ours"), config_map("own"))])
        await world.reports("ReconciliationError", f"conflict: ConfigMap {world.namespace}/shared already exists")
        await world.settle()
        assert await world.get(CONFIG_MAP, "shared") == theirs
        assert await world.get(CONFIG_MAP, "own")
        assert len([r for r in world.writes() if r.name == "shared"]) == 1

        await world.patch(CONFIG_MAP, "shared", ADOPT)
        await world.ready()
        adopted = await world.get(CONFIG_MAP, "shared")
        assert (adopted["metadata"]["uid"], adopted["data"]) == (theirs["metadata"]["uid"], {"key": "ours"})
        assert "reconciler.dev/adopt" not in adopted["metadata"]["annotations"]

        await world.edit(components=[])
        await world.gone(CONFIG_MAP, "shared")


async def test_the_second_owner_of_an_object_reports_a_conflict_and_gets_it_when_the_first_lets_go(world):
    async with world.operator(spelled_out()):
        await world.create("first", components=[part("a", config_map("shared", key="first"))])
        await world.ready("first")
        before = await world.get(CONFIG_MAP, "shared")
        await world.create("second", components=[part("a", config_map("shared", key="second"))])
        second = await world.reports("ReconciliationError", "is controlled by Widget first", name="second")
        assert components(second)["a"]["resources"] == []
        await world.settle("first")
        await world.settle("second")
        assert await world.get(CONFIG_MAP, "shared") == before

        await world.edit("first", components=[])
        await world.ready("second")
    assert (await world.get(CONFIG_MAP, "shared"))["data"] == {"key": "second"}


async def test_adoption_moves_an_object_between_owners_once(world):
    async with world.operator(spelled_out()):
        for name, reason in (("first", "AsExpected"), ("second", "ReconciliationError")):
            await world.create(name, components=[part("a", config_map("shared", key=name))])
            await world.reports(reason, name=name)
        await world.patch(CONFIG_MAP, "shared", ADOPT)
        await world.ready("second")
        await world.reports("ReconciliationError", "is controlled by Widget second", name="first")
    assert (await world.get(CONFIG_MAP, "shared"))["data"] == {"key": "second"}


async def test_an_object_that_lost_its_labels_is_still_ours(world):
    async with world.operator(spelled_out()):
        await world.create(components=[part("a", config_map("a"))])
        before = (await world.exists(CONFIG_MAP, "a"))["metadata"]
        await world.patch(CONFIG_MAP, "a", {"metadata": {"labels": None}})
        healed = await world.exists(CONFIG_MAP, "a", lambda obj: obj["metadata"].get("labels") == before["labels"])
    assert healed["metadata"]["uid"] == before["uid"]


async def test_the_operator_runs_with_no_permission_denied(world):
    async with world.operator(spelled_out()):
        await world.create(components=[part("a", config_map("a"), manifest(CLUSTER_ROLE, world.namespace))])
        await world.ready()
        await world.remove()
        await world.removed()
        await eventually(world.events)
    assert not [r for r in world.proxy.requests if r.status == 403]
