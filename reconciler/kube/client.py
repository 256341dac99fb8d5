"""The verbs of the Kubernetes API, on plain dicts."""

from collections.abc import AsyncGenerator, AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Protocol, Self, TypeVar

import msgspec

from reconciler.kube.connection import Connection
from reconciler.kube.discovery import Discovery
from reconciler.kube.errors import Expired, KindNotServed, NotFound, expecting_json
from reconciler.kube.items import Item, decode
from reconciler.kube.kinds import Kind, KindName, Object, ObjectKey, check_name
from reconciler.kube.nesting import tolerant
from reconciler.kube.redaction import notice

_Answer = TypeVar("_Answer")
# Inside `Client`, Python 3.14 takes `list` in an annotation for the method.
_Objects = list[Object]


class _ListMetadata(msgspec.Struct):
    resource_version: str = msgspec.field(default="", name="resourceVersion")
    next_page: str = msgspec.field(default="", name="continue")


class Page(msgspec.Struct):
    metadata: _ListMetadata
    items: list[msgspec.Raw] | None


_decode_page = tolerant(msgspec.json.Decoder(Page).decode)


class WriteObserver(Protocol):
    """Told of each write that succeeds, so that caches are never older than our own writes."""

    def written(self, kind: Kind, item: Item) -> None: ...
    def deleted(self, kind: Kind, key: ObjectKey, uid: str) -> None: ...


