"""The `status` command."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Annotated, Any

import anyio
import typer

from reconciler.api.errors import ReconcileError
from reconciler.api.settings import Settings
from reconciler.cli.inputs import ShowLogs, TextOrJson, namespace_option, parse_owner, set_logging
from reconciler.cli.options import Hook, Kubeconfig, KubeContext, call_hooks, with_flags_of
from reconciler.kube.errors import ApiError, Forbidden, Unreachable
from reconciler.kube.kinds import Kind, Object, ObjectKey
from reconciler.loop.owner import Owner
from reconciler.operator import Operator

if TYPE_CHECKING:
    from reconciler.preview.previewer import Previewer

_INTERVAL = 2.0


def status_command(operator: Operator, hooks: Sequence[Hook]) -> Callable[..., None]:
    definitions = [controller.owner.definition for controller in operator.controllers]

    def complete(incomplete: str) -> list[str]:
        return [text for each in definitions if (text := f"{each.kind.name.kind.lower()}/").startswith(incomplete)]

    def status(
        *,
        kind_and_name: Annotated[
            str, typer.Argument(metavar="KIND/NAME", autocompletion=complete, help="The owner, as for kubectl.")
        ],
        namespace: Annotated[str | None, namespace_option("The owner's namespace. Default: the context's.")] = None,
        keep_watching: Annotated[
            bool, typer.Option("--watch", "-w", help="Show each change, until Ctrl-C or the owner is gone.")
        ] = False,
        output_format: TextOrJson = "text",
        kubeconfig: Kubeconfig = None,
        context: KubeContext = None,
        show_logs: ShowLogs = False,
        **extra: Any,
    ) -> None:
        """Show an owner's components and resources, and what each waits for.

        It reads the resources itself, so it works while the operator is down. Give it the flags that `run` has.
        If you lack the rights or the credentials for that, it shows the operator's report.

        Example: status KIND/acme -n team-a --watch
        """
        from reconciler.cli.status_text import printer

        set_logging(show_logs)
        call_hooks(hooks, extra)
        kind, name = parse_owner(kind_and_name, definitions)
        settings = Settings(kubeconfig=kubeconfig, context=context)
        with printer(as_json=output_format == "json", watching=keep_watching) as show:
            anyio.run(_follow, operator, settings, kind, namespace, name, show, keep_watching)

    if definitions:
        status.__doc__ = (status.__doc__ or "").replace("KIND/", f"{definitions[0].kind.name.kind.lower()}/")
    return with_flags_of(hooks, status)


async def _follow(
    operator: Operator,
    settings: Settings,
    kind: Kind,
    namespace: str | None,
    name: str,
    show: Callable[[Object], None],
    watch: bool,
) -> None:
    from reconciler.preview.previewer import Previewer

    async with Previewer.open(operator, settings) as previewer:
        key = kind.key(namespace or previewer.runtime.client.connection.namespace, name)
        report = await _look(previewer, kind, key)
        if report is None:
            where = f" in namespace {key.namespace}" if key.namespace else ""
            raise ReconcileError(f"there is no {kind.name.kind} {key.name}{where}")
        show(report)
        # Polled, because outside resources have no watch.
        while watch and report:
            await anyio.sleep(_INTERVAL)
            try:
                latest = await _look(previewer, kind, key)
            except (Unreachable, ApiError) as error:
                if isinstance(error, ApiError) and error.refused:
                    raise
                latest = report | {"state": "error", "message": str(error)}
            if latest != report:
                show(latest or report | {"state": "gone", "message": "", "reported": None, "components": []})
            report = latest


async def _look(previewer: "Previewer", kind: Kind, key: ObjectKey) -> Object | None:
    from reconciler.cli.status_report import status_report
    from reconciler.cli.status_reported import operators_report

    preview = await previewer.preview_live(kind, key)
    if preview and (why := preview.denied or preview.unseen):
        events = await _events(previewer, preview.owner) if preview.owner.serving.existing else []
        model = next(each.model for each in previewer.controllers if each.kind == kind)
        return operators_report(preview.owner, why, events, model.definition.columns)
    return status_report(preview) if preview else None


async def _events(previewer: "Previewer", owner: Owner) -> list[Object]:
    client = previewer.runtime.client
    try:
        events = await client.list(
            "v1/Event", owner.key.namespace or "default", fields=f"involvedObject.uid={owner.uid}"
        )
    except Forbidden:
        return []
    return [each for each in events if each.get("source", {}).get("component") == client.field_manager]
