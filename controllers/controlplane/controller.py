"""The ControlPlane controller: which revision a ControlPlane runs, and what it reports of that."""

from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any, NamedTuple

import anyio.from_thread

from adapters.kubernetes import Manifests
from controllers.controlplane import access, guard, pods, revisions, served, unread
from controllers.controlplane.api import BLUEPRINT, REVISION, ControlPlane, ControlPlaneStatus
from controllers.controlplane.catalog import Catalog, Edition
from controllers.controlplane.rendering import Rendering
from controllers.controlplane.served import Record
from reconciler import (
    ComponentSet,
    Context,
    Controller,
    Invalid,
    Object,
    ReconcileError,
    Result,
    Rule,
    TerminalError,
    Verdict,
    Waiting,
)

_COMMON_KINDS = (
    *("v1/ConfigMap", "v1/Secret", "v1/Service", "v1/ServiceAccount", "v1/PersistentVolumeClaim"),
    *("apps/v1/Deployment", "apps/v1/StatefulSet", "apps/v1/DaemonSet", "batch/v1/Job", "batch/v1/CronJob"),
    *("rbac.authorization.k8s.io/v1/Role", "rbac.authorization.k8s.io/v1/RoleBinding"),
    *("networking.k8s.io/v1/Ingress", "networking.k8s.io/v1/NetworkPolicy"),
    *("policy/v1/PodDisruptionBudget", "autoscaling/v2/HorizontalPodAutoscaler", "reconciler.dev/v1alpha1/NodePool"),
)

control_planes = Controller(
    ControlPlane,
    adapter=Manifests(*_COMMON_KINDS),
    rules=[Rule.for_kind(kind) for kind in (BLUEPRINT, REVISION, "v1/Namespace")],
    paused_until=lambda plane: plane.spec.paused_until,
)


class _Choice(NamedTuple):
    edition: Edition
    obstacle: ReconcileError | None = None
    """Why that is not the revision that it is due to run."""
    held_by: str = ""
    """In a preview of the one that it is due to run: why it may not yet."""
    misfit: Edition | None = None
    """The one that it is due to run, if the obstacle is that its values do not fit."""


@control_planes.components
def from_blueprint(plane: ControlPlane, context: Context) -> ComponentSet[ControlPlane]:
    """A plain function, so that it has a thread in which to evaluate expressions."""
    shown: Object = {"valuesSchema": None}
    try:
        rendering, component_set = anyio.from_thread.run(_prepare, plane, context, shown)
    except ReconcileError as error:
        error.status_fields = shown
        raise
    rendering.evaluate_ahead()
    return replace(component_set, components=rendering.components())


async def _prepare(plane: ControlPlane, context: Context, shown: Object) -> tuple[Rendering, ComponentSet[Any]]:
    """The set has all but its components, which the rendering gives.

    `shown` has the status fields to write even if this fails. A tenant needs the schema most when it does.
    """
    # A Blueprint's status changes with every ControlPlane's, and must not wake all the others.
    blueprint = await context.get(BLUEPRINT, plane.spec.blueprint, status=False)
    if blueprint is None:
        # Terminal, because the read above wakes this owner when the Blueprint appears.
        raise TerminalError(f"spec.blueprint: there is no Blueprint named {plane.spec.blueprint}")
    catalog, status = Catalog(blueprint, context), plane.status or ControlPlaneStatus()
    before = await served.read(plane, catalog)
    has_cluster_scope = await access.admit(plane, before, catalog, context)
    shown["valuesSchema"] = status.values_schema if before else None
    choice = await _choose(plane, before, catalog, context)
    if not (described := (choice.misfit or choice.edition).blueprint).fatal:
        shown["valuesSchema"] = described.public_schema
    rendering = Rendering(choice.edition.blueprint, plane, confined=not has_cluster_scope)

    record = (before or Record(blueprint=catalog.name)).model_copy()
    record.unread_values = await unread.check(plane, before, choice.edition, catalog)
    record.cluster_scope |= has_cluster_scope
    after = served.moved(record, choice.edition.revision, was_ready=status.previous_revision is None)
    after.version = choice.edition.version
    is_paused, rollout = context.paused, catalog.policy.rollout
    is_timed = bool(rollout and (rollout.waves or rollout.deadline))
    # Which revision is good decides only whether it may go to another. A rollout's end need not wake the whole fleet.
    if not (choice.obstacle or is_paused or catalog.has_withheld):
        context.ignore_annotations(blueprint, (revisions.GOOD, revisions.GOOD_CONTENT, revisions.FLEET))

    def report(_: ControlPlane, context: Context) -> Result:
        outputs, failures = rendering.outputs(context)
        fields: Object = {"outputs": outputs or None, **shown}
        with suppress(ReconcileError):
            fields["podsUpdated"] = pods.updated(context.inventory) or None
        if not is_paused or context.verdict.holds:
            is_ready = bool(context.verdict.holds and not failures)
            fields |= _arrival(choice.edition, after, status, is_ready=is_ready, is_timed=is_timed)
        elif before or not status.served:
            fields["served"] = record.for_status()
        return _result(fields, failures, choice.obstacle)

    # Outputs block while they are evaluated, so only they are worth a thread.
    async def report_at_once(_: ControlPlane, context: Context) -> Result:
        return report(plane, context)

    return rendering, ComponentSet(
        (),
        status=report if choice.edition.blueprint.outputs else report_at_once,
        annotations=served.annotations(after, plane, catalog),
        held_by=choice.held_by,
    )


