"""Fields that a manifest only holds a place for, and that another controller fills in. Pure.

An empty value gives way once another field manager has filled it. Where charts are known to do this, that may be
anyone, since a Job that runs kubectl is a common way. Elsewhere a person's tool is drift, as it is in a rule of access.
"""

import base64

from adapters.kubernetes.objects import managed_fields
from adapters.kubernetes.objects.managed_fields import ABSENT, Field, Path
from reconciler import Object

_RULES_OF_ACCESS = {"Role", "ClusterRole", "RoleBinding", "ClusterRoleBinding", "NetworkPolicy"}


def give_way(body: Object, live: Object | None, manager: str) -> tuple[Object, list[Path]]:
    """The body less the placeholders that have been filled, and where those are."""
    filled: list[Path] = []
    if body["kind"] == "ClusterRole" and body.get("aggregationRule"):
        body, filled = {key: value for key, value in body.items() if key != "rules"}, [("f:rules",)]
    if live is None or all(each.get("manager") == manager for each in managed_fields.entries(live)):
        return body, filled
    for field in list(managed_fields.line_up(body, live)):
        if field.live in (ABSENT, field.wanted) or field.path[-1][0] != "f" or not _is_placeholder(field):
            continue
        managers = managed_fields.managers_of(live, field.path)
        is_secret = body["kind"] == "Secret" and field.path[0] == "f:data"
        if is_secret:
            # An apply of stringData is recorded under that name, though the value lands in data.
            managers += managed_fields.managers_of(live, ("f:stringData", *field.path[1:]))
        others = set(managers) - {manager}
        if is_secret or field.path[-1] == "f:caBundle":
            gives_way = bool(others) or not managers
        else:
            gives_way = body["kind"] not in _RULES_OF_ACCESS and not all(map(_is_run_by_people, others))
        if not gives_way:
            continue
        filled.append(field.path)
        # Leaving the value out would remove it from an atomic list, or where we are its manager too.
        if any(part.startswith("i:") for part in field.path) or (manager in managers and isinstance(field.live, str)):
            body = managed_fields.with_value(body, field.location, field.live)
        elif manager not in managers:
            body = managed_fields.with_value(body, field.location, ABSENT)
    return body, filled


def _is_placeholder(field: Field) -> bool:
    if field.path[-1] == "f:caBundle" and isinstance(field.wanted, str):
        # Where a bundle is required, generators write a line break or a word.
        try:
            return b"-----BEGIN" not in base64.b64decode(field.wanted)
        except ValueError:
            return True
    return field.wanted in ("", [], {}, None)


def _is_run_by_people(manager: str) -> bool:
    return manager.startswith("kubectl") or managed_fields.is_deploy_tool(manager)
