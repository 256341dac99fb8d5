"""One writer for each owner: which operator, and which of its shards.

Guarantees: an operator never writes for an owner whose journal names another, unless the owner is handed over to it.
Shards that overlap take an owner from each other at most once for each start of a process.
Assumptions: a claim is written under the owner's resource version, so one of two that race loses.
Caveats: nothing tells a shard that is running from one that was removed. So the shard that came last takes the owner,
and the one that lost it takes it back only if it is neglected.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from time import monotonic

from reconciler.components.journal import Journal
from reconciler.components.plan import Observation
from reconciler.kube.selectors import Selector
from reconciler.runtime.owner import Owner, ServedElsewhere
from reconciler.runtime.passes import ReconcileError
from reconciler.runtime.settings import Settings

ASSIGNMENT = "reconciler.dev/operator"
NEGLECT_SECONDS = 30.0


@dataclass(slots=True)
class Held:
    """The hint that this process has been an owner's writer."""

    unanswered: tuple[str, float] = ("", 0.0)
    """The owner's resource version, and since when it has been waiting for the other shard."""


def shard_of(settings: Settings) -> str:
    return f"{settings.namespace};{settings.selector}" if settings.namespace or settings.selector else ""


def needs_proof(owner: Owner, journal: Journal) -> bool:
    """Whether the journal has resources and no name, so that only the resources can say whose they are."""
    return not journal.operator and ASSIGNMENT not in owner.annotations and any(journal.kinds.values())


def check_operator(owner: Owner, journal: Journal, name: str) -> None:
    writer = owner.annotations.get(ASSIGNMENT) or journal.operator
    if writer not in ("", name):
        raise _served_by(writer, name)


def check_proof(journal: Journal, observed: Mapping[str, Observation], name: str) -> None:
    for observation in observed.values():
        if observation.written_by:
            raise _served_by(observation.written_by, name)
    if not any(observation.resources for observation in observed.values()):
        for reason in _unseen(journal, observed):
            raise ReconcileError(f"cannot tell whether this owner's resources are {name}'s: {reason}")


def check_shard(owner: Owner, journal: Journal, shard: str, held: Held | None) -> None:
    if not held or journal.shard == shard or not _covers(journal.shard, owner):
        return
    version = owner.object["metadata"]["resourceVersion"]
    if held.unanswered[0] != version:
        held.unanswered = (version, monotonic())
    if not is_waiting(owner) or monotonic() - held.unanswered[1] < NEGLECT_SECONDS:
        raise ServedElsewhere(
            f"a process with {_flags(journal.shard)} has taken this owner from the one with {_flags(shard)}; "
            "shards must not overlap, so stop one of them and restart the other"
        )


def is_waiting(owner: Owner) -> bool:
    return owner.deleting or owner.status.get("observedGeneration") != owner.generation


def _served_by(writer: str, name: str) -> ServedElsewhere:
    return ServedElsewhere(
        f"the operator {writer} serves this owner, so {name} changes nothing; "
        f"to hand it over, annotate it with {ASSIGNMENT}={name}"
    )


def _unseen(journal: Journal, observed: Mapping[str, Observation]) -> Iterable[str]:
    for adapter in filter(journal.kinds.get, journal.kinds):
        if adapter not in observed:
            yield f"the journal has resources of adapter {adapter!r}, which this operator lacks"
        else:
            yield from observed[adapter].unknown.values()


def _covers(shard: str, owner: Owner) -> bool:
    namespace, _, selector = shard.partition(";")
    try:
        matches = Selector.parse(selector).matches(owner.object["metadata"].get("labels") or {})
    except ValueError:
        return False
    return matches and namespace in ("", owner.key.namespace)


def _flags(shard: str) -> str:
    flags = zip(("--namespace", "--selector"), shard.partition(";")[::2], strict=True)
    return " ".join(f"{flag} {value!r}" for flag, value in flags if value) or "no --selector"
