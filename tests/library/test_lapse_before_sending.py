"""A Lease can lapse at any wait between the start of a write and its first byte, as when a process is frozen."""

import asyncio
import itertools
import json
import socket
from contextlib import asynccontextmanager, suppress

import anyio
import pytest
from kubernetes_asyncio.client import CoreV1Api

from adapters.aws.ec2.client import Ec2
from adapters.aws.ec2.errors import ErrorKind
from reconciler.kube.connection import Connection


class Server:
    """It never answers. On loopback, whatever has been written can be read at once."""

    def __init__(self, listener):
        listener.setblocking(False)
        self.url, self._listener, self._callers = f"http://127.0.0.1:{listener.getsockname()[1]}", listener, []

    def received(self):
        with suppress(BlockingIOError):
            while True:
                self._callers.append(self._listener.accept()[0])
        data = b""
        for caller in self._callers:
            with suppress(BlockingIOError):
                data += caller.recv(1 << 16, socket.MSG_DONTWAIT)
        return data

    def hang_up(self):
        for caller in self._callers:
            caller.close()


@pytest.fixture
def server(tmp_path, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = Server(listener)
        clusters = [{"name": "c", "cluster": {"server": server.url}}]
        contexts = [{"name": "c", "context": {"cluster": "c"}}]
        server.kubeconfig = tmp_path / "config"
        server.kubeconfig.write_text(json.dumps({"current-context": "c", "contexts": contexts, "clusters": clusters}))
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
        yield server
        server.hang_up()


@asynccontextmanager
async def engine(server, check):
    async with Connection.open(server.kubeconfig) as connection:
        yield lambda: connection.request("write", "PATCH", "/api", body=b"{}", before_send=check)


@asynccontextmanager
async def author(server, check):
    async with Connection.open(server.kubeconfig) as connection:
        yield lambda: CoreV1Api(connection.api_client(check)).patch_namespaced_secret("a", "default", {"data": {}})


@asynccontextmanager
async def aws(server, check):
    async with Ec2.connect("us-east-1", check) as ec2:
        yield lambda: ec2.terminate(["i-0123456789abcdef0"])


@pytest.mark.parametrize("writer", [engine, author, aws])
async def test_nothing_is_sent_once_the_lease_has_lapsed(server, writer):
    lapsed, refusals = asyncio.Event(), []

    def check():
        if lapsed.is_set():
            refusals.append(turns)
            raise LookupError("not the leader")

    async with writer(server, check) as write:
        for turns in itertools.count():
            lapsed.clear()
            writing = asyncio.ensure_future(write())
            for _ in range(turns):
                await asyncio.sleep(0)
            in_time, late = server.received(), b""
            lapsed.set()
            with anyio.fail_after(10):
                while not (in_time or late or writing.done()):
                    await asyncio.sleep(0)
                    late = server.received()
            writing.cancel()
            [outcome] = await asyncio.gather(writing, return_exceptions=True)
            assert not late, f"sent although the Lease had lapsed after {turns} turns of the event loop"
            if in_time:
                break
            assert refusals[-1] == turns
            # The SDK reports a refused body as a failed connection, whose outcome is looked up like any unknown one.
            assert isinstance(outcome, LookupError) or (writer is aws and outcome.kind is ErrorKind.UNKNOWN)
    assert turns > 1
