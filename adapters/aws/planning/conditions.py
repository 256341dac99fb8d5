"""What a plan says about the pool: its readiness, `Degraded`, and the conditions that only inform."""

import shlex
from collections.abc import Mapping, Sequence

from adapters.aws.planning import notes, reservations
from adapters.aws.planning.creates import Creates
from adapters.aws.planning.members import Member, degraded_hosts
from adapters.aws.planning.removals import Removals, name_of
from adapters.aws.spec import PATH
from adapters.aws.state import CreateFailure, ObservedPool, Pool, ResolvedPool
from reconciler import Readiness, Verdict

VALIDATION_SUCCEEDED, DEGRADED = "ValidationSucceeded", "Degraded"
VALIDATION_FAILED = "ValidationFailed"

_NOTICES = (
    "RetirementScheduled",
    "ForeignInstances",
    "SubnetsUnmatched",
    "HealthUnknown",
    "HostsUnusable",
    "HostsDegraded",
    "ZoneFallback",
)
_OUTAGE_TOLERATED = 60.0


def stated(
    observed: ObservedPool,
    obstacle: str = "",
    *,
    validation: Verdict | None = None,
    degraded: Verdict | None = None,
    notices: Mapping[str, str] | None = None,
    ec2_outage: float | None = None,
) -> dict[str, Verdict | None]:
    """The conditions of any plan. What is not given could not be checked, because of `obstacle`.

    The engine keeps a condition that is left out. That is right for one that reports no fault, and for the length of
    some throttling. Any other fault may have been fixed, so it becomes Unknown.
    """
    conditions: dict[str, Verdict | None] = dict.fromkeys((VALIDATION_SUCCEEDED, DEGRADED, *_NOTICES))
    if observed.deleted:
        return conditions
    conditions |= {name: Verdict(True, name, message) for name, message in (notices or {}).items()}
    is_brief = ec2_outage is not None and ec2_outage < _OUTAGE_TOLERATED
    for name, verdict, when_sound in ((VALIDATION_SUCCEEDED, validation, True), (DEGRADED, degraded, False)):
        last = observed.reported.get(name)
        if verdict or (last and last.holds is not when_sound and not is_brief):
            conditions[name] = verdict or Verdict(None, "NotChecked", obstacle)
        else:
            del conditions[name]
    return {name: each for name, each in conditions.items() if each} if is_brief else conditions


def degraded(
    pool: Pool,
    observed: ObservedPool,
    members: Sequence[Member],
    failures: Sequence[CreateFailure],
    creates: Creates,
    removals: Removals,
) -> Verdict | None:
    """The fault that keeps a pool short, if one shows."""
    unhealthy = [f"instance {each.id} {each.unhealthy}" for each in members if each.unhealthy]
    if pool.max_unhealthy is not None and len(unhealthy) > pool.max_unhealthy:
        count = f"{len(unhealthy)} instances are unhealthy, and management.maxUnhealthy allows {pool.max_unhealthy}"
        return Verdict(True, "RepairStopped", "; ".join([count, *unhealthy[:5]]))
    if messages := sorted(each.message for each in failures if not each.invalid and not each.transient):
        return Verdict(True, "LaunchesFailing", "; ".join(dict.fromkeys(messages)))
    stuck = (each for each in members if each.no_room and (each.unhealthy or (each.outdated and pool.rolling)))
    if (held := next(stuck, None)) and not (creates.steps or removals.steps or removals.waits):
        message = (
            f"{held.no_room}, so instance {held.id} is not replaced, though {held.outdated or 'it ' + held.unhealthy}"
        )
        if held.no_room.startswith(reservations.FIELD):
            return Verdict(True, reservations.FULL, message)
        return Verdict(True, "HostsFull" if held.no_room.startswith(PATH) else "LimitReached", message)
    if creates.limit and not removals.steps and not removals.waits:
        advice = "raise it, shrink a pool, or allow maxUnavailable if this is a replacement"
        return Verdict(True, "LimitReached", f"{creates.limit} is reached by the pools together; {advice}")
    if creates.no_room and not removals.steps and not removals.waits:
        if pool.aws.capacity_reservation:
            return Verdict(True, reservations.FULL, reservations.is_full(pool, creates.no_room))
        advice = "add a host, or allow maxUnavailable if this is a replacement"
        message = f"{PATH}.hostPlacement.dedicatedHost: there is no room for {creates.no_room} more; {advice}"
        return Verdict(True, "HostsFull", message)
    if unhealthy:
        return Verdict(True, "InstancesUnhealthy", "; ".join(unhealthy[:5]))
    return None


