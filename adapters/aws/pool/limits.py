"""`--max-instances` and `--max-hosts`, which hold for all pools together.

Guarantees: what EC2 lists, and the creates that it does not list yet, never add up to more through a create of ours.
A new process learns of its predecessor's creates from the intents of every pool, before it makes one.
Assumptions: all calls come from one event loop.
Caveats: processes that share a cluster id, as shards do, see each other's new creates only once EC2 lists them.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from adapters.aws.ec2.inventory import Inventory
from adapters.aws.planning.pending import HOST, INSTANCES
from adapters.aws.state import Headroom, Host, Instance
from reconciler import Clock, Object, journal_of

_FLAGS = {INSTANCES: "--max-instances", HOST: "--max-hosts"}


class _Create(NamedTuple):
    kind: str
    size: int
    expires: float


class Limits:
    def __init__(
        self, most: Mapping[str, int | None], inventory: Inventory, clock: Clock, settle_window: float
    ) -> None:
        self._most = {kind: count for kind, count in most.items() if count is not None}
        self._inventory, self._clock, self._window = inventory, clock, settle_window
        self._sent: dict[str, _Create] = {}
        """By client token."""

    def __bool__(self) -> bool:
        return bool(self._most)

    def inherit(self, owners: Iterable[Object], adapter: str) -> None:
        for owner in owners:
            for intent in journal_of(owner, adapter).intents:
                ids = (intent.result or {}).get("ids")
                self.record(intent.token, intent.kind, intent.parameters.get("count", 1) if ids is None else len(ids))

    def headroom(self, kind: str) -> Headroom | None:
        if kind not in self._most:
            return None
        machines: list[Instance | Host] = []
        for owned in self._inventory.by_owner.values():
            machines += owned.hosts if kind == HOST else owned.instances
        listed, now = Counter(each.token for each in machines), self._clock.monotonic()
        self._sent = {token: each for token, each in self._sent.items() if each.expires > now}
        unlisted = (max(each.size - listed[token], 0) for token, each in self._sent.items() if each.kind == kind)
        used = sum(not each.terminating for each in machines) + sum(unlisted)
        return Headroom(self._most[kind] - used, f"the operator's {_FLAGS[kind]}={self._most[kind]}")

    def is_recorded(self, token: str) -> bool:
        return token in self._sent

    def record(self, token: str, kind: str, size: int) -> None:
        """Count a create from just before it is sent. Record it again with the size that it turned out to have."""
        if kind in self._most and size:
            self._sent[token] = _Create(kind, size, self._clock.monotonic() + self._window)
        else:
            self._sent.pop(token, None)
