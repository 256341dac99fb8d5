"""The `run` command."""

import signal
from collections.abc import Callable, Sequence
from typing import Annotated, Any

import anyio
import typer

from reconciler.api.settings import Settings
from reconciler.cli.options import Hook, Kubeconfig, KubeContext, call_hooks, duration_option, with_flags_of
from reconciler.operator import Operator, own_code
from reconciler.process import memory
from reconciler.process.logs import LogFormat, LogLevel, configure_logs
from reconciler.process.shard_leases import MOST_SHARDS


def run_command(operator: Operator, hooks: Sequence[Hook]) -> Callable[..., None]:
    """The command, with each hook's parameters as further flags."""

    def run(
        *,
        kubeconfig: Kubeconfig = None,
        context: KubeContext = None,
        namespace: Annotated[
            list[str] | None, typer.Option(help="Serve only the owners in this namespace. Repeat it for more.")
        ] = None,
        selector: Annotated[str, typer.Option(help="Serve only the owners that match this label selector.")] = "",
        controllers: Annotated[str, typer.Option(help="Run only these controllers, separated by commas.")] = "",
        shards: Annotated[
            int, typer.Option(min=1, max=MOST_SHARDS, help="Hash the owners into shards, which the replicas divide.")
        ] = Settings.shards,
        workers: Annotated[
            int, typer.Option(min=1, help="How many owners of one namespace are reconciled at once.")
        ] = Settings.workers,
        leader_elect: Annotated[bool, typer.Option(help="Write only while holding the operator's Lease.")] = True,
        leader_election_namespace: Annotated[
            str,
            typer.Option(
                help="Where the Lease is. Default: where the operator is installed, else the first --namespace by "
                "name, else the Pod's own, else default."
            ),
        ] = "",
        metrics_bind_address: Annotated[str, typer.Option(help="HOST:PORT for /metrics, or 0 for none.")] = "0",
        health_probe_bind_address: Annotated[
            str, typer.Option(help="HOST:PORT for /healthz and /readyz, or 0 for none.")
        ] = "0",
        settle_window: Annotated[
            float, duration_option("The longest that a write takes to become visible.")
        ] = Settings.settle_window,
        webhook_bind_address: Annotated[
            str, typer.Option(help="HOST:PORT for webhooks, if there are any. Default: :9443, or as the URL says.")
        ] = "",
        webhook_url: Annotated[
            str, typer.Option(help="Where the API server reaches a process that is outside the cluster.")
        ] = "",
        webhook_certificate_lifetime: Annotated[
            float, duration_option("How long the webhooks' certificate lasts. Renewed after two thirds.")
        ] = Settings.webhook_certificate_lifetime,
        log_format: Annotated[
            LogFormat, typer.Option(help="With auto, logs are text on a terminal, else JSON.")
        ] = "auto",
        log_level: Annotated[LogLevel, typer.Option(help="The least severe level that is logged.")] = "info",
        **extra: Any,
    ) -> None:
        """Run the controllers until SIGTERM or Ctrl-C.

        Example: run --no-leader-elect --namespace team-a
        """
        configure_logs(log_format, log_level, own_code(operator))
        call_hooks(hooks, extra)
        settings = Settings(
            kubeconfig=kubeconfig,
            context=context,
            namespace=",".join(namespace or ()),
            selector=selector,
            controllers=[name.strip() for name in controllers.split(",") if name.strip()],
            shards=shards,
            workers=workers,
            leader_elect=leader_elect,
            leader_election_namespace=leader_election_namespace,
            metrics_bind_address=metrics_bind_address,
            health_probe_bind_address=health_probe_bind_address,
            settle_window=settle_window,
            webhook_bind_address=webhook_bind_address,
            webhook_url=webhook_url,
            webhook_certificate_lifetime=webhook_certificate_lifetime,
        )
        memory.tune()
        anyio.run(_until_signalled, operator, settings, backend_options={"use_uvloop": True})

    return with_flags_of(hooks, run)


async def _until_signalled(operator: Operator, settings: Settings) -> None:
    """The first signal lets the reconciles under way finish. The second does not wait."""
    stop = anyio.Event()

    async def listen() -> None:
        async for _ in signals:
            if stop.is_set():
                tasks.cancel_scope.cancel()
            stop.set()

    with anyio.open_signal_receiver(signal.SIGTERM, signal.SIGINT) as signals:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(listen)
            tasks.start_soon(memory.keep_trimming)
            await operator.run(settings, stop=stop)
            tasks.cancel_scope.cancel()
