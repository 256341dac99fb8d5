"""The journal names the operator and the shard that write for an owner."""

import json

import pytest

from reconciler import Controller
from tests.fixtures.widgets import CONFIG_MAP, SECRET, WIDGET, Widget, bare, config_map, part, secret, spelled_out
from tests.world import FastClock, eventually

JOURNAL = "reconciler.dev/journal"


def rival(*manifests):
    controller = bare()
    controller.component(name="theirs")(lambda widget: list(manifests))
    return controller


async def forget_the_names(world):
    """Leave the journal as the first release wrote it."""
    journal = json.loads((await world.owner())["metadata"]["annotations"][JOURNAL])
    unnamed = {key: journal[key] for key in ("version", "kinds")}
    await world.patch(WIDGET, "w", {"metadata": {"annotations": {JOURNAL: json.dumps(unnamed)}}})
    await world.patch(WIDGET, "w", {"status": {"journal": dict.fromkeys(journal) | unnamed}}, "status")


@pytest.mark.parametrize("journal", ["named", "unnamed"])
async def test_a_second_operator_changes_nothing_and_says_why(world, journal):
    async with world.operator(spelled_out()):
        await world.create(components=[part("a", secret("login"))])
        await world.ready()
    if journal == "unnamed":
        await forget_the_names(world)
    world.proxy.requests.clear()
    async with world.operator(rival(secret("theirs")), name="other"):
        assert "the operator widgets serves this owner" in await world.warned("ServedElsewhere")
        await world.settle()
    assert {each.resource for each in world.writes()} == {"events"}
    async with world.operator(spelled_out()):
        await world.settle()
    assert json.loads((await world.owner())["metadata"]["annotations"][JOURNAL])["operator"] == "widgets"


async def test_of_two_operators_that_race_for_a_new_owner_one_writes(world):
    async with world.operator(rival(secret("one")), name="one"), world.operator(rival(secret("two")), name="two"):
        await world.create()
        winner = (await world.ready())["status"]["journal"]["operator"]
        await world.warned("ServedElsewhere")
    assert [each.name for each in world.writes("secrets")] == [winner]


async def test_a_second_operator_with_no_components_neither_reconciles_nor_lets_the_owner_go(world):
    first, second, calls = Controller(Widget), Controller(Widget), []
    first.finalize(lambda widget: None)
    second.reconcile(calls.append)
    second.finalize(calls.append)
    async with world.operator(first):
        await world.create()
        await world.ready()
    await world.remove()
    async with world.operator(second, name="other"):
        await world.warned("ServedElsewhere")
    assert not calls
    assert await world.owner()


async def test_an_owner_is_handed_over_by_annotation_with_its_objects_and_their_fields(world):
    async with world.operator(spelled_out()), world.operator(rival(config_map("a", new="2")), name="other"):
        owner = {"apiVersion": "test.reconciler.dev/v1", "kind": "Widget"}
        metadata = {
            "name": "w",
            "labels": {"test": world.namespace},
            "annotations": {"reconciler.dev/operator": "widgets"},
        }
        parts = [part("a", config_map("a", old="1"), secret("a"))]
        await world.apply(owner | {"metadata": metadata, "spec": {"components": parts}})
        await world.ready()
        uid = await world.uid(CONFIG_MAP, "a")
        await world.patch(WIDGET, "w", {"metadata": {"annotations": {"reconciler.dev/operator": "other"}}})
        await world.gone(SECRET, "a")
        taken = await world.exists(CONFIG_MAP, "a", lambda obj: obj["data"] == {"new": "2"})
    assert taken["metadata"]["uid"] == uid


async def test_overlapping_shards_do_not_take_turns_and_a_neglected_owner_is_taken_back(world):
    clock = FastClock(1)
    async with world.operator(spelled_out(), selector=f"test={world.namespace}", clock=clock, pass_timeout=3_600):
        await world.create(components=[part("a", config_map("a"))])
        await world.ready()
        async with world.operator(spelled_out(), selector=f"test in ({world.namespace},another)"):
            assert "their flags must not overlap" in await world.warned("ServedElsewhere")
            await eventually(lambda: len(world.writes("configmaps")) == 2)
            await world.edit(components=[part("a", config_map("a", key="second"))])
            await world.ready()
            await world.settle()
            assert len(world.writes("configmaps")) == 3
        clock.speed_up(60)
        await world.edit(components=[part("a", config_map("a", key="third"))])
        await world.ready()
