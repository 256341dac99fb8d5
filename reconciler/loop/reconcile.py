"""One reconcile of one owner: converge its components and call its functions, or else tear it down; then write status.

All that is known for just this reconcile is on the one `Reconcile`. Adapters' scopes and authors' contexts are views of
it. Each part reports to it as it goes, so a part that fails leaves what the earlier ones found to be written.
"""

import math
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import structlog
from pydantic import BaseModel

from reconciler.api.conditions import (
    DELETING,
    INVALID_SPEC,
    PAUSED,
    READY,
    RECONCILIATION_ERROR,
    Verdict,
    merge_conditions,
)
from reconciler.api.errors import ReconcileError, TerminalError, Waiting
from reconciler.api.plan import Observation, Resource
from reconciler.api.resource import OwnerModel, leniently
from reconciler.api.result import Result
from reconciler.kube.errors import KubeError
from reconciler.kube.kinds import Object
from reconciler.kube.redaction import Redactor
from reconciler.loop import bookkeeping, completion, finalizers, results, status, writer
from reconciler.loop.adapter import Adapter, Scope
from reconciler.loop.anchor import Anchor
from reconciler.loop.component import ComponentSet
from reconciler.loop.context import Context, ReconcileContext, View
from reconciler.loop.execute import converge, run_protections
from reconciler.loop.jobs import TIMERS, Jobs
from reconciler.loop.journal import ANNOTATION, Journal
from reconciler.loop.loop import Access, Loop
from reconciler.loop.memory import Memory
from reconciler.loop.owner import OwnerChanged
from reconciler.loop.program import Arranged
from reconciler.loop.repairs import QUIET_SECONDS
from reconciler.loop.reporting import store_results, write_status
from reconciler.loop.schedule import Attempt
from reconciler.loop.snapshot import ActionKey, Snapshot, observe, take_snapshot
from reconciler.loop.tasks import Tasks
from reconciler.loop.witness import Witness
from reconciler.runtime.boundary import Boundary, Function
from reconciler.runtime.clock import Clock

_TEARDOWN_RECHECK = 30.0
_ENGINE_FIELDS = ("observedGeneration", "conditions", "components", "journal")

log = structlog.get_logger()


