import base64
import json

import pytest

from controllers.controlplane.controller import control_planes
from controllers.main import operator
from reconciler import TerminalError, to_yaml
from reconciler.testing import HoldReply, render
from tests.cli.invoking import Commands
from tests.controllers.controlplane.planes import BLUEPRINT, order, part, publish, running
from tests.controllers.invoking import invoke_shipped
from tests.fixtures.widgets import CLUSTER_ROLE, CONFIG_MAP, SECRET, config_map, manifest, secret, service
from tests.world import condition, eventually


async def plain(planes, name):
    return {key: base64.b64decode(value).decode() for key, value in (await planes.get(SECRET, name))["data"].items()}


def offline(*parts, values=None, **spec):
    blueprint = manifest(BLUEPRINT, "b", spec={"components": list(parts), **spec})
    return blueprint, manifest(
        "reconciler.dev/v1alpha1/ControlPlane", "w", spec={"blueprint": "b", "values": values or {}}
    )


async def test_live_objects_feed_dependents_and_outputs_and_a_missing_field_is_waited_for(planes):
    gate = {"id": "gate", "readyWhen": "has(self.data.open)", "manifest": config_map("gate")}
    address = "${{ live.db.spec.clusterIP }}"
    apps = {
        "id": "apps",
        "forEach": "values.names",
        "when": "item != 'skipped'",
        "manifest": config_map("app-${{ item }}", db=address, late="${{ live.gate.data.late }}"),
    }
    await publish(
        planes,
        part("db", {"id": "db", "manifest": service("db")}, gate),
        part("apps", apps, dependsOn=["db"]),
        outputs={"address": address, "apps": "${{ live.apps.map(a, a.metadata.name) }}"},
    )
    await order(planes, values={"names": ["a", "skipped", "b"]})
    async with running(planes):
        await planes.reports("Waiting", "ConfigMap gate does not yet meet has(self.data.open)")
        await planes.patch(CONFIG_MAP, "gate", {"data": {"open": "1"}})
        await planes.reports("Waiting", "apps: waiting for live.gate.data.late")
        await planes.patch(CONFIG_MAP, "gate", {"data": {"late": "here"}})
        ip = (await planes.get("v1/Service", "db"))["spec"]["clusterIP"]
        assert (await planes.ready())["status"]["outputs"] == {"address": ip, "apps": ["app-a", "app-b"]}
        assert (await planes.get(CONFIG_MAP, "app-b"))["data"] == {"db": ip, "late": "here"}
        await planes.edit(values={"names": ["a"]})
        await planes.gone(CONFIG_MAP, "app-b")
        await planes.edit(values={"names": None})
        await planes.reports("ReconciliationError", 'forEach: no such key: "names"')


async def test_a_generated_value_is_stored_first_and_lasts_and_its_loss_stops_its_users(planes):
    def login(length):
        each = secret("${{ item }}", password=f"${{{{ generated('of-' + item, {length}) }}}}")
        return part("login", {"forEach": "values.users", "manifest": each})

    await publish(planes, login(24))
    await order(planes, values={"users": ["a", "b"]})
    async with running(planes):
        await planes.ready()
        assert planes.writes("secrets")[0].name == "w-generated"
        first = await plain(planes, "a")
        assert len(first["password"]) == 24
        assert first != await plain(planes, "b")
        await publish(planes, prunePolicy="Automatic")
        await planes.gone(SECRET, "a")
    await publish(planes, login(8))
    async with running(planes):
        await planes.exists(SECRET, "b")
        await planes.ready()
        assert await plain(planes, "a") == first
        await planes.delete(SECRET, "w-generated")
        await planes.reports("ReconciliationError", "its generated of-a is lost")
        assert await plain(planes, "a") == first


async def test_a_generated_value_that_is_lost_in_the_middle_of_a_pass_is_not_made_again(planes):
    await publish(planes, part("login", secret("a", password="${{ generated('password', 24) }}")))
    await order(planes)
    async with running(planes):
        await planes.ready()
        first = await plain(planes, "a")
        held = planes.proxy.inject(lambda request: (request.verb, request.name) == ("apply", "a"), HoldReply(), times=1)
        await planes.delete(SECRET, "a")
        await held.reached()
        await planes.delete(SECRET, "w-generated")
        await planes.gone(SECRET, "w-generated")
        held.release()
        await planes.reports("ReconciliationError", "its generated password is lost")
        assert await plain(planes, "a") == first


