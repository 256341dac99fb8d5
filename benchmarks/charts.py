"""What a chart costs for many tenants: `python -m benchmarks.charts [CHART [VALUES]]`.

It is set against as many bare runs of `helm template`, and against a plain Blueprint with the same objects.
"""

import base64
import json
import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import anyio
import psutil

from benchmarks.board import board
from benchmarks.rig import ROOT, SHIPPED, Rig, for_each, fresh_rig, until_idle, writes
from controllers.controlplane.api import CONTROL_PLANE
from reconciler import Object, parse_manifests
from reconciler.kube.files import read_document
from reconciler.testing import Process
from reconciler.testing.cluster.binaries import fetch_helm

TENANTS = int(os.environ.get("TENANTS", "200"))
HEAD = {"apiVersion": "reconciler.dev/v1alpha1"}
_STAND_IN = "zzrelease"


def with_children(process: Process) -> float:
    """CPU seconds, with those of helm and of the expression evaluators."""
    parent = psutil.Process(process.pid)
    return sum(sum(each.cpu_times()[:4]) for each in (parent, *parent.children(recursive=True)))


def helm(rig: Rig, *arguments: object, values: Object | None = None) -> bytes:
    env = rig.environment() | {"GOMAXPROCS": "1"}
    given = json.dumps(values).encode()
    return subprocess.run(["helm", *map(str, arguments)], input=given, env=env, capture_output=True, check=True).stdout


async def converge(rig: Rig, component: Object) -> float:
    """The operator's CPU seconds until every tenant is Ready."""
    rig.install_crds(SHIPPED)
    spec = {"components": [{"name": "app", **component}]}
    await rig.client.apply(HEAD | {"kind": "Blueprint", "metadata": {"name": "app"}, "spec": spec})
    plane = HEAD | {"kind": "ControlPlane", "spec": {"blueprint": "app"}}
    await for_each(
        range(TENANTS), lambda n: rig.client.create(plane | {"metadata": {"name": f"t{n}", "namespace": "default"}})
    )
    async with board(rig.client, CONTROL_PLANE) as planes:
        with rig.start(SHIPPED, "run", "--no-leader-elect", "--controllers=controlplane") as process:
            await planes.seconds_until(lambda: len(planes.done) == TENANTS, process, 0)
            await until_idle(process)
            return with_children(process)


async def restart(rig: Rig) -> int:
    """The writes of a new process. It has no helm, so a run of that would show in a status."""
    before = await rig.requests()
    with tempfile.TemporaryDirectory() as empty:
        env = {"PATH": empty, "XDG_CACHE_HOME": empty}
        with rig.start(SHIPPED, "run", "--no-leader-elect", "--controllers=controlplane", env=env) as process:
            await until_idle(process)
    return writes(await rig.requests() - before, ("controlplanes", "secrets", "deployments", "configmaps"))


async def measure(chart: Path, values: Object) -> None:
    async with fresh_rig() as rig:
        helm(rig, "package", chart, "--destination", rig.cluster.directory)
        [archive] = rig.cluster.directory.glob("*.tgz")
        began = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        for _ in range(TENANTS):
            printed = helm(rig, "template", _STAND_IN, archive, "--no-hooks", "--values=-", values=values)
        bare = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - began
        packed = base64.b64encode(archive.read_bytes()).decode()
        charted, written = await converge(rig, {"chart": {"archive": packed, "values": values}}), await restart(rig)
    text = json.dumps(parse_manifests(printed, "helm")).replace(_STAND_IN, "${{ metadata.name }}")
    async with fresh_rig() as rig:
        plain = await converge(rig, {"resources": [{"manifest": each} for each in json.loads(text)]})
    print(f"{TENANTS} tenants of {archive.name}, {len(packed) * 3 // 4096} KiB, in CPU seconds:")
    print(f"  as a chart {charted:.1f}; bare helm {bare:.1f}; a plain Blueprint {plain:.1f}")
    print(f"  {charted / (bare + plain):.2f} times the other two together; a restart made {written} writes")


if __name__ == "__main__":
    os.environ["PATH"] = os.pathsep.join([str(fetch_helm().parent), os.environ["PATH"]])
    folder = Path(sys.argv[1]).absolute() if sys.argv[1:] else ROOT / "examples/chart/shop"
    anyio.run(measure, folder, read_document(Path(sys.argv[2])) if sys.argv[2:] else {})
