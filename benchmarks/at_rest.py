"""What 1,000 owners with a timer and a `context.list` each cost at rest: `python -m benchmarks.at_rest`."""

import sys

import anyio

from adapters.kubernetes import Manifests
from benchmarks.board import board
from benchmarks.rig import cpu_seconds, for_each, fresh_rig, mebibytes
from reconciler import Context, Controller, CustomResource, Object, Operator, ReconcileContext, Result, Status

OWNERS, INTERVAL, SECONDS = 1_000, "10s", 60


class ProbeStatus(Status):
    targets: int | None = None


class Probe(CustomResource, group="bench.reconciler.dev", version="v1"):
    status: ProbeStatus | None = None


probes = Controller(Probe, adapter=Manifests("v1/ConfigMap"))


@probes.component()
async def targets(probe: Probe, context: Context) -> list[Object]:
    names = ",".join(each["metadata"]["name"] for each in await context.list("v1/Namespace"))
    return [{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": probe.metadata.name}, "data": {"a": names}}]


@probes.timer(INTERVAL)
async def count(probe: Probe, context: ReconcileContext) -> Result:
    return Result(status={"targets": len(await context.list("v1/Namespace"))})


async def measure() -> None:
    kind = Probe.definition.kind.name
    async with fresh_rig() as rig:
        rig.install_crds("benchmarks.at_rest")
        head = {"apiVersion": kind.api_version, "kind": kind.kind}
        await for_each(
            range(OWNERS), lambda n: rig.client.create(head | {"metadata": {"name": f"p{n}", "namespace": "default"}})
        )
        async with board(rig.client, str(kind), lambda owner: "targets" in owner.get("status", {})) as served:
            with rig.start("benchmarks.at_rest", "run") as process:
                await served.seconds_until(lambda: len(served.done) == OWNERS, process, 0)
                before = cpu_seconds(process)
                await anyio.sleep(SECONDS)
                share = (cpu_seconds(process) - before) / SECONDS
                print(
                    f"{OWNERS:,} owners, a timer every {INTERVAL}: {share:.1%} of a core, {mebibytes(process):.0f} MiB"
                )


if __name__ == "__main__":
    if sys.argv[1:]:
        Operator("probes", probes).main()
    anyio.run(measure)
