"""Everything about an account's behaviour that a test can choose."""

from typing import Annotated, Any, Literal

import msgspec

_Seconds = Annotated[float, msgspec.Meta(ge=0)]
_Count = Annotated[int, msgspec.Meta(ge=0)]
_Positive = Annotated[int, msgspec.Meta(ge=1)]
_ZoneAndType = Annotated[str, msgspec.Meta(pattern="^[^/]+/[^/]+$")]


class Switches(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The names that `Account.configure` takes, and their defaults. A limit of None is no limit."""

    read_lag: _Seconds = 0
    """Describe calls show the account as it was this long ago. What was once visible stays so."""
    lag_writes: bool = True
    """A write that names an id which reads do not show yet gets NotFound."""
    page_size: _Positive | None = None
    """The most results on a page, whatever MaxResults asks for."""
    empty_pages: bool = False
    """Every page comes after one that has only a NextToken."""

    pending_seconds: _Seconds = 0.2
    """How long a new instance is pending."""
    shutting_down_seconds: _Seconds = 0.2
    """How long an instance takes to terminate."""
    host_pending_seconds: _Seconds = 0
    """How long a new host is pending, and refuses launches."""
    occupancy_linger: _Seconds = 0
    """How long a terminated instance, no longer listed on its host, holds its slot and blocks the release."""
    mac_minimum_seconds: _Seconds = 86400
    """How long a Mac host must be kept."""
    terminated_listed_seconds: _Seconds = 3600
    """How long a terminated instance stays known."""
    released_listed_seconds: _Seconds = 3600
    """How long a released host stays known."""

    launches_die: str | None = None
    """A StateReason code, such as Server.InternalError: new instances go from pending to terminated with it."""
    launches_die_times: _Count | None = None
    """How many more instances `launches_die` applies to. It counts down."""
    max_per_launch: _Positive | None = None
    """RunInstances launches no more than this, or than MinCount if that is more."""
    instance_capacity: dict[_ZoneAndType, _Count] = {}
    """How many instances off hosts can run, by "ZONE/TYPE". A key with wildcards is one shared pool."""
    host_capacity: dict[_ZoneAndType, _Count] = {}
    """How many hosts can be held, by "ZONE/TYPE" or "ZONE/FAMILY", with wildcards likewise."""
    host_slots: dict[str, _Positive] = {}
    """Instances per host by instance type, in place of the catalogue's figure, for hosts allocated from now on."""
    subnet_addresses: _Count = 4091
    """How many instances fit in each subnet."""
    instance_quota: _Count | None = None
    """Running instances, beyond which comes InstanceLimitExceeded."""
    vcpu_quota: _Count | None = None
    """vCPUs of running instances off hosts, beyond which comes VcpuLimitExceeded."""
    host_quota: _Count | None = None
    """Hosts of each family, beyond which comes HostLimitExceeded."""
    throttle: bool = False
    """Apply EC2's token buckets."""
    latency: _Seconds = 0
    """How long an EC2 call waits before it is carried out and answered."""

    policy: dict[str, Any] | str | None = None
    """An IAM policy document, or its JSON. None allows everything.

    It holds in all the account's regions, for its user and for those of its roles that have no policy of their own.
    """
    authorize_unknown_ids: bool = False
    """Judge an unknown id as a resource with no tags, so that a policy on tags denies it instead of NotFound."""
    dry_run_validates: bool = True
    """A dry run checks values and the resources they name, as well as permissions. It never checks capacity."""

    refusal_keeps_token: bool = True
    """A call refused for capacity or quota still ties its token to its parameters."""
    replay_after_termination: Literal["error", "instance"] = "error"
    """A replayed launch with a terminated instance gives IdempotentInstanceTerminated, or the dead instance."""
    host_token_scope: Literal["zone", "region"] = "zone"
    """The same AllocateHosts token in another zone allocates again, or is a mismatch."""
    host_token_lifetime: _Seconds | None = None
    """After this long an AllocateHosts token is forgotten."""
    replay_after_release: Literal["same", "new"] = "same"
    """A replayed allocation whose hosts are all released gives their ids, or allocates again."""
    second_release: Literal["not-found", "success"] = "not-found"
    """What releasing a released host gives."""
    host_not_found_code: Literal[
        "InvalidHostID.NotFound",
        "InvalidHostId.NotFound",
        "Client.InvalidHostID.NotFound",
        "Client.InvalidHostId.NotFound",
    ] = "InvalidHostID.NotFound"
    """How an unknown host is reported."""
    nested_virtualization_families: tuple[str, ...] = ("c8i", "c8i-flex", "m8i", "r8i")
    """The families whose sizes, other than bare metal, support nested virtualization."""

    register_nodes: bool = False
    """Register a Ready Node for each running instance, in the cluster that the simulator was given."""
    node_delay: _Seconds = 0
    """How long an instance runs before its Node appears."""
    default_ebs_key: str | None = None
    """A KMS key of the account's own, for encrypted volumes that name none. By default AWS's, which needs no rights."""
    tags_in_metadata: bool = False
    """The account shows instance tags in the metadata unless a launch says not to, which restricts their keys."""
