"""The `adopt` command."""

import shlex
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated, Any

import anyio
import typer

from reconciler.api.errors import ReconcileError
from reconciler.api.plan import Step
from reconciler.api.settings import Settings
from reconciler.cli import old_finalizers
from reconciler.cli.failures import FIXABLE, first_of
from reconciler.cli.inputs import namespace_option, parse_kind, parse_owner, set_logging
from reconciler.cli.options import Hook, Kubeconfig, KubeContext, call_hooks, duration_option, with_flags_of
from reconciler.kube.client import Client
from reconciler.kube.kinds import Kind, KindName, Object, ObjectKey
from reconciler.kube.selectors import Selector
from reconciler.loop.finalizers import is_foreign, removal_flags
from reconciler.loop.program import Program
from reconciler.operator import Operator

if TYPE_CHECKING:
    from reconciler.preview.previewer import Preview, Previewer

_POLL_SECONDS = 1.0


@dataclass(frozen=True, kw_only=True)
class _Request:
    kind: Kind
    name: str
    """Empty for every owner."""
    namespace: str | None
    all_namespaces: bool
    finalizers: Sequence[str]
    timeout: float
    dry_run: bool
    force: bool
    overwrite_secrets: bool


def adopt_command(operator: Operator, hooks: Sequence[Hook]) -> Callable[..., None]:
    definitions = [controller.owner.definition for controller in operator.controllers]

    def adopt(
        *,
        target: Annotated[
            str, typer.Argument(metavar="KIND/NAME", help="The owner, as for kubectl. With --all, only the kind.")
        ],
        every: Annotated[
            bool, typer.Option("--all", help="Adopt for every owner of the kind in the namespace.")
        ] = False,
        namespace: Annotated[str | None, namespace_option("The owner's namespace. Default: the context's.")] = None,
        all_namespaces: Annotated[
            bool, typer.Option("--all-namespaces", "-A", help="With --all: in every namespace.")
        ] = False,
        remove_finalizer: Annotated[
            list[str] | None,
            typer.Option(metavar="NAME", help="Remove an earlier operator's finalizer, once that is safe. Repeatable."),
        ] = None,
        timeout: Annotated[
            float, duration_option("With --remove-finalizer: how long to wait while the operator takes no owner over.")
        ] = 30.0,
        dry_run: Annotated[bool, typer.Option("--dry-run", help="Show what would change, and change nothing.")] = False,
        force: Annotated[
            bool,
            typer.Option(
                "--force",
                help="Also take what another owner or controller has. For one owner that is being deleted: "
                "remove the finalizer, whatever that leaves behind.",
            ),
        ] = False,
        overwrite_secrets: Annotated[
            bool, typer.Option("--overwrite-secrets", help="Also take Secrets whose data the owner would change.")
        ] = False,
        kubeconfig: Kubeconfig = None,
        context: KubeContext = None,
        **extra: Any,
    ) -> None:
        """Let an owner take over every object that it wants and that exists already, or a whole Helm release.

        From then on the operator updates and prunes them, and they are deleted with their owner.

        Example: adopt KIND/acme -n team-a --dry-run
        """
        set_logging(False)
        call_hooks(hooks, extra)
        if every == ("/" in target):
            raise typer.BadParameter("give either KIND/NAME, or KIND and --all")
        if all_namespaces and (namespace or not every):
            raise typer.BadParameter("--all-namespaces goes with --all, and without --namespace")
        for each in remove_finalizer or ():
            if not is_foreign(each):
                raise typer.BadParameter(f"--remove-finalizer: {each!r} is not the finalizer of an earlier operator")
        kind, name = (parse_kind(target, definitions), "") if every else parse_owner(target, definitions)
        request = _Request(
            kind=kind,
            name=name,
            namespace=namespace,
            all_namespaces=all_namespaces,
            finalizers=remove_finalizer or (),
            timeout=timeout,
            dry_run=dry_run,
            force=force,
            overwrite_secrets=overwrite_secrets,
        )
        raise typer.Exit(anyio.run(_run, operator, Settings(kubeconfig=kubeconfig, context=context), request))

    if definitions:
        adopt.__doc__ = (adopt.__doc__ or "").replace("KIND/", f"{definitions[0].kind.name.kind.lower()}/")
    return with_flags_of(hooks, adopt)


async def _run(operator: Operator, settings: Settings, request: _Request) -> int:
    from reconciler.preview.previewer import Previewer

    async with (
        Previewer.open(operator, settings) as previewer,
        Client.connect(settings.kubeconfig, settings.context, field_manager="reconciler-adopt") as client,
    ):
        program = next(each for each in previewer.controllers if each.kind == request.kind)
        adoption = _Adoption(request, program, previewer, client)
        await adoption.run()
    return 1 if adoption.failed else 0


