"""What repeats without progress slows down, and is named in status."""

import anyio
import pytest

from reconciler import Resource, Step
from reconciler.loop.repairs import Repairs
from tests.fixtures.widgets import CONFIG_MAP, config_map, part, spelled_out
from tests.world import FastClock, eventually


@pytest.mark.parametrize(
    ("attack", "named"),
    [("edits", "data.key was changed by meddler"), ("deletes", "it had been deleted")],
)
async def test_a_repair_that_is_undone_slows_down_is_named_holds_back_nothing_else_and_ends(world, attack, named):
    async def meddle():
        while True:
            await world.exists(CONFIG_MAP, "a", lambda obj: obj["data"]["key"] == "value")
            if attack == "edits":
                await world.patch_as("meddler", CONFIG_MAP, "a", {"data": {"key": "theirs"}})
            else:
                await world.delete(CONFIG_MAP, "a")

    async with world.operator(spelled_out(), clock=FastClock(4)):
        await world.create(components=[part("a", config_map("a"))])
        await world.ready()
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(meddle)
            await world.reports("ReconciliationError", named)
            await world.edit(components=[part("a", config_map("a"), config_map("b"))])
            await world.exists(CONFIG_MAP, "b")
            tasks.cancel_scope.cancel()
        await world.ready()
        await eventually(lambda: world.get(CONFIG_MAP, "a"))
    assert len([each for each in world.writes("configmaps") if each.status < 300]) < 15


def test_repairs_are_free_at_first_then_wait_ever_longer_and_are_forgotten():
    record, now, delays = Repairs(), 0.0, []
    heal = Step("heal", Resource("a", "ConfigMap", "a", digest="1"), event="DriftHealed")
    for _ in range(11):
        delays.append(record.delay(heal, now))
        now += delays[-1]
        record.record(heal, now)
    assert delays == [0, 0, 0, 0, 1, 2, 4, 8, 16, 30, 30]
    assert record.delay(Step("update", Resource("a", "ConfigMap", "a", digest="2")), now) == 0
    assert [len(list(record.contested(steps, now + 10))) for steps in ([heal], [])] == [1, 0]
    assert not list(record.contested([heal], now + 100))
    assert not record
