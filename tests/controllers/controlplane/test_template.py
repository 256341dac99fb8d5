import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from controllers.controlplane.expressions.expression import ExpressionError, Variables
from controllers.controlplane.expressions.template import compile_tree, escape

PIECES = ["${{", "}}", "${{ 1+1 }}", "$", "{", "}", "'", '"', "\\", "\n", " ", "a: b", "values.x"]
TEXT = st.text().filter(lambda text: "\0" not in text) | st.lists(st.sampled_from(PIECES)).map("".join)
NUMBERS = st.integers(-(2**63), 2**63 - 1) | st.floats(allow_nan=False, allow_infinity=False)
JSON = st.recursive(
    st.none() | st.booleans() | NUMBERS | TEXT, lambda of: st.lists(of) | st.dictionaries(TEXT, of), max_leaves=10
)


def render(tree, **values):
    errors = []
    template = compile_tree(tree, "m", errors)
    if errors:
        raise errors[0]
    return template(Variables(values, {}))


@given(TEXT)
def test_a_tenants_text_lands_as_that_exact_text(text):
    tree = {"whole": "${{ values.x }}", "part": "<${{ values.x }}${{values.x}}>", "key": {"${{ values.x }}": 1}}
    assert render(tree, x=text) == {"whole": text, "part": f"<{text}{text}>", "key": {text: 1}}


@given(JSON)
def test_a_whole_string_expression_keeps_its_type(value):
    assert json.dumps(render("${{ values.x }}", x=value), sort_keys=True) == json.dumps(value, sort_keys=True)


@given(JSON)
def test_an_escaped_tree_renders_as_itself(tree):
    assert render(escape(tree)) == tree


def test_an_optional_with_no_value_leaves_its_entry_out_and_a_null_stays():
    nulls = {"literal": None, "plain": "${{ values.x }}", "optional": "${{ values.?x }}"}
    tree = {"absent": "${{ values.?absent }}", "list": ["${{ values.?absent }}", {"a": "${{ values.?a.b }}"}], **nulls}
    assert render(tree, x=None) == {"list": [None, {}], **dict.fromkeys(nulls)}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("${VAR} $(VAR) {{ x }} ${ {x} } }}", "${VAR} $(VAR) {{ x }} ${ {x} } }}"),
        ("${{ 1 }}/${{ true }}/${{ 1.5 }}", "1/true/1.5"),
        ("${{ '}}' }}}", "}}}"),
        ("${{ {'a': {'b': 1}}}}", {"a": {"b": 1}}),
        (" ${{ 1 }}", " 1"),
    ],
)
def test_an_expression_ends_at_its_own_braces_and_other_syntax_passes_through(text, expected):
    assert render(text) == expected


@pytest.mark.parametrize(
    ("tree", "message"),
    [
        ({"a": ["${{ 1"]}, r"m\.a\[0\]: .* is never closed"),
        ({"a": "x${{ [1] }}"}, r"m\.a: an expression inside text gave a list"),
        ({"a": "x${{ values.?absent }}"}, r"m\.a: an expression inside text gave null"),
        ({"a": 1, "${{ 'a' }}": 2}, "two keys of this map came out the same"),
    ],
)
def test_a_fault_is_named_by_its_path(tree, message):
    with pytest.raises(ExpressionError, match=message):
        render(tree)
