"""The library's `ApiClient` for one set of credentials, and raw requests on its aiohttp session."""

import os
import ssl
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote, urlencode

import aiohttp
import anyio
from kubernetes_asyncio.client import ApiClient, Configuration
from yarl import URL

from reconciler.kube.connection.kubeconfig import PEM_FIELDS, Fields, SocketFactory, failing_as
from reconciler.kube.connection.oidc import VerifyingLoader
from reconciler.kube.connection.send_check import SendCheck, run_check
from reconciler.kube.errors import ConfigurationError

_CONNECT_SECONDS = 10.0
_PROVIDER_TIMEOUT = 60.0
_FAILURES = (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError)
_BAD_PAIR = "its client certificate and key are not a matching, unencrypted pair"


class Session:
    """Send and read inside `with session:`. That keeps it open, and turns aiohttp's errors into two.

    They are `ssl.SSLError` for a failed handshake, before anything is sent, and otherwise `ConnectionError`.
    """

    def __init__(self, api_client: ApiClient, identity: list[tuple[str, str]]) -> None:
        self.api_client = api_client
        self.in_flight = 0
        self._identity = identity
        hooks = aiohttp.TraceConfig()
        hooks.on_request_headers_sent.append(self._before_headers)
        hooks.on_request_chunk_sent.append(run_check)
        hooks.freeze()
        api_client.rest_client.pool_manager.trace_configs.append(hooks)

    @classmethod
    async def load(
        cls, fields: Fields, proxy: URL | None, agent: str, open_socket: SocketFactory | None = None
    ) -> Self:
        """`fields` are flattened. Tokens that an `auth-provider` renews on the way are written into them."""
        # OpenSSL would ask the terminal for the password.
        if any(b"ENCRYPTED" in fields.get(name, b"") for name in ("client-certificate", "client-key")):
            raise ConfigurationError(_BAD_PAIR)
        with ExitStack() as files:
            paths = {name: files.enter_context(_pem_file(fields[name])) for name in PEM_FIELDS if name in fields}
            configuration = await _configuration(fields | paths, proxy)
            identity = _identity_headers(configuration, fields)
            if configuration.ssl_ca_cert:
                with failing_as("its certificate authority is not a PEM certificate"):
                    ssl.create_default_context(cafile=configuration.ssl_ca_cert)
            with failing_as(_BAD_PAIR):
                api_client = ApiClient(configuration)
        # Those files are gone, and their descriptors' numbers will be used again.
        configuration.ssl_ca_cert = configuration.cert_file = configuration.key_file = None
        api_client.user_agent = agent
        connector: Any = api_client.rest_client.pool_manager.connector
        _adjust_tls(connector, proxy)
        # The library makes the connector, and has no way to pass it aiohttp's `socket_factory`.
        connector._socket_factory = open_socket
        return cls(api_client, identity)

    def __enter__(self) -> None:
        self.in_flight += 1

    def __exit__(self, _: object, error: BaseException | None, trace: object) -> None:
        self.in_flight -= 1
        if isinstance(error, aiohttp.ClientSSLError):
            raise ssl.SSLError(ssl.SSL_ERROR_SSL, str(error.__cause__ or error)) from None
        if isinstance(error, _FAILURES):
            raise ConnectionError(_cause(error)) from None

    async def send(
        self,
        method: str,
        path: str,
        query: Mapping[str, str] | None,
        headers: Mapping[str, str] | None,
        body: bytes | None = None,
        before_send: Callable[[], None] | None = None,
        **timeouts: float,
    ) -> aiohttp.ClientResponse:
        """The caller must read the answer to its end, or close it."""
        if " " in path or not path.isprintable():
            raise ValueError(f"{path!r} is not an encoded path")
        client, configuration = self.api_client, self.api_client.configuration
        with SendCheck(before_send):
            reply: aiohttp.ClientResponse = await client.rest_client.pool_manager.request(
                method,
                URL(f"{configuration.host}{path}?{_query_text(*(query or {}).items())}", encoded=True),
                data=body,
                headers={"Accept": "application/json", **client.default_headers, **(headers or {})},
                proxy=configuration.proxy,
                server_hostname=configuration.tls_server_name,
                timeout=_timeout(**timeouts),
                allow_redirects=False,
                middlewares=(_send_once,) if method in ("PUT", "DELETE") else (),
            )
        return reply

    async def _before_headers(self, _: object, trace: object, request: aiohttp.TraceRequestHeadersSentParams) -> None:
        await run_check()
        # Not among the session's default headers, which aiohttp sends to the proxy too.
        request.headers.update(self._identity)


