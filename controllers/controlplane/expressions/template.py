"""`${{ }}` in a manifest.

Substitution works on the parsed tree, once. What an expression gives is a value in that tree and is never read again
as YAML or as a template, so a tenant's text stays text.
"""

import functools
import json
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from controllers.controlplane import limits
from controllers.controlplane.expressions.expression import (
    TOO_MANY_CHARACTERS,
    Compiler,
    Expression,
    ExpressionError,
    Variables,
)
from controllers.controlplane.expressions.references import describe_type
from controllers.controlplane.expressions.rewriting import STRING_LITERAL

OPEN = "${{"
_Fill = Callable[[Variables], Any]

_ABSENT = object()
# An escaped quote starts no string. Each one would otherwise search to the end of the line for its partner.
_TOKEN = re.compile(rf"""{STRING_LITERAL}|\\['"\\]|[{{}}]""", re.DOTALL)
_SPACE = re.compile(r"\s*")
# Longer than any key that Kubernetes allows. Every expression beneath a key holds a copy of it, in its path.
_LONGEST_KEY = 320
_BYTES_PER_ENTRY, _BYTES_PER_REFERENCE = 80, 8


class _Place(NamedTuple):
    errors: list[ExpressionError]
    allowed: frozenset[str]
    compiler: Compiler


class Template:
    """A tree with its expressions, which are listed in the order that a call evaluates them."""

    def __init__(self, fill: _Fill, expressions: Iterable[Expression]) -> None:
        self._fill = fill
        self.expressions = list(expressions)

    def __call__(self, variables: Variables) -> Any:
        return self._fill(variables)


def compile_tree(
    tree: Any,
    path: str,
    errors: list[ExpressionError],
    allowed: frozenset[str] = frozenset(),
    compiler: Compiler | None = None,
) -> Template:
    """Each fault is added to `errors`, and the template is usable only if there are none."""
    return _compile(tree, path, _Place(errors, allowed, compiler or Compiler())) or Template(lambda variables: tree, ())


def escape(tree: Any) -> Any:
    """A tree that renders as the given one, whatever its text holds."""
    if isinstance(tree, dict):
        return {escape(key): escape(value) for key, value in tree.items()}
    if isinstance(tree, list):
        return [escape(item) for item in tree]
    return tree.replace(OPEN, f"{OPEN} '{OPEN}' }}}}") if isinstance(tree, str) else tree


def _compile(tree: Any, path: str, place: _Place, absent: object = None) -> Template | None:
    """None for a tree that holds no expression. A tree that is one optional with no value renders as `absent`."""
    if isinstance(tree, str):
        try:
            return _compile_text(tree, path, place, absent) if OPEN in tree else None
        except ExpressionError as error:
            place.compiler.charge(len(str(error)))
            place.errors.append(error.with_traceback(None))
    elif isinstance(tree, list):
        items = [(item, _compile(item, f"{path}[{index}]", place)) for index, item in enumerate(tree)]

        def render(variables: Variables) -> list[Any]:
            return [each(variables) if each else item for item, each in items]

        return _template(render, _expressions(each for _, each in items), _BYTES_PER_ENTRY * len(items), place)
    elif isinstance(tree, dict):
        return _compile_map(tree, path, place)
    return None


def _compile_map(tree: dict[str, Any], path: str, place: _Place) -> Template | None:
    entries = []
    for key, value in tree.items():
        below = f"{path}.{key[:_LONGEST_KEY]}"
        entries.append((key, _compile(key, below, place), value, _compile(value, below, place, _ABSENT)))

    def render(variables: Variables) -> dict[str, Any]:
        result = {}
        for key, key_template, value, template in entries:
            name = _as_text(key_template(variables), f"{path}.{key}") if key_template else key
            if name in result:
                raise ExpressionError(f"{path}.{key}", "two keys of this map came out the same")
            result[name] = template(variables) if template else value
        # Not null, which is a value of its own in the free-form parts of a custom resource.
        return {name: value for name, value in result.items() if value is not _ABSENT}

    inner = _expressions(each for _, key_template, _, template in entries for each in (key_template, template))
    return _template(render, inner, len(path) + _BYTES_PER_ENTRY * len(entries), place)


def _template(fill: _Fill, inner: list[Expression], size: int, place: _Place) -> Template | None:
    if not inner:
        return None
    place.compiler.charge(size + _BYTES_PER_REFERENCE * len(inner))
    return Template(fill, inner)


def _expressions(templates: Iterable[Template | None]) -> list[Expression]:
    return [expression for each in templates if each for expression in each.expressions]


def _compile_text(text: str, path: str, place: _Place, absent: object) -> Template:
    parts = [part for part in _split(text, path, place) if part]
    expressions = [part for part in parts if isinstance(part, Expression)]

    def join(variables: Variables) -> str:
        return "".join(part if isinstance(part, str) else _as_text(part.evaluate(variables), path) for part in parts)

    return Template(functools.partial(expressions[0].evaluate, absent=absent) if len(parts) == 1 else join, expressions)


def _split(text: str, path: str, place: _Place) -> Iterator[str | Expression]:
    position = 0
    while (start := text.find(OPEN, position)) >= 0:
        yield text[position:start]
        end = _closing(text, start + len(OPEN), path)
        yield Expression(text[start + len(OPEN) : end].strip(), path, place.allowed, place.compiler)
        position = end + 2
    yield text[position:]


def _closing(text: str, start: int, path: str) -> int:
    """Where the `}}` is that ends the expression: not one in a string, nor the end of a nested map."""
    # A search holds the GIL, so it goes only a little further than an expression may.
    space = _SPACE.match(text, start)
    depth, start = 0, space.end() if space else start
    end = start + 2 * limits.EXPRESSION_CHARACTERS
    for token in _TOKEN.finditer(text, start, end):
        if token[0] == "}" and not depth and text.startswith("}}", token.start()):
            return token.start()
        depth += {"{": 1, "}": -1}.get(token[0], 0)
    if text.find("}}", end) >= 0:
        raise ExpressionError(path, TOO_MANY_CHARACTERS)
    raise ExpressionError(path, f"{OPEN} is never closed; for the text itself, write {escape(OPEN)}")


def _as_text(value: Any, path: str) -> str:
    if value is None or isinstance(value, list | dict):
        raise ExpressionError(path, f"an expression inside text gave {describe_type(value)}, which has no text form")
    return value if isinstance(value, str) else json.dumps(value)
