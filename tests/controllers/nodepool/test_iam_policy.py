"""The simulator enforces exactly what `reconciler iam-policy` prints."""

import anyio
import pytest

from adapters.aws import tags
from adapters.aws.ec2.client import Ec2
from adapters.aws.ec2.errors import Ec2Error
from adapters.aws.ec2.policy import iam_policy
from adapters.aws.planning import requests
from adapters.aws.spec import AwsPlatform
from adapters.aws.state import Pool
from tests.controllers.invoking import invoke_shipped
from tests.controllers.nodepool.commands import enforce, leave_behind, owner_tags
from tests.controllers.nodepool.pools import AMI, CLUSTER, DYNAMIC, GROUP, TWO_TO_A_HOST, ZONES, aws, spec, supplied
from tests.fixtures.widgets import manifest, workload

BINDING = "rbac.authorization.k8s.io/v1/ClusterRoleBinding"
ROLE = "arn:aws:iam::123456789012:role/workers"
EVERYTHING = ("--dynamic-hosts", f"--instance-role={ROLE}", f"--cluster-id={CLUSTER}")


def needed(calls):
    """The actions without which one of these calls would have been denied."""
    passes_a_role = any("IamInstanceProfile.Name" in call["parameters"] for call in calls)
    actions = {call["action"] for call in calls}
    return {f"{'ssm' if each == 'GetParameter' else 'ec2'}:{each}" for each in actions} | (
        {"iam:PassRole"} if passes_a_role else set()
    )


@pytest.mark.parametrize(
    ("flags", "features"),
    [(EVERYTHING, {"hostPlacement": DYNAMIC, "instanceProfile": "workers"}), ((), {})],
    ids=["every feature", "no feature"],
)
async def test_the_whole_lifecycle_needs_every_action_of_the_policy_and_no_other(world, cloud, flags, features):
    allowed = enforce(cloud, *flags)
    fields = {"securityGroups": [{"id": GROUP}], "rootVolume": {"size": 20, "encrypted": True}, **features}
    changes = [
        {"replicas": 3, "management": {"autoRepair": True}},
        {"replicas": 1} | aws(resourceTags=[{"key": "kept", "value": "2"}]),
        aws(cpuOptions={"nestedVirtualization": "enabled"}),
    ]
    async with cloud.operator():
        await world.create(**spec(1, resourceTags=[{"key": k, "value": "1"} for k in ("kept", "dropped")], **fields))
        await world.ready()
        for change in changes:
            await world.edit(**change)
            await world.ready()
        await world.remove()
        await world.removed()
        assert cloud.counts() == (0, 0)
        cloud.put_parameter("/aws/service/image", AMI)
        reservation = {"id": cloud.add_reservation(TWO_TO_A_HOST, 1)}
        await world.create(**spec(1, **fields))
        await world.create("r", **spec(1, ami=None, amiParameter="/aws/service/image", capacityReservation=reservation))
        await world.ready()
        await world.ready("r")
    # In a thread, because the fault proxy runs on this event loop.
    ending = await anyio.to_thread.run_sync(invoke_shipped, "destroy", "aws", f"--cluster-id={CLUSTER}", "--yes")
    assert (ending.code, cloud.counts()) == (0, (0, 0))
    assert [call for call in cloud.calls() if call["error"] == "UnauthorizedOperation"] == []
    assert needed(cloud.calls()) == allowed


async def test_supplied_hosts_need_no_feature(world, cloud):
    enforce(cloud)
    async with cloud.operator():
        await world.create(**spec(1, hostPlacement=supplied(cloud.add_host(TWO_TO_A_HOST))))
        await world.ready()
    assert cloud.counts() == (1, 1)