async def test_secrets_are_awaited_and_followed_and_reach_no_status_output_or_plan(planes, tmp_path):
    values = {"key": "${{ secret('api', 'key').upperAscii() }}", "password": "${{ generated('password', 24) }}"}
    parts = [part("app", {"id": "app", "manifest": config_map("app", **values)})]
    await publish(planes, *parts)
    await order(planes)
    async with running(planes):
        await planes.reports("Waiting", "waiting for the Secret api")
        await planes.apply(secret("api", key="hunter2"))
        await planes.ready()
        password = (await planes.get(CONFIG_MAP, "app"))["data"]["password"]
        await planes.apply(secret("api", key="hunter3"))
        await planes.exists(CONFIG_MAP, "app", lambda found: found["data"]["key"] == "HUNTER3")
        await publish(planes, *parts, outputs={"leak": "${{ live.app.data }}"})
        shown = [await planes.reports("ReconciliationError", "spec.outputs.leak: this holds a secret")]
        await publish(planes, part("app", config_map("app", key="${{ {}[secret('api', 'key').substring(1)] }}")))
        shown.append(await planes.reports("ReconciliationError", "the cause could quote a secret"))
    commands = Commands(operator, planes, tmp_path, kubeconfig=planes.cluster.kubeconfig)
    proposed = manifest(BLUEPRINT, planes.namespace, spec={"components": [part("app", config_map("other", **values))]})
    ending = await commands.plan(proposed)
    assert ending.code == 1
    for text in (json.dumps([shown, await planes.events()]), ending.out):
        assert "unter" not in text.lower()
        assert password not in text


async def test_values_that_do_not_fit_change_and_prune_nothing(planes):
    schema = {"properties": {"enabled": {"type": "boolean", "default": True}}}
    await publish(planes, part("a", config_map("a"), when="values.enabled"), schema=schema)
    await order(planes)
    async with running(planes):
        await planes.ready()
        await planes.edit(values={"enabled": False, "enable": True})
        await planes.reports("InvalidSpec", "spec.values.enable: there is no such field")
    assert await planes.get(CONFIG_MAP, "a")


async def test_a_namespace_that_loses_permission_is_frozen_and_an_open_blueprint_is_warned_of(planes):
    async def label(value):
        await planes.client.patch("v1/Namespace", planes.namespace, "", {"metadata": {"labels": {"platform": value}}})

    async def warning():
        return condition(await planes.client.get(BLUEPRINT, planes.namespace), "ClusterScopeUnrestricted")

    await publish(planes, part("a", manifest(CLUSTER_ROLE, planes.namespace)))
    await order(planes)
    async with running(planes):
        await planes.reports("ReconciliationError", "set spec.allowClusterScope on the Blueprint")
        await publish(planes, part("a", config_map("a")), allowClusterScope=True)
        assert "set spec.namespaceSelector" in (await eventually(warning))["message"]
        await planes.ready()
        await publish(planes, allowClusterScope=True, namespaceSelector={"matchLabels": {"platform": "yes"}})
        await planes.reports("NotPermitted", f"the namespace {planes.namespace} does not match")
        await planes.edit(revision=2)
        await planes.reports("NotPermitted")
        assert await planes.get(CONFIG_MAP, "a")

        async def is_withdrawn():
            return not await warning()

        await eventually(is_withdrawn)
        await planes.edit(revision=None)
        await label("yes")
        await planes.gone(CONFIG_MAP, "a")


@pytest.mark.parametrize(
    ("resource", "message"),
    [
        ({"forEach": "'a'", "manifest": config_map("a")}, "this gave a string; it must give a list or a map"),
        ({"forEach": "lists.range(1001)", "manifest": config_map("a")}, "forEach may walk 1,000 items"),
        ({"forEach": "lists.range(99)", "manifest": config_map("a", a="x" * 100_000)}, "forEach may make 8 MiB"),
        ({"manifest": secret("a", a="${{ generated('a/b', 8) }}")}, "generated takes a name of"),
        ({"manifest": secret("a", a="${{ generated('a', 0) }}")}, "a length from 1 to 256"),
        ({"manifest": secret("a", a="${{ secret('../other/api', 'a') }}")}, "a Secret in this namespace"),
        ({"manifest": config_map("a", a="${{ values.size > 1 ? 'a' : 'b' }}")}, r"values\.size is a string"),
    ],
)
def test_a_resource_past_a_limit_or_at_fault_says_why(resource, message):
    blueprint, plane = offline(part("a", resource), defaults={"size": "2"})
    with pytest.raises(TerminalError, match=message):
        render(control_planes, plane, [blueprint])


def test_render_says_what_the_operator_would(tmp_path):
    def rendered(**options):
        (tmp_path / "all.yaml").write_text(to_yaml(offline(login, schema=schema, rollout={}, **options)))
        return invoke_shipped("render", "-f", tmp_path / "all.yaml")

    login, schema = part("a", config_map("a", a="${{ generated('a', 9) }}")), {"properties": {"replicas": {}}}
    assert "a: '***'" in rendered(namespaceSelector={"matchLabels": {"a": "b"}}).out
    assert "spec.values.replcas: there is no such field" in rendered(values={"replcas": 5}).err
    assert "Blueprint b: spec.defaults.replcas: there is no such field" in rendered(defaults={"replcas": 5}).err
