"""One term of an operator process: list the owners, stand by, lead, and stop or lose the Lease.

Everything that a process holds about the cluster belongs to its term. The next term starts with empty caches and newly
connected adapters, exactly as a new process would.

With `--shards`, every replica leads, and serves the owners of the shards that it holds meanwhile. Controllers that are
not sharded run in an inner term, which lasts for as long as the replica holds shard 0.
"""

import gc
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from dataclasses import replace
from functools import partial

import anyio
import structlog

from reconciler.api.settings import Settings
from reconciler.kube.cache.cache import Cache
from reconciler.kube.cache.partition import Partition
from reconciler.kube.cache.source import Source
from reconciler.kube.client import Client
from reconciler.kube.errors import ConfigurationError
from reconciler.loop.program import Program
from reconciler.process.crd_check import check_served
from reconciler.process.leader import Election
from reconciler.process.shard_leases import ShardLeases
from reconciler.process.tenure import TENURE, Tenure
from reconciler.process.workers import Workers
from reconciler.runtime.clock import Clock
from reconciler.runtime.metrics import Metrics
from reconciler.runtime.runtime import Runtime

SHUTDOWN_SECONDS = 20.0
_LIFESPAN_END_SECONDS = 5.0

Lifespan = Callable[[], AbstractAsyncContextManager[object]]

log = structlog.get_logger()


