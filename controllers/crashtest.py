"""The `crashtest` command."""

import json
import logging
import re
import signal
import textwrap
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, nullcontext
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

SAFE, DIVERGED, NO_VERDICT, INTERRUPTED = 0, 1, 2, 130


def crashtest(
    scenarios: Annotated[list[Path], typer.Argument(metavar="SCENARIO...", help="Scenario files.")],
    sample: Annotated[int | None, typer.Option(min=1, metavar="N", help="Run only N trials of each scenario.")] = None,
    seed: Annotated[int, typer.Option(help="The seed that chooses the sample.")] = 0,
    only: Annotated[
        list[str] | None, typer.Option(metavar="TRIAL", help="Run only this trial. Repeat it for more.")
    ] = None,
    jobs: Annotated[
        int, typer.Option(min=1, help="How many trials run at once. Each has a cluster, of about 500 MiB.")
    ] = 1,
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
    Ctrl-C prints the report of the trials that have ended.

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
    reports, code = _Reports(output, junit), SAFE
    with closing(reports):
        for number, scenario in enumerate(scenarios):
            so_far: list[testing.Report] = []
            try:
                with _progress(so_far) as show:
                    report = anyio.run(partial(explore, scenario, progress=show), backend_options={"use_uvloop": True})
            except KeyboardInterrupt:
                for each in so_far:
                    reports.add(each)
                for path in scenarios[number + len(so_far) :]:
                    reports.add_error(path, f"{path}: interrupted before its first trial")
                raise typer.Exit(INTERRUPTED) from None
            except testing.ScenarioError as error:
                if output == "text" and so_far and so_far[0].results:
                    typer.echo(so_far[0])
                reports.add_error(scenario, str(error))
                code = NO_VERDICT
                continue
            if list_only and not report.diverged:
                reports.add_list(report)
                continue
            reports.add(report)
            idle_shard = report.planned and not report.chosen and not only
            code = max(code, DIVERGED if report.diverged else SAFE if report.passed or idle_shard else NO_VERDICT)
    raise typer.Exit(code)


class _Reports:
    """Writes each scenario's outcome as soon as it is known, since the next scenario may take an hour."""

    def __init__(self, output: Literal["text", "json"], junit: Path | None) -> None:
        self._output, self._junit = output, junit
        self._suites, self._has_documents = ElementTree.Element("testsuites"), False

    def add(self, report: "testing.Report") -> None:
        if self._output == "text":
            typer.echo(report)
        self._write(report.as_json(), report.junit())

    def add_list(self, report: "testing.Report") -> None:
        if self._output == "text":
            typer.echo("".join(f"{id}\t{description}\n" for id, description in report.listed.items()), nl=False)
            typer.echo("".join(f"{each}\n" for each in report.omissions), nl=False, err=True)
        self._write(report.as_json())

    def add_error(self, scenario: Path, message: str) -> None:
        typer.echo(f"error: {message}", err=True)
        suite = ElementTree.Element("testsuite", name=str(scenario), tests="1", errors="1")
        case = ElementTree.SubElement(suite, "testcase", name="scenario")
        ElementTree.SubElement(case, "error", message=ascii(message))
        self._write({"scenario": str(scenario), "error": message}, suite)

    def close(self) -> None:
        if self._has_documents:
            typer.echo("]")

    def _write(self, document: dict[str, Any], *suites: ElementTree.Element) -> None:
        if self._output == "json":
            typer.echo("," if self._has_documents else "[")
            typer.echo(textwrap.indent(json.dumps(document, indent=2), "  "))
            self._has_documents = True
        if self._junit:
            self._suites.extend(suites)
            ElementTree.ElementTree(self._suites).write(self._junit, encoding="utf-8", xml_declaration=True)


@contextmanager
def _progress(so_far: list["testing.Report"]) -> Iterator[Callable[["testing.Report"], None]]:
    """Also keeps the latest report in `so_far`, for a run that is cut short."""
    with _progress_bar() if Console(stderr=True).is_terminal else nullcontext(_progress_line) as show:

        def keep_and_show(report: "testing.Report") -> None:
            so_far[:] = [report]
            show(report)

        yield keep_and_show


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
