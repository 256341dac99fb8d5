"""Watches that go silent, are throttled or come late, and a server that goes away."""

import itertools
import json

import anyio
import pytest

from reconciler import Client
from reconciler.install.crds import crd_for
from reconciler.testing import DelayEvents, DropRequest, LocalCluster, Respond
from tests.fixtures.widgets import CONFIG_MAP, WIDGET, Widget, config_map, part, spelled_out
from tests.world import World, components, condition, eventually

slow = pytest.mark.slow


@slow
async def test_a_watch_whose_bytes_are_swallowed_is_opened_again(world):
    async with world.operator(spelled_out()):
        swallowed = await eventually(lambda: [r for r in world.proxy.requests if r.verb == "watch"])
        with world.proxy.stalled_watches(lambda request: request in swallowed):
            await world.create(components=[part("main", config_map("a"))])
            await eventually(lambda: world.get(CONFIG_MAP, "a"), seconds=120)


@pytest.mark.parametrize("resource", ["widgets", "configmaps"])
@pytest.mark.parametrize("times", [5, pytest.param(20, marks=slow)])
async def test_throttled_lists_wait_as_told_and_nothing_is_pruned_meanwhile(world, resource, times):
    async with world.operator(spelled_out()):
        await world.create(components=[part("main", config_map("a"), config_map("b"))])
        await world.ready()
    await world.edit(components=[part("main", config_map("a"))])
    asked_at, written = [], len(world.writes("configmaps"))

    def listing(request):
        if (request.verb, request.resource) == ("list", resource):
            assert len(world.writes("configmaps")) == written
            asked_at.append(anyio.current_time())
            return True
        return False

    world.proxy.inject(listing, Respond(429, retry_after=1), times=times)
    async with world.operator(spelled_out()):
        await world.ready()
    assert len(asked_at) == times
    assert all(later - earlier >= 1 for earlier, later in itertools.pairwise(asked_at))
    assert [(r.verb, r.name) for r in world.writes("configmaps")[written:]] == [("delete", "b")]


async def test_events_that_come_five_seconds_late_neither_turn_status_back_nor_repeat_a_write(world):
    async with world.operator(spelled_out()):
        await world.create(components=[part("main", config_map("a"))])
        await world.ready()
        world.proxy.inject(lambda request: True, DelayEvents(5))
        await world.edit(components=[part("main", config_map("b"))])
        await world.exists(CONFIG_MAP, "b")
        await world.gone(CONFIG_MAP, "a")
        await world.edit(components=[part("main", config_map("c"))])
        await world.ready()
        # The news of this comes after the news of everything before it.
        await world.patch(CONFIG_MAP, "c", {"data": {"key": "drifted"}})
        await world.exists(CONFIG_MAP, "c", lambda obj: obj["data"] == {"key": "value"})
        assert components(await world.ready())["main"]["resources"][0]["name"] == "c"
    assert [f"{r.verb} {r.name}" for r in world.writes("configmaps")] == [
        *("apply a", "apply b", "delete a", "apply c", "delete b", "apply c")
    ]
    patches = [json.loads(r.body)["status"] for r in world.writes("widgets") if r.subresource and r.status == 200]
    generations = [patch["observedGeneration"] for patch in patches if "observedGeneration" in patch]
    assert generations == sorted(generations)
    assert all(condition(patch).get("status", "True") == "True" for patch in patches)


@slow
async def test_an_api_server_that_is_away_for_a_minute_is_retried_ever_more_slowly_and_recovered_from(tmp_path):
    with LocalCluster(tmp_path / "cluster") as cluster:
        cluster.kubectl("apply", "--filename=-", stdin=json.dumps(crd_for(Widget)))
        cluster.kubectl("wait", "--for=condition=Established", "crd", "--all")
        async with Client.connect(cluster.kubeconfig) as client:
            world = World(cluster, "default", client, cluster, WIDGET, tmp_path)
            with world.process("-m", "tests.fixtures.widgets", flags=["--leader-elect"]) as process:
                await world.create(components=[part("main", config_map("a"))])
                await world.ready()
                cluster.stop_api_server()
                await anyio.sleep(60)
                lines = [json.loads(line) for line in process.output().splitlines()]
                cluster.start_api_server()
                await world.edit(components=[part("main", config_map("b"))])
                await world.ready()
                assert process.returncode is None
    assert any(line["event"].startswith("lost the Lease") for line in lines)
    delays = [line["retry_in"] for line in lines if line.get("kind") == WIDGET]
    assert delays[-1] > 10 * delays[0]
    assert set(delays) - {round(0.2 * 2**n, 1) for n in range(8)} - {15}
    assert len(lines) < 80


async def test_one_lost_request_at_start_up_is_no_reason_to_exit(world):
    lost = world.proxy.inject(lambda request: True, DropRequest(), times=2)
    await world.create(components=[part("main", config_map("a"))])
    async with world.operator(spelled_out()):
        await world.ready()
    assert lost.hits == 2
