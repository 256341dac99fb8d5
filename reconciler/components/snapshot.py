"""The reading half of a round: observe, render, resolve, plan. Nothing here writes."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cached_property
from time import monotonic
from typing import Any, NamedTuple

from reconciler.api.conditions import WAITING_FOR_ROLLOUT, Verdict
from reconciler.api.errors import ReconcileError, TerminalError, Waiting
from reconciler.api.plan import Observation, Plan, Readiness, Step
from reconciler.components import intents
from reconciler.components.adapter import Adapter, Scope
from reconciler.components.component import Component, Context, has_read
from reconciler.components.journal import Journal
from reconciler.components.witness import Witness
from reconciler.runtime.callback import Callback
from reconciler.runtime.owner import OwnerChanged
from reconciler.runtime.passes import Pass

EVERYWHERE = "*"
"""The key in `Observation.unknown` when the adapter could see nothing at all."""

_JUDGE_AGAIN = 10.0

ActionKey = tuple[str, str, str, str, str]


class Action(NamedTuple):
    adapter: str
    step: Step

    @property
    def key(self) -> ActionKey:
        target = self.step.target
        return self.adapter, self.step.verb, target.journal_entry, target.namespace, target.name


class RenderedComponent(NamedTuple):
    """A component that is not known to be disabled."""

    name: str
    adapter: str
    error: str = ""
    """Why it is unknown what the component wants."""
    failure: Exception | None = None

    @property
    def retry(self) -> bool:
        return bool(self.failure) and not isinstance(self.failure, TerminalError | Waiting)

    @property
    def is_waiting(self) -> bool:
        return isinstance(self.failure, Waiting)

    @property
    def retry_after(self) -> float:
        return self.failure.retry_after if isinstance(self.failure, Waiting) else math.inf


@dataclass(frozen=True)
class Snapshot:
    components: Sequence[RenderedComponent]
    """Dependencies first."""
    dependencies: dict[str, list[str]]
    """By component, disabled ones included."""
    observed: Mapping[str, Observation]
    """By adapter, as are the next two."""
    desired: Mapping[str, Mapping[str, Any]]
    plans: Mapping[str, Plan]
    time: datetime
    """When the look began."""
    seconds: float = 0.0
    """How long the look took."""

    by_component: Mapping[str, Observation] = field(default_factory=dict)
    """What contexts read."""
    tearing_down: bool = False
    readers: Collection[str] = ()
    """The components whose functions have read something live, and so may say otherwise after any step."""
    orphaning: bool | None = False
    """Whether the owner is being deleted with `--cascade=orphan`. None while a failed lookup could hide that."""

    @property
    def actions(self) -> list[Action]:
        return [Action(name, step) for name, plan in self.plans.items() for step in plan.steps]


@dataclass
class Lookups:
    """One pass's reads through its adapters, and its calls of predicates and render functions."""

    current: Pass
    journal: Journal
    adapters: Mapping[str, Adapter[Any, Any]]
    _results: dict[Callback, Any] = field(default_factory=dict)
    _scratch: dict[str, dict[Any, Any]] = field(default_factory=dict)
    _orphaning: bool | None = False

    @cached_property
    def witness(self) -> Witness:
        return Witness(self.current)

    def scope(self, adapter: str, *, fresh: bool = False, kinds: frozenset[str] | None = None) -> Scope:
        current, journal = self.current, self.journal
        return Scope(
            current.owner,
            frozenset(journal.kinds.get(adapter, ())) if kinds is None else kinds,
            journal.intents.get(adapter, ()),
            fresh,
            current.reader,
            current.hints.setdefault(adapter, {}),
            self._scratch.setdefault(adapter, {}),
            current.redactor,
            frozenset(journal.notes.get(adapter, ())),
            journal.origin,
            bool(self._orphaning),
        )

    async def observe(self, adapter: str, *, fresh: bool = False, kinds: frozenset[str] | None = None) -> Observation:
        try:
            observation: Observation = await self.adapters[adapter].observe(
                self.scope(adapter, fresh=fresh, kinds=kinds)
            )
        except Exception as error:
            return Observation(unknown={EVERYWHERE: self.current.explain(error)})
        return observation

    async def snapshot(self, components: Sequence[tuple[Component, str]], owner: Any) -> Snapshot:
        """`components` come dependencies first, each with the name of its adapter."""
        began, now = monotonic(), datetime.now(UTC)
        self.current.reader.rereading_children()
        scopes, observed = await (self._observe_teardown if self.current.owner.deleting else self._observe_all)(now)

        rendered, desired = [], {name: dict[str, Any]() for name in self.adapters}
        # No component can have a name with a slash. Those keys are for components that teardown does not list.
        by_component = {f"/{name}": each for name, each in observed.items()}
        by_component |= {component.name: observed[adapter] for component, adapter in components}
        contexts = {component: Context(self.current, component, by_component) for component, _ in components}
        for component, name in components:
            context, error, failure = contexts[component], observed[name].unknown.get(EVERYWHERE, ""), None
            try:
                if not await self._enabled(component, owner, context):
                    continue
                if not error:
                    output, resolve = await self._call(component.render, owner, context), self.adapters[name].resolve
                    desired[name][component.name] = await resolve(scopes[name], component.name, output, observed[name])
            except OwnerChanged:
                raise
            except Exception as raised:
                # Whether this is worth a traceback depends on the dependencies, which are not judged yet.
                error, failure = self.current.explain(raised, quietly=bool(component.depends_on)) or "not yet", raised
            rendered.append(RenderedComponent(component.name, name, error, failure))

        plans = {}
        for name, adapter in self.adapters.items():
            blind = EVERYWHERE in observed[name].unknown
            plans[name] = Plan() if blind else adapter.plan(desired[name], observed[name], scopes[name].intents, now)
            if self._orphaning:
                steps = [step for step in plans[name].steps if step.releases or not step.prunes]
                plans[name] = replace(plans[name], steps=steps)
        for component, name in components:
            if component.ready and component.name in desired[name]:
                plans[name] = await self._judged(plans[name], component, owner, by_component)
        dependencies = {component.name: list(component.depends_on) for component, _ in components}
        return Snapshot(
            rendered,
            dependencies,
            observed,
            desired,
            plans,
            now,
            monotonic() - began,
            by_component,
            self.current.owner.deleting,
            {component.name for component, context in contexts.items() if component.ready or has_read(context)},
            self._orphaning,
        )

    async def _observe_all(self, now: datetime) -> tuple[dict[str, Scope], dict[str, Observation]]:
        scopes, observed, window = {}, {}, self.current.runtime.settings.settle_window
        for name in self.adapters:
            expiring = any(intents.seconds_left(each, now, window) <= 0 for each in self.journal.intents.get(name, ()))
            scopes[name] = self.scope(name, fresh=self.current.owner.deleting or expiring)
            observed[name] = await self.observe(name, fresh=scopes[name].fresh)
        return scopes, observed

    async def _observe_teardown(self, now: datetime) -> tuple[dict[str, Scope], dict[str, Observation]]:
        """What one adapter's resources show of an orphaning delete counts for all the adapters."""
        if not self._orphaning and self.journal.kinds:
            self._orphaning = await self.witness.testify()
        scopes, observed = await self._observe_all(now)
        if self._orphaning is None:
            shown = {each.orphaned for each in observed.values()}
            if True in shown:
                self._orphaning = True
                return await self._observe_all(now)
            if False in shown or not any(each.unknown for each in observed.values()):
                self._orphaning = False
        return scopes, observed

    async def _judged(self, plan: Plan, component: Component, owner: Any, observed: Mapping[str, Observation]) -> Plan:
        """The author's judgement in place of the adapter's, unless something is yet to be applied."""
        assert component.ready
        if any(step.component == component.name and not (step.prunes or step.isolated) for step in plan.steps):
            return plan
        recheck, theirs = plan.recheck_after, plan.readiness.get(component.name, Readiness())
        obstacle = theirs.error or theirs.rolling_out or theirs.unavailable
        judged = Verdict(False, WAITING_FOR_ROLLOUT, obstacle) if obstacle else Verdict(True)
        try:
            verdict = await self._call(component.ready, owner, Context(self.current, component, observed, judged))
            if not isinstance(verdict := Verdict(verdict) if isinstance(verdict, bool) else verdict, Verdict):
                raise ReconcileError(f"ready returned {type(verdict).__name__}; it must return a bool or a Verdict")
            ours = Readiness(
                "" if verdict.holds else verdict.message or "its ready function says not yet", "", theirs.error
            )
        except Waiting as waiting:
            ours, recheck = (
                Readiness(self.current.explain(waiting) or "not yet", waiting=True),
                min(recheck or math.inf, waiting.retry_after),
            )
        except Exception as error:
            ours, recheck = Readiness(error=self.current.explain(error)), min(recheck or math.inf, _JUDGE_AGAIN)
        ours = replace(ours, unfinished=theirs.unfinished)
        return replace(plan, readiness={**plan.readiness, component.name: ours}, recheck_after=recheck)

    async def _enabled(self, component: Component, owner: Any, context: Context) -> bool:
        enabled = True if component.when is None else await self._call(component.when, owner, context)
        if not isinstance(enabled, bool):
            raise ReconcileError(f"the predicate returned {type(enabled).__name__}; it must return True or False")
        return enabled

    async def _call(self, function: Callback, owner: Any, context: Context) -> Any:
        if function.takes_context:
            return await function(owner, context)
        # A function that sees only the owner gives the same all through a pass.
        if function not in self._results:
            self._results[function] = await function(owner, None)
        return self._results[function]
