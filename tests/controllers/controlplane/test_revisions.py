import threading

import anyio

from controllers.controlplane import revisions
from tests.controllers.controlplane.planes import part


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
