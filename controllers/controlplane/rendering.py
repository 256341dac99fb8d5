"""A compiled Blueprint as the components and outputs of one ControlPlane, for one reconcile.

The functions here are plain ones, which the engine runs in threads: they block while a worker evaluates. Those that
look nothing up can be evaluated ahead, which saves a thread for each. A resource is evaluated once in a reconcile, and
again only if a live object that it reads has changed.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from typing import Any

import anyio.from_thread
import msgspec

from adapters.kubernetes import Chart, Confined
from adapters.kubernetes.charts.chart import texts_in as placed_texts
from adapters.kubernetes.charts.forecast import Forecast, forecast
from controllers.controlplane import limits, secret_values, served
from controllers.controlplane.api import ControlPlane
from controllers.controlplane.blueprint import CompiledBlueprint, CompiledChart, CompiledComponent, CompiledResource
from controllers.controlplane.expressions.expression import EvaluationError, Expression, ExpressionError, Variables
from controllers.controlplane.expressions.references import describe_type
from controllers.controlplane.expressions.worker import GENERATED, ITEM, LIVE, SECRET, SELF, Call
from controllers.controlplane.masking import masked, texts_in
from controllers.controlplane.schema import SECRET_MARK
from controllers.controlplane.tenant_text import TenantText
from reconciler import Component, Context, Object, ReconcileError, TerminalError, Verdict, Waiting

# These change whenever the operator or kubectl writes, and a manifest that copied them would never settle.
_BOOKKEEPING = (
    "reconciler.dev/journal",
    "reconciler.dev/revision",
    served.ANNOTATION,
    "kubectl.kubernetes.io/last-applied-configuration",
)
_LOOKUPS = {LIVE, GENERATED, SECRET}
_ALLOW = "set spec.allowClusterScope on the Blueprint {}, and a spec.namespaceSelector that matches this namespace"


class Rendering:
    def __init__(self, blueprint: CompiledBlueprint, plane: ControlPlane, *, confined: bool = False) -> None:
        """Raises if the Blueprint or the values are at fault as a whole."""
        if blueprint.fatal:
            raise TerminalError(f"Blueprint {plane.spec.blueprint}: {'; '.join(blueprint.fatal)}")
        metadata = plane.metadata.model_dump(mode="json")
        metadata["annotations"] = {k: v for k, v in metadata["annotations"].items() if k not in _BOOKKEEPING}
        self._blueprint, self._plane = blueprint, plane
        self._confined = confined or not blueprint.allows_cluster_scope
        self._variables = Variables(values := self._values(), metadata)
        self._tenant_text = TenantText(blueprint, plane.spec.values, values)
        self._check_text()
        self._secrets = secret_values.Secrets(plane)
        self._rendered: dict[CompiledResource, tuple[Any, list[Object]]] = {}
        """With the live objects and generated values that it was rendered from."""
        self._items, self._bytes = Counter[CompiledResource](), Counter[CompiledResource]()
        self._public: dict[CompiledResource, list[Object]] = {}
        """The manifests again, with a placeholder for whatever is made from a secret."""
        self._secret_texts = defaultdict[CompiledResource, set[str]](set)
        self._ahead: dict[tuple[str, CompiledComponent], Future[Any]] = {}
        """By the name of the method. A bound method would make a cycle, which only the garbage collector frees."""

    def _values(self) -> Object:
        return self._blueprint.values(self._plane.spec.values)

    def _check_text(self) -> None:
        """A chart that has a `when` may be off, so it is checked only as it is rendered."""
        for each in self._blueprint.components:
            if each.chart and not (each.has_when or each.resource_errors):
                self._tenant_text.check_values(each.chart)

    def evaluate_ahead(self) -> None:
        """The predicates that look nothing up and then, where they hold, such renders. Each lot takes one request."""

        def settle(function: Callable[..., Any], component: CompiledComponent) -> Any:
            outcome = self._ahead[function.__name__, component] = Future()
            try:
                outcome.set_result(function(component, None))
            except Exception as error:
                return outcome.set_exception(error)
            return outcome.result()

        decided = [each for each in self._blueprint.components if not (each.when and each.when.uses)]
        self._variables.prepare([each.when for each in decided if each.when])
        enabled = [each for each in decided if settle(self._is_enabled, each)]
        plain = [each for each in enabled if not _looks_up(each)]
        self._prepare(resource for each in plain if not each.resource_errors for resource in each.resources)
        for each in plain:
            settle(self._render, each)

    def components(self) -> list[Component]:
        components = [self._component(each) for each in self._blueprint.components]
        had_store = self._plane.status and any(c.name == secret_values.COMPONENT for c in self._plane.status.components)
        # A restore drops status, and keeps the journal's notes of what has been generated.
        had_store = had_store or '"generated:' in self._plane.metadata.annotations.get("reconciler.dev/journal", "")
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
                live, public = (self._live(template.expressions, context, public=each) for each in (False, True))
                value = template(self._variables.extended({LIVE: live}))
                if public != live and not _gives(template, self._variables.extended({LIVE: public}), value):
                    raise ExpressionError(f"spec.outputs.{name}", "this holds a secret, and anyone may read status")
                outputs[name] = value
            except ReconcileError as error:
                failures.append(error)
        return outputs, failures

    def _component(self, component: CompiledComponent) -> Component:
        def bound(function: Any, *, looks_up: bool) -> Any:
            async def evaluated(_: ControlPlane) -> Any:
                return self._ahead[function.__name__, component].result()

            if (function.__name__, component) in self._ahead:
                return evaluated
            # The engine calls a function that takes no context only once in a reconcile.
            return (
                (lambda _, context: function(component, context)) if looks_up else lambda _: function(component, None)
            )

        has_ready = any(each.ready_when for each in component.resources)
        when = bound(self._is_enabled, looks_up=bool(component.when and component.when.uses))
        return Component(
            component.name,
            bound(self._render, looks_up=_looks_up(component)),
            when=when if component.has_when else None,
            depends_on=component.depends_on,
            ready=bound(self._judge, looks_up=True) if has_ready else None,
        )

    def _is_enabled(self, component: CompiledComponent, context: Context) -> bool:
        if component.when_errors:
            raise component.when_errors[0].with_traceback(None)
        if (when := component.when) and when.uses:
            return when.holds(self._variables.extended({LIVE: self._live([when], context)}))
        return when is None or when.holds(self._variables)

    def _render(self, component: CompiledComponent, context: Context) -> Confined | list[Object] | list[Chart]:
        if component.resource_errors:
            raise component.resource_errors[0].with_traceback(None)
        rendered = [self._chart(component.chart, context)] if component.chart else self._objects(component, context)
        remedy = f"to allow it, {_ALLOW.format(self._plane.spec.blueprint)}"
        return Confined(rendered, remedy) if self._confined else rendered

    def _objects(self, component: CompiledComponent, context: Context) -> list[Object]:
        self._prepare(component.resources)
        return [manifest for each in component.resources for manifest in self._manifests(each, context)]

    def _prepare(self, resources: Iterable[CompiledResource]) -> None:
        """One request for as much as is certain to be evaluated."""
        plain = [r for r in resources if not r.uses and not r.for_each and r not in self._rendered]
        self._variables.prepare([each for r in plain for each in ([r.when] if r.when else r.expressions)])

    def _chart(self, compiled: CompiledChart, context: Context) -> Chart:
        return configured(compiled, self._manifests(compiled, context)[0])

    def _forecast(self, chart: Chart, context: Context) -> Forecast:
        owner = {"metadata": self._variables.data["metadata"]}
        return anyio.from_thread.run(forecast, chart, owner, context)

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
        live, misses = self._live(resource.expressions, context), self._secrets.misses
        read = live, self._secrets.stored(context) if GENERATED in resource.uses else None
        if resource in self._rendered and self._rendered[resource][0] == read:
            return self._rendered[resource][1]
        if isinstance(resource, CompiledChart):
            with self._secrets.all_or_nothing():
                manifests = self._draft(resource, live, context)
                if self._secrets.misses > misses:
                    self._secrets.add_drafts(self._forecast(configured(resource, manifests[0]), context).everything)
        else:
            manifests = self._draft(resource, live, context)
            self._secrets.drafts += manifests if self._secrets.misses > misses else ()
        if self._secrets.misses == misses:
            self._rendered[resource] = read, manifests
        elif not context.preview:
            raise Waiting("waiting for its generated values to be stored")
        return manifests

    def _draft(self, resource: CompiledResource, live: Object, context: Context) -> list[Object]:
        """It may hold generated values that are not stored yet."""
        variables = self._with_lookups(resource, live, context) if resource.uses & _LOOKUPS else self._variables
        self._public.pop(resource, None)
        with discretion(resource):
            if isinstance(resource, CompiledChart):
                self._conceal_passwords(context)
                manifests = [self._tenant_text.evaluate(resource, variables)]
            else:
                manifests = list(self._evaluate(resource, variables))
            # This is how what is made from another object's secrets gets concealed, before a plan can show it.
            if resource.reads_secret_holder:
                self._public_manifests(resource, context)
        return manifests

    def _conceal_passwords(self, context: Context) -> None:
        """Helm's messages quote values, and a chart that fails has made no Secret by which to know them."""
        values = self._variables.data["values"]
        if marked := self._blueprint.marked(values, SECRET_MARK):
            for path, text in placed_texts(values):
                if any(path[:depth] in marked for depth in range(len(path) + 1)) and path[-1] != text:
                    context.conceal(text)

    def _with_lookups(self, resource: CompiledResource, live: Object, context: Context) -> Variables:
        def call(request: Call, path: str) -> str:
            conceal(answer := self._secrets.answer(context, request, path))
            return answer

        def conceal(value: Any) -> None:
            self._secrets.conceal(context, value)
            self._secret_texts[resource].update(texts_in(value))

        variables = self._variables.extended({LIVE: live})
        variables.call, variables.conceal = call, conceal
        return variables

    def _public_manifests(self, resource: CompiledResource, context: Context) -> list[Object]:
        """An expression is made from a secret if it calls for one, or gives something else once they are masked."""
        if resource not in self._public:
            live, public = (self._live(resource.expressions, context, public=each) for each in (False, True))
            variables, manifests = self._with_lookups(resource, live, context), []

            def is_secret(expression: Expression, scope: Variables, *, regardless: bool = False) -> bool:
                if not regardless and (LIVE not in expression.uses or public == live):
                    return False
                value = expression.evaluate(scope)
                if found := regardless or not _gives(expression.evaluate, scope.extended({LIVE: public}), value):
                    variables.conceal(value)
                return found

            secret_items = None
            for each in self._scopes(resource, variables):
                if secret_items is None:
                    secret_items = bool(resource.for_each and is_secret(resource.for_each, variables))
                scope, expressions = each.extended({}), resource.template.expressions
                scope.hidden = frozenset(
                    e
                    for e in expressions
                    if e.uses & {GENERATED, SECRET} or is_secret(e, each, regardless=secret_items and ITEM in e.uses)
                )
                scope.prepare([e for e in expressions if e not in scope.hidden])
                manifests.append(resource.template(scope))
            self._public[resource] = manifests
        return self._public[resource]

    def _evaluate(self, resource: CompiledResource, variables: Variables) -> Iterator[Object]:
        self._bytes[resource] = 0
        for each in self._scopes(resource, variables):
            each.prepare(resource.template.expressions)
            manifest = resource.template(each)
            if resource.for_each:
                self._bytes[resource] += len(msgspec.json.encode(manifest))
                if self._bytes.total() > limits.FOR_EACH_BYTES:
                    limit = f"{limits.FOR_EACH_BYTES // limits.MIB} MiB"
                    raise ExpressionError(resource.for_each.path, f"forEach may make {limit} for one ControlPlane")
            yield _with_own_readiness(manifest) if resource.ready_when else manifest

    def _scopes(self, resource: CompiledResource, variables: Variables) -> Iterator[Variables]:
        """The variables for each object that the resource wants."""
        when = resource.when
        # A `when` that does not read the item comes first, since it may be there to guard the list.
        if when and ITEM not in when.uses and not when.holds(variables):
            return
        for each in self._for_each(resource, resource.for_each, variables) if resource.for_each else [variables]:
            if not when or ITEM not in when.uses or when.holds(each):
                yield each

    def _for_each(self, resource: CompiledResource, source: Expression, variables: Variables) -> Iterable[Variables]:
        if not isinstance(items := source.evaluate(variables, absent=[]), list | dict):
            raise ExpressionError(source.path, f"this gave {describe_type(items)}; it must give a list or a map")
        self._items[resource] = len(items)
        if self._items.total() > limits.FOR_EACH_ITEMS:
            raise ExpressionError(source.path, f"forEach may walk {limits.FOR_EACH_ITEMS:,} items for one ControlPlane")
        return (variables.extended({ITEM: item}) for item in items)

    def _live(self, expressions: Iterable[Expression], context: Context, *, public: bool = False) -> Object:
        """One that is not wanted is left out, which `has(live.ID)` shows. With `forEach`, it is a list.

        `public` masks whatever in them came from a secret.
        """
        live: Object = {}
        for id in {path[0] for each in expressions if LIVE in each.uses for path in each.paths(LIVE)}:
            resource = self._blueprint.by_id[id]
            if resource.component.resource_errors:
                raise Waiting(f"waiting for {resource.component.name}, which has live.{id}")
            if self._is_enabled(resource.component, context):
                manifests = self._manifests(resource, context)
                found = [self._read(resource, each, context) for each in manifests]
                if public:
                    written = self._public_manifests(resource, context) if resource.may_hold_secret else manifests
                    own, others = self._secret_texts[resource], set[str]().union(*self._secret_texts.values())
                    found = [masked(*pair, own, others) for pair in zip(found, written, strict=True)]
                if found or resource.for_each:
                    live[id] = found if resource.for_each else found[0]
        return live

    def _read(self, resource: CompiledResource, manifest: Object, context: Context) -> Object:
        """The object as `live` has it."""
        return self._find(manifest, context)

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


def configured(compiled: CompiledChart, settings: Object) -> Chart:
    if not isinstance(name := settings.get("releaseName"), str | None):
        raise ExpressionError(f"{compiled.path}.releaseName", f"this gave {describe_type(name)}; it must give text")
    return compiled.chart.configured(settings["values"], name)


def _looks_up(component: CompiledComponent) -> bool:
    return bool(component.chart or component.uses & _LOOKUPS)


def _gives(evaluate: Callable[[Variables], Any], variables: Variables, expected: Any) -> bool:
    with suppress(ExpressionError, Waiting):
        return bool(evaluate(variables) == expected)
    return False


@contextmanager
def discretion(resource: CompiledResource) -> Iterator[None]:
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
