"""`${{ }}` in a manifest.

Substitution works on the parsed tree, once. What an expression gives is a value in that tree and is never read again
as YAML or as a template, so a tenant's text stays text.
"""

import functools
import json
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from controllers.controlplane.expressions.expression import Expression, ExpressionError, Variables
from controllers.controlplane.expressions.references import describe_type
from controllers.controlplane.expressions.rewriting import STRING_LITERAL

OPEN = "${{"
_Fill = Callable[[Variables], Any]

_ABSENT = object()
_TOKEN = re.compile(rf"{STRING_LITERAL}|[{{}}]", re.DOTALL)


class _Place(NamedTuple):
    errors: list[ExpressionError]
    allowed: frozenset[str]


class Template:
    """A tree with its expressions, which are listed in the order that a call evaluates them."""

    def __init__(self, fill: _Fill, expressions: Iterable[Expression]) -> None:
        self._fill = fill
        self.expressions = list(expressions)

    def __call__(self, variables: Variables) -> Any:
        return self._fill(variables)


def compile_tree(
    tree: Any, path: str, errors: list[ExpressionError], allowed: frozenset[str] = frozenset()
) -> Template:
    """Each fault is added to `errors`, and the template is usable only if there are none."""
    return _compile(tree, path, _Place(errors, allowed)) or Template(lambda variables: tree, ())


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
            return _compile_text(tree, path, place.allowed, absent) if OPEN in tree else None
        except ExpressionError as error:
            place.errors.append(error)
    elif isinstance(tree, list):
        items = [(item, _compile(item, f"{path}[{index}]", place)) for index, item in enumerate(tree)]
        if inner := _expressions(template for _, template in items):
            return Template(lambda variables: [each(variables) if each else item for item, each in items], inner)
    elif isinstance(tree, dict):
        return _compile_map(tree, path, place)
    return None


def _compile_map(tree: dict[str, Any], path: str, place: _Place) -> Template | None:
    entries = [
        (key, _compile(key, f"{path}.{key}", place), value, _compile(value, f"{path}.{key}", place, _ABSENT))
        for key, value in tree.items()
    ]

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
    return Template(render, inner) if inner else None


def _expressions(templates: Iterable[Template | None]) -> list[Expression]:
    return [expression for each in templates if each for expression in each.expressions]


def _compile_text(text: str, path: str, allowed: frozenset[str], absent: object) -> Template:
    parts = [part for part in _split(text, path, allowed) if part]
    expressions = [part for part in parts if isinstance(part, Expression)]

    def join(variables: Variables) -> str:
        return "".join(part if isinstance(part, str) else _as_text(part.evaluate(variables), path) for part in parts)

    return Template(functools.partial(expressions[0].evaluate, absent=absent) if len(parts) == 1 else join, expressions)


def _split(text: str, path: str, allowed: frozenset[str]) -> Iterator[str | Expression]:
    position = 0
    while (start := text.find(OPEN, position)) >= 0:
        yield text[position:start]
        end = _closing(text, start + len(OPEN), path)
        yield Expression(text[start + len(OPEN) : end].strip(), path, allowed)
        position = end + 2
    yield text[position:]


def _closing(text: str, start: int, path: str) -> int:
    """Where the `}}` is that ends the expression: not one in a string, nor the end of a nested map."""
    depth = 0
    for token in _TOKEN.finditer(text, start):
        if token[0] == "}" and not depth and text.startswith("}}", token.start()):
            return token.start()
        depth += {"{": 1, "}": -1}.get(token[0], 0)
    raise ExpressionError(path, f"{OPEN} is never closed; for the text itself, write {escape(OPEN)}")


def _as_text(value: Any, path: str) -> str:
    if value is None or isinstance(value, list | dict):
        raise ExpressionError(path, f"an expression inside text gave {describe_type(value)}, which has no text form")
    return value if isinstance(value, str) else json.dumps(value)
