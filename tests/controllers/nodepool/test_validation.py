"""Validation against AWS: certain failures stop launches, suspected ones do not, and throttling changes nothing."""

import pytest

from reconciler.testing import Respond
from tests.controllers.nodepool.pools import ARM_AMI, DYNAMIC, SPEED, TWO_TO_A_HOST, ZONES, aws, spec, supplied
from tests.fixtures.widgets import secret
from tests.world import condition, eventually

ALLOW_ALL = {"Effect": "Allow", "Action": "*", "Resource": "*"}


def policy(*statements):
    return {"Version": "2012-10-17", "Statement": [ALLOW_ALL, *statements]}


def deny(action, **more):
    return {"Effect": "Deny", "Action": action, "Resource": "*", **more}


async def fails(world, text, name="w"):
    return await world.reports("ValidationFailed", text, name=name, type="ValidationSucceeded")


async def test_each_certain_failure_names_its_field_with_no_instance_needed(world, cloud):
    def host(type=TWO_TO_A_HOST, zone=ZONES[0], **options):
        return {"hostPlacement": supplied(cloud.add_host(type, zone=zone, **options))}

    good = cloud.add_host(TWO_TO_A_HOST, zone=ZONES[0])
    nested = {"cpuOptions": {"nestedVirtualization": "enabled"}}
    cases = {
        "instanceType: there is no m0.large": {"instanceType": "m0.large"},
        "spec.arch: m6g.large is arm64, not amd64": {"instanceType": "m6g.large"},
        "instanceType: m5.large does not support nested virtualization": {"instanceType": "m5.large", **nested},
        "instanceType: c8i-flex.large cannot run on Dedicated": {
            "instanceType": "c8i-flex.large",
            "hostPlacement": DYNAMIC,
        },
        "ami: ami-00000000 does not exist": {"ami": "ami-00000000"},
        f"ami: {ARM_AMI} is for arm64": {"ami": ARM_AMI},
        "subnets[0]: there is no subnet-00000000": {"subnets": [{"id": "subnet-00000000"}]},
        "subnets[0]: nothing matches": {"subnets": [{"filters": [{"name": "tag:tier", "values": ["none"]}]}]},
        "subnets[0]: ec2:DescribeSubnets failed": {"subnets": [{"filters": [{"name": "typo", "values": ["x"]}]}]},
        "securityGroups[0]: there is no sg-00000000": {"securityGroups": [{"id": "sg-00000000"}]},
        "aws.instanceProfile: ": {"instanceProfile": "nobody"},
        "dedicatedHost[1]: h-00000000 does not exist": {"hostPlacement": supplied(good, "h-00000000")},
        "is under-assessment": host(state="under-assessment"),
        f"runs m5.large, not {TWO_TO_A_HOST}": host("m5.large"),
        "is in us-east-1b, where the pool has no subnet": host(zone=ZONES[1]),
        "belongs to another cluster, other": host(tags={"reconciler.dev/cluster": "other"}),
    }
    async with cloud.operator():
        for index, fields in enumerate(cases.values()):
            await world.create(f"p{index}", **spec(index % 2, **fields))
        for index, text in enumerate(cases):
            assert condition(await fails(world, text, f"p{index}"))["status"] == "False"
    assert cloud.proxy.writes == []


@pytest.mark.parametrize("action", ["ec2:RunInstances", "iam:PassRole", "ec2:AllocateHosts", "ec2:DescribeHosts"])
async def test_a_denied_action_is_named_and_a_fixed_policy_is_noticed(world, cloud, action):
    cloud.configure(policy=policy(deny(action)))
    async with cloud.operator():
        await world.create(**spec(1, instanceProfile="workers", hostPlacement=DYNAMIC))
        await fails(world, f"{action} is denied")
        assert (cloud.instances(), cloud.hosts()) == ([], [])
        cloud.configure(policy=policy())
        assert condition(await world.ready(), "ValidationSucceeded")["status"] == "True"


async def test_the_dry_run_is_the_real_request_so_a_policy_on_its_details_is_met(world, cloud):
    unencrypted = {"Resource": "arn:aws:ec2:*:*:volume/*", "Condition": {"Bool": {"ec2:Encrypted": "false"}}}
    cloud.configure(policy=policy(deny("ec2:RunInstances", **unencrypted)))
    await world.apply(secret("bootstrap", value="data"))
    async with cloud.operator():
        await world.create(**spec(3, rootVolume={"encrypted": False}), userDataSecretRef={"name": "bootstrap"})
        await fails(world, "ec2:RunInstances is denied")
        await world.edit(**aws(rootVolume={"encrypted": True}))
        await world.ready()
    dry, real = (dict(call["parameters"]) for call in cloud.calls("RunInstances")[-2:])
    assert dry.pop("DryRun") == "true"
    assert dry.pop("ClientToken") != real.pop("ClientToken")
    assert dry == real


