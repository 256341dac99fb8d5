"""What holds up a Node's drain, and for how long it may.

A deletion or a repair must end, or a host would bill for ever, so `nodeDrainTimeout` bounds those. A Node that works
can wait for its Pods' disruption budgets: only `readyNodeDrainTimeout` bounds its drain.
"""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from adapters.aws.planning.members import Member
from adapters.aws.state import Node, ObservedPool

_MOST_NAMED = 3


class Limit(NamedTuple):
    field: str
    deadline: datetime | None

    def has_passed(self, now: datetime) -> bool:
        return self.deadline is not None and self.deadline <= now

    def __str__(self) -> str:
        if self.deadline is None:
            return f"with no time limit unless {self.field} sets one"
        return f"until {self.deadline:%Y-%m-%dT%H:%M:%SZ} by {self.field}"


def limit_of(member: Member, observed: ObservedPool) -> Limit:
    """The limit that ends the drain first.

    A drain may have waited for days when its Node fails or its pool is deleted. `nodeDrainTimeout` then counts from
    that event, so that a missed heartbeat terminates nothing.
    """
    node = member.node
    assert node
    started = node.drain_started
    assert started

    def limit(field: str, since: datetime, seconds: float) -> Limit:
        return Limit(f"spec.{field}", max(since, started) + timedelta(seconds=seconds) if seconds else None)

    causes = [observed.deleted, None if node.ready else node.since]
    if member.unhealthy and member.repairable and node.ready:
        causes.append(member.instance.health.impaired_since or started)
    limits = [limit("nodeDrainTimeout", since, observed.drain_timeout) for since in causes if since]
    if not observed.deleted and (observed.ready_drain_timeout or not limits):
        limits.append(limit("readyNodeDrainTimeout", started, observed.ready_drain_timeout))
    return min(limits, key=lambda each: (each.deadline is None, each.deadline or started))


def obstacle(node: Node) -> str:
    """What the drain waits for; empty once it is done."""
    # No kubelet would finish the evicted Pods of an unready Node.
    if pods := [f"{pod.namespace}/{pod.name}" for pod in node.pods if node.ready or not pod.terminating]:
        return f"draining Node {node.name}, which has {len(pods)} Pod{'s' * (len(pods) > 1)} left ({_some(pods)})"
    return f"waiting for volumes to detach from Node {node.name} ({_some(node.volumes)})" if node.volumes else ""


def _some(names: Sequence[str]) -> str:
    return ", ".join([*names[:_MOST_NAMED], *(["..."] if names[_MOST_NAMED:] else [])])
