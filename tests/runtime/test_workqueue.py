import asyncio
import math
import random
import selectors
from collections import Counter, defaultdict

import anyio
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from reconciler.process.workqueue import BACKLOG_TURN, RETRY, Schedule, WorkQueue
from reconciler.runtime.metrics import Metrics, QueueMetrics

KEYS = st.integers(0, 7)


def backoff_range(failures):
    ceiling = min(RETRY.first * 2 ** (failures - 1), RETRY.longest)
    return 0.75 * ceiling, ceiling


class ScheduleMachine(RuleBasedStateMachine):
    """Follows what is owed to each key. A jittered timer is known only as the range in which it must fire."""

    def __init__(self):
        super().__init__()
        self.schedule, self.now = Schedule(random.Random(0)), 0.0
        self.fresh, self.backlog, self.held, self.dirty = set(), set(), set(), set()
        self.timers, self.failures = {}, Counter()
        self.passed_over = 0

    @rule(key=KEYS, backlog=st.booleans())
    def add(self, key, backlog):
        self.schedule.add(key, backlog=backlog)
        if key in self.held:
            self.dirty.add(key)
        elif not backlog:
            self.make_fresh(key)
        elif key not in self.fresh:
            self.backlog.add(key)

    def make_fresh(self, key):
        self.backlog.discard(key)
        self.fresh.add(key)

    @rule(seconds=st.sampled_from([0.01, 0.1, 1, 100]))
    def wait(self, seconds):
        self.now += seconds

    @rule()
    def take(self):
        while doubtful := [last for first, last in self.timers.values() if first <= self.now < last]:
            self.now = max(doubtful)
        for due in [key for key, (_, last) in self.timers.items() if last <= self.now]:
            del self.timers[due]
            self.make_fresh(due)
        key = self.schedule.take(self.now)
        if not self.fresh and not self.backlog:
            assert key is None
            return
        assert key in self.fresh | self.backlog
        assert key not in self.held
        self.passed_over = self.passed_over + 1 if self.backlog and key in self.fresh else 0
        assert self.passed_over < BACKLOG_TURN
        self.fresh.discard(key)
        self.backlog.discard(key)
        self.timers.pop(key, None)
        self.held.add(key)

    @precondition(lambda self: self.held)
    @rule(data=st.data(), failed=st.booleans(), after=st.sampled_from([math.inf, 0, 0.05, 30]))
    def finish(self, data, failed, after):
        key = data.draw(st.sampled_from(sorted(self.held)))
        self.schedule.finish(key, self.now, failed=failed, after=after)
        self.held.remove(key)
        self.failures[key] = self.failures[key] + 1 if failed else 0
        delays = [min(after, each) for each in backoff_range(self.failures[key])] if failed else [after, after]
        if key in self.dirty:
            self.dirty.remove(key)
            self.make_fresh(key)
        elif delays[0] < math.inf:
            self.timers[key] = [self.now + each for each in delays]

    @invariant()
    def each_key_is_queued_once(self):
        assert len(self.schedule) == len(self.fresh) + len(self.backlog)

    @invariant()
    def the_next_timer_is_the_earliest(self):
        first, last = (min((timer[end] for timer in self.timers.values()), default=math.inf) for end in (0, 1))
        assert first <= self.schedule.next_timer() <= last


TestTheScheduleLosesNothingAndHandsOutNothingTwice = ScheduleMachine.TestCase


def fail(schedule, key, *, failed=True):
    schedule.add(key)
    assert schedule.take(0) == key
    schedule.finish(key, 0, failed=failed)
    return schedule.next_timer()


@given(st.integers())
def test_backoff_doubles_up_to_its_limit_and_a_success_resets_it(seed):
    schedule = Schedule(random.Random(seed))
    for failures in range(1, 15):
        shortest, longest = backoff_range(failures)
        assert shortest <= fail(schedule, "a") <= longest
    assert fail(schedule, "a", failed=False) == math.inf
    assert fail(schedule, "a") <= RETRY.first


