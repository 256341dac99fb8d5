"""A user's function, plain or async, with or without a context argument."""

import inspect
import threading
from collections.abc import Callable
from typing import Any
from weakref import WeakValueDictionary

import anyio.to_thread

from reconciler.api.resource import CustomResource

# Held by the thread that runs a function, by the owner's UID and whether the function writes. A thread cannot be
# cancelled, so it can outlive its pass, and even its term.
_running = WeakValueDictionary[tuple[str, bool], "threading.Lock"]()
_POLL_SECONDS = 0.05


class Callback:
    """A plain function runs in a worker thread, so one that blocks stalls no owner but its own.

    One that outlives its pass is waited for by the next. Functions that write do not wait for those that only render.
    """

    def __init__(self, function: Callable[..., Any], *, writes: bool = False) -> None:
        self._function = function
        self._writes = writes
        self._is_async = inspect.iscoroutinefunction(function)
        positional = [
            parameter
            for parameter in inspect.signature(function).parameters.values()
            if parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD)
        ]
        # A default marks a captured value, as in `lambda site, name=name: ...`, rather than a place for the context.
        required = sum(parameter.default is parameter.empty for parameter in positional)
        if not positional or required > 2:
            name = getattr(function, "__name__", function)
            raise TypeError(f"{name} must take the owner, and may take a context as its second argument")
        self.takes_context = required == 2

    async def __call__(self, owner: CustomResource, context: object) -> Any:
        arguments, key = (owner, context) if self.takes_context else (owner,), (owner.metadata.uid, self._writes)
        while (lock := _running.get(key)) and lock.locked():
            await anyio.sleep(_POLL_SECONDS)
        if self._is_async:
            return await self._function(*arguments)
        lock = _running.setdefault(key, threading.Lock())
        result = await anyio.to_thread.run_sync(self._call_plain, arguments, lock, abandon_on_cancel=True)
        return await result if inspect.isawaitable(result) else result

    def _call_plain(self, arguments: tuple[object, ...], lock: threading.Lock) -> Any:
        with lock:
            result = self._function(*arguments)
            return list(result) if inspect.isgenerator(result) else result
