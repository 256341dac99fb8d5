import pytest

from tests.fixtures.widgets import CONFIG_MAP, DEPLOYMENT, SECRET, config_map, part, secret, spelled_out, workload

USES = {
    "volume": (config_map, {"pod": {"volumes": [{"name": "v", "configMap": {"name": "c"}}]}}),
    "secret volume": (secret, {"pod": {"volumes": [{"name": "v", "secret": {"secretName": "c"}}]}}),
    "projected": (secret, {"pod": {"volumes": [{"name": "v", "projected": {"sources": [{"secret": {"name": "c"}}]}}]}}),
    "env": (
        secret,
        {"container": {"env": [{"name": "K", "valueFrom": {"secretKeyRef": {"name": "c", "key": "key"}}}]}},
    ),
    "envFrom": (config_map, {"container": {"envFrom": [{"configMapRef": {"name": "c"}}]}}),
}


async def template(world):
    return (await world.get(DEPLOYMENT, "app"))["spec"]["template"]


@pytest.mark.parametrize(("source", "use"), USES.values(), ids=USES)
async def test_configuration_goes_first_and_a_change_rolls_only_the_workload_that_uses_it(world, source, use):
    workloads = [workload("app", **use), workload("bystander")]
    async with world.operator(spelled_out()):
        await world.create(components=[part("a", *workloads, source("c", key="one"))])
        await world.ready()
        before = await template(world)
        await world.edit(components=[part("a", *workloads, source("c", key="two"))])
        await world.ready()
    assert await template(world) != before
    assert [r.name for r in world.writes() if r.verb == "apply" and r.status < 300] == [
        "c",
        "app",
        "bystander",
        "c",
        "app",
    ]


async def test_configuration_in_an_unrelated_component_costs_no_second_rollout_and_its_drift_none(world):
    async with world.operator(spelled_out()):
        await world.create(components=[part("a", workload("app", **USES["envFrom"][1])), part("b", config_map("c"))])
        await world.ready()
        await world.patch(CONFIG_MAP, "c", {"data": {"key": "drifted"}})
        await world.exists(CONFIG_MAP, "c", lambda obj: obj["data"] == {"key": "value"})
        await world.settle()
    assert len(world.writes("deployments")) == 1


async def test_someone_elses_secret_rolls_the_workload_when_it_changes_but_not_when_it_vanishes(world):
    await world.apply(secret("c", key="one"))
    async with world.operator(spelled_out()):
        await world.create(components=[part("a", workload("app", **USES["env"][1]))])
        await world.ready()
        first = await template(world)
        await world.apply(secret("c", key="two"))
        second = (await world.exists(DEPLOYMENT, "app", lambda obj: obj["spec"]["template"] != first))["spec"][
            "template"
        ]
        await world.delete(SECRET, "c")
        await world.settle()
    assert await template(world) == second


async def test_a_workload_is_not_changed_while_its_configuration_is_refused(world):
    async with world.operator(spelled_out()):
        await world.create(components=[part("a", workload("app"), config_map("c", **{"bad key": "x"}))])
        await world.reports("ReconciliationError", "cannot create ConfigMap")
    assert not world.writes("deployments")


async def test_a_workload_does_not_roll_for_what_it_reloads_nor_for_saying_so(world):
    def parts(annotations, **data):
        uses = {"envFrom": [{"configMapRef": {"name": name}} for name in ("hot", "cold")]}
        maps = [config_map(name, key=data.get(name, "1")) for name in ("hot", "cold")]
        return [part("a", *maps, workload("a", annotations=annotations, container=uses))]

    async def template_after(**spec):
        await world.edit(components=parts({"reconciler.dev/reloads": "ConfigMap/hot"}, **spec))
        await world.ready()
        return (await world.get(DEPLOYMENT, "a"))["spec"]["template"]

    async with world.operator(spelled_out()):
        await world.create(components=parts(None))
        await world.ready()
        before = (await world.get(DEPLOYMENT, "a"))["spec"]["template"]
        assert await template_after(hot="2") == before
        assert await template_after(hot="2", cold="2") != before
        await world.edit(components=parts({"reconciler.dev/reloads": "hot"}))
        await world.reports("ReconciliationError", "write ConfigMap/NAME, Secret/NAME or *")
