import pytest

from adapters.kubernetes.planning.readiness import readiness_of
from tests.fixtures.widgets import CLAIM, DEPLOYMENT, JOB, manifest

GADGET, API_SERVICE, REPLICA_SET = "example.com/v1/Gadget", "apiregistration.k8s.io/v1/APIService", "apps/v1/ReplicaSet"
SEEN = {"observedGeneration": 2}


def says(name, status="True", **more):
    return {"conditions": [{"type": name, "status": status, **more}]}


@pytest.mark.parametrize(
    ("kind", "spec", "status", "verdict"),
    [
        (GADGET, {}, {}, ""),
        (GADGET, {}, {"observedGeneration": "a hash"}, ""),
        (GADGET, {}, {"observedGeneration": 1}, "has not seen yet"),
        (GADGET, {}, says("Reconciling", reason="Scaling"), "is reconciling: Scaling"),
        (GADGET, {}, says("Reconciling", "False"), ""),
        (GADGET, {}, says("Stalled", reason="BadSpec"), "error: is stalled: BadSpec"),
        (GADGET, {}, says("Stalled") | {"observedGeneration": 1}, "has not seen yet"),
        (GADGET, {}, says("Available", "False", reason="NoPods"), "is not available: NoPods"),
        (API_SERVICE, {}, {}, "is not available yet"),
        (API_SERVICE, {}, says("Available", "False", reason="MissingEndpoints"), "is not available: MissingEndpoints"),
        (API_SERVICE, {}, says("Available"), ""),
        (REPLICA_SET, {"replicas": 2}, {}, "has not seen yet"),
        (REPLICA_SET, {"replicas": 2}, SEEN | {"availableReplicas": 1}, "has 1 of 2 replicas ready"),
        (REPLICA_SET, {"replicas": 2}, SEEN | {"availableReplicas": 2, "replicas": 2}, ""),
        (JOB, {"suspend": True}, says("Suspended"), ""),
        (JOB, {"suspend": False}, says("Suspended"), "has not finished"),
        (DEPLOYMENT, {}, SEEN | says("Progressing", "False", reason="ProgressDeadlineExceeded"), "error: has 0 of 1"),
        (CLAIM, {}, {"phase": "Pending"}, ""),
        (CLAIM, {}, {"phase": "Lost"}, "error: has lost its volume"),
    ],
)
def test_readiness_follows_kstatus(kind, spec, status, verdict):
    live = manifest(kind, "a", spec=spec, status=status)
    live["metadata"]["generation"] = 2
    found = readiness_of(live)
    text = f"error: {found.error}" if found.error else found.rolling_out or found.unavailable
    assert verdict in text
    assert (bool(text), bool(found.error)) == (bool(verdict), verdict.startswith("error"))
