"""Renewing the ID token of the legacy `oidc` auth-provider. The library's own renewal checks no certificate."""

import base64
import ssl
from typing import Any

import aiohttp
from kubernetes_asyncio.config.kube_config import ConfigNode, KubeConfigLoader
from kubernetes_asyncio.config.openid import OpenIDRequestor

from reconciler.kube.connection.kubeconfig import Fields, failing_as
from reconciler.kube.errors import ConfigurationError


class VerifyingLoader(KubeConfigLoader):
    async def _refresh_oidc(self, provider: ConfigNode) -> None:
        config = provider["config"].value
        requestor = _Requestor(
            config["client-id"], config.get("client-secret", ""), config["idp-issuer-url"], _trust(config)
        )
        try:
            answer = await requestor.refresh_token(config["refresh-token"])
        except aiohttp.ClientConnectorCertificateError as error:
            raise ConfigurationError(
                f"the certificate of its identity provider {error.host} is not trusted; set idp-certificate-authority"
            ) from None
        config["id-token"] = answer["id_token"]
        config["refresh-token"] = answer.get("refresh_token") or config["refresh-token"]


def _trust(config: Fields) -> ssl.SSLContext:
    """As in kubectl: the kubeconfig's authority for the provider, or else the system's."""
    with failing_as("its idp-certificate-authority is not a readable PEM certificate"):
        context = ssl.create_default_context(
            cafile=config.get("idp-certificate-authority") or None,
            cadata=base64.b64decode(config.get("idp-certificate-authority-data") or "").decode() or None,
        )
    context.verify_flags = ssl.VERIFY_X509_PARTIAL_CHAIN
    return context


class _Requestor(OpenIDRequestor):
    def _get_connector(self) -> aiohttp.TCPConnector:
        assert self._ssl_ca_cert
        return aiohttp.TCPConnector(ssl=self._ssl_ca_cert)

    async def _get(self, client: aiohttp.ClientSession, *args: Any, **kwargs: Any) -> Any:
        return await super()._get(client, *args, **kwargs, middlewares=(_https_only,))

    async def _post(self, client: aiohttp.ClientSession, *args: Any, **kwargs: Any) -> Any:
        return await super()._post(client, *args, **kwargs, middlewares=(_https_only,))


async def _https_only(request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
    """aiohttp calls this for each redirect too."""
    if request.url.scheme != "https":
        raise ConfigurationError(f"its identity provider {request.url.origin()} does not use https")
    return await send(request)
