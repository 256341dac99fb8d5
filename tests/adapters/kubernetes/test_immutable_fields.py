import pytest

from reconciler.testing import HoldReply
from tests.fixtures.widgets import (
    CLAIM,
    DEPLOYMENT,
    JOB,
    KEEP,
    SECRET,
    SERVICE,
    STATEFUL_SET,
    claim,
    part,
    secret,
    service,
    spelled_out,
    workload,
)

RECREATE = {"reconciler.dev/recreate": "true"}
CHANGES = {
    "spec.selector": (DEPLOYMENT, workload("a"), lambda marks: workload("a", app="other", annotations=marks)),
    "spec.clusterIP": (
        SERVICE,
        service("a", clusterIP="10.96.0.8"),
        lambda marks: service("a", marks, clusterIP="10.96.0.9"),
    ),
    "spec": (
        STATEFUL_SET,
        workload("a", STATEFUL_SET),
        lambda marks: workload("a", STATEFUL_SET, serviceName="other", annotations=marks),
    ),
}


@pytest.mark.parametrize("field", CHANGES)
async def test_a_changed_immutable_field_is_named_and_recreated_only_on_request(world, field):
    kind, before, after = CHANGES[field]
    async with world.operator(spelled_out()):
        await world.create(components=[part("a", before)])
        await world.ready()
        uid = await world.uid(kind, "a")
        await world.edit(components=[part("a", after(None))])
        await world.reports("ReconciliationError", f"a: {field}")
        await world.reports("ReconciliationError", "is immutable")
        assert await world.uid(kind, "a") == uid

        await world.edit(components=[part("a", after(RECREATE))])
        await world.ready()
    assert await world.uid(kind, "a") != uid


async def test_a_job_is_recreated_by_default_and_takes_its_pods_with_it(world):
    async with world.operator(spelled_out()):
        await world.create(components=[part("a", workload("a", JOB))])
        await world.ready()
        [pod] = await world.client.list("v1/Pod", world.namespace)
        await world.edit(components=[part("a", workload("a", JOB, container={"args": ["again"]}))])
        await world.ready()
        await world.gone("v1/Pod", pod["metadata"]["name"])
    assert (await world.get(JOB, "a"))["spec"]["template"]["spec"]["containers"][0]["args"] == ["again"]
    assert [event["reason"] for event in await world.events()] == ["Recreated"]


@pytest.mark.parametrize(
    ("after", "message"),
    [
        (workload("a", app="other", annotations=RECREATE, replicas=-1), "its replacement would be refused"),
        (workload("a", app="other", annotations=RECREATE | KEEP), "a kept object never is"),
    ],
    ids=["its replacement is invalid", "it is kept"],
)
async def test_an_object_is_not_deleted_for_a_recreate_when(world, after, message):
    async with world.operator(spelled_out()):
        await world.create(components=[part("a", workload("a"))])
        await world.ready()
        await world.edit(components=[part("a", after)])
        await world.reports("ReconciliationError", message)
    assert not [r for r in world.writes() if r.verb == "delete"]


async def test_a_mutable_change_is_applied_in_place_even_where_recreating_is_allowed(world):
    async with world.operator(spelled_out()):
        await world.create(components=[part("a", workload("a", annotations=RECREATE))])
        uid = await world.uid(DEPLOYMENT, "a")
        await world.edit(components=[part("a", workload("a", annotations=RECREATE, replicas=2))])
        await world.ready()
    assert await world.uid(DEPLOYMENT, "a") == uid


def store(app="a", **spec):
    template = claim("data")
    spec |= {"persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Delete"}, "replicas": 2}
    spec["volumeClaimTemplates"] = [{"metadata": template["metadata"], "spec": template["spec"]}]
    return workload("a", STATEFUL_SET, app=app, annotations=RECREATE, **spec)


@pytest.mark.parametrize(
    ("after", "pods_stay"),
    [(store(podManagementPolicy="Parallel"), True), (store(app="other"), False)],
    ids=["its successor selects the Pods", "its successor does not"],
)
async def test_a_recreated_stateful_set_keeps_its_claims_and_the_pods_that_it_can(world, after, pods_stay):
    async with world.operator(spelled_out()):
        await world.create(components=[part("a", store())])
        await world.ready()
        for name in await world.uids(CLAIM):
            await world.exists(CLAIM, name, lambda obj: obj["metadata"].get("ownerReferences"))
        uid, pods, claims = await world.uid(STATEFUL_SET, "a"), await world.uids("v1/Pod"), await world.uids(CLAIM)
        await world.edit(components=[part("a", after)])
        await world.ready()
    assert await world.uid(STATEFUL_SET, "a") != uid
    assert (await world.uids(CLAIM), await world.uids("v1/Pod") == pods) == (claims, pods_stay)
    assert len(claims) == 2
    assert not any("deletionTimestamp" in each["metadata"] for each in await world.client.list(CLAIM, world.namespace))


async def test_a_deployment_whose_selector_widens_keeps_its_pods(world):
    before, after = workload("a", annotations=RECREATE), workload("a", annotations=RECREATE)
    after["spec"]["selector"] = {"matchExpressions": [{"key": "app", "operator": "In", "values": ["a", "b"]}]}
    async with world.operator(spelled_out()):
        await world.create(components=[part("a", before)])
        await world.ready()
        uid, pods = await world.uid(DEPLOYMENT, "a"), await world.uids("v1/Pod")
        await world.edit(components=[part("a", after)])
        await world.ready()
    assert await world.uid(DEPLOYMENT, "a") != uid
    assert await world.uids("v1/Pod") == pods


async def test_a_count_that_the_manifest_leaves_open_survives_a_recreate_and_a_kill_in_the_middle_of_it(world):
    held = world.proxy.inject(lambda request: request.verb == "delete", HoldReply(), times=1)
    process = world.process("-m", "tests.fixtures.widgets")
    await world.create(components=[part("a", workload("a", STATEFUL_SET, annotations=RECREATE))])
    await world.ready()
    await world.patch(STATEFUL_SET, "a", {"spec": {"replicas": 3}}, "scale")
    await world.edit(components=[part("a", workload("a", STATEFUL_SET, annotations=RECREATE, serviceName="b"))])
    await held.reached()
    process.kill()
    async with world.operator(spelled_out()):
        owner = await world.ready()
    assert (await world.get(STATEFUL_SET, "a"))["spec"].items() >= {"replicas": 3, "serviceName": "b"}.items()
    assert "notes" not in owner["status"]["journal"]


async def test_a_secret_is_not_recreated_while_it_holds_what_others_filled_in(world):
    async with world.operator(spelled_out()):
        await world.create(components=[part("a", secret("a", RECREATE, key=""))])
        await world.ready()
        filled = await world.patch(SECRET, "a", {"stringData": {"key": "generated"}})
        await world.edit(components=[part("a", secret("a", RECREATE, key="") | {"type": "example.com/other"})])
        await world.reports("ReconciliationError", "would lose its keys key")
    assert await world.get(SECRET, "a") == filled


async def test_changes_that_the_server_would_swallow_take_effect(world):
    before = [service("a", RECREATE, clusterIP="None"), workload("a", replicas=0, pod={"serviceAccountName": "old"})]
    async with world.operator(spelled_out()):
        await world.create(components=[part("a", *before)])
        await world.ready()
        await world.edit(components=[part("a", service("a", RECREATE), workload("a", replicas=0))])
        await world.ready()
    assert (await world.get(SERVICE, "a"))["spec"]["clusterIP"] != "None"
    assert "serviceAccountName" not in (await world.get(DEPLOYMENT, "a"))["spec"]["template"]["spec"]
