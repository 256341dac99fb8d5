"""One pass over one owner: claim it, then converge its components and call `reconcile`, or else tear it down.

Each stage yields its `PassResult`, and `Reconciler.reconcile` joins them. A stage that fails therefore leaves the
results of the earlier ones to be reported.
"""

import math
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any, NamedTuple

import anyio
import msgspec
import structlog
from pydantic import BaseModel, ValidationError
from pydantic_core import to_jsonable_python

from reconciler.api import conversion
from reconciler.api.conditions import DELETING, PAUSED, READY, RECONCILIATION_ERROR, Verdict
from reconciler.api.errors import Invalid, ReconcileError, TerminalError, Waiting, describe_invalid
from reconciler.api.pause import seconds_paused
from reconciler.api.plan import Observation
from reconciler.api.resource import OwnerModel, Status, leniently
from reconciler.components import claim
from reconciler.components.adapter import Adapter
from reconciler.components.component import Component, ComponentsContext, ComponentSet, Context, in_order
from reconciler.components.converger import Converger
from reconciler.components.journal import Journal
from reconciler.components.snapshot import Lookups
from reconciler.components.status import TASKS
from reconciler.controller.background import Background
from reconciler.controller.controller import Controller, Result, registered
from reconciler.controller.tasks import Task, Tasks
from reconciler.controller.timers import Timers
from reconciler.kube.backoff import Backoff
from reconciler.kube.errors import ConfigurationError, KubeError
from reconciler.kube.kinds import Object, ObjectKey
from reconciler.kube.nesting import CUT
from reconciler.kube.selectors import Selector
from reconciler.runtime.callback import Callback
from reconciler.runtime.context import ReconcileContext
from reconciler.runtime.owner import OwnerChanged, Serving, without_marks
from reconciler.runtime.passes import Pass, PassResult, Runtime

_WATCH_BACKOFF = Backoff(first=1.0, longest=60.0)
_TEARDOWN_RECHECK, _STOPPING_RECHECK = 30.0, 0.25

log = structlog.get_logger()


class Pause(NamedTuple):
    seconds: float
    message: str


