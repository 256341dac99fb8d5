"""Rendering with no cluster: the operator's snapshot, in a world that holds only the objects of some files."""

import base64
import copy
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, cast

from pydantic import BaseModel, RootModel

from reconciler.api.errors import ReconcileError
from reconciler.api.plan import Intent, Observation, Outcome, Plan, Refused, Step
from reconciler.api.settings import Settings
from reconciler.components.adapter import Adapter, Scope
from reconciler.components.journal import Journal
from reconciler.components.snapshot import Lookups
from reconciler.controller.reconciler import Reconciler
from reconciler.kube.cache.cache import Cache
from reconciler.kube.cache.reader import Reader
from reconciler.kube.kinds import Kind, KindName, Object, ObjectKey, guess_plural
from reconciler.runtime.metrics import Metrics
from reconciler.runtime.owner import Owner
from reconciler.runtime.passes import Pass, Runtime
from reconciler.runtime.redaction import Redactor

_NO_CACHE = cast(Cache, None)
_NO_UID = "00000000-0000-0000-0000-000000000000"


@dataclass
class Rendering:
    owner: Owner
    redactor: Redactor
    documents: dict[str, Sequence[Object]] = field(default_factory=dict)
    """By component, dependencies first."""
    errors: list[str] = field(default_factory=list)
    missed: list[str] = field(default_factory=list)
    """What was read, and is not in the files."""


async def render_all(controllers: Sequence[Reconciler], manifests: Sequence[Object], namespace: str) -> list[Rendering]:
    """`namespace` is for the objects that name none. The last of two namesakes counts."""
    by_kind = {each.kind.name.unversioned: each for each in controllers}
    objects = {}
    for manifest in manifests:
        name, metadata = KindName.parse(f"{manifest['apiVersion']}/{manifest['kind']}"), manifest["metadata"]
        key = ObjectKey(metadata.get("namespace") or "", metadata["name"])
        if controller := by_kind.get(name.unversioned):
            kind = controller.kind
            if kind.name != name:
                raise ReconcileError(f"{name.kind} {key.name}: apiVersion must be {kind.name.api_version}")
            key = kind.key(key.namespace or namespace, key.name)
        objects[name.unversioned, key] = _as_stored(manifest, key)
    return [
        await _render(by_kind[kind], obj, _FileReader(objects)) for (kind, _), obj in objects.items() if kind in by_kind
    ]


async def _render(controller: Reconciler, obj: Object, reader: "_FileReader") -> Rendering:
    owner = Owner(_NO_CACHE, controller.kind, obj)
    current = Pass(Runtime(Settings(), _NO_CACHE, Metrics(), lambda: None), owner, reader, {})
    rendering = Rendering(owner, current.redactor, missed=reader.missed)
    try:
        parsed = controller.parse(obj)
        written = {key: value for key, value in obj.items() if key not in ("apiVersion", "kind", "metadata", "status")}
        if unknown := list(_unknown_fields(written, parsed, "")):
            raise ReconcileError("; ".join(f"{path.removeprefix('.')}: there is no such field" for path in unknown))
        components = await controller.components(current, parsed)
    except Exception as error:
        rendering.errors.append(current.explain(error))
        return rendering
    printers = {name: _Printer(adapter) for name, adapter in controller.adapters.items()}
    snapshot = await Lookups(current, Journal(), printers).snapshot(components, parsed)
    for name, adapter, fault, _ in snapshot.components:
        if fault:
            rendering.errors.append(f"{name}: {fault}")
        else:
            rendering.documents[name] = snapshot.desired[adapter][name]
    return rendering


@dataclass
class _Printer(Adapter[Sequence[Object], Observation]):
    """Stands for an adapter whose world is empty, and resolves each render to its documents."""

    adapter: Adapter[Any, Any]

    async def observe(self, scope: Scope) -> Observation:
        return Observation()

    async def resolve(self, scope: Scope, component: str, rendered: Any, observed: Any) -> Sequence[Object]:
        documents = self.adapter.documents(rendered)
        for document in documents:
            scope.redactor.notice(document)
        return documents

    def plan(self, desired: Mapping[str, Any], observed: Any, intents: Sequence[Intent], now: datetime) -> Plan:
        return Plan()

    async def execute(self, scope: Scope, step: Step, token: str) -> Outcome:
        return Refused("rendering writes nothing")


class _FileReader(Reader):
    """With no server to say which kinds are namespaced, an object that names no namespace is found in any."""

    def __init__(self, objects: Mapping[tuple[str, ObjectKey], Object]) -> None:
        super().__init__(_NO_CACHE, lambda: None)
        self._objects = objects
        self.missed: list[str] = []

    async def kind(self, name: KindName) -> Kind:
        return Kind(name, guess_plural(name.kind), True)

    async def get(self, kind: Kind, key: ObjectKey) -> Object | None:
        for place in (key, key._replace(namespace="")):
            if obj := self._objects.get((kind.name.unversioned, place)):
                return copy.deepcopy(obj)
        if (what := f"{kind.name.kind} {key.name}") not in self.missed:
            self.missed.append(what)
        return None


def _as_stored(manifest: Object, key: ObjectKey) -> Object:
    metadata = {name: value for name, value in manifest["metadata"].items() if value is not None}
    metadata = {"uid": _NO_UID, "generation": 1} | metadata | {"namespace": key.namespace}
    obj = {**manifest, "metadata": metadata}
    if manifest["kind"] == "Secret":
        data, plain = obj.get("data") or {}, obj.pop("stringData", None) or {}
        if not all(isinstance(each, dict) and all(isinstance(v, str) for v in each.values()) for each in (data, plain)):
            raise ReconcileError(f"Secret {key.name}: data and stringData must be maps of text")
        obj["data"] = data | {name: base64.b64encode(value.encode()).decode() for name, value in plain.items()}
    return obj


def _unknown_fields(written: Any, parsed: Any, path: str) -> Iterator[str]:
    """pydantic passes over a mistyped field, which the server would have refused."""
    if isinstance(parsed, RootModel):
        yield from _unknown_fields(written, parsed.root, path)
    elif isinstance(parsed, BaseModel) and isinstance(written, dict):
        names = {each.alias or name: name for name, each in type(parsed).model_fields.items()}
        for key, value in written.items():
            if key in names:
                yield from _unknown_fields(value, getattr(parsed, names[key]), f"{path}.{key}")
            elif parsed.model_extra is None:
                yield f"{path}.{key}"
    elif isinstance(parsed, dict) and isinstance(written, dict):
        for key, value in written.items():
            yield from _unknown_fields(value, parsed.get(key), f"{path}.{key}")
    elif isinstance(parsed, list) and isinstance(written, list):
        for position, (value, item) in enumerate(zip(written, parsed, strict=False)):
            yield from _unknown_fields(value, item, f"{path}[{position}]")
