"""PersistentVolumeClaims as data: their sizes, and those that a StatefulSet makes. Pure."""

import re
from collections.abc import Collection, Iterable, Iterator
from decimal import Decimal
from typing import NamedTuple, Self

from adapters.kubernetes.objects import managed_fields, marks
from adapters.kubernetes.objects.marks import Identity, Marks
from adapters.kubernetes.objects.notes import Claims
from adapters.kubernetes.objects.pod_specs import at, each
from reconciler import Object

CLAIM, STATEFUL_SET = "PersistentVolumeClaim", "StatefulSet.apps"
RETENTION = "persistentVolumeClaimRetentionPolicy"

_REQUEST = ("spec", "resources", "requests", "storage")
_QUANTITY = re.compile(r"\+?((?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d{1,2})?)([KMGTPE]i|[mkMGTPE]|)")
_UNITS = {
    "m": Decimal("0.001"),
    "": Decimal(1),
    **{unit: Decimal(1000**power) for power, unit in enumerate("kMGTPE", 1)},
    **{f"{unit}i": Decimal(1024**power) for power, unit in enumerate("KMGTPE", 1)},
}


def requested(claim: Object) -> str:
    """The size that a claim or a claim template asks for."""
    return str(at(claim, *_REQUEST[:-1]).get("storage", ""))


def capacity(claim: Object) -> str:
    return str(at(claim, "status", "capacity").get("storage", ""))


def is_less(size: str, other: str) -> bool:
    """False if either is not a quantity, which the server then reports."""
    one, two = _QUANTITY.fullmatch(size), _QUANTITY.fullmatch(other)
    return bool(one and two and Decimal(one[1]) * _UNITS[one[2]] < Decimal(two[1]) * _UNITS[two[2]])


def resized(size: str) -> Object:
    """The merge patch that asks for this size."""
    return {"spec": {"resources": {"requests": {"storage": size}}}}


def with_outside_growth(body: Object, live: Object, manager: str) -> Object:
    """A claim cannot shrink, so a size that someone else has raised is theirs, and is not drift."""
    others = set(managed_fields.managers_of(live, tuple(f"f:{part}" for part in _REQUEST))) - {manager}
    is_ours = managed_fields.covers(managed_fields.applied_by(live, manager), tuple(f"f:{part}" for part in _REQUEST))
    if is_less(requested(body), requested(live)) and (others or not is_ours):
        body = managed_fields.with_value(body, _REQUEST, managed_fields.ABSENT)
    return body


def templates(stateful_set: Object) -> dict[str, Object]:
    listed = each(at(stateful_set, "spec"), "volumeClaimTemplates")
    return {str(at(template, "metadata").get("name", "")): template for template in listed}


def with_live_sizes(body: Object, live: Object, *, may_recreate: bool) -> Object:
    """Claim templates are immutable, so a new size would have the server refuse every other change too."""
    before = templates(live)
    for position, (name, template) in enumerate(templates(body).items()):
        wanted, held = requested(template), requested(before.get(name, {}))
        if is_less(wanted, held) or (is_less(held, wanted) and not may_recreate):
            body = managed_fields.with_value(body, ("spec", "volumeClaimTemplates", position, *_REQUEST), held)
    return body


def retains_claims(stateful_set: Object) -> bool:
    return at(stateful_set, "spec", RETENTION).get("whenDeleted") != "Delete"


def outlives_its_set(claim: Object) -> bool:
    return not (marks.references(claim) or marks.is_terminating(claim))


class ClaimSet(NamedTuple):
    """The claims of one template of one StatefulSet. The journal notes it before the StatefulSet is created."""

    namespace: str
    stateful_set: str
    template: str
    component: str

    @classmethod
    def of(cls, obj: Object) -> Iterator[Self]:
        if (identity := Identity.of(obj)).kind == STATEFUL_SET:
            component = marks.labels(obj).get(marks.COMPONENT, "unlabelled")
            yield from (cls(identity.namespace, identity.name, name, component) for name in templates(obj))

    @classmethod
    def noted(cls, notes: Collection[str], owner: Marks) -> Iterator[Self]:
        for note in Claims.read(notes):
            if note.owner == owner.digest[:12]:
                yield cls(note.namespace, note.stateful_set, note.template, note.component)

    def note(self, owner: Marks) -> Claims:
        return Claims(owner.digest[:12], *self)

    def among(self, claims: Iterable[Object]) -> dict[int, Object]:
        """Its own, by ordinal."""
        pattern = re.compile(re.escape(f"{self.template}-{self.stateful_set}-") + r"(\d+)")
        return {int(found[1]): claim for claim in claims if (found := pattern.fullmatch(claim["metadata"]["name"]))}
