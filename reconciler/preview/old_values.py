"""Hiding the old values in a plan that no render accounts for. Pure.

Masking knows only today's secrets. A live object may hold one that has since been rotated, deleted or dropped from the
code, and nothing on the object says so. Old text is therefore shown only as far as today's renders have it too.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from itertools import groupby, takewhile
from typing import Any

from reconciler.preview.differences import MASK, USER_KEY, Difference

# What these hold is an identifier or a quantity, and a diff is of little use without them.
_PLAIN_FIELD = re.compile(
    r"(\]\.name|\.(image|kind|apiVersion|type|protocol|imagePullPolicy|restartPolicy|mountPath|cpu|memory|storage))$"
)
_MOST_COMPARED = 100
_TOO_SHORT_FOR_A_SECRET = re.compile(r"|true|false|v?\d{1,3}(\.\d{1,3}){0,2}")


def lines_of(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield from value.split("\n")
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from lines_of(item)


def without_unexplained(difference: Difference, rendered: Collection[str]) -> Difference:
    """`rendered` has every line of text that the object is known to be given. Both are masked already."""
    follows_a_secret = any(MASK in line for line in lines_of(difference.after))
    kept = set(lines_of(difference.before))
    # A line with a secret in it may look the same on both sides.
    new = [_words(line) for line in lines_of(difference.after) if line not in kept or MASK in line][:_MOST_COMPARED]

    def shown(value: Any, path: str) -> Any:
        if isinstance(value, dict):
            return {key: shown(item, f"{path}.{key}") for key, item in value.items()}
        if isinstance(value, list):
            return [shown(item, f"{path}[]") for item in value]
        if not isinstance(value, str) or (
            _PLAIN_FIELD.search(path) and not (USER_KEY.search(path) or follows_a_secret)
        ):
            return value
        lines = (line if line in rendered else _as_far_as_shared(line, new) for line in value.split("\n"))
        return "\n".join(line for line, run in groupby(lines) for _ in ([line] if line == MASK else run))

    return difference._replace(before=shown(difference.before, difference.path))


def _as_far_as_shared(line: str, new: Sequence[Sequence[str]]) -> str:
    """With a mask in place of what lies between the words that it begins and ends with in the closest new line."""
    words = _words(line)
    (start, end), closest = max(((_shared(words, each), each) for each in new or [[]]), key=lambda each: sum(each[0]))
    head, middle, tail = map("".join, (words[:start], words[start : len(words) - end], words[len(words) - end :]))
    if _TOO_SHORT_FOR_A_SECRET.fullmatch(middle) and MASK not in closest:
        return line
    return f"{head.removesuffix(MASK)}{MASK}{tail.removeprefix(MASK)}"


def _words(line: str) -> list[str]:
    return re.findall(r"\*\*\*|[^\W_]+(?:=+$)?|.", line)


def _shared(old: Sequence[str], new: Sequence[str]) -> tuple[int, int]:
    """How many words they have in common at the start, and how many more at the end."""

    def common(one: Sequence[str], other: Sequence[str]) -> int:
        return sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], zip(one, other, strict=False)))

    start = common(old, new)
    return start, common(old[start:][::-1], new[start:][::-1])
