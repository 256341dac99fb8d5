"""A whole crash test: record two undisturbed runs, plan the trials, and run them on one or more clusters."""

import random
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import anyio

from reconciler.kube.errors import KubeError
from reconciler.testing.crash import diff
from reconciler.testing.crash.cluster import TrialCluster
from reconciler.testing.crash.recording import Baseline, Recording, compare, record
from reconciler.testing.crash.report import Report
from reconciler.testing.crash.run import log_with_writes, run_trial
from reconciler.testing.crash.scenario import Scenario, ScenarioError, load_scenario
from reconciler.testing.crash.trials import Trial, TrialResult, plan_trials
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
) -> Report:
    """Run a scenario's trials: all, those with the ids in `only`, or a seeded `sample`.

    Each of the `jobs` has a cluster of its own. Raises `ScenarioError` if no verdict can be reached.
    """
    path = Path(scenario)
    loaded = load_scenario(path)
    known = [service.name for service in installed_services()]
    if unknown := sorted(loaded.services.keys() - {*known}):
        raise ScenarioError(f"{path}: services.{unknown[0]}: there is no such service; choose from {', '.join(known)}")
    report, planned = Report(path), anyio.Event()
    recordings: list[Recording] = []
    baselines: list[Baseline] = []
    pending: list[Trial] = []

    def plan() -> None:
        baselines.append(baseline := compare(loaded, *recordings))
        trials = list(plan_trials(baseline.writes))
        report.planned, report.learned = (
            len(trials),
            sorted(f"{key}: {path}" for key, path in baseline.normalizer.varying),
        )
        if leak := _undisturbed_leak(loaded, recordings[0], baseline):
            report.results.append(leak)
        elif not any(baseline.writes):
            raise ScenarioError(f"the controller wrote nothing to be killed at. Its log:\n{recordings[0].log[-3000:]}")
        else:
            pending.extend(reversed(_choose(trials, sample, seed, only)))
        report.chosen = len(pending) + len(report.results)
        progress(report)
        planned.set()

    async def work(directory: Path, job: int) -> None:
        async with TrialCluster.open(
            loaded, path.parent.absolute(), directory, installed_services(), binaries
        ) as cluster:
            for _ in range(job, 2, jobs):
                recordings.append(await record(cluster))
                if len(recordings) == 2:
                    plan()
            await planned.wait()
            while pending:
                trial = pending.pop()
                result = await run_trial(cluster, baselines[0], trial)
                if result.outcome == "not reached":
                    # Whether the controller makes a given write can depend on timing, so the trial gets one more try.
                    again = await run_trial(cluster, baselines[0], trial)
                    result = replace(again, seconds=result.seconds + again.seconds)
                report.results.append(result)
                progress(report)

    with tempfile.TemporaryDirectory(prefix="crashtest-") as directory:
        try:
            async with anyio.create_task_group() as tasks:
                for job in range(jobs):
                    tasks.start_soon(work, Path(directory) / str(job), job)
        except* (ScenarioError, LocalClusterError, KubeError) as group:
            failure: BaseException = group
            while isinstance(failure, BaseExceptionGroup):
                failure = failure.exceptions[0]
        else:
            return report
    raise ScenarioError(str(failure))


def _choose(trials: list[Trial], sample: int | None, seed: int, only: Sequence[str]) -> list[Trial]:
    if only:
        if missing := sorted({*only} - {trial.id for trial in trials} - {UNDISTURBED}):
            raise ScenarioError(
                f"there is no trial {missing[0]}: the undisturbed run did not make that write this time"
            )
        return [trial for trial in trials if trial.id in only]
    # Ranked by id, so that a write which comes and goes with timing does not reshuffle the rest of the sample.
    chosen = sorted(trials, key=lambda trial: random.Random(f"{seed}/{trial.id}").random())[:sample]
    return [trial for trial in trials if trial in chosen]


def _undisturbed_leak(scenario: Scenario, recording: Recording, baseline: Baseline) -> TrialResult | None:
    """Finds a leak that needs no crash. Trials would miss it, since the baseline has the same leak."""
    start, end = recording.snapshots[0], recording.snapshots[-1]
    applied = {
        (each["kind"], each["metadata"]["name"]) for step in scenario.steps if step.apply for each in step.apply.objects
    }
    deleted = {step.delete.partition("/")[2] for step in scenario.steps if step.delete}
    remaining = [obj for key, obj in end.objects.items() if (obj["kind"], key.name) in applied and "." in key.kind]
    if not deleted or remaining:
        return None
    kinds = {each.kind for each in end.outside}
    before, after = (
        {key: group for key, group in state.items() if key.kind in kinds}
        for state in (baseline.normalizer.state(start), baseline.states[-1])
    )
    if not (lines := diff.differences(before, after)):
        return None
    log = log_with_writes(recording.log, [request for step in recording.requests for request in step])
    return TrialResult(UNDISTURBED, "With no crash at all.", "diverged", ["after everything was deleted:", *lines], log)
