"""Limits on instances and hosts in one account and region: the operator's flags, and an AWSAccount's per namespace.

Guarantees: what EC2 lists, and the creates that it does not list yet, never add up to more through a create of ours.
A new process learns of its predecessor's creates from the intents of every pool, before it makes one under a limit.
Assumptions: all calls come from one event loop.
Caveats: processes that share a cluster id see each other's new creates only once EC2 lists them.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from adapters.aws.ec2.inventory import Inventory
from adapters.aws.planning.pending import HOST, INSTANCES
from adapters.aws.pool.accounts import Account
from adapters.aws.pool.settings import AwsSettings
from adapters.aws.state import Headroom, Host, Instance
from reconciler import Clock, Intent

_NOUNS = {INSTANCES: "instances", HOST: "hosts"}


class Limit(NamedTuple):
    kind: str
    most: int
    description: str
    namespace: str = ""
    """Empty if it is for all of them together."""


def limits_for(settings: AwsSettings, account: Account | None, namespace: str) -> list[Limit]:
    flags: Mapping[str, int | None] = {INSTANCES: settings.max_instances, HOST: settings.max_hosts}
    limits = [
        Limit(kind, most, f"the operator's --max-{_NOUNS[kind]}={most}")
        for kind, most in flags.items()
        if most is not None
    ]
    for kind, most in account.limits.items() if account else ():
        if account and most is not None:
            description = f"the AWSAccount {account.name}'s limits.{_NOUNS[kind]} of {most} for this namespace"
            limits.append(Limit(kind, most, description, namespace))
    return limits


class _Create(NamedTuple):
    kind: str
    size: int
    namespace: str
    expires: float


class RecentCreates:
    """The creates of the last settle window in one account and region, whichever role sent them."""

    def __init__(self, clock: Clock, settle_window: float) -> None:
        self._clock, self._window = clock, settle_window
        self._by_token: dict[str, _Create] = {}

    def current(self) -> Mapping[str, _Create]:
        now = self._clock.monotonic()
        self._by_token = {token: each for token, each in self._by_token.items() if each.expires > now}
        return self._by_token

    def inherit(self, intents: Iterable[Intent], namespace: str) -> None:
        for intent in (each for each in intents if each.token not in self._by_token):
            ids = (intent.result or {}).get("ids")
            size = intent.parameters.get("count", 1) if ids is None else len(ids)
            self.record(intent.token, intent.kind, size, namespace)

    def record(self, token: str, kind: str, size: int, namespace: str) -> None:
        self._by_token.pop(token, None)
        if size:
            self._by_token[token] = _Create(kind, size, namespace, self._clock.monotonic() + self._window)


@dataclass(frozen=True)
class Limits:
    """Those that hold for one pool."""

    limits: Sequence[Limit]
    namespace: str
    inventory: Inventory
    recent: RecentCreates

    def headroom(self, kind: str) -> Headroom | None:
        """Under the limit that leaves the least."""
        limits = (each for each in self.limits if each.kind == kind)
        return min((Headroom(each.most - self._used(each), each.description) for each in limits), default=None)

    def is_recorded(self, token: str) -> bool:
        return token in self.recent.current()

    def record(self, token: str, kind: str, size: int) -> None:
        """Count a create from just before it is sent. Record it again with the size that it turned out to have."""
        self.recent.record(token, kind, size, self.namespace)

    def _used(self, limit: Limit) -> int:
        machines: list[Instance | Host] = []
        for identity, owned in self.inventory.by_owner.items():
            if not limit.namespace or identity.split("/")[1:2] == [limit.namespace]:
                machines += owned.hosts if limit.kind == HOST else owned.instances
        listed = Counter(each.token for each in machines)
        unlisted = (
            max(each.size - listed[token], 0)
            for token, each in self.recent.current().items()
            if each.kind == limit.kind and limit.namespace in ("", each.namespace)
        )
        return sum(not each.terminating for each in machines) + sum(unlisted)
