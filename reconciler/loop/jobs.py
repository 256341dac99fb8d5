"""What runs for one owner between its reconciles: attempts at tasks, timers and daemons.

Guarantees: a job holds no worker, and whatever it raises ends that one call. What it returns is in the owner's status
before it is called again, and it is then given an owner with that status. Teardown does not overtake a job's thread.
Assumptions: every reconcile calls `follow`.
Caveats: jobs never write to the owner. They leave their results in its memory, and wake it.
"""

import hashlib
import math
from collections.abc import Awaitable, Callable, Iterable
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import anyio
import msgspec
import structlog

from reconciler.api.conditions import READY, Verdict
from reconciler.api.errors import TerminalError, Waiting
from reconciler.api.notes import Note
from reconciler.api.resource import OwnerModel
from reconciler.api.result import Result
from reconciler.kube.backoff import Backoff
from reconciler.kube.redaction import Redactor
from reconciler.kube.tracing import outside_any_trace
from reconciler.loop import results
from reconciler.loop.context import ReconcileContext, View
from reconciler.loop.loop import Access, Loop
from reconciler.loop.memory import Memory
from reconciler.loop.owner import StoredOwner, without_marks
from reconciler.loop.spans import owner_span, record_failure
from reconciler.runtime.boundary import Boundary, Function

if TYPE_CHECKING:
    from reconciler.loop.attempts import Attempt

TIMERS = "/timers"
"""The key of their notes in the journal, which is no adapter's name."""

_BACKOFF = Backoff(first=1.0, longest=60.0)
_GRACE_SECONDS = 30.0

log = structlog.get_logger()


class Timer(NamedTuple):
    """A daemon is a timer with no interval, which is not expected to return."""

    id: str
    """Its function's name, with a number if an earlier timer has the same."""
    function: Function
    interval: float | None


class TimerCondition(Note, frozen=True):
    """A condition that a timer keeps up. The timer's failure makes it Unknown, even after a restart."""

    formats = ("{timer} {type}",)
    timer: str
    type: str


@dataclass(eq=False)
class Job:
    name: str
    function: Function
    at_teardown: bool = False
    is_awaited: bool = False
    """An `on_delete` task depends on it, and may need its result to undo what it has begun."""
    is_stopping: bool = False
    scope: anyio.CancelScope = field(default_factory=anyio.CancelScope)


