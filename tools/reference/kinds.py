"""The shipped kinds, from the schemas of their CRDs."""

import json
from collections.abc import Iterator
from typing import Any

from controllers.main import operator
from reconciler import Status
from reconciler.install.crds import gather_crds
from tools.reference.markdown import anchor, page, plain, table, wrap

Schema = dict[str, Any]

_SOURCE = "the schemas of the CRDs"
_COMMON = {field.alias for field in Status.model_fields.values()}
_EXPLAINED_IN = {"NodePool": "nodepools", "AWSAccount": "accounts"}
_LIMITS = {
    "minimum": "At least {:,}.",
    "maximum": "At most {:,}.",
    "maxItems": "Up to {:,} items.",
    "maxProperties": "Up to {:,} keys.",
}


def pages() -> Iterator[tuple[str, str]]:
    common: Schema = {}
    for crd in gather_crds(operator):
        spec = crd["spec"]
        kind, [version] = spec["names"]["kind"], spec["versions"]
        schema = version["schema"]["openAPIV3Schema"]
        names = ", ".join(f"`{each}`" for each in (spec["names"]["plural"], *spec["names"].get("shortNames", ())))
        facts = [f"`{spec['group']}/{version['name']}`", spec["scope"], names]
        explained = f"../../concepts/{_EXPLAINED_IN.get(kind, 'blueprints')}.md"
        parts = [
            wrap(f"{plain(schema['description'])} This page lists its fields. See also [how it behaves]({explained})."),
            table(["API version", "Scope", "Names for kubectl"], [facts]),
            *_sections("spec", schema["properties"]["spec"]),
        ]
        status = schema["properties"].get("status", {}).get("properties", {})
        common |= {name: field for name, field in status.items() if name in _COMMON}
        if own := {name: field for name, field in status.items() if name not in _COMMON}:
            description = "The operator writes these fields, and the [status fields of every kind](status.md)."
            parts += _sections("status", {"properties": own}, description)
        yield f"kinds/{kind.lower()}.md", page(kind, _SOURCE, parts)
    introduction = "Every kind that is built with this library has these fields in its status. That includes your own."
    parts = [introduction, *_sections("status", {"properties": common})]
    yield "kinds/status.md", page("Status fields of every kind", _SOURCE, parts)


def _sections(path: str, schema: Schema, description: str = "") -> Iterator[str]:
    """A table of an object's fields, and then the same for each object within it."""
    yield from (f"## `{path}`", wrap(description or plain(schema.get("description", ""))))
    rows, nested, rules = [], [], _rules(schema)
    for name, field in schema["properties"].items():
        inner, inner_path = (field["items"], f"{path}.{name}[]") if "items" in field else (field, f"{path}.{name}")
        label = f"`{name}`"
        if "properties" in inner:
            label = f"[{label}](#{anchor(inner_path)})"
            nested.append((inner_path, inner))
        else:
            rules += (f"`{name}`: {each}" for each in _rules(field))
        rows.append([label, _type(field), _meaning(field, name in schema.get("required", ()))])
    yield table(["Field", "Type", "Meaning"], rows)
    if rules:
        yield "The API server checks further rules, and refuses an object with one of these messages:"
        yield "\n".join(wrap(each, "- ") for each in rules)
    for inner_path, inner in nested:
        yield from _sections(inner_path, inner)


def _type(field: Schema) -> str:
    if field.get("x-kubernetes-int-or-string"):
        return "integer or string"
    if "items" in field:
        return f"list of {_type(field['items'])}"
    if isinstance(values := field.get("additionalProperties"), dict) and "type" in values:
        return f"map of {_type(values)}"
    return "time" if field.get("format") == "date-time" else field.get("type", "any")


def _meaning(field: Schema, is_required: bool) -> str:
    sentences = ["**Required.**"] * is_required + [plain(field["description"])]
    if choices := field.get("enum"):
        sentences.append(f"One of {', '.join(f'`{each}`' for each in choices)}.")
    sentences += (text.format(int(field[key])) for key, text in _LIMITS.items() if key in field)
    if (default := field.get("default")) not in (None, "", [], {}) and not isinstance(default, dict):
        sentences.append(f"The default is `{default if isinstance(default, str) else json.dumps(default)}`.")
    return " ".join(sentences)


def _rules(schema: Schema) -> list[str]:
    return [plain(each["message"]) for each in schema.get("x-kubernetes-validations", ()) if "message" in each]
