"""An operator without its command line: a name, some controllers, and running them."""

import re
from typing import Any

import anyio
from anyio.abc import TaskStatus

from reconciler.api.settings import Settings
from reconciler.controller.controller import Controller
from reconciler.controller.reconciler import Reconciler
from reconciler.runtime.process.main import run_process


class BaseOperator:
    def __init__(self, name: str, *controllers: Controller[Any]) -> None:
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
        reconcilers = [Reconciler(controller) for controller in self.controllers]
        try:
            await run_process(
                self.name, reconcilers, settings or Settings(), stop or anyio.Event(), task_status.started
            )
        except ExceptionGroup as group:
            error: Exception = group
            while isinstance(error, ExceptionGroup) and len(error.exceptions) == 1:
                error = error.exceptions[0]
            raise error from error.__cause__
