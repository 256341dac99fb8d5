"""A pool as the `plan`, `render` and `status` commands show it. The running operator uses none of this."""

from collections.abc import Sequence
from datetime import datetime

from adapters.aws.planning import packing, requests, slots, zones
from adapters.aws.planning.creates import ALLOCATE, LAUNCH
from adapters.aws.planning.members import Member, assess_members
from adapters.aws.planning.pending import HOST, INSTANCES, PendingCreates
from adapters.aws.planning.removals import CORDON, RELEASE, TERMINATE, UNCORDON
from adapters.aws.planning.retirement import with_retirements
from adapters.aws.planning.rollout import by_zone
from adapters.aws.state import COMPONENT, Headroom, Host, ObservedPool, Pool, ResolvedPool
from reconciler import Description, Object, Plan, ReconcileError, Resource, Step

REPLACE = "replace"


def later_steps(desired: ResolvedPool | None, observed: ObservedPool, plan: Plan, now: datetime) -> list[Step]:
    """The steps of later plans, if every launch succeeds. The planner itself decides only what can be done now."""
    if desired and desired.validation.holds is None:
        # An empty list of steps would read as "nothing to do".
        raise ReconcileError(f"it is not known yet whether this pool can launch: {desired.validation.message}")
    if desired is None or observed.unknown or not desired.validation.holds:
        return []
    if observed.other_cluster:
        return []
    if observed.nodes_error:
        raise ReconcileError(observed.nodes_error.message)
    desired, observed = with_retirements(desired, observed, now)
    pool, members = desired.pool, assess_members(observed, desired, now)
    layout = zones.read_layout(desired, observed, members, PendingCreates(), requests.settings_digest(pool))
    members = packing.consolidate(pool, observed, members, PendingCreates(), layout)
    terminated = {each.id for step in plan.steps if step.verb == TERMINATE for each in step.target.data}
    drained = {step.target.data.id for step in plan.steps if step.verb == CORDON}
    drained |= {each.id for each in members if each.draining} - terminated
    drained -= {step.target.data.instance for step in plan.steps if step.verb == UNCORDON}
    staying = [each for each in members if each.id not in terminated | drained]
    outdated = [each for each in staying if each.outdated and pool.rolling]

    count = f"{sum(not each.current for each in members)} of {len(members)} instances are outdated"
    steps = [_step(TERMINATE, "Instance", id, "its Node is drained first") for id in sorted(drained)]
    steps += (_step(REPLACE, "Instance", each.id, f"{each.outdated} ({count})") for each in outdated)
    launching = sum(step.target.data["MaxCount"] for step in plan.steps if step.verb == LAUNCH)
    missing = pool.replicas - len(staying) + len(outdated) - launching
    if missing > 0 and (plan.steps or outdated):
        pace = f"at most {pool.max_surge} extra and {pool.max_unavailable} unavailable at a time"
        hosts = observed.host_headroom if pool.aws.dynamic_hosts and not outdated else None
        reason = (pace if outdated else "once there is room") + _reached(observed.instance_headroom, hosts)
        steps.append(_step(LAUNCH, INSTANCES, f"({missing} more)", reason, missing))

    if pool.aws.dynamic_hosts:
        steps += _later_hosts(desired, observed, outdated, plan)

    in_use = {each.instance.host for each in staying if each not in outdated}
    emptied = {each.instance.host for each in members} - in_use
    reusable = pool.aws.dynamic_hosts and (missing > 0 or launching > 0)
    for host in observed.hosts:
        if host.id in emptied and host.id not in pool.aws.supplied_hosts:
            suits = host.usable and host.fits(pool.aws.instance_type) and host.zone in zones.in_spec(desired)
            unless = ", unless new instances use it" if reusable and suits else ""
            steps.append(_step(RELEASE, HOST, host.id, f"once it is empty{unless}", 0 if unless else 1))
    return steps


def _reached(*headrooms: Headroom | None) -> str:
    """The limits that are already used up, to follow a step's reason."""
    return "".join(f"; {each.limit} is reached" for each in headrooms if each and each.left <= 0)


