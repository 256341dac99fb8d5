"""Whether a live object is available, and whether it has rolled out, after the conventions of kstatus. Pure."""

from collections.abc import Callable

from adapters.kubernetes.objects import marks
from adapters.kubernetes.objects.marks import Identity
from reconciler import Object, Readiness

_READY = Readiness()
_NOT_SEEN = "has a change that its controller has not seen yet"


def readiness_of(live: Object, *, awaits_report: bool = False) -> Readiness:
    """The messages complete a sentence that starts with the object's name."""
    if marks.is_terminating(live):
        return Readiness(unavailable="is being deleted")
    if marks.annotations(live).get(marks.READINESS) == "disabled":
        return _READY
    if awaits_report:
        remedy = f"if it never will, annotate it with {marks.READINESS}: disabled"
        return Readiness(f"waits for its controller to report a status, such as a Ready condition; {remedy}")
    status = _status(live)
    own = _BY_KIND.get(Identity.of(live).kind, _by_conditions)(live, status)
    if _is_behind(live, status.get("observedGeneration")):
        # Whatever failure the status shows is the previous spec's.
        return Readiness(own.unavailable, _NOT_SEEN)
    if (stalled := condition(status, "Stalled")).get("status") == "True":
        return Readiness(own.unavailable, own.rolling_out, f"is stalled: {_explain(stalled)}")
    if (reconciling := condition(status, "Reconciling")).get("status") == "True":
        return Readiness(own.unavailable, f"is reconciling: {_explain(reconciling)}", own.error)
    return own


def is_silent(live: Object) -> bool:
    """Whether no controller has said anything about the object yet."""
    return not any(
        value not in (None, "", [], {}) for key, value in _status(live).items() if key != "observedGeneration"
    )


def condition(status: Object, name: str) -> Object:
    conditions = status.get("conditions")
    candidates = conditions if isinstance(conditions, list) else ()
    return next((each for each in candidates if isinstance(each, dict) and each.get("type") == name), {})


def _deployment(live: Object, status: Object) -> Readiness:
    unavailable = "" if condition(status, "Available").get("status") == "True" else "is not available"
    rolling = _rollout(live, status, status.get("updatedReplicas", 0))
    progress = condition(status, "Progressing")
    if rolling and progress.get("reason") == "ProgressDeadlineExceeded":
        return Readiness(unavailable, rolling, f"{rolling} ({_explain(progress)})")
    if rolling and progress.get("status") == "False":
        rolling += f" ({_explain(progress)})"
    return Readiness(unavailable, rolling)


def _stateful_set(live: Object, status: Object) -> Readiness:
    wanted, strategy = live["spec"].get("replicas", 1), live["spec"].get("updateStrategy", {})
    # Replicas below a partition are meant to stay as they are, and under OnDelete all are.
    held = wanted if strategy.get("type") == "OnDelete" else (strategy.get("rollingUpdate") or {}).get("partition", 0)
    rolling = _rollout(live, status, status.get("updatedReplicas", 0) + held)
    return Readiness(_shortfall(wanted, status.get("availableReplicas", 0)), rolling)


def _replica_set(live: Object, status: Object) -> Readiness:
    wanted = live["spec"].get("replicas", 1)
    return Readiness(_shortfall(wanted, status.get("availableReplicas", 0)), _rollout(live, status, wanted))


def _daemon_set(live: Object, status: Object) -> Readiness:
    if "observedGeneration" not in status:
        return Readiness("has not been scheduled yet")
    wanted, available = status.get("desiredNumberScheduled", 0), status.get("numberAvailable", 0)
    on_delete = live["spec"].get("updateStrategy", {}).get("type") == "OnDelete"
    updated = wanted if on_delete else status.get("updatedNumberScheduled", 0)
    return Readiness(_shortfall(wanted, available), _progress(wanted, updated, available))


def _shortfall(wanted: int, available: int) -> str:
    """These kinds have no Available condition. A rolling update takes one Pod at a time, so one may be missing."""
    return f"has {available} of {wanted} replicas available" if wanted and available < max(wanted - 1, 1) else ""


def _rollout(live: Object, status: Object, updated: int) -> str:
    if "observedGeneration" not in status:
        return _NOT_SEEN
    wanted = live["spec"].get("replicas", 1)
    rolling = _progress(wanted, updated, status.get("availableReplicas", 0))
    if not rolling and status.get("replicas", 0) > wanted:
        rolling = "still has old replicas"
    failure = condition(status, "ReplicaFailure")
    return f"{rolling} ({_explain(failure)})" if rolling and failure.get("status") == "True" else rolling


def _progress(wanted: int, updated: int, ready: int) -> str:
    if updated < wanted:
        return f"has {updated} of {wanted} replicas updated"
    return f"has {ready} of {wanted} replicas ready" if ready < wanted else ""


def _job(live: Object, status: Object) -> Readiness:
    if (failed := condition(status, "Failed")).get("status") == "True":
        return Readiness("failed", error=f"failed: {_explain(failed)}")
    suspended = live["spec"].get("suspend") and condition(status, "Suspended").get("status") == "True"
    return (
        _READY if suspended or condition(status, "Complete").get("status") == "True" else Readiness("has not finished")
    )


def _pod(live: Object, status: Object) -> Readiness:
    if status.get("phase") == "Failed":
        return Readiness("failed", error=f"failed: {_explain(status)}")
    ready = status.get("phase") == "Succeeded" or condition(status, "Ready").get("status") == "True"
    return _READY if ready else Readiness("is not ready")


def _claim(live: Object, status: Object) -> Readiness:
    """Unlike kstatus, this does not wait for Bound: many claims bind only once a Pod that waits for them uses them."""
    return Readiness("has lost its volume", error="has lost its volume") if status.get("phase") == "Lost" else _READY


def _crd(live: Object, status: Object) -> Readiness:
    if (names := condition(status, "NamesAccepted")).get("status") == "False":
        return Readiness("is not established", error=f"was not accepted: {_explain(names)}")
    return _READY if condition(status, "Established").get("status") == "True" else Readiness("is not established")


def _api_service(live: Object, status: Object) -> Readiness:
    return _by_conditions(live, status) if condition(status, "Available") else Readiness("is not available yet")


def _by_conditions(live: Object, status: Object) -> Readiness:
    found = condition(status, "Ready") or condition(status, "Available")
    if not found:
        return _READY
    return Readiness(
        "" if found.get("status") == "True" else f"is not {found['type'].lower()}: {_explain(found)}",
        _NOT_SEEN if _is_behind(live, found.get("observedGeneration")) else "",
    )


def _status(live: Object) -> Object:
    status = live.get("status")
    return status if isinstance(status, dict) else {}


def _is_behind(live: Object, observed: object) -> bool:
    return isinstance(observed, int) and observed < live["metadata"].get("generation", 0)


def _explain(condition: Object) -> str:
    return ": ".join(str(condition[key]) for key in ("reason", "message") if condition.get(key)) or "no reason given"


_BY_KIND: dict[str, Callable[[Object, Object], Readiness]] = {
    "Deployment.apps": _deployment,
    "StatefulSet.apps": _stateful_set,
    "DaemonSet.apps": _daemon_set,
    "ReplicaSet.apps": _replica_set,
    "ReplicationController": _replica_set,
    "Job.batch": _job,
    "Pod": _pod,
    "PersistentVolumeClaim": _claim,
    "CustomResourceDefinition.apiextensions.k8s.io": _crd,
    "APIService.apiregistration.k8s.io": _api_service,
}
