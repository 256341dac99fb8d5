"""Ways in to the test cluster: kubeconfigs, users with real credentials, a CONNECT proxy, and a watch to observe."""

import asyncio
import base64
import json
from contextlib import asynccontextmanager, suppress

import anyio
import trustme
import yaml
from yarl import URL

from reconciler import Client
from reconciler.kube.cache.informer import Informer
from reconciler.kube.cache.watch import Watch
from reconciler.kube.connection import Connection
from reconciler.kube.connection.timing import Timing
from reconciler.testing.credentials import Credentials
from tests.fixtures.widgets import CONFIG_MAP, config_map
from tests.world import eventually


class Access:
    """Writes kubeconfigs for `cluster` in `folder`."""

    def __init__(self, cluster, folder):
        self.url, self.folder = cluster.url, folder
        self._secrets = Credentials(cluster.directory / "credentials")
        self.authority = self._secrets.authority.read_text()
        self.token = self._secrets.admin_token
        (folder / "ca.crt").write_text(self.authority)

    def kubeconfig(self, user=None, cluster=None, **context):
        entry = {"server": self.url, "certificate-authority": "ca.crt", **(cluster or {})}
        document = {
            "current-context": "c",
            "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u", **context}}],
            "clusters": [{"name": "c", "cluster": entry}],
            "users": [{"name": "u", "user": user or {"token": self.token}}],
        }
        (self.folder / "config").write_text(yaml.safe_dump(document))
        return self.folder / "config"

    def certificate(self, name, **validity):
        """An administrator's certificate and key."""
        authority = trustme.CA.from_pem(self.authority.encode(), self._secrets.authority_key.read_bytes())
        leaf = authority.issue_cert(name, common_name=name, organization_name="system:masters", **validity)
        return leaf.cert_chain_pems[0].bytes().decode(), leaf.private_key_pem.bytes().decode()


def encoded(text):
    return base64.b64encode(text.encode()).decode()


async def user_info(client, **options):
    review = json.dumps({"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}).encode()
    path, headers = "/apis/authentication.k8s.io/v1/selfsubjectreviews", {"Content-Type": "application/json"}
    answer = await client.connection.request("ask who we are", "POST", path, None, review, headers, **options)
    return json.loads(answer)["status"]["userInfo"]


async def whoami(client, **options):
    return (await user_info(client, **options))["username"]


@asynccontextmanager
async def connect(kubeconfig=None, **timing):
    async with Connection.open(kubeconfig, timing=Timing(**timing)) as connection:
        yield Client(connection, "reconciler")


@asynccontextmanager
async def watching(client, admin, namespace):
    """Gives a function that makes a ConfigMap and waits for `client`'s watch to deliver it."""
    kind = await client.kind(CONFIG_MAP)
    informer = Informer(kind, namespace, "", "")

    async def delivers(name):
        await admin.apply(config_map(name, namespace=namespace, key="value"))
        await eventually(lambda: informer.get(kind.key(namespace, name)))
        assert informer.error is None

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(Watch(client, kind, informer, namespace).run)
        await delivers("first")
        yield delivers
        tasks.cancel_scope.cancel()


class Tunnel:
    """A CONNECT proxy that leads to one port on loopback, whatever it is asked for."""

    def __init__(self, target, login="", tls=None):
        self.target, self.asked = target, []
        self._login, self._writers, self._tasks, self._tls = login, [], [], tls

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0, ssl=self._tls)
        self.address = f"127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        return self

    async def __aexit__(self, *_):
        self._server.close()
        self.cut()
        await asyncio.gather(*self._tasks)

    def cut(self):
        while self._writers:
            self._writers.pop().transport.abort()

    async def _serve(self, reader, writer):
        self._tasks.append(asyncio.current_task())
        self._writers.append(writer)
        with suppress(ConnectionError, asyncio.IncompleteReadError):
            head = (await reader.readuntil(b"\r\n\r\n")).decode()
            self.asked.append(head)
            if self._login and f"Proxy-Authorization: Basic {encoded(self._login)}" not in head:
                writer.write(b"HTTP/1.1 407 Proxy Authentication Required\r\nContent-Length: 0\r\n\r\n")
                return
            far_reader, far_writer = await asyncio.open_connection("127.0.0.1", URL(self.target).port)
            self._writers.append(far_writer)
            writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
            await asyncio.gather(_copy(reader, far_writer), _copy(far_reader, writer))


async def _copy(reader, writer):
    with suppress(ConnectionError):
        while chunk := await reader.read(65536):
            writer.write(chunk)
    writer.close()
