"""How many instances to launch, and which to remove.

Guarantees: launches never take the pool past `replicas + max_surge`, counting pending and draining instances.
A ready instance is removed for being outdated only while `replicas - max_unavailable` others are ready.
The one to go is in a zone that has its replacement, unless `max_unavailable` lets it go ahead of that.
While replacements fail, repair goes on replacing those, and takes no further instance.
A drain that disruption budgets hold up stops no repair, and is called off if the pool needs that instance again.
Assumptions: `max_surge + max_unavailable` is at least 1.
Caveats: a pool that cannot launch treats `max_unavailable` as 0 and repairs nothing, but still scales down.
The same holds for each instance whose replacement would have no room.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import takewhile

from adapters.aws.planning.members import Member
from adapters.aws.state import Pool


@dataclass(frozen=True)
class RolloutDecision:
    to_remove: dict[str, str]
    """The reason, by instance id."""
    launch: int
    """How many may be launched now."""
    missing: int
    """How many remain to be launched in all."""
    to_keep: Sequence[Member] = ()
    """Those whose drains are to be called off."""


def decide(
    pool: Pool,
    members: Sequence[Member],
    layout: Counter[str],
    in_flight: int,
    current_in_flight: int,
    *,
    can_launch: bool,
) -> RolloutDecision:
    """`layout` says how many of the replicas belong in each zone."""
    staying = [each for each in members if not each.draining]
    kept = [each for each in staying if each.current or not pool.rolling]
    outdated = [each for each in staying if not each.current and pool.rolling]
    on_the_way = current_in_flight if pool.rolling else in_flight

    surplus = first_in_each_zone(in_scale_down_order(kept, staying), by_zone(kept) - layout)
    to_remove = dict.fromkeys(surplus, "there are more than spec.replicas")
    kept = [each for each in kept if each.id not in to_remove]
    floor = max(pool.replicas - (pool.max_unavailable if can_launch else 0), 0)
    replaceable = _replaceable(outdated, kept, staying, layout, floor, pool.replicas)
    to_remove |= {each.id: each.outdated for each in replaceable}
    if can_launch and (pool.max_unhealthy is None or sum(bool(e.unhealthy) for e in members) <= pool.max_unhealthy):
        rest = [each for each in members if each.id not in to_remove]
        to_remove |= {each.id: f"it {each.unhealthy}" for each in _to_repair(pool, rest, in_flight)}

    missing = max(pool.replicas - len(kept) - on_the_way, 0)
    room = pool.replicas + pool.max_surge - len(members) - in_flight
    # While validation has no answer, it is not known which instances are up to date.
    standing_by = [each for each in members if can_launch and _stands_by(pool, each)]
    # One that is in another zone than the missing instance takes its place only if none could be launched,
    # and never the place of one that still works.
    in_place = first_in_each_zone(standing_by, layout - by_zone(kept))
    held = [*kept, *(each for each in outdated if each.ready), *(each for each in standing_by if each.id in in_place)]
    elsewhere = pool.replicas - layout.total() + (0 if room > 0 else (layout - by_zone(held)).total())
    to_keep = sorted(standing_by, key=lambda each: each.id not in in_place)[: min(len(in_place) + elsewhere, missing)]
    missing -= len(to_keep)
    return RolloutDecision(to_remove, max(min(missing, room), 0), missing, to_keep)


def by_zone(members: Iterable[Member]) -> Counter[str]:
    return Counter(each.instance.zone for each in members)


def first_in_each_zone(members: Iterable[Member], counts: Counter[str]) -> set[str]:
    """The ids of as many of each zone's members as `counts` says."""
    left, chosen = counts.copy(), set()
    for each in members:
        if left[each.instance.zone] > 0:
            left[each.instance.zone] -= 1
            chosen.add(each.id)
    return chosen


def in_scale_down_order(kept: Sequence[Member], staying: Sequence[Member]) -> list[Member]:
    # A roll cannot put the annotation ahead of readiness as this does, or it would break its bound on unavailability.
    return sorted(in_removal_order(kept, staying), key=lambda each: not _is_chosen(each))


