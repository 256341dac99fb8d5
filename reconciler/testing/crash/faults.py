"""How each kind of trial is played. Every fault here is one that a real cluster can produce."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

import anyio

from reconciler.testing.crash.baseline import Baseline, Point
from reconciler.testing.crash.cluster import TrialCluster
from reconciler.testing.crash.controller import ControllerProcess
from reconciler.testing.crash.run import Diverged, NotReached, Run, Trap, log_with_writes
from reconciler.testing.crash.state import Noise
from reconciler.testing.crash.trials import Answer, Error, Kill, Moment, Stale, Trial, TrialResult
from reconciler.testing.crash.writes import is_state_write
from reconciler.testing.proxy.faults import (
    DropReply,
    ExpireWatch,
    Fault,
    HoldReply,
    HoldRequest,
    ReadAt,
    ReplaceReply,
    Respond,
)
from reconciler.testing.proxy.requests import Request

_TIMED_OUT = Respond(500, message="etcdserver: request timed out")
_ANSWERS: dict[Answer, Fault] = {
    Answer.REFUSED: _TIMED_OUT,
    Answer.THROTTLED: Respond(429, message="too many requests", retry_after=1),
    Answer.COMMITTED: ReplaceReply(_TIMED_OUT),
    Answer.LOST: DropReply(),
}
# After a create that committed, the state is right until the retry, which comes after a backoff.
_RETRY_QUIET = 3


class Played(NamedTuple):
    result: TrialResult
    step: int
    """The step that it ended in."""
    recovery: list[Point]
    """The writes that only the recovery from a first kill made."""
    suspects: Noise


async def play(cluster: TrialCluster, baseline: Baseline, trial: Trial) -> Played:
    started, lines, reached, recovery = anyio.current_time(), (), True, []
    async with ControllerProcess.open(cluster) as controller:
        run = Run(controller, baseline)
        try:
            await run.play_up_to(trial.step)
            if isinstance(trial, Kill):
                recovery = await _kill(run, trial)
            else:
                await (_error(run, trial) if isinstance(trial, Error) else _stale(run, trial))
            await run.play_the_rest()
        except NotReached:
            reached = False
            await run.wind_up()
        except Diverged as divergence:
            lines = divergence.args
    log = log_with_writes(controller.log(), controller.writes) if lines else ""
    result = TrialResult(
        trial.id,
        trial.describe(cluster.scenario),
        "diverged" if lines else "passed" if reached else "not reached",
        lines,
        log,
        anyio.current_time() - started,
    )
    return Played(result, controller.step, [] if lines else recovery, run.suspects)


async def _kill(run: Run, trial: Kill) -> list[Point]:
    controller = run.controller
    first = len(controller.writes) if trial.step else 0
    hold = HoldReply() if trial.moment is Moment.AFTER else HoldRequest()
    trap = Trap(run, trial.point, hold) if trial.point else None
    await run.take_step(trial.step)
    caught = await _at(run, trap, trial.moment) if trap else None
    if not trap:
        await run.settle()
    killed_at = anyio.current_time()
    await run.kill()
    before = [each for each in controller.writes[first:] if each.forwarded and each not in controller.repeats]
    restarted = len(controller.writes)
    if trial.next_step_while_down:
        await run.try_next_step()
    if trial.second:
        point, moment = trial.second
        trap = Trap(run, point, HoldReply() if moment is Moment.AFTER else HoldRequest())
        controller.start()
        await _at(run, trap, moment)
        await run.kill()
    controller.start()
    if caught and trial.moment is Moment.LATE:
        # The worst time: the new process has looked, found nothing, and acted on that.
        await run.let_it_act()
        controller.note(f"the held write lands, {anyio.current_time() - killed_at:.0f}s after the kill")
        run.misled = run.may_exit = True
        hold.release()
        await _answered(run, caught)
        controller.restart_clock("the held write landed")
    await run.settle(fully=True)
    if trial.second or trial.moment is Moment.LATE:
        return []
    after = [each for each in controller.writes[restarted:] if each not in controller.repeats]
    return run.baseline.recovery_points(before, after, range(trial.step, controller.step + 1), run.snapshots)


async def _at(run: Run, trap: Trap, moment: Moment) -> Request:
    caught = await trap.sprung()
    if moment is Moment.AFTER:
        await _answered(run, caught)
    return caught


async def _answered(run: Run, request: Request) -> None:
    with anyio.move_on_after(run.baseline.patience):
        while request.status is None:
            await anyio.sleep(0.01)


async def _error(run: Run, trial: Error) -> None:
    # A conflict is made real: the object changes while the write is held, so the controller gets that event too.
    hold = HoldRequest()
    trap = Trap(run, trial.point, _ANSWERS.get(trial.answer, hold))
    await run.take_step(trial.step)
    caught = await trap.sprung()
    run.disturbed = run.may_exit = True
    run.failed.add(caught)
    run.controller.note(f"{trial.point} {trial.answer.value[1]}")
    if trial.answer is Answer.CONFLICT:
        await run.controller.cluster.touch(caught)
        hold.release()
    await _answered(run, caught)
    run.controller.restart_clock("the write failed")
    may_be_repeated = trial.point.vital and trial.answer in (Answer.COMMITTED, Answer.LOST)
    await run.settle(fully=True, quiet=_RETRY_QUIET * run.scenario.settle.quiet * may_be_repeated)


async def _stale(run: Run, trial: Stale) -> None:
    controller = run.controller
    with ExitStack() as stack:
        if trial.how == "restart":
            await run.take_step(trial.step)
            await run.settle()
            await run.kill()
            stack.enter_context(_frozen(run, trial, controller.revisions[trial.since]))
            controller.start()
        elif trial.how == "lag":
            await _freeze_at_first_write(run, trial, stack)
        else:
            stack.enter_context(_frozen(run, trial, await controller.cluster.revision()))
            await run.take_step(trial.step)
            await run.try_next_step()
        await run.let_it_act()
        if trial.how == "merge":
            _expire_watches(run, trial)
    controller.note("its view catches up")
    controller.restart_clock("its view caught up")
    await run.settle(fully=True)


@contextmanager
def _frozen(run: Run, trial: Stale, revision: int) -> Iterator[None]:
    """Reads that may be old stay at this revision, and watches are silent. A consistent read stays fresh."""

    def affected(request: Request) -> bool:
        return request.resource in trial.resources

    run.disturbed = run.misled = run.may_exit = True
    run.controller.note("its view is stale")
    rule = run.controller.kubernetes.inject(affected, ReadAt(revision))
    with run.controller.kubernetes.stalled_watches(affected):
        yield
    rule.remove()


async def _freeze_at_first_write(run: Run, trial: Stale, stack: ExitStack) -> None:
    """The controller has then seen the step, and sees nothing of what it does about it."""
    hold, caught = HoldRequest(), list[Request]()

    def is_held(request: Request) -> bool:
        caught.extend([request] if is_state_write(request) else [])
        return is_state_write(request)

    rules = [proxy.inject(is_held, hold) for proxy in run.controller.proxies]
    await run.take_step(trial.step)
    await run.settle(fully=True, unless=lambda: bool(caught))
    if caught:
        stack.enter_context(_frozen(run, trial, await run.controller.cluster.revision()))
    for rule in rules:
        rule.remove()
    if not caught:
        raise NotReached
    hold.release()
    run.controller.restart_clock("its view went stale")


def _expire_watches(run: Run, trial: Stale) -> None:
    """Each watch ends, and cannot be resumed. The list that follows shows only the outcome of what was missed."""
    proxy = run.controller.kubernetes

    def expire(watch: Request) -> bool:
        def resumes(request: Request) -> bool:
            same = all(request.query.get(name) == watch.query.get(name) for name in ("labelSelector", "fieldSelector"))
            return same and request.path == watch.path and request.query.get("resourceVersion", "0") not in ("", "0")

        if affected := watch.resource in trial.resources:
            proxy.inject(resumes, ExpireWatch(), times=1)
        return affected

    proxy.cut_watches(expire)
