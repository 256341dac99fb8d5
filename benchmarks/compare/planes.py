"""The shipped operator at scale: many ControlPlanes and an edit across them, a long `forEach`, and a large NodePool."""

import compileall
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from adapters.aws.simulator import Ec2Simulator
from benchmarks.board import board, is_ready
from benchmarks.compare.trial import Figures
from benchmarks.ec2_calls import pool
from benchmarks.rig import ROOT, SHIPPED, cpu_seconds, for_each, fresh_rig, mebibytes, until_idle, writes
from reconciler import Object
from reconciler.testing import Process

API = "reconciler.dev/v1alpha1"
PLANES, COMPONENTS, INSTANCES = 200, 10, 1000
RELEASE = "213ce08"
ITEMS = (100, 1000)
_RUN = (SHIPPED, "run", "--controllers=controlplane")
_COUNTED = ("controlplanes", "configmaps", "serviceaccounts", "events")


def _blueprint(edition: str) -> Object:
    """Three tiers of components, each with two objects. The edition shows in one object of every component."""

    def component(number: int) -> Object:
        metadata = {"name": f"${{{{ metadata.name }}}}-{number}"}
        data = {"edition": edition, "region": "${{ values.region }}", "payload": "x" * 1000}
        return {
            "name": f"part-{number}",
            "when": "values.enabled",
            "dependsOn": [f"part-{(number - 1) // 3}"] if number else [],
            "resources": [
                {"manifest": {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}},
                {"manifest": {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata}},
            ],
        }

    spec = {"defaults": {"enabled": True, "region": "north"}, "components": list(map(component, range(COMPONENTS)))}
    return {"apiVersion": API, "kind": "Blueprint", "metadata": {"name": "stack"}, "spec": spec}


def _looping(feature: str) -> Object:
    """One object for each item, with `generated` or with `readyWhen`."""
    head = {"apiVersion": "v1", "metadata": {"name": "${{ metadata.name }}-${{ item }}"}}
    resources: dict[str, Object] = {
        "generated": {"manifest": head | {"kind": "Secret", "stringData": {"key": "${{ generated(item, 16) }}"}}},
        "readyWhen": {"manifest": head | {"kind": "ConfigMap", "data": {"key": "x"}}, "readyWhen": "has(self.data)"},
    }
    components = [{"name": "all", "resources": [{"forEach": "values.items", **resources[feature]}]}]
    spec = {"defaults": {"items": []}, "components": components}
    return {"apiVersion": API, "kind": "Blueprint", "metadata": {"name": feature.lower()}, "spec": spec}


def _plane(name: str, blueprint: str = "stack", **values: object) -> Object:
    spec = {"blueprint": blueprint} | ({"values": values} if values else {})
    return {"apiVersion": API, "kind": "ControlPlane", "metadata": {"name": name, "namespace": "default"}, "spec": spec}


def _cpu_with_children(process: Process) -> float:
    """CEL is evaluated in child processes. Those that have ended count too."""
    parent, seconds = psutil.Process(process.pid), 0.0
    for each in (parent, *parent.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            times = each.cpu_times()
            seconds += times.user + times.system + times.children_user + times.children_system
    return seconds


@contextmanager
def _release() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as directory:
        command = ["git", "archive", RELEASE, "adapters", "controllers", "reconciler"]
        archive = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, check=False)
        if archive.returncode:
            raise SystemExit(f"this needs the commit {RELEASE}; run it in a clone with the whole history")
        subprocess.run(["tar", "-x", "-C", directory], input=archive.stdout, check=True)
        compileall.compile_dir(directory, quiet=1)
        yield Path(directory)


