"""Where a kubeconfig that someone else wrote may lead.

Its author must not borrow this process's place on the network, to call what listens only on this machine or link.

Guarantees: the rule is applied to the address of every socket, after its name is resolved, so no spelling and no change
to DNS bypasses it. Redirects are never followed.
Caveats: a proxy resolves the server's name itself. That name is judged by what it resolves to here, at the start.
"""

import socket
from collections.abc import Iterable
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from typing import Any

import anyio
from yarl import URL

from reconciler.kube.errors import AddressRefused

Address = IPv4Address | IPv6Address

_REFUSED = {
    ip_network(network): kind
    for kind, networks in {
        "a loopback address": ("127.0.0.0/8", "::1"),
        "an unspecified address": ("0.0.0.0/8", "::"),
        "a link-local address": ("169.254.0.0/16", "fe80::/10"),
        "a multicast or broadcast address": ("224.0.0.0/4", "255.255.255.255", "ff00::/8"),
        # Those that are not link-local: of AWS, Google, Alibaba, Azure and Oracle.
        "a cloud's metadata address": (
            "fd00:ec2::/32",
            "fd20:ce::254",
            "100.100.100.200",
            "168.63.129.16",
            "192.0.0.192",
        ),
    }.items()
    for network in networks
}
# The last 32 bits of these are an IPv4 address: mapped, translated, compatible, and NAT64's two prefixes.
_CARRY_IPV4 = [
    ip_network(each) for each in ("::ffff:0:0/96", "::ffff:0:0:0/96", "::/96", "64:ff9b::/96", "64:ff9b:1::/48")
]


class AddressRule:
    def __init__(self, allowed: Iterable[str] = ()) -> None:
        """`allowed` has the IP addresses and ranges that an administrator has exempted."""
        self._allowed = [ip_network(each) for each in allowed]

    def objection(self, scheme: str, address: Address | None) -> str:
        """Why there must be no connection; empty if there may be one. `address` is None for a name that has none."""
        if address is not None:
            address = _unwrapped(address)
            if any(address in network for network in self._allowed):
                return ""
            if kind := next((kind for network, kind in _REFUSED.items() if address in network), ""):
                return f"leads to {address}, which is {kind}"
        return "" if scheme == "https" else "uses plain HTTP"

    async def check(self, field: str, url: URL) -> None:
        """Raise `AddressRefused` for a URL that breaks the rule, so that the cause is named before any request."""
        host = url.raw_host or ""
        found = [written] if (written := written_address(host)) is not None else await _resolve(host)
        for address in list[Address | None](found) or [None]:
            if objection := self.objection(url.scheme, address):
                raise AddressRefused(f"cannot use the kubeconfig: its {field} {objection}")

    def open_socket(self, scheme: str, address_info: tuple[Any, ...]) -> socket.socket:
        """A socket for one of `getaddrinfo`'s results, not yet connected."""
        family, kind, protocol, _, (host, *_) = address_info
        address = written_address(host)
        if objection := "has no IP address" if address is None else self.objection(scheme, address):
            raise PermissionError(0, f"it {objection}")
        return socket.socket(family, kind, protocol)


def written_address(host: str) -> Address | None:
    """The address that a host stands for with no lookup. Resolvers also take 127.1, 0x7f000001 and 0177.0.0.1."""
    host = host.lower().removesuffix(".")
    if host == "localhost" or host.endswith(".localhost"):
        return IPv4Address("127.0.0.1")
    with suppress(ValueError):
        return ip_address(host.partition("%")[0])
    with suppress(OSError, ValueError):
        return IPv4Address(socket.inet_aton(host))
    return None


def _unwrapped(address: Address) -> Address:
    # :: and ::1 lie in the compatible range, and carry no IPv4 address.
    if isinstance(address, IPv4Address) or int(address) <= 1:
        return address
    if any(address in network for network in _CARRY_IPV4):
        return IPv4Address(address.packed[-4:])
    return address.sixtofour or address


async def _resolve(host: str) -> list[Address]:
    try:
        results = await anyio.getaddrinfo(host, None, type=socket.SOCK_STREAM)
    except (OSError, ValueError):
        return []
    return [ip_address(result[4][0]) for result in results]
