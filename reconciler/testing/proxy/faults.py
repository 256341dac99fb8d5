"""What the fault proxy can do to a request, and the rules that say to which. Use them from the proxy's event loop."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass

from reconciler.testing.proxy.requests import Request, may_be_old

Match = Callable[[Request], bool]


@dataclass(frozen=True)
class Respond:
    """Answer with an error and forward nothing. `reason` defaults to the usual one for `status`."""

    status: int
    """The HTTP status code."""
    reason: str = ""
    """The one-word reason in the reply's body."""
    message: str = ""
    """The message in the reply's body."""
    retry_after: int | None = None
    """Seconds for a `Retry-After` header, or None for no header."""


@dataclass(frozen=True)
class Delay:
    """Forward the request `seconds` late."""

    seconds: float
    """How long the request is delayed."""


class DropRequest:
    """Close the connection and forward nothing."""


class DropReply:
    """Forward the request, and close the connection once the upstream has answered."""


@dataclass(frozen=True)
class ReplaceReply:
    """Forward the request, and answer with an error whatever the upstream said, as a server does that timed out."""

    error: Respond


@dataclass(frozen=True)
class ReadAt:
    """Serve a read with `resourceVersion=0` as of this revision, as a lagging server would. No other read matches."""

    revision: int


class _Hold:
    def __init__(self) -> None:
        self.released = asyncio.Event()
        """An `asyncio.Event` that `release()` sets."""

    def release(self) -> None:
        """Let go of what is held, and hold nothing more."""
        self.released.set()


class HoldRequest(_Hold):
    """Keep the request until `release()`, then forward it, even if the client has died."""


class HoldReply(_Hold):
    """Forward the request, and keep its reply until `release()`."""


class ExpireWatch:
    """Answer a new watch with 200, then an ERROR event with code 410. Other verbs never match."""


@dataclass(frozen=True)
class DelayEvents:
    """Deliver each chunk of a watch `seconds` late, in order, until the rule is removed. Other verbs never match.

    Injected without `times`, it also takes the watches that are already open.
    """

    seconds: float
    """How long each chunk is delayed."""


Fault = (
    Respond
    | Delay
    | DropRequest
    | DropReply
    | HoldRequest
    | HoldReply
    | ExpireWatch
    | DelayEvents
    | ReplaceReply
    | ReadAt
)


class Rule:
    """A fault and the requests that it applies to. `hits` counts the requests that it has taken."""

    def __init__(self, match: Match, fault: Fault, times: int | None) -> None:
        self.fault = fault
        self.hits = 0
        self.removed = False
        self._match = match
        self._times = times
        self._first: list[Request] = []
        self._reached = asyncio.Event()

    def remove(self) -> None:
        """Take no more requests. What is already held stays held."""
        self.removed = True

    def release(self) -> None:
        """Release this rule's `HoldRequest` or `HoldReply`."""
        if not isinstance(self.fault, _Hold):
            raise TypeError(f"{type(self.fault).__name__} holds nothing; only HoldRequest and HoldReply are released")
        self.fault.release()

    async def reached(self) -> Request:
        """Wait for the first request to meet the fault. A fault on a reply is met once the upstream has answered."""
        await self._reached.wait()
        return self._first[0]

    def take(self, request: Request) -> bool:
        """For the proxy: count `request` as a hit if the rule applies to it."""
        if self.removed or (self._times is not None and self.hits >= self._times):
            return False
        if isinstance(self.fault, ExpireWatch | DelayEvents) and request.verb != "watch":
            return False
        if isinstance(self.fault, ReadAt) and not may_be_old(request):
            return False
        if not self._match(request):
            return False
        self.hits += 1
        if not isinstance(self.fault, DropReply | HoldReply | ReplaceReply):
            self.mark_reached(request)
        return True

    def mark_reached(self, request: Request) -> None:
        """For the proxy: wake those who wait in `reached`."""
        self._first = self._first or [request]
        self._reached.set()