def standing(member: Member) -> tuple[object, ...]:
    """What counts in a scale-down before any zone or host does. The lowest goes first."""
    return not _is_chosen(member), *_state(member)


def _state(member: Member) -> tuple[object, ...]:
    return not member.unhealthy, member.ready, member.has_ready_node, _preference(member)


def _is_chosen(member: Member) -> bool:
    return bool(member.node and member.node.scale_down_first and not member.node.do_not_disrupt)


def _preference(member: Member) -> tuple[bool, ...]:
    """What people have asked for. The lowest goes first."""
    if not (node := member.node):
        return False, True, False, True
    return node.do_not_disrupt, not node.scale_down_first, node.spared, not node.cordoned


def _is_held_up(member: Member) -> bool:
    return member.draining and member.ready and member.has_ready_node


def _stands_by(pool: Pool, member: Member) -> bool:
    return _is_held_up(member) and (member.current or not pool.rolling)


def _replaceable(
    outdated: list[Member], kept: list[Member], staying: list[Member], layout: Counter[str], floor: int, replicas: int
) -> list[Member]:
    # Even unready outdated instances wait for ready replacements, because in an outage every Node can look unready.
    serving = len(outdated) + sum(each.ready for each in kept)
    replaced, allowance = max(serving - replicas, 0), max(serving - floor, 0)
    # Unready instances sort first, so a ready instance is removed only if `floor` others are ready.
    ordered = in_removal_order(outdated, staying)
    succeeded = first_in_each_zone(ordered, by_zone([*outdated, *(each for each in kept if each.ready)]) - layout)
    ordered.sort(key=lambda each: (each.ready, each.id not in succeeded))
    ahead = list(takewhile(lambda each: each.ready or not each.no_room, ordered[replaced:]))
    return [*ordered[:replaced], *(each for each in ahead if not each.no_room)][:allowance]


def _to_repair(pool: Pool, members: Sequence[Member], in_flight: int) -> list[Member]:
    """Every stopped instance, but only a few with unready Nodes, since the cause of that may be the cluster."""
    unhealthy = [each for each in members if each.unhealthy and each.repairable and not (each.draining or each.no_room)]
    others = [each for each in members if not _is_held_up(each)]
    recovering = in_flight + sum(each.draining or not (each.ready or each.unhealthy) for each in others)
    # Drains that will not be called off use up the surge, and past that a replacement could not be launched.
    leaving = sum(_is_held_up(each) and not _stands_by(pool, each) for each in members)
    size = len(others) + leaving + in_flight
    short = max(pool.replicas + min(leaving, pool.max_surge) - size, 0)
    has_room = size <= pool.replicas + pool.max_surge or not leaving
    allowance = max(max(pool.max_unavailable, 1) - recovering - short, 0) if has_room else 0
    # The newest go first, so a replacement that has not joined uses up the allowance again.
    unhealthy.sort(key=lambda each: (each.instance.launched, each.id), reverse=True)
    return [each for each in unhealthy if each.stopped] + [each for each in unhealthy if not each.stopped][:allowance]


def in_removal_order(candidates: Sequence[Member], staying: Sequence[Member]) -> list[Member]:
    """By health, then by what people have asked for, then outdated ones, then whichever frees a host or evens zones.

    The order is the same after a restart, so a removal that EC2 does not show yet picks the same instance again.
    """
    on_host = Counter(each.instance.host for each in staying)
    current_on_host = Counter(each.instance.host for each in staying if each.current)
    # An instance's rank in its zone, oldest first. Taking the highest ranks first drains the fullest zones.
    rank, in_zone = {}, Counter[str]()
    for each in sorted(staying, key=lambda each: (each.instance.launched, each.id)):
        in_zone[each.instance.zone] += 1
        rank[each.id] = in_zone[each.instance.zone]

    def key(member: Member) -> tuple[object, ...]:
        host = member.instance.host
        # Replacements are packed beside up-to-date instances, so an outdated instance there frees a useful slot.
        beside_new = 0 if member.current else current_on_host[host]
        by_host = (-beside_new, on_host[host], host) if host else (0, 0, "")
        return (*_state(member), member.current, *by_host, -rank[member.id], member.id)

    return sorted(candidates, key=key)
