"""The writing half of a round: journal, confirm, execute.

Guarantees: nothing is written before the journal says where to find it, and before the finalizer is on if it could
outlive the owner. Status describes a snapshot taken after the last write, unless the pass had no time left for one.
Assumptions: one pass per owner at a time, which the work queue ensures.
Caveats: steps run in batches, as large as their adapter allows, and a batch waits for the slowest of the one before.
"""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from time import monotonic
from typing import Any

import anyio
import structlog

from reconciler.api.plan import Done, Intent, Observation, Outcome, Refused, Step, Unknown
from reconciler.components import bookkeeping, intents
from reconciler.components.adapter import Adapter
from reconciler.components.component import Component
from reconciler.components.fights import QUIET_SECONDS, Fights
from reconciler.components.journal import ANNOTATION, Journal
from reconciler.components.loop import Loop
from reconciler.components.order import Attempt, Decision, decide
from reconciler.components.snapshot import Action, ActionKey, Snapshot
from reconciler.components.status import TASKS, lookup_errors, orphans_warning, owner_status
from reconciler.components.waves import waves
from reconciler.runtime.owner import OwnerChanged
from reconciler.runtime.passes import Pass, PassResult

_MOST_REPLANS = 3
_MOST_INTENTS_PER_ROUND = 50

log = structlog.get_logger()


