"""Removal steps, in order: cordon the Node, evict its Pods, terminate the instance, delete the Node, release the host.

Each step is decided from what the previous step left in the cluster or in EC2, so a restart resumes where it stopped.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from adapters.aws.planning import drains, notes
from adapters.aws.planning.members import Member
from adapters.aws.planning.pending import HOST, INSTANCES, PendingCreates
from adapters.aws.state import COMPONENT, DO_NOT_DISRUPT, Host, Node, ObservedPool
from reconciler import Note, Resource, Step

CORDON, EVICT, TERMINATE, REMOVE, RELEASE = "cordon", "evict", "terminate", "remove", "release"
UNCORDON = "uncordon"

_MAX_BATCH = 200
# After about this long, Kubernetes deletes the Pods of a missing Node, and there is nothing left to drain.
_REGISTERS_AGAIN_WITHIN = timedelta(minutes=1)


@dataclass
class Removals:
    steps: list[Step] = field(default_factory=list)
    waits: list[str] = field(default_factory=list)
    draining: bool = False
    notes: list[Note] = field(default_factory=list)


def plan_removals(
    observed: ObservedPool,
    members: Sequence[Member],
    to_remove: Mapping[str, str],
    pending: PendingCreates,
    keep: Collection[str],
    now: datetime,
) -> Removals:
    """`to_remove` has a reason by instance id, and `keep` the hosts that are wanted even if empty."""
    removals, by_reason = Removals(), dict[str, list[Member]]()

    def add(verb: str, kind: str, name: str, data: object, reason: str, event: str = "", count: int = 1) -> None:
        target = Resource(COMPONENT, kind, name, journal_entry=observed.place, data=data)
        removals.steps.append(Step(verb, target, reason, prunes=True, event=event, count=count))

    leaving = [each for each in members if each.draining or each.id in to_remove]
    removals.notes, node_deleted = _drain_notes(observed, leaving, now)
    for member in leaving:
        node = member.node
        if node and not member.draining:
            if node.ready and drains.is_exempt(member, observed):
                wait = f"waiting for Node {node.name} to lose the annotation {DO_NOT_DISRUPT}"
                removals.waits.append(f"{wait}, since it is to go ({to_remove[member.id]})")
            else:
                add(CORDON, "Node", node.name, member, to_remove[member.id], "Draining")
            continue
        obstacle = drains.obstacle(member, observed, now)
        if member.id in node_deleted and now - node_deleted[member.id] < _REGISTERS_AGAIN_WITHIN:
            removals.draining = True
            removals.waits.append(f"the Node of {member.id} was deleted during its drain, and has a minute to return")
        elif node and obstacle and not (limit := drains.limit_of(member, observed)).has_passed(now):
            removals.draining = True
            removals.waits.append(f"{obstacle}, {limit}")
            if node.reopened:
                # Evicted Pods would come straight back. With a digest, the engine notices if this keeps being undone.
                target = Resource(
                    COMPONENT, "Node", node.name, journal_entry=observed.place, digest=CORDON, data=member
                )
                removals.steps.append(Step(CORDON, target, "it lost a mark of its drain", event="Draining"))
                continue
            for pod in drains.to_evict(member, observed, limit, now):
                add(EVICT, "Pod", f"{pod.namespace}/{pod.name}", pod, f"Node {node.name} is being drained")
        else:
            drained = "its Node's drain timed out" if obstacle else "its Node is drained"
            by_reason.setdefault(to_remove.get(member.id, drained), []).append(member)
    for reason, group in by_reason.items():
        size = 1 if observed.terminate_singly else _MAX_BATCH
        for batch in (group[start : start + size] for start in range(0, len(group), size)):
            add(TERMINATE, INSTANCES, name_of([each.id for each in batch]), batch, reason, "Terminated", len(batch))

    present = {each.id for each in observed.instances if not each.gone}
    for node in observed.nodes.values():
        if node.instance not in present:
            add(REMOVE, "Node", node.name, node, "its instance is terminated")
    if stopping := [each.id for each in observed.instances if each.state == "shutting-down"]:
        removals.waits.append(f"waiting for {name_of(stopping)} to terminate")
    for host in _unused_hosts(observed, pending, keep):
        if occupants := sorted(host.occupants):
            removals.waits.append(f"host {host.id} is occupied by {name_of(occupants)}, and is released once empty")
        else:
            add(RELEASE, HOST, host.id, host, "it is empty and not needed", "HostReleased")
    return removals


def _drain_notes(
    observed: ObservedPool, leaving: Sequence[Member], now: datetime
) -> tuple[list[Note], dict[str, datetime]]:
    """Also returns when each Node that was deleted during its drain was first missed.

    A drain is noted only once its Node shows it, because the engine may withhold the cordon.
    """
    remembered, missed = notes.Draining.by_instance(observed), notes.NodeDeleted.by_instance(observed)
    nodeless = () if observed.nodes_error else (each.id for each in leaving if not (each.node or each.stopped))
    deleted = {id: missed.get(id, now) for id in nodeless if id in remembered}
    started = {each.id: each.node.drain_started for each in leaving if each.node and each.node.drain_started}
    started |= {id: remembered[id] for id in deleted}
    return [*notes.Draining.of(observed, started), *notes.NodeDeleted.of(observed, deleted)], deleted


def call_off_drain(observed: ObservedPool, node: Node, reason: str) -> Step:
    target = Resource(COMPONENT, "Node", node.name, journal_entry=observed.place, data=node)
    return Step(UNCORDON, target, reason, prunes=observed.keep, releases=observed.keep, event="DrainCalledOff")


def name_of(ids: Sequence[str]) -> str:
    return f"{ids[0]} and {len(ids) - 1} more" if ids[1:] else ids[0]


def _unused_hosts(observed: ObservedPool, pending: PendingCreates, keep: Collection[str]) -> list[Host]:
    # A host's occupants include neither a pending launch nor a stopped instance that is tied to the host.
    in_use = {each.host for each in observed.instances if not each.gone}
    in_use |= {each.launch.host for each in pending.launches}
    return [host for host in observed.hosts if not host.gone and host.id not in in_use and host.id not in keep]
