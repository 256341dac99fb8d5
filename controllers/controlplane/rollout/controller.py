"""The Blueprint controller."""

import secrets
from functools import partial

from controllers.controlplane import pinning, revisions, versions
from controllers.controlplane.api import Blueprint, BlueprintRevision
from controllers.controlplane.blueprint import CompiledBlueprint
from controllers.controlplane.revisions import Content, Revision
from controllers.controlplane.rollout.adapter import Rollouts
from controllers.controlplane.rollout.planner import COMPONENT
from controllers.controlplane.rollout.progress import Wanted
from controllers.controlplane.rollout.report import ROLLOUT_COMPLETE
from reconciler import Component, ComponentSet, Context, Controller, Invalid, Object, Result, TerminalError, Verdict

_UNRESTRICTED = "ClusterScopeUnrestricted"
_OPEN = Verdict(
    True,
    "EveryNamespace",
    "warning: whoever may create a ControlPlane, in any namespace, gets this Blueprint's cluster-scoped objects; "
    "set spec.namespaceSelector to fewer",
)
_CLOSED = Verdict(
    True,
    "NoNamespaceSelector",
    "ControlPlanes that are already served go on in any namespace, and new ones are refused; "
    "set spec.namespaceSelector, to {} for every namespace",
)

_rollouts = Rollouts()
# The right to read a repository's Secret comes with the ControlPlanes' controller. Stated here, it would have `plan`
# list the Blueprints for every Secret that it is given.
blueprints = Controller(
    Blueprint, name="controlplane.blueprint", adapters=[_rollouts], crds=[BlueprintRevision], sharded=False
)


@blueprints.components
async def revise(blueprint: Blueprint, context: Context) -> ComponentSet[Blueprint]:
    metadata, spec = blueprint.metadata, blueprint.spec
    # Only the fields that are stored, so that the digest is the one that others compute from the object.
    identity = {"name": metadata.name, "uid": metadata.uid, "annotations": metadata.annotations}
    pinned = await pinning.pin({"metadata": identity, "spec": spec.model_dump(exclude_unset=True)}, context)
    content = pinned.content
    compiled = await revisions.compiled(content.digest, lambda: content)
    names = versions.read(metadata.annotations)
    errors = "; ".join(filter(None, (*compiled.errors, versions.reuse(names, content.version, content.digest))))
    if context.preview:
        if errors:
            raise Invalid("", errors)
        return ComponentSet(())

    selector = spec.namespace_selector
    is_open = spec.allow_cluster_scope and not (selector and (selector.match_labels or selector.match_expressions))
    warning = (_OPEN if selector else _CLOSED) if is_open else None
    told = [each.reason for each in (blueprint.status.conditions if blueprint.status else ())]
    annotations = metadata.annotations
    good = Revision.parse(annotations.get(revisions.GOOD))
    copy = Content.from_packed(annotations.get(revisions.GOOD_CONTENT, ""))
    uid, _, size = annotations.get(revisions.FLEET, "").partition("/")
    signing_key = annotations.get(revisions.SIGNING_KEY) or secrets.token_hex(16)
    wanted = Wanted(
        metadata.name,
        metadata.uid,
        content,
        spec.rollout,
        Revision.parse(annotations.get(revisions.ANNOTATION)),
        good,
        errors,
        {_UNRESTRICTED: warning.message} if warning and warning.reason not in told else {},
        partial(_misfit, compiled),
        good_content=copy if copy and good and (copy.digest, copy.name) == (good.digest, metadata.name) else None,
        is_recorded=bool(uid),
        expected_planes=None if uid in ("", metadata.uid) else _number(size),
        # An approval by number that came with a new Blueprint was meant for a revision of an earlier one.
        first_number=_number(annotations.get(revisions.APPROVED, "")) + 1,
        failed=annotations.get(revisions.FAILED, ""),
        retry=annotations.get(revisions.RETRY),
        versions=names,
        signing_key=signing_key,
    )
    kept = {revisions.SIGNING_KEY: signing_key}
    kept |= pinned.annotations(annotations)
    if selector:
        kept[revisions.LAST_SELECTOR] = selector.model_dump_json(exclude_defaults=True)

    async def render(_: Blueprint) -> Wanted:
        return wanted

    async def report(_: Blueprint) -> Result:
        ready = Verdict(False, Invalid.condition_reason, errors) if errors else None
        conditions = {"Ready": ready, _UNRESTRICTED: warning}
        if obstacle := pinned.obstacle:
            unpulled = Verdict(False, obstacle.condition_reason, str(obstacle))
            conditions |= {"Ready": unpulled, ROLLOUT_COMPLETE: unpulled}
        return Result(conditions=conditions, status=pinned.status(), requeue_after=pinned.retry_after)

    return ComponentSet([Component(COMPONENT, render, adapter=_rollouts)], status=report, annotations=kept)


def _number(text: str) -> int:
    return int(text) if text.isdecimal() and len(text) < 9 else 0


def _misfit(blueprint: CompiledBlueprint, values: Object) -> str:
    try:
        blueprint.values(values)
    except TerminalError as error:
        return str(error)
    return ""
