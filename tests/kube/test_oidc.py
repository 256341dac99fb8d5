"""Where the refresh token of the legacy oidc auth-provider may go."""

import ssl
from contextlib import AsyncExitStack

import pytest
import trustme
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from reconciler import Client, ConfigurationError
from tests.kube.access import encoded, whoami

# The library authenticates its client in a way that aiohttp has deprecated.
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:kubernetes_asyncio")

REFRESH_TOKEN = "a-refresh-token"


class Provider:
    """An identity provider at `url`, and again without TLS at `plain`."""

    def __init__(self, access):
        self.access, self.authority, self.received = access, trustme.CA(), []
        self.url = self.plain = self.token_endpoint = ""

    async def answer(self, request):
        if request.path == "/.well-known/openid-configuration":
            return web.json_response({"token_endpoint": self.token_endpoint})
        if request.path == "/moved":
            raise web.HTTPTemporaryRedirect(f"{self.plain}/token")
        self.received.append((await request.post())["refresh_token"])
        return web.json_response({"id_token": self.access.token, "refresh_token": "the-next"})

    async def log_in(self, **config):
        usual = {"client-id": "a", "client-secret": "b", "idp-issuer-url": self.url, "refresh-token": REFRESH_TOKEN}
        user = {"auth-provider": {"name": "oidc", "config": usual | config}}
        async with Client.connect(self.access.kubeconfig(user)) as client:
            return await whoami(client)


def trusting(authority):
    return {"idp-certificate-authority-data": encoded(authority.cert_pem.bytes().decode())}


@pytest.fixture
async def provider(access):
    made, tls = Provider(access), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    made.authority.issue_cert("127.0.0.1").configure_cert(tls)
    async with AsyncExitStack() as stack:
        for field, context in (("url", tls), ("plain", None)):
            server = RawTestServer(made.answer, host="127.0.0.1")
            await server.start_server(ssl=context)
            stack.push_async_callback(server.close)
            setattr(made, field, str(server.make_url("")))
        made.token_endpoint = f"{made.url}/token"
        yield made


async def test_a_provider_is_trusted_by_the_kubeconfigs_authority_or_the_systems(provider, tmp_path, monkeypatch):
    provider.authority.cert_pem.write_to_path(path := str(tmp_path / "provider.pem"))
    assert await provider.log_in(**trusting(provider.authority)) == "admin"
    assert await provider.log_in(**{"idp-certificate-authority": path}) == "admin"
    monkeypatch.setenv("SSL_CERT_FILE", path)
    assert await provider.log_in() == "admin"
    assert provider.received == [REFRESH_TOKEN] * 3


async def test_the_refresh_token_goes_to_no_server_that_is_not_verified(provider):
    for config in ({}, trusting(trustme.CA())):
        with pytest.raises(
            ConfigurationError, match=r"certificate of its identity provider 127\.0\.0\.1 is not trusted"
        ):
            await provider.log_in(**config)
    for issuer, endpoint in (
        (provider.plain, f"{provider.url}/token"),
        (provider.url, f"{provider.plain}/token"),
        (provider.url, f"{provider.url}/moved"),
    ):
        provider.token_endpoint = endpoint
        with pytest.raises(ConfigurationError, match="does not use https"):
            await provider.log_in(**trusting(provider.authority), **{"idp-issuer-url": issuer})
    assert not provider.received