@dataclass
class Reconcile(Access):
    memory: Memory
    adapters: Mapping[str, Adapter[Any, Any]]
    clock: Clock
    deadline: float

    model: OwnerModel | None = None
    """The owner as its author's functions get it."""
    computed: ComponentSet = field(default_factory=lambda: ComponentSet(()))
    paused: bool = False
    is_complete: bool = False
    answers: dict[Function, Any] = field(default_factory=dict)
    """Of the functions that see only the owner."""
    scratch: dict[str, dict[Any, Any]] = field(default_factory=dict)
    """By adapter."""
    depended_on: set[str] = field(default_factory=set)
    """The components that another, or an `on_delete` task, depends on."""
    tried: dict[ActionKey, Attempt] = field(default_factory=dict)
    """A reconcile attempts each step once."""
    replans: Counter[ActionKey] = field(default_factory=Counter)

    status: dict[str, Any] = field(default_factory=dict)
    conditions: dict[str, Verdict | None] = field(default_factory=dict)
    requeue_after: float = math.inf
    retry: bool = False
    """Whether to try again after a backoff."""
    failed: bool = False
    """An error ended it."""
    steps: int = 0
    prunes: int = 0

    @classmethod
    def of(cls, loop: Loop, memory: Memory, obj: Object, redactor: Redactor | None = None) -> Self:
        clock, owner = loop.runtime.clock, loop.owner(obj)
        deadline = clock.monotonic() + loop.runtime.settings.pass_timeout
        return cls(loop, owner, memory.reader, redactor or Redactor(), memory, loop.program.adapters, clock, deadline)

    async def run(self) -> None:
        """A failure is reported, and is not raised."""
        is_let_go = has_changed = False
        with self.clock.timeout(self.deadline - self.clock.monotonic()) as timeout:
            try:
                # This comes first, since any failure would overwrite the Ready that it goes by.
                self.is_complete = completion.check(self)
                await writer.become_writer(self)
                if self.owner.deleting:
                    is_let_go = await self._tear_down()
                elif self.is_complete:
                    await self._rest()
                else:
                    await self._serve()
            except OwnerChanged:
                has_changed, self.requeue_after = True, 0
            except writer.ServedElsewhere as refusal:
                await writer.stand_aside(self, refusal)
                return
            except Exception as error:
                self.fail(error)
        if timeout.cancelled_caught:
            self.fail(ReconcileError(f"the reconcile took over {self.loop.runtime.settings.pass_timeout:g}s"))
        await write_status(self, only_results=is_let_go or has_changed)
        if not (self.is_complete or self.retry) and self.has_journal and completion.is_due(self):
            self.requeue(0)
        self.memory.hints = {name: hints for name, hints in self.memory.hints.items() if hints}
        if self.has_journal:
            self.memory.open_intents = self.journal.open_intents
            self.memory.journal = self.journal.annotation() if self.owner.serving.existing and not is_let_go else None

    async def _serve(self) -> None:
        program = self.loop.program
        if not program.run_once and self.journal[completion.ONCE].notes:
            self.journal[completion.ONCE].notes, self.conditions[completion.COMPLETE] = set(), None
        try:
            self.read_spec()
            await self.owner.forget_dropped_versions()
            components = await self.components()
            snapshot, _ = await self._converge(components)
        except Exception as error:
            if not isinstance(error, OwnerChanged):
                # Status is to show the first failure.
                with suppress(KubeError):
                    await self._protect()
            raise
        finally:
            if program.timers and self.model and not self.paused:
                self.jobs.start_timers()
        view, converged = snapshot.view._replace(verdict=self.conditions[READY], paused=self.paused), self.is_ready
        computed = Function(self.computed.status) if self.computed.status else None
        for each in filter(None, (computed, program.functions.get("status"))):
            self.report(await self._status_from(each, view, converged=converged), may_set_ready=converged)
        if (function := program.functions.get("reconcile")) and not self.paused:
            if self.owner.is_in_doubt:
                await self.owner.confirm()
            self.report(await self._call_for_result(function, view), may_set_ready=converged)
        if program.timers and self.is_ready and (objection := self.jobs.objection(self.last_ready)):
            self.conditions[READY] = objection

    async def _rest(self) -> None:
        """For an owner that is complete. None of the author's functions is called."""
        if self.memory.jobs:
            self.memory.jobs.stop()
        self.report(completion.report(self))
        journal = {ANNOTATION: self.journal.annotation()}
        try:
            await self.owner.update(finalizer=bookkeeping.needs_finalizer(self), annotations=journal)
            await self.owner.forget_dropped_versions()
            await self._protect()
        except KubeError as error:
            log.warning("cannot look after a complete owner", error=self.explain(error))
            self.retry = True

    async def _tear_down(self) -> bool:
        """Returns whether the owner has been let go."""
        program, owner = self.loop.program, self.owner
        has_finalizer, stopping = owner.has_finalizer, self.jobs.stop(for_teardown=True) if self.memory.jobs else []
        if has_finalizer and program.has_teardown_code:
            if stopping:
                self.conditions[READY] = Verdict(False, DELETING, f"waiting for {', '.join(stopping)} to stop")
                return False
            await owner.commit_to_teardown()
            # The author's teardown may need an id that another function has returned.
            for function in program.functions.values():
                await function.idle(owner.uid)
            with suppress(TerminalError):
                await store_results(self)
            self.read_leniently()
        if (finalize := program.functions.get("finalize")) and self.model:
            await self.confirm()
            self.conditions[READY] = Verdict(False, DELETING, "waiting for the finalizer")
            self.report(result := await self._call_for_result(finalize, View()), may_set_ready=False)
            if result.requeue_after is not None:
                return False
        # The finalizer may have been wiped while something else still holds the owner. That is time enough to try.
        # An owner that has only stopped matching keeps its objects from the garbage collector.
        # A foreground deletion waits for objects that were marked to be kept, until they are released.
        is_waiting = "foregroundDeletion" in owner.object["metadata"].get("finalizers", ())
        if has_finalizer or is_waiting or bookkeeping.needs_finalizer(self) or not owner.is_terminating:
            self.requeue(_TEARDOWN_RECHECK)
            snapshot, is_done = await self._converge(self.last_tasks if self.model else [])
            if not is_done:
                return False
            await self.anchor.remove(orphan=bool(snapshot.orphaning))
            # Among orphans the witness must go on testifying until the finalizer is off. It is swept then.
            if not snapshot.orphaning:
                await self.witness.delete()
        await owner.release()
        self.memory.unstored.clear()
        if message := finalizers.why_held(owner):
            # Only the condition: a journal would say that this operator has served the owner.
            ready, stored = {READY: Verdict(False, DELETING, message)}, owner.status.get("conditions") or []
            await owner.write_status(
                {"conditions": merge_conditions(stored, ready, owner.generation, self.clock.now())}
            )
        # It may have come to match again meanwhile.
        self.requeue(0 if program.selector else math.inf)
        return True

    async def _converge(self, components: Arranged) -> tuple[Snapshot, bool]:
        """Also returns whether it is certain that nothing is left to do."""
        snapshot, schedule = await converge(self, components)
        for reason, message in status.warnings(self.owner, snapshot).items():
            log.warning(reason, message=self.redactor.mask(message))
            await self.event(reason, message, warning=True)
        failed = [each for each in schedule.components if each.failure and not each.waiting]
        for each in filter(None, (each.failure for each in failed)):
            self.explain(each)
        is_unfinished = bool(schedule.next()) and not self.paused
        # A step that was done is planned again: a read lags, or a render differs each time. Neither may spin.
        repeats = any(self.tried.get(action.key) == Attempt() for action in schedule.allowed)
        self.retry |= (repeats and not is_unfinished and self.requeue_after > 0) or any(
            (
                *(attempt.error for attempt in self.tried.values()),
                *(each.unknown for each in snapshot.observed.values()),
                *(snapshot.rendered[each.name].retry for each in failed),
            )
        )
        self.requeue(0 if is_unfinished else QUIET_SECONDS if schedule.is_contested else math.inf)
        self.requeue(min((attempt.retry_after for attempt in self.tried.values()), default=math.inf))
        window, now = self.loop.runtime.settings.settle_window, self.clock.now()
        self.requeue(status.next_check(snapshot, self.journal, now, window))
        for plan in snapshot.plans.values():
            self.report(plan.result)
        self.report(status.of_owner(self.owner, self.journal, snapshot, schedule, now, self.redactor.mask, self.paused))
        is_done = all(each.enabled and each.ready for each in schedule.components)
        return snapshot, is_done and not status.lookup_errors(self.journal, snapshot.observed)

    async def _protect(self) -> None:
        """An owner that is complete, or whose spec is at fault, can still be deleted. Its kept resources must stay."""
        if self.journal.entries:
            if self.loop.program.may_have_anchors:
                await self.anchor.look()
            await self.owner.update(finalizer=bookkeeping.needs_finalizer(self))
            snapshot = await take_snapshot(self)
            await bookkeeping.keep_markers(self, snapshot, ())
            await run_protections(self, snapshot.actions)
            is_blind = any(each.unknown for each in snapshot.observed.values())
            self.retry |= self.is_complete and (is_blind or any(each.error for each in self.tried.values()))

    # The author's code

    def read_spec(self) -> None:
        """Timers run only for a spec that is valid and not paused."""
        jobs = self.jobs if self.memory.jobs else None
        try:
            with Boundary(self.redactor):
                self.model = self.loop.program.parse(self.owner.object)
                pause = self.loop.program.pause(self.model, self.clock.now())
        except Exception:
            self.model = None
            if jobs:
                jobs.stop_timers()
            raise
        self.paused, self.conditions[PAUSED] = bool(pause), pause and Verdict(True, PAUSED, pause.message)
        if pause:
            self.requeue(pause.seconds)
            if jobs:
                jobs.stop_timers()

    def read_leniently(self) -> None:
        """For a teardown, which goes ahead whatever the spec says. A result that could not be stored shows too."""
        unstored = {name: each for one in self.memory.unstored.values() for name, each in one.result.status.items()}
        obj = self.owner.object | {"status": self.owner.status | unstored} if unstored else self.owner.object
        with Boundary(self.redactor):
            self.model = leniently(self.loop.program.model, obj)

    async def components(self) -> Arranged:
        program = self.loop.program
        if not (function := program.functions.get("components")):
            return program.declared

        async def observe_apart() -> dict[str, Observation]:
            # An adapter may use up a hint as it observes, and the hints are meant for the snapshot.
            apart = Reconcile.of(self.loop, Memory(self.owner.uid, self.reader), self.owner.object, self.redactor)
            apart.adapters = self.adapters
            return {name: await observe(apart, name) for name in self.adapters}

        computed = await self.call(
            function, self.model, Context[Any](self, View(paused=self.paused, observe=observe_apart))
        )
        self.computed = computed if isinstance(computed, ComponentSet) else ComponentSet(computed)
        with Boundary(self.redactor):
            return program.with_computed(self.computed.components)

    async def _status_from(self, function: Function, view: View, *, converged: bool) -> Result:
        try:
            fields = await self.call(function, self.model, Context[Any](self, view))
        except Exception as error:
            # What it reads may not exist until the components are ready.
            if converged or isinstance(error, OwnerChanged):
                raise
            return Result()
        fields = fields.model_dump(exclude_unset=True) if isinstance(fields, BaseModel) else fields
        if not isinstance(fields, Result | Mapping | None):
            raise TerminalError(f"the status function returned {type(fields).__name__}; return a dict of status fields")
        return results.accepted(Result(status=fields) if isinstance(fields, Mapping) else fields, self)

    async def _call_for_result(self, function: Function, view: View) -> Result:
        """For `reconcile` and `finalize`. What remains to report is returned, and the rest is kept until stored."""
        await function.idle(self.owner.uid)
        results.collect_late(self.memory, self.loop.program.model)
        if function in self.memory.unstored:
            await store_results(self)
            self.read_leniently()
        assert self.model
        result = await results.call(self, self.memory, function, self.model, ReconcileContext[Any](self, view))
        results.keep(self.memory, function, result, self.owner.generation)
        return Result(requeue_after=result.requeue_after, conditions={READY: result.conditions.get(READY)})

    # What the other parts use

    @cached_property
    def journal(self) -> Journal:
        """Raises if it cannot be read."""
        return Journal.of(self.owner, self.memory.journal)

    @cached_property
    def jobs(self) -> Jobs:
        self.memory.jobs = self.memory.jobs or Jobs(self.loop, self.memory, self.owner, self.journal[TIMERS].notes)
        self.memory.jobs.follow(self.owner)
        return self.memory.jobs

    @cached_property
    def witness(self) -> Witness:
        return Witness(self.loop.store, self.reader, self.owner)

    @cached_property
    def anchor(self) -> Anchor:
        return Anchor(self.loop.store, self.reader, self.owner)

    def outlasts(self, component: str) -> bool:
        """Whether a teardown has something to do before it prunes this component."""
        return component in self.depended_on or "finalize" in self.loop.program.functions

    def scope(self, adapter: str, *, fresh: bool = False, kinds: frozenset[str] | None = None) -> Scope:
        return Scope(self, adapter, fresh, kinds)

    async def confirm(self) -> None:
        """Raise `OwnerChanged` unless the server still has the owner, and all that was read for it, as we saw them."""
        await self.owner.confirm()
        if not await self.reader.is_current():
            raise OwnerChanged

    def report(self, result: Result, *, may_set_ready: bool = True) -> None:
        """Later fields and conditions replace earlier ones. Ready is never removed."""
        self.status |= result.status
        ready = result.conditions.get(READY) if may_set_ready else None
        self.conditions |= {**result.conditions, READY: ready or self.conditions.get(READY)}
        self.requeue(math.inf if result.requeue_after is None else result.requeue_after)

    def requeue(self, seconds: float) -> None:
        self.requeue_after = max(min(self.requeue_after, seconds), 0.0)

    def fail(self, error: Exception) -> None:
        reason = error.condition_reason if isinstance(error, ReconcileError) else RECONCILIATION_ERROR
        self.conditions[READY] = Verdict(False, self.redactor.mask(str(reason)), self.explain(error))
        if isinstance(error, ReconcileError) and error.status_fields:
            try:
                self.report(results.accepted(Result(status=error.status_fields), self))
            except Exception as fault:
                log.warning("cannot write the status fields of an error", error=self.explain(fault))
        if isinstance(error, Waiting):
            self.requeue(error.retry_after)
        else:
            self.failed, self.retry = True, self.retry or not isinstance(error, TerminalError)

    @property
    def last_tasks(self) -> Arranged:
        return self.loop.program.for_teardown(self.journal[Tasks.name].notes)

    @property
    def has_journal(self) -> bool:
        """False if it could not be read."""
        return "journal" in vars(self)

    @property
    def is_ready(self) -> bool:
        return bool((ready := self.conditions.get(READY)) and ready.holds)

    @property
    def has_error(self) -> bool:
        ready = self.conditions.get(READY)
        return self.failed or bool(ready and ready.reason in (RECONCILIATION_ERROR, INVALID_SPEC))

    @property
    def last_ready(self) -> Verdict | None:
        return status.verdicts(results.conditions_of(self.owner, self.memory)).get(READY)

    @property
    def last_result(self) -> Result:
        own = {name: value for name, value in self.owner.status.items() if name not in _ENGINE_FIELDS}
        return Result(status=own, conditions=status.verdicts(results.conditions_of(self.owner, self.memory)))

    @cached_property
    def last_resources(self) -> list[Resource]:
        return status.listed_resources(self.owner.status)
