"""The `plan` command."""

import json
import traceback
from collections.abc import Callable, Sequence
from typing import Annotated, Any

import anyio
import typer

from reconciler.api.settings import Settings
from reconciler.cli.failures import FIXABLE, first_of
from reconciler.cli.inputs import Files, ShowLogs, TextOrJson, namespace_option, read_files, set_logging
from reconciler.cli.options import Hook, Kubeconfig, KubeContext, call_hooks, with_flags_of
from reconciler.kube.client import Client
from reconciler.kube.kinds import Object
from reconciler.operator import Operator

_EXIT_CODES = {"same": 0, "differs": 1, "error": 2}


def plan_command(operator: Operator, hooks: Sequence[Hook]) -> Callable[..., None]:
    def plan(
        *,
        filenames: Files,
        namespace: Annotated[
            str | None, namespace_option("The namespace of objects that name none. Default: the context's.")
        ] = None,
        output_format: TextOrJson = "text",
        field_manager: Annotated[
            str, typer.Option(help="The field manager that will apply the files, if server-side.")
        ] = "kubectl",
        kubeconfig: Kubeconfig = None,
        context: KubeContext = None,
        show_logs: ShowLogs = False,
        **extra: Any,
    ) -> None:
        """Show what the operator would do if these files were applied. Writes nothing.

        Exits 0 if nothing would change, 1 if something would, and 2 on an error. Give it the flags that `run` has.

        Example: plan -f acme.yaml -n team-a
        """
        try:
            from reconciler.cli.plan_text import print_plan

            set_logging(show_logs)
            call_hooks(hooks, extra)
            manifests, settings = read_files(filenames, namespace), Settings(kubeconfig=kubeconfig, context=context)
            report = anyio.run(_report, operator, settings, manifests, namespace, field_manager)
            if output_format == "json":
                typer.echo(json.dumps(report, indent=2))
            else:
                print_plan(report)
        except (typer.BadParameter, typer.Exit):
            raise
        except Exception as error:
            # Python's exit code for an exception is 1, which here means "differs".
            cause = first_of(error)
            message = f"error: {cause}" if isinstance(cause, FIXABLE) else traceback.format_exc()
            typer.echo(message, err=True)
            raise typer.Exit(_EXIT_CODES["error"]) from None
        raise typer.Exit(_EXIT_CODES[report["result"]])

    return with_flags_of(hooks, plan)


async def _report(
    operator: Operator, settings: Settings, manifests: Sequence[Object], namespace: str | None, field_manager: str
) -> Object:
    from reconciler.cli.plan_report import plan_report
    from reconciler.preview.previewer import Previewer
    from reconciler.preview.proposal import preview_all, propose

    async with Previewer.open(operator, settings) as previewer:
        connection = previewer.runtime.client.connection
        proposed = await propose(Client(connection, field_manager), manifests, namespace or connection.namespace)
        return plan_report(proposed, *await preview_all(previewer, proposed))
