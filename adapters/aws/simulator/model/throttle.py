"""EC2's token buckets: one for the requests of each action, and for two actions another for their instances."""

from typing import Literal

from adapters.aws.simulator.protocol.errors import Ec2Error

Unit = Literal["requests", "instances"]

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
    def __init__(self) -> None:
        self._levels: dict[tuple[str, Unit], tuple[float, float]] = {}

    def take(self, action: str, unit: Unit, count: int, now: float) -> None:
        burst, refill = _LIMITS.get((action, unit), _READ_LIMIT)
        level, measured = self._levels.get((action, unit), (burst, now))
        level = min(burst, level + (now - measured) * refill)
        if level < count:
            raise Ec2Error("RequestLimitExceeded", "Request limit exceeded.")
        self._levels[action, unit] = (level - count, now)
