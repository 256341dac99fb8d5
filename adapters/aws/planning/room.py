"""Which instances could not be replaced if they went first, for want of a slot or under a limit."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

from adapters.aws.planning import reservations, zones
from adapters.aws.planning.members import Member
from adapters.aws.planning.rollout import by_zone
from adapters.aws.spec import PATH
from adapters.aws.state import Host, ObservedPool, Pool, ResolvedPool


def with_room_checked(
    desired: ResolvedPool, observed: ObservedPool, members: Sequence[Member], layout: Counter[str]
) -> list[Member]:
    """`maxUnavailable` and repair remove an instance before its replacement exists, which needs room for one.

    For an instance that works, only room in its own zone counts.
    """
    aws, instances, allocations = desired.pool.aws, observed.instance_headroom, observed.host_headroom
    if instances and instances.left < 0:
        return [replace(each, no_room=f"{instances.limit} is exceeded") for each in members]
    if desired.refs and desired.refs.reservation:
        return reservations.with_room_checked(desired.pool, desired.refs.reservation, members)
    if aws.supplied_hosts and desired.refs:
        hosts, reason = desired.refs.supplied_hosts, f"{PATH}.hostPlacement.dedicatedHost has no room"
    elif aws.dynamic_hosts and allocations and allocations.left <= 0:
        hosts, reason = observed.hosts, f"{allocations.limit} is reached"
    else:
        return list(members)
    allowed = zones.in_spec(desired)
    usable = [host for host in hosts if host.usable and host.fits(aws.instance_type) and host.zone in allowed]
    reusable = {host.id for host in (*usable, *hosts_to_exchange(desired.pool, observed, members))}
    if aws.dynamic_hosts and allocations and allocations.left == 0:
        # Such a host is released with its last instance, which makes room for another.
        reusable |= {host.id for host in hosts if len(host.occupants) == 1}
    staying = [each for each in members if not each.draining]
    in_zone = defaultdict[str, float](float)
    for host in usable:
        in_zone[host.zone] += host.slots[aws.instance_type].available if host.slots else math.inf
    spare = sum(in_zone.values()) - max(desired.pool.replicas - len(staying), 0)
    for zone, vacant in (layout - by_zone(staying)).items():
        in_zone[zone] -= vacant
    checked = []
    for each in members:
        zone, no_room = each.instance.zone, ""
        if (each.outdated or each.unhealthy) and not each.draining and each.instance.host not in reusable:
            if spare < 1:
                no_room = reason
            elif each.ready and zone in allowed and in_zone[zone] < 1:
                no_room = f"{reason} in {zone}" if aws.supplied_hosts else f"{reason} and {zone} has no free slot"
            else:
                spare -= 1
                in_zone[zone] -= 1
        checked.append(replace(each, no_room=no_room) if no_room else each)
    return checked


def hosts_to_exchange(pool: Pool, observed: ObservedPool, members: Sequence[Member]) -> list[Host]:
    """At the limit on hosts, those of no more use that the rolling bounds let the pool empty, release and buy anew."""
    if not (pool.aws.dynamic_hosts and observed.host_headroom and observed.host_headroom.left == 0):
        return []
    ours, staying = {each.id for each in observed.instances}, [each for each in members if not each.draining]
    on_host = defaultdict[str, list[Member]](list)
    for each in staying:
        on_host[each.instance.host].append(each)
    useless = (host for host in observed.hosts if not (host.usable and host.fits(pool.aws.instance_type)))
    unavailable, chosen = max(pool.replicas - sum(not each.unhealthy for each in staying), 0), []
    for host in sorted(useless, key=lambda host: (len(on_host[host.id]), host.id)):
        left = [each for each in on_host[host.id] if not (each.stopped and each.repairable)]
        # An empty host is released at once, unless EC2 refuses, and that can last for a day.
        if host.gone or not host.occupants or host.occupants - ours or not all(_may_go(pool, each) for each in left):
            continue
        working = sum(not each.unhealthy for each in left)
        if not left or unavailable + working <= max(pool.max_unavailable, 0 if working else 1):
            unavailable += working
            chosen.append(host)
    return chosen


def _may_go(pool: Pool, member: Member) -> bool:
    if member.unhealthy:
        return member.repairable
    return bool(member.outdated) and pool.rolling and not member.protected
