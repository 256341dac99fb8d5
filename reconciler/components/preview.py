"""The reading half of a pass, outside the operator: survey, rehearse, decide.

Guarantees: the steps come from the operator's own survey, planner and order. `execute`, `watch`, and `reconcile` and
`finalize` functions are never called.
Assumptions: an adapter's other methods, and render functions, have no side effects.
Caveats: this is the operator's first round. What later rounds add is known only as far as adapters foresee it.
"""

from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Any, Self

import anyio

from reconciler.components import intents
from reconciler.components.adapter import Adapter, Description, Effect, Scope
from reconciler.components.claim import check_operator
from reconciler.components.component import Component
from reconciler.components.controller import Controller
from reconciler.components.journal import Journal
from reconciler.components.order import ActionKey, Attempt, Decision, decide
from reconciler.components.pause import seconds_paused
from reconciler.components.plan import Intent, Observation, Outcome, Plan, Refused, Resource, Step
from reconciler.components.readonly import DirectReader, Overlay, WriteRefused, read_only_runtime
from reconciler.components.survey import EVERYWHERE, Survey, Surveyor, Wish
from reconciler.kube.errors import ConfigurationError
from reconciler.kube.kinds import Object
from reconciler.runtime.operator import BaseOperator
from reconciler.runtime.owner import Owner, ServedElsewhere
from reconciler.runtime.passes import Pass, ReconcileError, Runtime
from reconciler.runtime.redaction import Redactor
from reconciler.runtime.settings import Settings

_MOST_ROUNDS = 3


@dataclass
class Preview:
    owner: Owner
    redactor: Redactor
    has_reconcile_function: bool
    decision: Decision = field(default_factory=lambda: Decision([], [], []))
    errors: list[str] = field(default_factory=list)
    """Those that are not one component's."""
    paused: bool = False
    blind: bool = False
    """An adapter saw nothing, so its components were not rendered."""
    used_overlay: bool = False
    effects: dict[ActionKey, Effect] = field(default_factory=dict)
    later: list[Step] = field(default_factory=list)
    descriptions: dict[Resource, Description] = field(default_factory=dict)


class Tap(Adapter[Any, Any]):
    """Stands for an adapter in a survey, keeps what it was asked to plan, and executes nothing."""

    def __init__(self, adapter: Adapter[Any, Any]) -> None:
        self.name = adapter.name
        self.adapter = adapter
        self.desired: Mapping[str, Any] = {}

    async def observe(self, scope: Scope) -> Any:
        return await self.adapter.observe(scope)

    async def resolve(self, scope: Scope, component: str, rendered: Any, observed: Any) -> Any:
        return await self.adapter.resolve(scope, component, rendered, observed)

    def plan(self, desired: Mapping[str, Any], observed: Any, intents: Sequence[Intent], now: datetime) -> Plan:
        self.desired = desired
        return self.adapter.plan(desired, observed, intents, now)

    async def execute(self, scope: Scope, step: Step, token: str) -> Outcome:
        raise WriteRefused(str(step))


def checked_controllers(operator: BaseOperator) -> list[Controller[Any]]:
    controllers = [each for each in operator.controllers if isinstance(each, Controller)]
    for controller in controllers:
        try:
            controller._check()
        except ValueError as error:
            raise ConfigurationError(f"controller {controller.name}: {error}") from None
    return controllers


class Previewer:
    def __init__(self, runtime: Runtime, controllers: Sequence[Controller[Any]], stack: AsyncExitStack) -> None:
        self.runtime = runtime
        self.controllers = controllers
        self._stack = stack
        self._connected: list[Adapter[Any, Any]] = []
        self._hints: dict[str, dict[Any, Any]] = {}

    @classmethod
    @asynccontextmanager
    async def open(cls, operator: BaseOperator, settings: Settings) -> AsyncIterator[Self]:
        controllers = checked_controllers(operator)
        async with read_only_runtime(settings, operator.name) as runtime, AsyncExitStack() as stack:
            yield cls(runtime, controllers, stack)

    async def preview(self, owners: Sequence[tuple[Controller[Any], Object]], overlay: Overlay) -> list[Preview]:
        """Call this from the task that opened the previewer, since it connects adapters as they are needed."""
        for controller, _ in owners:
            for adapter in controller._adapters.values():
                if adapter not in self._connected:
                    await self._stack.enter_async_context(adapter.connect(self.runtime))
                    self._connected.append(adapter)
        previews: dict[int, Preview] = {}
        pending = iter(enumerate(owners))

        async def work() -> None:
            for position, (controller, obj) in pending:
                previews[position] = await self._one(controller, obj, overlay)

        async with anyio.create_task_group() as tasks:
            for _ in range(self.runtime.settings.workers):
                tasks.start_soon(work)
        return [previews[position] for position in range(len(owners))]

    async def _one(self, controller: Controller[Any], obj: Object, overlay: Overlay) -> Preview:
        owner = Owner(self.runtime.cache, controller.owner.definition.kind, obj)
        reader = DirectReader(self.runtime.cache, owner.key.namespace, overlay)
        current = Pass(self.runtime, owner, reader, self._hints.setdefault(owner.uid, {}))
        preview = Preview(owner, current.redactor, controller._reconcile is not None)
        timeout = self.runtime.settings.pass_timeout
        with anyio.move_on_after(timeout) as deadline:
            try:
                await _look(controller, current, preview)
            except Exception as error:
                preview.errors.append(current.explain(error))
        if deadline.cancelled_caught:
            preview.errors.append(f"the pass took over {timeout:g}s")
        preview.used_overlay = reader.used_overlay
        reader.close()
        return preview


