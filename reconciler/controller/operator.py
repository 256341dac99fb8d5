"""An operator without its command line: a name, some controllers, and running them."""

import inspect
import re
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

import anyio
from anyio.abc import TaskStatus

from reconciler.api.settings import Settings
from reconciler.controller.controller import Controller, registered
from reconciler.controller.reconciler import Reconciler
from reconciler.kube.kinds import Object
from reconciler.runtime.process.main import run_process
from reconciler.runtime.process.term import Lifespan
from reconciler.webhooks.hooks import Hooks
from reconciler.webhooks.service import serve_webhooks

_Manifests = Callable[[str], Iterable[Object]]


class BaseOperator:
    def __init__(self, name: str, *controllers: Controller[Any]) -> None:
        if not re.fullmatch(r"[a-z]([a-z0-9-]{0,48}[a-z0-9])?", name):
            raise ValueError(f"operator name {name!r}: use up to 50 lower-case letters, digits and dashes")
        kinds = [controller.owner.definition.kind.name.unversioned for controller in controllers]
        if len(set(kinds)) < len(kinds):
            raise ValueError(f"operator {name} has two controllers for one kind, which would prune each other's work")
        self.name = name
        self.controllers = controllers
        self._lifespans: list[Lifespan] = []
        self._manifests: list[_Manifests] = []

    def install_manifests(self, function: _Manifests) -> _Manifests:
        """Decorate a function that gets the operator's namespace, and returns further objects to install with it.

        `install` applies them before the roles and the Deployment, `install render` prints them, and `uninstall`
        removes them. Use it for admission policies, a NetworkPolicy or a ServiceMonitor.
        """
        self._manifests.append(function)
        return function

    def lifespan(self, function: Callable[[], AsyncIterator[object]]) -> Callable[[], AsyncIterator[object]]:
        """Decorate an async generator that yields once. It runs around each time in which this process leads.

        No pass, task, timer or daemon runs before its `yield` or after it. An exception ends the process.
        """
        if not inspect.isasyncgenfunction(function):
            raise TypeError(f"the lifespan {function.__name__} must be an `async def` with one `yield`")
        self._lifespans.append(asynccontextmanager(function))
        return function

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
        reconcilers = [Reconciler(controller) for controller in self.controllers]
        try:
            await run_process(
                self.name,
                reconcilers,
                settings or Settings(),
                stop or anyio.Event(),
                task_status.started,
                self._lifespans,
                partial(serve_webhooks, hooks_of(self)),
            )
        except ExceptionGroup as group:
            error: Exception = group
            while isinstance(error, ExceptionGroup) and len(error.exceptions) == 1:
                error = error.exceptions[0]
            raise error from error.__cause__


def hooks_of(operator: BaseOperator) -> list[Hooks]:
    """Of the controllers that have any."""
    return [hooks for each in operator.controllers if (hooks := registered(each).hooks)]


def manifests_of(operator: BaseOperator, namespace: str) -> list[Object]:
    return [manifest for function in operator._manifests for manifest in function(namespace)]
