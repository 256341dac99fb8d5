"""What the journal holds for an `External`, and what its planner is told. Pure."""

import hashlib
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Generic, Literal, NamedTuple, Self, TypeVar
from urllib.parse import quote, unquote

import msgspec
from pydantic import BaseModel

from reconciler.api.notes import Note
from reconciler.api.plan import Intent, Observation
from reconciler.kube.kinds import Object
from reconciler.loop.external.specs import Digests, Schema
from reconciler.loop.intents import BINDING, BOUND_TO, is_bound
from reconciler.loop.journal import Record

SpecT = TypeVar("SpecT", bound=BaseModel)

UNKNOWN = "?"
"""In place of a digest."""
NOTHING_MADE = "none"
"""A person's answer about a create."""


@dataclass(frozen=True)
class ExternalItem(Generic[SpecT]):
    """A live resource of an `External`, as `context.observed` gives it."""

    key: str
    """The key under which the render returned the spec. It is empty if the render returned a single spec."""
    id: str
    """The id that the service chose."""
    value: SpecT
    """What `read` returned."""


class Slot(NamedTuple):
    """The place of one wanted resource."""

    component: str
    key: str

    def __str__(self) -> str:
        return f"{self.component}/{self.key}" if self.key else self.component


class Held(Note, frozen=True):
    """An id that is this owner's. Whether it still exists is for a read to say."""

    # Only a note that starts so has come from the copy of the journal that counts.
    formats = (BINDING + "{owner} {place} {state} {since} {whole}/{fixed}/{secrets} {id:...}",)
    identified_by = ("id",)

    owner: str
    id: str
    since: int
    """When it was created, adopted or deleted, in milliseconds."""
    state: Literal["live", "lost", "deleted"]
    """A lost one is remembered for a while, in case the read that missed it was only out of date."""
    place: str
    whole: str
    fixed: str
    secrets: str
    """These three are the `Digests` of the spec that it was last given."""

    @classmethod
    def new(cls, binding: str, id: str, since: float, slot: Slot, digests: Digests) -> Self:
        return cls(binding.removeprefix(BINDING), id, int(since * 1000), "live", place_of(slot), *digests)

    @property
    def slot(self) -> Slot:
        component, _, key = self.place.partition("/")
        return Slot(component, unquote(key))

    @property
    def digests(self) -> Digests:
        return Digests(self.whole, self.fixed, self.secrets)

    def but(self, **changes: object) -> Self:
        return msgspec.structs.replace(self, **changes)


def place_of(slot: Slot) -> str:
    return f"{slot.component}/{quote(slot.key, safe='/:@')}"


def seal_of(id: str) -> str:
    """An id has one once it is known to be no other owner's. A restore loses it."""
    return hashlib.sha256(id.encode()).hexdigest()[:16]


class Create(NamedTuple):
    """An open intent."""

    intent: Intent

    @staticmethod
    def parameters(binding: str, key: str, digests: Digests, spec: str) -> Object:
        return {BOUND_TO: binding, "key": key, "digests": "/".join(digests), "spec": spec}

    @property
    def slot(self) -> Slot:
        return Slot(self.intent.component, str(self.intent.parameters.get("key", "")))

    @property
    def spec(self) -> str:
        return str(self.intent.parameters.get("spec") or "{}")

    @property
    def id(self) -> str:
        """Empty unless the service has answered."""
        return str((self.intent.result or {}).get("id", ""))

    @property
    def digests(self) -> Digests:
        """An answer has its own, since a replay may have carried other secrets than the first send."""
        stored = (self.intent.result or {}).get("digests") or self.intent.parameters.get("digests")
        parts = str(stored).split("/")
        return Digests(*parts) if len(parts) == len(Digests._fields) else Digests(UNKNOWN, UNKNOWN, UNKNOWN)


def ids_in(record: Record) -> list[str]:
    """Those that are held, and those that a create has just returned."""
    created = {Create(each).id for each in record.intents if is_bound(each)} - {""}
    return sorted(created.union(each.id for each in Held.read(record.notes)))


class Found(NamedTuple):
    """What exists already in the place of a resource that would be created."""

    id: str
    value: BaseModel
    is_given: bool = False
    """The author's `existing_id`, or a person, has said that it is this owner's."""
    is_taken: bool = False
    """Another owner holds it."""
    gift: Object | None = None
    """The patch to the owner by which a person would say that it is this owner's."""


class Wanted(NamedTuple):
    spec: BaseModel
    digests: Digests
    found: Found | None = None


class Doubt(NamedTuple):
    """Why the outcome of a create is still unknown."""

    message: str
    needs_person: bool = False


class Terms(NamedTuple):
    """What an author has declared."""

    name: str
    kind: str
    schema: Schema
    idempotent: bool
    can_find: bool
    delete_first: bool


@dataclass(frozen=True, kw_only=True)
class Holdings(Observation):
    binding: str
    held: Sequence[Held] = ()
    values: Mapping[str, BaseModel] = field(default_factory=dict)
    """By id, for those that exist."""
    unread: Collection[str] = ()
    """The ids of which that is not known."""
    stale: Collection[str] = ()
    """The ids that were updated lately, and do not show it yet."""
    doubts: Mapping[str, Doubt] = field(default_factory=dict)
    """By token."""
    keep: bool = False
    """Nothing is to be deleted."""
    declared: Collection[str] = ()
    """The components that the code has, enabled or not."""
    depends_on: Mapping[str, Sequence[str]] = field(default_factory=dict)
    owner: str = ""
    """As commands take it: `KIND/NAME -n NAMESPACE`."""
    settle_window: float = 0.0
    next_read: float = math.inf
    """In seconds."""
