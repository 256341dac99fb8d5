"""The `kept` command."""

import json
from collections.abc import Callable, Sequence
from typing import Annotated, Any, NamedTuple

import anyio
import typer

from reconciler.api.settings import Settings
from reconciler.cli.inputs import TextOrJson, namespace_option, parse_owner, set_logging
from reconciler.cli.options import Kubeconfig, KubeContext
from reconciler.controller import program_of
from reconciler.kube.client import Client
from reconciler.kube.errors import ApiError, KindNotServed
from reconciler.kube.kinds import Kind, Object, ObjectKey
from reconciler.loop.adapter import Adapter
from reconciler.loop.previews import Leftover
from reconciler.operator import Operator

_MOST_NAMED = 5


class _Kept(NamedTuple):
    leftover: Leftover
    adapter: Adapter[Any, Any]
    kind: Kind
    key: ObjectKey
    owner_exists: bool

    @property
    def owner(self) -> str:
        return f"{self.kind.name.kind} {self.key}"


def kept_command(operator: Operator) -> Callable[..., None]:
    definitions = [controller.owner.definition for controller in operator.controllers]

    def kept(
        *,
        kind_and_name: Annotated[
            str | None, typer.Argument(metavar="[KIND/NAME]", help="Only what this owner has left. It need not exist.")
        ] = None,
        namespace: Annotated[str | None, namespace_option("The owners' namespace. Default: the context's.")] = None,
        all_namespaces: Annotated[
            bool, typer.Option("--all-namespaces", "-A", help="Look in every namespace.")
        ] = False,
        purge: Annotated[
            bool, typer.Option("--purge", help="Delete the kept objects, and their data, for good.")
        ] = False,
        every: Annotated[bool, typer.Option("--all", help="Allow --purge without KIND/NAME.")] = False,
        dry_run: Annotated[bool, typer.Option("--dry-run", help="Say what --purge would delete.")] = False,
        output_format: TextOrJson = "text",
        kubeconfig: Kubeconfig = None,
        context: KubeContext = None,
    ) -> None:
        """List or purge the Kubernetes objects that owners have kept, such as claims and their passwords.

        Example: kept KIND/acme -n team-a --purge
        """
        set_logging(False)
        only = parse_owner(kind_and_name, definitions) if kind_and_name else None
        if purge and not (only or every):
            raise typer.BadParameter("--purge deletes data, so name an owner as KIND/NAME, or pass --all")
        if all_namespaces and (only or namespace):
            raise typer.BadParameter("--all-namespaces goes with neither KIND/NAME nor --namespace")

        async def run() -> bool:
            settings = Settings(kubeconfig=kubeconfig, context=context)
            async with Client.connect(settings.kubeconfig, settings.context) as client:
                within = "" if all_namespaces else namespace or client.connection.namespace
                found, unseen = await _find(operator, client, within)
                found = [each for each in found if only in (None, (each.kind, each.key.name))]
                if unseen:
                    more = f" and {len(unseen) - _MOST_NAMED} more" if unseen[_MOST_NAMED:] else ""
                    typer.echo(f"note: these could not be listed: {', '.join(unseen[:_MOST_NAMED])}{more}", err=True)
                if purge and found:
                    return await _purge(client, found, dry_run=dry_run)
                _print(found, output_format)
                return True

        raise typer.Exit(0 if anyio.run(run) else 1)

    if definitions:
        kept.__doc__ = (kept.__doc__ or "").replace("KIND/", f"{definitions[0].kind.name.kind.lower()}/")
    return kept


