"""`local up`: a real control plane and a simulated EC2, on loopback."""

import shlex
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated

import typer

from adapters.aws.simulator import Ec2Simulator
from reconciler import ReconcileError
from reconciler.testing import LocalCluster, LocalClusterError, offer_helm

Binaries = Annotated[
    Path | None,
    typer.Option(
        help="A folder with etcd, kube-apiserver, kube-controller-manager and kubectl, and helm for charts, "
        "instead of a download."
    ),
]
KubernetesVersion = Annotated[
    str | None, typer.Option(metavar="VERSION", help="The Kubernetes version to run, such as 1.31 or 1.31.2.")
]


@contextmanager
def local_cluster(
    directory: Path, binaries: Path | None, ec2: Ec2Simulator, version: str | None = None
) -> Iterator[LocalCluster]:
    """A cluster for a command: SIGTERM stops it as Ctrl-C does, and its failures are one line."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    try:
        with LocalCluster(directory, binaries=binaries, services=[ec2], kubernetes_version=version) as cluster:
            yield cluster
    except LocalClusterError as error:
        raise ReconcileError(str(error)) from None


def up(
    directory: Annotated[Path, typer.Option("--dir", help="Where the kubeconfig, env, data and logs go.")],
    binaries: Binaries = None,
    register_nodes: Annotated[bool, typer.Option(help="Give each simulated EC2 instance a Ready Node.")] = True,
    kubernetes_version: KubernetesVersion = None,
) -> None:
    """Run a local cluster and a simulated EC2 until Ctrl-C. DIR/env appears when it is ready.

    To use the cluster, run `source DIR/env` in another shell.

    Example: local up --dir /tmp/cluster
    """
    ec2 = Ec2Simulator()
    with suppress(KeyboardInterrupt), local_cluster(directory, binaries, ec2, kubernetes_version) as cluster:
        offer_helm(binaries, kubernetes_version)
        ec2.default.configure(register_nodes=register_nodes)
        typer.echo(f"The cluster is ready at {cluster.url}. In another shell:\n")
        typer.echo(f"    source {shlex.quote(str(cluster.write_env()))}\n\nCtrl-C stops it.")
        cluster.wait()
