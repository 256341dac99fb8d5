"""How much of a valid request the account's quotas and EC2's capacity allow, and on which hosts."""

from collections.abc import Iterator, Mapping

from adapters.aws.simulator.api.reservations import room_for
from adapters.aws.simulator.model.region import Region
from adapters.aws.simulator.model.resources import Host, Instance, Launch
from adapters.aws.simulator.protocol.errors import Ec2Error
from adapters.aws.simulator.protocol.wire import matches

_Limit = tuple[int, str, str]
"""How many more fit, and the error code and message for asking beyond that."""


def place_instances(region: Region, launch: Launch) -> list[Host | None]:
    """A host, or None, for each instance to launch: as many as fit, if that is at least MinCount."""
    least, most = launch.request["MinCount"], launch.request["MaxCount"]
    count = min(most, max(least, region.switches.max_per_launch or most))
    limits = list(_instance_limits(region, launch))
    slots: list[Host | None] = []
    if launch.tenancy == "host":
        slots.extend(_free_slots(region, launch))
        if launch.host:
            message = f"Dedicated host {launch.host.id} has insufficient capacity for the instances in this request."
            limits.append((len(slots), "InsufficientCapacityOnHost", message))
        else:
            limits.append((len(slots), "InsufficientHostCapacity", "No host with auto-placement on has capacity."))
    for room, code, message in limits:
        if room < least:
            raise Ec2Error(code, message)
        count = min(count, room)
    return slots[:count] or [None] * count


def check_host_supply(region: Region, zone: str, name: str, quantity: int) -> None:
    """An allocation gets all its hosts or none. `name` is an instance type or a family."""
    switches, family = region.switches, name.partition(".")[0]
    held = [host for host in region.every(Host) if host.ended(region.now) is None]
    quota = switches.host_quota
    if quota is not None and sum(host.family.name == family for host in held) + quantity > quota:
        raise Ec2Error("HostLimitExceeded", f"The request exceeds your limit of {quota} {family} Dedicated Hosts.")
    used = [f"{host.zone}/{(host.type or host.family).name}" for host in held]
    if any(room < quantity for room in _remaining(switches.host_capacity, f"{zone}/{name}", used)):
        raise Ec2Error("InsufficientHostCapacity", f"Insufficient capacity for {name} hosts in {zone}.")


def _instance_limits(region: Region, launch: Launch) -> Iterator[_Limit]:
    switches, subnet, name = region.switches, launch.subnet, launch.type.name
    existing = [each for each in region.every(Instance) if each.ended(region.now) is None]
    active = [each for each in existing if each.is_active(region.now)]
    if (quota := switches.instance_quota) is not None:
        yield quota - len(active), "InstanceLimitExceeded", f"Your quota allows for {quota} running instances."
    if launch.capacity_reservation:
        # The reservation has had its capacity and its share of the quota since it was made.
        yield (
            room_for(region, launch, launch.capacity_reservation),
            "ReservationCapacityExceeded",
            "The requested reservation does not have sufficient compatible and available capacity for this request.",
        )
    elif launch.tenancy != "host":
        shared = [each for each in active if each.host is None and not each.launch.capacity_reservation]
        if (quota := switches.vcpu_quota) is not None:
            yield (
                (quota - sum(each.launch.type.vcpus for each in shared)) // launch.type.vcpus,
                "VcpuLimitExceeded",
                f"You have requested more vCPU capacity than your current vCPU limit of {quota} allows.",
            )
        used = [f"{each.zone}/{each.launch.type.name}" for each in shared]
        for room in _remaining(switches.instance_capacity, f"{subnet.zone}/{name}", used):
            yield (
                room,
                "InsufficientInstanceCapacity",
                f"We currently do not have sufficient {name} capacity in the Availability Zone you requested "
                f"({subnet.zone}).",
            )
    yield (
        switches.subnet_addresses - sum(each.launch.subnet is subnet for each in existing),
        "InsufficientFreeAddressesInSubnet",
        f"There are not enough free addresses in subnet '{subnet.id}' to satisfy the requested number of instances.",
    )


def _remaining(capacity: Mapping[str, int], wanted: str, used: list[str]) -> Iterator[int]:
    for pattern, total in capacity.items():
        if matches(pattern, wanted):
            yield total - sum(matches(pattern, each) for each in used)


def _free_slots(region: Region, launch: Launch) -> Iterator[Host]:
    if launch.host:
        if (state := launch.host.state.at(region.now)) != "available":
            raise Ec2Error("InvalidHostState", f"Dedicated host {launch.host.id} is {state}, and takes no instances.")
        hosts = [launch.host]
    else:
        hosts = [
            host
            for host in region.every(Host)
            if host.auto_placement == "on"
            and host.zone == launch.subnet.zone
            and host.state.at(region.now) == "available"
            and launch.type in host.types
        ]
    for host in hosts:
        yield from [host] * (host.free_vcpus(region.now, region.switches.occupancy_linger) // launch.type.vcpus)
