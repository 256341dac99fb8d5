"""One writer for each owner: which operator, and which of its shards.

Guarantees: an operator never writes for an owner whose journal names another, unless the owner is handed over to it.
Shards that overlap take an owner from each other at most once for each start of a process.
Assumptions: a claim is written under the owner's resource version, so one of two that race loses.
Caveats: nothing tells a shard that is running from one that was removed. So the shard that came last takes the owner,
and the one that lost it takes it back only if it is neglected.
"""

import math
from dataclasses import dataclass
from time import monotonic

import structlog

from reconciler.api.errors import ReconcileError
from reconciler.components.journal import ANNOTATION, Journal
from reconciler.components.snapshot import Lookups
from reconciler.components.status import lookup_errors
from reconciler.kube.selectors import Selector
from reconciler.runtime.owner import Owner
from reconciler.runtime.passes import Pass, PassResult

ASSIGNMENT = "reconciler.dev/operator"
NEGLECT_SECONDS = 30.0

log = structlog.get_logger()


class ServedElsewhere(ReconcileError):
    """Another operator, or another shard of this one, writes for the owner. Not even its status may be changed."""


@dataclass(slots=True)
class _Claimed:
    """The hint that this process has been the owner's writer."""

    resource_version: str = ""
    unanswered_since: float = 0.0
    """Since when the owner has stood at that version, with another shard as its writer."""


async def take(lookups: Lookups) -> None:
    """Put this process's names in the journal, or raise `ServedElsewhere`."""
    current, journal, owner = lookups.current, lookups.journal, lookups.current.owner
    name, settings = current.runtime.client.field_manager, current.runtime.settings
    namespace = settings.namespace and owner.key.namespace
    shard = f"{namespace};{settings.selector}" if namespace or settings.selector else ""
    await check_operator(lookups)
    if journal.operator and journal.shard != shard and _Claimed in current.hints and _covers(journal.shard, owner):
        _check_neglected(owner, journal, shard, current.hints[_Claimed])
    if (journal.operator, journal.shard) != (name, shard):
        had_a_writer = bool(journal.operator)
        journal.operator, journal.shard = name, shard
        # A new journal goes out with the pass's first write.
        if annotation := journal.annotation():
            await owner.update(finalizer=owner.has_finalizer, annotations={owner.serving.name(ANNOTATION): annotation})
        elif had_a_writer:
            await owner.write_status({"journal": journal.mirror()})
    current.hints.setdefault(_Claimed, _Claimed())


async def check_operator(lookups: Lookups) -> None:
    journal, name = lookups.journal, lookups.current.runtime.client.field_manager
    if lookups.current.owner.serving.existing:
        return
    writer = lookups.current.owner.annotations.get(ASSIGNMENT) or journal.operator
    if not writer and any(journal.kinds.values()):
        # The first release wrote no name, so only the resources can say whose they are.
        observed = {adapter: await lookups.observe(adapter) for adapter in lookups.adapters}
        writer = next((each.written_by for each in observed.values() if each.written_by), "")
        if not any(each.resources for each in observed.values()) and (errors := lookup_errors(journal, observed)):
            raise ReconcileError(f"cannot tell whether this owner's resources are {name}'s: {errors[0]}")
    if writer not in ("", name):
        remedy = f"to hand it over, annotate it with {ASSIGNMENT}={name}"
        raise ServedElsewhere(f"the operator {writer} serves this owner, so {name} changes nothing; {remedy}")


async def stand_aside(current: Pass, refusal: ServedElsewhere) -> PassResult:
    if current.hints.get(ServedElsewhere) != str(refusal):
        current.hints[ServedElsewhere] = str(refusal)
        log.warning("served elsewhere", reason=str(refusal))
        await current.owner.event("ServedElsewhere", str(refusal), "Warning")
    return PassResult(skip_status=True, requeue_after=NEGLECT_SECONDS if _is_waiting(current.owner) else math.inf)


def _check_neglected(owner: Owner, journal: Journal, shard: str, claimed: _Claimed) -> None:
    if claimed.resource_version != (version := owner.object["metadata"]["resourceVersion"]):
        claimed.resource_version, claimed.unanswered_since = version, monotonic()
    if not _is_waiting(owner) or monotonic() - claimed.unanswered_since < NEGLECT_SECONDS:
        raise ServedElsewhere(
            f"a process with {_flags(journal.shard)} has taken this owner from the one with {_flags(shard)}; "
            "shards must not overlap, so stop one of them and restart the other"
        )


def _is_waiting(owner: Owner) -> bool:
    return owner.deleting or (not owner.serving.existing and owner.status.get("observedGeneration") != owner.generation)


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
