"""A pool's instances, each assessed as ready or not, up to date or not, and healthy or not."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from adapters.aws.planning import notes, requests
from adapters.aws.state import Instance, Node, ObservedPool, Pool, ResolvedPool

# A reboot fails the status checks for a while, and EC2's own recovery of an instance takes minutes.
_IMPAIRMENT_TOLERATED = timedelta(minutes=5)


@dataclass(frozen=True, slots=True)
class Member:
    instance: Instance
    node: Node | None
    ready: bool = False
    outdated: str = ""
    """Why the instance must be replaced; empty if it is up to date."""
    unhealthy: str = ""
    """Why the instance is not expected to become ready."""
    repairable: bool = False
    unhealthy_at: datetime | None = None
    """When the instance will count as unhealthy, if nothing changes."""
    nodeless_since: datetime | None = None
    """When it was first seen without the Node that it should have."""
    no_room: str = ""
    """Why no replacement could be launched, even once this instance had gone."""
    subnet_unmatched: bool = False
    """Its subnet has stopped matching a filter that is still in the spec."""

    @property
    def id(self) -> str:
        return self.instance.id

    @property
    def current(self) -> bool:
        return not self.outdated

    @property
    def draining(self) -> bool:
        """A draining instance counts as removed, unless its drain is called off."""
        return bool(self.node and self.node.drain_started)

    @property
    def has_ready_node(self) -> bool:
        return bool(self.node and self.node.ready)

    @property
    def protected(self) -> bool:
        """Whether its Node, or a Pod on it, asks not to be disrupted."""
        return bool(self.node and (self.node.do_not_disrupt or self.node.spared))

    @property
    def stopped(self) -> bool:
        return self.instance.state in ("stopping", "stopped")


def assess_members(observed: ObservedPool, desired: ResolvedPool | None, now: datetime) -> list[Member]:
    """Every instance that is not terminating."""
    instances = [each for each in observed.instances if not each.terminating]
    if desired is None:
        return [Member(each, observed.nodes.get(each.id)) for each in instances]
    pool, refs, settings = desired.pool, desired.refs, target_settings(observed, desired.pool)
    degraded = degraded_hosts(desired, observed) if pool.auto_repair else {}
    elsewhere = {each.subnet for each in instances} - {each.id for each in refs.subnets} if refs else set()
    unmatched = elsewhere & {each.subnet for each in notes.matched_subnets(observed, desired)}
    supplied, removed = pool.aws.supplied_hosts, elsewhere - unmatched
    # Settings that differ only in whether a change to the user data counts are the same settings.
    spellings = [] if pool.user_data_error else [requests.Spellings(pool), requests.Spellings(pool, exact=True)]
    outdated = {
        each.id: "EC2 is about to retire it" for each in instances if pool.auto_repair and each.health.retires_at
    }
    outdated |= {each.id: f"its host is {degraded[each.host]}" for each in instances if each.host in degraded}
    outdated |= {
        each.id: "its launch settings are out of date"
        for each in instances
        if not (each.launched_with(settings) or any(spelling.match(each) for spelling in spellings))
        or each.subnet in removed
        or (supplied and each.host not in supplied)
    }
    reserved = pool.aws.reservation_id
    outside = {each.id for each in instances if reserved and each.reservation != reserved}
    outdated |= dict.fromkeys(outside, f"it is not in the capacity reservation {reserved}")
    missed, members = notes.Nodeless.by_instance(observed), []
    for instance in instances:
        node = observed.nodes.get(instance.id)
        since = None if node or pool.registration_timeout is None else missed.get(instance.id, now)
        running = instance.state == "running"
        unhealthy, unhealthy_at = _health(instance, node, since, pool, now)
        member = Member(
            instance,
            node,
            ready=running and not unhealthy and (pool.registration_timeout is None or bool(node and node.ready)),
            outdated=outdated.get(instance.id, ""),
            unhealthy=unhealthy,
            # An instance that never became a Node is a failed launch, which is retried even without autoRepair.
            repairable=pool.auto_repair or (instance.must_register and running and node is None),
            unhealthy_at=unhealthy_at,
            nodeless_since=since,
            subnet_unmatched=instance.subnet in unmatched and instance.id not in outside,
        )
        members.append(member)
    return node_for_node(pool, members)


def degraded_hosts(desired: ResolvedPool, observed: ObservedPool) -> dict[str, str]:
    """The state of each. Its instances may run on for weeks, so it does not say that they are unhealthy."""
    hosts = (*observed.hosts, *(desired.refs.supplied_hosts if desired.refs else ()))
    return {host.id: host.state for host in hosts if host.state in ("permanent-failure", "under-assessment")}


def node_for_node(pool: Pool, members: Sequence[Member]) -> list[Member]:
    """While a Node is to be replaced, only a Ready Node is ready, whether or not the spec asks for registration."""
    if not (pool.rolling and any(each.outdated and each.node for each in members)):
        return list(members)
    return [each if each.node and each.node.ready else replace(each, ready=False) for each in members]


def target_settings(observed: ObservedPool, pool: Pool) -> str:
    """The digest of the launch settings that count as up to date."""
    if not pool.user_data_error:
        return requests.settings_digest(pool)
    # Without the user data the digest is unknown. Taking the newest instance's digest starts no new replacement.
    newest = max(observed.instances, key=lambda each: (not each.terminating, each.launched, each.id), default=None)
    return newest.settings if newest else ""


def _health(
    instance: Instance, node: Node | None, nodeless_since: datetime | None, pool: Pool, now: datetime
) -> tuple[str, datetime | None]:
    """Why the instance is unhealthy or, if it is not, when it will be."""
    if instance.state in ("stopping", "stopped"):
        return "is stopped", None
    deadlines = []
    if pool.auto_repair and (impaired_since := instance.health.impaired_since):
        deadlines.append((max(impaired_since, instance.launched) + _IMPAIRMENT_TOLERATED, "fails EC2's status checks"))
    if pool.registration_timeout is not None and not (node and node.ready):
        # A start resets the launch time, so the time that an instance was stopped does not count.
        waiting_since = max(node.since if node else nodeless_since or now, instance.launched)
        reason = f"has Node {node.name}, which is not Ready" if node else "did not register as a Node in time"
        deadlines.append((waiting_since + timedelta(seconds=pool.registration_timeout), reason))
    deadline, reason = min(deadlines, default=(None, ""))
    return (reason, None) if deadline and deadline <= now else ("", deadline)
