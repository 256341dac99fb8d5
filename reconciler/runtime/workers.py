"""One controller at work: events go into the queue, and a fixed number of tasks take owners out of it."""

import hashlib
import itertools
import math
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial
from time import monotonic
from typing import Any

import anyio
import msgspec
import structlog
from anyio.abc import TaskGroup

from reconciler.kube import subscribers
from reconciler.kube.backoff import Backoff
from reconciler.kube.discovery import POLL_SECONDS
from reconciler.kube.errors import ApiError, ConfigurationError, KubeError, Unreachable
from reconciler.kube.informer import Informer
from reconciler.kube.items import decode
from reconciler.kube.kinds import Kind, ObjectKey
from reconciler.kube.nesting import tolerant
from reconciler.kube.reader import Reader
from reconciler.kube.selectors import Selector
from reconciler.kube.store import Change
from reconciler.runtime.conditions import INVALID_SPEC, READY, RECONCILIATION_ERROR
from reconciler.runtime.controller import ExtraWatch, PlainController
from reconciler.runtime.events import Recorder
from reconciler.runtime.metrics import PassMetrics, QueueMetrics
from reconciler.runtime.owner import Owner, OwnerChanged
from reconciler.runtime.passes import Pass, ReconcileError, Runtime
from reconciler.runtime.workqueue import WorkQueue

_DISCOVERY_BACKOFF = Backoff(first=0.2, longest=15.0)
_FIRST_TRIES = 3

log = structlog.get_logger()


@dataclass(slots=True)
class _Between:
    """What an owner keeps between passes. Losing it changes no result."""

    uid: str
    reader: Reader
    hints: dict[Any, Any] = field(default_factory=dict)
    confirmed: bool = False
    state: str = ""
    open_intents: int = 0


class _Generation(msgspec.Struct, rename="camel", gc=False):
    generation: Any = None
    observed_generation: Any = None


class _Progress(msgspec.Struct, gc=False):
    metadata: _Generation
    status: _Generation | None = None


_decode_progress = tolerant(msgspec.json.Decoder(_Progress).decode)


