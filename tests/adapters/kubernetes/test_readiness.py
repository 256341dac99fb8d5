import pytest

from tests.fixtures.widgets import (
    CONFIG_MAP,
    DAEMON_SET,
    DEPLOYMENT,
    FREE_FORM,
    HOLD,
    JOB,
    STATEFUL_SET,
    config_map,
    crd,
    manifest,
    part,
    spelled_out,
    typed,
    workload,
)
from tests.world import components, condition, eventually


@pytest.mark.parametrize("kind", [DEPLOYMENT, STATEFUL_SET, DAEMON_SET, JOB])
async def test_a_workload_is_ready_only_once_its_pods_are(world, kind):
    async with world.operator(spelled_out()):
        await world.create(components=[part("a", workload("a", kind, pods=HOLD))])
        [pod] = await eventually(lambda: world.client.list("v1/Pod", world.namespace))
        await world.settle()
        owner = await world.reports("WaitingForRolloutComplete")
        assert condition(components(owner)["a"], "Available")["status"] == "False"
        await world.patch("v1/Pod", pod["metadata"]["name"], {"metadata": {"annotations": dict.fromkeys(HOLD)}})
        await world.ready()


async def test_a_deployment_stays_available_during_a_rollout_that_is_stuck(world):
    async with world.operator(spelled_out()):
        await world.create(components=[part("a", workload("a", replicas=2))])
        await world.ready()
        await world.edit(components=[part("a", workload("a", replicas=2, pods=HOLD))])
        owner = await world.reports("WaitingForRolloutComplete", "has 1 of 2 replicas updated")
    assert condition(components(owner)["a"], "Available")["status"] == "True"


async def test_a_failed_job_shows_its_reason_and_holds_its_dependents(world):
    job = workload("migrate", JOB, pods={"reconciler.dev/simulate": "fail"}, backoffLimit=0)
    async with world.operator(spelled_out()):
        await world.create(components=[part("migrate", job), part("app", config_map("app"), dependsOn=["migrate"])])
        await world.reports("ReconciliationError", "migrate failed: BackoffLimitExceeded")
    assert await world.get(CONFIG_MAP, "app") is None


async def test_a_crd_and_a_resource_with_a_ready_condition_in_one_component(world):
    group = f"{world.namespace}.example.com"
    gadget = f"{group}/v1/Gadget"

    async def set_ready(status, **more):
        ready = {"type": "Ready", "status": status, "reason": "Warming", **more}
        await world.patch(gadget, "g", {"status": {"conditions": [ready]}})

    async with world.operator(spelled_out()):
        await world.create(components=[part("a", manifest(gadget, "g"), crd(group))])
        await world.ready()
        await set_ready("False")
        await world.reports("WaitingForRolloutComplete", "is not ready: Warming")
        await set_ready("True", observedGeneration=1)
        await world.reports("WaitingForRolloutComplete", "its controller has not seen yet")
        await set_ready("True")
        await world.ready()


async def test_workloads_that_update_on_delete_are_ready_with_their_old_pods(world):
    def parts(image):
        options = {"container": {"image": image}, "updateStrategy": {"type": "OnDelete"}}
        return [part("a", workload("store", STATEFUL_SET, **options), workload("agent", DAEMON_SET, **options))]

    async with world.operator(spelled_out()):
        await world.create(components=parts("example.com/app:1"))
        await world.ready()
        pods = await world.uids("v1/Pod")
        await world.edit(components=parts("example.com/app:2"))
        await world.ready()
        assert await world.uids("v1/Pod") == pods
        await world.patch("v1/Pod", "store-0", {"metadata": {"annotations": HOLD}})
        await world.reports("WaitingForRolloutComplete", "store has 0 of 1 replicas ready")


async def test_a_kind_that_reports_is_awaited_until_it_does_or_is_annotated(world):
    group = f"{world.namespace}.example.com"
    gadget, status = (
        f"{group}/v1/Gadget",
        typed(conditions={"type": "array", "items": FREE_FORM}, observedGeneration={"type": "integer"}),
    )
    await world.apply(crd(group, schema=typed(status=status), subresources={"status": {}}))
    parts = [part("db", manifest(gadget, "a"), manifest(gadget, "b")), part("app", config_map("app"), dependsOn=["db"])]
    async with world.operator(spelled_out()):
        await world.create(components=parts)
        await world.reports("WaitingForRolloutComplete", "/a waits for its controller to report a status")
        await world.patch(gadget, "a", {"status": {"conditions": [{"type": "Ready", "status": "True"}]}}, "status")
        await world.settle()
        await world.reports("WaitingForRolloutComplete", "annotate it with reconciler.dev/readiness: disabled")
        assert await world.get(CONFIG_MAP, "app") is None
        await world.patch(gadget, "b", {"metadata": {"annotations": {"reconciler.dev/readiness": "disabled"}}})
        await world.ready()

        failed = [{"type": "Ready", "status": "True"}, {"type": "Synced", "status": "False", "reason": "Refused"}]
        await world.patch(gadget, "a", {"status": {"conditions": failed}}, "status")
        await world.reports("WaitingForRolloutComplete", "/a has Synced=False: Refused")
        await world.patch(gadget, "a", {"status": {"conditions": None, "observedGeneration": 1}}, "status")
        await world.ready()
