"""Sharded replicas that come and go, under edits and every kind of fault, in cycles that end in an audit."""

import os
import random
import shutil
import signal
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import AsyncExitStack, contextmanager
from pathlib import Path

import anyio
from anyio.abc import SocketAttribute

from adapters.aws.simulator import Ec2Simulator
from benchmarks.rig import Rig, fresh_rig
from benchmarks.soak.deployment import REPLICAS, SHARDS, Deployment
from benchmarks.soak.ledgers import FOLDER
from benchmarks.soak.monitors import monitoring_service
from benchmarks.soak.patience import Patience
from benchmarks.soak.replicas import OPERATOR, Proxies, Usage
from benchmarks.soak.tenants import Tenants
from reconciler.testing import DropReply, DropRequest, FaultProxy, Respond
from reconciler.testing.cluster.binaries import fetch_helm

CHURN_SECONDS = 30
CONVERGENCE_SECONDS = 180
FAULT_RATE = 0.02
RESTORE_EVERY = 8
KILLING_PART = 0.5
"""Of the run. In the rest three replicas stay, so that a leak has a process to grow in, and a fourth comes and goes."""
MOST_PROCESSES = 6

_UPSETS = ("SIGKILLs", "SIGTERMs", "freezes", "scalings", "SIGKILLs", "freezes", "changes of --shards")
# The request pool holds one connection for each worker that was busy in the last seconds.
_SLACK = Usage(mebibytes=8, tasks=10, sockets=25)


