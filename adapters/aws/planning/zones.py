"""How many of a pool's replicas belong in each zone, so that a replacement goes where its Pods' volumes are.

Guarantees: only a change of `replicas`, a zone that leaves the spec, or a zone that goes on having no room changes this
layout. It is in the journal before an instance is removed, since EC2 cannot tell afterwards why one was terminated.
Assumptions: the instances of one zone can stand in for each other.
Caveats: without its notes, a pool takes the layout from the instances that it has.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import NamedTuple

from adapters.aws.planning import notes, shrinking
from adapters.aws.planning.members import Member
from adapters.aws.planning.pending import PendingCreate, PendingCreates
from adapters.aws.planning.rollout import (
    RolloutDecision,
    by_zone,
    first_in_each_zone,
    in_removal_order,
    in_scale_down_order,
)
from adapters.aws.state import ObservedPool, Pool, ResolvedPool
from reconciler import Note

ANYWHERE = ""
"""In place of a zone, for a launch that may go to any."""

# A move strands volumes for good, and a lack of capacity often passes. The wait is shorter if the pool is short.
_WAIT_WITH_OLD_INSTANCE, _WAIT_WITHOUT = timedelta(minutes=2), timedelta(seconds=30)


class Vacancy(NamedTuple):
    """A replacement that has yet to be launched."""

    zone: str
    is_served: bool
    """The instance that it replaces still works."""
    is_protected: bool = False
    """That instance is not to be disrupted, so a replacement might use up the surge for long."""
    has_room: bool = True
    """The replacement would have a slot if that instance went first."""


@dataclass(frozen=True, kw_only=True)
class Capacity:
    """Where a launch could go now."""

    in_spec: Collection[str]
    on_hosts: Collection[str]
    """The zones in which a host has a slot, or is about to."""
    refusing: Mapping[str, datetime]
    """The zones with no room, and when each is next tried."""
    is_limited: bool
    """No host may be bought. That is not a zone's doing, so no instance that works is given up for one elsewhere."""
    frees_slots: bool
    """An instance that has room goes ahead of its replacement, which then takes its slot."""


@dataclass(frozen=True)
class Demand:
    zones: Sequence[str] = ()
    """A zone or `ANYWHERE` for each instance that is missing, the most urgent first."""
    in_reserve: int = 0
    """How many of those go anywhere if their zone, which is being tried again, still has no room."""
    shortages: Sequence[notes.NoRoom] = ()
    deadlines: Mapping[str, datetime] = field(default_factory=dict)
    """For each zone that replacements wait for, when they stop waiting."""


def in_spec(desired: ResolvedPool) -> set[str]:
    refs = desired.refs
    if refs is None:
        return set()
    zones = {subnet.zone for subnet in refs.subnets}
    return zones & {host.zone for host in refs.supplied_hosts} if desired.pool.aws.supplied_hosts else zones