async def control_planes(source: Path = ROOT, *, with_edit: bool = True) -> dict[str, Figures]:
    """By phase, for the operator in that directory."""
    async with fresh_rig(source=source) as rig:
        rig.install_crds(SHIPPED)
        await rig.client.apply(_blueprint("first"))
        await for_each(range(PLANES), lambda number: rig.client.create(_plane(f"plane-{number}")))
        results: dict[str, Figures] = {}
        async with (
            board(rig.client, f"{API}/ControlPlane") as planes,
            board(rig.client, "v1/ConfigMap", lambda each: each["data"].get("edition") == "second") as edited,
        ):
            before, started, spent = await rig.requests(), time.monotonic(), 0.0
            with rig.start(*_RUN) as process:
                phases = ("cold", planes, PLANES), ("edit", edited, PLANES * COMPONENTS)
                for phase, watched, total in phases if with_edit else phases[:1]:
                    if phase == "edit":
                        before, started, spent = await rig.requests(), time.monotonic(), _cpu_with_children(process)
                        await rig.client.apply(_blueprint("second"))
                    wall = await watched.seconds_until(lambda w=watched, n=total: len(w.done) == n, process, started)
                    await until_idle(process)
                    results[phase] = {
                        "wall": wall,
                        "cpu": _cpu_with_children(process) - spent,
                        "memory": mebibytes(process),
                        "writes": writes(await rig.requests() - before, _COUNTED),
                    }
        print(f"ControlPlanes, {'ours' if source == ROOT else RELEASE}:", results, file=sys.stderr)
        return results


async def beside_release(rounds: int) -> list[dict[str, Figures]]:
    """For this checkout and for the release: the median cold converge, and one edit."""
    with _release() as release:
        runs: dict[Path, list[dict[str, Figures]]] = {ROOT: [], release: []}
        for turn in range(rounds):
            for source in (release, ROOT) if turn % 2 else (ROOT, release):
                runs[source].append(await control_planes(source, with_edit=not turn))
    return [each[0] | {"cold": _medians([run["cold"] for run in each])} for each in runs.values()]


def _medians(runs: list[Figures]) -> Figures:
    return {key: statistics.median(run[key] for run in runs) for key in runs[0]}


async def loops() -> dict[str, list[float]]:
    """By feature and for each of `ITEMS`, the CPU seconds to make one ControlPlane Ready. Each is a mean of three."""
    costs: dict[str, list[float]] = {"generated": [], "readyWhen": []}
    async with fresh_rig() as rig:
        rig.install_crds(SHIPPED)
        async with board(rig.client, f"{API}/ControlPlane") as made:
            with rig.start(*_RUN) as process:

                async def cost(blueprint: str, length: int, runs: int) -> float:
                    before, items = _cpu_with_children(process), [f"i{n}" for n in range(length)]
                    for name in (f"{blueprint}-{length}-{run}" for run in range(runs)):
                        await rig.client.create(_plane(name, blueprint, items=items))
                        await made.seconds_until(lambda name=name: ("default", name) in made.done, process, 0)
                    await until_idle(process)
                    return (_cpu_with_children(process) - before) / runs

                for feature, found in costs.items():
                    await rig.client.apply(_looping(feature))
                    # The first one pays for compiling the Blueprint, and for starting the watches.
                    await cost(feature.lower(), 1, runs=1)
                    found += [await cost(feature.lower(), length, runs=3) for length in ITEMS]
    return costs


async def node_pool() -> Figures:
    simulator = Ec2Simulator()
    async with fresh_rig([simulator]) as rig:
        rig.install_crds(SHIPPED)
        account, manifest = simulator.tenant({"throttle": True}), pool("large", INSTANCES)
        await rig.client.create(manifest | {"metadata": {"name": "large", "namespace": "default"}})
        async with board(rig.client, f"{API}/NodePool", is_ready) as pools:
            started = time.monotonic()
            with rig.start(SHIPPED, "run", env=account.environment()) as process:
                wall = await pools.seconds_until(lambda: bool(pools.done), process, started)
                if (launched := len(account.instances())) != INSTANCES:
                    raise SystemExit(f"{launched} instances were launched for {INSTANCES} replicas")
                figures = {"wall": wall, "cpu": cpu_seconds(process), "memory": mebibytes(process)}
                return figures | {"calls": len(account.calls())}
