"""What an author's function is handed besides its owner."""

import copy
import threading
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Generic, NamedTuple

from typing_extensions import TypeVar

from reconciler.api.conditions import Verdict
from reconciler.api.errors import ReconcileError, Waiting
from reconciler.api.plan import Observation, Resource
from reconciler.api.resource import OwnerModel
from reconciler.kube.client import Client
from reconciler.kube.kinds import Kind, KindName, Object, ObjectKey, check_namespace
from reconciler.kube.selectors import Selector
from reconciler.loop import successes
from reconciler.loop.journal import Journal
from reconciler.loop.loop import Access

if TYPE_CHECKING:
    from kubernetes_asyncio.client import ApiClient

    from reconciler.loop.component import Component

OwnerT = TypeVar("OwnerT", bound=OwnerModel, default=Any)
ANYTHING = "*"

# Inside `Context`, Python 3.14 takes `list` in an annotation for the method.
_Objects = list[Any]


class View(NamedTuple):
    """What a context shows of the owner's resources."""

    observed: Mapping[str, Observation] | None = None
    """By adapter. None where nothing has been looked up."""
    adapter_of: Mapping[str, str] = {}
    """By component."""
    component: "Component | None" = None
    """The one whose function this is. With none, any component may be read."""
    verdict: Verdict | None = None
    reads: set[str] | None = None
    """Is given the name of each component and object that is read, or `ANYTHING`."""
    paused: bool = False
    observe: Callable[[], Awaitable[Mapping[str, Observation]]] | None = None


