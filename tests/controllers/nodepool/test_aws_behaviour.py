"""Accounts, AMIs and credentials as AWS's documentation describes them, under the printed policy."""

import pytest
from botocore.exceptions import ClientError

from adapters.aws.ec2.client import _as_ec2_error
from tests.controllers.invoking import invoke_shipped
from tests.controllers.nodepool.commands import enforce, ids
from tests.controllers.nodepool.pools import CLUSTER, DYNAMIC, ZONES, aws, spec, supplied

FLAGS = ("--dynamic-hosts", f"--cluster-id={CLUSTER}")


async def test_a_licensed_ami_launches_with_tags_in_the_metadata_by_default_and_its_volumes_do_not_outlive_it(
    world, cloud
):
    enforce(cloud, *FLAGS)
    # With this switch the printed policy denies the removal of an unknown id too, which must stop nothing.
    cloud.configure(tags_in_metadata=True, authorize_unknown_ids=True)
    ami = cloud.add_image(volumes={"/dev/sdb": False, "/dev/sdc": True}, licensed=True)
    async with cloud.operator():
        await world.create(**spec(1, ami=ami, metadataOptions={"hopLimit": 2}, hostPlacement=DYNAMIC))
        await world.ready()
    [instance] = cloud.instances()
    assert [each["delete_on_termination"] for each in instance["volumes"]] == [True] * 3
    assert instance["parameters"]["MetadataOptions"]["HttpPutResponseHopLimit"] == 2


async def test_by_default_every_volume_is_encrypted_and_the_hop_limit_is_1_whatever_the_ami_says(world, cloud):
    key = "arn:aws:kms:us-east-1:123456789012:key/11111111-2222-3333-4444-555555555555"
    enforce(cloud, *FLAGS)
    cloud.configure(default_ebs_key=key)
    ami = cloud.add_image(volumes={"/dev/sdb": False, "/dev/sdc": True}, hop_limit=2)
    data = [{"deviceName": "/dev/sdf", "size": 9}, {"deviceName": "/dev/sdg", "size": 9, "encrypted": False}]
    async with cloud.operator():
        await world.create(**spec(1, ami=ami, dataVolumes=data))
        await world.reports("LaunchesFailing", "the account's default EBS key", type="Degraded")
        enforce(cloud, *FLAGS, "--kms-key", key)
        cloud.advance_clock(60)
        await world.ready()
        [instance] = cloud.live_instances()
        await world.edit(**aws(rootVolume={"encrypted": True}, metadataOptions={"hopLimit": 1}))
        await world.ready()
    assert ids(cloud.live_instances()) == {instance["id"]}
    assert [each["device"] for each in instance["volumes"] if not each["encrypted"]] == ["/dev/sdg"]
    assert instance["parameters"]["MetadataOptions"]["HttpPutResponseHopLimit"] == 1


async def test_what_one_zone_lacks_is_looked_for_in_the_next(world, cloud):
    enforce(cloud, *FLAGS)
    cloud.fail("AllocateHosts", "UnsupportedHostConfiguration", zone=ZONES[0])
    cloud.fail("RunInstances", "VolumeTypeNotAvailableInZone", zone=ZONES[1])
    async with cloud.operator():
        await world.create(**spec(1, zones=3, hostPlacement=DYNAMIC))
        await world.ready()
    assert [each["zone"] for each in cloud.live_instances() + cloud.live_hosts()] == [ZONES[2]] * 2


async def test_a_failed_supplied_host_does_not_stop_launches_on_the_others(world, cloud):
    enforce(cloud)
    hosts = [cloud.add_host(family="c8i", state=state) for state in ("permanent-failure", "available")]
    async with cloud.operator():
        await world.create(**spec(1, hostPlacement=supplied(*hosts)))
        await world.ready()
    assert [each["host"] for each in cloud.instances()] == hosts[1:]


@pytest.mark.parametrize("action", ["ec2:TerminateInstances", "ec2:ReleaseHosts"])
async def test_nothing_is_bought_that_the_policy_would_not_let_go(world, cloud, action):
    policy = invoke_shipped("iam-policy", *FLAGS).json
    cloud.configure(
        policy=policy | {"Statement": [each for each in policy["Statement"] if action not in each["Action"]]}
    )
    async with cloud.operator():
        await world.create(**spec(1, hostPlacement=DYNAMIC))
        await world.reports("ValidationFailed", f"{action} is denied", type="ValidationSucceeded")
        assert (cloud.instances(), cloud.hosts()) == ([], [])
        cloud.configure(policy=policy)
        await world.ready()


async def test_credentials_that_arrive_after_the_start_are_used(world, cloud, monkeypatch, tmp_path):
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "credentials"))
    async with cloud.operator():
        await world.create(**spec(1))
        await world.reports("ReconciliationError", "no AWS credentials were found")
        (tmp_path / "credentials").write_text(f"[default]\naws_access_key_id={cloud.name}\naws_secret_access_key=x\n")
        await world.ready()
    assert cloud.counts() == (1, 0)


@pytest.mark.parametrize(
    ("operation", "code", "why", "expected"),
    [
        ("AssumeRoleWithWebIdentity", "AccessDenied", "sts:AssumeRoleWithWebIdentity", "check the role's trust policy"),
        ("RunInstances", "UnauthorizedOperation", "an explicit deny in a service control policy", "AWS organization"),
        ("RunInstances", "UnauthorizedOperation", "no permissions boundary allows it", "permissions boundary"),
    ],
)
def test_a_denial_that_the_operators_policy_cannot_fix_says_whose_it_is(operation, code, why, expected):
    answer = {"Error": {"Code": code, "Message": why}, "ResponseMetadata": {"HTTPStatusCode": 403}}
    message = str(_as_ec2_error("RunInstances", ClientError(answer, operation)))
    assert expected in message
    assert "allow it in" not in message
