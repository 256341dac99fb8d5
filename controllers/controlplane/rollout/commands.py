"""`rollout status`, `rollout approve`, `rollout retry` and `rollout undo`."""

import math
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import Annotated

import anyio
import typer

from controllers.controlplane import pinning, revisions
from controllers.controlplane.api import BLUEPRINT, REVISION
from controllers.controlplane.revisions import Content, Revision
from controllers.controlplane.rollout.report import (
    HALTED,
    RESTORING,
    ROLLED_BACK,
    ROLLING_BACK,
    ROLLOUT_COMPLETE,
    UNTRIED,
)
from controllers.controlplane.rollout.waves import STALLED
from reconciler import Client, Object, ReconcileError, Unreachable, Waiting, duration_option

_POLL_SECONDS, _OPERATOR_PATIENCE = 0.5, 15.0
_UNSEEN = "waiting for the operator to see the latest edit"


def _name(text: str) -> str:
    kind, _, name = text.partition("/")
    if kind.lower().removesuffix(".reconciler.dev") not in ("blueprint", "blueprints") or not name.strip("."):
        raise typer.BadParameter(f"{text!r} is not blueprint/NAME")
    if "/" in name or "%" in name:
        raise typer.BadParameter(f"{name!r} cannot name a Blueprint")
    return name


_Name = Annotated[str, typer.Argument(parser=_name, metavar="blueprint/NAME", help="The Blueprint.")]
_Kubeconfig = Annotated[Path | None, typer.Option(help="Kubeconfig file. Default: $KUBECONFIG, then ~/.kube/config.")]
_Context = Annotated[str | None, typer.Option(help="Context in the kubeconfig. Default: the current one.")]


def status(
    name: _Name,
    watch: Annotated[bool, typer.Option(help="Wait until the rollout ends.")] = True,
    timeout: Annotated[float | None, duration_option("Fail after this long. Default: never.")] = None,
    kubeconfig: _Kubeconfig = None,
    context: _Context = None,
) -> None:
    """Follow a Blueprint's ControlPlanes, and exit 0 once all are Ready on its latest edit, or 1 if it fails.

    Example: rollout status blueprint/shop --timeout 10m
    """
    _connected(kubeconfig, context, partial(_follow, name, (timeout or math.inf) if watch else 0))


def approve(
    name: _Name,
    revision: Annotated[int | None, typer.Option(help="Approve only if this is the newest revision.")] = None,
    kubeconfig: _Kubeconfig = None,
    context: _Context = None,
) -> None:
    """Let the newest revision delete or release objects, in every ControlPlane that it reaches.

    Example: rollout approve blueprint/shop --revision 4
    """
    _connected(kubeconfig, context, partial(_approve, name, revision))


def retry(name: _Name, kubeconfig: _Kubeconfig = None, context: _Context = None) -> None:
    """Roll a revision that was halted or rolled back out again, as a new revision, from the first wave.

    Example: rollout retry blueprint/shop
    """
    _connected(kubeconfig, context, partial(_retry, name))


def undo(
    name: _Name,
    to_revision: Annotated[
        int | None,
        typer.Option(min=1, help="The revision. Default: the last good one, else the one before the newest."),
    ] = None,
    kubeconfig: _Kubeconfig = None,
    context: _Context = None,
) -> None:
    """Put an earlier revision's spec back. It is rolled out as a new revision.

    Example: rollout undo blueprint/shop
    """
    _connected(kubeconfig, context, partial(_undo, name, to_revision))


def _connected(kubeconfig: Path | None, context: str | None, act: Callable[[Client], Awaitable[None]]) -> None:
    async def run() -> None:
        async with Client.connect(kubeconfig, context, field_manager="reconciler-rollout") as client:
            await act(client)

    anyio.run(run)


async def _read(client: Client, name: str) -> tuple[Object, Content]:
    if not (blueprint := await client.get(BLUEPRINT, name)):
        raise ReconcileError(f"there is no Blueprint named {name}")
    return blueprint, await pinning.current(blueprint, client.get)


async def _current_status(client: Client, name: str) -> Object:
    """Raises `Waiting` until it describes the Blueprint as it is. An included one's edit changes no generation."""
    blueprint, content = await _read(client, name)
    found: Object = blueprint.get("status", {})
    conditions = {each["type"]: each for each in found.get("conditions", ())}
    is_seen = conditions.get(ROLLOUT_COMPLETE, {}).get("observedGeneration") == blueprint["metadata"]["generation"]
    if not is_seen or found.get("revisionDigest") != content.digest:
        ready = conditions.get("Ready", {})
        is_pulling = not pinning.is_pinned(content) and ready.get("status") == "False"
        raise Waiting(ready["message"] if is_pulling or ready.get("reason") == "ReconciliationError" else _UNSEEN)
    newest = Revision.in_status(found)
    if newest and newest.is_named_by(blueprint["metadata"].get("annotations", {}).get(revisions.RETRY)):
        raise Waiting(_UNSEEN)
    return found | {"complete": conditions[ROLLOUT_COMPLETE]}


