"""`create blueprint`: Blueprints from a stream of manifests, or from folders of them."""

import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from controllers.controlplane.expressions.template import escape
from controllers.controlplane.importing import namespaces, ordering, rbac, sharing, splitting
from controllers.controlplane.importing.kinds import Kinds, title
from reconciler import Object, ReconcileError, read_manifests, to_yaml

_LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_BUILT_IN_NAMESPACES = ("default", "kube-system", "kube-public", "kube-node-lease")
_MOST_NAMED = 5


def create_blueprint(
    directory: Annotated[
        Path,
        typer.Argument(
            exists=True,
            allow_dash=True,
            metavar="SOURCE",
            help="A file of manifests, - for standard input, or a folder with one sub-folder per component.",
        ),
    ],
    name: Annotated[str | None, typer.Option(help="The Blueprint's name. Default: the file's or folder's.")] = None,
    allow_namespace: Annotated[
        list[str] | None,
        typer.Option(metavar="NAMESPACE", help="Allow cluster scope, and only ControlPlanes here. Repeatable."),
    ] = None,
    with_rbac: Annotated[
        bool, typer.Option("--rbac", help="Also print the ClusterRole that the operator needs for this stack.")
    ] = False,
) -> None:
    """Print a Blueprint that makes these manifests, or several if they are large. This needs no cluster.

    Example: create blueprint stack.yaml --name shop --rbac | kubectl apply --server-side -f -
    """
    name, allowed = _checked_name(name, directory), sorted(set(allow_namespace or ()))
    for namespace in allowed:
        if len(namespace) > 63 or not re.fullmatch(_LABEL, namespace):
            raise ReconcileError(f"--allow-namespace: {namespace!r} is not the name of a namespace")
    is_folder = str(directory) != "-" and directory.is_dir()
    groups = ordering.from_folders(_folders(directory), _warn) if is_folder else _stream(directory, allowed)
    if not (manifests := [manifest for group in groups for manifest in group.manifests]):
        raise ReconcileError("nothing is left to make a Blueprint of")
    kinds = Kinds(manifests)
    for group in groups:
        group.manifests = escape(group.manifests)
    if not allowed:
        _confine(groups, manifests, kinds, is_printed=not is_folder)
    elif (named := namespaces.named(manifests)) and not set(named) & set(allowed):
        remedy = f"if it is meant for {allowed[0]}, render it so, as with `helm template --namespace {allowed[0]}`"
        _warn(f"this stack's objects go in {', '.join(named)}, wherever its ControlPlane is; {remedy}")
    if allowed and not is_folder and (values := list(sharing.secret_values(manifests))):
        remedy = "if a chart made any at random, give it as a value, or the next import replaces it"
        _warn(f"the Blueprint holds {_some(values)}, for every ControlPlane that it allows; {remedy}")

    selector = {"matchExpressions": [{"key": "kubernetes.io/metadata.name", "operator": "In", "values": allowed}]}
    printed = splitting.blueprints(
        name, groups, {"allowClusterScope": True, "namespaceSelector": selector} if allowed else {}
    )
    if printed[1:]:
        typer.echo(f"note: this is too large for one Blueprint, so {name} includes {len(printed) - 1} more", err=True)
    if with_rbac:
        printed.insert(0, role := rbac.cluster_role(name, manifests, kinds))
        typer.echo(f"note: {role['metadata']['annotations']['kubernetes.io/description']}", err=True)
    typer.echo(to_yaml(printed).encode(), nl=False)


def _checked_name(name: str | None, source: Path) -> str:
    if name is None and str(source) == "-":
        raise ReconcileError("standard input has no name to give the Blueprint; pass --name")
    if name is None:
        name = _slug((source.resolve().name if source.is_dir() else source.stem).lower(), "a-z0-9")
    if len(name) > 253 or not re.fullmatch(rf"{_LABEL}(\.{_LABEL})*", name):
        raise ReconcileError(
            f"{name!r} cannot name a Blueprint; give a --name of lower-case letters, digits and dashes"
        )
    return name


