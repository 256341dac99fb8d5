"""Which objects a revision wants for a ControlPlane, worked out before anything of it is applied.

Only what decides that is evaluated: `when`, `forEach` and the names. So an object whose content has to wait, for a
Secret or for a dependency, is still known to be wanted. The details that say where data is, such as a workload's
volumes, are evaluated one field at a time, so that a field that fails or has to wait hides no other. A chart is
rendered whole.
"""

import base64
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import anyio.from_thread

from adapters.kubernetes import Chart
from adapters.kubernetes.charts.forecast import generated_values
from adapters.kubernetes.objects import marks, release
from adapters.kubernetes.objects.marks import Identity
from adapters.kubernetes.objects.pod_specs import at
from controllers.controlplane import volumes
from controllers.controlplane.blueprint import CompiledBlueprint, CompiledChart, CompiledResource
from controllers.controlplane.expressions.expression import Compiler, EvaluationError, ExpressionError, Variables
from controllers.controlplane.expressions.references import value_at
from controllers.controlplane.expressions.template import OPEN, Template, compile_tree
from controllers.controlplane.expressions.worker import GENERATED, ITEM, LIVE, SECRET, Call
from controllers.controlplane.rendering import Rendering, configured, discretion
from reconciler import Context, KindName, Object, ReconcileError

# A tree of the fields to evaluate. None stands for a whole field, and a list's items share their list's entry.
_Fields = dict[str, Any] | None
_METADATA = {"name": None, "namespace": None, "annotations": {marks.RECREATE: None, marks.PRUNE: None}}
# A fault's path has its very long keys cut short.
_EXACT_PATH = 320
_MOST_CHARTED = 4_000
_UPGRADE_EVENTS = {f"pre-{release.UPGRADE}", f"post-{release.UPGRADE}"}

DETAILS = "details"
"""The key under which an outlined manifest has them: a workload's fields, or the generated names in a Secret's keys."""


class Unknown(str):
    """A detail that could not be evaluated. Two that are equal will be the same, once they are known."""

    doubt: ReconcileError


class Outline(NamedTuple):
    """What one resource of a Blueprint wants."""

    kind: KindName | None
    """None if it may be any: for a chart, or if even that is at fault."""
    manifests: list[Object]
    """With their names, a StatefulSet's claim templates, and the spec of one that may be recreated."""
    doubt: ReconcileError | None = None
    """Why the manifests are not known."""
    inputs: object = None
    """With a doubt: two resources that agree in this will want the same objects, once that is known."""


class _Detail(NamedTuple):
    """A text with expressions in it."""

    source: str
    template: Template
    error: ExpressionError | None


class _Compiled(NamedTuple):
    tree: Any
    template: Template
    errors: list[ExpressionError]
    details: Object


class _Charted(NamedTuple):
    """The outlines of a chart's objects."""

    objects: list[Object]
    hooks: dict[Identity, Object]
    """Those that an upgrade makes anew."""


_charted = OrderedDict[str, _Charted]()
"""A fleet may await approval for days, and whole renders are too large to be remembered for all of it."""
_charted_lock = threading.Lock()
_compiled = WeakKeyDictionary[CompiledResource, _Compiled]()


