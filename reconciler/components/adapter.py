"""The contract between the engine and one family of resources."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import KW_ONLY, dataclass
from datetime import datetime
from typing import Any, Generic, TypeVar, cast

from pydantic_core import to_jsonable_python

from reconciler.api.plan import Intent, Observation, Outcome, Plan, Refused, Resource, Step
from reconciler.api.rbac import Rule
from reconciler.kube.cache.reader import Reader
from reconciler.kube.client import Client
from reconciler.kube.kinds import Object, ObjectKey
from reconciler.runtime.owner import Owner
from reconciler.runtime.passes import Runtime
from reconciler.runtime.redaction import Redactor

DesiredT = TypeVar("DesiredT")
ObservedT = TypeVar("ObservedT", bound=Observation)


@dataclass(slots=True)
class Scope:
    """One adapter's view of one owner."""

    owner: Owner
    kinds: frozenset[str]
    """The adapter's journal entries: where to look."""
    intents: Sequence[Intent]
    fresh: bool
    """An empty answer will be acted on, so it must not come from a cache."""
    reader: Reader
    """Cached reads from Kubernetes. A change to anything that was read wakes the owner."""
    hints: dict[Any, Any]
    """Kept between this owner's passes, and lost on restart: it may save work, but never decide an outcome."""
    scratch: dict[Any, Any]
    """Like `hints`, but dropped when the pass ends, so it can hold what is too large to keep for every owner."""
    redactor: Redactor
    notes: frozenset[str] = frozenset()
    """What the journal has of `Plan.notes`."""
    origin: str = ""
    """The UID under which the journal was begun, unless that is unknown.

    An owner that is restored from a backup keeps it. A new owner of the same name has its own.
    """
    orphaning: bool = False
    """The owner is being deleted with `--cascade=orphan`, so its resources are to stay."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Effect:
    """What a step would do to its target, as JSON for `plan` to compare. None stands for "does not exist"."""

    before: Object | None = None
    after: Object | None = None
    note: str = ""


@dataclass(frozen=True, slots=True, kw_only=True)
class Description:
    """A live resource, as `status` shows it."""

    summary: str = ""
    waiting: str = ""
    """Why it is not ready."""
    within: Resource | None = None
    """The resource to show it under."""


@dataclass(frozen=True, slots=True)
class Leftover:
    """A Kubernetes object that an owner has released, or that would be left if its owner were gone."""

    owner: str
    """The owner's identity."""
    resource: Resource
    """Its data has the object's metadata."""
    _: KW_ONLY
    released: bool
    rank: int = 0
    """Those of a lower rank may need it, so it is purged after them."""


class Adapter(ABC, Generic[DesiredT, ObservedT]):
    """Observes, plans and executes for one family of resources. One instance serves all owners at once.

    The engine calls `observe`, the render functions, `resolve`, `plan` and `execute`, in that order, and starts again
    until no step is left to try. It owns the journal, order, withholding of prunes, the finalizer and status.
    """

    name: str
    """The adapter's key in journals. Never change it."""
    steps_at_once = 1
    """How many of one owner's steps `execute` may be given at a time."""

    @abstractmethod
    async def observe(self, scope: Scope) -> ObservedT:
        """Find what carries this owner's mark. Raise, or fill `unknown`, rather than return less than there is."""

    async def resolve(self, scope: Scope, component: str, rendered: Any, observed: ObservedT) -> DesiredT:
        """Check one component's render, and look up what `plan` needs to know about it. Raising fails the render."""
        return cast(DesiredT, rendered)

    @abstractmethod
    def plan(
        self, desired: Mapping[str, DesiredT], observed: ObservedT, intents: Sequence[Intent], now: datetime
    ) -> Plan:
        """Decide, with no I/O. `desired` has each enabled component, and is empty during teardown."""

    @abstractmethod
    async def execute(self, scope: Scope, step: Step, token: str) -> Outcome:
        """Carry out one step, with one send. `token` is the idempotency token, if the step has an intent."""

    async def watch(self, wake: Callable[[ObjectKey], None]) -> None:
        """Call `wake` for an owner whose resources have changed. If this raises, it is started again."""

    def connect(self, runtime: Runtime) -> AbstractAsyncContextManager[object]:
        """Held open for as long as any other method may be called."""
        return nullcontext()

    def rules(self) -> Sequence[Rule]:
        """The Kubernetes permissions that the adapter needs."""
        return ()

    async def check_access(self, scope: Scope, entry: str) -> None:
        """Raise if `observe` could not look at this new journal entry. One that it cannot would never be dropped."""

    def needs_finalizer(self, entry: str) -> bool:
        """Whether resources under this journal entry would outlive their owner."""
        return True

    def combine(self, other: "Adapter[Any, Any]") -> "Adapter[DesiredT, ObservedT]":
        """One adapter to stand for two of the same name, which would otherwise prune each other's resources."""
        raise ValueError(f"two different adapters are named {self.name!r}; share one instance between the components")

    # The rest serves `plan`, `render`, `status`, `adopt` and `kept`. None of it may write.

    async def rehearse(self, scope: Scope, step: Step) -> Effect | Refused:
        """What `execute` would change, or how it would be refused."""
        return Effect()

    def foresee(self, desired: Mapping[str, DesiredT], observed: ObservedT, plan: Plan) -> Sequence[Step]:
        """The steps that later rounds are expected to add, once those of `plan` are done. They are only shown."""
        return ()

    def adoptions(self, desired: Mapping[str, DesiredT], observed: ObservedT) -> Sequence[Step]:
        """For `adopt`: the Kubernetes objects that are wanted and exist, but are not this owner's.

        A target's `data` is the merge patch that lets the owner take it. A `reason` says who else has a claim to it.
        A step is `irreversible` if taking the object would overwrite a secret.
        """
        return ()

    async def leftovers(self, client: Client, namespace: str) -> tuple[Sequence[Leftover], Sequence[str]]:
        """For `kept`: those in the namespace or in none, and the kinds that could not be listed."""
        return (), ()

    async def obstacle(self, client: Client, leftover: Leftover) -> str:
        """For `kept --purge`: why the object must not be deleted now."""
        return ""

    def describe(self, desired: Mapping[str, DesiredT], observed: ObservedT) -> Mapping[Resource, Description]:
        """The state of the observed resources. One that is left out counts as ready."""
        return {}

    def documents(self, rendered: Any) -> Sequence[Object]:
        """One component's render as JSON documents, with no I/O. Raising fails the render."""
        value = to_jsonable_python(rendered)
        items = value if isinstance(value, list) else [value]
        return [item if isinstance(item, dict) else {"value": item} for item in items]
