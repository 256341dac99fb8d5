"""The `install`, `install render` and `uninstall` commands."""

import inspect
import re
from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import reduce
from pathlib import Path
from typing import Annotated, Any

import anyio
import typer

from reconciler.cli.options import Hook, Kubeconfig, KubeContext, call_hooks, duration_option, with_flags_of
from reconciler.install import installer
from reconciler.install.crds import gather_crds
from reconciler.install.handover import DEFAULT_SUFFIX
from reconciler.install.options import Carry, Installation, InstallOptions, InstallScope
from reconciler.install.rbac import installer_role
from reconciler.install.resources import guards_for, resources_for
from reconciler.install.session import Session
from reconciler.kube.client import Client
from reconciler.kube.errors import Forbidden
from reconciler.kube.files import to_yaml
from reconciler.kube.kinds import DNS_LABEL
from reconciler.operator import Operator
from reconciler.process.leases import installed_namespace
from reconciler.process.shard_leases import MOST_SHARDS

_TIMEOUT = 300.0


def _text_option(pattern: str, expected: str, metavar: str, help: str) -> Any:
    """An empty value never passes: it is most often a shell variable that was not set."""

    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise typer.BadParameter(f"{text!r} is not {expected}")
        return text

    return typer.Option(parser=check, metavar=metavar, help=help)


def _namespace_option(help: str) -> Any:
    return _text_option(DNS_LABEL, "a namespace, such as team-a", "NAME", help)


_Timeout = Annotated[float, duration_option("How long all the waits may take together.")]


def _sharding(
    shards: Annotated[
        int | None,
        typer.Option(
            min=1, max=MOST_SHARDS, help="Hash the owners into shards, which the replicas divide. Default: 1."
        ),
    ] = None,
) -> InstallOptions:
    return InstallOptions(args=[f"--shards={shards}"] if shards else [])


