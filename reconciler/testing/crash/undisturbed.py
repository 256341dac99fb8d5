"""More runs with no fault, made before a controller is blamed. They confirm the baseline, or add to it."""

from collections import Counter
from contextlib import suppress
from typing import NamedTuple

import anyio

from reconciler.testing.crash.baseline import Baseline, Disagreement
from reconciler.testing.crash.cluster import StepRefused, TrialCluster
from reconciler.testing.crash.controller import POLL, ControllerProcess
from reconciler.testing.crash.recording import Recording
from reconciler.testing.crash.run import Diverged, Run
from reconciler.testing.crash.scenario import ScenarioError
from reconciler.testing.crash.state import Noise

# With the two recordings, nine runs agree on the toss of a coin once in 256 times.
_MOST_RUNS = 7


class _Ending(NamedTuple):
    step: int
    lines: list[str]
    """How the run differs from the baseline, if it does."""
    suspects: Noise
    log: str


class UndisturbedRuns:
    """Shared by the jobs, each of which lends its own cluster."""

    def __init__(self, baseline: Baseline) -> None:
        self._baseline = baseline
        self._confirmed: set[int] = set()
        self._made = Counter[int]()
        self._learning = anyio.Lock()

    async def time_a_start(self, cluster: TrialCluster, recording: Recording) -> None:
        """Allow for the pauses of a process that has work from its very start, as after a restart, before it does any.

        A recording cannot show them, since the controller has rested by the time that it gets its first step.
        """
        settle, usual = cluster.scenario.settle, len(recording.steps[0].writes)
        deadline = anyio.current_time() + settle.timeout
        if not recording.steps[1].writes:
            return
        async with ControllerProcess.open(cluster) as controller:
            with suppress(StepRefused):
                await controller.take_step()
                while len(controller.writes) - len(controller.repeats) <= usual and anyio.current_time() < deadline:
                    if (await controller.rest()).silent > settle.patience or controller.exit_code is not None:
                        break
                    await anyio.sleep(POLL)
            self._baseline.allow_for(controller.pauses)
            await Run(controller, self._baseline).wind_up()

    async def vary(self, cluster: TrialCluster, step: int, suspects: Noise) -> bool:
        """Whether all these fields are noise after all: two recordings often agree on a set's order by chance."""
        if not suspects:
            return False
        async with self._learning:
            while not suspects <= self._baseline.normalizer.varying and self._made[step] < _MOST_RUNS:
                self._made[step] += 1
                # From scratch, since forks share hash seeds, and what only a fork does is not noise.
                ending = await self._play(cluster, step, preload=False, quiet=0)
                self._baseline.learn(ending.suspects)
        return suspects <= self._baseline.normalizer.varying

    async def confirm(self, cluster: TrialCluster, step: int) -> None:
        """Once for each step: raise `ScenarioError` if a patient run leaves the baseline too."""
        if step in self._confirmed:
            return
        self._confirmed.add(step)
        ending = await self._play_patiently(cluster, step, preload=True)
        if not ending.lines:
            return
        if cluster.scenario.preload and not (await self._play_patiently(cluster, step, preload=False)).lines:
            raise ScenarioError(
                f"preload: with no fault, a forked run differs after {cluster.scenario.describe_step(ending.step)}, "
                "and one from scratch does not; leave out any module that does work as it is imported"
                + "".join(f"\n  {line}" for line in ending.lines)
                + f"\nThe controller's log ends:\n{ending.log[-3000:] or '(nothing)'}"
            )
        raise Disagreement(cluster.scenario, ending.step, ending.lines)

    async def _play_patiently(self, cluster: TrialCluster, step: int, *, preload: bool) -> _Ending:
        quiet = min(self._baseline.patience, cluster.scenario.settle.timeout / 3)
        while True:
            ending = await self._play(cluster, step, preload=preload, quiet=quiet)
            if not await self.vary(cluster, ending.step, ending.suspects):
                return ending

    async def _play(self, cluster: TrialCluster, step: int, *, preload: bool, quiet: float) -> _Ending:
        lines: list[str] = []
        async with ControllerProcess.open(cluster, preload=preload) as controller:
            run = Run(controller, self._baseline)
            try:
                await run.play_up_to(step)
                await run.take_step(step)
                await run.settle(fully=True, quiet=quiet)
            except Diverged as divergence:
                lines = list(divergence.args[1:] or divergence.args)
            else:
                await run.wind_up()
        return _Ending(controller.step if lines else step, lines, run.suspects, controller.log())
