"""One plan for a pool's hosts and instances together, since each constrains the other."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from adapters.aws.planning import (
    conditions,
    drains,
    images,
    notes,
    packing,
    requests,
    reservations,
    rollout,
    shrinking,
    sizing,
    slots,
    zones,
)
from adapters.aws.planning.breakers import Breakers
from adapters.aws.planning.conditions import VALIDATION_FAILED
from adapters.aws.planning.creates import Creates, failure_after_launch, plan_creates
from adapters.aws.planning.members import Member, assess_members, target_settings
from adapters.aws.planning.node_marks import plan_marks
from adapters.aws.planning.pending import PendingCreates, read_pending
from adapters.aws.planning.removals import RELEASE, Removals, call_off_drain, plan_removals
from adapters.aws.planning.retagging import plan_keeping, plan_retagging
from adapters.aws.planning.retirement import retiring_hosts, with_retirements
from adapters.aws.planning.room import with_room_checked
from adapters.aws.state import COMPONENT, Host, Instance, ObservedPool, ResolvedPool
from reconciler import Intent, Note, Plan, Readiness, Result, Verdict

_REQUEUE_CHANGING = 2.0
_REQUEUE_STUCK = 15.0
# Supplied hosts do not carry our tags, so the shared poll would never show that one has failed or filled up.
_REQUEUE_SUPPLIED = 300.0
_SOONEST_RECHECK, _LATEST_RECHECK = 1.0, 5.0


def plan(desired: ResolvedPool | None, observed: ObservedPool, intents: Sequence[Intent], now: datetime) -> Plan:
    """With `desired` None, this plans the teardown."""
    return images.with_report(_plan(desired, observed, intents, now), desired, observed)


def _plan(desired: ResolvedPool | None, observed: ObservedPool, intents: Sequence[Intent], now: datetime) -> Plan:
    if observed.unknown:
        error = next(iter(observed.unknown.values()))
        denied = Verdict(False, VALIDATION_FAILED, observed.denied) if observed.denied else None
        return Plan(
            result=Result(
                conditions=conditions.stated(observed, error, validation=denied, ec2_outage=observed.ec2_outage)
            ),
            readiness={COMPONENT: Readiness(error=error)},
        )
    pending, observed = read_pending(intents, observed), drains.with_remembered(observed)
    if observed.keep:
        return _let_go(observed, pending)
    if observed.other_cluster:
        return _hold_back(observed)
    if observed.nodes_error and (waiting := _wait_for_nodes(observed.nodes_error, desired, observed, pending, now)):
        return waiting
    if desired is None:
        return _tear_down(observed, pending, now)
    return _converge(*with_retirements(desired, observed, now), pending, now)


def _let_go(observed: ObservedPool, pending: PendingCreates) -> Plan:
    """Nothing would finish a drain, so each is called off. An open intent holds the finalizer meanwhile."""
    nodes = (observed.nodes.get(each.id) for each in observed.instances if not each.terminating)
    steps = [call_off_drain(observed, node, "it outlives the pool") for node in nodes if node and node.drain_started]
    return Plan(
        [*steps, *plan_keeping(observed)],
        seen=pending.seen,
        notes=[notes.Account(observed.account)],
        result=Result(conditions=conditions.stated(observed)),
    )


def _hold_back(observed: ObservedPool) -> Plan:
    """No account is noted, since that note is what says that the pool has started."""
    message = conditions.in_other_cluster(observed)
    return Plan(
        readiness={COMPONENT: Readiness(error=message)},
        result=Result(
            conditions=conditions.stated(observed, message, validation=Verdict(False, VALIDATION_FAILED, message))
        ),
        recheck_after=_REQUEUE_STUCK,
    )


def _wait_for_nodes(
    error: Verdict, desired: ResolvedPool | None, observed: ObservedPool, pending: PendingCreates, now: datetime
) -> Plan | None:
    """Unknown Nodes are not missing, so nothing changes. Only a deletion goes on, once no drain can be hoped for."""
    message = error.message
    if observed.deleted:
        timed_out = observed.drain_timeout and observed.deleted + timedelta(seconds=observed.drain_timeout) <= now
        if observed.kubeconfig_unusable or timed_out or all(each.terminating for each in observed.instances):
            return None
        when = "after nodeDrainTimeout" if observed.drain_timeout else "only if nodeDrainTimeout is set above 0s"
        message += f"; the instances are terminated without a drain {when}"
    faults = (each for each in (error, desired and desired.validation) if each and each.holds is False)
    return Plan(
        readiness={COMPONENT: Readiness(rolling_out=message) if observed.deleted else Readiness(error=message)},
        seen=pending.seen,
        recheck_after=_REQUEUE_CHANGING if observed.deleted else _REQUEUE_STUCK,
        result=Result(
            conditions=conditions.stated(observed, error.message, validation=next(faults, None)),
            status=_machine_counts(observed),
        ),
        # No instance could register meanwhile, so each gets its whole timeout afterwards.
        notes=notes.without_nodeless(observed),
    )


def _tear_down(observed: ObservedPool, pending: PendingCreates, now: datetime) -> Plan:
    members = assess_members(observed, None, now)
    reasons = {each.id: "the pool is being deleted" for each in members}
    removals = plan_removals(observed, members, reasons, pending, (), now)
    return Plan(
        removals.steps,
        readiness={COMPONENT: Readiness(rolling_out="; ".join(removals.waits))},
        seen=pending.seen,
        recheck_after=_recheck(observed, removals, [], now),
        notes=[notes.Account(observed.account), *removals.notes],
        # A pool that is not being deleted comes here when its render fails, and the engine then withholds the steps.
        result=Result(
            conditions=conditions.stated(observed, "the spec could not be rendered"),
            status={**_counts(observed, members), **slots.status(None, observed)}
            if observed.deleted
            else _machine_counts(observed),
        ),
    )


def _converge(desired: ResolvedPool, observed: ObservedPool, pending: PendingCreates, now: datetime) -> Plan:
    pool = desired.pool
    settings, members = target_settings(observed, pool), assess_members(observed, desired, now)
    # New user data may be what lets instances join, even if it replaces nothing.
    exact = settings if pool.user_data_error else requests.settings_digest(pool, exact=True)
    breakers = Breakers.read(observed, members, settings, exact)
    refused = [*observed.failures, *filter(None, [failure_after_launch(observed, pool, settings)])]
    failures, may_allocate = [*refused, *breakers.failures(pool)], breakers.next_host_at <= now
    refusal = next((each for each in failures if each.invalid and each.until > now), None)
    validation = desired.validation
    if refusal and validation.holds:
        validation = Verdict(False, VALIDATION_FAILED, refusal.message)

    layout = zones.read_layout(desired, observed, members, pending, settings)
    # A scale-down chooses its instances first, and then the hosts are packed.
    is_shrinking = pool.aws.dynamic_hosts and zones.is_shrinking(pool, observed)
    if validation.holds and all(each.transient for each in failures) and not is_shrinking:
        members = packing.consolidate(pool, observed, members, pending, layout)
    members = with_room_checked(desired, observed, members, layout)
    in_flight = sum(each.unseen for each in pending.launches)
    current_in_flight = sum(each.unseen for each in pending.launches if each.settings == settings)
    decision = rollout.decide(pool, members, layout, in_flight, current_in_flight, can_launch=bool(validation.holds))
    creates = Creates()
    if validation.holds and desired.refs:
        creates = plan_creates(
            desired, observed, members, pending, layout, decision, failures, now, may_allocate=may_allocate
        )
    keep = {*creates.needed_hosts, *pool.aws.supplied_hosts}
    if validation.holds is None and decision.missing and pool.aws.dynamic_hosts:
        # Validation has no answer yet, and these hosts will be needed as soon as it has.
        keep |= {host.id for host in observed.hosts if host.fits(pool.aws.instance_type)}
    uncordons = [
        call_off_drain(observed, each.node, "the pool needs it again") for each in decision.to_keep if each.node
    ]
    called_off = {each.id for each in decision.to_keep}
    others = [each for each in members if each.id not in called_off]
    removals = plan_removals(observed, others, decision.to_remove, pending, keep, now)

    staying = [each for each in members if not each.draining and each.id not in decision.to_remove]
    in_use = {each.instance.host for each in staying} | creates.needed_hosts
    taggable: list[Instance | Host] = [each.instance for each in staying]
    taggable += (host for host in observed.hosts if host.id in in_use and host.id not in pool.aws.supplied_hosts)
    marks = plan_marks(observed, members, pool.node_marks)
    retagging = plan_retagging(observed, taggable, pool)

    noted: list[Note] = [notes.Account(observed.account), *notes.of_subnets(observed, desired)]
    noted += (notes.Retiring(host, at) for host, at in retiring_hosts(desired, observed, now).items())
    noted += notes.Nodeless.of(observed, {each.id: each.nodeless_since for each in members if each.nodeless_since})
    noted += removals.notes
    noted += zones.to_note(observed, layout, creates.demand)
    noted += shrinking.to_note(pool, observed, layout)
    degraded: Verdict | None = Verdict(False)
    if in_flight or sum(each.ready and (each.current or not pool.rolling) for each in staying) < pool.replicas:
        degraded = conditions.degraded(pool, observed, members, failures, creates, removals)
        if degraded and degraded.reason == reservations.FULL and reservations.roll_goes_on(pool, members, in_flight):
            degraded = None
        failing = any(each.until > now and not each.transient for each in refused)
        released = [step.target.data for step in removals.steps if step.verb == RELEASE and failing]
        wasted = [host for host in released if host.usable and host.fits(pool.aws.instance_type)]
        noted += breakers.notes([each for each in members if each.id in decision.to_remove], wasted, now)
    verdicts = conditions.stated(
        observed,
        validation.message,
        validation=None if validation.holds is None else validation,
        degraded=degraded or conditions.while_short(observed, validation),
        notices=conditions.notices(desired, observed, members, zones.notice(observed, layout, creates.demand)),
        ec2_outage=desired.ec2_outage,
    )

    times = [each.until for each in failures] + [each.unhealthy_at for each in members if each.unhealthy_at]
    times += creates.demand.deadlines.values() if creates.demand else ()
    waits = [desired.revalidate_after, _recheck(observed, removals, times, now)]
    if is_shrinking:
        waits.append(_REQUEUE_CHANGING)
    if pool.aws.supplied_hosts:
        waits.append(_REQUEUE_SUPPLIED)
    if decision.launch and validation.holds and all(each.until <= now for each in failures):
        # Launches are due and no backoff holds them, so they are waiting for a slot on a host, or under a limit.
        slow = ((creates.no_room or creates.limit) and not removals.waits) or _is_mac(pool.aws.instance_type)
        waits.append(_REQUEUE_STUCK if slow else _REQUEUE_CHANGING)
    if any(each.no_room for each in members if each.outdated or each.unhealthy):
        waits.append(_REQUEUE_STUCK)
    return Plan(
        [*sizing.plan_size(pool, observed), *uncordons, *marks, *creates.steps, *retagging, *removals.steps],
        readiness={COMPONENT: conditions.readiness(pool, members, validation, degraded, removals)},
        seen=pending.seen,
        recheck_after=min((each for each in waits if each is not None), default=None),
        notes=noted,
        result=Result(conditions=verdicts, status={**_counts(observed, members), **slots.status(desired, observed)}),
    )


def _machine_counts(observed: ObservedPool) -> dict[str, int]:
    return {
        "replicas": sum(not each.terminating for each in observed.instances),
        "hosts": sum(not host.gone for host in observed.hosts),
    }


def _counts(observed: ObservedPool, members: Sequence[Member]) -> dict[str, int]:
    serving = [each for each in members if not (each.draining or observed.deleted)]
    return _machine_counts(observed) | {
        "readyReplicas": sum(each.ready for each in serving),
        "updatedReplicas": sum(each.current for each in serving),
    }


def _recheck(observed: ObservedPool, removals: Removals, times: Sequence[datetime], now: datetime) -> float | None:
    """A steady pool needs no requeue: the shared poll wakes it when EC2 shows a change."""
    changing = any(each.state in ("pending", "shutting-down", "stopping") for each in observed.instances)
    ours = {each.id for each in observed.instances if each.gone}
    hosts = [host for host in observed.hosts if not host.gone and not _is_mac(host.supports)]
    changing |= any(host.state in ("pending", "configuring") or host.occupants & ours for host in hosts)
    waits = [(time - now).total_seconds() for time in times if time > now]
    if changing:
        # A change may be over in a moment or take many minutes, so reads back off, as they do for an open intent.
        waits.append(min(max(_SOONEST_RECHECK, observed.seconds_since_write / 2), _LATEST_RECHECK))
    if removals.draining:
        waits.append(_REQUEUE_CHANGING)
    return min(waits, default=None)


def _is_mac(instance_type: str) -> bool:
    """A Mac host is scrubbed for hours after each instance, which is too long to poll it quickly."""
    return instance_type.startswith("mac")
