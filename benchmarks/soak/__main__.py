"""Run the soak, and exit with 1 if anything leaked, grew, had two writers, was wrongly deleted or did not converge."""

from pathlib import Path
from typing import Annotated

import anyio
import typer

from benchmarks.soak import crowds
from benchmarks.soak.churn import churn
from benchmarks.soak.failover import failover


def main(
    minutes: Annotated[float, typer.Option(min=0, help="How long to churn under faults; 0 skips that part.")] = 60,
    seed: Annotated[int, typer.Option(help="Decides the edits, kills and outages.")] = 1,
    extras: Annotated[bool, typer.Option(help="Also time failover, and run thousands of owners.")] = True,
    logs: Annotated[Path | None, typer.Option(help="A folder in which to keep the logs of the churn.")] = None,
) -> None:
    """Churn owners of every sort under sharded replicas that come and go, and under constant faults."""
    failures = anyio.run(churn, minutes * 60, seed, logs) if minutes else []
    if extras:
        failures += anyio.run(failover, seed)
        failures += anyio.run(crowds.come_and_go) + anyio.run(crowds.restart_under_edits)
    print("\n".join(f"FAILED: {failure}" for failure in failures[:50]) or "ok")
    raise typer.Exit(1 if failures else 0)


if __name__ == "__main__":
    typer.run(main)
