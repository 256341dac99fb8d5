import pytest

from controllers.controlplane.api import BlueprintSpec
from controllers.controlplane.blueprint import CompiledBlueprint
from reconciler import Invalid
from tests.controllers.controlplane.planes import part
from tests.fixtures.widgets import config_map, secret

SCHEMA = {
    "type": "object",
    "properties": {
        "replicas": {"type": "integer", "default": 2, "minimum": 1},
        "version": {"type": "string", "pattern": "^(a+)+$"},
        "db": {"type": "object", "properties": {"port": {"x-kubernetes-int-or-string": True, "default": 5432}}},
        "tls": {"type": "object", "required": ["name"], "properties": {"name": {}, "days": {"default": 9}}},
        "labels": {"type": "object"},
        "env": {"type": "object", "additionalProperties": {"type": "string", "nullable": True}},
        "users": {"type": "array", "items": {"properties": {"name": {}, "admin": {"default": False}}}},
    },
}


def compiled(*parts, schema=SCHEMA, **spec):
    return CompiledBlueprint(BlueprintSpec.model_validate({"components": parts, "schema": schema, **spec}))


def test_values_go_over_the_defaults_which_go_over_the_schemas():
    values = {"labels": {"any": 1}, "env": {"a": None}, "users": [{"name": "a"}]}
    assert compiled(defaults={"replicas": 3}).values(values) == {
        **values,
        "replicas": 3,
        "db": {"port": 5432},
        "users": [{"name": "a", "admin": False}],
    }


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"replcas": 5}, "spec.values.replcas: there is no such field; did you mean replicas?"),
        ({"version": 1.10}, "spec.values.version: expected string, and found a number, 1.1; put it in quotes"),
        ({"replicas": "5"}, 'spec.values.replicas: expected integer, and found a string, "5"'),
        ({"replicas": 0}, "spec.values.replicas: 0 is less than the minimum of 1"),
        ({"db": []}, "spec.values.db: expected object, and found a list"),
        ({"tls": {}}, "spec.values.tls.name: this is required"),
        ({"users": [{}, {"nmae": 1}]}, "spec.values.users[1].nmae: there is no such field; did you mean name?"),
        ({"version": "a" * 50_000 + "!"}, "does not match"),
    ],
)
def test_values_that_do_not_fit_are_named_with_what_was_found(values, message):
    with pytest.raises(Invalid) as raised:
        compiled().values(values)
    assert message in str(raised.value)
    assert len(str(raised.value)) < 400


def doubling(twice, ref="#/$defs/d{}", name=lambda _: {}):
    levels = {f"d{n}": twice({"$ref": ref.format(n + 1)}) | name(n) for n in range(30)}
    return {"properties": {"a": {"$ref": ref.format(0)}}, "$defs": levels | {"d30": name(30)}}


@pytest.mark.parametrize(
    "schema",
    [
        doubling(lambda ref: {"allOf": [ref, ref]}),
        doubling(lambda ref: {"if": ref, "then": ref}),
        doubling(lambda ref: {"anyOf": [ref, ref]}, "#n{}", lambda n: {"$anchor": f"n{n}"}),
        doubling(lambda ref: {"oneOf": [ref, ref]}, "urn:d:{}", lambda n: {"$id": f"urn:d:{n}"}),
        doubling(lambda ref: {"properties": {"b": ref}, "patternProperties": {"b": ref}}),
        doubling(lambda ref: {"items": ref, "contains": ref}),
        {"properties": {"a": {"allOf": [{"items": {"$ref": "#/properties/a"}}] * 2}}},
    ],
)
def test_references_that_multiply_are_refused_before_any_value_meets_them(schema):
    [error] = compiled(schema=schema).errors
    assert error.startswith("spec.schema: its references would check values.a")


def test_references_may_be_shared_and_recursive():
    tree = {"$ref": "#/$defs/tree"}
    branches = [{"type": "integer"}, {"type": "array", "items": tree}, {"type": "object", "additionalProperties": tree}]
    pair = {"$ref": "#/$defs/pair"}
    shared = {"tree": {"oneOf": branches}, "pair": {"properties": {"left": pair, "right": pair}}}
    schema = {"properties": {"pair": pair, **{f"p{n}": tree for n in range(300)}}, "$defs": shared}
    blueprint, values = compiled(schema=schema), {"p1": [{"a": [1]}], "pair": {"left": {"right": {}}}}
    assert (blueprint.errors, blueprint.values(values)) == ([], values)


def text(source):
    return part("a", config_map("a", text=f"${{{{ {source} }}}}"))


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"defaults": {"replica": 1}}, "spec.defaults.replica: there is no such field; did you mean replicas?"),
        ({"schema": {"propertes": {}}}, "spec.schema.propertes: there is no such keyword; did you mean properties?"),
        ({"schema": {"properties": {"a": {"type": "strng"}}}}, 'spec.schema.properties.a.type: "strng" is not valid'),
        ({"schema": {"properties": {"a": {"type": "string", "default": 1}}}}, "the default of values.a: expected"),
        ({"schema": {"$ref": "http://127.0.0.1:9/schema"}}, "a schema can refer only to its own parts"),
        ({"schema": {"$ref": "file:///dev/null"}}, "a schema can refer only to its own parts"),
        ({"components": [text("values.db.prot")]}, "the schema has no values.db.prot; did you mean port?"),
        ({"components": [text("values.?enable.orValue(1)")]}, "the schema has no values.enable"),
        ({"components": [text("values['version'].major")]}, "the schema has no values.version.major"),
        ({"components": [part("a", when="has(values.nope)")]}, "when: the schema has no values.nope"),
        ({"components": [text("item")]}, "item cannot be used here"),
        ({"components": [text("live.db")]}, "write live.ID, with the id of a resource; there are: none"),
        ({"components": [text("live.s"), part("b", {"id": "s", "manifest": secret("s")})]}, "must be in dependsOn"),
        ({"components": [part("a", when="generated('a', 8) == ''")]}, "generated cannot be used here"),
        ({"components": [part("a", config_map("${{ secret('a', 'b') }}"))]}, "a name cannot be made from a secret"),
        ({"outputs": {"a": "${{ generated('a', 8) }}"}}, "spec.outputs.a: generated cannot be used here"),
        (
            {"components": [part("b", {"id": "s", "manifest": secret("s")})], "outputs": {"a": "${{ live.s.data }}"}},
            "cannot hold a Secret's data",
        ),
    ],
)
def test_a_blueprint_is_checked_before_any_control_plane_uses_it(spec, message):
    [error] = compiled(**spec).errors
    assert message in error


@pytest.mark.parametrize(
    "source",
    [
        "values.labels.anything.at.all",
        "values.env.HOME.size()",
        "values.users.map(item, item.name)",
        "values.users.map(live, live.values.x)",
        "'values.nope' + values.version.upperAscii() // values.nope",
        "values[metadata.name].x",
    ],
)
def test_what_only_looks_like_a_bad_path_passes(source):
    assert compiled(text(source)).errors == []