async def _choose(plane: ControlPlane, record: Record | None, catalog: Catalog, context: Context) -> _Choice:
    if pinned := await access.pinned(plane, record, catalog):
        return _Choice(pinned)
    due, ran = await _due(plane, record, catalog, context), served.present(record)
    # One that was restored with no record is taken to be where a rollout would start it.
    if not ran and catalog.policy.rollout and served.is_restored(plane):
        ran = catalog.good
    if ran and ran.digest == due.revision.digest and due.revision.number:
        return _Choice(due)
    present = await catalog.find(ran)
    # A ControlPlane can be kept only on a revision that is stored, so it follows an edit once that has its number.
    if present and catalog.announced and not due.revision.number and not context.preview:
        return _Choice(present)
    if ran and ran.digest == due.revision.digest:
        return _Choice(due)

    if misnaming := catalog.misnaming(due):
        refusal = Invalid("", f"the Blueprint {catalog.name} is invalid: {misnaming}")
        if not present or context.preview:
            raise refusal
        return _Choice(present, refusal)
    if fault := _fault(due, plane):
        if not present or context.preview or _fault(present, plane):
            # Rendering it raises the fault again.
            return _Choice(due)
        return _Choice(present, fault, misfit=None if due.blueprint.fatal else due)
    if not (objection := await guard.objection(plane, record, present, due, catalog, context)):
        return _Choice(due)
    # A plan shows what waits for approval, unless it is a plan of the tenant's own edit, which does not wait.
    if context.preview and (not present or not due.revision.number or served.is_unedited(plane)):
        return _Choice(due, held_by=str(objection))
    if not present or _fault(present, plane):
        raise objection
    return _Choice(present, objection)


async def _due(plane: ControlPlane, record: Record | None, catalog: Catalog, context: Context) -> Edition:
    if not catalog.policy.rollout:
        return await catalog.latest()
    # A plan for an edit shows what the rollout would come to.
    if context.preview and not (latest := await catalog.latest()).revision.number:
        return latest
    if edition := await access.assigned(plane, record, catalog):
        return edition
    if context.preview:
        return await catalog.find(catalog.good) or latest
    raise Waiting(f"waiting for the rollout of the Blueprint {catalog.name} to give it a revision")


def _fault(edition: Edition, plane: ControlPlane) -> TerminalError | None:
    """What is wrong with the revision as a whole, or with the values for it."""
    try:
        Rendering(edition.blueprint, plane)
    except TerminalError as error:
        return error
    return None


def _arrival(edition: Edition, record: Record, status: ControlPlaneStatus, *, is_ready: bool, is_timed: bool) -> Object:
    revision, previous = edition.revision, status.previous_revision
    ran = served.running(status) or served.present(status.served)
    # An edit that has only been given its number is no move.
    is_a_move = ran != revision and ran != revision._replace(number=0)
    if previous is None and is_a_move and status.components:
        previous = status.revision or 0
    began = datetime.now(UTC).replace(microsecond=0) if is_a_move or not status.revision_time else status.revision_time
    return {
        "revision": revision.number or None,
        "revisionDigest": revision.digest if revision.number else None,
        "version": edition.version,
        "revisionTime": began if is_timed else None,
        "previousRevision": None if is_ready else previous,
        "served": record.for_status(),
    }


def _result(status: Object, output_failures: list[ReconcileError], obstacle: ReconcileError | None) -> Result:
    # The engine's own reasons for Ready come first, so a wait for approval also has a condition to itself.
    is_held = isinstance(obstacle, guard.WaitingForApproval)
    conditions = {guard.CONDITION: Verdict(True, guard.CONDITION, str(obstacle)) if is_held else None}
    if not (failure := obstacle or min(output_failures, key=lambda each: isinstance(each, Waiting), default=None)):
        return Result(status=status, conditions=conditions)
    conditions["Ready"] = Verdict(False, failure.condition_reason, f"{'' if obstacle else 'outputs: '}{failure}")
    is_passing = not isinstance(failure, TerminalError | Waiting)
    return Result(status=status, conditions=conditions, requeue_after=1.0 if is_passing else None)
