"""`External` on a real API server, with the example's operator and its stand-in."""

import re
import shlex
import threading
from base64 import b64decode

import anyio
import pytest
from aiohttp.test_utils import TestServer

from examples.external.monitors import MonitorSpec, checks
from examples.external.service import application
from reconciler import Client, Controller, ExistingResource, External, Forbidden, Operator, Rule
from reconciler.install.guard import guard
from reconciler.loop.journal import ANNOTATION
from reconciler.testing import FaultProxy, HoldReply, Request
from tests.cli.invoking import Commands, invoke, nodes, steps
from tests.world import ROOT, condition, eventually, grant

FOLDER = ROOT / "examples/external"
OPERATOR = Operator("checks", checks)
WITHOUT_FIND = """from examples.external.monitors import Monitors, checks, rc
del Monitors.find
rc.Operator("checks", checks).main()"""


@pytest.fixture(scope="session")
def check_role(install):
    return install(OPERATOR)


@pytest.fixture
async def world(make_world, check_role):
    async with make_world("example.com/v1/Check", check_role) as made:
        yield made


@pytest.fixture
def monitors():
    return {}


@pytest.fixture
async def outside(monitors, monkeypatch):
    def describe(raw):
        return Request(verb=raw.method, is_write=raw.method != "GET")

    async with TestServer(application(monitors)) as server, FaultProxy(str(server.make_url("")), describe) as proxy:
        monkeypatch.setenv("MONITORS_URL", proxy.url)
        yield proxy


async def kill_in_mid_create(world, monitors, outside, *program):
    held = outside.inject(lambda request: request.verb == "POST", HoldReply(), times=1)
    process = world.process(*program)
    await world.create(url="https://a.example.com")
    await eventually(lambda: monitors)
    process.kill()
    held.release()


async def back_up(world):
    """The owner as a backup has it. It is then lost, as with its cluster."""
    owner = await world.owner()
    await world.patch(world.owner_kind, "w", {"metadata": {"finalizers": None}})
    await world.remove()
    metadata = {name: owner["metadata"][name] for name in ("name", "namespace", "annotations", "finalizers")}
    return {name: owner[name] for name in ("apiVersion", "kind", "spec")} | {"metadata": metadata}


async def enforce(world, operator, refused):
    """Apply the operator's policy on ids, and wait until `refused()` is."""
    for manifest in guard(operator, "default", [])[-2:]:
        await world.client.apply(manifest)

    async def is_refused():
        try:
            await refused()
        except Forbidden as error:
            return "resources in an outside service" in str(error)

    await eventually(is_refused)


async def test_a_kill_in_mid_create_a_restore_and_an_adoption_make_no_second_monitor(
    world, monitors, outside, tmp_path
):
    await kill_in_mid_create(world, monitors, outside, FOLDER / "monitors.py")
    backup = await back_up(world)
    rules = [Rule("example.com", "checks", ("get", "create", "patch"))]
    async with Client.connect(grant(world.cluster, world.namespace, rules), field_manager="tenant") as tenant:
        await enforce(world, OPERATOR, lambda: tenant.apply(backup, dry_run=True))
        await tenant.create(backup | {"metadata": backup["metadata"] | {"name": "copy"}})
    await world.client.create(backup | {"spec": {"url": "https://b.example.com"}})
    monitors["theirs"] = {"id": "theirs", "name": f"{world.namespace}/copy", "region": "eu", "url": "https://old"}
    async with world.operator(checks, name="checks"):
        await world.ready()
        await world.reports("ReconciliationError", "as theirs, and is not this owner's", name="copy")
    assert {id: each["url"] for id, each in monitors.items()} == {
        "m1001": "https://b.example.com",
        "theirs": "https://old",
    }

    commands = Commands(OPERATOR, world, tmp_path, kubeconfig=world.cluster.kubeconfig)
    assert nodes((await commands.status("check/w")).json)["Monitor m1001"]["state"] == "ready"
    proposed = backup | {"metadata": {"name": "w"}}
    assert steps(await commands.plan(proposed))["update Monitor m1001"]["fields"] == [
        {"path": "url", "before": "https://b.example.com", "after": "https://a.example.com"}
    ]
    planned = steps(await commands.plan(proposed | {"spec": {"url": "https://b.example.com", "region": "us"}}))
    assert {name: each["when"] for name, each in planned.items()} == {
        "create Monitor monitor": "now",
        "delete Monitor m1001": "later",
    }
    flags = ("check/copy", "-n", world.namespace, "--kubeconfig", world.cluster.kubeconfig)
    adoption = await anyio.to_thread.run_sync(invoke, OPERATOR, "adopt", *flags)
    assert (adoption.code, "https://old" in adoption.out) == (0, True), adoption

    async with world.operator(checks, name="checks"):
        await world.ready("copy")
        assert monitors["theirs"]["url"] == "https://a.example.com"
        for name in ("w", "copy"):
            await world.remove(name)
            await world.removed(name)
    assert (monitors, [each.verb for each in outside.writes].count("POST")) == ({}, 1)


