"""A fresh cluster, processes to run against it, and what they cost."""

import os
import re
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import anyio
import psutil

from reconciler import Client
from reconciler.testing import LocalCluster, OutsideService, Process

ROOT = Path(__file__).parent.parent
SHIPPED = "controllers.main"
PATIENCE = 900
_SENDERS = 16
_WRITING = {"POST", "PUT", "PATCH", "APPLY", "DELETE"}
_Item = TypeVar("_Item")


@dataclass
class Rig:
    cluster: LocalCluster
    client: Client
    source: Path = ROOT
    """The directory whose packages the processes run."""

    def environment(self) -> dict[str, str]:
        inherited = {name: value for name, value in os.environ.items() if name not in self.cluster.unset_variables()}
        # The working directory is not enough, since CEL's processes import nothing from there.
        return inherited | self.cluster.environment() | {"PYTHONPATH": str(self.source)}

    def install_crds(self, module: str) -> None:
        command = [sys.executable, "-m", module, "install", "--install-scope=crds"]
        subprocess.run(command, env=self.environment(), cwd=self.source, stdout=subprocess.DEVNULL, check=True)
        # Left to itself, the garbage collector would start to watch the new kinds in the middle of a measurement.
        self.cluster.refresh_garbage_collector()

    def start(self, *arguments: str, log: str = "operator", env: Mapping[str, str] | None = None) -> Process:
        """Run `python -m` with these arguments."""
        path = self.cluster.directory / "logs" / f"{log}.log"
        return Process(
            [sys.executable, "-m", *arguments], log=path, env={**self.environment(), **(env or {})}, cwd=self.source
        )

    async def requests(self) -> Counter[tuple[str, str]]:
        """The server's own count of requests by verb and resource. A dry run has the verb DRY."""
        text = (await self.client.connection.request("read metrics", "GET", "/metrics")).decode()
        counts: Counter[tuple[str, str]] = Counter()
        for labels, value in re.findall(r"^apiserver_request_total\{(.*)\} (\S+)$", text, re.MULTILINE):
            label = dict(re.findall(r'(\w+)="([^"]*)"', labels))
            counts["DRY" if label["dry_run"] else label["verb"], label["resource"]] += int(float(value))
        return counts


@asynccontextmanager
async def fresh_rig(services: Sequence[OutsideService] = (), source: Path = ROOT) -> AsyncIterator[Rig]:
    with tempfile.TemporaryDirectory() as directory, LocalCluster(Path(directory), services=services) as cluster:
        async with Client.connect(cluster.kubeconfig, field_manager="benchmark") as client:
            yield Rig(cluster, client, source)


def writes(requests: Counter[tuple[str, str]], resources: Iterable[str]) -> int:
    return sum(requests[verb, resource] for resource in resources for verb in _WRITING)


def cpu_seconds(process: Process) -> float:
    times = psutil.Process(process.pid).cpu_times()
    return float(times.user + times.system)


def mebibytes(process: Process, field: str = "VmHWM") -> float:
    """Resident memory: VmHWM is its peak, and VmRSS its present size."""
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition(f"{field}:")[2].split()[0]) / 1024


async def until_idle(process: Process) -> None:
    """Return after a second in which the process used next to no CPU."""
    with anyio.fail_after(PATIENCE):
        while True:
            before = cpu_seconds(process)
            await anyio.sleep(1)
            if cpu_seconds(process) - before <= 0.011:
                return


async def for_each(items: Iterable[_Item], action: Callable[[_Item], Awaitable[object]]) -> None:
    """Several at a time."""
    shared = iter(items)

    async def work() -> None:
        for item in shared:
            await action(item)

    async with anyio.create_task_group() as tasks:
        for _ in range(_SENDERS):
            tasks.start_soon(work)
