"""One controller at work: events go into the queue, and each owner that it hands out is reconciled in a task."""

import itertools
import math
from contextlib import suppress
from functools import partial
from typing import Any

import anyio
import structlog
from anyio.abc import TaskGroup

from reconciler.api.conditions import READY
from reconciler.kube.backoff import Backoff
from reconciler.kube.cache.store import Change
from reconciler.kube.connection.slots import SHARE
from reconciler.kube.discovery import POLL_SECONDS
from reconciler.kube.errors import KubeError, Unreachable
from reconciler.kube.items import decode, revision_of
from reconciler.kube.kinds import ObjectKey
from reconciler.kube.redaction import Redactor
from reconciler.loop.adapter import Adapter
from reconciler.loop.anchor import StrayMarkers
from reconciler.loop.loop import Loop
from reconciler.loop.memory import Memory
from reconciler.loop.program import ExtraWatch, Program
from reconciler.loop.reconcile import Reconcile
from reconciler.loop.results import conditions_of
from reconciler.loop.spans import owner_span, record_outcome
from reconciler.process.crd_check import check_crd, served_kind
from reconciler.process.owners import Owners
from reconciler.process.recovery import Recovery
from reconciler.process.retries import START_BACKOFF, failure_of, is_busy, may_pass, until_done
from reconciler.process.shard_work import ShardWork
from reconciler.process.tenure import Tenure
from reconciler.process.workqueue import BACKLOG, BEHIND, FRESH, WorkQueue, share_of
from reconciler.runtime.boundary import Boundary, describe, log_traceback
from reconciler.runtime.metrics import QueueMetrics, ReconcileMetrics
from reconciler.runtime.owner_metrics import OwnerReports
from reconciler.runtime.runtime import Runtime
from reconciler.runtime.store import ClusterStore

_WATCH_BACKOFF = Backoff(first=1.0, longest=60.0)
_FIRST_TRIES = 3

log = structlog.get_logger()


