"""One step, as conditional requests. A precondition that fails means "look again", never "overwrite"."""

from adapters.kubernetes import takeover
from adapters.kubernetes.hints import Hints, Unlisted, last_applies, readers_of
from adapters.kubernetes.objects import claims, marks
from adapters.kubernetes.objects.marks import Identity, Marks
from adapters.kubernetes.planning import drift, recreation, refusals, steps
from adapters.kubernetes.planning.state import Amendment, Change, as_resource
from reconciler import ApiError, Done, Kind, KindNotServed, Object, Outcome, Refused, Scope, Step, Unknown

# An apply at this resourceVersion creates an object that is absent, and gets a 409 for one that exists.
_CREATE_ONLY = "1"
_GONE_AT_ONCE = {
    *("ConfigMap", "Secret", "ServiceAccount", "Service", "Deployment.apps", "DaemonSet.apps"),
    *(f"{kind}.rbac.authorization.k8s.io" for kind in ("Role", "RoleBinding", "ClusterRole", "ClusterRoleBinding")),
}
_OF_A_HOOK = (marks.GENERATED, marks.PRUNE)
_CLAIM = "v1/PersistentVolumeClaim"


async def execute(scope: Scope, step: Step) -> Outcome:
    try:
        return await _execute(scope, step)
    except KindNotServed as error:
        return Refused(f"cannot {step}: {error}")


async def _execute(scope: Scope, step: Step) -> Outcome:
    target = step.target
    subject = target.data.live if isinstance(target.data, Amendment) else target.data
    change = subject if isinstance(subject, Change) else Change(subject, subject)
    identity = Identity.of(change.body)
    kind = await scope.reader.client.kind(f"{change.body['apiVersion']}/{change.body['kind']}")
    try:
        written = await (
            _alter(scope, kind, step, change, change.live)
            if change.live
            else _create(scope, kind, step.component, change)
        )
    except ApiError as error:
        message = await takeover.explain(scope.reader.client, error, str(step), change.body, change.live)
        if error.code == 409 or (error.code == 404 and change.live):
            await scope.reader.refresh(kind, kind.key(target.namespace, target.name), _uid(change.live))
            if step.verb in (steps.CREATE, steps.ADOPT):
                Hints.of(scope).unlisted[identity] = Unlisted(kind, step.component)
            return Refused(message, replan=True)
        return Refused(message) if refusals.changed_nothing(error) else Unknown(message)
    if step.verb == steps.RECREATE:
        Hints.of(scope).recreating.add(identity)
    else:
        Hints.of(scope).recreating.discard(identity)
    return written if isinstance(written, Refused) else _hand_back(scope, kind, step, change, written)


def _hand_back(scope: Scope, kind: Kind, step: Step, change: Change, written: Object | None) -> Done:
    """Only where it is certain what observing would find now."""
    owner, identity = Marks.of(scope), Identity.of(change.body)
    if written and owner.owns(written, identity) and owner.is_listed(written):
        wrote = [as_resource(written, identity, step.component, owner)]
    elif (
        step.verb == steps.DELETE
        and identity.kind in _GONE_AT_ONCE
        and not change.body["metadata"].get("finalizers")
        and not _is_in_foreground(scope, step.component, change.body)
    ):
        wrote = []
    else:
        return Done()
    scope.reader.wrote(kind, kind.key(identity.namespace, identity.name), written)
    return Done(wrote=wrote, affects=readers_of(scope, identity))


async def _create(scope: Scope, kind: Kind, component: str, change: Change) -> Object | Refused:
    body, identity = change.body, Identity.of(change.body)
    # A new owner's anchor is made after its first plan.
    if scope.anchor and scope.outlasts(component) and Marks.of(scope).is_referenced_by(body):
        body = body | {"metadata": body["metadata"] | {"ownerReferences": [*marks.references(body), scope.anchor]}}
    suspects = Hints.of(scope).losing_labels
    fault = identity in suspects and refusals.stripped_labels(body, await scope.reader.client.apply(body, dry_run=True))
    if not fault:
        result = await _apply(scope, body, {"resourceVersion": _CREATE_ONLY})
        if fault := refusals.stripped_labels(body, result):
            await scope.reader.client.delete(kind, identity.name, identity.namespace, uid=_uid(result))
    if fault:
        suspects.add(identity)
        return Refused(f"cannot create {body['kind']} {identity.name}: {fault}")
    suspects.discard(identity)
    return result


async def _alter(scope: Scope, kind: Kind, step: Step, change: Change, live: Object) -> Object | Refused | None:
    """Returns the object, if it was applied."""
    match step.verb:
        case _ if isinstance(step.target.data, Amendment):
            fields = dict(step.target.data.patch)
            patched = await _patch(scope, kind, live, fields.pop("metadata", {}), **fields)
            if step.verb == steps.ANCHOR and marks.anchors(patched):
                managed = takeover.with_anchors_applied(patched, scope.reader.client.field_manager)
                await _patch(scope, kind, patched, {"managedFields": managed})
        case steps.DELETE if _is_in_foreground(scope, step.component, live):
            await _delete(scope, kind, live, "Foreground")
        case steps.DELETE | steps.REPLACE:
            await _delete(scope, kind, live)
        case steps.RECREATE:
            return await _delete_to_recreate(scope, kind, change.body, live)
        case steps.RETAIN:
            await _patch(scope, kind, live, {}, spec={claims.RETENTION: {"whenDeleted": "Retain"}})
        case steps.ADOPT:
            await _adopt(scope, kind, step.component, change, live)
        case _:
            return await _update(scope, kind, change, live)
    return None


