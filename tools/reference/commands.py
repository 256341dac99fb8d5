"""The commands, from what `--help` prints."""

import inspect
import re
from collections.abc import Iterator, Sequence
from enum import EnumType
from typing import Any, Literal, get_args, get_origin

import typer

from controllers.main import build_cli
from reconciler import Operator
from tools import public
from tools.reference.markdown import anchor, code, page, plain, table, wrap

_INTRODUCTION = """Every operator that is built with this library has the same commands for running, previewing and
installing it. The examples call the `reconciler` program: for an operator of your own, write `python your_operator.py`
instead. The `reconciler` program also has commands and flags of its own."""
_CONVENTIONS = """Each command has `--help`. `--version` and `--install-completion` come before the command. A mistake
is reported as one line on stderr that starts with `error:`. [Developing an operator](../concepts/developing.md)
explains `init` and `dev`, and [Previews and status](../concepts/previews.md) explains `plan`, `render` and `status`.
For `--kubeconfig` and `--context`, see [credentials](credentials.md)."""


def pages() -> Iterator[tuple[str, str]]:
    shipped = dict(public.commands(typer.main.get_command(build_cli())))
    common = dict(public.commands(typer.main.get_command(Operator("any").cli)))
    groups = {
        "Commands of every operator": list(common),
        "Commands of the reconciler program": sorted(shipped.keys() - common),
    }
    parts = [wrap(_INTRODUCTION), wrap(_CONVENTIONS)]
    for title, paths in groups.items():
        names = {" ".join(path): re.split(r"(?<=\.)\s", inspect.cleandoc(shipped[path].help))[0] for path in paths}
        rows = ([f"[`{name}`](#{anchor(name)})", _text(summary)] for name, summary in names.items())
        parts += [f"## {title}", table(["Command", "Purpose"], rows)]
        parts += (part for path in paths for part in _command(" ".join(path), shipped[path], common.get(path)))
    yield "commands.md", page("Commands", "the commands' help texts", parts)


def _command(name: str, command: Any, common: Any) -> Iterator[str]:
    description, _, example = inspect.cleandoc(command.help).partition("Example: ")
    yield f"### `{name}`"
    yield from (wrap(_text(each)) for each in description.split("\n\n"))
    yield code("console", f"$ reconciler {' '.join(example.split())}")
    parameters = [each for each in command.params if not each.hidden]
    everywhere = {each.name for each in (common or command).params}
    headings = ["Argument or flag", "Default", "Meaning"]
    yield table(headings, (_row(each) for each in parameters if each.name in everywhere))
    if added := table(headings, (_row(each) for each in parameters if each.name not in everywhere)):
        yield from ("The `reconciler` program adds these flags:", added)


def _row(parameter: Any) -> list[str]:
    if parameter.param_type_name == "argument":
        name = f"`{parameter.metavar or parameter.name.upper()}`"
    else:
        flags = ", ".join(f"`{each}`" for each in (*parameter.opts, *parameter.secondary_opts))
        name = f"{flags} {plain(parameter.metavar or '')}"
    meaning = _text(parameter.help)
    if choices := _choices(parameter.type_descriptor.annotation):
        meaning += f" One of {', '.join(f'`{each}`' for each in choices)}."
    if parameter.multiple and "epeat" not in meaning:
        meaning += " Repeatable."
    return [name, _default(parameter), meaning]


def _choices(annotation: Any) -> Sequence[object]:
    if isinstance(annotation, EnumType):
        return [each.value for each in annotation]
    return get_args(annotation) if get_origin(annotation) is Literal else ()


def _duration(seconds: float) -> str:
    size, unit = next(each for each in ((3600, "h"), (60, "m"), (1, "s")) if each[0] == 1 or seconds % each[0] == 0)
    return f"{seconds / size:g}{unit}"


def _default(parameter: Any) -> str:
    default = getattr(parameter.default, "value", parameter.default)
    if parameter.required:
        return "required"
    if default and parameter.metavar == "DURATION":
        return f"`{_duration(default)}`"
    if isinstance(default, bool):
        return ("on" if default else "off") if parameter.secondary_opts else ""
    return "" if default in (None, "", (), []) or not parameter.show_default else f"`{default}`"


def _text(help: str) -> str:
    return plain(re.sub(r"(`[^`]*`)|(?<![\w-])(--[a-z][a-z-]*)", lambda m: m[1] or f"`{m[2]}`", help))