def add_install_commands(app: typer.Typer, operator: Operator, hooks: Sequence[Hook]) -> None:
    home, local_image = f"{operator.name}-system", f"{operator.name}:dev"
    hooks = [_sharding, *hooks]

    def describe(
        namespace: Annotated[str, _namespace_option("Where the operator runs. It serves every namespace.")] = home,
        image: Annotated[
            str, _text_option(r"[!-~]+", "an image", "IMAGE", "An image whose entry point is this command.")
        ] = local_image,
        replicas: Annotated[
            int, typer.Option(min=1, help="How many Pods. With one shard, one leads and the others stand by.")
        ] = 2,
        crds: Annotated[
            list[str] | None, _text_option(r"(?s).+", "a path", "PATH", "A file or folder of further CRDs. Repeatable.")
        ] = None,
        env_from_secret: Annotated[
            list[str] | None,
            _text_option(
                rf"{DNS_LABEL}(\.{DNS_LABEL})*",
                "a Secret's name",
                "NAME",
                "Make each key of this Secret, in the operator's namespace, a variable. Repeatable.",
            ),
        ] = None,
    ) -> Installation:
        gathered = gather_crds(operator, [Path(path) for path in crds or ()], namespace)
        options = InstallOptions(env_from_secrets=env_from_secret or ())
        return Installation(
            operator=operator, crds=gathered, namespace=namespace, image=image, replicas=replicas, options=options
        )

    def from_flags(flags: dict[str, Any]) -> Installation:
        installation: Installation = call_hooks([describe], flags)[0]
        return replace(installation, options=installation.options | _options(hooks, flags))

    def install(
        invocation: typer.Context,
        *,
        install_scope: Annotated[InstallScope, typer.Option(help="What to install.")] = InstallScope.ALL,
        unmanaged_crd_suffix: Annotated[
            list[str] | None,
            _text_option(
                rf"\.?{DNS_LABEL}(\.{DNS_LABEL})*",
                "the end of a CRD's name, such as .example.com",
                "SUFFIX",
                f"Take these CRDs over from the Cluster CAPI Operator, besides *{DEFAULT_SUFFIX}. Repeatable.",
            ),
        ] = None,
        wait_until_available: Annotated[
            bool, typer.Option("--wait-until-available", help="Wait for the rollout, and say why a Pod fails.")
        ] = False,
        allow_data_loss: Annotated[
            bool,
            typer.Option(
                "--allow-data-loss", help="Replace a CRD even if its objects lose fields or a served version."
            ),
        ] = False,
        allow_stranding: Annotated[
            bool,
            typer.Option("--allow-stranding", help="Set a flag even if that cuts owners off from their resources."),
        ] = False,
        drop: Annotated[
            list[str] | None,
            _text_option(
                r"[!-~]+",
                "a setting's name, such as max-hosts",
                "NAME",
                "Do not keep this flag, variable, Secret or annotation of the installed operator. Repeatable.",
            ),
        ] = None,
        timeout: _Timeout = _TIMEOUT,
        dry_run: Annotated[bool, typer.Option("--dry-run", help="Ask the server, and change nothing.")] = False,
        kubeconfig: Kubeconfig = None,
        context: KubeContext = None,
        **flags: Any,
    ) -> None:
        """Install or upgrade the operator: its CRDs, then its RBAC and Deployment. Earlier flags are kept.

        Example: install --image example.com/operator:1.0 --wait-until-available
        """
        if invocation.invoked_subcommand:
            return _refuse_flags(invocation)
        given = {
            name for name in flags if (source := invocation.get_parameter_source(name)) and source.name != "DEFAULT"
        }
        installation, carry = from_flags(flags), _carry(hooks, flags, given, drop or ())

        async def act(session: Session) -> None:
            wanted = installation
            # Whoever installs only the CRDs need not be allowed to look.
            with suppress(Forbidden):
                if "namespace" not in given and (found := await installed_namespace(session.client, operator.name)):
                    wanted = from_flags(flags | {"namespace": found}) if found != wanted.namespace else wanted
            await installer.install(
                session,
                replace(wanted, carry=carry),
                install_scope,
                unmanaged_crd_suffix or (),
                wait=wait_until_available,
                allow_data_loss=allow_data_loss,
                allow_stranding=allow_stranding,
            )
            if not dry_run:
                await installer.await_guard(session, wanted)

        return in_session(act, kubeconfig, context, timeout=timeout, dry_run=dry_run)

    def render(
        *,
        outputs: Annotated[InstallScope, typer.Option(help="What to print.")] = InstallScope.ALL,
        installer_rbac: Annotated[
            bool, typer.Option("--installer-rbac", help="Print instead the role that installing those outputs needs.")
        ] = False,
        **flags: Any,
    ) -> None:
        """Print what `install` would apply, as YAML. This needs no cluster.

        Example: install render --outputs crds
        """
        installation = from_flags(flags)
        resources = resources_for(installation) if outputs.has_resources else []
        manifests = [*(installation.crds if outputs.has_crds else ()), *resources]
        if installer_rbac:
            manifests = [installer_role(installation, outputs, resources or guards_for(installation))]
        typer.echo(to_yaml(manifests).encode(), nl=False)

    def uninstall(
        namespace: Annotated[
            str, _namespace_option("Where to look if the operator's ClusterRoleBinding is gone.")
        ] = home,
        timeout: _Timeout = _TIMEOUT,
        kubeconfig: Kubeconfig = None,
        context: KubeContext = None,
    ) -> None:
        """Remove the operator's own CRDs, its RBAC and its Deployment. It refuses while any owner exists.

        Example: uninstall
        """
        in_session(
            lambda session: installer.uninstall(session, describe(namespace)), kubeconfig, context, timeout=timeout
        )

    def in_session(
        act: Callable[[Session], Awaitable[None]], kubeconfig: Path | None, context: str | None, **settings: Any
    ) -> None:
        async def connected() -> None:
            async with Client.connect(kubeconfig, context, field_manager=f"{operator.name}-installer") as client:
                await act(Session(client, report=typer.echo, **settings))

        anyio.run(connected)

    group = typer.Typer(invoke_without_command=True, subcommand_metavar="[render ...]")
    group.callback()(with_flags_of([describe, *hooks], install))
    group.command()(with_flags_of([describe, *hooks], render))
    app.add_typer(group, name="install")
    app.command()(uninstall)


def _options(hooks: Sequence[Hook], flags: dict[str, Any]) -> InstallOptions:
    return reduce(InstallOptions.__or__, filter(None, call_hooks(hooks, flags)), InstallOptions())


def _carry(hooks: Sequence[Hook], flags: dict[str, Any], given: Collection[str], drop: Sequence[str]) -> Carry:
    """Each function is also called with its defaults, which shows what the flags that were given have changed."""
    defaults, stated = InstallOptions(), InstallOptions()
    for hook in hooks:
        parameters = inspect.signature(hook).parameters
        # `zone: str = typer.Option("a")` has its default inside the option.
        unsaid = {n: getattr(p.default, "default", p.default) for n, p in parameters.items() if n in given}
        options, bare = _options([hook], flags), None
        if not any(value is inspect.Parameter.empty or value is ... for value in unsaid.values()):
            # A function may insist on one of its flags.
            with suppress(typer.BadParameter):
                bare = _options([hook], flags | unsaid)
        defaults |= bare or InstallOptions()
        if not parameters or any(flags[name] == value for name, value in unsaid.items()):
            stated |= options
    return Carry(defaults=defaults, stated=stated, unset={"image", "replicas"}.difference(given), drop=drop)


def _refuse_flags(invocation: typer.Context) -> None:
    """`install --image x render` would otherwise print another image than was asked for."""
    for parameter in invocation.command.params:
        source = invocation.get_parameter_source(parameter.name or "")
        if source and source.name == "COMMANDLINE":
            invocation.fail(
                f"{parameter.opts[0]} comes before `render`, where it has no effect; render's flags follow it"
            )
