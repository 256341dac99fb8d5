"""A component, the context that its functions get, and the order among components."""

import graphlib
import re
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Generic

from reconciler.api.conditions import Verdict
from reconciler.api.plan import Step
from reconciler.loop.adapter import Adapter
from reconciler.loop.context import Context, OwnerT
from reconciler.runtime.boundary import Function

# It has to fit in a label value.
_NAME = re.compile(r"[A-Za-z0-9]([A-Za-z0-9_.-]{0,61}[A-Za-z0-9])?")
# Status lists every component, and the journal's annotation every dependency.
MOST_COMPONENTS, MOST_DEPENDENCIES = 200, 1_000

Predicate = Callable[[OwnerT], bool | Awaitable[bool]]
PredicateWithContext = Callable[[OwnerT, Context[OwnerT]], bool | Awaitable[bool]]
Judge = Callable[[OwnerT], bool | Verdict | Awaitable[bool | Verdict]]
JudgeWithContext = Callable[[OwnerT, Context[OwnerT]], bool | Verdict | Awaitable[bool | Verdict]]
Render = Callable[[OwnerT], Any] | Callable[[OwnerT, Context[OwnerT]], Any]


class Component(Generic[OwnerT]):
    """A named render function: one part of what an owner should have.

    - `render` returns the resources that should exist.
    - `when` returns whether the component is enabled. A disabled component's resources are pruned.
    - `depends_on` lists the components and tasks that must be ready first. They are pruned after this one.
    - `adapter` applies the resources, in place of the controller's adapter.
    - `ready` replaces the adapter's judgement of readiness. It is asked once everything is applied.

    Each function takes the owner and, if it has a second parameter, a `Context`. Any of them may be async. The engine
    calls them at any time, so they must have no side effects.
    """

    def __init__(
        self,
        name: str,
        render: Render[OwnerT],
        *,
        when: Predicate[OwnerT] | PredicateWithContext[OwnerT] | None = None,
        depends_on: Iterable["Component[OwnerT] | str"] = (),
        adapter: Adapter[Any, Any] | None = None,
        ready: Judge[OwnerT] | JudgeWithContext[OwnerT] | None = None,
    ) -> None:
        if not _NAME.fullmatch(name):
            raise ValueError(
                f"component name {name!r}: use up to 63 letters, digits, '-', '_' and '.', with a letter or digit at "
                "each end"
            )
        if isinstance(depends_on, str):
            raise TypeError(f"component {name}: depends_on must be a list, such as [{depends_on!r}]")
        self.name = name
        """The name in status and in labels: up to 63 letters, digits, `-`, `_` and `.`."""
        self.render = Function(render)
        """The render function, wrapped for the engine. To call it yourself, call the component."""
        self.when = Function(when) if when is not None else None
        """The wrapped `when` function, or None if the component is always enabled."""
        self.ready = Function(ready) if ready is not None else None
        """The wrapped `ready` function, or None if the adapter judges readiness."""
        self.depends_on = tuple(name_of(dependency) for dependency in depends_on)
        """The names of the component's dependencies."""
        self.adapter = adapter
        """The component's own adapter, or None if it uses the controller's."""

    def __call__(self, *arguments: Any) -> Any:
        """Call the render function, as a unit test would."""
        return self.render.function(*arguments)


@dataclass(frozen=True)
class ComponentSet(Generic[OwnerT]):
    """Computed components, with further options. A `components` function may return this in place of a list."""

    components: Sequence[Component[OwnerT]]
    """The components."""
    _: KW_ONLY
    status: Render[OwnerT] | None = None
    """A function like that of `Controller.status`, for this reconcile only."""
    guard: Callable[[Sequence[Step]], object] | None = None
    """Is called with the prunes that are due, before any step runs. If it raises, no further step is taken."""
    annotations: Mapping[str, str] = field(default_factory=dict)
    """Annotations to set on the owner. They are written before any step, but not while the owner is paused."""
    held_by: str = ""
    """Why the operator would not run these components yet. `plan` shows this text beside each step."""


def name_of(component: Component | str) -> str:
    if not isinstance(component, Component | str):
        raise TypeError(f"{component!r} is neither a component nor the name of one")
    return component if isinstance(component, str) else component.name


def in_order(components: Sequence[Component]) -> list[Component]:
    """Dependencies first. Raises ValueError for too many, a repeated name, an unknown dependency or a cycle."""
    if len(components) > MOST_COMPONENTS:
        raise ValueError(f"there are {len(components):,} components, and the limit is {MOST_COMPONENTS}")
    if (edges := sum(len(each.depends_on) for each in components)) > MOST_DEPENDENCIES:
        raise ValueError(f"the components have {edges:,} dependencies in all, and the limit is {MOST_DEPENDENCIES:,}")
    by_name: dict[str, Component] = {}
    for component in components:
        if by_name.setdefault(component.name, component) is not component:
            raise ValueError(f"two components are named {component.name}")
    for component in components:
        for name in component.depends_on:
            if name not in by_name:
                raise ValueError(f"component {component.name} depends on {name}, and there is no such component")
    sorter = graphlib.TopologicalSorter({component.name: component.depends_on for component in components})
    try:
        return [by_name[name] for name in sorter.static_order()]
    except graphlib.CycleError as error:
        raise ValueError(f"components depend on each other in a cycle: {' -> '.join(error.args[1][::-1])}") from None


def reachable(edges: Mapping[str, Sequence[str]], start: Iterable[str]) -> set[str]:
    """Everything that the `start` components depend on, directly or not."""
    found: set[str] = set()
    pending = [name for origin in start for name in edges.get(origin, ())]
    while pending:
        name = pending.pop()
        if name not in found:
            found.add(name)
            pending += edges.get(name, ())
    return found
