"""The work queue.

Guarantees: a key is queued at most once and held by at most one worker. A key that is added while held is handed out
again afterwards. Fresh keys go ahead of the start-up backlog, but the backlog gets at least one turn in `BACKLOG_TURN`.
Assumptions: every `take` is followed by one `finish`, and all calls come from one event loop.
Caveats: a key has one timer, which its next turn cancels. A pass that wants another must ask again.

`Schedule` decides, given the time; `WorkQueue` adds the waiting.
"""

import heapq
import itertools
import math
import random
from collections import OrderedDict, deque
from collections.abc import Hashable
from typing import Generic, TypeVar

import anyio

from reconciler.kube.backoff import Backoff
from reconciler.runtime.clock import Clock
from reconciler.runtime.metrics import QueueMetrics

Key = TypeVar("Key", bound=Hashable)

BACKLOG_TURN = 4
RETRY = Backoff(first=0.1, longest=60.0)


class Schedule(Generic[Key]):
    def __init__(self, rng: random.Random | None = None) -> None:
        self._rng = rng
        self._fresh: OrderedDict[Key, None] = OrderedDict()
        self._backlog: OrderedDict[Key, None] = OrderedDict()
        self._held: dict[Key, bool] = {}
        """Whether each was added again meanwhile."""
        self._failures: dict[Key, int] = {}
        self._timer_of: dict[Key, int] = {}
        self._timers: list[tuple[float, int, Key]] = []
        self._timer_ids = itertools.count()
        self._fresh_in_a_row = 0

    def __len__(self) -> int:
        return len(self._fresh) + len(self._backlog)

    def add(self, key: Key, *, backlog: bool = False, first: bool = False) -> None:
        """`first` puts it at the head of the backlog."""
        if key in self._held:
            self._held[key] = True
        elif not backlog:
            self._backlog.pop(key, None)
            self._fresh[key] = None
        elif key not in self._fresh:
            self._backlog[key] = None
            if first:
                self._backlog.move_to_end(key, last=False)

    def take(self, now: float) -> Key | None:
        while self.next_timer() <= now:
            _, _, due = heapq.heappop(self._timers)
            del self._timer_of[due]
            self.add(due)
        if self._backlog and (not self._fresh or self._fresh_in_a_row >= BACKLOG_TURN - 1):
            key, _ = self._backlog.popitem(last=False)
            self._fresh_in_a_row = 0
        elif self._fresh:
            key, _ = self._fresh.popitem(last=False)
            self._fresh_in_a_row += 1
        else:
            return None
        self._held[key] = False
        self._timer_of.pop(key, None)
        return key

    def finish(self, key: Key, now: float, *, failed: bool = False, after: float = math.inf) -> None:
        """Hand a key back. It returns after `after` seconds or, if it failed, after its backoff if that is sooner."""
        if failed:
            self._failures[key] = self._failures.get(key, 0) + 1
            after = min(after, RETRY.delay(self._failures[key], self._rng))
        else:
            self._failures.pop(key, None)
        if self._held.pop(key):
            self.add(key)
        elif after < math.inf:
            self._timer_of[key] = timer = next(self._timer_ids)
            heapq.heappush(self._timers, (now + after, timer, key))
            if len(self._timers) > 2 * len(self._timer_of) + 64:
                self._timers = sorted(entry for entry in self._timers if self._is_live(entry))

    def next_timer(self) -> float:
        while self._timers and not self._is_live(self._timers[0]):
            heapq.heappop(self._timers)
        return self._timers[0][0] if self._timers else math.inf

    def _is_live(self, timer: tuple[float, int, Key]) -> bool:
        return self._timer_of.get(timer[2]) == timer[1]


class WorkQueue(Generic[Key]):
    def __init__(self, metrics: QueueMetrics, clock: Clock | None = None) -> None:
        self._clock = clock or Clock()
        self.held_since: dict[Key, float] = {}
        self._added_at: dict[Key, float] = {}
        self._schedule = Schedule[Key]()
        self._idle: deque[anyio.Event] = deque()
        self._closed = False
        self._metrics = metrics
        metrics.depth.set_function(self.__len__)
        metrics.unfinished.set_function(lambda: sum(self._ages()))
        metrics.longest.set_function(lambda: max(self._ages(), default=0))

    def __len__(self) -> int:
        return len(self._schedule)

    def add(self, key: Key, *, backlog: bool = False, first: bool = False) -> None:
        if key not in self._added_at:
            self._added_at[key] = anyio.current_time()
            self._metrics.adds.inc()
        self._schedule.add(key, backlog=backlog, first=first)
        if self._schedule:
            self._rouse()

    async def take(self) -> Key | None:
        """Wait for a key. None means that the queue is closed."""
        while not self._closed:
            now = anyio.current_time()
            key = self._schedule.take(self._clock.monotonic())
            if key is not None:
                self.held_since[key] = now
                self._metrics.waited.observe(now - self._added_at.pop(key, now))
                # Another worker must take the next key, or take over the watch on the timers.
                if self._schedule or self._schedule.next_timer() < math.inf:
                    self._rouse()
                return key
            roused = anyio.Event()
            self._idle.append(roused)
            try:
                with self._clock.timeout(self._schedule.next_timer() - self._clock.monotonic()):
                    await roused.wait()
            finally:
                if not roused.is_set():
                    self._idle.remove(roused)
        return None

    def finish(self, key: Key, *, failed: bool = False, after: float = math.inf) -> None:
        """The caller goes on to `take`, which is what serves the key or its timer."""
        now = anyio.current_time()
        self._metrics.worked.observe(now - self.held_since.pop(key))
        if failed or after < math.inf:
            self._metrics.retries.inc()
        self._schedule.finish(key, self._clock.monotonic(), failed=failed, after=after)

    def close(self) -> None:
        self._closed = True
        while self._idle:
            self._rouse()

    def _ages(self) -> list[float]:
        return [anyio.current_time() - since for since in self.held_since.values()]

    def _rouse(self) -> None:
        if self._idle:
            self._idle.pop().set()