async def _update(scope: Scope, kind: Kind, change: Change, live: Object) -> Object:
    async def apply_over(live: Object) -> Object:
        # Without the UID, an apply would bring back an object that has been deleted.
        return await _apply(scope, change.body, {"uid": _uid(live), **_unchanged(live)})

    client = scope.reader.client
    if _may_have_left(Marks.of(scope), change.body, live):
        await scope.confirm()
    if predecessors := set(marks.operators_of(live)) - {client.field_manager}:
        fields = takeover.from_operators(change.body, live, client.field_manager, predecessors)
        live = await _patch(scope, kind, live, {"managedFields": fields})
    try:
        return await apply_over(live)
    except ApiError as error:
        if (remedy := await takeover.remedy(client, error, change.body, live)) is None:
            raise
        return await apply_over(await _patch(scope, kind, live, {"managedFields": remedy}))


async def _apply(scope: Scope, body: Object, conditions: Object) -> Object:
    client, identity, digest = scope.reader.client, Identity.of(body), marks.annotations(body)[marks.DIGEST]
    result = await client.apply({**body, "metadata": body["metadata"] | conditions})
    last_applies(scope)[identity] = body, result
    if not drift.certainly_current(body, result, client.field_manager):
        Hints.of(scope).settled[identity] = (digest, drift.fingerprint(result, client.field_manager))
    return result


def _may_have_left(owner: Marks, body: Object, live: Object) -> bool:
    """An orphaning delete strips the reference, and a move to another slice changes the label.

    The object's event for either can arrive ahead of the owner's.
    """
    return owner.is_in_another_shard(live) or (bool(marks.references(body)) and not owner.is_referenced_by(live))


def _is_in_foreground(scope: Scope, component: str, live: Object) -> bool:
    """Whether the owner's deletion may be a foreground one, which is to end only when the Pods are gone.

    The garbage collector removes its finalizer without waiting for the objects that it was kept from.
    """
    metadata, owner = scope.owner.object["metadata"], Marks.of(scope)
    was_spared = bool(marks.anchors(live)) if owner.namespace else scope.outlasts(component)
    return "deletionTimestamp" in metadata and (
        "foregroundDeletion" in metadata.get("finalizers", ()) or (was_spared and not owner.is_referenced_by(live))
    )


async def _delete(scope: Scope, kind: Kind, live: Object, propagation: str = "Background") -> None:
    identity, version = Identity.of(live), live["metadata"]["resourceVersion"]
    await scope.reader.client.delete(
        kind, identity.name, identity.namespace, uid=_uid(live), resource_version=version, propagation=propagation
    )
    Hints.of(scope).settled.pop(identity, None)


async def _delete_to_recreate(scope: Scope, kind: Kind, body: Object, live: Object) -> Refused | None:
    client, orphan = scope.reader.client, recreation.orphans_dependents(body, live)
    if not orphan and recreation.was_made_to_retain(live, client.field_manager):
        if live["status"].get("observedGeneration") != live["metadata"]["generation"]:
            return Refused("waiting for the StatefulSet controller to see that the claims are retained", retry_after=1)
        # The controller frees the claims too, but not those of a Pod that is not ready.
        claims = await client.kind(_CLAIM)
        for claim in await client.list(claims, live["metadata"]["namespace"]):
            others = [each for each in marks.references(claim) if each["uid"] != _uid(live)]
            if others != marks.references(claim):
                await _patch(scope, claims, claim, {"ownerReferences": others or None})
    await _delete(scope, kind, live, "Orphan" if orphan else "Background")
    return None


async def _adopt(scope: Scope, kind: Kind, component: str, change: Change, live: Object) -> None:
    """Make the object ours in one write. The permission is used up, so two owners cannot take it in turns."""
    owner, body, manager = Marks.of(scope), change.body, scope.reader.client.field_manager
    others = [each for each in marks.references(live) if not each.get("controller") and not owner.is_our_hold(each)]
    ours = [owner.reference()] if owner.is_referenced_by(body) else []
    annotations = {marks.ADOPT: None, marks.REFERENCED: owner.uid if ours else None, marks.ORIGIN: owner.origin or None}
    if marks.HOOK_RUN in marks.annotations(body):
        # No apply follows for a hook, and without these it would be pruned. It has not been made for any run of ours.
        annotations |= {name: marks.annotations(body)[name] for name in _OF_A_HOOK if name in marks.annotations(body)}
        annotations[marks.HOOK_RUN] = "adopted"
    metadata: Object = {
        "labels": owner.labels(component) | {marks.SHARD: marks.labels(body).get(marks.SHARD), marks.KEPT: None},
        "annotations": annotations | owner.annotations(Identity.of(live)),
        "ownerReferences": [*others, *ours] or None,
    }
    if marks.ADOPT in marks.annotations(live) and (tools := takeover.earlier_tools(body, live, manager)):
        metadata["managedFields"] = takeover.from_tools(body, live, manager, tools, change.filled)
        # Without it an apply is certain to follow, and to remove what the manifest does not set.
        metadata["annotations"][marks.DIGEST] = None
    await _patch(scope, kind, live, metadata)


async def _patch(scope: Scope, kind: Kind, live: Object, metadata: Object, **fields: Object) -> Object:
    identity, patch = Identity.of(live), {"metadata": metadata | _unchanged(live), **fields}
    return await scope.reader.client.patch(kind, identity.name, identity.namespace, patch)


def _unchanged(live: Object) -> Object:
    return {"resourceVersion": live["metadata"]["resourceVersion"]}


def _uid(live: Object | None) -> str:
    return live["metadata"]["uid"] if live else ""
