"""The alerts, the dashboard and the health checks, on what the shipped operator really exports and writes."""

import json
import re

import aiohttp
import pytest
import yaml
from cel_expr_python import cel
from prometheus_client.parser import text_string_to_metric_families

from controllers.main import operator
from tests.controllers.controlplane.planes import BLUEPRINT, NAME, page, part
from tests.controllers.nodepool.pools import DYNAMIC, NODE_POOL, spec
from tests.fixtures.widgets import manifest, secret
from tests.operating.programs import QUERIES, RULES, firing, gives, series
from tests.world import ROOT, condition, eventually

CONTROL_PLANE = "reconciler.dev/v1alpha1/ControlPlane"
HOLD = {"metadata": {"finalizers": ["example.com/hold"]}}


@pytest.fixture
async def fleet(make_world, install):
    async with make_world(CONTROL_PLANE, install(operator)) as made:
        yield made


def is_current_for_flux(obj):
    """Flux compares the generations itself, and goes on waiting after an error."""
    [expression] = re.findall(r"current: (.*)", (ROOT / "docs/guides/gitops.md").read_text())
    compiled = cel.NewEnv(variables={"status": cel.Type.DYN}).compile(yaml.safe_load(expression))
    return compiled.eval(data={"status": obj.get("status", {})}).value() is True


@pytest.fixture
async def samples(fleet, ec2_account, argo_cd):
    """The metrics of a fleet that has every trouble. The health checks are tried at each step on the way there."""
    client, here = fleet.client, fleet.namespace

    def apply(kind, name, **fields):
        return client.apply(manifest(kind, name, namespace=None if kind == BLUEPRINT else here, spec=fields))

    async def has(kind, name, reason, health, text="", type="Ready"):
        async def probe():
            obj = await client.get(kind, name, "" if kind == BLUEPRINT else here)
            found = condition(obj, type)
            assert (found.get("reason"), found.get("observedGeneration")) == (reason, obj["metadata"]["generation"])
            return obj

        status, message = argo_cd.health(obj := await eventually(probe))
        assert (status, text in message) == (health, True), message
        assert is_current_for_flux(obj) == (condition(obj)["status"] == "True")

    staged, login = {"rollout": {"maxConcurrent": 1}}, part("login", secret(NAME))
    for name, fields in {"halted": staged | {"components": [page("good")]}, "guarded": {"components": [login]}}.items():
        await apply(BLUEPRINT, name, **fields)
        unseen = await apply(CONTROL_PLANE, name, blueprint=name)
    assert (argo_cd.health(unseen)[0], is_current_for_flux(unseen)) == ("Progressing", False)
    await apply(BLUEPRINT, "sound", components=[page("good")])
    await apply(CONTROL_PLANE, "paused", blueprint="sound", pausedUntil="true")
    await apply(CONTROL_PLANE, "typo", blueprint="sound")
    await apply(CONTROL_PLANE, "leaving", blueprint="sound")
    await apply(NODE_POOL, "pool", **spec(0))
    await apply(NODE_POOL, "on-hosts", **spec(0, hostPlacement=DYNAMIC))
    environment = ec2_account.environment() | {"KUBECONFIG": str(fleet.cluster.kubeconfig)}
    flags = ["--leader-elect", f"--leader-election-namespace={here}", "--shards=2"]
    process = fleet.process("-m", "controllers.main", flags=flags, env=environment)

    for name in ("halted", "guarded", "typo", "leaving"):
        await has(CONTROL_PLANE, name, "AsExpected", "Healthy")
    for name in ("pool", "on-hosts"):
        await has(NODE_POOL, name, "AsExpected", "Healthy")
    await has(CONTROL_PLANE, "paused", "Paused", "Suspended", type="Paused")
    await fleet.exists(BLUEPRINT, "halted", lambda obj: obj.get("status", {}).get("lastGoodRevision"))
    await has(BLUEPRINT, "halted", "AsExpected", "Healthy")

    stale = await apply(BLUEPRINT, "halted", components=[page("bad")], **staged)
    assert argo_cd.health(stale) == ("Progressing", "waiting for the operator to see this spec")
    await apply(BLUEPRINT, "guarded", components=[])
    await apply(CONTROL_PLANE, "typo", blueprint="sound", values={"replcas": 1})
    ec2_account.fail("RunInstances", "InsufficientInstanceCapacity")
    await apply(NODE_POOL, "pool", **spec(1))
    await fleet.patch("v1/ConfigMap", "leaving", HOLD)
    await fleet.remove("leaving", "Foreground")

    await has(CONTROL_PLANE, "halted", "WaitingForRolloutComplete", "Progressing", "does not yet meet")
    await has(BLUEPRINT, "halted", "WaitingForRolloutComplete", "Progressing", "0 of 1 ControlPlanes")
    await has(CONTROL_PLANE, "guarded", "WaitingForApproval", "Suspended", "would delete Secret")
    await has(BLUEPRINT, "guarded", "WaitingForApproval", "Suspended", "rollout approve", "RolloutComplete")
    await has(CONTROL_PLANE, "typo", "InvalidSpec", "Degraded", "spec.values.replcas")
    await has(NODE_POOL, "pool", "LaunchesFailing", "Degraded", "InsufficientInstanceCapacity", "Degraded")
    await has(CONTROL_PLANE, "leaving", "Deleting", "Progressing", "leaving")
    await fleet.measures(1, "reconciler_owners", state="deleting")
    # A replica takes its second shard seconds after its first, and by chance every owner here can be in the first.
    await fleet.measures(2, "reconciler_shard_held")

    async with aiohttp.request("GET", f"http://{fleet._metrics}/metrics") as response:
        families = list(text_string_to_metric_families(await response.text()))
    await fleet.patch("v1/ConfigMap", "leaving", {"metadata": {"finalizers": None}})
    assert all({"event", "level", "timestamp"} <= json.loads(line).keys() for line in process.output().splitlines())
    return [each for family in families for each in family.samples]


