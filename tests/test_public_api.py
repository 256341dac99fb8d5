"""What a release promises. A name that is added here can never be taken away."""

import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest
import typer

from controllers.main import build_cli, operator
from reconciler.install.crds import crd_for
from tests import signatures
from tests.cli.invoking import invoke
from tools import public


def test_the_public_names_signatures_and_flags_are_these():
    assert list(signatures.lines()) == Path(__file__).with_name("public_api.txt").read_text().splitlines()


def test_help_loads_neither_aws_nor_the_local_cluster():
    program = (
        "import sys, controllers.main as m; sys.argv[1:] = ['--help']\ntry: m.main()\nfinally: print(*sys.modules)"
    )
    loaded = set(subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout.split())
    assert "controllers.main" in loaded
    assert not loaded & {"botocore", "aioboto3", "rattler", "trustme", "psutil", "kubernetes_asyncio", "aiohttp"}


def test_every_command_has_an_example_with_flags_that_it_takes_and_every_flag_has_help():
    found = dict(public.commands(typer.main.get_command(build_cli())))
    assert len(found) == 23
    for path, command in found.items():
        example = re.search(r"Example: (.*)", inspect.cleandoc(command.help), re.DOTALL)
        assert example, path
        assert example[1].startswith(" ".join(path))
        flags = {flag for each in command.params for flag in (*each.opts, *each.secondary_opts)}
        assert set(re.findall(r"(?<= )--?[a-z][a-z-]*", example[1].partition("|")[0])) <= flags, path
        assert [each.name for each in command.params if not each.help] == [], path


def test_the_version_and_completion_work(monkeypatch):
    assert re.fullmatch(r"reconciler \(kube-reconciler \d+\.\d+\.\d+\)\n", invoke(operator, "--version").out)
    script = f"{sys.prefix}/bin/reconciler"
    asked = {"_RECONCILER_COMPLETE": "complete_bash", "COMP_WORDS": "reconciler status nod", "COMP_CWORD": "2"}
    assert subprocess.run([script], env=asked, capture_output=True, text=True).stdout.split() == ["nodepool/"]


def undescribed(schema, path):
    for name, field in schema.get("properties", {}).items():
        if not field.get("description"):
            yield f"{path}.{name}"
        yield from undescribed(field, f"{path}.{name}")
    for inner in (schema.get("items"), schema.get("additionalProperties")):
        if isinstance(inner, dict):
            yield from undescribed(inner, path)


@pytest.mark.parametrize("controller", operator.controllers, ids=lambda each: each.name)
def test_kubectl_explain_has_a_description_for_every_field(controller):
    schema = crd_for(controller.owner)["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
    # The server describes these three.
    assert sorted(undescribed(schema, "")) == [".apiVersion", ".kind", ".metadata"]
