"""No writes at rest or on restart. Drift in our fields is healed, and other fields are left alone."""

import pytest

from reconciler.testing import ExpireWatch, HoldReply, Respond
from tests.fixtures.widgets import (
    CONFIG_MAP,
    DEPLOYMENT,
    SECRET,
    config_map,
    manifest,
    part,
    secret,
    service,
    spelled_out,
    workload,
)
from tests.world import condition, eventually

AWKWARD = [
    workload("empty-value", container={"env": [{"name": "EMPTY", "value": ""}]}),
    workload("quantity", container={"resources": {"limits": {"cpu": "1000m", "memory": 1073741824}}}),
    workload("empty-list", container={"args": [], "ports": [{"containerPort": 80}]}, pod={"volumes": []}),
    secret("string-data", password="hunter2"),
    manifest(CONFIG_MAP, "null", data=None),
    manifest(CONFIG_MAP, "empty-map", data={}),
    service("defaulted"),
]


async def test_values_that_the_server_rewrites_take_one_write_each_and_none_after_a_restart(world):
    process = world.process("-m", "tests.fixtures.widgets")
    await world.create(components=[part("a", *AWKWARD)])
    before = await world.ready()
    await world.settle()
    assert sorted(r.name for r in world.writes() if r.verb == "apply") == sorted(m["metadata"]["name"] for m in AWKWARD)
    process.kill()

    world.proxy.requests.clear()
    world.process("-m", "tests.fixtures.widgets")
    await world.settle()
    assert world.writes() == []
    assert (await world.owner())["status"] == before["status"]

    world.proxy.requests.clear()
    await world.settle()
    assert world.proxy.requests == []


async def test_a_new_owner_costs_one_write_per_object_and_two_more_and_no_get(world):
    async with world.operator(spelled_out()):
        await world.create(components=[part(name, config_map(name)) for name in "abc"])
        await world.ready()
        await world.settle()
    assert [r.subresource or r.resource for r in world.writes()] == ["widgets", *["configmaps"] * 3, "status"]
    assert not [r for r in world.proxy.requests if r.verb == "get" and r.resource]


async def test_the_transition_time_moves_only_on_a_transition(world):
    long_ago = "2020-01-01T00:00:00Z"
    async with world.operator(spelled_out()):
        await world.create(components=[part("a", config_map("a"))])
        ready = condition(await world.ready()) | {"lastTransitionTime": long_ago}
        await world.patch(world.owner_kind, "w", {"status": {"conditions": [ready]}}, "status")
        await world.edit(components=[part("a", config_map("a", key="other"))])
        assert condition(await world.ready())["lastTransitionTime"] == long_ago
        await world.edit(components=[part("a", fails=True)])
        assert condition(await world.reports("ReconciliationError"))["lastTransitionTime"] != long_ago


@pytest.mark.parametrize(
    "drift",
    [
        {"data": {"key": "changed"}},
        {"data": {"key": None}},
        {"metadata": {"managedFields": [{}]}, "data": {"key": "x"}},
    ],
    ids=["changed", "removed", "changed with managedFields cleared"],
)
async def test_drift_in_our_field_is_healed_and_other_fields_stay(world, drift):
    async with world.operator(spelled_out()):
        await world.create(components=[part("a", config_map("a"))])
        await world.ready()
        await world.patch(CONFIG_MAP, "a", {"data": {"theirs": "stays"}})
        await world.settle()
        assert len(world.writes("configmaps")) == 1

        await world.patch(CONFIG_MAP, "a", drift)
        await world.exists(CONFIG_MAP, "a", lambda obj: obj["data"] == {"key": "value", "theirs": "stays"})
        assert [event["reason"] for event in await eventually(world.events)] == ["DriftHealed"]


async def test_a_scale_and_a_reordered_list_are_healed(world):
    env = [{"name": "A", "value": "1"}, {"name": "B", "value": "$(A)"}]

    def environment(deployment):
        return deployment["spec"]["template"]["spec"]["containers"][0]["env"]

    async with world.operator(spelled_out()):
        await world.create(components=[part("a", workload("a", replicas=1, container={"env": env}))])
        await world.ready()
        await world.patch(DEPLOYMENT, "a", {"spec": {"replicas": 3}}, "scale")
        live = await world.exists(DEPLOYMENT, "a", lambda obj: obj["spec"]["replicas"] == 1)
        environment(live).reverse()
        await world.patch(DEPLOYMENT, "a", {"spec": {"template": live["spec"]["template"]}})
        await world.exists(DEPLOYMENT, "a", lambda obj: environment(obj) == env)


