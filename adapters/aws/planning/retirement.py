"""Dedicated Hosts that EC2 is about to retire. It says so only through the scheduled events of their instances."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, timedelta

from adapters.aws.planning.notes import Retiring
from adapters.aws.state import RETIRING, Host, ObservedPool, ResolvedPool

_SHUNNED_FOR = timedelta(days=1)


def retiring_hosts(desired: ResolvedPool, observed: ObservedPool, now: datetime) -> dict[str, datetime]:
    """The date for each. The journal keeps it, or a host would look sound again once its last instance had left."""
    if not desired.pool.auto_repair:
        return {}
    held = {*desired.pool.aws.supplied_hosts, *(host.id for host in observed.hosts if not host.gone)}
    dates = {each.host: each.at for each in Retiring.read(observed.notes) if now - _SHUNNED_FOR < each.at}
    dates |= {each.host: at for each in observed.instances if (at := each.health.retires_at) and not each.terminating}
    return {id: at for id, at in dates.items() if id in held}


def with_retirements(desired: ResolvedPool, observed: ObservedPool, now: datetime) -> tuple[ResolvedPool, ObservedPool]:
    """The same pool, in which a retiring host takes no launch, and retires every instance that is on it."""
    if not (dates := retiring_hosts(desired, observed, now)):
        return desired, observed

    def marked(hosts: Sequence[Host]) -> list[Host]:
        return [replace(host, state=RETIRING) if host.id in dates and host.usable else host for host in hosts]

    instances = [
        replace(each, health=each.health._replace(retires_at=dates[each.host])) if each.host in dates else each
        for each in observed.instances
    ]
    refs = desired.refs and replace(desired.refs, supplied_hosts=marked(desired.refs.supplied_hosts))
    return replace(desired, refs=refs), replace(observed, instances=instances, hosts=marked(observed.hosts))
