"""List, then watch, for ever.

    LISTING ──► WATCHING ──► the stream ends or breaks ──► CHECKING that the server has reached our position
       ▲           │  ▲                                        │  │
       │           │  └────────────────────────────────────────┘  │
       └───────────┴──── 410, the kind left, or the server was away or is behind us

Guarantees: after `listed`, the sink sees every later change in order, or else a new `listed`. No error ends the watch;
each is reported and followed by a growing, jittered delay.
Assumptions: the sink's methods do not block. etcd is restored only while the API server is away.
Caveats: changes that happen between a 410 and the next list arrive only as that list.

A watch from a revision that the server has not reached is silent, and later skips events. That is what the check and
the list after an outage are for: a restored etcd may be behind us, or may have reused our revisions already.
"""

import random
from collections.abc import Callable
from contextlib import aclosing
from dataclasses import dataclass
from typing import Protocol

import anyio
import msgspec
import structlog

from reconciler.kube.backoff import Backoff
from reconciler.kube.client import Client
from reconciler.kube.errors import (
    ApiError,
    Expired,
    Forbidden,
    KindNotServed,
    KubeError,
    NotFound,
    Unreachable,
    error_from_response,
    expecting_json,
)
from reconciler.kube.items import Item, revision_of
from reconciler.kube.kinds import Kind
from reconciler.kube.nesting import tolerant

_BACKOFF = Backoff(first=0.2, longest=15.0)
# A stream that ends sooner than this without an event counts as a failure, or a closing proxy would have us spin.
_SHORTEST_HEALTHY_STREAM = 1.0
# The server then ends even a quiet stream well before the connection takes its silence for a failure.
STREAM_SECONDS = (50, 75)
METADATA_ONLY = "application/json;as={};g=meta.k8s.io;v=v1,application/json"

log = structlog.get_logger()


class Sink(Protocol):
    def listing(self) -> None:
        """A list is about to be sent."""

    def listed(self, items: list[Item], resource_version: str) -> None:
        """These are all the objects as of `resource_version`."""

    def watching(self) -> None:
        """The server accepted a watch."""

    def changed(self, item: Item, *, deleted: bool) -> None:
        """The object was added or changed; or it was deleted or stopped matching the selector."""

    def failed(self, error: KubeError) -> None:
        """A list or a watch failed, and will be tried again."""


class _Event(msgspec.Struct):
    type: str
    object: msgspec.Raw


_decode_event = tolerant(msgspec.json.Decoder(_Event).decode)


async def list_items(
    client: Client, kind: Kind, namespace: str, selector: str, keeps: Callable[[Item], bool] | None = None
) -> tuple[list[Item], str]:
    """The matches, and the resource version that they are as of."""
    items: list[Item] = []
    sift = (lambda raw: keeps(Item.parse(raw))) if keeps else None
    async for page in client.pages(kind, namespace, {"labelSelector": selector}, keeps=sift):
        # A Raw is a view that would keep its whole page alive.
        items += (Item.parse(bytes(raw)) for raw in page.items or ())
    return items, page.metadata.resource_version


@dataclass
class Watch:
    client: Client
    kind: Kind
    sink: Sink
    namespace: str = ""
    selector: str = ""
    changes_only: bool = False
    """Skip the contents: lists come empty, and events carry only metadata."""
    keeps: Callable[[Item], bool] | None = None
    """Which objects of a list the sink wants."""
    went_backwards: Callable[[], None] = lambda: None
    """Called when the server's revision is lower than one that it gave before."""

    _position: str = ""
    _must_list: bool = True
    _failures: int = 0

    async def run(self) -> None:
        followed_to_the_end = False
        while True:
            try:
                with expecting_json(f"watch {self.kind.plural}"):
                    if not self._must_list and not followed_to_the_end:
                        self._check(await self._current_revision())
                    if self._must_list:
                        await self._list()
                    start, followed_to_the_end = self._position, False
                    await self._watch()
                    followed_to_the_end = self._position != start
            except KubeError as error:
                await self._recover(error)
            except Exception as error:
                log.exception("unexpected error in a watch", kind=str(self.kind.name))
                self._must_list = True
                await self._recover(Unreachable(f"cannot watch {self.kind.plural}: {type(error).__name__}"))

    async def _list(self) -> None:
        self.sink.listing()
        items: list[Item] = []
        if self.changes_only:
            position = await self._current_revision()
        else:
            items, position = await list_items(self.client, self.kind, self.namespace, self.selector, self.keeps)
        self._check(position)
        self._position, self._must_list = position, False
        self.sink.listed(items, position)

    async def _current_revision(self) -> str:
        headers = {"Accept": METADATA_ONLY.format("PartialObjectMetadataList")}
        try:
            async with aclosing(self.client.pages(self.kind, self.namespace, {"limit": "1"}, headers)) as pages:
                return (await anext(pages)).metadata.resource_version
        except KubeError as error:
            self._must_list |= not isinstance(error, ApiError) or not error.refused
            raise

    def _check(self, current: str) -> None:
        if 0 < revision_of(current) < revision_of(self._position):
            log.warning("revisions went backwards", kind=str(self.kind.name), had=self._position, found=current)
            self._must_list = True
            self.went_backwards()

    async def _watch(self) -> None:
        query = {
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": self._position,
            "timeoutSeconds": str(random.randint(*STREAM_SECONDS)),
            **({"labelSelector": self.selector} if self.selector else {}),
        }
        headers = {"Accept": METADATA_ONLY.format("PartialObjectMetadata")} if self.changes_only else {}
        action, started, start = f"watch {self.kind.plural}", anyio.current_time(), self._position
        lines = self.client.connection.lines(action, self.kind.path(self.namespace), query, headers)
        try:
            async with aclosing(lines):
                await anext(lines)
                self.sink.watching()
                async for line in lines:
                    self._deliver(action, _decode_event(line))
        finally:
            healthy = self._position != start or anyio.current_time() - started >= _SHORTEST_HEALTHY_STREAM
            if healthy:
                self._failures = 0
        if not healthy:
            raise Unreachable(f"cannot {action}: the stream closed at once")

    def _deliver(self, action: str, event: _Event) -> None:
        if event.type == "ERROR":
            raise error_from_response(action, bytes(event.object))
        item = Item.parse(bytes(event.object))
        self._position = item.metadata.resource_version
        if event.type != "BOOKMARK":
            self.sink.changed(item, deleted=event.type == "DELETED")

    async def _recover(self, error: KubeError) -> None:
        self._failures += 1
        delay = _BACKOFF.delay(self._failures)
        if isinstance(error, Expired | KindNotServed | NotFound):
            self._must_list = True
        elif isinstance(error, ApiError):
            delay = max(delay, error.retry_after or 0)
            self._must_list |= any(cause.get("reason") == "ResourceVersionTooLarge" for cause in error.causes)
        if not isinstance(error, Expired):
            # Single objects are then read by name, and an owner that cannot do without the watch says so itself.
            report = log.debug if self.changes_only and isinstance(error, Forbidden) else log.warning
            report("watch failed", kind=str(self.kind.name), error=str(error), retry_in=round(delay, 1))
            self.sink.failed(error)
        await anyio.sleep(delay)
