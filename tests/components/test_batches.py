import anyio

from adapters.kubernetes import Manifests
from reconciler import Controller
from tests.fixtures.widgets import CLUSTER_ROLE, CONFIG_MAP, Widget, config_map, manifest


def counting(adapter):
    """The most calls of `execute` that were ever under way together."""
    execute, under_way, most = adapter.execute, set(), [0]

    async def counted(scope, step, token):
        under_way.add(str(step))
        most[0] = max(most[0], len(under_way))
        await anyio.lowlevel.checkpoint()
        try:
            return await execute(scope, step, token)
        finally:
            under_way.remove(str(step))

    adapter.execute = counted
    return most


async def converge(world, adapter, manifests):
    controller, most = Controller(Widget, adapter=adapter), counting(adapter)
    controller.component(name="all")(lambda widget: manifests)
    await world.create()
    async with world.operator(controller):
        await world.ready()
    return most[0]


async def test_independent_steps_run_together_up_to_a_bound_and_their_intents_are_journalled_first(world):
    roles = [manifest(CLUSTER_ROLE, f"{world.namespace}-{n}") for n in range(20)]
    assert await converge(world, Manifests(CONFIG_MAP), roles) == 16
    journalled = ""
    for each in world.writes():
        journalled += each.body.decode() if each.subresource == "status" else ""
        assert each.resource != "clusterroles" or f'"{each.name}"' in journalled


async def test_an_adapter_with_an_execute_of_its_own_gets_one_step_at_a_time(world):
    class Audited(Manifests):
        async def execute(self, scope, step, token):
            return await super().execute(scope, step, token)

    assert await converge(world, Audited(CONFIG_MAP), [config_map(f"c{n}") for n in range(5)]) == 1
