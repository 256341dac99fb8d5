"""The one way into an author's code.

Guarantees: whatever that code raises, `SystemExit` and a stray `CancelledError` included, comes out as an `Exception`.
Any Secret that it reads, by any means of ours, is masked in its errors, Events and logs. A plain function runs in a
thread, so one that blocks stalls no owner but its own.
Assumptions: the engine is cancelled through anyio's scopes.
Caveats: a thread cannot be cancelled, though what it runs on the event loop is. It is waited for before the same
function is called for that owner again.
An async function, and an adapter's `plan`, run on the event loop, and must not block.
"""

import asyncio
import inspect
import math
import threading
import traceback
from collections.abc import Callable, Coroutine, Sequence
from contextvars import ContextVar
from typing import Any
from weakref import WeakValueDictionary

import anyio.to_thread
import structlog
from pydantic import ValidationError

from reconciler.api.errors import ReconcileError, describe_invalid
from reconciler.kube.errors import KubeError
from reconciler.kube.redaction import ACTIVE, Redactor

RENDERS, WRITES = "renders", "writes"

# Held by the thread that runs a function, by the owner's UID and the function's group. It can outlive a whole term.
_running = WeakValueDictionary[tuple[str, str], "threading.Lock"]()
_POLL_SECONDS = 0.05

log = structlog.get_logger()


class Escaped(Exception):
    """Stands for an exception that would have ended the process, or a worker. That one is its cause."""


class Boundary:
    """A `with` block around a call of an author's or an adapter's code."""

    __slots__ = ("_redactor", "_token")

    def __init__(self, redactor: Redactor) -> None:
        self._redactor = redactor

    def __enter__(self) -> None:
        self._token = ACTIVE.set(self._redactor)

    def __exit__(self, _: object, error: BaseException | None, trace: object) -> None:
        ACTIVE.reset(self._token)
        if error is None or isinstance(error, Exception):
            return
        if isinstance(error, asyncio.CancelledError):
            if anyio.current_effective_deadline() == -math.inf:
                return
            if (task := asyncio.current_task()) and task.cancelling():
                task.uncancel()
        raise Escaped from error


class _ThreadTasks:
    """The tasks that one call's threads start with `anyio.from_thread.run`. They are cancelled if the call is.

    anyio cancels only those that are waiting at that moment. A later one would wait for ever, and so block its owner.
    """

    def __init__(self) -> None:
        self._tasks, self._is_cancelled = set[asyncio.Task[Any]](), False

    def __enter__(self) -> None:
        self._token = _THREAD_TASKS.set(self)

    def __exit__(self, _: object, error: BaseException | None, trace: object) -> None:
        _THREAD_TASKS.reset(self._token)
        self._is_cancelled = isinstance(error, asyncio.CancelledError)
        for task in self._tasks if self._is_cancelled else ():
            task.cancel()

    def add(self, task: asyncio.Task[Any]) -> None:
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        if self._is_cancelled:
            task.cancel()


_THREAD_TASKS = ContextVar[_ThreadTasks | None]("thread_tasks", default=None)


class _ChildTasks:
    """A task factory. asyncio raises a task's `SystemExit` out of the event loop, past whoever awaits that task."""

    def __init__(self, earlier: Callable[..., Any] | None) -> None:
        self._earlier = earlier

    def __call__(self, loop: asyncio.AbstractEventLoop, coroutine: Any, **options: Any) -> Any:
        is_authors = ACTIVE.get() is not None
        run = self._contained(coroutine) if is_authors else coroutine
        task = self._earlier(loop, run, **options) if self._earlier else asyncio.Task(run, loop=loop, **options)
        if is_authors:
            # A task that is cancelled before it starts never reaches the inner coroutine.
            task.add_done_callback(lambda _: coroutine.close())
            # A thread's task is made in a callback. One that a task starts, such as a shared watch, may have to go on.
            if (thread_tasks := _THREAD_TASKS.get()) and asyncio.current_task(loop) is None:
                thread_tasks.add(task)
        return task

    @staticmethod
    async def _contained(coroutine: Coroutine[Any, Any, Any]) -> Any:
        try:
            return await coroutine
        except (SystemExit, KeyboardInterrupt) as error:
            raise Escaped from error