class Outliner(Rendering):
    """Blocks, as a render does."""

    former: "Outliner | None" = None
    """The revision that the live objects were made from, if that is another. `live` then has them as they will be."""

    def outlines(self, matters: Callable[[KindName], bool], context: Context) -> Iterator[Outline]:
        for resource in (each for component in self._blueprint.components for each in component.resources):
            if isinstance(resource, CompiledChart):
                yield self._chart_outline(resource, matters, context)
                continue
            if not (kind := _kind_of(resource)):
                yield Outline(None, [], resource.component.resource_errors[0], resource.spec)
            elif matters(kind):
                compiled = _compiled[resource] = _compiled.get(resource) or _compile(resource, kind)
                try:
                    with discretion(resource):
                        yield Outline(kind, self._outline(resource, compiled, context))
                except ReconcileError as error:
                    yield Outline(kind, [], error, self._inputs(resource, compiled))

    def _values(self) -> Object:
        # Values that are meant for the next revision still tell what this one would want.
        return self._blueprint.unchecked_values(self._plane.spec.values)

    def _check_text(self) -> None:
        """A chart that may not be rendered is a doubt about that chart alone."""

    def _chart_outline(self, compiled: CompiledChart, matters: Callable[[KindName], bool], context: Context) -> Outline:
        component = compiled.component
        try:
            if not self._is_enabled(component, context):
                return Outline(None, [])
            if component.resource_errors:
                raise component.resource_errors[0].with_traceback(None)
            settings = self._draft(compiled, self._live(compiled.expressions, context), context)[0]
            objects, hooks = self._charted(configured(compiled, settings), context)
        except ReconcileError as error:
            whole = _Compiled((compiled.chart.digest, compiled.spec.manifest), compiled.template, [], {})
            return Outline(None, [], error, self._inputs(compiled, whole))
        # What a hook has made, such as a Secret, stays for as long as its component has a chart.
        made = [each.data for each in context.inventory if each.component == component.name and is_hook(each.data)]
        known, wanted = self._known_values(context), {*map(Identity.of, objects)}
        left = [hooks.get(Identity.of(e)) or _outlined(e, known) for e in made if Identity.of(e) not in wanted]
        left = [each for each in left if KindName.of(each).holds_data]
        return Outline(None, [each for each in (*objects, *left) if matters(KindName.of(each))])

    def _charted(self, chart: Chart, context: Context) -> _Charted:
        known, metadata = self._known_values(context), self._plane.metadata
        inputs = chart.digest, chart.values, chart.release_name, known, anyio.from_thread.run(context.capabilities)
        key = marks.digest((metadata.uid, metadata.namespace, metadata.name, *inputs))
        with _charted_lock:
            found = _charted.pop(key, None)
        if not found:
            objects, hooks = self._forecast(chart, context)
            remade = (each.manifest for each in hooks if {*each.events} & _UPGRADE_EVENTS)
            found = _Charted(
                [_outlined(each, known) for each in objects], {Identity.of(e): _outlined(e, known) for e in remade}
            )
        with _charted_lock:
            _charted[key] = found
            if len(_charted) > _MOST_CHARTED:
                _charted.popitem(last=False)
        return found

    def _known_values(self, context: Context) -> dict[str, str]:
        return known_values(self._secrets.stored(context), generated_values(context))

    def _outline(self, resource: CompiledResource, compiled: _Compiled, context: Context) -> list[Object]:
        if not self._is_enabled(resource.component, context):
            return []
        expressions = [*filter(None, (resource.when, resource.for_each)), *compiled.template.expressions]
        paths = {f"{resource.path}.when", f"{resource.path}.forEach", *(each.path for each in expressions)}
        for error in (*compiled.errors, *(each for each in resource.component.resource_errors if each.path in paths)):
            raise error.with_traceback(None)
        variables = self._with_lookups(resource, self._live(expressions, context), context)
        details = self._generated_names if resource.is_secret else self._details
        manifests = [
            compiled.template(each) | {DETAILS: details(compiled.details, each, context)}
            for each in self._scopes(resource, variables)
        ]
        for metadata in (each.get("metadata") for each in manifests):
            if not isinstance(metadata, dict) or not metadata.get("name") or not isinstance(metadata["name"], str):
                raise ExpressionError(f"{resource.path}.manifest.metadata.name", "this is required, as text")
        return manifests

    def _details(self, tree: Any, scope: Variables, context: Context) -> Any:
        if isinstance(tree, _Detail):
            return self._detail(tree, tree.template, scope, context)
        if isinstance(tree, dict):
            return {self._key(key, scope, context): self._details(each, scope, context) for key, each in tree.items()}
        return [self._details(each, scope, context) for each in tree] if isinstance(tree, list) else tree

    def _key(self, key: str | _Detail, scope: Variables, context: Context) -> str:
        return name if isinstance(name := self._details(key, scope, context), str) else str(name)

    def _detail(self, detail: _Detail, template: Template, scope: Variables, context: Context) -> Any:
        try:
            if detail.error:
                raise detail.error.with_traceback(None)
            return template(scope.extended({LIVE: self._live(template.expressions, context)}))
        except ReconcileError as error:
            values = [value_at(path, scope.data["values"]) for e in template.expressions for path in e.paths("values")]
            unknown = Unknown(f"{detail.source} ({marks.digest([values, scope.data.get(ITEM)])[:8]})")
            unknown.doubt = error.discreet if isinstance(error, EvaluationError) else error
            return unknown

    def _generated_names(self, secret: Object, scope: Variables, context: Context) -> Object:
        """For each key, the names of the generated values that it is made from, or an `Unknown`."""
        answers: dict[str, str] = {}

        def call(request: Call, path: str) -> str:
            answer = scope.call(request, path)
            answers.update({request[1]: answer} if request[0] == GENERATED else {})
            return answer

        recording, found = scope.extended({}), dict[str, Any]()
        recording.call = call
        for field in ("data", "stringData"):
            if isinstance(entries := secret.get(field), _Detail):
                whole = self._details(entries, recording, context)
                found |= {whole: whole} if isinstance(whole, Unknown) else names_in({field: whole}, answers)
            for key, value in entries.items() if isinstance(entries, dict) else ():
                answers.clear()
                result = isinstance(value, _Detail) and self._detail(value, _generating(value), recording, context)
                found[self._key(key, scope, context)] = result if isinstance(result, Unknown) else {*answers}
        return found

    def _inputs(self, resource: CompiledResource, compiled: _Compiled) -> object:
        deciding = [resource.component.when, resource.when, resource.for_each, *compiled.template.expressions]
        paths = [path for each in filter(None, deciding) for path in each.paths("values")]
        values = [value_at(path, self._variables.data["values"]) for path in paths]
        return resource.component.spec.when, resource.spec.when, resource.spec.for_each, compiled.tree, values

    def _read(self, resource: CompiledResource, manifest: Object, context: Context) -> Object:
        live, before = self._find(manifest, context), list[Object]()
        if not self.former:
            return live
        with suppress(ReconcileError, KeyError):
            before = self.former._manifests(self.former._blueprint.by_id[resource.id or ""], context)
        same = next((each for each in before if each["metadata"]["name"] == manifest["metadata"]["name"]), {})
        forecast: Object = _applied(live, _as_stored(same), _as_stored(manifest))
        return forecast


