"""`destroy aws`."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import anyio
import typer
from pydantic import ValidationError

from adapters.aws import tags
from adapters.aws.cleanup.destroyer import Destroyer
from adapters.aws.ec2.client import Ec2, NoRegion
from adapters.aws.ec2.roles import EXTERNAL_ID, ROLE_ARN, Role
from adapters.aws.pool.accounts import Route
from adapters.aws.state import Instance
from controllers.nodepool.account_api import ACCOUNTS, AWSAccountSpec, account_of
from controllers.nodepool.flags import Region, checked_cluster_id
from reconciler import Clock, ReconcileError, duration_option, read_manifests


def destroy(
    cluster_id: Annotated[
        str, typer.Option(callback=checked_cluster_id, help="The cluster's id, as in its machines' tags.")
    ],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show what would be removed.")] = False,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask first.")] = False,
    aws_region: Region = "",
    role_arn: Annotated[str | None, typer.Option(help="Assume this role, and look in its account.")] = None,
    external_id: Annotated[str | None, typer.Option(help="The external id that the role asks for.")] = None,
    accounts: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also look wherever the AWSAccounts in this file lead.")
    ] = None,
    timeout: Annotated[float, duration_option("How long to wait for it all to go, in each account.")] = 900,
) -> None:
    """Terminate a cluster's instances and release its hosts. Needs no cluster. Stop the operator first.

    Example: destroy aws --cluster-id 6f1c0c1e-58a7-4f0b-9d6e-0c2f5b8a1d34 --dry-run
    """
    destruction, first = (
        _Destruction(cluster_id, dry_run, yes, timeout, has_accounts=accounts is not None),
        Route(aws_region, _role(role_arn, external_id)),
    )
    if accounts is None:
        failures = anyio.run(destruction.run, first)
    else:
        failures = {}
        for route, title in ({first: "Your own account"} | _routes(accounts)).items():
            typer.echo(f"{title}:")
            try:
                found = anyio.run(destruction.run, route)
            except NoRegion:
                typer.echo("Not looked at, since no region is configured.")
            except ReconcileError as error:
                failures[title] = str(error)
            else:
                failures |= {f"{title}, {subject}": cause for subject, cause in found.items()}
    by_cause: dict[str, list[str]] = {}
    for subject, cause in failures.items():
        by_cause.setdefault(cause, []).extend([] if subject in cause else [subject])
    for cause, subjects in by_cause.items():
        typer.echo(f"error: {', '.join(subjects)}: {cause}" if subjects else f"error: {cause}", err=True)
    raise typer.Exit(1 if failures else 0)


def _role(arn: str | None, external_id: str | None) -> Role | None:
    if arn is not None and not re.fullmatch(ROLE_ARN, arn):
        example = "arn:aws:iam::123456789012:role/nodes"
        raise typer.BadParameter(f"{arn!r} is not a role such as {example}", param_hint="--role-arn")
    if external_id is not None and not (arn and re.fullmatch(EXTERNAL_ID, external_id)):
        advice = "give it with --role-arn, as two or more letters, digits and _+=,.@:/-"
        raise typer.BadParameter(advice, param_hint="--external-id")
    return Role(arn, external_id or "") if arn else None


def _routes(file: Path) -> dict[Route, str]:
    routes: dict[Route, str] = {}
    for manifest in (each for each in read_manifests(file) if each["kind"] == ACCOUNTS.kind.name.kind):
        title = f"AWSAccount {manifest['metadata']['name']}"
        try:
            # With its roleARN mistyped, an AWSAccount would lead to your own account, and seem empty.
            spec = AWSAccountSpec.model_validate(manifest.get("spec", {}), extra="forbid")
        except ValidationError as error:
            faults = (f"{'.'.join(map(str, ('spec', *each['loc'])))}: {each['msg']}" for each in error.errors())
            raise ReconcileError(f"{file}: {title}: {'; '.join(faults)}") from None
        routes.setdefault(account_of(manifest["metadata"]["name"], spec).route, title)
    if not routes:
        raise ReconcileError(f"{file} has no AWSAccount; save them with `kubectl get awsaccounts -o yaml`")
    return routes


@dataclass(frozen=True)
class _Destruction:
    cluster_id: str
    dry_run: bool
    yes: bool
    timeout: float
    has_accounts: bool

    async def run(self, route: Route) -> dict[str, str]:
        """Returns the cause of each failure, by its subject."""
        async with Ec2.connect(route.region, role=route.role) as ec2:
            where = f"{ec2.region} of {route.role.account_id}" if route.role else ec2.region
            destroyer = Destroyer(ec2, Clock(), self.cluster_id, typer.echo)
            found = (await destroyer.list_machines()).live
            if not self.has_accounts:
                typer.echo("Searching one account and region. For pools with an AWSAccount, pass --accounts.")
            for each in found:
                kind = "instance" if isinstance(each, Instance) else "host"
                typer.echo(f"{kind:<9}{each.id:<21}{each.state:<15}{each.zone:<13}{each.tags.get(tags.OWNER, '')}")
            for host in destroyer.supplied:
                typer.echo(f"Keeping {host.id}: it has no {tags.OWNER} tag, so no NodePool allocated it.")
            for copy in destroyer.copies:
                typer.echo(f"Keeping {copy.id}: its client token shows that no NodePool launched it.")
            if not found and not destroyer.supplied and not destroyer.copies and not destroyer.failures:
                typer.echo(f"Nothing in {where} is tagged {tags.CLUSTER}={self.cluster_id}.")
            if found and not self.dry_run:
                if not self.yes and not _confirmed(f"Terminate and release these {len(found)} in {where}?"):
                    raise ReconcileError("nothing was removed; answer y, or pass --yes")
                await destroyer.run(found, self.timeout)
                if not destroyer.failures:
                    typer.echo("All are gone.")
            return destroyer.failures


def _confirmed(question: str) -> bool:
    try:
        return typer.confirm(question)
    except typer.Abort:
        # There is no one to answer, as in a script.
        return False
