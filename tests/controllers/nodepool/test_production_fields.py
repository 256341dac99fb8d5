"""Labels and taints, rotating user data, volumes, repair on EC2's word, and the operator's limits."""

import base64
import time

import pytest

from adapters.aws import tags
from adapters.aws.ec2.client import Ec2
from reconciler import UnprocessableEntity
from tests.controllers.nodepool.commands import enforce, ids
from tests.controllers.nodepool.pools import DYNAMIC, POLL_INTERVAL, SPEED, SUBNETS, TWO_TO_A_HOST, aws, spec, supplied
from tests.fixtures.widgets import manifest
from tests.world import condition, eventually

NODE = "v1/Node"
KEY = "arn:aws:kms:us-east-1:123456789012:key/11111111-2222-3333-4444-555555555555"
REPAIR = {"management": {"autoRepair": True}}


@pytest.fixture(autouse=True)
def _printed_policy(cloud):
    enforce(cloud, "--dynamic-hosts")


async def test_labels_and_taints_are_kept_in_place_beside_those_of_others(world, cloud):
    cloud.configure(register_nodes=True)
    gpu = {"key": "example.com/gpu", "value": "a", "effect": "NoSchedule"}
    theirs = {"key": "theirs", "effect": "NoExecute", "timeAdded": "2030-01-01T00:00:00Z"}

    async def marks():
        node = await world.get(NODE, name)
        labels = {key: value for key, value in node["metadata"]["labels"].items() if "kubernetes.io/" not in key}
        return labels, [each for each in node["spec"].get("taints", ()) if not each["key"].startswith("node.")]

    async with cloud.operator():
        await world.create(**spec(1), nodeRegistration={}, nodeLabels={"tier": "gold", "old": ""}, taints=[gpu])
        await world.ready()
        name = cloud.instances()[0]["node_name"]
        assert await marks() == ({"tier": "gold", "old": "", "reconciler.dev/nodepool": "w"}, [gpu])
        await world.patch(NODE, name, {"metadata": {"labels": {"tier": None, "x": "y"}}, "spec": {"taints": [theirs]}})
        await world.exists(NODE, name, lambda node: "tier" in node["metadata"]["labels"])
        assert (await marks())[1] == [theirs, gpu]
        # What the Node had already does not become the pool's by passing through the spec.
        await world.edit(nodeLabels={"x": "y"}, taints=[gpu, {"key": "theirs", "effect": "NoExecute"}])
        await world.ready()

    labels = {"tier": "silver", "old": None, "x": None}
    await world.edit(nodeLabels=labels, taints=[{"key": "b", "effect": "PreferNoSchedule"}])
    async with cloud.operator():
        await world.ready()
    assert await marks() == (
        {"tier": "silver", "x": "y", "reconciler.dev/nodepool": "w"},
        [theirs, {"key": "b", "effect": "PreferNoSchedule"}],
    )
    assert len(cloud.instances()) == 1


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"nodeLabels": {"a b": "c"}}, "not a label key"),
        ({"nodeLabels": {"a": "b c"}}, "nodeLabels.a"),
        ({"nodeLabels": {"reconciler.dev/nodepool": "c"}}, "reserved"),
        ({"nodeLabels": {"topology.kubernetes.io/zone": "c"}}, "the kubelet or"),
        ({"taints": [{"key": "a", "value": value, "effect": "NoSchedule"} for value in "xy"]}, "twice"),
        ({"taints": [{"key": "node.kubernetes.io/not-ready", "effect": "NoSchedule"}]}, "itself manages"),
        (spec(1, rootVolume={"kmsKey": KEY, "encrypted": False}), "kmsKey cannot"),
        (spec(1, dataVolumes=[{"deviceName": "/dev/sdf", "size": 200, "type": "st1", "iops": 100}]), "iops is"),
        (spec(1, dataVolumes=[{"deviceName": "/dev/sdf", "size": 1}] * 2), "Duplicate"),
    ],
)
async def test_the_api_server_refuses_what_a_node_or_ec2_would(world, fields, message):
    with pytest.raises(UnprocessableEntity, match=message):
        await world.create(**spec(1) | fields)


async def test_a_join_token_rotates_with_no_replacement_and_new_instances_get_it(world, cloud):
    async def token(text):
        await world.apply(manifest("v1/Secret", "join", stringData={"value": text}))

    def user_data():
        return [base64.b64decode(each["parameters"]["UserData"]).decode() for each in cloud.live_instances()]

    await token("one")
    async with cloud.operator():
        await world.create(**spec(1), userDataSecretRef={"name": "join"})
        await world.ready()
        await world.edit(userDataSecretRef={"replaceOnChange": False})
        await world.ready()
    await token("two")
    await world.edit(replicas=2)
    async with cloud.operator():
        await world.ready()
        assert (user_data(), len(cloud.instances())) == (["one", "two"], 2)
        await world.edit(userDataSecretRef={"replaceOnChange": True})
        await world.ready()
    assert (user_data(), len(cloud.instances())) == (["two", "two"], 3)


