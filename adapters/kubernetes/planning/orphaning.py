"""Recognising `kubectl delete --cascade=orphan`, even after it is over. Pure.

The garbage collector strips the owner references, then removes its `orphan` finalizer, and may do both while we are
down. The only trace left is objects that we gave a reference and that no longer have one. An owner whose objects are
all cluster-scoped or in other namespaces has no such objects, so it is given one: an empty ConfigMap, the witness.
"""

import enum
from collections.abc import Iterable, Sequence

from adapters.kubernetes.objects import marks
from adapters.kubernetes.objects.marks import Marks
from adapters.kubernetes.planning import run_once
from reconciler import Object


class Orphaning(enum.Enum):
    NO = enum.auto()
    YES = enum.auto()
    PERHAPS = enum.auto()
    """Every reference is gone, which a person or a tool may have done too. The objects are kept."""


def orphaning_of(owner: Marks, finalizers: Sequence[str], objects: Iterable[Object]) -> Orphaning:
    if "orphan" in finalizers:
        return Orphaning.YES
    given = [
        obj
        for obj in objects
        if marks.annotations(obj).get(marks.REFERENCED) == owner.uid or marks.was_stripped(obj, marks.REFERENCED)
    ]
    return Orphaning.PERHAPS if given and not any(map(owner.is_referenced_by, given)) else Orphaning.NO


def has_reference(body: Object) -> bool:
    return marks.REFERENCED in marks.annotations(body)


def needs_witness(bodies: Sequence[Object]) -> bool:
    """An object that runs once may be gone by the time that it is needed as a witness."""
    if any(has_reference(body) and not run_once.applies_to(body) for body in bodies):
        return False
    return not all(has_reference(body) or marks.is_kept(body) for body in bodies)


def witness(owner: Marks) -> Object:
    purpose = "Shows whether the owner was deleted with --cascade=orphan."
    metadata = {"name": f"cascade-witness-{owner.digest[:12]}", "annotations": {"kubernetes.io/description": purpose}}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}
