"""The launch and allocate steps of a plan, and the recent failures that hold them back."""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from adapters.aws.planning import packing, requests, reservations, room, slots, zones
from adapters.aws.planning.members import Member
from adapters.aws.planning.pending import HOST, INSTANCES, PendingCreate, PendingCreates
from adapters.aws.planning.rollout import RolloutDecision
from adapters.aws.state import COMPONENT, CreateFailure, Launch, ObservedPool, Pool, ResolvedPool, ResolvedRefs
from reconciler import Resource, Step

LAUNCH, ALLOCATE = "launch", "allocate"

# Limits the size of status, which holds every open intent and is written before every create.
_MAX_PENDING = 50
_FIRST_DELAY, _MAX_DELAY = 5.0, 300.0


@dataclass(frozen=True)
class Creates:
    steps: Sequence[Step] = ()
    needed_hosts: frozenset[str] = frozenset()
    no_room: int = 0
    limit: str = ""
    """The limit that holds back a launch or an allocation."""
    demand: zones.Demand | None = None


def failure_after_launch(observed: ObservedPool, pool: Pool, settings: str) -> CreateFailure | None:
    """A backoff for instances that EC2 accepted and then terminated, since the last one that started.

    EC2 keeps listing terminated instances, so this backoff needs no cache and survives a restart.
    """
    same = [each for each in observed.instances if each.launched_with(settings)]
    started = (each.launched for each in same if not each.failure_reason and each.state != "pending")
    last_good = max(started, default=None)
    dead = [each for each in same if each.failure_reason and (last_good is None or each.launched >= last_good)]
    if not dead:
        return None
    last = max(dead, key=lambda each: (each.launched, each.id))
    delay = min(_FIRST_DELAY * 2.0 ** min(len({each.token for each in dead}) - 1, 16), _MAX_DELAY)
    message = f"instance {last.id} died: {last.failure_reason}"
    # DryRun does not check a key, and this is all that EC2 says of one that cannot be used.
    if pool.aws.encrypts and last.failure_reason.startswith(("Client.InternalError", "Client.InvalidKMS")):
        message += (
            " (check that kmsKey, or else the account's default EBS key, exists and is enabled,"
            " and that the policy has it: iam-policy --kms-key)"
        )
    return CreateFailure("", message, last.launched + timedelta(seconds=delay))


def plan_creates(
    desired: ResolvedPool,
    observed: ObservedPool,
    members: Sequence[Member],
    pending: PendingCreates,
    layout: Counter[str],
    decision: RolloutDecision,
    failures: Sequence[CreateFailure],
    now: datetime,
    *,
    may_allocate: bool,
) -> Creates:
    pool, refs = desired.pool, desired.refs
    assert refs
    active = [each for each in failures if each.until > now]
    # Throttling is no reason to give up a host or to try another zone.
    unavailable = {each.location for each in active if not each.transient}
    # A zone with no hosts left to allocate may still have room on the hosts that the pool already holds.
    zones_matter = not pool.aws.dynamic_hosts
    subnets = [each for each in refs.subnets if not unavailable & {"", each.id, each.zone if zones_matter else ""}]
    staying = [each for each in members if not each.draining and each.id not in decision.to_remove]
    limit, instances, hosts = "", observed.instance_headroom, observed.host_headroom
    if instances and (left := max(instances.left, 0)) < decision.launch:
        # No host is bought or kept for instances that may not be launched.
        limit, decision = instances.limit, replace(decision, launch=left, missing=left)
    constraints = packing.Constraints(observed, pool.aws.instance_type, subnets, staying, pending)
    vacant = zones.vacancies(pool, members, pending, requests.settings_digest(pool), layout, decision)
    capacity = _capacity(desired, constraints, members, active, now, may_allocate=may_allocate)
    demand = zones.demand(observed, layout, vacant, decision.missing, capacity, now)
    wanted = demand.zones[: decision.launch]
    if pool.aws.dynamic_hosts:
        full_zones = unavailable if may_allocate else {each.zone for each in refs.subnets}
        missing = [*demand.zones, *[zones.ANYWHERE] * demand.in_reserve]
        placement = packing.onto_dynamic(constraints, wanted, missing, full_zones)
        if hosts and (left := max(hosts.left, 0)) < len(placement.allocate):
            limit, placement = hosts.limit, replace(placement, allocate=placement.allocate[:left])
    elif pool.aws.supplied_hosts:
        supplied = [host for host in refs.supplied_hosts if host.id not in unavailable]
        placement = packing.onto_supplied(constraints, supplied, wanted)
    elif refs.reservation:
        count = min(decision.launch, reservations.free_slots(refs.reservation, pending))
        # EC2 may already count a launch that is in flight, so a shortage shows only when there is none.
        no_room = 0 if pending.launches or count else decision.launch
        placement = replace(packing.spread(constraints, wanted[:count]), no_room=no_room)
    else:
        placement = packing.spread(constraints, wanted)

    builder = _Builder(pool, refs, observed, pending)
    allocations = (builder.allocate(each.zone, count, each.intent.name) for each, count in placement.replay)
    still_wanted = _launches_still_wanted(constraints, pool, unavailable)
    launches = (
        builder.launch(each.launch, each.intent.name, secure_defaults=secure_defaults)
        for each in still_wanted
        for secure_defaults in (True, False)
    )
    # A pending create is sent again only if the request is identical, since EC2 ties a token to its parameters.
    sent = [(each.intent.name, each.intent.parameters) for each in (*pending.launches, *pending.allocations)]
    replays = [step for step in (*launches, *allocations) if (step.target.name, step.intent) in sent]
    new = itertools.chain(
        map(builder.launch, placement.launches), itertools.starmap(builder.allocate, placement.allocate)
    )
    steps = [*replays, *itertools.islice(new, max(_MAX_PENDING - len(sent), 0))]
    throttled = any(each.transient for each in active)
    no_room = 0 if unavailable else placement.no_room
    return Creates(() if throttled else steps, frozenset(placement.needed), no_room, limit, demand)


