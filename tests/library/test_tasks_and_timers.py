"""What runs beside reconciles: tasks, timers, daemons and lifespans."""

import threading

import anyio
import prometheus_client
import pytest

from reconciler import ConfigurationError, Operator, Result, Settings, TerminalError, Waiting
from tests.fixtures.widgets import CONFIG_MAP, bare, config_map
from tests.world import condition, eventually


async def test_a_task_keeps_its_token_across_a_kill_and_runs_once_for_each_key(world, tmp_path):
    def start():
        return world.process("-m", "tests.fixtures.migrating", env={"FOLDER": str(tmp_path)})

    def tokens():
        return (tmp_path / "tokens").read_text().split() if (tmp_path / "tokens").exists() else []

    process = start()
    await world.create(version="1")
    await eventually(tokens)
    process.kill()
    assert await world.get(CONFIG_MAP, "app") is None
    (tmp_path / "go").touch()
    process = start()
    await world.ready()
    process.kill()
    start()
    await world.edit(unrelated=True)
    await world.ready()
    assert (len(tokens()), len({*tokens()})) == (2, 1)
    for version in "21":
        await world.edit(version=version)
        await world.ready()
    assert (len(tokens()), len({*tokens()})) == (4, 3)


async def test_a_task_waits_fails_and_is_tried_again_but_not_after_a_terminal_error(world):
    controller, outcomes = (
        bare(),
        [Waiting("no leader yet", 0.3), RuntimeError("flaked"), TerminalError("no such plan")],
    )
    proceed = anyio.Event()

    @controller.task()
    async def prepare(widget):
        if len(outcomes) == 2:
            await proceed.wait()
        if outcomes:
            raise outcomes.pop(0)

    async with world.operator(controller):
        await world.create()
        await world.reports("Waiting", "prepare: no leader yet")
        proceed.set()
        await world.reports("ReconciliationError", "no such plan")
        await world.settle()
        assert condition(await world.owner())["status"] == "False"
        await world.edit(plan="b")
        await world.ready()


async def test_a_stuck_task_holds_no_worker_outlives_the_pass_deadline_and_is_cancelled_on_deletion(world):
    controller, ended = bare(), []

    @controller.task()
    def stuck(widget, context):
        if widget.metadata.name != "w":
            context.cancelled.wait(60)
            ended.append(widget.metadata.name)

    async with world.operator(controller, workers=1, pass_timeout=5):
        await world.create("a")
        await world.reports("WaitingForRolloutComplete", "stuck: running", "a")
        await world.create()
        await world.ready()
        assert ended == []
        await world.remove("a")
        await eventually(lambda: ended == ["a"])


async def test_a_last_task_sees_its_dependency_and_holds_it_until_it_has_succeeded(world):
    controller, seen, proceed = bare(), [], anyio.Event()
    data = controller.component(name="data")(lambda widget: [config_map("data", rows="3")])
    controller.component(name="other")(lambda widget: [config_map("other")])

    @controller.task(on_delete=True, depends_on=[data])
    async def backup(widget, context):
        seen.append(context.observed(data)[0]["data"])
        await proceed.wait()

    async with world.operator(controller):
        await world.create()
        await world.ready()
        assert seen == []
    await world.remove()
    async with world.operator(controller):
        await world.gone(CONFIG_MAP, "other")
        await world.reports("Deleting", "backup: running")
        assert await world.get(CONFIG_MAP, "data")
        proceed.set()
        await world.removed()
    assert (seen, await world.get(CONFIG_MAP, "data")) == ([{"rows": "3"}], None)


async def test_a_timer_writes_status_through_a_reconcile_survives_a_failure_and_stops_with_its_owner(world):
    controller, ticks, contexts = bare(), [], []

    @controller.timer("50ms")
    async def probe(widget, context):
        ticks.append(widget.metadata.name)
        if len(ticks) == 1:
            raise RuntimeError("no route")
        contexts.append(context)
        return Result(status={"page_url": widget.spec["url"]})

    async with world.operator(controller):
        await world.create(url="a")
        await world.warned("TimerFailed")
        await world.edit(url="b")
        await world.exists(world.owner_kind, "w", lambda owner: owner["status"].get("pageUrl") == "b")
        await world.create("other", url="c")
        await world.remove()
        await eventually(lambda: ticks[-5:] == ["other"] * 5)


async def test_a_daemon_runs_within_the_lifespan_and_starts_again_for_a_new_spec(world):
    controller, story = bare(), []
    operator = Operator("widgets", controller)

    @operator.lifespan
    async def pool():
        story.append("open")
        yield
        await anyio.sleep(0.01)
        story.append("close")

    @controller.daemon
    async def follow(widget):
        story.append(f"start {widget.spec['v']}")
        try:
            await anyio.sleep_forever()
        finally:
            story.append(f"stop {widget.spec['v']}")

    await world.create(v=1)
    async with anyio.create_task_group() as tasks:
        await tasks.start(operator.run, Settings(kubeconfig=world.proxy.kubeconfig, leader_elect=False))
        await eventually(lambda: "start 1" in story)
        await world.edit(v=2)
        await eventually(lambda: "start 2" in story)
        tasks.cancel_scope.cancel()
    assert (story[:2], sorted(story[2:4]), story[4:]) == (
        ["open", "start 1"],
        ["start 2", "stop 1"],
        ["stop 2", "close"],
    )


async def test_metrics_in_the_default_registry_are_served(world):
    prometheus_client.Gauge(f"own_{world.namespace[-6:]}", "An author's.").set(7)
    async with world.operator(bare()):
        assert await world.metric(f"own_{world.namespace[-6:]}") == 7


async def test_misuse_is_named():
    controller = bare()
    with pytest.raises(TypeError, match="interval above 0"):
        controller.timer(lambda widget: None)
    with pytest.raises(TypeError, match="takes no key"):
        controller.task(key=lambda widget: 1, on_delete=True)(lambda widget: None)
    with pytest.raises(TypeError, match="one `yield`"):
        Operator("widgets", controller).lifespan(lambda: None)
    (controller := bare()).task(lambda widget: None)
    with pytest.raises(ConfigurationError, match="with its parentheses"):
        await Operator("widgets", controller).run()


async def test_finalize_does_not_overtake_a_task_in_its_thread(world):
    controller, story, proceed = bare(), [], threading.Event()

    @controller.task()
    def create(widget):
        story.append("begun")
        proceed.wait(60)
        story.append("created")

    controller.finalize(lambda widget: story.append("dropped"))
    async with world.operator(controller):
        await world.create()
        await eventually(lambda: story)
        await world.remove()
        await world.reports("Deleting", "waiting for create to stop")
        proceed.set()
        await world.removed()
    assert story[:3] == ["begun", "created", "dropped"]
