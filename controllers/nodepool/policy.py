"""`iam-policy`."""

import json
from typing import Annotated

import typer

from adapters.aws.ec2.policy import iam_policy
from controllers.nodepool.flags import checked_cluster_id


def print_iam_policy(
    cluster_id: Annotated[
        str | None,
        typer.Option(callback=checked_cluster_id, help="Allow only this cluster's machines, not any cluster's."),
    ] = None,
    dynamic_hosts: Annotated[
        bool, typer.Option("--dynamic-hosts", help="Allow allocating and releasing Dedicated Hosts.")
    ] = False,
    instance_role: Annotated[
        list[str] | None,
        typer.Option(metavar="ARN", help="The role of an instance profile that pools may use. Repeat it for more."),
    ] = None,
    kms_key: Annotated[
        list[str] | None,
        typer.Option(metavar="ARN", help="A KMS key that volumes or AMIs are encrypted with. Repeat it for more."),
    ] = None,
) -> None:
    """Print the least IAM policy for the operator and for `destroy aws`.

    Example: iam-policy --dynamic-hosts --instance-role arn:aws:iam::123456789012:role/workers
    """
    for role in instance_role or ():
        if not role.startswith("arn:") or ":role/" not in role:
            raise typer.BadParameter(f"{role!r} is not the ARN of a role", param_hint="--instance-role")
    for key in kms_key or ():
        # IAM does not match a key by its alias.
        if not key.startswith("arn:") or ":key/" not in key:
            raise typer.BadParameter(f"{key!r} is not the ARN of a key, which has :key/ in it", param_hint="--kms-key")
    if "${" in (cluster_id or ""):
        raise typer.BadParameter("IAM would read ${ as a policy variable", param_hint="--cluster-id")
    policy = iam_policy(
        cluster_id=cluster_id or "",
        dynamic_hosts=dynamic_hosts,
        instance_roles=instance_role or (),
        kms_keys=kms_key or (),
    )
    typer.echo(json.dumps(policy, indent=2))
