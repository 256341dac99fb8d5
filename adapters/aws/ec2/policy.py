"""The least IAM policy that lets the operator do its work."""

from collections.abc import Sequence

from adapters.aws import tags
from reconciler import Object

_READS = ("Hosts", "Images", "InstanceStatus", "InstanceTypes", "Instances", "SecurityGroups", "Subnets")


def iam_policy(
    *,
    cluster_id: str = "",
    dynamic_hosts: bool = False,
    instance_roles: Sequence[str] = (),
    kms_keys: Sequence[str] = (),
) -> Object:
    """The policy allows creating only what carries the cluster tag, and changing or deleting only what has it."""

    def tagged(source: str) -> Object:
        key = f"aws:{source}/{tags.CLUSTER}"
        return {"StringEquals": {key: cluster_id}} if cluster_id else {"Null": {key: "false"}}

    launched = _arns("instance", "volume", "network-interface")
    hosts = _arns("dedicated-host") if dynamic_hosts else []
    creating = ["RunInstances", *(["AllocateHosts"] if dynamic_hosts else [])]
    # Hosts are read even without dynamic hosts: only EC2 knows whether a pool had some before.
    statements = [
        _allow("Read", [f"ec2:Describe{each}" for each in _READS], ["*"]),
        _allow("LaunchTagged", ["ec2:RunInstances"], launched, tagged("RequestTag")),
        _allow("LaunchWith", ["ec2:RunInstances"], _arns("image", "snapshot", "subnet", "security-group")),
        _allow("LaunchLicensed", ["ec2:RunInstances"], ["arn:*:license-manager:*:*:license-configuration:*"]),
        _allow("TagOnCreate", ["ec2:CreateTags"], launched + hosts, {"StringEquals": {"ec2:CreateAction": creating}}),
        _allow("RetagOurs", ["ec2:CreateTags", "ec2:DeleteTags"], launched + hosts, tagged("ResourceTag")),
        _allow("TerminateOurs", ["ec2:TerminateInstances"], _arns("instance"), tagged("ResourceTag")),
    ]
    if dynamic_hosts:
        statements.append(_allow("AllocateTagged", ["ec2:AllocateHosts"], hosts, tagged("RequestTag")))
        statements.append(_allow("ReleaseOurs", ["ec2:ReleaseHosts"], hosts, tagged("ResourceTag")))
    if instance_roles:
        to_ec2 = {"StringEquals": {"iam:PassedToService": "ec2.amazonaws.com"}}
        statements.append(_allow("PassInstanceRoles", ["iam:PassRole"], list(instance_roles), to_ec2))
    if kms_keys:
        uses = [f"kms:{each}" for each in ("Decrypt", "DescribeKey", "GenerateDataKeyWithoutPlaintext", "ReEncrypt*")]
        by_ec2, for_aws = {"StringLike": {"kms:ViaService": "ec2.*"}}, {"Bool": {"kms:GrantIsForAWSResource": "true"}}
        statements.append(_allow("EncryptVolumes", uses, list(kms_keys), by_ec2))
        statements.append(_allow("GrantToEc2", ["kms:CreateGrant"], list(kms_keys), by_ec2 | for_aws))
    return {"Version": "2012-10-17", "Statement": statements}


def _arns(*kinds: str) -> list[str]:
    return [f"arn:*:ec2:*:*:{kind}/*" for kind in kinds]


def _allow(name: str, actions: list[str], resources: list[str], condition: Object | None = None) -> Object:
    statement = {"Sid": name, "Effect": "Allow", "Action": actions, "Resource": resources}
    return statement | ({"Condition": condition} if condition else {})
