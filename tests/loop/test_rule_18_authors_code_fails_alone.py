"""Whatever an author's function raises or returns affects that one call, and what it returns is never lost."""

import asyncio
import base64
import sys
import threading

import anyio
import pytest
from kubernetes_asyncio.client import CoreV1Api
from pydantic import BaseModel, SecretStr

from reconciler import Controller, CustomResource, Operator, Result, Status, TerminalError, Verdict, Waiting
from reconciler.testing import Respond
from tests.fixtures.widgets import SECRET, WIDGET, Widget, bare, secret
from tests.world import condition, eventually

PASSWORD = "hunter2-hunter2"


def raising(error):
    def misbehave():
        raise error

    return misbehave


WAYS = {
    "exit": (sys.exit, "SystemExit"),
    "cancelled": (raising(asyncio.CancelledError()), "CancelledError"),
    "surrogate": (raising(ValueError("bad \ud800 text")), "bad \\ud800 text"),
    "interval": (lambda: Result(requeue_after="5m"), "requeue_after is '5m'"),
    "condition": (lambda: Result(conditions={"Seen": "yes"}), "the condition Seen is str"),
    "status": (lambda: Result(status={"page_url": "\ud800"}), "status.pageUrl"),
}


@pytest.mark.parametrize("is_async", [True, False], ids=["async", "plain"])
async def test_a_function_that_misbehaves_fails_for_its_own_owner_alone(world, is_async):
    controller = bare()

    def misbehaving(place):
        def plain(widget):
            return WAYS[widget.spec["how"]][0]() if widget.spec.get("where") == place else None

        async def coroutine(widget):
            return plain(widget)

        function = coroutine if is_async else plain
        function.__name__ = place
        return function

    controller.reconcile(misbehaving("reconcile"))
    controller.task()(misbehaving("task"))
    controller.timer("1h")(misbehaving("timer"))
    cases = {f"{where}-{how}": (where, how) for where in ("reconcile", "task", "timer") for how in WAYS}
    async with world.operator(controller):
        for name, (where, how) in cases.items():
            await world.create(name, where=where, how=how)
        for name, (where, how) in cases.items():
            if where != "timer":
                await world.reports("ReconciliationError", WAYS[how][1], name)

        async def timer_failures():
            events = [each for each in await world.events() if each["reason"] == "TimerFailed"]
            found = {each["involvedObject"]["name"]: each["message"] for each in events}
            return all(text in found.get(f"timer-{how}", "") for how, (_, text) in WAYS.items())

        await eventually(timer_failures)
        await world.create()
        await world.ready()


@pytest.mark.parametrize("decorator", ["reconcile", "timer"])
async def test_a_bool_is_a_condition(world, decorator):
    controller = bare()
    register = controller.reconcile if decorator == "reconcile" else controller.timer("50ms")
    register(lambda widget: Result(conditions={"Ready": widget.spec["ready"], "Seen": True}))
    async with world.operator(controller):
        await world.create(ready=False)
        assert condition(await world.reports("NotReady"))["status"] == "False"
        await world.reports("AsExpected", type="Seen")
        await world.edit(ready=True)
        await world.ready()


def ordering(orders, before=lambda: None):
    def order(widget):
        if widget.status and widget.status.page_url:
            return None
        before()
        orders.append(f"order-{len(orders)}")
        return Result(status={"page_url": orders[-1]})

    return order


def has_url(owner):
    return owner.get("status", {}).get("pageUrl")


@pytest.mark.parametrize("code", [500, 409])
async def test_a_result_is_stored_before_its_function_is_called_again(world, code):
    controller, orders = bare(), []
    controller.reconcile(ordering(orders))
    world.proxy.inject(lambda r: r.subresource == "status", Respond(code), times=7)
    async with world.operator(controller):
        await world.create()
        assert has_url(await world.ready()) == "order-0"
    assert orders == ["order-0"]


async def test_the_result_of_a_thread_that_outlives_its_reconcile_is_stored(world):
    controller, orders, proceed = bare(), [], threading.Event()
    controller.reconcile(ordering(orders, lambda: proceed.wait(60)))
    async with world.operator(controller, pass_timeout=1):
        await world.create()
        await world.reports("ReconciliationError", "took over 1s")
        proceed.set()
        assert has_url(await world.ready()) == "order-0"
    assert orders == ["order-0"]


