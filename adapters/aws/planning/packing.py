"""Where launches go, spread over zones or packed onto hosts, and which dynamic hosts to allocate and keep."""

import math
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from adapters.aws.planning.members import Member, node_for_node
from adapters.aws.planning.pending import PendingCreate, PendingCreates
from adapters.aws.state import Host, Launch, ObservedPool, Pool, Subnet

# EC2 also rate-limits the number of instances launched. Past the burst of 1,000, small batches get through sooner.
MAX_BATCH = 100


@dataclass(frozen=True)
class Constraints:
    """What placement must work around."""

    observed: ObservedPool
    instance_type: str
    subnets: Sequence[Subnet]
    """The subnets that no recent failure rules out."""
    staying: Sequence[Member]
    pending: PendingCreates


@dataclass(frozen=True)
class Placement:
    launches: Sequence[Launch] = ()
    allocate: Sequence[str] = ()
    """A zone for each new host."""
    needed: Collection[str] = frozenset()
    """The dynamic hosts to keep for launches that are still to come."""
    replay: Sequence[PendingCreate] = ()
    """The pending allocations that are still wanted."""
    no_room: int = 0


def spread(constraints: Constraints, count: int) -> Placement:
    """Each instance goes to the emptiest subnet of the emptiest zone."""
    if not constraints.subnets:
        return Placement()
    in_subnet = Counter(
        Subnet(each.instance.subnet, each.instance.zone) for each in constraints.staying if each.current
    )
    for create in constraints.pending.launches:
        in_subnet[create.launch.subnet] += create.unseen
    in_zone, added = Counter(subnet.zone for subnet in in_subnet.elements()), Counter[Subnet]()
    for _ in range(count):
        subnet = min(constraints.subnets, key=lambda each: (in_zone[each.zone], in_subnet[each]))
        in_zone[subnet.zone] += 1
        in_subnet[subnet] += 1
        added[subnet] += 1
    batches = ((subnet, total - start) for subnet, total in added.items() for start in range(0, total, MAX_BATCH))
    return Placement([Launch(subnet, min(left, MAX_BATCH)) for subnet, left in batches])


def onto_supplied(constraints: Constraints, hosts: Sequence[Host], count: int) -> Placement:
    """Fill the user's hosts in the order given. Others may share these hosts, so only EC2's free capacity counts."""
    launches = []
    for host in hosts:
        subnet, size = _subnet_for(constraints, host), min(count, _free_now(constraints, host))
        if subnet and size:
            launches.append(Launch(subnet, size, host.id))
            count -= size
    return Placement(launches, no_room=count)


def onto_dynamic(constraints: Constraints, count: int, missing: int, full_zones: Collection[str]) -> Placement:
    """Place `count` instances now, and keep hosts for all `missing` ones. No host is allocated in `full_zones`."""
    fitting = [host for host in constraints.observed.hosts if not host.gone and host.fits(constraints.instance_type)]
    # EC2 tells how many instances fit on a host only once one exists, so the first host is allocated alone.
    per_host = max((host.slots[constraints.instance_type].total for host in fitting if host.slots), default=0)
    usable = [host for host in fitting if host.usable and _subnet_for(constraints, host)]
    current = Counter(each.instance.host for each in constraints.staying if each.current)
    for create in constraints.pending.launches:
        current[create.launch.host] += create.unseen
    occupied = Counter(each.instance.host for each in constraints.staying)
    usable.sort(key=lambda host: (-current[host.id], -occupied[host.id], host.state != "available", host.id))

    launches, needed = [], set()
    for host in usable:
        room = _free_soon(constraints, host, occupied[host.id], per_host or missing)
        if room and missing > 0:
            needed.add(host.id)
        # A slot that is about to come free is worth waiting for: going elsewhere would leave two hosts half full.
        planned = min(count, room)
        if (size := min(planned, _free_now(constraints, host))) and (subnet := _subnet_for(constraints, host)):
            launches.append(Launch(subnet, size, host.id))
        count, missing = count - planned, missing - room

    zones = list(dict.fromkeys(subnet.zone for subnet in constraints.subnets if subnet.zone not in full_zones))
    hosts_wanted = math.ceil(count / (per_host or count)) if count else 0
    coming = [
        each
        for each in constraints.pending.allocations
        if each.instance_type == constraints.instance_type and each.zone in zones
    ]
    in_zone, allocate = Counter([*(host.zone for host in usable), *(each.zone for each in coming)]), []
    for _ in range(hosts_wanted - len(coming) if zones else 0):
        allocate.append(min(zones, key=in_zone.__getitem__))
        in_zone[allocate[-1]] += 1
    coming.sort(key=lambda each: each.intent.result is None)
    return Placement(launches, allocate, needed, coming[:hosts_wanted])


def consolidate(pool: Pool, observed: ObservedPool, members: Sequence[Member], pending: PendingCreates) -> list[Member]:
    """Mark for replacement whatever sits outside the fullest hosts, if those can hold the whole pool.

    Replacements are launched on the fullest hosts, so those stay the fullest until the other hosts are empty.
    """
    if not (pool.aws.dynamic_hosts and pool.rolling) or any(
        each.unhealthy or each.subnet_unmatched for each in members
    ):
        return list(members)
    load = Counter(each.instance.host for each in members if each.current and not each.draining)
    for create in pending.launches:
        load[create.launch.host] += create.unseen
    ours, fullest, room = {each.id for each in observed.instances}, set(), 0
    for host in sorted(observed.hosts, key=lambda host: (-load[host.id], host.id)):
        slots = host.slots.get(pool.aws.instance_type)
        if room >= pool.replicas or not (slots and load[host.id] and host.state == "available"):
            break
        fullest.add(host.id)
        room += slots.total - len(host.occupants - ours)
    if room < pool.replicas or not fullest:
        return list(members)
    reason = "the pool fits on its other hosts"
    marked = [
        each if each.outdated or each.instance.host in fullest else replace(each, outdated=reason) for each in members
    ]
    return node_for_node(pool, marked)


def _subnet_for(constraints: Constraints, host: Host) -> Subnet | None:
    return next((subnet for subnet in constraints.subnets if subnet.zone == host.zone), None)


def _pending_on(constraints: Constraints, host: Host) -> list[PendingCreate]:
    return [create for create in constraints.pending.launches if create.launch.host == host.id]


def _free_now(constraints: Constraints, host: Host) -> int:
    """The host's free slots according to EC2, less the launches that the host does not show yet."""
    if host.state != "available" or constraints.instance_type not in host.slots:
        return 0
    ours = (each for each in constraints.observed.instances if each.host == host.id and not each.terminating)
    unlisted = sum(each.id not in host.occupants for each in ours)
    unlisted += sum(
        create.unseen - len(create.unseen_ids & host.occupants) for create in _pending_on(constraints, host)
    )
    return max(host.slots[constraints.instance_type].available - unlisted, 0)


def _free_soon(constraints: Constraints, host: Host, staying: int, assumed_total: int) -> int:
    """The host's free slots once the instances that are being removed have gone."""
    total = host.slots[constraints.instance_type].total if host.slots else assumed_total
    # An unidentified occupant is most likely a pending launch: DescribeHosts can show one before DescribeInstances.
    unidentified = len(host.occupants - {each.id for each in constraints.observed.instances if each.host == host.id})
    return max(total - staying - max(unidentified, sum(create.unseen for create in _pending_on(constraints, host))), 0)
