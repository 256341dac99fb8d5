"""A user's function, plain or async, with or without a context argument."""

import inspect
import threading
from collections.abc import Callable
from typing import Any
from weakref import WeakValueDictionary

import anyio.to_thread

from reconciler.api.resource import OwnerModel

# Held by the thread that runs a function, by the owner's UID and the function's lane. A thread cannot be
# cancelled, so it can outlive its pass, and even its term.
_running = WeakValueDictionary[tuple[str, str], "threading.Lock"]()
_POLL_SECONDS = 0.05
RENDERING, WRITING = "rendering", "writing"


class Callback:
    """A plain function runs in a worker thread, so one that blocks stalls no owner but its own.

    One that outlives its pass is waited for by the next. Functions in different lanes do not wait for each other.
    """

    def __init__(self, function: Callable[..., Any], lane: str = RENDERING) -> None:
        self._function = function
        self._lane = lane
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

    async def __call__(self, owner: OwnerModel, context: object) -> Any:
        arguments = (owner, context) if self.takes_context else (owner,)
        await self.idle(owner.metadata.uid)
        if self._is_async:
            return await self._function(*arguments)
        lock = _running.setdefault((owner.metadata.uid, self._lane), threading.Lock())
        # Tasks and daemons may run for days, and must not use up the threads that passes need.
        own = None if self._lane in (RENDERING, WRITING) else anyio.CapacityLimiter(1)
        result = await anyio.to_thread.run_sync(self._call_plain, arguments, lock, abandon_on_cancel=True, limiter=own)
        return await result if inspect.isawaitable(result) else result

    async def idle(self, uid: str) -> None:
        """Wait until no thread runs a function of this lane for this owner."""
        while (lock := _running.get((uid, self._lane))) and lock.locked():
            await anyio.sleep(_POLL_SECONDS)

    def _call_plain(self, arguments: tuple[object, ...], lock: threading.Lock) -> Any:
        with lock:
            result = self._function(*arguments)
            return list(result) if inspect.isgenerator(result) else result