async def test_a_field_that_the_crd_drops_stops_the_function_and_is_named(world, install):
    class OldStatus(Status):
        pass

    class NewStatus(Status):
        page_url: str | None = None

    def model(status):
        annotations = {"spec": dict, "status": status | None}
        body = {"__annotations__": annotations, "status": None, "__module__": __name__}
        return type("Order", (CustomResource,), body, group=f"{world.namespace}.example.com", version="v1")

    controller, orders = Controller(model(NewStatus)), []
    controller.reconcile(ordering(orders))
    install(Operator("orders", controller))
    world.owner_kind = f"{world.namespace}.example.com/v1/Order"
    async with world.operator(controller, kubeconfig=world.cluster.kubeconfig):
        install(Operator("orders", Controller(model(OldStatus))))
        await world.create()
        await world.reports("ReconciliationError", "the server drops status.pageUrl")
        await world.edit(poke=1)
        await world.reports("ReconciliationError", "older than the model")
        install(Operator("orders", controller))
        assert has_url(await world.ready()) == "order-0"
    assert orders == ["order-0"]


async def test_a_tasks_result_is_stored_and_finalize_sees_one_that_came_late(world):
    controller, proceed, begun, seen = bare(), threading.Event(), [], []

    @controller.task()
    def order(widget):
        if widget.spec.get("slow"):
            begun.append(True)
            proceed.wait(60)
        return Result(status={"page_url": widget.metadata.name}, conditions={"Ordered": Verdict(True)})

    controller.finalize(lambda widget: seen.append(widget.status.page_url))
    async with world.operator(controller):
        await world.create()
        owner = await world.ready()
        assert (has_url(owner), condition(owner, "Ordered")["status"]) == ("w", "True")
        await world.create("late", slow=True)
        await eventually(lambda: begun)
        await world.remove("late")
        await world.reports("Deleting", "waiting for order to stop", "late")
        proceed.set()
        await world.removed("late")
    assert set(seen) == {"late"}


async def test_a_task_that_was_seen_to_be_due_runs_even_if_the_spec_reverts(world):
    controller, story = bare(), []

    @controller.task(key=lambda widget: widget.spec["size"])
    def scale(widget):
        story.append(("scale", widget.spec["size"]))

    @controller.component(depends_on=[scale])
    def gate(widget):
        if widget.spec["size"] == 2:
            raise Waiting("not at that size")
        return []

    @controller.task(key=lambda widget: widget.spec["size"], depends_on=[gate])
    def join(widget):
        story.append(("join", widget.spec["size"]))

    async with world.operator(controller):
        await world.create(size=3)
        await world.ready()
        await world.edit(size=2)
        await eventually(lambda: ("scale", 2) in story)
        await world.edit(size=3)
        await world.ready()
    assert story == [("scale", 3), ("join", 3), ("scale", 2), ("scale", 3), ("join", 3)]


async def test_a_task_is_not_repeated_when_the_code_is_rolled_back_and_forward(world):
    old, new, runs = bare(), bare(), []
    for controller in (old, new):

        @controller.task()
        def first(widget):
            runs.append("first")

    @new.task(depends_on=["first"])
    def second(widget):
        runs.append("second")

    await world.create()
    for position, controller in enumerate((new, old, new)):
        async with world.operator(controller):
            await world.edit(position=position)
            await world.ready()
    assert runs == ["first", "second"]


async def test_timers_see_their_own_status_keep_apart_and_leave_no_stale_success(world):
    controller, seen = bare(), []

    def checking(name):
        async def check(widget):
            if widget.spec.get("down") == name:
                raise RuntimeError("no route")
            return Result(conditions={name: Verdict(True)})

        return check

    @controller.timer("10ms")
    async def count(widget):
        seen.append(cursor := int((widget.status and widget.status.page_url) or 0))
        return Result(status={"page_url": str(min(cursor + 1, 5))})

    for name in ("One", "Two"):
        controller.timer("50ms")(checking(name))
    async with world.operator(controller):
        await world.create()
        await world.exists(WIDGET, "w", lambda owner: has_url(owner) == "5")
        for name in ("One", "Two"):
            await world.reports("AsExpected", type=name)
        await world.settle()
    assert seen[:5] == [0, 1, 2, 3, 4]
    await world.edit(down="Two")
    async with world.operator(controller):
        owner = await world.reports("TimerFailed", "no route", type="Two")
        assert condition(owner, "Two")["status"] == "Unknown"
        await world.reports("AsExpected", type="One")


