"""Count the EC2 calls of an operator process at default settings, under the simulator's token buckets.

`python -m benchmarks.ec2_calls` takes about six minutes, most of them waiting, and exits with 1 if a target is missed.
"""

import json
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import anyio

from adapters.aws.simulator import Account, Ec2Simulator
from benchmarks.rig import PATIENCE, SHIPPED, Rig, fresh_rig
from reconciler import Object
from reconciler.testing import LocalCluster, Process

INSTANCES, MOST_LAUNCHES = 1000, 20
POOLS, MOST_TIMES_ONE_POOL = 100, 2
IDLE_SECONDS = 120


class Scenario:
    """One operator, with a namespace and an EC2 account of its own."""

    def __init__(self, cluster: LocalCluster, namespace: str, account: Account, operator: Process) -> None:
        self.cluster, self.namespace, self.account, self.operator = cluster, namespace, account, operator

    def converge(self, pools: int, replicas: int) -> None:
        """Create the pools, wait until all are Ready, and print what that took."""
        self._wait(lambda: bool(self.account.calls()))
        started = time.monotonic()
        items = [pool(f"pool-{number}", replicas) for number in range(pools)]
        self._kubectl("create", "--filename=-", stdin=json.dumps({"apiVersion": "v1", "kind": "List", "items": items}))
        ready = '--output=jsonpath={.items[*].status.conditions[?(@.type=="Ready")].status}'
        self._wait(lambda: self._kubectl("get", "rnp", ready).split() == ["True"] * pools)
        print(f"{pools} x {replicas} instances: Ready in {time.monotonic() - started:.0f} s")
        print(f"  {_tally(self.account.calls())}", flush=True)
        if (launched := len(self.account.instances())) != pools * replicas:
            sys.exit(f"{launched} instances were launched for {pools * replicas} replicas")

    def idle_describes_per_minute(self) -> float:
        before = len(self.account.calls())
        time.sleep(IDLE_SECONDS)
        self._check_operator()
        calls = self.account.calls()[before:]
        print(f"  then idle for {IDLE_SECONDS} s: {_tally(calls)}", flush=True)
        return sum(str(call["action"]).startswith("Describe") for call in calls) * 60 / IDLE_SECONDS

    def _kubectl(self, *arguments: str, stdin: str | None = None) -> str:
        return self.cluster.kubectl(*arguments, "--namespace", self.namespace, stdin=stdin)

    def _wait(self, done: Callable[[], bool]) -> None:
        deadline = time.monotonic() + PATIENCE
        while not done():
            self._check_operator()
            if time.monotonic() > deadline:
                sys.exit(f"no convergence in {PATIENCE} s:\n{self._kubectl('get', 'rnp')}")
            time.sleep(1)

    def _check_operator(self) -> None:
        if self.operator.returncode is not None:
            sys.exit(f"the operator ended:\n{self.operator.output()[-4000:]}")


def pool(name: str, replicas: int) -> Object:
    subnets = [{"id": f"subnet-0123456789abcdef{number}"} for number in range(3)]
    aws = {"instanceType": "m5.large", "ami": "ami-0123456789abcdef0", "subnets": subnets}
    return {
        "apiVersion": "reconciler.dev/v1alpha1",
        "kind": "NodePool",
        "metadata": {"name": name},
        "spec": {"replicas": replicas, "platform": {"aws": aws}},
    }


def _tally(calls: Sequence[dict[str, object]]) -> str:
    counts = Counter(f"{call['action']} ({call['error']})" if call["error"] else str(call["action"]) for call in calls)
    return ", ".join(f"{count} {name}" for name, count in sorted(counts.items())) or "no calls"


@contextmanager
def _scenario(rig: Rig, simulator: Ec2Simulator, namespace: str) -> Iterator[Scenario]:
    account = simulator.tenant({"throttle": True})
    rig.cluster.kubectl("create", "namespace", namespace)
    with rig.start(SHIPPED, "run", "--namespace", namespace, log=namespace, env=account.environment()) as operator:
        yield Scenario(rig.cluster, namespace, account, operator)


async def main() -> int:
    simulator = Ec2Simulator()
    async with fresh_rig([simulator]) as rig:
        rig.install_crds(SHIPPED)
        with _scenario(rig, simulator, "large") as large:
            large.converge(1, INSTANCES)
        launches = len(large.account.calls("RunInstances"))
        rates = []
        for pools in (1, POOLS):
            with _scenario(rig, simulator, f"idle-{pools}") as idle:
                idle.converge(pools, 1)
                rates.append(idle.idle_describes_per_minute())
    one, many = rates
    results = {
        f"{INSTANCES} instances took {launches} RunInstances calls; the most allowed is {MOST_LAUNCHES}": (
            launches <= MOST_LAUNCHES
        ),
        f"{POOLS} idle pools make {many:g} Describe calls a minute and one makes {one:g}; "
        f"the most allowed is {MOST_TIMES_ONE_POOL * one:g}": many <= MOST_TIMES_ONE_POOL * one,
    }
    for text, met in results.items():
        print(f"{'ok  ' if met else 'MISS'} {text}")
    return 0 if all(results.values()) else 1


if __name__ == "__main__":
    sys.exit(anyio.run(main))