async def test_volumes_are_encrypted_tagged_and_need_the_key_in_the_policy(world, cloud):
    data = [{"deviceName": "/dev/sdf", "size": 500, "throughput": 250, "kmsKey": KEY}]
    async with cloud.operator():
        await world.create(**spec(1, rootVolume={"kmsKey": KEY}, dataVolumes=data))
        await world.reports("LaunchesFailing", "iam-policy --kms-key", type="Degraded")
        enforce(cloud, "--kms-key", KEY)
        cloud.advance_clock(10)
        await world.edit(**aws(rootVolume={"size": 9}))
        await world.ready()
        await world.edit(**aws(resourceTags=[{"key": "team", "value": "a"}]))
        await world.ready()
        [instance] = cloud.live_instances()
        await world.edit(**aws(dataVolumes=[{"deviceName": "/dev/sda", "size": 9}]))
        await world.reports("ValidationFailed", "dataVolumes: /dev/xvda is the root", type="ValidationSucceeded")
    assert [(each["device"], each["size"]) for each in instance["volumes"]] == [("/dev/xvda", 9), ("/dev/sdf", 500)]
    for each in instance["volumes"]:
        assert (each["encrypted"], each["kms_key"], each["delete_on_termination"]) == (True, KEY, True)
        assert each["tags"]["team"] == "a"


async def test_status_checks_that_go_on_failing_are_repaired_and_a_brief_failure_is_not(world, cloud):
    async with cloud.operator():
        await world.create(**spec(3), **REPAIR)
        await world.ready()
        system, own, brief = (each["id"] for each in cloud.instances())
        cloud.fail_status_checks(system, "system")
        cloud.fail_status_checks(own, "instance")
        cloud.advance_clock(301)
        cloud.fail_status_checks(brief, "instance")
        await eventually(lambda: not ids(cloud.live_instances()) & {system, own})
        await cloud.reaches(3)
        await world.ready()
    assert (brief in ids(cloud.live_instances()), len(cloud.instances())) == (True, 5)


async def test_an_instance_is_replaced_before_its_retirement_but_not_for_other_events(world, cloud):
    async with cloud.operator():
        await world.create(**spec(3), **REPAIR)
        await world.ready()
        retiring, rebooting, spared = (each["id"] for each in cloud.instances())
        cloud.schedule_event(rebooting, "system-reboot")
        cloud.schedule_event(spared, "instance-stop", description="[Canceled] Degraded hardware")
        cloud.schedule_event(retiring, "instance-retirement")
        await eventually(lambda: retiring not in ids(cloud.live_instances()))
        await world.ready()
    old, *_, new = instances = cloud.instances()
    assert len(instances) == 4
    assert new["created"] < old["ended"]


@pytest.mark.parametrize("dynamic", [True, False], ids=["dynamic", "supplied"])
async def test_a_retiring_host_is_left_and_not_used_again_even_after_a_restart(world, cloud, dynamic):
    placement = DYNAMIC if dynamic else supplied(*(cloud.add_host(TWO_TO_A_HOST) for _ in range(3)))
    async with cloud.operator():
        await world.create(**spec(2, hostPlacement=placement), **REPAIR)
        await world.ready()
        first = cloud.instances()[0]
        cloud.schedule_event(first["id"], "instance-stop")
        await eventually(lambda: first["host"] not in {each["host"] for each in cloud.live_instances()})
        await world.ready()
    await world.edit(replicas=3)
    async with cloud.operator():
        await world.ready()
    assert [each["host"] == first["host"] for each in cloud.instances()] == [True, True, False, False, False]
    assert (first["host"] in ids(cloud.live_hosts())) != dynamic


async def test_a_policy_from_before_status_checks_stops_only_those_and_says_so(world, cloud):
    cloud.fail("DescribeInstanceStatus", "UnauthorizedOperation")
    async with cloud.operator():
        await world.create(**spec(1), **REPAIR)
        await world.reports("HealthUnknown", "ec2:DescribeInstanceStatus is denied", type="HealthUnknown")
        await world.ready()


