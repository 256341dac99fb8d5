"""A Blueprint, with those that it includes, checked and compiled. Compiling blocks while a worker does it."""

import functools
import graphlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeVar

from adapters.kubernetes import Chart
from adapters.kubernetes.charts.chart import texts_in
from controllers.controlplane import archives
from controllers.controlplane.api import BlueprintChart, BlueprintComponent, BlueprintResource, BlueprintSpec
from controllers.controlplane.expressions import reading
from controllers.controlplane.expressions.expression import Compiler, Expression, ExpressionError, Predicate, TooCostly
from controllers.controlplane.expressions.references import Path
from controllers.controlplane.expressions.template import OPEN, compile_tree
from controllers.controlplane.expressions.worker import GENERATED, ITEM, LIVE, SECRET, SELF
from controllers.controlplane.limits import blueprint_excess, values_excess
from controllers.controlplane.schema import ValuesSchema
from reconciler import Invalid, KindName, Object, TerminalError

_Expression = TypeVar("_Expression", bound=Expression)

_BYTES_PER_PART, _BYTES_PER_NAME = 1024, 64
_MOST_IDS_NAMED, _MOST_LISTS_FOLLOWED = 20, 8
_DEFAULT_RELEASE_NAME = "${{ metadata.name }}"
_LOOKUPS = frozenset([LIVE, GENERATED, SECRET])


class CompiledResource:
    def __init__(self, spec: BlueprintResource, path: str, component: "CompiledComponent", compiler: Compiler) -> None:
        compiler.charge(_BYTES_PER_PART)
        self.id, self.path, self.component = spec.id, path, component
        self.spec, self.is_secret = spec, spec.manifest.get("kind") == "Secret"
        errors, allowed = component.resource_errors, frozenset([LIVE, ITEM] if spec.for_each else [LIVE])
        self.when = _compile(Predicate, spec.when, f"{path}.when", errors, allowed, compiler)
        self.for_each = _compile(Expression, spec.for_each, f"{path}.forEach", errors, frozenset([LIVE]), compiler)
        self.ready_when = _compile(Predicate, spec.ready_when, f"{path}.readyWhen", errors, frozenset([SELF]), compiler)
        root, shown = self._layout()
        self.template = compile_tree(spec.manifest, root, errors, allowed | {GENERATED, SECRET}, compiler)
        self.expressions = [*filter(None, (self.when, self.for_each)), *self.template.expressions]
        self.uses = {name for each in self.expressions for name in each.uses}
        errors += (
            ExpressionError(each.path, "status lists names, so a name cannot be made from a secret")
            for each in self.expressions
            if each.path in shown and each.uses & {GENERATED, SECRET}
        )
        self.reads_secret_holder = False
        """Whether it reads a live object that may hold a secret."""

    def _layout(self) -> tuple[str, list[str]]:
        """The path of the template, and those of its fields that status shows."""
        root = f"{self.path}.manifest"
        self.component.resource_errors += _literal_faults(self.spec.manifest, root)
        return root, [f"{root}.metadata{field}" for field in ("", ".name", ".namespace")]

    @property
    def may_hold_secret(self) -> bool:
        return self.is_secret or self.reads_secret_holder or bool(self.uses & {GENERATED, SECRET})

    def value_paths(self) -> set[Path]:
        """What it reads of the values, directly or through `item`."""
        others = [each for each in (*self.expressions, self.ready_when) if each is not self.for_each]
        direct = _read(others, "values")
        if not self.for_each:
            return direct
        paths, lists = reading.of(self.for_each.source, "values")
        if len(lists) > _MOST_LISTS_FOLLOWED:
            return direct | paths | lists
        through = {(*each, reading.EACH, *path) for path in _read(others, ITEM) for each in lists}
        return direct | paths | through | set(map(reading.without_keys, lists))


