"""What a reconcile adds to the journal, when an entry leaves it, and the finalizer and witness that follow from it."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from reconciler.api.plan import Resource
from reconciler.loop.component import reachable
from reconciler.loop.jobs import TIMERS
from reconciler.loop.journal import ANNOTATION, Journal
from reconciler.loop.schedule import Schedule
from reconciler.loop.snapshot import Action, Snapshot, observe
from reconciler.runtime.boundary import Boundary

if TYPE_CHECKING:
    from reconciler.loop.reconcile import Reconcile


async def write_journal(
    reconcile: "Reconcile", snapshot: Snapshot, schedule: Schedule, coming: Sequence[Action]
) -> None:
    """Ahead of the `coming` steps."""
    journal, owner, jobs = reconcile.journal, reconcile.owner, reconcile.memory.jobs
    _record(journal, snapshot, schedule, coming)
    if jobs and not owner.deleting:
        journal[TIMERS].notes = jobs.timer_notes()
    annotations: dict[str, str | None] = {} if reconcile.paused else dict(reconcile.computed.annotations)
    if coming or not owner.deleting:
        annotations[owner.serving.name(ANNOTATION)] = journal.annotation()
    await owner.update(finalizer=needs_finalizer(reconcile) or owner.deleting, annotations=annotations)
    await keep_witness(reconcile, snapshot, coming)


def needs_finalizer(reconcile: "Reconcile") -> bool:
    """The garbage collector keeps no order, so dependencies call for it as much as resources that could leak."""
    return reconcile.loop.program.has_teardown_code or bool(reconcile.journal.depends_on) or _could_leak(reconcile)


async def keep_witness(reconcile: "Reconcile", snapshot: Snapshot, coming: Sequence[Action]) -> None:
    if reconcile.owner.deleting or not _could_leak(reconcile):
        return
    resources = [resource for each in snapshot.observed.values() for resource in each.resources]
    resources += (each.step.target for each in coming if not each.step.prunes)
    is_exposed = reconcile.journal.open_intents > 0 or not all(each.kept for each in resources)
    needed = is_exposed and not any(each.referenced for each in resources)
    # Most owners never need one, and are spared the watch.
    may_have_one = (
        needed or any(not (each.kept or each.referenced) for each in resources) or _has_idle_entry(reconcile, resources)
    )
    if may_have_one and (not any(each.unknown for each in snapshot.observed.values()) or (needed and coming)):
        await reconcile.witness.keep(needed=needed)


async def drop_unused_entries(reconcile: "Reconcile", snapshot: Snapshot, schedule: Schedule) -> None:
    """An entry goes after two empty uncached lookups a settle window apart: a write in flight may land until then."""
    memory, window, clock = reconcile.memory, reconcile.loop.runtime.settings.settle_window, reconcile.clock
    before, memory.empty_since = {} if reconcile.tried else memory.empty_since, {}
    planned = {(each.adapter, each.step.target.journal_entry) for each in schedule.outstanding}
    for name, observation in snapshot.observed.items():
        record = reconcile.journal[name]
        if reconcile.owner.deleting or observation.unknown or record.intents:
            continue
        unused = record.kinds - {each.journal_entry for each in observation.resources}
        for entry in (entry for entry in sorted(unused) if (name, entry) not in planned):
            since = before.get((name, entry))
            if since is None or clock.monotonic() - since >= window:
                found = await observe(reconcile, name, fresh=True, kinds=frozenset([entry]))
                if found.unknown or any(resource.journal_entry == entry for resource in found.resources):
                    reconcile.requeue(window)
                    continue
                if since is not None:
                    record.kinds.remove(entry)
                    continue
                since = clock.monotonic()
            memory.empty_since[name, entry] = since
            reconcile.requeue(since + window - clock.monotonic())


def _has_idle_entry(reconcile: "Reconcile", resources: Sequence[Resource]) -> bool:
    """Whether resources may have gone lately."""
    return not {entry for _, entry in reconcile.journal.entries} <= {each.journal_entry for each in resources}


def _could_leak(reconcile: "Reconcile") -> bool:
    journal, adapters = reconcile.journal, reconcile.adapters
    if journal.open_intents or journal.missing_among(adapters):
        return True
    with Boundary(reconcile.redactor):
        return any(adapters[name].needs_finalizer(entry) for name, entry in journal.entries if name in adapters)


def _record(journal: Journal, snapshot: Snapshot, schedule: Schedule, coming: Sequence[Action]) -> None:
    all_rendered = not any(each.error for each in snapshot.rendered.values())
    for name, observation in snapshot.observed.items():
        record = journal[name]
        record.kinds.update(each.journal_entry for each in observation.resources)
        # What failed to render, or cannot be seen, may still be wanted.
        kept = set() if all_rendered and not observation.unknown else record.notes
        record.notes = kept | set(map(str, snapshot.plans[name].notes))
    for action in coming:
        journal[action.adapter].kinds.add(action.step.target.journal_entry)

    journal.applied = {
        each.name: {resource.digest for resource in each.resources if resource.digest}
        | (journal.applied.get(each.name, set()) if each.waiting_for or each.errors else set())
        for each in schedule.components
        if snapshot.dependencies.get(each.name)
    }
    present = {component.name for component in schedule.components}
    if any(observation.unknown for observation in snapshot.observed.values()):
        present |= journal.depends_on.keys()
    edges = journal.depends_on | snapshot.dependencies
    needed = present | reachable(edges, present)
    journal.depends_on = {name: needs for name, needs in edges.items() if needs and name in needed}
