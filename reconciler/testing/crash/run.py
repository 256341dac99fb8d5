"""One trial: play the scenario, kill the controller at one point, and play the rest.

A step passes once the state equals the undisturbed one and stays quiet. It fails only when it still differs after
the scenario's patience, so a slow machine or a controller's own timers cost time, not a false alarm.
"""

from collections.abc import Sequence

import anyio

from reconciler.testing.crash import verdict
from reconciler.testing.crash.lab import Lab
from reconciler.testing.crash.recording import POLL, Reference
from reconciler.testing.crash.subject import Subject
from reconciler.testing.crash.trials import WRITES_HEADING, Moment, Trial, TrialResult
from reconciler.testing.crash.writes import is_state_write
from reconciler.testing.proxy.faults import HoldReply, HoldRequest
from reconciler.testing.proxy.requests import Request

# Steps that are not the last need only be got through: damage done in one shows in a later one.
_SHARE_OF_QUIET = 0.2


class _Diverged(Exception):
    """Takes the lines that say how."""


class _Run:
    def __init__(self, subject: Subject, reference: Reference, trial: Trial) -> None:
        self._subject, self._reference, self._trial = subject, reference, trial
        self._scenario = subject.lab.scenario
        self._fault = HoldReply() if trial.moment is Moment.AFTER else HoldRequest()
        self._met = 0
        self._caught: Request | None = None

    async def play(self) -> bool:
        """Returns whether the crash point was reached. Raises `_Diverged`."""
        trial, subject, last = self._trial, self._subject, len(self._scenario.steps)
        subject.start()
        for number in range(trial.step):
            await self._take(number)
            await self._settle(number)
        rules = [proxy.inject(self._is_the_write, self._fault, times=1) for proxy in subject.proxies if trial.write]
        await self._take(trial.step)
        await self._settle(trial.step, until_caught=True, fully=bool(trial.write))
        if trial.write and not self._caught:
            return False
        for rule in rules:
            rule.remove()

        killed_at = anyio.current_time()
        subject.kill()
        subject.note("SIGKILL")
        number = trial.step + trial.next_step_while_down
        if trial.next_step_while_down:
            await self._take(number)
        subject.start()
        if trial.moment is Moment.LATE:
            await self._land_late(killed_at)
        await self._settle(number, fully=True)
        for later in range(number + 1, last + 1):
            await self._take(later)
            await self._settle(later, fully=later == last)
        return True

    def _is_the_write(self, request: Request) -> bool:
        if is_state_write(request) and self._reference.identify(request, self._subject.snapshot()) == self._trial.write:
            self._met += 1
            if self._met == self._trial.occurrence:
                self._caught = request
                return True
        return False

    async def _take(self, number: int) -> None:
        if number:
            self._subject.note(self._scenario.describe_step(number))
            await self._subject.lab.take(self._scenario.steps[number - 1], self._scenario.describe_step(number))
            self._subject.stir("the step was taken")

    async def _land_late(self, killed_at: float) -> None:
        """The worst time is after the new process has looked, found nothing, and acted on that."""
        subject, settle = self._subject, self._scenario.settle
        with anyio.CancelScope(deadline=killed_at + settle.hold):
            while await subject.idle_for() < settle.quiet / 2 or not subject.is_up:
                await anyio.sleep(POLL)
        subject.note("the held write lands")
        self._fault.release()
        with anyio.move_on_after(settle.patience):
            while self._caught and self._caught.status is None:
                await anyio.sleep(0.01)
        subject.stir("the held write landed")

    async def _settle(self, number: int, *, fully: bool = False, until_caught: bool = False) -> None:
        subject, settle, reference = self._subject, self._scenario.settle, self._reference
        deadline, quiet = anyio.current_time() + settle.timeout, settle.quiet * (1 if fully else _SHARE_OF_QUIET)
        after = f"after {self._scenario.describe_step(number)}"
        while True:
            await anyio.sleep(0.01 if until_caught and self._caught else POLL)
            if until_caught and self._caught:
                if self._trial.moment is not Moment.AFTER or self._caught.status or anyio.current_time() > deadline:
                    return
                continue
            idle, late = await subject.idle_for(), anyio.current_time() > deadline
            assert subject.process
            if (code := subject.process.returncode) is not None:
                raise _Diverged(f"the controller exited with {code} {after}")
            if (idle < quiet or not subject.is_up or (until_caught and self._caught)) and not late:
                continue
            snapshot = subject.snapshot()
            lines = verdict.differences(reference.states[number], reference.lens.state(snapshot))
            twice = verdict.duplicates(reference.most_created[number], snapshot)
            if not lines and not twice and idle >= quiet:
                return
            # A duplicate cannot be taken back, so there is nothing to wait for.
            if twice or late or idle >= settle.patience:
                raise _Diverged(
                    f"{after}:", *twice, *lines, *([f"restless: {subject.last_activity}"] if idle < quiet else [])
                )


async def run_trial(lab: Lab, reference: Reference, trial: Trial) -> TrialResult:
    started, description = anyio.current_time(), trial.describe(lab.scenario)
    async with Subject.open(lab) as subject:
        try:
            reached, lines = await _Run(subject, reference, trial).play(), ()
        except _Diverged as divergence:
            reached, lines = True, divergence.args
        subject.kill()
    await lab.reset()
    seconds = anyio.current_time() - started
    if not lines:
        return TrialResult(trial.id, description, "passed" if reached else "not reached", seconds=seconds)
    return TrialResult(trial.id, description, "diverged", lines, account_of(subject.log(), subject.writes), seconds)


def account_of(log: str, writes: Sequence[Request]) -> str:
    return "\n".join([log.rstrip(), WRITES_HEADING, *map(_describe, writes)])


def _describe(request: Request) -> str:
    ids = " ".join(f"{name}={value}" for name, value in request.query.items() if "Id" in name)
    return f"{request.verb} {request.path if request.resource else ids} -> {request.status or 'never sent'}"
