"""A component, the context that its functions get, and the order among components."""

import copy
import graphlib
import re
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Generic

from typing_extensions import TypeVar

from reconciler.api.conditions import Verdict
from reconciler.api.errors import ReconcileError
from reconciler.api.plan import Observation, Resource, Step
from reconciler.api.resource import OwnerModel
from reconciler.components.adapter import Adapter
from reconciler.runtime.callback import Callback
from reconciler.runtime.context import ReadContext
from reconciler.runtime.passes import Pass

# It has to fit in a label value.
_NAME = re.compile(r"[A-Za-z0-9]([A-Za-z0-9_.-]{0,61}[A-Za-z0-9])?")
# Status lists every component, and the journal's annotation every dependency.
MOST_COMPONENTS, MOST_DEPENDENCIES = 200, 1_000

Objects = list[Any]
OwnerT = TypeVar("OwnerT", bound=OwnerModel, default=Any)
Predicate = Callable[[OwnerT], bool | Awaitable[bool]]
PredicateWithContext = Callable[[OwnerT, "Context[OwnerT]"], bool | Awaitable[bool]]
Judge = Callable[[OwnerT], bool | Verdict | Awaitable[bool | Verdict]]
JudgeWithContext = Callable[[OwnerT, "Context[OwnerT]"], bool | Verdict | Awaitable[bool | Verdict]]
Render = Callable[[OwnerT], Any] | Callable[[OwnerT, "Context[OwnerT]"], Any]


class Component(Generic[OwnerT]):
    """A named render function, with an optional predicate, dependencies, and adapter.

    Its functions take the owner and, if they have a second parameter, a `Context`. Any may be async. They are called
    whenever the engine likes, so they must have no side effects. `ready` replaces the adapter's judgement, and is
    asked once everything is applied.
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
        self.function: Callable[..., Any] = render
        self.render = Callback(render)
        self.when = Callback(when) if when is not None else None
        self.ready = Callback(ready) if ready is not None else None
        self.depends_on = tuple(name_of(dependency) for dependency in depends_on)
        self.adapter = adapter

    def __call__(self, *arguments: Any) -> Any:
        """Call the render function, as a unit test would."""
        return self.function(*arguments)


@dataclass(frozen=True)
class ComponentSet(Generic[OwnerT]):
    """What a `components` function may return in place of a list, to say more from what it has just read."""

    components: Sequence[Component[OwnerT]]
    _: KW_ONLY
    status: Render[OwnerT] | None = None
    """As a `status` function, for this pass."""
    guard: Callable[[Sequence[Step]], object] | None = None
    """Is shown the prunes that are due, before each round that has any. If it raises, no further step is taken."""
    annotations: Mapping[str, str] = field(default_factory=dict)
    """For the owner. They are written with the journal, so before any step, and not while the owner is paused."""
    held_by: str = ""
    """For a preview of components that the operator would not run yet: why not. `plan` shows it on each step."""


class Context(ReadContext, Generic[OwnerT]):
    """The read-only view that render functions and predicates get.

    Resources come in their adapter's form: for `Manifests`, the live objects as dicts.

    Each of these raises if the adapter could not see everything, so that "not there" can be relied on.
    """

    def __init__(
        self,
        current: Pass,
        component: Component[OwnerT] | None,
        observed: Mapping[str, Observation],
        verdict: Verdict | None = None,
    ) -> None:
        """`observed` is by component. A status function has no component of its own, and may read any."""
        super().__init__(current)
        self._component = component
        self._observed = observed
        self._verdict = verdict

    @property
    def verdict(self) -> Verdict:
        """In a `ready` function, the adapter's judgement of the component. In a status function, that of them all."""
        if self._verdict is None:
            raise ReconcileError("only a ready function or a status function has a verdict to read")
        return self._verdict

    @property
    def resources(self) -> Objects:
        """This component's live resources."""
        return self._of(self._component.name) if self._component else self._of(None)

    @property
    def inventory(self) -> Sequence[Resource]:
        """The live resources of every component, with their kinds and names. These are not copies: only read them."""
        return self._all(None)

    def resource(self, kind: str, name: str, namespace: str | None = None) -> Any:
        """One live resource, such as `("Secret", "login")`, or None. It is found in whichever component it is."""
        own, (api_version, _, kind) = self._component.name if self._component else None, kind.rpartition("/")
        matches = [r for r in self._all(own) if (r.kind, r.name) == (kind, name)]
        matches = [r for r in matches if namespace is None or r.namespace in ("", namespace)]
        matches.sort(key=lambda r: (bool(api_version) and r.api_version != api_version, r.component != own))
        return copy.deepcopy(matches[0].data) if matches else None

    def observed(self, dependency: Component[OwnerT] | str) -> Objects:
        """The live resources of a component that this one depends on or, in a status function, of any."""
        name = name_of(dependency)
        if self._component and name not in self._component.depends_on:
            raise ReconcileError(f"{self._component.name} reads {name}, so add {name} to its depends_on")
        return self._of(name)

    def _of(self, component: str | None) -> Objects:
        return [copy.deepcopy(each.data) for each in self._all(component) if component in (None, each.component)]

    def _all(self, component: str | None) -> Sequence[Resource]:
        """What the component's adapter has. During teardown that is not known, and any adapter may have it."""
        self._has_read, known = True, self._observed.get(component or "")
        observations = [known] if known else {id(each): each for each in self._observed.values()}.values()
        for message in (message for each in observations for message in each.unknown.values()):
            raise ReconcileError(message)
        return [resource for each in observations for resource in each.resources]


class ComponentsContext(ReadContext):
    """What a `components` function gets."""

    def __init__(
        self, current: Pass, observe: Callable[[], Awaitable[Mapping[str, Observation]]], *, paused: bool
    ) -> None:
        super().__init__(current)
        self._observe = observe
        self.paused = paused
        """Whether the owner is paused, so that no step will run."""

    async def observe(self) -> Context:
        """Look up the owner's resources, for when the choice of components depends on what exists."""
        return Context(self._pass, None, await self._observe())


def observations_of(context: Context) -> Mapping[str, Observation]:
    """For the engine, as is the next. As a member it would be part of the public API."""
    context._has_read = True
    return context._observed


def has_read(context: Context) -> bool:
    return context._has_read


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
