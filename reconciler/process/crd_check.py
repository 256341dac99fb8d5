"""The check, at start, that the installed CRD holds every field of the model. The server drops the others in silence.

The schema comes from the server's OpenAPI document, which needs no RBAC and no conversion webhook. Where the server
publishes none, nothing is checked here, and the loop still notices a result that the server drops.
"""

from collections.abc import Iterator
from contextlib import suppress

import anyio
import structlog

from reconciler.api.conversion import FIELD
from reconciler.api.resource import OwnerModel
from reconciler.api.structural import FREE_FORM, structural
from reconciler.kube.client import Client
from reconciler.kube.errors import ApiError, ConfigurationError, KubeError, Unreachable
from reconciler.kube.kinds import Kind, Object
from reconciler.kube.openapi import Served, read_schema

_CHECK_SECONDS = 10.0
_POLL_SECONDS = 0.5

log = structlog.get_logger()


async def await_crd(client: Client, model: type[OwnerModel], *, with_every_field: bool) -> None:
    """For a process that converts versions: its CRDs change after it has started, so that it is there to be called."""
    kind, reported = model.definition.kind, ""
    while not model.definition.existing:
        try:
            if not await client.discovery.find(kind.name, fresh=True):
                raise ConfigurationError(
                    f"this cluster does not serve {kind.name} yet; if it still does not after the rollout,"
                    " run `install --install-scope crds`"
                )
            return await check_crd(client, model) if with_every_field else None
        except KubeError as error:
            if str(error) != reported:
                log.warning("cannot start yet", error=(reported := str(error)))
        await anyio.sleep(_POLL_SECONDS)
    return None


async def check_served(client: Client, model: type[OwnerModel]) -> None:
    """For a controller that may start only later, so that a wrong set-up still ends the process now."""
    with suppress(ApiError, Unreachable):
        await served_kind(client, model)
    await check_crd(client, model)


async def served_kind(client: Client, model: type[OwnerModel]) -> Kind:
    name = model.definition.kind.name
    if served := await client.discovery.find(name):
        return served
    advice = (
        "install the project that defines it" if model.definition.existing else "run `install --install-scope crds`"
    )
    raise ConfigurationError(f"this cluster does not serve {name}; {advice}")


async def check_crd(client: Client, model: type[OwnerModel]) -> None:
    """Raises `ConfigurationError` if the CRD is older than the model."""
    if model.definition.existing:
        return
    kind, wanted = model.definition.kind, structural(model.model_json_schema(by_alias=True))
    try:
        with anyio.fail_after(_CHECK_SECONDS):
            served = await read_schema(client, kind, until=lambda each: not first_lacking(wanted, each))
    except (KubeError, TimeoutError) as error:
        log.info("cannot compare the CRD with the model", kind=str(kind.name), error=str(error))
        return
    if not served:
        log.info("cannot compare the CRD with the model", kind=str(kind.name), error="the server publishes no schema")
    elif lacking := first_lacking(wanted, served):
        raise ConfigurationError(
            f"the CRD {kind.plural}.{kind.name.group} is older than this operator: {kind.name.version} lacks {lacking};"
            " run `install --install-scope crds`"
        )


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
        name: each
        for name, each in schema["properties"].items()
        if name not in ("apiVersion", "kind", "metadata", FIELD)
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
