"""Raw JSON to and from the API server, over kubernetes-asyncio. This package adds only what that library lacks.

A write is sent again only after a 401 or a failed TLS handshake, when the server cannot have acted on it.
"""

import asyncio
import ssl
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterable, Mapping
from contextlib import aclosing, asynccontextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from reconciler.kube.errors import ConfigurationError, Unauthorized, Unreachable, error_from_response

if TYPE_CHECKING:
    from aiohttp import ClientResponse
    from kubernetes_asyncio.client import ApiClient

    from reconciler.kube.connection.credentials import Credentials

_MOST_REQUESTS = 100
_REQUEST_SECONDS = 30.0
# A live watch gets a bookmark or ends sooner than this, so a longer silence means that its connection is dead.
_STREAM_SILENCE = 90.0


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
        self._slots = asyncio.Semaphore(_MOST_REQUESTS)

    @classmethod
    @asynccontextmanager
    async def open(
        cls,
        kubeconfig: str | Path | bytes | None = None,
        context: str | None = None,
        *,
        agent: str = "reconciler",
        allowed_addresses: Iterable[str] | None = None,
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
        async with aclosing(Credentials(profile, agent)) as credentials:
            await credentials.load()
            yield cls(credentials)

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
        exchange = self._send(action, method, path, query, headers, body, before_send, total=_REQUEST_SECONDS)
        async with self._slots, exchange as reply:
            return await reply.read()

    async def lines(
        self, action: str, path: str, query: Mapping[str, str], headers: Mapping[str, str]
    ) -> AsyncGenerator[list[bytes]]:
        """Yield an empty batch once the stream is open, and then its lines, of any length, as they come."""
        async with self._send(action, "GET", path, query, headers, sock_read=_STREAM_SILENCE) as reply:
            yield []
            # aiohttp's own readline refuses a line as long as a large ConfigMap's.
            partial: list[bytes] = []
            while data := await reply.content.readany():
                *whole, rest = data.split(b"\n")
                if whole:
                    whole[0], partial = b"".join((*partial, whole[0])), []
                    yield whole
                partial.append(rest)

    @asynccontextmanager
    async def _send(self, action: str, method: str, *rest: Any, **timeouts: Any) -> AsyncIterator["ClientResponse"]:
        """As `Session.send`, with one more try for a new authority and one for new credentials. Raises `KubeError`."""
        credentials, may_reread, may_renew = self._credentials, True, True
        try:
            await credentials.freshen()
            while True:
                session = credentials.session
                try:
                    async with session.send(method, *rest, **timeouts) as reply:
                        self.on_response(method, reply.status)
                        if reply.status < 300:
                            yield reply
                            return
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
        except ConfigurationError as error:
            raise Unauthorized(action, 401, {"reason": "Unauthorized", "message": str(error)}) from None
        except OSError as error:
            through = f" through the proxy {proxy.origin()}" if (proxy := credentials.profile.proxy) else ""
            raise Unreachable(f"cannot {action}: no answer from {self.server}{through}: {error}") from None
