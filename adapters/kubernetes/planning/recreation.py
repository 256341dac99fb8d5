"""Deleting an object in order to create it again, without taking its Pods or its data along. Pure."""

from collections.abc import Collection

from adapters.kubernetes.objects import claims, managed_fields, marks
from adapters.kubernetes.objects.claims import RETENTION
from adapters.kubernetes.objects.marks import Identity
from adapters.kubernetes.objects.notes import Replicas
from adapters.kubernetes.objects.nulls import is_custom
from adapters.kubernetes.planning import run_once
from reconciler import Object

_WORKLOADS = {"StatefulSet.apps", "Deployment.apps", "DaemonSet.apps", "ReplicaSet.apps"}


def is_allowed(body: Object, live: Object) -> bool:
    default = "true" if run_once.applies_to(body) else "false"
    is_kept = marks.is_kept(body, live) or marks.KEPT_WITH in marks.annotations(live)
    return marks.annotations(body).get(marks.RECREATE, default) == "true" and not is_kept


def has_no_effect(body: Object, live: Object, applied: Object) -> bool:
    """Whether an apply that the server accepts, with the result `applied`, would still not bring the change about."""
    if body["kind"] == "Service":
        return bool(applied["spec"].get("clusterIP") == "None" != body.get("spec", {}).get("clusterIP"))
    return body["kind"] == "Pod" and run_once.applies_to(body) and applied["spec"] != live["spec"]


def data_at_stake(body: Object, live: Object, manager: str) -> list[str]:
    """The keys of a Secret or a ConfigMap that are not ours, and that the manifest has no value for."""
    ours = managed_fields.applied_by(live, manager).get("f:data", {})
    data = live.get("data") or {} if body["kind"] in ("Secret", "ConfigMap") else {}
    return sorted(
        key for key, value in data.items() if value and f"f:{key}" not in ours and key not in body.get("data", {})
    )


def replicas_note(body: Object, live: Object | None, notes: Collection[str]) -> Replicas | None:
    """The count that a successor starts with, where the manifest leaves it open. From 1 it could lose claims."""
    if Identity.of(body).kind not in _WORKLOADS:
        return None
    workload = marks.digest(Identity.of(body))[:12]
    if live and "replicas" in live["spec"]:
        return Replicas(workload, live["spec"]["replicas"])
    return next((note for note in Replicas.read(notes) if note.workload == workload), None)


def with_replicas(body: Object, note: Replicas | None) -> Object:
    return body | {"spec": {"replicas": note.count, **body.get("spec", {})}} if note else body


def orphans_dependents(body: Object, live: Object) -> bool:
    """Whether the successor can take over what the object owns. What it could not would be left to nobody."""
    if Identity.of(body).kind not in _WORKLOADS:
        # Nothing is known of what a custom resource owns, and that may be its data.
        return is_custom(body)
    pod_labels = live["spec"]["template"]["metadata"].get("labels") or {}
    # A running Pod cannot be given another volume.
    return (
        _selects(body["spec"]["selector"], pod_labels)
        and claims.templates(body).keys() <= claims.templates(live).keys()
    )


def would_lose_claims(body: Object, live: Object) -> bool:
    if Identity.of(body).kind != "StatefulSet.apps" or orphans_dependents(body, live):
        return False
    return not claims.retains_claims(live)


def was_made_to_retain(live: Object, manager: str) -> bool:
    """Whether we have changed its retention policy, so that its claims may still name it as their owner."""
    return any(
        (each["manager"], each["operation"]) == (manager, "Update")
        and managed_fields.covers(each["fieldsV1"], ("f:spec", f"f:{RETENTION}"))
        for each in managed_fields.entries(live)
    )


def _selects(selector: Object, labels: dict[str, str]) -> bool:
    def holds(requirement: Object) -> bool:
        key, values = requirement["key"], requirement.get("values")
        found = labels.get(key) in values if values else key in labels
        return found == (requirement["operator"] in ("In", "Exists"))

    exact: dict[str, str] = selector.get("matchLabels") or {}
    return exact.items() <= labels.items() and all(map(holds, selector.get("matchExpressions") or ()))