async def test_health_follows_each_trouble_and_every_series_that_a_rule_or_a_panel_selects_is_exported(samples):
    queries = " ".join((*QUERIES, *(rule["expr"] for rule in RULES.values())))
    selectors = re.findall(r"(\w+)\{([^}]*)\}", queries)
    assert len(selectors) > len(RULES)
    for name, matchers in selectors:
        wanted = dict(re.findall(r'(\w+)="([^"]*)"', matchers))
        assert wanted.pop("job") == "reconciler"
        assert any(each.name == name and wanted.items() <= each.labels.items() for each in samples), (name, wanted)


@pytest.mark.slow
async def test_each_trouble_fires_its_own_alert_and_every_panel_has_data(fleet, samples, promtool):
    here, inputs = fleet.namespace, {series(each.name, **each.labels): f"{each.value:f}x70" for each in samples}
    promtool.test(inputs, *(gives(10, f"count({each}) > bool 0", ("{}", 1)) for each in QUERIES))
    alerts = (
        ("ReconcilerTenantIsDown", {"owner_namespace": here, "owner_name": "halted"}),
        ("ReconcilerOwnerIsNotReady", {"owner_namespace": here, "owner_name": "typo"}),
        ("ReconcilerPoolIsDegraded", {"owner_namespace": here, "owner_name": "pool"}),
        ("ReconcilerRolloutIsHalted", {"owner_name": "halted"}),
        ("ReconcilerRolloutAwaitsApproval", {"owner_name": "guarded"}),
        ("ReconcilerDeletionIsStuck", {}),
    )
    # A launch may have been under way at the one instant that stands for the whole hour here.
    promtool.test({name: each for name, each in inputs.items() if "open_intents" not in name}, firing(65, *alerts))
