"""The frozen data that the planner decides on: what exists, and what is desired."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Literal, NamedTuple, Self

from adapters.aws import tags
from adapters.aws.spec import AwsPlatform
from reconciler import Object, Observation, Verdict

ADAPTER, COMPONENT = "aws", "machines"
RETIRING = "about to be retired"
"""A host's state that EC2 itself does not have."""
DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"


def _tags(described: Object) -> dict[str, str]:
    return {sys.intern(tag["Key"]): tag.get("Value", "") for tag in described.get("Tags") or ()}


class Health(NamedTuple):
    """What DescribeInstanceStatus holds against an instance."""

    impaired_since: datetime | None = None
    retires_at: datetime | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Instance:
    id: str
    state: str
    launched: datetime
    zone: str
    subnet: str = ""
    address: str = ""
    host: str = ""
    token: str = ""
    tags: Mapping[str, str] = field(default_factory=dict)
    attachments: tuple[str, ...] = ()
    """The ids of the root volume and first interface, which are launched with the instance and carry its tags."""
    other_volumes: tuple[tuple[str, str], ...] = ()
    """The device and id of each other volume that ends with the instance."""
    hop_limit: int | None = None
    image: str = ""
    reservation: str = ""
    """The capacity reservation that it runs in, or else the one that it would start in."""
    health: Health = Health()  # noqa: RUF009 - immutable
    failure_reason: str = ""
    """Why EC2 terminated the instance. Empty if the instance is alive, or if a user asked for its termination."""

    @classmethod
    def parse(cls, described: Object) -> Self:
        state, reason = described["State"]["Name"], described.get("StateReason") or {}
        died = state in ("shutting-down", "terminated") and "UserInitiated" not in reason.get("Code", "UserInitiated")
        volumes = {
            each["DeviceName"]: each["Ebs"] for each in described.get("BlockDeviceMappings") or () if "Ebs" in each
        }
        root = volumes.pop(described.get("RootDeviceName"), None)
        interfaces = (
            each["NetworkInterfaceId"]
            for each in described.get("NetworkInterfaces") or ()
            if each.get("Attachment", {}).get("DeviceIndex") == 0
        )
        target = (described.get("CapacityReservationSpecification") or {}).get("CapacityReservationTarget") or {}
        return cls(
            id=described["InstanceId"],
            state=state,
            # The SDK gives each time a zone object of its own, and ended instances are kept for an hour.
            launched=described["LaunchTime"].astimezone(UTC),
            zone=described["Placement"].get("AvailabilityZone", ""),
            subnet=described.get("SubnetId", ""),
            address=described.get("PrivateIpAddress") or described.get("Ipv6Address", ""),
            host=described["Placement"].get("HostId", ""),
            token=described.get("ClientToken", ""),
            tags=_tags(described),
            attachments=(*([root["VolumeId"]] if root else []), *interfaces),
            other_volumes=tuple((at, ebs["VolumeId"]) for at, ebs in volumes.items() if ebs.get("DeleteOnTermination")),
            hop_limit=(described.get("MetadataOptions") or {}).get("HttpPutResponseHopLimit"),
            image=described.get("ImageId", ""),
            reservation=described.get("CapacityReservationId") or target.get("CapacityReservationId", ""),
            failure_reason=(reason.get("Message") or reason["Code"]) if died else "",
        )

    @property
    def gone(self) -> bool:
        return self.state == "terminated"

    @property
    def terminating(self) -> bool:
        """Also true once the instance is terminated."""
        return self.state in ("shutting-down", "terminated")

    @property
    def settings(self) -> str:
        return self.tags.get(tags.LAUNCH, "").partition("+")[0]

    def launched_with(self, digest: str) -> bool:
        return bool(digest) and digest in self.tags.get(tags.LAUNCH, "").split("+")

    @property
    def is_copy(self) -> bool:
        """Whether someone else launched the instance, with a pool's tags."""
        signed = tags.SIGNED in self.tags.get(tags.LAUNCH, "")
        return not tags.is_our_token(self.token, self.tags.get(tags.OWNER, "") if signed else "")

    @property
    def must_register(self) -> bool:
        """Whether the instance was launched to become a Node."""
        return self.tags.get(tags.LAUNCH, "").endswith("+node")


class Slots(NamedTuple):
    available: int
    total: int


