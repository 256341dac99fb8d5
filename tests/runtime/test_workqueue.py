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

from reconciler import Clock, ObjectKey
from reconciler.process.workqueue import BACKLOG, BACKLOG_ONE_IN, BEHIND, FRESH, RETRY, Schedule, WorkQueue
from reconciler.runtime.metrics import Metrics, QueueMetrics

KEYS = st.builds(ObjectKey, st.sampled_from(["", "a", "b"]), st.sampled_from("xyz"))
A, B, EDITED = (ObjectKey("one", name) for name in ("a", "b", "edited"))


def named(name):
    return ObjectKey("one", str(name))


def new_queue(workers):
    return WorkQueue(workers, QueueMetrics(Metrics(), "test"), Clock())


def backoff_range(failures):
    ceiling = min(RETRY.first * 2 ** (failures - 1), RETRY.longest)
    return 0.75 * ceiling, ceiling


class ScheduleMachine(RuleBasedStateMachine):
    """Follows what is owed to each key. A jittered timer is known only as the range in which it must fire."""

    def __init__(self):
        super().__init__()
        self.schedule, self.now = Schedule(16, random.Random(0)), 0.0
        self.fresh, self.backlog, self.held, self.dirty = set(), set(), set(), set()
        self.timers, self.failures = {}, Counter()
        self.passed_over = 0

    @rule(key=KEYS, backlog=st.booleans())
    def add(self, key, backlog):
        self.schedule.add(key, BACKLOG if backlog else FRESH)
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
        assert self.passed_over < BACKLOG_ONE_IN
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
    schedule = Schedule(16, random.Random(seed))
    for failures in range(1, 15):
        shortest, longest = backoff_range(failures)
        assert shortest <= fail(schedule, A) <= longest
    assert fail(schedule, A, failed=False) == math.inf
    assert fail(schedule, A) <= RETRY.first


def test_a_key_that_always_fails_neither_overflows_its_backoff_nor_lengthens_anothers():
    schedule = Schedule(16, random.Random(0))
    assert max(fail(schedule, A) for _ in range(2000)) <= RETRY.longest
    assert fail(schedule, B) <= RETRY.first


def test_keys_that_fail_together_come_back_apart():
    rng = random.Random(0)
    assert len({fail(Schedule(16, rng), named(key)) for key in range(50)}) == 50


def test_fresh_keys_go_first_and_the_backlog_still_finishes_under_constant_edits():
    schedule, taken = Schedule(16), []
    for key in range(100):
        schedule.add(named(key), BACKLOG)
    for _ in range(100 * BACKLOG_ONE_IN):
        schedule.add(EDITED)
        taken.append(schedule.take(0))
        schedule.finish(taken[-1], 0)
    assert taken == [each for key in range(100) for each in [*[EDITED] * (BACKLOG_ONE_IN - 1), named(key)]]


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
    adds=st.lists(st.tuples(st.sampled_from([0, 1, 3]), st.integers(0, 7).map(named), st.booleans()), max_size=30),
    reconciles=st.lists(st.tuples(st.sampled_from([0, 1, 7]), st.sampled_from([math.inf, 0, 2, 9])), max_size=40),
)
def test_no_worker_sleeps_while_a_key_is_due(workers, adds, reconciles):
    script, held, due = iter(reconciles), set(), defaultdict(lambda: math.inf)

    async def work(queue, tasks):
        while key := await queue.take():
            assert key not in held
            assert due.pop(key) <= anyio.current_time()
            held.add(key)
            assert len(held) <= workers
            tasks.start_soon(reconcile, queue, key)

    async def reconcile(queue, key):
        seconds, after = next(script, (0, math.inf))
        await anyio.sleep(seconds)
        held.remove(key)
        due[key] = min(due[key], anyio.current_time() + after)
        queue.finish(key, after=after)

    def overdue():
        return {key for key, time in due.items() if time <= anyio.current_time()} - held

    async def feed(queue):
        for pause, key, backlog in adds:
            await anyio.sleep(pause)
            due[key] = min(due[key], anyio.current_time())
            queue.add(key, BACKLOG if backlog else FRESH)
        due.pop("feeding")

    async def main():
        queue, due["feeding"] = new_queue(workers), 1e6
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(work, queue, tasks)
            tasks.start_soon(feed, queue)
            # Everything happens on whole seconds, or when a worker is freed soon after the half.
            await anyio.sleep(0.9)
            while held or min(due.values(), default=math.inf) < math.inf:
                assert len(held) == workers or not overdue()
                await anyio.sleep(1)
            queue.close()

    with asyncio.Runner(loop_factory=VirtualLoop) as runner:
        runner.run(main())


def test_a_failed_key_comes_back_by_itself_and_a_closed_queue_hands_out_nothing():
    async def main():
        queue = new_queue(1)
        queue.add(A)
        queue.finish(await queue.take(), failed=True)
        assert await queue.take() == A
        assert anyio.current_time() == pytest.approx(RETRY.first, rel=0.25)
        queue.add(B)
        queue.close()
        assert await queue.take() is None

    with asyncio.Runner(loop_factory=VirtualLoop) as runner:
        runner.run(main())


def test_an_owner_that_is_behind_leads_the_backlog_but_not_the_fresh_keys():
    schedule = Schedule(16)
    schedule.add(A, BACKLOG)
    schedule.add(B, BEHIND)
    schedule.add(EDITED)
    assert [schedule.take(0) for _ in range(3)] == [EDITED, B, A]


def simulate(slow, priority, edit_at, seconds=10):
    """In virtual time: how long an edit elsewhere waits while the slow keys keep failing, and the most held at once."""

    async def main():
        queue, most = new_queue(16), 0

        async def reconcile(key):
            await anyio.sleep(seconds)
            queue.finish(key, failed=True)

        async def edit():
            await anyio.sleep(edit_at)
            queue.add(EDITED, priority)

        for key in slow:
            queue.add(key, priority)
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(edit)
            while (key := await queue.take()) != EDITED:
                most = max(most, len(queue.held_since))
                tasks.start_soon(reconcile, key)
            tasks.cancel_scope.cancel()
        return anyio.current_time() - edit_at, most

    with asyncio.Runner(loop_factory=VirtualLoop) as runner:
        return runner.run(main())


def owners(namespaces, each):
    return [ObjectKey(f"slow-{namespace}", str(name)) for namespace in range(namespaces) for name in range(each)]


@pytest.mark.parametrize("priority", [FRESH, BACKLOG])
@pytest.mark.parametrize("edit_at", [0.01, 3, 10.2, 45])
@pytest.mark.parametrize(
    "slow",
    [owners(1, 48), owners(6, 48), owners(48, 3), [ObjectKey("", str(name)) for name in range(48)]],
    ids=["one namespace", "six namespaces", "48 namespaces", "cluster-scoped"],
)
def test_slow_owners_do_not_hold_up_another_namespace(slow, edit_at, priority):
    assert simulate(slow, priority, edit_at)[0] < 2


def test_hundreds_of_slow_namespaces_are_bounded_and_leave_room_once_they_are_known():
    waited, most = simulate(owners(300, 1), FRESH, 60)
    assert waited < 1
    assert most == 8 * 16


@pytest.mark.parametrize(("keys", "seconds"), [(owners(1, 100), 10), (owners(100, 1), 0.2)])
def test_one_namespace_and_quick_reconciles_use_exactly_the_workers(keys, seconds):
    assert simulate(keys, FRESH, 30, seconds)[1] == 16
