"""Telling an unchanged object from one that has drifted, without asking the server. Pure.

Guarantees: if `certainly_current` is true, applying the body would change nothing that we set.
Assumptions: the body is the one last applied, which its digest shows.
Caveats: false means only "ask the server". It rewrites values (`1000m` reads back as `1`), and so does admission.
"""

from typing import Any

import msgspec

from adapters.kubernetes.objects import managed_fields
from adapters.kubernetes.objects.managed_fields import ABSENT, applied_by
from adapters.kubernetes.objects.marks import digest
from reconciler import Object


def certainly_current(body: Object, live: Object, field_manager: str) -> bool:
    # What names an object is in no field set.
    ours = {**body, "metadata": body["metadata"].copy()}
    del ours["apiVersion"], ours["kind"], ours["metadata"]["name"]
    ours["metadata"].pop("namespace", None)
    fields = applied_by(live, field_manager)
    return bool(fields) and _holds(ours, live, fields)


def fingerprint(live: Object, field_manager: str) -> str:
    """A digest of all that an apply could change, so that a verdict outlives updates to status."""
    volatile = ("managedFields", "resourceVersion", "generation")
    metadata = {key: value for key, value in live["metadata"].items() if key not in volatile}
    return digest(({**live, "metadata": metadata, "status": None}, applied_by(live, field_manager)))


def explain(body: Object, live: Object, field_manager: str) -> str:
    """Which of our fields another writer has changed, and who that is. It quotes no value, which may be secret."""
    ours, changes = applied_by(live, field_manager), {}
    for field in managed_fields.line_up(body, live):
        atomic = any(part[0] == "i" for part in field.path)
        if field.wanted in (ABSENT, field.live) or (field.live is ABSENT and (atomic or not field.wanted)):
            continue
        if not managed_fields.covers(ours, field.path):
            changes[str(field)] = managed_fields.managers_of(live, field.path)
    named = [f"{field} was {f'changed by {by[-1]}' if by else 'removed'}" for field, by in changes.items()]
    return ", ".join(named[:3]) + (f" and {len(named) - 3} more" if named[3:] else "")


def _holds(wanted: Any, live: Any, fields: Object) -> bool:
    """Whether `live` has these values, in this order, and `fields` covers them. An empty set covers all beneath it."""
    if isinstance(wanted, dict):
        if not isinstance(live, dict):
            return False
        for key, value in wanted.items():
            inner = fields.get("f:" + key) if fields else fields
            if inner is None or key not in live:
                return False
            # Most values are text, which needs no call.
            if not (value == live[key] if type(value) is str else _holds(value, live[key], inner)):
                return False
        return True
    if isinstance(wanted, list):
        if not isinstance(live, list) or len(live) != len(wanted):
            return False
        members = [(name[0], msgspec.json.decode(name[2:]), inner) for name, inner in fields.items() if name != "."]
        for value, item in zip(wanted, live, strict=True):
            inner = _fields_of(item, members) if fields else fields
            if inner is None or not _holds(value, item, inner):
                return False
        return True
    return bool(wanted == live) and isinstance(wanted, bool) == isinstance(live, bool)


def _fields_of(item: Any, members: list[tuple[str, Any, Object]]) -> Object | None:
    """A field set names a list's members by value (`v:`) or by their key fields (`k:`)."""
    for by, key, fields in members:
        if (by == "k" and isinstance(item, dict) and key.items() <= item.items()) or (by == "v" and item == key):
            return fields
    return None
