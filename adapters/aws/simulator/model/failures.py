"""Errors that a test has injected.

Each is raised in the phase where EC2 would raise it. A capacity or quota error comes only after a real create has been
validated, so that neither a dry run nor a replay consumes it. A `Client.` code applies to one host of a ReleaseHosts
call. Any other error comes as the request arrives.
"""

from dataclasses import dataclass
from typing import Literal

from adapters.aws.simulator.protocol.errors import Ec2Error

Phase = Literal["arrival", "supply", "host"]

_SHORTAGES = ("Insufficient", "Unsupported", "HostLimitExceeded", "InstanceLimitExceeded", "VcpuLimitExceeded")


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
