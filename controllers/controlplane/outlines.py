"""Which objects a revision wants for a ControlPlane, worked out before anything of it is applied.

Only what decides that is evaluated: `when`, `forEach` and the names. So an object whose content has to wait, for a
Secret or for a dependency, is still known to be wanted.
"""

import base64
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from adapters.kubernetes.objects import marks
from controllers.controlplane.blueprint import CompiledResource
from controllers.controlplane.expressions.expression import ExpressionError
from controllers.controlplane.expressions.references import value_at
from controllers.controlplane.expressions.template import OPEN, Template, compile_tree
from controllers.controlplane.expressions.worker import GENERATED, ITEM, LIVE, SECRET
from controllers.controlplane.rendering import Rendering, discretion
from reconciler import Context, KindName, Object, ReconcileError

# A tree of the fields to evaluate. None stands for a whole field, and a list's items share their list's entry.
_Fields = dict[str, Any] | None
_METADATA = {"name": None, "namespace": None, "annotations": {marks.RECREATE: None, marks.PRUNE: None}}
_CLAIM_NAMES = {"volumeClaimTemplates": {"metadata": {"name": None}}}


class Outline(NamedTuple):
    """What one resource of a Blueprint wants."""

    kind: KindName | None
    """None if even that is at fault."""
    manifests: list[Object]
    """With their names, a StatefulSet's claim templates, and the spec of one that may be recreated."""
    doubt: ReconcileError | None = None
    """Why the manifests are not known."""
    inputs: object = None
    """With a doubt: two resources that agree in this will want the same objects, once that is known."""


class _Compiled(NamedTuple):
    tree: Any
    template: Template
    errors: list[ExpressionError]


_compiled = WeakKeyDictionary[CompiledResource, _Compiled]()


class Outliner(Rendering):
    """Blocks, as a render does."""

    former: "Outliner | None" = None
    """The revision that the live objects were made from, if that is another. `live` then has them as they will be."""

    def outlines(self, matters: Callable[[KindName], bool], context: Context) -> Iterator[Outline]:
        for resource in (each for component in self._blueprint.components for each in component.resources):
            try:
                kind = KindName.parse("{apiVersion}/{kind}".format_map(resource.spec.manifest))
            except (KeyError, ValueError):
                yield Outline(None, [], resource.component.resource_errors[0], resource.spec)
                continue
            if matters(kind):
                compiled = _compiled[resource] = _compiled.get(resource) or _compile(resource, kind)
                try:
                    with discretion(resource):
                        yield Outline(kind, self._outline(resource, compiled, context))
                except ReconcileError as error:
                    yield Outline(kind, [], error, self._inputs(resource, compiled))

    def _values(self) -> Object:
        # Values that are meant for the next revision still tell what this one would want.
        return self._blueprint.unchecked_values(self._plane.spec.values)

    def _outline(self, resource: CompiledResource, compiled: _Compiled, context: Context) -> list[Object]:
        if not self._is_enabled(resource.component, context):
            return []
        expressions = [*filter(None, (resource.when, resource.for_each)), *compiled.template.expressions]
        paths = {f"{resource.path}.when", f"{resource.path}.forEach", *(each.path for each in expressions)}
        for error in (*compiled.errors, *(each for each in resource.component.resource_errors if each.path in paths)):
            raise error.with_traceback(None)
        variables = self._with_lookups(resource, self._live(expressions, context), context)
        manifests = [compiled.template(each) for each in self._scopes(resource, variables)]
        for metadata in (each.get("metadata") for each in manifests):
            if not isinstance(metadata, dict) or not metadata.get("name") or not isinstance(metadata["name"], str):
                raise ExpressionError(f"{resource.path}.manifest.metadata.name", "this is required, as text")
        return manifests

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


def _compile(resource: CompiledResource, kind: KindName) -> _Compiled:
    spec, path, errors = resource.spec, resource.path, list[ExpressionError]()
    fields: Object = {"apiVersion": None, "kind": None, "metadata": _METADATA}
    if kind.kind == "StatefulSet":
        fields["spec"] = _CLAIM_NAMES
    elif kind.holds_data and marks.RECREATE in str(spec.manifest.get("metadata")):
        fields["spec"] = None
    tree = _only(spec.manifest, fields)
    allowed = frozenset([LIVE, GENERATED, SECRET, ITEM] if spec.for_each else [LIVE, GENERATED, SECRET])
    return _Compiled(tree, compile_tree(tree, f"{path}.manifest", errors, allowed), errors)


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
