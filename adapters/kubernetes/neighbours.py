"""Lookups of objects that are not ours, and that bear on what becomes of ours: claims, Pods and released data.

The operator's role may not cover these. What it may not see is taken to be there, and is left alone.
"""

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace

from adapters.kubernetes.objects import claims, marks
from adapters.kubernetes.objects.claims import CLAIM, STATEFUL_SET, ClaimSet
from adapters.kubernetes.objects.marks import Identity, Marks
from adapters.kubernetes.planning import keeping, stuck_pods
from adapters.kubernetes.planning.state import ANYWHERE, Neighbours, journal_entry
from reconciler import Forbidden, Kind, KindName, Object, Resource, Scope

_CLAIMS = Kind(KindName("", "v1", CLAIM), "persistentvolumeclaims", True)
_STATEFUL_SETS = Kind(KindName("apps", "v1", "StatefulSet"), "statefulsets", True)


async def look_around(scope: Scope, owner: Marks, ours: Mapping[Identity, Resource]) -> Neighbours:
    objects = [each.data for each in ours.values()]
    sets = {*ClaimSet.noted(scope.notes, owner), *(each for obj in objects for each in ClaimSet.of(obj))}
    by_namespace = await _claims(scope, {each.namespace for each in sets})
    abandoned = {
        Identity.of(each.data): each
        for claim_set in sorted(sets)
        for each in await _abandoned(scope, owner, claim_set, ours, by_namespace.get(claim_set.namespace, []))
    }
    released = await _released(scope, owner, ours) if scope.owner.deleting else None
    doomed = [claim for each in sets for claim in each.among(by_namespace.get(each.namespace, [])).values()]
    doomed = [claim for claim in doomed if not claims.outlives_its_set(claim)]
    bound = await _bound_claims(scope, ours, {*map(Identity.of, doomed)})
    return Neighbours(
        claims=by_namespace,
        abandoned=list(abandoned.values()),
        left=[*bound, *(released or ())],
        has_all_left=released is not None,
        stuck={} if scope.owner.deleting else await _stuck_pods(scope, ours),
    )


async def _claims(scope: Scope, namespaces: Collection[str]) -> dict[str, list[Object]]:
    found = {}
    for namespace in namespaces:
        with suppress(Forbidden):
            if scope.fresh:
                found[namespace] = await scope.reader.client.list(_CLAIMS, namespace)
            else:
                found[namespace] = [*await scope.reader.matching(_CLAIMS, namespace, "")]
    return found


async def _abandoned(
    scope: Scope, owner: Marks, claim_set: ClaimSet, ours: Mapping[Identity, Resource], candidates: list[Object]
) -> list[Resource]:
    """The claims that a StatefulSet has left, and that are not labelled as kept yet."""
    left = [
        claim
        for claim in claim_set.among(candidates).values()
        if claims.outlives_its_set(claim) and not marks.labels(claim).keys() & {marks.KEPT, marks.OWNER}
    ]
    identity = Identity(STATEFUL_SET, claim_set.namespace, claim_set.stateful_set)
    live = ours[identity].data if identity in ours else None
    if left and live is None:
        # It may have been released, or taken over by another owner.
        live = await scope.reader.client.get(_STATEFUL_SETS, identity.name, identity.namespace)
    if live and claim_set.template in claims.templates(live):
        return []
    place = journal_entry(_STATEFUL_SETS.name, owner.shard, remote=owner.is_remote(identity))
    found = Resource(
        claim_set.component, CLAIM, "", namespace=identity.namespace, api_version="v1", journal_entry=place
    )
    return [replace(found, name=each["metadata"]["name"], data=each) for each in left]


async def _bound_claims(scope: Scope, ours: Mapping[Identity, Resource], doomed: Collection[Identity]) -> list[Object]:
    """The claims on our volumes that we will not delete."""
    found = []
    for volume in (each.data for identity, each in ours.items() if identity.kind == keeping.VOLUME):
        reference = volume["spec"].get("claimRef") or {}
        identity = Identity(CLAIM, reference.get("namespace", ""), reference.get("name", ""))
        if identity.namespace and identity.name and identity not in ours and identity not in doomed:
            claim: Object | None = {"apiVersion": "v1", "kind": CLAIM, "metadata": reference, "spec": {}}
            with suppress(Forbidden):
                claim = await scope.reader.get(_CLAIMS, _CLAIMS.key(identity.namespace, identity.name))
            if claim and not marks.is_terminating(claim):
                found.append(claim | {"spec": {"volumeName": volume["metadata"]["name"]}})
    return found


async def _released(scope: Scope, owner: Marks, ours: Mapping[Identity, Resource]) -> list[Object] | None:
    """The data that this owner, or a previous one of its name, has let go of. None if there may be more."""
    entries = {entry for each in ours.values() for entry in keeping.kinds_noted_on(each.data)}
    # Releases before 0.3.0 neither noted the kinds nor labelled what they kept.
    guessed = {str(_CLAIMS.name)} if any(keeping.is_password(each.data) for each in ours.values()) else set()
    found: list[Object] = []
    for entry in sorted(entries | guessed):
        namespace = "" if entry.endswith(ANYWHERE) else owner.namespace
        try:
            kind = await scope.reader.kind(KindName.parse(entry.removesuffix(ANYWHERE))._replace(version=""))
            selector = "" if entry in guessed else f"{marks.KEPT}={owner.digest}"
            found += await scope.reader.client.list(kind, namespace, selector=selector) if kind else ()
        except (Forbidden, ValueError):
            if entry in entries:
                return None
    return [
        obj
        for obj in found
        if marks.labels(obj).get(marks.KEPT) == owner.digest or owner.owns(obj, Identity.of(obj))
        if Identity.of(obj) not in ours and marks.is_kept(obj) and not marks.is_terminating(obj)
    ]


async def _stuck_pods(scope: Scope, ours: Mapping[Identity, Resource]) -> dict[Identity, Object | None]:
    found = {}
    for identity, each in ours.items():
        if identity.kind == STATEFUL_SET and stuck_pods.may_be_stuck(each.data):
            with suppress(Forbidden):
                selector = stuck_pods.selector(each.data)
                pods = await scope.reader.client.list("v1/Pod", identity.namespace, selector=selector)
                found[identity] = stuck_pods.stuck_pod(each.data, pods)
    return found
