"""From each component's state to `status.components` and the Ready condition. No I/O."""

import math
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime

from reconciler.api.conditions import (
    DELETING,
    PAUSED,
    READY,
    RECONCILIATION_ERROR,
    WAITING,
    WAITING_FOR_ROLLOUT,
    Verdict,
    merge_conditions,
    shorten,
)
from reconciler.api.errors import Waiting
from reconciler.api.plan import Observation, Resource
from reconciler.components import intents
from reconciler.components.journal import Journal
from reconciler.components.order import ComponentState, Decision
from reconciler.components.snapshot import Snapshot
from reconciler.kube.kinds import Object
from reconciler.runtime.owner import Owner
from reconciler.runtime.passes import Pass, PassResult

AVAILABLE = "Available"
ROLLOUT_COMPLETE = "RolloutComplete"

WAITING_FOR_DEPENDENCIES = "WaitingForDependencies"
PRUNING = "Pruning"

TASKS = "tasks"
"""The engine's own adapter, which leaves nothing to prune."""

# The components share these equally, so that status stays far below the server's limit on an object's size.
_MOST_LISTED, _MOST_CHARACTERS = 400, 20_000
_MOST_NAMED = 5
# The first of these that any component has is the reason that the owner gives.
_GRAVITY = (RECONCILIATION_ERROR, PAUSED, WAITING, WAITING_FOR_ROLLOUT, WAITING_FOR_DEPENDENCIES, PRUNING)


def owner_status(
    current: Pass, journal: Journal, snapshot: Snapshot, decision: Decision, *, paused: bool
) -> PassResult:
    owner, now, window = current.owner, datetime.now(UTC), current.runtime.settings.settle_window
    failed = {each.name: each.failure for each in decision.components if each.failure and not each.waiting}
    for failure in failed.values():
        current.explain(failure)
    result = PassResult(
        retry=any(each.retry and each.name in failed for each in snapshot.components),
        requeue_after=min((each.retry_after for each in snapshot.components), default=math.inf),
    )
    for name, plan in snapshot.plans.items():
        blind, waits = (
            bool(snapshot.observed[name].unknown),
            [math.inf if plan.recheck_after is None else plan.recheck_after],
        )
        # An adapter with no watch would otherwise see its create only when the window ends.
        for intent in () if blind else journal.intents[name]:
            left = intents.seconds_left(intent, now, window)
            waits.append(min(left, max(1.0, (window - left) / 2)))
        result |= PassResult(status=plan.status, conditions=plan.conditions, retry=blind, requeue_after=min(waits))

    existing, mask = owner.status.get("components") or [], current.redactor.mask
    entries, ready = component_statuses(decision.components, existing, owner.generation, now, mask, paused=paused)
    if errors := lookup_errors(journal, snapshot.observed):
        untold = [message for message in errors if message not in ready.message]
        ready = Verdict(False, RECONCILIATION_ERROR, "; ".join(filter(None, (*untold, ready.message))))
    elif owner.deleting and ready.reason != RECONCILIATION_ERROR:
        ready = Verdict(False, DELETING, ready.message)
    return result | PassResult(status={"components": entries or None}, conditions={READY: ready})


def orphans_warning(owner: Owner, snapshot: Snapshot) -> dict[str, str]:
    """Without the `orphan` finalizer, it may have been a person or a tool that stripped the owner references."""
    left = [each for name, seen in snapshot.observed.items() if name != TASKS for each in seen.resources]
    if not snapshot.orphaning or "orphan" in owner.finalizers or not left:
        return {}
    # Those in no namespace come first: no deletion of a namespace will ever take them.
    names = [str(each) for each in sorted(left, key=lambda each: (each.namespace, each.kind, each.name))]
    cause = "no object has its owner reference any more, as after --cascade=orphan, so these are kept"
    return {"ObjectsKept": f"{cause}; if that is wrong, delete them: {summarize(names, most=20)}"}


def lookup_errors(journal: Journal, observed: Mapping[str, Observation]) -> list[str]:
    """Why the owner may have resources that were not seen."""
    errors = [message for observation in observed.values() for message in observation.unknown.values()]
    errors += (
        f"the journal has resources of adapter {name!r}, which this operator lacks; add it back to prune them"
        for name in sorted({*journal.kinds, *journal.intents} - observed.keys())
        if name != TASKS and (journal.kinds.get(name) or journal.intents.get(name))
    )
    return list(dict.fromkeys(errors))


