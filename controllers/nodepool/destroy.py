"""`destroy aws`."""

from typing import Annotated

import anyio
import typer

from adapters.aws import tags
from adapters.aws.cleanup.destroyer import Destroyer
from adapters.aws.ec2.client import Ec2
from adapters.aws.state import Instance
from controllers.nodepool.flags import Region, checked_cluster_id
from reconciler import Clock, ReconcileError, duration_option


def destroy(
    cluster_id: Annotated[str, typer.Option(callback=checked_cluster_id, help="The value of the cluster tag.")],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show what would be removed.")] = False,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask first.")] = False,
    aws_region: Region = "",
    timeout: Annotated[float, duration_option("How long to wait for it all to go.")] = 900,
) -> None:
    """Terminate a cluster's instances and release its hosts. Needs no cluster. Stop the operator first.

    Example: destroy aws --cluster-id 6f1c0c1e-58a7-4f0b-9d6e-0c2f5b8a1d34 --dry-run
    """

    async def run() -> dict[str, str]:
        async with Ec2.connect(aws_region) as ec2:
            destroyer = Destroyer(ec2, Clock(), cluster_id, typer.echo)
            found = (await destroyer.list_machines()).live
            for each in found:
                kind = "instance" if isinstance(each, Instance) else "host"
                typer.echo(f"{kind:<9}{each.id:<21}{each.state:<15}{each.zone:<13}{each.tags.get(tags.OWNER, '')}")
            for host in destroyer.supplied:
                typer.echo(f"Keeping {host.id}: it has no {tags.OWNER} tag, so no NodePool allocated it.")
            for copy in destroyer.copies:
                typer.echo(f"Keeping {copy.id}: its client token shows that no NodePool launched it.")
            if not found and not destroyer.supplied and not destroyer.copies and not destroyer.failures:
                typer.echo(f"Nothing in {ec2.region} is tagged {tags.CLUSTER}={cluster_id}.")
            if found and not dry_run:
                if not yes and not _confirmed(f"Terminate and release these {len(found)} in {ec2.region}?"):
                    raise ReconcileError("nothing was removed; answer y, or pass --yes")
                await destroyer.run(found, timeout)
                if not destroyer.failures:
                    typer.echo("All are gone.")
            return destroyer.failures

    failures = anyio.run(run)
    by_cause: dict[str, list[str]] = {}
    for subject, cause in failures.items():
        by_cause.setdefault(cause, []).extend([] if subject in cause else [subject])
    for cause, subjects in by_cause.items():
        typer.echo(f"error: {', '.join(subjects)}: {cause}" if subjects else f"error: {cause}", err=True)
    raise typer.Exit(1 if failures else 0)


def _confirmed(question: str) -> bool:
    try:
        return typer.confirm(question)
    except typer.Abort:
        # There is no one to answer, as in a script.
        return False
