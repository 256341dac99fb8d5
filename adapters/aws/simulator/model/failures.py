"""Failures that are not the request's fault: errors that a test has injected, and EC2's rate limits.

An injected error is raised in the phase where EC2 would raise it. A capacity or quota error comes only after a real
create has been validated, so that neither a dry run nor a replay consumes it. A `Client.` code applies to one host of
a ReleaseHosts call. Any other error comes as the request arrives.
"""

from dataclasses import dataclass
from typing import Literal

from adapters.aws.simulator.protocol.errors import Ec2Error

Phase = Literal["arrival", "supply", "host"]
Unit = Literal["requests", "instances"]

_SHORTAGES = (
    *("Insufficient", "Unsupported", "UnavailableHostRequirements", "VolumeTypeNotAvailableInZone"),
    "ReservationCapacityExceeded",
    *("HostLimitExceeded", "InstanceLimitExceeded", "VcpuLimitExceeded"),
)


@dataclass
class Failure:
    action: str
    code: str
    message: str
    times: int | None
    zone: str | None
    dry_run: bool | None

    def phase(self, action: str) -> Phase:
        if action in ("RunInstances", "AllocateHosts") and self.code.startswith(_SHORTAGES) and not self.dry_run:
            return "supply"
        return "host" if action == "ReleaseHosts" and self.code.startswith("Client.") else "arrival"


class Failures(list[Failure]):
    def raise_matching(self, phase: Phase, action: str, zone: str | None, dry_run: bool) -> None:
        """Raise the oldest failure that applies."""
        for failure in self:
            if (
                failure.times != 0
                and failure.action in (action, "*")
                and failure.phase(action) == phase
                and failure.zone in (zone, None)
                and failure.dry_run in (dry_run, None)
            ):
                if failure.times is not None:
                    failure.times -= 1
                raise Ec2Error(failure.code, failure.message)


# Burst, and refill per second.
_LIMITS: dict[tuple[str, Unit], tuple[int, int]] = {
    ("RunInstances", "requests"): (5, 2),
    ("RunInstances", "instances"): (1000, 2),
    ("TerminateInstances", "requests"): (100, 5),
    ("TerminateInstances", "instances"): (1000, 20),
    ("AllocateHosts", "requests"): (50, 5),
    ("ReleaseHosts", "requests"): (50, 5),
    ("CreateTags", "requests"): (100, 10),
    ("DeleteTags", "requests"): (100, 10),
}
_READ_LIMIT = (100, 20)


class Buckets:
    """EC2's token buckets: one for the requests of each action and, for two actions, another for their instances."""

    def __init__(self) -> None:
        self._levels: dict[tuple[str, Unit], tuple[float, float]] = {}

    def take(self, action: str, unit: Unit, count: int, now: float) -> None:
        burst, refill = _LIMITS.get((action, unit), _READ_LIMIT)
        level, measured = self._levels.get((action, unit), (burst, now))
        level = min(burst, level + (now - measured) * refill)
        if level < count:
            raise Ec2Error("RequestLimitExceeded", "Request limit exceeded.")
        self._levels[action, unit] = (level - count, now)
