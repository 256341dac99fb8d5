"""Killing the process at any instant changes when it converges, never to what."""

import json

import pytest

from reconciler.testing import HoldReply, HoldRequest
from tests.fixtures.widgets import (
    CLUSTER_ROLE,
    CONFIG_MAP,
    SECRET,
    SERVICE,
    config_map,
    manifest,
    part,
    secret,
    service,
)
from tests.world import components, eventually

OPERATOR = ("-m", "tests.fixtures.widgets")


async def test_a_predicate_that_turns_false_while_the_operator_is_dead_is_pruned(world):
    process = world.process(*OPERATOR)
    await world.create(components=[part("base", config_map("base")), part("extra", service("extra"))])
    await world.ready()
    base = await world.uid(CONFIG_MAP, "base")
    process.kill()

    await world.edit(components=[part("base", config_map("base")), part("extra", service("extra"), when=False)])
    world.process(*OPERATOR)

    assert list(components(await world.ready())) == ["base"]
    assert await world.get(SERVICE, "extra") is None
    assert await world.uid(CONFIG_MAP, "base") == base


@pytest.mark.parametrize("write", range(4), ids=["journal", "first child", "second child", "status"])
async def test_a_kill_just_after_any_write_leaves_nothing_behind(world, write):
    seen = []
    held = world.proxy.inject(lambda r: r.is_write and (seen.append(r) or len(seen) == write + 1), HoldReply(), times=1)
    process = world.process(*OPERATOR)
    await world.create(components=[part("extra", config_map("extra"), secret("extra"))])
    await held.reached()
    process.kill()
    held.release()

    await world.edit(components=[part("other", service("other"))])
    world.process(*OPERATOR)

    assert list(components(await world.ready())) == ["other"]
    assert await world.get(CONFIG_MAP, "extra") is None
    assert await world.get(SECRET, "extra") is None


async def test_a_create_that_lands_after_the_restart_is_pruned(world):
    held = world.proxy.inject(lambda r: r.verb == "apply", HoldRequest(), times=1)
    process = world.process(*OPERATOR)
    await world.create(components=[part("late", config_map("late"))])
    request = await held.reached()
    process.kill()
    await world.edit(components=[])
    world.process(*OPERATOR)
    await world.ready()

    held.release()

    await eventually(lambda: request.status == 201)
    await world.gone(CONFIG_MAP, "late")


async def test_a_cluster_scoped_create_that_lands_after_its_owner_was_deleted_does_not_leak(world):
    held = world.proxy.inject(lambda r: r.verb == "apply" and r.resource == "clusterroles", HoldRequest(), times=1)
    process = world.process(*OPERATOR)
    await world.create(components=[part("late", manifest(CLUSTER_ROLE, world.namespace))])
    request = await held.reached()
    process.kill()
    await world.remove()
    world.process(*OPERATOR)
    await world.reports("Deleting", "waiting to learn whether the create")

    held.release()

    await world.removed()
    assert request.status == 201
    assert await world.get(CLUSTER_ROLE, world.namespace) is None


async def test_new_code_that_drops_a_kind_and_renames_a_child_prunes_both(world, tmp_path):
    program = tmp_path / "release.py"
    source = """
import json, sys
sys.path.insert(0, ".")
from adapters.kubernetes import Manifests
from reconciler import Controller, Operator
from tests.fixtures.widgets import Widget

widgets = Controller(Widget, adapter=Manifests(*{kinds!r}))
widgets.component(name="app")(lambda widget: json.loads({manifests!r}))
Operator("widgets", widgets).main()
"""
    program.write_text(
        source.format(kinds=[CONFIG_MAP, SECRET], manifests=json.dumps([config_map("old"), secret("old")]))
    )
    process = world.process(program)
    await world.create()
    await world.ready()
    assert await world.get(SECRET, "old")
    process.kill()

    program.write_text(source.format(kinds=[CONFIG_MAP], manifests=json.dumps([config_map("new")])))
    world.process(program)

    await world.exists(CONFIG_MAP, "new")
    await world.gone(CONFIG_MAP, "old")
    await world.gone(SECRET, "old")
