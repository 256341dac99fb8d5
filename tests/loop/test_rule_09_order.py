"""Dependencies are applied first and pruned last."""

import pytest

from reconciler import KubeError, Operator, Settings
from tests.fixtures.widgets import (
    CLUSTER_ROLE,
    CONFIG_MAP,
    DEPLOYMENT,
    HOLD,
    bare,
    config_map,
    manifest,
    part,
    secret,
    spelled_out,
    workload,
)
from tests.world import components, condition, eventually


def chain(**options):
    return [
        part("top", config_map("top"), dependsOn=["middle"], **options),
        part("middle", config_map("middle"), dependsOn=["bottom"], **options),
        part("bottom", config_map("bottom"), **options),
    ]


async def test_a_dependent_waits_until_its_dependency_has_rolled_out(world):
    async with world.operator(spelled_out()):
        await world.create(
            components=[part("api", config_map("api"), dependsOn=["db"]), part("db", workload("db", pods=HOLD))]
        )
        owner = await world.reports("WaitingForRolloutComplete")
        waiting = condition(components(owner)["api"], "RolloutComplete")
        assert (waiting["reason"], waiting["message"]) == ("WaitingForDependencies", "waiting for db")
        await world.settle()
        assert await world.get(CONFIG_MAP, "api") is None

        [pod] = await eventually(lambda: world.client.list("v1/Pod", world.namespace))
        await world.patch("v1/Pod", pod["metadata"]["name"], {"metadata": {"annotations": dict.fromkeys(HOLD)}})
        await world.ready()
    assert await world.get(CONFIG_MAP, "api")


@pytest.mark.parametrize("after", [chain(when=False), []], ids=["disabled", "removed"])
async def test_a_chain_is_applied_bottom_up_and_pruned_top_down_after_a_restart(world, after):
    async with world.operator(spelled_out()):
        await world.create(components=chain())
        await world.ready()
    await world.edit(components=after)
    async with world.operator(spelled_out()):
        await world.ready()
    assert [r.name for r in world.writes("configmaps")] == ["bottom", "middle", "top", "top", "middle", "bottom"]


async def test_teardown_leaves_a_dependency_until_its_dependents_are_gone(world):
    parts = [part("base", manifest(CLUSTER_ROLE, world.namespace)), part("link", dependsOn=["base"])]
    async with world.operator(spelled_out()):
        await world.create(components=[*parts, part("app", config_map("app"), dependsOn=["link"])])
        await world.ready()
        await world.patch(CONFIG_MAP, "app", {"metadata": {"finalizers": ["example.com/hold"]}})
        await world.remove()
        await world.reports("Deleting", "base: waiting for app to be pruned first")
        await world.settle()
        assert await world.get(CLUSTER_ROLE, world.namespace)
        await world.patch(CONFIG_MAP, "app", {"metadata": {"finalizers": None}})
        await world.removed()
    assert await world.get(CLUSTER_ROLE, world.namespace) is None


async def test_a_disabled_dependency_is_skipped(world):
    async with world.operator(spelled_out()):
        await world.create(
            components=[part("off", secret("off"), when=False), part("on", config_map("on"), dependsOn=["off"])]
        )
        assert list(components(await world.ready())) == ["on"]


async def test_a_failing_component_stops_its_dependents_and_no_others(world):
    parts = [
        part("bad", config_map("Not_A_Name")),
        part("dependent", config_map("dependent"), dependsOn=["bad"]),
        part("unrelated", workload("unrelated")),
    ]
    async with world.operator(spelled_out()):
        await world.create(components=parts)
        await world.reports("ReconciliationError", "bad: cannot create ConfigMap")
        await world.exists(DEPLOYMENT, "unrelated")
    assert await world.get(CONFIG_MAP, "dependent") is None


async def test_drift_is_healed_while_a_dependency_is_down(world):
    api = part("api", config_map("api"), dependsOn=["db"])
    async with world.operator(spelled_out()):
        await world.create(components=[part("db"), api])
        await world.ready()
        await world.edit(components=[part("db", workload("db", pods=HOLD)), api])
        await world.reports("WaitingForRolloutComplete")
        await world.patch(CONFIG_MAP, "api", {"data": {"key": "drifted"}})
        await world.exists(CONFIG_MAP, "api", lambda obj: obj["data"] == {"key": "value"})


async def test_what_is_replaced_stays_while_its_replacement_is_refused(world):
    async with world.operator(spelled_out()):
        await world.create(components=[part("a", config_map("old"))])
        await world.ready()
        await world.edit(components=[part("a", config_map("Not_A_Name"))])
        await world.reports("ReconciliationError")
    assert await world.get(CONFIG_MAP, "old")


@pytest.mark.parametrize(
    ("dependencies", "message"),
    [
        ({"a": ["b"], "b": ["a"]}, "in a cycle: a -> b -> a"),
        ({"a": ["typo"]}, "a depends on typo, and there is no such"),
    ],
)
async def test_a_cycle_or_an_unknown_name_is_an_error_up_front(world, dependencies, message):
    controller = bare()
    for name, needs in dependencies.items():
        controller.component(name=name, depends_on=needs)(lambda widget: [])
    with pytest.raises(KubeError, match=message):
        await Operator("widgets", controller).run(Settings(kubeconfig=world.proxy.kubeconfig))
    assert world.proxy.requests == []

    async with world.operator(spelled_out()):
        await world.create(
            components=[part(name, config_map(name), dependsOn=needs) for name, needs in dependencies.items()]
        )
        await world.reports("ReconciliationError", message)
    assert not world.writes("configmaps")


async def test_dependencies_within_one_namespace_are_deleted_in_order_too(world):
    async with world.operator(spelled_out()):
        await world.create(components=chain())
        await world.ready()
        await world.patch(CONFIG_MAP, "top", {"metadata": {"finalizers": ["example.com/hold"]}})
        await world.remove()
        await world.reports("Deleting", "middle: waiting for top to be pruned first")
        assert await world.get(CONFIG_MAP, "middle")
        await world.patch(CONFIG_MAP, "top", {"metadata": {"finalizers": None}})
        await world.removed()
    assert [r.name for r in world.writes("configmaps") if r.verb == "delete"] == ["top", "middle", "bottom"]


async def test_while_a_dependency_is_down_what_was_deleted_is_restored_but_no_change_goes_ahead(world):
    def api(key):
        return part("api", config_map("same"), config_map("changed", key=key), dependsOn=["db"])

    async with world.operator(spelled_out()):
        await world.create(components=[part("db"), api("old")])
        await world.ready()
        await world.edit(components=[part("db", workload("db", pods=HOLD)), api("new")])
        await world.reports("WaitingForRolloutComplete")
    for name in ("same", "changed"):
        await world.delete(CONFIG_MAP, name)
    async with world.operator(spelled_out()):
        await world.exists(CONFIG_MAP, "same")
        await world.settle()
    assert await world.get(CONFIG_MAP, "changed") is None
