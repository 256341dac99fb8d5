"""A compiled Blueprint as the components and outputs of one ControlPlane, for one pass.

The functions here are plain ones, which the engine runs in threads: they block while a worker evaluates. A resource is
evaluated once in a pass, and again only if a live object that it reads has changed.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import anyio.from_thread
import msgspec

from adapters.kubernetes import Confined
from controllers.controlplane import limits, secret_values
from controllers.controlplane.api import ControlPlane
from controllers.controlplane.blueprint import CompiledBlueprint, CompiledComponent, CompiledResource
from controllers.controlplane.expressions.expression import EvaluationError, Expression, ExpressionError, Variables
from controllers.controlplane.expressions.references import describe_type
from controllers.controlplane.expressions.worker import GENERATED, ITEM, LIVE, SECRET, SELF
from reconciler import Component, Context, Object, ReconcileError, TerminalError, Verdict, Waiting

# These change whenever the operator or kubectl writes, and a manifest that copied them would never settle.
_BOOKKEEPING = ("reconciler.dev/journal", "reconciler.dev/revision", "kubectl.kubernetes.io/last-applied-configuration")
_LOOKUPS = {LIVE, GENERATED, SECRET}


class Rendering:
    def __init__(self, blueprint: CompiledBlueprint, plane: ControlPlane, *, confined: bool = False) -> None:
        """Raises if the Blueprint or the values are at fault as a whole."""
        if blueprint.fatal:
            raise TerminalError(f"Blueprint {plane.spec.blueprint}: {'; '.join(blueprint.fatal)}")
        metadata = plane.metadata.model_dump(mode="json")
        metadata["annotations"] = {k: v for k, v in metadata["annotations"].items() if k not in _BOOKKEEPING}
        self._blueprint, self._plane = blueprint, plane
        self._confined = confined or not blueprint.allows_cluster_scope
        self._variables = Variables(blueprint.values(plane.spec.values), metadata)
        self._secrets = secret_values.Secrets(plane)
        self._rendered: dict[CompiledResource, tuple[Any, list[Object]]] = {}
        """With the live objects and generated values that it was rendered from."""
        self._items, self._bytes = Counter[CompiledResource](), Counter[CompiledResource]()

    def components(self) -> list[Component]:
        components = [self._component(each) for each in self._blueprint.components]
        had_store = self._plane.status and any(c.name == secret_values.COMPONENT for c in self._plane.status.components)
        if had_store or any(GENERATED in each.uses for each in self._blueprint.components):
            components.insert(0, Component(secret_values.COMPONENT, self._store))
        return components

    def outputs(self, context: Context) -> tuple[Object, list[ReconcileError]]:
        """Those that can be given, and why the others cannot."""
        if self._blueprint.output_errors:
            return {}, [*self._blueprint.output_errors]
        outputs, failures = {}, list[ReconcileError]()
        for name, template in self._blueprint.outputs.items():
            try:
                live = self._live(template.expressions, context, with_secret_data=False)
                if self._secrets.show_in(value := template(self._variables.extended({LIVE: live}))):
                    raise ExpressionError(f"spec.outputs.{name}", "this holds a secret, and anyone may read status")
                outputs[name] = value
            except ReconcileError as error:
                failures.append(error)
        return outputs, failures

    def _component(self, component: CompiledComponent) -> Component:
        # The engine calls a function that takes no context only once in a pass.
        def bound(function: Any, *, looks_up: bool) -> Any:
            return (
                (lambda _, context: function(component, context)) if looks_up else lambda _: function(component, None)
            )

        has_ready = any(each.ready_when for each in component.resources)
        when = bound(self._is_enabled, looks_up=bool(component.when and component.when.uses))
        return Component(
            component.name,
            bound(self._render, looks_up=bool(component.uses & _LOOKUPS)),
            when=when if component.has_when else None,
            depends_on=component.depends_on,
            ready=bound(self._judge, looks_up=True) if has_ready else None,
        )

    def _is_enabled(self, component: CompiledComponent, context: Context) -> bool:
        if component.when_errors:
            raise component.when_errors[0].with_traceback(None)
        when = component.when
        return when is None or when.holds(self._variables.extended({LIVE: self._live([when], context)}))

    def _render(self, component: CompiledComponent, context: Context) -> Confined | list[Object]:
        if component.resource_errors:
            raise component.resource_errors[0].with_traceback(None)
        # One request for as much as is certain to be evaluated.
        plain = [r for r in component.resources if not r.uses and not r.for_each and r not in self._rendered]
        self._variables.prepare([each for r in plain for each in ([r.when] if r.when else r.expressions)])
        manifests = [manifest for each in component.resources for manifest in self._manifests(each, context)]
        remedy = f"to allow it, set spec.allowClusterScope on the Blueprint {self._plane.spec.blueprint}"
        return Confined(manifests, remedy) if self._confined else manifests

    def _store(self, plane: ControlPlane, context: Context) -> list[Object]:
        # Names can be computed, so only rendering shows which values are wanted. Each component reports its own faults.
        for component in (each for each in self._blueprint.components if GENERATED in each.uses):
            for resource in (each for each in component.resources if GENERATED in each.uses):
                with suppress(ReconcileError):
                    if not component.resource_errors and self._is_enabled(component, context):
                        self._manifests(resource, context)
        return self._secrets.store(context)

    def _judge(self, component: CompiledComponent, context: Context) -> Verdict:
        for resource, predicate in ((each, each.ready_when) for each in component.resources if each.ready_when):
            for manifest in self._manifests(resource, context):
                live, is_ready = self._find(manifest, context), False
                generation = live["metadata"].get("generation", 0)
                with suppress(Waiting):
                    is_current = (live.get("status") or {}).get("observedGeneration", generation) == generation
                    is_ready = is_current and predicate.holds(self._variables.extended({SELF: live}))
                if not is_ready:
                    return Verdict(False, message=f"{_title(manifest)} does not yet meet {predicate.source}")
        return context.verdict

    def _manifests(self, resource: CompiledResource, context: Context) -> list[Object]:
        live, variables, misses = self._live(resource.expressions, context), self._variables, self._secrets.misses
        read = live, self._secrets.stored(context) if GENERATED in resource.uses else None
        if resource in self._rendered and self._rendered[resource][0] == read:
            return self._rendered[resource][1]
        if resource.uses & _LOOKUPS:
            variables = variables.extended({LIVE: live})
            variables.call = partial(self._secrets.answer, context)
            variables.conceal = partial(self._secrets.conceal, context)
        with _discretion(resource):
            manifests = list(self._evaluate(resource, variables))
        if self._secrets.misses > misses:
            self._secrets.drafts += manifests
            if not context.preview:
                raise Waiting("waiting for its generated values to be stored")
        if self._secrets.misses == misses:
            self._rendered[resource] = read, manifests
        return manifests

    def _evaluate(self, resource: CompiledResource, variables: Variables) -> Iterator[Object]:
        when = resource.when
        # A `when` that does not read the item comes first, since it may be there to guard the list.
        if when and ITEM not in when.uses and not when.holds(variables):
            return
        self._bytes[resource] = 0
        for each in self._for_each(resource, resource.for_each, variables) if resource.for_each else [variables]:
            if when and ITEM in when.uses and not when.holds(each):
                continue
            each.prepare(resource.template.expressions)
            manifest = resource.template(each)
            if resource.for_each:
                self._bytes[resource] += len(msgspec.json.encode(manifest))
                if self._bytes.total() > limits.FOR_EACH_BYTES:
                    limit = f"{limits.FOR_EACH_BYTES // limits.MIB} MiB"
                    raise ExpressionError(resource.for_each.path, f"forEach may make {limit} for one ControlPlane")
            yield _with_own_readiness(manifest) if resource.ready_when else manifest

    def _for_each(self, resource: CompiledResource, source: Expression, variables: Variables) -> Iterable[Variables]:
        if not isinstance(items := source.evaluate(variables, absent=[]), list | dict):
            raise ExpressionError(source.path, f"this gave {describe_type(items)}; it must give a list or a map")
        self._items[resource] = len(items)
        if self._items.total() > limits.FOR_EACH_ITEMS:
            raise ExpressionError(source.path, f"forEach may walk {limits.FOR_EACH_ITEMS:,} items for one ControlPlane")
        return (variables.extended({ITEM: item}) for item in items)

    def _live(self, expressions: Iterable[Expression], context: Context, *, with_secret_data: bool = True) -> Object:
        """One that is not wanted is left out, which `has(live.ID)` shows. With `forEach`, it is a list."""
        live: Object = {}
        for id in {path[0] for each in expressions if LIVE in each.uses for path in each.paths(LIVE)}:
            resource = self._blueprint.by_id[id]
            if resource.component.resource_errors:
                raise Waiting(f"waiting for {resource.component.name}, which has live.{id}")
            if self._is_enabled(resource.component, context):
                found = [self._find(each, context) for each in self._manifests(resource, context)]
                for each in found if resource.is_secret and not with_secret_data else ():
                    each.pop("data", None)
                if found or resource.for_each:
                    live[id] = found if resource.for_each else found[0]
        return live

    def _find(self, manifest: Object, context: Context) -> Object:
        kind, metadata = f"{manifest['apiVersion']}/{manifest['kind']}", manifest["metadata"]
        address = kind, metadata["name"], metadata.get("namespace") or self._plane.metadata.namespace
        # `render` has no cluster, and takes the object from its files.
        live: Object | None = context.resource(*address) or (
            anyio.from_thread.run(context.get, *address) if context.preview else None
        )
        if live is None:
            raise Waiting(f"waiting for {_title(manifest)} to exist")
        live["metadata"].pop("managedFields", None)
        return live


@contextmanager
def _discretion(resource: CompiledResource) -> Iterator[None]:
    try:
        yield
    except EvaluationError as error:
        raise (error.discreet if resource.is_secret else error) from None


def _with_own_readiness(manifest: Object) -> Object:
    metadata = manifest["metadata"]
    annotations = {**(metadata.get("annotations") or {}), "reconciler.dev/readiness": "disabled"}
    return manifest | {"metadata": metadata | {"annotations": annotations}}


def _title(manifest: Object) -> str:
    return f"{manifest['kind']} {manifest['metadata']['name']}"
