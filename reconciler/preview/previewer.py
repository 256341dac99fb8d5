"""The component loop outside the operator, with each step rehearsed and none executed.

Guarantees: the steps come from the operator's own loop, planners and order. `execute`, `watch`, tasks, timers, daemons,
and `reconcile` and `finalize` functions are never called.
Assumptions: an adapter's other methods, and render functions, have no side effects.
Caveats: this is the operator's first round. What later rounds add is known only as far as adapters foresee it.
"""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field, replace
from typing import Any, Self

import anyio

from reconciler.api.plan import Plan, Refused, Resource, Step
from reconciler.api.settings import Settings
from reconciler.components.adapter import Adapter, Description, Effect
from reconciler.components.claim import check_operator
from reconciler.components.component import Component
from reconciler.components.loop import Loop
from reconciler.components.order import Attempt, Decision, decide
from reconciler.components.snapshot import EVERYWHERE, ActionKey, RenderedComponent, Snapshot
from reconciler.controller.operator import BaseOperator
from reconciler.controller.reconciler import Reconciler
from reconciler.kube.kinds import Kind, Object, ObjectKey
from reconciler.preview.readonly import DirectReader, Overlay, read_only_runtime
from reconciler.runtime.owner import Owner
from reconciler.runtime.passes import Pass, Runtime
from reconciler.runtime.redaction import Redactor

_MOST_REPLANS = 2


@dataclass(frozen=True)
class Preview:
    owner: Owner
    redactor: Redactor
    has_reconcile_function: bool
    decision: Decision = field(default_factory=lambda: Decision([], [], []))
    errors: Sequence[str] = ()
    """Those that are not one component's."""
    paused: bool = False
    held_by: str = ""
    blind: bool = False
    """An adapter saw nothing, so its components were not rendered."""
    used_overlay: bool = False
    effects: Mapping[ActionKey, Effect] = field(default_factory=dict)
    later: Sequence[Step] = ()
    descriptions: Mapping[Resource, Description] = field(default_factory=dict)
    adoptions: Sequence[Step] = ()
    baseline: "Preview | None" = None
    """Of the same owner as the cluster has it, without the files. It tells which old values are safe to show."""


class Previewer:
    def __init__(self, runtime: Runtime, controllers: Sequence[Reconciler], stack: AsyncExitStack) -> None:
        self.runtime = runtime
        self.controllers = controllers
        self._stack = stack
        self._connected: set[Reconciler] = set()
        self._hints: dict[str, dict[Any, Any]] = {}

    @classmethod
    @asynccontextmanager
    async def open(cls, operator: BaseOperator, settings: Settings) -> AsyncIterator[Self]:
        controllers = [Reconciler(controller) for controller in operator.controllers]
        async with read_only_runtime(settings, operator.name) as runtime, AsyncExitStack() as stack:
            yield cls(runtime, controllers, stack)

    async def preview(self, owners: Sequence[tuple[Reconciler, Object]], overlay: Overlay) -> list[Preview]:
        """Call this from the task that opened the previewer, since it connects adapters as they are needed."""
        for controller in {controller for controller, _ in owners} - self._connected:
            await self._stack.enter_async_context(controller.connect(self.runtime))
            self._connected.add(controller)
        previews: dict[int, Preview] = {}
        pending = iter(enumerate(owners))

        async def work() -> None:
            for position, (controller, obj) in pending:
                preview = await self._one(controller, obj, overlay, Redactor())
                if any(each.before for each in preview.effects.values()):
                    preview = replace(preview, baseline=await self._baseline(controller, preview, overlay))
                previews[position] = preview

        async with anyio.create_task_group() as tasks:
            for _ in range(self.runtime.settings.workers):
                tasks.start_soon(work)
        return [previews[position] for position in range(len(owners))]

    async def preview_live(self, kind: Kind, key: ObjectKey) -> Preview | None:
        """Of an owner as the cluster has it, if it does."""
        client = self.runtime.client
        obj = await client.get(await client.kind(str(kind.name)), key.name, key.namespace)
        controller = next(each for each in self.controllers if each.kind == kind)
        return (await self.preview([(controller, obj)], {}))[0] if obj else None

    async def _baseline(self, controller: Reconciler, preview: Preview, overlay: Overlay) -> Preview | None:
        """It shares the redactor, which so learns the secrets that the files stop using."""
        key = preview.owner.key
        if (controller.kind.name.unversioned, key) in overlay:
            live = await self.runtime.client.get(controller.kind, key.name, key.namespace)
        else:
            live = preview.owner.object if preview.used_overlay else None
        return await self._one(controller, live, {}, preview.redactor) if live else None

    async def _one(self, controller: Reconciler, obj: Object, overlay: Overlay, redactor: Redactor) -> Preview:
        serving, timeout = controller.serving(self.runtime.client.field_manager), self.runtime.settings.pass_timeout
        owner = Owner(self.runtime.cache, controller.kind, obj, serving=serving)
        reader = DirectReader(self.runtime.cache, owner.key.namespace, overlay)
        current = Pass(self.runtime, owner, reader, self._hints.setdefault(owner.uid, {}), redactor=redactor)
        blank = Preview(owner, current.redactor, "reconcile" in controller.registered.functions)
        preview = replace(blank, errors=[f"the pass took over {timeout:g}s"])
        with anyio.move_on_after(timeout):
            try:
                preview = await _Rehearsal(current, controller.adapters).preview(controller, blank)
            except Exception as error:
                preview = replace(blank, errors=[current.explain(error)])
        reader.close()
        return replace(preview, used_overlay=reader.used_overlay)


