"""The Blueprint controller."""

from functools import partial

from controllers.controlplane import revisions
from controllers.controlplane.api import BLUEPRINT, Blueprint, BlueprintRevision
from controllers.controlplane.blueprint import CompiledBlueprint
from controllers.controlplane.revisions import Content, Revision
from controllers.controlplane.rollout.adapter import Rollouts
from controllers.controlplane.rollout.planner import COMPONENT, Wanted
from reconciler import Component, ComponentSet, Controller, Invalid, Object, ReadContext, Result, TerminalError, Verdict

_UNRESTRICTED = "ClusterScopeUnrestricted"
_WARNING = (
    "warning: whoever may create a ControlPlane, in any namespace, gets this Blueprint's cluster-scoped objects; "
    "set spec.namespaceSelector"
)

_rollouts = Rollouts()
blueprints = Controller(Blueprint, name="controlplane.blueprint", adapters=[_rollouts], crds=[BlueprintRevision])


@blueprints.components
async def revise(blueprint: Blueprint, context: ReadContext) -> ComponentSet[Blueprint]:
    metadata, spec = blueprint.metadata, blueprint.spec
    # Only the fields that are stored, so that the digest is the one that others compute from the object.
    stored = {"metadata": {"name": metadata.name}, "spec": spec.model_dump(exclude_unset=True)}
    content = await Content.gather(stored, partial(context.get, BLUEPRINT, status=False))
    compiled = revisions.compiled(content.digest, lambda: content)
    errors = "; ".join(compiled.errors)
    if context.preview:
        if errors:
            raise Invalid("", errors)
        return ComponentSet(())

    selector = spec.namespace_selector
    is_open = spec.allow_cluster_scope and not (selector and (selector.match_labels or selector.match_expressions))
    was_told = blueprint.status and any(each.type == _UNRESTRICTED for each in blueprint.status.conditions)
    wanted = Wanted(
        metadata.name,
        metadata.uid,
        content,
        spec.rollout,
        Revision.parse(metadata.annotations.get(revisions.ANNOTATION)),
        Revision.parse(metadata.annotations.get(revisions.GOOD)),
        errors,
        {_UNRESTRICTED: _WARNING} if is_open and not was_told else {},
        partial(_misfit, compiled),
    )

    async def render(_: Blueprint) -> Wanted:
        return wanted

    async def report(_: Blueprint) -> Result:
        ready = Verdict(False, Invalid.condition_reason, errors) if errors else None
        warning = Verdict(True, "NoNamespaceSelector", _WARNING) if is_open else None
        return Result(conditions={"Ready": ready, _UNRESTRICTED: warning})

    return ComponentSet([Component(COMPONENT, render, adapter=_rollouts)], status=report)


def _misfit(blueprint: CompiledBlueprint, values: Object) -> str:
    try:
        blueprint.values(values)
    except TerminalError as error:
        return str(error)
    return ""
