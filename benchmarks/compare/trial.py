"""One contender on one fresh cluster: converge, take edits, lose children, restart."""

import statistics
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

import anyio

from benchmarks.board import Board, board
from benchmarks.compare.contenders.workload import GROUP, PARTS, VERSION
from benchmarks.rig import Rig, cpu_seconds, for_each, fresh_rig, mebibytes, until_idle, writes
from reconciler import Object
from reconciler.testing import Process

OURS, KOPF, LIMIT = "reconciler", "kopf", "limit"
COMMANDS = {
    OURS: ("benchmarks.compare.contenders.ours", "run"),
    KOPF: ("benchmarks.compare.contenders.with_kopf",),
    LIMIT: ("benchmarks.compare.contenders.bare",),
}
WIDGET, NAMESPACE = f"{GROUP}/{VERSION}/Widget", "default"
SAMPLES = 41
_COUNTED = ("widgets", "configmaps", "events")
_NEVER = 3.0

Figures = dict[str, float]


@dataclass
class Trial:
    rig: Rig
    widgets: Board
    contender: str
    count: int

    async def run(self, *, cold_only: bool = False, briefly: bool = False) -> Figures:
        """`briefly` leaves out the deletions and the count of a restart's writes, which one run settles."""
        before, started = await self.rig.requests(), time.monotonic()
        with self._start() as process:
            wall = await self.widgets.seconds_until(lambda: len(self.widgets.done) == self.count, process, started)
            await until_idle(process)
            sent = await self.rig.requests() - before
            figures = {
                "wall": wall,
                "cpu": cpu_seconds(process),
                "memory": mebibytes(process),
                "writes": writes(sent, _COUNTED),
                "gets": sum(sent[verb, resource] for resource in _COUNTED for verb in ("GET", "DRY")),
            }
            await self._check_children()
            if cold_only:
                return figures
            figures["edit"] = await self._edits(process)
            if not briefly:
                figures["restore"] = await self._deletions(process)
            await until_idle(process)
        if not briefly:
            figures["restart_writes"] = await self._restart()
        return figures | {"restart_edit": await self._restart_with_edit()}

    def _start(self) -> Process:
        return self.rig.start(*COMMANDS[self.contender])

    async def _check_children(self) -> None:
        found = 0
        async for page in self.rig.client.pages(await self.rig.client.kind("v1/ConfigMap"), NAMESPACE, {}):
            found += sum(b'"payload"' in bytes(raw) for raw in page.items or ())
        if found != self.count * len(PARTS):
            raise SystemExit(f"{self.contender} made {found} ConfigMaps for {self.count} Widgets")

    async def _edit(self, number: int, size: int) -> Object:
        return await self.rig.client.patch(WIDGET, _name(number), NAMESPACE, {"spec": {"size": size}})

    async def _edits(self, process: Process) -> float:
        """Milliseconds from sending an edit to seeing its status."""
        seconds = []
        for number in range(SAMPLES):
            started = time.monotonic()
            edited = await self._edit(number, 2)
            served = lambda edited=edited: self.widgets.has_served(edited)  # noqa: E731
            seconds.append(await self.widgets.seconds_until(served, process, started))
            await anyio.sleep(0.05)
        return statistics.median(seconds) * 1000

    async def _deletions(self, process: Process) -> float:
        """Milliseconds from sending a delete to seeing the child again."""
        seconds = []
        async with board(self.rig.client, "v1/ConfigMap", lambda _: True) as children:
            await children.until(lambda: len(children.done) >= self.count * len(PARTS), process)
            for number in range(SAMPLES):
                key = (NAMESPACE, f"{_name(number)}-{PARTS[0]}")
                old, started = children.done[key], time.monotonic()
                await self.rig.client.delete("v1/ConfigMap", key[1], NAMESPACE)
                is_new = lambda key=key, old=old: children.done.get(key, old)["uid"] != old["uid"]  # noqa: E731
                if (restored := await children.until(is_new, process, _NEVER)) is None:
                    return float("inf")
                seconds.append(restored - started)
                await anyio.sleep(0.05)
        return statistics.median(seconds) * 1000

    async def _restart(self) -> float:
        before = await self.rig.requests()
        with self._start() as process:
            await until_idle(process)
            return writes(await self.rig.requests() - before, _COUNTED)

    async def _restart_with_edit(self) -> float:
        """Seconds from the start of the process to the status of an edit made at that moment."""
        started = time.monotonic()
        with self._start() as process:
            # The middle of the list, so that neither order of working through it is favoured.
            edited = await self._edit(self.count // 2, 3)
            return await self.widgets.seconds_until(lambda: self.widgets.has_served(edited), process, started)


@asynccontextmanager
async def prepared(contender: str, count: int) -> AsyncIterator[Trial]:
    async with fresh_rig() as rig:
        rig.install_crds(COMMANDS[OURS][0])
        await for_each(range(count), lambda number: rig.client.create(widget(_name(number))))
        async with board(rig.client, WIDGET) as widgets:
            await anyio.sleep(1)
            yield Trial(rig, widgets, contender, count)


def widget(name: str) -> Object:
    metadata = {"name": name, "namespace": NAMESPACE}
    return {"apiVersion": f"{GROUP}/{VERSION}", "kind": "Widget", "metadata": metadata, "spec": {"size": 1}}


def _name(number: int) -> str:
    return f"widget-{number:05}"
