"""Identifies a write by what it does and not by its position, since concurrent writes change order. Pure."""

import enum
import hashlib
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from reconciler.testing.crash.state import flatten, scrub
from reconciler.testing.proxy import bodies
from reconciler.testing.proxy.requests import Request

# Events and Leases are not state: an Event may be lost, and a Lease is renewed constantly.
_NOT_STATE = {("", "events"), ("events.k8s.io", "events"), ("coordination.k8s.io", "leases")}
_BOOKKEEPING = ("resourceVersion", "generation", "managedFields")
_ID_FIELD = re.compile(r"(.*[._/-](id|arn|uuid|url)|.*[a-z](Id|ID|Arn|ARN|Url|URL))s?(\[\d+\])?")
_ID_VALUE = re.compile(r"\S*[0-9]\S*|<uid>")


class Records(enum.IntEnum):
    """What a write keeps for later. A kill before it loses that, though what it tells of has happened."""

    NOTHING = 0
    STATUS = 1
    AN_ID = 2


class Write(NamedTuple):
    action: str
    """Such as `patch the status of websites default/blog`, or `call ec2 AllocateHosts`."""
    detail: str = ""
    """Tells writes with the same action apart: the fields of a patch, or the parameters of a call."""

    @property
    def slug(self) -> str:
        words = re.findall(r"[A-Za-z0-9]+", re.sub(r"\b(the|of|call)\b", "", self.action))
        return "-".join([*words, *([hashlib.sha256(self.detail.encode()).hexdigest()[:4]] if self.detail else [])])

    @property
    def is_outside(self) -> bool:
        return self.action.startswith("call")

    @property
    def is_post_or_put(self) -> bool:
        """To an HTTP service outside the cluster."""
        return self.is_outside and self.action.split()[2] in ("POST", "PUT")

    def __str__(self) -> str:
        return f"{self.action} ({self.detail})" if self.detail and not self.is_outside else self.action


def is_state_write(request: Request) -> bool:
    return request.is_write and (request.group, request.resource) not in _NOT_STATE


def identify(request: Request, generated: Mapping[str, str]) -> Write:
    """`generated` has a placeholder for each name or id that another run would not repeat."""
    if not request.resource:
        parameters = {
            name: scrub(value, generated) for name, value in request.query.items() if "token" not in name.lower()
        }
        return Write(
            f"call {request.group} {request.verb} {request.subresource}".rstrip(),
            json.dumps(parameters, sort_keys=True),
        )
    name = request.name or f"{bodies.metadata(request.body).get('generateName', '')}*"
    where = scrub(f"{request.namespace}/{name}" if request.namespace else name, generated)
    part = f"the {request.subresource} of " if request.subresource else ""
    # A status patch's fields depend on the progress of other controllers, so another run would not repeat them.
    detail = _fields(bodies.parse(request.body)) if request.verb == "patch" and not request.subresource else ""
    return Write(f"{request.verb} {part}{request.resource} {where}", detail)


def content(request: Request, generated: Mapping[str, str]) -> str:
    """What the write says, without what differs each time that the same thing is said."""
    body = bodies.parse(request.body) if request.resource or request.name else None
    if isinstance(body, dict) and isinstance(metadata := body.get("metadata"), dict):
        body = body | {"metadata": {name: value for name, value in metadata.items() if name not in _BOOKKEEPING}}
    return scrub(json.dumps(body, sort_keys=True, default=str), generated)


def creates_or_deletes(request: Request) -> bool:
    """Or may do so: what a call to an outside service does is not always known."""
    if not request.resource:
        return not request.only_updated
    # Many controllers create at every reconcile and take the 409, or delete and take the 404.
    return request.status == 201 or (request.verb in ("create", "delete") and request.status not in (404, 409))


def what_is_recorded(requests: Sequence[Request]) -> Iterator[Records]:
    """For each write. An id may be of a service that the explorer cannot see, so it is known by its looks."""
    known, follows_a_create = set[tuple[str, str, str]](), False
    for request in requests:
        fields = dict(_written_fields(request)) if request.resource else {}
        notes = {path: value for path, value in fields.items() if path.startswith(("status.", "metadata.annotations."))}
        ids = {(request.name, path, str(value)) for path, value in notes.items() if _looks_like_an_id(path, value)}
        is_status = request.subresource == "status" or any(path.startswith("status.") for path in fields)
        if not request.resource or request.verb == "delete":
            yield Records.NOTHING
        elif follows_a_create or (ids - known and not creates_or_deletes(request)):
            yield Records.AN_ID
        else:
            yield Records.STATUS if is_status and request.verb != "create" else Records.NOTHING
        known |= ids
        follows_a_create = not request.resource and request.verb != "DELETE" and creates_or_deletes(request)


def reported_paths(request: Request) -> list[str]:
    """The fields that a merge patch of a status sets. Empty for any other write, and for one that records an id."""
    body = bodies.parse(request.body) if (request.verb, request.subresource) == ("patch", "status") else None
    fields = dict(flatten(body.get("status"), "status")) if isinstance(body, dict) else {}
    return [] if any(_looks_like_an_id(*each) for each in fields.items()) else list(fields)


def _written_fields(request: Request) -> Iterator[tuple[str, Any]]:
    if not isinstance(body := bodies.parse(request.body), list):
        yield from flatten(body)
        return
    for each in body:
        if isinstance(each, dict) and each.get("op") != "test":
            yield from flatten(each.get("value"), str(each.get("path", "")).strip("/").replace("/", "."))


def _looks_like_an_id(path: str, value: Any) -> bool:
    if _ID_FIELD.fullmatch(path):
        return value not in (None, "")
    return isinstance(value, str) and bool(_ID_VALUE.fullmatch(scrub(value, {})))


def has_precondition(request: Request) -> bool:
    """Whether the server would answer 409 if the object had just changed."""
    return request.verb != "create" and bool(request.name) and "resourceVersion" in str(bodies.parse(request.body))


class Repeats:
    """Tells the writes that only say again what was said of an object since it was last created or deleted."""

    def __init__(self) -> None:
        self._said: dict[tuple[str, ...], dict[tuple[str, ...], Request]] = {}

    def is_repeat(self, request: Request) -> bool:
        """Ask once for each write, in order."""
        if not request.name:
            return False
        said = self._said.setdefault((request.group, request.resource, request.namespace, request.name), {})
        query = "" if request.resource else str(request.query)
        earlier = said.get(saying := (request.verb, request.subresource, query, content(request, {})))
        # The same POST may make another thing each time.
        if earlier and (earlier.resource or earlier.only_updated):
            return True
        if request.verb in ("create", "delete"):
            said.clear()
        said[saying] = request
        return False


def _fields(patch: Any) -> str:
    if isinstance(patch, list):
        paths = {".".join(str(each.get("path", "")).split("/")[1:3]) for each in patch if isinstance(each, dict)}
    else:
        top = patch.items() if isinstance(patch, dict) else ()
        paths = {f"{key}.{inner}" for key, value in top if isinstance(value, dict) for inner in value}
    return ", ".join(sorted(paths - {"metadata.resourceVersion", "metadata.uid"}))
