"""Which HTTP proxy leads to the API server, by kubectl's rules."""

from collections.abc import Mapping
from contextlib import suppress
from ipaddress import ip_address, ip_network

from yarl import URL

from reconciler.kube.errors import ConfigurationError


def choose_proxy(server: str, proxy_url: str, environment: Mapping[str, str]) -> URL | None:
    """The cluster's `proxy-url`, else the environment's proxy unless the server is exempt from it."""
    if proxy_url:
        return _parse(proxy_url, "proxy-url")

    def variable(name: str) -> str:
        return environment.get(name) or environment.get(name.lower(), "")

    url = URL(server)
    name = f"{url.scheme.upper()}_PROXY"
    exempt = ("127.0.0.0/8", "::1", *variable("NO_PROXY").lower().replace(",", " ").split())
    if not variable(name) or url.host == "localhost" or any(_covers(entry, url) for entry in exempt):
        return None
    return _parse(variable(name), name)


def _covers(entry: str, server: URL) -> bool:
    host = server.raw_host or ""
    if entry == "*":
        return True
    with suppress(ValueError):
        return ip_address(host) in ip_network(entry, strict=False)
    name, colon, port = entry.rpartition(":")
    if colon and port.isdecimal():
        if port != str(server.port):
            return False
        entry = name
    with suppress(ValueError):
        address = ip_address(host)
        return entry.strip("[]") == str(address)
    if entry.startswith((".", "*.")):
        return host.endswith(entry.removeprefix("*"))
    return host == entry or host.endswith(f".{entry}")


def _parse(text: str, setting: str) -> URL:
    try:
        url = URL(text if "://" in text else f"http://{text}")
    except ValueError:
        url = URL()
    if url.scheme not in ("http", "https") or not url.host:
        # The text may hold a password.
        raise ConfigurationError(f"{setting} must be an http:// or https:// URL, such as http://proxy.example.com:3128")
    return url
