"""What the Manifests planner is told: the objects that exist, and the objects that are wanted."""

import enum
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from adapters.kubernetes.objects import marks
from adapters.kubernetes.objects.managed_fields import Path
from adapters.kubernetes.objects.marks import Identity, Marks
from adapters.kubernetes.planning.orphaning import Orphaning
from reconciler import KindName, Object, Observation, Resource

ANYWHERE = "@*"
"""Ends a journal entry whose objects are cluster-scoped or outside the owner's namespace."""

IN_SHARD = "#"
"""In a journal entry, follows the kind and precedes the shard that its objects are labelled with, if they are."""


@dataclass(frozen=True, kw_only=True)
class Live(Observation):
    owner: Marks
    field_manager: str
    ours: Mapping[Identity, Resource]
    foreign: Mapping[Identity, Object] = field(default_factory=dict)
    """Objects that we failed to create because they exist and are someone else's."""
    orphaning: Orphaning = Orphaning.NO
    """Whether the owner is being deleted with `--cascade=orphan`."""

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
    """The manifest is the same, and the object is labelled for another shard."""
    IMMUTABLE = enum.auto()
    """Changed in a way that only a recreate can bring about, and that is allowed."""
    EXPIRING = enum.auto()
    """It has run once, and is yet to be given its TTL."""
    EXPIRED = enum.auto()
    """It has run once, and is gone or going."""


class DesiredObject(NamedTuple):
    identity: Identity
    resource: Resource
    """Its data is the body to apply."""
    difference: Difference
    notes: Sequence[str] = ()
    """What the journal must hold: that it has run, its replicas while it is recreated, or its generated keys."""
    awaits_report: bool = False
    """Its kind has a controller that reports readiness, which has said nothing yet."""
    filled: Sequence[Path] = ()
    """Placeholders that are left to other controllers."""


class Change(NamedTuple):
    """The data of a step that writes a body."""

    body: Object
    live: Object | None
    filled: Sequence[Path] = ()


class Desired(NamedTuple):
    objects: Sequence[DesiredObject]
    unserved: Sequence[tuple[KindName, str]] = ()
    """The kind and name of each manifest that this cluster has no kind for."""
    witness: DesiredObject | None = None
    """To be applied if nothing else would show that the owner was deleted with `--cascade=orphan`."""


def as_resource(obj: Object, identity: Identity, component: str, owner: Marks) -> Resource:
    """A body or a live object, under the journal entry of the version that we apply it at."""
    group, _, read_at = obj["apiVersion"].rpartition("/")
    stamped, colon, _ = marks.annotations(obj).get(marks.DIGEST, "").partition(":")
    name = KindName(group, stamped if colon and stamped.isalnum() and stamped.islower() else read_at, obj["kind"])
    shard = marks.labels(obj).get(marks.SHARD)
    place = f"{name}{IN_SHARD + shard if shard else ''}{ANYWHERE if owner.is_remote(identity) else ''}"
    names = {"namespace": identity.namespace, "api_version": name.api_version, "place": place}
    digest = marks.short_digest(obj)
    return Resource(component, name.kind, identity.name, **names, digest=digest, holds_data=name.holds_data, data=obj)
