"""What the fault proxy records about a request, and how a Kubernetes request is read into that record."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from reconciler.testing.proxy import bodies

_VERBS = {"POST": "create", "PUT": "update", "PATCH": "patch", "DELETE": "delete"}
# A create in these groups asks a question and stores nothing.
_REVIEW_GROUPS = ("authentication.k8s.io", "authorization.k8s.io")


@dataclass(frozen=True, slots=True)
class RawRequest:
    """A request as it arrived, before any API's meaning is given to it."""

    method: str
    """The HTTP method."""
    path: str
    """The URL's path."""
    query: Mapping[str, str]
    """The URL's query parameters."""
    content_type: str
    """The `Content-Type` header."""
    body: bytes
    """The request's body."""


@dataclass(eq=False, slots=True, kw_only=True)
class Request:
    """A request that passed a `FaultProxy`, described by what it does. A part that it lacks is the empty string."""

    verb: str
    """For Kubernetes: get, list, watch, create, update, patch, apply or delete. The reply to a watch is streamed."""
    path: str = ""
    """The URL's path."""
    group: str = ""
    """The API group, or the name of an outside service."""
    resource: str = ""
    """The plural name, such as `configmaps`."""
    subresource: str = ""
    """The subresource, such as `status`."""
    namespace: str = ""
    """The namespace in the path."""
    name: str = ""
    """The object's name."""
    query: Mapping[str, str] = field(default_factory=dict)
    """The URL's query parameters."""
    body: bytes = field(default=b"", repr=False)
    """The request's body."""
    dry_run: bool = False
    """Whether the request is a dry run."""
    is_write: bool = False
    """Whether the request tries to change something. `forwarded` and `status` say what came of it."""
    forwarded: bool = False
    """Whether the proxy passed the request on."""
    status: int | None = None
    """The HTTP status, once the server or a fault has answered, even if the answer never reached the client."""
    only_updated: bool = False
    """Whether an outside service is known to have created and deleted nothing for this request."""


@dataclass(frozen=True, slots=True)
class Reply:
    """What the upstream answered, whatever then reached the client."""

    status: int
    location: str
    body: bytes


def describe_kubernetes(raw: RawRequest) -> Request:
    """Read a request to the Kubernetes API."""
    match raw.path.strip("/").split("/"):
        case ["api", _, *parts]:
            group = ""
        case ["apis", group, _, *parts]:
            pass
        case _:
            group, parts = "", []

    namespace = ""
    if len(parts) > 2 and parts[0] == "namespaces" and parts[2] not in ("status", "finalize"):
        _, namespace, *parts = parts
    resource, name, subresource = [*parts, "", "", ""][:3]

    if raw.method == "PATCH" and raw.content_type.startswith("application/apply-patch"):
        verb = "apply"
    elif raw.method in _VERBS:
        verb = _VERBS[raw.method]
    elif name or not resource:
        verb = "get"
    else:
        verb = "list" if raw.query.get("watch", "false").lower() in ("false", "0") else "watch"

    if verb == "create" and not name:
        name = str(bodies.metadata(raw.body).get("name") or "")
    # The server takes a delete's options from the body if there is one, and only otherwise from the query.
    options = bodies.parse(raw.body) if verb == "delete" and raw.body else dict(raw.query)
    dry_run = isinstance(options, dict) and bool(options.get("dryRun"))
    return Request(
        verb=verb,
        path=raw.path,
        group=group,
        resource=resource,
        subresource=subresource,
        namespace=namespace,
        name=name,
        query=raw.query,
        body=raw.body,
        dry_run=dry_run,
        is_write=raw.method in _VERBS and not dry_run and group not in _REVIEW_GROUPS,
    )


def may_be_old(request: Request) -> bool:
    """Whether the client has said that data of any age will do. A streaming list is left to the server."""
    any_age = request.query.get("resourceVersion") == "0" and "sendInitialEvents" not in request.query
    return any_age and request.verb in ("get", "list", "watch") and bool(request.resource) and not request.subresource
