"""A world for the loop with no cluster: virtual time, a store in memory, and a process that can be killed."""

import asyncio
import copy
import itertools
import math
import selectors
from datetime import UTC, datetime, timedelta

import anyio
import msgspec

from reconciler import ApiError, Clock, Conflict, NotFound, Runtime, Settings
from reconciler.controller import program_of
from reconciler.kube.cache.reader import Reader
from reconciler.kube.patches import without_nulls
from reconciler.loop.loop import Loop
from reconciler.loop.memory import Memory
from reconciler.loop.reconcile import Reconcile
from reconciler.process.leader import LeadershipLost
from reconciler.process.workqueue import RETRY
from reconciler.runtime.metrics import Metrics

SETTLE_WINDOW = 20.0


class _Idle(selectors.SelectSelector):
    now = 0.0

    def select(self, timeout=None):
        assert timeout is not None, "nothing is left to wait for"
        self.now += timeout
        return []


class VirtualTime(asyncio.SelectorEventLoop):
    """Where a real loop would wait, this one moves its time on."""

    def __init__(self):
        super().__init__(_Idle())

    def time(self):
        return self._selector.now


class VirtualClock(Clock):
    def now(self):
        return datetime(2030, 1, 1, tzinfo=UTC) + timedelta(seconds=self.monotonic())


def merged(old, patch):
    if not isinstance(patch, dict):
        return without_nulls(patch)
    old = old if isinstance(old, dict) else {}
    return {
        k: merged(old.get(k), patch[k]) if k in patch else old[k] for k in old | patch if patch.get(k, 0) is not None
    }


class _Reader(Reader):
    def __init__(self, store, wake):
        super().__init__(None, wake)
        self._store = store

    async def labelled(self, kind, shared, label, value, *, anywhere, by_shard):
        return [self._store.witness] if self._store.witness else []

    async def kind(self, name):
        return self._store.secrets

    async def get(self, kind, key, *, status=True):
        return {"kind": "Secret", "stringData": {"password": self._store.password}}


class Store:
    """One owner and its witness. `disturb` is awaited around every request, and may fail it or never return."""

    password, neighbours = "s3cr3t-value", ()

    def __init__(self, kind, secrets, disturb):
        self.kind, self.secrets, self._disturb = kind, secrets, disturb
        self.owner = self.witness = self.confirmed = None
        self.events, self.writes, self.changed = [], 0, lambda: None
        self._numbers = itertools.count(1)

    def create(self, spec):
        metadata = {"name": "w", "namespace": "ns", "uid": f"uid-{next(self._numbers)}", "generation": 1}
        self._put({"apiVersion": self.kind.name.api_version, "kind": "Widget", "metadata": metadata, "spec": spec})

    def edit(self, patch):
        edited = merged(self.owner, patch)
        edited["metadata"] = edited["metadata"] | {
            "generation": self.owner["metadata"]["generation"] + ("spec" in patch)
        }
        self._put(edited)

    def _put(self, owner):
        metadata = owner["metadata"] | {"resourceVersion": str(next(self._numbers))}
        is_gone = "deletionTimestamp" in metadata and not metadata.get("finalizers")
        self.owner, self.witness = (None, None) if is_gone else (owner | {"metadata": metadata}, self.witness)
        self.changed()
        return copy.deepcopy(owner | {"metadata": metadata})

    async def read(self, kind, key, uid=""):
        await self._disturb()
        if kind == self.kind:
            self.confirmed = self.owner
        return copy.deepcopy(self.owner if kind == self.kind else self.witness)

    async def list(self, kind, namespace):
        await self._disturb()
        return copy.deepcopy([each for each in (self.owner, *self.neighbours) if each])

    async def patch(self, kind, key, patch, subresource=""):
        await self._disturb()
        if not self.owner:
            raise NotFound("patch", 404, {})
        if patch["metadata"]["resourceVersion"] != self.owner["metadata"]["resourceVersion"]:
            raise Conflict("patch", 409, {})
        self.writes += 1
        field, patch = subresource or "metadata", msgspec.json.decode(msgspec.json.encode(patch))
        answer = self._put(merged(self.owner, {field: patch[field]}))
        await self._disturb()
        return answer

    async def apply(self, manifest):
        await self._disturb()
        self.writes += 1
        self.witness = merged(manifest, {"metadata": {"uid": "witness", "resourceVersion": "1"}})
        return self.witness

    async def delete(self, kind, key, uid, resource_version, propagation):
        await self._disturb()
        self.writes, self.witness = self.writes + 1, None

    def forget(self, kind, key, uid):
        pass

    async def serves(self, kind):
        return True

    async def record(self, subject, reason, message, type):
        self.events.append(message.encode().decode())

    def reader(self, wake, namespace):
        return _Reader(self, wake)


def server_error():
    return ApiError("write", 500, {"message": "etcd is unwell"})


class Process:
    """What the workers do, for one owner."""

    def __init__(self, controller, store):
        self.has_lease = True
        runtime = Runtime(Settings(settle_window=SETTLE_WINDOW), None, Metrics(), self._check, clock=VirtualClock())
        self._loop = Loop(program_of(controller).check(), "widgets", store.kind, runtime, store)
        self._store, self._woken, self.is_dead, self.serving = store, anyio.Event(), False, None
        self._scope = anyio.CancelScope()

    def _check(self):
        if not self.has_lease:
            raise LeadershipLost("default/widgets")

    def wake(self):
        self._woken.set()

    def kill(self):
        self.is_dead = True
        self._scope.cancel()

    async def run(self):
        memory, failures, self._store.changed = None, 0, self.wake
        with self._scope:
            async with anyio.create_task_group() as self._loop.tasks:
                while True:
                    self._woken, owner, after = anyio.Event(), copy.deepcopy(self._store.owner), math.inf
                    if memory and (not owner or owner["metadata"]["uid"] != memory.uid):
                        memory = memory.close()
                    if owner:
                        memory = memory or Memory(owner["metadata"]["uid"], self._store.reader(self.wake, "ns"))
                        self.serving, reconcile = owner, Reconcile.of(self._loop, memory, owner)
                        await reconcile.run()
                        failures = failures + 1 if reconcile.retry else 0
                        after = min(reconcile.requeue_after, RETRY.delay(failures) if failures else math.inf)
                    await anyio.sleep(0.001)
                    with anyio.move_on_after(after):
                        await self._woken.wait()
