"""All the generated pages, and which files they replace."""

from pathlib import Path

from tools.reference import commands, kinds
from tools.reference.python import Api

ROOT = Path(__file__).parents[2]
_FOLDER = ROOT / "docs/reference"


def generate() -> tuple[dict[Path, str], list[str]]:
    """The text of each page, and a line for each public name that lacks documentation."""
    api = Api(ROOT)
    pages = {_FOLDER / name: text for name, text in (*api.pages(), *commands.pages(), *kinds.pages())}
    return pages, api.undocumented


def existing() -> list[Path]:
    return [*_FOLDER.glob("commands.md"), *_FOLDER.glob("python/*.md"), *_FOLDER.glob("kinds/*.md")]
