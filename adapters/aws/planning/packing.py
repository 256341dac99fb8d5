"""Where launches go, spread over zones or packed onto hosts, and which dynamic hosts to allocate and keep."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from adapters.aws.planning import requests, slots
from adapters.aws.planning.members import Member, node_for_node
from adapters.aws.planning.pending import PendingCreate, PendingCreates
from adapters.aws.planning.zones import ANYWHERE
from adapters.aws.state import Host, Instance, Launch, ObservedPool, Pool, Subnet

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

    @cached_property
    def instances_on(self) -> Mapping[str, list[Instance]]:
        by_host = defaultdict(list)
        for each in self.observed.instances:
            by_host[each.host].append(each)
        return by_host

    @cached_property
    def staying_on(self) -> Counter[str]:
        return Counter(each.instance.host for each in self.staying)

    def is_leaving(self, host: str) -> bool:
        """Whether one of the pool's instances is about to give up its slot on this host."""
        return sum(not each.gone for each in self.instances_on[host]) > self.staying_on[host]


@dataclass(frozen=True)
class Placement:
    launches: Sequence[Launch] = ()
    allocate: Sequence[tuple[str, int]] = ()
    """For each new host, its zone and how many instances it is for."""
    needed: Collection[str] = frozenset()
    """The dynamic hosts to keep for launches that are still to come."""
    replay: Sequence[tuple[PendingCreate, int]] = ()
    """The pending allocations that are still wanted, and for how many instances."""
    no_room: int = 0


def spread(constraints: Constraints, zones: Sequence[str]) -> Placement:
    """Each instance goes to the emptiest subnet of its zone or, if it has none, of the emptiest zone."""
    in_subnet = Counter(
        Subnet(each.instance.subnet, each.instance.zone) for each in constraints.staying if each.current
    )
    for create in constraints.pending.launches:
        in_subnet[create.launch.subnet] += create.unseen
    in_zone, added = Counter(subnet.zone for subnet in in_subnet.elements()), Counter[Subnet]()
    for zone in sorted(zones, key=lambda zone: zone == ANYWHERE):
        if not (subnets := [each for each in constraints.subnets if zone in (each.zone, ANYWHERE)]):
            continue
        subnet = min(subnets, key=lambda each: (in_zone[each.zone], in_subnet[each]))
        in_zone[subnet.zone] += 1
        in_subnet[subnet] += 1
        added[subnet] += 1
    batches = ((subnet, total - start) for subnet, total in added.items() for start in range(0, total, MAX_BATCH))
    return Placement([Launch(subnet, min(left, MAX_BATCH)) for subnet, left in batches])


def onto_supplied(constraints: Constraints, hosts: Sequence[Host], zones: Sequence[str]) -> Placement:
    """Fill the user's hosts in the order given. Others may share these hosts, so only EC2's free capacity counts."""
    launches, wanted = [], Counter(zones)
    for host in hosts:
        subnet = _subnet_for(constraints, host)
        if subnet and (size := _take(wanted, host.zone, _free_now(constraints, host))):
            launches.append(Launch(subnet, size, host.id))
    return Placement(launches, no_room=wanted.total())


def onto_dynamic(
    constraints: Constraints, zones: Sequence[str], missing: Sequence[str], full_zones: Collection[str]
) -> Placement:
    """Place an instance in each of `zones` now, and keep hosts for all `missing` ones.

    No host is allocated in `full_zones`.
    """
    fitting = [host for host in constraints.observed.hosts if not host.gone and host.fits(constraints.instance_type)]
    # EC2 tells how many instances fit on a host only once one exists. Until then, one is taken to hold them all.
    per_host = slots.per_host(fitting, constraints.instance_type) or len(missing)
    usable = [host for host in fitting if host.usable and _subnet_for(constraints, host)]
    current = Counter(each.instance.host for each in constraints.staying if each.current)
    for create in constraints.pending.launches:
        current[create.launch.host] += create.unseen
    occupied = constraints.staying_on
    # Of empty hosts, one that was bought for a scale-up comes before one that a roll has left in a zone in use.
    held = Counter([*(each.instance.zone for each in constraints.staying), *missing])
    held.update(each.zone for each in constraints.pending.launches)
    usable.sort(
        key=lambda host: (-current[host.id], -occupied[host.id], held[host.zone], host.state != "available", host.id)
    )

    launches, needed, wanted, wanted_later = [], set(), Counter(zones), Counter(missing)
    for host in usable:
        room = _free_soon(constraints, host, per_host)
        if _take(wanted_later, host.zone, room):
            needed.add(host.id)
        # A slot that is about to come free is worth waiting for: going elsewhere would leave two hosts half full.
        planned = _take(wanted, host.zone, room)
        if (size := min(planned, _free_now(constraints, host))) and (subnet := _subnet_for(constraints, host)):
            launches.append(Launch(subnet, size, host.id))

    open_zones = list(dict.fromkeys(subnet.zone for subnet in constraints.subnets if subnet.zone not in full_zones))
    coming = [each for each in _allocations(constraints) if each.zone in open_zones]
    coming.sort(key=lambda each: each.intent.result is None)
    replay = [(each, _take(wanted_later, each.zone, per_host)) for each in coming if _take(wanted, each.zone, per_host)]
    in_zone, allocate = Counter([*(host.zone for host in usable), *(each.zone for each in coming)]), []
    while choices := [zone for zone in open_zones if wanted[zone]] or (open_zones if wanted[ANYWHERE] else []):
        zone = min(choices, key=in_zone.__getitem__)
        allocate.append((zone, _take(wanted_later, zone, per_host)))
        in_zone[zone] += 1
        _take(wanted, zone, per_host)
    # A limit may allow only the first, which must be for the most urgent launch.
    urgency = {zone: at for at, zone in enumerate(dict.fromkeys(zones))}
    allocate.sort(key=lambda each: urgency.get(each[0], len(urgency)))
    return Placement(launches, allocate, needed, replay)


