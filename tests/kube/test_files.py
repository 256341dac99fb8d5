import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reconciler import read_manifests, to_yaml
from reconciler.kube.files import FileError

HEAD = "apiVersion: example.com/v1\nkind: Thing\nmetadata: {name: a}\n"
THING = {"apiVersion": "example.com/v1", "kind": "Thing", "metadata": {"name": "a"}}
SCALARS = [
    *("=", "22:22", "2024-01-01", "2024-01-01T10:00:00Z", "on", "y", "N", "yEs", "~", "Null", "nULL", "", "<<", "+"),
    *("0644", "0o17", "08", "09.5", "0_8", "0x1F", "0X1f", "0x_1", "0b11", "-0b11", "+12", "-0", "1_000", "_1", "1,0"),
    *("1e3", "1.", ".", ".5", "._5", ".5_0", "1_0.5", "1.10", "1e400", "1e-400", "1e21", "3.14159265358979", "1.2.3"),
    *("9223372036854775807", "0xFFFFFFFFFFFFFFFFFF", "\u0661", "😀"),
]
STRUCTURES = [
    *("'1'", '"on"', "!!str 1", "!!float 1", '!!int "3"', "! 3", "!own 3", "!!binary aGk=", "!!set {a}"),
    *("{1: a, 1.5: b, on: c, 0x10: d}", "{a: 1, a: 2}", "[&a {x: 1}, {x: 2, <<: *a}, {<<: *a, x: 2}]"),
    *("{<<: [{x: 1}, {x: 2}]}", "{'<<': 1}", ">\n    a\n    b", "|+\n    a\n"),
]


@pytest.fixture
def read(tmp_path):
    def write_and_read(content, name="a.yaml"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_manifests(tmp_path / name)

    return write_and_read


def kubectl_reads(cluster, text):
    return json.loads(cluster.kubectl("label", "--local", "--filename=-", "a=b", "--output=json", stdin=text))["spec"]


def test_values_are_read_as_kubectl_reads_them(cluster, read):
    sources = [*SCALARS, *STRUCTURES]
    text = HEAD + "spec:\n" + "".join(f"  - {source}\n" for source in sources)
    ours, theirs = (
        {source: json.dumps(value, sort_keys=True) for source, value in zip(sources, values, strict=True)}
        for values in (read(text)[0]["spec"], kubectl_reads(cluster, text))
    )
    assert ours == theirs


@pytest.mark.parametrize("ending", ["|\n  a", "|\r\n  a\r\n  b\r\n", "|-\n  a", "1\n...\n"])
def test_the_end_of_a_file_is_read_as_kubectl_reads_it(cluster, read, ending):
    assert read(f"{HEAD}spec: {ending}")[0]["spec"] == kubectl_reads(cluster, f"{HEAD}spec: {ending}")


def test_kubectl_reads_back_what_is_written(cluster):
    spec = {text: text for text in [*SCALARS, *STRUCTURES, ".inf", "a\x85b", "a\u2028b", " a\nb", "a \n", "a\n---\n"]}
    assert kubectl_reads(cluster, to_yaml([THING | {"spec": spec}])) == spec


@pytest.mark.parametrize(
    ("content", "count"),
    [
        pytest.param(HEAD.replace("\n", "\r\n"), 1, id="CRLF"),
        pytest.param(HEAD.encode("utf-8-sig"), 1, id="BOM"),
        pytest.param(HEAD.encode("utf-16"), 1, id="UTF-16"),
        pytest.param(f"\ufeff{HEAD}---\n\ufeff{HEAD}", 2, id="joined files with a BOM each"),
        pytest.param(f"---\n---\n# nothing\n---\n{HEAD}---\n", 1, id="empty documents"),
        pytest.param("", 0, id="empty file"),
        pytest.param(json.dumps(THING).encode("utf-16"), 1, id="JSON in UTF-16"),
        pytest.param(json.dumps(THING, indent="\t") * 2, 2, id="JSON stream"),
        pytest.param("{apiVersion: example.com/v1, kind: Thing, metadata: {name: a}}", 1, id="flow style"),
        pytest.param(json.dumps({"apiVersion": "v1", "kind": "List", "items": [THING, THING]}), 2, id="List"),
        pytest.param("apiVersion: v1\nkind: List\nitems:\n", 0, id="empty List"),
        pytest.param("apiVersion: example.com/v1\nkind: ThingList\nitems: [metadata: {name: a}]", 1, id="typed list"),
    ],
)
def test_each_form_of_a_file_gives_its_objects(read, content, count):
    assert read(content) == [THING] * count


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (f"{HEAD}spec:\n\ta: 1", "5: this is indented with a tab"),
        (f"```yaml\n{HEAD}```", "1: this is a Markdown fence"),
        (HEAD.replace("apiVersion: ", "apiVersion:\xa0"), "2: .*non-breaking space"),
        (f"{HEAD}spec: [1", "5: did not find expected"),
        (f"{HEAD}spec: {{{{ x }}}}", "4: .*put it in quotes"),
        (f"{HEAD}spec: .inf", "4: .inf has no form in JSON"),
        (f"{HEAD}spec: *a", "4: there is no anchor &a"),
        (f"{HEAD}spec: &a [*a]", "4: there is no anchor &a"),
        (f"{HEAD}spec: !!int x", "4: this value is not a !!int"),
        (f"{HEAD}spec: \x1b", r"4: U\+001B must be written as an escape"),
        (f"{HEAD}spec: é".encode("latin-1"), "4: this is not UTF-8"),
        (f"{HEAD}spec: {'[' * 300}", "4: this is nested more than"),
        (f"{HEAD}---\n- a", "5: expected a Kubernetes object"),
        (f"{HEAD}---\nkind: Thing", "5: this object has no apiVersion"),
        (HEAD.replace("Thing", "a thing"), "1: 'example.com/v1/a thing' is not a kind"),
        (HEAD.replace("name: a", "name: 1"), "1: this Thing needs metadata.name"),
        (json.dumps(THING | {"spec": "\ud83d"}), "1: this object holds half a surrogate pair"),
    ],
    ids=range(17),
)
def test_a_fault_is_named_with_its_file_and_line(read, content, message):
    with pytest.raises(FileError, match=rf"a\.yaml:{message}"):
        read(content)


