"""Leader election on a Lease, with client-go's timings.

Guarantees: `check` passes only within `RENEW_DEADLINE` of *sending* a renewal that succeeded, and nobody takes over
until they have seen the Lease stand still for `LEASE_SECONDS`. Both are measured on a monotonic clock, so clocks need
not agree. It is not the event loop's clock, which stands still within one iteration, and so during a SIGSTOP.
Assumptions: a write that passed `check` reaches its server within the difference, 5 s.
Caveats: the clock does not count time for which the whole machine was suspended.
"""

import random
import secrets
import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress
from time import monotonic

import anyio
import structlog

from reconciler.kube.client import Client
from reconciler.kube.errors import ConfigurationError, Conflict, Forbidden, KubeError, NotFound
from reconciler.kube.kinds import Object, ObjectKey
from reconciler.process.leases import LeaseFinder
from reconciler.process.peers import LEASE, LEASE_SECONDS, timestamp
from reconciler.runtime.clock import Clock

RENEW_DEADLINE = 10.0
RETRY_PERIOD = 2.0


log = structlog.get_logger()


class LeadershipLost(KubeError):
    def __init__(self, lease: ObjectKey) -> None:
        super().__init__(f"this process no longer holds the Lease {lease}")


def new_identity() -> str:
    return f"{socket.gethostname()}_{secrets.token_hex(4)}"


