"""Fields that stand in the way of an apply, or that it would leave behind."""

import json

import pytest

from tests.fixtures.widgets import (
    CRD,
    DEPLOYMENT,
    KEEP,
    SECRET,
    SERVICE,
    crd,
    manifest,
    part,
    secret,
    service,
    spelled_out,
    typed,
    workload,
)

ADOPT = {"metadata": {"annotations": {"reconciler.dev/adopt": "true"}}}


def container(deployment):
    return deployment["spec"]["template"]["spec"]["containers"][0]


async def test_a_default_that_a_new_value_excludes_gives_way_and_an_autoscalers_field_does_not(world):
    async with world.operator(spelled_out()):
        await world.create(components=[part("a", workload("a"))])
        await world.ready()
        before = await world.patch(DEPLOYMENT, "a", {"spec": {"replicas": 2, "minReadySeconds": 0, "paused": False}})
        await world.edit(components=[part("a", workload("a", strategy={"type": "Recreate"}))])
        await world.ready()
    after = await world.get(DEPLOYMENT, "a")
    assert after["metadata"]["uid"] == before["metadata"]["uid"]
    assert after["spec"] == before["spec"] | {"strategy": {"type": "Recreate"}}


async def test_hand_edits_that_exclude_our_fields_are_healed_and_the_others_stay(world):
    ours = {"env": [{"name": "A", "value": "1"}], "readinessProbe": {"exec": {"command": ["true"]}}}
    theirs = {
        "env": [{"name": "A", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}, {"name": "B", "value": "2"}],
        "readinessProbe": {"tcpSocket": {"port": 80}, "periodSeconds": 7},
    }
    port = {"name": "http", "port": 80}
    async with world.operator(spelled_out()):
        await world.create(components=[part("a", workload("a", container=ours), service("a", ports=[port]))])
        await world.ready()
        await world.patch(DEPLOYMENT, "a", {"spec": workload("a", container=theirs)["spec"]})
        await world.patch(SERVICE, "a", {"spec": {"ports": [port | {"port": 81}]}})
        await world.exists(SERVICE, "a", lambda obj: [each["port"] for each in obj["spec"]["ports"]] == [80])
        healed = container(await world.exists(DEPLOYMENT, "a", lambda obj: "exec" in container(obj)["readinessProbe"]))
        await world.ready()
    assert healed["env"] == [{"name": "A", "value": "1"}, {"name": "B", "value": "2"}]
    assert healed["readinessProbe"]["periodSeconds"] == 7


async def test_a_manifest_that_is_invalid_in_itself_takes_nobodys_field(world):
    async with world.operator(spelled_out()):
        await world.create(components=[part("a", workload("a"))])
        await world.ready()
        await world.edit(components=[part("a", workload("a", strategy={"type": "Recreate", "rollingUpdate": {}}))])
        await world.reports("ReconciliationError", "may not be specified when strategy `type` is 'Recreate'")
    assert {each.verb for each in world.writes("deployments")} == {"apply"}


@pytest.mark.parametrize(
    "tool",
    [["apply"], ["apply", "--server-side"], ["create", "--field-manager=a-tool-of-their-own"]],
    ids=" ".join,
)
async def test_adoption_removes_the_old_tools_fields_but_not_others_nor_data(world, tool):
    env = [{"name": "MODE", "value": "live"}, {"name": "DEBUG", "value": "1"}]
    old = [workload("a", container={"env": env}, pod={"priority": 0, "hostname": "old"}), secret("a", KEEP, key="made")]
    for each in old:
        world.cluster.kubectl(*tool, "-n", world.namespace, "--filename=-", stdin=json.dumps(each))
    uid = (await world.patch_as("scaler", DEPLOYMENT, "a", {"spec": {"replicas": 3}, **ADOPT}))["metadata"]["uid"]
    data = (await world.patch(SECRET, "a", ADOPT))["data"]
    async with world.operator(spelled_out()):
        await world.create(components=[part("a", workload("a", container={"env": env[:1]}), secret("a", key=""))])
        await world.ready()
    adopted, kept = await world.get(DEPLOYMENT, "a"), await world.get(SECRET, "a")
    assert (adopted["metadata"]["uid"], adopted["spec"]["replicas"], container(adopted)["env"]) == (uid, 3, env[:1])
    assert "hostname" not in adopted["spec"]["template"]["spec"]
    assert kept["data"] == data
    assert kept["metadata"]["annotations"].items() >= KEEP.items()


@pytest.mark.parametrize("first", ["move", "remove"])
async def test_an_object_moves_to_a_new_api_version_and_outlives_the_old_one(world, first):
    group = f"{world.namespace}.example.com"
    definition = crd(group, versions=("v1", "v1alpha1"), schema=typed(spec=typed(port="integer")))
    new = typed(spec=typed(port="integer", mode={"type": "string", "default": "closed"}))
    definition["spec"]["versions"][0]["schema"] = {"openAPIV3Schema": new}
    await world.apply(definition)

    async def set_port(port):
        await world.edit(components=[part("a", manifest(f"{group}/v1/Gadget", "g", spec={"port": port}))])
        await world.ready()
        assert (await world.get(f"{group}/v1/Gadget", "g"))["spec"]["port"] == port

    async with world.operator(spelled_out()):
        await world.create(components=[part("a", manifest(f"{group}/v1alpha1/Gadget", "g", spec={"port": 80}))])
        await world.ready()
        uid = await world.uid(f"{group}/v1/Gadget", "g")
        if first == "move":
            await set_port(81)
        await world.patch(CRD, f"gadgets.{group}", {"spec": {"versions": definition["spec"]["versions"][:1]}})
        await set_port(82)
    assert await world.uid(f"{group}/v1/Gadget", "g") == uid
