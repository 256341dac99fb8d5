"""What stands for the operator's Deployment, and for the Service in front of its webhooks."""

import itertools
import random
import signal
from collections.abc import Mapping
from contextlib import suppress

import anyio
from anyio.abc import SocketStream

from benchmarks.rig import Rig
from benchmarks.soak.replicas import Proxies, Replica
from benchmarks.soak.writers import Sender, Writers
from reconciler.testing import DropRequest

REPLICAS, SHARDS = 3, 6
_HUNG_UP = (OSError, anyio.BrokenResourceError, anyio.ClosedResourceError)


class Deployment:
    """Set `size` or `shards`, and `run` follows. A new number of shards is rolled out with one replica to spare."""

    def __init__(self, rig: Rig, environments: Mapping[Proxies, dict[str, str]], service_port: int) -> None:
        self.size, self.shards = REPLICAS, SHARDS
        self.proxies, self.writers = [*environments], Writers()
        self._rig, self._environments, self._service_port = rig, environments, service_port
        self._running: dict[Replica, Proxies] = {}
        self._free, self._numbers = [*environments], itertools.count(1)
        self._senders: dict[Proxies, Sender] = {}
        self._failures: list[str] = []
        for proxies in environments:
            for proxy in proxies:
                # The oldest rule is asked about every request as it arrives. This one takes none.
                proxy.inject(lambda sent, by=proxies: bool(self.writers.record(self._senders[by], sent)), DropRequest())

    @property
    def ready(self) -> list[Replica]:
        return [each for each in self._running if each.is_ready]

    async def run(self) -> None:
        try:
            while True:
                self._reconcile()
                await anyio.sleep(0.25)
        finally:
            for replica in self._running:
                replica.process.kill()

    def failures(self) -> list[str]:
        running = (failure for each in self._running for failure in each.failures())
        return [*self._failures, *running, *self.writers.trespasses()]

    async def differences(self) -> list[str]:
        """Time may fix these."""
        if [each.shards for each in self.ready] != [self.shards] * self.size or len(self._running) != self.size:
            return [f"the Deployment has not come to {self.size} ready replicas with {self.shards} shards"]
        held = {each.name: await each.held() for each in self.ready}
        counts = [*map(len, held.values())]
        is_even = sorted(itertools.chain(*held.values())) == [*range(self.shards)] and max(counts) - min(counts) <= 1
        return [] if is_even else [f"the {self.shards} shards are not divided evenly: {held}"]

    async def forward(self, caller: SocketStream) -> None:
        """Join a connection to any replica that listens."""

        async def copy(source: SocketStream, sink: SocketStream) -> None:
            with suppress(*_HUNG_UP):
                async for chunk in source:
                    await sink.send(chunk)
            tasks.cancel_scope.cancel()

        async with caller:
            for replica in random.sample(ready := self.ready, len(ready)):
                with suppress(*_HUNG_UP):
                    async with (
                        await anyio.connect_tcp("127.0.0.1", replica.webhook_port) as callee,
                        anyio.create_task_group() as tasks,
                    ):
                        tasks.start_soon(copy, caller, callee)
                        tasks.start_soon(copy, callee, caller)
                    return

    def _reconcile(self) -> None:
        for replica in [*self._running]:
            replica.thaw_if_due()
            if replica.process.returncode is not None:
                self._failures += replica.failures()
                replica.process.kill()
                self._free.append(self._running.pop(replica))
        staying = [each for each in self._running if not each.is_leaving]
        outdated = [each for each in staying if each.shards != self.shards]
        if len(staying) < self.size + bool(outdated):
            self._start()
        elif len(staying) > self.size and all(each.is_ready for each in staying):
            (outdated[0] if outdated else staying[-1]).end(signal.SIGTERM)

    def _start(self) -> None:
        if self._free and not self._failures:
            # Those that have been free for longest, since a request can arrive after its sender has died.
            proxies = self._free.pop(0)
            sender = self._senders[proxies] = Sender(f"replica-{next(self._numbers)}", self.shards)
            self._running[Replica(self._rig, sender, self._environments[proxies], self._service_port)] = proxies
