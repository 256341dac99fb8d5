"""The Leases of `--shards`: one for each shard, under the operator's own, which all the replicas hold together.

The operator's Lease then names the number of shards as its holder. A process with another number, or with none, sees a
Lease that someone else holds, and stands by. That is all that a change of the number needs, and 0.2.0 obeys it too.

Guarantees: a tenure's check passes only within `RENEW_DEADLINE` of sending a renewal that succeeded, and nobody takes a
shard until its Lease is released, or they have seen it stand still for `LEASE_SECONDS`. A shard is released only once
its work has ended and, if that was cut short, its last write has had time to arrive. Work starts only after the
operator's Lease was renewed with the shard already taken, so a replica that sees every shard free may release it.
Assumptions and caveats: those of `leader.py`.
"""

import math
import random
from collections.abc import Awaitable, Callable
from contextlib import suppress
from time import monotonic

import anyio
import structlog
from anyio.abc import TaskGroup

from reconciler.kube.client import Client
from reconciler.kube.errors import ConfigurationError, Conflict, Forbidden, KubeError
from reconciler.kube.kinds import Object
from reconciler.process.balance import ShardState, plan_moves
from reconciler.process.leader import RENEW_DEADLINE, RETRY_PERIOD, Election, new_identity
from reconciler.process.peers import LEASE_SECONDS, LEASES, timestamp
from reconciler.process.tenure import Tenure
from reconciler.runtime.clock import Clock

MOST_SHARDS = 128
LABEL = "reconciler.dev/shard-of"
WANTED_BY = "reconciler.dev/wanted-by"

_NEGLECT_SECONDS = 1.5 * RETRY_PERIOD
# While a shard is on its way here, nobody serves it between its release and this replica's next look.
_AWAITING_SECONDS = 0.25
# Replicas that begin together, as when the number of shards changes, find that out within a `RETRY_PERIOD`. Until then
# each takes one shard, or the first would take them all and need the memory for every owner.
_GATHERING_SECONDS = 1.5 * RETRY_PERIOD

Serve = Callable[[Tenure], Awaitable[None]]

log = structlog.get_logger()


