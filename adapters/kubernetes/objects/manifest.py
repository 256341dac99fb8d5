"""From what a render function returned to the body that is applied. Pure."""

import base64
import binascii
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import msgspec

from adapters.kubernetes.objects import claims, marks, pod_specs
from adapters.kubernetes.objects.managed_fields import applied_by
from adapters.kubernetes.objects.marks import Identity, Marks
from adapters.kubernetes.objects.nulls import is_custom, without_unset
from reconciler import Kind, KindName, Object, ReconcileError, TerminalError

MOST_OBJECTS = 2_000
"""For one owner."""

_SCALED = {"Deployment.apps", "StatefulSet.apps", "ReplicaSet.apps"}

# An exported object carries these, and they describe that object, not the one to be made.
_NOT_TO_SEND = (
    "uid",
    "resourceVersion",
    "generation",
    "creationTimestamp",
    "deletionTimestamp",
    "deletionGracePeriodSeconds",
    "managedFields",
    "selfLink",
)


@dataclass(frozen=True)
class Confined:
    """Wrap a render's manifests in this to refuse any that is cluster-scoped or outside the owner's namespace."""

    manifests: Any
    """Whatever a render may return."""
    remedy: str = ""
    """Text for the error, which tells the user how to lift the restriction."""


def normalize(rendered: Any) -> list[Object]:
    """Checked copies of the rendered manifests. A custom resource keeps its nulls, which only its schema can judge."""
    if isinstance(rendered, Confined):
        rendered = rendered.manifests
    if isinstance(rendered, Mapping) or _is_model(rendered):
        rendered = [rendered]
    # None in particular is more often a forgotten `return` than a wish to delete everything.
    if not isinstance(rendered, list | tuple):
        raise ReconcileError(f"the render returned {type(rendered).__name__}; return a list of manifests, or []")
    if len(rendered) > MOST_OBJECTS:
        raise TerminalError(too_many(len(rendered)))
    return [_normalize(manifest, position) for position, manifest in enumerate(rendered)]


def as_json(rendered: Any) -> bytes:
    """A copy to compare a later render with. It is empty for a render that `normalize` alone can judge."""
    try:
        return msgspec.json.encode(rendered, enc_hook=_fields_of)
    except (TypeError, ValueError):
        return b""


def too_many(count: int) -> str:
    return f"{count:,} objects were rendered, and the limit for one owner is {MOST_OBJECTS:,}"


def kind_name(manifest: Object) -> KindName:
    try:
        return KindName.parse(f"{manifest['apiVersion']}/{manifest['kind']}")
    except ValueError as error:
        raise ReconcileError(str(error)) from None


def locate(manifest: Object, kind: Kind, owner: Marks, confined: Confined | None) -> Identity:
    """Settle the manifest's namespace."""
    metadata = manifest["metadata"]
    what = f"{manifest['kind']} {metadata['name']}"
    namespace = (metadata.pop("namespace", "") or owner.namespace) if kind.namespaced else ""
    if kind.namespaced and not namespace:
        raise ReconcileError(f"{what} needs metadata.namespace, since its owner is cluster-scoped")
    if confined and (not namespace or namespace != owner.namespace):
        where = f"is in namespace {namespace!r}" if namespace else "is cluster-scoped"
        allowed = f"only objects in namespace {owner.namespace} are allowed here"
        raise ReconcileError("; ".join(filter(None, (f"{what} {where}, and {allowed}", confined.remedy))))
    metadata.pop("namespace", None)
    if namespace:
        _check_name(namespace, f"{what}: metadata.namespace")
        metadata["namespace"] = namespace
    return Identity.of(manifest)


def stamp(manifest: Object, identity: Identity, component: str, owner: Marks) -> None:
    """Add our marks and the digest."""
    metadata = manifest["metadata"]
    metadata["labels"] = marks.labels(manifest) | owner.labels(component)
    metadata["labels"].pop(marks.SHARD, None)
    metadata["annotations"] = annotations = marks.annotations(manifest) | owner.annotations(identity)
    # The version says which journal entry the object belongs under.
    annotations[marks.DIGEST] = f"{kind_name(manifest).version}:{marks.digest(manifest)}"


def with_live_state(
    stamped: Object,
    identity: Identity,
    owner: Marks,
    live: Object | None,
    field_manager: str,
    *,
    outlasts: bool = False,
) -> Object:
    """A copy with what depends on the live object or the owner's UID, and so stays out of the digest.

    That includes the owner reference, if the object may be garbage-collected. A reference to an anchor stays as it is.
    """
    annotations = stamped["metadata"]["annotations"].copy()
    metadata = {**stamped["metadata"], "annotations": annotations}
    manifest = {**stamped, "metadata": metadata}
    if owner.origin:
        annotations[marks.ORIGIN] = owner.origin
    # A process with no selector sees every slice, and has no reason to rewrite the label.
    if shard := owner.shard or (live and marks.labels(live).get(marks.SHARD)):
        metadata["labels"] = metadata["labels"] | {marks.SHARD: shard}
    if live and identity.kind in _SCALED:
        _keep_replicas(manifest, live, field_manager)
    if live and identity.kind == claims.CLAIM:
        manifest = claims.with_outside_growth(manifest, live, field_manager)
    if not marks.is_kept(manifest, live):
        if owner.can_be_referenced(identity, outlasts=outlasts) and not marks.is_kept_with_data(manifest, live):
            metadata["ownerReferences"] = [
                *marks.references(manifest),
                owner.reference(),
                *(marks.anchors(live) if live else ()),
            ]
            annotations[marks.REFERENCED] = owner.uid
    elif live and annotations.get(marks.PRUNE) == "enabled":
        ours = applied_by(live, field_manager).get("f:metadata", {}).get("f:annotations", {})
        if f"f:{marks.PRUNE}" not in ours:
            # Someone protected the live object. That is not drift to be healed.
            del annotations[marks.PRUNE]
    return pod_specs.with_account_alias(manifest, identity, live, field_manager) if live else manifest


