"""`create nodepool aws`."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal

import anyio
import typer
from pydantic import ValidationError

from adapters.aws.ec2.client import Ec2, NotConfigured
from adapters.aws.ec2.errors import Ec2Error
from adapters.aws.ec2.lookups import describe_type, offline_type_errors, type_errors
from adapters.aws.spec import PATH
from controllers.nodepool.api import NodePool, NodePoolSpec
from controllers.nodepool.flags import Region
from reconciler import Client, Object, ReconcileError, to_yaml

_DEFAULT_TYPES = {"amd64": "m5.large", "arm64": "m6g.large"}
_FLAGS = {
    "replicas": "--replicas",
    "instanceType": "--instance-type",
    "ami": "--ami",
    "amiParameter": "--ami-parameter",
    "account": "--account",
    "capacityReservation": "--capacity-reservation",
    "subnets": "--subnet-id",
    "securityGroups": "--securitygroup-id",
    "instanceProfile": "--instance-profile",
    "size": "--root-volume-size",
    "kmsKey": "--root-volume-kms-key",
    "hostPlacement": "--dedicated-host",
    "userDataSecretRef": "--user-data-secret",
    "kubeconfigSecretRef": "--kubeconfig-secret",
    "nodeRegistration": "--node-registration-timeout",
    "nodeLabels": "--node-label",
    "taints": "--taint",
}
_ID_PREFIXES = {
    "--ami": "ami",
    "--subnet-id": "subnet",
    "--securitygroup-id": "sg",
    "--dedicated-host": "h",
    "--capacity-reservation": "cr",
}
_FORMATS = {
    "--instance-type": "a family and a size, such as m5.large",
    "--ami-parameter": "an SSM parameter's name or ARN",
    "--account": "an AWSAccount's name",
    "--root-volume-kms-key": "a key's id or ARN, or alias/NAME",
    "--node-registration-timeout": "a duration, such as 15m",
    "--node-label": "KEY=VALUE, with a value of up to 63 letters, digits, dashes, dots and underscores",
    "--taint": "KEY=VALUE:EFFECT or KEY:EFFECT, such as dedicated=gpu:NoSchedule",
    **dict.fromkeys(("--user-data-secret", "--kubeconfig-secret"), "a Secret's name, or NAME:KEY"),
    **{flag: f"{prefix}- and 8 or 17 hex digits" for flag, prefix in _ID_PREFIXES.items()},
}
_LABEL = "[a-z0-9]([a-z0-9-]*[a-z0-9])?"
# The owner tag must fit the kind, the longest namespace and a name of this length.
_MAX_NAME = 160


def create_node_pool(
    *,
    name: Annotated[str, typer.Option(help="The NodePool's name.")],
    namespace: Annotated[str, typer.Option(help="The NodePool's namespace.")] = "default",
    replicas: Annotated[int, typer.Option(help="How many instances.")] = 1,
    arch: Annotated[Literal["amd64", "arm64"], typer.Option(help="The instances' architecture.")] = "amd64",
    instance_type: Annotated[
        str | None, typer.Option(help="The EC2 instance type. Default: m5.large, or m6g.large for arm64.")
    ] = None,
    account: Annotated[str | None, typer.Option(help="An AWSAccount. Default: the operator's own account.")] = None,
    ami: Annotated[str | None, typer.Option(help="The image's id. Give this or --ami-parameter.")] = None,
    ami_parameter: Annotated[
        str | None, typer.Option(metavar="NAME", help="An SSM parameter that holds the image's id.")
    ] = None,
    follow_ami_parameter: Annotated[
        bool, typer.Option("--follow-ami-parameter", help="Roll to each new value of the parameter.")
    ] = False,
    subnet_id: Annotated[list[str], typer.Option(help="A subnet. Repeat it for more.")],
    securitygroup_id: Annotated[list[str] | None, typer.Option(help="A security group. Repeat it for more.")] = None,
    instance_profile: Annotated[str | None, typer.Option(help="An IAM instance profile's name or ARN.")] = None,
    root_volume_size: Annotated[
        int | None, typer.Option(help="The size in GiB, at least 8. Default: the AMI's.")
    ] = None,
    root_volume_type: Annotated[
        Literal["gp2", "gp3"] | None, typer.Option(help="The EBS volume type. Default: the AMI's.")
    ] = None,
    root_volume_kms_key: Annotated[str | None, typer.Option(help="Encrypt the root volume with this key.")] = None,
    nested_virtualization: Annotated[
        Literal["enabled", "disabled"] | None, typer.Option(help="Whether the instances may run hypervisors.")
    ] = None,
    dedicated_host: Annotated[
        list[str] | None, typer.Option(help="A Dedicated Host of yours. Repeat it for more.")
    ] = None,
    dynamic_hosts: Annotated[
        bool, typer.Option("--dynamic-hosts", help="Allocate and release Dedicated Hosts as needed.")
    ] = False,
    tenancy: Annotated[
        Literal["default", "dedicated"] | None,
        typer.Option(help="With dedicated, no other account shares the hardware."),
    ] = None,
    capacity_reservation: Annotated[
        str | None, typer.Option(metavar="ID", help="Launch only into this capacity reservation.")
    ] = None,
    user_data_secret: Annotated[
        str | None, typer.Option(metavar="NAME[:KEY]", help="The Secret with the user data. The default key is value.")
    ] = None,
    replace_on_change: Annotated[
        bool, typer.Option(help="Whether a change to the user data replaces the instances.")
    ] = True,
    node_registration_timeout: Annotated[
        str | None, typer.Option(metavar="DURATION", help="Count an instance as ready only once it is a Ready Node.")
    ] = None,
    kubeconfig_secret: Annotated[
        str | None,
        typer.Option(metavar="NAME[:KEY]", help="A kubeconfig's Secret, if the instances join another cluster."),
    ] = None,
    node_label: Annotated[
        list[str] | None, typer.Option(metavar="KEY=VALUE", help="A label for the Nodes. Repeat it for more.")
    ] = None,
    taint: Annotated[
        list[str] | None, typer.Option(metavar="KEY[=VALUE]:EFFECT", help="A taint for the Nodes. Repeat it for more.")
    ] = None,
    auto_repair: Annotated[bool, typer.Option("--auto-repair", help="Replace unhealthy instances.")] = False,
    render: Annotated[bool, typer.Option("--render", help="Print the NodePool. Needs no cluster and no AWS.")] = False,
    aws_region: Region = "",
    kubeconfig: Annotated[Path | None, typer.Option(help="Kubeconfig file. Default: $KUBECONFIG.")] = None,
    context: Annotated[str | None, typer.Option(help="Context in the kubeconfig.")] = None,
) -> None:
    """Create a NodePool of EC2 instances.

    Example: create nodepool aws --name virt --ami ami-0123456789abcdef0 --subnet-id subnet-0123456789abcdef0 --render
    """
    if len(name) > _MAX_NAME or not re.fullmatch(rf"{_LABEL}(\.{_LABEL})*", name):
        raise ReconcileError(f"--name {name!r}: give up to {_MAX_NAME} lower-case letters, digits, dashes and dots")
    if len(namespace) > 63 or not re.fullmatch(_LABEL, namespace):
        raise ReconcileError(f"--namespace {namespace!r}: give up to 63 lower-case letters, digits and dashes")
    if dedicated_host and dynamic_hosts:
        raise ReconcileError("--dedicated-host supplies hosts and --dynamic-hosts allocates them; choose one")
    if (ami is None) == (ami_parameter is None):
        raise ReconcileError("give either --ami or --ami-parameter")
    if follow_ami_parameter and ami_parameter is None:
        raise ReconcileError("--follow-ami-parameter needs --ami-parameter")
    if (dedicated_host or dynamic_hosts) and (tenancy or capacity_reservation is not None):
        flag = "--tenancy" if tenancy else "--capacity-reservation"
        raise ReconcileError(f"{flag} cannot go with Dedicated Hosts; drop it, or --dedicated-host and --dynamic-hosts")
    if not replace_on_change and user_data_secret is None:
        raise ReconcileError("--no-replace-on-change is about the user data; give --user-data-secret too")
    placement = {
        "affinity": "DedicatedHost",
        "allocationStrategy": "Dynamic" if dynamic_hosts else "UserProvided",
        "dedicatedHost": _ids(dedicated_host),
    }
    aws = {
        "account": account,
        "instanceType": _DEFAULT_TYPES[arch] if instance_type is None else instance_type,
        "ami": ami,
        "amiParameter": ami_parameter,
        "followAmiParameter": follow_ami_parameter or None,
        "subnets": _ids(subnet_id),
        "securityGroups": _ids(securitygroup_id),
        "instanceProfile": instance_profile,
        "rootVolume": _given({"size": root_volume_size, "type": root_volume_type, "kmsKey": root_volume_kms_key}),
        "cpuOptions": _given({"nestedVirtualization": nested_virtualization}),
        "hostPlacement": _given(placement) if dedicated_host or dynamic_hosts else None,
        "tenancy": tenancy,
        "capacityReservation": _given({"id": capacity_reservation}),
    }
    user_data = _secret_key(user_data_secret)
    nodes = {
        "userDataSecretRef": user_data and user_data | ({} if replace_on_change else {"replaceOnChange": False}),
        "nodeRegistration": _given(
            {"timeout": node_registration_timeout, "kubeconfigSecretRef": _secret_key(kubeconfig_secret)}
        ),
        "nodeLabels": _labels(node_label or []) or None,
        "taints": [_taint(each) for each in taint] if taint else None,
        "management": {"autoRepair": True} if auto_repair else None,
    }
    kind = NodePool.definition.kind.name
    manifest = {
        "apiVersion": kind.api_version,
        "kind": kind.kind,
        "metadata": {"name": name, "namespace": namespace},
        "spec": {"replicas": replicas, "arch": arch, **(_given(nodes) or {}), "platform": {"aws": _given(aws)}},
    }
    spec = _parsed(manifest)
    if render:
        _refuse(offline_type_errors(spec.platform.aws))
        typer.echo(to_yaml([manifest]), nl=False)
        return

    async def create() -> None:
        _refuse(await _type_errors(spec, aws_region))
        async with Client.connect(kubeconfig, context) as client:
            await client.create(manifest)

    anyio.run(create)
    typer.echo(f"NodePool {namespace}/{name} created")


async def _type_errors(spec: NodePoolSpec, region: str) -> list[str]:
    aws = spec.platform.aws
    if aws.nested_virtualization != "enabled":
        return []
    if aws.account:
        # The credentials at hand may be for another region, so the operator's validation is left to judge.
        return []
    try:
        async with Ec2.connect(region) as ec2:
            return type_errors(aws, spec.arch, await describe_type(ec2, aws.instance_type))
    except NotConfigured:
        # Whoever creates a NodePool need not have access to AWS.
        return offline_type_errors(aws)
    except Ec2Error as error:
        return [f"{problem} (going by a built-in list, since {error})" for problem in offline_type_errors(aws)]


def _parsed(manifest: Object) -> NodePoolSpec:
    try:
        return NodePoolSpec.model_validate(manifest["spec"])
    except ValidationError as error:
        raise ReconcileError("; ".join(map(_by_flag, error.errors()))) from None


def _by_flag(error: Any) -> str:
    """A pydantic error, in terms of the flag that caused it."""
    # A rule across fields has no location, and names its field in the message.
    flag = next(flag for field, flag in _FLAGS.items() if field in (error["loc"] or error["msg"]))
    malformed = flag in _FORMATS and error["type"].startswith("string_")
    message = f"give {_FORMATS[flag]}" if malformed else error["msg"].removeprefix("Value error, ")
    return f"{flag} {error['input']!r}: {message}" if isinstance(error["input"], str | int) else f"{flag}: {message}"


def _refuse(errors: list[str]) -> None:
    if errors:
        message = "; ".join(errors).replace(f"{PATH}.instanceType", "--instance-type").replace("spec.arch", "--arch")
        raise ReconcileError(message.replace("remove hostPlacement", "drop --dedicated-host and --dynamic-hosts"))


def _secret_key(reference: str | None) -> Object | None:
    name, colon, key = (reference or "").partition(":")
    return None if reference is None else {"name": name, **({"key": key} if colon else {})}


def _labels(pairs: list[str]) -> Object:
    labels: Object = {}
    for pair in pairs:
        key, equals, value = pair.partition("=")
        if not equals or key in labels:
            raise ReconcileError(f"--node-label {pair!r}: give KEY=VALUE, once for each key")
        labels[key] = value
    return labels


def _taint(text: str) -> Object:
    pair, colon, effect = text.rpartition(":")
    if not colon:
        raise ReconcileError(f"--taint {text!r}: give {_FORMATS['--taint']}")
    key, _, value = pair.partition("=")
    return {"key": key, **({"value": value} if value else {}), "effect": effect}


def _ids(ids: list[str] | None) -> list[Object] | None:
    return [{"id": id} for id in ids] if ids else None


def _given(fields: Object) -> Object | None:
    return {name: value for name, value in fields.items() if value is not None} or None
