"""The `crashtest` command."""

import json
import logging
import re
import signal
import textwrap
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal
from xml.etree import ElementTree

import anyio
import structlog
import typer
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

from controllers.local import Binaries, KubernetesVersion
from reconciler import testing

SAFE, DIVERGED, NO_VERDICT = 0, 1, 2


def crashtest(
    scenarios: Annotated[list[Path], typer.Argument(metavar="SCENARIO...", help="Scenario files.")],
    sample: Annotated[int | None, typer.Option(min=1, metavar="N", help="Run only N trials of each scenario.")] = None,
    seed: Annotated[int, typer.Option(help="Chooses the sample.")] = 0,
    only: Annotated[
        list[str] | None, typer.Option(metavar="TRIAL", help="Run only this trial. Repeat it for more.")
    ] = None,
    jobs: Annotated[int, typer.Option(min=1, help="Trials at once. Each job has a cluster, of about 500 MiB.")] = 1,
    junit: Annotated[
        Path | None, typer.Option(metavar="FILE", dir_okay=False, help="Also write JUnit XML here.")
    ] = None,
    binaries: Binaries = None,
    faults: Annotated[
        list[str] | None, typer.Option(metavar="LIST", help="Any of kill, error, stale, twice; or all. Default: kill.")
    ] = None,
    list_only: Annotated[bool, typer.Option("--list", help="Print the trials, and run none.")] = False,
    shard: Annotated[str, typer.Option(metavar="I/N", help="Run only part I of N, counted from 1.")] = "1/1",
    kubernetes_version: KubernetesVersion = None,
    output: Annotated[Literal["text", "json"], typer.Option("--output", "-o", help="The form of the output.")] = "text",
) -> None:
    """Kill or mislead a controller at every write, and check that it does what an undisturbed run does.

    Exits 0 if it is safe, 1 on a divergence, and 2 for a bad scenario or a controller that cannot start or settle.

    Example: crashtest scenario.yaml --faults all --sample 20 --seed 7
    """
    if junit and not junit.parent.is_dir():
        raise typer.BadParameter(f"there is no folder {junit.parent}", param_hint="--junit")
    part = re.fullmatch(r"([0-9]{1,6})/([0-9]{1,6})", shard)
    if not part or not 1 <= int(part[1]) <= int(part[2]):
        raise typer.BadParameter(f"{shard!r} is not I/N with I from 1 to N, such as 2/4", param_hint="--shard")
    explore = partial(testing.explore, sample=sample, seed=seed, only=only or (), shard=(int(part[1]), int(part[2])))
    explore = partial(explore, faults=faults or "kill", list_only=list_only, jobs=jobs)
    explore = partial(explore, binaries=binaries, kubernetes_version=kubernetes_version)
    # asyncio turns SIGINT into a cancellation. A KeyboardInterrupt of our own would land in some job's task.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    # The explorer's own watches complain while a CRD comes and goes.
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(logging.ERROR))
    suites, code = ElementTree.Element("testsuites"), SAFE
    documents: list[dict[str, Any]] = []
    for scenario in scenarios:
        try:
            with _progress_bar() if Console(stderr=True).is_terminal else nullcontext(_progress_line) as show:
                report = anyio.run(partial(explore, scenario, progress=show))
        except testing.ScenarioError as error:
            typer.echo(f"error: {error}", err=True)
            suite = ElementTree.SubElement(suites, "testsuite", name=str(scenario), tests="1", errors="1")
            ElementTree.SubElement(
                ElementTree.SubElement(suite, "testcase", name="scenario"), "error", message=ascii(str(error))
            )
            documents.append({"scenario": str(scenario), "error": str(error)})
            code = NO_VERDICT
            continue
        documents.append(report.as_json())
        if list_only and not report.diverged:
            if output == "text":
                typer.echo("".join(f"{id}\t{description}\n" for id, description in report.listed.items()), nl=False)
                typer.echo("".join(f"{each}\n" for each in report.omissions), nl=False, err=True)
            continue
        if output == "text":
            typer.echo(report)
        suites.append(report.junit())
        idle_shard = report.planned and not report.chosen and not only
        code = max(code, DIVERGED if report.diverged else SAFE if report.passed or idle_shard else NO_VERDICT)
    if output == "json":
        typer.echo(json.dumps(documents, indent=2))
    if junit:
        ElementTree.ElementTree(suites).write(junit, encoding="utf-8", xml_declaration=True)
    raise typer.Exit(code)


def _progress_line(report: "testing.Report") -> None:
    if report.results:
        last = report.results[-1]
        typer.echo(f"[{len(report.results)}/{report.chosen}] {last.id}: {last.outcome} ({last.seconds:.1f}s)", err=True)
        if last.outcome == "diverged":
            typer.echo(textwrap.indent(report.explain(last), "  "), err=True)
    elif report.chosen:
        typer.echo(f"{report.scenario}: recorded; running {report.chosen} of {report.planned} trials", err=True)


@contextmanager
def _progress_bar() -> Iterator[Callable[["testing.Report"], None]]:
    columns = ("{task.description}", BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True, refresh_per_second=2) as bar:
        task = bar.add_task("recording two undisturbed runs", total=None)

        def show(report: "testing.Report") -> None:
            done = report.results
            if done and done[-1].outcome == "diverged":
                bar.console.out(f"{done[-1].id}: diverged", highlight=False)
                bar.console.out(textwrap.indent(report.explain(done[-1]), "  "), highlight=False)
            bar.update(task, description=f"{len(report.diverged)} diverged", completed=len(done), total=report.chosen)

        yield show
