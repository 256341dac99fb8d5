"""The prune guard: whether a ControlPlane may move to a revision that nobody has approved.

Guarantees: the decision is taken before any object of the revision is applied, and what is unknown counts as a loss.
Assumptions: the revision is recorded on the ControlPlane before its first step, so every object that a revision made
is seen as that revision's by the next decision.
"""

from functools import partial

import anyio.from_thread
import anyio.to_thread

from controllers.controlplane import revisions, served, volumes
from controllers.controlplane.api import ControlPlane, ControlPlaneStatus
from controllers.controlplane.catalog import Catalog, Edition
from controllers.controlplane.losses import Loss, describe, losses
from controllers.controlplane.outlines import Outliner, may_want
from controllers.controlplane.revisions import Revision
from controllers.controlplane.served import Record
from reconciler import Context, KindName, ReconcileError, TerminalError, Waiting

CONDITION = "WaitingForApproval"


class WaitingForApproval(Waiting):
    condition_reason = CONDITION


async def objection(
    plane: ControlPlane,
    record: Record | None,
    present: Edition | None,
    due: Edition,
    catalog: Catalog,
    context: Context,
) -> ReconcileError | None:
    """Why it must stay on its `present` revision, which is None if that is unknown or gone."""
    status = plane.status or ControlPlaneStatus()
    if catalog.policy.prune_policy == "Automatic" or catalog.approves(due.revision):
        return None
    # It is new, or its tenant has chosen another Blueprint.
    if not record and (status.served or not (status.components or served.is_restored(plane))):
        return None
    # Its objects may not be back yet, so only its revision could tell what it has.
    ran = served.claimed(plane) if served.is_restored(plane) else None
    if ran and ran.digest != due.revision.digest and not await catalog.find(ran):
        cause = f"it is unknown what {due} would take away, since revision {ran.number} has not been restored"
        return WaitingForApproval(f"{cause}; {_remedy(due, catalog, context)}")
    former = present
    if record and present and _is_rollback(present.revision, due.revision, catalog.good):
        # What the bad revision alone has added may go. What the tenant had before it still counts.
        if not record.last_ready:
            return None
        last_ready = Revision.parse(record.last_ready)
        former = due if last_ready and last_ready.digest == due.revision.digest else await catalog.find(last_ready)

    matters = partial(_matters, is_staged=bool(catalog.policy.rollout))
    # Only what the former revision wanted can be lost.
    if former and not may_want(former.blueprint, matters):
        return None
    is_unsettled = not status.components or any(each.type == CONDITION for each in status.conditions)
    compare = partial(_compare, plane, former, due, bool(catalog.policy.rollout), is_unsettled, await context.observe())
    try:
        found = await anyio.to_thread.run_sync(compare, abandon_on_cancel=True)
    except ReconcileError as error:
        # A preview shows a failed lookup by itself, and `render` can look nothing up.
        return None if context.preview else ReconcileError(f"cannot tell what {due} would take away: {error}")
    if not found:
        return None
    if all(each.doubt for each in found) and not isinstance(doubt := found[0].doubt, Waiting):
        sort = TerminalError if isinstance(doubt, TerminalError) else ReconcileError
        return sort(f"{due} is not applied, since it {describe(found)}")
    return WaitingForApproval(f"{due} {describe(found)}; {_remedy(due, catalog, context)}")


def _remedy(due: Edition, catalog: Catalog, context: Context) -> str:
    if catalog.announced or context.preview:
        return f"approve it with `reconciler rollout approve blueprint/{catalog.name}`"
    # No process serves the Blueprint, so its edits get no numbers.
    return f"approve it with the annotation {revisions.APPROVED}={due.revision} on the Blueprint"


def _is_rollback(present: Revision, due: Revision, good: Revision | None) -> bool:
    """A ControlPlane that is still behind the last good revision is going forward to it."""
    return bool(good and due.digest == good.digest and present.number > good.number)


def _matters(kind: KindName, *, is_staged: bool) -> bool:
    return is_staged or kind.holds_data or kind.kind in volumes.KINDS


def _compare(
    plane: ControlPlane, former: Edition | None, due: Edition, is_staged: bool, is_unsettled: bool, context: Context
) -> list[Loss]:
    existing, matters = context.inventory, partial(_matters, is_staged=is_staged)
    has_data = any(each.holds_data or any(mount.claim for mount in volumes.mounts(each.data)) for each in existing)
    if not (has_data or (is_staged and existing)) and not (is_unsettled and former):
        return []
    after = Outliner(due.blueprint, plane)
    after.former = before = former and Outliner(former.blueprint, plane)
    return losses(
        existing,
        [*before.outlines(matters, context)] if before else None,
        [*after.outlines(matters, context)],
        plane.metadata.namespace,
        every_deletion=is_staged,
        presume_existence=is_unsettled,
        claims_in=partial(anyio.from_thread.run, context.list, "v1/PersistentVolumeClaim"),
    )