def read_layout(
    desired: ResolvedPool, observed: ObservedPool, members: Sequence[Member], pending: PendingCreates, settings: str
) -> Counter[str]:
    """The counts add up to `replicas`, or to less while a scale-up has yet to choose its zones."""
    pool, noted = desired.pool, _noted(observed)
    staying = [each for each in members if not each.draining]
    kept = in_scale_down_order([each for each in staying if each.current or not pool.rolling], staying)
    allowed, short = in_spec(desired), {each.zone for each in notes.NoRoom.read(observed.notes)}
    if not noted and len(kept) > pool.replicas:
        noted = by_zone(kept)
    if noted.total() > pool.replicas:
        noted = shrinking.shrunk(pool, observed, staying, noted)
        # The surplus of a scale-down was not launched in place of any zone's instance.
        short = set() if noted.total() == pool.replicas else short
    # A surge whose cause has passed leaves a zone with more than it had, and that zone is the one to shrink.
    filled, extra, vacant = list[str](), list[str](), noted.copy()
    for zone in (*(each.instance.zone for each in reversed(kept)), *_in_flight(pool, pending, settings).elements()):
        (filled if vacant[zone] > 0 else extra).append(zone)
        vacant[zone] = max(vacant[zone] - 1, 0)

    awaited, unnoted, seen = list[str](), list[str](), Counter[str]()
    for each in reversed(in_removal_order([each for each in staying if each.outdated and pool.rolling], staying)):
        zone = each.instance.zone
        seen[zone] += 1
        if vacant[zone]:
            vacant[zone] -= 1
            # No launch has gone elsewhere for such an instance, so a surplus in another zone does not take its place.
            (filled if each.ready and zone in allowed - short else awaited).append(zone)
        elif seen[zone] > noted[zone]:
            unnoted.append(zone)
    # A launch of earlier settings may or may not have happened. Either way, its zone has been chosen.
    for zone in (Counter(_unseen(pending.launches)) - _in_flight(pool, pending, settings)).elements():
        seen[zone] += 1
        if seen[zone] > noted[zone]:
            unnoted.append(zone)
    # So has that of an allocation with no answer, which only a scale-up makes in a zone that the pool is not in.
    unanswered = {each.zone for each in pending.allocations if each.intent.result is None}
    unnoted += sorted(unanswered & allowed - {*noted, *extra, *unnoted})
    if not noted:
        unnoted += (each.instance.zone for each in members if each.draining and (each.outdated or each.unhealthy))
    awaited += (zone for zone, count in vacant.items() for _ in range(min(count, pool.replicas)))
    # A launch that had to go elsewhere has taken the place of one of the last.
    awaited.sort(key=lambda zone: (zone not in allowed, zone in short))
    if pool.aws.min_zones == 1 or not allowed:
        return Counter([*filled, *extra, *awaited, *unnoted][: pool.replicas])
    places = [*filled, *extra, *(zone for zone in (*awaited, *unnoted) if zone in allowed)]
    return _spread(pool, Counter(places[: pool.replicas]), allowed)


def _spread(pool: Pool, layout: Counter[str], allowed: Collection[str]) -> Counter[str]:
    """Give each replica that has no zone the emptiest of those in use, which are made up to `minZones`."""
    fullest_first = sorted(allowed, key=lambda zone: (-layout[zone], zone))
    chosen = fullest_first[: max(pool.aws.min_zones, sum(zone in allowed for zone in layout))]
    for _ in range(pool.replicas - layout.total()):
        layout[min(chosen, key=layout.__getitem__)] += 1
    return layout


def is_shrinking(pool: Pool, observed: ObservedPool) -> bool:
    """Whether this is the first plan since a scale-down."""
    return _noted(observed).total() > pool.replicas


def vacancies(
    pool: Pool,
    members: Sequence[Member],
    pending: PendingCreates,
    settings: str,
    layout: Counter[str],
    decision: RolloutDecision,
) -> list[Vacancy]:
    """Those whose instances have gone, and then the others in the order in which their instances are to go."""
    staying = [each for each in members if not each.draining]
    kept = [*(each for each in staying if each.current or not pool.rolling), *decision.to_keep]
    vacant = layout - by_zone(kept) - _in_flight(pool, pending, settings)
    outdated = [each for each in staying if each.outdated and pool.rolling and each.id not in decision.to_remove]
    ordered = in_removal_order(outdated, staying)
    unreplaced = first_in_each_zone(ordered[::-1], vacant)
    ordered = [each for each in ordered if each.id in unreplaced]
    occupied = [Vacancy(each.instance.zone, each.ready, each.protected, not each.no_room) for each in ordered]
    empty = vacant - Counter(each.zone for each in occupied)
    return [*(Vacancy(zone, False) for zone in sorted(empty.elements())), *occupied]


