"""Large owners: many objects on a connection with latency, and a long chain of dependencies."""

import statistics
import sys
import time

from adapters.kubernetes import Manifests
from benchmarks.board import board
from benchmarks.rig import cpu_seconds, fresh_rig, until_idle
from reconciler import Client, Component, Controller, CustomResource, Model, Object, Operator
from reconciler.testing import Delay, FaultProxy

OBJECTS, LATENCY, RUNS, LINKS = 100, 0.02, 5, (20, 200)


class Stack(CustomResource, group="bench.reconciler.dev", version="v1"):
    pass


class ChainSpec(Model):
    links: int


class Chain(CustomResource, group="bench.reconciler.dev", version="v1"):
    spec: ChainSpec


def links(chain: Chain) -> list[Component[Chain]]:
    def link(n: int) -> Component[Chain]:
        async def render(chain: Chain) -> list[Object]:
            return objects(f"{chain.metadata.name}-{n}", 1)

        return Component(f"c{n}", render, depends_on=[f"c{n - 1}"] if n else [])

    return [link(n) for n in range(chain.spec.links)]


def objects(name: str, count: int = OBJECTS) -> list[Object]:
    head = {"apiVersion": "v1", "kind": "ConfigMap", "data": {"payload": "x" * 1000}}
    return [head | {"metadata": {"name": f"{name}-{n}", "namespace": "default"}} for n in range(count)]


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


async def chains() -> list[float]:
    """For each length, the operator's CPU seconds to make one chain Ready. They are of ten, as a tick is 10 ms."""
    kind, costs = Chain.definition.kind.name, []
    async with fresh_rig() as rig:
        rig.install_crds(__name__)
        async with board(rig.client, str(kind)) as made:
            with rig.start(__name__, "run") as process:
                for length in (1, *LINKS):
                    await until_idle(process)
                    before = cpu_seconds(process)
                    for run in range(10):
                        key, head = ("default", f"l{length}-{run}"), {"apiVersion": kind.api_version, "kind": kind.kind}
                        metadata = {"namespace": key[0], "name": key[1]}
                        await rig.client.create(head | {"metadata": metadata, "spec": {"links": length}})
                        await made.seconds_until(lambda key=key: key in made.done, process, 0)
                    costs.append((cpu_seconds(process) - before) / 10)
    return costs[1:]


if __name__ == "__main__" and sys.argv[1:]:
    stacks = Controller(Stack, adapter=Manifests("v1/ConfigMap"))
    stacks.component(name="all")(lambda stack: objects(stack.metadata.name))
    chained = Controller(Chain, adapter=Manifests("v1/ConfigMap"))
    chained.components(links)
    Operator("stacks", stacks, chained).main()
