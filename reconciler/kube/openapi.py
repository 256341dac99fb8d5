"""The schema that the server publishes for a kind. Reading it needs no RBAC and no conversion webhook."""

from collections.abc import Callable
from typing import NamedTuple

import anyio
import msgspec

from reconciler.kube.client import Client
from reconciler.kube.errors import NotFound, expecting_json
from reconciler.kube.kinds import Kind, Object

# The document follows a CRD within about a second. These are waits for the server, so they are in real time.
_PAUSES = (0.0, 0.1, 0.2, 0.4, 0.8, 1.0, 2.0)


class _Components(msgspec.Struct):
    schemas: dict[str, Object] = {}


class _Document(msgspec.Struct):
    paths: dict[str, msgspec.Raw] = {}
    components: _Components = msgspec.field(default_factory=_Components)


class Served(NamedTuple):
    schema: Object
    has_status: bool = True
    """Whether there is a status subresource."""


async def read_schema(client: Client, kind: Kind, until: Callable[[Served], bool] | None = None) -> Served | None:
    """Read a kind's OpenAPI schema from the server. Returns None if it publishes none, as an aggregated API may not.

    With `until`, this waits a few seconds for a schema that the function accepts, and then returns the last one seen.
    """
    served = None
    for pause in _PAUSES:
        await anyio.sleep(pause)
        served = await _read(client, kind) or served
        if served and (not until or until(served)):
            break
    return served


async def _read(client: Client, kind: Kind) -> Served | None:
    action = f"read the schema of {kind.name}"
    try:
        raw = await client.connection.request(action, "GET", f"/openapi/v3/apis/{kind.name.api_version}")
    except NotFound:
        return None
    with expecting_json(action):
        document = msgspec.json.decode(raw, type=_Document)
    for schema in document.components.schemas.values():
        if kind.name._asdict() in schema.get("x-kubernetes-group-version-kind", ()):
            return Served(schema, any(each.endswith(f"/{kind.plural}/{{name}}/status") for each in document.paths))
    return None
