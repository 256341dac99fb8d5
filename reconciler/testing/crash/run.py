"""One trial: play the scenario, kill the controller at one point, and play the rest.

A step passes once the state equals the baseline and stays quiet. A step fails only if the state still differs after
`settle.patience`, so a slow machine or a controller's own timers cost time but raise no false alarm.
"""

from collections.abc import Sequence

import anyio

from reconciler.testing.crash import diff
from reconciler.testing.crash.cluster import TrialCluster
from reconciler.testing.crash.controller import ControllerProcess
from reconciler.testing.crash.recording import POLL, Baseline
from reconciler.testing.crash.trials import WRITES_HEADING, Moment, Trial, TrialResult
from reconciler.testing.crash.writes import is_state_write
from reconciler.testing.proxy.faults import HoldReply, HoldRequest
from reconciler.testing.proxy.requests import Request

# Intermediate steps wait for only this fraction of `settle.quiet`: any damage still shows after the last step.
_QUIET_FRACTION = 0.2


class _Diverged(Exception):
    """The arguments are the lines that describe the divergence."""


class _Run:
    def __init__(self, controller: ControllerProcess, baseline: Baseline, trial: Trial) -> None:
        self._controller, self._baseline, self._trial = controller, baseline, trial
        self._scenario = controller.cluster.scenario
        self._fault = HoldReply() if trial.moment is Moment.AFTER else HoldRequest()
        self._matches = 0
        self._caught: Request | None = None

    async def play(self) -> bool:
        """Returns whether the crash point was reached. Raises `_Diverged`."""
        trial, controller, last = self._trial, self._controller, len(self._scenario.steps)
        controller.start()
        for number in range(trial.step):
            await self._run_step(number)
            await self._settle(number)
        rules = [proxy.inject(self._is_the_write, self._fault, times=1) for proxy in controller.proxies if trial.write]
        await self._run_step(trial.step)
        await self._settle(trial.step, until_caught=True, fully=bool(trial.write))
        if trial.write and not self._caught:
            return False
        for rule in rules:
            rule.remove()

        killed_at = anyio.current_time()
        controller.kill()
        controller.note("SIGKILL")
        number = trial.step + trial.next_step_while_down
        if trial.next_step_while_down:
            await self._run_step(number)
        controller.start()
        if trial.moment is Moment.LATE:
            await self._release_held_write(killed_at)
        await self._settle(number, fully=True)
        for later in range(number + 1, last + 1):
            await self._run_step(later)
            await self._settle(later, fully=later == last)
        return True

    def _is_the_write(self, request: Request) -> bool:
        if (
            is_state_write(request)
            and self._baseline.identify(request, self._controller.snapshot()) == self._trial.write
        ):
            self._matches += 1
            if self._matches == self._trial.occurrence:
                self._caught = request
                return True
        return False

    async def _run_step(self, number: int) -> None:
        if number:
            self._controller.note(self._scenario.describe_step(number))
            await self._controller.cluster.run_step(
                self._scenario.steps[number - 1], self._scenario.describe_step(number)
            )
            self._controller.mark_active("the step was taken")

    async def _release_held_write(self, killed_at: float) -> None:
        """Release the write at the worst time: after the new process has looked, found nothing, and acted on that."""
        controller, settle = self._controller, self._scenario.settle
        with anyio.CancelScope(deadline=killed_at + settle.hold):
            while await controller.idle_for() < settle.quiet / 2 or not controller.is_up:
                await anyio.sleep(POLL)
        controller.note("the held write lands")
        self._fault.release()
        with anyio.move_on_after(settle.patience):
            while self._caught and self._caught.status is None:
                await anyio.sleep(0.01)
        controller.mark_active("the held write landed")

    async def _settle(self, number: int, *, fully: bool = False, until_caught: bool = False) -> None:
        controller, settle, baseline = self._controller, self._scenario.settle, self._baseline
        deadline, quiet = anyio.current_time() + settle.timeout, settle.quiet * (1 if fully else _QUIET_FRACTION)
        after = f"after {self._scenario.describe_step(number)}"
        while True:
            await anyio.sleep(0.01 if until_caught and self._caught else POLL)
            if until_caught and self._caught:
                if self._trial.moment is not Moment.AFTER or self._caught.status or anyio.current_time() > deadline:
                    return
                continue
            idle, late = await controller.idle_for(), anyio.current_time() > deadline
            assert controller.process
            if (code := controller.process.returncode) is not None:
                raise _Diverged(f"the controller exited with {code} {after}")
            if (idle < quiet or not controller.is_up or (until_caught and self._caught)) and not late:
                continue
            snapshot = controller.snapshot()
            lines = diff.differences(baseline.states[number], baseline.normalizer.state(snapshot))
            twice = diff.duplicates(baseline.most_created[number], snapshot)
            if not lines and not twice and idle >= quiet:
                return
            # A duplicate create cannot be undone, so waiting longer would not help.
            if twice or late or idle >= settle.patience:
                raise _Diverged(
                    f"{after}:", *twice, *lines, *([f"restless: {controller.last_activity}"] if idle < quiet else [])
                )


async def run_trial(cluster: TrialCluster, baseline: Baseline, trial: Trial) -> TrialResult:
    started, description = anyio.current_time(), trial.describe(cluster.scenario)
    async with ControllerProcess.open(cluster) as controller:
        try:
            reached, lines = await _Run(controller, baseline, trial).play(), ()
        except _Diverged as divergence:
            reached, lines = True, divergence.args
        controller.kill()
    await cluster.reset()
    seconds = anyio.current_time() - started
    if not lines:
        return TrialResult(trial.id, description, "passed" if reached else "not reached", seconds=seconds)
    return TrialResult(
        trial.id, description, "diverged", lines, log_with_writes(controller.log(), controller.writes), seconds
    )


def log_with_writes(log: str, writes: Sequence[Request]) -> str:
    return "\n".join([log.rstrip(), WRITES_HEADING, *map(_describe, writes)])


def _describe(request: Request) -> str:
    ids = " ".join(f"{name}={value}" for name, value in request.query.items() if "Id" in name)
    return f"{request.verb} {request.path if request.resource else ids} -> {request.status or 'never sent'}"