@pytest.mark.parametrize(
    "breakage", [aws(ami="ami-00000000"), {"userDataSecretRef": {"name": "missing"}}], ids=["ami", "secret"]
)
async def test_failed_validation_replaces_nothing_and_blocks_neither_scale_down_nor_teardown(world, cloud, breakage):
    async with cloud.operator():
        rolling = {"replace": {"rollingUpdate": {"maxUnavailable": 2}}}
        await world.create(**spec(3, hostPlacement=DYNAMIC), management=rolling)
        await world.ready()
        await world.edit(**breakage)
        await fails(world, "")
        await world.settle()
        assert cloud.counts() == (3, 2)
        await world.edit(replicas=2)
        await cloud.reaches(2, 1)
        await world.remove()
        await world.removed()
    assert (cloud.counts(), len(cloud.instances())) == ((0, 0), 3)


async def test_a_secret_that_arrives_lets_the_pool_launch(world, cloud):
    async with cloud.operator():
        await world.create(**spec(1), userDataSecretRef={"name": "bootstrap", "key": "script"})
        await fails(world, "spec.userDataSecretRef: there is no Secret bootstrap")
        await world.apply(secret("bootstrap", other="x"))
        await fails(world, "has no key script")
        await world.apply(secret("bootstrap", script="x" * 20_000))
        await fails(world, "EC2 takes 16 KiB")
        await world.apply(secret("bootstrap", script="x"))
        await world.ready()


@pytest.mark.parametrize(
    ("trouble", "text"),
    [
        ({"instance_capacity": {"*/*": 0}}, "InsufficientInstanceCapacity"),
        ({"instance_quota": 0}, "InstanceLimitExceeded"),
        ({"launches_die": "Server.InternalError"}, "died: Server.InternalError"),
    ],
    ids=["capacity", "quota", "instances die"],
)
async def test_a_suspected_failure_degrades_the_pool_and_it_keeps_trying(world, cloud, trouble, text):
    cloud.configure(**trouble)
    # Slow enough that the trouble is over before the second launch.
    async with cloud.operator(speed=2):
        await world.create(**spec(1))
        owner = await world.reports("LaunchesFailing", text, type="Degraded")
        assert condition(owner, "ValidationSucceeded")["status"] == "True"
        cloud.configure(instance_capacity={}, instance_quota=None, launches_die=None)
        assert condition(await world.ready(), "Degraded")["status"] == "False"
    assert len(cloud.real_calls("RunInstances")) == 2


@pytest.mark.parametrize(
    "fault", [Respond(503, "RequestLimitExceeded"), Respond(500, "InternalError")], ids=lambda f: f.reason
)
@pytest.mark.parametrize("action", ["RunInstances", "DescribeInstances"])
async def test_throttling_and_server_errors_change_neither_condition(world, cloud, fault, action):
    def verdicts(owner):
        names = ("ValidationSucceeded", "Degraded")
        return [{key: condition(owner, name)[key] for key in ("status", "lastTransitionTime")} for name in names]

    async with cloud.operator():
        await world.create(**spec(1))
        before = verdicts(await world.ready())
        rule = cloud.proxy.inject(lambda request: request.verb == action, fault)
        await world.edit(replicas=2)
        await eventually(lambda: rule.hits >= 2)
        await world.settle()
        assert verdicts(await world.owner()) == before
    async with cloud.operator():
        await world.settle()
        assert verdicts(await world.owner()) == before
        rule.remove()
        assert verdicts(await world.ready()) == before
    assert len(cloud.instances()) == 2


async def test_a_failure_that_ec2_has_long_been_unable_to_confirm_is_no_longer_reported(world, cloud):
    cloud.fail("RunInstances", "UnauthorizedOperation")
    async with cloud.operator(speed=3 * SPEED):
        await world.create(**spec(0))
        await world.reports("ValidationFailed", "ec2:RunInstances is denied", type="ValidationSucceeded")
        outage = cloud.proxy.inject(lambda request: request.verb == "RunInstances", Respond(500, "InternalError"))
        cloud.clear_failures()
        await world.reports("NotChecked", "InternalError", type="ValidationSucceeded")
        outage.remove()
        await world.reports("AsExpected", type="ValidationSucceeded")
