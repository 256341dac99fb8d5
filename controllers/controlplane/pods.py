"""Whether Pods have run what a ControlPlane's workloads ask for. Some are rightly Ready with their old Pods. Pure."""

from collections.abc import Iterable

from reconciler import Object, Resource


def updated(resources: Iterable[Resource]) -> dict[str, bool]:
    """For each component that has such workloads: whether each of them has an up-to-date Pod."""
    found: dict[str, bool] = {}
    for each in resources:
        if each.api_version == "apps/v1" and _keeps_old_pods(each.data):
            spec, status = each.data["spec"], each.data.get("status") or {}
            is_seen = status.get("observedGeneration") == each.data["metadata"].get("generation")
            wanted = status.get("desiredNumberScheduled") if each.kind == "DaemonSet" else spec.get("replicas")
            count = status.get("updatedNumberScheduled" if each.kind == "DaemonSet" else "updatedReplicas")
            if wanted != 0:
                found[each.component] = found.get(each.component, True) and is_seen and bool(count)
    return found


def _keeps_old_pods(workload: Object) -> bool:
    strategy = workload.get("spec", {}).get("updateStrategy") or {}
    partition = (strategy.get("rollingUpdate") or {}).get("partition")
    return bool(strategy.get("type") == "OnDelete" or partition or workload.get("spec", {}).get("paused"))
