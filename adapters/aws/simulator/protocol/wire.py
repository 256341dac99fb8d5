"""The Query protocol: form fields in and XML out, by the shapes of botocore's EC2 model.

Inside the simulator, requests and replies are the same dicts that a user of the SDK writes and reads.
"""

import re
import uuid
from collections.abc import Callable, Collection, Mapping
from datetime import UTC, datetime
from functools import cache, lru_cache
from html import escape
from typing import Any

from adapters.aws.simulator.protocol.errors import Ec2Error, invalid_value, missing

Document = dict[str, Any]

_VERSION = "2016-11-15"
_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_INTEGER = re.compile(r"-?[0-9]{1,10}")


@cache
def _model() -> Document:
    from botocore.loaders import Loader

    # The default paths include the user's own models.
    loader = Loader([Loader.BUILTIN_DATA_PATH], include_default_search_paths=False)
    model: Document = loader.load_service_model("ec2", "service-2", _VERSION)
    shapes = model["shapes"]
    shapes["NestedVirtualization"] = {"type": "string", "enum": ["enabled", "disabled"]}
    shapes["CpuOptionsRequest"]["members"]["NestedVirtualization"] = {"shape": "NestedVirtualization"}
    shapes["CpuOptions"]["members"]["NestedVirtualization"] = {
        "shape": "NestedVirtualization",
        "locationName": "nestedVirtualization",
    }
    # The catalogue says which types exist, and each call has its own error for one that does not.
    del shapes["InstanceType"]["enum"]
    return model


def parse(action: str, fields: Mapping[str, str], implemented: Collection[str]) -> Document:
    """Read a request. `implemented` lists the members that it may have, as in `Placement.Tenancy`."""
    if fields.get("Version") != _VERSION:
        raise Ec2Error("NoSuchVersion", f"The requested version of service AmazonEC2 is not {_VERSION}")
    entries = []
    for name, value in fields.items():
        if _NOT_IN_XML.search(name + value):
            raise Ec2Error("InvalidCharacter", f"The parameter {name!a} contains an invalid character")
        if name not in ("Action", "Version"):
            entries.append((name, name.split("."), value))
    request: Document = _read(_model()["operations"][action]["input"]["shape"], "", entries, implemented)
    return request


def _read(shape_name: str, path: str, entries: list[tuple[str, list[str], str]], implemented: Collection[str]) -> Any:
    """Each entry is a field's whole name, the parts of it that lie below `path`, and its value."""
    shape = _model()["shapes"][shape_name]
    if shape["type"] not in ("structure", "list"):
        for name, rest, _ in entries:
            if rest or path not in implemented:
                raise _unknown(name)
        return _scalar(shape, entries[0][0], entries[0][2])

    groups: dict[str, list[tuple[str, list[str], str]]] = {}
    for name, rest, value in entries:
        if not rest:
            raise _unknown(name)
        groups.setdefault(rest[0], []).append((name, rest[1:], value))

    if shape["type"] == "list":
        for index, group in groups.items():
            if not _INTEGER.fullmatch(index) or int(index) < 1:
                raise _unknown(group[0][0])
        return [_read(shape["member"]["shape"], path, groups[index], implemented) for index in sorted(groups, key=int)]

    members = _by_query_name(shape_name)
    result = {}
    for key, group in groups.items():
        if key not in members:
            raise _unknown(group[0][0])
        member = members[key]
        below = f"{path}.{member}" if path else member
        result[member] = _read(shape["members"][member]["shape"], below, group, implemented)
    for member in shape.get("required", ()):
        if member not in result:
            raise missing(member)
    return result


@cache
def _by_query_name(shape_name: str) -> dict[str, str]:
    names = {}
    for member, reference in _model()["shapes"][shape_name]["members"].items():
        location = reference.get("locationName", member)
        names[reference.get("queryName", location[0].upper() + location[1:])] = member
    return names


def _scalar(shape: Document, name: str, text: str) -> object:
    if shape["type"] == "boolean":
        if text.lower() not in ("true", "false"):
            raise invalid_value(name, text, "Expected true or false.")
        return text.lower() == "true"
    if shape["type"] in ("integer", "long"):
        if not _INTEGER.fullmatch(text):
            raise invalid_value(name, text, "Expected an integer.")
        return int(text)
    if "enum" in shape and text not in shape["enum"]:
        raise invalid_value(name, text)
    return text


def _unknown(name: str) -> Ec2Error:
    return Ec2Error("UnknownParameter", f"The parameter {name} is not recognized")


def render(action: str, reply: Document) -> bytes:
    """Write a reply. Times are given as seconds since the epoch, and members that are None are left out."""
    output = _model()["operations"][action].get("output")
    content = _writer(output["shape"])(reply) if output else "<return>true</return>"
    return (
        f'<?xml version="1.0" encoding="UTF-8"?>\n<{action}Response xmlns="http://ec2.amazonaws.com/doc/{_VERSION}/">'
        f"<requestId>{uuid.uuid4()}</requestId>{content}</{action}Response>"
    ).encode()


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


@cache
def _writer(shape_name: str) -> Callable[[Any], str]:
    shape = _model()["shapes"][shape_name]
    match shape["type"]:
        case "structure":
            members = {
                member: (reference.get("locationName", member), _writer(reference["shape"]))
                for member, reference in shape["members"].items()
            }

            def structure(document: Document) -> str:
                parts = []
                for member, value in document.items():
                    if value is not None:
                        tag, write = members[member]
                        parts.append(f"<{tag}>{write(value)}</{tag}>")
                return "".join(parts)

            return structure
        case "list":
            tag, write = shape["member"].get("locationName", "item"), _writer(shape["member"]["shape"])
            return lambda items: "".join([f"<{tag}>{write(item)}</{tag}>" for item in items])
        case "boolean":
            return lambda value: "true" if value else "false"
        case "timestamp":
            return timestamp
        case "string":
            # A parser would turn a bare carriage return into a newline.
            return lambda text: escape(text, quote=False).replace("\r", "&#13;")
        case _:
            return str


def matches(pattern: str, text: str, *, escapes: bool = False) -> bool:
    """Match EC2's wildcards: `*` is any text, `?` any character. With `escapes`, a backslash quotes the next one."""
    return _compile(pattern, escapes).fullmatch(text) is not None


@lru_cache(maxsize=4096)
def _compile(pattern: str, escapes: bool) -> re.Pattern[str]:
    pieces = re.findall(r"\\.|." if escapes else ".", pattern, re.DOTALL)
    return re.compile("".join({"*": ".*", "?": "."}.get(piece) or re.escape(piece[-1]) for piece in pieces), re.DOTALL)
