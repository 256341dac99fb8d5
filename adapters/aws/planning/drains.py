"""What holds up a Node's drain, and for how long it may.

A deletion or a repair must end, or a host would bill for ever, so `nodeDrainTimeout` bounds those. A Node that works
can wait for its Pods' disruption budgets: only `readyNodeDrainTimeout` bounds its drain. The same limits bound a Pod
that asks not to be evicted.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from typing import NamedTuple

from adapters.aws.planning import notes
from adapters.aws.planning.members import Member
from adapters.aws.state import DO_NOT_DISRUPT, Node, ObservedPool, Pod

_MOST_NAMED = 3
_DEREGISTRATION = timedelta(seconds=15)
# A drain is looked at every few seconds, so a Pod's last chance of a whole grace period must not be an instant.
_EVICTION_MARGIN = 5


class Limit(NamedTuple):
    field: str
    deadline: datetime | None

    def has_passed(self, now: datetime) -> bool:
        return self.deadline is not None and self.deadline <= now

    def __str__(self) -> str:
        if self.deadline is None:
            return f"with no time limit unless {self.field} sets one"
        return f"until {self.deadline:%Y-%m-%dT%H:%M:%SZ} by {self.field}"


def with_remembered(observed: ObservedPool) -> ObservedPool:
    """A drain goes on, from when it started, though its Node has lost the annotation or has registered again."""
    restored = {
        id: replace(node, drain_started=started, reopened=True, pods_unread=True)
        for id, started in notes.Draining.by_instance(observed).items()
        if (node := observed.nodes.get(id)) and not node.drain_started
    }
    return replace(observed, nodes={**observed.nodes, **restored}) if restored else observed


def is_exempt(member: Member, observed: ObservedPool) -> bool:
    """Whether the Node's own annotation holds. As in Karpenter, it has no say in a deletion or a repair."""
    must_go = observed.deleted or member.stopped or (member.unhealthy and member.repairable)
    return bool(member.node and member.node.do_not_disrupt and not must_go)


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


def obstacle(member: Member, observed: ObservedPool, now: datetime) -> str:
    """What the drain waits for; empty once it is done."""
    node = member.node
    if not (node and node.drain_started) or member.stopped:
        return ""
    if node.pods_unread:
        return f"resuming the drain of Node {node.name}"
    if is_exempt(member, observed):
        return f"the drain of Node {node.name} waits for its annotation {DO_NOT_DISRUPT} to go"
    if pods := sorted(_awaited(node), key=lambda pod: not pod.held_by):
        names = [f"{pod.namespace}/{pod.name}" + (f" with {pod.held_by}" if pod.held_by else "") for pod in pods]
        return f"draining Node {node.name}, which has {len(pods)} Pod{'s' * (len(pods) > 1)} left ({_some(names)})"
    if node.volumes:
        return f"waiting for volumes to detach from Node {node.name} ({_some(node.volumes)})"
    if node.ready and node.forwards_traffic and now - node.drain_started < _DEREGISTRATION:
        return f"giving load balancers time to drop Node {node.name}"
    return ""


def to_evict(member: Member, observed: ObservedPool, limit: Limit, now: datetime) -> list[Pod]:
    """Critical Pods go last, since the others may need them to shut down. None waits until it is too late for that."""
    assert member.node
    pods, exempt = _awaited(member.node), is_exempt(member, observed)
    only_critical = all(pod.critical for pod in pods)
    left = (limit.deadline - now).total_seconds() if limit.deadline else math.inf

    def has_its_turn(pod: Pod) -> bool:
        return not (exempt or pod.held_by) and (only_critical or not pod.critical)

    return [
        pod
        for pod in pods
        if not pod.terminating and (has_its_turn(pod) or left <= pod.grace_period + _EVICTION_MARGIN)
    ]


def _awaited(node: Node) -> list[Pod]:
    """No kubelet would finish the evicted Pods of an unready Node."""
    return [pod for pod in node.pods if node.ready or not pod.terminating]


def _some(names: Sequence[str]) -> str:
    return ", ".join([*names[:_MOST_NAMED], *(["..."] if names[_MOST_NAMED:] else [])])
