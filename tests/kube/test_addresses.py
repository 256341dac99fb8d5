"""Where a tenant's kubeconfig may lead. Only servers that a test starts are ever dialled."""

import json
from contextlib import asynccontextmanager
from ipaddress import ip_address

import pytest
from aiohttp import web
from yarl import URL

from reconciler import AddressRefused, ApiError, ConfigurationError, Unreachable
from reconciler.kube.connection import Connection, addresses
from reconciler.kube.connection.addresses import AddressRule, written_address

REFUSED = {
    "loopback": "127.0.0.1 127.9.9.9 127.1 2130706433 0x7f000001 0177.0.0.1 0x7F.1 127.0.0.1. localhost LOCALHOST. "
    "a.localhost [::1] [0:0:0:0:0:0:0:1] [::ffff:127.0.0.1] [::ffff:7f00:1] [::127.0.0.1] [2002:7f00:1::] ①②⑦.0.0.1",
    "unspecified": "0.0.0.0 0 0.1.2.3 [::] [::ffff:0.0.0.0]",
    "link-local": "169.254.169.254 169.254.170.23 2852039166 0xa9.0xfe.0xa9.0xfe [fe80::1] [fe80::1%25eth0] "
    "[::ffff:169.254.169.254] [64:ff9b::a9fe:a9fe]",
    "metadata": "[fd00:ec2::254] [fd00:ec2::23] [fd20:ce::254] 100.100.100.200 168.63.129.16 192.0.0.192",
    "multicast": "224.0.0.1 255.255.255.255 [ff02::1]",
}


def objection(url, *allowed):
    return AddressRule(allowed).objection(URL(url).scheme, written_address(URL(url).raw_host))


@pytest.mark.parametrize(("kind", "hosts"), REFUSED.items(), ids=REFUSED)
def test_local_addresses_are_refused_in_every_spelling(kind, hosts):
    assert [host for host in hosts.split() if kind not in objection(f"https://{host}:6443")] == []


@pytest.mark.parametrize(
    "host", ["10.0.0.1", "192.168.1.1", "100.64.0.1", "[fd12::1]", "[64:ff9b::a00:1]", "a.example"]
)
def test_other_addresses_need_only_tls(host):
    assert (objection(f"https://{host}"), objection(f"HTTP://{host}")) == ("", "uses plain HTTP")


def test_an_administrator_allows_exactly_the_ranges_given():
    for url in ("https://localhost", "http://127.0.0.1", "https://[::ffff:127.0.0.1]", "http://10.1.2.3"):
        assert not objection(url, "127.0.0.1", "10.1.0.0/16")
    for url in ("https://127.0.0.2", "https://[::1]", "http://10.2.0.1", "http://a.example"):
        assert objection(url, "127.0.0.1", "10.1.0.0/16")


def connect(*allowed, **cluster):
    entries = {"cluster": cluster, "context": {"cluster": "a"}}
    config = {"current-context": "a", **{f"{name}s": [{"name": "a", name: each}] for name, each in entries.items()}}
    return Connection.open(json.dumps(config).encode(), allowed_addresses=allowed)


@asynccontextmanager
async def redirecting_server():
    paths = []

    async def answer(request):
        paths.append(request.path)
        return web.Response(status=307, headers={"Location": "/elsewhere"})

    runner = web.ServerRunner(web.Server(answer))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    try:
        yield runner.addresses[0][1], paths
    finally:
        await runner.cleanup()


@pytest.mark.parametrize(
    ("cluster", "expected"),
    [
        ({"server": "https://two-faced.example"}, "server leads to 127.0.0.1"),
        ({"server": "https://a.example", "proxy-url": "https://two-faced.example"}, "proxy-url leads to 127.0.0.1"),
        ({"server": "https://a.example", "proxy-url": "a.example:3128"}, "proxy-url uses plain HTTP"),
        ({"server": "https://127.1", "proxy-url": "https://a.example"}, "server leads to 127.0.0.1"),
        ({"server": "https://a.example/admin#x"}, "must not have a #"),
    ],
)
async def test_every_address_of_a_name_and_of_a_proxy_counts(monkeypatch, cluster, expected):
    async def resolve(host):
        return [ip_address("192.0.2.1"), *([ip_address("127.0.0.1")] if host == "two-faced.example" else [])]

    monkeypatch.setattr(addresses, "_resolve", resolve)
    with pytest.raises(ConfigurationError, match=expected):
        async with connect(**cluster):
            pass


async def test_an_allowed_server_is_called_and_its_redirect_is_not_followed():
    async with redirecting_server() as (port, paths):
        with pytest.raises(AddressRefused, match="loopback"):
            async with connect(server=f"http://127.0.0.1:{port}"):
                pass
        async with connect("127.0.0.1", server=f"http://127.0.0.1:{port}") as connection:
            with pytest.raises(ApiError, match="307"):
                await connection.request("ask", "GET", "/version")
    assert paths == ["/version"]


@pytest.mark.parametrize("field", ["server", "proxy-url"])
async def test_a_name_that_changes_its_address_after_the_check_gets_no_connection(monkeypatch, field):
    async def passes(self, field, url):
        """As when the name had another address at the time."""

    monkeypatch.setattr(AddressRule, "check", passes)
    async with redirecting_server() as (port, paths):
        cluster = {"server": f"http://127.0.0.1:{port}", field: f"http://localhost:{port}"}
        async with connect(**cluster) as connection:
            with pytest.raises(Unreachable, match="loopback"):
                await connection.request("ask", "GET", "/version")
    assert paths == []
