"""Writing: journal, confirm, send, until no step is left that may run.

Guarantees: nothing is written before the journal says where to find it, and before the finalizer is on if it could
outlive the owner. The schedule that is returned takes in the last write, unless the reconcile has run out of time.
Assumptions: one reconcile for an owner at a time, which the work queue ensures.
Caveats: steps run in batches, as large as their adapter allows, and a batch waits for the slowest of the one before.
"""

import itertools
import math
from collections.abc import Callable, Coroutine, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import anyio
import structlog

from reconciler.api.plan import Done, Intent, Outcome, Refused, Unknown
from reconciler.loop import bookkeeping, intents
from reconciler.loop.component import Component
from reconciler.loop.journal import ANNOTATION, Journal
from reconciler.loop.owner import OwnerChanged
from reconciler.loop.schedule import Attempt, Schedule
from reconciler.loop.snapshot import Action, Snapshot, plan_again, take_snapshot
from reconciler.runtime.boundary import Boundary

if TYPE_CHECKING:
    from reconciler.loop.reconcile import Reconcile

_MOST_REPLANS = 3
# Intents stay in status until their resources are observed, so only so many are opened before the next plan.
_MOST_NEW_INTENTS = 50

log = structlog.get_logger()


async def converge(reconcile: "Reconcile", components: Sequence[tuple[Component, str]]) -> tuple[Snapshot, Schedule]:
    """Go as far as is possible now."""
    last_start = math.inf
    while True:
        snapshot = await take_snapshot(reconcile, components)
        # New writes start only in the first half of the time that remains, which leaves time for status.
        last_start = min(last_start, (reconcile.clock.monotonic() + reconcile.deadline) / 2)
        if schedule := await _run_steps(reconcile, snapshot, last_start):
            await bookkeeping.drop_unused_entries(reconcile, snapshot, schedule)
            await bookkeeping.write_journal(reconcile, snapshot, schedule, ())
            return snapshot, schedule


async def run_protections(reconcile: "Reconcile", actions: Sequence[Action]) -> bool:
    """Run only the steps that guard a resource against deletion. Returns whether there were any."""
    protections = [action for action in actions if action.step.protects and action.key not in reconcile.tried]
    for batch in _batches(reconcile, protections):
        await _send(reconcile, batch)
    return bool(protections)


async def store_journal(reconcile: "Reconcile") -> None:
    """Write both copies, for what is bound to the owner. Status goes last, since it is the one that counts."""
    owner, journal = reconcile.owner, reconcile.journal
    annotations = {owner.serving.name(ANNOTATION): journal.annotation()}
    await owner.update(finalizer=owner.has_finalizer, annotations=annotations)
    await owner.write_status({"journal": journal.mirror()})


async def _run_steps(reconcile: "Reconcile", snapshot: Snapshot, last_start: float) -> Schedule | None:
    """Returns None if a new snapshot is needed."""
    clock, schedule = reconcile.clock, _schedule(reconcile, snapshot)
    if reconcile.paused:
        return None if await run_protections(reconcile, schedule.allowed) else schedule
    has_written = is_confirmed = False
    while (actions := _first_intents(schedule.next())) and clock.monotonic() < last_start:
        must_prepare = not has_written or any(_needs_preparation(reconcile, each) for each in actions)
        if must_prepare and not await _prepare(reconcile, snapshot, schedule):
            return None
        if not is_confirmed and any(action.step.prunes or action.step.irreversible for action in actions):
            await reconcile.confirm()
            is_confirmed = True
        elif reconcile.owner.is_in_doubt:
            await reconcile.owner.confirm()

        outcomes: list[tuple[Action, Outcome]] = []
        for batch in _batches(reconcile, actions):
            outcomes += zip(batch, await _send(reconcile, batch), strict=True)
            # When an adapter asks for a new plan, the remaining steps are stale.
            if clock.monotonic() >= last_start or not all(action.key in reconcile.tried for action in batch):
                break
            if _has_enough_open(reconcile.journal[batch[0].adapter].intents):
                break
        has_written = True
        if clock.monotonic() + snapshot.seconds > reconcile.deadline:
            reconcile.requeue(0)
            return schedule
        done = [(action, outcome) for action, outcome in outcomes if isinstance(outcome, Done)]
        if len(done) < len(outcomes) or reconcile.memory.repairs:
            return None
        if not (part := await plan_again(reconcile, snapshot, done)):
            return None
        if part is snapshot:
            # Every plan is new, so it is journalled and confirmed as that of a new snapshot would be.
            schedule, has_written, is_confirmed = _schedule(reconcile, snapshot), False, False
        else:
            schedule.update(part)
    # Only an uncached lookup can end a teardown.
    return None if has_written and snapshot.tearing_down else schedule


