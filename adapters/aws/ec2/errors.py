"""EC2's error codes, which are classified here and nowhere else."""

import enum
import re

from reconciler import ReconcileError


class ErrorKind(enum.Enum):
    DRY_RUN_PASSED = enum.auto()
    PERMISSION = enum.auto()
    CREDENTIALS = enum.auto()
    INVALID = enum.auto()
    NOT_FOUND = enum.auto()
    CAPACITY = enum.auto()
    SUBNET = enum.auto()
    """The subnet, or its zone, lacks something that no host there could make up for."""
    QUOTA = enum.auto()
    THROTTLED = enum.auto()
    ALREADY_RAN = enum.auto()
    """The client token was used before, and the instances that it launched are terminated."""
    OCCUPIED = enum.auto()
    TOO_EARLY = enum.auto()
    UNKNOWN = enum.auto()
    """A server error or no answer: the only case in which the call may have had an effect."""


_CODES = {
    ErrorKind.DRY_RUN_PASSED: ("DryRunOperation",),
    ErrorKind.PERMISSION: ("UnauthorizedOperation", "AccessDenied", "AccessDeniedException"),
    ErrorKind.CREDENTIALS: (
        "AuthFailure",
        "InvalidClientTokenId",
        "RequestExpired",
        "OptInRequired",
        "Blocked",
        "ExpiredToken",
    ),
    ErrorKind.CAPACITY: (
        "InsufficientInstanceCapacity",
        "InsufficientHostCapacity",
        "InsufficientCapacityOnHost",
        "InsufficientCapacity",
        "ReservationCapacityExceeded",
        "UnavailableHostRequirements",
        "Unsupported",
        "UnsupportedHostConfiguration",
    ),
    ErrorKind.SUBNET: (
        "InsufficientFreeAddressesInSubnet",
        "InsufficientVolumeCapacity",
        "VolumeTypeNotAvailableInZone",
    ),
    ErrorKind.QUOTA: ("HostLimitExceeded", "InstanceLimitExceeded", "VcpuLimitExceeded", "VolumeLimitExceeded"),
    ErrorKind.THROTTLED: ("RequestLimitExceeded", "Throttling", "ThrottlingException"),
    ErrorKind.ALREADY_RAN: ("IdempotentInstanceTerminated",),
    ErrorKind.OCCUPIED: ("InvalidHost.Occupied",),
    ErrorKind.TOO_EARLY: ("HostMinAllocationPeriodUnexpired",),
    ErrorKind.UNKNOWN: ("InternalError", "InternalFailure", "ServiceUnavailable", "Unavailable", "RequestTimeout"),
}
_DENIERS = {
    "service control policy": "by a service control policy, which only the AWS organization can change",
    "permissions boundary": "by the permissions boundary of the role",
    "VPC endpoint policy": "by the policy of the VPC endpoint",
    "explicit deny": "by a Deny statement, which no Allow overrides",
}
_KIND_OF = {code: kind for kind, codes in _CODES.items() for code in codes}


class Ec2Error(ReconcileError):
    def __init__(self, action: str, code: str, message: str, kind: ErrorKind) -> None:
        self.code = code
        self.kind = kind
        # One call can need several permissions, and EC2 names the one that is missing.
        denied = re.search(r"not authorized to perform:? (\w+:\w+)", message)
        action = action if ":" in action else f"ec2:{action}"
        self.action = denied[1] if denied else action
        if kind is ErrorKind.PERMISSION:
            # The rest of EC2's message differs on every call, and would make every reconcile rewrite status.
            deniers = (f" {text}" for sign, text in _DENIERS.items() if sign in message)
            super().__init__(f"{self.action} is denied" + next(deniers, "; allow it in the IAM policy"))
        else:
            super().__init__(f"{action} failed with {code}: {message}")

    @classmethod
    def from_code(cls, action: str, code: str, message: str, status: int = 400) -> "Ec2Error":
        code = code.removeprefix("Client.").removeprefix("Server.")
        client_error = ErrorKind.NOT_FOUND if code.endswith(".NotFound") else ErrorKind.INVALID
        return cls(action, code, message, _KIND_OF.get(code, ErrorKind.UNKNOWN if status >= 500 else client_error))

    @property
    def transient(self) -> bool:
        """Whether the error says nothing about the request itself, so that a retry may succeed."""
        return self.kind in (ErrorKind.THROTTLED, ErrorKind.UNKNOWN)
