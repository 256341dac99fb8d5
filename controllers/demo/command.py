"""The `demo` command."""

import signal
import tempfile
from pathlib import Path
from typing import Annotated

import typer

from adapters.aws.simulator import Ec2Simulator
from controllers.demo import control_plane, node_pool
from controllers.demo.cluster import DemoCluster
from controllers.demo.session import DemoSession
from controllers.local import Binaries, local_cluster
from reconciler import ReconcileError
from reconciler.testing import LocalClusterError


def demo(
    kubeconfig: Annotated[
        Path | None,
        typer.Option(exists=True, dir_okay=False, help="Use this cluster instead of a local one. EC2 stays simulated."),
    ] = None,
    context: Annotated[str | None, typer.Option(help="Context in the kubeconfig. Default: the current one.")] = None,
    binaries: Binaries = None,
) -> None:
    """Kill the operator, and watch it clean up. Exits 0 only if every check passes.

    Example: demo
    """
    if kubeconfig and binaries:
        raise typer.BadParameter("it is for a local cluster, so leave out --kubeconfig", param_hint="'--binaries'")
    if context is not None and not kubeconfig:
        raise typer.BadParameter("it needs --kubeconfig", param_hint="'--context'")
    with tempfile.TemporaryDirectory(prefix="reconciler-demo-") as directory:
        try:
            if kubeconfig:
                _on_existing_cluster(DemoCluster.existing(kubeconfig, context), Path(directory))
            else:
                _on_local_cluster(binaries, Path(directory))
        except LocalClusterError as error:
            raise ReconcileError(str(error)) from None


def _on_local_cluster(binaries: Path | None, directory: Path) -> None:
    ec2 = Ec2Simulator()
    with (
        local_cluster(directory, binaries, ec2) as local,
        DemoSession.open(DemoCluster.local(local), ec2.default, directory) as session,
    ):
        session.say(f"A real Kubernetes API server is up at {session.server}")
        session.create_namespace()
        _run_parts(session)
        session.say("Every check held.")


def _on_existing_cluster(cluster: DemoCluster, directory: Path) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    with Ec2Simulator().running(directory) as ec2, DemoSession.open(cluster, ec2.default, directory) as session:
        session.create_namespace()
        try:
            session.say(f"On {session.server}, in the namespace {cluster.namespace} and the API group {cluster.group}")
            _run_parts(session)
        finally:
            session.clear()
        session.say("Every check held.")


def _run_parts(session: DemoSession) -> None:
    session.install_crds()
    session.start_operator()
    control_plane.run(session)
    node_pool.run(session)
