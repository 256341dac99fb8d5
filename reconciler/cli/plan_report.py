"""Previews as the JSON that `plan` prints. Nothing secret gets past this file. Pure."""

from collections.abc import Sequence

from reconciler.api.plan import Resource, Step
from reconciler.kube.kinds import Kind, Object, ObjectKey
from reconciler.loop.previews import Effect
from reconciler.loop.schedule import ComponentState
from reconciler.loop.snapshot import Action
from reconciler.preview.differences import Difference, masked, masked_differences
from reconciler.preview.old_values import lines_of, without_unexplained
from reconciler.preview.previewer import Preview
from reconciler.preview.proposal import Proposed

_HIDDEN = "old text that no render accounts for is hidden, since it may have come from a Secret"


def plan_report(proposed: Sequence[Proposed], previews: Sequence[Preview], warnings: Sequence[str]) -> Object:
    # Only the names of fields: a value in a spec may end up inside a Secret, and there is no telling which.
    objects = [
        {
            **reference(each.kind, each.key),
            "change": "create" if each.live is None else "update" if each.changed_fields else "none",
            "fields": each.changed_fields,
        }
        for each in proposed
    ]
    owners = [_owner(each) for each in previews]
    differs = any(each["change"] != "none" for each in objects) or any(each["steps"] for each in owners)
    result = "error" if any(each["errors"] for each in owners) else "differs" if differs else "same"
    return {"result": result, "objects": objects, "owners": owners, "warnings": list(warnings)}


def reference(kind: Kind, key: ObjectKey) -> Object:
    return {"kind": kind.name.kind, "namespace": key.namespace, "name": key.name}


def timing(preview: Preview, component: ComponentState, action: Action) -> tuple[str, str]:
    """When a step would run, and what holds it back."""
    if preview.paused:
        return "paused", "the owner is paused"
    if preview.held_by:
        return "waiting", preview.held_by
    if action in preview.allowed:
        return "now", ""
    if action.step.prunes and component.withheld:
        return "withheld", component.withheld
    if component.waiting_for and not action.step.repairs:
        return (
            "waiting",
            f"{', '.join(component.waiting_for)} must be {'ready' if component.enabled else 'pruned'} first",
        )
    if component.failures or component.postponed:
        return "waiting", "an earlier step is refused"
    return "waiting", "it has been sent, and its result is not visible yet"


def _owner(preview: Preview) -> Object:
    mask, steps, errors = preview.redactor.mask, [], list(preview.errors)
    for component in preview.components:
        for action in sorted(component.outstanding, key=lambda each: (each.step.prunes, each.step.stage)):
            effect = preview.effects.get(action.key, Effect())
            if not effect.is_bookkeeping:
                steps.append(_step(preview, action.step, effect, *timing(preview, component, action)))
        errors += (f"{component.name}: {error}" for error in component.errors if error not in preview.errors)
        if component.waiting:
            # An empty list of steps would read as "nothing to do".
            waits = f"it waits for {', '.join(component.waiting_for)}" if component.waiting_for else "it waits"
            errors.append(f"{component.name}: {component.unknown} ({waits}, and is tried again then)")
    when = ("waiting", preview.held_by) if preview.held_by else ("later", "")
    when = ("paused", "the owner is paused") if preview.paused else when
    steps += (_step(preview, step, Effect(), *when) for step in preview.later)
    return {
        **reference(preview.owner.kind, preview.owner.key),
        "deleting": preview.owner.deleting,
        "hasReconcileFunction": preview.has_reconcile_function,
        **({"complete": True} if preview.complete else {}),
        "steps": steps,
        "errors": [mask(error) for error in errors],
        **({"cannotLook": preview.unseen} if preview.unseen else {}),
    }


def _step(preview: Preview, step: Step, effect: Effect, when: str, held_by: str) -> Object:
    mask, target = preview.redactor.mask, step.target
    for document in filter(None, (effect.before, effect.after)):
        preview.redactor.notice(document)
    entry: Object = {
        "component": step.component,
        "verb": step.verb,
        "kind": target.kind,
        "namespace": target.namespace,
        "name": target.name,
        "reason": mask(step.reason),
        "count": step.count,
        "prunes": step.prunes,
        "when": when,
        "heldBy": mask(held_by),
        "note": mask(effect.note),
    }
    if effect.before and effect.after:
        fields = list(masked_differences(effect.before, effect.after, mask))
        shown = _accounted_for(preview, step.target, effect.after, fields)
        entry["fields"] = [each._asdict() for each in shown]
        if shown != fields:
            entry["note"] = "; ".join(filter(None, (entry["note"], _HIDDEN)))
    elif effect.after:
        entry["object"] = masked(effect.after, mask)
    return entry


def _accounted_for(preview: Preview, target: Resource, after: Object, fields: list[Difference]) -> list[Difference]:
    """The fields, less the old text that may be a secret which the redactor no longer knows."""
    baseline, rendered = preview.baseline or preview, [after]
    # Someone else's object holds nothing that a render gave it.
    only_others_wrote = not _find(preview, target)
    if found := _find(baseline, target):
        component, resource = found
        actions = [
            action
            for each in baseline.components
            for action in each.outstanding
            if _is_same(action.step.target, target)
        ]
        is_rendered = component.enabled and not component.unknown
        if is_rendered and not actions:
            return fields
        rendered += filter(None, (baseline.effects.get(each.key, Effect()).after for each in actions))
        only_others_wrote = is_rendered and all(
            resource.digest and each.target.digest == resource.digest and not each.prunes
            for each in (action.step for action in actions)
        )
    shown = [masked(each, preview.redactor.mask) for each in rendered]
    # What another writer put in an object with secrets may be an earlier one, as after `kubectl rollout undo`.
    if only_others_wrote and shown == rendered:
        return fields
    lines = set(lines_of(shown))
    return [without_unexplained(each, lines) for each in fields]


def _find(preview: Preview, target: Resource) -> tuple[ComponentState, Resource] | None:
    held = ((component, each) for component in preview.components for each in component.resources)
    return next(((component, each) for component, each in held if _is_same(each, target)), None)


def _is_same(one: Resource, other: Resource) -> bool:
    """Whichever component has it."""
    return (one.kind, one.namespace, one.name) == (other.kind, other.namespace, other.name)
