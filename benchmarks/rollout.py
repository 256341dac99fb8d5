"""What a staged rollout costs as the fleet grows: `python -m benchmarks.rollout [SIZE ...]`."""

import sys
import time

import anyio

from benchmarks.board import board
from benchmarks.rig import SHIPPED, cpu_seconds, for_each, fresh_rig, until_idle, writes
from controllers.controlplane.api import BLUEPRINT
from reconciler import Object

SIZES, MAX_CONCURRENT = (250, 500, 1_000), 10
HEAD = {"apiVersion": "reconciler.dev/v1alpha1"}


def blueprint(text: str) -> Object:
    page = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "${{ metadata.name }}"}, "data": {"a": text}}
    components = [{"name": "page", "resources": [{"manifest": page}]}]
    spec = {"rollout": {"maxConcurrent": MAX_CONCURRENT}, "components": components}
    return HEAD | {"kind": "Blueprint", "metadata": {"name": "fleet"}, "spec": spec}


def plane(number: int) -> Object:
    metadata = {"name": f"t{number}", "namespace": "default"}
    return HEAD | {"kind": "ControlPlane", "metadata": metadata, "spec": {"blueprint": "fleet"}}


async def measure(size: int) -> None:
    def has_arrived(found: Object) -> bool:
        status = found.get("status", {})
        return bool(status.get("updatedControlPlanes") == size and status["revision"] == revision)

    async with fresh_rig() as rig:
        rig.install_crds(SHIPPED)
        await rig.client.apply(blueprint("1"))
        await for_each(range(size), lambda number: rig.client.create(plane(number)))
        with rig.start(SHIPPED, "run", "--no-leader-elect", "--controllers=controlplane") as process:
            revision = 1
            async with board(rig.client, BLUEPRINT, has_arrived) as fleet:
                await fleet.seconds_until(lambda: bool(fleet.done), process, 0)
                await until_idle(process)
                revision, cpu, requests, began = 2, cpu_seconds(process), await rig.requests(), time.monotonic()
                fleet.done.clear()
                await rig.client.apply(blueprint("2"))
                seconds = await fleet.seconds_until(lambda: bool(fleet.done), process, began)
            cpu = cpu_seconds(process) - cpu
        written = writes(await rig.requests() - requests, ("blueprints", "controlplanes", "configmaps"))
    each = f"{cpu / size * 1000:.1f} ms of CPU and {written / size:.2f} writes each"
    print(f"{size:>6,} ControlPlanes, {MAX_CONCURRENT} at a time: {seconds:.1f} s; {each}", flush=True)


if __name__ == "__main__":
    for each in map(int, sys.argv[1:]) if sys.argv[1:] else SIZES:
        anyio.run(measure, each)
