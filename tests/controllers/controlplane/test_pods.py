import pytest

from controllers.controlplane import pods
from reconciler import Resource

ON_DELETE = {"updateStrategy": {"type": "OnDelete"}}


@pytest.mark.parametrize(
    ("kind", "spec", "status", "expected"),
    [
        ("StatefulSet", ON_DELETE, {}, False),
        ("StatefulSet", ON_DELETE, {"updatedReplicas": 1}, True),
        ("StatefulSet", ON_DELETE, {"updatedReplicas": 3, "observedGeneration": 1}, False),
        ("StatefulSet", ON_DELETE | {"replicas": 0}, {}, None),
        ("StatefulSet", {"updateStrategy": {"rollingUpdate": {"partition": 3}}}, {}, False),
        ("StatefulSet", {"updateStrategy": {"rollingUpdate": {"partition": 0}}}, {}, None),
        ("DaemonSet", ON_DELETE, {"desiredNumberScheduled": 2}, False),
        ("DaemonSet", ON_DELETE, {"desiredNumberScheduled": 2, "updatedNumberScheduled": 1}, True),
        ("DaemonSet", ON_DELETE, {"desiredNumberScheduled": 0}, None),
        ("Deployment", {"paused": True}, {}, False),
    ],
)
def test_whether_a_workload_that_keeps_old_pods_has_a_new_one(kind, spec, status, expected):
    live = {"metadata": {"generation": 2}, "spec": {"replicas": 3} | spec, "status": {"observedGeneration": 2} | status}
    assert pods.updated([Resource("a", kind, "w", api_version="apps/v1", data=live)]).get("a") == expected
