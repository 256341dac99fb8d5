"""A whole crash test: record two undisturbed runs, plan the trials, and run them on one or more clusters."""

import itertools
import tempfile
from collections import deque
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import anyio

from reconciler.kube.errors import KubeError
from reconciler.testing.cluster.binaries import find_binaries, offer_helm
from reconciler.testing.crash import diff, sampling, trials
from reconciler.testing.crash.baseline import Baseline, Disagreement
from reconciler.testing.crash.cluster import TrialCluster
from reconciler.testing.crash.faults import Played, play
from reconciler.testing.crash.forkserver import ForkServers
from reconciler.testing.crash.recording import Recording, record
from reconciler.testing.crash.report import Report
from reconciler.testing.crash.run import log_with_writes
from reconciler.testing.crash.scenario import Scenario, ScenarioError, load_scenario
from reconciler.testing.crash.trials import FAULTS, THEN, Kill, Trial, TrialResult
from reconciler.testing.crash.undisturbed import UndisturbedRuns
from reconciler.testing.errors import LocalClusterError
from reconciler.testing.outside import installed_services

UNDISTURBED = "undisturbed"


async def explore(
    scenario: str | Path,
    *,
    sample: int | None = None,
    seed: int = 0,
    only: Sequence[str] = (),
    jobs: int = 1,
    binaries: Path | None = None,
    progress: Callable[[Report], None] = lambda report: None,
    faults: str | Sequence[str] = "kill",
    shard: tuple[int, int] = (1, 1),
    list_only: bool = False,
    kubernetes_version: str | None = None,
) -> Report:
    """Run a scenario's trials: all, those with the ids in `only`, or a seeded `sample`.

    `faults` is any of kill, error, stale and twice, or all. `shard=(2, 5)` runs the second fifth of the trials. Each
    of the `jobs` has a cluster of its own. Raises `ScenarioError` if no verdict can be reached.
    """
    path, choice = Path(scenario), _Choice(_parse_faults(faults), sample, seed, only, shard)
    try:
        loaded = load_scenario(path, lambda: find_binaries(binaries, kubernetes_version) / "kubectl")
        known = [service.name for service in installed_services()]
        if unknown := sorted(loaded.services.settings.keys() - {*known}):
            raise ScenarioError(
                f"{path}: services.{unknown[0]}: there is no such service; choose from {', '.join([*known, 'http'])}"
            )
        programs = find_binaries(binaries, kubernetes_version)
        offer_helm(binaries, kubernetes_version)
        exploration = _Exploration(
            loaded, Report(path, kubernetes_version=kubernetes_version), choice, progress, list_only
        )
        jobs = min(jobs, 2) if list_only else jobs
        server_numbers = itertools.count(1)

        async def work(directory: Path, job: int) -> None:
            folder, forks = path.parent.absolute(), ForkServers(loaded.preload, server_numbers)
            async with TrialCluster.open(loaded, folder, directory, installed_services(), programs, forks) as cluster:
                await exploration.work(cluster, len(range(job, 2, jobs)))

        with tempfile.TemporaryDirectory(prefix="crashtest-") as directory:
            async with anyio.create_task_group() as tasks:
                for job in range(jobs):
                    tasks.start_soon(work, Path(directory) / str(job), job)
    except* (ScenarioError, LocalClusterError, KubeError) as group:
        failure: BaseException = group
        while isinstance(failure, BaseExceptionGroup):
            failure = failure.exceptions[0]
    else:
        return exploration.finish()
    raise ScenarioError(str(failure))


def _parse_faults(faults: str | Sequence[str]) -> set[str]:
    names = {name.strip() for each in ([faults] if isinstance(faults, str) else faults) for name in each.split(",")}
    for name in sorted(names - {*FAULTS, "all"}):
        raise ScenarioError(f"there is no fault {name!r}; choose from {', '.join(FAULTS)}, or all")
    return {*FAULTS} if "all" in names else names


@dataclass(frozen=True)
class _Choice:
    faults: Collection[str]
    sample: int | None
    seed: int
    only: Sequence[str]
    shard: tuple[int, int]

    def first(self, baseline: Baseline, owners: Collection[str]) -> tuple[list[Trial], dict[str, list[str]]]:
        """The trials to start with, and the ids of those that each flag leaves out. An id needs no `faults`."""
        planned = list(trials.plan_trials(baseline, self.faults, owners))
        chosen = sampling.sample(planned, self.sample, self.seed)
        if self.only:
            wanted = {id.partition(THEN)[0] for id in self.only} - {UNDISTURBED}
            chosen = [each for each in trials.plan_trials(baseline, FAULTS, owners) if each.id in wanted]
            for missing in sorted(wanted - {each.id for each in chosen}):
                raise ScenarioError(
                    f"there is no trial {missing}: the undisturbed run did not make that write this time"
                )
        mine = [each for each in chosen if sampling.in_shard(each, *self.shard)]
        left_out = {
            "only" if self.only else "sample": [each.id for each in planned if each not in chosen],
            "shard": [each.id for each in chosen if each not in mine],
        }
        return mine, {flag: ids for flag, ids in left_out.items() if ids}

    def follows(self, second: Kill) -> bool:
        return second.id in self.only if self.only else "twice" in self.faults


