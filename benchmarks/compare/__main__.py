"""Run every measurement, print the tables, and exit with 1 if a target is missed."""

import compileall
import statistics
import sys
from pathlib import Path
from typing import Annotated

import anyio
import typer

from benchmarks.compare import planes, report, stack
from benchmarks.compare.chart import chart
from benchmarks.compare.report import Row
from benchmarks.compare.trial import COMMANDS, LIMIT, OURS, Figures, prepared
from benchmarks.rig import ROOT

WIDGETS, MANY_WIDGETS = 1000, 5000


async def _trial(contender: str, count: int, *, is_first: bool = True) -> Figures:
    async with prepared(contender, count) as trial:
        figures = await trial.run(cold_only=contender == LIMIT or count == MANY_WIDGETS, briefly=not is_first)
    print(f"{contender}, {count}:", *(f"{key}={value:.5g}" for key, value in figures.items()), file=sys.stderr)
    return figures


async def _compare(rounds: int) -> dict[str, Figures]:
    names = list(COMMANDS)
    runs: dict[str, list[Figures]] = {name: [] for name in names}
    for turn in range(rounds):
        # Each goes first once, in case the machine gets slower or faster as it runs.
        for name in names[turn % len(names) :] + names[: turn % len(names)]:
            runs[name].append(await _trial(name, WIDGETS, is_first=not turn))
    return {
        name: {key: statistics.median(run[key] for run in each if key in run) for key in each[0]}
        for name, each in runs.items()
    }


async def _at_scale(small: Figures, rounds: int) -> list[Row]:
    rows = report.scaled(small, await _trial(OURS, MANY_WIDGETS), WIDGETS, MANY_WIDGETS)
    together, apart = await stack.measure()
    share = f"{together / apart:.2f} × sending them one by one"
    return [
        *rows,
        Row(
            f"One owner of {stack.OBJECTS} objects, 20 ms away",
            (f"{together:.2f} s", "", "", "", share),
            "at most 0.25 ×",
            together <= apart / 4,
        ),
        *(report.chain(link, *costs) for link, costs in (await stack.chains()).items()),
        *report.control_planes(*await planes.beside_release(rounds)),
        *(report.loop(feature, *costs) for feature, costs in (await planes.loops()).items()),
        Row(f"NodePool of {planes.INSTANCES:,} instances", (*report.cost(await planes.node_pool()), "")),
    ]


def main(
    rounds: Annotated[int, typer.Option(min=1, help="Runs of each contender to take the median of.")] = 3,
    scale: Annotated[bool, typer.Option(help="Also run the large workloads.")] = True,
    svg: Annotated[Path | None, typer.Option(help="Write the chart here.")] = None,
) -> None:
    """Measure reconciler beside kopf and a script that only sends the writes."""
    # Installed packages come compiled, and a checkout may not be.
    for package in ("adapters", "benchmarks", "controllers", "reconciler"):
        compileall.compile_dir(ROOT / package, quiet=1)
    figures = anyio.run(_compare, rounds)
    rows = report.compared(figures, WIDGETS)
    print(report.table(("Measure", *figures, "Ratio"), rows), flush=True)
    if svg:
        svg.write_text(chart(figures))
    if scale:
        large = anyio.run(_at_scale, figures[OURS], rounds)
        print("\n" + report.table(("Workload", "Wall", "CPU", "Peak memory", "Requests", "Scaling"), large))
        rows += large
    missed = [f"missed: {row.measure}: {row.target}" for row in rows if not row.met]
    print("", *missed, sep="\n")
    raise typer.Exit(1 if missed else 0)


if __name__ == "__main__":
    typer.run(main)
