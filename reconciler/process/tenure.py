"""One unbroken holding of one shard, and the check that comes before each write for its owners."""

from contextvars import ContextVar
from dataclasses import dataclass, field
from time import monotonic

import anyio

from reconciler.kube.errors import KubeError
from reconciler.process.leader import RENEW_DEADLINE


class ShardLost(KubeError):
    def __init__(self, shard: int) -> None:
        super().__init__(f"this process no longer holds shard {shard}")


@dataclass(eq=False)
class Tenure:
    shard: int
    renewed_at: float
    """When the last renewal that succeeded was sent."""
    leaving: anyio.Event = field(default_factory=anyio.Event)
    """The reconciles under way are to finish, and then the shard is given up."""
    lifetime: anyio.CancelScope = field(default_factory=anyio.CancelScope)

    def is_held(self) -> bool:
        return not self.lifetime.cancel_called and monotonic() < self.renewed_at + RENEW_DEADLINE

    def check(self) -> None:
        if not self.is_held():
            raise ShardLost(self.shard)


TENURE = ContextVar[Tenure | None]("tenure", default=None)
"""A reconcile's jobs and threads inherit it, so one that outlives the tenure cannot write in a later one."""


def check_tenure() -> None:
    if tenure := TENURE.get():
        tenure.check()
