"""Reads from an earlier revision. The real server answers them, out of etcd's history."""

import json
from collections.abc import Iterable
from typing import Any

from yarl import URL

from reconciler.testing.proxy.requests import Request


def exact_list(request: Request, url: URL, revision: int) -> URL:
    """The list that holds what this get, list or watch would have found then."""
    selectors = {name: request.query[name] for name in ("labelSelector", "fieldSelector") if name in request.query}
    if request.verb == "get":
        url, selectors = url.parent, {"fieldSelector": f"metadata.name={request.name}"}
    return url.with_query({**selectors, "resourceVersion": revision, "resourceVersionMatch": "Exact"})


def as_json(headers: Iterable[tuple[str, str]], *, listed: bool) -> list[tuple[str, str]]:
    """Headers that ask for uncompressed JSON, which every client of protobuf reads too, and keep `as=`."""
    plain = {name.lower(): value for name, value in headers if name.lower() != "accept-encoding"}
    form = "PartialObjectMetadataList" if listed else "PartialObjectMetadata"
    partial = f";as={form};g=meta.k8s.io;v=v1" if "as=PartialObjectMetadata" in plain.get("accept", "") else ""
    return [*(plain | {"accept": f"application/json{partial}"}).items()]


def objects(listed: bytes) -> list[dict[str, Any]]:
    """The items of a built-in kind's list have no kind of their own."""
    page = json.loads(listed)
    kind = {"apiVersion": page["apiVersion"], "kind": page["kind"].removesuffix("List")}
    return [kind | each for each in page["items"] or ()]


def initial_events(listed: bytes) -> bytes:
    """What a watch from no particular version starts with."""
    return "".join(json.dumps({"type": "ADDED", "object": each}) + "\n" for each in objects(listed)).encode()