class Reconciler:
    """A controller, checked and ready to run. The workers drive it, and the preview asks it what an owner wants."""

    def __init__(self, controller: Controller[Any]) -> None:
        self.name, self.extra_watches = controller.name, controller.extra_watches
        self.kind = controller.owner.definition.kind
        self.registered = registered(controller)
        self.selector, self.adapters = self.registered.selector, dict(self.registered.adapters)
        self.converter = conversion.Converter(controller.owner, self.registered.hooks.versions)
        self._background = Background()
        if tasks := [each for each in self.registered.components if isinstance(each, Task)]:
            self.adapters[TASKS] = Tasks(tasks, self._background)
        self._on_delete = [each for each in tasks if each.on_delete]
        self._model: type[OwnerModel] = controller.owner
        self._compute, self._status, self._reconcile, self._finalize = map(
            self.registered.functions.get, ("components", "status", "reconcile", "finalize")
        )
        try:
            if self.registered.unfinished_tasks:
                raise ValueError("write @controller.task() with its parentheses")
            # Declared components may depend on computed ones, and can then be checked only for each owner.
            self._declared = [] if self._compute else self._arrange(self.registered.components)
        except ValueError as error:
            raise ConfigurationError(f"controller {self.name}: {error}") from None

    def serving(self, operator: str) -> Serving:
        return Serving(operator, self._model.definition.existing, Selector.parse(self.selector))

    def forget(self, uid: str) -> None:
        self._background.cancel(uid)

    def on_delete(self) -> list[tuple[Component, str]]:
        """The only components of a teardown."""
        return [(each, TASKS) for each in self._on_delete]

    def parse_leniently(self, obj: Object) -> OwnerModel:
        return leniently(self._model, obj)

    @asynccontextmanager
    async def connect(self, runtime: Runtime) -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            for adapter in self.adapters.values():
                await stack.enter_async_context(adapter.connect(runtime))
            await stack.enter_async_context(self._background.open(runtime))
            yield

    async def watch(self, wake: Callable[[ObjectKey], None]) -> None:
        async with anyio.create_task_group() as tasks:
            for adapter in self.adapters.values():
                tasks.start_soon(_keep_watching, adapter, wake)

    async def warm_up(self, current: Pass) -> None:
        """Look at each journal entry, which starts whatever cache its adapter keeps. The leader reports any fault."""
        with suppress(TerminalError):
            lookups = Lookups(current, Journal.of(current.owner), self.adapters)
            for name, adapter in self.adapters.items():
                for entry in lookups.journal.kinds.get(name, ()):
                    with suppress(Exception):
                        await adapter.check_access(lookups.scope(name), entry)

    async def reconcile(self, current: Pass) -> PassResult:
        result, loop, timeout = PassResult(), None, current.runtime.settings.pass_timeout
        with anyio.move_on_after(timeout) as deadline:
            try:
                loop = Converger(current, self.adapters, keep_finalizer=bool(self._finalize or self._on_delete))
                await claim.take(loop.lookups)
                if not self._model.definition.existing:
                    await current.owner.forget_dropped_versions()
                async with _protecting(loop):
                    async for stage in (self._tear_down if current.owner.deleting else self._converge)(current, loop):
                        result |= stage
            except OwnerChanged:
                result |= PassResult(requeue_after=0, skip_status=True)
            except claim.ServedElsewhere as refusal:
                self.forget(current.owner.uid)
                current.hints.pop(Timers, None)
                return await claim.stand_aside(current, refusal)
            except Waiting as waiting:
                result |= PassResult(
                    conditions={READY: Verdict(False, waiting.condition_reason, current.explain(waiting))},
                    requeue_after=waiting.retry_after,
                )
            except Exception as error:
                reason = error.condition_reason if isinstance(error, ReconcileError) else RECONCILIATION_ERROR
                result |= _failed(reason, current.explain(error), retry=not isinstance(error, TerminalError))
        if deadline.cancelled_caught:
            result |= _failed(RECONCILIATION_ERROR, f"the pass took over {timeout:g}s", retry=True)
        return result | loop.progress() if loop else result

    def parse(self, obj: Object) -> OwnerModel:
        obj = without_marks(obj) if self.selector or self._model.definition.existing else obj
        if self.registered.hooks.versions and (cause := conversion.failure(obj)):
            raise Invalid("", cause)
        if CUT in msgspec.json.encode(obj):
            raise Invalid("", "this object is nested too deeply to be read")
        try:
            return self._model.model_validate(obj)
        except ValidationError as error:
            if any(fault["loc"][:1] != ("status",) for fault in error.errors()):
                raise Invalid("", describe_invalid(error)) from None
        # Only a pass can mend a bad status, so a bad status must not stop the pass.
        return self._model.model_validate({key: value for key, value in obj.items() if key != "status"})

    def pause(self, owner: OwnerModel) -> Pause | None:
        until = self.registered.paused_until(owner) if self.registered.paused_until else None
        seconds = seconds_paused(until, datetime.now(UTC))
        message = "paused until spec.pausedUntil is removed" if until == "true" else f"paused until {until}"
        return Pause(seconds, message) if seconds else None

    async def components(self, current: Pass, owner: OwnerModel) -> tuple[list[tuple[Component, str]], ComponentSet]:
        """All of them, dependencies first and each with the name of its adapter; and those that were computed."""
        if not self._compute:
            return self._declared, ComponentSet(())

        async def observe() -> dict[str, Observation]:
            # An adapter may use up a hint as it observes, and the hints are meant for the loop.
            lookups = Lookups(replace(current, hints={}), Journal.of(current.owner), self.adapters)
            return {name: await lookups.observe(name) for name in self.adapters}

        computed = await self._compute(owner, ComponentsContext(current, observe, paused=bool(self.pause(owner))))
        computed = computed if isinstance(computed, ComponentSet) else ComponentSet(computed)
        try:
            return self._arrange([*self.registered.components, *computed.components]), computed
        except ValueError as error:
            raise TerminalError(str(error)) from None

    def _arrange(self, components: Sequence[Component]) -> list[tuple[Component, str]]:
        arranged = []
        for component in in_order(components):
            if component in self._on_delete:
                continue
            if last := [each.name for each in self._on_delete if each.name in component.depends_on]:
                raise ValueError(f"{component.name} cannot depend on {last[0]}, which runs only at deletion")
            adapter = (
                self.adapters[TASKS]
                if isinstance(component, Task)
                else component.adapter or self.registered.default_adapter
            )
            if adapter is None or adapter.name not in self.adapters:
                raise ValueError(f"component {component.name} needs an adapter that was given to its Controller")
            arranged.append((component, adapter.name))
        return arranged

    async def _converge(self, current: Pass, loop: Converger) -> AsyncIterator[PassResult]:
        owner = self.parse(current.owner.object)
        pause = self.pause(owner)
        paused = pause and Verdict(True, PAUSED, pause.message)
        yield PassResult(conditions={PAUSED: paused}, requeue_after=pause.seconds if pause else math.inf)
        components, computed = await self.components(current, owner)
        loop.annotations = {} if pause else computed.annotations
        converged, _ = await loop.converge(components, owner, paused=bool(pause), guard=computed.guard)
        yield converged
        if self.registered.timers:
            for result in self._keep_timers(current, owner, paused=bool(pause)):
                yield result
        for function in filter(None, (computed.status and Callback(computed.status), self._status)):
            context: Context = Context(current, None, loop.observed, converged.conditions[READY])
            yield await self._status_from(function, owner, context, converged)
        if self._reconcile and not pause:
            if current.owner.inherited:
                await current.owner.confirm()
            yield await self._call(self._reconcile, ReconcileContext(current), owner, may_set_ready=converged.is_ready)

    def _keep_timers(self, current: Pass, owner: OwnerModel, *, paused: bool) -> Iterable[PassResult]:
        timers: Timers = current.hints.setdefault(Timers, Timers(owner, current.reader.wake))
        timers.owner = owner
        if paused:
            timers.stop()
        else:
            timers.keep_running(self.registered.timers, current, self._background, self._call)
        return list(timers.results.values())

    async def _status_from(
        self, function: Callback, owner: OwnerModel, context: Context, converged: PassResult
    ) -> PassResult:
        try:
            fields = await function(owner, context)
        except Exception as error:
            # What it reads may not exist until the components are ready.
            if converged.is_ready or isinstance(error, OwnerChanged):
                raise
            return PassResult()
        if isinstance(fields, Result):
            return self._from_result(fields, may_set_ready=converged.is_ready)
        fields = fields.model_dump(exclude_unset=True) if isinstance(fields, BaseModel) else fields or {}
        if not isinstance(fields, Mapping):
            raise TerminalError(f"the status function returned {type(fields).__name__}; return a dict of status fields")
        return PassResult(status=self._own_status(fields))

    async def _tear_down(self, current: Pass, loop: Converger) -> AsyncIterator[PassResult]:
        has_finalizer, owner = current.owner.has_finalizer, None
        current.hints.pop(Timers, None)
        stopping = self._background.cancel(current.owner.uid, for_teardown=True)
        if has_finalizer and (self._finalize or self._on_delete):
            if stopping:
                waiting = Verdict(False, DELETING, f"waiting for {', '.join(stopping)} to stop")
                yield PassResult(conditions={READY: waiting}, requeue_after=_STOPPING_RECHECK)
                return
            await current.owner.commit_to_teardown()
            owner = self.parse_leniently(current.owner.object)
        if self._finalize and owner:
            await current.confirm()
            yield PassResult(conditions={READY: Verdict(False, DELETING, "waiting for the finalizer")})
            yield (finalized := await self._call(self._finalize, ReconcileContext(current), owner))
            if finalized.requeue_after < math.inf:
                return
        # The finalizer may have been wiped while something else still holds the owner. That is time enough to try.
        # An owner that has only stopped matching keeps its objects from the garbage collector.
        if has_finalizer or loop.needs_finalizer or "deletionTimestamp" not in current.owner.object["metadata"]:
            yield PassResult(requeue_after=_TEARDOWN_RECHECK)
            pruned, is_empty = await loop.converge(self.on_delete() if owner else (), owner)
            yield pruned
            if not is_empty:
                return
        await current.owner.release()
        # It may have come to match again meanwhile.
        yield PassResult(skip_status=True, requeue_after=0 if self.selector else math.inf)

    async def _call(
        self, function: Callback, context: ReconcileContext, owner: OwnerModel, *, may_set_ready: bool = False
    ) -> PassResult:
        result = await function(owner, context)
        if not isinstance(result := Result() if result is None else result, Result):
            raise TerminalError(f"the function returned {type(result).__name__}; return a Result or None")
        return self._from_result(result, may_set_ready=may_set_ready)

    def _from_result(self, result: Result, *, may_set_ready: bool) -> PassResult:
        return PassResult(
            status=self._own_status(result.status) if result.status else {},
            conditions={
                name: each for name, each in result.conditions.items() if name != READY or (each and may_set_ready)
            },
            requeue_after=math.inf if result.requeue_after is None else result.requeue_after,
        )

    def _own_status(self, values: Mapping[str, Any]) -> dict[str, Any]:
        if self._model.definition.existing:
            raise TerminalError(f"the status of a {self.kind.name.kind} is not ours to write; record an Event instead")
        annotation = self._model.model_fields["status"].annotation
        model = next(t for t in getattr(annotation, "__args__", [annotation]) if issubclass(t, Status))
        aliases = {name: f.alias or name for name, f in model.model_fields.items() if name not in Status.model_fields}
        aliases |= {alias: alias for alias in aliases.values()}
        if unknown := sorted(values.keys() - aliases.keys()):
            raise TerminalError(f"status has no field {unknown[0]}; declare it on a subclass of Status")
        fields = {aliases[name]: to_jsonable_python(value, exclude_none=True) for name, value in values.items()}
        # The server would refuse the whole status for one bad field, conditions included.
        model.model_validate({name: value for name, value in fields.items() if value is not None})
        return fields


@asynccontextmanager
async def _protecting(loop: Converger) -> AsyncIterator[None]:
    """An owner whose spec is at fault can still be deleted, and must not take kept resources along."""
    try:
        yield
    except OwnerChanged:
        raise
    except Exception:
        # Status is to show the first failure.
        with suppress(KubeError):
            await loop.protect()
        raise


def _failed(reason: str, message: str, *, retry: bool) -> PassResult:
    return PassResult(conditions={READY: Verdict(False, reason, message)}, retry=retry, failed=True)


async def _keep_watching(adapter: Adapter[Any, Any], wake: Callable[[ObjectKey], None]) -> None:
    failures = 0
    while True:
        try:
            return await adapter.watch(lambda key: wake(ObjectKey(*key)))
        except Exception:
            failures += 1
            log.exception("an adapter's watch failed", adapter=adapter.name)
            await anyio.sleep(_WATCH_BACKOFF.delay(failures))