class Workers:
    """Until `leading` is set, taking an owner only warms the caches."""

    def __init__(self, program: Program, runtime: Runtime, leading: anyio.Event) -> None:
        self.name = program.name
        self.queue = WorkQueue(runtime.settings.workers, QueueMetrics(runtime.metrics, self.name), runtime.clock)
        self._program, self._runtime, self._leading = program, runtime, leading
        self._loop = Loop(program, runtime.client.field_manager, program.kind, runtime, ClusterStore(runtime.cache))
        self._stood_by = False
        self._memories: dict[ObjectKey, Memory] = {}
        self._shards: dict[int, ShardWork] = {}
        """Those that are held."""
        self._recovery, self._has_led = Recovery(self._loop), anyio.Event()
        self._reconciling: set[ObjectKey] = set()
        self._ids = itertools.count(1)

        self._metrics = metrics = ReconcileMetrics(runtime.metrics, self.name)
        metrics.workers.set(runtime.settings.workers)
        metrics.active.set_function(self.queue.held_since.__len__)
        metrics.intents.set_function(lambda: sum(each.open_intents for each in self._memories.values()))
        for state, gauge in metrics.owners.items():
            gauge.set_function(partial(self._count, state))
        # This replaces the last term's, so a process that has lost the Lease reports no owner.
        self._reports = runtime.metrics.owners.by_controller[self.name] = OwnerReports(program.model.definition.columns)

    async def watch(self, tasks: TaskGroup, *, patient: bool) -> None:
        """Start filling the queue, and return once the owners have been listed.

        A busy server is waited for. Unless `patient`, one that refuses us, or never answered at all, is an error.
        """
        for failures in itertools.count(1):
            if not (error := await failure_of(self._find_kind)):
                break
            if not patient and not is_busy(error) and not (isinstance(error, Unreachable) and failures < _FIRST_TRIES):
                raise error
            # An unreachable server may yet end the process, whose error is then to be the only line.
            if patient or not isinstance(error, Unreachable):
                log.warning("cannot start yet", error=str(error))
            await anyio.sleep(START_BACKOFF.delay(failures))
        if not patient:
            await check_crd(self._runtime.client, self._program.model)
        self._owners = Owners(
            self._runtime, self._loop.kind, self._loop.serving, self._program.selector, self._owner_changed
        )
        while error := await failure_of(self._owners.ready):
            if not patient and not may_pass(error):
                raise error
            # The watch does the retrying.
            await anyio.sleep(0.1)
        for watch in self._program.watches:
            tasks.start_soon(self._watch_extra, watch)

    async def work(self) -> None:
        """Until the queue is closed and the reconciles under way have ended."""
        self._stood_by = not (self._leading.is_set() or self._runtime.cache.partition)
        async with self._loop.connected(), anyio.create_task_group() as self._loop.tasks:
            self._loop.tasks.start_soon(self._lead, self._loop.tasks)
            async with anyio.create_task_group() as tasks:
                while key := await self.queue.take():
                    tasks.start_soon(self._serve, key)
            self._loop.tasks.cancel_scope.cancel()

    async def serve_shard(self, tenure: Tenure) -> None:
        """Until the shard is leaving and its reconciles have ended. What was kept for its owners is then dropped."""
        shard = self._shards[tenure.shard] = ShardWork(tenure.shard, tenure)
        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._take_over, shard)
                await tenure.leaving.wait()
                tasks.cancel_scope.cancel()
            await shard.close()
        finally:
            with anyio.CancelScope(shield=True):
                await shard.close(cancel=True)
            del self._shards[shard.number]
            for key in {*self._memories, *self._owners.keys()}:
                if self._owners.shard_of(key) == shard.number:
                    self._forget(key)

    def close(self) -> None:
        """The term has ended, so its owners leave the metrics."""
        self._memories, self._reports.is_shown = {}, False
        self.queue.metrics.reset()
        self._metrics.reset()

    async def _lead(self, tasks: TaskGroup) -> None:
        await self._leading.wait()
        for adapter in self._program.adapters.values():
            tasks.start_soon(self._keep_watching, adapter)
        self._strays, self._reports.is_shown = StrayMarkers(self._loop, self._marker_changed), True
        self._has_led.set()
        if not self._runtime.cache.partition:
            await self._take_over(self._shards.setdefault(0, ShardWork()))

    async def _take_over(self, shard: ShardWork) -> None:
        """Keys of the shard that came up before this were dropped, so all its owners are queued anew."""
        await self._has_led.wait()
        if shard.tenure:
            await until_done(partial(self._owners.cover, shard.number), "cannot list a shard's owners")
        shard.recovered, shard.is_open = await self._recovery.journals(shard.since), True
        self._owners.replay(self._owner_changed, shard.number)
        reclaim = partial(self._owners.reclaim, shard.number, {*shard.recovered})
        await until_done(reclaim, "cannot search for owners that lost their labels")
        # After a lasting error it is the watch that lists again.
        while (error := await failure_of(partial(self._strays.wake_owners, shard.number))) and may_pass(error):
            await self._runtime.clock.sleep(START_BACKOFF.longest)
        if shard.recovered:
            uids = self._owners.uids()
            shard.recovered = {uid: each for uid, each in shard.recovered.items() if uid in uids}

    async def _keep_watching(self, adapter: Adapter[Any, Any]) -> None:
        for failures in itertools.count(1):
            try:
                with Boundary(redactor := Redactor(bounded=True)):
                    await adapter.watch(lambda key: self.queue.add(ObjectKey(*key)))
                return
            except Exception as error:
                log.error("an adapter's watch failed", adapter=adapter.name, error=describe(error, redactor))
                await self._runtime.clock.sleep(_WATCH_BACKOFF.delay(failures))

    async def _find_kind(self) -> None:
        served = await served_kind(self._runtime.client, self._program.model)
        self._loop.kind = served if self._loop.serving.existing else self._loop.kind

    def _count(self, state: str) -> int:
        return sum(each.state == state for each in self._memories.values())

    def _owner_changed(self, change: Change, initial: bool) -> None:
        if change.new and b'"orphan"' in change.new.rest:
            metadata = decode(change.new.raw, self._loop.kind)["metadata"]
            if "deletionTimestamp" in metadata and "orphan" in metadata.get("finalizers", ()):
                self._memory(change.key, change.new.uid).is_orphaning = True
        if initial and change.new:
            # What was edited while nobody led goes ahead of what only needs checking.
            owner = decode(change.new.raw, self._loop.kind)
            behind = (owner.get("status") or {}).get("observedGeneration") != owner["metadata"].get("generation")
            self.queue.add(change.key, BEHIND if behind else BACKLOG)
            # Its reconcile may be minutes away, and an alert would resolve meanwhile.
            if not self._loop.serving.existing:
                self._reports.record(change.key, (owner.get("status") or {}).get("conditions") or (), owner)
        elif change.key not in self._reconciling:
            self.queue.add(change.key)

    def _marker_changed(self, owner: ObjectKey) -> None:
        # An owner that is in the cache is woken by its own reads.
        if not self._owners.revision(owner):
            self.queue.add(owner, BACKLOG)

    async def _watch_extra(self, watch: ExtraWatch) -> None:
        while True:
            try:
                kind = await self._runtime.cache.client.kind(str(watch.kind))
                break
            except KubeError as error:
                log.debug("cannot watch yet", error=str(error))
                await anyio.sleep(POLL_SECONDS)

        def changed(change: Change, initial: bool) -> None:
            redactor = Redactor()
            try:
                with Boundary(redactor):
                    for obj in (decode(entry.raw, kind) for entry in (change.old, change.new) if entry):
                        redactor.notice(obj)
                        for namespace, name in watch.to_owners(obj):
                            self.queue.add(
                                self._loop.kind.key(str(namespace), str(name)), BACKLOG if initial else FRESH
                            )
            except Exception as error:
                log.warning("cannot map an object to its owners", kind=str(watch.kind), object=str(change.key))
                log_traceback(error, redactor)

        for informer in {
            self._runtime.cache.informer(kind, ns, watch.selector) for ns in self._runtime.settings.namespaces
        }:
            informer.listen(changed)

    async def _serve(self, key: ObjectKey) -> None:
        # The owner's jobs inherit this.
        SHARE.set(share_of(key))
        failed, after, shard = False, math.inf, self._shards.get(self._owners.shard_of(key))
        try:
            if shard and shard.is_open:
                with shard.reconcile():
                    failed, after = await self._take(key, shard)
            elif self._stood_by and not self._leading.is_set():
                await self._take(key, None)
            elif not self._owners.revision(key):
                self._forget(key)
        except Exception:
            log.exception("a reconcile failed unexpectedly")
            failed = True
        self.queue.finish(key, failed=failed, after=after)

    async def _take(self, key: ObjectKey, shard: ShardWork | None) -> tuple[bool, float]:
        """Returns whether to try again after a backoff, and when to do so anyway. A standby has no shard."""
        obj, memory = self._owners.get(key), self._memories.get(key)
        if memory and obj is None and shard and self._loop.serving.selector:
            if await failure_of(
                partial(self._owners.reclaim, shard.number, [memory.uid] if memory.journal else [], key)
            ):
                return True, math.inf
            obj = self._owners.get(key)
        if obj is None:
            self._forget(key)
            if error := shard and await failure_of(partial(self._strays.sweep, key)):
                log.warning(
                    "cannot delete the anchor or the witness of an owner that has gone",
                    owner=str(key),
                    error=str(error),
                )
            return bool(error), math.inf
        memory = self._memory(key, obj["metadata"]["uid"])
        if shard and (recovered := shard.recovered.pop(memory.uid, None)):
            memory.journal = recovered.annotation()
        reconcile = Reconcile.of(self._loop, memory, obj)
        await (self._reconcile if shard else self._warm_up)(reconcile)
        return reconcile.retry, reconcile.requeue_after

    def _forget(self, key: ObjectKey) -> None:
        self._reports.forget(key)
        if memory := self._memories.pop(key, None):
            memory.close()

    def _memory(self, key: ObjectKey, uid: str) -> Memory:
        if (memory := self._memories.get(key)) and memory.uid == uid:
            return memory
        if memory:
            memory.close()
        reader = self._loop.store.reader(partial(self.queue.add, key), key.namespace)
        self._memories[key] = Memory(uid, reader, confirmed=not self._stood_by)
        return self._memories[key]

    async def _reconcile(self, reconcile: Reconcile) -> None:
        owner, memory, began = reconcile.owner, reconcile.memory, anyio.current_time()
        owner.is_in_doubt = not memory.confirmed or self._owners.is_cut_off
        structlog.contextvars.bind_contextvars(controller=self.name, owner=str(owner.key), pass_id=next(self._ids))
        self._reconciling.add(owner.key)
        try:
            with owner_span(f"reconcile {self.name}", owner, reconcile.redactor) as span, memory.reader.one_reconcile():
                await reconcile.run()
                record_outcome(span, reconcile)
        finally:
            self._reconciling.remove(owner.key)
        # A reconcile knows of its own writes to the owner. Any other change meanwhile needs another.
        if self._owners.revision(owner.key) != revision_of(owner.object["metadata"]["resourceVersion"]):
            self.queue.add(owner.key)
        memory.confirmed = not owner.is_in_doubt
        if owner.deleting or reconcile.conditions.get(READY):
            memory.state = "deleting" if owner.deleting else "ready" if reconcile.is_ready else "not_ready"
        self._reports.record(owner.key, conditions_of(owner, memory), {} if owner.serving.existing else owner.object)
        self._measure(reconcile, anyio.current_time() - began)

    async def _warm_up(self, reconcile: Reconcile) -> None:
        """Look up each journal entry, which starts whatever cache its adapter keeps. The leader reports any fault."""
        with self._runtime.clock.timeout(self._runtime.settings.pass_timeout), suppress(Exception):
            for name, entry in reconcile.journal.entries:
                with suppress(Exception), Boundary(reconcile.redactor):
                    await reconcile.adapters[name].check_access(reconcile.scope(name), entry)
        reconcile.reader.release_unread()

    def _measure(self, reconcile: Reconcile, seconds: float) -> None:
        metrics = self._metrics
        if reconcile.retry or reconcile.has_error:
            label = "error"
            metrics.errors.inc()
            metrics.terminal.inc(not reconcile.retry)
        else:
            label = {math.inf: "success", 0: "requeue"}.get(reconcile.requeue_after, "requeue_after")
        metrics.results[label].inc()
        metrics.seconds.observe(seconds)
        metrics.prunes.inc(reconcile.prunes)
