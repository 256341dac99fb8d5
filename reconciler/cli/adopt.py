"""The `adopt` command."""

from collections.abc import Callable, Sequence
from typing import Annotated, Any

import anyio
import typer

from reconciler.api.errors import ReconcileError
from reconciler.api.plan import Step
from reconciler.api.settings import Settings
from reconciler.cli.inputs import namespace_option, parse_owner, set_logging
from reconciler.cli.options import Hook, Kubeconfig, KubeContext, call_hooks, with_flags_of
from reconciler.controller.operator import BaseOperator
from reconciler.kube.client import Client
from reconciler.kube.kinds import Kind

_OVERWRITES = (
    "the operator then makes these match its manifests, and drops the other settings of the tool that made them; "
    "to compare first, pipe `render --show-secrets` into `kubectl diff -n NAMESPACE -f -`"
)


def adopt_command(operator: BaseOperator, hooks: Sequence[Hook]) -> Callable[..., None]:
    definitions = [controller.owner.definition for controller in operator.controllers]

    def adopt(
        *,
        kind_and_name: Annotated[str, typer.Argument(metavar="KIND/NAME", help="The owner, as for kubectl.")],
        namespace: Annotated[str | None, namespace_option("The owner's. Default: the context's.")] = None,
        dry_run: Annotated[bool, typer.Option("--dry-run", help="List the objects, and change nothing.")] = False,
        force: Annotated[bool, typer.Option("--force", help="Also take what another owner or controller has.")] = False,
        kubeconfig: Kubeconfig = None,
        context: KubeContext = None,
        **extra: Any,
    ) -> None:
        """Let an owner take over every object that it wants and that exists already.

        From then on the operator updates and prunes them. `plan` shows what it will change.

        Example: adopt KIND/acme -n team-a --dry-run
        """
        set_logging(False)
        call_hooks(hooks, extra)
        kind, name = parse_owner(kind_and_name, definitions)
        settings = Settings(kubeconfig=kubeconfig, context=context)
        steps, errors = anyio.run(_conflicts, operator, settings, kind, namespace, name)
        taken = [step for step in steps if force or not step.reason]
        errors += (f"{step.target} {step.reason}; to take it, pass --force" for step in steps if step not in taken)
        anyio.run(_mark, settings, taken, dry_run)
        if taken:
            typer.echo(f"note: {_OVERWRITES}", err=True)
        for error in errors:
            typer.echo(f"error: {error}", err=True)
        if not steps and not errors:
            typer.echo("there is nothing to adopt")
        raise typer.Exit(1 if errors else 0)

    if definitions:
        adopt.__doc__ = (adopt.__doc__ or "").replace("KIND/", f"{definitions[0].kind.name.kind.lower()}/")
    return with_flags_of(hooks, adopt)


async def _conflicts(
    operator: BaseOperator, settings: Settings, kind: Kind, namespace: str | None, name: str
) -> tuple[Sequence[Step], list[str]]:
    """What could be adopted, and why there may be more."""
    from reconciler.preview.previewer import Previewer

    async with Previewer.open(operator, settings) as previewer:
        key = kind.key(namespace or previewer.runtime.client.connection.namespace, name)
        if not (preview := await previewer.preview_live(kind, key)):
            raise ReconcileError(f"there is no {kind.name.kind} {key}; create it first")
    unknown = [f"{each.name}: {each.unknown}" for each in preview.decision.components if each.unknown]
    errors = [f"not all that it wants is known, so run this again later: {each}" for each in preview.errors or unknown]
    return preview.adoptions, [preview.redactor.mask(each) for each in errors]


async def _mark(settings: Settings, steps: Sequence[Step], dry_run: bool) -> None:
    async with Client.connect(settings.kubeconfig, settings.context, field_manager="reconciler-adopt") as client:
        for target in (step.target for step in steps):
            if not dry_run:
                await client.patch(f"{target.api_version}/{target.kind}", target.name, target.namespace, target.data)
            typer.echo(f"{target} {'would be adopted (dry run)' if dry_run else 'is marked for adoption'}")