def while_short(observed: ObservedPool, validation: Verdict) -> Verdict | None:
    """`Degraded` for a pool that is short and shows no fault. It stays true, so that retries do not flap it."""
    if not (last := observed.reported.get(DEGRADED)) or last.holds is False:
        return Verdict(False)
    # No launch is planned while validation has no answer, so a fault could not show.
    return (
        None
        if validation.holds is None
        else Verdict(True, "ReplicasNotReady", "the pool has yet to become whole again")
    )


def notices(desired: ResolvedPool, observed: ObservedPool, members: Sequence[Member], fallback: str) -> dict[str, str]:
    """The message of each that is true."""
    unmatched = sorted({each.instance.subnet for each in members if each.subnet_unmatched})
    supplied = desired.refs.supplied_hosts if desired.refs else ()
    unusable = [f"{host.id} is {host.state}" for host in supplied if not host.usable]
    retiring = [each.id for each in members if each.instance.health.retires_at and desired.pool.auto_repair]
    messages = {
        "RetirementScheduled": retiring and f"EC2 is about to retire {name_of(retiring)}",
        "ForeignInstances": observed.copies
        and f"{name_of(observed.copies)}: tagged for this pool but not launched by it, and so left alone",
        "SubnetsUnmatched": unmatched
        and f"{PATH}.subnets no longer matches {', '.join(unmatched)}; instances there stay, and no new one goes there",
        "HealthUnknown": observed.health_error
        and f"failed status checks and retirements are not repaired: {observed.health_error}",
        "HostsUnusable": unusable and f"{PATH}.hostPlacement.dedicatedHost: {', '.join(unusable[:5])}",
        "HostsDegraded": _on_degraded_hosts(desired, observed, members),
        "ZoneFallback": fallback,
    }
    return {name: str(message) for name, message in messages.items() if message}


def _on_degraded_hosts(desired: ResolvedPool, observed: ObservedPool, members: Sequence[Member]) -> str:
    states = degraded_hosts(desired, observed)
    if not (affected := [each for each in members if each.instance.host in states]):
        return ""
    hosts = ", ".join(f"{id} is {states[id]}" for id in sorted({each.instance.host for each in affected})[:5])
    ids = name_of([each.id for each in affected])
    if not desired.pool.auto_repair:
        return f"{hosts}; set management.autoRepair to move {ids} to another host"
    if not desired.pool.rolling:
        return f"{hosts}; under OnDelete, terminate {ids} to have it replaced on another host"
    return f"{hosts}; moving {ids} to another host, within the rolling bounds"


def in_other_cluster(observed: ObservedPool) -> str:
    ours, theirs = observed.account.partition("/")[2], shlex.quote(observed.other_cluster)
    return (
        f"a pool of this name has machines under the cluster id {theirs}, so nothing is launched. If this cluster"
        f" replaces that one, run the operator with --cluster-id={theirs} to take them back. To launch others beside"
        f" them, run it with --cluster-id={ours}, or annotate the pool with {notes.HAND_OVER}={observed.account}"
    )


def readiness(
    pool: Pool, members: Sequence[Member], validation: Verdict, degraded: Verdict | None, removals: Removals
) -> Readiness:
    staying = [each for each in members if not each.draining]
    ready, current = sum(each.ready for each in staying), sum(each.current for each in staying)
    counted = f"{ready} of {pool.replicas} instances are ready"
    replacing = pool.rolling and current < len(staying)
    unjoined = [each.id for each in staying if each.current and each.instance.state == "running" and not each.ready]
    progress = [
        counted if ready < pool.replicas else "",
        f"{current} of {pool.replicas} instances are up to date" if replacing else "",
        f"the roll waits for a Ready Node from {name_of(unjoined)}" if replacing and unjoined else "",
        degraded.message if degraded else "",
        validation.message if validation.holds is None else "",
        *removals.waits[:5],
    ]
    floor = max(pool.replicas - pool.max_unavailable, min(pool.replicas, 1))
    return Readiness(
        counted if ready < floor else "",
        "; ".join(filter(None, progress)),
        validation.message if validation.holds is False else "",
    )
