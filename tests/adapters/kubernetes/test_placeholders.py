"""Fields that a manifest leaves empty for another controller to fill."""

import base64

import pytest

from reconciler.testing import FaultProxy
from tests.fixtures.widgets import (
    CLUSTER_ROLE,
    CONFIG_MAP,
    SECRET,
    config_map,
    crd,
    manifest,
    part,
    secret,
    spelled_out,
)

BUNDLE = base64.b64encode(b"-----BEGIN CERTIFICATE-----").decode()
READ_PODS = [{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}]


async def test_aggregated_rules_stay_through_an_update(world):
    def parts(release):
        selectors = [{"matchLabels": {"part-of": world.namespace}}]
        rule = {"clusterRoleSelectors": selectors}
        return [
            part("a", manifest(CLUSTER_ROLE, world.namespace, {"release": release}, aggregationRule=rule, rules=[]))
        ]

    member = manifest(CLUSTER_ROLE, f"{world.namespace}-member", rules=READ_PODS)
    member["metadata"]["labels"] = {"part-of": world.namespace}
    await world.client.apply(member)
    # Only an administrator may write an aggregation rule.
    async with (
        FaultProxy.for_kubeconfig(world.cluster.kubeconfig) as proxy,
        world.operator(spelled_out(), kubeconfig=proxy.kubeconfig),
    ):
        await world.create(components=parts("one"))
        await world.exists(CLUSTER_ROLE, world.namespace, lambda role: role["rules"] == READ_PODS)
        await world.edit(components=parts("two"))
        await world.ready()
        await world.settle()
    assert [b'"rules"' in each.body for each in proxy.writes if each.resource == "clusterroles"] == [False, False]


async def test_what_others_fill_in_stays_through_an_update_and_a_restart(world):
    group = f"{world.namespace}.example.com"
    gadget = f"{group}/v1/Gadget"
    await world.apply(crd(group))

    def parts(release):
        # A list with no schema is atomic, so the injector takes all of it.
        spec = {"hooks": [{"name": "a", "caBundle": "Cg=="}], "peers": []}
        marks = {"release": release}
        return [part("a", secret("tls", marks, key="", fixed="ours"), manifest(gadget, "g", marks, spec=spec))]

    filled = {"hooks": [{"name": "a", "caBundle": BUNDLE}], "peers": ["b"]}
    async with world.operator(spelled_out()):
        await world.create(components=parts("one"))
        await world.ready()
        await world.patch_as("kubectl-patch", SECRET, "tls", {"data": {"key": BUNDLE, "fixed": BUNDLE}})
        await world.patch_as("injector", gadget, "g", {"spec": filled})
        await world.settle()
        await world.edit(components=parts("two"))
        await world.ready()
    world.proxy.requests.clear()
    async with world.operator(spelled_out()):
        await world.settle()
    assert world.writes() == []
    assert (await world.get(SECRET, "tls"))["data"] == {"key": BUNDLE, "fixed": base64.b64encode(b"ours").decode()}
    assert (await world.get(gadget, "g"))["spec"] == filled


@pytest.mark.parametrize("edit", ["a person's", "to a rule of access"])
async def test_an_empty_value_is_still_healed_after_an_edit(world, edit):
    role = manifest(CLUSTER_ROLE, world.namespace, rules=[])
    async with world.operator(spelled_out()):
        await world.create(components=[part("a", config_map("a", key=""), role)])
        await world.ready()
        if edit == "a person's":
            await world.patch_as("kubectl-edit", CONFIG_MAP, "a", {"data": {"key": "x"}})
            await world.exists(CONFIG_MAP, "a", lambda obj: obj["data"] == {"key": ""})
        else:
            await world.patch_as("intruder", CLUSTER_ROLE, world.namespace, {"rules": READ_PODS})
            await world.exists(CLUSTER_ROLE, world.namespace, lambda obj: not obj.get("rules"))
