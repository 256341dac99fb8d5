"""Exec plugins and the legacy auth-provider."""

import asyncio
import json
import time
from datetime import UTC, datetime, timedelta

import anyio
import psutil
import pytest

from reconciler import Client
from reconciler.kube.connection import credentials
from reconciler.kube.errors import ConfigurationError, Unauthorized
from tests.kube.access import connect, encoded, watching, whoami
from tests.world import eventually

VERSION = "client.authentication.k8s.io/v1"
SECRET = "an-open-secret"


class Plugin:
    """A script beside the kubeconfig. It counts its runs, and by default prints what `answer` was given."""

    def __init__(self, access):
        self._access, self.folder = access, access.folder
        self.timing = {}
        self.does("cat answer")

    def does(self, script):
        (self.folder / "plugin").write_text(f'#!/bin/sh\ncd "$(dirname "$0")"\necho >> runs\n{script}\n')
        (self.folder / "plugin").chmod(0o700)

    def answer(self, seconds=None, **status):
        if seconds is not None:
            status["expirationTimestamp"] = (datetime.now(UTC) + timedelta(seconds=seconds)).isoformat()
        (self.folder / "answer").write_text(json.dumps({"apiVersion": VERSION, "status": status}))

    def connect(self, cluster=None, **fields):
        entry = {"apiVersion": VERSION, "command": "./plugin", "args": None, "env": None, **fields}
        return connect(self._access.kubeconfig({"exec": entry}, cluster), **self.timing)

    @property
    def runs(self):
        return len((self.folder / "runs").read_text())


@pytest.fixture
def plugin(access):
    return Plugin(access)


@pytest.fixture
def no_pause(plugin):
    plugin.timing["plugin_pause"] = 0


async def fifty(client):
    return set(await asyncio.gather(*(whoami(client) for _ in range(50))))


async def test_five_second_credentials_under_fifty_requests_get_one_shared_refresh_each_time(
    plugin, access, admin, namespace
):
    # Certificates, because the server issues no token for less than ten minutes, and it does reject these when due.
    def prepare(name):
        certificate, key = access.certificate(name, not_after=datetime.now(UTC) + timedelta(seconds=6))
        plugin.answer(5, clientCertificateData=certificate, clientKeyData=key)

    prepare("first")
    async with plugin.connect() as client, watching(client, admin, namespace) as delivers:
        codes = set()
        client.connection.on_response = lambda method, code: codes.add(code)
        for runs, name in enumerate(("second", "third"), start=2):
            # Issued when the plugin is asked, as a real one would.
            plugin.does("while [ ! -e ready ]; do sleep 0.01; done; rm ready; cat answer")

            async def issue(runs=runs, name=name):
                await eventually(lambda: plugin.runs >= runs)
                prepare(name)
                (plugin.folder / "ready").touch()

            async def renewed(name=name):
                return await fifty(client) == {name}

            await asyncio.gather(issue(), eventually(renewed))
            assert plugin.runs == runs
        await delivers("after")
        assert 401 not in codes


async def test_fifty_rejected_requests_share_one_refresh(plugin, access):
    plugin.answer(3600, token="revoked")
    async with plugin.connect() as client:
        plugin.answer(3600, token=access.token)
        assert await fifty(client) == {"admin"}
        assert plugin.runs == 2


async def test_an_expired_token_is_not_sent_and_a_callers_deadline_does_not_end_the_refresh(plugin, access, no_pause):
    plugin.answer(-1, token="expired")
    async with plugin.connect() as client:
        sends = []
        plugin.does("while [ ! -e ready ]; do sleep 0.01; done; cat answer")
        with anyio.move_on_after(0.1):
            await whoami(client, before_send=lambda: sends.append("early"))
        await eventually(lambda: plugin.runs == 2)
        plugin.answer(token=access.token)
        (plugin.folder / "ready").touch()
        assert await whoami(client, before_send=lambda: sends.append("late")) == "admin"
        assert (sends, plugin.runs) == (["late", "late"], 2)


async def test_rereading_the_files_does_not_run_the_plugin(plugin, access, no_pause):
    plugin.timing["reread"] = 0
    plugin.answer(token=access.token)
    async with plugin.connect() as client:
        assert [await whoami(client) for _ in range(5)] == ["admin"] * 5
        assert plugin.runs == 1


