"""Patterns in which `*` stands for any text and `?` for any one character."""

import re
from functools import lru_cache


def matches(pattern: str, text: str, *, escapes: bool = False) -> bool:
    """With `escapes`, as in filters but not in policies, a backslash makes the next character literal."""
    return _compile(pattern, escapes).fullmatch(text) is not None


@lru_cache(maxsize=4096)
def _compile(pattern: str, escapes: bool) -> re.Pattern[str]:
    pieces = re.findall(r"\\.|." if escapes else ".", pattern, re.DOTALL)
    return re.compile("".join({"*": ".*", "?": "."}.get(piece) or re.escape(piece[-1]) for piece in pieces), re.DOTALL)
