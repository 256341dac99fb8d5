"""The work queue, which also decides how many reconciles run at once.

Guarantees: a key is queued at most once and held at most once. A key that is added while held is handed out again
afterwards. Fresh keys go ahead of the start-up backlog, which still gets one reconcile in `BACKLOG_ONE_IN`. The share
with the fewest keys held goes next, and none holds more than `workers`. A key that has waited for `SLOW_SECONDS`, as on
a webhook, frees its worker for the other shares.
Assumptions: one task calls `take`, and every key that it gets is passed to `finish` on the same event loop.
Caveats: a key has one timer, which is cancelled when the key is next taken.

`Schedule` decides, given the time; `WorkQueue` adds the waiting.
"""

import heapq
import itertools
import math
import random
import time
from collections import Counter, OrderedDict
from collections.abc import Hashable

import anyio

from reconciler.kube.backoff import Backoff
from reconciler.kube.kinds import ObjectKey
from reconciler.runtime.clock import Clock
from reconciler.runtime.metrics import QueueMetrics

FRESH, BEHIND, BACKLOG = range(3)
"""Priorities. An owner is behind if it was edited while no process led."""
BACKLOG_ONE_IN = 4
SLOW_SECONDS = 0.5
RETRY = Backoff(first=0.1, longest=60.0)


def share_of(key: ObjectKey) -> Hashable:
    """The owners of one namespace are one share, and a cluster-scoped owner is its own."""
    return key.namespace or key


class Schedule:
    def __init__(self, workers: int, rng: random.Random | None = None) -> None:
        self._workers, self._rng = workers, rng
        self._priorities: dict[ObjectKey, int] = {}
        self._queues = [OrderedDict[Hashable, OrderedDict[ObjectKey, None]]() for _ in (FRESH, BEHIND, BACKLOG)]
        self._held: dict[ObjectKey, bool] = {}
        """Whether each was added again meanwhile."""
        self._held_by, self._slow_shares = Counter[Hashable](), set[Hashable]()
        self._failures: dict[ObjectKey, int] = {}
        self._due: dict[ObjectKey, float] = {}
        self._timers: list[tuple[float, ObjectKey]] = []
        self._fresh_in_a_row = 0

    def __len__(self) -> int:
        return len(self._priorities)

    def add(self, key: ObjectKey, priority: int = FRESH) -> None:
        if key in self._held:
            self._held[key] = True
        elif priority < self._priorities.get(key, math.inf):
            if key in self._priorities:
                self._remove(key)
            self._priorities[key] = priority
            self._queues[priority].setdefault(share_of(key), OrderedDict())[key] = None

    def take(self, now: float) -> ObjectKey | None:
        while self.next_timer() <= now:
            _, due = heapq.heappop(self._timers)
            del self._due[due]
            self.add(due)
        backlog_is_next = self._fresh_in_a_row >= BACKLOG_ONE_IN - 1
        for priority in (BEHIND, BACKLOG, FRESH) if backlog_is_next else (FRESH, BEHIND, BACKLOG):
            queue = self._queues[priority]
            # No share beyond the first that holds nothing could be chosen.
            if shares := [*itertools.islice(filter(self._has_room, queue), len(self._held_by) + 1)]:
                queue.move_to_end(share := min(shares, key=self._held_by.__getitem__))
                self._remove(key := next(iter(queue[share])))
                self._fresh_in_a_row = self._fresh_in_a_row + 1 if priority == FRESH else 0
                self._held[key] = False
                self._held_by[share] += 1
                self._due.pop(key, None)
                return key
        return None

    def finish(
        self, key: ObjectKey, now: float, *, failed: bool = False, after: float = math.inf, slow: bool = False
    ) -> None:
        """Hand a key back. It returns after `after` seconds or, if it failed, after its backoff if that is sooner."""
        self._held_by -= Counter([share_of(key)])
        (self._slow_shares.add if slow else self._slow_shares.discard)(share_of(key))
        failures = self._failures.pop(key, 0) + 1
        if failed:
            self._failures[key], after = failures, min(after, RETRY.delay(failures, self._rng))
        if self._held.pop(key):
            self.add(key)
        elif after < math.inf:
            self._due[key] = now + after
            heapq.heappush(self._timers, (now + after, key))
            if len(self._timers) > 2 * len(self._due) + 64:
                self._timers = sorted((due, each) for each, due in self._due.items())

    def next_timer(self) -> float:
        while self._timers and self._due.get(self._timers[0][1]) != self._timers[0][0]:
            heapq.heappop(self._timers)
        return self._timers[0][0] if self._timers else math.inf

    def _has_room(self, share: Hashable) -> bool:
        """Shares that hold a key, or were slow last time, stop short of the limit, so that they cannot use it up."""
        factor = 2 if share in self._held_by else 4 if share in self._slow_shares else 8
        return self._held_by[share] < self._workers and len(self._held) < factor * self._workers

    def _remove(self, key: ObjectKey) -> None:
        queue, share = self._queues[self._priorities.pop(key)], share_of(key)
        del queue[share][key]
        if not queue[share]:
            del queue[share]


class WorkQueue:
    def __init__(self, workers: int, metrics: QueueMetrics, clock: Clock) -> None:
        self._workers, self.metrics, self._clock = workers, metrics, clock
        self.held_since: dict[ObjectKey, float] = {}
        self._slow_at: dict[ObjectKey, float] = {}
        """In `_idle_time`."""
        self._added_at: dict[ObjectKey, float] = {}
        self._schedule = Schedule(workers)
        self._changed = anyio.Event()
        self._closed = False
        metrics.depth.set_function(self._schedule.__len__)
        metrics.unfinished.set_function(lambda: sum(self._ages()))
        metrics.longest.set_function(lambda: max(self._ages(), default=0))

    def add(self, key: ObjectKey, priority: int = FRESH) -> None:
        if key not in self._added_at:
            self._added_at[key] = anyio.current_time()
            self.metrics.adds.inc()
        self._schedule.add(key, priority)
        self._changed.set()

    async def take(self) -> ObjectKey | None:
        """Wait for a key and a worker. None means that the queue is closed."""
        while not self._closed:
            now, idle, self._changed = anyio.current_time(), _idle_time(), anyio.Event()
            if sum(idle < each for each in self._slow_at.values()) >= self._workers:
                timeout = anyio.move_on_after(SLOW_SECONDS / 10)
            elif key := self._schedule.take(self._clock.monotonic()):
                self.held_since[key], self._slow_at[key] = now, idle + SLOW_SECONDS
                self.metrics.waited.observe(now - self._added_at.pop(key, now))
                return key
            else:
                timeout = self._clock.timeout(self._schedule.next_timer() - self._clock.monotonic())
            with timeout:
                await self._changed.wait()
        return None

    def finish(self, key: ObjectKey, *, failed: bool = False, after: float = math.inf) -> None:
        self.metrics.worked.observe(anyio.current_time() - self.held_since.pop(key))
        if failed or after < math.inf:
            self.metrics.retries.inc()
        slow = self._slow_at.pop(key) <= _idle_time()
        self._schedule.finish(key, self._clock.monotonic(), failed=failed, after=after, slow=slow)
        self._changed.set()

    def close(self) -> None:
        self._closed = True
        self._changed.set()

    def _ages(self) -> list[float]:
        return [anyio.current_time() - since for since in self.held_since.values()]


def _idle_time() -> float:
    """Stands still while the event loop computes. More reconciles at once would only slow a busy process further."""
    return anyio.current_time() - time.thread_time()