def _later_hosts(desired: ResolvedPool, observed: ObservedPool, outdated: Sequence[Member], plan: Plan) -> list[Step]:
    """The hosts that are not allocated at once: for a roll in other zones, or because no host has told its size."""
    pool, instance_type = desired.pool, desired.pool.aws.instance_type
    allocating = {step.intent["zone"] for step in plan.steps if step.verb == ALLOCATE and step.intent}
    usable = [host for host in observed.hosts if host.usable and host.fits(instance_type)]
    with_room = {host.zone for host in usable if not pool.max_surge or slots.of_host(host, instance_type).free}
    replacing, limit = by_zone(outdated), _reached(observed.host_headroom)
    steps = [
        _step(ALLOCATE, HOST, f"(in {zone})", f"for replacements: {slots.billing(usable, instance_type, count)}{limit}")
        for zone in sorted(replacing.keys() & zones.in_spec(desired) - with_room - allocating)
        for count in [min(replacing[zone], slots.per_host(usable, instance_type) or replacing[zone])]
    ]
    if (allocating or steps) and pool.replicas > 1 and not slots.per_host(usable, instance_type):
        steps.append(_step(ALLOCATE, HOST, "(any more)", "only if those are too small, and each is billed whole", 0))
    return steps


def describe(desired: ResolvedPool | None, observed: ObservedPool, now: datetime) -> dict[Resource, Description]:
    if desired:
        desired, observed = with_retirements(desired, observed, now)
    members = {each.id: each for each in assess_members(observed, desired, now)}
    by_id = {resource.name: resource for resource in observed.resources}
    described = {by_id[host.id]: _host(host) for host in observed.hosts if host.id in by_id}
    supplied = {}
    if desired and desired.refs:
        supplied = {
            host.id: f" ({_slots(host, desired.pool.aws.instance_type)})" for host in desired.refs.supplied_hosts
        }
    for instance in observed.instances:
        if instance.id in by_id:
            node, member = observed.nodes.get(instance.id), members.get(instance.id)
            details = [
                f"{instance.state} in {instance.zone}",
                instance.address,
                f"on {instance.host}{supplied.get(instance.host, '')}"
                if instance.host and instance.host not in by_id
                else "",
                f"Node {node.name}" if node else "",
                "outdated" if member and member.outdated else "",
            ]
            described[by_id[instance.id]] = Description(
                summary=", ".join(filter(None, details)),
                waiting=observed.nodes_error.message if observed.nodes_error else _waiting(member, desired),
                within=by_id.get(instance.host),
            )
    return described


def document(pool: Pool) -> Object:
    if pool.user_data_error:
        raise ReconcileError(pool.user_data_error.message)
    return {
        "replicas": pool.replicas,
        "launchSettings": requests.settings_digest(pool),
        "arch": pool.arch,
        "userDataBytes": len(pool.user_data),
        "nodeLabels": dict(pool.node_marks.labels),
        "taints": [each._asdict() for each in sorted(pool.node_marks.taints)],
        "aws": pool.aws.model_dump(mode="json", exclude_none=True),
    }


def _waiting(member: Member | None, desired: ResolvedPool | None) -> str:
    if member is None:
        return "waiting for EC2 to terminate it"
    node = member.node
    if member.draining and node:
        pods = ", ".join(f"{pod.namespace}/{pod.name}" for pod in node.pods[:5])
        drained = "waiting for its volumes to detach" if node.volumes else "drained, and waiting to be terminated"
        return f"waiting for Pods to leave its Node: {pods}" if pods else drained
    if member.unhealthy:
        return member.unhealthy
    if member.instance.state == "pending":
        return "waiting for EC2 to start it"
    if desired and not member.ready:
        return "waiting for its Node to be Ready" if node else "waiting to register as a Node"
    return "waiting to be replaced" if desired and desired.pool.rolling and member.outdated else ""


def _host(host: Host) -> Description:
    waiting = "waiting for EC2 to provide it" if host.usable else "takes no instances"
    return Description(
        summary=f"{host.state} in {host.zone}, for {host.supports}, {_slots(host, host.supports)}",
        waiting="" if host.state == "available" else waiting,
    )


def _slots(host: Host, instance_type: str) -> str:
    used, free = slots.of_host(host, instance_type)
    total = slots.per_host([host], instance_type)
    return f"{used} of {total} slots used, {free} free" if total else f"{used} on it"


def _step(verb: str, kind: str, name: str, reason: str, count: int = 1) -> Step:
    return Step(verb, Resource(COMPONENT, kind, name), reason, prunes=verb in (TERMINATE, RELEASE), count=count)
