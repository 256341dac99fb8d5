"""The public API as text, one name to a line. To add to it on purpose:

python -m tests.signatures > tests/public_api.txt
"""

import inspect
import re

import typer

from controllers.main import build_cli
from tools import public


def signature(function):
    """Without annotations, which may be tightened."""
    parameters = [each.replace(annotation=each.empty) for each in inspect.signature(function).parameters.values()]
    text = re.sub(r"<(?!factory)(?:[^<>]|<\w+>)*>", "...", str(inspect.Signature(parameters)))
    return text + (" async" if inspect.iscoroutinefunction(function) else "")


def members(cls):
    for name in public.members(cls):
        value = inspect.getattr_static(cls, name, None)
        value = inspect.unwrap(getattr(value, "__func__", value))
        yield f"{name}{signature(value)}" if inspect.isfunction(value) else name


def lines():
    for module, name, value in public.names():
        path = f"{module}.{name}"
        yield f"{path}{signature(value)}" if inspect.isfunction(value) else path
        if isinstance(value, type):
            yield from (f"{path}.{member}" for member in members(value))
    for path, command in public.commands(typer.main.get_command(build_cli())):
        yield " ".join(("$", *path, *(flag for each in command.params for flag in (*each.opts, *each.secondary_opts))))


if __name__ == "__main__":
    print(*lines(), sep="\n")