def zones_with_slots(constraints: Constraints, hosts: Sequence[Host]) -> set[str]:
    """Where one of these hosts, or one that is being allocated, has a free slot or is about to."""

    def has_slot(host: Host) -> bool:
        if len(host.slots) > 1:
            # Instances of other sizes may be on it, so its free slots cannot be counted ahead.
            return bool(_free_now(constraints, host)) or constraints.is_leaving(host.id)
        return bool(_free_soon(constraints, host, 1))

    usable = (host for host in hosts if host.usable and host.fits(constraints.instance_type))
    zones = {host.zone for host in usable if has_slot(host)}
    zones |= {each.zone for each in _allocations(constraints) if each.intent.result}
    return zones & {subnet.zone for subnet in constraints.subnets}


def consolidate(
    pool: Pool, observed: ObservedPool, members: Sequence[Member], pending: PendingCreates, layout: Counter[str]
) -> list[Member]:
    """Mark for replacement whatever sits outside a zone's fullest hosts, if those can hold all that belong there.

    Replacements are launched on the fullest hosts, so those stay the fullest until the other hosts are empty.
    """
    is_unsettled = layout.total() < pool.replicas or any(each.unhealthy or each.subnet_unmatched for each in members)
    # A launch of earlier settings holds a slot that no replacement can take, and may never show.
    is_unsettled |= any(each.settings != requests.settings_digest(pool) for each in pending.launches)
    if is_unsettled or not (pool.aws.dynamic_hosts and pool.rolling):
        return list(members)
    load = Counter(each.instance.host for each in members if each.current and not each.draining)
    for create in pending.launches:
        load[create.launch.host] += create.unseen
    ours, fullest, room, closed = {each.id for each in observed.instances}, set(), Counter[str](), set()
    # These could not be emptied, so they stay however few instances they have.
    pinned = {each.instance.host for each in members if each.protected and each.current and not each.draining}
    for host in sorted(observed.hosts, key=lambda host: (host.id not in pinned, -load[host.id], host.id)):
        capacity = host.slots.get(pool.aws.instance_type)
        if capacity and load[host.id] and host.state == "available":
            if host.id in pinned or (room[host.zone] < layout[host.zone] and host.zone not in closed):
                fullest.add(host.id)
                room[host.zone] += capacity.total - len(host.occupants - ours)
        else:
            closed.add(host.zone)
    packed = {zone for zone, count in layout.items() if room[zone] >= count}
    marked = [
        replace(each, outdated="its zone's instances fit on the other hosts there")
        if each.current and each.instance.zone in packed and each.instance.host not in fullest
        else each
        for each in members
    ]
    return node_for_node(pool, marked)


def _take(wanted: Counter[str], zone: str, room: int) -> int:
    """Take out of `wanted` what fits in this much room in a zone, starting with the zone's own. Returns how many."""
    own = min(wanted[zone], room)
    others = min(wanted[ANYWHERE], room - own)
    wanted.subtract({zone: own, ANYWHERE: others})
    return own + others


def _allocations(constraints: Constraints) -> list[PendingCreate]:
    return [each for each in constraints.pending.allocations if each.instance_type == constraints.instance_type]


def _subnet_for(constraints: Constraints, host: Host) -> Subnet | None:
    return next((subnet for subnet in constraints.subnets if subnet.zone == host.zone), None)


def _pending_on(constraints: Constraints, host: Host) -> list[PendingCreate]:
    return [create for create in constraints.pending.launches if create.launch.host == host.id]


def _free_now(constraints: Constraints, host: Host) -> int:
    """The host's free slots according to EC2, less the launches that the host does not show yet."""
    if host.state != "available" or constraints.instance_type not in host.slots:
        return 0
    ours = (each for each in constraints.instances_on[host.id] if not each.terminating)
    unlisted = sum(each.id not in host.occupants for each in ours)
    unlisted += sum(
        create.unseen - len(create.unseen_ids & host.occupants) for create in _pending_on(constraints, host)
    )
    return max(host.slots[constraints.instance_type].available - unlisted, 0)


def _free_soon(constraints: Constraints, host: Host, assumed_total: int) -> int:
    """The host's free slots once the instances that are being removed have gone."""
    total = host.slots[constraints.instance_type].total if host.slots else assumed_total
    # An unidentified occupant is most likely a pending launch: DescribeHosts can show one before DescribeInstances.
    unidentified = len(host.occupants - {each.id for each in constraints.instances_on[host.id]})
    unseen = sum(create.unseen for create in _pending_on(constraints, host))
    return max(total - constraints.staying_on[host.id] - max(unidentified, unseen), 0)
