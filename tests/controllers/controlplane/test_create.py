import pytest
import yaml

from controllers.controlplane.importing.create import create_blueprint
from controllers.main import operator
from reconciler import ReconcileError, to_yaml
from reconciler.kube.files import FileError
from tests.fixtures.widgets import CONFIG_MAP, SECRET, config_map, manifest

PLAIN = to_yaml([config_map("a")])


def folder(root, files):
    root.mkdir()
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


def test_each_sub_folder_becomes_a_component_and_the_folder_gives_the_name(tmp_path, capsys):
    files = {"web app/a.yaml": PLAIN, "db/a.yml": PLAIN, "db/more/b.yaml": PLAIN, ".git/a.yaml": "[", "docs/a.md": ""}
    create_blueprint(folder(tmp_path / "My Shop", files))
    output = capsys.readouterr()
    blueprint = yaml.safe_load(output.out)
    assert blueprint["metadata"] == {"name": "my-shop"}
    sizes = [(each["name"], len(each["resources"])) for each in blueprint["spec"]["components"]]
    assert sizes == [("db", 2), ("web-app", 1)]
    assert "docs holds no manifests" in output.err


def test_a_manifest_that_names_a_namespace_draws_a_warning(tmp_path, capsys):
    create_blueprint(folder(tmp_path / "shop", {"a/a.yaml": to_yaml([config_map("a", namespace="prod")])}))
    assert "ConfigMap a names the namespace prod" in capsys.readouterr().err


def test_a_folder_keeps_its_secret_values_and_addresses(tmp_path, capsys):
    secret = manifest(SECRET, "a", namespace="prod", stringData={"url": "db.prod.svc"})
    create_blueprint(folder(tmp_path / "shop", {"a/a.yaml": to_yaml([secret])}))
    [component] = yaml.safe_load(capsys.readouterr().out)["spec"]["components"]
    assert component["resources"] == [{"manifest": secret}]


@pytest.mark.parametrize(
    ("files", "name", "message"),
    [
        ({}, None, "has no sub-folder with manifests"),
        ({"a.yaml": PLAIN}, None, "a.yaml is in no component"),
        ({"a b/a.yaml": PLAIN, "a-b/a.yaml": PLAIN}, None, "does not give a component name of its own"),
        ({"a/a.yaml": PLAIN, "a/b.yaml": "apiVersion: v1\nkind: Secret"}, None, "b.yaml:1: this Secret needs metadata"),
        ({"a/a.yaml": PLAIN}, "Shop", "'Shop' cannot name a Blueprint"),
    ],
)
def test_a_fault_is_named_and_nothing_is_printed(tmp_path, capsys, files, name, message):
    with pytest.raises((ReconcileError, FileError), match=message):
        create_blueprint(folder(tmp_path / "shop", files), name)
    assert not capsys.readouterr().out


async def test_the_blueprint_applies_the_files_as_they_were_written(planes, tmp_path, capsys):
    data = {"workflow": "run: ${{ github.sha }} ${{{ ${HOME} {{ x }}\n", "open": "${{", "y": "on", "time": "22:22"}
    create_blueprint(folder(tmp_path / "shop", {"a/a.yaml": to_yaml([config_map("a", **data)])}), planes.namespace)
    planes.cluster.kubectl("apply", "--server-side", "--filename=-", stdin=capsys.readouterr().out)
    await planes.create(blueprint=planes.namespace)
    async with planes.operator(*operator.controllers, name=operator.name):
        await planes.ready()
    assert (await planes.get(CONFIG_MAP, "a"))["data"] == data
