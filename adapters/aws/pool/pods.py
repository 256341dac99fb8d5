"""What a Pod's manifest means for a drain."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from adapters.aws.state import DO_NOT_DISRUPT, Pod
from reconciler import Object, parse_duration

_DRAIN = "cluster.x-k8s.io/drain"
_CORDON_TAINT = "node.kubernetes.io/unschedulable"
_SYSTEM_CRITICAL = 2_000_000_000
# By then the kubelet has killed the containers, and only a finalizer is left.
_STUCK_AFTER = timedelta(minutes=1)


def parse(pod: Object, now: datetime) -> Pod:
    metadata, spec = pod["metadata"], pod["spec"]
    terminating = "deletionTimestamp" in metadata
    return Pod(
        metadata["namespace"],
        metadata["name"],
        metadata["uid"],
        terminating,
        critical=spec.get("priority", 0) >= _SYSTEM_CRITICAL,
        grace_period=spec.get("terminationGracePeriodSeconds", 30),
        held_by="" if terminating else _held_by(pod, now),
    )


def is_running(pod: Object) -> bool:
    return pod.get("status", {}).get("phase") not in ("Succeeded", "Failed")


def must_leave(pod: Object, now: datetime) -> bool:
    """A static Pod and a DaemonSet's Pod belong to their Node."""
    metadata = pod["metadata"]
    # A deletion timestamp is the end of the grace period.
    deleted = metadata.get("deletionTimestamp")
    return is_running(pod) and not (
        "kubernetes.io/config.mirror" in metadata.get("annotations", {})
        or any(each["kind"] == "DaemonSet" and each.get("controller") for each in metadata.get("ownerReferences", ()))
        or metadata.get("labels", {}).get(_DRAIN) == "skip"
        or (deleted and now - datetime.fromisoformat(deleted) > _STUCK_AFTER)
    )


def tolerates_cordon(pod: Object) -> bool:
    return any(
        each.get("key", _CORDON_TAINT) == _CORDON_TAINT
        and not each.get("value")
        and each.get("effect", "NoSchedule") == "NoSchedule"
        for each in pod["spec"].get("tolerations", ())
    )


def claims(pod: Object) -> Iterator[tuple[str, str]]:
    metadata = pod["metadata"]
    for volume in pod["spec"].get("volumes", ()):
        if "persistentVolumeClaim" in volume:
            yield metadata["namespace"], volume["persistentVolumeClaim"]["claimName"]
        elif "ephemeral" in volume:
            yield metadata["namespace"], f"{metadata['name']}-{volume['name']}"


def _held_by(pod: Object, now: datetime) -> str:
    metadata, started = pod["metadata"], pod.get("status", {}).get("startTime")
    if metadata.get("labels", {}).get(_DRAIN) == "wait-completed":
        return f"{_DRAIN}=wait-completed"
    value = metadata.get("annotations", {}).get(DO_NOT_DISRUPT, "")
    age = (now - datetime.fromisoformat(started)).total_seconds() if started else 0
    try:
        return DO_NOT_DISRUPT if value == "true" or age < parse_duration(value) else ""
    except ValueError:
        return ""