async def _find(operator: Operator, client: Client, namespace: str) -> tuple[list[_Kept], list[str]]:
    """What this operator's owners have released, and what is left of those that are gone."""
    kinds = {
        f"{operator.name + ':' if each.existing else ''}{each.kind.name.unversioned}": each.kind
        for each in (controller.owner.definition for controller in operator.controllers)
    }
    adapters = {name: one for each in operator.controllers for name, one in program_of(each).adapters.items()}
    found, unseen, exists = [], list[str](), dict[str, bool]()
    for adapter in adapters.values():
        leftovers, hidden = await adapter.leftovers(client, namespace)
        unseen += hidden
        for each in leftovers:
            kind_name, *place = each.owner.split("/")
            if (kind := kinds.get(kind_name)) and len(place) == 2 and (not namespace or place[0] in ("", namespace)):
                if each.owner not in exists:
                    exists[each.owner] = await _exists(client, kind, ObjectKey(*place))
                if each.released or not exists[each.owner]:
                    found.append(_Kept(each, adapter, kind, ObjectKey(*place), exists[each.owner]))
    return sorted(found, key=lambda each: (each.owner, each.leftover.rank, str(each.leftover.resource))), unseen


async def _exists(client: Client, kind: Kind, key: ObjectKey) -> bool:
    try:
        return await client.get(kind.name.unversioned, key.name, key.namespace) is not None
    except KindNotServed:
        return False


def _print(found: Sequence[_Kept], output_format: str) -> None:
    rows = [
        {
            "apiVersion": resource.api_version,
            "kind": resource.kind,
            "namespace": resource.namespace,
            "name": resource.name,
            "owner": each.owner,
            "ownerExists": each.owner_exists,
        }
        for each, resource in ((each, each.leftover.resource) for each in found)
    ]
    if output_format == "json":
        typer.echo(json.dumps(rows, indent=2))
        return
    table = [(str(each.leftover.resource), each.owner + ("" if each.owner_exists else " (deleted)")) for each in found]
    width = max((len(name) for name, _ in table), default=0)
    for name, owner in [("OBJECT", "KEPT FROM"), *table] if table else ():
        typer.echo(f"{name:{width}}   {owner}")
    if not table:
        typer.echo("nothing is kept", err=True)


async def _purge(client: Client, found: Sequence[_Kept], *, dry_run: bool) -> bool:
    """Data goes first. If any of an owner's has to stay, so does what unlocks or backs it."""
    held: set[str] = set()
    for each in found:
        resource = each.leftover.resource
        if each.leftover.rank and each.owner in held:
            obstacle = "data that stays may need it"
        else:
            # In a dry run, the data that it would wait for is still there.
            obstacle = "" if dry_run and each.leftover.rank else await each.adapter.obstacle(client, each.leftover)
        if not obstacle and not dry_run:
            try:
                await _delete(client, each)
            except ApiError as error:
                obstacle = "it has just changed, so run this again" if error.code == 409 else error.message
        if obstacle:
            held.add(each.owner)
            typer.echo(f"error: {resource} is not deleted: {obstacle}", err=True)
        else:
            typer.echo(f"{resource} {'would be deleted (dry run)' if dry_run else 'is deleted'}")
    return not held


async def _delete(client: Client, kept: _Kept) -> None:
    """One that has changed, as a volume does when its claim has gone, must have the same marks and no obstacle."""
    resource, patch = kept.leftover.resource, kept.leftover.last_patch
    address, seen = (f"{resource.api_version}/{resource.kind}", resource.name, resource.namespace), resource.data
    for tries_left in reversed(range(5)):
        try:
            if patch:
                unchanged = {"resourceVersion": seen["metadata"]["resourceVersion"]}
                seen, patch = await client.patch(*address, {"metadata": patch["metadata"] | unchanged}), None
            metadata = seen["metadata"]
            await client.delete(*address, uid=metadata["uid"], resource_version=metadata["resourceVersion"])
            return
        except ApiError as error:
            latest = await client.get(*address) if error.code == 409 and tries_left else None
            if not latest or _marks(latest) != _marks(seen) or await kept.adapter.obstacle(client, kept.leftover):
                raise
            seen = latest


def _marks(obj: Object) -> list[object]:
    return [obj["metadata"].get(key) or None for key in ("uid", "labels", "annotations", "ownerReferences")]
