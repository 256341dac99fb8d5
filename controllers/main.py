"""The `reconciler` command."""

from collections.abc import Callable
from functools import cache

import typer

from controllers import local
from controllers.controlplane.controller import control_planes
from controllers.controlplane.importing.create import create_blueprint
from controllers.controlplane.rollout import commands as rollout
from controllers.controlplane.rollout.controller import blueprints
from controllers.controlplane.schema_command import schema
from controllers.crashtest import crashtest
from controllers.demo.command import demo
from controllers.nodepool.account_controller import aws_accounts
from controllers.nodepool.admission import admission_policy
from controllers.nodepool.controller import node_pools
from controllers.nodepool.create import create_node_pool
from controllers.nodepool.destroy import destroy
from controllers.nodepool.flags import install_flags, run_flags
from controllers.nodepool.policy import print_iam_policy
from controllers.nodepool.stranding import stranding_checks
from controllers.scaffold.command import init
from reconciler import Operator

operator = Operator("reconciler", control_planes, blueprints, node_pools, aws_accounts)
operator.run_options(run_flags)
operator.install_options(install_flags)
operator.install_options(stranding_checks)
operator.install_manifests(admission_policy)


def _group(parent: typer.Typer, name: str, help: str, **commands: Callable[..., None]) -> typer.Typer:
    group = typer.Typer(help=help, no_args_is_help=True)
    parent.add_typer(group, name=name)
    for command, function in commands.items():
        group.command(command)(function)
    return group


@cache
def build_cli() -> typer.Typer:
    cli = operator.cli
    create = _group(cli, "create", "Make a resource from flags or files.", blueprint=create_blueprint)
    _group(create, "nodepool", "Create a NodePool.", aws=create_node_pool)
    _group(
        cli,
        "rollout",
        "Follow, approve, retry or undo a change to a Blueprint.",
        status=rollout.status,
        approve=rollout.approve,
        retry=rollout.retry,
        undo=rollout.undo,
    )
    _group(cli, "destroy", "Remove what a cluster has left in a cloud.", aws=destroy)
    _group(cli, "local", "A real control plane on this machine, with no Docker.", up=local.up)
    cli.command("iam-policy")(print_iam_policy)
    cli.command()(schema)
    cli.command()(crashtest)
    cli.command()(demo)
    cli.command()(init)
    return cli


def main() -> None:
    build_cli()
    operator.main()


if __name__ == "__main__":
    main()
