"""Rewrites CEL source so that loops walk a map in the order of its keys, and so that costly calls are bounded.

CEL's own order differs between runs, which would roll workloads on every restart. The sorting is written in CEL, since
a Python function would see only those values that the binding can convert, and would hand some back changed.

The binding copies a loop's result at every step: 1,000 items take 35 MiB, and 9,000 take over 2 GiB. Tenants choose how
long a value is, so without a limit one of them could end the process for all.
"""

import re

from controllers.controlplane.expressions.bounded import PREFIX

STRING_LITERAL = (
    r"""(?<![A-Za-z0-9_])[bB]?[rR][bB]?(?:\"\"\".*?\"\"\"|'''.*?'''|"[^"\n]*"|'[^'\n]*')"""
    r"""|\"\"\"(?:\\.|[^\\])*?\"\"\"|'''(?:\\.|[^\\])*?'''|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'"""
)
_GAP = r"(?:\s|//[^\n]*+)"
_TOKEN = re.compile(
    rf"(?P<gap>{_GAP}+)|(?P<loop>\.{_GAP}*(?:map|filter|sortBy|distinct){_GAP}*\()|(?P<open>[(\[{{])|(?P<close>[)\]}}])"
    rf"|(?P<operand>{STRING_LITERAL}|`[^`]*`|(?:\.{_GAP}*\??{_GAP}*)\w*|(?!in\b)\w+)|in|.",
    re.DOTALL,
)
_GROWING = re.compile(rf"{STRING_LITERAL}|//[^\n]*+|(?P<dot>\.{_GAP}*)(?P<name>replace|join)(?={_GAP}*\()", re.DOTALL)
LONGEST_LOOP = 1000
TOO_LONG = f"map, filter, sortBy and distinct take at most {LONGEST_LOOP} items"
# CEL has no way to raise an error, but a failed lookup quotes its key.
_BEFORE = "[dyn("
_AFTER = f")].map(r, size(r) > {LONGEST_LOOP} ? {{}}['{TOO_LONG}'] : type(r) == type({{}}) ? r.map(k, k).sort() : r)[0]"


def with_bounded_calls(source: str) -> str:
    return _GROWING.sub(lambda match: match["dot"] + PREFIX + match["name"] if match["dot"] else match[0], source)


def in_key_order(source: str) -> str:
    """`source` must be valid CEL."""
    parts: list[str] = []
    # Where in `parts` the chain of selections and calls began that the next `.map(` would apply to.
    start: int | None = None
    enclosing: list[tuple[int, bool]] = []
    after_loop = False
    for token in _TOKEN.finditer(source):
        role = token.lastgroup
        if role in ("operand", "open", "loop"):
            start = len(parts) if start is None else start
            # A loop gives a list, and wrapping each link of a long chain would exceed the parser's depth.
            if role == "loop" and not after_loop:
                parts.insert(start, _BEFORE)
                parts.append(_AFTER)
            if role != "operand":
                enclosing.append((start, role == "loop"))
                start = None
            after_loop = False
        elif role == "close":
            start, after_loop = enclosing.pop()
        elif role != "gap":
            start, after_loop = None, False
        parts.append(token[0])
    return "".join(parts)