class Converger(Loop):
    def __init__(self, current: Pass, adapters: Mapping[str, Adapter[Any, Any]], *, keep_finalizer: bool) -> None:
        super().__init__(current, adapters)
        self._keep_finalizer = keep_finalizer or current.owner.deleting
        self._fights: Fights = current.hints.setdefault(Fights, Fights())
        self._replans: Counter[ActionKey] = Counter()
        self._deadline = current.started + current.runtime.settings.pass_timeout
        self._last_start = math.inf
        """No step starts after this. It is halfway from the first snapshot to the deadline, so status has time."""
        self._paused = self._out_of_time = False
        self._guard: Callable[[Sequence[Step]], object] | None = None
        self._steps = self._prunes = 0
        self.observed: Mapping[str, Observation] = {}
        """By component, as of the last snapshot."""
        self.annotations: Mapping[str, str] = {}
        """Further annotations for the owner, to be written with the journal."""

    @property
    def needs_finalizer(self) -> bool:
        """The garbage collector keeps no order, so dependencies call for it as much as resources that could leak."""
        return bool(self.journal.depends_on) or self._could_leak

    @property
    def _could_leak(self) -> bool:
        if any(self.journal.intents.values()):
            return True
        entries = ((name, entry) for name, entries in self.journal.kinds.items() for entry in entries)
        entries = ((name, entry) for name, entry in entries if name != TASKS)
        return any(name not in self.adapters or self.adapters[name].needs_finalizer(entry) for name, entry in entries)

    async def converge(
        self,
        components: Sequence[tuple[Component, str]] = (),
        owner: object = None,
        *,
        paused: bool = False,
        guard: Callable[[Sequence[Step]], object] | None = None,
    ) -> tuple[PassResult, bool]:
        """Go as far as is possible now. In teardown, also returns whether it is certain that nothing is left."""
        self._paused, self._guard, current = paused, guard, self.current
        snapshot, decision = await self.run(components, owner)
        self.observed = snapshot.by_component
        waits = [await bookkeeping.drop_unused_kinds(self.lookups, snapshot, has_written=bool(self.tried))]
        await self._write_journal(snapshot, decision, ())
        await self._keep_witness(snapshot, ())
        for warnings in (
            orphans_warning(current.owner, snapshot),
            *(each.warnings for each in snapshot.plans.values()),
        ):
            for reason, message in warnings.items():
                log.warning(reason, message=current.redactor.mask(message))
                await current.owner.event(reason, current.redactor.mask(message), "Warning")

        waits += [attempt.retry_after for attempt in self.tried.values()]
        waits.append(QUIET_SECONDS if decision.has_fights else math.inf)
        unfinished = self._out_of_time or (bool(decision.next) and not paused)
        # A step that was done is planned again: a read lags, or a render differs each time. Neither may spin.
        repeats = not unfinished and any(self.tried.get(action.key) == Attempt() for action in decision.allowed)
        retry = repeats or any(attempt.error for attempt in self.tried.values())
        result = owner_status(current, self.journal, snapshot, decision, paused=paused)
        result |= PassResult(retry=retry, requeue_after=0 if unfinished else min(waits))
        finished = all(each.enabled and each.ready for each in decision.components)
        finished = finished and not lookup_errors(self.journal, snapshot.observed)
        # Among orphans it stays, since it must go on testifying until the finalizer is off.
        if finished and current.owner.deleting and not snapshot.orphaning:
            await self.lookups.witness.delete()
        return result, finished

    async def protect(self) -> None:
        """Guard the resources of an owner that has not got as far as its components. Nothing else is written."""
        if self.observed or self.current.owner.deleting or not any(self.journal.kinds.values()):
            return
        await self.current.owner.update(finalizer=self._keep_finalizer or self.needs_finalizer)
        snapshot = await self.lookups.snapshot((), None)
        await self._run_protections(snapshot.actions)
        await self._keep_witness(snapshot, ())

    def progress(self) -> PassResult:
        """What has to be reported however the pass ends."""
        open_intents = sum(map(len, self.journal.intents.values()))
        return PassResult(
            status={"journal": self.journal.mirror()}, steps=self._steps, prunes=self._prunes, open_intents=open_intents
        )

    async def act(self, snapshot: Snapshot) -> Decision | None:
        self._last_start = min(self._last_start, (monotonic() + self._deadline) / 2)
        decision = self._decide(snapshot)
        if not decision.next or monotonic() >= self._last_start:
            return decision
        if self._paused:
            return None if await self._run_protections(decision.allowed) else decision
        if self._guard and (prunes := decision.prunes):
            self._guard(prunes)
        if not await self._check_access(decision):
            return None
        await self._write_journal(snapshot, decision, self._untried(decision.allowed))
        await self._keep_witness(snapshot, decision.allowed)
        if self.current.owner.deleting and any(Journal.of(self.current.owner).intents.values()):
            # Once its resource is pruned, an intent that still stood open there could only be waited out.
            await self.current.owner.write_status({"journal": self.journal.mirror()})
        if any(action.step.prunes or action.step.irreversible for action in decision.next):
            await self.current.confirm()
        elif self.current.owner.inherited:
            await self.current.owner.confirm()
        steps = _round_of(decision.next)
        following = waves(snapshot, decision, self.journal, self.tried) if len(steps) == len(decision.next) else ()
        for batch in itertools.chain.from_iterable(map(self._batches, itertools.chain([steps], following))):
            # When an adapter asks to replan, the remaining steps are stale.
            if monotonic() >= self._last_start or not await self._attempt(batch):
                break
        self._out_of_time = monotonic() + snapshot.seconds > self._deadline
        return self._decide(snapshot) if self._out_of_time else None

    async def _run_protections(self, actions: Sequence[Action]) -> bool:
        """Returns whether there were any."""
        protections = [action for action in self._untried(actions) if action.step.protects]
        for batch in self._batches(protections):
            await self._attempt(batch)
        return bool(protections)

    async def _keep_witness(self, snapshot: Snapshot, coming: Sequence[Action]) -> None:
        if self.current.owner.deleting or not self._could_leak:
            return
        observed = [each for name, each in snapshot.observed.items() if name != TASKS]
        resources = [resource for each in observed for resource in each.resources]
        resources += (each.step.target for each in coming if each.adapter != TASKS and not each.step.prunes)
        exposed = any(self.journal.intents.values()) or not all(each.kept for each in resources)
        needed = exposed and not any(each.referenced for each in resources)
        if not any(each.unknown for each in observed) or (needed and coming):
            await self.lookups.witness.keep(needed=needed)

    def _decide(self, snapshot: Snapshot) -> Decision:
        now, actions = monotonic(), snapshot.actions if self._fights else []
        for action in actions:
            if delay := self._fights.delay(action.step, now):
                self.tried[action.key] = Attempt(retry_after=delay)
        return decide(snapshot, self.journal, self.tried, [*self._fights.ongoing([a.step for a in actions], now)])

    def _untried(self, actions: Sequence[Action]) -> list[Action]:
        return [action for action in actions if action.key not in self.tried]

    async def _check_access(self, decision: Decision) -> bool:
        """Fail the steps that would add a journal entry which cannot be looked at. Returns whether there were none."""
        errors: dict[tuple[str, str], str] = {}
        for action in self._untried(decision.allowed):
            name, entry = action.adapter, action.step.target.journal_entry
            if entry not in self.journal.kinds.get(name, ()) and (name, entry) not in errors:
                errors[name, entry] = ""
                try:
                    await self.adapters[name].check_access(self.lookups.scope(name), entry)
                except Exception as error:
                    errors[name, entry] = self.current.explain(error)
            if errors.get((name, entry)):
                self.tried[action.key] = Attempt(errors[name, entry])
        return not any(errors.values())

    async def _write_journal(self, snapshot: Snapshot, decision: Decision, coming: Sequence[Action]) -> None:
        bookkeeping.record(self.journal, snapshot, decision, coming)
        owner = self.current.owner
        annotations = (
            {} if owner.deleting and not coming else {owner.serving.name(ANNOTATION): self.journal.annotation()}
        )
        await owner.update(
            finalizer=self._keep_finalizer or self.needs_finalizer, annotations={**self.annotations, **annotations}
        )

    def _batches(self, actions: Sequence[Action]) -> Iterator[list[Action]]:
        for (adapter, _), alike in itertools.groupby(actions, lambda each: (each.adapter, each.step.turn)):
            while batch := list(itertools.islice(alike, self.adapters[adapter].steps_at_once)):
                yield batch

    async def _attempt(self, batch: Sequence[Action]) -> bool:
        """False if the adapter asks to replan. One write journals the intents of the whole batch."""
        open_intents, name, now = self.journal.intents, batch[0].adapter, datetime.now(UTC)
        sends: dict[int, tuple[Intent | None, Intent]] = {}
        for i, step in ((i, action.step) for i, action in enumerate(batch) if action.step.intent is not None):
            previous = intents.matching(open_intents[name], step)
            sends[i] = _, sent = previous, intents.sending(previous, step, now, self.current.owner.digest)
            open_intents[name] = intents.with_intent(open_intents[name], sent.token, sent)
        outcomes: list[Outcome] = [Refused("not sent")] * len(batch)
        endings: list[Exception] = []

        async def execute(i: int) -> None:
            # What ends the pass waits for the others, since a cancelled request may still land.
            try:
                outcomes[i] = Unknown("interrupted")
                outcomes[i] = await self._execute(batch[i], sends[i][1].token if i in sends else "")
            except Exception as error:
                endings.append(error)

        try:
            if sends:
                # The write's precondition also proves that the spec which asked for these is still the current one.
                await self.current.owner.write_status({"journal": self.journal.mirror()})
            async with anyio.create_task_group() as tasks:
                for i in range(1, len(batch)):
                    tasks.start_soon(execute, i)
                await execute(0)
        finally:
            for i, (previous, sent) in sends.items():
                remaining = intents.answered(previous, sent, outcomes[i])
                open_intents[name] = intents.with_intent(open_intents[name], sent.token, remaining)
        if endings:
            raise endings[0]
        return all([await self._record(*each) for each in zip(batch, outcomes, strict=True)])

    async def _record(self, action: Action, outcome: Outcome) -> bool:
        step = action.step
        if isinstance(outcome, Refused) and outcome.replan and self._replans[action.key] < _MOST_REPLANS:
            self._replans[action.key] += 1
            return False
        self.tried[action.key] = Attempt.of(step, outcome)
        if isinstance(outcome, Done):
            self._fights.record(step, monotonic())
            self._steps, self._prunes = self._steps + 1, self._prunes + step.prunes
            log.info(step.verb, component=step.component, target=str(step.target), reason=step.reason)
            if step.event:
                await self.current.owner.event(step.event, self.current.redactor.mask(f"{step.target}: {step.reason}"))
        return True

    async def _execute(self, action: Action, token: str) -> Outcome:
        self.current.runtime.check_leadership()
        try:
            return await self.adapters[action.adapter].execute(self.lookups.scope(action.adapter), action.step, token)
        except OwnerChanged:
            raise
        except Exception as error:
            return Unknown(f"cannot {action.step}: {self.current.explain(error)}")


def _round_of(actions: Sequence[Action]) -> Sequence[Action]:
    """Intents stay in status until a snapshot shows their resources, so only so many are opened in one round."""
    opening = [position for position, action in enumerate(actions) if action.step.intent is not None]
    return actions[: opening[_MOST_INTENTS_PER_ROUND]] if len(opening) > _MOST_INTENTS_PER_ROUND else actions