def test_a_key_that_always_fails_neither_overflows_its_backoff_nor_lengthens_anothers():
    schedule = Schedule(random.Random(0))
    assert max(fail(schedule, "a") for _ in range(2000)) <= RETRY.longest
    assert fail(schedule, "b") <= RETRY.first


def test_keys_that_fail_together_come_back_apart():
    rng = random.Random(0)
    assert len({fail(Schedule(rng), key) for key in range(50)}) == 50


def test_fresh_keys_go_first_and_the_backlog_still_finishes_under_constant_edits():
    schedule, turns = Schedule(), []
    for key in range(100):
        schedule.add(key, backlog=True)
    for _ in range(100 * BACKLOG_TURN):
        schedule.add("edited")
        turns.append(schedule.take(0))
        schedule.finish(turns[-1], 0)
    assert turns == [turn for key in range(100) for turn in [*["edited"] * (BACKLOG_TURN - 1), key]]


class JumpingSelector(selectors.DefaultSelector):
    now = 0.0

    def select(self, timeout=None):
        assert timeout is not None, "every task waits, and nothing will wake one"
        self.now += timeout
        return []


class VirtualLoop(asyncio.SelectorEventLoop):
    def __init__(self):
        self.clock = JumpingSelector()
        super().__init__(self.clock)

    def time(self):
        return self.clock.now


@given(
    workers=st.integers(1, 4),
    adds=st.lists(st.tuples(st.sampled_from([0, 1, 3]), KEYS, st.booleans()), max_size=30),
    passes=st.lists(st.tuples(st.sampled_from([0, 1, 7]), st.sampled_from([math.inf, 0, 2, 9])), max_size=40),
)
def test_no_worker_sleeps_while_a_key_is_due(workers, adds, passes):
    script, held, due = iter(passes), set(), defaultdict(lambda: math.inf)

    async def work(queue):
        while (key := await queue.take()) is not None:
            assert key not in held
            assert due.pop(key) <= anyio.current_time()
            held.add(key)
            seconds, after = next(script, (0, math.inf))
            await anyio.sleep(seconds)
            held.remove(key)
            due[key] = min(due[key], anyio.current_time() + after)
            queue.finish(key, after=after)
            await anyio.lowlevel.checkpoint()

    def overdue():
        return {key for key, time in due.items() if time <= anyio.current_time()} - held

    async def feed(queue):
        for pause, key, backlog in adds:
            await anyio.sleep(pause)
            due[key] = min(due[key], anyio.current_time())
            queue.add(key, backlog=backlog)
        due.pop("feeding")

    async def main():
        queue, due["feeding"] = WorkQueue(QueueMetrics(Metrics(), "test")), 1e6
        async with anyio.create_task_group() as tasks:
            for function in [*[work] * workers, feed]:
                tasks.start_soon(function, queue)
            # Everything happens on whole seconds, so at the halves the queue is at rest.
            await anyio.sleep(0.5)
            while held or min(due.values(), default=math.inf) < math.inf:
                assert len(held) == workers or not overdue()
                await anyio.sleep(1)
            queue.close()

    with asyncio.Runner(loop_factory=VirtualLoop) as runner:
        runner.run(main())


def test_a_failed_key_comes_back_by_itself_and_a_closed_queue_hands_out_nothing():
    async def main():
        queue = WorkQueue(QueueMetrics(Metrics(), "test"))
        queue.add("a")
        queue.finish(await queue.take(), failed=True)
        assert await queue.take() == "a"
        assert anyio.current_time() == pytest.approx(RETRY.first, rel=0.25)
        queue.add("b")
        queue.close()
        assert await queue.take() is None

    with asyncio.Runner(loop_factory=VirtualLoop) as runner:
        runner.run(main())


def test_a_key_put_first_leads_the_backlog_but_not_the_fresh_keys():
    schedule = Schedule()
    schedule.add("old", backlog=True)
    schedule.add("edited while down", backlog=True, first=True)
    schedule.add("fresh")
    assert [schedule.take(0) for _ in range(3)] == ["fresh", "edited while down", "old"]
