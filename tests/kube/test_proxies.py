import ssl

import pytest
import trustme
from yarl import URL

from reconciler import Client
from reconciler.kube.connection.proxies import choose_proxy
from reconciler.kube.errors import ConfigurationError, Unreachable
from tests.kube.access import Tunnel, watching, whoami
from tests.world import free_port

PROXY = "http://proxy.test:3128"


@pytest.mark.parametrize(
    ("server", "no_proxy", "direct"),
    [
        ("10.96.0.1", "", False),
        ("10.96.0.1", "*", True),
        ("10.96.0.1", "a.test, 10.96.0.0/12", True),
        ("10.112.0.1", "10.96.0.0/12,fd00::/8,0.1,,bad/range", False),
        ("10.96.0.1", "10.96.0.1", True),
        ("10.96.0.1", "10.96.0.1:443", True),
        ("10.96.0.1:6443", "10.96.0.1:443", False),
        ("[fd00::1]", "fd00::/8", True),
        ("[fd00::1]", "[fd00::1]:443", True),
        ("[fd00::1]", "fd00::2", False),
        ("api.a.test", "A.test", True),
        ("api.a.test", ".a.test", True),
        ("api.a.test", "*.a.test:443", True),
        ("a.test", "a.test", True),
        ("a.test", ".a.test", False),
        ("aa.test", "a.test", False),
        ("127.a.test", "", False),
        ("127.0.0.2", "", True),
        ("localhost", "", True),
        ("[::1]", "", True),
    ],
)
def test_no_proxy(server, no_proxy, direct):
    chosen = choose_proxy(f"https://{server}", "", {"https_proxy": PROXY, "NO_PROXY": no_proxy})
    assert chosen == (None if direct else URL(PROXY))


def test_proxy_url_goes_before_the_environment():
    assert choose_proxy("https://a.test", PROXY, {"HTTPS_PROXY": "other.test", "NO_PROXY": "*"}) == URL(PROXY)


@pytest.mark.parametrize("text", ["socks5://me:secret@proxy.test", "http://me:secret@proxy.test:port"])
def test_a_proxy_that_cannot_be_used_is_refused_without_its_password(text):
    with pytest.raises(ConfigurationError, match="HTTPS_PROXY must be") as failure:
        choose_proxy("https://a.test", "", {"HTTPS_PROXY": text})
    assert "secret" not in str(failure.value)


async def test_requests_and_watches_go_through_https_proxy(access, admin, cluster, namespace, monkeypatch):
    # A name that is not exempt as loopback, and that only the proxy is asked for.
    config = access.kubeconfig(cluster={"server": "https://api.localhost:9", "tls-server-name": "localhost"})
    async with Tunnel(cluster.url, login="me:p@ss") as tunnel:
        monkeypatch.setenv("HTTPS_PROXY", f"http://me:p%40ss@{tunnel.address}")
        monkeypatch.setenv("NO_PROXY", "10.0.0.0/8")
        async with Client.connect(config) as client, watching(client, admin, namespace) as delivers:
            assert await whoami(client) == "admin"
            await delivers("second")
    assert {head.partition(" HTTP")[0] for head in tunnel.asked} == {"CONNECT api.localhost:9"}
    assert not any(access.token in head for head in tunnel.asked)


async def test_an_https_proxy_is_checked_against_the_systems_authorities(access, cluster, tmp_path, monkeypatch):
    public, serving = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    public.issue_cert("127.0.0.1").configure_cert(serving)
    public.cert_pem.write_to_path(tmp_path / "system.pem")
    async with Tunnel(cluster.url, tls=serving) as tunnel:
        user = {"token": access.token, "as": "ada"}
        config = access.kubeconfig(user, {"proxy-url": f"https://{tunnel.address}", "tls-server-name": "localhost"})
        async with Client.connect(config) as client:
            with pytest.raises(Unreachable, match="certificate verify failed"):
                await whoami(client)
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "system.pem"))
        async with Client.connect(config) as client:
            assert await whoami(client) == "ada"
    assert not any("Impersonate" in head or access.token in head for head in tunnel.asked)


async def test_a_proxy_that_refuses_or_is_down_is_named_without_its_password(access, cluster):
    async with Tunnel(cluster.url, login="me:right") as tunnel:
        for address, cause in ((tunnel.address, "the proxy answered 407"), (f"127.0.0.1:{free_port()}", "Cannot")):
            config = access.kubeconfig(cluster={"proxy-url": f"http://me:secret@{address}"})
            async with Client.connect(config) as client:
                with pytest.raises(Unreachable, match=f"through the proxy http://{address}: {cause}") as failure:
                    await whoami(client)
            assert "secret" not in f"{failure.value} {failure.value.__cause__}"