async def _look(controller: Controller[Any], current: Pass, preview: Preview) -> None:
    journal = Journal.of(current.owner)
    try:
        check_operator(current.owner, journal, current.runtime.client.field_manager)
    except ServedElsewhere as refusal:
        raise ReconcileError(str(refusal)) from None
    taps = {name: Tap(adapter) for name, adapter in controller._adapters.items()}
    components: Sequence[tuple[Component, str]] = ()
    parsed = None
    if not current.owner.deleting:
        try:
            parsed = controller._parse(current)
            until = controller._paused_until(parsed) if controller._paused_until else None
            preview.paused = bool(seconds_paused(until, datetime.now(UTC)))
            components = await controller._components_of(current, parsed)
        except Exception as error:
            preview.errors.append(current.explain(error))

    surveyor = Surveyor(current, journal, taps, components, parsed)
    survey = await _survey(surveyor)
    if preview.errors:
        # With no components the plan is a teardown, and the operator would not go that far.
        survey = replace(survey, wishes=list(_all_unknown(survey.observed, preview.errors[0])))
        survey = replace(survey, plans={name: Plan() for name in taps})
    for rounds_left in reversed(range(_MOST_ROUNDS)):
        refusals = await _rehearse(surveyor, taps, decide(survey, journal, {}), preview)
        if not rounds_left or not any(each.replan for each in refusals.values()):
            break
        survey = await _survey(surveyor)
    tried = {
        key: Attempt(each.message) if each.retry_after is None else Attempt(postponed=each.message)
        for key, each in refusals.items()
    }
    preview.decision = decide(survey, journal, tried)

    for name, tap in taps.items():
        observed = survey.observed[name]
        if EVERYWHERE in observed.unknown:
            preview.blind = True
        else:
            preview.descriptions |= tap.adapter.describe(tap.desired, observed)
            preview.later += tap.adapter.foresee(tap.desired, observed, survey.plans[name])
        told = [error for standing in preview.decision.standings for error in standing.errors]
        preview.errors += (each for each in dict.fromkeys(observed.unknown.values()) if each not in told)


async def _survey(surveyor: Surveyor) -> Survey:
    """A survey that leaves out the intents which the operator would close first."""
    window, open_intents = surveyor.current.runtime.settings.settle_window, surveyor.journal.intents
    while True:
        survey, before = await surveyor.survey(), sum(map(len, open_intents.values()))
        for name, plan in survey.plans.items():
            observed = survey.observed[name]
            open_intents[name] = intents.still_open(open_intents.get(name, ()), plan, observed, survey.time, window)
        if sum(map(len, open_intents.values())) == before:
            return survey


def _all_unknown(observed: Mapping[str, Observation], error: str) -> Iterable[Wish]:
    for adapter, observation in observed.items():
        for name in sorted({resource.component for resource in observation.resources}):
            yield Wish(name, adapter, error=error)


async def _rehearse(
    surveyor: Surveyor, taps: Mapping[str, Tap], decision: Decision, preview: Preview
) -> dict[ActionKey, Refused]:
    refusals = {}
    preview.effects = {}
    for action in (action for standing in decision.standings for action in standing.outstanding):
        try:
            result = await taps[action.adapter].adapter.rehearse(surveyor.scope(action.adapter), action.step)
        except Exception as error:
            result = Refused(f"cannot try to {action.step}: {surveyor.current.explain(error)}")
        if isinstance(result, Refused):
            refusals[action.key] = result
        else:
            preview.effects[action.key] = result
    return refusals
