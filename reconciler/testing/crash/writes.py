"""Identifies a write by what it does and not by its position, since concurrent writes change order. Pure."""

import hashlib
import json
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from reconciler.testing.crash.state import scrub
from reconciler.testing.proxy.requests import Request

# Events and Leases are not state: an Event may be lost, and a Lease is renewed constantly.
_NOT_STATE = {("", "events"), ("events.k8s.io", "events"), ("coordination.k8s.io", "leases")}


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
    body = _parse(request.body)
    metadata = body.get("metadata") if isinstance(body, dict) else None
    metadata = metadata if isinstance(metadata, dict) else {}
    name = request.name or metadata.get("name") or f"{metadata.get('generateName', '')}*"
    where = scrub(f"{request.namespace}/{name}" if request.namespace else name, generated)
    part = f"the {request.subresource} of " if request.subresource else ""
    # A status patch's fields depend on the progress of other controllers, so another run would not repeat them.
    detail = _fields(body) if request.verb == "patch" and not request.subresource else ""
    return Write(f"{request.verb} {part}{request.resource} {where}", detail)


def _parse(body: bytes) -> Any:
    try:
        return json.loads(body)
    except ValueError:
        return None  # Protobuf, or YAML.


def _fields(patch: Any) -> str:
    if isinstance(patch, list):
        paths = {".".join(str(each.get("path", "")).split("/")[1:3]) for each in patch if isinstance(each, dict)}
    else:
        top = patch.items() if isinstance(patch, dict) else ()
        paths = {f"{key}.{inner}" for key, value in top if isinstance(value, dict) for inner in value}
    return ", ".join(sorted(paths - {"metadata.resourceVersion", "metadata.uid"}))
