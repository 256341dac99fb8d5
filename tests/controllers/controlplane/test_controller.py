import json
from datetime import UTC, datetime, timedelta
from functools import partial

import anyio
import pytest

from controllers.main import operator
from reconciler import Rule
from reconciler.kube.errors import UnprocessableEntity
from tests.controllers.controlplane.planes import BLUEPRINT, order, part, publish, running
from tests.fixtures.widgets import CLUSTER_ROLE, CONFIG_MAP, DEPLOYMENT, SECRET, config_map, manifest, secret, workload
from tests.world import components, condition, eventually


async def data(planes, name):
    return (await planes.get(CONFIG_MAP, name))["data"]


async def kubectl(planes, *arguments):
    return await anyio.to_thread.run_sync(partial(planes.cluster.kubectl, *arguments, f"-n={planes.namespace}"))


async def test_values_are_merged_over_the_defaults_and_keep_their_types(planes):
    defaults = {"replicas": 1, "db": {"host": "db", "port": 1}, "zones": ["a", "b"], "labels": {"z": "1", "a": "2"}}
    settings = config_map(
        "${{ metadata.name }}-settings",
        url="${{ values.db.host }}:${{ values.db.port }}",
        zones="${{ values.zones.join(',') }}",
        labels="${{ values.labels.map(k, k).join(',') }}",
        encoded="${{ base64.encode(bytes(metadata.namespace.substring(0, 4))) }}",
        absent="${{ values.?absent }}",
        script="echo ${VAR} {{ x }}",
    )
    api = workload("api", replicas="${{ values.replicas }}", paused="${{ values.replicas > 0 }}")
    await publish(planes, part("main", settings, api), defaults=defaults)
    await order(planes, values={"replicas": 0, "db": {"port": 5432}, "zones": ["c"]})
    async with running(planes):
        await planes.ready()
    expected = {"url": "db:5432", "zones": "c", "labels": "a,z", "encoded": "dGVzdA==", "script": "echo ${VAR} {{ x }}"}
    assert await data(planes, "w-settings") == expected
    assert (await planes.get(DEPLOYMENT, "api"))["spec"]["replicas"] == 0


async def test_components_and_resources_follow_their_predicates(planes):
    unserved = {"when": "false", "manifest": manifest("absent.example.com/v1/Gadget", "g")}
    main = part("main", config_map("always"), {"when": "values.on", "manifest": config_map("resource")}, unserved)
    await publish(planes, main, part("extra", config_map("component"), when="values.on"), defaults={"on": True})
    await order(planes)
    async with running(planes):
        assert list(components(await planes.ready())) == ["main", "extra"]
        for name in ("resource", "component"):
            assert await data(planes, name)
        await planes.edit(values={"on": False})
        for name in ("resource", "component"):
            await planes.gone(CONFIG_MAP, name)
    assert await data(planes, "always")
    assert not [request for request in planes.proxy.requests if "absent.example.com" in request.path]


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        (
            [part("a"), part("b", config_map("c", key="${{ 1 + }}"))],
            "spec.components[1].resources[0].manifest.data.key: at 1:",
        ),
        ([part("a", when="nope")], "spec.components[0].when: at 1:1: undeclared reference to 'nope'"),
        ([part("a", dependsOn=["b"]), part("b", dependsOn=["a"])], "dependsOn: these form a cycle: a -> b -> a"),
        ([part("a", dependsOn=["b"])], "spec.components[0].dependsOn[0]: there is no component named b"),
        ([part("a"), part("a")], "spec.components[1].name: a is already the name"),
        (
            [part("a", config_map("c") | {"kind": "${{ values.kind }}"})],
            "spec.components[0].resources[0].manifest.kind",
        ),
    ],
    ids=["expression", "predicate", "cycle", "unknown dependency", "repeated name", "computed kind"],
)
async def test_a_blueprints_fault_is_named_by_its_path_until_it_is_mended(planes, parts, message):
    async def reports(status, text):
        found = condition(await planes.get(BLUEPRINT, planes.namespace))
        return found.get("status") == status and text in found["message"]

    await publish(planes, *parts)
    await order(planes)
    async with running(planes):
        await eventually(partial(reports, "False", message))
        await planes.reports("ReconciliationError", message)
        await publish(planes, part("a"))
        await eventually(partial(reports, "True", ""))
        await planes.ready()


