"""What render functions and predicates can read."""

import secrets

from adapters.kubernetes import Manifests
from reconciler import Component, ComponentSet
from tests.fixtures.widgets import CONFIG_MAP, KEEP, SECRET, SERVICE, bare, config_map, manifest, secret, service


def with_password(annotations=None):
    controller = bare()

    @controller.component(when=lambda widget: not widget.spec.get("off"))
    def login(widget, context):
        if live := context.resource("Secret", "login"):
            return [manifest(SECRET, "login", annotations, data=live["data"])]
        return [secret("login", annotations, password=secrets.token_hex())]

    return controller


async def test_a_generated_password_stays_the_same_across_restarts(world):
    await world.create()
    for _ in range(2):
        async with world.operator(with_password()):
            await world.ready()
            await world.settle()
    assert len(world.writes("secrets")) == 1


async def test_a_generated_password_survives_being_released_and_wanted_again(world):
    async with world.operator(with_password(KEEP)):
        await world.create()
        before = (await world.exists(SECRET, "login"))["data"]
        for off in (True, False):
            await world.edit(off=off)
            await world.ready()
    assert (await world.get(SECRET, "login"))["data"] == before


async def test_a_change_to_an_object_that_was_read_starts_a_pass(world):
    controller = bare()

    async def has_source(widget, context):
        return await context.get(CONFIG_MAP, "source") is not None

    @controller.component(when=has_source)
    async def mirror(widget, context):
        return [config_map("mirror", **(await context.get(CONFIG_MAP, "source"))["data"])]

    async with world.operator(controller):
        await world.create()
        await world.ready()
        for text in ("one", "two"):
            await world.apply(config_map("source", key=text))
            await world.exists(CONFIG_MAP, "mirror", lambda obj, text=text: obj["data"] == {"key": text})
        await world.delete(CONFIG_MAP, "source")
        await world.gone(CONFIG_MAP, "mirror")


async def test_a_component_reads_what_its_dependency_observed(world):
    controller = bare()

    @controller.component(name="front-door")
    def front(widget):
        return [service("front")]

    @controller.component(depends_on=[front], adapter=Manifests(CONFIG_MAP))
    def address(widget, context):
        [live] = context.observed(front)
        return [config_map("address", ip=live["spec"]["clusterIP"])]

    async with world.operator(controller):
        await world.create()
        await world.ready()
    assert (await world.get(CONFIG_MAP, "address"))["data"]["ip"] == (await world.get(SERVICE, "front"))["spec"][
        "clusterIP"
    ]
    assert await world.events() == []


async def test_a_components_function_can_see_what_exists_and_annotate_the_owner_ahead_of_any_step(world):
    controller = bare()

    @controller.components
    async def choose(widget, context):
        names = [each.name for each in (await context.observe()).inventory] or [widget.spec["page"]]
        page = Component("page", lambda _: [config_map(name) for name in names])
        return ComponentSet([page], annotations={"example.com/chosen": names[0]})

    await world.create(page="first")
    async with world.operator(controller):
        await world.ready()
        await world.edit(page="second")
        assert (await world.ready())["metadata"]["annotations"]["example.com/chosen"] == "first"
    assert [each.name for each in world.writes() if not each.subresource] == ["w", "first"]