def _schedule(reconcile: "Reconcile", snapshot: Snapshot) -> Schedule:
    repairs, now = reconcile.memory.repairs, reconcile.clock.monotonic()
    actions = snapshot.actions if repairs else []
    for action in actions:
        if delay := repairs.delay(action.step, now):
            reconcile.tried[action.key] = Attempt(retry_after=delay)
    contested = [*repairs.contested([action.step for action in actions], now)]
    return Schedule(snapshot, reconcile.journal, reconcile.tried, contested)


def _needs_preparation(reconcile: "Reconcile", action: Action) -> bool:
    is_journalled = action.step.target.journal_entry in reconcile.journal[action.adapter].kinds
    return not is_journalled or action.step.intent is not None or bool(action.step.notes)


async def _prepare(reconcile: "Reconcile", snapshot: Snapshot, schedule: Schedule) -> bool:
    """All that must come before the allowed steps. Returns False if one of them has failed already."""
    coming, owner = [action for action in schedule.allowed if action.key not in reconcile.tried], reconcile.owner
    if reconcile.computed.guard and (prunes := schedule.prunes):
        with Boundary(reconcile.redactor):
            reconcile.computed.guard(prunes)
    if not await _check_access(reconcile, coming):
        return False
    await bookkeeping.write_journal(reconcile, snapshot, schedule, coming)
    # Once its resource is pruned, an intent that still stood open there could only be waited out.
    has_stale_intents = owner.deleting and Journal.of(owner).open_intents
    if has_stale_intents or any(
        plan.seals and not Journal.of(owner)[name].seals.issuperset(plan.seals) for name, plan in snapshot.plans.items()
    ):
        await owner.write_status({"journal": reconcile.journal.mirror()})
    return True


async def _check_access(reconcile: "Reconcile", coming: Sequence[Action]) -> bool:
    """Fail the steps that would add a journal entry which cannot be looked up. Returns whether there were none."""
    errors: dict[tuple[str, str], str] = {}
    for action in coming:
        name, entry = action.adapter, action.step.target.journal_entry
        if entry not in reconcile.journal[name].kinds and (name, entry) not in errors:
            errors[name, entry] = ""
            try:
                with Boundary(reconcile.redactor):
                    await reconcile.adapters[name].check_access(reconcile.scope(name), entry)
            except Exception as error:
                errors[name, entry] = reconcile.explain(error)
        if errors.get((name, entry)):
            reconcile.tried[action.key] = Attempt(errors[name, entry])
    return not any(errors.values())


def _first_intents(actions: Sequence[Action]) -> Sequence[Action]:
    opening = [position for position, action in enumerate(actions) if action.step.intent is not None]
    return actions[: opening[_MOST_NEW_INTENTS]] if len(opening) > _MOST_NEW_INTENTS else actions


def _has_enough_open(open_intents: Sequence[Intent]) -> bool:
    """Whether the adapter must plan again before it creates more. Bound intents do not go away by themselves."""
    bound = [each for each in open_intents if intents.is_bound(each)]
    return len(bound) >= intents.MOST_BOUND or any(each.result is None for each in bound)


def _batches(reconcile: "Reconcile", actions: Sequence[Action]) -> Iterator[list[Action]]:
    for (adapter, _), alike in itertools.groupby(actions, lambda each: (each.adapter, each.step.turn)):
        while batch := list(itertools.islice(alike, reconcile.adapters[adapter].steps_at_once)):
            yield batch