def test_a_fault_in_a_json_file_is_described_as_one(read):
    with pytest.raises(FileError, match=r"a\.json:1: this is not JSON"):
        read("// note\n" + json.dumps(THING, indent=2), "a.json")


def test_json_may_hold_characters_that_yaml_may_not(read):
    thing = THING | {"spec": "\x7f\x9f"}
    assert read(json.dumps(thing, ensure_ascii=False), "a.json") == [thing]


def test_an_alias_bomb_is_refused(read):
    levels = "".join(f"l{n + 1}: &l{n + 1} [{', '.join([f'*l{n}'] * 9)}]\n" for n in range(12))
    with pytest.raises(FileError, match="aliases expand"):
        read(f"{HEAD}l0: &l0 lol\n{levels}")


def test_a_folder_is_read_in_order_without_hidden_and_other_files(tmp_path):
    for name in ("b.YML", "a/z.yaml", ".git/c.yaml", "._b.yaml", "README.md"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(f"{HEAD}spec: {name}")
    assert [each["spec"] for each in read_manifests(tmp_path)] == ["a/z.yaml", "b.YML"]


TEXT = st.text() | st.sampled_from(SCALARS) | st.text(" \n\r\t#:-|'\"\\a0._e\x85\ufeff")
NUMBERS = st.integers(-(2**63), 2**63 - 1) | st.floats(allow_nan=False, allow_infinity=False)
JSON = st.recursive(st.none() | st.booleans() | NUMBERS | TEXT, lambda of: st.lists(of) | st.dictionaries(TEXT, of))


@given(spec=JSON)
def test_whatever_is_written_is_read_back(tmp_path_factory, spec):
    file, documents = tmp_path_factory.getbasetemp() / "written.yaml", [THING | {"spec": spec}] * 2
    file.write_bytes(to_yaml(documents).encode())
    assert read_manifests(file) == documents
