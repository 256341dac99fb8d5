"""Launching, scaling, replacing and repairing."""

import base64
from collections import Counter

from adapters.aws.ec2.client import Ec2
from reconciler.testing import Respond
from tests.controllers.nodepool.pools import CLUSTER, DYNAMIC, GROUP, SUBNETS, ZONES, aws, spec
from tests.fixtures.widgets import secret
from tests.world import components, condition, eventually


def tag_list(**tags):
    return [{"key": key, "value": value} for key, value in tags.items()]


def most_at_once(instances):
    return max(sum(o["created"] <= i["created"] < (o["ended"] or float("inf")) for o in instances) for i in instances)


async def test_the_launch_has_every_setting_and_nested_virtualization_reads_back(world, cloud):
    await world.apply(secret("bootstrap", value="#!/bin/sh"))
    settings = {
        "instanceType": "c8i.2xlarge",
        "securityGroups": [{"id": GROUP}],
        "instanceProfile": "workers",
        "rootVolume": {"size": 120, "type": "gp3", "encrypted": True},
        "resourceTags": tag_list(team="virt & <friends> *"),
        "cpuOptions": {"nestedVirtualization": "enabled"},
    }
    async with cloud.operator():
        await world.create(**spec(1, **settings), userDataSecretRef={"name": "bootstrap", "key": "value"})
        owner = await world.ready()
    [instance], [launch] = cloud.instances(), cloud.real_calls("RunInstances")
    assert {
        "CpuOptions.NestedVirtualization": "enabled",
        "MetadataOptions.HttpTokens": "required",
        "SecurityGroupId.1": GROUP,
        "IamInstanceProfile.Name": "workers",
        "BlockDeviceMapping.1.DeviceName": "/dev/xvda",
        "BlockDeviceMapping.1.Ebs.VolumeSize": "120",
        "BlockDeviceMapping.1.Ebs.Encrypted": "true",
        "UserData": base64.b64encode(b"#!/bin/sh").decode(),
    }.items() <= launch["parameters"].items()
    assert {
        "reconciler.dev/cluster": CLUSTER,
        "reconciler.dev/owner": f"NodePool.reconciler.dev/{world.namespace}/w",
        "team": "virt & <friends> *",
    }.items() <= instance["tags"].items()
    async with Ec2.connect() as ec2:
        [described] = [each async for each in ec2.instances({"instance-id": [instance["id"]]})]
    assert described["CpuOptions"]["NestedVirtualization"] == "enabled"
    assert components(owner)["machines"]["resources"] == [{"kind": "Instance", "name": instance["id"]}]
    assert [condition(owner, name)["status"] for name in ("ValidationSucceeded", "Degraded")] == ["True", "False"]


async def test_a_pool_is_spread_in_batches_scales_down_evenly_and_is_quiet_after_a_restart(world, cloud):
    async with cloud.operator({"cluster_id": ""}):
        await world.create(**spec(9, subnets=[{"filters": [{"name": "tag:tier", "values": ["work*"]}]}]))
        await world.ready()
        assert len(cloud.real_calls("RunInstances")) == 3
        await world.patch(world.owner_kind, "w", {"spec": {"replicas": 3}}, "scale")
        status = (await world.ready())["status"]
    assert Counter(each["zone"] for each in cloud.live_instances()) == dict.fromkeys(ZONES, 1)
    assert (status["replicas"], status["readyReplicas"]) == (3, 3)
    assert cloud.instances()[0]["tags"]["reconciler.dev/cluster"] == await world.uid("v1/Namespace", "kube-system")

    world.proxy.requests.clear()
    cloud.proxy.requests.clear()
    async with cloud.operator({"cluster_id": ""}):
        await world.settle()
    assert (world.writes(), cloud.proxy.writes) == ([], [])
    assert not [request for request in world.proxy.requests if request.status == 403]


async def test_launches_fall_back_to_zones_that_have_capacity(world, cloud):
    cloud.configure(instance_capacity={"us-east-1a/*": 0, "us-east-1b/*": 1})
    async with cloud.operator():
        await world.create(**spec(6, zones=3))
        assert condition(await world.ready(), "Degraded")["status"] == "False"
    assert Counter(each["zone"] for each in cloud.instances()) == {"us-east-1b": 1, "us-east-1c": 5}


async def test_a_changed_setting_or_user_data_rolls_the_pool_within_its_surge(world, cloud):
    cloud.configure(shutting_down_seconds=0, pending_seconds=0, read_lag=0.3)
    await world.apply(secret("bootstrap", value="one"))
    async with cloud.operator():
        await world.create(**spec(2), userDataSecretRef={"name": "bootstrap"})
        await world.ready()
        await world.edit(**aws(instanceType="m5.large"))
        await world.ready()
        assert [each["type"] for each in cloud.live_instances()] == ["m5.large"] * 2
        await world.apply(secret("bootstrap", value="two"))
        await eventually(lambda: len(cloud.instances()) == 6)
        await cloud.reaches(2)
        await world.ready()
    assert (len(cloud.instances()), most_at_once(cloud.instances())) == (6, 3)


