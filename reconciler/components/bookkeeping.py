"""What a round adds to the journal, and when an entry leaves it."""

import math
from collections.abc import Sequence
from time import monotonic

from reconciler.components.component import reachable
from reconciler.components.journal import Journal
from reconciler.components.order import Decision
from reconciler.components.snapshot import Action, Lookups, Snapshot


class _EmptySince(dict[tuple[str, str], float]):
    """The hint that says when an uncached look first found nothing under a journal entry, by adapter and entry."""


def record(journal: Journal, snapshot: Snapshot, decision: Decision, coming: Sequence[Action]) -> None:
    """Bring the journal up to date, ahead of the `coming` steps."""
    all_rendered = not any(component.error for component in snapshot.components)
    for name, observation in snapshot.observed.items():
        journal.kinds.setdefault(name, set()).update(each.journal_entry for each in observation.resources)
        # What failed to render, or cannot be seen, may still be wanted.
        kept = set() if all_rendered and not observation.unknown else journal.notes.get(name, set())
        journal.notes[name] = kept | set(snapshot.plans[name].notes)
    for action in coming:
        journal.kinds[action.adapter].add(action.step.target.journal_entry)

    journal.applied = {
        each.name: {resource.digest for resource in each.resources if resource.digest}
        | (journal.applied.get(each.name, set()) if each.waiting_for or each.errors else set())
        for each in decision.components
        if snapshot.dependencies.get(each.name)
    }
    present = {component.name for component in decision.components}
    if any(observation.unknown for observation in snapshot.observed.values()):
        present |= journal.depends_on.keys()
    edges = journal.depends_on | snapshot.dependencies
    needed = present | reachable(edges, present)
    journal.depends_on = {name: needs for name, needs in edges.items() if needs and name in needed}


async def drop_unused_kinds(lookups: Lookups, snapshot: Snapshot, *, has_written: bool) -> float:
    """Drop an entry after two empty uncached looks a settle window apart: a write in flight may land until then.

    Returns the seconds until the next look is due.
    """
    current, journal, due = lookups.current, lookups.journal, math.inf
    before, window = current.hints.pop(_EmptySince, {}), current.runtime.settings.settle_window
    for name, plan in snapshot.plans.items():
        observation, entries = snapshot.observed[name], journal.kinds.get(name, set())
        if current.owner.deleting or observation.unknown or journal.intents.get(name):
            continue
        used = {each.journal_entry for each in (*observation.resources, *(step.target for step in plan.steps))}
        for entry in entries - used:
            since = None if has_written else before.get((name, entry))
            if since is None or monotonic() - since >= window:
                look = await lookups.observe(name, fresh=True, kinds=frozenset([entry]))
                if look.unknown or any(resource.journal_entry == entry for resource in look.resources):
                    due = min(due, window)
                    continue
                if since is not None:
                    entries.remove(entry)
                    continue
                since = monotonic()
            current.hints.setdefault(_EmptySince, _EmptySince())[name, entry] = since
            due = min(due, since + window - monotonic())
    return due
