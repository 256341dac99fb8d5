"""Objects as they are cached: their JSON bytes, and the few fields that a cache needs.

Bytes take a third of the memory of dicts, decode in microseconds, and give every reader a copy of its own.
"""

import msgspec

from reconciler.kube.kinds import Kind, Object, ObjectKey
from reconciler.kube.nesting import tolerant


class Metadata(msgspec.Struct, rename="camel", gc=False):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    labels: dict[str, str] | None = None
    deletion_timestamp: str | None = None
    finalizers: list[str] | None = None
    managed_fields: msgspec.Raw = msgspec.Raw()


class _Head(msgspec.Struct, gc=False):
    metadata: Metadata


_decode_head = tolerant(msgspec.json.Decoder(_Head).decode)
_decode_object = tolerant(msgspec.json.Decoder(Object).decode)


class Item(msgspec.Struct, frozen=True, gc=False):
    raw: bytes
    metadata: Metadata
    key: ObjectKey
    revision: int

    @classmethod
    def parse(cls, raw: bytes) -> "Item":
        metadata = _decode_head(raw).metadata
        return cls(raw, metadata, ObjectKey(metadata.namespace, metadata.name), revision_of(metadata.resource_version))


class _Declared(msgspec.Struct, rename="camel"):
    uid: str = ""
    generation: int = 0
    labels: dict[str, str] | None = None
    annotations: dict[str, str] | None = None
    deletion_timestamp: str | None = None


class _DeclaredHead(msgspec.Struct):
    metadata: _Declared


_decode_declared = tolerant(msgspec.json.Decoder(_DeclaredHead).decode)


def version_of(item: Item | None, *, status: bool = True) -> object:
    """What changes whenever the object does or, without `status`, whenever anything else of it does."""
    if item is None:
        return None
    declared = None if status else _decode_declared(item.raw).metadata
    return declared if declared and declared.generation else item.metadata.resource_version


def changed_annotations(before: Item, after: Item) -> set[str] | None:
    """Their names, or None if anything else but status may have changed too."""
    old, new = (_decode_declared(each.raw).metadata for each in (before, after))
    if not old.generation or msgspec.structs.replace(old, annotations=new.annotations) != new:
        return None
    return {name for name, _ in (old.annotations or {}).items() ^ (new.annotations or {}).items()}


def revision_of(resource_version: str) -> int:
    """Resource versions of one kind are ordered integers. For an aggregated API that has others, this is 0: unknown."""
    return int(resource_version) if resource_version.isdecimal() else 0


def decode(raw: bytes, kind: Kind) -> Object:
    obj = _decode_object(raw)
    if "kind" not in obj:
        # Lists of built-in kinds leave these out of their items.
        obj["apiVersion"], obj["kind"] = kind.name.api_version, kind.name.kind
    return obj