class CompiledChart(CompiledResource):
    """Its template gives a chart's `values` and `releaseName` in place of a manifest."""

    def __init__(self, spec: BlueprintChart, path: str, component: "CompiledComponent", compiler: Compiler) -> None:
        self.release_name = spec.release_name or _DEFAULT_RELEASE_NAME
        tree = {"releaseName": self.release_name, "values": spec.values or {}}
        super().__init__(BlueprintResource(manifest=tree), path, component, compiler)
        # Any of its values may end up in a Secret.
        self.is_secret = True
        texts = [(".".join((path, *where)), text) for where, text in texts_in(tree)]
        self.literals = {text for _, text in texts if OPEN not in text}
        self.sites = [compile_tree(text, at, [], _LOOKUPS, compiler) for at, text in texts if OPEN in text]
        """Each text that holds expressions, by itself."""
        archive = b""
        try:
            archive = archives.decoded(spec, path)
        except ExpressionError as error:
            component.resource_errors.append(error.with_traceback(None))
        compiler.charge(len(archive))
        # A tenant's text is judged by what the expressions read, which the library cannot know.
        self.chart = Chart(archive, trusted=["*"])

    def _layout(self) -> tuple[str, list[str]]:
        return self.path, [f"{self.path}.releaseName"]

    @functools.cached_property
    def read_values(self) -> set[Path]:
        return self.value_paths()


class CompiledComponent:
    def __init__(self, spec: BlueprintComponent, path: str, compiler: Compiler) -> None:
        compiler.charge(_BYTES_PER_PART)
        self.spec, self.name, self.depends_on, self.path = spec, spec.name, spec.depends_on, path
        self.when_errors: list[ExpressionError] = []
        self.resource_errors: list[ExpressionError] = []
        self.has_when = spec.when is not None
        self.when = _compile(Predicate, spec.when, f"{path}.when", self.when_errors, frozenset([LIVE]), compiler)
        self.resources = [
            CompiledResource(r, f"{path}.resources[{i}]", self, compiler) for i, r in enumerate(spec.resources)
        ]
        self.chart = CompiledChart(spec.chart, f"{path}.chart", self, compiler) if spec.chart else None
        if self.chart and self.resources:
            self.resource_errors.append(ExpressionError(path, "a component has either chart or resources"))
        self.resources += [self.chart] if self.chart else []
        self.uses = {name for each in self.resources for name in each.uses}


