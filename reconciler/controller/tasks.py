"""Side effects that must happen, as an adapter of the component loop.

Guarantees: a task runs until it has succeeded once for its key: at least once, and always under one token. Its start is
in the journal before it runs, and its success before anything that depends on it. An owner has one run of it at a time.
Assumptions: the token, or the task's own nature, makes a repeat harmless.
Caveats: a kill between the success and its record runs the task again. What a killed process had sent may still land.

Its notes are `NAME RUN KEY started` and `NAME RUN KEY done`. This is a stored format. RUN grows with each change of
key. It starts from the time, so that an owner which is torn down and served again gets new tokens.
"""

import hashlib
import json
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from time import monotonic
from typing import Any, NamedTuple

import structlog
from pydantic_core import to_jsonable_python

from reconciler.api.errors import ReconcileError, TerminalError, Waiting
from reconciler.api.plan import Done, Intent, Observation, Outcome, Plan, Readiness, Resource, Step
from reconciler.api.resource import OwnerModel
from reconciler.components.adapter import Adapter, Scope
from reconciler.components.component import Component, Context, OwnerT, observations_of
from reconciler.components.status import TASKS
from reconciler.controller.background import Background, spec_digest
from reconciler.kube.backoff import Backoff
from reconciler.runtime.callback import Callback
from reconciler.runtime.context import ReconcileContext
from reconciler.runtime.passes import Pass

_BEGIN, _ATTEMPT = "run", "attempt"
_BACKOFF = Backoff(first=0.5, longest=60.0)

log = structlog.get_logger()


class TaskContext(Context[OwnerT], ReconcileContext):
    """What a task gets. Its dependencies' resources are as they were when this attempt began."""

    token: str
    """32 hex digits. They are the same for every attempt at this task and key, across kills, and for nothing else."""


class _Wanted(NamedTuple):
    task: "Task"
    key: str
    owner: OwnerModel
    observed: Mapping[str, Observation]


class Task(Component[OwnerT]):
    """Its render only says which run is wanted."""

    def __init__(
        self,
        function: Callable[..., Any],
        key: Callable[..., object] | None,
        depends_on: Iterable[Component[OwnerT] | str],
        *,
        on_delete: bool,
    ) -> None:
        name, read_key = function.__name__, Callback(key) if key is not None else None
        if on_delete and key:
            raise TypeError(f"task {name}: one with on_delete runs once, and takes no key")

        async def wanted(owner: OwnerT, context: Context[OwnerT]) -> _Wanted:
            value = await read_key(owner, context) if read_key else None
            if isinstance(value, set | frozenset):
                raise ReconcileError("a set has no fixed order, so it cannot be a task's key; use sorted()")
            # With the owner's name in it, a copy of the owner does not take the original's success for its own.
            return _Wanted(
                self,
                _digest(owner.metadata.namespace, owner.metadata.name, value)[:16],
                owner,
                observations_of(context),
            )

        super().__init__(name, wanted, depends_on=depends_on)
        self.function, self.on_delete, self.effect = function, on_delete, Callback(function, f"task {name}")


class _Run(NamedTuple):
    number: int = 0
    key: str = ""
    done: bool = False

    def note(self, name: str) -> str:
        return f"{name} {self.number} {self.key} {'done' if self.done else 'started'}"


@dataclass
class _Attempt:
    """A hint: losing it repeats the attempt."""

    run: _Run
    spec: str
    failures: int = 0
    running: bool = True
    succeeded: bool = False
    readiness: Readiness = field(default_factory=lambda: Readiness("running"))
    next_at: float = 0.0


@dataclass(frozen=True, kw_only=True)
class _Runs(Observation):
    journalled: Mapping[str, _Run]
    attempts: Mapping[str, _Attempt]
    begun: Mapping[str, _Run]
    spec: str
    now: float