class ShardLeases:
    def __init__(self, client: Client, election: Election, count: int, clock: Clock) -> None:
        self.count = count
        self.tenures: dict[int, Tenure] = {}
        self._client, self._election, self._clock, self._identity = client, election, clock, new_identity()
        self._leases: dict[int, Object] = {}
        self._seen: dict[int, tuple[Object, float]] = {}
        """Each Lease's spec, and since when it has been that."""
        self._has_ended = anyio.Event()
        self._quiet_at: dict[int, float] = {}
        """For a shard whose work was cut short: when the writes that were under way will have arrived."""
        self._gathered_at = math.inf
        election.share(f"{count} shards", self._is_any_held)

    def is_held(self, shard: int) -> bool:
        return shard in self.tenures and self.tenures[shard].is_held()

    async def check_rights(self) -> None:
        """A process that may not list Leases would otherwise serve nothing for ever, looking well."""
        try:
            await self._client.list(LEASES, (await self._election.locate()).namespace)
        except Forbidden as error:
            raise ConfigurationError(f"{error}; --shards needs to list Leases there") from None
        except KubeError:
            return

    async def run(self, serve: Serve, stop: anyio.Event) -> None:
        """Call `serve` for each shard that is gained. It is to return after `leaving`, and is cancelled on a lapse."""

        async def leave_when_asked() -> None:
            await stop.wait()
            for tenure in self.tenures.values():
                tenure.leaving.set()
            self._has_ended.set()

        async def gather() -> None:
            await self._clock.sleep(_GATHERING_SECONDS)
            self._gathered_at = monotonic()

        self._gathered_at = math.inf
        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(leave_when_asked)
                tasks.start_soon(gather)
                while self.tenures or not stop.is_set():
                    self._has_ended, pause = anyio.Event(), RETRY_PERIOD * random.uniform(0.8, 1)
                    try:
                        with anyio.fail_after(RENEW_DEADLINE / 2):
                            if await self._round(tasks, serve, stop):
                                pause = _AWAITING_SECONDS
                    except (KubeError, TimeoutError) as error:
                        log.warning("cannot update the shards' Leases", error=str(error) or "timed out")
                    lapses = (each.renewed_at + RENEW_DEADLINE for each in self.tenures.values() if each.is_held())
                    with anyio.move_on_after(min(lapses, default=math.inf) - monotonic()), self._clock.timeout(pause):
                        await self._has_ended.wait()
                    for tenure in (each for each in self.tenures.values() if not each.is_held()):
                        self._lose(tenure)
                tasks.cancel_scope.cancel()
        finally:
            with anyio.move_on_after(RETRY_PERIOD, shield=True), suppress(KubeError):
                await self._list()
                await _each(self._release, self._own())

    async def _round(self, tasks: TaskGroup, serve: Serve, stop: anyio.Event) -> bool:
        """Returns whether this replica is waiting for a shard, and so should look again soon."""
        await self._list()
        own = self._own()
        for number, tenure in self.tenures.items():
            if number in self._leases and number not in own:
                self._lose(tenure)
            elif self._state(number).asker not in ("", self._identity):
                tenure.leaving.set()
        await _each(self._keep, sorted({*own, *self.tenures}))
        if stop.is_set():
            return False
        take, ask = plan_moves(self._identity, [*map(self._state, range(self.count))])
        started, take = monotonic(), [each for each in take if each not in self.tenures]
        if is_gathering := self._gathered_at == math.inf:
            promised = [each for each in take if self._state(each).asker == self._identity]
            take = promised or ([] if self.tenures else take[:1])
        # A Lease that has expired may still name this replica, so only a write that succeeded counts.
        taken = await _each(self._hold, take)
        await _each(self._ask, ask)
        if taken and await self._election.renew():
            for number in () if stop.is_set() else taken:
                self.tenures[number] = Tenure(number, started)
                tasks.start_soon(self._serve, serve, self.tenures[number])
        return is_gathering or any(self._state(each).asker == self._identity for each in range(self.count))

    async def _serve(self, serve: Serve, tenure: Tenure) -> None:
        log.info("serving a shard", shard=tenure.shard, of=self.count, identity=self._identity)
        has_finished = False
        try:
            with tenure.lifetime:
                await serve(tenure)
                has_finished = True
                log.info("giving up a shard", shard=tenure.shard)
        finally:
            if not has_finished:
                self._quiet_at[tenure.shard] = monotonic() + LEASE_SECONDS - RENEW_DEADLINE
            tenure.lifetime.cancel()
            del self.tenures[tenure.shard]
            self._has_ended.set()

    def _lose(self, tenure: Tenure) -> None:
        if not tenure.lifetime.cancel_called:
            log.warning("lost a shard's Lease", shard=tenure.shard)
            tenure.lifetime.cancel()

    async def _keep(self, number: int) -> None:
        """Renew a Lease for as long as its work goes on."""
        if not (tenure := self.tenures.get(number)):
            return await self._release(number)
        started = monotonic()
        is_due = started - tenure.renewed_at > RETRY_PERIOD / 2 or number not in self._leases
        if is_due and tenure.is_held() and await self._hold(number) and tenure.is_held():
            tenure.renewed_at = started
        return None

    def _state(self, number: int) -> ShardState:
        if number not in self._seen:
            return ShardState()
        spec, since = self._seen[number]
        lasts = spec.get("leaseDurationSeconds", LEASE_SECONDS) if spec.get("holderIdentity") else 0
        free_for, metadata = monotonic() - since - lasts, self._leases.get(number, {}).get("metadata", {})
        asker = metadata.get("annotations", {}).get(WANTED_BY, "")
        is_neglected = min(free_for, monotonic() - self._gathered_at) > _NEGLECT_SECONDS
        return ShardState(spec["holderIdentity"] if free_for < 0 else "", asker, is_neglected)

    def _own(self) -> list[int]:
        return [number for number, each in self._leases.items() if _holder(each) == self._identity]

    async def _is_any_held(self) -> bool:
        await self._list()
        return any(map(_holder, self._leases.values()))

    async def _list(self) -> None:
        """A Lease that has been deleted counts as it was last seen, since its holder may not know yet."""
        # Not by label, since a Lease that had lost it could be neither found nor created.
        listed = await self._client.list(LEASES, self._election.lease.namespace)
        by_name, self._leases = {each["metadata"]["name"]: each for each in listed}, {}
        for number in range(self.count):
            if lease := by_name.get(self._name(number)):
                self._saw(number, lease)

    def _saw(self, number: int, lease: Object) -> None:
        self._leases[number], spec = lease, lease.get("spec") or {}
        if number not in self._seen or self._seen[number][0] != spec:
            self._seen[number] = spec, monotonic()

    def _name(self, number: int) -> str:
        return f"{self._election.lease.name}-shard-{number}"

    async def _hold(self, number: int) -> bool:
        lease, now = self._leases.get(number), timestamp()
        spec: Object = {"holderIdentity": self._identity, "leaseDurationSeconds": LEASE_SECONDS, "renewTime": now}
        if lease and _holder(lease) == self._identity:
            return await self._write(number, spec)
        transitions = (lease.get("spec") or {}).get("leaseTransitions", 0) + 1 if lease else 0
        return await self._write(
            number, spec | {"acquireTime": now, "leaseTransitions": transitions}, {WANTED_BY: None}
        )

    async def _ask(self, number: int) -> None:
        holder = self._state(number).holder
        if number in self._leases:
            await self._write(number, {}, {WANTED_BY: None if holder == self._identity else self._identity})

    async def _release(self, number: int) -> None:
        if monotonic() > self._quiet_at.get(number, -math.inf):
            await self._write(number, {"holderIdentity": None})

    async def _write(self, number: int, spec: Object, annotations: Object | None = None) -> bool:
        """Only if the Lease is as it was last seen."""
        (namespace, parent), name, lease = self._election.lease, self._name(number), self._leases.get(number)
        try:
            if lease:
                metadata = {"resourceVersion": lease["metadata"]["resourceVersion"], "annotations": annotations or {}}
                written = await self._client.patch(LEASES, name, namespace, {"metadata": metadata, "spec": spec})
            else:
                metadata = {"name": name, "namespace": namespace, "labels": {LABEL: parent}}
                manifest = {"apiVersion": LEASES.name.api_version, "kind": "Lease", "metadata": metadata, "spec": spec}
                written = await self._client.create(manifest)
        except KubeError as error:
            if not isinstance(error, Conflict):
                log.warning("cannot update a shard's Lease", shard=number, error=str(error))
            return False
        self._saw(number, written)
        return True


def _holder(lease: Object) -> str:
    return (lease.get("spec") or {}).get("holderIdentity") or ""


async def _each(write: Callable[[int], Awaitable[bool | None]], numbers: list[int]) -> list[int]:
    """All at once, so that a request which hangs costs no other shard its renewal. Returns those that succeeded."""
    written = []

    async def one(number: int) -> None:
        if await write(number):
            written.append(number)

    async with anyio.create_task_group() as tasks:
        for number in numbers:
            tasks.start_soon(one, number)
    return written
