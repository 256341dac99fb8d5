"""A pool's instances, each assessed as ready or not, up to date or not, and healthy or not."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from adapters.aws.planning import requests
from adapters.aws.state import Instance, Node, ObservedPool, Pool, ResolvedPool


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

    @property
    def id(self) -> str:
        return self.instance.id

    @property
    def current(self) -> bool:
        return not self.outdated

    @property
    def draining(self) -> bool:
        """A drain is never undone, so a draining instance is as good as removed."""
        return bool(self.node and self.node.drain_started)

    @property
    def stopped(self) -> bool:
        return self.instance.state in ("stopping", "stopped")


def assess_members(observed: ObservedPool, desired: ResolvedPool | None, now: datetime) -> list[Member]:
    """Every instance that is not terminating."""
    settings = target_settings(observed, desired.pool) if desired else ""
    failed_hosts = {host.id for host in observed.hosts if host.state == "permanent-failure"}
    members = []
    for instance in observed.instances:
        if instance.terminating:
            continue
        node = observed.nodes.get(instance.id)
        if desired is None:
            members.append(Member(instance, node))
            continue
        pool = desired.pool
        ready = instance.state == "running" and (pool.registration_timeout is None or bool(node and node.ready))
        unhealthy, unhealthy_at = _health(instance, node, pool, now, host_failed=instance.host in failed_hosts)
        # An instance that never became a Node is a failed launch, which is retried even without autoRepair.
        repairable = pool.auto_repair or (instance.must_register and instance.state == "running" and node is None)
        current = instance.settings == settings and _is_well_placed(instance, desired)
        outdated = "" if current else "its launch settings are out of date"
        members.append(Member(instance, node, ready and not unhealthy, outdated, unhealthy, repairable, unhealthy_at))
    return members


def target_settings(observed: ObservedPool, pool: Pool) -> str:
    """The digest of the launch settings that count as up to date."""
    if not pool.user_data_error:
        return requests.settings_digest(pool)
    # Without the user data the digest is unknown. Taking the newest instance's digest starts no new replacement.
    newest = max(observed.instances, key=lambda each: (not each.terminating, each.launched, each.id), default=None)
    return newest.settings if newest else ""


def _is_well_placed(instance: Instance, desired: ResolvedPool) -> bool:
    supplied = desired.pool.aws.supplied_hosts
    in_subnet = desired.refs is None or any(subnet.id == instance.subnet for subnet in desired.refs.subnets)
    return in_subnet and (not supplied or instance.host in supplied)


def _health(
    instance: Instance, node: Node | None, pool: Pool, now: datetime, *, host_failed: bool
) -> tuple[str, datetime | None]:
    """Why the instance is unhealthy or, if it is not, when it will be."""
    if instance.state in ("stopping", "stopped"):
        return "is stopped", None
    if host_failed:
        return f"is on {instance.host}, which has failed", None
    if pool.registration_timeout is None or (node and node.ready):
        return "", None
    waiting_since = max(node.since, instance.launched) if node else instance.launched
    deadline = waiting_since + timedelta(seconds=pool.registration_timeout)
    if now < deadline:
        return "", deadline
    return (f"has Node {node.name}, which is not Ready" if node else "did not register as a Node in time"), None
