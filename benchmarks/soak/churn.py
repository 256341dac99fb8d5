"""Two replicas of the operator, under edits and every kind of fault, in cycles that end in an audit."""

import os
import random
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

import anyio
from anyio.abc import SocketAttribute

from adapters.aws.simulator import Ec2Simulator
from benchmarks.rig import Rig, fresh_rig
from benchmarks.soak.ledgers import FOLDER
from benchmarks.soak.replicas import OPERATOR, Replica, Usage, forward
from benchmarks.soak.tenants import Tenants
from reconciler.testing import DropReply, DropRequest, FaultProxy, Respond

CHURN_SECONDS = 30
CONVERGENCE_SECONDS = 180
FAULT_RATE = 0.02
RESTORE_EVERY = 8
KILLING_PART = 0.5
"""Of the run. The rest has every fault but kills, so that a leak has a process to grow in."""


# The request pool holds one connection for each worker that was busy in the last seconds.
_SLACK = Usage(mebibytes=8, tasks=10, sockets=25)


class Churn:
    def __init__(
        self, rig: Rig, tenants: Tenants, proxies: list[FaultProxy], replicas: list[Replica], seed: int
    ) -> None:
        self._rig, self._tenants, self._proxies, self._replicas = rig, tenants, proxies, replicas
        # One stream for what is done and one for which requests fail, so that the first does not depend on timing.
        self._rng, self._fault_rng = random.Random(seed), random.Random(seed)
        self.tally: Counter[str] = Counter()

    async def run(self, seconds: float) -> list[str]:
        """Returns the failures."""
        started, samples, cycles = time.monotonic(), [], 0
        await self._tenants.begin()
        while (elapsed := time.monotonic() - started) < seconds or len(samples) < 2:
            killing = elapsed < seconds * KILLING_PART
            await self._cycle(killing=killing)
            if failures := await self._audit():
                return failures
            if (cycles := cycles + 1) % RESTORE_EVERY == 1 and (failures := await self._restore()):
                return failures
            usages = [await replica.usage() for replica in self._replicas]
            print(f"{time.monotonic() - started:4.0f} s: converged;", *usages, flush=True)
            samples += [] if killing else [Usage(*map(max, *usages))]
        await self._tenants.leave()
        self.tally.update(edits=self._tenants.changes, rollouts=self._tenants.releases)
        return await self._audit() or [
            f"{name} grew from {first} to {last}"
            for name, first, last, slack in zip(Usage._fields, samples[0], samples[-1], _SLACK, strict=True)
            if last > first + slack
        ]

    async def _cycle(self, *, killing: bool) -> None:
        with self._faults():
            for _ in range(CHURN_SECONDS * 4):
                await self._tenants.change_something()
                await anyio.sleep(0.25)
                await self._revive()
                roll, victim = self._rng.random(), self._rng.choice(self._replicas)
                if roll < 0.006:
                    await self._restart_api_server()
                elif roll < 0.03:
                    self.tally["watches cut"] += self._proxies[0].cut_watches()
                elif roll < 0.06 and killing:
                    await self._replace(victim, gently=roll < 0.042)

    async def _restore(self) -> list[str]:
        """Copy etcd, let the operator act on further edits, and go back to the copy."""
        await anyio.to_thread.run_sync(self._rig.cluster.back_up_etcd)
        async with self._tenants.edits_to_be_lost():
            if failures := await self._audit():
                return failures
            await anyio.to_thread.run_sync(self._rig.cluster.restore_etcd)
        self.tally["etcd restores"] += 1
        return await self._audit()

    async def _replace(self, replica: Replica, *, gently: bool) -> None:
        replica.check()
        await anyio.to_thread.run_sync(replica.process.stop if gently else replica.process.kill)
        replica.start()
        self.tally["SIGTERM" if gently else "SIGKILL"] += 1

    async def _restart_api_server(self) -> None:
        self._rig.cluster.stop_api_server()
        # The longer outage outlasts the Lease.
        await anyio.sleep(self._rng.choice((0, 10)))
        await anyio.to_thread.run_sync(self._rig.cluster.start_api_server)
        self.tally["API server restarts"] += 1

    async def _revive(self) -> None:
        """A process that starts in an outage exits with one line, and relies on the kubelet to start it again."""
        for replica in self._replicas:
            if replica.process.returncode == 1 and "no answer from" in replica.process.output().splitlines()[-1]:
                replica.process.kill()
                replica.start()

    @contextmanager
    def _faults(self) -> Iterator[None]:
        kubernetes, ec2 = self._proxies
        faults = [
            *((kubernetes, each) for each in (Respond(429, retry_after=1), Respond(500), Respond(503))),
            *((ec2, each) for each in (Respond(503, "RequestLimitExceeded"), Respond(500, "InternalError"))),
            *((proxy, each) for proxy in self._proxies for each in (DropReply(), DropRequest())),
        ]
        rules = [proxy.inject(lambda _: self._fault_rng.random() < FAULT_RATE, fault) for proxy, fault in faults]
        yield
        for rule in rules:
            rule.remove()
            self.tally["lost replies" if isinstance(rule.fault, DropReply) else "failed requests"] += rule.hits
        for proxy in self._proxies:
            proxy.requests.clear()

    async def _audit(self) -> list[str]:
        deadline = time.monotonic() + CONVERGENCE_SECONDS
        while True:
            await anyio.sleep(2)
            await self._revive()
            for replica in self._replicas:
                replica.check()
            if not (differences := await self._tenants.differences()):
                return await self._tenants.harm()
            if time.monotonic() > deadline:
                return differences


async def churn(seconds: float, seed: int) -> list[str]:
    simulator = Ec2Simulator()
    async with fresh_rig([simulator]) as rig:
        rig.install_crds(OPERATOR)
        account = simulator.tenant({"read_lag": 1, "pending_seconds": 1, "shutting_down_seconds": 1})
        async with (
            FaultProxy.for_kubeconfig(rig.cluster.kubeconfig) as kubernetes,
            account.behind_proxy() as (ec2, env),
            await anyio.create_tcp_listener(local_host="127.0.0.1") as service,
            anyio.create_task_group() as tasks,
        ):
            with ExitStack() as stack:
                (ledgers := rig.cluster.directory / "ledgers").mkdir()
                env |= {"KUBECONFIG": os.fspath(kubernetes.kubeconfig), FOLDER: os.fspath(ledgers)}
                port = service.extra(SocketAttribute.local_port)
                replicas = [Replica(rig, f"replica-{number}", env, port) for number in range(2)]
                for replica in replicas:
                    stack.callback(lambda replica=replica: replica.process.kill())
                tasks.start_soon(service.serve, partial(forward, replicas))
                tenants = Tenants(rig.client, account, ledgers, random.Random(seed))
                run = Churn(rig, tenants, [kubernetes, ec2], replicas, seed)
                failures = await run.run(seconds)
            tasks.cancel_scope.cancel()
        made = {"instances": len(account.instances()), "hosts": len(account.hosts())}
        print(", ".join(f"{count:,} {name}" for name, count in (dict(run.tally) | made).items()))
        return failures