class Churn:
    def __init__(self, rig: Rig, tenants: Tenants, deployment: Deployment, seed: int) -> None:
        self._rig, self._tenants, self._deployment = rig, tenants, deployment
        # One stream for what is done and one for which requests fail, so that the first does not depend on timing.
        self._rng, self._fault_rng = random.Random(seed), random.Random(seed)
        self._upsets: list[str] = []
        self.tally: Counter[str] = Counter()

    async def run(self, seconds: float) -> list[str]:
        """Returns the failures."""
        await self._tenants.begin()
        started, samples, cycles = time.monotonic(), [], 0
        while (elapsed := time.monotonic() - started) < seconds or len(samples) < 2:
            killing = elapsed < seconds * KILLING_PART
            await self._cycle(killing=killing)
            if failures := await self._audit():
                return failures
            if (cycles := cycles + 1) % RESTORE_EVERY == 1 and (failures := await self._restore()):
                return failures
            usages = [await replica.usage() for replica in self._deployment.ready]
            print(f"{time.monotonic() - started:4.0f} s: converged;", *usages, flush=True)
            samples += [] if killing else [Usage(*map(max, *usages))]
        await self._tenants.leave()
        return await self._audit() or [
            f"{name} grew from {first} to {last}"
            for name, first, last, slack in zip(Usage._fields, samples[0], samples[-1], _SLACK, strict=True)
            if last > first + slack
        ]

    async def _cycle(self, *, killing: bool) -> None:
        deployment = self._deployment
        with self._faults():
            for _ in range(CHURN_SECONDS * 4):
                await self._tenants.change_something()
                await anyio.sleep(0.25)
                roll = self._rng.random()
                if roll < 0.006:
                    await self._restart_api_server()
                elif roll < 0.03:
                    cut = self._rng.sample(deployment.proxies, MOST_PROCESSES // 2)
                    self.tally["watches cut"] += sum(each.kubernetes.cut_watches() for each in cut)
                elif roll < 0.07 and killing:
                    self._upset()
                elif roll < 0.045:
                    deployment.size = REPLICAS + (deployment.size == REPLICAS)
                    self.tally["scalings"] += 1
        deployment.size = REPLICAS

    def _upset(self) -> None:
        """Each kind has its turn before any comes again, so that a short run meets them all."""
        deployment, rng = self._deployment, self._rng
        self._upsets = self._upsets or rng.sample(_UPSETS, len(_UPSETS))
        upset, place, ready = self._upsets[-1], rng.random(), deployment.ready
        if upset == "scalings":
            deployment.size = rng.choice([each for each in range(1, REPLICAS + 2) if each != deployment.size])
        elif upset == "changes of --shards":
            deployment.shards = rng.choice([each for each in (4, SHARDS, 9) if each != deployment.shards])
        elif not ready:
            return
        elif upset == "freezes":
            # Before the replica stops writing, before the others may take its shards, and after both.
            if not ready[int(place * len(ready))].freeze(rng.choice((4, 12, 20, 25))):
                return
        else:
            ready[int(place * len(ready))].end(signal.SIGKILL if upset == "SIGKILLs" else signal.SIGTERM)
        self.tally[self._upsets.pop()] += 1

    async def _restore(self) -> list[str]:
        """Copy etcd, let the operator act on further edits, and go back to the copy."""
        await anyio.to_thread.run_sync(self._rig.cluster.back_up_etcd)
        async with self._tenants.edits_to_be_lost():
            if failures := await self._audit():
                return failures
            await anyio.to_thread.run_sync(self._rig.cluster.restore_etcd)
        self.tally["etcd restores"] += 1
        return await self._audit()

    async def _restart_api_server(self) -> None:
        self._rig.cluster.stop_api_server()
        # The longer outage outlasts the Lease.
        await anyio.sleep(self._rng.choice((0, 10)))
        await anyio.to_thread.run_sync(self._rig.cluster.start_api_server)
        self.tally["API server restarts"] += 1

    @contextmanager
    def _faults(self) -> Iterator[None]:
        faults = []
        for proxies in self._deployment.proxies:
            for proxy in (proxies.kubernetes, proxies.monitors):
                faults += ((proxy, each) for each in (Respond(429, retry_after=1), Respond(500), Respond(503)))
            faults += (
                (proxies.ec2, Respond(*each)) for each in ((503, "RequestLimitExceeded"), (500, "InternalError"))
            )
            faults += ((proxy, each) for proxy in proxies for each in (DropReply(), DropRequest()))
        rules = [proxy.inject(lambda _: self._fault_rng.random() < FAULT_RATE, fault) for proxy, fault in faults]
        yield
        for rule in rules:
            rule.remove()
            self.tally["lost replies" if isinstance(rule.fault, DropReply) else "failed requests"] += rule.hits
        for proxy, _ in faults:
            proxy.requests.clear()

    async def _audit(self) -> list[str]:
        patience = Patience(CONVERGENCE_SECONDS)
        while True:
            await anyio.sleep(2)
            if failures := self._deployment.failures():
                return failures
            if not (differences := await self._deployment.differences() or await self._tenants.differences()):
                return await self._tenants.harm()
            if patience.has_run_out():
                return differences


async def churn(seconds: float, seed: int, logs: Path | None) -> list[str]:
    simulator, path = Ec2Simulator(), os.pathsep.join([os.fspath(fetch_helm().parent), os.environ["PATH"]])
    async with fresh_rig([simulator]) as rig, monitoring_service() as monitors, AsyncExitStack() as stack:
        if logs:
            stack.callback(shutil.copytree, rig.cluster.directory / "logs", logs, dirs_exist_ok=True)
        rig.install_crds(OPERATOR)
        account = simulator.tenant({"read_lag": 1, "pending_seconds": 1, "shutting_down_seconds": 1})
        (ledgers := rig.cluster.directory / "ledgers").mkdir()
        environments = {}
        for _ in range(MOST_PROCESSES):
            ec2, env = await stack.enter_async_context(account.behind_proxy())
            kubernetes = await stack.enter_async_context(FaultProxy.for_kubeconfig(rig.cluster.kubeconfig))
            proxies = Proxies(kubernetes, ec2, await stack.enter_async_context(monitors.proxy()))
            own = {"KUBECONFIG": os.fspath(kubernetes.kubeconfig), "MONITORS_URL": proxies.monitors.url}
            environments[proxies] = env | own | {FOLDER: os.fspath(ledgers), "PATH": path}
        service = await stack.enter_async_context(await anyio.create_tcp_listener(local_host="127.0.0.1"))
        deployment = Deployment(rig, environments, service.extra(SocketAttribute.local_port))
        tenants = Tenants(rig.client, account, monitors.by_id, ledgers, random.Random(seed))
        run = Churn(rig, tenants, deployment, seed)
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(deployment.run)
            tasks.start_soon(service.serve, deployment.forward)
            failures = await run.run(seconds)
            tasks.cancel_scope.cancel()
        failures += deployment.writers.trespasses(final=True)
        made = {"edits": tenants.changes, "rollouts": tenants.releases}
        made |= {"instances": len(account.instances()), "hosts": len(account.hosts())}
        print(", ".join(f"{n:,} {name}" for name, n in {**made, **run.tally, **deployment.writers.tally}.items()))
        return failures
