"""Which markers an owner needs, decided by a pure function, and the writes that bring that about."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import structlog

from reconciler.api.plan import Resource
from reconciler.kube.errors import ApiError, KubeError

if TYPE_CHECKING:
    from reconciler.loop.reconcile import Reconcile

_DENIED = (400, 403, 422)

log = structlog.get_logger()


class Facts(NamedTuple):
    existing: Sequence[Resource]
    planned: Sequence[Resource]
    """The targets of the steps that are no prunes, whether or not they may run yet."""
    coming: Sequence[Resource]
    """Those of them that are about to be written."""
    outlasts: Callable[[str], bool]
    is_writing: bool
    """Steps are about to run, if only prunes."""
    has_anchor: bool
    could_leak: bool
    has_open_intents: bool
    is_blind: bool
    """A lookup has failed, so more may exist."""
    is_rendered: bool
    """Without the renders, a marker may be there for a step that is yet to come."""
    is_ready: bool
    """A component that is not ready may plan a create later, such as after a backoff."""


class Needs(NamedTuple):
    """For each marker: True to have it, False to remove it, and None to leave it as it is."""

    witness: bool | None
    anchor: bool | None
    must_anchor_existing: bool = False
    """A new anchor then calls for another reconcile."""


def needs(facts: Facts) -> Needs:
    def must_outlast(resources: Sequence[Resource]) -> bool:
        return any(each.collectable and facts.outlasts(each.component) for each in resources)

    def lacks_evidence(further: Sequence[Resource]) -> bool:
        """Whether a teardown would delete something, and no resource would show that it was to be orphaned."""
        resources = [*facts.existing, *further]
        is_exposed = facts.has_open_intents or not all(each.kept for each in resources)
        return facts.could_leak and is_exposed and not any(each.referenced for each in resources)

    if must_outlast(facts.existing):
        return Needs(witness=True, anchor=True, must_anchor_existing=True)
    if (facts.is_writing or facts.has_anchor) and must_outlast(facts.planned):
        return Needs(witness=True, anchor=True)
    unneeded = False if facts.is_rendered and not facts.is_blind else None
    if (facts.is_writing or not facts.is_blind) and lacks_evidence(facts.coming):
        return Needs(witness=True, anchor=unneeded)
    is_superseded = any(each.referenced for each in facts.existing)
    may_be_needed = facts.has_anchor or lacks_evidence(facts.planned) or not (facts.is_ready or is_superseded)
    return Needs(witness=None if may_be_needed else unneeded, anchor=unneeded)


async def meet(reconcile: "Reconcile", needed: Needs) -> None:
    """A cluster that will not have the markers gets a warning, and is served."""
    owner, anchor, witness = reconcile.owner, reconcile.anchor, reconcile.witness
    had_anchor = bool(anchor.found)
    try:
        await witness.read_cached()
        await anchor.free_earlier_orphans()
        if needed.witness and not witness.refers_to(owner.uid):
            # The event for a stripped reference can arrive ahead of the owner's deletion.
            await owner.confirm()
            await witness.create()
        if needed.anchor and owner.key.namespace and not anchor.reference:
            await anchor.create()
            if anchor.reference and needed.must_anchor_existing:
                reconcile.requeue(0)
        if needed.anchor is False:
            await anchor.remove(orphan=True)
        # The witness and the finalizer were kept for its sake. If the collector was quick, no event is left to come.
        if had_anchor and not anchor.found:
            reconcile.requeue(0)
        if needed.witness is False:
            await witness.delete()
    except KubeError as error:
        is_denied = isinstance(error, ApiError) and error.code in _DENIED
        if not is_denied and (needed.witness or witness.found or anchor.found):
            raise
        if needed.witness and reconcile.memory.warning != str(error):
            reconcile.memory.warning = str(error)
            disorder = ", and one with --cascade=foreground keeps no order" if needed.anchor else ""
            message = f"a delete with --cascade=orphan may be taken for an ordinary one{disorder}: {error}"
            log.warning("no witness", reason=message)
            await reconcile.event("NoCascadeWitness", message, warning=True)