async def test_its_twin_without_find_stops_and_asks(world, monitors, outside):
    await kill_in_mid_create(world, monitors, outside, "-c", WITHOUT_FIND)
    await world.edit(region="us")
    world.process("-c", WITHOUT_FIND, flags=["--settle-window=1ms"])
    asking = await world.reports("ReconciliationError", "it is unknown whether the create of Monitor monitor")
    await world.settle()
    assert [*monitors] == ["m1001"]

    command = re.search("`kubectl (.*)`", condition(asking)["message"])[1]
    world.cluster.kubectl(*shlex.split(command.replace('"ID"', '"m1001"')))
    await world.ready()
    assert [each["region"] for each in monitors.values()] == ["us"]


async def test_plain_methods_serve_someone_elses_kind_with_a_secret_and_beside_a_slow_call(make_world, install):
    made, slow_has_begun, go_on = {}, threading.Event(), threading.Event()

    class ConfigMap(ExistingResource, api_version="v1"):
        data: dict[str, str]

    class Plain(External[MonitorSpec]):
        name = "plain"

        def log_in(self, context):
            secret = anyio.from_thread.run(context.get, "v1/Secret", "login")
            assert b64decode(secret["data"]["key"]) == b"hunter2"

        def create(self, spec, context):
            self.log_in(context)
            if spec.name == "slow":
                slow_has_begun.set()
                go_on.wait(60)
            made[spec.name] = spec
            return spec.name

        def read(self, id, context):
            self.log_in(context)
            return made.get(id)

        def update(self, id, spec, context):
            raise RuntimeError("hunter2" if self.log_in(context) is None else "")

        def delete(self, id, context):
            self.log_in(context)
            del made[id]

    maps = Controller(ConfigMap, adapter=Plain(), selector="monitored", rules=[Rule.for_kind("v1/Secret")])
    maps.component(name="monitor")(lambda each: MonitorSpec(name=each.metadata.name, url=each.data["url"]))
    operator = Operator("maps", maps)
    async with make_world("example.com/v1/Check", install(operator)) as world, world.operator(maps, name="maps"):
        await world.apply(
            {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "login"}, "stringData": {"key": "hunter2"}}
        )
        for name in ("slow", "quick"):
            metadata = {"name": name, "labels": {"monitored": "yes"}}
            await world.apply({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"url": "a"}})
            await eventually(slow_has_begun.is_set)
        await eventually(lambda: [*made] == ["quick"])
        # The write that is to store the id now meets a conflict.
        await world.patch("v1/ConfigMap", "slow", {"data": {"url": "b"}})
        go_on.set()

        async def messages():
            return [each["message"] for each in await world.client.list("v1/Event", world.namespace)]

        async def has_failed_to_update():
            return any("cannot update Monitor slow: RuntimeError: ***" in each for each in await messages())

        await eventually(has_failed_to_update)

        kubeconfig = grant(world.cluster, world.namespace, [Rule("", "configmaps", ("get", "patch"))])
        async with Client.connect(kubeconfig) as tenant:

            def annotate(name, value):
                patch = {"metadata": {"annotations": {name: value}}}
                return tenant.patch("v1/ConfigMap", "quick", world.namespace, patch, dry_run=True)

            await enforce(world, operator, lambda: annotate("maps.reconciler.dev/answer-1", "slow"))
            journal = (await world.get("v1/ConfigMap", "quick"))["metadata"]["annotations"][f"maps.{ANNOTATION}"]
            with pytest.raises(Forbidden):
                await annotate(f"maps.{ANNOTATION}", journal.replace(' quick"', ' slow"'))
            await annotate("unrelated", "yes")
        await world.delete("v1/ConfigMap", "quick")
        await world.patch("v1/ConfigMap", "slow", {"metadata": {"labels": None}})
        await eventually(lambda: not made)
        await world.gone("v1/ConfigMap", "quick")
        await world.exists("v1/ConfigMap", "slow", lambda each: not each["metadata"].get("annotations"))


def test_the_example_is_short_and_the_manual_shows_its_adapter():
    source = (FOLDER / "monitors.py").read_text()
    assert len(source.splitlines()) < 60
    assert (
        re.search(r"```python\n(.*?)\n\n\n", (ROOT / "docs/concepts/external.md").read_text(), re.DOTALL)[1] in source
    )


@pytest.mark.slow
def test_a_sample_of_crashes_and_failed_calls(crashtest, shared_cluster):
    report = crashtest(FOLDER / "crashtest.yaml", sample=3, seed=1, faults="all")
    assert len(report.results) >= 3
    assert report.diverged == []
