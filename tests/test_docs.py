"""The code in the docs, run as a reader would run it."""

import re
import shutil
import sys
import time
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Annotated

import psutil
import pytest

import reconciler
from adapters.kubernetes import Manifests
from controllers.main import operator
from reconciler.controller import program_of
from reconciler.install.crds import crd_for
from reconciler.testing import Process
from reconciler.testing.crash.scenario import load_scenario
from tests.cli.invoking import invoke
from tests.walkthrough import Walkthrough
from tests.world import ROOT, components

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
GUIDES = [
    page
    for page in PAGES
    if page.parent.name in ("getting-started", "guides") and Walkthrough.of(page.read_text()).has_commands
]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)


async def test_the_readme_operator_installs_runs_and_prunes(make_world, cluster, tmp_path):
    program = tmp_path / "websites.py"
    program.write_text(blocks("README.md", "python")[0])
    install = [sys.executable, program, "install", "--install-scope", "crds", "--kubeconfig", cluster.kubeconfig]
    with Process(install, log=tmp_path / "install.log") as installer:
        assert installer.wait() == 0, installer.output()

    async with make_world("example.com/v1/Website", cluster.kubeconfig) as world:
        world.process(program)
        await world.create(cache=True)
        assert list(components(await world.ready())) == ["cache"]
        assert await world.get("v1/Service", "w-cache")
        await world.edit(cache=False)
        await world.ready()
        assert await world.get("v1/Service", "w-cache") is None


@pytest.mark.cluster
@pytest.mark.slow
@pytest.mark.parametrize("page", GUIDES, ids=lambda page: page.stem)
def test_a_guide_runs_and_prints_what_it_shows(page, tmp_path):
    (folder := tmp_path / "work").mkdir()
    Walkthrough.of(page.read_text()).follow_on_a_new_cluster(folder, tmp_path)


@pytest.mark.cluster
@pytest.mark.slow
def test_the_readmes_commands_run_and_print_what_it_shows(tmp_path):
    # `make demo` has a test of its own, and `make test` would start this suite again.
    readme = re.sub(r"^make .*", "true", (ROOT / "README.md").read_text(), flags=re.MULTILINE)
    shutil.copytree(ROOT / "examples", tmp_path / "checkout/examples")
    (tmp_path / "checkout/.venv").symlink_to(sys.prefix)
    Walkthrough.of(readme).follow_on_a_new_cluster(tmp_path / "checkout", tmp_path)


@pytest.mark.parametrize(
    ("commands", "shown", "complaint"),
    [("cat a/b", "one", None), ("cat a/b", "two", "The page shows"), ("cat c\ncat a/b", "one", "code 1: cat c")],
)
def test_a_walkthrough_fails_on_a_failed_command_or_other_output(commands, shown, complaint, tmp_path):
    save = "1. Save this\n   as `a/b`:\n\n   ```text\n   {}\n   ```\n\n".format
    page = f"{save('one')}```sh\nsleep 600 &\necho $! > pid\n{commands}\n```\n\n```text\n{shown}\n```\n\n{save('two')}"
    with pytest.raises(AssertionError, match=complaint) if complaint else nullcontext():
        Walkthrough.of(page).follow(tmp_path, tmp_path / "log")
    with suppress(psutil.NoSuchProcess):
        background = psutil.Process(int((tmp_path / "pid").read_text()))
        while background.status() != psutil.STATUS_ZOMBIE:
            assert time.time() - background.create_time() < 30, "the background process outlived the script"
            time.sleep(0.01)


def test_the_contents_list_every_page():
    listed = re.findall(r"\]\(([^)#\s]+\.md)", (ROOT / "docs/index.md").read_text())
    pages = {page.relative_to(ROOT / "docs").as_posix() for page in (ROOT / "docs").rglob("*.md")}
    assert pages - {*listed} == {"index.md"}


def test_the_librarys_fragments_make_one_operator():
    names = {name: getattr(reconciler, name) for name in reconciler.__all__} | {"Manifests": Manifests}
    for page in ("owners", "components", "status", "tasks", "timers", "plain-loop", "run-once", "running", "testing"):
        for block in blocks(f"docs/concepts/{page}.md", "python"):
            exec(block, names)
    names["test_the_address_is_published"]()
    websites = names["websites"]
    assert list(program_of(websites).check().adapters) == ["kubernetes", "tasks"]
    assert reconciler.Rule.for_kind("v1/ConfigMap") in websites.rules()
    schema = crd_for(websites.owner)["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
    assert "maxReplicas" in schema["properties"]["spec"]["properties"]


def test_the_overviews_operator_passes_the_manuals_unit_test():
    names = {name: getattr(reconciler, name) for name in reconciler.__all__} | {"Manifests": Manifests}
    for block in (*blocks("docs/concepts/overview.md", "python"), *blocks("docs/concepts/testing.md", "python")):
        exec(block, names)
    names["test_only_a_cached_site_has_a_service"]()


def test_the_webhook_fragments_make_one_operator():
    names = {name: getattr(reconciler, name) for name in reconciler.__all__} | {"Annotated": Annotated}
    for block in (*blocks("docs/concepts/webhooks.md", "python"), *blocks("docs/concepts/versions.md", "python")):
        exec(block, names)
    old = {"apiVersion": "example.com/v1", "kind": "Disk", "metadata": {"name": "a"}, "spec": {"gigabytes": 3}}
    assert program_of(names["disks"]).check().converter.convert(old)["spec"] == {"size": 3}


@pytest.mark.parametrize(
    ("page", "expected"), [("docs/concepts/blueprints.md", "acme-settings"), ("docs/concepts/nodepools.md", "c8i.")]
)
def test_the_references_manifests_render(page, expected, tmp_path):
    secret = "{apiVersion: v1, kind: Secret, metadata: {name: bootstrap, namespace: acme}, stringData: {value: x}}"
    (tmp_path / "all.yaml").write_text(f"{blocks(page, 'yaml')[0]}---\n{secret}")
    ending = invoke(operator, "render", "-f", tmp_path / "all.yaml", "-n", "acme")
    assert ending.code == 0, ending.err
    assert expected in ending.out


def test_the_scenario_in_the_manual_loads(tmp_path):
    for name in ("crd.yaml", "website.yaml"):
        (tmp_path / name).write_text((ROOT / "examples/website/blog.yaml").read_text())
    (tmp_path / "scenario.yaml").write_text(blocks("docs/concepts/crashtest.md", "yaml")[0])
    assert len(load_scenario(tmp_path / "scenario.yaml", Path).steps) == 3


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}