async def _awaited_status(client: Client, name: str) -> Object:
    deadline = anyio.current_time() + _OPERATOR_PATIENCE
    while True:
        try:
            return await _current_status(client, name)
        except Waiting:
            if anyio.current_time() > deadline:
                raise
            await anyio.sleep(_POLL_SECONDS)


async def _follow(name: str, patience: float, client: Client) -> None:
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

    console, deadline, told = (
        Console(markup=False, highlight=False, soft_wrap=True),
        anyio.current_time() + patience,
        [""],
    )
    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as progress:
        bar = progress.add_task(name, total=None)
        while True:
            reason = message = ""
            try:
                found = await _current_status(client, name)
            except (Waiting, Unreachable) as error:
                if isinstance(error, Unreachable) and told == [""]:
                    raise
                summary, details = str(error), [str(error)]
            else:
                done, held = found["updatedControlPlanes"], found["heldControlPlanes"]
                total, revision = found["controlPlanes"] - held, f"revision {found['revision']}"
                revision += f" (version {found['version']})" if "version" in found else ""
                summary = f"{done} of {total} ControlPlanes are Ready on {revision}"
                reason, message = found["complete"]["reason"], _printable(found["complete"]["message"])
                waves = [_wave(number, each) for number, each in enumerate(found.get("waves", ()), 1)]
                if found["complete"]["status"] == "True":
                    notes = [f"left out as pinned, paused, being deleted or not permitted: {held}"] if held else []
                    notes += [message] if reason == UNTRIED else []
                    untold = (line for line in waves if line not in told)
                    return console.print("\n".join((*untold, "; ".join((summary, *notes)))))
                if reason == "InvalidSpec":
                    raise ReconcileError(f"{revision} is invalid: {message}")
                progress.update(bar, description=f"{name} {revision}", completed=done, total=total)
                awaited = (each for each in found.get("waitingFor", ()) if each["message"])
                details = [] if console.is_terminal else [summary]
                details += [*waves, message] if reason in (RESTORING, ROLLING_BACK) else waves
                details += (f"  {each['namespace']}/{each['name']}: {each['message']}" for each in awaited)
            for line in (line for line in details if line not in told):
                console.print(_printable(line))
            told = details
            if reason in (HALTED, ROLLED_BACK, STALLED):
                raise ReconcileError(message)
            if anyio.current_time() >= deadline:
                raise ReconcileError(f"the rollout is not complete: {summary}")
            await anyio.sleep(_POLL_SECONDS)


def _wave(number: int, wave: Object) -> str:
    until = f" until {wave['soakEnds']}" if "soakEnds" in wave else ""
    return f"  wave {number}: {wave['updated']} of {wave['controlPlanes']}, {wave['state']}{until}"


def _printable(text: str) -> str:
    return "".join(each for each in text if each.isprintable())


async def _retry(name: str, client: Client) -> None:
    found = await _awaited_status(client, name)
    if found["complete"]["reason"] not in (HALTED, ROLLING_BACK, ROLLED_BACK):
        raise ReconcileError(f"revision {found['revision']} of {name} was not halted or rolled back; nothing was done")
    annotations = {revisions.RETRY: str(Revision.in_status(found))}
    await client.patch(BLUEPRINT, name, "", {"metadata": {"annotations": annotations}})
    typer.echo(f"revision {found['revision']} is tried again; follow it with `rollout status blueprint/{name}`")


async def _approve(name: str, expected: int | None, client: Client) -> None:
    found = await _awaited_status(client, name)
    which, due = f"the newest revision of {name}", Revision.in_status(found)
    if found["complete"]["reason"] in (ROLLING_BACK, ROLLED_BACK):
        blueprint, _ = await _read(client, name)
        which = f"the revision that {name} goes back to"
        due = Revision.parse(blueprint["metadata"]["annotations"].get(revisions.GOOD))
    if not due or expected not in (None, due.number):
        raise ReconcileError(f"{which} is {due and due.number}, not {expected}; nothing was approved")
    if found["complete"]["reason"] == "InvalidSpec":
        raise ReconcileError(f"revision {found['revision']} is invalid: {found['complete']['message']}")
    annotations: dict[str, str | None] = {revisions.APPROVED: str(due)}
    if found["complete"]["reason"] == RESTORING:
        annotations[revisions.FLEET] = None
    await client.patch(BLUEPRINT, name, "", {"metadata": {"annotations": annotations}})
    typer.echo(f"revision {due.number} of {name} is approved")
    for each in found.get("waitingFor", ()):
        if each["reason"] == "WaitingForApproval":
            typer.echo(f"  {each['namespace']}/{each['name']}: {each['message'].partition('; approve')[0]}")


