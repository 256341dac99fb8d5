import gc
import threading
import weakref
from types import SimpleNamespace

import anyio

from controllers.controlplane import revisions
from controllers.controlplane.api import ControlPlane
from controllers.controlplane.rendering import Rendering
from tests.controllers.controlplane.planes import NAME, part
from tests.fixtures.widgets import config_map, manifest


async def test_a_revision_is_compiled_once_and_the_event_loop_runs_meanwhile():
    content = revisions.Content([("compiled-once", {"components": [part("a", when="true")]})])
    loop_ran, reads, results = threading.Event(), [], []

    def read():
        reads.append(loop_ran.wait(10))
        return content

    async def compile_it():
        results.append(await revisions.compiled(content.digest, read))

    async with anyio.create_task_group() as tasks:
        for _ in range(5):
            tasks.start_soon(compile_it)
        await anyio.wait_all_tasks_blocked()
        loop_ran.set()
    assert reads == [True]
    assert results == [results[0]] * 5


async def test_a_new_revision_frees_those_of_its_blueprint_that_are_out_of_use(monkeypatch):
    clock, compiles = SimpleNamespace(monotonic=lambda: 0), []
    monkeypatch.setattr(revisions, "time", clock)

    async def use(*labels):
        compiles.clear()
        for label in labels:
            content = revisions.Content([(label.partition("/")[0], {"components": [], "version": label[-1]})])
            await revisions.compiled(content.digest, lambda label=label, read=content: compiles.append(label) or read)
        return compiles

    await use("quiet/1", "quiet/2", "busy/1", "busy/2", "busy/3")
    clock.monotonic = lambda: 3600
    await use("busy/2", "busy/3", "busy/4")
    assert await use("quiet/1", "quiet/2", "busy/1", "busy/2", "busy/3", "busy/4") == ["busy/1"]

    clock.monotonic = lambda: 7200
    assert await use("quiet/3", "quiet/2", "quiet/1") == ["quiet/3", "quiet/1"]


async def test_reading_and_rendering_a_blueprint_leave_nothing_to_the_garbage_collector(request):
    """A cycle through either would keep the whole reconcile, with its snapshots."""

    async def get(name):
        return {"spec": {"components": [part("a", config_map(NAME), when="true")]}}

    gc.disable()
    request.addfinalizer(gc.enable)
    content = await revisions.Content.gather({"metadata": {"name": "b"}, "spec": {"include": ["other"]}}, get)
    reference = weakref.ref(get)
    del get
    assert reference() is None

    plane = manifest("reconciler.dev/v1alpha1/ControlPlane", "w", namespace="a", spec={"blueprint": "b"})
    rendering = Rendering(await revisions.compiled(content.digest, lambda: content), ControlPlane.model_validate(plane))
    rendering.evaluate_ahead()
    assert [each.name for each in rendering.components()] == ["a"]
    reference = weakref.ref(rendering)
    del rendering
    assert reference() is None
