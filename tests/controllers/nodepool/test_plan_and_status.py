import pytest

from controllers.main import operator
from reconciler import read_manifests
from tests.cli.invoking import Commands, nodes, steps
from tests.controllers.nodepool.commands import enforce
from tests.controllers.nodepool.pools import CLUSTER, DYNAMIC, NODE_POOL, aws, spec, supplied
from tests.fixtures.widgets import manifest
from tests.tenants import NODE_POOL_EDITOR, tenant_kubeconfig
from tests.world import ROOT

SLOTS = "reconciler_aws_host_slots"


@pytest.fixture
def commands(world, cloud, tmp_path):
    return Commands(operator, world, tmp_path, f"--cluster-id={CLUSTER}")


def writes(cloud):
    return [call for call in cloud.calls() if not call["dry_run"] and not call["action"].startswith("Describe")]


async def test_a_replacement_is_planned_to_its_end_and_nothing_is_written(world, cloud, commands, tmp_path):
    await world.create(**spec(3, hostPlacement=DYNAMIC))
    async with cloud.operator():
        await world.ready()
    before, instances = writes(cloud), {each["id"]: each["host"] for each in cloud.live_instances()}
    world.proxy.requests.clear()

    def pool(replicas, **fields):
        return manifest(NODE_POOL, "w", spec=spec(replicas, hostPlacement=DYNAMIC, **fields))

    assert (await commands.plan(pool(3))).code == 0
    ending = await commands.plan(pool(3, cpuOptions={"nestedVirtualization": "enabled"}))
    planned = steps(ending).values()
    replaced = [step for step in planned if step["verb"] == "replace"]
    assert (ending.code, [step["verb"] for step in planned if step["when"] == "now"]) == (1, ["launch"])
    assert {step["name"] for step in replaced} == instances.keys()
    assert all(step["when"] == "later" and "3 of 3 instances are outdated" in step["reason"] for step in replaced)

    emptied = steps(await commands.plan(pool(0)))
    [batch] = [step for step in emptied.values() if step["verb"] == "terminate"]
    assert batch["name"].removesuffix(" and 2 more") in instances
    assert batch["count"] == 3
    assert "other hosts" not in batch["reason"]
    assert {f"release Host {id}" for id in instances.values()} <= emptied.keys()

    invalid = await commands.plan(pool(3, ami="ami-00000000000000000"))
    assert invalid.code == 2
    assert "spec.platform.aws.ami" in invalid.json["owners"][0]["errors"][0]

    cloud.fail("RunInstances", "RequestLimitExceeded", dry_run=True)
    unsure = await commands.plan(pool(4))
    assert unsure.code == 2
    assert "RequestLimitExceeded" in unsure.json["owners"][0]["errors"][0]
    cloud.clear_failures()

    shown = (await commands.status("rnp/w")).out
    assert all(f"in {each['zone']}, {each['address']}" in shown for each in cloud.instances())
    report = (await commands.status("nodepool/w")).json
    hosts = report["components"][0]["resources"]
    assert report["state"] == "ready"
    assert {each["name"]: host["name"] for host in hosts for each in host["resources"]} == instances
    stopped = next(iter(instances))
    cloud.set_instance_state(stopped, "stopped")
    assert nodes((await commands.status("nodepool/w")).json)[f"Instance {stopped}"]["message"] == "is stopped"

    assert writes(cloud) == before
    assert world.writes() == []


async def test_plan_counts_only_certain_releases_and_names_a_limit_that_is_reached(world, cloud, tmp_path):
    commands = Commands(operator, world, tmp_path, f"--cluster-id={CLUSTER}", "--max-hosts=1")
    small = {"instanceType": "m5.large", "hostPlacement": DYNAMIC}
    await world.create(**spec(1, **small))
    async with cloud.operator():
        await world.ready()

    async def plan(replicas, **fields):
        pool = manifest(NODE_POOL, "w", spec=spec(replicas, **small, **fields))
        return " ".join((await commands.plan(pool, output="text")).out.split())

    roll = await plan(1, rootVolume={"size": 200})
    assert "1 to replace, possibly some to release" in roll
    assert "is reached" not in roll
    assert ", 1 to release" in await plan(0)
    assert "--max-hosts=1 is reached" in await plan(49)

    [host] = cloud.live_hosts()
    cloud.set_host_state(host["id"], "under-assessment")
    degraded = await plan(1, rootVolume={"size": 200})
    assert ", 1 to release" in degraded
    assert "--max-hosts=1 is reached" in degraded


