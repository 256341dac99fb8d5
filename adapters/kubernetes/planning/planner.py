"""The steps that take live objects to the desired ones. Pure."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from adapters.kubernetes.objects import marks
from adapters.kubernetes.objects.manifest import MOST_OBJECTS, too_many
from adapters.kubernetes.objects.marks import Identity, Marks
from adapters.kubernetes.planning import drift, orphaning, recreation, refusals
from adapters.kubernetes.planning.orphaning import Orphaning
from adapters.kubernetes.planning.readiness import readiness_of
from adapters.kubernetes.planning.state import Change, Desired, DesiredObject, Difference, Live
from reconciler import Intent, Object, Plan, Readiness, Resource, Step

CREATE, UPDATE, HEAL, RECREATE, ADOPT, KEEP = "create", "update", "heal", "recreate", "adopt", "keep"
DELETE, RELEASE, EXPIRE, RETAIN = "delete", "release", "expire", "retain"

_PROTECTING, _CONTAINERS, _CONFIGURATION, _EVERYTHING_ELSE, _PRUNING = range(5)
_UNWATCHED_RECHECK = 5.0
_MOST_NAMED = 20

# The stage of a kind, and its turn within the stage. A binding needs its role to exist, a token's Secret its account,
# and a claim must meet its limits. Custom resources are in the last stage because their webhook may be served by a
# workload beside them, which their failure must not hold back.
_ORDER = {
    "Namespace": (_CONTAINERS, 0),
    "CustomResourceDefinition.apiextensions.k8s.io": (_CONTAINERS, 0),
    **dict.fromkeys(("ConfigMap", "ServiceAccount", "LimitRange", "ResourceQuota"), (_CONFIGURATION, 0)),
    **dict.fromkeys(("Secret", "PersistentVolumeClaim"), (_CONFIGURATION, 1)),
    **{f"{kind}.rbac.authorization.k8s.io": (_CONFIGURATION, 0) for kind in ("Role", "ClusterRole")},
    **{f"{kind}Binding.rbac.authorization.k8s.io": (_CONFIGURATION, 1) for kind in ("Role", "ClusterRole")},
    **dict.fromkeys(
        ("Deployment.apps", "StatefulSet.apps", "DaemonSet.apps", "Job.batch", "CronJob.batch", "Pod"),
        (_EVERYTHING_ELSE, 1),
    ),
    # A webhook that nothing serves yet could refuse the very workload that is to serve it.
    **{
        f"{kind}WebhookConfiguration.admissionregistration.k8s.io": (_EVERYTHING_ELSE, 2)
        for kind in ("Mutating", "Validating")
    },
}
_PRUNING_TURNS = sorted({*_ORDER.values(), (_EVERYTHING_ELSE, 0)}, reverse=True)


def _order(identity: Identity) -> tuple[int, int]:
    return _ORDER.get(identity.kind, (_EVERYTHING_ELSE, 0))


class _Findings:
    def __init__(self) -> None:
        self.unavailable: list[str] = []
        self.rolling_out: list[str] = []
        self.errors: list[str] = []

    def add(self, subject: object, readiness: Readiness) -> None:
        for messages, message in (
            (self.unavailable, readiness.unavailable),
            (self.rolling_out, readiness.rolling_out),
            (self.errors, readiness.error),
        ):
            if message:
                messages.append(f"{subject} {message}")

    def readiness(self) -> Readiness:
        return Readiness("; ".join(self.unavailable), "; ".join(self.rolling_out), "; ".join(self.errors))


def plan(desired: Mapping[str, Desired], live: Live, intents: Sequence[Intent]) -> Plan:
    if live.orphaning is not Orphaning.NO:
        warnings = {"ObjectsKept": _kept_in_doubt(live)} if live.orphaning is Orphaning.PERHAPS else {}
        return Plan(seen=[intent.token for intent in intents], warnings=warnings)
    findings = defaultdict(_Findings, {component: _Findings() for component in desired})
    wanted = _union(desired, findings)
    steps = list(_protect(live, wanted))
    notes = [note for each in wanted.values() for note in each.notes]
    if (count := sum(len(each.objects) for each in desired.values())) > MOST_OBJECTS:
        return Plan(steps, readiness=dict.fromkeys(desired, Readiness(error=too_many(count))), notes=notes)
    for each in sorted(wanted.values(), key=lambda each: _order(each.identity)):
        if step := _converge(each, live, findings[each.resource.component]):
            steps.append(replace(step, turn=turn) if (turn := _order(each.identity)[1]) else step)

    # The object may still exist at another version, and it is still wanted.
    unserved = {(kind.unversioned, name) for each in desired.values() for kind, name in each.unserved}
    for identity in sorted(live.ours.keys() - wanted.keys(), key=lambda each: (_order(each), each), reverse=True):
        found = live.ours[identity]
        if (identity.kind, identity.name) in unserved:
            continue
        if marks.is_terminating(found.data):
            held = ", ".join(found.data["metadata"].get("finalizers", ())) or "its contents"
            findings[found.component].rolling_out.append(f"{found} is being deleted, and waits for {held}")
        else:
            steps.append(replace(_prune(found), turn=_PRUNING_TURNS.index(_order(identity))))
    return Plan(
        steps,
        readiness={component: each.readiness() for component, each in findings.items()},
        seen=[intent.token for intent in intents if Identity(**intent.parameters) in live.ours],
        notes=notes,
        immediate=_immediate(wanted, live, steps, findings),
        recheck_after=_UNWATCHED_RECHECK if any(map(live.owner.is_in_another_shard, live.objects)) else None,
    )


def _immediate(
    wanted: Mapping[Identity, DesiredObject], live: Live, steps: Sequence[Step], findings: Mapping[str, _Findings]
) -> set[str]:
    """The components that have only plain objects, and nothing to do but write or delete them."""
    resources = [*((identity, each.resource) for identity, each in wanted.items()), *live.ours.items()]
    slow = {resource.component for identity, resource in resources if not _is_plain(identity, resource.data)}
    slow |= {step.component for step in steps if step.verb not in (CREATE, UPDATE, HEAL, DELETE)}
    return {*findings, *(step.component for step in steps)} - slow


def _is_plain(identity: Identity, obj: Object) -> bool:
    """Whether it is ready once it is written, and gone once it is deleted."""
    if obj["metadata"].get("finalizers") or marks.is_terminating(obj):
        return False
    if identity.kind == "Service":
        return "LoadBalancer" not in str(obj.get("spec"))
    return _order(identity)[0] == _CONFIGURATION and identity.kind != "PersistentVolumeClaim"


def _kept_in_doubt(live: Live) -> str:
    # Cluster-scoped objects first: they are the ones that no deletion of a namespace will ever take.
    names = [str(live.ours[each]) for each in sorted(live.ours, key=lambda each: (each.namespace, each))]
    rest = f" and {len(names) - _MOST_NAMED} more" if names[_MOST_NAMED:] else ""
    return (
        "no object has its owner reference any more, as after --cascade=orphan, so these are kept; "
        f"if that is wrong, delete them: {', '.join(names[:_MOST_NAMED])}{rest}"
    )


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
    witness = next((each.witness for each in desired.values() if each.witness), None)
    if witness and orphaning.needs_witness([each.resource.data for each in wanted.values()]):
        wanted = {witness.identity: witness} | wanted
    return wanted


def _protect(live: Live, wanted: Mapping[Identity, DesiredObject]) -> Iterator[Step]:
    """The garbage collector ignores annotations, so a kept object loses its reference whatever else is going on."""
    for identity, found in live.ours.items():
        body = wanted[identity].resource.data if identity in wanted else None
        if marks.is_kept(found.data, body) and any(map(live.owner.names_us, marks.references(found.data))):
            yield Step(KEEP, found, "it is to outlive its owner", repairs=True, stage=_PROTECTING)


def _converge(wanted: DesiredObject, live: Live, findings: _Findings) -> Step | None:
    if wanted.difference is Difference.EXPIRED:
        return None
    found, foreign = live.ours.get(wanted.identity), live.foreign.get(wanted.identity)
    target, body, stage = wanted.resource, wanted.resource.data, _order(wanted.identity)[0]
    target = replace(target, data=Change(body, found.data if found else foreign, wanted.filled))
    if foreign:
        findings.unavailable.append(f"{target} belongs to someone else")
        if marks.annotations(foreign).get(marks.ADOPT) == "true":
            return Step(ADOPT, target, f"it is marked {marks.ADOPT}", stage=stage, event="Adopted")
        findings.errors.append(_conflict(target, foreign, live.owner))
        return None
    if found is None:
        if target.journal_entry in live.unknown:
            findings.add(
                target, Readiness("cannot be seen", error=f"cannot be seen: {live.unknown[target.journal_entry]}")
            )
            return None
        findings.unavailable.append(f"{target} does not exist")
        # If this create landed after its owner had gone, nothing would ever delete the object.
        could_leak = (live.owner.may_stop_matching or not orphaning.has_reference(body)) and not marks.is_kept(body)
        vanished = wanted.difference is Difference.VANISHED
        return Step(
            CREATE,
            target,
            "it had been deleted, and is restored" if vanished else "it does not exist",
            stage=stage,
            intent=wanted.identity._asdict() if could_leak else None,
            event="Restored" if vanished else "",
        )
    findings.add(target, readiness_of(found.data, awaits_report=wanted.awaits_report))
    if marks.is_terminating(found.data):
        return None
    # On an object that we hold, the annotation is meant for another owner.
    if marks.annotations(found.data).get(marks.ADOPT) == "true" and not live.owner.is_listed(found.data):
        return Step(ADOPT, target, f"it is marked {marks.ADOPT}", stage=stage, event="Adopted")
    if any(live.owner.names_us(each) and each["uid"] != live.owner.uid for each in marks.references(found.data)):
        return Step(ADOPT, target, "it refers to an earlier owner of this name", repairs=True, stage=_PROTECTING)
    match wanted.difference:
        case Difference.CHANGED:
            return Step(UPDATE, target, "the manifest changed", stage=stage)
        case Difference.DRIFTED:
            changes = drift.explain(body, found.data, live.field_manager)
            reason = f"it had drifted, and is healed{f': {changes}' if changes else ''}"
            return Step(HEAL, target, reason, repairs=True, stage=stage, event="DriftHealed")
        case Difference.MOVED:
            return Step(UPDATE, target, "its owner has moved to this shard", repairs=True, stage=stage)
        case Difference.EXPIRING:
            return Step(EXPIRE, target, "it has succeeded, so its TTL may run", repairs=True, stage=stage)
        case Difference.IMMUTABLE if recreation.would_lose_claims(body, found.data):
            return Step(RETAIN, target, "it is then recreated with new Pods, and its claims are to stay", stage=stage)
        case Difference.IMMUTABLE:
            return Step(
                RECREATE, target, "an immutable field changed", irreversible=True, stage=stage, event="Recreated"
            )
    if fault := refusals.stripped_labels(body, found.data):
        findings.errors.append(f"{target}: {fault}")
    return None


def _prune(found: Resource) -> Step:
    if marks.is_kept(found.data):
        reason = "it is no longer wanted, and is kept"
        return Step(RELEASE, found, reason, prunes=True, releases=True, stage=_PRUNING, event="Released")
    return Step(DELETE, found, "it is no longer wanted", prunes=True, stage=_PRUNING, event="Pruned")


def adoptions(desired: Mapping[str, Desired], live: Live) -> Iterator[Step]:
    for each in (each for component in desired.values() for each in component.objects):
        if (foreign := live.foreign.get(each.identity)) and marks.annotations(foreign).get(marks.ADOPT) != "true":
            patch = {"metadata": {"uid": foreign["metadata"]["uid"], "annotations": {marks.ADOPT: "true"}}}
            yield Step(ADOPT, replace(each.resource, data=patch), _claim(foreign, live.owner))


def _claim(foreign: Object, owner: Marks) -> str:
    if controller := owner.other_controller(foreign):
        return f"is controlled by {controller['kind']} {controller['name']}"
    marked = marks.annotations(foreign).get(marks.OWNED_BY)
    return f"is marked for {marked}" if marked and marked != owner.identity else ""


def _conflict(target: Resource, foreign: Object, owner: Marks) -> str:
    remedy = f'annotate it with {marks.ADOPT}: "true" to take it over, as the adopt command does'
    return f"conflict: {target} already exists and {_claim(foreign, owner) or 'is not ours'}; {remedy}"
