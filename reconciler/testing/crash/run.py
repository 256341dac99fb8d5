"""One run of the scenario that is judged step by step, with the moves from which `faults.py` builds a trial.

A step passes once the state equals the baseline and stays quiet. A step fails only if the state still differs after
the baseline's patience, so a slow machine or a controller's own timers cost time but raise no false alarm.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress

import anyio

from reconciler.testing.crash.baseline import Baseline, Point
from reconciler.testing.crash.cluster import StepRefused
from reconciler.testing.crash.controller import POLL, ControllerProcess
from reconciler.testing.crash.state import Noise, Snapshot
from reconciler.testing.crash.trials import WRITES_HEADING
from reconciler.testing.crash.writes import Write, is_state_write
from reconciler.testing.proxy.faults import Fault
from reconciler.testing.proxy.requests import Request

# Intermediate steps wait for only this fraction of `settle.quiet`: any damage still shows after the last step.
_QUIET_FRACTION = 0.2
_MOST_RESTARTS = 5
_COMPARE_EVERY = 0.25


class Diverged(Exception):
    """The arguments are the lines that describe the divergence."""


class NotReached(Exception):
    """The write at which the fault was to strike was not made."""


class Trap:
    """Applies a fault to one write, counted from now."""

    def __init__(self, run: "Run", point: Point, fault: Fault) -> None:
        self.caught: Request | None = None
        self._run, self._point, self._matches = run, point, 0
        self._rules = [proxy.inject(self._is_the_write, fault, times=1) for proxy in run.controller.proxies]

    def _is_the_write(self, request: Request) -> bool:
        if self.caught or not is_state_write(request):
            return False
        self._run.controller.read_requests()
        if request not in self._run.controller.repeats and self._run.identify(request) == self._point.write:
            self._matches += 1
        self.caught = request if self._matches == self._point.occurrence else None
        return self.caught is not None

    async def sprung(self) -> Request:
        await self._run.settle(fully=True, unless=lambda: self.caught is not None)
        for rule in self._rules:
            rule.remove()
        if not self.caught:
            raise NotReached
        return self.caught


class Run:
    def __init__(self, controller: ControllerProcess, baseline: Baseline) -> None:
        self.controller, self.baseline, self.scenario = controller, baseline, controller.cluster.scenario
        self.disturbed = False
        self.misled = False
        """Whether a late write or an old view is in play."""
        self.may_exit = False
        """Whether the controller has met an error, after which Kubernetes would restart it if it exited."""
        self.failed: set[Request] = set()
        """Writes that the controller was told had failed, whatever the server made of them."""
        self.snapshots: list[Snapshot] = []
        self.suspects: Noise = frozenset()
        """Once it has diverged in values alone: the fields that hold them."""
        self._restarts = 0

    def identify(self, request: Request) -> Write:
        return self.baseline.identify(request, self.controller.snapshot())

    async def play_up_to(self, step: int) -> None:
        """Settle each step before this one, and leave this one to be taken."""
        for number in range(step):
            await self.take_step(number)
            await self.settle()

    async def take_step(self, number: int) -> None:
        try:
            if number > self.controller.step:
                await self.controller.take_step()
        except StepRefused as refusal:
            raise Diverged("a step was refused:", str(refusal)) from None

    async def try_next_step(self) -> None:
        """A step may need the controller, for its webhook or to finish a deletion. It is then taken again later."""
        try:
            await self.controller.take_step()
        except StepRefused as refusal:
            self.controller.note(f"refused, and taken again later: {refusal}")

    async def play_the_rest(self) -> None:
        last = len(self.scenario.steps)
        for number in range(self.controller.step + 1, last + 1):
            await self.take_step(number)
            await self.settle(fully=number == last)

    async def wind_up(self) -> None:
        """Play to the end with no verdict. Only the controller can remove what it made in a service that runs share."""
        suspects = self.suspects
        with suppress(Diverged):
            await self.settle()
            await self.play_the_rest()
        self.suspects = suspects

    async def kill(self) -> None:
        self.disturbed = True
        self.snapshots.append(self.controller.snapshot())
        await self.controller.kill()
        self.controller.note("SIGKILL")

    async def let_it_act(self) -> None:
        """Wait until the controller has acted on what it sees, for at most `settle.hold` from its first request."""
        controller, settle = self.controller, self.scenario.settle
        with anyio.move_on_after(settle.timeout) as waiting:
            while (rest := await controller.rest()).idle < self.baseline.quiet / 2 or not self._has_started(rest.idle):
                if controller.requested:
                    waiting.deadline = min(waiting.deadline, anyio.current_time() + settle.hold)
                if controller.exit_code is not None:
                    return
                await anyio.sleep(POLL)

    async def settle(
        self, *, fully: bool = False, quiet: float = 0, unless: Callable[[], bool] = lambda: False
    ) -> None:
        """Wait for the baseline's state after the present step. Raises `Diverged`."""
        controller, baseline, settle = self.controller, self.baseline, self.scenario.settle
        quiet = max(quiet, baseline.quiet if fully else settle.quiet * _QUIET_FRACTION)
        deadline, after = anyio.current_time() + settle.timeout, f"after {self.scenario.describe_step(controller.step)}"
        compare_at = 0.0
        while True:
            await anyio.sleep(POLL)
            rest, late = await controller.rest(), anyio.current_time() > deadline
            if unless():
                return None
            await self._restart_if_exited(after)
            calm = rest.silent >= quiet and rest.idle >= min(quiet, settle.quiet) and self._has_started(rest.silent)
            if (not calm or (self._announces_a_retry() and rest.silent < settle.retry)) and not late:
                continue
            if anyio.current_time() < compare_at:
                continue
            snapshot = controller.snapshot()
            lines = baseline.differences(controller.step, snapshot)
            harm = baseline.duplicates(controller.step, snapshot)
            harm += baseline.history.harm(controller.history(), controller.step, misled=self.misled)
            if not lines and not harm and self.disturbed and baseline.checked[controller.step]:
                lines = list(filter(None, [await controller.failed_check()]))
            if unless():
                return None
            if not lines and not harm and calm:
                self.snapshots.append(snapshot)
                return controller.settled()
            # Harm cannot be undone, so waiting longer would not help.
            if harm or late or rest.idle >= max(baseline.patience, settle.retry if self._owes_a_retry() else 0):
                if calm and not harm:
                    self.suspects = baseline.suspects(controller.step, snapshot)
                raise Diverged(f"{after}:", *harm, *lines, *([] if calm else [f"restless: {controller.last_activity}"]))
            # Comparing is costly, and a state that differs at rest does not change soon.
            compare_at = anyio.current_time() + _COMPARE_EVERY

    def _has_started(self, silent: float) -> bool:
        requested = self.controller.requested
        return bool(requested) and (self.baseline.start_up <= requested or silent >= self.baseline.patience)

    def _announces_a_retry(self) -> bool:
        """kopf notes on the object that a failed handler will be called again."""
        objects = self.controller.cluster.watched.objects.values() if self.failed else ()
        notes = (note for obj in objects for note in obj["metadata"].get("annotations", {}).items())
        return any(name.startswith("kopf.zalando.org/") and '"delayed":"' in text for name, text in notes)

    def _owes_a_retry(self) -> bool:
        latest = {(each.verb, each.path, each.name): each for each in self.controller.writes}
        return any(each in self.failed or (each.status or 0) in (409, 429, 500) for each in latest.values())

    async def _restart_if_exited(self, after: str) -> None:
        if (code := self.controller.exit_code) is None:
            return
        self._restarts += 1
        if not self.may_exit or self._restarts > _MOST_RESTARTS:
            raise Diverged(f"the controller exited with {code} {after}")
        await self.controller.kill()
        self.controller.note(f"exited with {code}, and is restarted")
        self.controller.start()


def log_with_writes(log: str, writes: Sequence[Request]) -> str:
    return "\n".join([log.rstrip(), WRITES_HEADING, *map(_describe, writes)])


def _describe(request: Request) -> str:
    ids = " ".join(f"{name}={value}" for name, value in request.query.items() if "Id" in name)
    created = f"/{request.name}" if request.name and request.verb == "create" and not request.subresource else ""
    target = request.path + created if request.resource else request.name or ids
    return f"{request.verb} {target} -> {request.status or 'never sent'}"
