"""What each of four sharded replicas uses, against one replica alone: `python -m benchmarks.shards`.

The replicas divide the shards first, and the owners are created then. Every figure is counted from that point.
"""

import re
import time
from collections import Counter
from contextlib import ExitStack
from typing import Annotated, NamedTuple

import anyio
import psutil
import typer

from benchmarks.board import board
from benchmarks.compare.trial import COMMANDS, NAMESPACE, OURS, WIDGET, widget
from benchmarks.rig import PATIENCE, Rig, for_each, fresh_rig, writes

REPLICAS, SHARDS, MOST = 4, 16, 0.4
_SERVERS = ("kube-apiserver", "etcd")
_SAMPLE_SECONDS = 0.25


class Cost(NamedTuple):
    cpu: float
    idle_mebibytes: float
    mebibytes: float
    """The peak, above the idle size."""


class Run(NamedTuple):
    seconds: float
    replicas: list[Cost]
    servers: dict[str, Cost]
    requests: Counter[str]


class Meter:
    def __init__(self, pid: int) -> None:
        self._process = psutil.Process(pid)
        self._cpu = self._cpu_seconds()
        self._idle = self._peak = self._process.memory_info().rss

    def sample(self) -> Cost:
        self._peak = max(self._peak, self._process.memory_info().rss)
        return Cost(self._cpu_seconds() - self._cpu, self._idle / 2**20, (self._peak - self._idle) / 2**20)

    def _cpu_seconds(self) -> float:
        times = self._process.cpu_times()
        return float(times.user + times.system)


async def measure(owners: int, replicas: int) -> Run:
    flags = [f"--shards={SHARDS}"] if replicas > 1 else []
    async with fresh_rig() as rig:
        rig.install_crds(COMMANDS[OURS][0])
        with ExitStack() as stack:
            processes = [stack.enter_context(rig.start(*COMMANDS[OURS], *flags, log=f"r{n}")) for n in range(replicas)]
            await _until_divided(rig, replicas)
            servers = {each.name(): Meter(each.pid) for each in psutil.Process().children() if each.name() in _SERVERS}
            meters = [Meter(each.pid) for each in processes]
            before, started = await _requests(rig), time.monotonic()
            async with board(rig.client, WIDGET) as widgets, anyio.create_task_group() as tasks:
                tasks.start_soon(_keep_sampling, [*meters, *servers.values()])
                await for_each(range(owners), lambda number: rig.client.create(widget(f"widget-{number:05}")))
                seconds = await widgets.seconds_until(lambda: len(widgets.done) == owners, processes[0], started)
                tasks.cancel_scope.cancel()
            if ended := [each for each in processes if each.returncode is not None]:
                raise SystemExit(f"a replica ended:\n{ended[0].output()[-4000:]}")
            if lapses := sum(each.output().count('"event":"lost ') for each in processes):
                print(f"the machine is too busy: {lapses} Leases lapsed, so owners moved between replicas")
            costs = {name: servers[name].sample() for name in _SERVERS}
            return Run(seconds, [each.sample() for each in meters], costs, await _requests(rig) - before)


async def _until_divided(rig: Rig, replicas: int) -> None:
    wanted = [SHARDS // replicas] * replicas if replicas > 1 else [1]
    with anyio.fail_after(PATIENCE):
        while True:
            leases = await rig.client.list("coordination.k8s.io/v1/Lease", NAMESPACE)
            holders = Counter(each["spec"].get("holderIdentity") for each in leases)
            del holders[None], holders[f"{SHARDS} shards"]
            await anyio.sleep(1)
            if [*holders.values()] == wanted:
                return


async def _keep_sampling(meters: list[Meter]) -> None:
    while True:
        for meter in meters:
            meter.sample()
        await anyio.sleep(_SAMPLE_SECONDS)


async def _requests(rig: Rig) -> Counter[str]:
    """By the API server's own count, so with those of the benchmark and the controller manager."""
    text = (await rig.client.connection.request("read metrics", "GET", "/metrics")).decode()

    def total(metric: str) -> int:
        return int(sum(map(float, re.findall(rf"^{metric}\{{.*\}} (\S+)$", text, re.MULTILINE))))

    requests = await rig.requests()
    return Counter(
        {
            "requests to the API server": requests.total(),
            "of them writes of owners and objects": writes(requests, ("widgets", "configmaps")),
            "of them for Leases": sum(count for (_, resource), count in requests.items() if resource == "leases"),
            "watch events sent": total("apiserver_watch_events_total"),
            "requests to etcd": total("etcd_request_duration_seconds_count"),
        }
    )


def _show(name: str, cost: Cost, alone: Cost) -> None:
    print(
        f"  {name:15} CPU {cost.cpu:6.1f} s ({cost.cpu / alone.cpu:4.0%})   memory {cost.mebibytes:6.1f} MiB"
        f" ({cost.mebibytes / alone.mebibytes:4.0%}) above {cost.idle_mebibytes:.0f} MiB idle"
    )


def _report(title: str, run: Run, alone: Run) -> None:
    print(f"{title}, {run.seconds:.0f} s")
    for number, cost in enumerate(run.replicas, start=1):
        _show(f"replica {number}", cost, alone.replicas[0])
    for name, cost in run.servers.items():
        _show(name, cost, alone.servers[name])
    print(*(f"  {count:9,} {name}" for name, count in run.requests.items()), sep="\n", flush=True)


def main(owners: Annotated[int, typer.Option(min=500, help="Each has three ConfigMaps of 1 KB.")] = 10_000) -> None:
    """Exit with 1 if one of four replicas uses over 40% of the CPU, or of the memory for owners, of one alone."""
    alone = anyio.run(measure, owners, 1)
    _report(f"{owners:,} owners, one replica", alone, alone)
    shared = anyio.run(measure, owners, REPLICAS)
    _report(f"{owners:,} owners, {REPLICAS} replicas with {SHARDS} shards", shared, alone)
    [one] = alone.replicas
    most = max(max(each.cpu / one.cpu, each.mebibytes / one.mebibytes) for each in shared.replicas)
    print(f"{'FAILED' if most > MOST else 'ok'}: the largest fraction is {most:.1%}, and {MOST:.0%} is allowed")
    raise typer.Exit(1 if most > MOST else 0)


if __name__ == "__main__":
    typer.run(main)
