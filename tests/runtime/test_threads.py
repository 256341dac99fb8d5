"""A plain function's thread, once the call that started it has been cancelled."""

import threading

import anyio
import anyio.from_thread
import pytest

from reconciler.kube.redaction import Redactor
from reconciler.runtime.boundary import Function, contain_child_tasks


@pytest.mark.parametrize("is_own_thread", [False, True])
async def test_a_thread_that_outlives_its_call_cannot_wait_on_the_event_loop(is_own_thread):
    contain_child_tasks()
    has_begun, may_go_on, has_ended = threading.Event(), threading.Event(), threading.Event()

    def render(owner):
        has_begun.set()
        may_go_on.wait()
        try:
            anyio.from_thread.run(anyio.sleep_forever)
        finally:
            has_ended.set()

    async def render_in_a_thread(owner):
        await anyio.to_thread.run_sync(render, owner, abandon_on_cancel=True)

    function = Function(render_in_a_thread if is_own_thread else render)
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(function, None, None, Redactor(), uid := f"uid-{id(render)}")
        await anyio.to_thread.run_sync(has_begun.wait)
        tasks.cancel_scope.cancel()
    may_go_on.set()
    assert await anyio.to_thread.run_sync(has_ended.wait, 20)
    await function.idle(uid)


async def test_what_a_thread_has_started_for_others_outlives_its_call():
    contain_child_tasks()
    is_waiting, is_done, has_finished = anyio.Event(), anyio.Event(), anyio.Event()

    async def watch():
        await is_done.wait()
        has_finished.set()

    async def read():
        caches.start_soon(watch)
        is_waiting.set()
        await anyio.sleep_forever()

    function = Function(lambda owner: anyio.from_thread.run(read))
    with anyio.fail_after(20):
        async with anyio.create_task_group() as caches:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(function, None, None, Redactor(), "reader")
                await is_waiting.wait()
                tasks.cancel_scope.cancel()
            await function.idle("reader")
            is_done.set()
            await has_finished.wait()
