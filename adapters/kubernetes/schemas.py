"""What the schema of a custom kind says: where null is a value, and whether a controller is to report on it.

Schemas come from the server's OpenAPI document, which needs no RBAC, and only for a manifest that raises one of those
two questions.
"""

import math
from typing import NamedTuple

import anyio
import msgspec

from adapters.kubernetes.objects.nulls import Schema
from reconciler import ApiError, Client, Kind, KindName

_FRESH_SECONDS = 60.0
# The document follows a new CRD within moments. An aggregated API may publish none.
_PAUSES = (0.0, 0.1, 0.3, 0.6, 2.0)
_SIGNS_OF_READINESS = {"conditions", "observedGeneration", "phase", "state", "ready", "readyToUse"}


class _Components(msgspec.Struct):
    schemas: dict[str, Schema] = {}


class _Document(msgspec.Struct):
    paths: dict[str, msgspec.Raw] = {}
    components: _Components = msgspec.field(default_factory=_Components)


class KindSchema(NamedTuple):
    root: Schema
    has_status: bool = False
    """Whether the kind has a status subresource."""

    @property
    def reports_readiness(self) -> bool:
        declared = self.root.properties.get("status", Schema()).properties
        return self.has_status and (not declared or bool(declared.keys() & _SIGNS_OF_READINESS))


class Schemas:
    def __init__(self) -> None:
        self._known: dict[tuple[str, KindName], tuple[float, KindSchema]] = {}

    async def of(self, client: Client, kind: Kind) -> KindSchema:
        """A kind whose schema cannot be had counts as fully typed, with no status."""
        key = (client.connection.server, kind.name)
        read_at, schema = self._known.get(key, (-math.inf, KindSchema(Schema())))
        if anyio.current_time() - read_at > _FRESH_SECONDS:
            for pause in _PAUSES:
                await anyio.sleep(pause)
                if found := await _read(client, kind):
                    schema = found
                    break
            self._known[key] = (anyio.current_time(), schema)
        return schema


async def _read(client: Client, kind: Kind) -> KindSchema | None:
    try:
        path = f"/openapi/v3/apis/{kind.name.api_version}"
        raw = await client.connection.request(f"read the schema of {kind.name}", "GET", path)
    except ApiError as error:
        if error.code not in (403, 404):
            raise
        return None
    document = msgspec.json.decode(raw, type=_Document)
    for schema in document.components.schemas.values():
        if kind.name._asdict() in schema.kinds:
            return KindSchema(schema, any(path.endswith(f"/{kind.plural}/{{name}}/status") for path in document.paths))
    return None