@dataclass(frozen=True, slots=True, kw_only=True)
class Host:
    id: str
    state: str
    zone: str
    supports: str
    """The instance type, or the instance family, that the host was allocated for."""
    slots: Mapping[str, Slots] = field(default_factory=dict)
    """By instance type. A host that is still pending may have none yet."""
    occupants: frozenset[str] = frozenset()
    allocated: datetime | None = None
    token: str = ""
    tags: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def parse(cls, described: Object) -> Self:
        properties = described.get("HostProperties") or {}
        capacities = (described.get("AvailableCapacity") or {}).get("AvailableInstanceCapacity") or ()
        return cls(
            id=described["HostId"],
            state=described["State"],
            zone=described["AvailabilityZone"],
            supports=properties.get("InstanceType") or properties.get("InstanceFamily", ""),
            slots={
                each["InstanceType"]: Slots(each["AvailableCapacity"], each["TotalCapacity"]) for each in capacities
            },
            occupants=frozenset(each["InstanceId"] for each in described.get("Instances") or ()),
            allocated=described.get("AllocationTime"),
            token=described.get("ClientToken", ""),
            tags=_tags(described),
        )

    @property
    def gone(self) -> bool:
        return self.state.startswith("released")

    terminating = gone

    @property
    def usable(self) -> bool:
        """Whether the host takes instances now, or is about to."""
        return self.state in ("available", "pending", "configuring")

    def fits(self, instance_type: str) -> bool:
        return (
            instance_type in self.slots
            if self.slots
            else self.supports in (instance_type, instance_type.partition(".")[0])
        )


class Pod(NamedTuple):
    namespace: str
    name: str
    uid: str
    terminating: bool
    critical: bool = False
    grace_period: float = 30
    held_by: str = ""
    """The annotation or label with which it asks not to be evicted."""


class Taint(NamedTuple):
    key: str
    effect: str
    value: str = ""


class NodeMarks(NamedTuple):
    labels: Mapping[str, str]
    taints: frozenset[Taint] = frozenset()


@dataclass(frozen=True, slots=True, kw_only=True)
class Node:
    name: str
    uid: str
    instance: str
    ready: bool
    since: datetime
    """When `ready` last changed."""
    created: str = ""
    marks: NodeMarks = field(default_factory=lambda: NodeMarks({}))
    managed: str = ""
    """Which of the labels and taints the operator has set. Those that it found in place are not among them."""
    drain_started: datetime | None = None
    drained_for: str = ""
    """The digest of the owner that started the drain."""
    reopened: bool = False
    """The Node has lost the cordon, a label or the annotation of its drain."""
    pods_unread: bool = False
    """Only the journal knows of the drain, so its Pods were not looked up."""
    cordoned: bool = False
    scale_down_first: bool = False
    do_not_disrupt: bool = False
    spared: bool = False
    """Other Nodes go first: it has a Pod that asks not to be evicted, or the cluster autoscaler's annotation."""
    has_claims: bool = False
    """A Pod that would have to leave it has a volume. Filled in only while a scale-down could empty its zone."""
    forwards_traffic: bool = False
    """It has a Pod on the host's network, such as kube-proxy. Filled in only during a drain."""
    pods: tuple[Pod, ...] = ()
    """The Pods that a drain must wait for. Filled in only while the Node is being drained."""
    volumes: tuple[str, ...] = ()
    """The PersistentVolumes that have yet to detach. Filled in only once those Pods have gone."""


@dataclass(frozen=True, slots=True)
class CreateFailure:
    """A launch or allocation that failed. Nothing is created in its `location` before `until`."""

    location: str
    """A zone, subnet or host; empty for everywhere."""
    message: str
    until: datetime
    invalid: bool = False
    """The request itself is at fault, and not EC2's capacity."""
    transient: bool = False
    """The cause, such as throttling, says nothing about the pool."""


class Headroom(NamedTuple):
    """How many more machines of one kind a limit allows. It is negative above a lowered limit."""

    left: int
    limit: str
    """Whose limit it is, and its size, to stand in a message."""


class Pin(NamedTuple):
    """The AMI that a parameter gave for one `amiRevision`. This is stored in status."""

    revision: int
    ami: str
    source: str
    """A digest of the parameter, the revision, the account and the region."""


class ParameterValue(NamedTuple):
    ami: str
    problem: str = ""
    """Why the parameter gives no AMI."""


class ImageChoice(NamedTuple):
    pin: Pin
    earlier: Sequence[Pin]
    value: ParameterValue
    is_new: bool
    """The AMI has just been read, and is not recorded anywhere yet."""


class Reservation(NamedTuple):
    id: str
    available: int


