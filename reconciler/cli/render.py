"""The `render` command."""

import json
from collections.abc import Callable, Sequence
from typing import Annotated, Any, Literal

import anyio
import typer

from reconciler.cli.inputs import Files, ShowLogs, namespace_option, read_files, set_logging
from reconciler.cli.options import Hook, call_hooks, with_flags_of
from reconciler.controller import program_of
from reconciler.kube.files import FileError, to_yaml
from reconciler.operator import Operator


def render_command(operator: Operator, hooks: Sequence[Hook]) -> Callable[..., None]:
    def render(
        *,
        filenames: Files,
        namespace: Annotated[
            str | None, namespace_option("The namespace of owners that name none. Default: default.")
        ] = None,
        output_format: Annotated[
            Literal["yaml", "json"], typer.Option("--output", "-o", help="The form of the output.")
        ] = "yaml",
        show_secrets: Annotated[bool, typer.Option("--show-secrets", help="Print secret values, not ***.")] = False,
        show_logs: ShowLogs = False,
        **extra: Any,
    ) -> None:
        """Print the objects that the owners in these files should have. Needs no cluster.

        Whatever a render reads, such as a Blueprint or a Secret, must be in the files too.

        Example: render -f blueprint.yaml -f acme.yaml
        """
        from reconciler.preview.differences import masked
        from reconciler.preview.offline import render_all

        set_logging(show_logs)
        call_hooks(hooks, extra)
        controllers, manifests = (
            [program_of(each).check() for each in operator.controllers],
            read_files(filenames, namespace),
        )
        renderings = anyio.run(render_all, controllers, manifests, namespace or "default")
        sections = []
        for each in renderings:
            owner = f"{each.owner.kind.name.kind} {each.owner.key}"
            for error in each.errors:
                typer.echo(f"error: {owner}: {error}", err=True)
            for missed in each.missed:
                typer.echo(f"note: {owner} reads {missed}, which is not in the files", err=True)
            sections += [
                (f"{owner}, component {name}", document if show_secrets else masked(document, each.redactor.mask))
                for name, documents in each.documents.items()
                for document in documents
            ]
        # Part of the objects would look like all of them to whatever reads the output.
        if any(each.errors for each in renderings):
            raise typer.Exit(1)
        kinds = [each.kind for each in controllers if each.default_adapter or each.components]
        if not any(each.dependencies or each.owner.kind in kinds for each in renderings):
            wanted = " or ".join(str(kind.name) for kind in kinds) or "kind with components"
            raise FileError(f"there is nothing to render: the files hold no {wanted}")
        if output_format == "json":
            items = [document for _, document in sections]
            typer.echo(json.dumps({"apiVersion": "v1", "kind": "List", "items": items}, indent=2))
        else:
            for source, document in sections:
                typer.echo(f"---\n# {' '.join(source.split())}\n{to_yaml([document])}", nl=False)

    return with_flags_of(hooks, render)
