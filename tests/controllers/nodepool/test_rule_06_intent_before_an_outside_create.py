"""A create is in status before it is sent, counts as capacity, and acts once however the operator dies."""

import json

import pytest

from adapters.aws.pool.removability import NO_HOST
from reconciler.testing import DropReply, DropRequest, HoldReply, HoldRequest, Respond
from tests.controllers.nodepool.pools import DYNAMIC, NODE_POOL, spec
from tests.fixtures.widgets import secret
from tests.world import eventually

CREATES = ["AllocateHosts", "RunInstances"]


def call(action):
    return lambda request: request.verb == action and request.is_write and NO_HOST not in request.query.values()


def intents(owner):
    return owner.get("status", {}).get("journal", {}).get("intents", {}).get("aws", [])


@pytest.mark.parametrize("action", CREATES)
async def test_the_token_and_parameters_are_in_status_and_the_finalizer_is_on_before_the_send(world, cloud, action):
    await world.apply(secret("bootstrap", value="join --token hunter2"))
    held = cloud.proxy.inject(call(action), HoldRequest(), times=1)
    async with cloud.operator():
        await world.create(**spec(1, hostPlacement=DYNAMIC), userDataSecretRef={"name": "bootstrap"})
        request = await held.reached()
        owner = await world.owner()
        [intent] = intents(owner)
        assert (intent["token"], intent["parameters"]["zone"]) == (request.query["ClientToken"], "us-east-1a")
        assert owner["metadata"]["finalizers"] == ["reconciler.dev/teardown"]
        assert "hunter2" not in json.dumps(owner)
        held.release()
        assert intents(await world.ready()) == []


@pytest.mark.parametrize("hold", [HoldRequest, HoldReply], ids=["lands after the restart", "committed, no reply"])
@pytest.mark.parametrize("action", [*CREATES, "TerminateInstances", "ReleaseHosts"])
async def test_a_kill_around_any_call_ends_with_exactly_one_of_each(world, cloud, action, hold):
    def is_the_call(request):
        if call(action)(request) and action in CREATES:
            # Reads stop here, so that nothing but the token can tell the next operator that the call was made.
            cloud.configure(read_lag=3600)
        return call(action)(request)

    held = cloud.proxy.inject(is_the_call, hold(), times=1)
    process = cloud.process()
    await world.create(**spec(1, hostPlacement=DYNAMIC))
    if action not in CREATES:
        await world.ready()
        await world.edit(replicas=0)
    request = await held.reached()
    process.kill()
    held_so_far = len(cloud.proxy.writes)
    async with cloud.operator():
        if action in CREATES:
            await eventually(lambda: any(each.status for each in cloud.proxy.writes[held_so_far:]))
            await world.settle()
            cloud.configure(read_lag=0)
        await world.ready()
        held.release()
        await eventually(lambda: request.status)

    assert cloud.counts() == ((1, 1) if action in CREATES else (0, 0))
    assert (len(cloud.instances()), len(cloud.hosts())) == (1, 1)


@pytest.mark.parametrize(
    "fault", [DropReply(), DropRequest(), Respond(500, "InternalError")], ids=lambda f: type(f).__name__
)
@pytest.mark.parametrize("action", CREATES)
async def test_a_send_with_an_unknown_outcome_is_replayed_with_its_token(world, cloud, action, fault):
    cloud.configure(read_lag=1)
    cloud.proxy.inject(call(action), fault, times=1)
    async with cloud.operator():
        await world.create(**spec(2, hostPlacement=DYNAMIC))
        await world.ready()
    first, second = [request.query for request in cloud.proxy.requests if call(action)(request)]
    assert first == second
    assert (len(cloud.instances()), len(cloud.hosts())) == (2, 1)


