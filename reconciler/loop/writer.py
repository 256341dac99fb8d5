"""One writer for each owner: which operator, and which of its slices.

Guarantees: an operator never writes for an owner whose journal names another, unless the owner is handed over to it.
Of slices that overlap, the one that has an owner keeps it while its Lease is in use, and no longer.
Assumptions: a writer's name is written under the owner's resource version, so one of two that race loses.
Caveats: without Leases to read, nothing tells a slice that is running from one that was removed. The slice that came
last then takes the owner, and the one that lost it takes it back only if it is neglected.
"""

import math
from typing import TYPE_CHECKING

import structlog

from reconciler.api.errors import ReconcileError
from reconciler.kube.selectors import Selector
from reconciler.loop.journal import ANNOTATION
from reconciler.loop.owner import StoredOwner
from reconciler.loop.snapshot import observe
from reconciler.loop.status import lookup_errors

if TYPE_CHECKING:
    from reconciler.loop.reconcile import Reconcile

ASSIGNMENT = "reconciler.dev/operator"
NEGLECT_SECONDS = 30.0
_RECHECK_SECONDS = 5.0

log = structlog.get_logger()


class ServedElsewhere(ReconcileError):
    """Another operator, or another slice of this one, writes for the owner. Not even its status may be changed."""


async def become_writer(reconcile: "Reconcile") -> None:
    """Put this process's names in the journal, or raise `ServedElsewhere`."""
    journal, owner, memory = reconcile.journal, reconcile.owner, reconcile.memory
    name, settings = reconcile.loop.operator, reconcile.loop.runtime.settings
    namespace = settings.namespace and owner.key.namespace
    shard = f"{namespace};{settings.selector}" if namespace or settings.selector else ""
    await check_operator(reconcile)
    if journal.operator and journal.shard != shard and _covers(journal.shard, owner):
        await _check_slice(reconcile, shard)
    if (journal.operator, journal.shard) != (name, shard):
        had_a_writer = bool(journal.operator)
        journal.operator, journal.shard = name, shard
        # A new journal goes out with the reconcile's first write.
        if annotation := journal.annotation():
            await owner.update(finalizer=owner.has_finalizer, annotations={owner.serving.name(ANNOTATION): annotation})
        elif had_a_writer:
            await owner.write_status({"journal": journal.mirror()})
    memory.is_writer = True


async def check_operator(reconcile: "Reconcile") -> None:
    journal, name = reconcile.journal, reconcile.loop.operator
    if reconcile.owner.serving.existing:
        return
    writer = reconcile.owner.annotations.get(ASSIGNMENT) or journal.operator
    if not writer and journal.entries:
        # The first release wrote no name, so only the resources can say whose they are.
        observed = {adapter: await observe(reconcile, adapter) for adapter in reconcile.adapters}
        writer = next((each.written_by for each in observed.values() if each.written_by), "")
        if not any(each.resources for each in observed.values()) and (errors := lookup_errors(journal, observed)):
            raise ReconcileError(f"cannot tell whether this owner's resources are {name}'s: {errors[0]}")
    if writer not in ("", name):
        remedy = f"to hand it over, annotate it with {ASSIGNMENT}={name}"
        raise ServedElsewhere(f"the operator {writer} serves this owner, so {name} changes nothing; {remedy}")


async def stand_aside(reconcile: "Reconcile", refusal: ServedElsewhere) -> None:
    memory = reconcile.memory
    if memory.jobs:
        memory.jobs.stop()
    if memory.warning != str(refusal):
        memory.warning = str(refusal)
        log.warning("served elsewhere", reason=str(refusal))
        await reconcile.event("ServedElsewhere", str(refusal), warning=True)
    reconcile.requeue(NEGLECT_SECONDS if _is_waiting(reconcile.owner) else math.inf)


async def _check_slice(reconcile: "Reconcile", shard: str) -> None:
    theirs, ask = reconcile.journal.shard, reconcile.loop.runtime.is_slice_running
    namespace, _, selector = theirs.partition(";")
    is_running = await ask(namespace, selector, reconcile.loop.program.name) if ask else None
    if is_running:
        # No event says that a Lease has lapsed.
        reconcile.requeue(_RECHECK_SECONDS)
        raise ServedElsewhere(
            f"a process with {_flags(theirs)} serves this owner, so the one with {_flags(shard)} waits until that has "
            "stopped; their flags must not overlap, except during an upgrade"
        )
    if is_running is None and reconcile.memory.is_writer:
        _check_neglected(reconcile, shard)


def _check_neglected(reconcile: "Reconcile", shard: str) -> None:
    owner, memory, now = reconcile.owner, reconcile.memory, reconcile.clock.monotonic()
    if memory.unanswered[0] != (version := owner.object["metadata"]["resourceVersion"]):
        memory.unanswered = version, now
    if not _is_waiting(owner) or now - memory.unanswered[1] < NEGLECT_SECONDS:
        raise ServedElsewhere(
            f"a process with {_flags(reconcile.journal.shard)} has taken this owner from the one with {_flags(shard)}; "
            "their flags must not overlap, so stop one of them and restart the other"
        )


def _is_waiting(owner: StoredOwner) -> bool:
    return owner.deleting or (not owner.serving.existing and owner.status.get("observedGeneration") != owner.generation)


def _covers(shard: str, owner: StoredOwner) -> bool:
    namespace, _, selector = shard.partition(";")
    try:
        matches = Selector.parse(selector).matches(owner.object["metadata"].get("labels") or {})
    except ValueError:
        return False
    return matches and namespace in ("", owner.key.namespace)


def _flags(shard: str) -> str:
    flags = zip(("--namespace", "--selector"), shard.partition(";")[::2], strict=True)
    return " ".join(f"{flag} {value!r}" for flag, value in flags if value) or "no --selector"