class _Rehearsal(Loop):
    def __init__(self, current: Pass, adapters: Mapping[str, Adapter[Any, Any]]) -> None:
        super().__init__(current, adapters)
        self._effects: dict[ActionKey, Effect] = {}
        self._replans = 0

    async def preview(self, controller: Reconciler, blank: Preview) -> Preview:
        await check_operator(self.lookups)
        owner, components, paused, errors = None, list[tuple[Component, str]](), False, []
        try:
            if not self.current.owner.deleting:
                owner = controller.parse(self.current.owner.object)
                paused = bool(controller.pause(owner))
                components, computed = await controller.components(self.current, owner)
                blank = replace(blank, held_by=computed.held_by)
            elif self.current.owner.has_finalizer:
                owner, components = controller.parse_leniently(self.current.owner.object), controller.on_delete()
        except Exception as error:
            errors.append(self.current.explain(error))
            snapshot = _with_nothing_rendered(await self.lookups.snapshot((), None), errors[0])
            decision = decide(snapshot, self.journal, {})
        else:
            snapshot, decision = await self.run(components, owner)

        told = [error for component in decision.components for error in component.errors]
        descriptions, later, adoptions = dict[Resource, Description](), list[Step](), list[Step]()
        for name, observed in snapshot.observed.items():
            errors += (each for each in dict.fromkeys(observed.unknown.values()) if each not in told)
            if EVERYWHERE not in observed.unknown:
                descriptions |= self.adapters[name].describe(snapshot.desired[name], observed)
                later += self.adapters[name].foresee(snapshot.desired[name], observed, snapshot.plans[name])
                adoptions += self.adapters[name].adoptions(snapshot.desired[name], observed)
        blind = any(EVERYWHERE in each.unknown for each in snapshot.observed.values())
        preview = replace(blank, decision=decision, errors=errors, paused=paused, blind=blind)
        return replace(preview, effects=self._effects, later=later, descriptions=descriptions, adoptions=adoptions)

    async def act(self, snapshot: Snapshot) -> Decision | None:
        self.tried, self._effects, replan = {}, {}, False
        for action in snapshot.actions:
            try:
                result = await self.adapters[action.adapter].rehearse(self.lookups.scope(action.adapter), action.step)
            except Exception as error:
                result = Refused(f"cannot try to {action.step}: {self.current.explain(error)}")
            if isinstance(result, Refused):
                self.tried[action.key], replan = Attempt.of(action.step, result), replan or result.replan
            else:
                self._effects[action.key] = result
        self._replans += replan
        return None if replan and self._replans <= _MOST_REPLANS else decide(snapshot, self.journal, self.tried)


def _with_nothing_rendered(snapshot: Snapshot, error: str) -> Snapshot:
    """With no components the plan is a teardown, and the operator would not go that far."""
    found = {(each.component, name) for name, observed in snapshot.observed.items() for each in observed.resources}
    unknown = [RenderedComponent(component, adapter, error) for component, adapter in sorted(found)]
    return replace(snapshot, components=unknown, plans=dict.fromkeys(snapshot.plans, Plan()))
