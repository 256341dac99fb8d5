"""The plain loop: a reconcile function, a finalizer, extra watches, and a status that is written once per pass."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

import anyio
import msgspec
import structlog
from pydantic import ValidationError
from pydantic_core import to_jsonable_python

from reconciler.kube import subscribers
from reconciler.kube.kinds import KindName, Object, ObjectKey
from reconciler.kube.nesting import CUT
from reconciler.kube.selectors import Selector
from reconciler.runtime.callback import Callback
from reconciler.runtime.conditions import DELETING, INVALID_SPEC, READY, RECONCILIATION_ERROR, Verdict
from reconciler.runtime.context import ReconcileContext
from reconciler.runtime.owner import FINALIZER, OwnerChanged, ServedElsewhere
from reconciler.runtime.passes import Pass, Runtime, TerminalError, describe_invalid
from reconciler.runtime.rbac import READ, Rule
from reconciler.runtime.resource import CustomResource, Status, leniently

OwnerT = TypeVar("OwnerT", bound=CustomResource)
Function = TypeVar("Function", bound=Callable[..., Any])
ToOwners = Callable[[Object], Iterable[tuple[str, str]]]

log = structlog.get_logger()


@dataclass(frozen=True, kw_only=True)
class Result:
    """What a `reconcile` or `finalize` function may return. Returning None is the same as `Result()`."""

    requeue_after: float | None = None
    """Seconds until the next pass, if no event comes first. From `finalize`, it also means "not finished"."""
    status: Mapping[str, Any] = field(default_factory=dict)
    """Values for fields of your `Status` subclass. None clears a field; one that is left out keeps its value."""
    conditions: Mapping[str, Verdict | None] = field(default_factory=dict)
    """Conditions to set, by type. None removes one."""


@dataclass(frozen=True)
class ExtraWatch:
    kind: KindName
    selector: str
    to_owners: ToOwners


class PlainController(Generic[OwnerT]):
    def __init__(self, owner: type[OwnerT], *, name: str = "", rules: Sequence[Rule] = ()) -> None:
        if not hasattr(owner, "definition"):
            raise TypeError(f"{owner!r} is not a subclass of CustomResource")
        self.owner = owner
        self.name = name or owner.definition.kind.name.kind.lower()
        self.extra_watches: list[ExtraWatch] = []
        self._rules = list(rules)
        self._reconcile: Callback | None = None
        self._finalize: Callback | None = None

    def reconcile(self, function: Function) -> Function:
        """Decorate the function that is called with each owner, after its components if it has any.

        It returns None or a `Result`. An exception shows in the Ready condition and is retried with backoff, except
        for `TerminalError`, which waits for a change.
        """
        if self._reconcile:
            raise ValueError(f"controller {self.name} already has a reconcile function")
        self._reconcile = Callback(function, writes=True)
        return function

    def finalize(self, function: Function) -> Function:
        """Decorate the function that must succeed before an owner may go. It can be called more than once.

        It is called for an invalid spec too. The fields that do not validate are then as they are stored.
        """
        if self._finalize:
            raise ValueError(f"controller {self.name} already has a finalize function")
        self._finalize = Callback(function, writes=True)
        return function

    def watches(self, kind: str, *, selector: str = "") -> Callable[[ToOwners], ToOwners]:
        """Decorate a quick function from an object of `kind` to the `(namespace, name)` of each owner it concerns."""

        def register(to_owners: ToOwners) -> ToOwners:
            Selector.parse(selector)
            self.extra_watches.append(ExtraWatch(KindName.parse(kind), selector, to_owners))
            return to_owners

        return register

    def rules(self) -> list[Rule]:
        """The permissions that this controller needs."""
        kind = self.owner.definition.kind
        return [
            Rule(kind.name.group, kind.plural, (*READ, "patch")),
            Rule(kind.name.group, f"{kind.plural}/status", ("patch",)),
            # Some clusters require this of whoever sets blockOwnerDeletion.
            Rule(kind.name.group, f"{kind.plural}/finalizers", ("update",)),
            Rule("", "events", ("create", "patch")),
            *(Rule.for_kind(str(watch.kind)) for watch in self.extra_watches),
            *self._rules,
        ]

    def _check(self) -> None:
        """Raise ValueError if the controller's definition cannot work."""

    def _connected(self, runtime: Runtime) -> AbstractAsyncContextManager[object]:
        """Held open for a whole term, standing by included."""
        return nullcontext()

    async def _watch(self, wake: Callable[[ObjectKey], None]) -> None:
        """Run while this process leads."""

    async def _stand_by(self, current: Pass) -> None:
        """Start the caches that a pass would read. Nothing may be written."""

    async def _claim(self, current: Pass) -> None:
        """Raise `ServedElsewhere` unless this process is the one that writes for the owner."""

    async def _run_pass(self, current: Pass) -> None:
        """Raises only `OwnerChanged`, or a failure to write status."""
        timeout = current.runtime.settings.pass_timeout
        with anyio.move_on_after(timeout) as deadline:
            try:
                await self._claim(current)
                if not current.owner.deleting:
                    await self._converge(current, self._parse(current))
                elif await self._tear_down(current):
                    await current.owner.update(finalizer=False)
                    return
            except OwnerChanged:
                raise
            except ServedElsewhere as refusal:
                if current.hints.get(ServedElsewhere) != str(refusal):
                    current.hints[ServedElsewhere] = str(refusal)
                    log.warning("served elsewhere", reason=str(refusal))
                    await current.owner.event("ServedElsewhere", str(refusal), "Warning")
                return
            except Exception as error:
                reason = INVALID_SPEC if isinstance(error, _InvalidSpec) else RECONCILIATION_ERROR
                current.conditions[READY] = Verdict(False, reason, current.explain(error))
        if deadline.cancelled_caught:
            current.failed = True
            current.conditions[READY] = Verdict(False, RECONCILIATION_ERROR, f"the pass took over {timeout:g}s")
        await current.report()

    async def _converge(self, current: Pass, owner: OwnerT) -> None:
        if self._finalize:
            await current.owner.update(finalizer=True)
        current.conditions.setdefault(READY, Verdict(True))
        if self._reconcile:
            await self._call(self._reconcile, current, owner)

    async def _tear_down(self, current: Pass) -> bool:
        """Whether the owner may go."""
        if self._finalize and FINALIZER in current.owner.finalizers:
            current.conditions[READY] = Verdict(False, DELETING, "waiting for the finalizer")
            await current.confirm()
            await self._call(self._finalize, current, leniently(self.owner, current.owner.object))
        return current.again_after == math.inf

    async def _call(self, function: Callback, current: Pass, owner: OwnerT) -> None:
        if current.owner.inherited:
            await current.owner.confirm()
        # We cannot know that the function takes its own writes into account, so they wake the owner like anyone's.
        token = subscribers.writer.set(None)
        try:
            result = await function(owner, ReconcileContext(current))
        finally:
            subscribers.writer.reset(token)
        if result is None:
            return
        if not isinstance(result, Result):
            raise TerminalError(f"the function returned {type(result).__name__}; return a Result or None")
        current.look_again(result.requeue_after)
        current.status.update(self._own_status(result.status))
        ready = current.conditions[READY]
        current.conditions.update(result.conditions)
        if not current.conditions[READY] or (ready and not ready.holds):
            current.conditions[READY] = ready

    def _own_status(self, values: Mapping[str, Any]) -> dict[str, Any]:
        annotation = self.owner.model_fields["status"].annotation
        model = next(t for t in getattr(annotation, "__args__", [annotation]) if issubclass(t, Status))
        aliases = {name: f.alias or name for name, f in model.model_fields.items() if name not in Status.model_fields}
        aliases |= {alias: alias for alias in aliases.values()}
        if unknown := sorted(values.keys() - aliases.keys()):
            raise TerminalError(f"status has no field {unknown[0]}; declare it on a subclass of Status")
        fields = {aliases[name]: to_jsonable_python(value, exclude_none=True) for name, value in values.items()}
        # The server would refuse the whole status for one bad field, conditions included.
        model.model_validate({name: value for name, value in fields.items() if value is not None})
        return fields

    def _parse(self, current: Pass) -> OwnerT:
        obj = current.owner.object
        if CUT in msgspec.json.encode(obj):
            raise _InvalidSpec("this object is nested too deeply to be read")
        try:
            return self.owner.model_validate(obj)
        except ValidationError as error:
            if any(fault["loc"][:1] != ("status",) for fault in error.errors()):
                raise _InvalidSpec(describe_invalid(error)) from None
        # Only a pass can mend a bad status, so a bad status must not stop the pass.
        return self.owner.model_validate({key: value for key, value in obj.items() if key != "status"})


class _InvalidSpec(TerminalError):
    pass
