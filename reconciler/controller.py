"""The controller that authors build. It only collects what they register."""

import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar, overload

from reconciler.api.conversion import Version
from reconciler.api.durations import parse_duration
from reconciler.api.rbac import READ, Rule
from reconciler.api.resource import CustomResource
from reconciler.kube.kinds import KindName
from reconciler.kube.selectors import Selector
from reconciler.loop import witness
from reconciler.loop.adapter import Adapter
from reconciler.loop.component import Component, Judge, JudgeWithContext, Predicate, PredicateWithContext, Render
from reconciler.loop.context import Context, OwnerT
from reconciler.loop.jobs import Timer
from reconciler.loop.program import ExtraWatch, Program, ToOwners
from reconciler.loop.tasks import TASKS, Task
from reconciler.runtime.boundary import WRITES, Function
from reconciler.webhooks.hooks import Hooks

_Rest = ParamSpec("_Rest")
_Returned = TypeVar("_Returned")
_Owner = TypeVar("_Owner")
_Other = TypeVar("_Other", bound=CustomResource)
_Function = Callable[Concatenate[_Owner, _Rest], _Returned]


class Controller(Generic[OwnerT]):
    """Collects the functions that reconcile one kind.

    - `owner` is the kind's model: a subclass of `CustomResource` or `ExistingResource`.
    - `adapter` serves every component that names no adapter of its own.
    - `adapters` lists further adapters: those that computed components use, and those that no component uses any more
      but whose resources must still be pruned.
    - `rules` are the RBAC permissions that your own functions need.
    - `paused_until` is a function of the owner. While it returns `"true"` or a future time, only status is written. A
      deletion goes ahead regardless.
    - `selector` is a label selector. Only the owners that match are served, and an owner that stops matching is torn
      down.
    - `crds` are further kinds to install, which nothing reconciles.
    - With `run_once`, an owner that has been Ready becomes `Complete`. Nothing is rendered, healed or run for it again.
    - With `sharded=False`, all the owners belong to shard 0, for code that must see them all in one process.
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
        selector: str = "",
        crds: Sequence[type[CustomResource]] = (),
        run_once: bool = False,
        sharded: bool = True,
    ) -> None:
        Selector.parse(selector)
        if not hasattr(owner, "definition"):
            raise TypeError(f"{owner!r} is not a subclass of CustomResource or ExistingResource")
        if run_once and owner.definition.existing:
            raise TypeError(f"run_once needs a kind of your own: the status of {owner.__name__} is not ours to write")
        self.owner = owner
        """The model of the kind that this controller reconciles."""
        self.name = name or owner.definition.kind.name.kind.lower()
        """The name in logs, in metrics and for `--controllers`. By default it is the kind, in lower case."""
        self._program = Program(self.name, owner, selector, adapter, list(rules), paused_until, run_once, sharded)
        self._hooks, self._crds = Hooks(owner, selector, versions=self._program.versions), crds
        for each in (adapter, *adapters):
            self._program.add_adapter(each)

    # A type checker can infer a lambda's owner only where the number of its parameters is fixed.
    @overload
    def component(
        self,
        *,
        name: str = "",
        when: Predicate[OwnerT] | None = None,
        depends_on: Iterable[Component[OwnerT] | str] = (),
        adapter: Adapter[Any, Any] | None = None,
        ready: Judge[OwnerT] | None = None,
    ) -> Callable[[Render[OwnerT]], Component[OwnerT]]: ...
    @overload
    def component(
        self,
        *,
        name: str = "",
        when: Predicate[OwnerT] | None = None,
        depends_on: Iterable[Component[OwnerT] | str] = (),
        adapter: Adapter[Any, Any] | None = None,
        ready: JudgeWithContext[OwnerT],
    ) -> Callable[[Render[OwnerT]], Component[OwnerT]]: ...
    @overload
    def component(
        self,
        *,
        name: str = "",
        when: PredicateWithContext[OwnerT],
        depends_on: Iterable[Component[OwnerT] | str] = (),
        adapter: Adapter[Any, Any] | None = None,
        ready: Judge[OwnerT] | None = None,
    ) -> Callable[[Render[OwnerT]], Component[OwnerT]]: ...
    @overload
    def component(
        self,
        *,
        name: str = "",
        when: PredicateWithContext[OwnerT],
        depends_on: Iterable[Component[OwnerT] | str] = (),
        adapter: Adapter[Any, Any] | None = None,
        ready: JudgeWithContext[OwnerT],
    ) -> Callable[[Render[OwnerT]], Component[OwnerT]]: ...
    def component(
        self,
        *,
        name: str = "",
        when: Any = None,
        depends_on: Any = (),
        adapter: Adapter[Any, Any] | None = None,
        ready: Any = None,
    ) -> Callable[[Render[OwnerT]], Component[OwnerT]]:
        """Decorate a render function, which returns the resources that an owner should have.

        The result is a `Component`, which describes the arguments. It is named after the function unless you give
        `name`.
        """

        def register(render: Render[OwnerT]) -> Component[OwnerT]:
            component = Component(
                name or render.__name__, render, when=when, depends_on=depends_on, adapter=adapter, ready=ready
            )
            self._program.add_adapter(adapter)
            self._program.components.append(component)
            return component

        return register

    def components(self, function: _Function[OwnerT, _Rest, _Returned]) -> _Function[OwnerT, _Rest, _Returned]:
        """Decorate a function that computes further components for each owner.

        The function returns a list of `Component`s, or a `ComponentSet`. If it raises, nothing is changed.
        """
        self._register("components", Function(function))
        return function

    def status(self, function: _Function[OwnerT, _Rest, _Returned]) -> _Function[OwnerT, _Rest, _Returned]:
        """Decorate a function that computes the owner's status from the live resources of its components.

        The function returns fields of your `Status` subclass, or a `Result`.
        """
        if self.owner.definition.existing:
            raise TypeError(f"the status of {self.owner.__name__} is not ours to write; record an Event instead")
        self._register("status", Function(function))
        return function

    @overload
    def task(
        self,
        key: Callable[[OwnerT], object] | None = None,
        depends_on: Iterable[Component[OwnerT] | str] = (),
        on_delete: bool = False,
        *,
        timeout: str | float | None = None,
        attempts: int | None = None,
    ) -> Callable[[_Function[OwnerT, _Rest, Any]], Component[OwnerT]]: ...
    @overload
    def task(
        self,
        key: Callable[[OwnerT, Context[OwnerT]], object],
        depends_on: Iterable[Component[OwnerT] | str] = (),
        on_delete: bool = False,
        *,
        timeout: str | float | None = None,
        attempts: int | None = None,
    ) -> Callable[[_Function[OwnerT, _Rest, Any]], Component[OwnerT]]: ...
    def task(
        self,
        key: Any = None,
        depends_on: Any = (),
        on_delete: bool = False,
        *,
        timeout: str | float | None = None,
        attempts: int | None = None,
    ) -> Callable[[Any], Component[OwnerT]]:
        """Decorate a function that has a side effect which must happen, such as a migration.

        The function is retried until it has succeeded. It may therefore run more than once, but always with the same
        `context.token`. Components and other tasks can depend on it, and read its result.

        - `key` is a function of the owner. The task runs again whenever the key changes.
        - `depends_on` lists the components and tasks that must be ready first.
        - With `on_delete`, the task runs when the owner is deleted, before its dependencies are pruned.
        - `timeout` fails an attempt that takes longer. It is in seconds, or a duration such as `"5m"`.
        - After `attempts` failures, the task gives up until its key changes.
        """
        seconds = parse_duration(timeout) if isinstance(timeout, str) else timeout
        if seconds is not None and not (isinstance(seconds, int | float) and seconds > 0):
            raise TypeError(f'timeout is {timeout!r}; give seconds above 0, or a duration such as "5m"')
        if attempts is not None and not (type(attempts) is int and attempts > 0):
            raise TypeError(f"attempts is {attempts!r}; give a whole number above 0")

        def register(function: Callable[..., Any]) -> Component[OwnerT]:
            task = Task[OwnerT](function, key, depends_on, on_delete=on_delete, timeout=seconds, attempts=attempts)
            self._program.components.append(task)
            self._program.add_adapter(TASKS)
            self._program.mistakes.pop(register, None)
            return task

        # Without the parentheses, the function is taken for a key, and `register` is never called.
        self._program.mistakes[register] = "write @controller.task() with its parentheses"
        return register

    def timer(
        self, interval: str | float
    ) -> Callable[[_Function[OwnerT, _Rest, _Returned]], _Function[OwnerT, _Rest, _Returned]]:
        """Decorate a function to call for each owner: at once, and then `interval` after each call has ended.

        The interval is seconds, or a duration such as `"5m"`. The function returns None or a `Result`.
        """
        seconds = parse_duration(interval) if isinstance(interval, str) else interval
        if not isinstance(seconds, int | float) or not seconds > 0:
            raise TypeError('a timer needs an interval above 0, as in @controller.timer("5m")')
        return lambda function: self._add_timer(function, seconds)

    def daemon(self, function: _Function[OwnerT, _Rest, _Returned]) -> _Function[OwnerT, _Rest, _Returned]:
        """Decorate a function to keep running for each owner. It is started again if it ends, or the spec changes."""
        return self._add_timer(function, None)

    def _add_timer(
        self, function: _Function[OwnerT, _Rest, _Returned], interval: float | None
    ) -> _Function[OwnerT, _Rest, _Returned]:
        name, timers = Function(function).name, self._program.timers
        id = f"{name}{sum(each.function.name == name for each in timers) or ''}".replace(" ", "")
        timers.append(Timer(id, Function(function, f"timer {len(timers)} of {self.name}"), interval))
        return function

    def reconcile(self, function: _Function[OwnerT, _Rest, _Returned]) -> _Function[OwnerT, _Rest, _Returned]:
        """Decorate the function that is called with each owner, after its components if it has any.

        It returns None or a `Result`. An exception shows in the Ready condition and is retried with backoff, except
        for `TerminalError`, which waits for a change.
        """
        self._register("reconcile", Function(function, WRITES))
        return function

    def finalize(self, function: _Function[OwnerT, _Rest, _Returned]) -> _Function[OwnerT, _Rest, _Returned]:
        """Decorate the function that must succeed before a deleted owner goes. It may be called more than once.

        It is also called when the spec is invalid. The fields that do not validate then have their raw, stored values.
        """
        self._register("finalize", Function(function, WRITES))
        return function

    def validate(self, function: _Function[OwnerT, _Rest, _Returned]) -> _Function[OwnerT, _Rest, _Returned]:
        """Decorate a validating webhook: a function that refuses a create or an edit.

        The function raises `Invalid`, or yields several. Its context is an `AdmissionContext`. The webhook also
        enforces the model's own validators.
        """
        Function(function)
        self._hooks.validators.append(function)
        return function

    def mutate(self, function: _Function[OwnerT, _Rest, _Returned]) -> _Function[OwnerT, _Rest, _Returned]:
        """Decorate a mutating webhook: a function that changes the owner in place as it is created or edited."""
        Function(function)
        self._hooks.mutators.append(function)
        return function

    def version(self, model: type[_Other], *, up: Callable[[_Other], object], down: Callable[[OwnerT], object]) -> None:
        """Serve another API version of the kind. Objects are still stored and reconciled in the controller's version.

        `up` takes an object of `model`, and returns the spec in the controller's version. `down` does the reverse.
        Neither function may be async or have side effects.
        """
        own, versions = self.owner.definition, self._hooks.versions
        if own.existing or not issubclass(model, CustomResource):
            raise TypeError("only a CustomResource can have further versions")
        kind, taken = model.definition.kind, [own.kind, *(each.model.definition.kind for each in versions)]
        if kind.name._replace(version=own.kind.name.version) != own.kind.name or kind.name in (k.name for k in taken):
            needs = f'group="{own.kind.name.group}", kind="{own.kind.name.kind}" and a version of its own'
            raise TypeError(f"{model.__name__} is {kind.name}; give it {needs}")
        if any(map(inspect.iscoroutinefunction, (up, down))):
            raise TypeError("up and down cannot be async: the API server waits for them on every read")
        versions.append(Version(model, up, down))

    def watches(self, kind: str, *, selector: str = "") -> Callable[[ToOwners], ToOwners]:
        """Decorate a function that says which owners to reconcile when an object of `kind` changes.

        The function gets the object, and returns the `(namespace, name)` of each owner. It must be quick.
        """

        def register(to_owners: ToOwners) -> ToOwners:
            Selector.parse(selector)
            self._program.watches.append(ExtraWatch(KindName.parse(kind), selector, to_owners))
            return to_owners

        return register

    def rules(self) -> list[Rule]:
        """Return all the RBAC permissions that this controller needs."""
        kind = self.owner.definition.kind
        return [
            Rule(kind.name.group, kind.plural, (*READ, "patch")),
            *([Rule(kind.name.group, kind.plural, ("create",))] if self._hooks.needs_dry_runs else []),
            *([] if self.owner.definition.existing else [Rule(kind.name.group, f"{kind.plural}/status", ("patch",))]),
            # Some clusters require this of whoever sets blockOwnerDeletion.
            Rule(kind.name.group, f"{kind.plural}/finalizers", ("update",)),
            Rule("", "events", ("create", "patch")),
            *([witness.RULE] if self._program.has_resources else []),
            *(Rule.for_kind(str(watch.kind)) for watch in self._program.watches),
            *self._program.stated_rules,
        ]

    def _register(self, role: str, function: Function) -> None:
        if self._program.functions.setdefault(role, function) is not function:
            raise ValueError(f"controller {self.name} already has a {role} function")


# These are for the engine. As members they would be part of the public API.


def program_of(controller: Controller[Any]) -> Program:
    return controller._program


def hooks_of(controller: Controller[Any]) -> Hooks:
    return controller._hooks


def crds_of(controller: Controller[Any]) -> Sequence[type[CustomResource]]:
    return controller._crds
