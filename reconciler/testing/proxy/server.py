"""An HTTP proxy on loopback that records requests and injects faults.

It runs on the caller's event loop, so a blocking call there stalls it. Each exchange is a task that the proxy owns
rather than part of the client's connection: a request that has arrived carries on when its sender dies, as it
would on a network. Only a watch ends with its client. The tasks are kept in a set, not a task group, because
pytest enters and leaves an async fixture in different tasks.
"""

import asyncio
import http.client
import json
import ssl
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import aiohttp
import anyio
from aiohttp import web
from yarl import URL

from reconciler.kube.connection.kubeconfig import flatten, load_profile
from reconciler.kube.errors import ConfigurationError
from reconciler.testing.credentials import Credentials
from reconciler.testing.errors import LocalClusterError
from reconciler.testing.proxy import earlier
from reconciler.testing.proxy.faults import (
    Delay,
    DelayEvents,
    DropReply,
    DropRequest,
    ExpireWatch,
    Fault,
    HoldReply,
    HoldRequest,
    Match,
    ReadAt,
    ReplaceReply,
    Respond,
    Rule,
)
from reconciler.testing.proxy.requests import RawRequest, Reply, Request, describe_kubernetes

_PER_CONNECTION_HEADERS = {"connection", "content-length", "expect", "host", "keep-alive", "transfer-encoding"}
# Kubernetes names a failure after its HTTP status, with four exceptions.
_REASONS = {code: phrase.replace(" ", "") for code, phrase in http.client.responses.items()}
_REASONS |= {410: "Expired", 422: "Invalid", 500: "InternalError", 504: "Timeout"}


def _status(fault: Respond) -> dict[str, Any]:
    return {
        "apiVersion": "v1",
        "kind": "Status",
        "metadata": {},
        "status": "Failure",
        "code": fault.status,
        "reason": fault.reason or _REASONS.get(fault.status, ""),
        "message": fault.message or "injected by the fault proxy",
        "details": {} if fault.retry_after is None else {"retryAfterSeconds": fault.retry_after},
    }


def _status_body(fault: Respond) -> tuple[str, bytes]:
    return "application/json", json.dumps(_status(fault)).encode()


@dataclass
class _Exchange:
    incoming: web.BaseRequest
    body: bytes
    request: Request
    rule: Rule | None

    @property
    def fault(self) -> Fault | None:
        return self.rule.fault if self.rule else None

    def hang_up(self) -> web.Response:
        """Close the client's connection. The response is only for aiohttp, which wants one from every handler."""
        if self.incoming.transport is not None:
            self.incoming.transport.abort()
        return web.Response(status=502)


