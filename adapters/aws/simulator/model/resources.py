"""The resources of an account. Each keeps its history, so that a lagging read is a read at an earlier time."""

import secrets
from dataclasses import dataclass, field
from typing import ClassVar, Generic, NamedTuple, TypeVar

from adapters.aws.simulator.model.catalogue import REGION, TYPES, Family, InstanceType
from adapters.aws.simulator.protocol.wire import Document

T = TypeVar("T")
Tags = dict[str, str]

INSTANCE_STATES = {"pending": 0, "running": 16, "shutting-down": 32, "terminated": 48, "stopping": 64, "stopped": 80}
RELEASED = ("released", "released-permanent-failure")
RESERVATION_STATES = ("active", "expired", "cancelled", "pending", "failed", "scheduled")
HOST_STATES = ("available", "pending", "configuring", "under-assessment", "permanent-failure", *RELEASED)


class Timeline(Generic[T]):
    """A value over time. Changes may lie in the future, so nothing needs a timer."""

    def __init__(self, start: float, value: T) -> None:
        self.start = start
        self._changes = [(start, value)]

    def set(self, time: float, value: T) -> None:
        """Take `value` from `time` on, dropping any later change that was scheduled."""
        self._changes = [*(change for change in self._changes if change[0] < time), (time, value)]

    def at(self, time: float) -> T:
        return self._change(time)[1]

    def since(self, time: float) -> float:
        """When the value at `time` began."""
        return self._change(time)[0]

    def _change(self, time: float) -> tuple[float, T]:
        for change in reversed(self._changes):
            if change[0] <= time:
                return change
        return self._changes[0]


@dataclass(kw_only=True, eq=False)
class Resource:
    """A resource exists from the start of its tags' timeline."""

    kind: ClassVar[str]
    prefix: ClassVar[str]
    error_stem: ClassVar[str]

    id: str = ""
    """Random, unless given."""
    tags: Timeline[Tags] = field(default_factory=lambda: Timeline(0, {}))

    def __post_init__(self) -> None:
        self.id = self.id or f"{self.prefix}-0{secrets.token_hex(8)}"

    def ended(self, time: float) -> float | None:
        """When the resource ceased to exist, if that was by `time`."""
        return None

    def tag_list(self, time: float) -> list[Tags] | None:
        return [{"Key": key, "Value": value} for key, value in self.tags.at(time).items()] or None


@dataclass(kw_only=True, eq=False)
class Image(Resource):
    kind, prefix, error_stem = "image", "ami", "InvalidAMIID"

    architecture: str
    root_device: str
    root_size: int
    state: str = "available"
    volumes: dict[str, bool] = field(default_factory=dict)
    """By device, each volume besides the root, and whether it is deleted with the instance."""
    licensed: bool = False
    platform: str = "Linux/UNIX"
    hop_limit: int = 1
    """For a launch that sets none. Amazon Linux 2023 makes it 2."""


@dataclass(kw_only=True, eq=False)
class Subnet(Resource):
    kind, prefix, error_stem = "subnet", "subnet", "InvalidSubnetID"

    zone: str
    vpc: str
    number: int
    addresses_given: int = 0

    def next_address(self) -> str:
        offset = 4 + self.addresses_given % 65000
        self.addresses_given += 1
        return f"10.{self.number}.{offset // 256}.{offset % 256}"


@dataclass(kw_only=True, eq=False)
class SecurityGroup(Resource):
    kind, prefix, error_stem = "security-group", "sg", "InvalidGroup"

    name: str
    vpc: str


@dataclass(kw_only=True, eq=False)
class CapacityReservation(Resource):
    """It takes only the launches that name it."""

    kind, prefix, error_stem = "capacity-reservation", "cr", "InvalidCapacityReservationId"

    instance_type: str
    zone: str
    count: Timeline[int]
    state: Timeline[str]
    tenancy: str
    platform: str
    reservation_type: str
    owner: str | None
    """The account that shares it, if it is another's."""


class Status(NamedTuple):
    """An instance's state, and the StateReason code if there is one."""

    name: str
    reason: str | None = None


