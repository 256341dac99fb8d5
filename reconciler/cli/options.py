"""Flags that several commands share."""

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import typer

from reconciler.api.durations import parse_duration

Hook = Callable[..., Any]
"""A user's function whose typer parameters become further flags of a command."""

Kubeconfig = Annotated[
    Path | None,
    typer.Option(help="Kubeconfig file. Default: $KUBECONFIG, the Pod's service account, then ~/.kube/config."),
]
KubeContext = Annotated[str | None, typer.Option(help="Context in the kubeconfig. Default: the current one.")]


def duration(text: str | float) -> float:
    """Seconds, from a positive Go-style duration such as `1m30s`, or from a bare number of seconds."""
    with suppress(ValueError):
        if seconds := parse_duration(f"{text}s" if re.fullmatch(r"[\d.]+", str(text)) else str(text)):
            return seconds
    raise typer.BadParameter(f"{text!r} is not a duration such as 30s, 5m or 1h30m")


def duration_option(help: str) -> Any:
    """A typer option that reads `30s` or `1h30m` as seconds: `Annotated[float, duration_option("...")]`."""
    return typer.Option(parser=duration, metavar="DURATION", help=help)


def with_flags_of(hooks: Sequence[Hook], command: Callable[..., None]) -> Callable[..., None]:
    """Give `command` the hooks' parameters as flags. It receives their values in its `**` parameter."""
    parameters = [
        parameter.replace(kind=parameter.KEYWORD_ONLY)
        for function in (command, *hooks)
        for parameter in inspect.signature(function, eval_str=True).parameters.values()
        if parameter.kind is not parameter.VAR_KEYWORD
    ]
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return command


def call_hooks(hooks: Sequence[Hook], values: Mapping[str, Any]) -> list[Any]:
    return [hook(**{name: values[name] for name in inspect.signature(hook).parameters}) for hook in hooks]