class Workers:
    """Until `leading` is set, an owner's turn only warms the caches."""

    def __init__(self, controller: PlainController[Any], runtime: Runtime, leading: anyio.Event) -> None:
        self.name = controller.name
        self.queue = WorkQueue[ObjectKey](QueueMetrics(runtime.metrics, self.name))
        self._controller = controller
        self._runtime = runtime
        self._leading = leading
        self._stood_by = False
        self._kind: Kind = controller.owner.definition.kind
        self._between: dict[ObjectKey, _Between] = {}
        self._pass_ids = itertools.count(1)
        self._events = Recorder(runtime.client)
        selector = Selector.parse(runtime.settings.selector).canonical
        self._share = selector and hashlib.sha256(f"{self._kind.name.unversioned} {selector}".encode()).hexdigest()[:12]

        self._metrics = metrics = PassMetrics(runtime.metrics, self.name)
        metrics.workers.set(runtime.settings.workers)
        metrics.active.set_function(self.queue.held_since.__len__)
        metrics.intents.set_function(lambda: sum(each.open_intents for each in self._between.values()))
        for state, gauge in metrics.owners.items():
            gauge.set_function(partial(self._count, state))

    async def watch(self, tasks: TaskGroup, *, patient: bool) -> None:
        """Start filling the queue, and return once the owners have been listed.

        A busy server is waited for. Unless `patient`, one that refuses us, or never answered at all, is an error.
        """
        for failures in itertools.count(1):
            if not (error := await _failure_of(self._find_kind)):
                break
            if not patient and not _is_busy(error) and not (isinstance(error, Unreachable) and failures < _FIRST_TRIES):
                raise error
            # Until then this may yet end in an error, which is to be the only line.
            if patient or not isinstance(error, Unreachable):
                log.warning("cannot start yet", error=str(error))
            await anyio.sleep(_DISCOVERY_BACKOFF.delay(failures))
        self._owners = self._listen(self._kind, self._runtime.settings.selector, self._owner_changed)
        while error := await _failure_of(self._owners.ready):
            if not patient and not _is_busy(error) and not isinstance(error, Unreachable):
                raise error
            # The watch does the retrying.
            await anyio.sleep(0.1)
        for watch in self._controller.extra_watches:
            tasks.start_soon(self._watch_extra, watch)

    async def work(self) -> None:
        """Take turns until the queue is closed and the passes under way have ended."""
        self._stood_by = not self._leading.is_set()
        async with self._controller._connected(self._runtime), anyio.create_task_group() as background:
            background.start_soon(self._lead)
            async with anyio.create_task_group() as tasks:
                for _ in range(self._runtime.settings.workers):
                    tasks.start_soon(self._worker)
            background.cancel_scope.cancel()

    async def _lead(self) -> None:
        await self._leading.wait()
        if self._stood_by:
            self._owners.replay(self._owner_changed)
        await self._controller._watch(self.queue.add)

    async def _find_kind(self) -> None:
        if await self._runtime.client.discovery.find(self._kind.name) is None:
            raise ConfigurationError(
                f"this cluster does not serve {self._kind.name}; run `install --install-scope crds`"
            )

    def _count(self, state: str) -> int:
        return sum(each.state == state for each in self._between.values())

    def _listen(self, kind: Kind, selector: str, listener: Callable[[Change, bool], None]) -> Informer:
        informer = self._runtime.cache.informer(kind, self._runtime.settings.namespace, selector)
        informer.listen(listener)
        return informer

    def _owner_changed(self, change: Change, initial: bool) -> None:
        between = self._between.get(change.key)
        if initial and change.new:
            # What was edited while nobody led goes ahead of what only needs looking over.
            progress = _decode_progress(change.new.raw)
            behind = not progress.status or progress.status.observed_generation != progress.metadata.generation
            self.queue.add(change.key, backlog=True, first=behind)
        elif not between or not change.new or between.reader.wake is not subscribers.writer.get():
            self.queue.add(change.key)

    async def _watch_extra(self, watch: ExtraWatch) -> None:
        while True:
            try:
                kind = await self._runtime.cache.client.kind(str(watch.kind))
                break
            except KubeError as error:
                log.debug("cannot watch yet", error=str(error))
                await anyio.sleep(POLL_SECONDS)

        def changed(change: Change, initial: bool) -> None:
            try:
                for entry in filter(None, (change.old, change.new)):
                    for namespace, name in watch.to_owners(decode(entry.raw, kind)):
                        self.queue.add(self._kind.key(namespace, name), backlog=initial)
            except Exception:
                log.exception("cannot map an object to its owners", kind=str(watch.kind), object=str(change.key))

        self._listen(kind, watch.selector, changed)

    async def _worker(self) -> None:
        while (key := await self.queue.take()) is not None:
            failed, after = await self._turn(key)
            self.queue.finish(key, failed=failed, after=after)
            # A pass that finds everything cached never waits, and a backlog of those must not starve the watches.
            await anyio.lowlevel.checkpoint()

    async def _turn(self, key: ObjectKey) -> tuple[bool, float]:
        obj, between = self._owners.get(key), self._between.get(key)
        if between and (obj is None or obj["metadata"]["uid"] != between.uid):
            self._between.pop(key).reader.close()
            between = None
        if obj is None:
            return False, math.inf
        owner = Owner(self._runtime.cache, self._kind, obj, self._events, self._share)
        if between is None:
            reader = Reader(self._runtime.cache, partial(self.queue.add, key))
            between = self._between[key] = _Between(owner.uid, reader, confirmed=not self._stood_by)
        between.reader.begin_pass()
        current = Pass(self._runtime, owner, between.reader, between.hints)
        if not self._leading.is_set():
            await self._stand_by(current)
            return False, math.inf
        owner.inherited = not between.confirmed
        structlog.contextvars.bind_contextvars(controller=self.name, owner=str(key), pass_id=next(self._pass_ids))
        subscribers.writer.set(between.reader.wake)
        try:
            await self._controller._run_pass(current)
            between.reader.release_unread()
        except OwnerChanged:
            current.look_again(0)
        except Exception as error:
            log.warning("cannot write status", error=current.explain(error))
        between.confirmed = not owner.inherited
        between.hints = {name: hint for name, hint in between.hints.items() if hint}
        self._measure(current, between)
        return current.failed, current.again_after

    async def _stand_by(self, current: Pass) -> None:
        with anyio.move_on_after(self._runtime.settings.pass_timeout):
            try:
                await self._controller._stand_by(current)
            except Exception as error:
                # Whoever leads reports it in the owner's status.
                log.debug("cannot warm the caches", owner=str(current.owner.key), error=type(error).__name__)
        current.reader.release_unread()

    def _measure(self, current: Pass, between: _Between) -> None:
        metrics, ready = self._metrics, current.conditions.get(READY)
        between.open_intents = current.open_intents
        if current.owner.deleting:
            between.state = "deleting"
        elif ready:
            between.state = "ready" if ready.holds else "not_ready"
        if current.failed or (ready and ready.reason in (RECONCILIATION_ERROR, INVALID_SPEC)):
            result = "error"
            metrics.errors.inc()
            metrics.terminal.inc(not current.failed)
        else:
            result = {math.inf: "success", 0: "requeue"}.get(current.again_after, "requeue_after")
        metrics.results[result].inc()
        metrics.seconds.observe(monotonic() - current.started)
        if current.prunes:
            metrics.prunes.inc(current.prunes)


async def _failure_of(attempt: Callable[[], Awaitable[None]]) -> Exception | None:
    try:
        await attempt()
    except (KubeError, ReconcileError) as error:
        return error
    return None


def _is_busy(error: Exception) -> bool:
    return isinstance(error, ApiError) and (error.code == 429 or error.code >= 500)
