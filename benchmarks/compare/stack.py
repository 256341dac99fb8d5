"""One owner of many objects, on a connection with latency, beside sending them one by one."""

import statistics
import sys
import time

from adapters.kubernetes import Manifests
from benchmarks.board import board
from benchmarks.rig import fresh_rig, until_idle
from reconciler import Client, Controller, CustomResource, Object, Operator
from reconciler.testing import Delay, FaultProxy

OBJECTS, LATENCY, RUNS = 100, 0.02, 5


class Stack(CustomResource, group="bench.reconciler.dev", version="v1"):
    pass


def objects(name: str) -> list[Object]:
    head = {"apiVersion": "v1", "kind": "ConfigMap", "data": {"payload": "x" * 1000}}
    return [head | {"metadata": {"name": f"{name}-{n}", "namespace": "default"}} for n in range(OBJECTS)]


async def measure() -> tuple[float, float]:
    """The median seconds until the owner is Ready, and of sending its objects one by one."""
    kind, together, apart = Stack.definition.kind.name, [], []
    async with fresh_rig() as rig, FaultProxy.for_kubeconfig(rig.cluster.kubeconfig) as proxy:
        rig.install_crds(__name__)
        proxy.inject(lambda request: True, Delay(LATENCY))
        async with Client.connect(proxy.kubeconfig) as slow, board(rig.client, str(kind)) as stacks:
            with rig.start(__name__, "run", env={"KUBECONFIG": str(proxy.kubeconfig)}) as process:
                await until_idle(process)
                for run in range(RUNS):
                    started, metadata = time.monotonic(), {"name": f"s{run}", "namespace": "default"}
                    await rig.client.create({"apiVersion": kind.api_version, "kind": kind.kind, "metadata": metadata})
                    together.append(await stacks.seconds_until(lambda n=run: len(stacks.done) > n, process, started))
                    started = time.monotonic()
                    for each in objects(f"plain{run}"):
                        await slow.apply(each)
                    apart.append(time.monotonic() - started)
    return statistics.median(together), statistics.median(apart)


if __name__ == "__main__" and sys.argv[1:]:
    stacks = Controller(Stack, adapter=Manifests("v1/ConfigMap"))
    stacks.component(name="all")(lambda stack: objects(stack.metadata.name))
    Operator("stacks", stacks).main()
