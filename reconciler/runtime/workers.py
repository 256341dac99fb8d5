"""One controller at work: events go into the queue, and a fixed number of tasks take owners out of it."""

import hashlib
import itertools
import math
from collections.abc import Awaitable, Callable, Iterable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from functools import partial
from time import monotonic
from typing import Any, Protocol

import anyio
import structlog
from anyio.abc import TaskGroup

from reconciler.api.conditions import READY
from reconciler.api.errors import ReconcileError
from reconciler.kube.backoff import Backoff
from reconciler.kube.cache.reader import Reader
from reconciler.kube.cache.store import Change
from reconciler.kube.discovery import POLL_SECONDS
from reconciler.kube.errors import ApiError, ConfigurationError, KubeError, Unreachable
from reconciler.kube.items import decode, revision_of
from reconciler.kube.kinds import Kind, KindName, Object, ObjectKey
from reconciler.kube.selectors import Selector
from reconciler.runtime.events import Recorder
from reconciler.runtime.metrics import PassMetrics, QueueMetrics
from reconciler.runtime.owner import Owner, OwnerChanged, Serving
from reconciler.runtime.owners import Owners
from reconciler.runtime.passes import Pass, PassResult, Runtime, write_status
from reconciler.runtime.workqueue import WorkQueue

_DISCOVERY_BACKOFF = Backoff(first=0.2, longest=15.0)
_FIRST_TRIES = 3

log = structlog.get_logger()


ToOwners = Callable[[Object], Iterable[tuple[str, str]]]


@dataclass(frozen=True)
class ExtraWatch:
    kind: KindName
    selector: str
    to_owners: ToOwners


class Reconciles(Protocol):
    """What the workers need of a controller."""

    name: str
    kind: Kind
    selector: str
    extra_watches: list[ExtraWatch]

    def serving(self, operator: str) -> Serving: ...

    def forget(self, uid: str) -> None:
        """The owner has gone, or is no longer this process's."""

    def connect(self, runtime: Runtime) -> AbstractAsyncContextManager[None]:
        """Held open for a whole term, standing by included."""

    async def watch(self, wake: Callable[[ObjectKey], None]) -> None:
        """Runs while this process leads."""

    async def warm_up(self, current: Pass) -> None:
        """Start the caches that a pass would read. It neither writes nor raises."""

    async def reconcile(self, current: Pass) -> PassResult:
        """Do all of a pass but its status write. A failure is in the result, and is not raised."""


@dataclass(slots=True)
class _OwnerState:
    """What is kept of an owner between passes. Losing it changes no result."""

    uid: str
    reader: Reader
    confirmed: bool
    hints: dict[Any, Any] = field(default_factory=dict)
    phase: str = ""
    open_intents: int = 0


