"""What the adapter keeps in an owner's journal, because no object could tell it again. This is a stored format."""

from typing import Annotated

import msgspec

from reconciler import Note


class Ran(Note, frozen=True):
    """A Job or a Pod has succeeded."""

    formats = ("ran:{manifest}",)
    manifest: str
    """A digest of the owner's identity and the manifest."""


class Replicas(Note, frozen=True):
    """The count of a workload that is being recreated."""

    formats = ("replicas:{workload}={count}",)
    identified_by = ("workload",)
    workload: str
    count: Annotated[int, msgspec.Meta(ge=0)]


class Generated(Note, frozen=True):
    """A generate-once key has had a value. The value is in its Secret alone."""

    formats = ("generated:{key}",)
    key: str


class Claims(Note, frozen=True):
    """Where a StatefulSet's claims are. They carry no mark of ours."""

    formats = ("claims:{owner} {namespace} {stateful_set} {template} {component}",)
    owner: str
    """A copy of the owner has the original's notes, and must not act on them."""
    namespace: str
    stateful_set: str
    template: str
    component: str
