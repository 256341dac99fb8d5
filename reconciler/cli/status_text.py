"""The report of `status`, as a tree."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import typer
from rich.live import Live
from rich.text import Text

from reconciler.api.conditions import READY
from reconciler.cli.terminal import console, styled, title
from reconciler.kube.kinds import Object

_MARKS = {
    "ready": ("✔", "green"),
    "waiting": ("…", "yellow"),
    "error": ("✘", "red"),
    "unknown": ("?", "dim"),
    "gone": ("-", "dim"),
}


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
        lines += (styled((line, "dim")) for line in _footer(report))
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


def _footer(report: Object) -> Iterator[str]:
    if report["source"] != "operator":
        yield _last_word(report)
        return
    if figures := report["figures"]:
        yield ", ".join(f"{name}: {value}" for name, value in figures.items())
    for each in report["conditions"]:
        # The first line has Ready already, unless that is out of date.
        if each["type"] != READY or not each["current"]:
            when = "" if each["current"] else ", for an earlier spec"
            yield ": ".join(filter(None, (f"{each['type']} is {each['status']}{when}", each["message"])))
    yield f"This is the operator's report, since this command cannot look for itself: {report['cannotLook']}"


def _last_word(report: Object) -> str:
    if report.get("reportsInEvents"):
        return "The operator reports on it in Events."
    if (reported := report["reported"]) is None:
        return "The operator has not reported on it yet."
    said = "Ready" if reported["ready"] else ": ".join(filter(None, (reported["reason"], reported["message"])))
    return f"The operator last reported{'' if reported['current'] else ', for an earlier spec'}: {said}"
