"""A copy of the manual that Zensical can build.

The pages are written for GitHub: they link to files outside docs/, and indent lists as CommonMark does. The copy has a
page for each linked file and folder, so that the site needs no repository URL.
"""

import os
import re
import subprocess
from pathlib import Path

from markdown_it import MarkdownIt

_IMAGES = (".svg", ".png")
_LANGUAGES = {".py": "python", ".yaml": "yaml", ".json": "json", ".toml": "toml", ".sh": "sh", ".lua": "lua"}
_CODE_OR_LINK = re.compile(
    r"^ *(?P<fence>`{3,})\w*\n.*?^ *(?P=fence)$|`[^`]*`|(?<=\]\()(?!\w+:)(?P<path>[^)#\s]+)", re.DOTALL | re.MULTILINE
)


class Sources:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._pending = sorted((root / "docs").rglob("*.md"))
        self._seen = set(self._pending)
        self.broken: list[str] = []
        """A line for each link to a file that does not exist. Zensical checks the anchors."""

    def write(self, folder: Path) -> None:
        while self._pending:
            source = self._pending.pop()
            target = folder / self.place_of(source)
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes(source.read_bytes() if source.suffix in _IMAGES else self._page(source).encode())

    def place_of(self, source: Path) -> Path:
        """Where a file or folder of the repository is in the copy."""
        # Zensical skips hidden files.
        path = Path(*(re.sub(r"^\.", "dot-", part) for part in source.relative_to(self._root).parts))
        path = path.relative_to("docs") if path.is_relative_to("docs") else "repository" / path
        if source.is_dir():
            return path / "index.md"
        return path if source.suffix in (".md", *_IMAGES) else path.with_name(f"{path.name}.md")

    def resolve(self, link: str, folder: Path) -> Path:
        target = Path(os.path.normpath(folder / link))
        return next((page for page in (target / "index.md", target / "README.md") if page.is_file()), target)

    def _page(self, source: Path) -> str:
        heading = f"---\nsearch: {{exclude: true}}\n---\n\n# `{source.relative_to(self._root)}`\n\n"
        if source.is_dir():
            return self._relinked(heading + "".join(f"- [`{each}`]({each})\n" for each in _names_in(source)), source)
        if source.suffix == ".md":
            return with_four_space_lists(self._relinked(source.read_text(), source))
        return f"{heading}``````{_LANGUAGES.get(source.suffix, 'text')}\n{source.read_text(errors='replace')}\n``````\n"

    def _relinked(self, text: str, source: Path) -> str:
        def replacement(match: re.Match[str]) -> str:
            if not match["path"]:
                # GitHub needs a bar escaped in a table's code, where Python-Markdown would show the backslash.
                is_in_table = text.startswith("|", text.rfind("\n", 0, match.start()) + 1)
                return match[0].replace("\\|", "|") if is_in_table else match[0]
            target = self.resolve(match["path"], source if source.is_dir() else source.parent)
            if not (target.exists() and target.is_relative_to(self._root)):
                self.broken.append(f"{source.relative_to(self._root)} links to {match[0]}, which does not exist")
                return match[0]
            if target not in self._seen:
                self._seen.add(target)
                self._pending.append(target)
            return os.path.relpath(self.place_of(target), self.place_of(source).parent)

        return _CODE_OR_LINK.sub(replacement, text)


def _names_in(folder: Path) -> list[str]:
    """Only what Git tracks, since an ignored file may be a kubeconfig."""
    listed = subprocess.run(["git", "ls-files", "-z"], cwd=folder, capture_output=True, text=True, check=True).stdout
    return sorted({path.partition("/")[0] for path in listed.split("\0") if path})


def with_four_space_lists(text: str) -> str:
    """Python-Markdown needs a list item's content indented by four spaces, and a blank line before a list."""
    lines = text.split("\n")
    tokens = MarkdownIt().parse(text)
    for token in tokens:
        if token.type == "list_item_open":
            start, end = token.map
            padding = " " * (3 - len(token.info + token.markup))
            lines[start + 1 : end] = (line and padding + line for line in lines[start + 1 : end])
    starts = {token.map[0] for token in tokens if token.type.endswith("_list_open") and token.level == 0}
    for token in tokens:
        # After a blank line within an item, the next item needs one before it too.
        if token.type == "list_item_open" and "" in lines[slice(*token.map)]:
            starts.add(token.map[1])
    return "\n".join(
        f"\n{line}" if number in starts and lines[number - 1] else line for number, line in enumerate(lines)
    )
