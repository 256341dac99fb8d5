"""`make docs`."""

import re
import subprocess

import markdown
import pytest
from markdown_it import MarkdownIt

from tests.world import ROOT
from tools.site.build import BrokenSite, build
from tools.site.sources import with_four_space_lists


def build_with(link, root):
    files = {
        "docs/index.md": "# Manual\n\n## Guides\n\n- [One](guides/one.md): a guide.\n",
        "docs/guides/one.md": f"# One\n\nSee [`this`]({link}), and not `[that](nowhere.md)`.\n",
        "CHANGELOG.md": "# Changelog\n\n## The `--shards` flag\n",
        "examples/shop/shop.py": "print('tracked')\n",
    }
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    subprocess.run("git init --quiet && git add .", shell=True, cwd=root, check=True)
    (root / "examples/shop/kubeconfig").write_text("untracked")
    build(root, root / "build")
    return root / "build/site"


@pytest.mark.slow
@pytest.mark.parametrize("link", ["two.md", "../../examples/gone.py", "#gone", "../../CHANGELOG.md#gone"])
def test_a_broken_link_or_anchor_fails_the_build(link, tmp_path):
    with pytest.raises(BrokenSite, match=r"(?s)one\.md.*(two|gone)"):
        build_with(link, tmp_path)


@pytest.mark.slow
def test_an_anchor_is_as_on_github(tmp_path):
    site = build_with("../../CHANGELOG.md#the---shards-flag", tmp_path)
    assert 'href="../repository/CHANGELOG.html#the---shards-flag"' in (site / "guides/one.html").read_text()


@pytest.mark.slow
def test_a_linked_folder_has_pages_for_its_tracked_files(tmp_path):
    site = build_with("../../examples/shop", tmp_path)
    assert {each.name for each in (site / "repository/examples/shop").iterdir()} == {"index.html", "shop.py.html"}


@pytest.mark.slow
def test_the_manual_builds_and_loads_nothing_from_another_host(tmp_path):
    build(ROOT, tmp_path)
    pages = list((tmp_path / "site").rglob("*.html"))
    assert len(pages) > len(list((ROOT / "docs").rglob("*.md")))
    for page in pages:
        assert not re.findall(r'<(?:link|script|img)\b[^>]*(?:href|src)="(?:\w+:)?//[^"]*', page.read_text()), page


def test_lists_have_the_structure_that_they_have_on_github():
    text = "Steps:\n1. One\n   - a\n     more\n   - b\n2. Two\n\n   Again\n3. Three\n\nEnd\n"

    def structure(html):
        return re.sub(r"</?p>|\s", "", html)

    assert structure(markdown.markdown(with_four_space_lists(text))) == structure(MarkdownIt().render(text))
