"""What an author has registered on a controller, and what follows from it with no cluster."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple
from weakref import WeakSet

import msgspec
from pydantic import ValidationError

from reconciler.api import conversion
from reconciler.api.errors import Invalid, TerminalError, describe_invalid
from reconciler.api.pause import seconds_paused
from reconciler.api.rbac import Rule
from reconciler.api.resource import OwnerModel
from reconciler.kube.errors import ConfigurationError
from reconciler.kube.kinds import Kind, KindName, Object
from reconciler.kube.nesting import CUT
from reconciler.kube.redaction import Redactor
from reconciler.kube.selectors import Selector
from reconciler.loop.adapter import Adapter
from reconciler.loop.attempts import Begun
from reconciler.loop.component import Component, in_order
from reconciler.loop.jobs import Timer
from reconciler.loop.owner import Serving, without_marks
from reconciler.loop.tasks import Task, Tasks
from reconciler.runtime.boundary import Boundary, Function

ToOwners = Callable[[Object], Iterable[tuple[str, str]]]
Arranged = list[tuple[Component, str]]
"""Components, dependencies first, each with the name of its adapter."""

PROGRAMS: "WeakSet[Program]" = WeakSet()
"""All that exist, so that a unit test can go from a function to its controller."""


class ExtraWatch(NamedTuple):
    kind: KindName
    selector: str
    to_owners: ToOwners


class Pause(NamedTuple):
    seconds: float
    message: str


@dataclass(eq=False)
class Program:
    name: str
    model: type[OwnerModel]
    selector: str = ""
    default_adapter: Adapter[Any, Any] | None = None
    rules: Sequence[Rule] = ()
    paused_until: Callable[[Any], str | None] | None = None
    run_once: bool = False
    sharded: bool = True
    adapters: dict[str, Adapter[Any, Any]] = field(default_factory=dict)
    components: list[Component] = field(default_factory=list)
    timers: list[Timer] = field(default_factory=list)
    watches: list[ExtraWatch] = field(default_factory=list)
    versions: list[conversion.Version] = field(default_factory=list)
    functions: dict[str, Function] = field(default_factory=dict)
    """By decorator: `components`, `status`, `reconcile` and `finalize`."""
    mistakes: dict[object, str] = field(default_factory=dict)
    """What `check` is to report, by the registration that made it."""
    declared: Arranged = field(default_factory=list)
    """Set by `check`, unless a `components` function adds to them for each owner."""

    def __post_init__(self) -> None:
        PROGRAMS.add(self)

    @property
    def kind(self) -> Kind:
        return self.model.definition.kind

    @property
    def stated_rules(self) -> list[Rule]:
        """The author's own, and the adapters'."""
        return [*self.rules, *(rule for adapter in self.adapters.values() for rule in adapter.rules())]

    @property
    def converter(self) -> conversion.Converter:
        return conversion.Converter(self.model, self.versions, lambda: Boundary(Redactor()))

    @property
    def on_delete(self) -> Arranged:
        return [(each, Tasks.name) for each in self.components if isinstance(each, Task) and each.on_delete]

    @property
    def task_names(self) -> set[str]:
        return {each.name for each in self.components if isinstance(each, Task)}

    @property
    def awaited(self) -> set[str]:
        """What the `on_delete` tasks depend on."""
        return {name for each, _ in self.on_delete for name in each.depends_on}

    def for_teardown(self, task_notes: Iterable[str]) -> Arranged:
        """The only components of a teardown: the `on_delete` tasks, after those that may owe them a result."""
        begun = {each.task for each in Begun.read(task_notes)} & self.awaited
        owing = (each for each in self.components if isinstance(each, Task) and not each.on_delete)
        return [*((each, Tasks.name) for each in owing if each.name in begun), *self.on_delete]

    @property
    def has_teardown_code(self) -> bool:
        return "finalize" in self.functions or bool(self.on_delete)

    @property
    def has_resources(self) -> bool:
        """Whether any adapter but the engine's own could make something."""
        return bool(self.adapters.keys() - {Tasks.name})

    @property
    def may_have_anchors(self) -> bool:
        return self.kind.namespaced and self.has_resources

    def serving(self, operator: str) -> Serving:
        return Serving(operator, self.model.definition.existing, Selector.parse(self.selector))

    def add_adapter(self, adapter: Adapter[Any, Any] | None) -> None:
        if adapter is not None:
            known = self.adapters.get(adapter.name, adapter)
            self.adapters[adapter.name] = known if known is adapter else known.combine(adapter)

    def check(self) -> "Program":
        try:
            for mistake in self.mistakes.values():
                raise ValueError(mistake)
            self.declared = [] if "components" in self.functions else self._arrange(self.components)
        except ValueError as error:
            raise ConfigurationError(f"controller {self.name}: {error}") from None
        return self

    def with_computed(self, computed: Iterable[Component]) -> Arranged:
        components = [*self.components, *computed]
        if wrong := [each for each in components if not isinstance(each, Component)]:
            raise TerminalError(f"the components function gave {type(wrong[0]).__name__}; it must give Components")
        try:
            return self._arrange(components)
        except ValueError as error:
            raise TerminalError(str(error)) from None

    def parse(self, obj: Object) -> OwnerModel:
        """This runs the model's validators, which are an author's code."""
        obj = without_marks(obj) if self.selector or self.model.definition.existing else obj
        if self.versions and (cause := conversion.failure(obj)):
            raise Invalid("", cause)
        if CUT in msgspec.json.encode(obj):
            raise Invalid("", "this object is nested too deeply to be read")
        try:
            return self.model.model_validate(obj)
        except ValidationError as error:
            if any(fault["loc"][:1] != ("status",) for fault in error.errors()):
                raise Invalid("", describe_invalid(error)) from None
        # Only a reconcile can fix a bad status, so a bad status must not stop one.
        return self.model.model_validate({key: value for key, value in obj.items() if key != "status"})

    def pause(self, owner: OwnerModel, now: datetime) -> Pause | None:
        until = self.paused_until(owner) if self.paused_until else None
        seconds = seconds_paused(until, now)
        message = "paused until spec.pausedUntil is removed" if until == "true" else f"paused until {until}"
        return Pause(seconds, message) if seconds else None

    def _arrange(self, components: Sequence[Component]) -> Arranged:
        arranged, last = [], {each.name for each, _ in self.on_delete}
        for component in (each for each in in_order(components) if each.name not in last):
            for name in last.intersection(component.depends_on):
                raise ValueError(f"{component.name} cannot depend on {name}, which runs only at deletion")
            adapter = component.adapter or self.default_adapter
            if adapter is None or adapter.name not in self.adapters:
                raise ValueError(f"component {component.name} needs an adapter that was given to its Controller")
            arranged.append((component, adapter.name))
        return arranged