class Term:
    def __init__(
        self,
        controllers: Sequence[Program],
        settings: Settings,
        clock: Clock,
        client: Client,
        metrics: Metrics,
        election: Election | None,
        lifespans: Sequence[Lifespan],
        shards: ShardLeases | None = None,
    ) -> None:
        self._lifespans, self._shards = lifespans, shards
        self._inner: Term | None = None
        self.settings, self.clock = settings, clock
        self._workers: list[Workers] = []
        self.listed = False
        self.converts = False
        """Whether the API server needs this process's webhook in order to list the owners."""
        self.await_crd: Callable[[Program], Awaitable[None]] | None = None
        """Set where a CRD is switched only after this process has started."""
        self._controllers = controllers
        self._client = client
        self._metrics = metrics
        self._election = election
        self._is_slice_running: Callable[[str, str, str], Awaitable[bool | None]] | None = (
            election.is_running if election else None
        )
        self._cache: Cache | None = None
        self._leads = anyio.Event()

    @property
    def workers(self) -> list[Workers]:
        return [*self._workers, *(self._inner.workers if self._inner else ())]

    @property
    def is_leading(self) -> bool:
        """Whether work for the whole cluster is this process's."""
        return self._leads.is_set()

    async def wait_until_leading(self) -> None:
        """In this term, or in a later one."""
        while not self.is_leading:
            await self._leads.wait()

    def sources(self) -> Iterator[Source]:
        yield from self._cache.sources() if self._cache else ()
        yield from self._inner.sources() if self._inner else ()

    async def run(self, stop: anyio.Event, on_listed: Callable[[], None], *, patient: bool) -> None:
        """Returns after `stop`, or raises `LeadershipLost`. Unless `patient`, a wrong set-up is an error too."""
        self.listed, leading, working = False, anyio.Event(), anyio.CancelScope()

        async def stop_when_asked() -> None:
            await stop.wait()
            log.info("stopping", controllers=[each.name for each in self._workers])
            working.deadline = anyio.current_time() + (SHUTDOWN_SECONDS if leading.is_set() else 0)
            for each in self._workers:
                each.queue.close()

        caches = Cache.open(self._client, self.settings.namespace, self.clock.monotonic, self.clock.sleep)
        async with caches as cache, anyio.create_task_group() as tasks:
            self._cache, cache.partition = cache, Partition(self._shards.count) if self._shards else None
            runtime = Runtime(self.settings, cache, self._metrics, self._client.before_write, clock=self.clock)
            runtime = replace(runtime, is_slice_running=self._is_slice_running)
            follows_another = bool(self._workers)
            own = [each for each in self._controllers if each.sharded or not self._shards]
            self._workers = [Workers(controller, runtime, leading) for controller in own]
            if follows_another:
                # The last term's caches are in reference cycles, and would otherwise stay for hours.
                gc.collect()
            tasks.start_soon(stop_when_asked)
            with working:
                if self.await_crd and not patient:
                    for controller in self._controllers:
                        await self.await_crd(controller)
                for each in self._workers:
                    await each.watch(tasks, patient=patient)
                if self._shards and not patient:
                    await self._shards.check_rights()
                    for controller in (each for each in self._controllers if each not in own):
                        await check_served(self._client, controller.model)
                self.listed = True
                on_listed()
                # The first try comes before any worker starts, so that a sole process never acts as a standby.
                elected, ended, living = anyio.Event(), anyio.Event(), anyio.CancelScope(shield=True)
                if not self._election or await self._election.try_to_acquire():
                    elected.set()
                if self._election:
                    tasks.start_soon(_campaign, self._election, elected)
                tasks.start_soon(self._lead, elected, leading, ended, living)
                try:
                    async with anyio.create_task_group() as controllers:
                        for each in self._workers:
                            controllers.start_soon(each.work)
                        if self._shards:
                            await leading.wait()
                            await self._shards.run(partial(self._serve_shard, cache, runtime), stop)
                finally:
                    if self.is_leading:
                        self._leads = anyio.Event()
                    for each in self._workers:
                        each.close()
                    ended.set()
                    living.deadline = anyio.current_time() + (_LIFESPAN_END_SECONDS if leading.is_set() else 0)
            tasks.cancel_scope.cancel()

    async def _serve_shard(self, cache: Cache, runtime: Runtime, tenure: Tenure) -> None:
        assert cache.partition
        TENURE.set(tenure)
        cache.partition.held.add(tenure.shard)
        try:
            async with anyio.create_task_group() as tasks:
                for each in self._workers:
                    tasks.start_soon(each.serve_shard, tenure)
                if tenure.shard == 0:
                    tasks.start_soon(self._serve_whole_cluster, runtime, tenure)
                await tenure.leaving.wait()
                tasks.cancel_scope.deadline = anyio.current_time() + SHUTDOWN_SECONDS
        finally:
            cache.drop(tenure.shard)

    async def _serve_whole_cluster(self, runtime: Runtime, tenure: Tenure) -> None:
        def check() -> None:
            runtime.check_leadership()
            tenure.check()

        # A client has one cache, and this one's writes must stop with shard 0 whichever task makes them.
        client = Client(self._client.connection, self._client.field_manager)
        client.before_write = check
        unsharded = [each for each in self._controllers if not each.sharded]
        self._inner = Term(unsharded, self.settings, self.clock, client, self._metrics, None, ())
        self._inner._is_slice_running = runtime.is_slice_running
        self._leads.set()
        try:
            await (self._inner.run(tenure.leaving, lambda: None, patient=True) if unsharded else tenure.leaving.wait())
        finally:
            self._inner, self._leads = None, anyio.Event()
            # Its caches are in reference cycles, as any term's are.
            if unsharded:
                gc.collect()

    async def _lead(
        self, elected: anyio.Event, leading: anyio.Event, ended: anyio.Event, living: anyio.CancelScope
    ) -> None:
        """Lifespans start before the first reconcile, and end after the last, however the term ends."""
        with living:
            if not elected.is_set():
                await elected.wait()
            async with AsyncExitStack() as stack:
                for lifespan in self._lifespans:
                    try:
                        await stack.enter_async_context(lifespan())
                    except Exception as error:
                        log.exception("a lifespan failed")
                        raise ConfigurationError(
                            f"a lifespan failed to start: {type(error).__name__}: {error}"
                        ) from None
                log.info("running", controllers=[each.name for each in self._workers])
                if not ended.is_set() and not self._shards:
                    self._leads.set()
                leading.set()
                await ended.wait()


async def _campaign(election: Election, elected: anyio.Event) -> None:
    if not elected.is_set():
        await election.acquire()
        elected.set()
    await election.hold()
