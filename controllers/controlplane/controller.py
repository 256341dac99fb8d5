"""The ControlPlane controller: which revision a ControlPlane may run, and what it reports of that."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from adapters.kubernetes import Manifests
from controllers.controlplane import revisions
from controllers.controlplane.api import BLUEPRINT, REVISION, BlueprintPolicy, ControlPlane, ControlPlaneStatus
from controllers.controlplane.blueprint import CompiledBlueprint
from controllers.controlplane.rendering import Rendering
from controllers.controlplane.revisions import Content, Revision
from reconciler import (
    ComponentSet,
    Context,
    Controller,
    Invalid,
    Object,
    ReadContext,
    Result,
    Rule,
    Step,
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


class NotPermitted(TerminalError):
    condition_reason = "NotPermitted"


class WaitingForApproval(Waiting):
    condition_reason = "WaitingForApproval"


class _Choice(NamedTuple):
    blueprint: CompiledBlueprint
    revision: Revision | None
    """None for an edit that has not been given its number yet."""
    staged: bool = False
    """A rollout has given it to the ControlPlane."""


@control_planes.components
async def from_blueprint(plane: ControlPlane, context: ReadContext) -> ComponentSet[ControlPlane]:
    # A Blueprint's status changes with every ControlPlane's, and must not wake all the others.
    blueprint = await context.get(BLUEPRINT, plane.spec.blueprint, status=False)
    if blueprint is None:
        # Terminal, because the read above wakes this owner when the Blueprint appears.
        raise TerminalError(f"spec.blueprint: there is no Blueprint named {plane.spec.blueprint}")
    policy = BlueprintPolicy.model_validate(blueprint["spec"])
    await _check_permission(plane, policy, context)
    choice = await _choose(plane, blueprint, policy, context)
    rendering = Rendering(choice.blueprint, plane, confined=not policy.allow_cluster_scope)

    status, revision = plane.status or ControlPlaneStatus(), choice.revision
    is_new_to_it = revision != _running(status)
    previous = (status.revision or 0) if is_new_to_it and status.components else None
    previous = status.previous_revision if status.previous_revision is not None else previous
    approved = blueprint["metadata"].get("annotations", {}).get(revisions.APPROVED)
    is_approved = revision and approved in (str(revision), str(revision.number))
    is_guarded = choice.staged and not is_approved and (is_new_to_it or previous is not None)

    def guard(prunes: Sequence[Step]) -> None:
        if revision and (doomed := sorted(str(step.target) for step in prunes if step.verb == "delete")):
            approve = f"approve it with `reconciler rollout approve blueprint/{plane.spec.blueprint}`"
            raise WaitingForApproval(f"revision {revision.number} would delete {', '.join(doomed)}; {approve}")

    def report(_: ControlPlane, context: Context) -> Result:
        return _report(revision, previous if choice.staged else None, rendering, context)

    # Outputs block while they are evaluated, so only they are worth a thread.
    async def report_at_once(_: ControlPlane, context: Context) -> Result:
        return report(plane, context)

    reporter = report if choice.blueprint.outputs else report_at_once
    return ComponentSet(rendering.components(), status=reporter, guard=guard if is_guarded else None)


def _running(status: ControlPlaneStatus | None) -> Revision | None:
    return Revision.in_status(status.model_dump(include={"revision", "revision_digest"})) if status else None


async def _check_permission(plane: ControlPlane, policy: BlueprintPolicy, context: ReadContext) -> None:
    if policy.namespace_selector:
        namespace = await context.get("v1/Namespace", name := plane.metadata.namespace)
        # `render` need not be given the Namespace.
        if namespace is None and context.preview:
            return
        labels = {"kubernetes.io/metadata.name": name, **(namespace or {}).get("metadata", {}).get("labels", {})}
        if not policy.namespace_selector.matches(labels):
            selector = f"the namespaceSelector of the Blueprint {plane.spec.blueprint}"
            raise NotPermitted(f"the namespace {name} does not match {selector}, so nothing is changed or pruned")


async def _choose(plane: ControlPlane, blueprint: Object, policy: BlueprintPolicy, context: ReadContext) -> _Choice:
    async def stored(number: int) -> _Choice | None:
        if not (
            found := await context.get(REVISION, revisions.object_name(plane.spec.blueprint, number), status=False)
        ):
            return None
        digest = found["spec"]["digest"]
        return _Choice(revisions.compiled(digest, partial(Content.unpack, found)), Revision(number, digest))

    if plane.spec.revision:
        if pinned := await stored(plane.spec.revision):
            if (ran := _running(plane.status)) and ran.number == plane.spec.revision and ran != pinned.revision:
                cause = f"the Blueprint was recreated, and its revision {ran.number} is not the one that was pinned"
                raise Invalid("spec.revision", f"{cause}; pin another, or remove the pin")
            return pinned
        raise Invalid("spec.revision", f"the Blueprint {plane.spec.blueprint} has no revision {plane.spec.revision}")

    # Without `rollout`, nothing waits for the Blueprint's own controller, which another process may be running.
    if not policy.rollout or context.preview:
        content = await Content.gather(blueprint, partial(context.get, BLUEPRINT, status=False))
        newest = Revision.parse(blueprint["metadata"].get("annotations", {}).get(revisions.ANNOTATION))
        newest = newest if newest and newest.digest == content.digest else None
        live = _Choice(revisions.compiled(content.digest, lambda: content), newest)
        # A plan for an edit shows what the rollout would come to.
        if not policy.rollout or not newest:
            return live

    for each in revisions.candidates(plane.metadata.annotations.get(revisions.ANNOTATION), _running(plane.status)):
        if (choice := await stored(each.number)) and choice.revision == each:
            return choice._replace(staged=True)
    if context.preview:
        status = (await context.get(BLUEPRINT, plane.spec.blueprint) or {}).get("status", {})
        return await stored(status.get("lastGoodRevision", 0)) or live
    raise Waiting(f"waiting for the rollout of the Blueprint {plane.spec.blueprint} to give it a revision")


def _report(revision: Revision | None, previous: int | None, rendering: Rendering, context: Context) -> Result:
    outputs, failures = rendering.outputs(context)
    status: Object = {"outputs": outputs or None}
    if context.verdict.reason != "Paused":
        status |= {"revision": revision and revision.number, "revisionDigest": revision and revision.digest}
        status["previousRevision"] = None if context.verdict.holds and not failures else previous
    if not failures:
        return Result(status=status)
    failure = min(failures, key=lambda each: isinstance(each, Waiting))
    ready = Verdict(False, failure.condition_reason, f"outputs: {failure}")
    is_passing = not isinstance(failure, TerminalError | Waiting)
    return Result(status=status, conditions={"Ready": ready}, requeue_after=1.0 if is_passing else None)