class Election:
    def __init__(
        self,
        client: Client,
        lease: ObjectKey,
        finder: LeaseFinder | None = None,
        clock: Clock | None = None,
        stop: anyio.Event | None = None,
    ) -> None:
        """`finder` gives the Lease that counts now, if that can be another than `lease`.

        Once `stop` is set, the Lease is renewed if it is held, and is never taken.
        """
        self._stop = stop or anyio.Event()
        self.lease = lease
        self._client, self._finder, self._sleep = client, finder, (clock or Clock()).sleep
        self._metadata = {"annotations": finder.annotations} if finder else {}
        self._identity = new_identity()
        self._is_used_by_others: Callable[[], Awaitable[bool]] | None = None
        self._renewed_at = float("-inf")
        self._seen: tuple[Object | None, float] = (None, 0.0)
        self._free_at = 0.0
        self._may_hold = self._tried = False

    def share(self, identity: str, is_used_by_others: Callable[[], Awaitable[bool]]) -> None:
        """Hold the Lease together with every process that has this identity. Each sees to it that it is renewed."""
        self._identity, self._is_used_by_others = identity, is_used_by_others

    async def locate(self) -> ObjectKey:
        """Before the first try, `lease` is only where it would be if the operator were not installed."""
        return await self._finder.locate() if self._finder else self.lease

    async def renew(self) -> bool:
        return self.is_held() and await self._try()

    def is_held(self) -> bool:
        return monotonic() < self._renewed_at + RENEW_DEADLINE

    async def is_running(self, namespace: str, selector: str, controller: str) -> bool | None:
        return await self._finder.peers.is_running(namespace, selector, controller) if self._finder else None

    def check(self) -> None:
        if not self.is_held():
            raise LeadershipLost(self.lease)

    async def try_to_acquire(self) -> bool:
        """A refusal of the process's very first try is an error: it would otherwise stand by for ever, looking well."""
        first, self._tried = not self._tried, True
        if await self._try(strict=first) and self.is_held():
            log.info("leading", lease=str(self.lease), identity=self._identity)
            return True
        return False

    async def acquire(self) -> None:
        log.info("standing by", lease=str(self.lease), identity=self._identity)
        logged = None
        while not await self.try_to_acquire():
            # A holder such as "6 shards" is the only sign that this process was given another --shards.
            if (holder := (self._seen[0] or {}).get("holderIdentity")) not in (None, logged, self._identity):
                log.info("the Lease has another holder", holder=holder, identity=self._identity)
                logged = holder
            left = self._free_at - monotonic()
            # Two clashing slices that have backed off from each other must not try again in step.
            await self._sleep(left if 0 < left < RETRY_PERIOD else RETRY_PERIOD * random.uniform(0.8, 1))

    async def hold(self) -> None:
        """Renew until cancelled, or raise `LeadershipLost`."""
        while True:
            with anyio.move_on_after(self._renewed_at + RENEW_DEADLINE - monotonic()):
                await self._sleep(RETRY_PERIOD)
                await self._try()
            self.check()

    async def release(self) -> None:
        """Let a standby take over at once."""
        self._renewed_at = float("-inf")
        if not self._may_hold:
            return
        with anyio.move_on_after(RETRY_PERIOD, shield=True), suppress(KubeError):
            lease = await self._client.get(LEASE, self.lease.name, self.lease.namespace)
            is_ours = lease and lease["spec"].get("holderIdentity") == self._identity
            if lease and is_ours and not (self._is_used_by_others and await self._is_used_by_others()):
                await self._patch(lease, {"holderIdentity": None})
                if self._finder:
                    await self._finder.supersede(leaving=True)

    async def _try(self, *, strict: bool = False, retries: int = 3) -> bool:
        started = monotonic()
        try:
            # A request that hangs must leave time for another.
            with anyio.fail_after(RENEW_DEADLINE / 2):
                was_held = self.is_held()
                if not await self._write():
                    return False
                # A clashing slice may have taken its own Lease at the same time.
                if not was_held and (not await self._is_unopposed() or self._stop.is_set()):
                    await self.release()
                    return False
                if self._finder:
                    await self._finder.supersede()
        except Conflict:
            # Those who share a Lease get in each other's way, and none has lost it by that.
            return bool(self._is_used_by_others and retries) and await self._try(retries=retries - 1)
        except (KubeError, TimeoutError) as error:
            if strict and isinstance(error, Forbidden | NotFound):
                remedy = "allow get, create and patch on Leases there, or pass --leader-election-namespace"
                raise ConfigurationError(f"{error}; {remedy}") from None
            log.warning("cannot update the Lease", error=str(error) or "timed out")
            return False
        self._renewed_at = max(started, self._renewed_at)
        return True

    async def _is_unopposed(self) -> bool:
        return not self._finder or await self._finder.find() == self.lease

    async def _write(self) -> bool:
        if self._finder and (found := await self._finder.find()) != self.lease:
            was_leading = self.is_held()
            self.lease, self._renewed_at = found or self.lease, float("-inf")
            if was_leading or not found:
                return False
        lease = await self._client.get(LEASE, self.lease.name, self.lease.namespace)
        if self._stop.is_set() and not self.is_held():
            return False
        now = timestamp()
        spec: Object = {"holderIdentity": self._identity, "leaseDurationSeconds": LEASE_SECONDS, "renewTime": now}
        if lease is None:
            metadata = self.lease._asdict() | self._metadata
            manifest = {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata}
            self._may_hold = True
            await self._client.create({**manifest, "spec": {**spec, "acquireTime": now}})
            return True
        held = lease.get("spec") or {}
        if held != self._seen[0]:
            self._seen = (held, monotonic())
        if held.get("holderIdentity") != self._identity:
            self._free_at = self._seen[1] + held.get("leaseDurationSeconds", LEASE_SECONDS)
            if held.get("holderIdentity") and monotonic() < self._free_at:
                self._renewed_at = float("-inf")
                return False
            spec |= {"acquireTime": now, "leaseTransitions": held.get("leaseTransitions", 0) + 1}
        self._may_hold = True
        try:
            await self._patch(lease, spec)
        except Conflict:
            if not (self._is_used_by_others and await self._is_renewed_since(held)):
                raise
        return True

    async def _is_renewed_since(self, read: Object) -> bool:
        """A sharer's renewal since our read holds others off as long as ours would. Trying again could starve us."""
        lease = await self._client.get(LEASE, self.lease.name, self.lease.namespace)
        spec = (lease or {}).get("spec") or {}
        return spec != read and spec.get("holderIdentity") == self._identity

    async def _patch(self, lease: Object, spec: Object) -> None:
        patch = {"metadata": {"resourceVersion": lease["metadata"]["resourceVersion"], **self._metadata}, "spec": spec}
        await self._client.patch(LEASE, self.lease.name, self.lease.namespace, patch)
