"""Stand-ins for CEL's `replace` and `join`, whose results can be as long as the product of their inputs.

Each works out the length first, and refuses to build a text that is too long.
"""

from collections.abc import Callable
from typing import Any

from cel_expr_python import cel

from controllers.controlplane.limits import TEXT_CHARACTERS

PREFIX = "bounded__"
TOO_MUCH_TEXT = f"replace and join give at most {TEXT_CHARACTERS:,} characters"


def _replace(text: str, old: str, new: str, most: int = -1) -> str:
    times = text.count(old) if most < 0 else min(most, text.count(old))
    _check(len(text) + times * (len(new) - len(old)), text, new)
    return text.replace(old, new, most)


def _join(items: list[Any], separator: str = "") -> str:
    if not all(isinstance(item, str) for item in items):
        raise ValueError("No matching overloads found : join takes a list of strings")
    _check(sum(map(len, items)) + len(separator) * (len(items) - 1), separator, *items)
    return separator.join(items)


def _check(length: int, *texts: str) -> None:
    if length > TEXT_CHARACTERS:
        raise ValueError(TOO_MUCH_TEXT)
    if any("\0" in text for text in texts):
        # The binding would cut the result short there.
        raise ValueError("replace and join cannot take a NUL character")


def declarations() -> tuple[list[cel.FunctionDecl], dict[str, Callable[..., str]]]:
    """Arguments for `cel.NewEnv`."""
    text, texts = cel.Type.STRING, cel.Type.List(cel.Type.STRING)
    signatures: dict[str, tuple[Callable[..., str], list[list[cel.Type]]]] = {
        "replace": (_replace, [[text, text, text], [text, text, text, cel.Type.INT]]),
        "join": (_join, [[texts], [texts, text]]),
    }
    functions, implementations = [], dict[str, Callable[..., str]]()
    for name, (function, forms) in signatures.items():
        ids = {f"{PREFIX}{name}_{len(form)}": form for form in forms}
        overloads = [cel.Overload(each, text, form, is_member=True) for each, form in ids.items()]
        functions.append(cel.FunctionDecl(PREFIX + name, overloads))
        implementations |= dict.fromkeys(ids, function)
    return functions, implementations
