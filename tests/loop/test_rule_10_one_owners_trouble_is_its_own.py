"""A malformed, failing or hanging owner never stalls the others."""

import threading

import anyio
import pytest
from pydantic import field_validator

from adapters.kubernetes import Manifests
from reconciler import Controller, CustomResource, Model
from tests.fixtures.widgets import CLUSTER_ROLE, CONFIG_MAP, KINDS, Widget, bare, config_map, manifest
from tests.world import condition


class FussySpec(Model):
    size: int = 1

    @field_validator("size")
    @classmethod
    def is_odd(cls, size):
        if size % 2 == 0:
            raise ValueError("must be odd")
        return size


class Fussy(CustomResource, group="test.reconciler.dev", version="v1", kind="Widget"):
    spec: FussySpec


async def test_a_malformed_owner_says_why_keeps_its_objects_and_can_be_deleted(world):
    controller = Controller(Fussy, adapter=Manifests(*KINDS))
    controller.component(name="a")(lambda widget: [manifest(CLUSTER_ROLE, f"{world.namespace}-{widget.metadata.name}")])
    async with world.operator(controller, workers=1):
        await world.create("bad", size=1)
        await world.ready("bad")
        await world.edit("bad", size=2)
        await world.reports("InvalidSpec", "spec.size: must be odd", name="bad")
        await world.create("good")
        await world.ready("good")
        assert await world.get(CLUSTER_ROLE, f"{world.namespace}-bad")

        await world.remove("bad")
        await world.removed("bad")
    assert await world.get(CLUSTER_ROLE, f"{world.namespace}-bad") is None


@pytest.mark.parametrize("style", ["async", "blocking"])
async def test_a_pass_that_hangs_meets_its_deadline_and_frees_the_only_worker(world, style):
    controller, test_over = bare(), threading.Event()

    async def waits(widget):
        if widget.spec.get("hang"):
            await anyio.sleep_forever()
        return [config_map(widget.metadata.name)]

    def blocks(widget):
        if widget.spec.get("hang"):
            test_over.wait()
        return [config_map(widget.metadata.name)]

    controller.component(name="a")(waits if style == "async" else blocks)
    try:
        async with world.operator(controller, workers=1, pass_timeout=2):
            await world.create("stuck", hang=True)
            await world.create("good")
            await world.ready("good")
            assert (
                condition(await world.reports("ReconciliationError", name="stuck"))["message"]
                == "the reconcile took over 2s"
            )
    finally:
        test_over.set()
    assert await world.get(CONFIG_MAP, "good")


async def test_a_render_that_differs_every_time_backs_off_instead_of_spinning(world):
    controller, counter = bare(), iter(range(10**9))

    @controller.component()
    async def restless(widget, context):
        return [config_map(widget.metadata.name, key=str(next(counter) if widget.spec else 0))]

    async with world.operator(controller, workers=1):
        await world.create("restless", restless=True)
        await world.reports("WaitingForRolloutComplete", "yet to update ConfigMap", name="restless")
        await world.create("good")
        await world.ready("good")


async def test_a_function_that_outlives_its_pass_is_not_started_again_beside_itself(world):
    controller, release, calls = Controller(Widget), threading.Event(), []

    @controller.reconcile
    def blocks(widget):
        calls.append(release.is_set())
        release.wait()

    try:
        async with world.operator(controller, pass_timeout=0.3):
            await world.create()
            await world.reports("ReconciliationError", "the reconcile took over")
            await world.settle()
            release.set()
            await world.ready()
    finally:
        release.set()
    assert calls.count(False) == 1


async def test_a_render_that_takes_most_of_the_deadline_is_acted_on(world):
    controller = bare()

    @controller.component()
    async def slow(widget, context):
        await anyio.sleep(1.1)
        return [config_map("a")]

    async with world.operator(controller, pass_timeout=2):
        await world.create()
        await world.ready()
    assert await world.get(CONFIG_MAP, "a")


async def test_an_invalid_spec_does_not_keep_finalize_from_running(world):
    controller, finalized = Controller(Fussy), []
    controller.finalize(lambda widget: finalized.append((widget.metadata.name, widget.spec.size)))
    async with world.operator(controller):
        await world.create(size=1)
        await world.ready()
        await world.edit(size=2)
        await world.remove()
        await world.removed()
    assert finalized[0] == ("w", 2)