async def _undo(name: str, number: int | None, client: Client) -> None:
    if not (blueprint := await client.get(BLUEPRINT, name)):
        raise ReconcileError(f"there is no Blueprint named {name}")
    try:
        present = (await pinning.current(blueprint, client.get)).digest
    except ReconcileError:
        # An edit that broke an include has no revision, and is undone like any other.
        present = ""
    kept = {r["spec"]["revision"]: r for r in await client.list(REVISION) if r["spec"]["blueprint"] == name}
    others = sorted(each for each, revision in kept.items() if revision["spec"]["digest"] != present)
    good = _last_good(blueprint)
    if not number and good and good not in kept:
        cause = f"the last good revision of {name}, {good}, is missing"
        raise ReconcileError(
            f"{cause}; restore the BlueprintRevision {revisions.object_name(name, good)}, or give --to-revision"
        )
    if not number and others and good in kept and good not in others:
        # The one before may be the very one that was undone.
        choices = ", ".join(map(str, others))
        raise ReconcileError(f"{name} is at its last good revision; to go further back, give --to-revision: {choices}")
    number = number or (good if good in others else max(others, default=None))
    if number not in kept:
        which = f"revision {number}" if number else "earlier revision"
        raise ReconcileError(f"{name} has no {which}; it has {', '.join(map(str, sorted(kept))) or 'none'}")
    for part, spec in pinning.as_written(Content.unpack(kept[number])).specs:
        if await _restore(client, part, spec) and part != name:
            typer.echo(f"the included Blueprint {part} is put back")
    typer.echo(f"{name} is back at the spec of revision {number}; follow it with `rollout status blueprint/{name}`")


def _last_good(blueprint: Object) -> int | None:
    """The annotation has it even straight after a restore."""
    good = Revision.parse(blueprint["metadata"].get("annotations", {}).get(revisions.GOOD))
    if not good or "rollout" in blueprint["spec"]:
        return good and good.number
    # With no rollout to halt, one broken ControlPlane keeps it from advancing while the others go on for months.
    counts = blueprint.get("status", {}).get("revisions", ())
    has_gone_on = any(each["revision"] > good.number and each["ready"] for each in counts)
    return None if has_gone_on or good.number == blueprint.get("status", {}).get("revision") else good.number


async def _restore(client: Client, name: str, spec: Object) -> bool:
    """Returns whether anything changed."""
    head = {"apiVersion": "reconciler.dev/v1alpha1", "kind": "Blueprint"}
    if not (live := await client.get(BLUEPRINT, name)):
        await Client(client.connection, "kubectl").apply(head | {"metadata": {"name": name}, "spec": spec})
        return True
    spec = spec | {key: live["spec"][key] for key in revisions.UNREVISED if key in live["spec"]}
    if spec == live["spec"]:
        return False
    # Written in the name of whoever applied it, or that tool's next server-side apply would end in a conflict.
    for entry in live["metadata"].get("managedFields", ()):
        if entry["operation"] == "Apply" and "f:spec" in entry["fieldsV1"]:
            theirs = entry["fieldsV1"].get("f:metadata", {})
            metadata: Object = {"name": name}
            for field in ("labels", "annotations"):
                values = live["metadata"].get(field, {}).items()
                metadata[field] = {key: value for key, value in values if f"f:{key}" in theirs.get(f"f:{field}", ())}
            own = {
                k: v for k, v in spec.items() if k not in revisions.UNREVISED or f"f:{k}" in entry["fieldsV1"]["f:spec"]
            }
            live = await Client(client.connection, entry["manager"]).apply(head | {"metadata": metadata, "spec": own})
            break
    if spec != live["spec"]:
        await client.patch(BLUEPRINT, name, "", {"spec": _with_removals(live["spec"], spec)})
    return True


def _with_removals(before: Object, after: Object) -> Object:
    """The merge patch from one to the other."""
    nested = {
        k: _with_removals(before[k], v)
        for k, v in after.items()
        if isinstance(v, dict) and isinstance(before.get(k), dict)
    }
    return dict.fromkeys(before) | after | nested