class CompiledBlueprint:
    """A bad expression fails only its own component. A bad order or schema, or an exceeded limit, fails them all."""

    def __init__(
        self, spec: BlueprintSpec, included: Mapping[str, BlueprintSpec] | None = None, compiler: Compiler | None = None
    ) -> None:
        """Raises only if a worker is lost through no fault of the Blueprint's."""
        parts = {**{f"Blueprint {name}: ": each for name, each in (included or {}).items()}, "": spec}
        self.allows_cluster_scope = spec.allow_cluster_scope
        self.fatal = [where + fault for where, part in parts.items() for fault in blueprint_excess(part)]
        compiler = compiler or Compiler()
        try:
            if not self.fatal:
                self._build(spec, parts, compiler)
                return
        except TooCostly as error:
            self.fatal = [str(error)]
        self._build(BlueprintSpec(), {}, Compiler())

    def _build(self, spec: BlueprintSpec, parts: Mapping[str, BlueprintSpec], compiler: Compiler) -> None:
        self.components = [
            CompiledComponent(each, f"{where}spec.components[{i}]", compiler)
            for where, part in parts.items()
            for i, each in enumerate(part.components)
        ]
        _check_release_names([each.chart for each in self.components if each.chart])
        self.by_id = {r.id: r for each in self.components for r in each.resources if r.id}
        self.output_errors: list[ExpressionError] = []
        self.outputs = {
            name: compile_tree(tree, f"spec.outputs.{name}", self.output_errors, frozenset([LIVE]), compiler)
            for name, tree in spec.outputs.items()
        }
        self._defaults: Object = {}
        for part in parts.values():
            self._defaults = merge_values(self._defaults, part.defaults)
        self._schema: ValuesSchema | None = None
        self.fatal += [*_order_faults(self.components), *self._adopt_schema(spec.values_schema, compiler)]
        if not self.fatal:
            self._check_references(compiler)
        self.size = compiler.size
        """About how many bytes this takes, beside its specs."""

    @property
    def errors(self) -> list[str]:
        """Every fault, each starting with its path."""
        faults = (error for each in self.components for error in (*each.when_errors, *each.resource_errors))
        return [*self.fatal, *map(str, (*faults, *self.output_errors))]

    @property
    def public_schema(self) -> str | None:
        return self._schema.public if self._schema else None

    def values(self, own: Object) -> Object:
        """A ControlPlane's values over the defaults. Raises if they are too large, or do not fit the schema."""
        for excess in values_excess(own, "spec.values"):
            raise TerminalError(excess)
        values = self.unchecked_values(own)
        if self._schema and (faults := self._schema.faults(values, "spec.values")):
            raise Invalid("", "; ".join(faults))
        return values

    def unchecked_values(self, own: Object) -> Object:
        values = merge_values(self._defaults, own)
        return self._schema.with_defaults(values) if self._schema else values

    def marked(self, values: Object, keyword: str) -> set[Path]:
        return self._schema.marked(values, keyword) if self._schema else set()

    @functools.cached_property
    def value_paths(self) -> set[Path]:
        """What the expressions read of the values, each with all that lies beneath it.

        That is everything where a schema judges the keys, or where a fault may hide an expression.
        """
        if self._schema or self.errors:
            return {()}
        expressions = [
            *(each.when for each in self.components),
            *(expression for template in self.outputs.values() for expression in template.expressions),
        ]
        resources = (resource for each in self.components for resource in each.resources)
        return _read(expressions, "values").union(*(each.value_paths() for each in resources))

    def _adopt_schema(self, written: Object | None, compiler: Compiler) -> list[str]:
        if written is None:
            return []
        try:
            compiler.try_schema(written, self._defaults)
            self._schema = schema = ValuesSchema(written)
        except ValueError as error:
            return [str(error)]
        if faults := schema.faults(schema.with_defaults({}), "spec.schema, the default of values", partial=True):
            return faults
        self._defaults = merge_values(schema.with_defaults({}), self._defaults)
        return schema.faults(self._defaults, "spec.defaults", partial=True)

    def _check_references(self, compiler: Compiler) -> None:
        below: dict[str, set[str]] = {}
        by_name = {each.name: each for each in self.components}
        for name in graphlib.TopologicalSorter({c.name: c.depends_on for c in self.components}).static_order():
            each = by_name[name]
            below[name] = {further for direct in each.depends_on for further in (direct, *below[direct])}
            compiler.charge(_BYTES_PER_NAME * len(below[name]))
            each.when_errors += self._bad_references([each.when], below[name], compiler)
            for resource in each.resources:
                expressions = [*resource.expressions, resource.ready_when]
                each.resource_errors += self._bad_references(expressions, below[name], compiler)
                read = (self.by_id.get(path[0]) for e in resource.expressions for path in e.paths(LIVE) if path)
                resource.reads_secret_holder = any(other and other.may_hold_secret for other in read)
        outputs = [expression for template in self.outputs.values() for expression in template.expressions]
        self.output_errors += self._bad_references([*outputs], set(by_name), compiler)
        self.output_errors += (
            ExpressionError(each.path, "anyone who may read status could read this, so it cannot hold a Secret's data")
            for each in outputs
            for path in each.paths(LIVE)
            if path[1:2] == ("data",) and path[0] in self.by_id and self.by_id[path[0]].is_secret
        )

    def _bad_references(
        self, expressions: list[Expression | None], readable: set[str], compiler: Compiler
    ) -> Iterator[ExpressionError]:
        for each in filter(None, expressions):
            for fault in self._reference_faults(each, readable):
                compiler.charge(len(each.path) + len(fault))
                yield ExpressionError(each.path, fault)

    def _reference_faults(self, expression: Expression, readable: set[str]) -> Iterator[str]:
        yield from filter(None, map(self._schema.unknown, expression.paths("values")) if self._schema else ())
        for path in expression.paths(LIVE):
            if not path or path[0] not in self.by_id:
                known = ", ".join(sorted(self.by_id)[:_MOST_IDS_NAMED]) or "none"
                more = f" and {len(self.by_id) - _MOST_IDS_NAMED:,} more" if len(self.by_id) > _MOST_IDS_NAMED else ""
                yield f"write live.ID, with the id of a resource; there are: {known}{more}"
            elif (holder := self.by_id[path[0]].component.name) not in readable:
                yield f"live.{path[0]} is in {holder}, which must be in dependsOn"


