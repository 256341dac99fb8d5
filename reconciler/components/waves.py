"""Going down a chain of dependencies on one look. Pure.

A look costs as much as the owner is large, so one for each link would make a chain quadratic.
"""

import graphlib
import itertools
import math
from collections.abc import Iterator, Mapping

from reconciler.components.journal import Journal
from reconciler.components.order import Attempt, ComponentState, Decision
from reconciler.components.snapshot import Action, ActionKey, Snapshot


def waves(
    snapshot: Snapshot, decision: Decision, journal: Journal, tried: Mapping[ActionKey, Attempt]
) -> Iterator[list[Action]]:
    """The steps that may follow `decision.next` with no look in between. Add each wave to `tried` before the next."""
    if not any(state.waiting_for for state in decision.components):
        return
    pruning, followers = decision.next[0].step.prunes, _followers(snapshot, decision)
    own = {
        state.name: [action for action in state.outstanding if action.step.prunes == pruning]
        for state in decision.components
    }
    # Any other component's earlier stage, such as a Namespace, still goes first.
    others = (action for name in own.keys() - followers.keys() for action in own[name] if action.key not in tried)
    last_stage = min((action.step.stage for action in others), default=math.inf)

    def may_run(action: Action) -> bool:
        is_journalled = action.step.target.journal_entry in journal.kinds.get(action.adapter, ())
        return is_journalled and action.step.intent is None and action.step.stage <= last_stage

    def has_failed(name: str) -> bool:
        return any(tried.get(action.key, Attempt()) != Attempt() for action in own[name])

    sorter = graphlib.TopologicalSorter({name: state.waiting_for for name, state in followers.items()})
    sorter.prepare()
    while names := [name for name in sorter.get_ready() if name in followers]:
        steps = sorted((action for name in names for action in own[name] if action.key not in tried), key=_place)
        if not all(map(may_run, steps)):
            return
        for _, stage in itertools.groupby(steps, lambda action: action.step.stage):
            failed = set(filter(has_failed, names))
            yield [action for action in stage if action.step.component not in failed]
        sorter.done(*(name for name in names if not has_failed(name)))


def _place(action: Action) -> tuple[int, str, int]:
    return action.step.stage, action.adapter, action.step.turn


def _followers(snapshot: Snapshot, decision: Decision) -> dict[str, ComponentState]:
    """The components whose steps, and whose readiness after them, no other step of this round can change."""
    pruning = decision.next[0].step.prunes
    enabled = {state.name for state in decision.components if state.enabled}
    immediate = {name for plan in snapshot.plans.values() for name in plan.immediate}

    for adapter, plan in snapshot.plans.items():
        # A component that has changed its adapter has resources in both.
        immediate -= {each.component for each in snapshot.observed[adapter].resources}.difference(plan.immediate)

    def is_certain(name: str) -> bool:
        return name not in snapshot.readers and (name in immediate or name not in enabled)

    def follows(state: ComponentState) -> bool:
        dependencies = snapshot.dependencies.get(state.name, ()) if state.waiting_for else ()
        is_clear = not (state.errors or state.unknown or state.withheld or state.intents)
        is_in_reach = state.enabled != pruning and state.name in immediate
        return is_clear and is_in_reach and all(map(is_certain, (state.name, *dependencies)))

    return {state.name: state for state in decision.components if follows(state)}
