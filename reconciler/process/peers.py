"""The operator's other Leases: those of its other slices, and those that it had under earlier flags.

In a rolling upgrade that changes the flags, old and new Pods have different Leases, and both are ready.
Guarantees: of two slices that clash, one leads. A process reads the other Leases again after it has taken its own, so
of two that race at least one sees the other. The leader also keeps the clashing Leases taken, which holds back a
process that reads no Lease but its own.
Caveats: without the right to list Leases, only those whose names can be guessed are seen.
"""

import re
import socket
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from itertools import islice
from time import monotonic

import anyio
import msgspec

from reconciler.kube.client import Client
from reconciler.kube.errors import Conflict, Forbidden, KubeError, NotFound
from reconciler.kube.kinds import Kind, KindName, Object, ObjectKey
from reconciler.kube.selectors import Selector
from reconciler.process.slices import Slice, choices_of, slice_named, workload_of

LEASE = "coordination.k8s.io/v1/Lease"
LEASES = Kind(KindName.parse(LEASE), "leases", True)
LEASE_SECONDS = 15
SLICE = "reconciler.dev/shard"
SUPERSEDED = "superseded"
"""The holder of a Lease that is kept taken by the leaders of the slices that clash with it."""

# Time for one of a Lease's own standbys to take it over.
_TAKEOVER_SECONDS = 5
# Clocks need not agree, but nobody is waited for whose last renewal looks this old.
_LONG_AGO = timedelta(minutes=10)
_MOST_GUESSES = 8


def timestamp() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


class Activity:
    """Which Leases are in use, by this process's clock."""

    def __init__(self) -> None:
        self._seen: dict[str, tuple[Object, float]] = {}

    def is_in_use(self, lease: Object, now: float, margin: float = 0.0) -> bool:
        """A Lease counts for `margin` seconds more once it has been seen to be released, or to expire."""
        uid, spec = lease["metadata"]["uid"], lease.get("spec") or {}
        if uid not in self._seen:
            renewed = spec.get("holderIdentity") and spec.get("renewTime")
            is_recent = renewed and datetime.now(UTC) - datetime.fromisoformat(renewed) < _LONG_AGO
            self._seen[uid] = spec, now if is_recent else float("-inf")
        elif spec != self._seen[uid][0]:
            self._seen[uid] = spec, now
        lasts: float = spec.get("leaseDurationSeconds", 0) if spec.get("holderIdentity") else 0
        return now < self._seen[uid][1] + lasts + margin