async def test_pools_share_one_poll_of_status_checks(world, cloud):
    async with cloud.operator():
        for name in "abcde":
            await world.create(name, **spec(1), **REPAIR)
        for name in "abcde":
            await world.ready(name)
        began, start = time.monotonic(), len(cloud.calls())
        await eventually(lambda: sum(each["action"] == "DescribeHosts" for each in cloud.calls()[start:]) >= 6)
        actions, seconds = [each["action"] for each in cloud.calls()[start:]], time.monotonic() - began
    # They are due every 1.9 intervals of 0.3 s, so on a machine whose polls run late, every poll may have them.
    reads = min(actions.count("DescribeHosts"), seconds // (1.9 * POLL_INTERVAL / SPEED) + 1) + 1
    assert 0 < actions.count("DescribeInstanceStatus") <= 3 * reads


async def test_pools_that_launch_at_once_stay_within_the_limit_and_take_room_as_it_comes_free(world, cloud):
    cloud.configure(read_lag=0.5)
    for name in "abc":
        await world.create(name, **spec(3))

    async def limited():
        verdicts = {name: condition(await world.owner(name), "Degraded") or {} for name in "abc"}
        return {name: each["message"] for name, each in verdicts.items() if each.get("reason") == "LimitReached"}

    async with cloud.operator({"max_instances": 7}):
        await cloud.reaches(7)
        [(name, message)] = (await eventually(limited)).items()
        assert "--max-instances=7" in message
        assert len(cloud.instances()) == 7
        await world.remove(next(each for each in "abc" if each != name))
        await world.ready(name)
    assert cloud.counts() == (6, 0)


async def test_the_limit_counts_what_a_predecessor_launched_and_ec2_does_not_show_yet(world, cloud):
    cloud.configure(read_lag=3600)
    async with cloud.operator({"max_instances": 3}, settle_window=60 * SPEED):
        await world.create("z", **spec(2))
        await cloud.reaches(2)
    await world.edit("z", pausedUntil="true")
    await world.create("a", **spec(2))
    async with cloud.operator({"max_instances": 3}, settle_window=60 * SPEED):
        await world.reports("LimitReached", "--max-instances=3", "a", type="Degraded")
    assert cloud.counts() == (3, 0)


@pytest.mark.parametrize(("limit", "counts"), [({"max_hosts": 2}, (4, 2)), ({"max_instances": 2}, (2, 1))])
async def test_no_host_is_bought_past_a_limit_or_for_instances_past_one(world, cloud, limit, counts):
    async with cloud.operator(limit):
        await world.create(**spec(6, hostPlacement=DYNAMIC))
        await cloud.reaches(*counts)
        await world.reports("LimitReached", next(iter(limit)).replace("_", "-"), type="Degraded")
    assert len(cloud.hosts()) == counts[1]
    assert all(tags.OWNER in each["tags"] for each in cloud.hosts())


UNAVAILABLE = {"replace": {"rollingUpdate": {"maxUnavailable": 1}}}


async def test_above_a_lowered_limit_nothing_goes_ahead_of_a_replacement_that_could_not_come(world, cloud):
    async with cloud.operator():
        await world.create(**spec(3), management={"autoRepair": True, **UNAVAILABLE})
        await world.ready()
    cloud.set_instance_state(cloud.instances()[0]["id"], "stopped")
    await world.edit(**aws(instanceType="m5.large"))
    async with cloud.operator({"max_instances": 2}):
        await world.reports("LimitReached", "--max-instances=2 is exceeded", type="Degraded")
        await world.settle()
    assert cloud.real_calls("TerminateInstances") == []


@pytest.mark.parametrize("dynamic", [True, False], ids=["dynamic", "supplied"])
async def test_an_instance_stays_on_a_retiring_host_while_there_is_no_other(world, cloud, dynamic):
    placement = DYNAMIC if dynamic else supplied(cloud.add_host(TWO_TO_A_HOST))
    async with cloud.operator({"max_hosts": 1}):
        await world.create(**spec(2, hostPlacement=placement), management={"autoRepair": True, **UNAVAILABLE})
        await world.ready()
        cloud.schedule_event(cloud.instances()[0]["id"], "instance-retirement")
        await world.reports("LimitReached" if dynamic else "HostsFull", "about to retire it", type="Degraded")
        await world.reports("RetirementScheduled", type="RetirementScheduled")
        await world.settle()
    assert cloud.real_calls("TerminateInstances") == []


async def test_a_subnet_that_stops_matching_keeps_its_instances(world, cloud):
    async with cloud.operator():
        await world.create(**spec(3, subnets=[{"filters": [{"name": "tag:tier", "values": ["workers"]}]}]))
        await world.ready()
    cloud.configure(policy=None)
    async with Ec2.connect() as ec2:
        await ec2.untag(SUBNETS[1:], ["tier"])
    enforce(cloud)
    async with cloud.operator():
        await world.reports("SubnetsUnmatched", SUBNETS[1], type="SubnetsUnmatched")
        await world.settle()
    assert len(cloud.instances()) == len(cloud.live_instances()) == 3


async def test_hosts_are_not_bought_without_end_for_a_launch_that_is_always_refused(world, cloud):
    cloud.fail("RunInstances", "InvalidParameterValue", dry_run=False)
    async with cloud.operator(speed=2 * SPEED):
        await world.create(**spec(1, hostPlacement=DYNAMIC))
        await world.reports("LaunchesFailing", "no launch has worked on the last 3 hosts", type="Degraded")
        await world.settle()
    assert (len(cloud.hosts()), cloud.live_hosts()) == (3, [])
