import json
import os
import ssl

import pytest
import trustme
from cryptography.hazmat.primitives import serialization

from reconciler import Client
from reconciler.kube.errors import ConfigurationError, Unreachable
from reconciler.testing import FaultProxy
from reconciler.testing.proxy.requests import describe_kubernetes
from tests.kube.access import encoded, user_info, whoami
from tests.world import free_port

TOKEN = "a-secret-token"


def kubeconfig(user=None, **cluster):
    return json.dumps(
        {
            "current-context": "c",
            "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
            "clusters": [{"name": "c", "cluster": {"server": "https://127.0.0.1:9", **cluster}}],
            "users": [{"name": "u", "user": user or {"token": TOKEN}}],
        }
    )


async def one_line(kind, *arguments):
    with pytest.raises(kind) as failure:
        async with Client.connect(*arguments) as client:
            await client.list("v1/Namespace")
    assert "\n" not in str(failure.value)
    assert TOKEN not in str(failure.value)
    return str(failure.value)


async def test_with_no_configuration_the_error_says_where_it_looked(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("KUBECONFIG")
    assert "~/.kube/config is missing or empty; pass --kubeconfig" in await one_line(ConfigurationError)


async def test_the_default_kubeconfig_is_the_one_in_the_home_folder(cluster, monkeypatch, tmp_path):
    (tmp_path / ".kube").mkdir()
    (tmp_path / ".kube/config").symlink_to(cluster.kubeconfig)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("KUBECONFIG")
    async with Client.connect() as client:
        assert client.connection.server == cluster.url


@pytest.mark.parametrize(
    "text",
    [
        pytest.param(f"token: [{TOKEN}", id="not YAML"),
        pytest.param(TOKEN, id="not a map"),
        pytest.param("# nothing", id="only a comment"),
        pytest.param("apiVersion: v1\nkind: ConfigMap", id="another kind of file"),
        pytest.param(kubeconfig().replace('"current-context": "c"', '"current-context": "d"'), id="unknown context"),
        pytest.param(kubeconfig(**{"certificate-authority": "absent.pem"}), id="missing authority"),
        pytest.param(kubeconfig(**{"certificate-authority-data": "AAAA"}), id="garbled authority"),
        pytest.param(kubeconfig(server="https://127.0.0.1:port"), id="garbled server"),
        pytest.param(kubeconfig().replace('"server"', '"sever"'), id="no server"),
        pytest.param(kubeconfig(server=f"https://me:{TOKEN}@127.0.0.1:9"), id="password in the server"),
        pytest.param(kubeconfig().replace('"user": "u"', '"user": "v"'), id="unknown user"),
        pytest.param(kubeconfig({"token": [TOKEN]}), id="token of another type"),
        pytest.param(kubeconfig(**{"insecure-skip-tls-verify": "false"}), id="switch of another type"),
        pytest.param(kubeconfig().replace('"name": "u", ', ""), id="user with no name"),
        pytest.param(kubeconfig({"auth-provider": {"name": "azure"}}), id="unknown provider"),
        pytest.param(kubeconfig({"token": f"{TOKEN}\nHost: other"}), id="token of two lines"),
        pytest.param(kubeconfig({"tokenFile": "absent"}), id="missing token file"),
        pytest.param(kubeconfig({"tokenFile": "/dev/null"}), id="empty token file"),
        pytest.param(kubeconfig(**{"certificate-authority": "/dev/null"}), id="empty authority"),
        pytest.param(kubeconfig({"client-certificate-data": "AAAA", "client-key-data": "A"}), id="key not base64"),
        pytest.param(kubeconfig({"client-certificate-data": "AAAA"}), id="garbled certificate"),
        pytest.param(kubeconfig({"client-key": f"-----BEGIN\n{TOKEN}"}), id="key in place of its path"),
        pytest.param(kubeconfig({"exec": {"args": [TOKEN]}}), id="plugin with no command"),
        pytest.param(kubeconfig({"auth-provider": {"name": "oidc", "config": {"id-token": TOKEN}}}), id="bad id token"),
    ],
)
async def test_a_bad_kubeconfig_is_named_without_quoting_its_credentials(tmp_path, text):
    (tmp_path / "config").write_text(text)
    message = await one_line(ConfigurationError, tmp_path / "config")
    assert str(tmp_path) in message


async def test_a_server_that_is_down_is_named(tmp_path):
    server = f"https://127.0.0.1:{free_port()}"
    (tmp_path / "config").write_text(kubeconfig(server=server))
    assert f"no answer from {server}" in await one_line(Unreachable, tmp_path / "config")


async def test_a_server_with_an_unknown_certificate_is_not_trusted(cluster, tmp_path):
    (tmp_path / "config").write_text(kubeconfig(server=cluster.url))
    assert "certificate verify failed" in await one_line(Unreachable, tmp_path / "config")


async def test_several_files_merge_with_the_first_winning_and_paths_from_their_own_file(access, tmp_path, monkeypatch):
    main = access.kubeconfig({"token": "loses"}, namespace="loses")
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/token").write_text(f"{access.token}\n")
    mine = {
        "current-context": "mine",
        "clusters": None,
        "contexts": [{"name": "mine", "context": {"cluster": "c", "user": "u", "namespace": "team"}}],
        "users": [{"name": "u", "user": {"tokenFile": "token"}}, {"name": "unused", "user": {"token": []}}],
    }
    (tmp_path / "mine/config").write_text(json.dumps(mine))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(["absent", "", "mine/config", os.devnull, str(main)]))
    async with Client.connect() as client:
        assert await whoami(client) == "admin"
        assert (client.connection.namespace, client.connection.in_cluster) == ("team", False)
    async with Client.connect(context="c") as client:
        assert client.connection.namespace == "loses"


