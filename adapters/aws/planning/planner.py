"""One plan for a pool's hosts and instances together, since each constrains the other."""

from collections.abc import Sequence
from datetime import datetime

from adapters.aws.planning import packing, requests, rollout
from adapters.aws.planning.creates import Creates, failure_after_launch, plan_creates
from adapters.aws.planning.members import Member, assess_members, target_settings
from adapters.aws.planning.pending import read_pending
from adapters.aws.planning.removals import Removals, plan_removals
from adapters.aws.planning.retagging import plan_retagging
from adapters.aws.spec import PATH
from adapters.aws.state import COMPONENT, CreateFailure, Host, Instance, ObservedPool, Pool, ResolvedPool
from reconciler import Intent, Plan, Readiness, Verdict

VALIDATION_SUCCEEDED, DEGRADED = "ValidationSucceeded", "Degraded"
VALIDATION_FAILED = "ValidationFailed"

_REQUEUE_CHANGING = 2.0
_REQUEUE_STUCK = 15.0


def plan(desired: ResolvedPool | None, observed: ObservedPool, intents: Sequence[Intent], now: datetime) -> Plan:
    """With `desired` None, this plans the teardown."""
    if observed.unknown:
        denied = {VALIDATION_SUCCEEDED: Verdict(False, VALIDATION_FAILED, observed.denied)} if observed.denied else {}
        return Plan(conditions=denied, readiness={COMPONENT: Readiness(error=next(iter(observed.unknown.values())))})
    pending = read_pending(intents, observed)
    if desired is None:
        members = assess_members(observed, None, now)
        reasons = {each.id: "the pool is being deleted" for each in members}
        removals = plan_removals(observed, members, reasons, pending, (), now)
        return Plan(
            removals.steps,
            readiness={COMPONENT: Readiness(rolling_out="; ".join(removals.waits))},
            seen=pending.seen,
            recheck_after=_recheck(observed, removals, [], now),
        )

    pool = desired.pool
    settings, members = target_settings(observed, pool), assess_members(observed, desired, now)
    failures = [*observed.failures, *filter(None, [failure_after_launch(observed, settings)])]
    refusal = next((each for each in failures if each.invalid and each.until > now), None)
    validation = desired.validation
    if refusal and validation.holds:
        validation = Verdict(False, VALIDATION_FAILED, refusal.message)

    healthy = (
        validation.holds and all(each.transient for each in failures) and not any(each.unhealthy for each in members)
    )
    if pool.aws.dynamic_hosts and pool.rolling and healthy:
        members = packing.consolidate(pool, observed, members, pending)
    in_flight = sum(each.unseen for each in pending.launches)
    current_in_flight = sum(each.unseen for each in pending.launches if each.settings == settings)
    decision = rollout.decide(pool, members, in_flight, current_in_flight, can_launch=bool(validation.holds))
    creates = Creates()
    if validation.holds and desired.refs:
        creates = plan_creates(pool, desired.refs, observed, members, pending, decision, failures, now)
    keep = {*creates.needed_hosts, *pool.aws.supplied_hosts}
    if validation.holds is None and decision.missing and pool.aws.dynamic_hosts:
        # Validation has no answer yet, and these hosts will be needed as soon as it has.
        keep |= {host.id for host in observed.hosts if host.fits(pool.aws.instance_type)}
    removals = plan_removals(observed, members, decision.to_remove, pending, keep, now)

    staying = [each for each in members if not each.draining and each.id not in decision.to_remove]
    in_use = {each.instance.host for each in staying} | creates.needed_hosts
    taggable: list[Instance | Host] = [each.instance for each in staying]
    taggable += (host for host in observed.hosts if host.id in in_use and host.id not in pool.aws.supplied_hosts)

    short = decision.missing + in_flight + sum(not each.ready for each in staying) > 0
    conditions = _degraded(observed, members, failures, creates, removals, short=short)
    if validation.holds is not None:
        conditions[VALIDATION_SUCCEEDED] = validation
    times = [each.until for each in failures] + [each.unhealthy_at for each in members if each.unhealthy_at]
    waits = [desired.revalidate_after, _recheck(observed, removals, times, now)]
    if decision.launch and validation.holds and all(each.until <= now for each in failures):
        # Launches are due and no backoff holds them, so they are waiting for a slot on a host.
        waits.append(_REQUEUE_STUCK if creates.no_room and not removals.waits else _REQUEUE_CHANGING)
    return Plan(
        [*creates.steps, *plan_retagging(observed, taggable, requests.wanted_tags(pool)), *removals.steps],
        readiness={COMPONENT: _readiness(pool, members, validation, conditions.get(DEGRADED), removals)},
        seen=pending.seen,
        recheck_after=min((each for each in waits if each is not None), default=None),
        conditions=conditions,
        status={
            "replicas": len(members),
            "readyReplicas": sum(each.ready and not each.draining for each in members),
            "updatedReplicas": sum(each.current and not each.draining for each in members),
            "hosts": sum(not host.gone for host in observed.hosts),
        },
    )


def _degraded(
    observed: ObservedPool,
    members: Sequence[Member],
    failures: Sequence[CreateFailure],
    creates: Creates,
    removals: Removals,
    *,
    short: bool,
) -> dict[str, Verdict | None]:
    """Degraded turns true on a failure, and false only once the pool is whole, so that retries do not flap it."""
    if not short:
        return {DEGRADED: Verdict(False)}
    if messages := sorted(each.message for each in failures if not each.invalid and not each.transient):
        return {DEGRADED: Verdict(True, "LaunchesFailing", "; ".join(dict.fromkeys(messages)))}
    if creates.no_room and not removals.steps and not removals.waits:
        advice = "add a host, or allow maxUnavailable if this is a replacement"
        message = f"{PATH}.hostPlacement.dedicatedHost: there is no room for {creates.no_room} more; {advice}"
        return {DEGRADED: Verdict(True, "HostsFull", message)}
    if unhealthy := [f"instance {each.id} {each.unhealthy}" for each in members if each.unhealthy]:
        return {DEGRADED: Verdict(True, "InstancesUnhealthy", "; ".join(unhealthy[:5]))}
    return {} if observed.was_degraded else {DEGRADED: Verdict(False)}


def _readiness(
    pool: Pool, members: Sequence[Member], validation: Verdict, degraded: Verdict | None, removals: Removals
) -> Readiness:
    staying = [each for each in members if not each.draining]
    ready, current = sum(each.ready for each in staying), sum(each.current for each in staying)
    counted = f"{ready} of {pool.replicas} instances are ready"
    progress = [
        counted if ready < pool.replicas else "",
        f"{current} of {pool.replicas} instances are up to date" if pool.rolling and current < len(staying) else "",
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


def _recheck(observed: ObservedPool, removals: Removals, times: Sequence[datetime], now: datetime) -> float | None:
    """A steady pool needs no requeue: the shared poll wakes it when EC2 shows a change."""
    changing = any(each.state in ("pending", "shutting-down", "stopping") for each in observed.instances)
    changing |= any(host.state in ("pending", "configuring") for host in observed.hosts)
    ours = {each.id for each in observed.instances if each.gone}
    changing |= any(host.occupants & ours for host in observed.hosts if not host.gone)
    waits = [(time - now).total_seconds() for time in times if time > now]
    return min([*waits, *([_REQUEUE_CHANGING] if changing or removals.draining else [])], default=None)