async def test_a_bad_expression_fails_only_its_own_component_and_prunes_nothing(planes):
    await publish(planes, part("a", config_map("a")))
    await order(planes)
    async with running(planes):
        await planes.ready()
        await publish(planes, part("a", config_map("renamed", key="${{ values.absent }}")), part("b", config_map("b")))
        await planes.reports("ReconciliationError", 'no such key: "absent"')
        await planes.exists(CONFIG_MAP, "b")
        await planes.settle()
    assert await data(planes, "a")


async def test_editing_a_blueprint_reaches_all_its_control_planes(planes):
    await publish(planes, part("main", config_map("${{ metadata.name }}", key="old")))
    async with running(planes):
        for name in ("one", "two"):
            await order(planes, name)
            await planes.ready(name)
        await publish(planes, part("main", config_map("${{ metadata.name }}", key="new")))
        for name in ("one", "two"):
            await planes.exists(CONFIG_MAP, name, lambda found: found["data"] == {"key": "new"})


async def test_a_missing_blueprint_shows_in_status_prunes_nothing_and_is_noticed_when_it_appears(planes):
    await order(planes)
    async with running(planes):
        await planes.reports("ReconciliationError", "there is no Blueprint named")
        await publish(planes, part("main", config_map("a")))
        await planes.ready()
        uid = await planes.uid(CONFIG_MAP, "a")
        await planes.delete(BLUEPRINT, planes.namespace)
        await planes.reports("ReconciliationError", "there is no Blueprint named")
        await planes.settle()
        await publish(planes, part("main", config_map("a")))
        await planes.ready()
    assert await planes.uid(CONFIG_MAP, "a") == uid


async def test_a_pause_holds_changes_until_it_is_removed_or_its_time_passes(planes):
    await publish(planes, part("main", config_map("a", key="${{ values.key }}")))
    await order(planes, values={"key": "1"}, pausedUntil="true")
    async with running(planes):
        await planes.reports("Paused", type="Paused")
        assert await planes.get(CONFIG_MAP, "a") is None
        await planes.edit(pausedUntil=None)
        await planes.ready()
        until = datetime.now(UTC) + timedelta(seconds=2)
        await planes.edit(values={"key": "2"}, pausedUntil=until.isoformat())
        await planes.exists(CONFIG_MAP, "a", lambda found: found["data"] == {"key": "2"})
        assert datetime.now(UTC) >= until
        await eventually(partial(is_unpaused, planes))


async def is_unpaused(planes):
    return not condition(await planes.owner(), "Paused")


async def test_a_bad_pause_is_refused(planes):
    with pytest.raises(UnprocessableEntity, match=r"spec\.pausedUntil"):
        await order(planes, pausedUntil="tomorrow")
    with pytest.raises(UnprocessableEntity, match=r"spec\.pausedUntil.*no such time"):
        await order(planes, pausedUntil="2030-13-45T00:00:00Z")


async def test_kubectl_can_wait_for_ready_and_prints_the_columns(planes):
    await publish(planes, part("db", workload("db")), part("api", workload("api"), dependsOn=["db"]))
    await order(planes)
    async with running(planes):
        await kubectl(planes, "wait", "--for=condition=Ready", "controlplane/w", "--timeout=40s")
    assert (await planes.get(DEPLOYMENT, "api"))["status"]["readyReplicas"] == 1
    head, row = map(str.split, (await kubectl(planes, "get", "controlplanes")).splitlines())
    assert head == ["NAME", "BLUEPRINT", "READY", "REASON", "AGE"]
    assert row[:4] == ["w", planes.namespace, "True", "AsExpected"]


