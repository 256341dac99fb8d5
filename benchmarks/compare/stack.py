"""Large owners: many objects on a connection with latency, and a long chain of dependencies."""

import itertools
import statistics
import sys
import time

from adapters.kubernetes import Manifests
from benchmarks.board import board
from benchmarks.rig import cpu_seconds, fresh_rig, until_idle
from reconciler import Client, Component, Controller, CustomResource, Model, Object, Operator
from reconciler.testing import Delay, FaultProxy

OBJECTS, LATENCY, RUNS = 100, 0.02, 5
CONFIG_MAPS, DEPLOYMENTS, AWAITED = "ConfigMaps", "Deployments, readiness disabled", "Deployments, each waited for"
LENGTHS = {CONFIG_MAPS: (20, 200), DEPLOYMENTS: (20, 200), AWAITED: (5, 50)}


class Stack(CustomResource, group="bench.reconciler.dev", version="v1"):
    pass


class ChainSpec(Model):
    links: int
    of: str


class Chain(CustomResource, group="bench.reconciler.dev", version="v1"):
    spec: ChainSpec


def links(chain: Chain) -> list[Component[Chain]]:
    def link(n: int) -> Component[Chain]:
        async def render(chain: Chain) -> list[Object]:
            name, of = f"{chain.metadata.name}-{n}", chain.spec.of
            return objects(name, 1) if of == CONFIG_MAPS else [deployment(name, is_awaited=of == AWAITED)]

        return Component(f"c{n}", render, depends_on=[f"c{n - 1}"] if n else [])

    return [link(n) for n in range(chain.spec.links)]


def objects(name: str, count: int = OBJECTS) -> list[Object]:
    head = {"apiVersion": "v1", "kind": "ConfigMap", "data": {"payload": "x" * 1000}}
    return [head | {"metadata": {"name": f"{name}-{n}", "namespace": "default"}} for n in range(count)]


def deployment(name: str, *, is_awaited: bool) -> Object:
    """With no replicas, it is ready as soon as the Deployment controller has seen it."""
    labels, annotations = {"app": name}, {} if is_awaited else {"reconciler.dev/readiness": "disabled"}
    template = {"metadata": {"labels": labels}, "spec": {"containers": [{"name": "app", "image": "none"}]}}
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": name, "annotations": annotations},
        "spec": {"replicas": 0, "selector": {"matchLabels": labels}, "template": template},
    }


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


async def chains() -> dict[str, list[float]]:
    """By kind of link and for each of its lengths, the operator's mean CPU seconds to make one chain Ready."""
    kind, numbers, costs = Chain.definition.kind.name, itertools.count(), {}
    async with fresh_rig() as rig:
        rig.install_crds(__name__)
        async with board(rig.client, str(kind)) as made:
            with rig.start(__name__, "run") as process:

                async def cost(of: str, length: int, runs: int) -> float:
                    before, head = cpu_seconds(process), {"apiVersion": kind.api_version, "kind": kind.kind}
                    for name in [f"chain-{next(numbers)}" for _ in range(runs)]:
                        metadata = {"namespace": "default", "name": name}
                        await rig.client.create(head | {"metadata": metadata, "spec": {"links": length, "of": of}})
                        await made.seconds_until(lambda name=name: ("default", name) in made.done, process, 0)
                    await until_idle(process)
                    return (cpu_seconds(process) - before) / runs

                for of, (few, many) in LENGTHS.items():
                    # The first one pays for starting the watches.
                    await cost(of, 2, runs=1)
                    costs[of] = [await cost(of, few, runs=10), await cost(of, many, runs=2)]
    return costs


if __name__ == "__main__" and sys.argv[1:]:
    stacks = Controller(Stack, adapter=Manifests("v1/ConfigMap"))
    stacks.component(name="all")(lambda stack: objects(stack.metadata.name))
    chained = Controller(Chain, adapter=Manifests("v1/ConfigMap", "apps/v1/Deployment"))
    chained.components(links)
    Operator("stacks", stacks, chained).main()
