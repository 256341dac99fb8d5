import anyio

from adapters.kubernetes import Manifests, observer
from reconciler import Controller
from reconciler.testing import Respond
from tests.fixtures.widgets import CLUSTER_ROLE, CONFIG_MAP, Widget, bare, config_map, manifest, part, spelled_out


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


async def test_an_adapter_may_ask_for_one_step_at_a_time(world):
    class Audited(Manifests):
        steps_at_once = 1

    assert await converge(world, Audited(CONFIG_MAP), [config_map(f"c{n}") for n in range(5)]) == 1


def links(count, **options):
    return [part(f"c{n}", config_map(f"c{n}"), dependsOn=[f"c{n - 1}"] if n else [], **options) for n in range(count)]


def count_looks(monkeypatch):
    looks, observe = [], observer.observe
    monkeypatch.setattr(observer, "observe", lambda scope: looks.append(scope) or observe(scope))
    return looks


async def test_a_chain_of_plain_objects_goes_up_and_down_in_order_on_a_few_looks(world, monkeypatch):
    looks, names = count_looks(monkeypatch), [f"c{n}" for n in range(40)]
    async with world.operator(spelled_out()):
        await world.create(components=links(40))
        await world.ready()
        await world.remove()
        await world.removed()
    assert [each.name for each in world.writes("configmaps")] == names + names[::-1]
    assert len(looks) < 15


async def test_a_chain_stops_at_a_link_that_is_refused_and_at_one_that_lingers(world):
    refusal = world.proxy.inject(lambda r: r.name == "c2" and r.verb != "get", Respond(403))
    async with world.operator(spelled_out()):
        await world.create(components=links(5))
        await world.reports("ReconciliationError")
        assert {each.name for each in world.writes("configmaps")} == {"c0", "c1", "c2"}
        refusal.remove()
        await world.ready()
        await world.patch(CONFIG_MAP, "c2", {"metadata": {"finalizers": ["example.com/hold"]}})
        await world.remove()
        await world.reports("Deleting", "waiting for c2")
        await world.settle()
        assert [bool(await world.get(CONFIG_MAP, f"c{n}")) for n in range(5)] == [True, True, True, False, False]
        await world.patch(CONFIG_MAP, "c2", {"metadata": {"finalizers": None}})
        await world.removed()


async def test_a_link_that_reads_the_one_before_is_written_once_with_what_it_read(world):
    controller = bare()
    controller.component(name="first")(lambda widget: [config_map("first")])

    @controller.component(depends_on=["first"])
    def second(widget, context):
        return [config_map("second") | {"data": {"seen": str(len(context.observed("first")))}}]

    async with world.operator(controller):
        await world.create()
        await world.ready()
    assert [each.name for each in world.writes("configmaps")] == ["first", "second"]
    assert (await world.get(CONFIG_MAP, "second"))["data"] == {"seen": "1"}


async def test_a_write_that_a_render_has_read_renders_only_that_one_again(world, monkeypatch):
    controller, looks, renders = bare(), count_looks(monkeypatch), []
    controller.component(name="c0")(lambda widget: [config_map("c0")])
    for n in range(1, 10):

        async def link(widget, context, n=n):
            renders.append(n)
            return [config_map(f"c{n}", seen=context.observed(f"c{n - 1}")[0]["metadata"]["uid"])]

        controller.component(name=f"c{n}", depends_on=[f"c{n - 1}"])(link)

    await world.create()
    async with world.operator(controller):
        await world.ready()
    assert [each.name for each in world.writes("configmaps")] == [f"c{n}" for n in range(10)]
    assert (await world.get(CONFIG_MAP, "c9"))["data"]["seen"] == (await world.get(CONFIG_MAP, "c8"))["metadata"]["uid"]
    assert len(looks) < 4
    assert renders.count(9) < 6


async def test_a_prune_is_called_off_when_a_write_makes_a_render_want_the_object_again(world):
    controller, edition = bare(), ["old"]
    controller.component(name="first")(lambda widget: [config_map("first", edition=edition[0])])

    @controller.component(depends_on=["first"])
    def second(widget, context):
        is_current = [each["data"]["edition"] for each in context.observed("first")] == edition
        return [config_map("second")] if is_current else []

    async with world.operator(controller):
        await world.create()
        await world.ready()
    before, edition[0] = await world.get(CONFIG_MAP, "second"), "new"
    async with world.operator(controller):
        await world.settle()
    assert (await world.get(CONFIG_MAP, "first"))["data"] == {"edition": "new"}
    assert await world.get(CONFIG_MAP, "second") == before


async def test_a_render_that_changes_its_own_earlier_answer_in_place_is_resolved_again(world):
    controller, answer = bare(), [config_map("first")]

    @controller.component()
    async def both(widget, context):
        answer[1:] = [config_map("second")] if context.resources else []
        return answer

    async with world.operator(controller):
        await world.create()
        await world.ready()
        assert await world.get(CONFIG_MAP, "second")