async def test_a_context_with_no_namespace_is_in_default(access):
    async with Client.connect(access.kubeconfig()) as client:
        assert client.connection.namespace == "default"


async def test_the_certificate_is_checked_against_tls_server_name(access):
    async with Client.connect(access.kubeconfig(cluster={"tls-server-name": "localhost"})) as client:
        assert await whoami(client) == "admin"
    assert "mismatch" in await one_line(Unreachable, access.kubeconfig(cluster={"tls-server-name": "other"}))


async def test_a_bundle_that_holds_only_an_intermediate_authority_is_enough(access, tmp_path):
    intermediate, serving = trustme.CA().create_child_ca(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    intermediate.issue_cert("127.0.0.1").configure_cert(serving)
    intermediate.cert_pem.write_to_path(tmp_path / "intermediate.crt")
    trust = ssl.create_default_context(cadata=access.authority)
    async with FaultProxy(access.url, describe_kubernetes, upstream_tls=trust, server_tls=serving) as front:
        config = access.kubeconfig(cluster={"server": front.url, "certificate-authority": "intermediate.crt"})
        async with Client.connect(config) as client:
            assert await whoami(client) == "admin"


async def test_verification_can_be_turned_off(access):
    cluster = {"certificate-authority": None, "insecure-skip-tls-verify": True}
    async with Client.connect(access.kubeconfig(cluster=cluster)) as client:
        assert await whoami(client) == "admin"


async def test_impersonation(access):
    extra = {"example.com/scopes": ["x", "y"]}
    user = {"token": access.token, "as": "ada", "as-uid": "7", "as-groups": ["a", "b"], "as-user-extra": extra}
    async with Client.connect(access.kubeconfig(user)) as client:
        groups = ["a", "b", "system:authenticated"]
        assert await user_info(client) == {"username": "ada", "uid": "7", "groups": groups, "extra": extra}


async def test_a_plain_http_server_gets_no_credentials(tmp_path):
    (tmp_path / "config").write_text(kubeconfig({"tokenFile": "absent"}, server="http://127.0.0.1:9"))
    async with Client.connect(tmp_path / "config") as client:
        assert client.connection.server == "http://127.0.0.1:9"


async def test_an_encrypted_key_is_refused_without_asking_for_its_password(access):
    certificate, key = access.certificate("ada")
    locked = serialization.load_pem_private_key(key.encode(), None).private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.PKCS8,
        serialization.BestAvailableEncryption(b"password"),
    )
    user = {"client-certificate-data": encoded(certificate), "client-key-data": encoded(locked.decode())}
    assert "unencrypted pair" in await one_line(ConfigurationError, access.kubeconfig(user))
