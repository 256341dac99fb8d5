"""The steps that take live objects to the desired ones. Pure."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from adapters.kubernetes.objects import marks
from adapters.kubernetes.objects.claims import CLAIM, STATEFUL_SET, ClaimSet
from adapters.kubernetes.objects.manifest import MOST_OBJECTS, too_many
from adapters.kubernetes.objects.marks import Identity, Marks
from adapters.kubernetes.objects.release import is_release
from adapters.kubernetes.planning import adoption, drift, generate_once, hooks, keeping, recreation, refusals, storage
from adapters.kubernetes.planning.readiness import readiness_of
from adapters.kubernetes.planning.state import Amendment, Change, Desired, DesiredObject, Difference, Live, beside
from adapters.kubernetes.planning.steps import (
    ADOPT,
    ANCHOR,
    CREATE,
    DELETE,
    EXPIRE,
    HEAL,
    KEEP,
    RECREATE,
    RELEASE,
    REPLACE,
    RETAIN,
    UPDATE,
    Stage,
)
from reconciler import Intent, Object, Plan, Readiness, Resource, Step

_UNWATCHED_RECHECK = 5.0
# Releases before 0.3.0 gave an owner this ConfigMap as its witness. It goes on serving as one.
_OLD_WITNESS = "cascade-witness-"

# The stage of a kind, and its turn within the stage. A binding needs its role to exist, a token's Secret its account,
# and a claim must meet its limits. Custom resources are in the last stage because their webhook may be served by a
# workload beside them, which their failure must not hold back.
_ORDER = {
    "Namespace": (Stage.CONTAINERS, 0),
    "CustomResourceDefinition.apiextensions.k8s.io": (Stage.CONTAINERS, 0),
    **dict.fromkeys(("ConfigMap", "ServiceAccount", "LimitRange", "ResourceQuota"), (Stage.CONFIGURATION, 0)),
    **dict.fromkeys(("Secret", "PersistentVolumeClaim"), (Stage.CONFIGURATION, 1)),
    **{f"{kind}.rbac.authorization.k8s.io": (Stage.CONFIGURATION, 0) for kind in ("Role", "ClusterRole")},
    **{f"{kind}Binding.rbac.authorization.k8s.io": (Stage.CONFIGURATION, 1) for kind in ("Role", "ClusterRole")},
    **dict.fromkeys(
        ("Deployment.apps", "StatefulSet.apps", "DaemonSet.apps", "Job.batch", "CronJob.batch", "Pod"),
        (Stage.EVERYTHING_ELSE, 1),
    ),
    # A webhook that nothing serves yet could refuse the very workload that is to serve it.
    **{
        f"{kind}WebhookConfiguration.admissionregistration.k8s.io": (Stage.EVERYTHING_ELSE, 2)
        for kind in ("Mutating", "Validating")
    },
}
_BEARING_ON_OTHERS = {"Namespace", "CustomResourceDefinition.apiextensions.k8s.io", keeping.VOLUME, STATEFUL_SET}
_PRUNING_TURNS = sorted({*_ORDER.values(), (Stage.EVERYTHING_ELSE, 0)}, reverse=True)


def _order(identity: Identity) -> tuple[Stage, int]:
    return _ORDER.get(identity.kind, (Stage.EVERYTHING_ELSE, 0))


class _Findings:
    def __init__(self) -> None:
        self.unavailable: list[str] = []
        self.rolling_out: list[str] = []
        self.errors: list[str] = []
        self.unfinished: list[str] = []

    def add(self, subject: object, readiness: Readiness) -> None:
        for messages, message in (
            (self.unavailable, readiness.unavailable),
            (self.rolling_out, readiness.rolling_out),
            (self.errors, readiness.error),
        ):
            if message:
                messages.append(f"{subject} {message}")

    def readiness(self) -> Readiness:
        blocking = ("; ".join(each) for each in (self.unavailable, self.rolling_out, self.errors))
        return Readiness(*blocking, unfinished="; ".join(self.unfinished))


def plan(desired: Mapping[str, Desired], live: Live, intents: Sequence[Intent]) -> Plan:
    if live.orphaning:
        return Plan(seen=[intent.token for intent in intents])
    findings = defaultdict(_Findings, {component: _Findings() for component in desired})
    wanted = _union(desired, findings)
    bodies = {identity: each.resource.data for identity, each in wanted.items()}
    needed = keeping.needed(live, bodies)
    steps = list(_protect(live, bodies, needed))
    if (count := sum(len(each.objects) for each in desired.values())) > MOST_OBJECTS:
        failed = dict.fromkeys(desired, Readiness(error=too_many(count)))
        return Plan(steps, readiness=failed, notes=live.notes, seals=hooks.seals(live))
    for each in sorted(wanted.values(), key=lambda each: _order(each.identity)):
        found = findings[each.resource.component]
        own = [step] if (step := _converge(each, live, found)) else []
        has_storage = each.identity.kind in (CLAIM, STATEFUL_SET) and each.identity in live.ours
        if has_storage and not marks.is_terminating(live.ours[each.identity].data):
            own += storage.steps_for(each, live, Stage.CONFIGURATION)
            found.unfinished += storage.unfinished(each, live)
        steps += (replace(step, turn=turn) if (turn := _order(each.identity)[1]) else step for step in own)
    releases = hooks.plan(desired, live, _unapplied(desired, live, steps))
    for component, subject, readiness in releases.readiness:
        findings[component].add(subject, readiness)
    steps += (*releases.steps, *_prunes(desired, live, wanted.keys() | releases.held, needed, findings))

    deleted = [step.target.data for step in steps if step.verb == DELETE]
    given_up = [*deleted, *(live.ours[each].data for each in wanted.keys() & live.ours.keys())]
    notes = {note for each in wanted.values() for note in each.notes} | storage.notes(bodies, live) | releases.notes
    is_unwatched = live.neighbours.stuck or any(map(live.owner.is_in_another_shard, live.objects))
    return Plan(
        steps,
        readiness={component: each.readiness() for component, each in findings.items()},
        seen=[intent.token for intent in intents if Identity(**intent.parameters) in live.ours],
        notes=notes | generate_once.still_noted(live.notes, given_up, live.owner),
        seals=releases.seals,
        warnings=releases.warnings,
        immediate={*findings, *(step.component for step in steps)} - _entangled(desired, live, needed),
        recheck_after=min([*releases.rechecks, *[_UNWATCHED_RECHECK] * bool(is_unwatched)], default=None),
    )


def _unapplied(desired: Mapping[str, Desired], live: Live, steps: Sequence[Step]) -> set[str]:
    """The components that have an object to create or to update."""

    def is_there(each: DesiredObject) -> bool:
        return each.identity in live.ours or each.difference is Difference.EXPIRED

    missing = (name for name, each in desired.items() if each.unserved or not all(map(is_there, each.objects)))
    return {*missing, *(step.component for step in steps if not (step.isolated or step.repairs))}


def _prunes(
    desired: Mapping[str, Desired],
    live: Live,
    wanted: Collection[Identity],
    needed: Collection[Identity],
    findings: Mapping[str, _Findings],
) -> Iterator[Step]:
    # The object may still exist at another version, and it is still wanted.
    unserved = {(kind.unversioned, name) for each in desired.values() for kind, name in each.unserved}
    for identity in sorted(live.ours.keys() - wanted, key=lambda each: (_order(each), each), reverse=True):
        found = live.ours[identity]
        is_witness = identity.name == _OLD_WITNESS + live.owner.digest[:12] and found.component in desired
        if (identity.kind, identity.name) in unserved or (is_witness and found.referenced):
            continue
        if marks.is_terminating(found.data):
            held = ", ".join(found.data["metadata"].get("finalizers", ())) or "its contents"
            findings[found.component].rolling_out.append(f"{found} is being deleted, and waits for {held}")
            continue
        # Outside a teardown nothing looks for the data that was released earlier, so it is taken to be there still.
        was_needed = keeping.kinds_noted_on(found.data) and not live.neighbours.has_all_left
        if marks.is_kept(found.data):
            step = _release(found, "it is no longer wanted, and is kept", _let_go(found.data, live.owner))
        elif identity in needed or was_needed:
            step = _release(found, "it is no longer wanted, and kept data needs it", _let_go(found.data, live.owner))
        else:
            step = Step(DELETE, found, "it is no longer wanted", prunes=True, stage=Stage.PRUNING, event="Pruned")
        yield replace(step, turn=_PRUNING_TURNS.index(_order(identity)))
    # While a StatefulSet is being recreated, its claims are not left.
    sets = [
        each for component in desired.values() for obj in component.objects for each in ClaimSet.of(obj.resource.data)
    ]
    for claim in live.neighbours.abandoned:
        if not any(each.namespace == claim.namespace and each.among([claim.data]) for each in sets):
            marked = {"labels": {marks.KEPT: live.owner.digest}, "annotations": {marks.OWNED_BY: live.owner.identity}}
            yield _release(claim, "its StatefulSet is gone, and it is kept", marked)


def _release(found: Resource, reason: str, metadata: Object) -> Step:
    target = replace(found, data=Amendment(found.data, {"metadata": metadata}))
    return Step(RELEASE, target, reason, prunes=True, releases=True, stage=Stage.PRUNING, event="Released")


def _let_go(obj: Object, owner: Marks) -> Object:
    """The ownership mark stays, to take the object back by."""
    labels = {**dict.fromkeys((*owner.labels(""), marks.SHARD)), marks.KEPT: owner.digest}
    return _unreferenced(obj, owner) | {"labels": labels}


def _unreferenced(obj: Object, owner: Marks) -> Object:
    return {
        "annotations": {marks.REFERENCED: None, marks.ORIGIN: owner.origin or None},
        "ownerReferences": [each for each in marks.references(obj) if not owner.is_our_hold(each)] or None,
    }


def _entangled(desired: Mapping[str, Desired], live: Live, needed: Collection[Identity]) -> set[str]:
    """The components that cannot be planned by themselves: they share an object, or bear on notes or on kept data."""
    first: dict[Identity, str] = {}
    entangled = {
        name
        for name, each in desired.items()
        if each.unserved or each.releases or any(obj.notes for obj in each.objects)
    }
    wanted = ((obj.identity, obj.resource) for each in desired.values() for obj in each.objects)
    for identity, resource in (*wanted, *live.ours.items()):
        other = first.setdefault(identity, resource.component)
        is_special = identity.kind in _BEARING_ON_OTHERS or identity in needed or generate_once.keys_of(resource.data)
        if is_special or is_release(resource.data) or other != resource.component:
            entangled |= {other, resource.component}
    return entangled


def _union(desired: Mapping[str, Desired], findings: Mapping[str, _Findings]) -> dict[Identity, DesiredObject]:
    wanted: dict[Identity, DesiredObject] = {}
    for component, rendered in desired.items():
        for each in rendered.objects:
            first = wanted.setdefault(each.identity, each)
            if first is not each:
                other = first.resource.component
                fault = "is rendered twice" if other == component else f"is also rendered by {other}"
                findings[component].errors.append(f"{each.resource} {fault}")
        for kind, name in rendered.unserved:
            fault = f"cannot be applied: this cluster does not serve {kind}"
            findings[component].add(f"{kind.kind} {name}", Readiness(fault, error=fault))
    return wanted


def _protect(live: Live, wanted: Mapping[Identity, Object], needed: Mapping[Identity, set[str]]) -> Iterator[Step]:
    """The garbage collector reads no marks, so what it must not take loses its reference, whatever else is going on."""
    for identity, found in live.ours.items():
        is_referenced = any(map(live.owner.is_our_hold, marks.references(found.data)))
        noted = keeping.kinds_noted_on(found.data)
        outlasts = live.outlasts(found.component)
        may_be_collected = marks.is_collectable(wanted.get(identity), found.data) and bool(
            live.owner.namespace or not outlasts
        )
        if (is_referenced and not may_be_collected) or not needed.get(identity, noted) <= noted:
            metadata = _unreferenced(found.data, live.owner)
            metadata["annotations"][marks.KEPT_WITH] = " ".join(sorted(noted | needed.get(identity, noted))) or None
            target = replace(found, data=Amendment(found.data, {"metadata": metadata}))
            yield Step(
                KEEP, target, "it is protected from deletion", repairs=True, protects=True, stage=Stage.PROTECTING
            )
        elif live.anchor and found.collectable and not marks.is_terminating(found.data):
            yield from _anchor(found, [live.anchor] if outlasts else [])


def _anchor(found: Resource, anchors: list[Object]) -> Iterator[Step]:
    if marks.anchors(found.data) != anchors:
        others = [each for each in marks.references(found.data) if not marks.is_anchor(each)]
        target = replace(found, data=Amendment(found.data, {"metadata": {"ownerReferences": [*others, *anchors]}}))
        reason = "it must outlast others in a teardown" if anchors else "nothing depends on it any more"
        yield Step(ANCHOR, target, reason, repairs=True, protects=True, isolated=True, stage=Stage.PROTECTING)


def _converge(wanted: DesiredObject, live: Live, findings: _Findings) -> Step | None:
    if wanted.difference is Difference.EXPIRED:
        return None
    found, foreign = live.ours.get(wanted.identity), live.foreign.get(wanted.identity)
    target, body, stage = wanted.resource, wanted.resource.data, _order(wanted.identity)[0]

    def change() -> Resource:
        return replace(target, data=Change(body, found.data if found else foreign, wanted.filled))

    if foreign:
        findings.unavailable.append(f"{target} belongs to someone else")
        if adoption.is_permitted(body, foreign):
            return Step(ADOPT, change(), f"it is marked {marks.ADOPT}", stage=stage, event="Adopted")
        findings.errors.append(adoption.conflict(target, body, foreign, live.owner))
        return None
    if found is None:
        if target.journal_entry in live.unknown:
            findings.add(
                target, Readiness("cannot be seen", error=f"cannot be seen: {live.unknown[target.journal_entry]}")
            )
            return None
        findings.unavailable.append(f"{target} does not exist")
        # If this create landed after its owner had gone, nothing would ever delete the object.
        is_collected = live.owner.is_referenced_by(body) and not live.owner.may_stop_matching
        could_leak = not is_collected and not marks.is_kept(body)
        vanished = wanted.difference is Difference.VANISHED
        return Step(
            CREATE,
            change(),
            "it had been deleted, and is restored" if vanished else "it does not exist",
            stage=stage,
            intent=wanted.identity._asdict() if could_leak else None,
            event="Restored" if vanished else "",
        )
    findings.add(target, readiness_of(found.data, awaits_report=wanted.awaits_report))
    if marks.is_terminating(found.data):
        return None
    if wanted.difference is Difference.INHERITED:
        findings.unavailable.append(f"{target} has not run for this owner")
        return Step(RECREATE, change(), "it ran for an earlier owner of this name", irreversible=True, stage=stage)
    # On an object that we hold, the annotation is meant for another owner.
    if adoption.is_offered(found.data) and not live.owner.is_listed(found.data):
        return Step(ADOPT, change(), f"it is marked {marks.ADOPT}", stage=stage, event="Adopted")
    if marks.KEPT in marks.labels(found.data):
        return Step(ADOPT, change(), "it was kept, and is wanted again", repairs=True, stage=stage, event="Adopted")
    if any(live.owner.names_us(each) and each["uid"] != live.owner.uid for each in marks.references(found.data)):
        return Step(ADOPT, change(), "it refers to an earlier owner of this name", repairs=True, stage=Stage.PROTECTING)
    match wanted.difference:
        case Difference.CHANGED:
            # Storage that cannot be changed still serves its Pods as it is.
            is_storage = wanted.identity.kind in (CLAIM, keeping.VOLUME)
            return Step(UPDATE, change(), "the manifest changed", isolated=is_storage, stage=stage)
        case Difference.DRIFTED:
            changes = drift.explain(body, found.data, live.field_manager)
            reason = f"it had drifted, and is healed{f': {changes}' if changes else ''}"
            return Step(HEAL, change(), reason, repairs=True, isolated=True, stage=stage, event="DriftHealed")
        case Difference.MOVED:
            return Step(UPDATE, change(), "its owner has moved to this slice", repairs=True, stage=stage)
        case Difference.EXPIRING:
            return Step(EXPIRE, change(), "it has succeeded, so its TTL may run", repairs=True, stage=stage)
        case Difference.IMMUTABLE if recreation.would_lose_claims(body, found.data):
            return Step(RETAIN, change(), "it is then recreated with new Pods, and its claims are to stay", stage=stage)
        case Difference.IMMUTABLE:
            return Step(
                RECREATE, change(), "an immutable field changed", irreversible=True, stage=stage, event="Recreated"
            )
    if fault := refusals.stripped_labels(body, found.data):
        findings.errors.append(f"{target}: {fault}")
    if pod := live.neighbours.stuck.get(wanted.identity):
        reason = f"it is not ready on an old revision, and {found} would wait for it for ever"
        return Step(REPLACE, beside(found, pod, pod), reason, irreversible=True, stage=stage, event="PodReplaced")
    return None
