"""The fields that an expression names, such as `values.db.port`, read from its source. Pure."""

import functools
import re
from collections.abc import Sequence
from typing import Any

from controllers.controlplane.expressions.rewriting import STRING_LITERAL

Path = tuple[str, ...]

# A name that a bracket follows is a method.
_STEP = r"""\s*\.\s*\??\s*(\w++)(?!\s*\()|\s*\[\??\s*(?:'([^'\\]*)'|"([^"\\]*)")\s*\]"""
CHAIN = re.compile(rf"{STRING_LITERAL}|//[^\n]*|(?<![\w.])(?<!\.\?)(?P<root>\w+)(?P<steps>(?:{_STEP})*)", re.DOTALL)


def paths(source: str, variable: str) -> list[Path]:
    """Each goes as far as its keys are written out."""
    return [keys_in(chain) for chain in CHAIN.finditer(source) if chain["root"] == variable]


@functools.lru_cache(maxsize=1024)
def only_keys(source: str, variable: str) -> frozenset[str] | None:
    """The keys of a map that the expression can read. None unless a key follows its name wherever that stands."""
    found = paths(source, variable)
    return frozenset(each[0] for each in found) if all(found) and len(found) == source.count(variable) else None


def keys_in(chain: re.Match[str]) -> Path:
    return tuple("".join(forms) for forms in re.findall(_STEP, chain["steps"]))


def first_missing(path: Path, data: Any) -> str | None:
    return _follow(path, data)[1]


def value_at(path: Path, data: Any) -> Any:
    return _follow(path, data)[0]


def describe_types(written: Sequence[Path], values: Any) -> str:
    """For CEL's complaint about types, which names neither the operand nor what it was."""
    found = {".".join(("values", *path)): _follow(path, values) for path in written if path}
    types = [f"{name} is {describe_type(value)}" for name, (value, missing) in found.items() if missing is None]
    return f"; a value has the wrong type ({', '.join(types)})" if types else ""


def describe_type(value: Any) -> str:
    names = {str: "a string", int: "a number", float: "a number", bool: "a boolean", list: "a list", dict: "a map"}
    return names.get(type(value), "null")


def _follow(path: Path, data: Any) -> tuple[Any, str | None]:
    for key in path:
        if not isinstance(data, dict) or key not in data:
            return None, key
        data = data[key]
    return data, None
