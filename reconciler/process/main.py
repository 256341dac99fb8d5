"""The life of an operator process: check the settings, connect, serve the endpoints, and run one term after another."""

from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from typing import NamedTuple

import anyio
import structlog
from prometheus_client import REGISTRY, generate_latest
from prometheus_client.metrics_core import Metric

from reconciler.api.settings import Settings
from reconciler.kube.client import Client
from reconciler.kube.errors import ConfigurationError, KubeError, RevisionsWentBackwards
from reconciler.kube.kinds import check_namespace
from reconciler.kube.selectors import Selector
from reconciler.kube.version import why_unsupported
from reconciler.loop.program import Program
from reconciler.process import health
from reconciler.process.endpoints import serve
from reconciler.process.leader import Election, LeadershipLost
from reconciler.process.leases import LeaseFinder
from reconciler.process.shard_leases import MOST_SHARDS, ShardLeases
from reconciler.process.tenure import check_tenure
from reconciler.process.term import Lifespan, Term
from reconciler.process.traces import tracing_if_asked
from reconciler.runtime.boundary import contain_child_tasks
from reconciler.runtime.clock import Clock
from reconciler.runtime.metrics import Metrics

log = structlog.get_logger()


async def run_process(
    name: str,
    controllers: Sequence[Program],
    settings: Settings,
    clock: Clock,
    stop: anyio.Event,
    on_listed: Callable[[], None],
    lifespans: Sequence[Lifespan],
    alongside: Callable[[Client, Term, LeaseFinder | None], AbstractAsyncContextManager[None]],
    checks: Sequence[health.Check],
) -> None:
    """`alongside` is held open around all the terms."""
    chosen, metrics = _select(controllers, settings.controllers), Metrics()
    served = _checked(chosen, settings)
    contain_child_tasks()
    async with tracing_if_asked(name), _starting(stop) as started, AsyncExitStack() as stack:
        client = await stack.enter_async_context(
            Client.connect(settings.kubeconfig, settings.context, field_manager=name)
        )
        _count_requests(client, metrics)
        with suppress(KubeError), anyio.move_on_after(2):
            if reason := await why_unsupported(client.connection):
                log.warning(reason)
        election = finder = shards = None
        if settings.leader_elect:
            subset = [each.name for each in chosen] if len(chosen) < len(controllers) else []
            # The election's client may write without leading, and waits for no other request.
            elector = Client(client.connection.apart(), name)
            finder = LeaseFinder(elector, name, subset, settings, [each.name for each in controllers])
            election = Election(elector, finder.usual, finder, clock, stop)
            client.before_write = election.check
            if settings.shards > 1:
                shards = ShardLeases(elector, election, settings.shards, clock)
                client.before_write = partial(_check_both, election)
                _measure_shards(shards, metrics)
            stack.push_async_callback(election.release)
            leading = metrics.gauge("leader_election_master_status", "1 while holding the Lease.", ["name"])
            leading.labels(election.lease.name).set_function(election.is_held)
        term = Term(served, settings, clock, client, metrics, election, lifespans, shards)
        await stack.enter_async_context(alongside(client, term, finder))
        await _serve_endpoints(stack, term, metrics, checks)
        started.set()
        first = True
        while not stop.is_set():
            try:
                await term.run(stop, on_listed if first else lambda: None, patient=not first)
            except* LeadershipLost:
                log.warning("lost the Lease; starting afresh as a standby")
            except* RevisionsWentBackwards:
                log.warning("the server is behind the caches, as after a restore of etcd; starting afresh")
            first = False


@asynccontextmanager
async def _starting(stop: anyio.Event) -> AsyncIterator[anyio.Event]:
    """Until the event that it gives is set, there is no work to finish, and `stop` cancels."""
    started = anyio.Event()

    async def cancel_when_asked() -> None:
        await stop.wait()
        if not started.is_set():
            tasks.cancel_scope.cancel()

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(cancel_when_asked)
        yield started
        tasks.cancel_scope.cancel()


def _select(controllers: Sequence[Program], names: Sequence[str]) -> list[Program]:
    """A controller named `a.b` belongs to `a`, and runs with it."""
    known = [controller.name.partition(".")[0] for controller in controllers]
    if unknown := [name for name in names if name not in known]:
        raise ConfigurationError(f"there is no controller {unknown[0]!r}; choose from {', '.join(sorted({*known}))}")
    return [each for each, name in zip(controllers, known, strict=True) if not names or name in names]


def _checked(controllers: Sequence[Program], settings: Settings) -> list[Program]:
    try:
        for namespace in (
            *(settings.namespaces if settings.namespace else ()),
            settings.leader_election_namespace or "default",
        ):
            check_namespace(namespace)
        Selector.parse(settings.selector)
    except ValueError as error:
        raise ConfigurationError(str(error)) from None
    if not 1 <= settings.shards <= MOST_SHARDS:
        raise ConfigurationError(f"--shards is {settings.shards}; give 1 to {MOST_SHARDS}")
    if settings.shards > 1 and not settings.leader_elect:
        raise ConfigurationError("--shards divides the owners through Leases, so it cannot go with --no-leader-elect")
    # A cluster-scoped owner is in no namespace's shard. If it were in each, every shard would write it.
    served = [each for each in controllers if each.kind.namespaced or not settings.namespace]
    if not served:
        raise ConfigurationError("--namespace leaves nothing to serve, since every owner is cluster-scoped")
    return served


def _check_both(election: Election) -> None:
    election.check()
    check_tenure()


def _measure_shards(shards: ShardLeases, metrics: Metrics) -> None:
    held = metrics.gauge("reconciler_shard_held", "1 while this replica holds the shard's Lease.", ["shard"])
    for number in range(shards.count):
        held.labels(number).set_function(partial(shards.is_held, number))


def _count_requests(client: Client, metrics: Metrics) -> None:
    requests = metrics.counter("rest_client_requests", "Answers from the API server.", ["code", "method", "host"])
    host = client.connection.server.partition("://")[2].rpartition("@")[2]
    client.connection.on_response = lambda method, code: requests.labels(code, method, host).inc()


class _WithTheAuthors(NamedTuple):
    """Our metrics, and those in prometheus-client's default registry that have other names."""

    metrics: Metrics

    def collect(self) -> Iterator[Metric]:
        ours = {each.name: each for each in self.metrics.registry.collect()}
        yield from ({each.name: each for each in REGISTRY.collect()} | ours).values()


async def _serve_endpoints(stack: AsyncExitStack, term: Term, metrics: Metrics, checks: Sequence[health.Check]) -> None:
    async def measurements() -> tuple[int, str]:
        return 200, generate_latest(_WithTheAuthors(metrics)).decode()

    dead = metrics.gauge("reconciler_dead_watches", "Watches whose failure makes this process not ready.")
    dead.set_function(lambda: len(health.dead_watches(term)))
    tasks = metrics.gauge("reconciler_tasks", "Tasks on the event loop.")
    tasks.set_function(lambda: len(anyio.get_running_tasks()))
    probes = {"/healthz": partial(health.liveness, term, checks), "/readyz": partial(health.readiness, term, checks)}
    await stack.enter_async_context(serve(term.settings.health_probe_bind_address, probes))
    await stack.enter_async_context(serve(term.settings.metrics_bind_address, {"/metrics": measurements}))