async def test_plan_status_events_and_metrics_say_what_a_host_means(world, cloud, commands):
    enforce(cloud, "--dynamic-hosts")
    theirs, small = cloud.add_host("m5.xlarge"), {"instanceType": "m5.large", "hostPlacement": DYNAMIC}

    async def allocations(replicas, **fields):
        planned = steps(await commands.plan(manifest(NODE_POOL, "w", spec=spec(replicas, **small, **fields))))
        return [step["reason"] for step in planned.values() if step["verb"] == "allocate"]

    async def slots(name):
        status = (await world.ready(name))["status"]
        for state in ("used", "free"):
            await world.measures(status[f"slots{state.title()}"], SLOTS, owner_name=name, state=state)
        return status["slotsUsed"], status["slotsFree"]

    new = await commands.plan(manifest(NODE_POOL, "w", spec=spec(5, **small)), output="text")
    assert "Plan: at least 1 to allocate, 5 to launch, for 1 owner." in new.out
    first, more = await allocations(3)
    assert "a whole host is billed, for up to 3 m5.large; EC2 tells" in first
    assert "only if those are too small" in more
    async with cloud.operator():
        await world.create(**spec(3, **small))
        await world.create("supplied", **spec(0, instanceType="m5.xlarge", hostPlacement=supplied(theirs)))
        assert (await slots("w"), await slots("supplied")) == ((3, 45), (0, 24))
        await world.edit("supplied", replicas=2)
        assert await slots("supplied") == (2, 22)
    assert "3 of 48 slots used, 45 free" in (await commands.status("nodepool/w")).out
    assert f"on {theirs} (2 of 24 slots used, 22 free)" in (await commands.status("nodepool/supplied")).out
    assert await allocations(50) == ["a whole host is billed, for 2 of its 48 m5.large slots"]
    said = " ".join(each["message"] for each in await world.events())
    assert "a whole host is billed" in said
    assert "leaves 45 of the host's 48 slots free" in said

    async with cloud.operator():
        await world.measures(48 + 24, SLOTS)
        await world.remove("supplied")
        await world.removed("supplied")
        await world.measures(48, SLOTS)
        await world.edit(**aws(hostPlacement=None))
        assert "slotsFree" not in (await world.ready())["status"]


async def test_without_the_operators_rights_in_aws_status_is_its_report(world, cloud, commands, tmp_path, monkeypatch):
    await world.create(**spec(1, instanceType="m5.large", hostPlacement=DYNAMIC))
    await world.create("bad", **spec(1, ami="ami-00000000000000000"))
    async with cloud.operator():
        await world.ready()
        await world.reports("ReconciliationError", "spec.platform.aws.ami", "bad")
    [instance] = cloud.live_instances()

    async def check(commands, cause):
        report = (await commands.status("nodepool/w")).json
        machines = {f"Instance {instance['id']}", f"Host {instance['host']}"}
        assert (report["state"], set(nodes(report))) == ("ready", machines)
        assert [report["figures"][name] for name in ("Hosts", "Slots-used", "Slots-free")] == [1, 1, 47]
        assert cause in report["cannotLook"]

    cloud.fail("RunInstances", "UnauthorizedOperation", dry_run=True)
    await check(commands, "ec2:RunInstances is denied")
    kubeconfig = await tenant_kubeconfig(world.cluster, world.namespace, NODE_POOL_EDITOR)
    await check(tenant := Commands(operator, world, tmp_path, kubeconfig=kubeconfig), "kube-system")
    for name in ("AWS_REGION", "AWS_DEFAULT_REGION"):
        monkeypatch.delenv(name, raising=False)
    await check(tenant, "no AWS region")
    report = (await tenant.status("nodepool/bad")).json
    assert (report["state"], "spec.platform.aws.ami" in report["message"]) == ("error", True)
    ending = await tenant.plan(manifest(NODE_POOL, "w", spec=spec(2)), output="text")
    assert (ending.code, "no AWS region" in ending.out.splitlines()[-1]) == (2, True)


async def test_without_aws_a_plan_is_an_error(world, tmp_path):
    await world.create(**spec(0))
    ending = await Commands(operator, world, tmp_path).plan(manifest(NODE_POOL, "w", spec=spec(1)))
    assert ending.code == 2
    assert "--aws-region" in ending.json["owners"][0]["errors"][0]


async def test_each_example_gets_its_placement(world, cloud):
    supplied, shared = cloud.add_host("c8i.2xlarge"), cloud.add_host("c8i.2xlarge", auto_placement=True)
    examples = [each for each in read_manifests(ROOT / "examples/nodepools") if each["kind"] == "NodePool"]
    pools = {each["metadata"]["name"]: each["spec"] for each in examples if "userDataSecretRef" not in each["spec"]}
    pools["supplied-hosts"]["platform"]["aws"]["hostPlacement"]["dedicatedHost"] = [{"id": supplied}]
    async with cloud.operator():
        for name, fields in pools.items():
            await world.create(name, **fields)
        for name in pools:
            await world.ready(name)
    [allocated] = {each["id"] for each in cloud.live_hosts()} - {supplied, shared}
    placed = sorted((each["tags"]["Name"], each["host"] or "") for each in cloud.live_instances())
    expected = {"any-host": shared, "dynamic-hosts": allocated, "shared-tenancy": "", "supplied-hosts": supplied}
    assert placed == sorted([*expected.items()] * 2)
