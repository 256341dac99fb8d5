"""Everything in EC2 that carries this cluster's tag, read once for all pools.

Guarantees: `as_of(t, leads)` returns a listing that began at time `t` or later, and that has followed those leads.
Concurrent callers share one listing.
Assumptions: all calls come from one event loop.
Caveats: EC2's reads lag. A machine that this process has just terminated, released or tagged is shown with that write
applied. A live machine that drops out of the listing is kept, and reported as missing. Both corrections last for one
settle window, and neither survives a restart.

EC2 lists an instance for an hour after its end. Only the first listing reads those. Later ones ask for the instances
that are not terminated, and then by id or token for those that they have reason to expect and did not get.
"""

import math
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeVar

import anyio

from adapters.aws import tags
from adapters.aws.ec2.client import Ec2, Filters, literal
from adapters.aws.ec2.errors import Ec2Error
from adapters.aws.ec2.health import read_health
from adapters.aws.state import Health, Host, Instance
from reconciler import Clock

Machine = TypeVar("Machine", Instance, Host)

_NOT_TERMINATED = {"instance-state-name": ["pending", "running", "shutting-down", "stopping", "stopped"]}
_TERMINATED_KEPT_SECONDS = 3600.0
_MOST_FILTER_VALUES = 190


@dataclass
class OwnedMachines:
    """The instances and hosts that carry one owner's tag."""

    instances: list[Instance] = field(default_factory=list)
    hosts: list[Host] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)
    """The ids of those that EC2 has stopped listing without showing them terminated or released."""
    copies: list[Instance] = field(default_factory=list)
    """Instances that have the tag, and that someone else launched."""

    def add(self, machine: Instance | Host) -> None:
        if isinstance(machine, Host):
            self.hosts.append(machine)
        else:
            self.instances.append(machine)

    @property
    def live(self) -> list[Instance | Host]:
        return [each for each in list[Instance | Host]([*self.instances, *self.hosts]) if not each.gone]


class Leads(NamedTuple):
    """Instances for a listing to find, even if they are terminated or have lost their tags."""

    ids: Collection[str] = ()
    tokens: Collection[str] = ()


NO_LEADS = Leads()


class _TagWrite(NamedTuple):
    expires: float
    tags: Mapping[str, str]


async def read_instances(ec2: Ec2, cluster: str, filters: Filters | None = None) -> list[Instance]:
    filters = {f"tag:{tags.CLUSTER}": [literal(cluster)], **(filters or {})}
    instances = [Instance.parse(each) async for each in ec2.instances(filters)]
    return [each for each in instances if each.tags.get(tags.CLUSTER) == cluster]


async def read_hosts(ec2: Ec2, cluster: str) -> list[Host]:
    # DescribeHosts has no filter on a tag's value.
    hosts = map(Host.parse, await ec2.hosts({"tag-key": [tags.CLUSTER]}))
    return [each for each in hosts if each.tags.get(tags.CLUSTER) == cluster]


async def clusters_of(ec2: Ec2, identity: str) -> set[str]:
    """The cluster ids under which an owner of this name has machines, kept ones included."""
    names = (identity, tags.KEPT + identity)
    filters = {f"tag:{tags.OWNER}": [literal(each) for each in names], **_NOT_TERMINATED}
    instances = [Instance.parse(each) async for each in ec2.instances(filters)]
    machines: list[Instance | Host] = [each for each in instances if not each.is_copy]
    machines += map(Host.parse, await ec2.hosts({"tag-key": [tags.CLUSTER]}))
    live = (each.tags for each in machines if not each.terminating)
    return {each[tags.CLUSTER] for each in live if each.get(tags.OWNER) in names and each.get(tags.CLUSTER)}


