"""The class that authors subclass."""

import inspect
from abc import abstractmethod
from collections.abc import Awaitable, Collection, Mapping, Sequence
from datetime import datetime
from functools import cached_property
from typing import Any, ClassVar, Generic, get_args, get_origin

from pydantic import BaseModel

from reconciler.api.durations import parse_duration
from reconciler.api.errors import TerminalError
from reconciler.api.plan import Intent, Outcome, Plan, Resource, Step
from reconciler.kube.kinds import Object
from reconciler.loop.adapter import Adapter, Scope, reconcile_of
from reconciler.loop.external import executor, planner
from reconciler.loop.external.calls import ExternalContext
from reconciler.loop.external.neighbours import Neighbours
from reconciler.loop.external.observer import Observer
from reconciler.loop.external.specs import MASK, NO_SECRETS, Schema
from reconciler.loop.external.state import Holdings, Slot, SpecT, Terms, Wanted
from reconciler.loop.previews import Description, Effect

# The journal has a note for each resource and the spec of each open create, and all annotations share 256 KiB.
MOST_KEYS, LONGEST_KEY, LARGEST_SPEC = 200, 128, 8192

_PARAMETERS = {
    "create": ("spec", "context"),
    "read": ("id", "context"),
    "update": ("id", "spec", "context"),
    "delete": ("id", "context"),
    "find": ("spec", "context"),
    "existing_id": ("spec", "context"),
}