async def test_a_hanging_refresh_holds_up_no_request_while_the_token_is_good(plugin, access, monkeypatch, no_pause):
    plugin.answer(3600, token=access.token)
    async with plugin.connect() as client:
        plugin.does("sleep 600 & echo $! > pid.new; mv pid.new pid; wait")
        monkeypatch.setattr(credentials, "monotonic", lambda: time.monotonic() + 3500)
        assert await fifty(client) == {"admin"}
        await eventually((plugin.folder / "pid").exists)
        sleeper = psutil.Process(int((plugin.folder / "pid").read_text()))
        assert plugin.runs == 2
    await eventually(lambda: has_ended(sleeper))


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


async def test_a_plugin_that_fails_for_a_while_is_reported_and_then_recovers(plugin, access, no_pause):
    plugin.answer(-1, token="expired")
    async with plugin.connect() as client:
        plugin.does("echo please log in >&2; exit 3")
        with pytest.raises(Unauthorized, match=r"cannot ask who we are: .* failed with code 3: please log in$"):
            await whoami(client)
        plugin.does("cat answer")
        plugin.answer(token=access.token)
        assert await whoami(client) == "admin"


async def test_a_plugin_gets_its_arguments_its_variables_and_the_cluster(plugin, access):
    plugin.does('printf "%s\\n" "$1" "$REGION" "$KUBERNETES_EXEC_INFO" > given; cat answer')
    plugin.answer(token=access.token)
    cluster = {"extensions": [{"name": "client.authentication.k8s.io/exec", "extension": {"audience": "a"}}]}
    env = [{"name": "REGION", "value": "north"}]
    async with plugin.connect(cluster, args=["a $b"], env=env, provideClusterInfo=True):
        argument, region, info = (plugin.folder / "given").read_text().splitlines()
    assert (argument, region) == ("a $b", "north")
    told = {"server": access.url, "certificate-authority-data": encoded(access.authority), "config": {"audience": "a"}}
    spec = {"interactive": False, "cluster": told}
    assert json.loads(info) == {"apiVersion": VERSION, "kind": "ExecCredential", "spec": spec}


@pytest.mark.parametrize(
    ("script", "fields", "expected"),
    [
        ("", {"command": "no-such-plugin", "installHint": "Get it\nfrom us"}, "was not found: Get it from us"),
        ("", {"command": "./ca.crt"}, "cannot be run: Permission denied"),
        ("", {"interactiveMode": "Always"}, "plugins get no input"),
        ("", {"apiVersion": "client.authentication.k8s.io/v1alpha1"}, "needs apiVersion"),
        ("cat answer", {"apiVersion": f"{VERSION}beta1"}, "correct its apiVersion"),
        ("cat answer", {}, "neither a token nor a certificate"),
        (f"echo {SECRET}", {}, "did not print an ExecCredential"),
        ("sleep 600", {}, "gave no answer in 0.2 s"),
        ("yes", {}, "gave no answer in 0.2 s"),
        ('echo "bad $1" >&2; exit 1', {"args": [f"--secret={SECRET}"]}, "code 1: bad --secret=***"),
        ('echo "bad $KEY" >&2; exit 1', {"env": [{"name": "KEY", "value": SECRET}]}, "code 1: bad ***"),
        (f"echo 'bad eyJ0.{SECRET}.c2ln' >&2; exit 1", {}, "code 1: bad ***"),
    ],
)
async def test_a_bad_plugin_gets_one_line_with_no_credential(plugin, script, fields, expected):
    if "no answer" in expected:
        plugin.timing["plugin"] = 0.2
    plugin.does(script)
    plugin.answer(clientKeyData=SECRET)
    with pytest.raises(ConfigurationError) as failure:
        async with plugin.connect(**fields):
            pass
    assert expected in str(failure.value)
    assert SECRET not in str(failure.value)
    assert "\n" not in str(failure.value)


async def test_a_legacy_oidc_provider_supplies_its_id_token(access, cluster):
    token = cluster.kubectl("create", "token", "default", "--namespace=default").strip()
    user = {"auth-provider": {"name": "oidc", "config": {"id-token": token}}}
    async with Client.connect(access.kubeconfig(user)) as client:
        assert await whoami(client) == "system:serviceaccount:default:default"
