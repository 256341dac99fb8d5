"""The contract between the engine and one family of resources."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from datetime import datetime
from typing import TYPE_CHECKING, Any, cast

from reconciler.api.plan import Intent, Outcome, Plan, Resource, Step
from reconciler.api.rbac import Rule
from reconciler.api.result import Result
from reconciler.kube.cache.reader import Reader
from reconciler.kube.kinds import Kind, Object, ObjectKey
from reconciler.kube.redaction import Redactor
from reconciler.loop.completion import spec_name
from reconciler.loop.owner import Owner
from reconciler.loop.previews import DesiredT, ObservedT, Previews
from reconciler.runtime.clock import Clock
from reconciler.runtime.runtime import Runtime

if TYPE_CHECKING:
    from reconciler.loop.reconcile import Reconcile


class Scope:
    """What an adapter knows about the reconcile that is under way."""

    def __init__(self, reconcile: "Reconcile", adapter: str, fresh: bool, kinds: frozenset[str] | None) -> None:
        self._reconcile, record = reconcile, reconcile.journal[adapter]
        self.owner: Owner = reconcile.owner
        """The object that is being reconciled."""
        self.kinds = frozenset(record.kinds) if kinds is None else kinds
        """The adapter's entries in the owner's journal. They say where to look for resources."""
        self.intents: Sequence[Intent] = record.intents
        """The creates that may have happened, and whose resources have not been observed yet."""
        self.notes = frozenset(record.notes)
        """The notes that earlier plans have stored in the journal. Read them with `Note.read`."""
        self.seals = frozenset(record.seals)
        """The digests that earlier plans have stored with `Plan.seals`."""
        self.preview = reconcile.loop.runtime.preview
        """Whether this is for a command that only reads, such as `plan`."""
        self.origin = reconcile.journal.origin
        """The owner's UID when its journal was begun, if that is known. It stays the same through a restore."""
        self.once = spec_name(reconcile.owner) if reconcile.loop.program.run_once else ""
        """With `run_once`, a name for the owner's present spec. What has succeeded for that spec must not run again."""
        self.fresh = fresh
        """If true, the engine will act on an empty answer, so `observe` must not answer from a cache."""
        self.orphaning = reconcile.memory.is_orphaning
        """The owner is being deleted with `--cascade=orphan`, so its resources are to stay."""
        self.reader: Reader = reconcile.reader
        """Cached reads from Kubernetes. A change to anything that was read wakes the owner."""
        self.hints = reconcile.memory.hints.setdefault(adapter, {})
        """A dict that lasts between this owner's reconciles, until a restart. Use it only to save work."""
        self.scratch = reconcile.scratch.setdefault(adapter, {})
        """A dict that lasts only for this reconcile, for what is too large to keep in `hints` for every owner."""
        self.redactor: Redactor = reconcile.redactor
        """`redactor.conceal(value)` masks a secret in status, Events, logs and plans."""
        self.clock: Clock = reconcile.clock
        """The engine's clock."""

    @property
    def last_resources(self) -> Sequence[Resource]:
        """The resources that status last listed. They suggest where to look, but do not prove that anything exists."""
        return self._reconcile.last_resources

    @property
    def last_result(self) -> Result:
        """The conditions, and the status fields of the kind's own, as they were last reported."""
        return self._reconcile.last_result

    @property
    def anchor(self) -> Object | None:
        """A second owner reference, or None. An object that has it survives a foreground deletion of the owner."""
        return self._reconcile.anchor.reference

    def outlasts(self, component: str) -> bool:
        """Whether this component must be deleted later than others, so that its objects need the `anchor`."""
        return self._reconcile.outlasts(component)

    def needs_in_teardown(self, component: str) -> None:
        """Call this from `observe` if the adapter has steps to take before the component is deleted. It then
        `outlasts`.
        """
        self._reconcile.depended_on.add(component)

    async def confirm(self) -> None:
        """Check the owner against the server. If it has changed, this raises, and the reconcile starts again."""
        await self._reconcile.owner.confirm()

    async def annotate(self, annotations: Mapping[str, str | None]) -> None:
        """Set or remove annotations of the owner, provided that it has not changed."""
        owner = self._reconcile.owner
        await owner.update(finalizer=owner.has_finalizer, annotations=annotations)


def reconcile_of(scope: Scope) -> "Reconcile":
    """For the engine's own adapter. As a member it would be part of the public API."""
    return scope._reconcile


class Adapter(Previews[DesiredT, ObservedT], ABC):
    """The base class for code that manages one family of resources. One instance serves all owners at once.

    The engine calls `observe`, the render functions, `resolve`, `plan` and `execute`, in that order. It starts again
    until no step is left to try. The engine itself takes care of the journal, the order of components, the finalizer
    and status, and it withholds prunes when it is unsure.
    """

    name: str
    """The adapter's key in journals. Never change it."""
    steps_at_once = 1
    """How many of one owner's steps `execute` may be given at a time."""

    @abstractmethod
    async def observe(self, scope: Scope) -> ObservedT:
        """Find the resources that are labelled or tagged as this owner's.

        Never return less than there is. If a lookup fails, raise, or name its entry in `Observation.unknown`.
        """

    @abstractmethod
    def plan(
        self, desired: Mapping[str, DesiredT], observed: ObservedT, intents: Sequence[Intent], now: datetime
    ) -> Plan:
        """Decide which steps to take, with no I/O and no change to the arguments.

        `desired` has the result of `resolve` for each component. It is empty when the owner is being deleted.
        """

    @abstractmethod
    async def execute(self, scope: Scope, step: Step, token: str) -> Outcome:
        """Carry out one step, with one request. `token` is the idempotency token, if the step has an intent."""

    # The rest is optional.

    async def resolve(self, scope: Scope, component: str, rendered: Any, observed: ObservedT) -> DesiredT:
        """Check one component's render, and look up what `plan` needs to know about it. Raising fails the render."""
        return cast(DesiredT, rendered)

    async def watch(self, wake: Callable[[ObjectKey], None]) -> None:
        """Call `wake` for an owner whose resources have changed. If this raises, it is started again."""

    def connect(self, runtime: Runtime) -> AbstractAsyncContextManager[object]:
        """Open what the adapter needs, as an async context manager. It stays open while any other method may
        be called.
        """
        return nullcontext()

    def rules(self) -> Sequence[Rule]:
        """The Kubernetes permissions that the adapter needs."""
        return ()

    async def check_access(self, scope: Scope, entry: str) -> None:
        """Raise if `observe` would not be able to read under this new journal entry, which could then never
        be dropped.
        """

    async def find_entries(self, runtime: Runtime, owner_kind: Kind) -> Mapping[str, Iterable[str]]:
        """The journal entries that have resources, by `Scope.origin`. A process asks once, when it starts to lead.

        This is only for owners of someone else's kind, whose journal has one copy, which `kubectl replace` wipes.
        """
        return {}

    def needs_finalizer(self, entry: str) -> bool:
        """Whether resources under this journal entry would outlive their owner."""
        return True

    def combine(self, other: "Adapter[Any, Any]") -> "Adapter[DesiredT, ObservedT]":
        """Return one adapter that stands for two of the same name, which would otherwise prune each other's
        resources.
        """
        raise ValueError(f"two different adapters are named {self.name!r}; share one instance between the components")
