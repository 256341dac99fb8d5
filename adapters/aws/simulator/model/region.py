"""One account's state in one region: its clock, its switches and every resource that it ever had.

A call runs from start to end without yielding, at the single instant that `tick` fixed.
"""

import re
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TypeVar, cast

import msgspec

from adapters.aws.simulator.model.catalogue import VPC, partition_of, zones_of
from adapters.aws.simulator.model.failures import Buckets, Failures
from adapters.aws.simulator.model.policy import Policy
from adapters.aws.simulator.model.resources import Host, Image, Instance, Resource, SecurityGroup, Subnet, Timeline
from adapters.aws.simulator.model.tokens import Tokens
from adapters.aws.simulator.protocol.errors import Ec2Error
from adapters.aws.simulator.protocol.wire import Document
from adapters.aws.simulator.switches import Switches

R = TypeVar("R", bound=Resource)

_ID_DIGITS = re.compile("[0-9a-f]{8}|[0-9a-f]{17}")
_STEM = "0123456789abcdef"


@dataclass
class Owner:
    """What an account's regions have in common, because IAM is global."""

    id: str
    in_arns: str
    policy: Policy | None = None
    profiles: dict[str, float] = field(default_factory=lambda: {"workers": 0.0})
    """When each instance profile was made."""


class Region:
    """`now` is the account's time. Reads show the account as it was at `horizon`, which never moves back."""

    def __init__(self, name: str, owner: Owner) -> None:
        self.name, self.owner = name, owner
        self.partition, self.zones = partition_of(name), zones_of(name)
        self.switches = Switches()
        self.failures = Failures()
        self.buckets = Buckets()
        self.launch_tokens: Tokens[Instance] = Tokens()
        self.host_tokens: Tokens[Host] = Tokens()
        self.calls: list[Document] = []
        self.now = self.horizon = self._advanced = 0.0
        self.profiles = owner.profiles
        self.parameters: dict[str, list[tuple[str, str]]] = {}
        """The type and value of each version of each SSM parameter, by its name with no leading slash."""
        self._resources: dict[type[Resource], dict[str, Resource]] = {}
        self._add_defaults()

    def arn(self, service: str, resource: str) -> str:
        return f"arn:{self.partition}:{service}:{'' if service == 'iam' else self.name}:{self.owner.in_arns}:{resource}"

    def resource_arn(self, kind: type[Resource], resource_id: str = "*") -> str:
        if kind is Image:
            return f"arn:{self.partition}:ec2:{self.name}::image/{resource_id}"
        return self.arn("ec2", f"{kind.kind}/{resource_id}")

    def tick(self) -> None:
        # Strictly later each time, so that no two calls share an instant and the horizon can fall between them.
        self.now = max(self.now + 1e-6, time.time() + self._advanced)
        self.horizon = max(self.horizon, self.now - self.switches.read_lag)

    def advance(self, seconds: float) -> None:
        self._advanced += seconds
        self.tick()

    def wall_time(self, account_time: float) -> float:
        """Account time as a client sees it. A client's clock is not advanced, so resources appear older instead."""
        return account_time - self._advanced

    def configure(self, changes: Mapping[str, object]) -> None:
        """Change all of these switches, or raise ValueError and change none."""
        try:
            switches = msgspec.convert({**msgspec.structs.asdict(self.switches), **changes}, Switches)
        except msgspec.ValidationError as error:
            raise ValueError(f"bad switch: {error}") from None
        if "policy" in changes:
            self.owner.policy = None if switches.policy is None else Policy(switches.policy)
        self.switches = switches
        self.tick()

    @property
    def write_horizon(self) -> float:
        """A write can refer only to resources that were created by this time."""
        return self.horizon if self.switches.lag_writes else self.now

    def add(self, resource: R) -> R:
        self._resources.setdefault(type(resource), {})[resource.id] = resource
        return resource

    def every(self, kind: type[R]) -> list[R]:
        """All that were ever created, oldest first."""
        return cast("list[R]", list(self._resources.get(kind, {}).values()))

    def get(self, kind: type[R], resource_id: str) -> R | None:
        """The resource, whatever the read lag."""
        return cast("R | None", self._resources.get(kind, {}).get(resource_id))

    def is_visible(self, resource: Resource, at: float) -> bool:
        if resource.tags.start > at:
            return False
        ended = resource.ended(at)
        if ended is None:
            return True
        if isinstance(resource, Instance):
            return at < ended + self.switches.terminated_listed_seconds
        return isinstance(resource, Host) and at < ended + self.switches.released_listed_seconds

    def find(self, kind: type[R], resource_id: str, at: float) -> R:
        """The resource as visible at this time. Raises the error that EC2 gives for a malformed or unknown id."""
        prefix, _, digits = resource_id.partition("-")
        if prefix != kind.prefix or not _ID_DIGITS.fullmatch(digits):
            raise Ec2Error(f"{kind.error_stem}.Malformed", f'Invalid id: "{resource_id}"')
        resource = self.get(kind, resource_id)
        if resource is None or not self.is_visible(resource, at):
            raise self.not_found(kind, resource_id)
        return resource

    def not_found(self, kind: type[Resource], resource_id: str) -> Ec2Error:
        code = self.switches.host_not_found_code if kind is Host else f"{kind.error_stem}.NotFound"
        return Ec2Error(code, f"The {kind.kind.replace('-', ' ')} ID '{resource_id}' does not exist")

    def _add_defaults(self) -> None:
        images = [("x86_64", "/dev/xvda", 8), ("arm64", "/dev/sda1", 8), ("arm64_mac", "/dev/sda1", 100)]
        for number, (architecture, device, size) in enumerate(images):
            self.add(Image(id=f"ami-{_STEM}{number}", architecture=architecture, root_device=device, root_size=size))
        tags = {"tier": "workers"}
        for number, zone in enumerate(self.zones):
            self.add(Subnet(id=f"subnet-{_STEM}{number}", tags=Timeline(0, tags), zone=zone, vpc=VPC, number=number))
        self.add(SecurityGroup(id=f"sg-{_STEM}0", tags=Timeline(0, tags), name="workers", vpc=VPC))
        self.add(SecurityGroup(id=f"sg-{_STEM}d", name="default", vpc=VPC))
