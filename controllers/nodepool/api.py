"""The NodePool kind."""

import math
from collections.abc import Callable
from typing import Annotated, Literal

from pydantic import Field

from adapters.aws.spec import AwsPlatform, CelModel, cel_rules
from reconciler import Column, CustomResource, Model, PausedUntil, Status

DEFAULT_DRAIN_TIMEOUT = "10m"
_PERCENTAGE = "^(0|[1-9][0-9]?[0-9]?)%$"

Duration = Annotated[str, Field(pattern=r"^([0-9]{1,6}(\.[0-9]+)?(ms|s|m|h))+$", max_length=32)]
Amount = Annotated[int, Field(ge=0, strict=True)] | Annotated[str, Field(pattern=_PERCENTAGE)]

_LABEL_NAME = "[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_DNS_LABEL = "[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_LABEL_KEY = f"^({_DNS_LABEL}([.]{_DNS_LABEL})*/)?{_LABEL_NAME}$"
_WELL_KNOWN = "^((beta[.]|node[.])?kubernetes[.]io/(hostname|os|arch|instance-type)$|topology[.]kubernetes[.]io/)"
LabelValue = Annotated[str, Field(pattern=f"^({_LABEL_NAME})?$", max_length=63)]

_NO_TIME = "timeout must be longer than 0, or every instance would be replaced as soon as it starts"
_AN_AMOUNT = "type({0}) == string ? {0}.matches('" + _PERCENTAGE + "') : {0} >= 0"
_IS_ZERO = "(type({0}) == string ? {0} == '0%' : {0} == 0)"


def _number(amount: int | str, replicas: int, rounded: Callable[[float], int]) -> int:
    return amount if isinstance(amount, int) else rounded(replicas * int(amount[:-1]) / 100)


class RollingUpdate(CelModel):
    """The bounds of a rolling replacement."""

    model_config = cel_rules(
        {
            "maxSurge must be a number from 0 up, or a percentage": _AN_AMOUNT.format("self.maxSurge"),
            "maxUnavailable must be a number from 0 up, or a percentage": _AN_AMOUNT.format("self.maxUnavailable"),
            "maxSurge and maxUnavailable cannot both be 0": (
                f"!({_IS_ZERO.format('self.maxSurge')} && {_IS_ZERO.format('self.maxUnavailable')})"
            ),
        }
    )

    max_surge: Amount = Field(default=1, json_schema_extra={"maxLength": 4})
    """How many instances above replicas there may be. A percentage is rounded up."""
    max_unavailable: Amount = Field(default=0, json_schema_extra={"maxLength": 4})
    """How many fewer than replicas may be ready. A percentage is rounded down."""

    def bounds(self, replicas: int) -> tuple[int, int]:
        """Surge and unavailability as numbers. As for a Deployment, rounding cannot bring both to 0."""
        surge = _number(self.max_surge, replicas, math.ceil)
        unavailable = _number(self.max_unavailable, replicas, math.floor)
        return surge, unavailable if surge else max(unavailable, 1)


class Replace(Model):
    """What happens to instances when their launch settings change."""

    strategy: Literal["RollingUpdate", "OnDelete"] = "RollingUpdate"
    """With OnDelete, an instance is replaced only once something else terminates it."""
    rolling_update: RollingUpdate = Field(default_factory=RollingUpdate)
    """The bounds of a rolling replacement."""


class Management(CelModel):
    """How instances are replaced."""

    model_config = cel_rules(
        {
            "maxUnhealthy must be a number from 0 up, or a percentage": (
                f"!has(self.maxUnhealthy) || ({_AN_AMOUNT.format('self.maxUnhealthy')})"
            )
        }
    )

    auto_repair: bool = False
    """Replace instances that are stopped, fail status checks, are about to be retired, or have no Ready Node."""
    max_unhealthy: Amount | None = Field(default=None, json_schema_extra={"maxLength": 4})
    """While more instances than this are unhealthy, none is repaired. A percentage is rounded up."""
    replace: Replace = Field(default_factory=Replace)
    """What happens to instances when their launch settings change."""

    def most_unhealthy(self, replicas: int) -> int | None:
        return None if self.max_unhealthy is None else _number(self.max_unhealthy, replicas, math.ceil)


class SecretKey(Model):
    """A key of a Secret in the NodePool's namespace."""

    name: Annotated[str, Field(max_length=253, pattern=r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$")]
    """The Secret's name."""
    key: Annotated[str, Field(max_length=253, pattern=r"^[-._a-zA-Z0-9]+$")] = "value"
    """The key within the Secret."""


class UserDataSecretKey(SecretKey):
    """The key of a Secret in the NodePool's namespace that holds the user data."""

    replace_on_change: bool = True
    """With false, only new instances get changed content, so that a join token can rotate with no replacement."""


class NodeRegistration(CelModel):
    """Instances are expected to join a cluster."""

    model_config = cel_rules({_NO_TIME: "self.timeout.matches('[1-9]')"})

    timeout: Duration = "15m"
    """How long an instance may take to become a Ready Node."""
    kubeconfig_secret_ref: SecretKey | None = None
    """The cluster that they join, if it is not this one. The credentials must be inline: no exec, and no file paths."""


class Taint(CelModel):
    """A taint for the pool's Nodes."""

    model_config = cel_rules(
        {"Kubernetes itself manages node.kubernetes.io/ taints": "!self.key.startsWith('node.kubernetes.io/')"}
    )

    key: Annotated[str, Field(pattern=_LABEL_KEY, max_length=253)]
    """The taint's key, such as dedicated or example.com/gpu."""
    value: LabelValue = ""
    """The taint's value, of up to 63 characters."""
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"]
    """What happens to Pods that do not tolerate it."""


class Platform(Model):
    """Where the instances run."""

    aws: AwsPlatform
    """What to launch in EC2, and where."""


class NodePoolSpec(CelModel):
    """The instances that are wanted."""

    model_config = cel_rules(
        {
            "a key of nodeLabels is not a label key, such as tier or example.com/tier": (
                f"!has(self.nodeLabels) || self.nodeLabels.all(key, size(key) <= 253 && key.matches('{_LABEL_KEY}'))"
            ),
            "keys of nodeLabels that start with reconciler.dev/ are reserved": (
                "!has(self.nodeLabels) || self.nodeLabels.all(key, !key.startsWith('reconciler.dev/'))"
            ),
            "nodeLabels has a key that the kubelet or the cloud provider sets": (
                f"!has(self.nodeLabels) || self.nodeLabels.all(key, !key.matches('{_WELL_KNOWN}'))"
            ),
            "taints has the same key and effect twice": (
                "!has(self.taints)"
                " || self.taints.all(a, self.taints.exists_one(b, a.key == b.key && a.effect == b.effect))"
            ),
        }
    )

    replicas: Annotated[int, Field(ge=0, le=10_000, json_schema_extra={"format": "int32"})] | None = None
    """The number of instances. Leave it out for an autoscaler: the operator then sets the pool's present size, or 1."""
    arch: Literal["amd64", "arm64"] = "amd64"
    """The architecture that the instance type and the AMI must have."""
    user_data_secret_ref: UserDataSecretKey | None = None
    """The Secret that holds the instances' user data."""
    node_registration: NodeRegistration | None = None
    """If set, an instance counts as ready only once it is a Ready Node. Otherwise it only has to be running."""
    node_labels: dict[str, LabelValue] = Field(default_factory=dict, max_length=100)
    """Labels for the pool's Nodes, besides reconciler.dev/nodepool. A change replaces no instance."""
    taints: list[Taint] = Field(default_factory=list, max_length=50)
    """Taints for the pool's Nodes. A change replaces no instance."""
    node_drain_timeout: Duration = DEFAULT_DRAIN_TIMEOUT
    """How long a drain may take when the pool is deleted, or the Node is unready or repaired. 0s is no limit."""
    ready_node_drain_timeout: Duration | None = None
    """How long a Ready Node's drain may take in a roll or a scale-down. By default, and with 0s, there is no limit."""
    management: Management = Field(default_factory=Management)
    """How instances are replaced."""
    paused_until: PausedUntil | None = None
    """Change nothing until this RFC 3339 time or, if "true", until further notice. Deletion is not paused."""
    platform: Platform
    """Where the instances run."""


class AmiRevision(Model):
    """The AMI that amiParameter gave for one amiRevision."""

    revision: int
    """The value of amiRevision."""
    ami: str
    """The image's id."""
    source: str
    """A digest of the parameter, the revision, the account and the region."""


class NodePoolStatus(Status):
    """What the operator last saw."""

    replicas: int | None = None
    """Instances that are not terminating."""
    desired_replicas: int | None = None
    """The last spec.replicas. It is put back if that field is removed."""
    ready_replicas: int | None = None
    """Instances that are ready, and not being drained."""
    updated_replicas: int | None = None
    """Instances with the current launch settings."""
    hosts: int | None = None
    """Dedicated Hosts that the pool has allocated."""
    slots_used: int | None = None
    """Slots that are taken on the pool's allocated or supplied hosts, by anyone's instances."""
    slots_free: int | None = None
    """How many more of the pool's instances those hosts could take. A host is billed whole."""
    ami: str | None = None
    """With amiParameter, the AMI that the pool launches."""
    latest_ami: str | None = None
    """The value of amiParameter when it was last read."""
    ami_revisions: list[AmiRevision] | None = None
    """The amiRevision in use, and then the last four, to which the pool can go back."""
    selector: str | None = None
    """The label selector of the pool's Nodes, which an autoscaler needs."""


class NodePool(
    CustomResource,
    group="reconciler.dev",
    version="v1alpha1",
    short_names=["rnp"],
    scale=True,
    user_roles=True,
    columns=[
        Column("Type", ".spec.platform.aws.instanceType"),
        Column("Desired", ".spec.replicas", "integer"),
        Column("Available", ".status.readyReplicas", "integer"),
        Column("Up-to-date", ".status.updatedReplicas", "integer"),
        Column("Hosts", ".status.hosts", "integer"),
        Column("Slots-used", ".status.slotsUsed", "integer"),
        Column("Slots-free", ".status.slotsFree", "integer"),
    ],
):
    """A set of identical EC2 instances, optionally on Dedicated Hosts."""

    spec: NodePoolSpec
    status: NodePoolStatus | None = None