class Peers:
    def __init__(self, client: Client, operator: str, part: Slice, controllers: Sequence[str]) -> None:
        """`controllers` are all that the operator has."""
        self._client, self._operator, self._slice = client, operator, part
        self._controllers, self._own_name = tuple(controllers), part.lease_name(operator)
        self._activity, self._reading = Activity(), anyio.Lock()
        self._host = socket.gethostname()
        self._places: dict[str, bool] = {}
        self._leases: list[Object] = []
        self._in_use: list[Object] = []
        self._predecessors: set[str] = set()
        """The UIDs of the Leases that Pods of this process's own Deployment have held."""
        self._guesses = {(part.namespaces, part.selector), ((), part.selector)}
        """The namespaces and selectors whose Leases are asked for by name, where they cannot be listed."""
        self._read_at = float("-inf")

    async def read(self, places: dict[str, bool]) -> None:
        """`places` has the namespaces to look in, and whether Leases may be listed in each."""
        self._places, started = places, monotonic()
        found = await _gather(self._read, places)
        if started < self._read_at:
            return
        pattern = re.compile(rf"{re.escape(self._operator)}(-[0-9a-f]{{10}})?")
        self._leases = [each for each in found if pattern.fullmatch(_key(each).name)]
        self._leases = [each for each in self._leases if _key(each).name != self._own_name]
        for lease in self._leases:
            if workload_of(_holder(lease).rpartition("_")[0]) == workload_of(self._host):
                self._predecessors.add(lease["metadata"]["uid"])
        active = (each for each in self._leases if self._activity.is_in_use(each, monotonic(), _TAKEOVER_SECONDS))
        self._in_use, self._read_at = [each for each in active if _holder(each) != SUPERSEDED], started

    def rival(self, deferring_to: str) -> ObjectKey | None:
        """A Lease in use that keeps this process from leading. In the namespace `deferring_to`, any overlap does."""
        for lease in self._in_use:
            part = self._slice_of(lease) if _key(lease).namespace == deferring_to else None
            if self._slice.may_overlap(part) if part else self._clashes(lease):
                return _key(lease)
        return None

    async def supersede(self, deferring_to: str, *, leaving: bool = False) -> None:
        """Keep the clashing Leases taken. `leaving` keeps them just long enough for a standby to go on with that."""
        for lease in self._leases:
            key = _key(lease)
            if key.namespace == deferring_to or lease in self._in_use or not self._clashes(lease):
                continue
            # Processes that merely share a machine may be unrelated slices, which must be able to start again.
            if not self._slice_of(lease) and self._slice != Slice() and workload_of(self._host) == self._host:
                continue
            seconds = _TAKEOVER_SECONDS if leaving else LEASE_SECONDS
            spec = {"holderIdentity": SUPERSEDED, "leaseDurationSeconds": seconds, "renewTime": timestamp()}
            patch = {"metadata": {"resourceVersion": lease["metadata"]["resourceVersion"]}, "spec": spec}
            try:
                with suppress(Forbidden, NotFound):
                    lease.update(await self._client.patch(LEASES, key.name, key.namespace, patch))
            except Conflict:
                # Other slices may be keeping it taken too.
                if _holder(lease) != SUPERSEDED:
                    raise

    async def is_running(self, namespace: str, selector: str, controller: str) -> bool | None:
        """Whether the slice that a journal names has a Lease in use. None if no Lease of its is to be seen."""
        asked_at, lists = monotonic(), ((namespace,) if namespace else (), self._slice.namespaces)

        def is_theirs(lease: Object) -> bool:
            name = _key(lease).name
            part = self._slice_of(lease) or slice_named(name, self._operator, lists, selector, self._controllers)
            if part:
                return part.writes_as(namespace, selector, controller)
            # A journal has only its owner's namespace, so a list of several cannot be recognized.
            return bool(namespace) and lease["metadata"]["uid"] in self._predecessors

        if any(map(is_theirs, self._in_use)):
            return True
        if len(self._guesses) < _MOST_GUESSES // 2:
            self._guesses.add((lists[0], selector))
        # It may have begun to lead since the last renewal.
        async with self._reading:
            try:
                if self._read_at < asked_at:
                    await self.read(self._places)
            except KubeError:
                return True
        return any(map(is_theirs, self._in_use)) if any(map(is_theirs, self._leases)) else None

    def _clashes(self, lease: Object) -> bool:
        if part := self._slice_of(lease):
            return self._slice.clashes(part)
        if self._slice == Slice():
            return True
        # It may be for a list of namespaces that has one of ours, and no journal would show that.
        return bool(self._slice.namespaces) and lease["metadata"]["uid"] in self._predecessors

    def _slice_of(self, lease: Object) -> Slice | None:
        with suppress(KeyError, ValueError):
            part = msgspec.json.decode(lease["metadata"]["annotations"][SLICE], type=Slice)
            Selector.parse(part.selector)
            return part
        key, ours = _key(lease), self._slice
        lists = tuple(dict.fromkeys([ours.namespaces, (), *((each,) for each in (key.namespace, *ours.namespaces))]))
        guesses = (
            slice_named(key.name, self._operator, lists, each, self._controllers) for each in (ours.selector, "")
        )
        return next(filter(None, guesses), None)

    async def _read(self, namespace: str) -> list[Object]:
        if self._places.get(namespace):
            # A rollback takes the right away before it replaces the Pods.
            with suppress(Forbidden):
                fields = "" if namespace else "metadata.namespace!=kube-node-lease"
                return list(await self._client.list(LEASES, namespace, fields=fields))
            self._places[namespace] = False
        choices = list(islice(choices_of(self._controllers), _MOST_GUESSES))
        slices = [Slice(), *(Slice(*guess, each) for guess in self._guesses for each in choices)]

        async def get(name: str) -> list[Object]:
            with suppress(Forbidden):
                return [lease] if (lease := await self._client.get(LEASES, name, namespace)) else []
            return []

        names = {each.lease_name(self._operator) for each in slices} - {self._own_name}
        return await _gather(get, names) if namespace else []


async def _gather(read: Callable[[str], Awaitable[list[Object]]], keys: Iterable[str]) -> list[Object]:
    """All at once, since the renewal of this process's own Lease waits for them."""
    found: list[Object] = []

    async def add(key: str) -> None:
        found.extend(await read(key))

    try:
        async with anyio.create_task_group() as tasks:
            for key in keys:
                tasks.start_soon(add, key)
    except ExceptionGroup as group:
        raise group.exceptions[0] from None
    return sorted(found, key=_key)


def _key(lease: Object) -> ObjectKey:
    return ObjectKey(lease["metadata"]["namespace"], lease["metadata"]["name"])


def _holder(lease: Object) -> str:
    return (lease.get("spec") or {}).get("holderIdentity") or ""
