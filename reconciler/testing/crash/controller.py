"""The controller under test, for one run: its process, the proxies that it talks through, and whether it is busy."""

import re
import shutil
from collections import Counter
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import replace
from typing import NamedTuple, Self

import anyio
import anyio.to_thread
import psutil

from reconciler.testing.crash.cluster import StepRefused, TrialCluster
from reconciler.testing.crash.forkserver import NOT_PYTHON, Fork
from reconciler.testing.crash.history import Change, Event
from reconciler.testing.crash.objects import is_derived
from reconciler.testing.crash.scenario import ScenarioError
from reconciler.testing.crash.standin import StandIn
from reconciler.testing.crash.state import Normalizer, Snapshot
from reconciler.testing.crash.writes import Repeats, is_state_write
from reconciler.testing.outside import OutsideResource, OutsideTenant
from reconciler.testing.process import Process
from reconciler.testing.proxy.requests import Request
from reconciler.testing.proxy.server import FaultProxy

POLL = 0.05

_WEBHOOK_IS_DOWN = re.compile("failed calling webhook|conversion webhook for .* failed")
_OUTSIDE_POLL, _FAMILY_POLL = 0.4, 2.0
_CPU_SAMPLE, _BUSY_FRACTION, _RUNNABLE_SAMPLES = 0.2, 0.2, 3


class Rest(NamedTuple):
    silent: float
    """Seconds since the last new request or change."""
    idle: float
    """The same, unless the controller has been computing since."""


