"""Errors that a test has asked for.

Each strikes where the real one would: a shortage only once a real create has been accepted, so that neither a
dry run nor a replay uses it up; a `Client.` code for one host of a release; anything else on arrival.
"""

from dataclasses import dataclass
from typing import Literal

from adapters.aws.simulator.protocol.errors import Ec2Error

Stage = Literal["arrival", "supply", "host"]

_SHORTAGES = ("Insufficient", "Unsupported", "HostLimitExceeded", "InstanceLimitExceeded", "VcpuLimitExceeded")


@dataclass
class Failure:
    action: str
    code: str
    message: str
    times: int | None
    zone: str | None
    dry_run: bool | None

    def stage(self, action: str) -> Stage:
        if action in ("RunInstances", "AllocateHosts") and self.code.startswith(_SHORTAGES) and not self.dry_run:
            return "supply"
        return "host" if action == "ReleaseHosts" and self.code.startswith("Client.") else "arrival"


class Failures(list[Failure]):
    def strike(self, stage: Stage, action: str, zone: str | None, dry_run: bool) -> None:
        """Raise the oldest failure that applies."""
        for failure in self:
            if (
                failure.times != 0
                and failure.action in (action, "*")
                and failure.stage(action) == stage
                and failure.zone in (zone, None)
                and failure.dry_run in (dry_run, None)
            ):
                if failure.times is not None:
                    failure.times -= 1
                raise Ec2Error(failure.code, failure.message)
