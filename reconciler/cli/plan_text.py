"""The report of `plan`, as a coloured diff."""

import difflib
import itertools
import json
from collections import Counter
from collections.abc import Iterator

from rich.text import Text

from reconciler.cli.terminal import console, styled, title
from reconciler.kube.files import to_yaml
from reconciler.kube.kinds import Object

_COLOURS = {"+": "green", "-": "red", "~": "yellow", "±": "magenta"}
_SIGNS = {"create": "+", "launch": "+", "allocate": "+", "recreate": "±", "replace": "±"}
_MOST_FIELDS, _LONGEST_REPEATED = 10, 80


def print_plan(report: Object) -> None:
    terminal = console()
    for line in _lines(report):
        terminal.print(line)


def _lines(report: Object) -> Iterator[Text]:
    changed = [each for each in report["objects"] if each["change"] != "none"]
    for obj in changed:
        sign, fields = _SIGNS.get(obj["change"], "~"), obj["fields"]
        yield styled((f"{sign} {obj['change']} {title(obj)}", f"bold {_COLOURS[sign]}"))
        yield from (styled((f"    {path}", "dim")) for path in fields[:_MOST_FIELDS])
        if len(fields) > _MOST_FIELDS:
            yield styled((f"    and {len(fields) - _MOST_FIELDS} more", "dim"))
    if changed:
        yield Text()
    for owner in report["owners"]:
        if owner["steps"] or owner["errors"]:
            yield from _owner(owner)
            yield Text()
    for owner in (each for each in report["owners"] if each.get("complete")):
        yield styled((f"note: {title(owner)} is Complete, so nothing is done for it again", "dim"))
    kinds = sorted({each["kind"] for each in report["owners"] if each["hasReconcileFunction"]})
    for warning in (*report["warnings"], *(f"the reconcile function of {kind} is not run by plan" for kind in kinds)):
        yield styled((f"note: {warning}", "dim"))
    yield styled((_summary(report), "bold"))


def _owner(owner: Object) -> Iterator[Text]:
    yield styled((title(owner), "bold"), (", which is being deleted" if owner["deleting"] else "", ""))
    order = list(dict.fromkeys(step["component"] for step in owner["steps"]))
    steps = sorted(owner["steps"], key=lambda step: order.index(step["component"]))
    told = set[str]()
    for component, its_steps in itertools.groupby(steps, key=lambda step: step["component"]):
        yield styled((f"  {component}", "bold"))
        for step in its_steps:
            # A wait for approval holds back every step, and names all that would be lost.
            is_told = step["heldBy"] in told and len(step["heldBy"]) > _LONGEST_REPEATED
            yield from _step(step | {"heldBy": "as above"} if is_told else step)
            told.add(step["heldBy"])
    for error in owner["errors"]:
        yield styled(("  error: ", "bold red"), (error, ""))


def _step(step: Object) -> Iterator[Text]:
    sign = "-" if step["prunes"] else _SIGNS.get(step["verb"], "~")
    held = {"now": "", "later": "  [later]"}.get(step["when"], f"  [{step['when']}: {step['heldBy']}]")
    reason = f": {step['reason']}" if step["reason"] else ""
    yield styled((f"    {sign} {step['verb']} {title(step)}", _COLOURS[sign]), (reason, ""), (held, "cyan"))
    if step["note"]:
        yield styled((f"        {step['note']}", "dim"))
    lines = [line for each in step.get("fields", ()) for line in _field(each["path"], each["before"], each["after"])]
    if "object" in step:
        lines = [f"+ {line}" for line in to_yaml([step["object"]]).splitlines()]
    yield from (styled((f"        {line}", _COLOURS.get(line[0], "dim"))) for line in lines)


def _field(path: str, before: object, after: object) -> Iterator[str]:
    if isinstance(before, str) and isinstance(after, str) and "\n" in before + after and before != after:
        yield f"~ {path}:"
        hunks = list(difflib.unified_diff(before.split("\n"), after.split("\n"), lineterm="", n=2))[3:]
        yield from ("    ..." if line.startswith("@@") else f"{line[0]}   {line[1:]}" for line in hunks)
        return
    for sign, value in (("-", before), ("+", after)):
        if value is not None:
            yield f"{sign} {path}: {json.dumps(value, ensure_ascii=False)}"


def _summary(report: Object) -> str:
    owners = report["owners"]
    steps, verbs = [step for owner in owners for step in owner["steps"]], Counter[str]()
    for step in steps:
        verbs[step["verb"]] += step["count"]
    open_ended = {step["verb"] for step in steps if not step["count"]}
    counts = ", ".join(
        f"{'at least ' * (verb in open_ended)}{count} to {verb}" if count else f"possibly some to {verb}"
        for verb, count in verbs.items()
    )
    if cause := next((each["cannotLook"] for each in owners if "cannotLook" in each), ""):
        return f"The plan is incomplete, since this command cannot see all that the operator does: {cause}"
    if report["result"] == "error":
        errors = sum(len(owner["errors"]) for owner in owners)
        return f"The plan is incomplete: {errors} error{'s' * (errors > 1)}{f'; {counts}' if counts else ''}."
    if report["result"] == "same":
        return "No changes."
    busy = sum(bool(owner["steps"]) for owner in owners)
    return f"Plan: {counts}, for {busy} owner{'s' * (busy > 1)}." if busy else "No component would change."
