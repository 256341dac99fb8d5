"""Status describes what is live, for the generation that it names, and holds no secret."""

import asyncio
import base64
import json

from structlog.testing import capture_logs

from reconciler.testing import HoldRequest
from tests.fixtures.widgets import (
    CONFIG_MAP,
    HOLD,
    SECRET,
    bare,
    config_map,
    manifest,
    part,
    secret,
    spelled_out,
    workload,
)
from tests.world import components, condition, eventually

PASSWORD = "correct-horse-battery"


def summary(component):
    return {each["type"]: (each["status"], each["reason"]) for each in component["conditions"]}


async def test_each_component_has_its_conditions_and_resources(world):
    parts = [
        part("done", config_map("done")),
        part("slow", workload("slow", pods=HOLD)),
        part("waiting", secret("waiting"), dependsOn=["slow"]),
        part("off", secret("off"), when=False),
    ]
    async with world.operator(spelled_out()):
        await world.create(components=parts)
        owner = await world.reports("WaitingForRolloutComplete", "slow: Deployment")
    assert owner["status"]["observedGeneration"] == 1
    assert {name: summary(each) for name, each in components(owner).items()} == {
        "done": dict.fromkeys(("Available", "RolloutComplete"), ("True", "AsExpected")),
        "slow": dict.fromkeys(("Available", "RolloutComplete"), ("False", "WaitingForRolloutComplete")),
        "waiting": dict.fromkeys(("Available", "RolloutComplete"), ("False", "WaitingForDependencies")),
    }
    assert components(owner)["done"]["resources"] == [
        {"apiVersion": "v1", "kind": "ConfigMap", "name": "done", "namespace": world.namespace}
    ]
    assert components(owner)["waiting"]["resources"] == []


async def test_kubectl_can_wait_for_ready(world):
    async with world.operator(spelled_out()):
        await world.create(components=[part("a", workload("a"))])
        waited = await asyncio.to_thread(
            world.cluster.kubectl, "wait", "widget/w", "--for=condition=Ready", "--namespace", world.namespace
        )
    assert "condition met" in waited


async def test_a_disabled_component_is_listed_only_while_it_is_being_pruned(world):
    async with world.operator(spelled_out()):
        await world.create(components=[part("a", config_map("a"))])
        await world.ready()
        await world.patch(CONFIG_MAP, "a", {"metadata": {"finalizers": ["example.com/hold"]}})
        await world.edit(components=[part("a", config_map("a"), when=False)])
        owner = await world.reports("Pruning", "waits for example.com/hold")
        assert [each["name"] for each in components(owner)["a"]["resources"]] == ["a"]
        await world.patch(CONFIG_MAP, "a", {"metadata": {"finalizers": None}})
        assert components(await world.ready()) == {}
    assert [event["reason"] for event in await world.events()] == ["Pruned"]


async def test_an_edit_during_a_pass_is_not_reported_as_observed_and_is_not_lost(world):
    async with world.operator(spelled_out()):
        held = world.proxy.inject(lambda r: r.verb == "apply", HoldRequest(), times=1)
        await world.create(components=[part("a", config_map("a", key="first"))])
        await held.reached()
        with world.proxy.stalled_watches():
            await world.edit(components=[part("a", config_map("a", key="second"))])
            second = world.proxy.inject(lambda r: r.verb == "apply", HoldRequest(), times=1)
            held.release()
            await second.reached()
            owner = await world.owner()
            assert (owner["metadata"]["generation"], owner["status"]["observedGeneration"]) == (2, 1)
            second.release()
            await world.ready()
    assert (await world.get(CONFIG_MAP, "a"))["data"] == {"key": "second"}


async def test_status_never_lands_on_a_successor_of_the_same_name(world):
    held = world.proxy.inject(lambda r: r.subresource == "status", HoldRequest(), times=1)
    async with world.operator(spelled_out()):
        await world.create(components=[part("old")])
        request = await held.reached()
        await world.remove()
        await world.create(components=[part("new")])
        held.release()
        assert list(components(await world.ready())) == ["new"]
    assert request.status == 409


async def test_other_writers_conditions_are_kept(world):
    theirs = {"type": "Audited", "status": "True", "reason": "Checked", "message": ""}
    await world.create()
    await world.patch(world.owner_kind, "w", {"status": {"conditions": [theirs]}}, "status")
    async with world.operator(spelled_out()):
        assert condition(await world.ready(), "Audited") == theirs


async def test_a_failure_gets_one_warning_event_however_often_it_is_retried(world):
    async with world.operator(spelled_out()):
        await world.create(components=[part("a", fails=True)])
        await world.reports("ReconciliationError")
        await world.settle()
    assert [(event["type"], event["message"]) for event in await world.events()] == [
        ("Warning", "a: RuntimeError: render broke")
    ]


async def test_secret_values_reach_no_status_event_or_log(world):
    await world.apply(secret("login", password=PASSWORD))
    controller = bare()

    @controller.component()
    async def reads(widget, context):
        return [int(base64.b64decode((await context.get(SECRET, "login"))["data"]["password"]))]

    controller.component(name="not-base64")(lambda widget: [manifest(SECRET, "a", data={"key": PASSWORD})])
    controller.component(name="not-text")(lambda widget: [manifest(SECRET, "b", stringData={"key": [PASSWORD]})])
    controller.component(name="echoed")(lambda widget: [secret("c", key=PASSWORD), config_map(f"{PASSWORD}_")])
    with capture_logs() as logs:
        async with world.operator(controller):
            await world.create()
            owner = await world.reports("ReconciliationError", "invalid literal for int() with base 10: b'***'")
            events = await eventually(world.events)
    assert all(summary(each)["RolloutComplete"][1] == "ReconciliationError" for each in components(owner).values())
    said = json.dumps([owner["status"], events, logs])
    assert PASSWORD not in said
    assert base64.b64encode(PASSWORD.encode()).decode() not in said


async def test_a_paused_owner_reports_what_is_outstanding_and_changes_nothing(world):
    async with world.operator(spelled_out()):
        await world.create(components=[part("a", config_map("old"))])
        await world.ready()
        await world.edit(pausedUntil="true", components=[part("a", config_map("new"))])
        owner = await world.reports("Paused", "yet to create ConfigMap")
        assert condition(owner, "Paused")["status"] == "True"
        assert len(world.writes("configmaps")) == 1
        await world.edit(pausedUntil=None)
        assert not condition(await world.ready(), "Paused")