class _Exploration:
    """What the jobs share. They all run on one event loop."""

    def __init__(
        self, scenario: Scenario, report: Report, choice: _Choice, progress: Callable[[Report], None], list_only: bool
    ) -> None:
        self._scenario, self._report, self._choice = scenario, report, choice
        self._progress, self._list_only = progress, list_only
        self._recordings: list[Recording] = []
        self._pending: deque[Trial] = deque()
        self._planned = anyio.Event()

    async def work(self, cluster: TrialCluster, recordings: int) -> None:
        for _ in range(recordings):
            self._recordings.append(await record(cluster))
            if len(self._recordings) == 2:
                await self._plan(cluster)
        await self._planned.wait()
        while self._pending:
            await self._run(cluster, self._pending.popleft())

    def finish(self) -> Report:
        ran = {each.id for each in self._report.results}
        for missing in (id for id in self._choice.only if THEN in id and id not in ran and not self._list_only):
            if not self._report.diverged:
                raise ScenarioError(f"there is no trial {missing}: the recovery did not make that write this time")
            first_diverged = missing.partition(THEN)[0] in {each.id for each in self._report.diverged}
            why = (
                "Its first kill diverges, so no second was made."
                if first_diverged
                else "The recovery did not make that write."
            )
            self._report.results.append(TrialResult(missing, why, "not reached", [why]))
            self._report.planned += 1
            self._report.chosen += 1
        return self._report

    async def _plan(self, cluster: TrialCluster) -> None:
        scenario, report = self._scenario, self._report
        try:
            self._baseline = Baseline(scenario, self._recordings[0], self._recordings[1])
        except Disagreement:
            # One of them may have been cut short, on a busy machine.
            self._recordings = [await record(cluster, scenario.settle.patience) for _ in range(2)]
            self._baseline = Baseline(scenario, self._recordings[0], self._recordings[1])
        self._undisturbed = UndisturbedRuns(self._baseline)
        recording = self._recordings[0]
        if not self._list_only:
            await self._undisturbed.time_a_start(cluster, recording)
        writes = [each for step in recording.steps for each in step.writes]
        report.forbidden = sorted({f"{each.verb} {each.path}" for each in writes if each.status == 403})
        chosen, report.left_out = self._choice.first(self._baseline, cluster.resources_of_steps())
        report.planned = len(chosen) + sum(map(len, report.left_out.values()))
        report.unrepeated = [f"{scenario.describe_step(step)}: {each}" for step, each in self._baseline.unrepeated]
        if lines := _faults_without_a_crash(scenario, self._recordings, self._baseline):
            log = log_with_writes(recording.log, writes)
            report.results.append(TrialResult(UNDISTURBED, "With no crash at all.", "diverged", lines, log))
        elif all(each.status == 403 for each in writes):
            forbidden = f" Forbidden: {', '.join(report.forbidden)}." if writes else ""
            raise ScenarioError(
                f"the controller wrote nothing to be killed at.{forbidden} Its log:\n{recording.log[-3000:]}"
            )
        elif self._list_only:
            report.listed = {each.id: each.describe(scenario) for each in chosen}
        else:
            self._pending.extend(chosen)
        report.chosen = len(self._pending) + len(report.results)
        self._report_progress()
        self._planned.set()

    async def _play(self, cluster: TrialCluster, trial: Trial) -> Played:
        """A trial that only noise stopped has judged nothing yet, so it is played again."""
        while True:
            played = await play(cluster, self._baseline, trial)
            if not await self._undisturbed.vary(cluster, played.step, played.suspects):
                return played

    async def _run(self, cluster: TrialCluster, trial: Trial) -> None:
        result, step, recovery, _ = await self._play(cluster, trial)
        if result.outcome == "not reached":
            # Whether the controller makes a given write can depend on timing, so the trial gets one more try.
            again, step, recovery, _ = await self._play(cluster, trial)
            result = replace(again, seconds=result.seconds + again.seconds)
        if result.outcome == "diverged":
            await self._undisturbed.confirm(cluster, step)
        seconds = (
            [each for each in trial.twice(recovery) if self._choice.follows(each)] if isinstance(trial, Kill) else []
        )
        self._pending.extend(seconds)
        self._report.planned += len(seconds)
        self._report.chosen += len(seconds)
        self._report.results.append(result)
        self._report_progress()

    def _report_progress(self) -> None:
        self._report.learned = sorted(map(str, self._baseline.normalizer.varying))
        self._progress(self._report)


def _faults_without_a_crash(scenario: Scenario, recordings: Sequence[Recording], baseline: Baseline) -> list[str]:
    """A failed check or a leak that trials would miss, since the baseline has it too."""
    if not baseline.checked[-1]:
        failure = max(each.steps[-1].failed_check for each in recordings)
        return [f"after {scenario.describe_step(len(scenario.steps))}:", failure]
    start, end = recordings[0].steps[0].snapshot, recordings[0].steps[-1].snapshot
    applied = {
        (each["kind"], each["metadata"]["name"]) for step in scenario.steps if step.apply for each in step.apply.objects
    }
    remaining = [obj for key, obj in end.objects.items() if (obj["kind"], key.name) in applied and "." in key.kind]
    if remaining or not any(step.delete for step in scenario.steps):
        return []
    kinds = {each.kind for each in end.outside}
    before, after = (
        {key: group for key, group in state.items() if key.kind in kinds}
        for state in (baseline.normalizer.state(start), baseline.states[-1])
    )
    lines = diff.differences(before, after)
    if lines and any(not each.state for each in scenario.services.http):
        lines.append("(judged by the traffic; if that misleads, give the service a state, or put KIND:* in ignore)")
    return ["after everything was deleted:", *lines] if lines else []
