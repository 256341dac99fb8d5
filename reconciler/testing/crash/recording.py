"""An undisturbed run: each write, the settled state after each step, and the controller's pace.

Nothing tells when such a run has finished a step, and a run that is cut short would make a wrong baseline. So it waits
several times longer than a trial does, and longer still once the controller has been seen to pause.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import anyio

from reconciler.testing.crash.cluster import TrialCluster
from reconciler.testing.crash.controller import POLL, ControllerProcess, Rest
from reconciler.testing.crash.history import Event
from reconciler.testing.crash.scenario import ScenarioError
from reconciler.testing.crash.state import Snapshot
from reconciler.testing.proxy.requests import Request

# Multiples of `settle.quiet`: with a `waitFor` that holds, and with nothing to go by.
_CONFIRMED, _UNCONFIRMED = 2, 5
_PAUSES = 2.5
_HEARTBEATS = 4


@dataclass(frozen=True)
class RecordedStep:
    snapshot: Snapshot
    writes: Sequence[Request]
    """Without repeats."""
    reads: Sequence[Request]
    pauses: Sequence[float]
    failed_check: str


@dataclass(frozen=True)
class Recording:
    steps: Sequence[RecordedStep]
    """Step 0 is the controller's start."""
    history: Sequence[Event]
    log: str


async def record(cluster: TrialCluster, least_silence: float = 0) -> Recording:
    steps, has_existed = list[RecordedStep](), False
    # Trials are judged against the command as it really starts.
    async with ControllerProcess.open(cluster, preload=False) as controller:
        for number in range(len(cluster.scenario.steps) + 1):
            written, read = len(controller.writes), len(controller.kubernetes.requests) if number else 0
            if number:
                await controller.take_step()
            await _settle(controller, least_silence)
            controller.settled()
            writes = [each for each in controller.writes[written:] if each not in controller.repeats]
            reads = [each for each in controller.kubernetes.requests[read:] if not each.is_write]
            snapshot, pauses = controller.snapshot(), list(controller.pauses)
            steps.append(RecordedStep(snapshot, writes, reads, pauses, await controller.failed_check()))
            awaited = cluster.scenario.wait_for
            has_existed = (
                has_existed
                or not awaited
                or (number > 0 and cluster.locate(awaited.object)[1] in cluster.watched.objects)
            )
        history = controller.history()
    if not has_existed and (awaited := cluster.scenario.wait_for):
        raise ScenarioError(f"waitFor.object: there is no {awaited.object} after any step")
    return Recording(steps, history, controller.log())


async def _settle(controller: ControllerProcess, least_silence: float) -> None:
    scenario, started = controller.cluster.scenario, anyio.current_time()
    settle, step = scenario.settle, scenario.describe_step(controller.step)
    confirmed = controller.step and (scenario.wait_for or scenario.steps[controller.step - 1].wait_for)
    activities: list[str] = []
    while True:
        await anyio.sleep(POLL)
        rest, waited = await controller.rest(), anyio.current_time() - started
        activities += [controller.last_activity] * (len(controller.pauses) - len(activities))
        if (code := controller.exit_code) is not None:
            problem = f"the controller exited with {code} during {step}"
            break
        multiple = _CONFIRMED if confirmed else _UNCONFIRMED
        # A controller may be seconds from its first reaction, while it waits for a Lease or for its caches.
        unanswered = controller.step and not confirmed and not controller.writes
        silence = settle.patience if unanswered else min(multiple * settle.quiet, settle.patience)
        silence = max(silence, least_silence, _PAUSES * max(controller.pauses, default=0))
        if len(activities) >= _HEARTBEATS and len(set(activities[-_HEARTBEATS:])) == 1 and waited > settle.timeout / 2:
            # One field changes again and again, as a counter does. That will not end.
            silence = settle.quiet
        silence = min(silence, settle.timeout / 3)
        if not (waiting_for := await _waiting_for(controller, rest, silence)):
            return
        if waited > settle.timeout:
            waiting_for = await _unmet(controller) or waiting_for
            problem = f"{step} did not settle in {settle.timeout:g}s: {waiting_for}"
            break
    raise ScenarioError(
        f"with no crash, {problem}. The controller's log ends:\n{controller.log()[-3000:] or '(nothing)'}"
    )


async def _waiting_for(controller: ControllerProcess, rest: Rest, silence: float) -> str:
    quiet = controller.cluster.scenario.settle.quiet
    if not controller.requested:
        return "the controller has made no request; does it use $KUBECONFIG, or need {kubeconfig} in a flag?"
    if rest.silent < max(silence, quiet):
        return f"{controller.last_activity}; if that goes on at rest, name the field in ignore"
    return "the controller is computing" if rest.idle < quiet else await _unmet(controller)


async def _unmet(controller: ControllerProcess) -> str:
    cluster = controller.cluster
    if not controller.step:
        return ""
    step = cluster.scenario.steps[controller.step - 1]
    if step.delete and (obj := cluster.watched.objects.get(key := cluster.locate(step.delete)[1])):  # noqa: SIM102
        if obj["metadata"]["uid"] == cluster.deleted_uid:
            return f"{key} is still there"
    wait_for = step.wait_for or cluster.scenario.wait_for
    return await cluster.unmet(wait_for, may_be_absent=not step.wait_for) if wait_for else ""
