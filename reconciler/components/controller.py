"""The controller that users build: components on top of the plain loop."""

from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from datetime import UTC, datetime
from typing import Any

import anyio
import structlog

from reconciler.components.adapter import Adapter
from reconciler.components.component import Component, in_order
from reconciler.components.loop import Loop
from reconciler.components.pause import seconds_paused
from reconciler.components.status import PAUSED
from reconciler.kube.backoff import Backoff
from reconciler.kube.kinds import ObjectKey
from reconciler.runtime.callback import Callback
from reconciler.runtime.conditions import Verdict
from reconciler.runtime.context import ReadContext
from reconciler.runtime.controller import Function, OwnerT, PlainController
from reconciler.runtime.owner import FINALIZER
from reconciler.runtime.passes import Pass, Runtime, TerminalError
from reconciler.runtime.rbac import Rule

_WATCH_BACKOFF = Backoff(first=1.0, longest=60.0)
_TEARDOWN_RECHECK = 30.0

log = structlog.get_logger()


class Controller(PlainController[OwnerT]):
    """Reconciles one kind of custom resource.

    `adapter` serves every component that names none of its own. `adapters` are further ones: those that computed
    components use, and those that no component uses any more but whose resources are still to be pruned. `rules` are
    the permissions that your own functions need. While `paused_until(owner)` gives `"true"` or a future time, only
    status is written; deletion goes ahead regardless.
    """

    def __init__(
        self,
        owner: type[OwnerT],
        *,
        adapter: Adapter[Any, Any] | None = None,
        adapters: Sequence[Adapter[Any, Any]] = (),
        name: str = "",
        rules: Sequence[Rule] = (),
        paused_until: Callable[[OwnerT], str | None] | None = None,
    ) -> None:
        super().__init__(owner, name=name, rules=rules)
        self._default = adapter
        self._adapters: dict[str, Adapter[Any, Any]] = {}
        self._declared: list[Component] = []
        self._ordered: list[tuple[Component, str]] = []
        self._compute: Callback | None = None
        self._paused_until = paused_until
        for each in (adapter, *adapters):
            self._use(each)

    def component(
        self,
        *,
        name: str = "",
        when: Callable[..., Any] | None = None,
        depends_on: Iterable[Component | str] = (),
        adapter: Adapter[Any, Any] | None = None,
    ) -> Callable[[Callable[..., Any]], Component]:
        """Make a render function a `Component`, named after the function unless `name` is given."""

        def register(render: Callable[..., Any]) -> Component:
            component = Component(name or render.__name__, render, when=when, depends_on=depends_on, adapter=adapter)
            self._use(adapter)
            self._declared.append(component)
            return component

        return register

    def components(self, function: Function) -> Function:
        """Decorate a function that returns further `Component`s for an owner. If it raises, nothing is changed."""
        if self._compute:
            raise ValueError(f"controller {self.name} already has a components function")
        self._compute = Callback(function)
        return function

    def rules(self) -> list[Rule]:
        return [*super().rules(), *(rule for adapter in self._adapters.values() for rule in adapter.rules())]

    def _use(self, adapter: Adapter[Any, Any] | None) -> None:
        if adapter is not None:
            known = self._adapters.get(adapter.name, adapter)
            self._adapters[adapter.name] = known if known is adapter else known.combine(adapter)

    def _check(self) -> None:
        # Declared components may depend on computed ones, and can then be checked only for each owner.
        if not self._compute:
            self._ordered = self._arrange(self._declared)

    def _arrange(self, components: Sequence[Component]) -> list[tuple[Component, str]]:
        arranged = []
        for component in in_order(components):
            adapter = component.adapter or self._default
            if adapter is None or adapter.name not in self._adapters:
                raise ValueError(f"component {component.name} needs an adapter that was given to its Controller")
            arranged.append((component, adapter.name))
        return arranged

    @asynccontextmanager
    async def _connected(self, runtime: Runtime) -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            for adapter in self._adapters.values():
                await stack.enter_async_context(adapter.connect(runtime))
            yield

    async def _watch(self, wake: Callable[[ObjectKey], None]) -> None:
        async with anyio.create_task_group() as tasks:
            for adapter in self._adapters.values():
                tasks.start_soon(_keep_watching, adapter, wake)

    async def _stand_by(self, current: Pass) -> None:
        await Loop(current, self._adapters).warm_up()

    async def _claim(self, current: Pass) -> None:
        await Loop(current, self._adapters).claim()

    async def _converge(self, current: Pass, owner: OwnerT) -> None:
        until = self._paused_until(owner) if self._paused_until else None
        pause = seconds_paused(until, datetime.now(UTC))
        message = "paused until spec.pausedUntil is removed" if until == "true" else f"paused until {until}"
        current.conditions[PAUSED] = Verdict(True, PAUSED, message) if pause else None
        current.look_again(pause or None)
        loop = Loop(current, self._adapters, await self._components_of(current, owner), owner)
        await loop.run(paused=bool(pause), keep_finalizer=self._finalize is not None)
        if not pause:
            await super()._converge(current, owner)

    async def _components_of(self, current: Pass, owner: OwnerT) -> list[tuple[Component, str]]:
        if not self._compute:
            return self._ordered
        computed = await self._compute(owner, ReadContext(current))
        try:
            return self._arrange([*self._declared, *computed])
        except ValueError as error:
            raise TerminalError(str(error)) from None

    async def _tear_down(self, current: Pass) -> bool:
        loop = Loop(current, self._adapters)
        # The finalizer may have been wiped while something else still holds the owner. That is time enough to try.
        if FINALIZER not in current.owner.finalizers and not loop.needs_finalizer:
            return True
        if not await super()._tear_down(current):
            return False
        current.look_again(_TEARDOWN_RECHECK)
        return await loop.run(keep_finalizer=True)


async def _keep_watching(adapter: Adapter[Any, Any], wake: Callable[[ObjectKey], None]) -> None:
    failures = 0
    while True:
        try:
            return await adapter.watch(lambda key: wake(ObjectKey(*key)))
        except Exception:
            failures += 1
            log.exception("an adapter's watch failed", adapter=adapter.name)
            await anyio.sleep(_WATCH_BACKOFF.delay(failures))