@lru_cache(maxsize=32)
def _query_text(*pairs: tuple[str, str]) -> str:
    """Nearly every write has one of a few queries."""
    return urlencode(pairs)


@lru_cache(maxsize=8)
def _timeout(total: float | None = None, sock_read: float | None = None) -> aiohttp.ClientTimeout:
    return aiohttp.ClientTimeout(total=total, connect=_CONNECT_SECONDS, sock_read=sock_read)


@contextmanager
def _pem_file(pem: bytes) -> Iterator[str]:
    """The ssl module reads keys only from files, and those that the library writes stay on disk until a clean exit."""
    in_memory = hasattr(os, "memfd_create") and Path("/proc/self/fd").is_dir()
    with os.fdopen(os.memfd_create("pem"), "wb") if in_memory else tempfile.NamedTemporaryFile() as file:
        file.write(pem)
        file.flush()
        yield f"/proc/self/fd/{file.fileno()}" if in_memory else file.name


async def _configuration(fields: Fields, proxy: URL | None) -> Configuration:
    # A plugin has been run by now, and its answer is among the fields.
    user = {name: value for name, value in fields.items() if name != "exec"}
    document = {
        "contexts": [{"name": "only", "context": {"cluster": "only", "user": "only"}}],
        "clusters": [{"name": "only", "cluster": fields}],
        "users": [{"name": "only", "user": user}],
    }
    configuration = Configuration()
    with failing_as("its auth-provider gave no token; log in again, or use an exec plugin"):
        with anyio.fail_after(_PROVIDER_TIMEOUT):
            await VerifyingLoader(document, "only").load_and_set(configuration)
        if "auth-provider" in fields and not configuration.api_key:
            raise LookupError("the library ignores a provider that it does not know")
    # With trust_env, aiohttp would look for a proxy at every request, and knows no address ranges in NO_PROXY.
    configuration.proxy, configuration.trust_env = str(proxy) if proxy else None, False
    # `Connection` limits requests itself, because a limit here would count watches too.
    configuration.connection_pool_maxsize = 0
    # From Python 3.13, the strict checks refuse the authorities of many older clusters.
    configuration.disable_strict_ssl_verification = True
    return configuration


def _identity_headers(configuration: Configuration, fields: Fields) -> list[tuple[str, str]]:
    headers = [("Authorization", configuration.api_key.get("BearerToken", ""))]
    headers += [("Impersonate-User", fields.get("as", "")), ("Impersonate-Uid", fields.get("as-uid", ""))]
    headers += [("Impersonate-Group", group) for group in fields.get("as-groups", ())]
    for key, values in fields.get("as-user-extra", {}).items():
        headers += [(f"Impersonate-Extra-{quote(key, safe='')}", value) for value in values]
    for name, value in headers:
        if not value.isprintable():
            raise ConfigurationError(f"its {name} header would hold a line break or a control character")
    return [(name, value) for name, value in headers if value]


def _adjust_tls(connector: Any, proxy: URL | None) -> None:
    """Neither the library nor aiohttp has a setting for these, so this uses the connector's private members."""
    # As in kubectl, an intermediate authority is trusted without its root.
    connector._ssl.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    if proxy and proxy.scheme == "https":
        # aiohttp would check the proxy's certificate against the cluster's authority.
        system, usual = ssl.create_default_context(), connector._get_ssl_context
        connector._get_ssl_context = lambda sent: system if sent.url.origin() == proxy.origin() else usual(sent)


async def _send_once(request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
    """After these errors aiohttp would repeat a PUT or a DELETE, though the server may have acted on the first."""
    try:
        return await send(request)
    except aiohttp.ClientSSLError:
        raise
    except (aiohttp.ClientOSError, aiohttp.ServerDisconnectedError) as error:
        raise aiohttp.ClientConnectionError(_cause(error)) from None


def _cause(error: Exception) -> str:
    """In our own words where aiohttp's would quote a proxy's password, or the answer itself."""
    match error:
        case TimeoutError():
            return "timed out"
        case aiohttp.ClientHttpProxyError():
            return f"the proxy answered {error.status}"
        case aiohttp.ClientResponseError():
            return "the answer was not HTTP"
        case aiohttp.ClientPayloadError() | aiohttp.http.HttpProcessingError():
            return "the answer was garbled, or the server disconnected during it"
        case aiohttp.ServerDisconnectedError():
            return "the server disconnected"
    return " ".join(str(error).split())