async def _send(reconcile: "Reconcile", batch: Sequence[Action]) -> list[Outcome]:
    """One write journals the intents of the whole batch."""
    record, now = reconcile.journal[batch[0].adapter], reconcile.clock.now()
    sends: dict[int, tuple[Intent | None, Intent]] = {}
    for i, step in ((i, action.step) for i, action in enumerate(batch) if action.step.intent is not None):
        previous = intents.matching(record.intents, step)
        sends[i] = _, sent = previous, intents.sending(previous, step, now, reconcile.owner.digest)
        record.intents = intents.with_intent(record.intents, sent.token, sent)
    outcomes: list[Outcome] = [Refused("not sent")] * len(batch)
    endings: list[Exception] = []

    async def send_one(i: int) -> None:
        # What ends the reconcile waits for the others, since a cancelled request may still land.
        try:
            outcomes[i] = Unknown("interrupted")
            outcomes[i] = await _execute(reconcile, batch[i], sends[i][1].token if i in sends else "")
        except Exception as error:
            endings.append(error)

    is_bound = any(intents.is_bound(sent) for _, sent in sends.values())
    try:
        # The write's precondition also proves that the spec which asked for these is still the current one.
        if is_bound:
            await store_journal(reconcile)
        elif sends:
            await reconcile.owner.write_status({"journal": reconcile.journal.mirror()})
        await _together(send_one, len(batch))
    finally:
        for i, (previous, sent) in sends.items():
            remains = intents.answered(previous, sent, outcomes[i])
            record.intents = intents.with_intent(record.intents, sent.token, remains)
            if is_bound:
                intents.remember(reconcile.scope(batch[0].adapter).hints, sent, remains)
    if endings:
        raise endings[0]
    if is_bound:
        # Until this is written, a kill loses the id.
        await reconcile.owner.write_status({"journal": reconcile.journal.mirror()}, despite_edits=True)
        if reconcile.owner.serving.existing:
            await store_journal(reconcile)
    for action, outcome in zip(batch, outcomes, strict=True):
        await _record(reconcile, action, outcome)
    return outcomes


async def _together(run: Callable[[int], Coroutine[Any, Any, None]], count: int) -> None:
    if count == 1:
        return await run(0)
    async with anyio.create_task_group() as tasks:
        for i in range(1, count):
            tasks.start_soon(run, i)
        return await run(0)


async def _execute(reconcile: "Reconcile", action: Action, token: str) -> Outcome:
    reconcile.loop.runtime.check_leadership()
    try:
        with Boundary(reconcile.redactor):
            outcome = await reconcile.adapters[action.adapter].execute(
                reconcile.scope(action.adapter), action.step, token
            )
    except OwnerChanged:
        raise
    except Exception as error:
        return Unknown(f"cannot {action.step}: {reconcile.explain(error)}")
    if isinstance(outcome, Done | Refused | Unknown):
        return outcome
    return Unknown(f"cannot {action.step}: execute returned {type(outcome).__name__}, not Done, Refused or Unknown")


async def _record(reconcile: "Reconcile", action: Action, outcome: Outcome) -> None:
    """A step stays untried if its adapter asks for a new plan."""
    step, mask = action.step, reconcile.redactor.mask
    if isinstance(outcome, Refused) and outcome.replan and reconcile.replans[action.key] < _MOST_REPLANS:
        reconcile.replans[action.key] += 1
        return
    reconcile.tried[action.key] = Attempt.of(step, outcome)
    if isinstance(outcome, Done):
        reconcile.memory.repairs.record(step, reconcile.clock.monotonic())
        reconcile.steps, reconcile.prunes = reconcile.steps + 1, reconcile.prunes + step.prunes
        log.info(step.verb, component=step.component, target=str(step.target), reason=mask(step.reason))
        if step.event:
            await reconcile.event(step.event, f"{step.target}: {step.reason}")