def may_want(blueprint: CompiledBlueprint, matters: Callable[[KindName], bool]) -> bool:
    """False if it has no outline for any ControlPlane."""
    kinds = (_kind_of(each) for component in blueprint.components for each in component.resources)
    return any(kind is None or matters(kind) for kind in kinds)


def _kind_of(resource: CompiledResource) -> KindName | None:
    """None for a chart, or if it is at fault."""
    with suppress(KeyError, ValueError):
        return KindName.parse("{apiVersion}/{kind}".format_map(resource.spec.manifest))
    return None


def known_values(store: Object, from_charts: Iterable[str]) -> dict[str, str]:
    """A ControlPlane's generated values by name. A chart's have none, and may move, so they go by their digests."""
    named = {name: base64.b64decode(each).decode(errors="replace") for name, each in store.items() if each}
    return named | {f"chart/{marks.digest(each)}": each for each in {*from_charts} - {*named.values()} if each}


def is_hook(obj: Object) -> bool:
    return marks.HOOK_RUN in marks.annotations(obj)


def names_in(secret: Object, generated: dict[str, str]) -> Object:
    """For each key, the names of those values that its text holds."""
    texts = {key: str(value).encode() for key, value in at(secret, "stringData").items()}
    for key, value in at(secret, "data").items():
        with suppress(TypeError, ValueError):
            texts.setdefault(key, base64.b64decode(value))
    return {key: {name for name, each in generated.items() if each.encode() in text} for key, text in texts.items()}


