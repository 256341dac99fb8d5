"""The controller under test, for one run: its process, the proxies that it talks through, and whether it is busy."""

from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Self

import anyio
import anyio.to_thread
import psutil

from reconciler.testing.crash.cluster import TrialCluster
from reconciler.testing.crash.scenario import ScenarioError
from reconciler.testing.crash.state import Snapshot
from reconciler.testing.crash.writes import is_state_write
from reconciler.testing.outside import OutsideResource, OutsideTenant
from reconciler.testing.process import Process
from reconciler.testing.proxy.requests import Request
from reconciler.testing.proxy.server import FaultProxy

_CPU_SAMPLE, _BUSY_FRACTION, _RUNNABLE_SAMPLES = 0.2, 0.2, 3


class ControllerProcess:
    def __init__(
        self, cluster: TrialCluster, tenants: Mapping[FaultProxy, OutsideTenant | None], environment: dict[str, str]
    ) -> None:
        self.cluster = cluster
        self.proxies = list(tenants)
        self.process: Process | None = None
        self.is_up = False
        """Whether the current process has made a request."""
        self.writes: list[Request] = []
        self.last_activity = ""
        self._tenants = tenants
        self._environment = environment
        self._log = cluster.local.directory / "logs" / "controller.log"
        self._log.write_text("")
        self._active_at = anyio.current_time()
        self._read = dict.fromkeys(tenants, 0)
        self._requested: set[tuple[str, str]] = set()
        self._outside: list[OutsideResource] = []
        self._cpu = (0.0, 0.0)
        self._runnable_samples = 0

    @classmethod
    @asynccontextmanager
    async def open(cls, cluster: TrialCluster) -> AsyncIterator[Self]:
        async with AsyncExitStack() as stack:
            kubernetes = await stack.enter_async_context(FaultProxy.for_kubeconfig(cluster.local.kubeconfig))
            tenants: dict[FaultProxy, OutsideTenant | None] = {kubernetes: None}
            environment = {"KUBECONFIG": str(kubernetes.kubeconfig)}
            for service in cluster.local.services:
                try:
                    tenant = service.tenant(cluster.scenario.services.get(service.name))
                except ValueError as error:
                    raise ScenarioError(f"services.{service.name}: {error}") from None
                proxy = await stack.enter_async_context(
                    FaultProxy(service.url, service.describe, error_body=service.error_body)
                )
                tenants[proxy] = tenant
                environment |= tenant.environment() | {service.endpoint_variable: proxy.url}
            controller = cls(cluster, tenants, environment)
            stack.callback(controller.kill)
            yield controller

    def start(self) -> None:
        self.process = self.cluster.start(self.cluster.scenario.command, self._log, self._environment)
        self.is_up, self._requested, self._cpu = False, set(), (anyio.current_time(), 0.0)
        self.mark_active("the controller started")

    def kill(self) -> None:
        if self.process:
            self.process.kill()
        self.process = None
        self._read_requests()

    def note(self, text: str) -> None:
        with self._log.open("a") as log:
            log.write(f"--- {text} ---\n")

    def log(self) -> str:
        return self._log.read_text(errors="replace")

    def mark_active(self, why: str) -> None:
        self._active_at, self.last_activity = anyio.current_time(), why

    def snapshot(self) -> Snapshot:
        return Snapshot(self.cluster.objects(), self._outside)

    async def idle_for(self) -> float:
        """Seconds since the last activity. A read that the process has made before is polling, and does not count."""
        await self.cluster.watched.follow_kinds()
        self._read_requests()
        used = [tenant for proxy, tenant in self._tenants.items() if tenant and proxy.requests]
        outside = [each for tenant in used for each in await anyio.to_thread.run_sync(tenant.record)]
        if outside != self._outside:
            self._outside = outside
            self.mark_active("an outside resource changed")
        self._sample_cpu()
        if self.cluster.watched.changed_at > self._active_at:
            self._active_at, self.last_activity = self.cluster.watched.changed_at, self.cluster.watched.last_change
        return anyio.current_time() - self._active_at

    def _read_requests(self) -> None:
        for proxy, start in self._read.items():
            self._read[proxy] = len(proxy.requests)
            for request in proxy.requests[start:]:
                self.is_up = True
                if is_state_write(request):
                    self.writes.append(request)
                if is_state_write(request) or (request.verb, request.path) not in self._requested:
                    self._requested.add((request.verb, request.path))
                    self.mark_active(f"the controller sent {request.verb} {request.path}")

    def _sample_cpu(self) -> None:
        """Count CPU use as activity: a controller that is loading or computing makes no requests, but is not idle."""
        now, (then, before) = anyio.current_time(), self._cpu
        if self.process and now - then >= _CPU_SAMPLE:
            with suppress(psutil.Error):
                parent = psutil.Process(self.process.pid)
                family = (parent, *parent.children(recursive=True))
                used = sum(sum(each.cpu_times()[:2]) for each in family)
                self._cpu = (now, used)
                # On a loaded machine a busy process gets little CPU time, but stays runnable.
                runnable = any(each.status() == psutil.STATUS_RUNNING for each in family)
                self._runnable_samples = self._runnable_samples + 1 if runnable else 0
                if used - before > _BUSY_FRACTION * (now - then) or self._runnable_samples >= _RUNNABLE_SAMPLES:
                    self.mark_active("the controller was computing")
