"""Thousands of owners: memory while they come and go, and fairness after a restart."""

import itertools
import statistics
import time

import anyio

from benchmarks.board import board
from benchmarks.compare.contenders.workload import PARTS
from benchmarks.compare.trial import COMMANDS, NAMESPACE, OURS, WIDGET, widget
from benchmarks.rig import for_each, fresh_rig, mebibytes, until_idle

STRANGERS, STRANGER_BYTES = 5000, 32 * 1024
WAVES, WAVE = 10, 1000
MOST_GROWTH_MIB = 5
# `run` gives freed memory back every 5 s. Sizes from before and after that differ by more than the growth allowed.
TRIMMED_AFTER_SECONDS = 6
BACKLOG, EDITED = 5000, 20


async def come_and_go() -> list[str]:
    """Beside many large ConfigMaps that are not ours."""
    async with fresh_rig() as rig:
        rig.install_crds(COMMANDS[OURS][0])
        stranger = {"apiVersion": "v1", "kind": "ConfigMap", "data": {"filler": "x" * STRANGER_BYTES}}
        metadata = {"generateName": "stranger-", "namespace": "kube-public"}
        await for_each(range(STRANGERS), lambda _: rig.client.create(stranger | {"metadata": metadata}))
        sizes = []
        async with board(rig.client, WIDGET) as widgets:
            with rig.start(*COMMANDS[OURS]) as process:
                for wave in range(WAVES):
                    names = [f"wave-{wave}-{number}" for number in range(WAVE)]
                    await for_each(names, lambda name: rig.client.create(widget(name)))
                    await widgets.seconds_until(lambda: len(widgets.done) == WAVE, process, 0)
                    await for_each(names, lambda name: rig.client.delete(WIDGET, name, NAMESPACE))
                    await widgets.seconds_until(lambda: not widgets.done, process, 0)
                    await until_idle(process)
                    await anyio.sleep(TRIMMED_AFTER_SECONDS)
                    sizes.append(mebibytes(process, "VmRSS"))
    print(f"MiB after each {WAVE:,} owners came and went:", *(f"{size:.1f}" for size in sizes), flush=True)
    failures = []
    if (growth := sizes[-1] - sizes[WAVES // 2 - 1]) > MOST_GROWTH_MIB:
        failures.append(f"memory grew by {growth:.1f} MiB in the second half")
    if max(sizes) > STRANGERS * STRANGER_BYTES / 2**20:
        failures.append("the process is large enough to hold the ConfigMaps that are not its own")
    return failures


async def restart_under_edits() -> list[str]:
    """Every owner lost a child while the operator was down, so the backlog's progress can be seen."""
    async with fresh_rig() as rig:
        rig.install_crds(COMMANDS[OURS][0])
        names = [f"widget-{number:05}" for number in range(BACKLOG)]
        await for_each(names, lambda name: rig.client.create(widget(name)))
        async with (
            board(rig.client, WIDGET) as widgets,
            board(rig.client, "v1/ConfigMap", lambda each: each["metadata"]["name"].endswith(f"-{PARTS[0]}")) as firsts,
        ):
            with rig.start(*COMMANDS[OURS]) as process:
                await widgets.seconds_until(lambda: len(widgets.done) == BACKLOG, process, 0)
            await for_each(names, lambda name: rig.client.delete("v1/ConfigMap", f"{name}-{PARTS[0]}", NAMESPACE))
            waits: list[float] = []

            async def keep_editing(name: str) -> None:
                for size in itertools.count(2):
                    sent = time.monotonic()
                    edited = await rig.client.patch(WIDGET, name, NAMESPACE, {"spec": {"size": size}})
                    waits.append(await widgets.seconds_until(lambda e=edited: widgets.has_served(e), process, sent))

            with rig.start(*COMMANDS[OURS]) as process:
                await firsts.seconds_until(lambda: len(firsts.done) < BACKLOG, process, 0)
                started = time.monotonic()
                async with anyio.create_task_group() as tasks:
                    for name in names[:: BACKLOG // EDITED]:
                        tasks.start_soon(keep_editing, name)
                    backlog = await firsts.seconds_until(lambda: len(firsts.done) == BACKLOG, process, started)
                    tasks.cancel_scope.cancel()
    print(
        f"a backlog of {BACKLOG:,} took {backlog:.0f} s, beside {len(waits):,} edits that took"
        f" {statistics.median(waits):.2f} s at the median and {max(waits):.1f} s at most",
        flush=True,
    )
    return ["an edit waited for over a tenth of the backlog"] if max(waits) > backlog / 10 else []
