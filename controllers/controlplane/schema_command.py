"""The `schema` command."""

import json
from pathlib import Path
from typing import Annotated, Literal

import anyio
import typer

from controllers.controlplane.api import CONTROL_PLANE
from reconciler import Client, Object, ReconcileError, to_yaml


def _name(text: str) -> str:
    kind, _, name = text.partition("/")
    if kind.lower().removesuffix(".reconciler.dev") not in ("controlplane", "controlplanes"):
        raise typer.BadParameter(f"{text!r} is not controlplane/NAME")
    return name


def schema(
    name: Annotated[str, typer.Argument(parser=_name, metavar="controlplane/NAME", help="The ControlPlane.")],
    namespace: Annotated[
        str | None, typer.Option("--namespace", "-n", help="Its namespace. Default: the context's.")
    ] = None,
    output_format: Annotated[
        Literal["yaml", "json"], typer.Option("--output", "-o", help="The form of the output.")
    ] = "yaml",
    kubeconfig: Annotated[
        Path | None, typer.Option(help="Kubeconfig file. Default: $KUBECONFIG, then ~/.kube/config.")
    ] = None,
    context: Annotated[str | None, typer.Option(help="Context in the kubeconfig. Default: the current one.")] = None,
) -> None:
    """Print the schema that a ControlPlane's values must fit. It takes only the right to read that ControlPlane.

    Example: schema controlplane/acme -n team-a
    """
    plane = anyio.run(_read, name, namespace, kubeconfig, context)
    status, what = plane.get("status") or {}, f"ControlPlane {name}"
    ready: Object = next((each for each in status.get("conditions") or () if each["type"] == "Ready"), {})
    is_current = ready.get("observedGeneration") == plane["metadata"]["generation"]
    if not status.get("valuesSchema"):
        if not is_current:
            raise ReconcileError(f"{what} shows no schema, and the operator has yet to report on its present spec")
        if ready["status"] == "True":
            raise ReconcileError(f"{what} shows no schema: its Blueprint has none, or the operator is too old")
        message = "".join(each if each.isprintable() else " " for each in ready["message"])
        raise ReconcileError(f"{what} shows no schema, and is not Ready: {message}")
    if not is_current:
        typer.echo("note: the operator has yet to see the latest edit, so this is for an earlier spec", err=True)
    found = json.loads(status["valuesSchema"])
    typer.echo(json.dumps(found, indent=2) if output_format == "json" else to_yaml([found]).removesuffix("\n"))


async def _read(name: str, namespace: str | None, kubeconfig: Path | None, context: str | None) -> Object:
    async with Client.connect(kubeconfig, context) as client:
        namespace = namespace or client.connection.namespace
        try:
            plane = await client.get(CONTROL_PLANE, name, namespace)
        except ValueError as error:
            raise ReconcileError(str(error)) from None
    if not plane:
        raise ReconcileError(f"there is no ControlPlane {name} in namespace {namespace}")
    return plane
