"""The check, at start, that the installed CRD holds every field of the model. The server drops the others in silence.

The schema comes from the server's OpenAPI document, which needs no RBAC and no conversion webhook. Where the server
publishes none, nothing is checked here, and the loop still notices a result that the server drops.
"""

from collections.abc import Iterator
from typing import NamedTuple

import anyio
import msgspec
import structlog

from reconciler.api.resource import OwnerModel
from reconciler.api.structural import FREE_FORM, structural
from reconciler.kube.client import Client
from reconciler.kube.errors import ConfigurationError, KubeError, NotFound
from reconciler.kube.kinds import Kind, Object

# The document follows a CRD within about a second. These are waits for the server, so they are in real time.
_PAUSES = (0.0, 0.1, 0.2, 0.4, 0.8, 1.0, 2.0)
_REQUEST_SECONDS = 5.0

log = structlog.get_logger()


class _Components(msgspec.Struct):
    schemas: dict[str, Object] = {}


class _Document(msgspec.Struct):
    paths: dict[str, msgspec.Raw] = {}
    components: _Components = msgspec.field(default_factory=_Components)


class Served(NamedTuple):
    schema: Object
    has_status: bool = True
    """Whether there is a status subresource."""


async def check_crd(client: Client, model: type[OwnerModel]) -> None:
    """Raises `ConfigurationError` if the CRD is older than the model."""
    if model.definition.existing:
        return
    kind, wanted, lacking = model.definition.kind, structural(model.model_json_schema(by_alias=True)), ""
    for pause in _PAUSES:
        await anyio.sleep(pause)
        try:
            with anyio.fail_after(_REQUEST_SECONDS):
                served = await _read(client, kind)
        except (KubeError, TimeoutError, msgspec.DecodeError) as error:
            log.info("cannot compare the CRD with the model", kind=str(kind.name), error=str(error))
            return
        if served and not (lacking := first_lacking(wanted, served)):
            return
    if lacking:
        raise ConfigurationError(
            f"the CRD {kind.plural}.{kind.name.group} is older than this operator: {kind.name.version} lacks {lacking};"
            " run `install --install-scope crds`"
        )
    log.info("cannot compare the CRD with the model", kind=str(kind.name), error="the server publishes no schema")


def first_lacking(wanted: Object, served: Served) -> str:
    """What shows that the CRD is older, if anything does."""
    if not served.has_status:
        return "the status subresource"
    if "properties" not in served.schema:
        return ""
    ours, theirs = _own_part(wanted), _own_part(served.schema)
    dropped = [*_dropped(ours, theirs)]
    # A CRD with fields that the model lacks may be a newer one, after a rollback. A field that it has taken out of the
    # spec just keeps its default. One that it has taken out of status would lose results.
    if any(_dropped(theirs, ours)):
        dropped = [path for path in dropped if path.partition(".")[0] == "status"]
    return next(iter(dropped), "")


def _own_part(schema: Object) -> Object:
    fields = {
        name: each for name, each in schema["properties"].items() if name not in ("apiVersion", "kind", "metadata")
    }
    return schema | {"properties": fields}


def _dropped(wanted: Object, served: Object, path: str = "") -> Iterator[str]:
    """The fields that `wanted` names and that `served` would prune."""
    others = served.get("additionalProperties")
    for name, field in wanted.get("properties", {}).items():
        if isinstance(counterpart := served.get("properties", {}).get(name, others), dict):
            yield from _dropped(field, counterpart, f"{path}{name}.")
        elif not served.get(FREE_FORM) and not others:
            yield path + name
    for keyword, step in (("items", "[]."), ("additionalProperties", ".*.")):
        if isinstance(wanted.get(keyword), dict) and isinstance(served.get(keyword), dict):
            yield from _dropped(wanted[keyword], served[keyword], path.removesuffix(".") + step)


async def _read(client: Client, kind: Kind) -> Served | None:
    """None while the document lacks the kind."""
    path = f"/openapi/v3/apis/{kind.name.api_version}"
    try:
        raw = await client.connection.request(f"read the schema of {kind.name}", "GET", path)
    except NotFound:
        return None
    document = msgspec.json.decode(raw, type=_Document)
    for schema in document.components.schemas.values():
        if kind.name._asdict() in schema.get("x-kubernetes-group-version-kind", ()):
            return Served(schema, any(each.endswith(f"/{kind.plural}/{{name}}/status") for each in document.paths))
    return None
