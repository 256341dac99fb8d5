"""The reading half of a round: observe, render, resolve, plan. Nothing here writes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from reconciler.components import intents
from reconciler.components.adapter import Adapter, Scope
from reconciler.components.component import Component
from reconciler.components.context import Context
from reconciler.components.journal import Journal
from reconciler.components.plan import Observation, Plan
from reconciler.runtime.callback import Callback
from reconciler.runtime.owner import OwnerChanged
from reconciler.runtime.passes import Pass, ReconcileError

EVERYWHERE = "*"
"""The key in `Observation.unknown` when the adapter could see nothing at all."""


@dataclass(frozen=True, slots=True)
class Wish:
    """What is known of a component that is not disabled."""

    name: str
    adapter: str
    depends_on: Sequence[str] = ()
    error: str = ""
    """Why it is unknown what the component wants."""


@dataclass(frozen=True, slots=True)
class Survey:
    wishes: Sequence[Wish]
    """Dependencies first."""
    observed: Mapping[str, Observation]
    """By adapter, as are the plans."""
    plans: Mapping[str, Plan]
    time: datetime
    """When the look began."""


@dataclass
class Surveyor:
    current: Pass
    journal: Journal
    adapters: Mapping[str, Adapter[Any, Any]]
    components: Sequence[tuple[Component, str]]
    """Dependencies first, each with the name of its adapter."""
    owner: Any
    _results: dict[Callback, Any] = field(default_factory=dict)
    _scratch: dict[str, dict[Any, Any]] = field(default_factory=dict)

    def scope(self, adapter: str, *, fresh: bool = False, kinds: frozenset[str] | None = None) -> Scope:
        current = self.current
        return Scope(
            current.owner,
            frozenset(self.journal.kinds.get(adapter, ())) if kinds is None else kinds,
            self.journal.intents.get(adapter, ()),
            fresh,
            current.reader,
            current.hints.setdefault(adapter, {}),
            self._scratch.setdefault(adapter, {}),
            current.redactor,
            frozenset(self.journal.completed.get(adapter, ())),
            self.journal.origin,
        )

    async def survey(self) -> Survey:
        now, window = datetime.now(UTC), self.current.runtime.settings.settle_window
        scopes, observed = {}, {}
        for name in self.adapters:
            expiring = any(intents.seconds_left(each, now, window) <= 0 for each in self.journal.intents.get(name, ()))
            scopes[name] = self.scope(name, fresh=self.current.owner.deleting or expiring)
            observed[name] = await self.observe(name, scopes[name])

        wishes, desired = [], {name: dict[str, Any]() for name in self.adapters}
        by_component = {component.name: observed[adapter] for component, adapter in self.components}
        for component, name in self.components:
            error = observed[name].unknown.get(EVERYWHERE, "")
            try:
                context = Context(self.current, component, by_component)
                if not await self._enabled(component, context):
                    continue
                if not error:
                    rendered = await self._call(component.render, context)
                    resolve = self.adapters[name].resolve
                    desired[name][component.name] = await resolve(
                        scopes[name], component.name, rendered, observed[name]
                    )
            except OwnerChanged:
                raise
            except Exception as failure:
                error = self.current.explain(failure)
            wishes.append(Wish(component.name, name, component.depends_on, error))

        plans = {}
        for name, adapter in self.adapters.items():
            blind = EVERYWHERE in observed[name].unknown
            plans[name] = Plan() if blind else adapter.plan(desired[name], observed[name], scopes[name].intents, now)
        return Survey(wishes, observed, plans, now)

    async def observe(self, adapter: str, scope: Scope) -> Observation:
        try:
            observation: Observation = await self.adapters[adapter].observe(scope)
        except Exception as error:
            return Observation(unknown={EVERYWHERE: self.current.explain(error)})
        self.current.failed |= bool(observation.unknown)
        return observation

    async def _enabled(self, component: Component, context: Context) -> bool:
        if component.when is None:
            return True
        enabled = await self._call(component.when, context)
        if not isinstance(enabled, bool):
            raise ReconcileError(f"the predicate returned {type(enabled).__name__}; it must return True or False")
        return enabled

    async def _call(self, function: Callback, context: Context) -> Any:
        if function.takes_context:
            return await function(self.owner, context)
        # It sees only the owner, so one call serves the whole pass.
        if function not in self._results:
            self._results[function] = await function(self.owner, None)
        return self._results[function]