@dataclass(frozen=True)
class Disk:
    """The settings of a volume."""

    device: str
    size: int
    type: str
    encrypted: bool
    delete_on_termination: bool
    kms_key: str | None


@dataclass(frozen=True)
class Launch:
    """A valid RunInstances request, with what it names looked up."""

    request: Document
    type: InstanceType
    image: Image
    subnet: Subnet
    groups: list[SecurityGroup]
    profile: str | None
    disks: list[Disk]
    tenancy: str
    host: "Host | None"
    tags: dict[str, Tags]
    capacity_reservation: CapacityReservation | None


@dataclass(kw_only=True, eq=False)
class _Attachment(Resource):
    instance_status: Timeline[Status]

    def ended(self, time: float) -> float | None:
        return _terminated(self.instance_status, time)


@dataclass(kw_only=True, eq=False)
class Volume(_Attachment):
    kind, prefix, error_stem = "volume", "vol", "InvalidVolume"

    disk: Disk

    def ended(self, time: float) -> float | None:
        return super().ended(time) if self.disk.delete_on_termination else None


@dataclass(kw_only=True, eq=False)
class NetworkInterface(_Attachment):
    kind, prefix, error_stem = "network-interface", "eni", "InvalidNetworkInterfaceID"

    address: str


@dataclass(kw_only=True, eq=False)
class Instance(Resource):
    kind, prefix, error_stem = "instance", "i", "InvalidInstanceID"

    launch: Launch
    reservation: str
    index: int
    host: "Host | None"
    status: Timeline[Status]
    volumes: list[Volume]
    interface: NetworkInterface
    impaired: dict[str, float] = field(default_factory=dict)
    """Since when each status check has failed."""
    events: dict[str, tuple[float, str]] = field(default_factory=dict)
    """The date and description of each scheduled event, by code."""

    @property
    def zone(self) -> str:
        return self.launch.subnet.zone

    @property
    def region(self) -> str:
        return self.zone[:-1]

    @property
    def dns_name(self) -> str:
        # Named by id and not by address, so that the Nodes of several accounts can share a cluster.
        return f"{self.id}.ec2.internal" if self.region == REGION else f"{self.id}.{self.region}.compute.internal"

    def state(self, time: float) -> str:
        return self.status.at(time).name

    def is_active(self, time: float) -> bool:
        """Whether the instance uses capacity at this time."""
        return self.status.start <= time and self.state(time) not in ("stopped", "terminated")

    def ended(self, time: float) -> float | None:
        return _terminated(self.status, time)


@dataclass(kw_only=True, eq=False)
class Host(Resource):
    """`type` is None for a host that takes every size of its family."""

    kind, prefix, error_stem = "dedicated-host", "h", "InvalidHostID"

    request: Document
    family: Family
    type: InstanceType | None
    vcpus: int
    created: float
    state: Timeline[str]
    instances: list[Instance] = field(default_factory=list)

    @property
    def zone(self) -> str:
        return str(self.request["AvailabilityZone"])

    @property
    def auto_placement(self) -> str:
        return str(self.request.get("AutoPlacement", "off"))

    @property
    def types(self) -> list[InstanceType]:
        if self.type:
            return [self.type]
        return [each for each in TYPES.values() if each.family is self.family]

    def ended(self, time: float) -> float | None:
        return self.state.since(time) if self.state.at(time) in RELEASED else None

    def free_vcpus(self, time: float, linger: float) -> int:
        def occupies(instance: Instance) -> bool:
            ended = instance.ended(time)
            return instance.is_active(time) if ended is None else time < ended + linger

        return self.vcpus - sum(instance.launch.type.vcpus for instance in self.instances if occupies(instance))


KIND_BY_PREFIX: dict[str, type[Resource]] = {
    kind.prefix: kind for kind in (Host, Image, Instance, NetworkInterface, SecurityGroup, Subnet, Volume)
}


def _terminated(status: Timeline[Status], time: float) -> float | None:
    return status.since(time) if status.at(time).name == "terminated" else None
