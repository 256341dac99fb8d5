"""What a reconcile adds to the journal, when an entry leaves it, and the finalizer and markers that follow from it."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from reconciler.loop import completion, marker_needs, successes
from reconciler.loop.component import reachable
from reconciler.loop.jobs import TIMERS
from reconciler.loop.journal import ANNOTATION, VERSION, Journal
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
    depended_on = {name for needs in journal.depends_on.values() for name in needs}
    _record(journal, snapshot, schedule, coming)
    # This snapshot still took them to need their anchor.
    if depended_on.difference(*journal.depends_on.values()) and not owner.deleting:
        reconcile.requeue(0)
    if jobs and not owner.deleting:
        journal[TIMERS].notes = jobs.timer_notes()
    if reconcile.loop.program.run_once and not owner.deleting:
        completion.record(reconcile, schedule, is_blind=any(each.unknown for each in snapshot.observed.values()))
    if succeeded := successes.among(snapshot.observed):
        journal[successes.RESULTS].notes = succeeded.notes
        # Only the copy in status counts, so the annotation must not call a task done ahead of it.
        if "journal" in owner.status and Journal.of(owner)[successes.RESULTS].notes != succeeded.notes:
            await owner.write_status({"journal": journal.mirror()})
    annotations: dict[str, str | None] = {} if reconcile.paused else dict(reconcile.computed.annotations)
    if coming or not owner.deleting:
        annotations[owner.serving.name(ANNOTATION)] = journal.annotation()
    await owner.update(finalizer=needs_finalizer(reconcile) or owner.deleting, annotations=annotations)
    await keep_markers(reconcile, snapshot, coming, schedule)


def needs_finalizer(reconcile: "Reconcile") -> bool:
    """The garbage collector keeps no order, so dependencies call for it as much as resources that could leak."""
    # After a restore, nothing gives the objects of a complete owner their references back.
    is_unreferenced = reconcile.is_complete and reconcile.journal.origin != reconcile.owner.uid
    is_anchored = bool(reconcile.anchor.found) or (reconcile.anchor.is_unknown and reconcile.owner.has_finalizer)
    return _has_order(reconcile) or _could_leak(reconcile) or is_unreferenced or is_anchored


async def keep_markers(
    reconcile: "Reconcile", snapshot: Snapshot, coming: Sequence[Action], schedule: Schedule | None = None
) -> None:
    """Create or remove the witness and the anchor. There is no `schedule` if nothing has been rendered."""
    if reconcile.owner.deleting or not reconcile.loop.program.has_resources:
        return
    facts = marker_needs.Facts(
        existing=[resource for each in snapshot.observed.values() for resource in each.resources],
        planned=[step.target for plan in snapshot.plans.values() for step in plan.steps if not step.prunes],
        coming=[each.step.target for each in coming if not each.step.prunes],
        outlasts=reconcile.outlasts,
        is_writing=bool(coming),
        has_anchor=bool(reconcile.anchor.found),
        could_leak=_could_leak(reconcile),
        has_open_intents=reconcile.journal.open_intents > 0,
        is_blind=any(each.unknown for each in snapshot.observed.values()),
        is_rendered=schedule is not None,
        is_ready=schedule is not None and all(each.ready for each in schedule.components),
    )
    await marker_needs.meet(reconcile, marker_needs.needs(facts))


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


def _has_order(reconcile: "Reconcile") -> bool:
    return reconcile.loop.program.has_teardown_code or bool(reconcile.journal.depends_on)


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
        is_whole, plan = all_rendered and not observation.unknown, snapshot.plans[name]
        record.notes = set(map(str, plan.notes)) | (set() if is_whole else record.notes)
        record.seals = set(plan.seals) | (record.seals if observation.unknown else set())
    if any(each.seals for each in journal.records.values()):
        journal.version = VERSION
    elif all_rendered and not any(each.unknown for each in snapshot.observed.values()):
        journal.version = 1
    for action in coming:
        journal[action.adapter].kinds.add(action.step.target.journal_entry)
        journal[action.adapter].notes.update(map(str, action.step.notes))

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
