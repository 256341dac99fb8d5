"""Finding an owner's objects."""

from adapters.kubernetes.hints import Hints
from adapters.kubernetes.neighbours import look_around
from adapters.kubernetes.objects import marks, release
from adapters.kubernetes.objects.marks import Identity, Marks
from adapters.kubernetes.objects.release import Release
from adapters.kubernetes.planning.state import ANYWHERE, IN_SHARD, Live, Neighbours, as_resource, kind_of
from reconciler import KindNotServed, KubeError, Object, Resource, Scope


async def observe(scope: Scope) -> Live:
    owner = Marks.of(scope)
    ours: dict[Identity, Resource] = {}
    unknown: dict[str, str] = {}
    for entry in sorted(scope.kinds):
        try:
            found = await find(scope, owner, entry)
        except KubeError as error:
            unknown[entry] = str(error)
            continue
        for obj in found:
            # What an earlier owner of this name left is found as a released object is: when a create fails.
            if not owner.owns(obj, identity := Identity.of(obj)) or owner.is_left_by_predecessor(obj):
                continue
            resource = as_resource(obj, identity, marks.labels(obj).get(marks.COMPONENT) or "unlabelled", owner)
            # While a kind is in the journal at two versions, use the one that the object was applied at.
            if resource.api_version == obj["apiVersion"] or identity not in ours:
                ours[identity] = resource
    foreign = {} if scope.fresh else await _look_at_unlisted(scope, owner, ours)
    objects = [resource.data for resource in ours.values()]
    for obj in (*objects, *foreign.values()):
        scope.redactor.notice(obj)
    try:
        neighbours = await look_around(scope, owner, ours)
    except KubeError as error:
        neighbours, unknown["neighbours"] = Neighbours(), str(error)
    manager, releases = scope.reader.client.field_manager, _releases(scope, ours)
    return Live(
        list(ours.values()),
        unknown,
        written_by=_other_operator(objects, manager),
        orphaned=_have_lost_references(objects, owner) if scope.owner.deleting else None,
        owner=owner,
        field_manager=manager,
        foreign=foreign,
        neighbours=neighbours,
        notes=scope.notes,
        orphaning=scope.orphaning,
        releases=releases,
        retry_hooks=scope.owner.annotations.get(marks.RETRY_HOOKS, ""),
        skips_delete_hooks=scope.owner.annotations.get(marks.SKIP_HOOKS) == "true",
        anchor=None if scope.owner.deleting else scope.anchor,
        outlasts=scope.outlasts,
    )


def _releases(scope: Scope, ours: dict[Identity, Resource]) -> dict[Identity, Release]:
    releases = {}
    for identity, secret in ((key, each) for key, each in ours.items() if release.is_release(each.data)):
        seal = release.seal_of(secret.data)
        if seal in scope.seals or seal in Hints.of(scope).seals.get(identity, ()):
            if stored := scope.scratch.get(seal) or Release.in_secret(secret.data):
                releases[identity] = scope.scratch[seal] = stored
            if stored and stored.has_delete_hooks:
                scope.needs_in_teardown(secret.component)
    return releases


def _have_lost_references(objects: list[Object], owner: Marks) -> bool | None:
    given = [
        obj
        for obj in objects
        if marks.annotations(obj).get(marks.REFERENCED) == owner.uid or marks.was_stripped(obj, marks.REFERENCED)
        # A foreground deletion strips the reference from an anchored object too.
        if owner.is_referenced_by(obj) or not marks.anchors(obj)
    ]
    return not any(map(owner.is_referenced_by, given)) if given else None


def _other_operator(objects: list[Object], manager: str) -> str:
    if any(manager in marks.operators_of(obj) for obj in objects):
        return ""
    return next((name for obj in objects for name in marks.operators_of(obj)), "")


async def find(scope: Scope, owner: Marks, entry: str) -> list[Object]:
    """The candidates under one journal entry. A kind that the server does not serve has none."""
    name, shard = kind_of(entry), entry.removesuffix(ANYWHERE).partition(IN_SHARD)[2]
    if name is None:
        return []
    # Objects outlive the version that they were written at.
    kind = await scope.reader.kind(name) or await scope.reader.kind(name._replace(version=""))
    if kind is None:
        return []
    anywhere = entry.endswith(ANYWHERE)
    try:
        # A fresh lookup reads the cache too, so that a change to what it finds wakes the owner.
        shared = f"{marks.SHARD}={owner.shard}" if owner.shard else f"{marks.OWNER_KIND}={owner.kind_label}"
        cached = await scope.reader.labelled(kind, shared, marks.OWNER, owner.digest, anywhere=anywhere, by_shard=True)
        # What is still labelled for another slice is not in our cache.
        if not scope.fresh and owner.shard in ("", shard):
            return cached
        namespace = "" if anywhere else owner.namespace
        return await scope.reader.client.list(kind, namespace, selector=f"{marks.OWNER}={owner.digest}")
    except KindNotServed:
        # Discovery has been made to forget the kind, and now knows whether it went, or only this version of it.
        if await scope.reader.kind(kind.name):
            raise
        return await find(scope, owner, entry)


async def _look_at_unlisted(scope: Scope, owner: Marks, ours: dict[Identity, Resource]) -> dict[Identity, Object]:
    """Add to `ours` those that only lost their labels, or were released, and return the rest."""
    foreign = {}
    # Resolving puts back the ones that are still wanted.
    unlisted, Hints.of(scope).unlisted = Hints.of(scope).unlisted, {}
    for identity, (kind, component) in unlisted.items():
        obj = None if identity in ours else await scope.reader.get(kind, kind.key(identity.namespace, identity.name))
        if obj and owner.owns(obj, identity):
            ours[identity] = as_resource(obj, identity, component, owner)
        elif obj:
            foreign[identity] = obj
    return foreign