@dataclass
class _Adoption:
    """It keeps nothing between runs, so one that was interrupted is finished by the next."""

    request: _Request
    program: Program
    previewer: "Previewer"
    client: Client
    failed: set[ObjectKey] = field(default_factory=set)
    finalizers: Counter[str] = field(default_factory=Counter)
    """How many owners have each foreign finalizer."""

    async def run(self) -> None:
        request, kind = self.request, self.request.kind
        namespace = "" if request.all_namespaces else request.namespace or self.client.connection.namespace
        namespace = namespace if kind.namespaced else ""
        keys, holders = await self._owners(namespace), []
        for key in keys:
            with self._apart(key):
                if preview := await self.previewer.preview_live(kind, key):
                    self.finalizers.update(filter(is_foreign, preview.owner.finalizers))
                    holders += [key] if self._unwanted(preview) else []
                    await self._adopt(preview)
                elif request.name:
                    raise ReconcileError(f"there is no {kind.name.kind} {key}; create it first")
        for key in self.failed.intersection(holders):
            self._fail(key, "it keeps its finalizer until that is fixed")
        await self._remove_finalizers([key for key in holders if key not in self.failed])
        self._name_finalizers(namespace)
        if not request.name:
            where = f" in namespace {namespace}" if namespace else ""
            outcome = f"{len(self.failed):,} failed" if self.failed else "dry run" if request.dry_run else "none failed"
            noun = kind.name.kind.lower() if len(keys) == 1 else kind.plural
            typer.echo(f"{len(keys):,} {noun}{where}: {outcome}")

    async def _owners(self, namespace: str) -> list[ObjectKey]:
        kind, selector = self.request.kind, Selector.parse(self.program.selector)
        if self.request.name:
            return [kind.key(namespace, self.request.name)]
        listed = (each["metadata"] for each in await self.client.list(str(kind.name), namespace))
        selected = (each for each in listed if selector.matches(each.get("labels") or {}))
        return sorted(ObjectKey(each.get("namespace", ""), each["name"]) for each in selected)

    @contextmanager
    def _apart(self, key: ObjectKey) -> Iterator[None]:
        """One owner's trouble stops no other."""
        try:
            yield
        except* FIXABLE as group:
            self._fail(key, str(first_of(group)))

    def _fail(self, key: ObjectKey, error: str) -> None:
        self.failed.add(key)
        typer.echo(f"error: {self._about(key)}{error}", err=True)

    def _about(self, key: ObjectKey) -> str:
        return "" if self.request.name else f"{self.request.kind.name.kind} {key}: "

    async def _adopt(self, preview: "Preview") -> None:
        request, key, mask = self.request, preview.owner.key, preview.redactor.mask
        steps = sorted((each for each in preview.adoptions if each.target.data), key=lambda each: each.stage)
        unknown = preview.errors or [f"{each.name}: {each.unknown}" for each in preview.components if each.unknown]
        errors = [mask(f"not all that it wants is known, so run this again later: {each}") for each in unknown]
        taken = [step for step in steps if request.force or not step.reason]
        errors += (f"{step.target} {step.reason}; to take it, pass --force" for step in steps if step not in taken)
        held = {step.component for step in steps if step not in taken} & {
            step.component for step in steps if step.stage
        }
        taken = [step for step in taken if step.component not in held]
        errors += (f"nothing of {each} is adopted, since a release is taken over as a whole" for each in sorted(held))
        if taken:
            _print_changes(await self._report(preview, steps), taken)
        for remark in (each for each in preview.adoptions if not each.target.data):
            typer.echo(f"note: {self._about(key)}{mask(f'{remark.target} {remark.reason}')}")
        # The other objects may hold what is made from that data, so they wait too.
        if overwritten := [step.target for step in taken if step.irreversible and not request.overwrite_secrets]:
            remedy = "give the owner the live values, or pass --overwrite-secrets"
            errors += (f"the data of {each} would change, so nothing is adopted; {remedy}" for each in overwritten)
        else:
            await self._mark(key, taken)
        for error in errors:
            self._fail(key, error)
        if not steps and not errors:
            typer.echo(f"{self._about(key)}there is nothing to adopt")

    async def _report(self, preview: "Preview", steps: Sequence[Step]) -> Object:
        """As `plan` would give it, if all of them were marked."""
        from reconciler.cli.plan_report import plan_report

        marked, owner = {}, preview.owner.object
        for target in (step.target for step in steps):
            if not target.api_version:
                owner = _patched(owner, target.data)
            elif live := await self.client.get(f"{target.api_version}/{target.kind}", target.name, target.namespace):
                annotations = (live["metadata"].get("annotations") or {}) | target.data["metadata"]["annotations"]
                live["metadata"]["annotations"] = annotations
                marked[KindName.of(live).unversioned, ObjectKey(target.namespace, target.name)] = live
        return plan_report([], await self.previewer.preview([(self.program, owner)], marked), [])

    async def _mark(self, owner: ObjectKey, steps: Sequence[Step]) -> None:
        client, dry_run = self.client, self.request.dry_run
        for target in (step.target for step in steps):
            if not dry_run and target.api_version:
                await client.patch(f"{target.api_version}/{target.kind}", target.name, target.namespace, target.data)
            elif not dry_run:
                subresource = "status" if "status" in target.data else ""
                await client.patch(self.request.kind, owner.name, owner.namespace, target.data, subresource=subresource)
            typer.echo(f"{target} {'would be adopted (dry run)' if dry_run else 'is marked for adoption'}")

    def _unwanted(self, preview: "Preview") -> list[str]:
        return [each for each in preview.owner.finalizers if each in self.request.finalizers]

    async def _remove_finalizers(self, keys: Sequence[ObjectKey]) -> None:
        waiting, deadline, is_told = dict.fromkeys(keys, ""), anyio.current_time() + self.request.timeout, False
        while waiting:
            before, waiting = waiting, {}
            for key in before:
                with self._apart(key):
                    waiting |= {key: reason} if (reason := await self._remove_finalizer(key)) else {}
            if len(waiting) < len(before):
                deadline = anyio.current_time() + self.request.timeout
            if not waiting or anyio.current_time() >= deadline:
                break
            if not is_told:
                typer.echo(f"waiting for the operator to take over {len(waiting):,} of the owners")
            is_told = True
            await anyio.sleep(_POLL_SECONDS)
        for key, reason in waiting.items():
            self._fail(key, f"it keeps its finalizer, since {reason}; see that the operator runs, and run this again")

    async def _remove_finalizer(self, key: ObjectKey) -> str:
        """Returns what to wait for, if anything."""
        request, what = self.request, f"{self.request.kind.name.kind} {key}"
        if not (preview := await self.previewer.preview_live(request.kind, key)) or not self._unwanted(preview):
            return ""
        owner, names = preview.owner, self._unwanted(preview)
        is_forced = owner.is_terminating and request.force and request.name
        obstacle = None if is_forced else await old_finalizers.obstacle(self.previewer, preview)
        if obstacle and not obstacle.passes:
            command = f"adopt {owner.as_argument} {removal_flags(names)} --force"
            remedy = f"; let the earlier operator finish, or clean up yourself and run `{command}`"
            reason = preview.redactor.mask(obstacle.reason)
            raise ReconcileError(f"it keeps its finalizer, since {reason}{remedy if owner.is_terminating else ''}")
        if request.dry_run:
            when = ", once the operator has taken it over" if obstacle else ""
            typer.echo(f"{what} would lose the finalizer {', '.join(names)}{when} (dry run)")
        elif obstacle:
            return obstacle.reason
        elif await old_finalizers.remove(self.client, owner, names):
            typer.echo(f"{what} has lost the finalizer {', '.join(names)}")
        else:
            return "it keeps changing"
        return ""

    def _name_finalizers(self, namespace: str) -> None:
        request, kind = self.request, self.request.kind.name.unversioned.lower()
        owners = shlex.quote(f"{kind}/{request.name}") if request.name else f"{kind} --all"
        where = f" -n {namespace}" if namespace else " -A" * request.all_namespaces
        for name, count in sorted(self.finalizers.items()):
            if name not in request.finalizers:
                holders = "the owner" if request.name else f"{count:,} of the owners"
                typer.echo(
                    f"note: the finalizer {name}, on {holders}, is not this operator's. If its controller is gone, "
                    f"a deletion will hang until you run `adopt {owners}{where} {removal_flags([name])}`"
                )
        for name in sorted({*request.finalizers} - self.finalizers.keys()):
            typer.echo(f"note: no owner has the finalizer {name}")


def _patched(obj: Object, patch: Object) -> Object:
    return obj | {
        name: _patched(obj.get(name) or {}, each) if isinstance(each, dict) else each for name, each in patch.items()
    }


def _print_changes(report: Object, taken: Sequence[Step]) -> None:
    from reconciler.cli.plan_text import print_plan

    [owner], shown = report["owners"], {(each.target.kind, each.target.namespace, each.target.name) for each in taken}
    # With a release, the user must also see the hooks that will run and the objects that are new.
    whole = {each.component for each in taken if each.stage}
    steps = [
        each
        for each in owner["steps"]
        if each["component"] in whole or (each["kind"], each["namespace"], each["name"]) in shown
    ]
    print_plan(report | {"result": "differs", "owners": [owner | {"steps": steps, "errors": []}]})