class Context(Generic[OwnerT]):
    """The read-only view of the cluster that render, `when`, `ready`, `components` and status functions get.

    Resources come in their adapter's form. For `Manifests`, they are the live objects as dicts. Reading them raises if
    the adapter could not see everything, so you can rely on a missing resource really being absent.
    """

    def __init__(self, access: Access, view: View) -> None:
        self._access, self._view = access, view

    @property
    def preview(self) -> bool:
        """Whether this is for a command that only reads, such as `plan`, and not for the operator."""
        return self._access.loop.runtime.preview

    @property
    def paused(self) -> bool:
        """Whether the owner is paused, so that no step will run."""
        return self._view.paused

    @property
    def verdict(self) -> Verdict:
        """The adapter's judgement of readiness: of this component in a `ready` function, and of all in a status one."""
        if self._view.verdict is None:
            raise ReconcileError("only a ready function or a status function has a verdict to read")
        return self._view.verdict

    def conceal(self, value: str) -> None:
        """Mask `value` in status, Events, logs and plans.

        Use this for a secret that you derive from another. The values of Secrets are already masked.
        """
        self._access.redactor.conceal(str(value))

    async def get(self, kind: str, name: str, namespace: str | None = None, *, status: bool = True) -> Object | None:
        """Read any object, as in `await context.get("v1/Secret", "login")`. A later change to it starts a reconcile.

        The namespace defaults to the owner's. None means that the object, or its whole kind, does not exist. With
        `status=False` its status is left out, and a change to that alone starts no reconcile.
        """
        self._has_read(name)
        if not (served := await self._served(kind)):
            return None
        key = served.key(self._access.owner.key.namespace if namespace is None else namespace, name)
        if obj := await self._access.reader.get(served, key, status=status):
            self._access.redactor.notice(obj)
            if not status:
                obj.pop("status", None)
        return obj

    def ignore_annotations(self, obj: Object, names: Iterable[str]) -> None:
        """For an object that `get` gave with `status=False`: a change to these alone need not start a reconcile.

        This holds until the object is read again.
        """
        key = ObjectKey(obj["metadata"].get("namespace", ""), obj["metadata"]["name"])
        self._access.reader.ignore_annotations(KindName.of(obj), key, frozenset(names))

    async def list(self, kind: str, namespace: str | None = None, selector: str = "") -> _Objects:
        """The objects whose labels match, sorted by namespace and name. A later change to them starts a reconcile.

        The namespace defaults to the owner's, and `"*"` is all. A kind that is not served has none.
        """
        self._has_read(ANYTHING)
        namespace = self._access.owner.key.namespace if namespace is None else namespace
        try:
            Selector.parse(selector)
            check_namespace("default" if namespace in ("", "*") else namespace)
        except ValueError as error:
            raise ReconcileError(f"cannot list {kind}: {error}") from None
        if not (served := await self._served(kind)):
            return []
        within = namespace if served.namespaced and namespace != "*" else ""
        objects = [*await self._access.reader.matching(served, within, selector)]
        for obj in objects:
            self._access.redactor.notice(obj)
        return objects

    async def capabilities(self) -> tuple[str, Sequence[str]]:
        """Return the Kubernetes version and the served APIs, as a Helm chart sees them. Empty with no cluster."""
        return await self._access.reader.kubernetes_version(), await self._access.reader.served_apis()

    @property
    def observations(self) -> Sequence[Observation]:
        """All that each adapter has seen, for code that belongs to an adapter. These are not copies: only read them."""
        self._has_read(ANYTHING)
        self._beside(self._own)
        return [*(self._view.observed or {}).values()]

    @property
    def resources(self) -> _Objects:
        """This component's live resources."""
        return self._of(self._own)

    @property
    def inventory(self) -> Sequence[Resource]:
        """The live resources of every component, with their kinds and names. These are not copies: only read them."""
        self._has_read(ANYTHING)
        return self._beside(None)

    def resource(self, kind: str, name: str, namespace: str | None = None) -> Any:
        """Return one live resource of any component, as in `context.resource("Secret", "login")`, or None."""
        self._has_read(name)
        own, (api_version, _, kind) = self._own, kind.rpartition("/")
        matches = [
            r for r in self._by_name.get((kind, name), ()) if namespace is None or r.namespace in ("", namespace)
        ]
        matches.sort(key=lambda r: (bool(api_version) and r.api_version != api_version, r.component != own))
        return self._copy(matches[0]) if matches else None

    def observed(self, dependency: "Component[OwnerT] | str") -> _Objects:
        """Return the live resources of a dependency. A status function may ask for those of any component."""
        name, own = dependency if isinstance(dependency, str) else dependency.name, self._view.component
        if own and name not in own.depends_on:
            raise ReconcileError(f"{own.name} reads {name}, so add {name} to its depends_on")
        return self._of(name)

    def result(self, task: "Component[OwnerT] | str") -> Any:
        """Return what a task returned at its last success, as JSON. A component or task must list it in `depends_on`.

        A dependent waits here until the task's first success. Until then, a teardown, the task itself and other
        functions get None.
        """
        name, own, owner = task if isinstance(task, str) else task.name, self._view.component, self._access.owner
        if name not in self._access.loop.program.task_names:
            raise ReconcileError(f"{name} is not a task of this controller, so it has no result")
        if own and name not in (own.name, *own.depends_on):
            raise ReconcileError(f"{own.name} reads the result of {name}, so add {name} to its depends_on")
        self._has_read(name)
        found = successes.among(self._view.observed)
        found = found or successes.Successes(last=successes.read(Journal.of(owner)))
        if last := found.last.get(name):
            return last.result
        if own and name != own.name and name not in found.done and not owner.deleting:
            raise Waiting(f"waiting for the result of {name}")
        return None

    async def observe(self) -> "Context[OwnerT]":
        """Return a context that has the live resources, for a `components` function that depends on what exists."""
        if not self._view.observe:
            return self
        return Context(self._access, self._view._replace(observed=await self._view.observe(), observe=None))

    @property
    def _own(self) -> str | None:
        return self._view.component.name if self._view.component else None

    @cached_property
    def _by_name(self) -> Mapping[tuple[str, str], Sequence[Resource]]:
        """By kind and name, for a function that looks up each of many resources."""
        found: dict[tuple[str, str], _Objects] = {}
        for each in self._beside(self._own):
            found.setdefault((each.kind, each.name), []).append(each)
        return found

    def _of(self, component: str | None) -> _Objects:
        self._has_read(component or ANYTHING)
        return [self._copy(each) for each in self._beside(component) if component in (None, each.component)]

    def _beside(self, component: str | None) -> Sequence[Resource]:
        """What the component's adapter has. In a teardown that is not known, and any adapter may have it."""
        if (observed := self._view.observed) is None:
            remedy = "call `await context.observe()` first" if self._view.observe else "use `await context.get(...)`"
            raise ReconcileError(f"the owner's resources have not been looked up for this function; {remedy}")
        adapter = self._view.adapter_of.get(component or "")
        observations = [each for name, each in observed.items() if name == adapter or not adapter]
        for message in (message for each in observations for message in each.unknown.values()):
            raise ReconcileError(message)
        return [resource for each in observations for resource in each.resources]

    def _copy(self, resource: Resource) -> Any:
        if isinstance(resource.data, dict):
            self._access.redactor.notice(resource.data)
        return copy.deepcopy(resource.data)

    def _has_read(self, name: str) -> None:
        if self._view.reads is not None:
            self._view.reads.add(name)

    async def _served(self, kind: str) -> Kind | None:
        reader, wanted = self._access.reader, KindName.parse(kind)
        served = await reader.kind(wanted)
        if served is None and (other := await reader.kind(wanted._replace(version=""))):
            raise ReconcileError(f"this cluster does not serve {kind}; read it as {other.name}")
        return served


class ReconcileContext(Context[OwnerT]):
    """The context of functions that may write: `reconcile`, `finalize`, timers and daemons."""

    def __init__(self, access: Access, view: View) -> None:
        super().__init__(access, view)
        self.cancelled = threading.Event()
        """Set when the function is to end. A plain function runs in a thread, and must check this itself."""

    @property
    def client(self) -> Client:
        """A `Client` for uncached reads and for writes, with the operator's credentials."""
        return self._access.loop.runtime.client

    @cached_property
    def api(self) -> "ApiClient":
        """kubernetes-asyncio's client, as in `CoreV1Api(context.api)`. Exec works too. It needs no closing."""
        return self.client.connection.api_client(self._access.loop.runtime.check_leadership)

    async def event(self, reason: str, message: str, *, warning: bool = False) -> None:
        """Record a Kubernetes Event on the owner."""
        await self._access.event(reason, message, warning=warning)


class TaskContext(ReconcileContext[OwnerT]):
    """The context of a task. The resources of its dependencies are as they were when this attempt began."""

    token: str
    """An idempotency token of 32 hex digits. It is the same for every attempt at this task and key, across kills."""
    previous_key: Any = None
    """The key of its last success, as JSON, with `"***"` in place of each secret. None if none is known."""


def view_of(context: Context) -> View:
    """For the engine. As a member it would be part of the public API."""
    return context._view
