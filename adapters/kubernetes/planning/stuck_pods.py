"""The Pod that stops a StatefulSet's rollout for good. Pure.

Under `OrderedReady`, Kubernetes replaces no Pod while one is not ready, not even the broken one. So neither a rollback
nor a fix takes effect until that Pod is deleted.
"""

from collections.abc import Sequence

from adapters.kubernetes.objects import marks
from adapters.kubernetes.objects.pod_specs import at, each
from adapters.kubernetes.planning.readiness import condition
from reconciler import Object

_REVISION = "controller-revision-hash"
_STARTING = ("ContainerCreating", "PodInitializing")


def may_be_stuck(stateful_set: Object) -> bool:
    spec, status = stateful_set["spec"], stateful_set.get("status") or {}
    if spec.get("podManagementPolicy") == "Parallel" or at(spec, "updateStrategy").get("type") == "OnDelete":
        return False
    is_current = status.get("observedGeneration") == stateful_set["metadata"].get("generation")
    pods = status.get("replicas", 0)
    return bool(is_current and status.get("readyReplicas", 0) < pods and status.get("updatedReplicas", 0) < pods)


def selector(stateful_set: Object) -> str:
    """It may match more Pods than the StatefulSet's own."""
    labels = at(stateful_set, "spec", "selector", "matchLabels")
    return ",".join(f"{key}={value}" for key, value in labels.items())


def stuck_pod(stateful_set: Object, candidates: Sequence[Object]) -> Object | None:
    status, uid = stateful_set["status"], stateful_set["metadata"]["uid"]
    own = [pod for pod in candidates if any(owner["uid"] == uid for owner in marks.references(pod))]
    first = at(stateful_set, "spec", "ordinals").get("start", 0)
    first += at(stateful_set, "spec", "updateStrategy", "rollingUpdate").get("partition", 0)
    pods = sorted((pod for pod in own if _ordinal(pod) >= first), key=_ordinal, reverse=True)
    outdated = [pod for pod in pods if marks.labels(pod).get(_REVISION) != status.get("updateRevision")]
    if any(map(marks.is_terminating, own)):
        return None
    # A revision that is neither the old one nor the new one has been taken back.
    for pod in outdated:
        if not _is_ready(pod) and marks.labels(pod).get(_REVISION) != status.get("currentRevision"):
            return pod
    # A Pod of the old revision may be recovering. It goes only if it has failed and its turn has come.
    is_its_turn = outdated and all(_is_ready(pod) for pod in own if pod is not outdated[0])
    return outdated[0] if is_its_turn and _has_failed(outdated[0]) else None


def _ordinal(pod: Object) -> int:
    suffix = pod["metadata"]["name"].rpartition("-")[2]
    return int(suffix) if suffix.isdecimal() else -1


def _is_ready(pod: Object) -> bool:
    return condition(at(pod, "status"), "Ready").get("status") == "True"


def _has_failed(pod: Object) -> bool:
    status = at(pod, "status")
    containers = (*each(status, "initContainerStatuses"), *each(status, "containerStatuses"))
    is_crashing = any(at(one, "state", "waiting").get("reason") not in (None, *_STARTING) for one in containers)
    return not _is_ready(pod) and (is_crashing or condition(status, "PodScheduled").get("reason") == "Unschedulable")