class FaultProxy:
    """Forwards to `upstream` from a free port, for an `async with` block.

    `describe` gives a request its meaning, and `error_body` gives the content type and body for a `Respond`.
    It serves plain HTTP unless given `server_tls`. When the upstream cannot be reached, the client's connection is
    closed. Upgraded connections, such as `kubectl exec`, are not supported.

    `observe` is awaited with each reply before the client has it. Such an upstream is asked for uncompressed replies,
    is given the proxy's `Host` so that its links lead back here, and need not serve two connections at once.
    """

    url: str
    """The URL at which the proxy listens."""
    kubeconfig: Path
    """Set by `for_kubeconfig`: the same user and namespace, by way of the proxy."""

    def __init__(
        self,
        upstream: str,
        describe: Callable[[RawRequest], Request],
        *,
        error_body: Callable[[Respond], tuple[str, bytes]] = _status_body,
        upstream_tls: ssl.SSLContext | None = None,
        server_tls: ssl.SSLContext | None = None,
        observe: Callable[[Request, Reply], Awaitable[None]] | None = None,
    ) -> None:
        self.requests: list[Request] = []
        """Every request so far, in order of arrival."""
        self._upstream = upstream.rstrip("/")
        self._describe = describe
        self._error_body = error_body
        self._upstream_tls = upstream_tls
        self._server_tls = server_tls
        self._observe = observe
        self._rules: list[Rule] = []
        self._exchanges: dict[asyncio.Task[web.StreamResponse], _Exchange] = {}
        self._stalls: list[Match] = []
        self._stall_ended = asyncio.Event()

    @classmethod
    @asynccontextmanager
    async def for_kubeconfig(cls, path: Path) -> AsyncIterator[Self]:
        """Stand in front of the current context of the kubeconfig at `path`, whose user must have a token."""
        server, upstream_tls, user, namespace = _read_kubeconfig(path)
        with tempfile.TemporaryDirectory(prefix="fault-proxy-") as folder:
            # Clients send their token only over TLS.
            credentials = Credentials(Path(folder) / "credentials")
            server_tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            server_tls.load_cert_chain(credentials.certificate)
            async with cls(server, describe_kubernetes, upstream_tls=upstream_tls, server_tls=server_tls) as proxy:
                proxy.kubeconfig = Path(folder) / "kubeconfig"
                credentials.write_kubeconfig(proxy.kubeconfig, proxy.url, user, namespace)
                yield proxy

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as stack:
            self._session = await stack.enter_async_context(
                aiohttp.ClientSession(
                    connector=aiohttp.TCPConnector(
                        limit=0, ssl=self._upstream_tls or True, force_close=bool(self._observe)
                    ),
                    timeout=aiohttp.ClientTimeout(),
                    cookie_jar=aiohttp.DummyCookieJar(),
                    auto_decompress=False,
                    skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
                )
            )
            server = web.Server(self._handle, handler_cancellation=True, auto_decompress=False, access_log=None)
            runner = web.ServerRunner(server, shutdown_timeout=5)
            await runner.setup()
            stack.push_async_callback(self._shut_down, runner)
            await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=self._server_tls).start()
            self.url = f"{'https' if self._server_tls else 'http'}://127.0.0.1:{runner.addresses[0][1]}"
            self._cleanup = stack.pop_all()
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        with anyio.CancelScope(shield=True):
            await self._cleanup.aclose()

    @property
    def writes(self) -> list[Request]:
        """The attempts to change something, in order of arrival, whatever came of them."""
        return [request for request in self.requests if request.is_write]

    def inject(self, match: Match, fault: Fault, times: int | None = None) -> Rule:
        """Apply `fault` to the next `times` matching requests, or to all. Of several rules, the oldest applies."""
        rule = Rule(match, fault, times)
        self._rules.append(rule)
        if isinstance(fault, DelayEvents) and times is None:
            for exchange in self._exchanges.values():
                if rule.take(exchange.request):
                    exchange.rule = rule
        return rule

    def cut_watches(self, match: Match | None = None) -> int:
        """Close the connections of open watches, losing whatever was held back from them. Return how many."""
        watches = [
            (task, exchange)
            for task, exchange in self._exchanges.items()
            if exchange.request.verb == "watch" and (match is None or match(exchange.request))
        ]
        for task, exchange in watches:
            exchange.hang_up()
            task.cancel()
        return len(watches)

    @contextmanager
    def stalled_watches(self, match: Match | None = None) -> Iterator[None]:
        """Hold back the events of matching watches, open and new, until the block ends. They stay connected."""
        stall = match or (lambda request: True)
        self._stalls.append(stall)
        try:
            yield
        finally:
            self._stalls.remove(stall)
            self._stall_ended.set()
            self._stall_ended = asyncio.Event()

    async def _shut_down(self, runner: web.ServerRunner) -> None:
        for site in runner.sites:
            await site.stop()
        # A graceful TLS close would wait for idle clients, and leave sockets open past the end of the loop.
        for connection in runner.server.connections if runner.server else ():
            if connection.transport is not None:
                connection.transport.abort()
        # Before the cleanup, which would otherwise wait for their handlers.
        while self._exchanges:
            for task in self._exchanges:
                task.cancel()
            await asyncio.wait([*self._exchanges])
        await runner.cleanup()

    async def _handle(self, incoming: web.BaseRequest) -> web.StreamResponse:
        body = await incoming.content.read()
        raw = RawRequest(incoming.method, incoming.path, dict(incoming.query), incoming.content_type, body)
        request = self._describe(raw)
        self.requests.append(request)
        exchange = _Exchange(incoming, body, request, next((rule for rule in self._rules if rule.take(request)), None))
        task = asyncio.create_task(self._answer(exchange))
        self._exchanges[task] = exchange
        task.add_done_callback(self._exchanges.pop)
        return await (task if request.verb == "watch" else asyncio.shield(task))

    async def _answer(self, exchange: _Exchange) -> web.StreamResponse:
        match exchange.fault:
            case Respond() as fault:
                exchange.request.status = fault.status
                return self._error(fault)
            case ExpireWatch():
                exchange.request.status = 200
                event = {"type": "ERROR", "object": _status(Respond(410, message="too old resource version"))}
                return web.Response(text=json.dumps(event) + "\n", content_type="application/json")
            case DropRequest():
                return exchange.hang_up()
            case Delay(seconds=seconds):
                await anyio.sleep(seconds)
            case HoldRequest() as hold:
                await hold.released.wait()
        try:
            return await self._forward(exchange)
        except (aiohttp.ClientError, ConnectionError):
            return exchange.hang_up()

    def _error(self, fault: Respond) -> web.Response:
        content_type, body = self._error_body(fault)
        headers = {} if fault.retry_after is None else {"Retry-After": str(fault.retry_after)}
        return web.Response(status=fault.status, body=body, content_type=content_type, headers=headers)

    async def _forward(self, exchange: _Exchange) -> web.StreamResponse:
        incoming, request, first = exchange.incoming, exchange.request, b""
        request.forwarded = True
        url, headers = URL(self._upstream + incoming.rel_url.raw_path_qs, encoded=True), _end_to_end(incoming.headers)
        if self._observe:
            headers = [*(each for each in headers if each[0].lower() != "accept-encoding"), ("Host", incoming.host)]
        if isinstance(fault := exchange.fault, ReadAt):
            then = earlier.exact_list(request, url, fault.revision)
            async with self._session.get(then, headers=earlier.as_json(headers, listed=True)) as reply:
                listed = await reply.read() if reply.status == 200 else None
            # If the server cannot say, as when the user may get but not list, the read is served fresh.
            if listed and request.verb != "watch":
                return self._answer_from(listed, request)
            if listed:
                url, first = url.update_query(resourceVersion=fault.revision), earlier.initial_events(listed)
                headers = earlier.as_json(headers, listed=False)
        async with self._session.request(
            incoming.method, url, headers=headers, data=exchange.body or None, allow_redirects=False
        ) as reply:
            body = None if request.verb == "watch" else await reply.read()
            if self._observe and body is not None:
                await self._observe(request, Reply(reply.status, reply.headers.get("Location", ""), body))
            request.status = reply.status
            if exchange.rule:
                exchange.rule.mark_reached(request)
            match exchange.fault:
                case DropReply():
                    return exchange.hang_up()
                case ReplaceReply(error=error):
                    return self._error(error)
                case HoldReply() as hold:
                    await hold.released.wait()
            if body is not None:
                return web.Response(status=reply.status, headers=_end_to_end(reply.headers), body=body)
            return await self._stream(exchange, reply, first)

    def _answer_from(self, listed: bytes, request: Request) -> web.Response:
        request.status = 200
        if request.verb == "list":
            return web.Response(body=listed, content_type="application/json")
        for obj in earlier.objects(listed):
            return web.json_response(obj)
        request.status, absent = 404, Respond(404, message=f'{request.resource} "{request.name}" not found')
        details = {"name": request.name, "group": request.group, "kind": request.resource}
        return web.json_response(_status(absent) | {"details": details}, status=404)

    async def _stream(self, exchange: _Exchange, reply: aiohttp.ClientResponse, first: bytes) -> web.StreamResponse:
        response = web.StreamResponse(status=reply.status, headers=_end_to_end(reply.headers))
        await response.prepare(exchange.incoming)
        if first:
            await response.write(first)
        # Reading runs ahead of writing, so that a delay counts from each chunk's arrival and does not add up.
        # The last item is b"" for a clean end, and None for a broken one.
        chunks: asyncio.Queue[tuple[float, bytes | None]] = asyncio.Queue()

        async def read() -> None:
            try:
                async for chunk in reply.content.iter_any():
                    delayed = exchange.rule is not None and not exchange.rule.removed
                    delay = exchange.fault.seconds if delayed and isinstance(exchange.fault, DelayEvents) else 0
                    chunks.put_nowait((anyio.current_time() + delay, chunk))
            except aiohttp.ClientError:
                chunks.put_nowait((0, None))
            else:
                chunks.put_nowait((0, b""))

        async with anyio.create_task_group() as tasks:
            tasks.start_soon(read)
            with suppress(ConnectionError):
                while True:
                    due, chunk = await chunks.get()
                    await anyio.sleep_until(due)
                    while any(stall(exchange.request) for stall in self._stalls):
                        await self._stall_ended.wait()
                    if chunk is None:
                        exchange.hang_up()
                    if not chunk:
                        break
                    await response.write(chunk)
            tasks.cancel_scope.cancel()
        return response


def _end_to_end(headers: Mapping[str, str]) -> list[tuple[str, str]]:
    return [(name, value) for name, value in headers.items() if name.lower() not in _PER_CONNECTION_HEADERS]


def _read_kubeconfig(path: Path) -> tuple[str, ssl.SSLContext, dict[str, str], str]:
    """The current context's server, the trust for it, the user's token, and the namespace."""
    try:
        profile = load_profile(path, None)
        authority = flatten(profile.fields).get("certificate-authority", b"").decode()
    except ConfigurationError as error:
        raise LocalClusterError(f"{path} is not a kubeconfig with a complete current context: {error}") from None
    token: dict[str, str] = {name: profile.fields[name] for name in ("token", "tokenFile") if name in profile.fields}
    if not token:
        raise LocalClusterError(f"{path}: the user has no token or tokenFile, and the proxy can pass on nothing else")
    return profile.server, ssl.create_default_context(cadata=authority or None), token, profile.namespace
