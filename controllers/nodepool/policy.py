"""`iam-policy`."""

import json
from pathlib import Path
from typing import Annotated

import anyio
import typer

from adapters.aws.ec2.policy import assuming, iam_policy
from adapters.aws.pool.ownership import default_cluster_id
from controllers.nodepool.flags import checked_cluster_id
from reconciler import Client, KubeError, ReconcileError

_OPERATOR = "reconciler"


def print_iam_policy(
    cluster_id: Annotated[
        str | None,
        typer.Option(
            callback=checked_cluster_id,
            help="The cluster whose machines are allowed. Default: the current cluster's id.",
        ),
    ] = None,
    any_cluster: Annotated[
        bool, typer.Option("--any-cluster", help="Allow every cluster's machines, for a role that clusters share.")
    ] = False,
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
    ami_parameter: Annotated[
        list[str] | None,
        typer.Option(metavar="ARN", help="An SSM parameter of your own for amiParameter, or a pattern. Repeatable."),
    ] = None,
    assume_role: Annotated[
        list[str] | None,
        typer.Option(metavar="ARN", help="The roleARN of an AWSAccount, which may have a *. Repeat it for more."),
    ] = None,
    own_machines: Annotated[
        bool, typer.Option(help="Whether pools may launch in this policy's own account, and not only assume roles.")
    ] = True,
    kubeconfig: Annotated[Path | None, typer.Option(help="Kubeconfig file. Default: $KUBECONFIG.")] = None,
    context: Annotated[str | None, typer.Option(help="Context in the kubeconfig.")] = None,
) -> None:
    """Print the smallest IAM policy for the operator, for the role of an AWSAccount, and for `destroy aws`.

    Example: iam-policy --cluster-id prod --instance-role arn:aws:iam::123456789012:role/workers
    """
    for flag, roles in (("--instance-role", instance_role), ("--assume-role", assume_role)):
        for role in roles or ():
            if not role.startswith("arn:") or ":role/" not in role:
                raise typer.BadParameter(f"{role!r} is not the ARN of a role", param_hint=flag)
    if not own_machines and (not assume_role or dynamic_hosts or instance_role or kms_key or ami_parameter):
        advice = "give it with --assume-role, and put the flags about machines in the policy of that role"
        raise typer.BadParameter(advice, param_hint="--no-own-machines")
    for key in kms_key or ():
        # IAM does not match a key by its alias.
        if not key.startswith("arn:") or ":key/" not in key:
            raise typer.BadParameter(f"{key!r} is not the ARN of a key, which has :key/ in it", param_hint="--kms-key")
    for parameter in ami_parameter or ():
        if not parameter.startswith("arn:") or ":parameter/" not in parameter:
            example = "arn:aws:ssm:us-east-1:123456789012:parameter/images/*"
            raise typer.BadParameter(f"{parameter!r} is not an ARN such as {example}", param_hint="--ami-parameter")
    if any_cluster and cluster_id:
        raise typer.BadParameter("give this or --cluster-id, not both", param_hint="--any-cluster")
    if not any_cluster and not cluster_id:
        cluster_id = anyio.run(_current_cluster_id, kubeconfig, context)
        typer.echo(f"This policy is for the cluster id {cluster_id}.", err=True)
    if "${" in (cluster_id or ""):
        raise typer.BadParameter("IAM would read ${ as a policy variable", param_hint="--cluster-id")
    policy = iam_policy(
        cluster_id=cluster_id or "",
        dynamic_hosts=dynamic_hosts,
        instance_roles=instance_role or (),
        kms_keys=kms_key or (),
        ami_parameters=ami_parameter or (),
    )
    # The operator polls its own account whether or not it may launch there.
    statements = [each for each in policy["Statement"] if own_machines or each["Sid"] == "Read"]
    policy["Statement"] = [*statements, *([assuming(assume_role)] if assume_role else [])]
    typer.echo(json.dumps(policy, indent=2))


async def _current_cluster_id(kubeconfig: Path | None, context: str | None) -> str:
    try:
        async with Client.connect(kubeconfig, context) as client:
            return await _installed_cluster_id(client) or await default_cluster_id(client)
    except KubeError as error:
        advice = "pass --cluster-id, or --any-cluster for a policy that can terminate every cluster's machines"
        raise ReconcileError(f"the cluster id cannot be read ({error}); {advice}") from None


async def _installed_cluster_id(client: Client) -> str:
    """The operator is found by its ClusterRoleBinding, since any tenant could make a Deployment of its name."""
    binding = await client.get("rbac.authorization.k8s.io/v1/ClusterRoleBinding", _OPERATOR) or {}
    for subject in binding.get("subjects") or ():
        if subject["kind"] == "ServiceAccount" and (
            deployment := await client.get("apps/v1/Deployment", _OPERATOR, subject["namespace"])
        ):
            arguments = deployment["spec"]["template"]["spec"]["containers"][0].get("args", [])
            for argument, following in zip(arguments, [*arguments[1:], ""], strict=False):
                flag, equals, value = argument.partition("=")
                if flag == "--cluster-id":
                    # In a container's arguments, $$ stands for $.
                    return str(value if equals else following).replace("$$", "$")
    return ""
