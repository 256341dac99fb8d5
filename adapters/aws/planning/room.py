"""Which instances could not be replaced if they went first, for want of a slot or under a limit."""

import math
from collections.abc import Sequence
from dataclasses import replace

from adapters.aws.planning import reservations
from adapters.aws.planning.members import Member
from adapters.aws.spec import PATH
from adapters.aws.state import ObservedPool, ResolvedPool


def with_room_checked(desired: ResolvedPool, observed: ObservedPool, members: Sequence[Member]) -> list[Member]:
    """`maxUnavailable` and repair remove an instance before its replacement exists, which needs room for one."""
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
    usable = [host for host in hosts if host.usable and host.fits(aws.instance_type)]
    reusable = {host.id for host in usable}
    if aws.dynamic_hosts and allocations and allocations.left == 0:
        # Such a host is released with its last instance, which makes room for another.
        reusable |= {host.id for host in hosts if len(host.occupants) == 1}
    spare = sum(host.slots[aws.instance_type].available if host.slots else math.inf for host in usable)
    spare -= max(desired.pool.replicas - sum(not each.draining for each in members), 0)
    checked = []
    for each in members:
        needs_a_slot = (each.outdated or each.unhealthy) and not each.draining and each.instance.host not in reusable
        checked.append(replace(each, no_room=reason) if needs_a_slot and spare < 1 else each)
        spare -= bool(needs_a_slot)
    return checked