def merge_values(defaults: Mapping[str, Any], values: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(defaults)
    for key, value in values.items():
        both_maps = isinstance(value, dict) and isinstance(merged.get(key), dict)
        merged[key] = merge_values(merged[key], value) if both_maps else value
    return merged


def _read(expressions: Iterable[Expression | None], variable: str) -> set[Path]:
    sources = {each.source for each in expressions if each and each.paths(variable)}
    return {path for source in sources for paths in reading.of(source, variable) for path in paths}


def _compile(
    sort: type[_Expression],
    source: str | None,
    path: str,
    errors: list[ExpressionError],
    allowed: frozenset[str],
    compiler: Compiler,
) -> _Expression | None:
    try:
        return None if source is None else sort(source, path, allowed, compiler)
    except ExpressionError as error:
        errors.append(error.with_traceback(None))
        return None


def _literal_faults(manifest: Object, path: str) -> Iterator[ExpressionError]:
    """The kinds that a Blueprint can make must be plain from reading it."""
    for key in manifest:
        if OPEN in key:
            yield ExpressionError(f"{path}.{key}", "a top-level key cannot hold an expression")
    for field in ("apiVersion", "kind"):
        if not isinstance(manifest.get(field), str) or OPEN in manifest[field]:
            yield ExpressionError(f"{path}.{field}", "this is required, and cannot hold an expression")
            return
    try:
        KindName.parse(f"{manifest['apiVersion']}/{manifest['kind']}")
    except ValueError as error:
        yield ExpressionError(path, str(error))
    metadata = manifest.get("metadata")
    if not (metadata.get("name") if isinstance(metadata, dict) else metadata):
        yield ExpressionError(f"{path}.metadata.name", "this is required")


def _check_release_names(charts: list[CompiledChart]) -> None:
    """Two that both have a `when` may be alternatives."""
    first: dict[str, CompiledComponent] = {}
    for chart in charts:
        own, other = chart.component, first.setdefault(chart.release_name, chart.component)
        if other is not own and not (own.has_when and other.has_when):
            cause = f"{other.name} has the same; give each its own, such as {_DEFAULT_RELEASE_NAME}-{own.name}"
            own.resource_errors.append(ExpressionError(f"{chart.path}.releaseName", cause))


def _order_faults(components: list[CompiledComponent]) -> Iterator[str]:
    by_name: dict[str, CompiledComponent] = {}
    by_id: dict[str, CompiledResource] = {}
    for each in components:
        if by_name.setdefault(each.name, each) is not each:
            yield f"{each.path}.name: {each.name} is already the name of another component"
        for resource in each.resources:
            if resource.id and by_id.setdefault(resource.id, resource) is not resource:
                yield f"{resource.path}.id: {resource.id} is already the id of another resource"
    for each in components:
        for j, name in enumerate(each.depends_on):
            if name not in by_name:
                yield f"{each.path}.dependsOn[{j}]: there is no component named {name}"
    try:
        graphlib.TopologicalSorter({each.name: each.depends_on for each in components}).prepare()
    except graphlib.CycleError as error:
        cycle = error.args[1][::-1]
        yield f"{by_name[cycle[0]].path}.dependsOn: these form a cycle: {' -> '.join(cycle)}"