@pytest.mark.parametrize("action", CREATES)
async def test_a_create_that_is_no_longer_wanted_is_looked_for_and_not_replayed(world, cloud, action):
    held = cloud.proxy.inject(call(action), HoldRequest(), times=1)
    process = cloud.process()
    await world.create(**spec(1, hostPlacement=DYNAMIC))
    await held.reached()
    process.kill()
    await world.remove()
    async with cloud.operator():
        await world.reports("Deleting", "waiting to learn whether the create")
        await world.settle()
        assert not cloud.real_calls(action)

        held.release()
        await world.removed()
    assert len(cloud.real_calls(action)) == 1
    assert cloud.counts() == (0, 0)


async def test_an_intent_whose_send_never_arrived_closes_after_the_settle_window(world, cloud):
    lost = cloud.proxy.inject(call("AllocateHosts"), DropRequest())
    async with cloud.operator(settle_window=2):
        await world.create(**spec(1, hostPlacement=DYNAMIC))
        await lost.reached()
        await world.remove()
        await world.reports("Deleting", "waiting to learn")
        await world.removed()
    assert cloud.hosts() == []


async def test_an_intent_whose_only_send_was_refused_closes_at_once(world, cloud):
    cloud.fail("AllocateHosts", "InsufficientHostCapacity")
    async with cloud.operator():
        await world.create(**spec(1, hostPlacement=DYNAMIC))
        assert intents(await world.reports("LaunchesFailing", type="Degraded")) == []
        await world.remove()
        await world.removed()


async def test_a_refused_replay_leaves_the_intent_open_for_the_send_before_it(world, cloud):
    held = cloud.proxy.inject(call("RunInstances"), HoldRequest(), times=1)
    process = cloud.process()
    await world.create(**spec(1, zones=2))
    await held.reached()
    process.kill()
    refusal = cloud.proxy.inject(call("RunInstances"), Respond(500, "InsufficientInstanceCapacity"))
    async with cloud.operator():
        assert len(intents(await world.reports("LaunchesFailing", type="Degraded"))) == 1
        refusal.remove()
        held.release()
        await world.ready()
    assert len(cloud.instances()) == 1


async def test_a_failed_status_write_and_invisible_instances_make_no_duplicate(world, cloud):
    cloud.configure(read_lag=30)
    launched = cloud.proxy.inject(call("RunInstances"), HoldReply(), times=1)
    async with cloud.operator():
        await world.create(**spec(2))
        await launched.reached()
        failing = world.proxy.inject(lambda r: r.subresource == "status", Respond(500), times=3)
        launched.release()
        await eventually(lambda: failing.hits == 3)
        await world.reports("WaitingForRolloutComplete", "0 of 2 instances")
    async with cloud.operator():
        await world.settle()
        assert len(cloud.instances()) == 2
        cloud.advance_clock(30)
        await world.ready()
    assert len(cloud.instances()) == 2


async def test_nothing_is_sent_while_the_intent_cannot_be_written(world, cloud):
    failing = world.proxy.inject(lambda r: r.subresource == "status", Respond(500))
    async with cloud.operator():
        await world.create(**spec(1))
        await eventually(lambda: failing.hits >= 6)
    assert not cloud.real_calls("RunInstances")


async def test_a_pool_restored_without_status_or_journal_finds_its_machines_and_tears_them_down(world, cloud):
    async with cloud.operator():
        await world.create(**spec(2, hostPlacement=DYNAMIC))
        await world.ready()
    await world.patch(NODE_POOL, "w", {"metadata": {"finalizers": None}})
    await world.remove()
    async with cloud.operator():
        await world.create(**spec(2, hostPlacement=DYNAMIC))
        await world.ready()
        assert (len(cloud.instances()), len(cloud.hosts())) == (2, 1)
        await world.remove()
        await world.removed()
    assert cloud.counts() == (0, 0)


async def test_an_operator_in_another_region_does_not_take_the_machines_for_gone(world, cloud):
    async with cloud.operator():
        await world.create(**spec(1))
        await world.ready()
    await world.remove()
    async with cloud.operator({"region": "eu-west-1"}):
        await world.reports("ReconciliationError", "has machines in us-east-1, and the operator runs in eu-west-1")
    assert cloud.counts() == (1, 0)
