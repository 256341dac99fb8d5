"""The plain loop."""

from reconciler import Controller, Result, TerminalError, Verdict
from tests.fixtures.widgets import CONFIG_MAP, WIDGET, Widget, config_map
from tests.world import condition, eventually


async def test_a_reconcile_function_writes_and_sets_status_of_its_own(world):
    controller = Controller(Widget)

    @controller.reconcile
    async def reconcile(widget, context):
        await context.client.apply(config_map("page", namespace=widget.metadata.namespace))
        return Result(status={"page_url": widget.spec.get("url")}, conditions={"Published": Verdict(True, "Live")})

    async with world.operator(controller):
        await world.create(url="https://example.com")
        owner = await world.ready()
        assert (owner["status"]["pageUrl"], condition(owner, "Published")["reason"]) == ("https://example.com", "Live")
        assert "annotations" not in owner["metadata"]
        await world.edit(url=None)
        assert "pageUrl" not in (await world.ready())["status"]
    assert await world.get(CONFIG_MAP, "page")


async def test_a_status_field_that_is_undeclared_or_ill_typed_is_reported(world):
    controller = Controller(Widget)
    controller.reconcile(lambda widget: Result(status=widget.spec["status"]))
    async with world.operator(controller):
        await world.create("typo", status={"page": "x"})
        await world.create("number", status={"pageUrl": 1})
        await world.reports("ReconciliationError", "status has no field page", name="typo")
        await world.reports("ReconciliationError", "pageUrl: Input should be a valid string", name="number")


async def test_errors_and_requeue_after_bring_more_reconciles_and_a_terminal_error_does_not(world):
    controller, calls = Controller(Widget), []

    @controller.reconcile
    async def reconcile(widget):
        calls.append(widget.metadata.name)
        if widget.metadata.name == "later":
            return Result(requeue_after=0.05)
        raise TerminalError("never") if widget.metadata.name == "terminal" else OSError("not now")

    for name in ("terminal", "later", "failing"):
        await world.create(name)
    async with world.operator(controller):
        assert condition(await world.reports("ReconciliationError", name="terminal"))["message"] == "never"
        await eventually(lambda: calls.count("later") >= 5 and calls.count("failing") >= 5)
    # The status write's own event can overtake its answer, and bring one more.
    assert calls.count("terminal") <= 2


async def test_an_extra_watch_wakes_the_owners_that_it_maps_to(world):
    controller, pages = Controller(Widget), {}

    @controller.watches(CONFIG_MAP, selector=f"for-test={world.namespace}")
    def owners(obj):
        pages["latest"] = obj["data"]["url"]
        return [(obj["metadata"]["namespace"], obj["data"]["owner"])]

    controller.reconcile(lambda widget: Result(status={"pageUrl": pages.get("latest")}))
    async with world.operator(controller):
        await world.create()
        await world.ready()
        page = config_map("page", owner="w", url="here")
        page["metadata"]["labels"] = {"for-test": world.namespace}
        await world.apply(page)
        await world.exists(WIDGET, "w", lambda owner: owner["status"].get("pageUrl") == "here")


async def test_the_finalizer_is_on_before_reconcile_and_stays_until_finalize_succeeds(world):
    controller, finalizers, answers = Controller(Widget), [], [OSError("busy")]

    @controller.reconcile
    async def reconcile(widget):
        finalizers.append((await world.owner())["metadata"].get("finalizers"))

    @controller.finalize
    async def finalize(widget):
        if isinstance(answers[0], Exception):
            raise answers[0]
        return answers[0]

    async with world.operator(controller):
        await world.create()
        await world.ready()
        await world.remove()
        await world.reports("ReconciliationError", "OSError: busy")
        answers[0] = Result(requeue_after=0.05)
        await world.reports("Deleting")
        answers[0] = None
        await world.removed()
    assert finalizers[0] == ["reconciler.dev/teardown"]
