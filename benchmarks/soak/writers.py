"""The check that no owner has two writers, from what the replicas' proxies saw.

Every write is set against the writes to the Leases that came before it. The proxies share one event loop, so they give
one order. Each write to a Lease has a precondition, so those that succeeded took effect in that order.
"""

import hashlib
import json
import re
import time
from collections import Counter, deque
from typing import NamedTuple

from reconciler.testing.proxy.requests import Request

LEASE, LEASE_SECONDS = "reconciler", 15
# A write to a Lease that has had no answer for this long is one that its sender has given up.
_ANSWER_SECONDS = 10
_SHARDED = {
    "plane": "ControlPlane.reconciler.dev",
    "ledger": "Ledger.reconciler.dev",
    "shop": "Shop.charts.example.com",
    "check": "Check.example.com",
}
_OWNER = re.compile(rf"(?:reconciler\.chart\.)?(({'|'.join(_SHARDED)})-\d+)")


class Sender(NamedTuple):
    name: str
    shards: int


class _Renewal(NamedTuple):
    sender: Sender
    at: float


class Writers:
    def __init__(self) -> None:
        self.tally: Counter[str] = Counter()
        self._unchecked: deque[tuple[float, Sender, Request]] = deque()
        self._held: dict[str, _Renewal] = {}
        self._last_holders: dict[str, Sender] = {}
        self._marked: dict[str, str] = {}
        """The name of each marker's owner, which a delete does not tell."""

    def record(self, sender: Sender, request: Request) -> None:
        if request.is_write:
            self._unchecked.append((time.monotonic(), sender, request))

    def trespasses(self, *, final: bool = False) -> list[str]:
        """Since the last call. Unless `final`, the newest writes are left for the next."""
        found = []
        while self._unchecked and (final or self._unchecked[0][0] < time.monotonic() - _ANSWER_SECONDS):
            at, sender, request = self._unchecked.popleft()
            if request.resource == "leases":
                self._follow(at, sender, request)
            elif shards := _shards_for(request, self._subject(request), sender.shards):
                self.tally["writes checked"] += 1
                if all(objections := [self._objection(at, sender, each) for each in shards]):
                    found.append(f"{sender.name} sent {request.verb} {request.path} {request.name} {objections[0]}")
        return found

    def _subject(self, request: Request) -> str:
        """A name that begins with its owner's."""
        if request.resource == "podtemplates":
            if request.verb == "apply":
                annotations = json.loads(request.body)["metadata"]["annotations"]
                self._marked[request.name] = annotations["reconciler.dev/owner-name"]
            return self._marked[request.name]
        if request.resource == "events" and not request.name:
            return str(json.loads(request.body)["involvedObject"]["name"])
        return request.name

    def _follow(self, at: float, sender: Sender, request: Request) -> None:
        spec = json.loads(request.body).get("spec", {})
        if request.status not in (200, 201) or "holderIdentity" not in spec:
            return
        if not spec["holderIdentity"]:
            self._held.pop(request.name, None)
            return
        self._held[request.name] = _Renewal(sender, at)
        if request.name != LEASE:
            self.tally["shards moved"] += self._last_holders.get(request.name, sender) != sender
            self._last_holders[request.name] = sender

    def _objection(self, at: float, sender: Sender, shard: int) -> str:
        whole, part = self._held.get(LEASE), self._held.get(f"{LEASE}-shard-{shard}")
        if not whole or whole.sender.shards != sender.shards:
            return f"while the operator's Lease was not held for {sender.shards} shards"
        if not part or part.sender != sender:
            return f"while shard {shard} was held by {part.sender.name if part else 'nobody'}"
        return f"{at - part.at:.0f} s after it had last renewed shard {shard}" if at - part.at > LEASE_SECONDS else ""


def _shards_for(request: Request, name: str, count: int) -> list[int]:
    """Its sender must hold one of these. The hash is worked out here, from the stored format, and not by the engine."""
    if owner := _OWNER.match(name):
        digest = hashlib.sha256(f"{_SHARDED[owner[2]]}/default/{owner[1]}".encode()).hexdigest()
        # A rollout moves a ControlPlane by this annotation.
        is_move = request.resource == "controlplanes" and b'"reconciler.dev/revision"' in request.body
        return [int(digest[:8], 16) % count, *([0] if is_move and not request.subresource else [])]
    # A process that starts with no leader sets up the webhooks before it asks for any Lease.
    if request.group == "admissionregistration.k8s.io" or (request.resource == "secrets" and "webhook" in name):
        return []
    return [0]
