"""The schema and the `/scale` of an owner's CRD.

Status is written a few fields at a time, and at first with only the engine's own. One refusal would lose the whole
write, with the Ready condition that explains it. So the schema demands no field there, and a rule waits for the fields
that it reads. The model checks what a function returns before it is written.
"""

import re
from collections.abc import Iterator

from pydantic import BaseModel

from reconciler.api.cel import VALIDATIONS
from reconciler.api.resource import OwnerModel, Status
from reconciler.api.structural import FREE_FORM, cel_name, presence_rule, structural
from reconciler.install.docstrings import WithDocstrings
from reconciler.kube.errors import ConfigurationError
from reconciler.kube.kinds import Object

_ENGINE_FIELDS = {field.alias for field in Status.model_fields.values()}
_SELECTORS = ("selector", "labelSelector")
# Text in quotes, or a path such as `self.a.b`, which may be the argument of `has`.
_READ = re.compile(
    r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|(?<![\w.])(?P<has>has\(\s*)?(?P<path>(?:self|oldSelf)(?:\.\w+)+)"""
)


def structural_schema(owner: type[OwnerModel]) -> Object:
    schema = structural(owner.model_json_schema(by_alias=True, schema_generator=WithDocstrings))
    if status := schema["properties"].get("status"):
        # The server drops the status of a new object.
        schema["required"] = [name for name in schema["required"] if name != "status"]
        status.pop("maxProperties", None)
        _relax(status, depth=0)
        _guard_rules(schema, within="status")
    return schema


def scale_subresource(owner: type[OwnerModel], schema: Object) -> Object:
    """Also gives `spec` a default, where the model has one: `/scale` fails for an object with no `spec.replicas`."""
    spec, status = (schema["properties"].get(name, {}) for name in ("spec", "status"))
    if "replicas" not in spec.get("properties", ()) and not spec.keys() & {FREE_FORM, "additionalProperties"}:
        raise ConfigurationError(f"{owner.__name__} has scale=True, so its spec needs a field named replicas")
    field = owner.model_fields["spec"]
    default = None if field.default_factory_takes_validated_data else field.get_default(call_default_factory=True)
    # The server holds a default to the rules, which may read a field whose own default only the model has.
    if isinstance(default, BaseModel) and not default.model_fields_set and VALIDATIONS not in spec:
        spec["default"] = {}
    paths = {"specReplicasPath": ".spec.replicas", "statusReplicasPath": ".status.replicas"}
    texts = [name for name in _SELECTORS if status.get("properties", {}).get(name, {}).get("type") == "string"]
    return paths | ({"labelSelectorPath": f".status.{texts[0]}"} if texts else {})


def _relax(node: Object, depth: int, keys: tuple[str, ...] = ()) -> None:
    """`keys` identify the items of a list, and the server insists on having them."""
    node.pop("minProperties", None)
    if required := [name for name in node.pop("required", ()) if name in keys]:
        node["required"] = required
    for name, child in node.get("properties", {}).items():
        if name in keys or (depth == 0 and name in _ENGINE_FIELDS):
            continue
        # A default inside a function's value, or in place of its None, would differ from that value at every reconcile.
        # One on an immutable field would be its value for good.
        if depth or child.get("nullable") or "oldSelf" in str(child.get(VALIDATIONS)):
            child.pop("default", None)
        _relax(child, depth + 1)
    for child in filter(None, (node.get("items"), node.get("additionalProperties"))):
        _relax(child, depth + 1, tuple(node.get("x-kubernetes-list-map-keys", ())))
    # An immutable field of status is set once, some time after the status is there.
    unwanted = [presence_rule(name) for name in node.get("properties", ())]
    if rules := [rule for rule in node.pop(VALIDATIONS, ()) if rule not in unwanted]:
        node[VALIDATIONS] = rules
        _guard_rules(node, may_be_empty=depth == 0)


def _guard_rules(node: Object, within: str = "", *, may_be_empty: bool = False) -> None:
    """Let a rule pass while a field is absent that it reads without asking `has`."""
    guarded = []
    for rule in node.get(VALIDATIONS, ()):
        reads = [match for match in _READ.finditer(rule["rule"]) if match["path"]]
        tested = {match["path"] for match in reads if match["has"]}
        chains = [[*_fields_along(match["path"], node)] for match in reads]
        chains = [chain for chain in chains if chain and within in ("", chain[0].partition(".")[2])]
        excuses = [
            " && ".join([*(f"has({above})" for above in chain[:depth]), f"!has({path})"])
            for chain in chains
            for depth, path in enumerate(chain)
            if path not in tested
        ]
        if may_be_empty and tested and chains:
            excuses.append(" && ".join(dict.fromkeys(f"!has({chain[0]})" for chain in chains)))
        # With `optionalOldSelf`, the author has taken absence in hand, and `oldSelf` has another type.
        is_guarded = excuses and not rule.get("optionalOldSelf")
        text = " || ".join([*dict.fromkeys(excuses), f"({rule['rule']}\n)"])
        guarded.append(rule | {"rule": text} if is_guarded else rule)
    if guarded:
        node[VALIDATIONS] = guarded


def _fields_along(path: str, node: Object) -> Iterator[str]:
    """`self.a` and `self.a.b` for `self.a.b.size`, as far as the schema has such fields."""
    walked, *steps = path.split(".")
    for step in steps:
        fields = {key: each for name, each in node.get("properties", {}).items() for key in (name, cel_name(name))}
        if step not in fields:
            return
        node, walked = fields[step], f"{walked}.{step}"
        yield walked
