"""Identifies a write by what it does and not by its position, since concurrent writes change order. Pure."""

import hashlib
import json
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from reconciler.testing.crash.state import scrub
from reconciler.testing.proxy import bodies
from reconciler.testing.proxy.requests import Request

# Events and Leases are not state: an Event may be lost, and a Lease is renewed constantly.
_NOT_STATE = {("", "events"), ("events.k8s.io", "events"), ("coordination.k8s.io", "leases")}
_BOOKKEEPING = ("resourceVersion", "generation", "managedFields")


class Write(NamedTuple):
    action: str
    """Such as `patch the status of websites default/blog`, or `call ec2 AllocateHosts`."""
    detail: str = ""
    """Tells writes with the same action apart: the fields of a patch, or the parameters of a call."""

    @property
    def slug(self) -> str:
        words = re.findall(r"[A-Za-z0-9]+", re.sub(r"\b(the|of|call)\b", "", self.action))
        return "-".join([*words, *([hashlib.sha256(self.detail.encode()).hexdigest()[:4]] if self.detail else [])])

    def __str__(self) -> str:
        return f"{self.action} ({self.detail})" if self.detail and not self.action.startswith("call") else self.action


def is_state_write(request: Request) -> bool:
    return request.is_write and (request.group, request.resource) not in _NOT_STATE


def identify(request: Request, generated: Mapping[str, str]) -> Write:
    """`generated` has a placeholder for each name or id that another run would not repeat."""
    if not request.resource:
        parameters = {
            name: scrub(value, generated) for name, value in request.query.items() if "token" not in name.lower()
        }
        return Write(f"call {request.group} {request.verb}", json.dumps(parameters, sort_keys=True))
    name = request.name or f"{bodies.metadata(request.body).get('generateName', '')}*"
    where = scrub(f"{request.namespace}/{name}" if request.namespace else name, generated)
    part = f"the {request.subresource} of " if request.subresource else ""
    # A status patch's fields depend on the progress of other controllers, so another run would not repeat them.
    detail = _fields(bodies.parse(request.body)) if request.verb == "patch" and not request.subresource else ""
    return Write(f"{request.verb} {part}{request.resource} {where}", detail)


def content(request: Request, generated: Mapping[str, str]) -> str:
    """What the write says, without what differs each time that the same thing is said."""
    body = bodies.parse(request.body) if request.resource else None
    if isinstance(body, dict) and isinstance(metadata := body.get("metadata"), dict):
        body = body | {"metadata": {name: value for name, value in metadata.items() if name not in _BOOKKEEPING}}
    return scrub(json.dumps(body, sort_keys=True, default=str), generated)


def creates_or_deletes(request: Request) -> bool:
    """Or may do so: what a call to an outside service does is not known."""
    if not request.resource:
        return True
    # Many controllers create at every reconcile and take the 409, or delete and take the 404.
    return request.status == 201 or (request.verb in ("create", "delete") and request.status not in (404, 409))


def has_precondition(request: Request) -> bool:
    """Whether the server would answer 409 if the object had just changed."""
    return request.verb != "create" and bool(request.name) and "resourceVersion" in str(bodies.parse(request.body))


class Repeats:
    """Tells the writes that only say again what was said of an object since it was last created or deleted."""

    def __init__(self) -> None:
        self._said: dict[tuple[str, ...], set[tuple[str, ...]]] = {}

    def is_repeat(self, request: Request) -> bool:
        """Ask once for each write, in order."""
        if not request.name:
            return False
        said = self._said.setdefault((request.group, request.resource, request.namespace, request.name), set())
        if (saying := (request.verb, request.subresource, content(request, {}))) in said:
            return True
        if request.verb in ("create", "delete"):
            said.clear()
        said.add(saying)
        return False


def _fields(patch: Any) -> str:
    if isinstance(patch, list):
        paths = {".".join(str(each.get("path", "")).split("/")[1:3]) for each in patch if isinstance(each, dict)}
    else:
        top = patch.items() if isinstance(patch, dict) else ()
        paths = {f"{key}.{inner}" for key, value in top if isinstance(value, dict) for inner in value}
    return ", ".join(sorted(paths - {"metadata.resourceVersion", "metadata.uid"}))
