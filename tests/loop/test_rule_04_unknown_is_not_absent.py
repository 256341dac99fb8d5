"""What cannot be known shows in status and is tried again. Meanwhile nothing is pruned, and the rest is applied."""

import pytest

from reconciler.testing import Respond
from tests.fixtures.widgets import (
    CLAIM,
    CLUSTER_ROLE,
    CONFIG_MAP,
    CRD,
    HOLD,
    SECRET,
    bare,
    claim,
    config_map,
    crd,
    manifest,
    part,
    secret,
    spelled_out,
    workload,
)
from tests.world import components, condition


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"when": "raise"}, "RuntimeError: no idea"),
        ({"when": "none"}, "the predicate returned NoneType"),
        ({"when": "yes"}, "the predicate returned str"),
        ({"fails": True}, "RuntimeError: render broke"),
        ({"manifests": [{"kind": "ConfigMap"}]}, "manifest 0 needs apiVersion"),
    ],
    ids=["predicate raises", "predicate is None", "predicate is text", "render fails midway", "bad manifest"],
)
async def test_a_broken_component_withholds_every_prune_and_stops_no_apply(world, fault, message):
    async with world.operator(spelled_out()):
        await world.create(components=[part("a", config_map("a1"), config_map("a2")), part("old", config_map("old"))])
        await world.ready()

        await world.edit(components=[part("a", config_map("a1")) | fault, part("new", config_map("new"))])
        owner = await world.reports("ReconciliationError", f"a: {message}")
        await world.settle()
        assert await world.get(CONFIG_MAP, "new")
        assert not [r for r in world.writes() if r.verb == "delete"]
        assert condition(components(owner)["a"], "Available")["status"] == "Unknown"
        assert "withheld" in condition(components(owner)["old"], "RolloutComplete")["message"]

        await world.edit(components=[part("a", config_map("a1"))])
        await world.ready()
    assert [name for name in ("a1", "a2", "old", "new") if await world.get(CONFIG_MAP, name)] == ["a1"]


async def test_a_failure_is_tried_again_with_no_event_to_prompt_it(world):
    controller, attempts = bare(), []

    @controller.component()
    def flaky(widget):
        attempts.append(widget)
        if len(attempts) < 4:
            raise ConnectionError("not yet")
        return [config_map("a")]

    async with world.operator(controller):
        await world.create()
        await world.ready()
    assert await world.get(CONFIG_MAP, "a")


async def test_a_render_that_returns_none_deletes_nothing(world):
    controller = bare()
    controller.component(name="a")(lambda widget: None if widget.spec else [config_map("a")])
    async with world.operator(controller):
        await world.create()
        await world.ready()
        await world.edit(forget=True)
        await world.reports("ReconciliationError", "the render returned NoneType")
    assert await world.get(CONFIG_MAP, "a")


@pytest.mark.parametrize("fault", [Respond(403, "Forbidden", "no entry"), Respond(429, "TooManyRequests", "no entry")])
async def test_nothing_is_pruned_until_the_cache_is_whole(world, fault):
    async with world.operator(spelled_out()):
        await world.create(components=[part("a", config_map("old"), secret("old"))])
        await world.ready()
    await world.edit(components=[part("a", config_map("new"))])
    blind = world.proxy.inject(lambda r: (r.verb, r.resource) == ("list", "secrets"), fault)
    async with world.operator(spelled_out()):
        await world.reports("ReconciliationError", "cannot list secrets: no entry")
        await world.settle()
        assert await world.get(CONFIG_MAP, "new")
        assert not [r for r in world.writes() if r.verb == "delete"]

        blind.remove()
        await world.ready()
    assert (await world.get(CONFIG_MAP, "old"), await world.get(SECRET, "old")) == (None, None)


