"""One owner's timers and daemons. A daemon is a timer with no interval, which is not expected to return.

They never write to the owner. A timer's result waits here, and wakes the owner for a pass to write it.
"""

import math
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from time import monotonic
from typing import NamedTuple

import anyio
import structlog

from reconciler.api.errors import TerminalError, Waiting
from reconciler.api.resource import OwnerModel
from reconciler.controller.background import Background, spec_digest
from reconciler.kube.backoff import Backoff
from reconciler.runtime.callback import Callback
from reconciler.runtime.context import ReconcileContext
from reconciler.runtime.passes import Pass, PassResult
from reconciler.runtime.redaction import Redactor

_BACKOFF = Backoff(first=1.0, longest=60.0)

log = structlog.get_logger()

Call = Callable[[Callback, ReconcileContext, OwnerModel], Awaitable[PassResult]]


class Timer(NamedTuple):
    name: str
    function: Callback
    interval: float | None


@dataclass
class Timers:
    """Kept among the owner's hints."""

    owner: OwnerModel
    wake: Callable[[], None]
    spec: str = ""
    results: dict[str, PassResult] = field(default_factory=dict)
    _running: dict[Timer, anyio.CancelScope] = field(default_factory=dict)

    def keep_running(self, timers: Sequence[Timer], current: Pass, background: Background, call: Call) -> None:
        """A daemon has only the owner that it was called with, so a change to the spec starts it again."""
        changed, self.spec = self.spec != (spec := spec_digest(current.owner)), spec
        for timer in timers:
            scope = self._running.get(timer)
            if scope and changed and (timer.interval is None or scope.cancel_called):
                scope.cancel()
                scope = None
            self._running[timer] = scope or background.start(
                current.owner, partial(self._repeat, timer, call), timer.name, timer.function
            )

    def stop(self) -> None:
        while self._running:
            self._running.popitem()[1].cancel()

    async def _repeat(self, timer: Timer, call: Call, current: Pass) -> None:
        failures = 0
        while True:
            began, context = monotonic(), ReconcileContext(turn := replace(current, redactor=Redactor()))
            try:
                turn.runtime.check_leadership()
                result = await call(timer.function, context, self.owner)
            except Waiting as waiting:
                failures, delay = failures + 1, min(waiting.retry_after, timer.interval or math.inf)
            except Exception as error:
                # One that had run well for a while starts its backoff afresh.
                failures, delay = 1 if monotonic() - began > _BACKOFF.longest else failures + 1, math.inf
                log.warning("failed", function=timer.name, error=(message := turn.explain(error)))
                await turn.owner.event(
                    "DaemonFailed" if timer.interval is None else "TimerFailed", f"{timer.name}: {message}", "Warning"
                )
                if isinstance(error, TerminalError):
                    return self._running[timer].cancel()
            else:
                failures = failures + 1 if timer.interval is None else 0
                delay = result.requeue_after if result.requeue_after < math.inf else timer.interval or math.inf
                if (result := replace(result, requeue_after=math.inf)) != self.results.get(timer.name, PassResult()):
                    self.results[timer.name] = result
                    self.wake()
            finally:
                context.cancelled.set()
            turn.reader.release_unread()
            await anyio.sleep(_BACKOFF.delay(failures) if delay == math.inf else delay)
