"""The report of `status`, as a tree."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import typer
from rich.live import Live
from rich.text import Text

from reconciler.cli.terminal import console, styled, title
from reconciler.kube.kinds import Object

_MARKS = {"ready": ("✔", "green"), "waiting": ("…", "yellow"), "error": ("✘", "red"), "gone": ("-", "dim")}


@contextmanager
def printer(*, as_json: bool, watching: bool) -> Iterator[Callable[[Object], None]]:
    """A watch redraws in place on a terminal. Off one it appends, and in JSON gives one report to a line."""
    terminal = console()
    if as_json:
        yield lambda report: typer.echo(json.dumps(report, indent=None if watching else 2))
    elif watching and terminal.is_terminal:
        with Live(auto_refresh=False) as live:
            yield lambda report: live.update(_tree(report), refresh=True)
    else:
        yield lambda report: terminal.print(_tree(report), end="\n\n" if watching else "\n")


def _tree(report: Object) -> Text:
    message = report["message"] or report["state"]
    lines = [_line("", report | {"message": message}, title(report), "bold"), *_branches(report["components"], "")]
    if report["state"] != "gone":
        lines.append(styled((_last_word(report), "dim")))
    return Text("\n").join(lines)


def _branches(nodes: list[Object], indent: str) -> Iterator[Text]:
    for position, node in enumerate(nodes, 1):
        branch, below = ("└── ", "    ") if position == len(nodes) else ("├── ", "│   ")
        label, style = (title(node), "") if "kind" in node else (node["name"], "bold")
        yield _line(indent + branch, node, label, style)
        yield from _branches(node["resources"], indent + below)


def _line(prefix: str, node: Object, label: str, style: str) -> Text:
    mark, colour = _MARKS[node["state"]]
    summary, message = (f"  {node[field]}" if node.get(field) else "" for field in ("summary", "message"))
    return styled((prefix, "dim"), (f"{mark} ", colour), (label, style), (summary, "dim"), (message, colour))


def _last_word(report: Object) -> str:
    if report.get("reportsInEvents"):
        return "The operator reports on it in Events."
    if (reported := report["reported"]) is None:
        return "The operator has not reported on it yet."
    said = "Ready" if reported["ready"] else ": ".join(filter(None, (reported["reason"], reported["message"])))
    return f"The operator last reported{'' if reported['current'] else ', for an earlier spec'}: {said}"
