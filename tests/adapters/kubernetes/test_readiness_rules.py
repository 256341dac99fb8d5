import pytest

from adapters.kubernetes.planning.readiness import is_silent, readiness_of
from reconciler import Readiness
from tests.fixtures.widgets import CLAIM, DEPLOYMENT, JOB, manifest

GADGET, API_SERVICE, REPLICA_SET = "example.com/v1/Gadget", "apiregistration.k8s.io/v1/APIService", "apps/v1/ReplicaSet"
POD, VOLUME = "v1/Pod", "v1/PersistentVolume"
SEEN = {"observedGeneration": 2}


def says(name, status="True", **more):
    return {"conditions": [{"type": name, "status": status, **more}]}


def ready_and(name, status="True", **more):
    return {"conditions": says("Ready")["conditions"] + says(name, status, **more)["conditions"]}


def gadget(status):
    return {
        "apiVersion": "example.com/v1",
        "kind": "Gadget",
        "metadata": {"name": "a", "generation": 2},
        "status": status,
    }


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
        (POD, {"restartPolicy": "Always"}, says("Ready") | {"phase": "Running"}, ""),
        (POD, {"restartPolicy": "Never"}, says("Ready") | {"phase": "Running"}, "has not finished"),
        (POD, {"restartPolicy": "OnFailure"}, says("Ready") | {"phase": "Running"}, "has not finished"),
        (POD, {"restartPolicy": "Never"}, {"phase": "Succeeded"}, ""),
        (VOLUME, {}, {"phase": "Released"}, ""),
        (VOLUME, {}, {"phase": "Failed"}, "error: has phase Failed"),
        (GADGET, {}, {"phase": "Failed", "message": "no quota"}, "error: has phase Failed: no quota"),
        (GADGET, {}, says("Ready") | {"phase": "PartiallyFailed"}, "error: has phase PartiallyFailed"),
        (GADGET, {}, {"phase": "Failed", "observedGeneration": 1}, "has not seen yet"),
        (GADGET, {}, {"state": "CONFIG_ERROR"}, "error: has state CONFIG_ERROR"),
        *(
            (GADGET, {}, {"phase": each}, f"error: has phase {each}")
            for each in (
                *("CrashLoopBackOff", "ImagePullBackOff", "BackoffLimitExceeded", "ErrImagePull", "OOMKilled"),
                *("Evicted", "Crashed", "DeadlineExceeded", "TimedOut", "Unreachable", "Broken", "Lost", "Aborted"),
            )
        ),
        *(
            (GADGET, {}, {"phase": each}, f"has phase {each}")
            for each in ("ContainerCreating", "PodInitializing", "Unschedulable", "Unready", "NotAvailable")
        ),
        (GADGET, {}, {"health": "red"}, "error: has health red"),
        (GADGET, {}, {"health": {"status": "Degraded"}}, "error: has health Degraded"),
        (GADGET, {}, {"phase": "Pending"}, "has phase Pending"),
        (GADGET, {}, {"phase": "Setting up primary"}, "has phase Setting up primary"),
        (GADGET, {}, {"state": "initializing"}, "has state initializing"),
        (GADGET, {}, {"status": "InProgress"}, "has status InProgress"),
        (GADGET, {}, {"ready": False}, "has ready: false"),
        (GADGET, {}, {"ready": "False"}, "has ready: false"),
        (GADGET, {}, {"readyToUse": False}, "has readyToUse: false"),
        (GADGET, {}, {"observedGeneration": "1"}, "has not seen yet"),
        (GADGET, {}, ready_and("Synced", "False", reason="ReconcileError"), "has Synced=False: ReconcileError"),
        (GADGET, {}, ready_and("Synced", observedGeneration=1), "has not seen yet"),
        (GADGET, {}, ready_and("ACK.Terminal"), "has ACK.Terminal=True"),
        (GADGET, {}, ready_and("Degraded"), "has Degraded=True"),
        (GADGET, {}, ready_and("Progressing", "False", reason="ProgressDeadlineExceeded"), "has Progressing=False"),
        (GADGET, {}, says("NotReady"), "has NotReady=True"),
        (GADGET, {}, says("Succeeded", "Unknown"), "has Succeeded=Unknown"),
        (GADGET, {}, says("Programmed", "False"), "is not programmed"),
    ],
)
def test_an_object_is_judged_by_its_status(kind, spec, status, verdict):
    live = manifest(kind, "a", spec=spec, status=status)
    live["metadata"]["generation"] = 2
    found = readiness_of(live)
    text = f"error: {found.error}" if found.error else found.rolling_out or found.unavailable
    assert verdict in text
    assert (bool(text), bool(found.error)) == (bool(verdict), verdict.startswith("error"))


@pytest.mark.parametrize(
    "status",
    [
        *({"phase": each} for each in ("Running", "Bound", "Provisioned", "Cluster in healthy state", "NoError", "")),
        *({"phase": each} for each in ("WaitForFirstConsumer", "PendingPopulation", "Scaling", "Paused", 3, None)),
        *({"state": each} for each in ("UpgradePending", "AtLatestKnown", {"name": "Failed"}, ["Failed"])),
        {"health": "yellow"},
        {"ready": True},
        {"ready": 0},
        {"conditions": "none"},
        says("Ready") | {"ready": False},
        says("Ready", True),
        *(ready_and(each, "False") for each in ("Degraded", "Progressing", "Active", "Failed")),
        ready_and("Synced"),
        ready_and("Failed", observedGeneration=1),
    ],
)
def test_healthy_and_unknown_states_are_ready(status):
    assert readiness_of(gadget(status)) == Readiness()


def test_an_update_that_failed_leaves_what_was_ready_available():
    assert not readiness_of(gadget(ready_and("Synced", "False"))).unavailable
    assert readiness_of(gadget(says("Synced", "False"))).unavailable


@pytest.mark.parametrize(
    ("status", "silent"),
    [
        ({}, True),
        ({"conditions": []}, True),
        ({"observedGeneration": -1}, True),
        (SEEN, False),
        ({"ready": False}, False),
    ],
)
def test_a_current_observed_generation_is_a_report(status, silent):
    assert is_silent(gadget(status)) == silent