class ControllerProcess:
    def __init__(
        self,
        cluster: TrialCluster,
        tenants: Mapping[FaultProxy, OutsideTenant | None],
        environment: dict[str, str],
        *,
        preload: bool,
    ) -> None:
        self.cluster = cluster
        self.proxies = list(tenants)
        self.kubernetes = self.proxies[0]
        self.process: Process | Fork | None = None
        self.step = 0
        self.revisions: list[int] = []
        """Just after each step. Step 0 is the controller's start."""
        self.writes: list[Request] = []
        self.repeats: set[Request] = set()
        self.requested: set[tuple[str, str]] = set()
        """The verbs and paths that the current process has used."""
        self.last_activity = ""
        self.pauses: list[float] = []
        """In this step, each silence that the controller or the cluster went on to break."""
        self._tenants, self._environment = tenants, environment
        self._start = cluster.fork if preload and cluster.scenario.preload else cluster.start
        self._log = cluster.local.directory / "logs" / "controller.log"
        self._log.write_text("")
        self._active_at = self._computed_at = anyio.current_time()
        self._read = dict.fromkeys(tenants, 0)
        self._was_killed = False
        self._repeats = Repeats()
        self._outside: list[OutsideResource] = []
        self._outside_read = (0, 0.0)
        self._stand_ins = [each for each in tenants.values() if isinstance(each, StandIn)]
        self._ignoring = Normalizer(cluster.scenario.ignore)
        self._family: tuple[float, list[psutil.Process]] = (0.0, [])
        self._history: list[Event] = []
        self._settled_with: set[str] = set()
        self._cpu, self._runnable_samples = (0.0, 0.0), 0
        cluster.watched.events.clear()

    @classmethod
    @asynccontextmanager
    async def open(cls, cluster: TrialCluster, *, preload: bool = True) -> AsyncIterator[Self]:
        """Starts the controller, and afterwards stops it and resets the cluster."""
        async with AsyncExitStack() as stack:
            kubernetes = await stack.enter_async_context(FaultProxy.for_kubeconfig(cluster.kubeconfig))
            tenants: dict[FaultProxy, OutsideTenant | None] = {kubernetes: None}
            # One path for every run, since a fork server's flags and imported clients keep the first that they saw.
            kubeconfig = shutil.copy(kubernetes.kubeconfig, cluster.local.directory / "kubeconfig.controller")
            environment = {"KUBECONFIG": str(kubeconfig)}
            for service in cluster.local.services:
                try:
                    tenant = service.tenant(cluster.service_settings.get(service.name))
                except ValueError as error:
                    raise ScenarioError(f"services.{service.name}: {error}") from None
                proxy = await stack.enter_async_context(
                    FaultProxy(service.url, service.describe, error_body=service.error_body)
                )
                tenants[proxy] = tenant
                environment |= tenant.environment() | {service.endpoint_variable: proxy.url}
            for http in cluster.scenario.services.http:
                stand_in = await stack.enter_async_context(StandIn.open(http, cluster))
                proxy = await stack.enter_async_context(
                    FaultProxy(
                        stand_in.url, stand_in.describe, error_body=stand_in.error_body, observe=stand_in.observe
                    )
                )
                tenants[proxy] = stand_in
                environment[http.env] = proxy.url
            controller = cls(cluster, tenants, environment, preload=preload)
            stack.callback(lambda: controller.process and controller.process.kill())
            controller.revisions.append(await cluster.revision())
            controller.start()
            yield controller
            await controller.kill()
        await cluster.reset()

    def start(self) -> None:
        self.process = self._start(self.cluster.scenario.command, self._log, self._environment)
        self.requested, self._repeats, self._cpu = set(), Repeats(), (anyio.current_time(), 0.0)
        self._family = (-_FAMILY_POLL, [])
        self.restart_clock("the controller started")

    async def kill(self) -> None:
        """Its Leases expire at once, or the next process would spend the trial waiting for them."""
        if self.process:
            self.process.kill()
        self.process, self._was_killed = None, True
        self.read_requests()
        held = (each for each in self.kubernetes.writes if each.resource == "leases" and each.name)
        await self.cluster.expire_leases({(each.namespace, each.name) for each in held})

    @property
    def exit_code(self) -> int | None:
        return self.process.returncode if self.process else None

    async def take_step(self) -> None:
        """Take the next one. While the controller runs, it gets time to start the webhooks that it serves."""
        scenario, number = self.cluster.scenario, self.step + 1
        deadline = anyio.current_time() + scenario.settle.patience
        self.history()
        self.note(scenario.describe_step(number))
        self._repeats, self.pauses = Repeats(), []
        while True:
            try:
                self.revisions.append(await self.cluster.run_step(scenario.steps[number - 1]))
                break
            except StepRefused as refusal:
                if not self.process or not _WEBHOOK_IS_DOWN.search(str(refusal)) or anyio.current_time() > deadline:
                    raise StepRefused(f"{scenario.describe_step(number)}: {refusal}") from None
                await anyio.sleep(0.2)
        self.step = number
        self.restart_clock("the step was taken")

    def settled(self) -> None:
        self.history()
        self._settled_with |= {obj["metadata"]["uid"] for obj in self.cluster.watched.objects.values()}

    def history(self) -> list[Event]:
        """Of Kubernetes's own objects, this has only the Pods that the controller deleted or evicted."""
        self.read_requests()
        for event in self.cluster.watched.events:
            fleeting = event.change is Change.DELETED and event.uid not in self._settled_with
            self._history.append(replace(event, step=self.step, excusable=event.excusable or fleeting))
        self.cluster.watched.events.clear()
        removals = (each for each in self.writes if each.verb == "delete" or each.subresource == "eviction")
        pods = Counter((each.namespace, each.name) for each in removals if each.resource == "pods" and _took(each))
        kept = []
        for event in self._history:
            pod = (event.key.namespace, event.name)
            if not event.derived or pods[pod] > 0 or pods[event.key.namespace, ""]:
                pods[pod] -= event.derived
                kept.append(event)
        return kept

    async def failed_check(self) -> str:
        """Why one of the scenario's checks fails. They reach the cluster as its administrator, past the proxy."""
        scenario, tenants = self.cluster.scenario, filter(None, self._tenants.values())
        environment = {name: value for each in tenants for name, value in each.environment().items()}
        for command in scenario.check:
            if failure := await self.cluster.run(command, environment, timeout=scenario.settle.timeout):
                for stand_in in self._stand_ins:
                    stand_in.check()
                return f"check failed: {failure}"
        return ""

    def note(self, text: str) -> None:
        with self._log.open("a") as log:
            log.write(f"--- {text} ---\n")

    def log(self) -> str:
        return self._log.read_text(errors="replace")

    def restart_clock(self, why: str) -> None:
        self._active_at, self.last_activity = anyio.current_time(), why

    def snapshot(self) -> Snapshot:
        derived = {key: obj for key, obj in self.cluster.watched.objects.items() if is_derived(key, obj)}
        return Snapshot(self.cluster.objects(), self._outside, derived)

    async def rest(self) -> Rest:
        """A request that the process has made before is polling or a retry, and counts only by what it changes."""
        watched = self.cluster.watched
        await watched.follow_kinds()
        self.read_requests()
        # After a kill, a request may be the dead process's.
        if isinstance(self.process, Fork) and self.requested and not (self.process.has_started or self._was_killed):
            raise ScenarioError(NOT_PYTHON)
        for stand_in in self._stand_ins:
            stand_in.check()
        await self._read_outside()
        if watched.changed_at > self._active_at:
            self._active(watched.last_change)
        self._sample_cpu()
        now = anyio.current_time()
        return (
            Rest(now - self._active_at, now - max(self._active_at, self._computed_at)) if self.requested else Rest(0, 0)
        )

    async def _read_outside(self) -> None:
        """At once when a write has been answered, and otherwise now and then: each check takes a request."""
        answered, now = sum(not each.resource and bool(each.status) for each in self.writes), anyio.current_time()
        if answered == self._outside_read[0] and now - self._outside_read[1] < _OUTSIDE_POLL:
            return
        self._outside_read = (answered, now)
        # A stand-in may hold something before its first request.
        used = [each for proxy, each in self._tenants.items() if each and (proxy.requests or each in self._stand_ins)]
        before = Snapshot({}, self._outside)
        self._outside = [
            each for tenant in used for each in await anyio.to_thread.run_sync(tenant.record, abandon_on_cancel=True)
        ]
        if self._outside != before.outside and (change := self._ignoring.outside_change(before, self.snapshot())):
            self._active(change)

    def read_requests(self) -> None:
        for proxy, start in self._read.items():
            self._read[proxy] = len(proxy.requests)
            for request in proxy.requests[start:]:
                if is_state_write(request):
                    self.writes.append(request)
                    self.repeats |= {request} if self._repeats.is_repeat(request) else set()
                is_new = (request.verb, request.path) not in self.requested and request.resource != "events"
                # A write with no name is an action of a simulator, all of which have one path.
                if is_new or (request.is_write and not request.resource and not request.name):
                    self._active(f"the controller sent {request.verb} {request.path}")
                    self.requested.add((request.verb, request.path))

    def _active(self, why: str) -> None:
        if self.requested:
            self.pauses.append(anyio.current_time() - self._active_at)
        self.restart_clock(why)

    def _sample_cpu(self) -> None:
        """A controller that is loading or computing makes no requests, but is not idle."""
        now, (then, before) = anyio.current_time(), self._cpu
        if self.process and now - then >= _CPU_SAMPLE:
            with suppress(psutil.Error):
                # Finding children reads every process on the machine.
                if now - self._family[0] >= _FAMILY_POLL or self._family[1][0].pid != self.process.pid:
                    parent = psutil.Process(self.process.pid)
                    self._family = (now, [parent, *parent.children(recursive=True)])
                family = [each for each in self._family[1] if each.is_running()]
                used = sum(sum(each.cpu_times()[:2]) for each in family)
                self._cpu = (now, used)
                # On a loaded machine a busy process gets little CPU time, but stays runnable.
                runnable = any(each.status() == psutil.STATUS_RUNNING for each in family)
                self._runnable_samples = self._runnable_samples + 1 if runnable else 0
                if used - before > _BUSY_FRACTION * (now - then) or self._runnable_samples >= _RUNNABLE_SAMPLES:
                    self._computed_at = now


def _took(request: Request) -> bool:
    return request.forwarded and (request.status or 200) < 300
