import pytest
from hypothesis import given
from hypothesis import strategies as st

from controllers.main import operator
from reconciler import read_manifests, to_yaml
from reconciler.preview.differences import differences
from tests.cli.invoking import invoke
from tests.fixtures.widgets import WIDGET, config_map, manifest, part, secret
from tests.world import ROOT

WIKI, HANDBOOK = (ROOT / "examples/blueprint" / name for name in ("wiki.yaml", "handbook.yaml"))
POOL = ROOT / "examples/nodepools/dynamic-hosts.yaml"


@pytest.fixture
def file(tmp_path):
    def write(*objects):
        (tmp_path / "given.yaml").write_text(to_yaml(objects))
        return tmp_path / "given.yaml"

    return write


def test_a_blueprint_and_a_control_plane_render_with_no_cluster(tmp_path):
    ending = invoke(operator, "render", "-f", HANDBOOK, "-f", WIKI)
    assert (ending.code, ending.err) == (0, "")
    (tmp_path / "out.yaml").write_text(ending.out)
    objects = read_manifests(tmp_path / "out.yaml")
    assert [each["kind"] for each in objects] == ["PersistentVolumeClaim", "ConfigMap", "Deployment", "Service"]
    assert (objects[1]["data"], objects[2]["spec"]["replicas"]) == ({"TITLE": "Handbook"}, 2)
    assert invoke(operator, "render", "-f", WIKI.parent, "-o", "json").json["items"] == objects


def test_secrets_are_masked_unless_asked_for(widget_operator, file):
    parts = [part("a", config_map("url", url="db://hunter2@db")), part("b", secret("s", word="hunter2", pin="1"))]
    arguments = ("render", "-f", file(manifest(WIDGET, "w", spec={"components": parts})), "-ojson")
    assert [each["data"] for each in invoke(widget_operator, *arguments).json["items"]] == [
        {"url": "db://***@db"},
        {"word": "***", "pin": "***"},
    ]
    shown = invoke(widget_operator, *arguments, "--show-secrets").json["items"]
    assert shown[1]["data"] == {"word": "aHVudGVyMg==", "pin": "MQ=="}


def test_a_node_pool_renders_its_launch_settings_with_user_data_from_the_files(file):
    [pool] = read_manifests(POOL)
    pool["spec"]["userDataSecretRef"] = {"name": "bootstrap"}
    missing = invoke(operator, "render", "-f", file(pool))
    assert (missing.code, missing.out) == (1, "")
    assert "reads Secret bootstrap, which is not in the files" in missing.err

    first, second = (
        invoke(operator, "render", "-ojson", "-f", file(pool, secret("bootstrap", value=text))).json["items"][0]
        for text in ("join one", "join two")
    )
    assert (first["userDataBytes"], first["aws"]["instanceType"]) == (8, "c8i.2xlarge")
    assert [each.path for each in differences(first, second)] == ["launchSettings"]


def test_one_failed_component_prints_no_objects(widget_operator, file):
    parts = [part("a", config_map("a")), part("b", fails=True)]
    ending = invoke(widget_operator, "render", "-f", file(manifest(WIDGET, "w", spec={"components": parts})))
    assert (ending.code, ending.error) == (1, "error: Widget default/w: b: RuntimeError: render broke")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("cpuOptions", "cpuOption", "spec.platform.aws.cpuOption: there is no such field"),
        ("replicas: 2", "replicas: many", "spec.replicas: Input should be a valid integer"),
        ("v1alpha1", "v1", "apiVersion must be reconciler.dev/v1alpha1"),
        ("kind: NodePool", "kind: Pool", "there is nothing to render"),
        ("  name: dynamic-hosts", "  name: a\n  namespace: 7", "metadata.namespace must be text"),
    ],
)
def test_a_mistake_in_the_file_gets_one_line(tmp_path, old, new, message):
    (tmp_path / "pool.yaml").write_text(POOL.read_text().replace(old, new))
    assert message in invoke(operator, "render", "-f", tmp_path / "pool.yaml").error


_VALUES = st.recursive(
    st.booleans() | st.integers(0, 1) | st.sampled_from("ab"),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["name", "x"]), inner),
    max_leaves=6,
)


@given(_VALUES, _VALUES)
def test_no_difference_between_two_documents_is_missed(before, after):
    assert bool(list(differences({"spec": before}, {"spec": after}))) == (_typed(before) != _typed(after))


def _typed(value):
    if isinstance(value, dict):
        return {key: _typed(item) for key, item in value.items()}
    return [_typed(item) for item in value] if isinstance(value, list) else repr(value)
