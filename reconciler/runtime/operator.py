"""The life of an operator process: check the settings, connect, serve the endpoints, and run one term after another."""

import hashlib
import re
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack
from functools import cache, partial
from typing import Any

import anyio
import structlog
from anyio.abc import TaskStatus
from prometheus_client import generate_latest

from reconciler.kube.client import Client
from reconciler.kube.connection import Connection
from reconciler.kube.errors import ConfigurationError, RevisionsWentBackwards
from reconciler.kube.kinds import ObjectKey, check_namespace
from reconciler.kube.selectors import Selector
from reconciler.runtime import health
from reconciler.runtime.controller import PlainController
from reconciler.runtime.endpoints import serve
from reconciler.runtime.leader import Election, LeadershipLost
from reconciler.runtime.metrics import Metrics
from reconciler.runtime.settings import Settings
from reconciler.runtime.term import Term

log = structlog.get_logger()


class BaseOperator:
    def __init__(self, name: str, *controllers: PlainController[Any]) -> None:
        if not re.fullmatch(r"[a-z]([a-z0-9-]{0,48}[a-z0-9])?", name):
            raise ValueError(f"operator name {name!r}: use up to 50 lower-case letters, digits and dashes")
        kinds = [controller.owner.definition.kind.name.unversioned for controller in controllers]
        if len(set(kinds)) < len(kinds):
            raise ValueError(f"operator {name} has two controllers for one kind, which would prune each other's work")
        self.name = name
        self.controllers = controllers

    async def run(
        self,
        settings: Settings | None = None,
        *,
        stop: anyio.Event | None = None,
        task_status: TaskStatus[None] = anyio.TASK_STATUS_IGNORED,
    ) -> None:
        """Reconcile until cancelled, or until `stop` is set and the passes under way have ended.

        With `task_group.start(operator.run)`, the call returns once the owners have been listed.
        """
        try:
            await self._run(settings or Settings(), stop or anyio.Event(), task_status)
        except ExceptionGroup as group:
            error: Exception = group
            while isinstance(error, ExceptionGroup) and len(error.exceptions) == 1:
                error = error.exceptions[0]
            raise error from error.__cause__

    async def _run(self, settings: Settings, stop: anyio.Event, task_status: TaskStatus[None]) -> None:
        controllers, metrics = self._checked_controllers(settings), Metrics()
        async with AsyncExitStack() as stack:
            client = await stack.enter_async_context(
                Client.connect(settings.kubeconfig, settings.context, field_manager=self.name)
            )
            _count_requests(client, metrics)
            election = None
            if settings.leader_elect:
                # The election has a client of its own, since it alone may write without leading.
                election = Election(Client(client.connection, self.name), self._lease(settings, client.connection))
                client.before_write = election.check
                stack.push_async_callback(election.release)
                leading = metrics.gauge("leader_election_master_status", "1 while holding the Lease.", ["name"])
                leading.labels(election.lease.name).set_function(election.is_held)
            term = Term(controllers, settings, client, metrics, election)
            await _serve_endpoints(stack, term, metrics)
            first = True
            while not stop.is_set():
                try:
                    await term.run(stop, task_status.started if first else lambda: None, patient=not first)
                except* LeadershipLost:
                    log.warning("lost the Lease; starting afresh as a standby")
                except* RevisionsWentBackwards:
                    log.warning("the server is behind the caches, as after a restore of etcd; starting afresh")
                first = False

    def _checked_controllers(self, settings: Settings) -> list[PlainController[Any]]:
        controllers = self._select(settings.controllers)
        try:
            for namespace in filter(None, (settings.namespace, settings.leader_election_namespace)):
                check_namespace(namespace)
            Selector.parse(settings.selector)
        except ValueError as error:
            raise ConfigurationError(str(error)) from None
        for controller in controllers:
            try:
                controller._check()
            except ValueError as error:
                raise ConfigurationError(f"controller {controller.name}: {error}") from None
        # A cluster-scoped owner is in no namespace's share. If it were in each, the shares would fight over it.
        served = [each for each in controllers if each.owner.definition.kind.namespaced or not settings.namespace]
        if not served:
            raise ConfigurationError("--namespace leaves nothing to serve, since every owner is cluster-scoped")
        return served

    def _select(self, names: Sequence[str]) -> list[PlainController[Any]]:
        """A controller named `a.b` belongs to `a`, and runs with it."""
        known = [controller.name.partition(".")[0] for controller in self.controllers]
        if unknown := [name for name in names if name not in known]:
            raise ConfigurationError(
                f"there is no controller {unknown[0]!r}; choose from {', '.join(sorted({*known}))}"
            )
        return [each for each, name in zip(self.controllers, known, strict=True) if not names or name in names]

    def _lease(self, settings: Settings, connection: Connection) -> ObjectKey:
        """Processes contend for one Lease exactly when they were given the same share of the work."""
        selector = Selector.parse(settings.selector).canonical
        chosen = self._select(settings.controllers)
        names = ",".join(sorted(each.name for each in chosen)) if len(chosen) < len(self.controllers) else ""
        share = (settings.namespace, selector, names)
        suffix = "-" + hashlib.sha256("\n".join(share).encode()).hexdigest()[:10] if any(share) else ""
        # Two people's contexts may name different namespaces, and their processes must still meet at one Lease.
        home = connection.namespace if connection.in_cluster else "default"
        return ObjectKey(settings.leader_election_namespace or settings.namespace or home, self.name + suffix)


def _count_requests(client: Client, metrics: Metrics) -> None:
    requests = metrics.counter("rest_client_requests", "Answers from the API server.", ["code", "method", "host"])
    host = client.connection.server.partition("://")[2].rpartition("@")[2]
    counter = cache(lambda method, code: requests.labels(code, method, host))
    client.connection.on_response = lambda method, code: counter(method, code).inc()


async def _serve_endpoints(stack: AsyncExitStack, term: Term, metrics: Metrics) -> None:
    def probe(find_problems: Callable[[Term], list[str]]) -> tuple[int, str]:
        problems = find_problems(term)
        return (503, "\n".join(problems)) if problems else (200, "ok")

    dead = metrics.gauge("reconciler_dead_watches", "Watches whose failure makes this process not ready.")
    dead.set_function(lambda: len(health.dead_watches(term)))
    tasks = metrics.gauge("reconciler_tasks", "Tasks on the event loop.")
    tasks.set_function(lambda: len(anyio.get_running_tasks()))
    probes = {"/healthz": partial(probe, health.stuck_workers), "/readyz": partial(probe, health.not_ready)}
    await stack.enter_async_context(serve(term.settings.health_probe_bind_address, probes))
    pages = {"/metrics": lambda: (200, generate_latest(metrics.registry).decode())}
    await stack.enter_async_context(serve(term.settings.metrics_bind_address, pages))
