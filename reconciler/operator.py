"""An operator: some controllers, running them, and its command line."""

import inspect
import re
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

import anyio
from anyio.abc import TaskStatus

from reconciler.api.durations import parse_duration
from reconciler.api.settings import Settings
from reconciler.controller import Controller, hooks_of, program_of
from reconciler.kube.kinds import Object
from reconciler.process.health import PROBE_SECONDS, Check, Probe
from reconciler.process.main import run_process
from reconciler.process.term import Lifespan
from reconciler.runtime.clock import Clock
from reconciler.webhooks.hooks import Hooks
from reconciler.webhooks.service import serve_webhooks

if TYPE_CHECKING:
    import typer

_Function = TypeVar("_Function", bound=Callable[..., Any])
_Check = TypeVar("_Check", bound=Callable[[], Awaitable[bool | None] | bool | None])
_Manifests = Callable[[str], Iterable[Object]]


class Operator:
    """A program that runs one or more controllers. Call `main()` to give it its commands.

    `name` is the operator's field manager, and names its Lease. If you change it, existing owners must be handed over
    to the new name.
    """

    def __init__(self, name: str, *controllers: Controller[Any]) -> None:
        if not re.fullmatch(r"[a-z]([a-z0-9-]{0,48}[a-z0-9])?", name):
            raise ValueError(f"operator name {name!r}: use up to 50 lower-case letters, digits and dashes")
        kinds = [controller.owner.definition.kind.name.unversioned for controller in controllers]
        if len(set(kinds)) < len(kinds):
            raise ValueError(f"operator {name} has two controllers for one kind, which would prune each other's work")
        self.name = name
        """The operator's name: up to 50 lower-case letters, digits and dashes."""
        self.controllers = controllers
        """The operator's controllers. No two may reconcile the same kind."""
        self._lifespans: list[Lifespan] = []
        self._checks: list[Check] = []
        self._manifests: list[_Manifests] = []
        self._run_options: list[Callable[..., None]] = []
        self._install_options: list[Callable[..., Any]] = []

    def install_manifests(self, function: _Manifests) -> _Manifests:
        """Decorate a function that gets the operator's namespace, and returns further objects to install with it.

        `install` applies them before the roles and the Deployment, `install render` prints them, and `uninstall`
        removes them. Use it for admission policies, a NetworkPolicy or a ServiceMonitor.
        """
        self._manifests.append(function)
        return function

    def lifespan(self, function: Callable[[], AsyncIterator[object]]) -> Callable[[], AsyncIterator[object]]:
        """Decorate an async generator that yields once, to set up and close what your functions share.

        The code before the `yield` runs each time this process becomes the leader, and the code after it when the
        process stops leading. Reconciles, tasks, timers and daemons run only in between. An exception ends the process.
        """
        if not inspect.isasyncgenfunction(function):
            raise TypeError(f"the lifespan {function.__name__} must be an `async def` with one `yield`")
        self._lifespans.append(asynccontextmanager(function))
        return function

    def health_check(self, probe: Probe, *, name: str = "", timeout: str | float = 2) -> Callable[[_Check], _Check]:
        """Decorate a function with no parameters, which fails the probe by raising or by returning False.

        Every replica calls it for each request to /readyz and, for `"liveness"`, to /healthz. It has `timeout`
        seconds, or a duration such as `"500ms"`.
        """
        if probe not in ("liveness", "readiness"):
            raise TypeError('write @operator.health_check("readiness"), or "liveness" for what a restart fixes')
        seconds = parse_duration(timeout) if isinstance(timeout, str) else timeout
        if not isinstance(seconds, int | float) or not 0 < seconds < PROBE_SECONDS:
            raise ValueError(f"a health check's timeout must be above 0 and below the kubelet's {PROBE_SECONDS}s")

        def register(function: _Check) -> _Check:
            called = name or getattr(function, "__name__", "check")
            try:
                inspect.signature(function).bind()
            except TypeError:
                raise TypeError(f"the health check {called} is for the whole process, and gets no arguments") from None
            if any(each.name == called for each in self._checks):
                raise ValueError(f"two health checks are named {called}; give one a name=")
            self._checks.append(Check(called, probe, function, seconds))
            return function

        return register

    async def run(
        self,
        settings: Settings | None = None,
        *,
        stop: anyio.Event | None = None,
        clock: Clock | None = None,
        task_status: TaskStatus[None] = anyio.TASK_STATUS_IGNORED,
    ) -> None:
        """Reconcile until cancelled, or until `stop` is set and the reconciles under way have ended.

        With `task_group.start(operator.run)`, the call returns once the owners have been listed.
        """
        programs = [program_of(controller).check() for controller in self.controllers]
        try:
            await run_process(
                self.name,
                programs,
                settings or Settings(),
                clock or Clock(),
                stop or anyio.Event(),
                task_status.started,
                self._lifespans,
                partial(serve_webhooks, served_hooks(self)),
                self._checks,
            )
        except ExceptionGroup as group:
            error: Exception = group
            while isinstance(error, ExceptionGroup) and len(error.exceptions) == 1:
                error = error.exceptions[0]
            raise error from error.__cause__

    def run_options(self, function: _Function) -> _Function:
        """Decorate a function whose typer parameters become flags of `run`. It is called before the operator starts."""
        self._run_options.append(function)
        return function

    def install_options(self, function: _Function) -> _Function:
        """Decorate a function whose typer parameters become flags of `install` and `install render`.

        It returns the `InstallOptions` that they stand for.
        """
        self._install_options.append(function)
        return function

    @cached_property
    def cli(self) -> "typer.Typer":
        """The typer application, for adding commands of your own."""
        from reconciler.cli.app import build_app

        return build_app(self, self._run_options, self._install_options)

    def main(self) -> NoReturn:
        """Run the command that the process's arguments name, and exit."""
        from reconciler.cli.app import run_app

        run_app(self.cli)


def served_hooks(operator: Operator) -> list[Hooks]:
    """Of the controllers that have any."""
    return [hooks for each in operator.controllers if (hooks := hooks_of(each))]


def own_code(operator: Operator) -> tuple[Path, ...]:
    """The top-level packages and single modules that its models and functions come from."""
    parts: list[object] = []
    for program in map(program_of, operator.controllers):
        functions = [*program.functions.values(), *(each.function for each in program.timers)]
        functions += (getattr(each, "effect", each.render) for each in program.components)
        parts += (program.model, *(each.function for each in functions), *map(type, program.adapters.values()))
    places: set[str] = set()
    for module in filter(None, (sys.modules.get(getattr(each, "__module__", "")) for each in parts)):
        top = sys.modules.get((module.__package__ or "").partition(".")[0], module)
        if top.__name__ not in ("reconciler", "adapters"):
            places.update(getattr(top, "__path__", None) or filter(None, [getattr(top, "__file__", None)]))
    return tuple(sorted(Path(each).absolute() for each in places))


def manifests_of(operator: Operator, namespace: str) -> list[Object]:
    return [manifest for function in operator._manifests for manifest in function(namespace)]
