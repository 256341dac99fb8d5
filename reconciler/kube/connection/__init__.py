"""Raw JSON to and from the API server, over kubernetes-asyncio. This package adds only what that library lacks.

A write is sent again only when the server asks for that with Retry-After, or after a 401 or a failed TLS handshake.
"""

import copy
import ssl
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterable, Mapping
from contextlib import aclosing, asynccontextmanager, nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import anyio

from reconciler.kube.connection.slots import Slots
from reconciler.kube.connection.spans import record_answer, request_span
from reconciler.kube.connection.timing import Timing
from reconciler.kube.errors import ApiError, ConfigurationError, Unauthorized, Unreachable, error_from_response
from reconciler.kube.tracing import Span, with_trace_headers

if TYPE_CHECKING:
    from aiohttp import ClientResponse
    from kubernetes_asyncio.client import ApiClient

    from reconciler.kube.connection.credentials import Credentials
    from reconciler.kube.connection.session import Session

_RETRIES = 10
_LONGEST_LINE = 64 << 20


class Connection:
    """Access to one cluster. Use `Connection.open`."""

    def __init__(self, credentials: "Credentials") -> None:
        self.server = credentials.profile.server
        self.namespace = credentials.profile.namespace
        """The context's namespace, or the Pod's, or "default"."""
        self.in_cluster = not credentials.profile.context
        self.on_response: Callable[[str, int], None] = lambda method, code: None
        self._credentials = credentials
        # Watches take no slot, so any number of them leaves room for requests.
        self._slots = Slots()
        self._is_traced = True

    @classmethod
    @asynccontextmanager
    async def open(
        cls,
        kubeconfig: str | Path | bytes | None = None,
        context: str | None = None,
        *,
        agent: str = "reconciler",
        allowed_addresses: Iterable[str] | None = None,
        timing: Timing | None = None,
    ) -> AsyncIterator[Self]:
        """Connect with `kubeconfig`, else `$KUBECONFIG`, else the Pod's service account, else `~/.kube/config`.

        Bytes are the contents of a kubeconfig that is not trusted, in which only inline credentials are accepted.
        With `allowed_addresses`, plain HTTP and local addresses other than these raise `AddressRefused`.
        """
        # These import kubernetes-asyncio, which takes 0.4 s that `--help` should not.
        from reconciler.kube.connection.credentials import Credentials
        from reconciler.kube.connection.kubeconfig import confined, load_profile

        profile = load_profile(kubeconfig, context)
        if allowed_addresses is not None:
            profile = await confined(profile, allowed_addresses)
        async with aclosing(Credentials(profile, agent, timing or Timing())) as credentials:
            await credentials.load()
            yield cls(credentials)

    def apart(self) -> Self:
        """The same access with request slots of its own, and no spans: the Lease would make a trace every 2 s."""
        other = copy.copy(self)
        other._slots, other._is_traced = Slots(), False
        return other

    def api_client(self, before_write: Callable[[], None]) -> "ApiClient":
        from reconciler.kube.connection.api_client import SharedApiClient

        return SharedApiClient(self._credentials, before_write)

    async def request(
        self,
        action: str,
        method: str,
        path: str,
        query: Mapping[str, str] | None = None,
        body: bytes | None = None,
        headers: Mapping[str, str] | None = None,
        *,
        before_send: Callable[[], None] | None = None,
    ) -> bytes:
        """Send one request and return its body. `action` completes "cannot ..." in errors.

        `before_send` is called before each try, after every wait, and stops the request by raising.
        """
        seconds, retries, doubt = self._credentials.timing.request, 0, ""
        while True:
            try:
                with request_span(method, self.server, path) if self._is_traced else nullcontext() as span:
                    sent = with_trace_headers(headers)
                    async with self._slots.one(for_write=method != "GET"):
                        return await self._read(
                            action, method, path, query, sent, body, before_send, span=span, total=seconds
                        )
            except ApiError as error:
                # A 429 to an eviction is a disruption budget's answer, for which the caller has its own wait.
                delay = error.retry_after if error.busy and not path.endswith("/eviction") else None
                time_left = anyio.current_effective_deadline() - anyio.current_time()
                if delay is None or delay >= time_left or retries == _RETRIES:
                    if not doubt or (doubt == error.message and not error.refused):
                        raise
                    raise Unreachable(f"{error}; an earlier try may have taken effect: {doubt}") from None
                doubt = doubt or ("" if method == "GET" or error.refused else error.message)
            retries += 1
            await anyio.sleep(delay)

    async def lines(
        self, action: str, path: str, query: Mapping[str, str], headers: Mapping[str, str]
    ) -> AsyncGenerator[bytes]:
        """Yield an empty line once the stream is open, and then its lines as they come."""
        silence = self._credentials.timing.stream_silence
        try:
            session, reply = await self._send(action, "GET", path, query, headers, sock_read=silence)
            with session:
                async with reply:
                    yield b""
                    while line := await reply.content.readline(max_line_length=_LONGEST_LINE):
                        yield line
        except (ConfigurationError, OSError) as error:
            raise self._failure(action, error) from None

    async def _read(self, action: str, *request: Any, **options: Any) -> bytes:
        try:
            session, reply = await self._send(action, *request, **options)
            with session:
                return await reply.read()
        except (ConfigurationError, OSError) as error:
            raise self._failure(action, error) from None

    async def _send(
        self, action: str, method: str, *rest: Any, span: Span | None = None, **timeouts: Any
    ) -> tuple["Session", "ClientResponse"]:
        """As `Session.send`, with one more try for a new authority and one for new credentials. Raises `ApiError`."""
        credentials, may_reread, may_renew = self._credentials, True, True
        await credentials.freshen()
        while True:
            session = credentials.session
            try:
                with session:
                    reply = await session.send(method, *rest, **timeouts)
                    self.on_response(method, reply.status)
                    if span and (reply.status != 401 or not may_renew):
                        record_answer(span, reply.status)
                    if reply.status < 300:
                        return session, reply
                    answer = await reply.read()
            except ssl.SSLError:
                with suppress(ConfigurationError):
                    await credentials.reread()
                if credentials.session is session or not may_reread:
                    raise
                may_reread = False
                continue
            if reply.status != 401 or not may_renew:
                raise error_from_response(action, answer, reply.status, reply.headers.get("Retry-After", ""))
            may_renew = False
            await credentials.replace(session)

    def _failure(self, action: str, error: ConfigurationError | OSError) -> Unauthorized | Unreachable:
        if isinstance(error, ConfigurationError):
            return Unauthorized(action, 401, {"reason": "Unauthorized", "message": str(error)})
        through = f" through the proxy {proxy.origin()}" if (proxy := self._credentials.profile.proxy) else ""
        return Unreachable(f"cannot {action}: no answer from {self.server}{through}: {error}")
