"""What an expression may read of a variable, down into the items of lists. Pure.

A list is followed through the few forms that are known to hand on only its items. Any other use may read all of it.
"""

import re
from typing import NamedTuple

from controllers.controlplane.expressions.references import CHAIN, Path, keys_in
from controllers.controlplane.expressions.rewriting import STRING_LITERAL

EACH = "[*]"
"""The step to every item of a list. From a map, it stands for every key, with all that lies beneath."""

_NO_KEY = ""
_INERT = re.compile(rf"{STRING_LITERAL}|//[^\n]*", re.DOTALL)
_OR_EMPTY = re.compile(r"\s*\.\s*orValue\(\s*\[\s*\]\s*\)")
_LOOP = re.compile(
    r"\s*\.\s*(?P<name>filter|map|all|exists|exists_one)\s*(?P<open>\()\s*(?P<item>\w+)\s*,(?!\s*\w+\s*,)"
)
_COUNTED = re.compile(r"\s*(\.\s*(size|hasValue)\(|[=!]=\s*\[\s*\](?!\s*\+))")


class Reading(NamedTuple):
    paths: set[Path]
    """Each with all that lies beneath it."""
    lists: set[Path]
    """The lists whose items make up the result, and are not otherwise read whole."""


def of(source: str, variable: str) -> Reading:
    code = _INERT.sub(lambda match: (" " if match[0].startswith("//") else "'") * len(match[0]), source)
    closing, depths = _brackets(code)
    found, scopes = Reading(set(), set()), [(variable, range(len(source)), Path())]
    declarations = {loop.start("item") for loop in _LOOP.finditer(code)}
    for chain in CHAIN.finditer(source):
        bound = (path for name, span, path in reversed(scopes) if name == chain["root"] and chain.start() in span)
        if (root := next(bound, None)) is None or chain.start() in declarations:
            continue
        path, end = (*root, *keys_in(chain)), chain.end()
        if default := _OR_EMPTY.match(code, end):
            end = default.end()
        while loop := _LOOP.match(code, end):
            end = closing[loop.start("open")] + 1
            scopes.append((loop["item"], range(loop.end(), end), (*path, EACH)))
            if loop["name"] != "filter":
                break
        before, after = code[: chain.start()].rstrip(), code[end:].lstrip()[:1]
        is_counted = _COUNTED.match(code, end) or (before.endswith(("size(", "has(")) and after == ")")
        if loop or is_counted:
            found.paths.add(without_keys(path))
        elif not depths[chain.start()] and before[-1:] in ("", "+", "?", ":") and after in ("", "+", ":"):
            found.lists.add(path)
        else:
            found.paths.add(path)
    return found


def without_keys(path: Path) -> Path:
    """Reads a list, and no key of its items."""
    return (*path, EACH, _NO_KEY)


def _brackets(code: str) -> tuple[dict[int, int], list[int]]:
    """Where each bracket is closed, and how many are open at each character."""
    closing, depths, opened = {}, [], []
    for position, character in enumerate(code):
        if character in "([{":
            opened.append(position)
        elif character in ")]}":
            closing[opened.pop()] = position
        depths.append(len(opened))
    return closing, depths