@pytest.mark.parametrize(
    ("flags", "foreign"),
    [(EVERYTHING, owner_tags(cluster="other")), (EVERYTHING, {}), (("--dynamic-hosts", "--any-cluster"), {})],
    ids=["another cluster's", "untagged", "untagged, with no cluster id"],
)
async def test_it_cannot_make_touch_or_claim_machines_that_are_not_ours(cloud, flags, foreign):
    host, [instance] = cloud.add_host(TWO_TO_A_HOST, tags=foreign), await leave_behind(foreign)
    enforce(cloud, *flags)
    pool = Pool(name="w", replicas=1, aws=AwsPlatform.model_validate(spec(1)["platform"]["aws"]))
    async with Ec2.connect() as ec2:
        for action, attempt in [
            ("RunInstances", lambda: leave_behind(foreign, size=2)),
            ("AllocateHosts", lambda: ec2.allocate(requests.allocate_request(pool, foreign, ZONES[0]), "token")),
            ("TerminateInstances", lambda: ec2.terminate([instance])),
            ("ReleaseHosts", lambda: ec2.release(host)),
            ("CreateTags", lambda: ec2.tag([instance], owner_tags())),
            ("CreateTags", lambda: ec2.tag([host], owner_tags())),
            ("DeleteTags", lambda: ec2.untag([instance], [tags.CLUSTER])),
        ]:
            with pytest.raises(Ec2Error, match=f"ec2:{action} is denied"):
                await attempt()


async def test_only_the_named_roles_can_be_passed(world, cloud):
    enforce(cloud, *EVERYTHING)
    cloud.add_instance_profile("admin")
    async with cloud.operator():
        await world.create(**spec(1, instanceProfile="admin"))
        await world.reports("ValidationFailed", "iam:PassRole is denied", type="ValidationSucceeded")
    assert cloud.counts() == (0, 0)


async def test_a_role_can_be_passed_in_china(world, cloud, monkeypatch):
    china = cloud.other(region="cn-north-1")
    monkeypatch.setenv("AWS_REGION", china.region)
    key = "arn:aws-cn:kms:cn-north-1:123456789012:key/0123456789abcdef0123456789abcdef"
    enforce(china, f"--instance-role={ROLE.replace(':aws:', ':aws-cn:')}", f"--kms-key={key}")
    async with cloud.operator():
        await world.create(**spec(1, instanceProfile="workers", rootVolume={"kmsKey": key}))
        await world.ready()
    assert len(china.instances()) == 1


@pytest.mark.parametrize(("partition", "others"), [("aws", []), ("aws-us-gov", []), ("aws-iso", ["ec2.c2s.ic.gov"])])
def test_a_role_is_passed_only_to_the_ec2_of_its_partition(partition, others):
    statement = iam_policy(instance_roles=[ROLE.replace(":aws:", f":{partition}:")])["Statement"][-1]
    assert statement["Condition"] == {"StringEquals": {"iam:PassedToService": ["ec2.amazonaws.com", *others]}}


async def test_with_no_flag_the_policy_is_for_the_current_cluster_alone(world):
    async def allowed_ids():
        ending = await anyio.to_thread.run_sync(invoke_shipped, "iam-policy", "--kubeconfig", world.cluster.kubeconfig)
        changing = (each for each in ending.json["Statement"] if each["Sid"].endswith(("Ours", "Tagged")))
        return {id for each in changing for id in each["Condition"]["StringEquals"].values()}

    deployment = workload("reconciler")
    deployment["spec"]["replicas"] = 0
    deployment["spec"]["template"]["spec"]["containers"][0]["args"] = ["run", "--cluster-id=prod"]
    await world.apply(deployment)
    assert await allowed_ids() == {await world.uid("v1/Namespace", "kube-system")}

    subjects = [{"kind": "ServiceAccount", "name": "reconciler", "namespace": world.namespace}]
    role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "none"}
    await world.client.create(manifest(BINDING, "reconciler", subjects=subjects, roleRef=role))
    try:
        assert await allowed_ids() == {"prod"}
    finally:
        await world.client.delete(BINDING, "reconciler")


def test_with_no_cluster_to_ask_no_policy_is_printed():
    ending = invoke_shipped("iam-policy")
    assert (ending.code, ending.out) == (1, "")
    assert "pass --cluster-id, or --any-cluster" in ending.error


@pytest.mark.parametrize(
    ("flag", "value"),
    [("--instance-role", "workers"), ("--ami-parameter", "/images/a"), ("--cluster-id", "${aws:userid}")],
)
def test_a_value_that_iam_would_misread_is_refused(flag, value):
    ending = invoke_shipped("iam-policy", flag, value)
    assert ending.code == 2
    assert flag in ending.error