async def test_a_timer_goes_on_after_a_terminal_error_for_a_spec_that_has_changed(world):
    controller, seen, proceed = bare(), [], anyio.Event()

    @controller.timer("1h")
    async def check(widget):
        seen.append(widget.spec["url"])
        if widget.spec["url"] == "bad":
            await proceed.wait()
            raise TerminalError("no such host")

    async with world.operator(controller):
        await world.create(url="bad")
        await eventually(lambda: seen)
        await world.edit(url="good")
        await world.ready()
        proceed.set()
        await eventually(lambda: seen == ["bad", "good"])


async def test_a_pause_stops_timers_even_if_the_components_cannot_be_computed(world):
    controller, running = bare(paused_until=lambda widget: widget.spec.get("pausedUntil")), []

    @controller.components
    def parts(widget):
        if widget.spec.get("pausedUntil"):
            raise TerminalError("no Blueprint")
        return []

    @controller.daemon
    async def follow(widget):
        running.append(True)
        try:
            await anyio.sleep_forever()
        finally:
            running.pop()

    @controller.timer("10ms")
    async def tick(widget):
        ticks.append(True)

    ticks = []
    async with world.operator(controller):
        await world.create()
        await eventually(lambda: running and ticks)
        await world.edit(pausedUntil="true")
        await world.reports("ReconciliationError", "no Blueprint")
        before = len(ticks)
        await world.settle()
        assert (running, len(ticks)) == ([], before)


async def test_a_secret_is_masked_however_it_was_read(world, capsys):
    controller = bare()
    login = controller.component(name="login")(lambda widget: [secret(widget.metadata.name, password=PASSWORD)])

    async def read(widget, context):
        name, namespace = widget.metadata.name, widget.metadata.namespace
        match widget.spec["by"]:
            case "observed":
                data = context.observed(login)[0]["data"]
            case "get":
                data = (await context.get(SECRET, "other"))["data"]
            case "client":
                data = (await context.client.list(SECRET, namespace, fields="metadata.name=other"))[0]["data"]
            case "api":
                data = (await CoreV1Api(context.api).read_namespaced_secret("other", namespace)).data
        password = base64.b64decode(data["password"]).decode()
        await context.event("Read", f"{name} has {password}")
        return password

    @controller.task(depends_on=[login])
    async def migrate(widget, context):
        raise RuntimeError(f"cannot log in with {await read(widget, context)}")

    @controller.timer("1h")
    async def probe(widget, context):
        if widget.spec["by"] != "observed":
            return Result(conditions={"Reachable": Verdict(False, "Refused", f"with {await read(widget, context)}")})
        return None

    await world.apply(secret("other", password=f"other-{PASSWORD[::-1]}"))
    async with world.operator(controller):
        for by in ("observed", "get", "client", "api"):
            await world.create(by, by=by)
            await world.reports("ReconciliationError", "cannot log in with ***", by)
            if by != "observed":
                await world.reports("Refused", "with ***", by, type="Reachable")
    told = str([await world.events(), await world.client.list(WIDGET, world.namespace), capsys.readouterr()])
    assert "has ***" in told
    assert not any(each in told for each in (PASSWORD, PASSWORD[::-1]))


@pytest.mark.parametrize("start", [asyncio.create_task, asyncio.gather])
async def test_an_exit_in_a_child_task_fails_its_own_owner_alone(world, start):
    controller = bare()

    async def leave():
        sys.exit(7)

    @controller.reconcile
    async def work(widget):
        if widget.metadata.name == "exits":
            await start(leave())

    async with world.operator(controller):
        await world.create("exits")
        await world.reports("ReconciliationError", "SystemExit: 7", "exits")
        await world.create()
        await world.ready()


async def test_a_secret_field_of_the_spec_is_masked(world):
    class Spec(BaseModel):
        keys: list[SecretStr]

    class WithKeys(CustomResource, group=Widget.definition.kind.name.group, version="v1", kind="Widget"):
        spec: Spec

    controller = Controller(WithKeys)

    @controller.reconcile
    def work(widget):
        raise ValueError(f"bad key {widget.spec.keys[0].get_secret_value()}")

    async with world.operator(controller):
        await world.create(keys=[PASSWORD])
        await world.reports("ReconciliationError", "bad key ***")
