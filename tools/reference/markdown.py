"""The pieces that a generated page is made of."""

import re
import textwrap
from collections.abc import Iterable, Sequence

# No line may start with a word that Markdown would take for a list, a heading or a quotation.
_SPACE_BEFORE_MARKUP = re.compile(r" (?=(?:[-+*>]|#+|\d+[.)]) )")


def page(title: str, source: str, parts: Iterable[str]) -> str:
    footer = f"`make reference` writes this page from {source}. To change the page, edit the code."
    return "\n\n".join(filter(None, [f"# {title}", *parts, "---", wrap(footer)])) + "\n"


def wrap(text: str, first: str = "") -> str:
    """One paragraph or, with `first="- "`, one item of a list."""
    text = _SPACE_BEFORE_MARKUP.sub("\0", " ".join(text.split()))
    indents = {"initial_indent": first, "subsequent_indent": " " * len(first)}
    return textwrap.fill(text, 120, break_long_words=False, break_on_hyphens=False, **indents).replace("\0", " ")


def prose(docstring: str) -> str:
    """A docstring's paragraphs and lists, wrapped again."""
    return "\n\n".join(
        "\n".join(wrap(item, "- ") for item in each[2:].split("\n- ")) if each.startswith("- ") else wrap(each)
        for each in docstring.split("\n\n")
    )


def code(language: str, text: str) -> str:
    return f"```{language}\n{text}\n```"


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Empty if there are no rows."""
    lines = ["| " + " | ".join(" ".join(cell.split()).replace("|", "\\|") for cell in row) + " |" for row in rows]
    return "\n".join([f"| {' | '.join(headings)} |", "|---" * len(headings) + "|", *lines]) if lines else ""


def plain(text: str) -> str:
    """Text that was written for a terminal: outside backticks, nothing in it is markup."""
    return re.sub(r"(`[^`]*`)|([*\[\]])|(<)", lambda m: m[1] or (f"\\{m[2]}" if m[2] else "&lt;"), text)


def anchor(heading: str) -> str:
    return re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")
