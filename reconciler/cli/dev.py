"""The `dev` command, and the hidden one by which it starts the operator."""

import signal
from collections.abc import AsyncIterator
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import anyio
import typer

from reconciler.kube.errors import ConfigurationError
from reconciler.operator import Operator

_START = "dev-start"
_FOLDER = ".dev-cluster"

_Samples = Annotated[
    list[Path] | None,
    typer.Option(
        "--filename",
        "-f",
        exists=True,
        help="Apply this file or folder, and again when it changes. Repeatable. Default: sample.yaml, if it is there.",
    ),
]
_Crds = Annotated[list[Path] | None, typer.Option(exists=True, help="A file or folder of further CRDs. Repeatable.")]
_RunFlags = Annotated[list[str] | None, typer.Argument(metavar="[-- FLAGS]", help="Further flags for run.")]


def add_dev_commands(app: typer.Typer, operator: Operator) -> None:
    @app.command()
    def dev(
        run_flags: _RunFlags = None,
        *,
        samples: _Samples = None,
        crds: _Crds = None,
        watch: Annotated[
            list[Path] | None, typer.Option(exists=True, help="Also restart for any change here. Repeatable.")
        ] = None,
        directory: Annotated[
            Path | None, typer.Option("--dir", help=f"Where the cluster is kept. Default: {_FOLDER} in the project.")
        ] = None,
        binaries: Annotated[
            Path | None, typer.Option(help="A folder with the control plane's programs, instead of a download.")
        ] = None,
        kubernetes_version: Annotated[
            str | None, typer.Option(metavar="VERSION", help="The Kubernetes version to run, such as 1.31.")
        ] = None,
    ) -> None:
        """Run the operator on a local cluster, under its own roles, and start it again at each save.

        Example: dev -f sample.yaml --watch data
        """
        from reconciler import testing
        from reconciler.testing.cluster.local import free_port
        from reconciler.testing.dev.folder import say
        from reconciler.testing.dev.project import Project
        from reconciler.testing.dev.supervisor import Supervisor
        from reconciler.testing.errors import require_local_extra

        for flag in {each.partition("=")[0] for each in run_flags or ()} & {"--kubeconfig", "--context"}:
            raise ConfigurationError(f"dev has a cluster of its own, so it takes no {flag}; for another one, use `run`")
        project = Project.of(operator, [*(watch or ()), *(samples or ()), *(crds or ())])
        folder = (directory or project.root / _FOLDER).resolve()
        samples = samples or [each for each in [project.root / "sample.yaml"] if each.exists()]
        files = [f"--filename={each.absolute()}" for each in samples] + [f"--crds={e.absolute()}" for e in crds or ()]
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.default_int_handler)
        try:
            require_local_extra("watchfiles")
            say(f"starting a local cluster in {folder}")
            services = testing.installed_services()
            cluster = testing.LocalCluster(
                folder, binaries=binaries, services=services, kubernetes_version=kubernetes_version
            )
            with suppress(KeyboardInterrupt), cluster:
                if not directory:
                    (folder / ".gitignore").write_text("*\n")
                testing.offer_helm(binaries, kubernetes_version)
                # With one port for every start, a restart rewrites no CRD and no webhook configuration.
                flags = [f"--webhook-bind-address=127.0.0.1:{free_port()}", *(run_flags or ())]
                Supervisor(project, cluster, [_START, f"--dir={folder}", *files, "--", *flags]).run()
        except testing.LocalClusterError as error:
            raise ConfigurationError(str(error)) from None

    @app.command(_START, hidden=True)
    def start(
        invocation: typer.Context,
        run_flags: _RunFlags = None,
        *,
        directory: Annotated[Path, typer.Option("--dir")],
        samples: Annotated[list[Path] | None, typer.Option("--filename")] = None,
        crds: _Crds = None,
    ) -> None:
        from reconciler.testing.dev.folder import Folder
        from reconciler.testing.dev.setup import Setup

        setup = Setup(operator, Folder(directory), crds or (), samples or ())
        anyio.run(setup.install)

        @operator.lifespan
        async def announce() -> AsyncIterator[None]:
            await setup.announce()
            yield

        # The namespace is also where a webhook's certificate is kept.
        flags = ["--no-leader-elect", f"--leader-election-namespace={setup.namespace}", "--log-format=text"]
        arguments = ["run", *flags, *(run_flags or ()), f"--kubeconfig={setup.folder.operator}"]
        invocation.find_root().command.main(arguments, standalone_mode=False)
