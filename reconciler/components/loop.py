"""The component loop for one pass: survey, decide, journal, execute, and again until no step is left to try.

Guarantees: nothing is written before the journal says where to find it, and before the finalizer is on if it could
outlive the owner. Status describes a survey taken after the last write.
Assumptions: one pass per owner at a time, which the work queue ensures.
Caveats: steps run one after another. Concurrency comes from working on many owners.
"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from time import monotonic
from typing import Any

import structlog

from reconciler.components import claim, intents
from reconciler.components.adapter import Adapter
from reconciler.components.component import Component, reachable
from reconciler.components.fights import QUIET_SECONDS, Fights
from reconciler.components.journal import ANNOTATION, Journal
from reconciler.components.order import Action, ActionKey, Attempt, Decision, decide
from reconciler.components.plan import Done, Outcome, Refused, Unknown
from reconciler.components.status import component_statuses
from reconciler.components.survey import Survey, Surveyor
from reconciler.runtime.conditions import DELETING, READY, RECONCILIATION_ERROR, Verdict
from reconciler.runtime.owner import FINALIZER, OwnerChanged, ServedElsewhere
from reconciler.runtime.passes import Pass

_MOST_REPLANS = 3
_MOST_INTENTS_PER_ROUND = 50
_EMPTY_SINCE = ("journal", "empty since")

log = structlog.get_logger()


class Loop:
    """With no components, this is teardown."""

    def __init__(
        self,
        current: Pass,
        adapters: Mapping[str, Adapter[Any, Any]],
        components: Sequence[tuple[Component, str]] = (),
        owner: object = None,
    ) -> None:
        self._pass = current
        self._adapters = adapters
        self._components = components
        self._journal = Journal.of(current.owner)
        self._surveyor = Surveyor(current, self._journal, adapters, components, owner)
        self._window = current.runtime.settings.settle_window
        self._tried: dict[ActionKey, Attempt] = {}
        self._replans: Counter[ActionKey] = Counter()
        self._fights: Fights = current.hints.setdefault(Fights, Fights())
        self._deadline = current.started + current.runtime.settings.pass_timeout
        self._last_start = math.inf

    @property
    def needs_finalizer(self) -> bool:
        """The garbage collector keeps no order, so dependencies call for it as much as resources that could leak."""
        return (
            bool(self._journal.depends_on)
            or any(self._journal.intents.values())
            or any(
                name not in self._adapters or self._adapters[name].needs_finalizer(entry)
                for name, entries in self._journal.kinds.items()
                for entry in entries
            )
        )

    async def claim(self) -> None:
        """Put this process's names in the journal, or raise `ServedElsewhere`."""
        current, owner, journal = self._pass, self._pass.owner, self._journal
        name, shard = current.runtime.client.field_manager, claim.shard_of(current.runtime.settings)
        claim.check_operator(owner, journal, name)
        if claim.needs_proof(owner, journal):
            scopes = {each: self._surveyor.scope(each) for each in self._adapters}
            claim.check_proof(
                journal, {each: await self._surveyor.observe(each, scopes[each]) for each in scopes}, name
            )
        try:
            claim.check_shard(owner, journal, shard, current.hints.get(claim.Held))
        except ServedElsewhere:
            current.look_again(claim.NEGLECT_SECONDS if claim.is_waiting(owner) else None)
            raise
        if (journal.operator, journal.shard) != (name, shard):
            taking_over = bool(journal.operator or journal.annotation())
            journal.operator, journal.shard = name, shard
            if taking_over and (annotation := journal.annotation()):
                await owner.update(finalizer=FINALIZER in owner.finalizers, annotations={ANNOTATION: annotation})
            elif taking_over:
                await owner.write_status({"journal": journal.mirror()})
        current.hints.setdefault(claim.Held, claim.Held())
        current.status["journal"] = journal.mirror()

    async def run(self, *, paused: bool = False, keep_finalizer: bool = False) -> bool:
        """Converge as far as is possible now. Returns whether it is certain that the owner has no resources."""
        runtime = self._pass.runtime
        self._journal.operator, self._journal.shard = runtime.client.field_manager, claim.shard_of(runtime.settings)
        try:
            while True:
                began = monotonic()
                survey = await self._surveyor.survey()
                survey_seconds = monotonic() - began
                self._last_start = min(self._last_start, (monotonic() + self._deadline) / 2)
                if self._close_intents(survey):
                    # They counted as capacity in the plans, which are therefore out of date.
                    continue
                decision = self._decide(survey)
                acting = bool(decision.next) and not paused and self._has_time()
                if acting and not await self._check_access(decision):
                    continue
                if not acting:
                    await self._drop_unused_kinds(survey)
                self._note(survey, decision, decision.allowed if acting else ())
                await self._pass.owner.update(
                    finalizer=keep_finalizer or self.needs_finalizer,
                    annotations={}
                    if self._pass.owner.deleting and not acting
                    else {ANNOTATION: self._journal.annotation()},
                )
                if not acting:
                    return await self._conclude(survey, decision, paused=paused)
                if any(action.step.prunes or action.step.irreversible for action in decision.next):
                    await self._pass.confirm()
                elif self._pass.owner.inherited:
                    await self._pass.owner.confirm()
                for action in _round_of(decision.next):
                    if not self._has_time():
                        break
                    await self._attempt(action)
                    if action.key not in self._tried:
                        # It asked for a new plan, so the rest of this one is out of date too.
                        break
                if monotonic() + survey_seconds > self._deadline:
                    # Another survey would not end in time, so the next pass takes it.
                    self._pass.look_again(0)
                    return await self._conclude(survey, self._decide(survey), paused=paused)
        finally:
            self._pass.status["journal"] = self._journal.mirror()
            self._pass.open_intents = sum(map(len, self._journal.intents.values()))

    async def warm_up(self) -> None:
        """Look at each journal entry, which starts whatever cache its adapter keeps."""
        for name in self._journal.kinds.keys() & self._adapters.keys():
            for entry in self._journal.kinds[name]:
                with suppress(Exception):
                    await self._adapters[name].check_access(self._surveyor.scope(name), entry)

    def _has_time(self) -> bool:
        """Half of what the first survey leaves is for starting steps, so that a long plan ends in a true status."""
        return monotonic() < self._last_start

    def _decide(self, survey: Survey) -> Decision:
        now, fights = monotonic(), self._fights
        if not fights:
            return decide(survey, self._journal, self._tried)
        actions = [Action(name, step) for name, plan in survey.plans.items() for step in plan.steps]
        for action in actions:
            if delay := fights.delay(action.step, now):
                self._tried[action.key] = Attempt(slowed=True)
                self._pass.look_again(delay)
        ongoing = list(fights.ongoing((action.step for action in actions), now))
        self._pass.look_again(QUIET_SECONDS if ongoing else None)
        return decide(survey, self._journal, self._tried, ongoing)

    def _close_intents(self, survey: Survey) -> bool:
        """Close what was seen or has expired. Returns whether any expired unseen."""
        expired = False
        for name, plan in survey.plans.items():
            before = self._journal.intents.get(name, [])
            after = intents.still_open(before, plan, survey.observed[name], survey.time, self._window)
            self._journal.intents[name] = after
            expired |= len(after) < sum(each.token not in plan.seen for each in before)
        return expired

    async def _check_access(self, decision: Decision) -> bool:
        """Fail the steps that would add a journal entry which cannot be looked at. Returns whether there were none."""
        errors: dict[tuple[str, str], str] = {}
        for action in self._untried(decision.allowed):
            name, entry = action.adapter, action.step.target.journal_entry
            if entry in self._journal.kinds.get(name, ()):
                continue
            if (name, entry) not in errors:
                errors[name, entry] = ""
                try:
                    await self._adapters[name].check_access(self._surveyor.scope(name), entry)
                except Exception as error:
                    errors[name, entry] = self._pass.explain(error)
            if errors[name, entry]:
                self._tried[action.key] = Attempt(errors[name, entry])
        return not any(errors.values())

    def _untried(self, actions: Sequence[Action]) -> list[Action]:
        return [action for action in actions if action.key not in self._tried]

    def _note(self, survey: Survey, decision: Decision, coming: Sequence[Action]) -> None:
        """Bring the journal up to date, ahead of the `coming` steps."""
        journal = self._journal
        for name, observation in survey.observed.items():
            journal.kinds.setdefault(name, set()).update(each.journal_entry for each in observation.resources)
        for action in self._untried(coming):
            journal.kinds[action.adapter].add(action.step.target.journal_entry)
        for name, plan in survey.plans.items():
            certain = not survey.observed[name].unknown and not any(wish.error for wish in survey.wishes)
            journal.completed[name] = set(plan.completed) | (set() if certain else journal.completed.get(name, set()))
        declared = {component.name: list(component.depends_on) for component, _ in self._components}
        journal.applied = {
            each.name: {resource.digest for resource in each.resources if resource.digest}
            | (journal.applied.get(each.name, set()) if each.waiting_for or each.errors else set())
            for each in decision.standings
            if declared.get(each.name)
        }
        present = {standing.name for standing in decision.standings}
        if any(observation.unknown for observation in survey.observed.values()):
            present |= journal.depends_on.keys()
        edges = journal.depends_on | declared
        needed = present | reachable(edges, present)
        journal.depends_on = {name: needs for name, needs in edges.items() if needs and name in needed}

    async def _drop_unused_kinds(self, survey: Survey) -> None:
        """Drop an entry after two empty uncached looks a settle window apart: a write in flight may land until then."""
        before, now = self._pass.hints.pop(_EMPTY_SINCE, {}), monotonic()
        if self._pass.owner.deleting:
            return
        for name, plan in survey.plans.items():
            observation, entries = survey.observed[name], self._journal.kinds.get(name, set())
            if observation.unknown or self._journal.intents.get(name):
                continue
            used = {each.journal_entry for each in (*observation.resources, *(step.target for step in plan.steps))}
            for entry in entries - used:
                since = None if self._tried else before.get((name, entry))
                if since is None or now - since >= self._window:
                    if not await self._is_empty(name, entry):
                        self._pass.look_again(self._window)
                        continue
                    if since is not None:
                        entries.remove(entry)
                        continue
                    since = monotonic()
                self._pass.hints.setdefault(_EMPTY_SINCE, {})[name, entry] = since
                self._pass.look_again(since + self._window - now)

    async def _is_empty(self, adapter: str, entry: str) -> bool:
        look = await self._surveyor.observe(
            adapter, self._surveyor.scope(adapter, fresh=True, kinds=frozenset([entry]))
        )
        return not look.unknown and all(resource.journal_entry != entry for resource in look.resources)

    async def _attempt(self, action: Action) -> None:
        step = action.step
        outcome = await (self._execute(action, "") if step.intent is None else self._execute_with_intent(action))
        if isinstance(outcome, Done):
            self._tried[action.key] = Attempt()
            self._fights.record(step, monotonic())
            self._pass.prunes += step.prunes
            log.info(step.verb, component=step.component, target=str(step.target), reason=step.reason)
            if step.event:
                await self._pass.owner.event(step.event, self._pass.redactor.mask(f"{step.target}: {step.reason}"))
        elif isinstance(outcome, Refused) and outcome.replan and self._replans[action.key] < _MOST_REPLANS:
            self._replans[action.key] += 1
        elif isinstance(outcome, Refused) and outcome.retry_after is not None:
            self._tried[action.key] = Attempt(postponed=outcome.message or f"cannot {step} yet")
            self._pass.look_again(outcome.retry_after)
        else:
            self._tried[action.key] = Attempt(outcome.message or f"cannot {step}")
            self._pass.failed = True

    async def _execute_with_intent(self, action: Action) -> Outcome:
        open_intents = self._journal.intents
        previous = intents.matching(open_intents[action.adapter], action.step)
        sent = intents.sending(previous, action.step, datetime.now(UTC))
        open_intents[action.adapter] = intents.with_intent(open_intents[action.adapter], sent.token, sent)
        outcome: Outcome = Refused("not sent")
        try:
            # The write's precondition also proves that the spec which asked for this create is still the current one.
            await self._pass.owner.write_status({"journal": self._journal.mirror()})
            outcome = Unknown("interrupted")
            outcome = await self._execute(action, sent.token)
        finally:
            remaining = intents.answered(previous, sent, outcome)
            open_intents[action.adapter] = intents.with_intent(open_intents[action.adapter], sent.token, remaining)
        return outcome

    async def _execute(self, action: Action, token: str) -> Outcome:
        self._pass.runtime.check_leadership()
        try:
            return await self._adapters[action.adapter].execute(
                self._surveyor.scope(action.adapter), action.step, token
            )
        except OwnerChanged:
            raise
        except Exception as error:
            return Unknown(f"cannot {action.step}: {self._pass.explain(error)}")

    async def _conclude(self, survey: Survey, decision: Decision, *, paused: bool) -> bool:
        current, owner, now = self._pass, self._pass.owner, datetime.now(UTC)
        for name, plan in survey.plans.items():
            current.status.update(plan.status)
            current.conditions.update(plan.conditions)
            current.look_again(plan.recheck_after)
            for reason, message in plan.warnings.items():
                log.warning(reason, message=current.redactor.mask(message))
                await owner.event(reason, current.redactor.mask(message), "Warning")
            for intent in self._journal.intents[name]:
                left = intents.seconds_left(intent, now, self._window)
                # An adapter with no watch would otherwise see its create only when the window ends.
                if not survey.observed[name].unknown:
                    current.look_again(min(left, max(1.0, (self._window - left) / 2)))
        if decision.next and not paused:
            current.look_again(0)
        elif not paused and any(self._tried.get(action.key) == Attempt() for action in decision.allowed):
            # A step that was done is planned again: a read lags, or a render differs each time. Neither may spin.
            current.failed = True

        existing = owner.status.get("components") or []
        entries, ready = component_statuses(
            decision.standings, existing, owner.generation, now, current.redactor.mask, paused=paused
        )
        doubts = [message for observation in survey.observed.values() for message in observation.unknown.values()]
        doubts += (
            f"the journal has resources of adapter {name!r}, which this operator lacks; add it back to prune them"
            for name in sorted({*self._journal.kinds, *self._journal.intents} - self._adapters.keys())
            if self._journal.kinds.get(name) or self._journal.intents.get(name)
        )
        if doubts:
            untold = [message for message in dict.fromkeys(doubts) if message not in ready.message]
            ready = Verdict(False, RECONCILIATION_ERROR, "; ".join(filter(None, (*untold, ready.message))))
        elif owner.deleting and ready.reason != RECONCILIATION_ERROR:
            ready = Verdict(False, DELETING, ready.message)
        current.status["components"] = entries or None
        current.conditions[READY] = ready
        return not doubts and not decision.standings


def _round_of(actions: Sequence[Action]) -> Sequence[Action]:
    """Intents stay in status until a survey has seen their resources, so only so many are opened between surveys."""
    opening = [position for position, action in enumerate(actions) if action.step.intent is not None]
    return actions[: opening[_MOST_INTENTS_PER_ROUND]] if len(opening) > _MOST_INTENTS_PER_ROUND else actions
