"""The least IAM policy that lets the operator do its work."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

from adapters.aws import tags
from reconciler import Object

_READS = (
    *("CapacityReservations", "Hosts", "Images", "InstanceStatus", "InstanceTypes", "Instances"),
    *("SecurityGroups", "Subnets"),
)
_PUBLIC_PARAMETERS = "arn:*:ssm:*::parameter/aws/service/*"


def iam_policy(
    *,
    cluster_id: str = "",
    dynamic_hosts: bool = False,
    instance_roles: Sequence[str] = (),
    kms_keys: Sequence[str] = (),
    ami_parameters: Sequence[str] = (),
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
        _allow("ReadAmiParameters", ["ssm:GetParameter"], [_PUBLIC_PARAMETERS, *ami_parameters]),
        _allow("LaunchTagged", ["ec2:RunInstances"], launched, tagged("RequestTag")),
        _allow("LaunchWith", ["ec2:RunInstances"], _arns("image", "snapshot", "subnet", "security-group")),
        _allow("LaunchReserved", ["ec2:RunInstances"], _arns("capacity-reservation")),
        _allow("LaunchLicensed", ["ec2:RunInstances"], ["arn:*:license-manager:*:*:license-configuration:*"]),
        _allow("TagOnCreate", ["ec2:CreateTags"], launched + hosts, {"StringEquals": {"ec2:CreateAction": creating}}),
        _allow("RetagOurs", ["ec2:CreateTags", "ec2:DeleteTags"], launched + hosts, tagged("ResourceTag")),
        _allow("TerminateOurs", ["ec2:TerminateInstances"], _arns("instance"), tagged("ResourceTag")),
    ]
    if dynamic_hosts:
        statements.append(_allow("AllocateTagged", ["ec2:AllocateHosts"], hosts, tagged("RequestTag")))
        statements.append(_allow("ReleaseOurs", ["ec2:ReleaseHosts"], hosts, tagged("ResourceTag")))
    if instance_roles:
        to_ec2 = {"StringEquals": {"iam:PassedToService": _ec2_principals(instance_roles)}}
        statements.append(_allow("PassInstanceRoles", ["iam:PassRole"], list(instance_roles), to_ec2))
    if kms_keys:
        uses = [f"kms:{each}" for each in ("Decrypt", "DescribeKey", "GenerateDataKeyWithoutPlaintext", "ReEncrypt*")]
        by_ec2, for_aws = {"StringLike": {"kms:ViaService": "ec2.*"}}, {"Bool": {"kms:GrantIsForAWSResource": "true"}}
        statements.append(_allow("EncryptVolumes", uses, list(kms_keys), by_ec2))
        statements.append(_allow("GrantToEc2", ["kms:CreateGrant"], list(kms_keys), by_ec2 | for_aws))
    return {"Version": "2012-10-17", "Statement": statements}


def _ec2_principals(roles: Sequence[str]) -> list[str]:
    """EC2's name in the partition of each role. In China some calls go by the usual name even so."""
    from botocore.loaders import create_loader

    patterns = {role.split(":")[1] for role in roles}
    partitions = create_loader().load_data("partitions")["partitions"]
    used = (each for each in partitions if any(fnmatchcase(each["id"], pattern) for pattern in patterns))
    return sorted({"ec2.amazonaws.com", *(f"ec2.{each['outputs']['dnsSuffix']}" for each in used)})


def assuming(roles: Sequence[str]) -> Object:
    """The statement that lets the operator reach the accounts of these roles."""
    return _allow("AssumeAccountRoles", ["sts:AssumeRole"], list(roles))


def _arns(*kinds: str) -> list[str]:
    return [f"arn:*:ec2:*:*:{kind}/*" for kind in kinds]


def _allow(name: str, actions: list[str], resources: list[str], condition: Object | None = None) -> Object:
    statement = {"Sid": name, "Effect": "Allow", "Action": actions, "Resource": resources}
    return statement | ({"Condition": condition} if condition else {})
