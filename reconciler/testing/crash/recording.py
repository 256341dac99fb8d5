"""The undisturbed runs: each write, and the settled state after each step."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import anyio

from reconciler.testing.crash import diff
from reconciler.testing.crash.cluster import TrialCluster
from reconciler.testing.crash.controller import ControllerProcess
from reconciler.testing.crash.scenario import Scenario, ScenarioError
from reconciler.testing.crash.state import Normalizer, Snapshot, State, learn_normalizer
from reconciler.testing.crash.writes import Write, identify
from reconciler.testing.proxy.requests import Request

POLL = 0.05


@dataclass(frozen=True)
class Recording:
    """One undisturbed run, indexed by step. Step 0 is the controller's start."""

    snapshots: Sequence[Snapshot]
    requests: Sequence[Sequence[Request]]
    log: str


@dataclass(frozen=True)
class Baseline:
    """What two undisturbed runs agree on. Every trial is compared with this."""

    normalizer: Normalizer
    states: Sequence[State]
    writes: Sequence[Sequence[Write]]
    most_created: Sequence[Counter[str]]
    distinguishing: frozenset[Write]
    """The writes whose `detail` tells them from others with the same action, and was the same in both runs."""

    def identify(self, request: Request, snapshot: Snapshot) -> Write:
        return _coarsen(identify(request, self.normalizer.generated_names(snapshot)), self.distinguishing)


async def record(cluster: TrialCluster) -> Recording:
    snapshots, requests = [], []
    async with ControllerProcess.open(cluster) as controller:
        controller.start()
        for number in range(len(cluster.scenario.steps) + 1):
            if number:
                await cluster.run_step(cluster.scenario.steps[number - 1], cluster.scenario.describe_step(number))
                controller.mark_active("the step was taken")
            await _settle(controller, number)
            snapshots.append(controller.snapshot())
            requests.append(controller.writes)
            controller.writes = []
    await cluster.reset()
    return Recording(snapshots, requests, controller.log())


def compare(scenario: Scenario, first: Recording, second: Recording) -> Baseline:
    normalizer = learn_normalizer(scenario.ignore, first.snapshots, second.snapshots)
    states = [normalizer.state(each) for each in first.snapshots]
    for number, snapshot in enumerate(second.snapshots):
        if lines := diff.differences(states[number], normalizer.state(snapshot)):
            advice = "give the step a waitFor, or raise settle.quiet"
            raise ScenarioError(
                "\n  ".join([f"two undisturbed runs differ after {scenario.describe_step(number)}; {advice}", *lines])
            )

    def writes_of(recording: Recording) -> list[list[Write]]:
        names = {
            name: placeholder
            for each in recording.snapshots
            for name, placeholder in normalizer.generated_names(each).items()
        }
        return [[identify(request, names) for request in step] for step in recording.requests]

    ones, others = writes_of(first), writes_of(second)
    stable = frozenset(each for step in ones for each in step) & {each for step in others for each in step}
    details = Counter(each.action for each in {each for step in ones for each in step})
    distinguishing = frozenset(each for each in stable if details[each.action] > 1)
    return Baseline(
        normalizer,
        states,
        [[_coarsen(each, distinguishing) for each in step] for step in ones],
        [one.created | other.created for one, other in zip(first.snapshots, second.snapshots, strict=True)],
        distinguishing,
    )


def _coarsen(write: Write, distinguishing: frozenset[Write]) -> Write:
    """Drop the write's detail, unless a trial needs the detail to recognize the write."""
    return write if write in distinguishing else write._replace(detail="")


async def _settle(controller: ControllerProcess, number: int) -> None:
    scenario = controller.cluster.scenario
    deadline = anyio.current_time() + scenario.settle.timeout
    while True:
        await anyio.sleep(POLL)
        idle = await controller.idle_for()
        assert controller.process
        if (code := controller.process.returncode) is not None:
            problem = f"the controller exited with {code} during {scenario.describe_step(number)}"
            break
        waiting_for = _waiting_for(controller, number) or (
            controller.last_activity if idle < scenario.settle.quiet else ""
        )
        if not waiting_for:
            return
        if anyio.current_time() > deadline:
            problem = f"{scenario.describe_step(number)} did not settle in {scenario.settle.timeout:g}s: {waiting_for}"
            break
    raise ScenarioError(
        f"with no crash, {problem}. The controller's log ends:\n{controller.log()[-3000:] or '(nothing)'}"
    )


def _waiting_for(controller: ControllerProcess, number: int) -> str:
    cluster = controller.cluster
    if not controller.is_up:
        return "the controller has made no request; does it use $KUBECONFIG?"
    if not number:
        return ""
    step = cluster.scenario.steps[number - 1]
    if step.delete and (key := cluster.locate(step.delete)[1]) in cluster.watched.objects:
        return f"{key} is still there"
    wait_for = step.wait_for or cluster.scenario.wait_for
    return cluster.unmet(wait_for, may_be_absent=not step.wait_for) if wait_for else ""
