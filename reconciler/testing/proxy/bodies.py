"""The body of a request to Kubernetes as plain data, whether it is JSON, YAML or protobuf."""

import hashlib
from contextlib import suppress
from typing import Any

import msgspec

_PROTOBUF = b"k8s\0"
# Field numbers in ObjectMeta, which are the same for every kind.
_NAMED = {1: "name", 2: "generateName", 3: "namespace", 5: "uid", 6: "resourceVersion"}
_GENERATION, _CREATED, _MANAGED_FIELDS = 7, 8, 17


def parse(body: bytes) -> Any:
    """None if it is none of these. With no schema at hand, protobuf gives its names and a digest of all the rest."""
    if body.startswith(_PROTOBUF):
        return _from_protobuf(body.removeprefix(_PROTOBUF))
    for decode in (msgspec.json.decode, msgspec.yaml.decode):
        with suppress(ValueError, RecursionError):
            return decode(body)
    return None


def metadata(body: bytes) -> dict[str, Any]:
    found = document.get("metadata") if isinstance(document := parse(body), dict) else None
    return found if isinstance(found, dict) else {}


def _from_protobuf(envelope: bytes) -> dict[str, Any]:
    obj = _fields(dict(_fields(envelope)).get(2))
    meta = _fields(dict(obj).get(1))
    named = {_NAMED[n]: value.decode(errors="replace") for n, value in meta if n in _NAMED and isinstance(value, bytes)}
    rest = [each for each in meta if each[0] not in (*_NAMED, _GENERATION, _CREATED, _MANAGED_FIELDS)]
    rest += (each for each in obj if each[0] != 1 or not meta)
    digest = hashlib.sha256(repr(rest).encode()).hexdigest()
    return {"metadata": {name: value for name, value in named.items() if value}, "digest": digest}


def _fields(message: object) -> list[tuple[int, Any]]:
    from google.protobuf.empty_pb2 import Empty
    from google.protobuf.message import DecodeError
    from google.protobuf.unknown_fields import UnknownFieldSet

    with suppress(DecodeError):
        if isinstance(message, bytes):
            fields: Any = UnknownFieldSet(Empty.FromString(message))
            return [(each.field_number, each.data) for each in fields]
    return []
