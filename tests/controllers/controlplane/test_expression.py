import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from controllers.controlplane.expressions.expression import Expression, ExpressionError, Predicate, Variables

LETTERS = sorted("qwertyuiop")
VALUES = {"m": dict.fromkeys("qwertyuiop", 1), "list": [3, 1, 2], "text": "a,b", "nothing": None, "on": True}


def evaluate(source, values=VALUES):
    return Expression(source, "here").evaluate(Variables(values, {"name": "acme"}))


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("values.text.upperAscii().split(',')", ["A", "B"]),
        ("'%s-%d'.format([metadata.name, 3])", "acme-3"),
        ("lists.range(2) + values.list.sort()", [0, 1, 1, 2, 3]),
        ("base64.encode(bytes(values.text))", "YSxi"),
        ("string(base64.decode('aGk='))", "hi"),
        ("values.?text", "a,b"),
        ("values.?list // a comment", [3, 1, 2]),
        ("values.?absent", None),
        ("values.?absent.deeper.orValue(3)", 3),
        ("{?'a': values.?absent, 'b': [?values.?text]}", {"b": ["a,b"]}),
        ("timestamp('2030-01-01T01:00:00+01:00')", "2030-01-01T00:00:00Z"),
    ],
)
def test_the_extensions_work(source, expected):
    assert evaluate(source) == expected


@pytest.mark.parametrize(
    "source",
    [
        "values.m.map(k, k)",
        "values.m.filter(k, true)",
        "values.m.map(k, true, k)",
        "values['m'] . map (k, k)",
        "values // it's .map(\n .m // ( \n .map(k, k)",
        "values.?m.orValue({}).map(k, k)",
        "values.?m.optMap(m, m.map(k, k))",
        "(values.on ? values.m : {}).map(k, k)",
        "values.on ? values.m.map(k, k) : []",
        "[] + values.m.map(r, r)",
        "[values.m].map(m, m.map(k, k))[0]",
        "[values.m].map(map, map)[0].map(type, type)",
        "{'a': values.m.map(k, k)}.a",
        "{'in': values.m}['in'].map(inner, inner)",
        "!('z' in values.m.map(k, k)) ? values.m.map(k, k) : []",
        "'q' in (values.m).map(k, k) ? values.m.map(k, k) : []",
        "{'q':1,'w':1,'e':1,'r':1,'t':1,'y':1,'u':1,'i':1,'o':1,'p':1}.map(k, k)",
        'values.m.map(k, k).join(\').map(\').split(r""").map(""")',
        "values.m" + ".map(k, k).filter(k, true)" * 10,
    ],
)
def test_a_map_is_walked_in_the_order_of_its_keys(source):
    assert evaluate(source) == LETTERS


@given(st.dictionaries(st.text().filter(lambda key: "\0" not in key), st.integers(0, 9)))
def test_any_map_is_walked_in_order(entries):
    assert evaluate("values.map(k, [k, values[k]])", entries) == sorted(map(list, entries.items()))


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("values.list.map(x, x)", [3, 1, 2]),
        ("values.list.sortBy(x, -x)", [3, 2, 1]),
        ("[2u, 1u].map(x, x + 1u)", [3, 2]),
        ("[values.?text, values.?absent].filter(x, x.hasValue()).map(x, x.value())", ["a,b"]),
        ("[duration('1s')].map(x, string(x))", ["1s"]),
        (r"['a\000b'].map(x, size(x))", [3]),
        ("'a.map(x, x)'", "a.map(x, x)"),
    ],
)
def test_ordering_leaves_lists_and_text_as_they_are(source, expected):
    assert evaluate(source) == expected


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("values.m.map(k, k) + nope", "at 1:22: undeclared reference to 'nope'"),
        ("values.absent", 'no such key: "absent"'),
        ("values.text.map(x, x)", "No matching overloads"),
        ("{'a': values.?absent}", "this holds an optional"),
        ("[values.?text]", "this holds an optional"),
        ("{1: 2}", "this gave a map whose keys are not strings"),
        ("b'a'", "this gave a value that JSON cannot hold"),
        ("1.0 / 0.0", "this gave a value that JSON cannot hold"),
        ("lists.range(1001).map(x, x)", "map, filter, sortBy and distinct take at most 1000 items"),
        ("lists.range(1001).sortBy(x, x)", "map, filter, sortBy and distinct take at most 1000 items"),
        ("lists.range(20000).all(x, true)", "Iteration budget exceeded"),
    ],
)
def test_a_fault_is_named_by_its_path(source, message):
    with pytest.raises(ExpressionError, match="^here: " + re.escape(message)):
        evaluate(source)


@pytest.mark.parametrize("source", ["1", "values.text", "values.nothing", "values.?on", "${{ values.on }}"])
def test_a_predicate_must_give_a_boolean(source):
    with pytest.raises(ExpressionError, match=r"must give true or false|write it without"):
        Predicate(source, "here").holds(Variables(VALUES, {}))


def test_a_nul_is_refused_instead_of_cutting_the_text_short():
    with pytest.raises(ExpressionError, match=r"values\.a\[0\]: holds a NUL"):
        Variables({"a": ["x\0y"]}, {})


@pytest.mark.parametrize(
    "source",
    [
        "values.text",
        "values['text'] + values.?absent.orValue('')",
        "[has(values.on), has(values.absent)]",
        "values['te' + 'xt']",
        "values[r'text']",
        "values // .on\n .text",
        ".values.text",
        "[values.size(), size(values), 'on' in values]",
        "values.map(k, k)",
        "[values.m].map(values, values.q)",
    ],
)
def test_an_expression_sees_the_same_values_beside_an_item(source):
    beside = Expression(f"[item, dyn({source})][1]", "here", frozenset({"item"}))
    assert beside.evaluate(Variables(VALUES, {}).extended({"item": 1})) == evaluate(source)