async def test_a_new_subnet_replaces_nothing_and_a_removed_one_only_its_own(world, cloud):
    async with cloud.operator():
        await world.create(**spec(2, zones=2))
        await world.ready()
        await world.edit(**spec(2, zones=3))
        await world.ready()
        assert len(cloud.instances()) == 2
        await world.edit(**aws(subnets=[{"id": id} for id in SUBNETS[1:]]))
        await world.ready()
    assert ([each["zone"] for each in cloud.live_instances()], len(cloud.instances())) == (ZONES[1:], 3)


async def test_on_delete_waits_for_someone_to_terminate_an_instance(world, cloud):
    async with cloud.operator():
        await world.create(**spec(2), management={"replace": {"strategy": "OnDelete"}})
        await world.ready()
        await world.edit(**aws(instanceType="m5.large"))
        assert (await world.ready())["status"]["updatedReplicas"] == 0
        cloud.set_instance_state(cloud.instances()[0]["id"], "terminated", reason="Client.UserInitiatedShutdown")
        await world.exists(world.owner_kind, "w", lambda owner: owner["status"]["updatedReplicas"] == 1)
    assert len(cloud.instances()) == 3


async def test_tags_change_in_place_and_other_peoples_stay(world, cloud):
    async with cloud.operator():
        await world.create(**spec(1, hostPlacement=DYNAMIC, resourceTags=tag_list(team="a", old="x")))
        await world.ready()
        ids = [cloud.instances()[0]["id"], cloud.hosts()[0]["id"]]
        async with Ec2.connect() as ec2:
            await ec2.tag(ids, {"backup": "nightly"})
        cloud.configure(read_lag=1)
        await world.edit(**aws(resourceTags=tag_list(team="b", new="")))
        await world.ready()
    [instance], [host] = cloud.instances(), cloud.hosts()
    for tags in (instance["tags"], host["tags"]):
        plain = {key: value for key, value in tags.items() if not key.startswith("reconciler.dev/")}
        assert plain == {"Name": "w", "team": "b", "new": "", "backup": "nightly"}
    assert (len(cloud.calls("DeleteTags")), len(cloud.calls("CreateTags"))) == (1, 2)


async def test_a_stopped_instance_is_reported_and_replaced_only_with_auto_repair(world, cloud):
    async with cloud.operator():
        await world.create(**spec(1))
        await world.ready()
        stopped = cloud.instances()[0]["id"]
        cloud.set_instance_state(stopped, "stopped")
        await world.reports("InstancesUnhealthy", f"instance {stopped} is stopped", type="Degraded")
        await world.settle()
        assert len(cloud.instances()) == 1

        await world.edit(management={"autoRepair": True})
        assert condition(await world.ready(), "Degraded")["status"] == "False"
    assert [each["state"] for each in cloud.instances()] == ["terminated", "running"]


async def test_a_paused_pool_changes_nothing_and_can_still_be_deleted(world, cloud):
    async with cloud.operator():
        await world.create(**spec(1))
        await world.ready()
        await world.edit(replicas=3, pausedUntil="true")
        await world.reports("Paused")
        await world.settle()
        assert cloud.counts() == (1, 0)
        await world.remove()
        await world.removed()
    assert cloud.counts() == (0, 0)


async def test_one_instance_that_cannot_be_terminated_does_not_keep_the_others(world, cloud):
    async with cloud.operator():
        await world.create(**spec(3))
        await world.ready()
        protected = cloud.instances()[1]["id"]
        refusal = Respond(400, "OperationNotPermitted", "protected")
        cloud.proxy.inject(lambda r: r.verb == "TerminateInstances" and protected in r.query.values(), refusal)
        await world.remove()
        await world.reports("ReconciliationError", f"cannot terminate Instances {protected}")
        await cloud.reaches(1)


async def test_without_a_region_no_aws_call_is_made_and_the_pool_says_why(world, cloud, monkeypatch):
    for name in ("AWS_REGION", "AWS_DEFAULT_REGION"):
        monkeypatch.delenv(name)
    world.process("-m", "controllers.main")
    await world.create(**spec(1))
    owner = await world.reports("ReconciliationError", "no AWS region is configured")
    assert "finalizers" not in owner["metadata"]

    blueprint = {"apiVersion": "reconciler.dev/v1alpha1", "kind": "Blueprint", "metadata": {"name": world.namespace}}
    await world.client.create(blueprint | {"spec": {"components": []}})
    world.owner_kind = "reconciler.dev/v1alpha1/ControlPlane"
    await world.create(blueprint=world.namespace)
    await world.ready()
    assert cloud.proxy.requests == []
