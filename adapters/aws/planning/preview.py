"""A pool as the `plan`, `render` and `status` commands show it. The running operator uses none of this."""

from datetime import datetime

from adapters.aws.planning import packing, requests, zones
from adapters.aws.planning.creates import LAUNCH
from adapters.aws.planning.members import Member, assess_members
from adapters.aws.planning.pending import HOST, INSTANCES, PendingCreates
from adapters.aws.planning.removals import CORDON, RELEASE, TERMINATE, UNCORDON
from adapters.aws.planning.retirement import with_retirements
from adapters.aws.state import COMPONENT, Host, ObservedPool, Pool, ResolvedPool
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
        steps.append(_step(LAUNCH, INSTANCES, f"({missing} more)", pace if outdated else "once there is room"))

    in_use = {each.instance.host for each in staying if each not in outdated}
    emptied = {each.instance.host for each in members} - in_use
    reusable = pool.aws.dynamic_hosts and (missing > 0 or launching > 0)
    for host in observed.hosts:
        if host.id in emptied and host.id not in pool.aws.supplied_hosts:
            unless = ", unless new instances use it" if reusable and host.fits(pool.aws.instance_type) else ""
            steps.append(_step(RELEASE, HOST, host.id, f"once it is empty{unless}"))
    return steps


def describe(desired: ResolvedPool | None, observed: ObservedPool, now: datetime) -> dict[Resource, Description]:
    if desired:
        desired, observed = with_retirements(desired, observed, now)
    members = {each.id: each for each in assess_members(observed, desired, now)}
    by_id = {resource.name: resource for resource in observed.resources}
    described = {by_id[host.id]: _host(host) for host in observed.hosts if host.id in by_id}
    for instance in observed.instances:
        if instance.id in by_id:
            node, member = observed.nodes.get(instance.id), members.get(instance.id)
            details = [
                f"{instance.state} in {instance.zone}",
                instance.address,
                f"on {instance.host}" if instance.host and instance.host not in by_id else "",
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
    slots = host.slots.get(host.supports)
    used = f"{slots.total - slots.available} of {slots.total} slots used" if slots else f"{len(host.occupants)} on it"
    waiting = "waiting for EC2 to provide it" if host.usable else "takes no instances"
    return Description(
        summary=f"{host.state} in {host.zone}, for {host.supports}, {used}",
        waiting="" if host.state == "available" else waiting,
    )


def _step(verb: str, kind: str, name: str, reason: str) -> Step:
    return Step(verb, Resource(COMPONENT, kind, name), reason, prunes=verb in (TERMINATE, RELEASE))
