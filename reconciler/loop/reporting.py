"""The status write that ends a reconcile, and the Event that announces a change of Ready."""

from typing import TYPE_CHECKING

import structlog

from reconciler.api.conditions import READY, Verdict, merge_conditions
from reconciler.api.errors import TerminalError
from reconciler.api.resource import Status
from reconciler.kube.backoff import Backoff
from reconciler.kube.errors import KubeError, UnprocessableEntity
from reconciler.kube.kinds import Object
from reconciler.loop import results
from reconciler.loop.owner import OwnerChanged

if TYPE_CHECKING:
    from reconciler.loop.reconcile import Reconcile

_RETRIES, _BACKOFF = 3, Backoff(first=0.05, longest=0.5)

log = structlog.get_logger()


async def write_status(reconcile: "Reconcile", *, only_results: bool) -> None:
    """It raises nothing. With `only_results`, the owner has changed, so all else that was found is out of date."""
    last = reconcile.last_ready
    try:
        if not only_results:
            try:
                await store_results(reconcile, _findings(reconcile))
            except TerminalError as error:
                # No status could be written beside a result that the server will not take, so that one waits.
                reconcile.fail(error)
                reconcile.retry = True
                await _write_despite_refusal(reconcile)
                return await _announce(reconcile, last)
            reconcile.reader.release_unread()
            await _announce(reconcile, last)
    except OwnerChanged:
        reconcile.requeue(0)
    except Exception as error:
        log.warning("cannot write status", error=reconcile.explain(error))
        reconcile.retry = True
    else:
        if not only_results:
            return None
    return await _insist(reconcile)


async def store_results(reconcile: "Reconcile", findings: Object | None = None) -> None:
    """Write what functions have returned. Raises `TerminalError` if the server will not take it."""
    memory, owner = reconcile.memory, reconcile.owner
    results.collect_late(memory, reconcile.loop.program.model)
    written = dict(memory.unstored)
    fields = results.as_status(written, results.conditions_of(owner, memory), reconcile.clock.now())
    try:
        if findings is not None:
            await _write(reconcile, findings | fields, fields["conditions"])
        elif written:
            await _put(reconcile, fields | {"conditions": fields["conditions"] or None}, despite_edits=False)
    except UnprocessableEntity as error:
        if written or findings:
            raise TerminalError(f"the server refuses what a function has returned: {error}") from None
        raise
    results.settle(memory, written, owner.status)


async def _write_despite_refusal(reconcile: "Reconcile") -> None:
    """What the server refuses may be a status function's fields, and Ready must still say so."""
    findings, conditions = _findings(reconcile), results.conditions_of(reconcile.owner, reconcile.memory)
    try:
        await _write(reconcile, findings, conditions)
    except UnprocessableEntity:
        own = [field.alias for field in Status.model_fields.values()]
        await _write(reconcile, {name: value for name, value in findings.items() if name in own}, conditions)


def _findings(reconcile: "Reconcile") -> Object:
    # A journal that could not be read is left as it is.
    journal = {"journal": reconcile.journal.mirror()} if reconcile.has_journal else {}
    return {**reconcile.status, **journal, "observedGeneration": reconcile.owner.generation}


async def _write(reconcile: "Reconcile", fields: Object, conditions: list[Object]) -> None:
    mask, generation = reconcile.redactor.mask, reconcile.owner.generation
    verdicts = {name: each and each._replace(message=mask(each.message)) for name, each in reconcile.conditions.items()}
    merged = merge_conditions(conditions, verdicts, generation, reconcile.clock.now())
    await _put(reconcile, fields | {"conditions": merged}, despite_edits=True)


async def _put(reconcile: "Reconcile", fields: Object, *, despite_edits: bool) -> None:
    await reconcile.owner.write_status(fields, despite_edits=despite_edits)
    if reconcile.owner.serving.existing:
        reconcile.memory.conditions = fields["conditions"]


async def _insist(reconcile: "Reconcile") -> None:
    """Try again at once to store results, since a process that is stopping will have no further reconcile."""
    for failures in range(_RETRIES):
        if not reconcile.memory.unstored:
            return
        await reconcile.clock.sleep(_BACKOFF.delay(failures) if failures else 0)
        try:
            if not await reconcile.owner.reload():
                return
            # The owner may have been edited, and this reconcile has not acted on that.
            reconcile.requeue(0 if not reconcile.retry else reconcile.requeue_after)
            await store_results(reconcile)
        except (KubeError, OwnerChanged):
            continue
        except TerminalError:
            return


async def _announce(reconcile: "Reconcile", last: Verdict | None) -> None:
    ready, owner = reconcile.last_ready, reconcile.owner
    if not ready or (last and last.message == ready.message):
        return
    if reconcile.has_error:
        log.warning("not ready", reason=ready.reason, message=ready.message)
        await reconcile.event(ready.reason, ready.message, warning=True)
    # To an owner with no status, success is told too, unless the process has only started again.
    elif owner.serving.existing and (last or reconcile.steps):
        await reconcile.event(
            READY if ready.holds else ready.reason, ready.message or f"{owner.serving.operator} is done"
        )