async def test_a_tenants_text_lands_as_that_exact_text(planes):
    texts = ["${{ 1+1 }}", "${{ metadata.uid", "a: b\n---\nkind: Secret\n", "\"', x: {\\", "*a", "true", "\x85é😀\r\n"]
    whole = {f"whole{n}": f"${{{{ values.texts[{n}] }}}}" for n in range(len(texts))}
    await publish(planes, part("main", config_map("a", **whole, part="<${{ values.texts.join('') }}>")))
    await order(planes, values={"texts": texts})
    async with running(planes):
        await planes.ready()
    assert await data(planes, "a") == {**dict(zip(whole, texts, strict=True)), "part": f"<{''.join(texts)}>"}


async def test_no_value_puts_an_object_outside_the_namespace(planes):
    name, refusal = planes.namespace, "only objects in namespace"
    attempts = {
        "namespace": (config_map(name, namespace="${{ values.other }}"), refusal),
        "name": (config_map("${{ values.path }}"), "a name may not"),
        "encoded": (config_map("${{ values.path.replace('/', '%2F') }}"), "a name may not"),
        "metadata": (config_map(name) | {"metadata": "${{ values.metadata }}"}, refusal),
        "key": (config_map(name) | {"metadata": {"name": name, "${{ values.key }}": "default"}}, refusal),
        "scoped": (manifest(CLUSTER_ROLE, name, namespace="${{ metadata.namespace }}"), "is cluster-scoped"),
        "space": (manifest("v1/Namespace", "${{ metadata.namespace }}"), "is cluster-scoped"),
    }
    await publish(planes, *(part(label, body) for label, (body, _) in attempts.items()))
    path, metadata = f"../../default/configmaps/{name}", {"name": name, "namespace": "default"}
    await order(planes, values={"other": "default", "path": path, "metadata": metadata, "key": "namespace"})
    async with running(planes):
        reported = components(await planes.reports("ReconciliationError"))
    for label, (_, message) in attempts.items():
        assert message in json.dumps(reported[label]["conditions"]), label
    assert {request.resource for request in planes.writes()} <= {
        "controlplanes",
        "blueprints",
        "blueprintrevisions",
        "events",
    }


async def test_allow_cluster_scope_permits_objects_elsewhere_and_they_go_with_their_owner(make_world, install):
    role = install(operator, Rule.for_kind(CLUSTER_ROLE, ("get", "list", "watch", "create", "patch", "delete")))
    async with make_world("reconciler.dev/v1alpha1/ControlPlane", role) as planes, running(planes):
        name = planes.namespace
        outside = part("main", manifest(CLUSTER_ROLE, name), config_map(name, namespace="default"))
        await publish(planes, outside, allowClusterScope=True, namespaceSelector={})
        await order(planes)
        await planes.ready()
        for kind in (CLUSTER_ROLE, CONFIG_MAP):
            assert await planes.client.get(kind, name, "default")
        await planes.remove()
        await planes.removed()
        for kind in (CLUSTER_ROLE, CONFIG_MAP):
            assert await planes.client.get(kind, name, "default") is None


async def test_a_secret_value_shows_in_no_status_event_or_log(planes, capfd):
    failures = {
        "lookup": secret("a", key="${{ values[values.password] }}"),
        "derived": secret("b", key="${{ values[values.password.upperAscii()] }}"),
        "predicate": {"when": "values[values.password]", "manifest": secret("c")},
        "encoding": manifest(SECRET, "d", data={"key": "${{ values.password }}"}),
        "server": manifest(
            SECRET, "e", stringData={"key": "${{ values.password }}"}, immutable="${{ values.password }}"
        ),
        "typo": secret("f", key="${{ values.pasword }}"),
    }
    await publish(planes, *(part(label, body) for label, body in failures.items()))
    await order(planes, values={"password": "hunter2!"})
    async with running(planes):
        owner = await planes.reports("ReconciliationError")
        events = await eventually(planes.events)
    assert {condition(each, "Available")["reason"] for each in components(owner).values()} == {"ReconciliationError"}
    assert "no such key" in json.dumps(components(owner)["typo"])
    assert "hunter2" not in json.dumps([owner["status"], events, capfd.readouterr()]).lower()