@dataclass(frozen=True, kw_only=True)
class ObservedPool(Observation):
    """One owner's machines. Terminated instances and released hosts are here for as long as EC2 lists them."""

    place: str
    """The journal entry, such as `ec2/us-east-1`."""
    owner_tags: Mapping[str, str] = field(default_factory=dict)
    account: str = ""
    """Where the machines were looked for, as `ACCOUNT/CLUSTER-ID`."""
    account_name: str = ""
    """That of the pool's AWSAccount, if it names one."""
    seals: Sequence[str] = ()
    uid: str = ""
    generation: int = 0
    notes: frozenset[str] = frozenset()
    instances: Sequence[Instance] = ()
    hosts: Sequence[Host] = ()
    nodes: Mapping[str, Node] = field(default_factory=dict)
    """By instance id."""
    nodes_error: Verdict | None = None
    """Why Nodes in another cluster are not known: false if the kubeconfig is at fault, unknown if the cluster is."""
    kubeconfig_unusable: bool = False
    """The pool's own Secret is missing or unusable, so a deletion has no drain to wait for."""
    health_error: str = ""
    """Why status checks and scheduled events are not known."""
    instance_headroom: Headroom | None = None
    host_headroom: Headroom | None = None
    deleted: datetime | None = None
    copies: Sequence[str] = ()
    """The ids of instances that have the pool's tags, and that it did not launch."""
    keep: bool = False
    """The pool is being deleted, and its machines are to stay."""
    other_cluster: str = ""
    """For a pool that has yet to start, another cluster id under which a pool of its name has machines."""
    failures: Sequence[CreateFailure] = ()
    drain_timeout: float = 0.0
    """Seconds that a drain may take in a deletion or a repair; 0 for no limit."""
    ready_drain_timeout: float = 0.0
    """The same for any other drain of a Ready Node."""
    seconds_since_write: float = 0.0
    """Since the pool's last write to EC2, or its first reconcile in this process. It only paces calls."""
    terminate_singly: bool = False
    reported: Mapping[str, Verdict | None] = field(default_factory=dict)
    """The pool's conditions as they stand."""
    ami_pins: Sequence[Pin] = ()
    """As in status: the one in use, and then earlier ones."""
    ec2_outage: float | None = None
    """For how many seconds EC2 has answered the pool only with throttling and server errors, if it does so now."""
    denied: str = ""
    """Why EC2 or the AWSAccount refuses a look at the machines, unless the error is transient."""


@dataclass(frozen=True, kw_only=True)
class Pool:
    """What a render function returns for the `Machines` adapter."""

    name: str
    replicas: int
    replicas_from: Literal["spec", "status", "default"] = "spec"
    """Unless it is the spec's, `replicas` is only the least that the pool is to have."""
    aws: AwsPlatform
    arch: str = "amd64"
    ami_source: str = ""
    """Once an `amiParameter` is resolved, `aws.ami` has its AMI, and this the `source` of its `Pin`."""
    user_data: bytes = field(default=b"", repr=False)
    user_data_error: Verdict | None = None
    """Why the user data could not be read: false if the Secret or key is missing, unknown if the API call failed."""
    user_data_source: str = ""
    """If set, instances are replaced when this changes, and not when the user data does."""
    node_marks: NodeMarks = field(default_factory=lambda: NodeMarks({}))
    rolling: bool = True
    max_surge: int = 1
    max_unavailable: int = 0
    auto_repair: bool = False
    max_unhealthy: int | None = None
    """With more unhealthy instances than this, none is repaired."""
    registration_timeout: float | None = None
    """Seconds for an instance to become a Ready Node. With None, running is ready."""


class ObserveOptions(NamedTuple):
    """What observing needs from the spec. It is read from the raw owner, since teardown never renders."""

    drain_timeout: float
    ready_drain_timeout: float = 0.0
    auto_repair: bool = False
    kubeconfig: tuple[str, str] | None = None
    """The Secret's name and key, if the Nodes are in another cluster."""
    account: str = ""
    """The name of an AWSAccount."""
    later_options: Sequence[str] = ()
    """Which of the launch options that 0.2.0 lacks are set."""
    replicas: int | None = None


class Subnet(NamedTuple):
    id: str
    zone: str


@dataclass(frozen=True, kw_only=True)
class ResolvedRefs:
    """What a pool's references stand for in this account."""

    subnets: Sequence[Subnet]
    matches: Sequence[tuple[int, str]] = ()
    """The position of each subnet reference in the spec, with the id of each subnet that it stands for."""
    security_groups: Sequence[str] = ()
    root_device: str = ""
    image_devices: Sequence[str] = ()
    """The AMI's volumes besides the root."""
    lasting_devices: Sequence[str] = ()
    """Those of them that the AMI would have outlive the instance."""
    supplied_hosts: Sequence[Host] = ()
    platform: str = ""
    """What the AMI is billed as, such as Linux/UNIX."""
    zones_by_id: Mapping[str, str] = field(default_factory=dict)
    """The name of each subnet's zone."""
    reservation: Reservation | None = None
    """With this, `subnets` has only those in its zone."""


@dataclass(frozen=True)
class ResolvedPool:
    """A `Pool` after validation against AWS."""

    pool: Pool
    refs: ResolvedRefs | None
    validation: Verdict
    """Unknown while EC2 gives no answer. Anything but true stops creates."""
    revalidate_after: float | None = None
    ec2_outage: float | None = None
    """As for `ObservedPool`, when it is validation that gets no answer."""
    image: ImageChoice | None = None


class Launch(NamedTuple):
    subnet: Subnet
    size: int
    host: str = ""