def _stream(source: Path, allowed: Sequence[str]) -> list[ordering.Group]:
    if (is_piped := str(source) == "-") and sys.stdin.isatty():
        raise ReconcileError("- reads standard input; pipe the manifests in")
    if not (manifests := read_manifests(Path("/dev/stdin") if is_piped else source)):
        raise ReconcileError(f"there are no manifests in {'standard input' if is_piped else source}")
    # A ControlPlane's own namespace exists before it does, and would be someone else's object.
    existing = [
        m for m in manifests if m["kind"] == "Namespace" and m["metadata"]["name"] in (*allowed, *_BUILT_IN_NAMESPACES)
    ]
    for each in existing:
        labels = " ".join(f"{key}={value}" for key, value in (each["metadata"].get("labels") or {}).items())
        _warn(
            f"{title(each)} is left out, since it must exist first{f'; the stack labels it {labels}' if labels else ''}"
        )
    return ordering.from_stream([each for each in manifests if each not in existing], Kinds(manifests), _warn)


def _folders(directory: Path) -> dict[str, list[Object]]:
    folders: dict[str, list[Object]] = {}
    for path in sorted(directory.iterdir()):
        if path.name.startswith("."):
            continue
        if not path.is_dir():
            if path.suffix.lower() in (".yaml", ".yml", ".json"):
                raise ReconcileError(
                    f"{path} is in no component; move it into a sub-folder of {directory}, or pipe all the files in"
                )
            continue
        name, manifests = _slug(path.name, "A-Za-z0-9_."), read_manifests(path)
        if not manifests:
            _warn(f"{path} holds no manifests, and is left out")
            continue
        if not name or name in folders:
            raise ReconcileError(f"{path} does not give a component name of its own; rename the folder")
        folders[name] = manifests
    if not folders:
        raise ReconcileError(f"{directory} has no sub-folder with manifests in it")
    return folders


def _confine(groups: Sequence[ordering.Group], manifests: Sequence[Object], kinds: Kinds, *, is_printed: bool) -> None:
    """With no cluster scope, make the stack fit any namespace, or say why it will not."""
    if need := namespaces.need_for_cluster_scope(manifests, kinds):
        if is_printed:
            # Objects that name no namespace go to each ControlPlane's, even here.
            _refuse_sharing([each for each in manifests if not each["metadata"].get("namespace")], ())
        _warn(f"this stack needs cluster scope: {need}; pass --allow-namespace NAMESPACE")
    elif is_printed:
        own = namespaces.own(manifests)
        # Of several, there is no telling which is the stack's.
        for group in groups if len(own) == 1 else ():
            group.manifests = [namespaces.following(each, own[0]) for each in group.manifests]
        _refuse_sharing([manifest for group in groups for manifest in group.manifests], own)
        if own:
            typer.echo(f"note: each ControlPlane's own namespace takes the place of {own[0]}", err=True)
    else:
        for each in (each for each in manifests if each["metadata"].get("namespace")):
            remedy = "remove that to have it follow each ControlPlane, or pass --allow-namespace"
            _warn(f"{title(each)} names the namespace {each['metadata']['namespace']}; {remedy}")


def _refuse_sharing(manifests: Sequence[Object], own: Sequence[str]) -> None:
    faults = []
    if values := list(sharing.secret_values(manifests)):
        faults.append(f"every tenant would get the same secret value in {_some(values)}")
    for namespace in own:
        if fields := list(dict.fromkeys(sharing.mentions(manifests, namespace))):
            faults.append(f"every tenant would refer to the namespace {namespace} in {_some(fields)}")
    if faults:
        raise ReconcileError(
            f"{'; and '.join(faults)}. To run the stack as it is in one namespace, pass --allow-namespace "
            f"{own[0] if own else 'NAMESPACE'}. To give each tenant its own, import it from a folder, and in the "
            "printed Blueprint write ${{ generated('password', 24) }} or ${{ metadata.namespace }} in those fields. "
            "--chart, to render a chart for each tenant, is not available yet"
        )


def _some(fields: Sequence[str]) -> str:
    return ", ".join(fields[:_MOST_NAMED]) + (f" and {len(fields) - _MOST_NAMED} more" if fields[_MOST_NAMED:] else "")


def _warn(message: str) -> None:
    typer.echo(f"warning: {message}", err=True)


def _slug(text: str, allowed: str) -> str:
    return re.sub(f"[^{allowed}]+", "-", text)[:63].strip("-_.")