class Workers:
    """Until `leading` is set, an owner's turn only warms the caches."""

    def __init__(self, controller: Reconciles, runtime: Runtime, leading: anyio.Event) -> None:
        self.name = controller.name
        self.queue = WorkQueue[ObjectKey](QueueMetrics(runtime.metrics, self.name))
        self._controller = controller
        self._runtime = runtime
        self._leading = leading
        self._stood_by = False
        self._kind = controller.kind
        self._serving = controller.serving(runtime.client.field_manager)
        self._states: dict[ObjectKey, _OwnerState] = {}
        self._in_a_pass: set[ObjectKey] = set()
        self._pass_ids = itertools.count(1)
        self._events = Recorder(runtime.client)
        selector = Selector.parse(runtime.settings.selector).canonical
        self._shard = selector and hashlib.sha256(f"{self._kind.name.unversioned} {selector}".encode()).hexdigest()[:12]

        self._metrics = metrics = PassMetrics(runtime.metrics, self.name)
        metrics.workers.set(runtime.settings.workers)
        metrics.active.set_function(self.queue.held_since.__len__)
        metrics.intents.set_function(lambda: sum(each.open_intents for each in self._states.values()))
        for phase, gauge in metrics.owners.items():
            gauge.set_function(partial(self._count, phase))

    async def watch(self, tasks: TaskGroup, *, patient: bool) -> None:
        """Start filling the queue, and return once the owners have been listed.

        A busy server is waited for. Unless `patient`, one that refuses us, or never answered at all, is an error.
        """
        for failures in itertools.count(1):
            if not (error := await _failure_of(self._find_kind)):
                break
            if not patient and not _is_busy(error) and not (isinstance(error, Unreachable) and failures < _FIRST_TRIES):
                raise error
            # An unreachable server may yet end the process, whose error is then to be the only line.
            if patient or not isinstance(error, Unreachable):
                log.warning("cannot start yet", error=str(error))
            await anyio.sleep(_DISCOVERY_BACKOFF.delay(failures))
        self._owners = Owners(self._runtime, self._kind, self._serving, self._controller.selector, self._owner_changed)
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
        async with self._controller.connect(self._runtime), anyio.create_task_group() as background:
            background.start_soon(self._lead)
            async with anyio.create_task_group() as tasks:
                for _ in range(self._runtime.settings.workers):
                    tasks.start_soon(self._worker)
            background.cancel_scope.cancel()

    async def _lead(self) -> None:
        await self._leading.wait()
        if self._stood_by:
            self._owners.replay(self._owner_changed)
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._controller.watch, self.queue.add)
            for failures in itertools.count(1):
                if not (error := await _failure_of(self._owners.reclaim)):
                    break
                log.warning("cannot look for owners that lost their labels", error=str(error))
                await anyio.sleep(_DISCOVERY_BACKOFF.delay(failures))

    async def _find_kind(self) -> None:
        name, existing = self._kind.name, self._serving.existing
        if (served := await self._runtime.client.discovery.find(name)) is None:
            advice = "install the project that defines it" if existing else "run `install --install-scope crds`"
            raise ConfigurationError(f"this cluster does not serve {name}; {advice}")
        self._kind = served if existing else self._kind

    def _count(self, phase: str) -> int:
        return sum(each.phase == phase for each in self._states.values())

    def _owner_changed(self, change: Change, initial: bool) -> None:
        if initial and change.new:
            # What was edited while nobody led goes ahead of what only needs looking over.
            owner = decode(change.new.raw, self._kind)
            behind = (owner.get("status") or {}).get("observedGeneration") != owner["metadata"].get("generation")
            self.queue.add(change.key, backlog=True, first=behind)
        elif change.key not in self._in_a_pass:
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

        for informer in {
            self._runtime.cache.informer(kind, ns, watch.selector) for ns in self._runtime.settings.namespaces
        }:
            informer.listen(changed)

    async def _worker(self) -> None:
        while (key := await self.queue.take()) is not None:
            result = await self._turn(key)
            self.queue.finish(key, failed=result.retry, after=result.requeue_after)
            # A pass that finds everything cached never waits, and a backlog of those must not starve the watches.
            await anyio.lowlevel.checkpoint()

    async def _turn(self, key: ObjectKey) -> PassResult:
        obj, state = self._owners.get(key), self._states.get(key)
        if state and obj is None and self._leading.is_set() and self._serving.selector:
            if await _failure_of(partial(self._owners.reclaim, key)):
                return PassResult(retry=True)
            obj = self._owners.get(key)
        if state and (obj is None or obj["metadata"]["uid"] != state.uid):
            self._states.pop(key).reader.close()
            self._controller.forget(state.uid)
            state = None
        if obj is None:
            return PassResult()
        owner = Owner(self._runtime.cache, self._kind, obj, self._events, self._shard, self._serving)
        if state is None:
            reader = Reader(self._runtime.cache, partial(self.queue.add, key), key.namespace)
            state = self._states[key] = _OwnerState(owner.uid, reader, confirmed=not self._stood_by)
        current = Pass(self._runtime, owner, state.reader, state.hints)
        if not self._leading.is_set():
            with anyio.move_on_after(self._runtime.settings.pass_timeout):
                await self._controller.warm_up(current)
            state.reader.release_unread()
            return PassResult()

        owner.inherited = not state.confirmed or self._owners.is_cut_off
        structlog.contextvars.bind_contextvars(controller=self.name, owner=str(key), pass_id=next(self._pass_ids))
        self._in_a_pass.add(key)
        with state.reader.one_pass():
            result = await self._reconcile(current)
        self._in_a_pass.remove(key)
        # A pass knows of its own writes to the owner. Any other change meanwhile needs another pass.
        if self._owners.revision(key) != revision_of(owner.object["metadata"]["resourceVersion"]):
            self.queue.add(key)
        state.confirmed, state.open_intents = not owner.inherited, result.open_intents
        state.hints = {name: hint for name, hint in state.hints.items() if hint}
        if owner.deleting or READY in result.conditions:
            state.phase = "deleting" if owner.deleting else "ready" if result.is_ready else "not_ready"
        self._measure(result, monotonic() - current.started)
        return result

    async def _reconcile(self, current: Pass) -> PassResult:
        result = await self._controller.reconcile(current)
        if result.skip_status:
            return result
        try:
            await write_status(current, result)
        except OwnerChanged:
            return result | PassResult(requeue_after=0)
        except Exception as error:
            log.warning("cannot write status", error=current.explain(error))
            return result | PassResult(retry=True)
        current.reader.release_unread()
        return result

    def _measure(self, result: PassResult, seconds: float) -> None:
        metrics = self._metrics
        if result.retry or result.has_error:
            label = "error"
            metrics.errors.inc()
            metrics.terminal.inc(not result.retry)
        else:
            label = {math.inf: "success", 0: "requeue"}.get(result.requeue_after, "requeue_after")
        metrics.results[label].inc()
        metrics.seconds.observe(seconds)
        metrics.prunes.inc(result.prunes)


async def _failure_of(attempt: Callable[[], Awaitable[None]]) -> Exception | None:
    try:
        await attempt()
    except (KubeError, ReconcileError) as error:
        return error
    return None


def _is_busy(error: Exception) -> bool:
    return isinstance(error, ApiError) and (error.code == 429 or error.code >= 500)
