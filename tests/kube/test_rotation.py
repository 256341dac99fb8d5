"""Credentials in files are replaced while the process runs."""

import base64
import json
import tempfile
from datetime import UTC, datetime, timedelta

import psutil
import pytest
import yaml
from yarl import URL

from reconciler import Client
from reconciler.kube.connection import kubeconfig
from reconciler.kube.errors import ConfigurationError, Unauthorized
from tests.kube.access import Tunnel, connect, encoded, watching, whoami
from tests.world import eventually


@pytest.fixture
def pod(access, tmp_path, monkeypatch):
    """The environment of a Pod whose service account is mounted at `tmp_path`."""
    monkeypatch.setattr(kubeconfig, "_SERVICE_ACCOUNT", tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("KUBECONFIG")
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(URL(access.url).port))
    (tmp_path / "namespace").write_text("operators")


def account_token(cluster, namespace, name):
    cluster.kubectl("create", "serviceaccount", name, "-n", namespace)
    cluster.kubectl(
        "create", "rolebinding", name, "-n", namespace, "--clusterrole=view", f"--serviceaccount={namespace}:{name}"
    )
    return cluster.kubectl("create", "token", name, "-n", namespace)


def is_named(client, name):
    async def probe():
        return (await whoami(client)).endswith(name)

    return probe


async def test_requests_and_watches_carry_on_when_the_token_file_is_replaced_and_the_old_token_rejected(
    access, admin, cluster, namespace, tmp_path
):
    (tmp_path / "token").write_text(account_token(cluster, namespace, "old"))
    new = account_token(cluster, namespace, "new")
    async with Tunnel(cluster.url) as tunnel:
        config = access.kubeconfig({"tokenFile": "token"}, {"proxy-url": tunnel.address})
        async with (
            Client.connect(config) as asker,
            Client.connect(config) as watcher,
            watching(watcher, admin, namespace) as delivers,
        ):
            codes = []
            asker.connection.on_response = watcher.connection.on_response = lambda method, code: codes.append(code)
            (tmp_path / "token").write_text(new)
            await admin.delete("v1/ServiceAccount", "old", namespace)
            # The server remembers a good token for ten seconds.
            await eventually(is_named(asker, ":new"))
            tunnel.cut()
            await delivers("after")
            assert codes.count(401) == 2


async def test_in_a_pod_the_token_is_read_again_before_it_is_rejected(pod, access, cluster, namespace, tmp_path):
    (tmp_path / "token").write_text(access.token)
    async with connect(reread=0.1) as client:
        assert (client.connection.namespace, client.connection.in_cluster) == ("operators", True)
        assert await whoami(client) == "admin"
        (tmp_path / "token").write_text(account_token(cluster, namespace, "new"))
        await eventually(is_named(client, ":new"))


async def test_a_pod_with_no_token_is_told_how_to_get_one(pod):
    with pytest.raises(ConfigurationError, match="token is missing or unreadable; set automountServiceAccountToken"):
        async with Client.connect():
            pass


async def test_certificate_files_are_replaced_one_at_a_time(access, admin, cluster, namespace, tmp_path):
    def write(name, text):
        (tmp_path / name).write_text(text)

    expiry = datetime.now(UTC) + timedelta(seconds=4)
    for name, text in zip(("tls.crt", "tls.key"), access.certificate("old", not_after=expiry), strict=True):
        write(name, text)
    certificate, key = access.certificate("new")
    async with Tunnel(cluster.url) as tunnel:
        user = {"client-certificate": "tls.crt", "client-key": "tls.key"}
        config = access.kubeconfig(user, {"proxy-url": tunnel.address})
        async with (
            Client.connect(config) as asker,
            Client.connect(config) as watcher,
            watching(watcher, admin, namespace) as delivers,
        ):
            write("tls.crt", certificate)
            with pytest.raises(Unauthorized, match="not a matching, unencrypted pair"):
                await eventually(is_named(asker, "new"))
            write("tls.key", key)
            assert await whoami(asker) == "new"
            tunnel.cut()
            await delivers("after")


async def test_a_rewritten_kubeconfig_is_followed_but_not_to_another_context_or_server(access):
    def user(name, **validity):
        certificate, key = access.certificate(name, **validity)
        return {"client-certificate-data": encoded(certificate), "client-key-data": encoded(key)}

    config = access.kubeconfig(user("old", not_after=datetime.now(UTC) - timedelta(days=1)))
    async with Client.connect(config) as client:
        access.kubeconfig(user("elsewhere"), {"server": "https://127.0.0.1:9"})
        with pytest.raises(Unauthorized):
            await whoami(client)
        document = yaml.safe_load(access.kubeconfig(user("new")).read_text())
        document["contexts"].append({"name": "other", "context": {"cluster": "c", "user": "other"}})
        document["users"].append({"name": "other", "user": user("other")})
        config.write_text(json.dumps(document | {"current-context": "other"}))
        assert await whoami(client) == "new"


async def test_the_certificate_authority_is_replaced(access, admin, cluster, proxy, namespace, tmp_path):
    # The fault proxy has an authority of its own, so it plays the server before the change.
    before = yaml.safe_load(proxy.kubeconfig.read_text())["clusters"][0]["cluster"]
    (tmp_path / "ca.crt").write_bytes(base64.b64decode(before["certificate-authority-data"]))
    async with Tunnel(proxy.url) as tunnel:
        config = access.kubeconfig(cluster={"proxy-url": tunnel.address})
        async with (
            Client.connect(config) as asker,
            Client.connect(config) as watcher,
            watching(watcher, admin, namespace) as delivers,
        ):
            (tmp_path / "ca.crt").write_text(access.authority)
            tunnel.target = cluster.url
            tunnel.cut()
            assert await whoami(asker) == "admin"
            await delivers("after")


async def test_renewals_leave_no_key_on_disk_and_no_descriptor_open_and_spare_an_open_watch(
    access, admin, namespace, tmp_path, monkeypatch
):
    def become(name):
        certificate, key = access.certificate(name)
        return access.kubeconfig({"client-certificate-data": encoded(certificate), "client-key-data": encoded(key)})

    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    async with connect(become("first"), reread=0) as client, watching(client, admin, namespace) as delivers:
        descriptors, methods = psutil.Process().num_fds(), []
        client.connection.on_response = lambda method, code: methods.append(method)
        for name in "abcdefgh":
            become(name)
            await eventually(is_named(client, name))
        await delivers("after")
        assert "GET" not in methods
        assert list(scratch.iterdir()) == []
        assert psutil.Process().num_fds() <= descriptors + 3


async def test_before_send_guards_the_second_try_too(access, tmp_path):
    (tmp_path / "token").write_text("rejected")
    async with Client.connect(access.kubeconfig({"tokenFile": "token"})) as client:
        (tmp_path / "token").write_text(access.token)
        codes = []
        client.connection.on_response = lambda method, code: codes.append(code)

        def only_once():
            if codes:
                raise LookupError

        with pytest.raises(LookupError):
            await whoami(client, before_send=only_once)
        assert codes == [401]