class External(Adapter[Mapping[str, Wanted], Holdings], Generic[SpecT]):
    """An adapter for a service that chooses its own ids. Subclass `External[YourSpec]`, and give it a `name`.

    A render returns one spec, or a dict of them by keys of your choice. Each method may be plain or async.
    """

    replace_on: Collection[str] = ()
    """The fields that cannot be updated. A change to one replaces the resource."""
    delete_first: bool = False
    """Delete a resource before its replacement is created, as when names must be unique."""
    idempotent: bool = False
    """The service acts once for each `context.token`, and answers a repeat with the same id."""
    interval: str | float = "5m"
    """How often each resource is read: seconds, or a duration."""
    polls_per_second: float = 20
    """The most reads that a controller starts for owners which have not changed, as after a restart."""

    _model: ClassVar[type[BaseModel] | None] = None

    @abstractmethod
    def create(self, spec: SpecT, context: ExternalContext) -> str | Awaitable[str]:
        """Send one request, and return the id. Raise `NotCreated` if the service has certainly made nothing.

        After any other error, except a failure to connect, the resource may exist.
        """

    @abstractmethod
    def read(self, id: str, context: ExternalContext) -> SpecT | Awaitable[SpecT | None] | None:
        """The resource as it is now, or None if the service says that there is none. Raise if it cannot say."""

    @abstractmethod
    def update(self, id: str, spec: SpecT, context: ExternalContext) -> Awaitable[None] | None:
        """Make the resource agree with the spec. It may be called again for the same change."""

    @abstractmethod
    def delete(self, id: str, context: ExternalContext) -> Awaitable[None] | None:
        """Ask the service to delete the resource. It counts as gone once `read` returns None."""

    def find(self, spec: SpecT, context: ExternalContext) -> str | Awaitable[str | None] | None:
        """Optional. Return the id of what a create with this spec would have made. Do not match on secrets."""
        return None

    def existing_id(self, spec: SpecT, context: ExternalContext) -> str | Awaitable[str | None] | None:
        """Optional: an id that an earlier operator has left in the owner's status. It is adopted, and none is created.

        Whoever can write where this reads can take any resource, so never read the spec or the annotations.
        """
        return None

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        for base in vars(cls).get("__orig_bases__", ()):
            if isinstance(origin := get_origin(base), type) and issubclass(origin, External):
                models = (each for each in get_args(base) if isinstance(each, type) and issubclass(each, BaseModel))
                cls._model = next(models, cls._model)
        for name, parameters in _PARAMETERS.items():
            try:
                if inspect.isfunction(method := vars(cls).get(name)):
                    inspect.signature(method).bind(cls, *parameters)
            except TypeError:
                raise TypeError(f"{cls.__name__}.{name} must take (self, {', '.join(parameters)})") from None

    def __init__(self) -> None:
        self._check()

    async def observe(self, scope: Scope) -> Holdings:
        return await self._observer(scope).observe()

    async def resolve(self, scope: Scope, component: str, rendered: Any, observed: Holdings) -> Mapping[str, Wanted]:
        terms, specs, observer = self._terms, self._by_key(rendered), self._observer(scope)
        scope.redactor.notice_fields(specs)
        counts = scope.scratch.setdefault("keys", {})
        if (count := len(specs) + sum(each for name, each in counts.items() if name != component)) > MOST_KEYS:
            raise TerminalError(f"the owner would have {count:,} of {self.name}, and the limit is {MOST_KEYS}")
        counts[component], wanted = len(specs), {}
        has_existing = type(self).existing_id is not External.existing_id
        for key, spec in specs.items():
            each = wanted[key] = Wanted(spec, terms.schema.digests(spec, scope.owner.digest))
            if planner.needs_create(terms, slot := Slot(component, key), each, observed, scope.intents):
                wanted[key] = each._replace(
                    found=await observer.look_for(slot, each, observed, has_existing=has_existing)
                )
        return wanted

    def plan(self, desired: planner.Desired, observed: Holdings, intents: Sequence[Intent], now: datetime) -> Plan:
        return planner.plan(self._terms, desired, observed, intents, now)

    async def execute(self, scope: Scope, step: Step, token: str) -> Outcome:
        return await executor.execute(self._observer(scope), self._terms, step, token)

    async def rehearse(self, scope: Scope, step: Step) -> Effect:
        (_, wanted, held, _), schema = step.target.data, self._terms.schema
        reading = self._observer(scope).hints.readings.get(held.id) if held else None
        live = wanted.found.value if step.verb == "adopt" else reading.value if reading else None
        before, after = schema.shown(live) if live else None, schema.shown(wanted.spec) if wanted else None
        if live and before and after:
            # The service may give no secret back, which is no difference.
            before = after | {each: before[each] for each in map(schema.label, schema.differing(wanted.spec, live))}
        sends_secrets = before and wanted and wanted.digests.secrets not in (NO_SECRETS, held and held.secrets)
        note = f"its secrets ({MASK}) are sent anew" if sends_secrets else ""
        return Effect(before=before, after=after, note=note, is_bookkeeping=step.verb == "record")

    def foresee(self, desired: planner.Desired, observed: Holdings, plan: Plan) -> Sequence[Step]:
        return planner.foresee(self._terms, desired, observed, plan)

    def adoptions(self, desired: planner.Desired, observed: Holdings) -> Sequence[Step]:
        held, steps = {each.id for each in observed.held}, []
        for component, wanted in ((name, each) for name, keys in desired.items() for each in keys.values()):
            if (found := wanted.found) and found.id not in held and (found.is_taken or not found.is_given):
                target = Resource(component, self._terms.kind, found.id, data=None if found.is_taken else found.gift)
                reason = "belongs to another owner, which must release it first" if found.is_taken else ""
                steps.append(Step("adopt", target, reason, irreversible=wanted.digests.secrets != NO_SECRETS))
        return steps

    def describe(self, desired: planner.Desired, observed: Holdings) -> Mapping[Resource, Description]:
        deleted = {each.id for each in observed.held if each.state == "deleted"}
        return {
            each: Description(summary=each.data.key, waiting="it is being deleted" if each.name in deleted else "")
            for each in observed.resources
        }

    async def expand(self, scope: Scope, rendered: Any) -> Any:
        scope.redactor.notice_fields(rendered)
        return rendered

    def documents(self, rendered: Any) -> Sequence[Object]:
        kind, schema = self._terms.kind, self._terms.schema
        return [{"kind": kind, "key": key, "spec": schema.shown(each)} for key, each in self._by_key(rendered).items()]

    def _by_key(self, rendered: Any) -> dict[str, BaseModel]:
        terms, model = self._terms, self._terms.schema.model
        specs = {"": rendered} if isinstance(rendered, model) else rendered
        if not isinstance(specs, Mapping):
            remedy = f"return a {model.__name__}, or a dict of them by key"
            raise TerminalError(f"the render returned {type(rendered).__name__}; {remedy}")
        if len(specs) > MOST_KEYS:
            raise TerminalError(f"the render returned {len(specs):,} specs, and the limit is {MOST_KEYS}")
        for key, spec in specs.items():
            if not isinstance(key, str) or len(key.encode(errors="replace")) > LONGEST_KEY:
                raise TerminalError(f"the key {key!r:.40} is not text of up to {LONGEST_KEY} bytes")
            if not isinstance(spec, model):
                raise TerminalError(f"the render has {type(spec).__name__} under {key!r}, and not a {model.__name__}")
            if (terms.idempotent or terms.can_find) and (size := len(terms.schema.stored(spec))) > LARGEST_SPEC:
                raise TerminalError(f"the spec under {key!r} takes {size:,} bytes, and the limit is {LARGEST_SPEC:,}")
        return dict(specs)

    def _observer(self, scope: Scope) -> Observer:
        loop = reconcile_of(scope).loop
        if not (neighbours := self._neighbours.get(loop.program)) or neighbours.loop is not loop:
            neighbours = self._neighbours[loop.program] = Neighbours(loop, self.name)
        return Observer(scope, self, self._terms, neighbours, self._seconds)

    @cached_property
    def _neighbours(self) -> dict[object, Neighbours]:
        """By controller. A subclass need not call `__init__`."""
        return {}

    @property
    def _seconds(self) -> float:
        return parse_duration(self.interval) if isinstance(self.interval, str) else self.interval

    @cached_property
    def _terms(self) -> Terms:
        model = self._check()
        names = {field.alias: name for name, field in model.model_fields.items()}
        schema = Schema(model, sorted(names.get(each, each) for each in self.replace_on))
        kind, can_find = model.__name__.removesuffix("Spec") or "Resource", type(self).find is not External.find
        return Terms(self.name, kind, schema, self.idempotent, can_find, self.delete_first)

    def _check(self) -> type[BaseModel]:
        who, model = type(self).__name__, self._model
        if model is None:
            raise TypeError(f"{who} must name the pydantic model of its spec, as in External[MonitorSpec]")
        if not getattr(self, "name", ""):
            raise TypeError(f'{who} needs a name for journals that never changes, such as name = "{who.lower()}"')
        if isinstance(self.replace_on, str):
            raise TypeError(f"{who}.replace_on must be a set, such as {{{self.replace_on!r}}}")
        known = {each for name, field in model.model_fields.items() for each in (name, field.alias)}
        if unknown := sorted(set(self.replace_on) - known):
            raise TypeError(f"{who}.replace_on has {unknown[0]!r}, which is no field of {model.__name__}")
        if not (self._seconds > 0 and self.polls_per_second > 0):
            raise TypeError(f"{who} needs an interval and polls_per_second above 0")
        return model