def contain_child_tasks() -> None:
    """Extend the boundary to the tasks that are started inside it. The running loop's other tasks are not affected."""
    loop = asyncio.get_running_loop()
    if not isinstance(earlier := loop.get_task_factory(), _ChildTasks):
        loop.set_task_factory(_ChildTasks(earlier))


class Function:
    """An author's function: plain or async, and with or without a parameter for the context.

    For one owner, only one thread at a time runs functions of the same `group`.
    """

    def __init__(self, function: Callable[..., Any], group: str = RENDERS) -> None:
        self.function, self.name, self._group = function, getattr(function, "__name__", "function"), group
        self._is_async = inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function)
        # A default marks a captured value, as in `lambda site, name=name: ...`, rather than a place for the context.
        positional, required = _count_parameters(function)
        if not positional or required > 2:
            raise TypeError(f"{self.name} must take the owner, and may take a context as its second argument")
        self.takes_context = required == 2

    async def __call__(
        self, owner: Any, context: object, redactor: Redactor, uid: str = "", late: list[Any] | None = None
    ) -> Any:
        """What it returns, with a generator run to its end.

        A thread also adds that to `late`, where it can be found if the call has been cancelled meanwhile.
        """
        arguments = (owner, context) if self.takes_context else (owner,)
        await self.idle(uid)
        with Boundary(redactor), _ThreadTasks():
            if self._is_async:
                result = self.function(*arguments)
            else:
                lock = _running.setdefault((uid, self._group), threading.Lock()) if uid else threading.Lock()
                # A limiter of its own, since functions that hang must not use up the threads of the others.
                result = await anyio.to_thread.run_sync(
                    self._in_thread, arguments, lock, late, abandon_on_cancel=True, limiter=anyio.CapacityLimiter(1)
                )
            if inspect.isasyncgen(result):
                return [each async for each in result]
            return await result if inspect.isawaitable(result) else result

    async def idle(self, uid: str) -> None:
        """Wait until no thread runs a function of this group for this owner."""
        while (lock := _running.get((uid, self._group))) and lock.locked():
            await anyio.sleep(_POLL_SECONDS)

    def _in_thread(self, arguments: Sequence[object], lock: threading.Lock, late: list[Any] | None) -> Any:
        with lock:
            try:
                result = self.function(*arguments)
                result = list(result) if inspect.isgenerator(result) else result
            except (SystemExit, KeyboardInterrupt, GeneratorExit, asyncio.CancelledError) as error:
                # On their way out of a thread, these would end the event loop or cancel the wrong task.
                raise Escaped from error
            if late is not None:
                late.append(result)
            return result


def _count_parameters(function: Callable[..., Any]) -> tuple[int, int]:
    """The positional ones, and those of them with no default."""
    # A `components` function makes new ones in every reconcile, and `signature` is slow. Only attributes override it.
    if inspect.isfunction(function) and not vars(function):
        return function.__code__.co_argcount, function.__code__.co_argcount - len(function.__defaults__ or ())
    parameters = inspect.signature(function).parameters.values()
    positional = [each for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]
    return len(positional), sum(each.default is each.empty for each in positional)


def is_expected(error: Exception) -> bool:
    """Whether its message says it all, so that a traceback would add nothing."""
    return isinstance(error, ReconcileError | KubeError | ValidationError)


def describe(error: Exception, redactor: Redactor) -> str:
    """One line for status, free of secret values."""
    cause = error.__cause__ or error if isinstance(error, Escaped) else error
    try:
        text = describe_invalid(error) if isinstance(error, ValidationError) else str(cause)
    except Exception:
        text = "its message cannot be read"
    return redactor.mask(text if is_expected(error) else f"{type(cause).__name__}: {text}".removesuffix(": "))


def log_traceback(error: Exception, redactor: Redactor) -> None:
    log.error("unexpected error", exception=redactor.mask("".join(traceback.format_exception(error))))
