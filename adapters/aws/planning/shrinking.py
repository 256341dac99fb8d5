"""Which zones a scale-down takes its instances from.

Guarantees: a pool on hosts that grows and shrinks back has the zones that it began with, and so gives back the hosts
that it bought. A zone in which Pods have volumes keeps an instance for as long as another could go instead.
Caveats: health and what people have asked for come before both.
"""

import math
from collections import Counter
from collections.abc import Collection, Sequence

from adapters.aws.planning import notes, slots
from adapters.aws.planning.members import Member
from adapters.aws.planning.rollout import by_zone, in_scale_down_order, standing
from adapters.aws.state import Instance, ObservedPool, Pool

# Of the sizes that a pool has grown through, the journal keeps this many of the smallest, and of the largest.
_SIZES_KEPT = 8


def at_stake(instances: Sequence[Instance], journal: Collection[str], replicas: int | None) -> set[str]:
    """The instances whose Pods must be looked up: those of each zone that a new scale-down could empty."""
    alive = [each for each in instances if not each.terminating]
    layout = notes.InZone.layout(journal) or Counter(each.zone for each in alive)
    excess = layout.total() - replicas if replicas and len(layout) > 1 else 0
    return {each.id for each in alive if 0 < layout[each.zone] <= excess}


def shrunk(pool: Pool, observed: ObservedPool, staying: Sequence[Member], layout: Counter[str]) -> Counter[str]:
    """`layout`, cut down to `replicas` unless it is enough to give up places that have no instance."""
    # An instance of depth 1 is the last to leave its zone.
    depth, seen = {}, Counter[str]()
    for each in reversed(ordered := in_scale_down_order(staying, staying)):
        seen[each.instance.zone] += 1
        depth[each.id] = seen[each.instance.zone]
    placed = [each for each in ordered if depth[each.id] <= layout[each.instance.zone]]
    if len(placed) < pool.replicas:
        return layout
    with_volumes = {each.instance.zone for each in staying if each.node and each.node.has_claims}
    earlier = _earlier(observed, pool.replicas)
    began_with = earlier[max(earlier)] if earlier else Counter[str]()
    keeps_zones = not pool.aws.dynamic_hosts or _is_spread(pool, observed, layout)

    def key(member: Member) -> tuple[object, ...]:
        zone, is_last = member.instance.zone, depth[member.id] == 1
        first = (standing(member), is_last and zone in with_volumes)
        if pool.aws.min_zones > 1:
            return *first, -depth[member.id]
        return *first, depth[member.id] <= began_with[zone], is_last and keeps_zones

    return by_zone(sorted(placed, key=key)[len(placed) - pool.replicas :])


def to_note(pool: Pool, observed: ObservedPool, layout: Counter[str]) -> list[notes.AtSize]:
    """Without hosts there is nothing to go back for, since a scale-down evens the zones."""
    if not pool.aws.host_placement:
        return []
    layouts = _earlier(observed, pool.replicas) | ({pool.replicas: layout} if layout.total() == pool.replicas else {})
    sizes = sorted(layouts)
    kept = {*sizes[:_SIZES_KEPT], *sizes[-_SIZES_KEPT:]}
    return [notes.AtSize(size, zone, count) for size in sorted(kept) for zone, count in layouts[size].items()]


def _earlier(observed: ObservedPool, most: int) -> dict[int, Counter[str]]:
    layouts: dict[int, Counter[str]] = {}
    for each in notes.AtSize.read(observed.notes):
        if each.size <= most:
            layouts.setdefault(each.size, Counter())[each.zone] = each.count
    return layouts


def _is_spread(pool: Pool, observed: ObservedPool, layout: Counter[str]) -> bool:
    """Whether the pool is in more zones than its size called for hosts, so that it is not size that put it there."""
    per_host = slots.per_host(observed.hosts, pool.aws.instance_type)
    return not per_host or len(layout) > math.ceil(layout.total() / per_host)
