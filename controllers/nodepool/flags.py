"""The AWS flags of `run` and `install`, and those that the AWS commands share."""

import re
from ipaddress import ip_network
from typing import Annotated

import typer

from adapters.aws import tags
from adapters.aws.ec2.roles import ROLE_ARN
from adapters.aws.pool.settings import AwsSettings
from controllers.nodepool.account_api import REGION
from controllers.nodepool.controller import ec2
from reconciler import InstallOptions, duration_option

_ROLE_ANNOTATION = "eks.amazonaws.com/role-arn"

Region = Annotated[str, typer.Option("--aws-region", help="The region. Default: $AWS_REGION, then the AWS profile's.")]


def checked_cluster_id(value: str | None) -> str | None:
    # An empty id is most often a shell variable that was not set.
    if value is not None and not 0 < len(value.strip()) == len(value) <= tags.MAX_VALUE_LENGTH:
        raise typer.BadParameter(f"give 1 to {tags.MAX_VALUE_LENGTH} characters, with no space at either end")
    return value


def _checked_addresses(values: list[str] | None) -> list[str] | None:
    for value in values or ():
        try:
            ip_network(value)
        except ValueError:
            raise typer.BadParameter(f"{value!r} is not an IP address, or a range such as 127.0.0.0/8") from None
    return values


_ClusterId = Annotated[
    str | None,
    typer.Option(
        callback=checked_cluster_id,
        help="The id in the tags of this cluster's machines. Default: the UID of kube-system.",
    ),
]
_MaxInstances = Annotated[
    int | None, typer.Option(min=0, help="The most instances in each AWS account and region. Default: no limit.")
]
_MaxHosts = Annotated[
    int | None,
    typer.Option(min=0, help="The most Dedicated Hosts to allocate in each account and region. Default: no limit."),
]
_AllowedAddresses = Annotated[
    list[str] | None,
    typer.Option(
        metavar="CIDR",
        callback=_checked_addresses,
        help="Let NodePools' kubeconfigs lead here, even if it is loopback or plain HTTP. Repeat it for more.",
    ),
]


def run_flags(
    aws_region: Region = "",
    cluster_id: _ClusterId = None,
    aws_poll_interval: Annotated[
        float, duration_option("How often EC2 is read while every pool is at rest.")
    ] = AwsSettings.poll_interval,
    sweep_orphans: Annotated[
        bool, typer.Option("--sweep-orphans", help="Delete machines whose NodePool is gone, instead of reporting them.")
    ] = False,
    orphan_grace_period: Annotated[
        float, duration_option("How long a NodePool must be gone before its machines are swept.")
    ] = AwsSettings.orphan_grace_period,
    max_instances: _MaxInstances = None,
    max_hosts: _MaxHosts = None,
    allow_kubeconfig_address: _AllowedAddresses = None,
) -> None:
    ec2.settings = AwsSettings(
        region=aws_region,
        cluster_id=cluster_id or "",
        poll_interval=aws_poll_interval,
        sweep_orphans=sweep_orphans,
        orphan_grace_period=orphan_grace_period,
        max_instances=max_instances,
        max_hosts=max_hosts,
        allowed_addresses=allow_kubeconfig_address or (),
    )


def install_flags(
    aws_region: Annotated[
        str | None, typer.Option(help="The region of NodePools. Default: the Pod's $AWS_REGION, if it has one.")
    ] = None,
    aws_role_arn: Annotated[
        str | None, typer.Option(help="The IAM role that the service account assumes by web identity (IRSA).")
    ] = None,
    cluster_id: _ClusterId = None,
    max_instances: _MaxInstances = None,
    max_hosts: _MaxHosts = None,
    allow_kubeconfig_address: _AllowedAddresses = None,
) -> InstallOptions:
    if aws_region is not None and not re.fullmatch(REGION, aws_region):
        raise typer.BadParameter(f"{aws_region!r} is not a region such as us-east-1", param_hint="'--aws-region'")
    if aws_role_arn is not None and not re.fullmatch(ROLE_ARN, aws_role_arn):
        raise typer.BadParameter(
            f"{aws_role_arn!r} is not a role such as arn:aws:iam::123456789012:role/reconciler",
            param_hint="'--aws-role-arn'",
        )
    flags = {"--aws-region": aws_region, "--cluster-id": cluster_id}
    limits = {"--max-instances": max_instances, "--max-hosts": max_hosts}
    return InstallOptions(
        args=[
            *(f"{flag}={value}" for flag, value in {**flags, **limits}.items() if value is not None),
            *(f"--allow-kubeconfig-address={each}" for each in allow_kubeconfig_address or ()),
        ],
        service_account_annotations={_ROLE_ANNOTATION: aws_role_arn} if aws_role_arn else {},
        setting_names={"--aws-role-arn": _ROLE_ANNOTATION},
        sticky_flags=list(flags),
    )