def _generating(detail: _Detail) -> Template:
    """Only the expressions that call `generated`, since the rest of a text may have to wait."""
    expressions = [each for each in detail.template.expressions if GENERATED in each.uses]
    return Template(lambda scope: [each.evaluate(scope) for each in expressions], expressions)


def _outlined(manifest: Object, generated: dict[str, str]) -> Object:
    """Of a manifest that holds no expressions."""
    fields, details = _fields_of(manifest, KindName.of(manifest))
    found = names_in(manifest, generated) if manifest["kind"] == "Secret" else _only(manifest, details)
    outline: Object = _only(manifest, fields) | {DETAILS: found}
    return outline


def _fields_of(manifest: Object, kind: KindName) -> tuple[Object, Object]:
    """Those that make up its outline, and those that are its details."""
    fields: Object = {"apiVersion": None, "kind": None, "metadata": _METADATA}
    details: Object = {"spec": volumes.POD_FIELDS}
    if kind.kind == "Secret":
        details = {"data": None, "stringData": None}
    if kind.kind == "StatefulSet":
        fields["spec"] = volumes.TEMPLATE_FIELDS
        details = {"spec": volumes.POD_FIELDS | volumes.TEMPLATE_FIELDS | volumes.SCALE_FIELDS}
    elif kind.holds_data and marks.RECREATE in str(manifest.get("metadata")):
        fields["spec"] = None
    return fields, details


def _compile(resource: CompiledResource, kind: KindName) -> _Compiled:
    spec, path, errors = resource.spec, resource.path, list[ExpressionError]()
    fields, details = _fields_of(spec.manifest, kind)
    tree = _only(spec.manifest, fields)
    allowed = frozenset([LIVE, GENERATED, SECRET, ITEM] if spec.for_each else [LIVE, GENERATED, SECRET])
    compiler, faults = Compiler(), {each.path[:_EXACT_PATH]: each for each in resource.component.resource_errors}

    def split(tree: Any, path: str) -> Any:
        if isinstance(tree, dict):
            return {split(key, f"{path}.{key}"): split(value, f"{path}.{key}") for key, value in tree.items()}
        if isinstance(tree, list):
            return [split(item, f"{path}[{index}]") for index, item in enumerate(tree)]
        if not isinstance(tree, str) or OPEN not in tree:
            return tree
        return _Detail(tree, compile_tree(tree, path, [], allowed, compiler), faults.get(path[:_EXACT_PATH]))

    template = compile_tree(tree, f"{path}.manifest", errors, allowed, compiler)
    return _Compiled(tree, template, errors, split(_only(spec.manifest, details), f"{path}.manifest"))


def _only(tree: Any, fields: _Fields) -> Any:
    if isinstance(tree, list):
        return [_only(item, fields) for item in tree]
    if fields is None or not isinstance(tree, dict):
        return tree
    # A computed key may turn out to be one of the fields.
    return {key: _only(value, fields.get(key)) for key, value in tree.items() if key in fields or OPEN in key}


def _applied(live: Any, before: Any, after: Any) -> Any:
    """The live value once `after` has been applied in place of `before`."""
    if before == after:
        return live
    if not isinstance(live, dict) or not isinstance(after, dict):
        return after
    before = before if isinstance(before, dict) else {}
    kept = {key: value for key, value in live.items() if key in after or key not in before}
    return kept | {key: _applied(live.get(key, value), before.get(key), value) for key, value in after.items()}


def _as_stored(manifest: Object) -> Object:
    if manifest.get("kind") != "Secret" or not isinstance(plain := manifest.get("stringData"), dict):
        return manifest
    encoded = {key: base64.b64encode(str(value).encode()).decode() for key, value in plain.items()}
    return manifest | {"stringData": {}, "data": (manifest.get("data") or {}) | encoded}