def _capacity(
    desired: ResolvedPool,
    constraints: packing.Constraints,
    members: Sequence[Member],
    active: Sequence[CreateFailure],
    now: datetime,
    *,
    may_allocate: bool,
) -> zones.Capacity:
    pool, refs, observed = desired.pool, desired.refs, constraints.observed
    assert refs
    retry_at = {each.location: each.until for each in active if not each.transient}
    allowed, reachable = zones.in_spec(desired), {subnet.zone for subnet in constraints.subnets}
    is_limited = not may_allocate or bool(observed.host_headroom and observed.host_headroom.left <= 0)
    if pool.aws.dynamic_hosts:
        on_hosts = packing.zones_with_slots(constraints, observed.hosts)
        on_hosts |= {host.zone for host in room.hosts_to_exchange(pool, observed, members)} & reachable
        elsewhere = set() if is_limited else reachable - retry_at.keys()
    elif pool.aws.supplied_hosts:
        on_hosts = packing.zones_with_slots(constraints, [h for h in refs.supplied_hosts if h.id not in retry_at])
        elsewhere = set()
    else:
        # EC2 picks the host, if there is one, so all that is known is which slots the pool itself is giving up.
        on_hosts = {
            on[0].zone for host, on in constraints.instances_on.items() if host and constraints.is_leaving(host)
        }
        elsewhere = reachable
    # A failure that holds back every launch says nothing about a zone.
    refusing = () if "" in retry_at else allowed - on_hosts - elsewhere
    return zones.Capacity(
        in_spec=allowed,
        on_hosts=on_hosts,
        refusing={zone: retry_at.get(zone, now) for zone in refusing},
        is_limited=pool.aws.dynamic_hosts and is_limited,
        frees_slots=bool(pool.aws.host_placement and pool.max_unavailable),
    )


def _launches_still_wanted(
    constraints: packing.Constraints, pool: Pool, unavailable: set[str]
) -> Iterator[PendingCreate]:
    pending = sorted(constraints.pending.launches, key=lambda each: each.intent.result is None)
    count = sum(each.current or not pool.rolling for each in constraints.staying)
    hosts = {*pool.aws.supplied_hosts, *(host.id for host in constraints.observed.hosts if host.usable)} - unavailable
    for create in pending:
        if create.settings == requests.settings_digest(pool):
            count += create.unseen
            placeable = create.launch.subnet in constraints.subnets and create.launch.host in {"", *hosts}
            if create.intent.result is None and count <= pool.replicas and placeable:
                yield create


class _Builder:
    def __init__(self, pool: Pool, refs: ResolvedRefs, observed: ObservedPool, pending: PendingCreates) -> None:
        self._pool, self._refs, self._observed = pool, refs, observed
        self._hosts = {host.id: host for host in (*observed.hosts, *refs.supplied_hosts)}
        # A step that takes an open intent's name replays that intent, so new steps skip those numbers. Counting from
        # the number of machines also keeps the successive plans of one reconcile from reusing a name.
        taken = {each.intent.name.rpartition("#")[2] for each in (*pending.launches, *pending.allocations)}
        numbers = map(str, itertools.count(len(observed.instances) + len(observed.hosts) + 1))
        self._numbers = (number for number in numbers if number not in taken)

    def launch(self, launch: Launch, name: str = "", *, secure_defaults: bool = True) -> Step:
        owner_tags = self._observed.owner_tags
        request = requests.launch_request(self._pool, self._refs, owner_tags, launch, secure_defaults=secure_defaults)
        name = name or f"{launch.host or launch.subnet.id}#{next(self._numbers)}"
        target = Resource(COMPONENT, INSTANCES, name, journal_entry=self._observed.place, data=request)
        reason, event = f"the pool needs {launch.size} more", ""
        if host := self._hosts.get(launch.host):
            used, free = slots.of_host(host, self._pool.aws.instance_type)
            reason += f", which leaves {max(free - launch.size, 0)} of the host's {used + free} slots free"
            # HostAllocated cannot say how many slots the first host has, so this Event does.
            event = "" if used else "FirstOnHost"
        parameters = requests.launch_parameters(self._pool, launch, request)
        return Step(LAUNCH, target, reason, intent=parameters, event=event, count=launch.size)

    def allocate(self, zone: str, instances: int, name: str = "") -> Step:
        request = requests.allocate_request(self._pool, self._observed.owner_tags, zone)
        name = name or f"{zone}#{next(self._numbers)}"
        target = Resource(COMPONENT, HOST, name, journal_entry=self._observed.place, data=request)
        # Stage 1 runs after launches, so that a failing launch is noticed before more hosts are bought.
        parameters = requests.allocate_parameters(request)
        reason = slots.billing(self._observed.hosts, self._pool.aws.instance_type, instances)
        return Step(ALLOCATE, target, reason, stage=1, intent=parameters, event="HostAllocated")
