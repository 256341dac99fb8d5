"""What a pool's Dedicated Hosts hold. A host is billed whole, so each free slot is paid for too."""

from collections.abc import Iterable
from typing import NamedTuple

from adapters.aws.state import Host, ObservedPool, ResolvedPool


class Usage(NamedTuple):
    used: int
    """On a supplied host, others' instances count too."""
    free: int


def per_host(hosts: Iterable[Host], instance_type: str) -> int:
    """0 if none of these hosts tells. No call gives this before a host exists."""
    return max((host.slots[instance_type].total for host in hosts if instance_type in host.slots), default=0)


def of_host(host: Host, instance_type: str) -> Usage:
    """A slot is free only if an instance of this type could be launched into it."""
    if not (slots := host.slots.get(instance_type)):
        return Usage(len(host.occupants), 0)
    return Usage(slots.total - slots.available, slots.available if host.usable else 0)


def of_pool(desired: ResolvedPool | None, observed: ObservedPool) -> Usage | None:
    """None for a pool with no hosts to count: on shared tenancy, or where EC2 picks them."""
    hosts = {host.id: host for host in observed.hosts if not host.gone}
    if desired and desired.refs:
        hosts |= {host.id: host for host in desired.refs.supplied_hosts if not host.gone}
    if not (hosts or (desired and desired.pool.aws.dynamic_hosts)):
        return None
    usages = [of_host(host, desired.pool.aws.instance_type if desired else host.supports) for host in hosts.values()]
    return Usage(sum(each.used for each in usages), sum(each.free for each in usages))


def is_known(desired: ResolvedPool) -> bool:
    """Supplied hosts are read with the spec's other references, which can fail."""
    return bool(desired.refs or not desired.pool.aws.supplied_hosts)


def status(desired: ResolvedPool | None, observed: ObservedPool) -> dict[str, int | None]:
    if desired and not is_known(desired):
        return {}
    used, free = of_pool(desired, observed) or (None, None)
    return {"slotsUsed": used, "slotsFree": free}


def billing(hosts: Iterable[Host], instance_type: str, instances: int) -> str:
    """What a new host means, for this many of the pool's instances."""
    if total := per_host(hosts, instance_type):
        return f"a whole host is billed, for {instances} of its {total} {instance_type} slots"
    purpose = f"{'up to ' * (instances > 1)}{instances} {instance_type}"
    return f"a whole host is billed, for {purpose}; EC2 tells how many slots it has only once it exists"