class Inventory:
    def __init__(
        self,
        ec2: Ec2,
        clock: Clock,
        cluster: str,
        settle_window: float,
        changed: Callable[[str], None],
        health_period: float = 60,
    ) -> None:
        """`changed` is called with the identity of each owner whose machines differ from the last listing."""
        self.cluster = cluster
        self.read_at = -math.inf
        self.cost = 0.0
        """How many seconds the last listing took."""
        self.by_owner: Mapping[str, OwnedMachines] = {}
        self.health_wanted: set[str] = set()
        """Status checks are read only while one of these owners has a running instance."""
        self.health_error = ""
        self._health: Mapping[str, Health] = {}
        self._health_period, self._health_due = health_period, -math.inf
        self._ec2, self._clock = ec2, clock
        self._window = settle_window
        self._changed = changed
        self._reading = anyio.Lock()
        self._error: Ec2Error | None = None
        self._failed_at = 0.0
        self._ended: dict[str, float] = {}
        self._retagged: dict[str, _TagWrite] = {}
        self._missing_since: dict[str, float] = {}
        self._forget_at: dict[str, float] = {}
        """For each terminated instance."""
        self._expected_ids, self._expected_tokens = set[str](), set[str]()
        self._covered_ids, self._covered_tokens = set[str](), set[str]()

    def covers(self, leads: Leads) -> bool:
        """Whether the last listing found each of these instances, or asked for it and was told that there is none."""
        return self._covered_ids.issuperset(leads.ids) and self._covered_tokens.issuperset(leads.tokens)

    def of(self, identity: str, known: Collection[str]) -> OwnedMachines:
        """One owner's machines, by their client tokens where tags mislead. It has had those in `known` before."""
        result = OwnedMachines()
        for tag, owned in self.by_owner.items():
            if tag.removeprefix(tags.KEPT) == identity:
                result.instances += [*owned.instances, *(each for each in owned.copies if each.id in known)]
                result.copies += (each for each in owned.copies if each.id not in known)
                result.hosts += owned.hosts
                result.missing += owned.missing
                continue
            for each in list[Instance | Host](owned.copies if tag else [*owned.instances, *owned.hosts]):
                if tags.is_our_token(each.token, "" if each.id in known and not tag else identity):
                    result.add(each)
                    result.missing += [each.id] if each.id in owned.missing else []
        return result

    async def as_of(self, time: float, leads: Leads = NO_LEADS) -> Mapping[str, OwnedMachines]:
        # Callers that queue together add their leads first, so that one listing follows them all.
        self._expect(leads)
        async with self._reading:
            if self.read_at < time or not self.covers(leads):
                # A hundred pools that queued behind one throttled listing must not each start another.
                if self._error and self._failed_at >= time:
                    raise self._error.with_traceback(None)
                self._expect(leads)
                await self._read()
        return self.by_owner

    def ended(self, id: str) -> None:
        self._ended[id] = self._clock.monotonic() + self._window

    def retagged(self, id: str, now_has: Mapping[str, str]) -> None:
        self._retagged[id] = _TagWrite(self._clock.monotonic() + self._window, now_has)

    def _expect(self, leads: Leads) -> None:
        self._expected_ids.update(leads.ids)
        self._expected_tokens.update(leads.tokens)

    async def _read(self) -> None:
        started, leads = self._clock.monotonic(), Leads({*self._expected_ids}, {*self._expected_tokens})
        try:
            instances, hosts = await self._read_instances(started, leads), await read_hosts(self._ec2, self.cluster)
        except Ec2Error as error:
            self._error, self._failed_at = error, self._clock.monotonic()
            raise
        health_error = self.health_error
        await self._read_health(instances, started)
        self._ended = {id: until for id, until in self._ended.items() if until > started}
        self._retagged = {id: write for id, write in self._retagged.items() if write.expires > started}
        before, after = self.by_owner, dict[str, OwnedMachines]()
        missing_since, self._missing_since = self._missing_since, {}

        def owned_with(machine: Instance | Host) -> OwnedMachines:
            return after.setdefault(machine.tags.get(tags.OWNER, ""), OwnedMachines())

        listed = {each.id for each in instances} | {each.id for each in hosts}
        for owned in before.values():
            for each in owned.live:
                since = missing_since.get(each.id, started)
                accounted_for = each.id in listed or each.terminating or each.id in self._ended
                if not accounted_for and started - since < self._window:
                    self._missing_since[each.id] = since
                    owned_with(each).missing.append(each.id)
                    instances += [each] if isinstance(each, Instance) else []
                    hosts += [each] if isinstance(each, Host) else []
        for instance in (self._with_own_writes(each, "shutting-down") for each in sorted(instances, key=_by_id)):
            if instance.tags.get(tags.CLUSTER, self.cluster) == self.cluster:
                owned, health = owned_with(instance), self._health.get(instance.id, Health())
                checked = instance if health == instance.health else replace(instance, health=health)
                (owned.copies if instance.is_copy else owned.instances).append(checked)
        for host in (self._with_own_writes(each, "released") for each in sorted(hosts, key=_by_id)):
            owned_with(host).hosts.append(host)

        self.by_owner, self.read_at, self.cost = after, started, self._clock.monotonic() - started
        self._error = None
        self._covered_ids = {*leads.ids, *(each.id for each in instances)}
        self._covered_tokens = {*leads.tokens, *(each.token for each in instances)}
        self._expected_ids -= self._covered_ids
        self._expected_tokens -= self._covered_tokens
        for owner in before.keys() | after.keys():
            if before.get(owner) != after.get(owner) or health_error != self.health_error:
                self._changed(owner)

    async def _read_health(self, instances: Iterable[Instance], now: float) -> None:
        """A failure here stops only the repairs that depend on it."""
        running = (each.tags.get(tags.OWNER) for each in instances if each.state == "running")
        if now < self._health_due or self.health_wanted.isdisjoint(running):
            return
        self._health_due = now + self._health_period
        try:
            self._health, self.health_error = await read_health(self._ec2), ""
        except Ec2Error as error:
            # An instance may have recovered since the last answer. A retirement is hardly ever called off.
            self._health = {id: Health(retires_at=each.retires_at) for id, each in self._health.items()}
            self.health_error = self.health_error if error.transient else str(error)

    async def _read_instances(self, now: float, leads: Leads) -> list[Instance]:
        known = {each.id: each for owned in self.by_owner.values() for each in (*owned.instances, *owned.copies)}
        found = {id: each for id, each in known.items() if self._forget_at.get(id, now) > now}
        states = {} if self.read_at == -math.inf else _NOT_TERMINATED
        # An end is final, whatever a lagging read shows afterwards.
        found = {each.id: each for each in await read_instances(self._ec2, self.cluster, states)} | found
        unlisted = {
            "instance-id": sorted({*leads.ids, *(id for id, each in known.items() if not each.gone)} - found.keys()),
            "client-token": sorted({*leads.tokens} - {each.token for each in found.values()}),
        }
        for name, values in unlisted.items():
            for start in range(0, len(values), _MOST_FILTER_VALUES):
                batch = [literal(value) for value in values[start : start + _MOST_FILTER_VALUES]]
                async for described in self._ec2.instances({name: batch}):
                    each = Instance.parse(described)
                    # A terminated instance can lose its tags before it leaves the listing.
                    found[each.id] = replace(each, tags=known.get(each.id, each).tags) if each.gone else each
        later = now + _TERMINATED_KEPT_SECONDS
        self._forget_at = {id: self._forget_at.get(id, later) for id, each in found.items() if each.gone}
        return list(found.values())

    def _with_own_writes(self, machine: Machine, ended_state: str) -> Machine:
        """The machine as EC2 will show it once it has caught up with our own writes."""
        if machine.id in self._ended and not machine.terminating:
            return replace(machine, state=ended_state)
        if write := self._retagged.get(machine.id):
            ours = {key: value for key, value in machine.tags.items() if not key.startswith("aws:")}
            if ours == {key: value for key, value in write.tags.items() if not key.startswith("aws:")}:
                del self._retagged[machine.id]
            return replace(machine, tags=write.tags)
        return machine


def _by_id(machine: Instance | Host) -> str:
    return machine.id