class Tasks(Adapter[_Wanted, _Runs]):
    name = TASKS

    def __init__(self, tasks: Sequence[Task], background: Background) -> None:
        self._tasks, self._background = {each.name: each for each in tasks}, background

    def needs_finalizer(self, entry: str) -> bool:
        return False

    def documents(self, rendered: Any) -> Sequence[Any]:
        return []

    async def observe(self, scope: Scope) -> _Runs:
        attempts: dict[str, _Attempt] = dict(scope.hints)
        journalled: dict[str, _Run] = {}
        # The two copies of the journal may differ. The later run counts, and of that run its success.
        for name, number, key, state in (words for note in scope.notes if len(words := note.split(" ")) == 4):
            if name in self._tasks and number.isascii() and number.isdecimal() and len(number) < 20:
                journalled[name] = max(journalled.get(name, _Run()), _Run(int(number), key, state == "done"))
        running = [Resource(name, "Task", name) for name, each in attempts.items() if each.running]
        return _Runs(
            running,
            journalled=journalled,
            attempts=attempts,
            begun=dict(scope.scratch),
            spec=spec_digest(scope.owner),
            now=monotonic(),
        )

    def plan(self, desired: Mapping[str, _Wanted], observed: _Runs, intents: Sequence[Intent], now: datetime) -> Plan:
        runs, steps, readiness, recheck = dict(observed.journalled), [], {}, math.inf
        for name, attempt in observed.attempts.items():
            if attempt.succeeded and runs.get(name) == attempt.run:
                runs[name] = attempt.run._replace(done=True)
        for name, wanted in desired.items():
            last, ended = runs.get(name, _Run()), observed.attempts.get(name)
            if ended and ended.running:
                readiness[name] = ended.readiness
            elif (last.key, last.done) == (wanted.key, True):
                continue
            elif ended and (ended.run.key, ended.spec) == (wanted.key, observed.spec) and observed.now < ended.next_at:
                readiness[name], recheck = ended.readiness, min(recheck, ended.next_at - observed.now)
            else:
                known = next(
                    (each for each in (last, observed.begun.get(name)) if each and each.key == wanted.key), None
                )
                run = known or _Run(max(last.number + 1, int(now.timestamp() * 1000)), wanted.key)
                target = Resource(name, "Task", name, data=(wanted, run))
                # Notes come from plans, and a plan cannot know whether dependencies will let its step run. So a first
                # step has only the effect that the next plan notes the start, and the second step is an attempt.
                if known:
                    runs[name] = run
                    steps.append(Step(_ATTEMPT, target, "it has not succeeded yet", irreversible=True))
                else:
                    steps.append(Step(_BEGIN, target, "it has not run for this key"))
                readiness[name] = Readiness("it has not succeeded yet")
        notes = [run.note(name) for name, run in runs.items()]
        return Plan(steps, readiness=readiness, notes=notes, recheck_after=recheck)

    async def execute(self, scope: Scope, step: Step, token: str) -> Outcome:
        (wanted, run), name = step.target.data, step.component
        if step.verb == _BEGIN:
            scope.scratch[name] = run
            return Done()
        last = scope.hints.get(name)
        attempt = scope.hints[name] = _Attempt(run, spec_digest(scope.owner))
        if last and last.run == run:
            # Status goes on saying why the last attempt failed, and does not flap.
            attempt.failures, attempt.readiness = last.failures, last.readiness
        token = _digest(scope.origin or scope.owner.uid, scope.owner.identity, name, run.number, run.key)[:32]
        wake = scope.reader.wake

        async def perform(current: Pass) -> None:
            context = TaskContext[Any](current, wanted.task, wanted.observed)
            context.token = token
            try:
                await self._attempt(wanted, attempt, current, context)
            finally:
                attempt.running = False
                wake()

        self._background.start(scope.owner, perform, name, wanted.task.effect, at_teardown=wanted.task.on_delete)
        return Done()

    async def _attempt(self, wanted: _Wanted, attempt: _Attempt, current: Pass, context: TaskContext) -> None:
        name, effect = wanted.task.name, wanted.task.effect
        try:
            await effect(wanted.owner, context)
        except Exception as error:
            attempt.failures += 1
            delay, message = _BACKOFF.delay(attempt.failures), current.explain(error) or "not yet"
            if isinstance(error, Waiting):
                attempt.readiness = Readiness(message, waiting=True)
                delay = delay if error.retry_after == math.inf else error.retry_after
            else:
                attempt.readiness = Readiness(error=message)
            attempt.next_at = monotonic() + (math.inf if isinstance(error, TerminalError) else delay)
        else:
            attempt.succeeded = True
            log.info("task succeeded", task=name)
        finally:
            context.cancelled.set()


def _digest(*parts: object) -> str:
    try:
        return hashlib.sha256(json.dumps(to_jsonable_python(parts), sort_keys=True).encode()).hexdigest()
    except ValueError as error:
        raise ReconcileError(f"a task's key must be plain data: {error}") from None