class Client:
    """Uncached access to one cluster.

    A kind is given as `"apps/v1/Deployment"`. Every method raises `KindNotServed`, `Unreachable` or an `ApiError`.
    """

    def __init__(self, connection: Connection, field_manager: str, page_size: int = 500) -> None:
        self.connection = connection
        """The underlying HTTP connection, for adapters that need a request which no method here sends."""
        self._page_size = page_size
        self.discovery = Discovery(connection)
        """The cache of the kinds that the server serves. `kind` is the usual way to ask it."""
        self.field_manager = field_manager
        """The name under which this client's writes appear in `managedFields`."""
        self.observer: WriteObserver | None = None
        self.before_write: Callable[[], None] = lambda: None
        """Is called before each write, and stops the write by raising. The operator checks its Lease here."""

    @classmethod
    @asynccontextmanager
    async def connect(
        cls, kubeconfig: str | Path | None = None, context: str | None = None, *, field_manager: str = "reconciler"
    ) -> AsyncIterator[Self]:
        """Open a client for an `async with` block.

        With no `kubeconfig`, it uses `$KUBECONFIG`, then the Pod's service account, then `~/.kube/config`.
        """
        async with Connection.open(kubeconfig, context, agent=field_manager) as connection:
            yield cls(connection, field_manager)

    async def kind(self, kind: Kind | str) -> Kind:
        """Look up a kind's plural and scope on the server. Raises `KindNotServed` if there is no such kind."""
        if isinstance(kind, Kind):
            return kind
        if found := await self.discovery.find(KindName.parse(kind), fresh=True):
            return found
        raise KindNotServed(kind)

    async def get(self, kind: Kind | str, name: str, namespace: str = "") -> Object | None:
        """The object, or None if the server says that this object does not exist."""
        kind = await self.kind(kind)
        item = await self.get_item(kind, name, namespace)
        return notice(decode(item.raw, kind)) if item else None

    async def get_item(self, kind: Kind, name: str, namespace: str = "") -> Item | None:
        check_name(name)
        try:
            return await self._request(Item.parse, "get", "GET", kind, kind.key(namespace, name))
        except NotFound as error:
            if error.absent == name:
                return None
            raise

    async def list(self, kind: Kind | str, namespace: str = "", *, selector: str = "", fields: str = "") -> _Objects:
        """List the matching objects, in all namespaces if none is given. `selector` is on labels, `fields` on
        fields.
        """
        kind = await self.kind(kind)
        pages = self.pages(kind, namespace, {"labelSelector": selector, "fieldSelector": fields})
        return [notice(decode(bytes(raw), kind)) async for page in pages for raw in page.items or ()]

    async def pages(
        self,
        kind: Kind,
        namespace: str,
        query: Mapping[str, str],
        headers: Mapping[str, str] | None = None,
        *,
        keeps: Callable[[bytes], bool] | None = None,
    ) -> AsyncGenerator[Page]:
        """Yield the undecoded pages of one consistent list, or only the first page if `query` has a `limit`.

        All pages are fetched before the first is yielded. `keeps` filters the items as they arrive, which saves memory.
        """

        def parse(raw: bytes) -> Page:
            page = _decode_page(raw)
            if keeps:
                page.items = [each.copy() for each in page.items or () if keeps(bytes(each))]
            return page

        given = {name: value for name, value in query.items() if value}
        fetch = partial(self._request, parse, "list", "GET", kind, kind.key(namespace, ""), headers=headers)
        paged = {"limit": str(self._page_size), **given}
        pages = [await fetch(query=paged)]
        try:
            while (token := pages[-1].metadata.next_page) and "limit" not in given:
                pages.append(await fetch(query=paged | {"continue": token}))
        except Expired:
            # Starting again in pages could take just as long.
            pages = [await fetch(query=given)]
        while pages:
            yield pages.pop(0)

    async def create(self, manifest: Object, *, dry_run: bool = False) -> Object:
        """Create an object. Prefer `apply` if you will update it: an apply never removes a field that a create set."""
        kind, key = await self._locate(manifest)
        return await self._write("create", "POST", kind, key._replace(name=""), manifest, dry_run=dry_run)

    async def apply(self, manifest: Object, *, dry_run: bool = False) -> Object:
        """Server-side apply, taking over conflicting fields. A resourceVersion in the manifest is a precondition."""
        kind, key = await self._locate(manifest)
        check_name(key.name)
        query = {"force": "true"}
        return await self._write("apply", "PATCH", kind, key, manifest, "apply-patch+yaml", query, dry_run=dry_run)

    async def patch(
        self,
        kind: Kind | str,
        name: str,
        namespace: str,
        patch: Object,
        *,
        subresource: str = "",
        dry_run: bool = False,
    ) -> Object:
        """JSON merge patch: None removes a field, and `metadata.resourceVersion` is a precondition."""
        kind = await self.kind(kind)
        check_name(name)
        key = kind.key(namespace, name)
        return await self._write(
            "patch", "PATCH", kind, key, patch, "merge-patch+json", subresource=subresource, dry_run=dry_run
        )

    async def delete(
        self,
        kind: Kind | str,
        name: str,
        namespace: str = "",
        *,
        uid: str = "",
        resource_version: str = "",
        propagation: str = "Background",
    ) -> bool:
        """Delete an object, and return False if it was already gone. `uid` and `resource_version` are preconditions."""
        kind = await self.kind(kind)
        check_name(name)
        key = kind.key(namespace, name)
        preconditions = {"uid": uid or None, "resourceVersion": resource_version or None}
        options = msgspec.json.encode({"propagationPolicy": propagation, "preconditions": preconditions})
        try:
            headers = _content_type("json")
            item = await self._request(Item.parse, "delete", "DELETE", kind, key, body=options, headers=headers)
        except NotFound as error:
            if error.absent != name:
                raise
            item = None
        if self.observer:
            if item and item.metadata.deletion_timestamp:
                self.observer.written(kind, item)
            elif uid := uid or (_deleted_uid(decode(item.raw, kind)) if item else ""):
                self.observer.deleted(kind, key, uid)
        return item is not None

    async def evict(self, name: str, namespace: str, *, uid: str) -> None:
        """Delete a Pod if its disruption budgets allow. If they do not, this raises an `ApiError` with code 429."""
        pods = await self.kind("v1/Pod")
        eviction = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": name, "namespace": namespace},
            "deleteOptions": {"preconditions": {"uid": uid}},
        }
        await self._write("evict", "POST", pods, pods.key(namespace, name), eviction, subresource="eviction")

    async def _locate(self, manifest: Object) -> tuple[Kind, ObjectKey]:
        kind = await self.kind(f"{manifest['apiVersion']}/{manifest['kind']}")
        metadata = manifest["metadata"]
        return kind, kind.key(metadata.get("namespace", ""), metadata.get("name", ""))

    async def _write(
        self,
        verb: str,
        method: str,
        kind: Kind,
        key: ObjectKey,
        body: Object,
        content_type: str = "json",
        query: Mapping[str, str] | None = None,
        *,
        subresource: str = "",
        dry_run: bool = False,
    ) -> Object:
        # By default the server parses a body twice, for warnings that nobody here would read. An apply is refused for
        # an unknown field either way.
        query = {"fieldManager": self.field_manager, "fieldValidation": "Ignore", **(query or {})}
        if dry_run:
            query["dryRun"] = "All"
        notice(body | {"kind": kind.name.kind} if kind.name.kind == "Secret" else {})
        encoded, headers = encode(body), _content_type(content_type)
        item = await self._request(
            Item.parse, verb, method, kind, key, subresource, query=query, body=encoded, headers=headers
        )
        if self.observer and not dry_run and subresource in ("", "status"):
            self.observer.written(kind, item)
        return notice(decode(item.raw, kind))

    async def _request(
        self,
        parse: Callable[[bytes], _Answer],
        verb: str,
        method: str,
        kind: Kind,
        key: ObjectKey,
        subresource: str = "",
        *,
        query: Mapping[str, str] | None = None,
        body: bytes | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> _Answer:
        if kind.namespaced and not key.namespace and verb != "list":
            raise ValueError(f"cannot {verb} {kind.name.kind} {key.name}: it needs a namespace")
        action = f"{verb} {kind.name.kind} {key}" if key.name else f"{verb} {kind.plural}"
        path = kind.path(key.namespace, key.name, subresource)
        check = None if method == "GET" else self.before_write
        try:
            raw = await self.connection.request(action, method, path, query, body, headers, before_send=check)
        except NotFound as error:
            if not error.absent:
                # The kind may be gone, which only discovery can tell from a proxy's 404.
                self.discovery.forget(kind.name.group)
                await self.kind(str(kind.name))
            raise
        with expecting_json(action):
            return parse(raw)


def _deleted_uid(body: Object) -> str:
    """Some kinds answer a delete with the object, and the others with a Status."""
    return str((body.get("details" if body.get("kind") == "Status" else "metadata") or {}).get("uid", ""))


def _content_type(name: str) -> dict[str, str]:
    return {"Content-Type": f"application/{name}"}


# The server reads an apply patch as YAML, which rejects or rewrites these characters unless they are escaped.
_UNSAFE_IN_YAML = {code: f"\\u{code:04x}" for code in (*range(0x7F, 0xA0), 0x2028, 0x2029, 0xFEFF, 0xFFFE, 0xFFFF)}


def encode(body: Object) -> bytes:
    encoded = msgspec.json.encode(body)
    if encoded.isascii() and b"\x7f" not in encoded:
        return encoded
    return encoded.decode().translate(_UNSAFE_IN_YAML).encode()