async def test_failing_discovery_is_not_taken_for_an_absent_kind(world):
    async with world.operator(spelled_out()):
        await world.create(components=[part("a", manifest(CLUSTER_ROLE, world.namespace))])
        await world.ready()
    await world.remove()
    broken = world.proxy.inject(lambda r: r.path == "/apis/rbac.authorization.k8s.io", Respond(503, message="away"))
    async with world.operator(spelled_out()):
        await world.reports("ReconciliationError", "cannot discover")
        broken.remove()
        await world.removed()
    assert await world.get(CLUSTER_ROLE, world.namespace) is None


@pytest.mark.parametrize("order", [("from", "to"), ("to", "from")])
async def test_a_claim_that_moves_between_components_keeps_its_uid(world, order):
    data = claim("data", {"reconciler.dev/prune": "enabled"})
    async with world.operator(spelled_out()):
        await world.create(components=[part(name, *([data] if name == "from" else [])) for name in order])
        await world.ready()
        uid = await world.uid(CLAIM, "data")
        await world.edit(components=[part(name, *([data] if name == "to" else [])) for name in order])
        owner = await world.ready()
    assert [each["name"] for each in components(owner)["to"]["resources"]] == ["data"]
    assert await world.uid(CLAIM, "data") == uid
    assert not [r for r in world.writes() if r.verb == "delete"]


async def test_an_object_that_moves_to_a_waiting_component_is_not_pruned(world):
    async with world.operator(spelled_out()):
        await world.create(components=[part("from", config_map("moving"))])
        uid = await world.uid(CONFIG_MAP, "moving")
        await world.edit(
            components=[part("slow", workload("slow", pods=HOLD)), part("to", config_map("moving"), dependsOn=["slow"])]
        )
        await world.reports("WaitingForRolloutComplete")
        await world.settle()
    assert await world.uid(CONFIG_MAP, "moving") == uid


async def test_an_unserved_kind_is_named_and_is_applied_when_it_arrives(world):
    group = f"{world.namespace}.example.com"
    gadget = f"{group}/v1/Gadget"
    async with world.operator(spelled_out()):
        await world.create(components=[part("a", manifest(gadget, "g"), workload("app"))])
        owner = await world.reports("ReconciliationError", f"this cluster does not serve {gadget}")
        assert gadget in condition(components(owner)["a"], "RolloutComplete")["message"]
        assert [each["name"] for each in components(owner)["a"]["resources"]] == ["app"]

        await world.apply(crd(group))
        await world.ready()
        assert await world.get(gadget, "g")

        await world.delete(CRD, f"gadgets.{group}")
        await world.reports("ReconciliationError", f"this cluster does not serve {gadget}")


async def test_objects_are_found_when_the_version_they_were_applied_at_is_withdrawn(world):
    group = f"{world.namespace}.example.com"
    await world.apply(crd(group, versions=("v2", "v1")))
    async with world.operator(spelled_out()):
        await world.create(components=[part("a", manifest(f"{group}/v1/Gadget", "g"))])
        await world.ready()
        await world.apply(crd(group, versions=("v2",)))
        await world.reports("ReconciliationError", f"does not serve {group}/v1/Gadget")
        assert await world.get(f"{group}/v2/Gadget", "g")

        await world.edit(components=[])
        await world.ready()
    assert await world.get(f"{group}/v2/Gadget", "g") is None


async def test_a_manifest_that_changes_version_keeps_its_object(world):
    group = f"{world.namespace}.example.com"
    await world.apply(crd(group, versions=("v2", "v1")))
    async with world.operator(spelled_out()):
        await world.create(components=[part("a", manifest(f"{group}/v1/Gadget", "g"))])
        await world.ready()
        uid = await world.uid(f"{group}/v1/Gadget", "g")
        await world.edit(components=[part("a", manifest(f"{group}/v2/Gadget", "g"))])
        await world.ready()
        await world.settle()
    assert await world.uid(f"{group}/v2/Gadget", "g") == uid
    assert [r.verb for r in world.writes("gadgets")] == ["apply", "apply"]
