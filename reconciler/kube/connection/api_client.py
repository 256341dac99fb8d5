"""The library's own client, for authors: always on the connection's current session, and checked before each write."""

import re
from collections.abc import Callable
from typing import Any

import msgspec
from kubernetes_asyncio.client import ApiClient
from kubernetes_asyncio.client.exceptions import ApiException
from kubernetes_asyncio.stream import WsApiClient

from reconciler.kube.connection.credentials import Credentials
from reconciler.kube.connection.send_check import SendCheck
from reconciler.kube.connection.spans import record_answer, request_span
from reconciler.kube.redaction import notice
from reconciler.kube.tracing import with_trace_headers

_UPGRADED = re.compile(r"/api/v1/namespaces/[^/]+/pods/[^/]+/(exec|attach|portforward)$")
_SECRETS = re.compile(r"/api/v1(/namespaces/[^/]+)?/secrets(/[^/]+)?$")


class SharedApiClient(WsApiClient):
    """It owns no session, so it needs no closing and outlasts a rotation of credentials."""

    def __init__(self, credentials: Credentials, before_write: Callable[[], None]) -> None:
        self._credentials, self._before_write = credentials, before_write
        self.default_headers = dict(credentials.session.api_client.default_headers)
        self.heartbeat = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._credentials.session.api_client, name)

    async def close(self) -> None:
        """`async with context.api:` must not close the operator's connection."""

    async def request(self, method: str, url: str, *arguments: Any, **options: Any) -> Any:
        await self._credentials.freshen()
        session = self._credentials.session
        try:
            return await self._send(method, url, *arguments, **options)
        except ApiException as error:
            if error.status != 401:
                raise
        await self._credentials.replace(session)
        return await self._send(method, url, *arguments, **options)

    async def _send(self, method: str, url: str, *arguments: Any, **options: Any) -> Any:
        session, upgrades = self._credentials.session, _UPGRADED.search(url)
        # A socket that is handed to the author connects only when they enter it, which is after this call.
        if upgrades:
            self._before_write()
        session.in_flight += 1
        try:
            send: Any = WsApiClient.request if upgrades else ApiClient.request
            with request_span(method, url, url.removeprefix(self.configuration.host or "")) as span:
                if "headers" in options:
                    options["headers"] = with_trace_headers(options["headers"])
                try:
                    with SendCheck(self._before_write if method != "GET" or upgrades else None):
                        response = await send(self, method, url, *arguments, **options)
                except ApiException as error:
                    record_answer(span, error.status or 0)
                    raise
                record_answer(span, 101 if upgrades else response.status)
            if _SECRETS.search(url) and (answer := getattr(response, "data", None)):
                found = msgspec.json.decode(answer)
                for each in found.get("items") or [found]:
                    notice(each | {"kind": "Secret"})
            return response
        finally:
            session.in_flight -= 1
