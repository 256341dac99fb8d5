"""A Blueprint, checked and compiled, and the components that it gives a ControlPlane."""

import graphlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from adapters.kubernetes import Confined
from controllers.controlplane.api import BlueprintComponent, BlueprintResource, BlueprintSpec, ControlPlane
from controllers.controlplane.expression import EvaluationError, ExpressionError, Predicate, Variables
from controllers.controlplane.limits import blueprint_excess, values_excess
from controllers.controlplane.template import OPEN, Template, compile_tree
from reconciler import Component, KindName, Object, TerminalError

# These change whenever the engine or kubectl writes, and a manifest that copied them would never settle.
_BOOKKEEPING = ("reconciler.dev/journal", "kubectl.kubernetes.io/last-applied-configuration")


@dataclass(frozen=True)
class _Resource:
    when: Predicate | None
    template: Template
    is_secret: bool

    def is_wanted(self, variables: Variables) -> bool:
        with self._discretion():
            return self.when is None or self.when.holds(variables)

    def render(self, variables: Variables) -> Any:
        with self._discretion():
            return self.template(variables)

    @contextmanager
    def _discretion(self) -> Iterator[None]:
        try:
            yield
        except EvaluationError as error:
            raise (error.discreet if self.is_secret else error) from None


class _Component:
    def __init__(self, spec: BlueprintComponent, path: str) -> None:
        self.spec = spec
        self.when_errors: list[ExpressionError] = []
        self.resource_errors: list[ExpressionError] = []
        self._when = _predicate(spec.when, f"{path}.when", self.when_errors)
        self._resources = [self._compile(each, f"{path}.resources[{i}]") for i, each in enumerate(spec.resources)]

    def bind(self, variables: Variables, *, confined: bool) -> Component:
        # Plain functions, which the engine runs in threads: they block while a worker evaluates.
        def when(owner: ControlPlane) -> bool:
            if self.when_errors:
                raise self.when_errors[0].with_traceback(None)
            return self._when is None or self._when.holds(variables)

        def render(owner: ControlPlane) -> Confined | list[Object]:
            if self.resource_errors:
                raise self.resource_errors[0].with_traceback(None)
            variables.prepare([each.when for each in self._resources if each.when])
            wanted = [each for each in self._resources if each.is_wanted(variables)]
            variables.prepare([expression for each in wanted for expression in each.template.expressions])
            manifests = [each.render(variables) for each in wanted]
            return Confined(manifests) if confined else manifests

        predicate = None if self.spec.when is None else when
        return Component(self.spec.name, render, when=predicate, depends_on=self.spec.depends_on)

    def _compile(self, resource: BlueprintResource, path: str) -> _Resource:
        errors, manifest = self.resource_errors, resource.manifest
        when = _predicate(resource.when, f"{path}.when", errors)
        errors += _literal_faults(manifest, f"{path}.manifest")
        return _Resource(when, compile_tree(manifest, f"{path}.manifest", errors), manifest.get("kind") == "Secret")


class CompiledBlueprint:
    def __init__(self, spec: BlueprintSpec) -> None:
        self._spec = spec
        excess = list(blueprint_excess(spec))
        affordable = [] if excess else spec.components
        self._components = [_Component(each, f"spec.components[{i}]") for i, each in enumerate(affordable)]
        self._fatal = excess or list(_order_faults(spec))

    @property
    def errors(self) -> list[str]:
        """Every fault, each starting with its path."""
        faults = (error for each in self._components for error in (*each.when_errors, *each.resource_errors))
        return [*self._fatal, *map(str, faults)]

    def components(self, plane: ControlPlane) -> list[Component]:
        """A bad expression fails only its own component. A bad order, or an exceeded limit, fails them all."""
        if self._fatal:
            raise TerminalError(f"Blueprint {plane.spec.blueprint}: {'; '.join(self._fatal)}")
        for excess in values_excess(plane.spec.values, "spec.values"):
            raise TerminalError(excess)
        metadata = plane.metadata.model_dump(mode="json")
        metadata["annotations"] = {k: v for k, v in metadata["annotations"].items() if k not in _BOOKKEEPING}
        variables = Variables(merge_values(self._spec.defaults, plane.spec.values), metadata)
        return [each.bind(variables, confined=not self._spec.allow_cluster_scope) for each in self._components]


def merge_values(defaults: Mapping[str, Any], values: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(defaults)
    for key, value in values.items():
        both_maps = isinstance(value, dict) and isinstance(merged.get(key), dict)
        merged[key] = merge_values(merged[key], value) if both_maps else value
    return merged


def _predicate(source: str | None, path: str, errors: list[ExpressionError]) -> Predicate | None:
    try:
        return None if source is None else Predicate(source, path)
    except ExpressionError as error:
        errors.append(error)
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


def _order_faults(spec: BlueprintSpec) -> Iterator[str]:
    position: dict[str, int] = {}
    for i, component in enumerate(spec.components):
        if position.setdefault(component.name, i) != i:
            yield f"spec.components[{i}].name: {component.name} is already the name of another component"
    for i, component in enumerate(spec.components):
        for j, name in enumerate(component.depends_on):
            if name not in position:
                yield f"spec.components[{i}].dependsOn[{j}]: there is no component named {name}"
    try:
        graphlib.TopologicalSorter({each.name: each.depends_on for each in spec.components}).prepare()
    except graphlib.CycleError as error:
        cycle = error.args[1][::-1]
        yield f"spec.components[{position[cycle[0]]}].dependsOn: these form a cycle: {' -> '.join(cycle)}"
