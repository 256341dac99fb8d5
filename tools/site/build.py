"""Runs Zensical on a copy of the manual, with the contents page as its navigation."""

import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

import yaml

from tools.site.sources import Sources

_HERE = Path(__file__).parent


class BrokenSite(Exception):
    """A link or an anchor leads nowhere, or Zensical failed."""


def build(root: Path, output: Path) -> None:
    """Write the site to `output / "site"`."""
    for name in ("sources", "site", ".cache"):
        shutil.rmtree(output / name, ignore_errors=True)
    sources = Sources(root)
    sources.write(output / "sources")
    if sources.broken:
        raise BrokenSite("\n".join(sources.broken))
    shutil.copy(_HERE / "manual.css", output / "sources")
    navigation = yaml.safe_dump({"nav": _navigation(root / "docs", sources)})
    (output / "mkdocs.yml").write_text((_HERE / "settings.yaml").read_text() + navigation)
    command = [sys.executable, "-m", "zensical", "build", "--strict", "--config-file", "mkdocs.yml"]
    done = subprocess.run(command, cwd=output, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if done.returncode:
        # Zensical colours its warnings even in a log, and follows them with a traceback that adds nothing.
        noise = r"\x1b\[[\d;]*m|Traceback .*Aborted because --strict flag is set\n"
        raise BrokenSite(re.sub(noise, "", done.stdout, flags=re.DOTALL))


def _navigation(docs: Path, sources: Sources) -> list[Any]:
    """The headings of index.md, each with the links in the list under it."""
    levels: list[list[Any]] = [[{"Contents": "index.md"}]]
    entry = r"^(#{2,}) (.*)|^- \[([^]]+)\]\(([^)#]+)\)"
    for hashes, heading, title, link in re.findall(entry, (docs / "index.md").read_text(), re.MULTILINE):
        if hashes:
            levels[len(hashes) - 1 :] = [[]]
            levels[-2].append({heading: levels[-1]})
        else:
            levels[-1].append({title.replace("`", ""): sources.place_of(sources.resolve(link, docs)).as_posix()})
    return levels[0]
