"""What the adapter remembers of one owner. Losing any of it costs a request, and changes no outcome."""

from dataclasses import dataclass, field
from typing import NamedTuple

from adapters.kubernetes.objects.marks import Identity
from adapters.kubernetes.objects.release import Progress
from adapters.kubernetes.planning.resolved import Resolved
from reconciler import Kind, Object, Scope


class Unlisted(NamedTuple):
    """An object that exists, although the label-filtered cache does not have it."""

    kind: Kind
    component: str


@dataclass(slots=True)
class Hints:
    unlisted: dict[Identity, Unlisted] = field(default_factory=dict)
    settled: dict[Identity, tuple[str, str]] = field(default_factory=dict)
    """The digest and the fingerprint at which an apply is known to change nothing."""
    recreating: set[Identity] = field(default_factory=set)
    """Deleted by us, in order to be created again."""
    losing_labels: set[Identity] = field(default_factory=set)
    """The last create came back without our labels, so a dry run goes before the next."""

    seals: dict[Identity, set[str]] = field(default_factory=dict)
    """Of the releases that we have made lately, for an owner whose journal cannot hold them."""
    unfinished: dict[Identity, tuple[Progress, float]] = field(default_factory=dict)
    """How far each release has come, and since when."""

    @staticmethod
    def of(scope: Scope) -> "Hints":
        hints: Hints = scope.hints.get(Hints) or scope.hints.setdefault(Hints, Hints())
        return hints


def last_applies(scope: Scope) -> dict[Identity, tuple[Object, Object]]:
    """Each body that this reconcile has applied, with the server's answer."""
    applies: dict[Identity, tuple[Object, Object]] = scope.scratch.setdefault(last_applies, {})
    return applies


def resolved_by_component(scope: Scope) -> dict[str, Resolved]:
    resolved: dict[str, Resolved] = scope.scratch.setdefault(Resolved, {})
    return resolved


def readers_of(scope: Scope, source: Identity) -> set[str]:
    """The components that have a workload which rolls for this ConfigMap or Secret, as far as this reconcile knows."""
    readers: set[str] = scope.scratch.setdefault(source, set())
    return readers