def _keep_replicas(manifest: Object, live: Object, field_manager: str) -> None:
    """Dropping a field that only we manage resets it, here to 1. So hold the count until an autoscaler takes it."""
    spec = manifest.get("spec")
    if isinstance(spec, dict) and "replicas" not in spec:
        ours = applied_by(live, field_manager).get("f:spec", {})
        if "f:replicas" in ours:
            manifest["spec"] = spec | {"replicas": live["spec"]["replicas"]}


def _is_model(value: object) -> bool:
    """Whether this is one of kubernetes-asyncio's generated classes, which have no common base."""
    return hasattr(value, "attribute_map") and hasattr(value, "openapi_types")


def _fields_of(model: Any) -> Object:
    if not _is_model(model):
        raise TypeError(f"Encoding objects of type {type(model).__name__} is unsupported")
    return {key: value for name, key in model.attribute_map.items() if (value := getattr(model, name)) is not None}


def _normalize(rendered: Any, position: int) -> Object:
    if not isinstance(rendered, Mapping) and not _is_model(rendered):
        raise ReconcileError(f"manifest {position} is {type(rendered).__name__}; it must be a dict")
    try:
        encoded = msgspec.json.encode(rendered, enc_hook=_fields_of)
    except (TypeError, ValueError) as error:
        raise ReconcileError(f"manifest {position} cannot be written as JSON: {error}") from None
    manifest: Object = {key: value for key, value in msgspec.json.decode(encoded).items() if value is not None}
    metadata = manifest["metadata"] = without_unset(manifest.get("metadata"))
    for path, value in (
        ("apiVersion", manifest.get("apiVersion")),
        ("kind", manifest.get("kind")),
        ("metadata.name", metadata.get("name") if isinstance(metadata, dict) else None),
    ):
        if not value or not isinstance(value, str):
            raise ReconcileError(f"manifest {position} needs {path}, as text")
    manifest.pop("status", None)
    if b"null" in encoded and not is_custom(manifest):
        manifest = without_unset(manifest)
    _normalize_metadata(manifest)
    pod_specs.merge_repeats(manifest)
    if manifest["kind"] == "Secret" and "/" not in manifest["apiVersion"]:
        _normalize_secret(manifest)
    return manifest


def _normalize_metadata(manifest: Object) -> None:
    metadata = manifest["metadata"]
    _check_name(metadata["name"], f"{manifest['kind']}: metadata.name")
    what = f"{manifest['kind']} {metadata['name']}"
    if not isinstance(metadata.get("namespace", ""), str):
        raise ReconcileError(f"{what}: metadata.namespace must be text")
    for field in metadata.keys() & _NOT_TO_SEND:
        del metadata[field]
    for field in ("labels", "annotations"):
        _check_text_map(metadata.get(field, {}), f"{what}: metadata.{field}")
    annotations = marks.annotations(manifest)
    for name in (marks.PRUNE, marks.READINESS):
        if annotations.get(name, "enabled") not in ("enabled", "disabled"):
            raise ReconcileError(f"{what}: {name} is {annotations[name]!r}; write enabled or disabled")
    # Permission to adopt comes from the existing object. Applied, it would invite the next owner to take this one.
    for name in (marks.ADOPT, marks.DIGEST, marks.REFERENCED, marks.ORIGIN, marks.KEPT_WITH, marks.HOOK_RUN):
        annotations.pop(name, None)
    marks.labels(manifest).pop(marks.KEPT, None)
    others = metadata.get("ownerReferences", [])
    if not isinstance(others, list) or any(not isinstance(each, dict) or each.get("controller") for each in others):
        raise ReconcileError(f"{what}: remove metadata.ownerReferences; the controller reference is set for you")


def _normalize_secret(secret: Object) -> None:
    """The server folds `stringData` into `data`, and would never remove a key that was later dropped from it."""
    what = f"Secret {secret['metadata']['name']}"
    data, plain = secret.pop("data", {}), secret.pop("stringData", {})
    _check_text_map(data, f"{what}: data")
    _check_text_map(plain, f"{what}: stringData")
    values = {}
    for key, value in data.items():
        try:
            values[key] = base64.b64decode("".join(value.splitlines()), validate=True)
        except (binascii.Error, ValueError):
            raise ReconcileError(f"{what}: data.{key} is not base64; put plain text in stringData") from None
    values |= {key: value.encode() for key, value in plain.items()}
    if values:
        secret["data"] = {key: base64.b64encode(value).decode() for key, value in values.items()}


def _check_text_map(values: Any, path: str) -> None:
    if not isinstance(values, dict):
        raise ReconcileError(f"{path} must be a map")
    for key, value in values.items():
        if not isinstance(value, str):
            raise ReconcileError(f"{path}.{key} is {type(value).__name__}; it must be text")


def _check_name(name: str, path: str) -> None:
    if name in (".", "..") or "/" in name or "%" in name:
        raise ReconcileError(f"{path} is {name!r}; a name may not be '.' or '..', nor contain '/' or '%'")
