"""What the Manifests planner is told: the objects that exist, and the objects that are wanted."""

import enum
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from adapters.kubernetes.objects import marks
from adapters.kubernetes.objects.managed_fields import Path
from adapters.kubernetes.objects.marks import Identity, Marks
from adapters.kubernetes.objects.release import Progress, Release
from adapters.kubernetes.planning import run_once
from reconciler import KindName, Note, Object, Observation, Resource

ANYWHERE = "@*"
"""Ends a journal entry whose objects are cluster-scoped or outside the owner's namespace."""

IN_SHARD = "#"
"""In a journal entry, follows the kind and precedes the slice that its objects are labelled with, if they are."""


@dataclass(frozen=True, kw_only=True)
class Neighbours:
    """Objects that are not ours, and that bear on what becomes of ours."""

    claims: Mapping[str, Sequence[Object]] = field(default_factory=dict)
    """By namespace, where we have or had a StatefulSet with claim templates. One that cannot be seen is left out."""
    abandoned: Sequence[Resource] = ()
    """Claims whose StatefulSet has gone, and that are yet to be labelled as kept."""
    left: Sequence[Object] = ()
    """Data that stays whatever we do: claims on our volumes and, in a teardown, what was released earlier."""
    has_all_left: bool = False
    stuck: Mapping[Identity, Object | None] = field(default_factory=dict)
    """For each StatefulSet whose rollout has halted: the Pod that must be deleted, if that is why."""


@dataclass(frozen=True, kw_only=True)
class Live(Observation):
    owner: Marks
    field_manager: str
    foreign: Mapping[Identity, Object] = field(default_factory=dict)
    """Objects that we failed to create because they exist and are someone else's."""
    neighbours: Neighbours = Neighbours()
    notes: Collection[str] = ()
    orphaning: bool = False
    releases: Mapping[Identity, Release] = field(default_factory=dict)
    """By their Secrets. Only those that are as we wrote them."""
    retry_hooks: str = ""
    skips_delete_hooks: bool = False
    anchor: Object | None = None
    outlasts: Callable[[str], bool] = lambda component: False
    """Whether a component must wait for its turn in a teardown."""

    @cached_property
    def ours(self) -> Mapping[Identity, Resource]:
        return {Identity.of(each.data): each for each in self.resources}

    @property
    def objects(self) -> list[Object]:
        return [resource.data for resource in self.ours.values()]


class Difference(enum.Enum):
    NONE = enum.auto()
    ABSENT = enum.auto()
    VANISHED = enum.auto()
    """Absent, though status last listed it."""
    CHANGED = enum.auto()
    DRIFTED = enum.auto()
    MOVED = enum.auto()
    """The manifest is the same, and the object is labelled for another slice."""
    IMMUTABLE = enum.auto()
    """Changed in a way that only a recreate can bring about, and that is allowed."""
    INHERITED = enum.auto()
    """It runs once, and did so for a deleted owner of this name."""
    EXPIRING = enum.auto()
    """It has run once, and is yet to be given its TTL."""
    EXPIRED = enum.auto()
    """It has run once, and is gone or going."""


class DesiredObject(NamedTuple):
    identity: Identity
    resource: Resource
    """Its data is the body to apply."""
    difference: Difference
    notes: Sequence[Note] = ()
    """What the journal must hold: that it has run, its replicas while it is recreated, or its generated keys."""
    awaits_report: bool = False
    """Its kind has a controller that reports readiness, which has said nothing yet."""
    filled: Sequence[Path] = ()
    """Placeholders that are left to other controllers."""
    claim_sizes: Mapping[str, str] = {}
    """What a StatefulSet's manifest asks for, by claim template. The body may hold the live sizes."""


class Change(NamedTuple):
    """The data of a step that writes a body."""

    body: Object
    live: Object | None
    filled: Sequence[Path] = ()


class Amendment(NamedTuple):
    """The data of a step that sends a merge patch."""

    live: Object
    patch: Object


class Takeover(NamedTuple):
    """What there is of a release that Helm has installed."""

    records: list[Object]
    """Helm's own, oldest first."""
    is_offered: bool
    """False only in a preview."""
    untaken: Mapping[Identity, Object]
    """The objects and hooks of our release that exist, and are not ours."""
    finished: Collection[Identity]
    """The Jobs that Helm has created, and that are gone."""
    objects: set[tuple[str, str]]
    """For a preview: the kind and the name of each in Helm's release."""
    lacking_values: Sequence[str]


class Releasing(NamedTuple):
    """The release that a chart is to have."""

    secret: Identity
    release: Release
    progress: Progress
    seal: str
    is_stored: bool
    is_in_force: bool
    """Its objects are the ones that are wanted, and not those of the release before it."""
    takeover: Takeover | None = None
    stuck_in: float | None = None
    """If a newer release waits for this one: the seconds until it counts as stuck, unless it moves."""


class Desired(NamedTuple):
    objects: Sequence[DesiredObject]
    unserved: Sequence[tuple[KindName, str]] = ()
    """The kind and name of each manifest that this cluster has no kind for."""
    releases: Sequence[Releasing] = ()


def as_resource(obj: Object, identity: Identity, component: str, owner: Marks) -> Resource:
    """A body or a live object, under the journal entry of the version that we apply it at."""
    group, _, read_at = obj["apiVersion"].rpartition("/")
    stamped, colon, _ = marks.annotations(obj).get(marks.DIGEST, "").partition(":")
    name = KindName(group, stamped if colon and stamped.isalnum() and stamped.islower() else read_at, obj["kind"])
    kept = marks.is_kept(obj)
    collectable = owner.is_referenced_by(obj) and not (kept or marks.is_kept_with_data(obj))
    return Resource(
        component,
        name.kind,
        identity.name,
        namespace=identity.namespace,
        api_version=name.api_version,
        journal_entry=journal_entry(name, marks.labels(obj).get(marks.SHARD, ""), remote=owner.is_remote(identity)),
        digest=marks.short_digest(obj),
        holds_data=name.holds_data,
        kept=kept,
        # What runs once may be gone by the time that its reference is needed.
        referenced=collectable and not run_once.applies_to(obj),
        collectable=collectable,
        data=obj,
    )


def beside(resource: Resource, obj: Object, data: object) -> Resource:
    """The target for an object that is found through one of our resources, and so needs no journal entry."""
    name, namespace = obj["metadata"]["name"], obj["metadata"]["namespace"]
    where = Resource(resource.component, obj["kind"], name, namespace=namespace, api_version=obj["apiVersion"])
    return replace(where, journal_entry=resource.journal_entry, data=data)


def journal_entry(kind: KindName, shard: str, *, remote: bool) -> str:
    return f"{kind}{IN_SHARD + shard if shard else ''}{ANYWHERE if remote else ''}"


def kind_of(entry: str) -> KindName | None:
    """None for an entry that was edited by hand, and is not a kind."""
    try:
        return KindName.parse(entry.removesuffix(ANYWHERE).partition(IN_SHARD)[0])
    except ValueError:
        return None