class Jobs:
    def __init__(self, loop: Loop, memory: Memory, owner: StoredOwner, notes: Iterable[str]) -> None:
        """`notes` are the timers'."""
        self._loop, self._memory, self._clock = loop, memory, loop.runtime.clock
        self._owner, self._spec_changed = owner, anyio.Event()
        self.spec = _spec_digest(owner)
        self._running: set[Job] = set()
        self._timers: dict[Timer, Job] = {}
        self._conditions: dict[str, set[str]] = {}
        """By timer: the types of those that it keeps up."""
        self._readiness: dict[str, Verdict | None] = {}
        """By timer: what its last call said of Ready."""
        self.attempts: dict[str, Attempt] = {}
        """By task."""
        for note in TimerCondition.read(notes):
            self._conditions.setdefault(note.timer, set()).add(note.type)

    def follow(self, owner: StoredOwner) -> None:
        """A daemon has only the owner that it was called with, so a change to the spec stops it."""
        self._owner, before, self.spec = owner, self.spec, _spec_digest(owner)
        if self.spec != before:
            self._spec_changed.set()
            self._spec_changed = anyio.Event()
            self.stop_timers(each for each in self._timers if each.interval is None)

    def start(self, job: Job, work: Callable[[], Awaitable[None]]) -> None:
        async def run() -> None:
            try:
                with job.scope:
                    await work()
                await job.function.idle(self._memory.uid)
            finally:
                self._running.remove(job)
            if job.scope.cancel_called or job.is_stopping:
                # A teardown may be waiting for this, and a thread may have left a result.
                self._memory.reader.wake()

        assert self._loop.tasks
        self._running.add(job)
        self._loop.tasks.start_soon(run)

    def stop(self, *, for_teardown: bool = False) -> list[str]:
        """Returns the names of those that have yet to end. `for_teardown` spares the tasks that are part of it."""
        self._timers.clear()
        jobs = [each for each in self._running if not (for_teardown and each.at_teardown)]
        for job in jobs:
            if not (for_teardown and job.is_awaited):
                job.scope.cancel()
            elif not job.is_stopping:
                assert self._loop.tasks
                job.is_stopping = True
                self._loop.tasks.start_soon(self._cancel_after_grace, job.scope)
        return sorted({each.name for each in jobs})

    async def _cancel_after_grace(self, scope: anyio.CancelScope) -> None:
        await self._clock.sleep(_GRACE_SECONDS)
        scope.cancel()

    def access(self, redactor: Redactor) -> Access:
        """For one call. Its reads share the caches, and wake nobody. Close its reader."""
        reader = self._loop.store.reader(lambda: None, self._owner.key.namespace)
        return Access(self._loop, self._owner, reader, redactor)

    async def deliver(self, function: Function, result: Result, generation: int) -> None:
        """Return once the result is in the owner's status."""
        if results.is_news(result, generation, self._owner, self._memory):
            stored = results.keep(self._memory, function, result, generation)
            self._memory.reader.wake()
            await stored.wait()

    # Timers and daemons

    def start_timers(self) -> None:
        for timer in (each for each in self._loop.program.timers if each not in self._timers):
            job = self._timers[timer] = Job(timer.function.name, timer.function)
            # It goes on long after the reconcile that starts it.
            with outside_any_trace():
                self.start(job, partial(self._repeat, timer))

    def stop_timers(self, timers: Iterable[Timer] | None = None) -> None:
        for timer in [*(self._timers if timers is None else timers)]:
            self._timers.pop(timer).scope.cancel()

    def timer_notes(self) -> set[str]:
        ids = (timer.id for timer in self._loop.program.timers)
        return {str(TimerCondition(id, type)) for id in ids for type in self._conditions.get(id, ())}

    def objection(self, last: Verdict | None) -> Verdict | None:
        """Why a timer holds the owner not to be Ready. Until one that did so before has spoken again, `last` stands."""
        for timer in self._loop.program.timers:
            if READY in self._conditions.get(timer.id, ()):
                return self._readiness.get(timer.id, None if last is None or last.holds else last)
        return None

    async def _repeat(self, timer: Timer) -> None:
        access, failures = self.access(Redactor(bounded=True)), 0
        try:
            while True:
                await results.wait_until_stored(access, self._memory, timer.function)
                # A timer that was stopped before it had begun must not be called even once.
                await anyio.lowlevel.checkpoint_if_cancelled()
                spec_changed, began, delay = self._spec_changed, self._clock.monotonic(), math.inf
                access = Access(self._loop, self._owner, access.reader, access.redactor)
                is_terminal = False
                # A daemon's span would never end.
                traced = (
                    owner_span(f"timer {timer.id}", self._owner, access.redactor) if timer.interval else nullcontext()
                )
                with traced as span:
                    try:
                        result = await self._call(timer, access)
                    except Waiting as waiting:
                        failures, delay = failures + 1, min(waiting.retry_after, timer.interval or math.inf)
                    except Exception as error:
                        # One that had run well for a while starts its backoff afresh.
                        failures = 1 if self._clock.monotonic() - began > _BACKOFF.longest else failures + 1
                        is_terminal = isinstance(error, TerminalError)
                        if span:
                            record_failure(span, error, access)
                        await self._report_failure(timer, error, access)
                    else:
                        failures = failures + 1 if timer.interval is None else 0
                        delay = timer.interval or math.inf if result.requeue_after is None else result.requeue_after
                        await self._report(timer, result, access.owner.generation)
                if is_terminal:
                    await spec_changed.wait()
                    continue
                access.reader.release_unread()
                await self._clock.sleep(_BACKOFF.delay(failures) if delay == math.inf else delay)
        finally:
            access.reader.close()

    async def _call(self, timer: Timer, access: Access) -> Result:
        with Boundary(access.redactor):
            owner: OwnerModel = self._loop.program.parse(access.owner.object)
        return await results.call(access, self._memory, timer.function, owner, ReconcileContext[Any](access, View()))

    async def _report(self, timer: Timer, result: Result, generation: int) -> None:
        ready = result.conditions.get(READY)
        ready = None if ready is None or ready.holds else ready
        others = {name: each for name, each in result.conditions.items() if name != READY}
        kept_up = self._conditions.get(timer.id, set()) - {READY} - others.keys()
        kept_up |= {name for name, each in (others | {READY: ready}).items() if each and " " not in name}
        if (kept_up, ready) != (self._conditions.get(timer.id, set()), self._readiness.get(timer.id)):
            self._memory.reader.wake()
        self._conditions[timer.id], self._readiness[timer.id] = kept_up, ready
        await self.deliver(timer.function, replace(result, conditions=others), generation)

    async def _report_failure(self, timer: Timer, error: Exception, access: Access) -> None:
        reason = "DaemonFailed" if timer.interval is None else "TimerFailed"
        message = f"{timer.function.name}: {access.explain(error)}"
        log.warning("failed", function=timer.function.name, error=message)
        await access.event(reason, message, warning=True)
        in_doubt = dict.fromkeys(sorted(self._conditions.get(timer.id, ())), Verdict(None, reason, message))
        await self._report(timer, Result(conditions=in_doubt), access.owner.generation)


def _spec_digest(owner: StoredOwner) -> str:
    """Not every kind has a generation. On someone else's kind, labels and annotations are how we are configured."""
    declared = {name: value for name, value in owner.object.items() if name not in ("metadata", "status")}
    if owner.serving.existing:
        declared["metadata"] = [without_marks(owner.object)["metadata"].get(name) for name in ("labels", "annotations")]
    return hashlib.sha256(msgspec.json.encode(declared, order="deterministic")).hexdigest()