def rollout(state: ComponentState, *, paused: bool) -> Verdict:
    readiness, steps = state.readiness, [action.step for action in state.outstanding]
    to_do = f"yet to {summarize([str(step) for step in steps])}" if steps else ""
    waiting = f"waiting for {', '.join(state.waiting_for)}"
    if state.waiting:
        return Verdict(
            False, WAITING if isinstance(state.failure, Waiting) else WAITING_FOR_DEPENDENCIES, state.waiting
        )
    if state.errors:
        return Verdict(False, RECONCILIATION_ERROR, "; ".join(dict.fromkeys(state.errors)))
    if paused and steps:
        return Verdict(False, PAUSED, to_do)
    if state.enabled and state.waiting_for and steps:
        return Verdict(False, WAITING_FOR_DEPENDENCIES, waiting)
    planned = [readiness.rolling_out or readiness.unavailable or readiness.unfinished] if readiness else []
    progress = summarize([part for part in (*state.postponed, *planned) if part], "; ")
    if state.enabled and (any(planned) or any(not step.prunes for step in steps)):
        return Verdict(False, WAITING if readiness and readiness.waiting else WAITING_FOR_ROLLOUT, progress or to_do)
    if state.withheld:
        return Verdict(False, PRUNING, f"pruning is withheld: {state.withheld}")
    if not state.enabled and state.waiting_for:
        return Verdict(False, PRUNING, f"{waiting} to be pruned first")
    if steps or (progress and not state.enabled):
        return Verdict(False, PRUNING, progress or to_do)
    if state.intents:
        names = summarize([f"{intent.kind} {intent.name}" for intent in state.intents])
        reason = WAITING_FOR_ROLLOUT if state.enabled else PRUNING
        return Verdict(False, reason, f"waiting to learn whether the create of {names} took effect")
    if not state.enabled:
        return Verdict(False, PRUNING, f"waiting for {summarize([str(each) for each in state.resources])} to go")
    return Verdict(True)


def available(state: ComponentState, rolled_out: Verdict) -> Verdict:
    if not state.enabled:
        return Verdict(False, PRUNING, "the component is no longer wanted")
    if state.unknown:
        return rolled_out._replace(holds=None if state.resources else False)
    if state.readiness is None:
        return Verdict(True) if state.ready or rolled_out.holds else rolled_out
    if state.readiness.unavailable:
        return Verdict(False, rolled_out.reason, state.readiness.unavailable)
    return Verdict(True)


def component_statuses(
    states: Sequence[ComponentState],
    existing: Sequence[Object],
    generation: int,
    now: datetime,
    mask: Callable[[str], str],
    *,
    paused: bool,
) -> tuple[list[Object], Verdict]:
    """The new `status.components`, and the owner's readiness."""
    before = {entry.get("name"): entry.get("conditions") or [] for entry in existing}
    entries, unready = [], []
    count = max(len(states), 1)
    crowded = sum(len(state.resources) for state in states) > _MOST_LISTED
    listed, characters = _MOST_LISTED // count if crowded else _MOST_LISTED, _MOST_CHARACTERS // count
    for state in states:
        rolled_out = rollout(state, paused=paused)
        verdicts = {AVAILABLE: available(state, rolled_out), ROLLOUT_COMPLETE: rolled_out}
        for name, verdict in verdicts.items():
            if verdict.message:
                verdicts[name] = verdict._replace(message=shorten(mask(verdict.message), max(characters, 50)))
        resources = sorted(state.resources, key=lambda each: (each.kind, each.namespace, each.name))
        entry = {
            "name": state.name,
            "conditions": merge_conditions(before.get(state.name, []), verdicts, generation, now),
            "resources": [_reference(resource) for resource in resources[:listed]],
        }
        entries.append(entry | ({"omittedResources": len(resources) - listed} if resources[listed:] else {}))
        if not rolled_out.holds:
            unready.append((state.name, rolled_out))
    if not unready:
        return entries, Verdict(True)
    unready.sort(key=lambda pair: _GRAVITY.index(pair[1].reason))
    message = summarize([f"{name}: {verdict.message}" for name, verdict in unready], "; ")
    return entries, Verdict(False, unready[0][1].reason, message)


def summarize(parts: Sequence[str], separator: str = ", ", most: int = _MOST_NAMED) -> str:
    rest = f" and {len(parts) - most} more" if len(parts) > most else ""
    return separator.join(parts[:most]) + rest


def _reference(resource: Resource) -> Object:
    optional = {"apiVersion": resource.api_version, "namespace": resource.namespace}
    return {"kind": resource.kind, "name": resource.name, **{key: value for key, value in optional.items() if value}}