def demand(
    observed: ObservedPool,
    layout: Counter[str],
    vacant: Sequence[Vacancy],
    missing: int,
    capacity: Capacity,
    now: datetime,
) -> Demand:
    """Where the `missing` instances are to go. Those that fill no vacancy are a scale-up."""
    left = Counter(each.zone for each in vacant)
    earlier = {(each.zone, each.filled): each for each in notes.NoRoom.read(observed.notes)}
    shortages, deadlines, in_reserve = dict[str, notes.NoRoom](), dict[str, datetime](), 0
    ranked = [(3, ANYWHERE)] * (missing - len(vacant))
    for zone, is_served, is_protected, has_room in vacant:
        goes_to, is_refusing = zone if zone in capacity.in_spec else ANYWHERE, zone in capacity.refusing
        waits = is_served and (capacity.is_limited or (capacity.frees_slots and has_room))
        may_move = goes_to and len(capacity.in_spec) > 1 and not waits
        # A launch that works in the zone changes `filled`, which starts the wait again.
        filled = layout[zone] - left[zone]
        shortage = earlier.get((zone, filled))
        if is_refusing and not shortage:
            shortage = notes.NoRoom(zone, filled, capacity.refusing[zone])
        if shortage and may_move and zone not in capacity.on_hosts:
            shortages[zone] = shortage
            deadline = shortage.since + (_WAIT_WITH_OLD_INSTANCE if is_served else _WAIT_WITHOUT)
            if now < deadline:
                deadlines.setdefault(zone, deadline)
            elif is_refusing:
                goes_to = ANYWHERE
            else:
                in_reserve += 1
        if not is_served:
            rank = 0
        elif is_protected:
            rank = 5
        elif goes_to == ANYWHERE:
            rank = 3
        else:
            # Filling the hosts that the pool holds comes first, so that a roll needs no spare host in every zone.
            rank = 4 if is_refusing else 1 if zone in capacity.on_hosts else 2
        ranked.append((rank, goes_to))
    ranked.sort(key=lambda each: each[0])
    return Demand([zone for _, zone in ranked[:missing]], in_reserve, [*shortages.values()], deadlines)


def losses(observed: ObservedPool, layout: Counter[str]) -> list[notes.ZoneLeft]:
    """The zones that replacements have had to leave since the last edit of the spec, and that have not recovered."""
    noted = _noted(observed)
    had = {each.zone: noted[each.zone] for each in notes.NoRoom.read(observed.notes) if layout - noted}
    had |= {
        each.zone: each.had for each in notes.ZoneLeft.read(observed.notes) if each.generation == observed.generation
    }
    return [notes.ZoneLeft(zone, observed.generation, count) for zone, count in had.items() if layout[zone] < count]


def to_note(observed: ObservedPool, layout: Counter[str], wanted: Demand | None) -> list[Note]:
    """`wanted` is None if no launch could be planned, which says nothing about any zone."""
    shortages = wanted.shortages if wanted else notes.NoRoom.read(observed.notes)
    return [*(notes.InZone(*each) for each in layout.items()), *shortages, *losses(observed, layout)]


def notice(observed: ObservedPool, layout: Counter[str], wanted: Demand | None) -> str:
    moved = (
        f"{each.zone} had no room for replacements, so it has {layout[each.zone]} of its {each.had} instances"
        " and Pods with volumes there may have nowhere to run"
        for each in losses(observed, layout)
    )
    waiting = (
        f"{zone} has no room for a replacement, which may go to another zone from {deadline:%Y-%m-%dT%H:%M:%SZ}"
        for zone, deadline in sorted(wanted.deadlines.items() if wanted else ())
    )
    return "; ".join([*moved, *waiting])


def _noted(observed: ObservedPool) -> Counter[str]:
    return notes.InZone.layout(observed.notes)


def _in_flight(pool: Pool, pending: PendingCreates, settings: str) -> Counter[str]:
    launches = (each for each in pending.launches if each.settings == settings or not pool.rolling)
    return Counter(_unseen(launches))


def _unseen(launches: Iterable[PendingCreate]) -> list[str]:
    return [each.zone for each in launches for _ in range(each.unseen)]
