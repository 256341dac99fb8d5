"""What the API server prunes from a custom resource under a structural schema. Pure.

In a path, `[]` stands for any item of a list, and `*` for any key that the schema does not name.
"""

from collections.abc import Iterator
from typing import Any

from reconciler.kube.kinds import Object

_PRESERVE = "x-kubernetes-preserve-unknown-fields"
_EMBEDDED = "x-kubernetes-embedded-resource"
_HEAD = ("apiVersion", "kind", "metadata")
_FREE_FORM: Object = {_PRESERVE: True}


def schemas(crd: Object) -> dict[str, Object]:
    """By version."""
    spec = crd["spec"]
    # A CRD that dates from apiextensions v1beta1 may have pruning switched off altogether.
    if spec.get("preserveUnknownFields"):
        return {each["name"]: _FREE_FORM for each in spec["versions"]}
    return {
        each["name"]: each.get("schema", {}).get("openAPIV3Schema", _FREE_FORM) | {_EMBEDDED: True}
        for each in spec["versions"]
    }


def narrowed(old: Object, new: Object, path: str = "") -> Iterator[str]:
    """The paths at which `old` keeps something that `new` may prune."""
    if old == new or _keeps_everything(new):
        return
    if old.get("type", "object") == "object":
        names = {*old.get("properties", ()), *new.get("properties", ()), *(_HEAD if old.get(_EMBEDDED) else ())}
        for name in [*sorted(names), "*"]:
            before, after = _field(old, name), _field(new, name)
            if before is not None:
                yield from [_join(path, name)] if after is None else narrowed(before, after, _join(path, name))
    if "items" in old or "items" in new:
        yield from narrowed(_item(old), _item(new), f"{path}[]")


def pruned(value: Any, schema: Object, path: str = "") -> Iterator[str]:
    """The paths of the fields that `value` would lose."""
    if _keeps_everything(schema):
        return
    if isinstance(value, list):
        for item in value:
            yield from pruned(item, _item(schema), f"{path}[]")
    elif isinstance(value, dict):
        for name, item in value.items():
            if (inner := _field(schema, name)) is None:
                yield _join(path, name)
            else:
                yield from pruned(item, inner, _join(path, name if name in schema.get("properties", ()) else "*"))


def _field(schema: Object, name: str) -> Object | None:
    """None if the field is pruned."""
    if schema.get(_EMBEDDED) and name in _HEAD:
        return _FREE_FORM
    inner = schema.get("properties", {}).get(name, schema.get("additionalProperties"))
    if inner is None:
        return _FREE_FORM if schema.get(_PRESERVE) else None
    # `additionalProperties: true` keeps the key, and no field below it.
    return inner if isinstance(inner, dict) else {}


def _item(schema: Object) -> Object:
    inner: Object = schema.get("items", {})
    return inner | _FREE_FORM if schema.get(_PRESERVE) else inner


def _keeps_everything(schema: Object) -> bool:
    return bool(schema.get(_PRESERVE)) and not schema.keys() & {"properties", "additionalProperties", "items"}


def _join(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name
