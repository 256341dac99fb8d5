"""The undisturbed runs: each write, and the settled state after each step."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import anyio

from reconciler.testing.crash import verdict
from reconciler.testing.crash.lab import Lab
from reconciler.testing.crash.scenario import Scenario, ScenarioError
from reconciler.testing.crash.state import Lens, Snapshot, State, learn
from reconciler.testing.crash.subject import Subject
from reconciler.testing.crash.writes import Write, identify
from reconciler.testing.proxy.requests import Request

POLL = 0.05


@dataclass(frozen=True)
class Recording:
    """By step. Step 0 is the controller's start."""

    snapshots: Sequence[Snapshot]
    requests: Sequence[Sequence[Request]]
    log: str


@dataclass(frozen=True)
class Reference:
    """What two recordings agree on."""

    lens: Lens
    states: Sequence[State]
    writes: Sequence[Sequence[Write]]
    most_created: Sequence[Counter[str]]
    telling_details: frozenset[Write]

    def identify(self, request: Request, snapshot: Snapshot) -> Write:
        return _coarsen(identify(request, self.lens.generated_names(snapshot)), self.telling_details)


async def record(lab: Lab) -> Recording:
    snapshots, requests = [], []
    async with Subject.open(lab) as subject:
        subject.start()
        for number in range(len(lab.scenario.steps) + 1):
            if number:
                await lab.take(lab.scenario.steps[number - 1], lab.scenario.describe_step(number))
                subject.stir("the step was taken")
            await _settle(subject, number)
            snapshots.append(subject.snapshot())
            requests.append(subject.writes)
            subject.writes = []
    await lab.reset()
    return Recording(snapshots, requests, subject.log())


def compare(scenario: Scenario, first: Recording, second: Recording) -> Reference:
    lens = learn(scenario.ignore, first.snapshots, second.snapshots)
    states = [lens.state(each) for each in first.snapshots]
    for number, snapshot in enumerate(second.snapshots):
        if lines := verdict.differences(states[number], lens.state(snapshot)):
            advice = "give the step a waitFor, or raise settle.quiet"
            raise ScenarioError(
                "\n  ".join([f"two undisturbed runs differ after {scenario.describe_step(number)}; {advice}", *lines])
            )

    def writes_of(recording: Recording) -> list[list[Write]]:
        names = {
            name: stand_in for each in recording.snapshots for name, stand_in in lens.generated_names(each).items()
        }
        return [[identify(request, names) for request in step] for step in recording.requests]

    ones, others = writes_of(first), writes_of(second)
    stable = frozenset(each for step in ones for each in step) & {each for step in others for each in step}
    details = Counter(each.action for each in {each for step in ones for each in step})
    telling = frozenset(each for each in stable if details[each.action] > 1)
    return Reference(
        lens,
        states,
        [[_coarsen(each, telling) for each in step] for step in ones],
        [one.created | other.created for one, other in zip(first.snapshots, second.snapshots, strict=True)],
        telling,
    )


def _coarsen(write: Write, telling: frozenset[Write]) -> Write:
    """A detail is kept if it tells writes apart, and if the second run repeated it, as a trial will have to."""
    return write if write in telling else write._replace(detail="")


async def _settle(subject: Subject, number: int) -> None:
    scenario = subject.lab.scenario
    deadline = anyio.current_time() + scenario.settle.timeout
    while True:
        await anyio.sleep(POLL)
        idle = await subject.idle_for()
        assert subject.process
        if (code := subject.process.returncode) is not None:
            problem = f"the controller exited with {code} during {scenario.describe_step(number)}"
            break
        obstacle = _obstacle(subject, number) or (subject.last_activity if idle < scenario.settle.quiet else "")
        if not obstacle:
            return
        if anyio.current_time() > deadline:
            problem = f"{scenario.describe_step(number)} did not settle in {scenario.settle.timeout:g}s: {obstacle}"
            break
    raise ScenarioError(f"with no crash, {problem}. The controller's log ends:\n{subject.log()[-3000:] or '(nothing)'}")


def _obstacle(subject: Subject, number: int) -> str:
    lab = subject.lab
    if not subject.is_up:
        return "the controller has made no request; does it use $KUBECONFIG?"
    if not number:
        return ""
    step = lab.scenario.steps[number - 1]
    if step.delete and (key := lab.locate(step.delete)[1]) in lab.mirror.objects:
        return f"{key} is still there"
    wait_for = step.wait_for or lab.scenario.wait_for
    return lab.unmet(wait_for, may_be_absent=not step.wait_for) if wait_for else ""
