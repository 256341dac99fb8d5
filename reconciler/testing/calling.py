"""Unit tests of functions that have side effects, with no cluster."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any, NamedTuple, cast

from reconciler.api.conditions import READY
from reconciler.api.errors import ReconcileError, TerminalError
from reconciler.api.plan import Observation
from reconciler.api.resource import OwnerModel
from reconciler.api.result import Result, checked
from reconciler.api.settings import Settings
from reconciler.kube.cache.cache import Cache
from reconciler.kube.kinds import KindName, Object
from reconciler.loop.context import ReconcileContext, TaskContext, View
from reconciler.loop.loop import Loop
from reconciler.loop.memory import Memory
from reconciler.loop.program import PROGRAMS, Program
from reconciler.loop.reconcile import Reconcile
from reconciler.loop.successes import Sieve
from reconciler.loop.tasks import Task
from reconciler.preview.offline import FileReader, as_stored
from reconciler.runtime.boundary import Function
from reconciler.runtime.metrics import Metrics
from reconciler.runtime.runtime import Runtime
from reconciler.runtime.store import Store
from reconciler.testing.memory_client import MemoryClient
from reconciler.testing.rendering import render_among, run_apart, stored_owner


class Event(NamedTuple):
    """An Event that the function recorded with `context.event`."""

    reason: str
    """The Event's reason, as one CamelCase word."""
    message: str
    """The Event's text."""
    warning: bool = False
    """Whether the type is Warning, and not Normal."""


class _Answer(NamedTuple):
    result: Any
    """What the function returned."""
    events: list[Event]
    """The Events that the function recorded."""


class Called(_Answer):
    """What `call` returns. It unpacks as `result, events`."""

    objects: list[Object]
    """The `existing` objects after the function's writes through `context.client`."""


def call(
    function: Callable[..., Any],
    owner: OwnerModel | Object,
    existing: Iterable[Object] = (),
    *,
    results: Mapping[str, Any] | None = None,
    previous_key: Any = None,
) -> Called:
    """Call a `reconcile` or `finalize` function, a task or a timer, once. `owner` is a model or a manifest.

    The context and its client find the `existing` objects. `results` are what tasks have returned, by their names.
    Whatever the function raises is raised, and so is an error if the operator could not store its result.
    """
    return run_apart(_call(_registration(function, owner), owner, list(existing), results or {}, previous_key))


class _Registration(NamedTuple):
    program: Program
    role: str
    function: Function
    task: Task[Any] | None = None


@dataclass
class _Recorder:
    events: list[Event] = field(default_factory=list)

    async def record(self, subject: Object, reason: str, message: str, type: str) -> None:
        self.events.append(Event(reason, message, type == "Warning"))


async def _call(
    registered: _Registration,
    owner: OwnerModel | Object,
    existing: list[Object],
    results: Mapping[str, Any],
    previous_key: Any,
) -> Called:
    program, role, function, task = registered
    obj, objects = stored_owner(program.check(), owner, results), dict(as_stored([program], existing, "default"))
    view, recorder = View(), _Recorder()
    if role in ("reconcile", "task"):
        _, live = await render_among(program, obj, objects)
        view = View({"": Observation([each for each in live if each.component])}, component=task)
    if is_teardown := role == "finalize" or bool(task and task.on_delete):
        obj = obj | {"metadata": {"deletionTimestamp": "2000-01-01T00:00:00Z"} | obj["metadata"]}

    cache = cast(Cache, SimpleNamespace(client=MemoryClient(objects)))
    loop = Loop(program, "", program.kind, Runtime(Settings(), cache, Metrics(), lambda: None), cast(Store, recorder))
    reconcile = Reconcile.of(loop, Memory(obj["metadata"]["uid"], FileReader(objects)), obj)
    # The function may write to its owner, too.
    place = program.kind.name.unversioned, reconcile.owner.key
    objects[place] = obj
    if is_teardown:
        reconcile.read_leniently()
    else:
        reconcile.read_spec()
    assert reconcile.model

    context = TaskContext[Any](reconcile, view) if task else ReconcileContext[Any](reconcile, view)
    if task and isinstance(context, TaskContext):
        # As in a cluster, the token follows the owner, the task and its key.
        key = (await reconcile.call(task.render, reconcile.model, context)).key
        context.token = hashlib.sha256(f"{reconcile.owner.identity} {task.name} {key}".encode()).hexdigest()[:32]
        context.previous_key = previous_key
    returned = await reconcile.call(function, reconcile.model, context)
    if task and not isinstance(returned, Result):
        if fault := Sieve(reconcile.model, reconcile.redactor).result(returned).fault:
            raise TerminalError(f"the result of {task.name} would not be stored: {fault}")
    elif READY in checked(returned, program.model).conditions and task:
        raise TerminalError("a task cannot set Ready")

    called = Called(returned, recorder.events)
    called.objects = [each for each in objects.values() if each is not obj]
    return called


def _registration(function: Callable[..., Any], owner: OwnerModel | Object) -> _Registration:
    name = getattr(function, "__name__", None) or getattr(function, "name", repr(function))
    registered = (each for program in [*PROGRAMS] for each in _registered(program))
    if not (found := [each for each in registered if function in (each.task, each.function.function)]):
        raise ReconcileError(
            f"{name} is no controller's reconcile or finalize function, task or timer; for components, use `render`"
        )
    if not (fitting := [each for each in found if _is_for(each.program, owner)]):
        raise ReconcileError(f"{name} is for a {found[0].program.kind.name.kind}, and this owner is of another kind")
    if fitting[0].role == "daemon":
        raise ReconcileError(f"{name} is a daemon, which does not return; test what it calls")
    return fitting[0]


def _registered(program: Program) -> Iterator[_Registration]:
    for role in ("reconcile", "finalize"):
        if role in program.functions:
            yield _Registration(program, role, program.functions[role])
    for timer in program.timers:
        yield _Registration(program, "timer" if timer.interval else "daemon", timer.function)
    yield from (_Registration(program, "task", e.effect, e) for e in program.components if isinstance(e, Task))


def _is_for(program: Program, owner: OwnerModel | Object) -> bool:
    own = program.kind.name
    if isinstance(owner, OwnerModel):
        return owner.definition.kind.name.unversioned == own.unversioned
    given = KindName.parse(f"{owner.get('apiVersion', own.api_version)}/{owner.get('kind', own.kind)}")
    return given.unversioned == own.unversioned