async def test_a_key_dropped_from_string_data_is_removed(world):
    async with world.operator(spelled_out()):
        await world.create(components=[part("a", secret("a", one="1", two="2"))])
        await world.ready()
        await world.edit(components=[part("a", secret("a", one="1"))])
        await world.ready()
    assert (await world.get(SECRET, "a"))["data"] == {"one": "MQ=="}


async def test_no_reconcile_acts_on_a_cache_older_than_its_own_writes(world):
    async with world.operator(spelled_out()):
        await world.create(components=[part("a", config_map("old"))])
        await world.ready()
        with world.proxy.stalled_watches(lambda r: r.resource == "configmaps"):
            await world.edit(components=[part("a", config_map("new"))])
            await world.ready()
            await world.edit(components=[part("a", config_map("new", key="second"))])
            await world.ready()
            await world.settle()
        await world.patch(CONFIG_MAP, "new", {"data": {"key": "drifted"}})
        await world.exists(CONFIG_MAP, "new", lambda obj: obj["data"] == {"key": "second"})
    assert [(r.verb, r.name) for r in world.writes("configmaps")] == [
        *(("apply", "old"), ("apply", "new"), ("delete", "old"), ("apply", "new"), ("apply", "new"))
    ]


@pytest.mark.parametrize("expiry", [Respond(410, "Expired"), ExpireWatch()], ids=["as a status", "in the stream"])
async def test_a_child_deleted_during_a_disconnect_is_restored_after_a_410(world, expiry):
    def watching(request):
        return (request.verb, request.resource) == ("watch", "configmaps")

    async with world.operator(spelled_out(), namespace=world.namespace):
        await world.create(components=[part("a", *map(config_map, "abc"))])
        await world.ready()
        rule = world.proxy.inject(watching, expiry, times=1)
        with world.proxy.stalled_watches(watching):
            await world.delete(CONFIG_MAP, "a")
            assert world.proxy.cut_watches(watching) == 1
        await world.exists(CONFIG_MAP, "a")
        assert [event["reason"] for event in await eventually(world.events)] == ["Restored"]
    assert rule.hits == 1
    assert [r.name for r in world.writes("configmaps")] == ["a", "b", "c", "a"]


async def test_an_event_that_overtakes_the_answer_to_our_own_write_starts_no_reconcile(world):
    async with world.operator(spelled_out()):
        await world.create("first", components=[part("main", config_map("first"))])
        await world.ready("first")
        await eventually(world.passes)
        held = world.proxy.inject(lambda request: request.verb == "apply", HoldReply(), times=1)
        await world.create(components=[part("main", config_map("a"))])
        await held.reached()
        # Events come in order, so once this one has been acted on, the event for `a` has been seen.
        await world.delete(CONFIG_MAP, "first")
        await world.exists(CONFIG_MAP, "first")
        await world.measures(2, "controller_runtime_reconcile_total")
        held.release()
        await world.ready()
        await world.measures(3, "controller_runtime_reconcile_total")
        assert await world.metric("workqueue_adds_total") == 3


async def test_someone_elses_change_during_our_own_write_is_still_healed(world):
    async with world.operator(spelled_out()):
        held = world.proxy.inject(lambda request: request.verb == "apply", HoldReply(), times=1)
        await world.create(components=[part("main", config_map("a"))])
        await held.reached()
        await world.patch(CONFIG_MAP, "a", {"data": {"key": "theirs"}})
        held.release()
        await world.exists(CONFIG_MAP, "a", lambda each: each["data"] == {"key": "value"})


async def test_an_edit_during_our_own_status_write_is_not_taken_for_its_echo(world):
    async with world.operator(spelled_out()):
        held = world.proxy.inject(lambda request: request.subresource == "status", HoldReply(), times=1)
        await world.create(components=[part("main", config_map("a"))])
        await held.reached()
        await world.edit(components=[part("main", config_map("b"))])
        # Events come in order, so once this owner is ready, the edit has been seen.
        await world.create("later")
        await world.ready("later")
        held.release()
        await world.exists(CONFIG_MAP, "b")
