"""The operator's processes, what they use, and what stands for the Service in front of their webhooks."""

import re
import socket
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import aiohttp
import anyio
import psutil
from anyio.abc import SocketStream

from benchmarks.rig import Rig, mebibytes

OPERATOR = "benchmarks.soak.ledgers"
_HUNG_UP = (OSError, anyio.BrokenResourceError, anyio.ClosedResourceError)


class Usage(NamedTuple):
    mebibytes: float
    tasks: int
    sockets: int


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


class Replica:
    def __init__(self, rig: Rig, name: str, env: dict[str, str], service_port: int) -> None:
        self._rig, self._name, self._env, self._service_port = rig, name, env, service_port
        self.start()

    def start(self) -> None:
        self._address, self.webhook_port = f"127.0.0.1:{_free_port()}", _free_port()
        flags = (
            "--settle-window=15s",
            "--aws-poll-interval=1s",
            f"--metrics-bind-address={self._address}",
            f"--webhook-url=https://127.0.0.1:{self._service_port}",
            f"--webhook-bind-address=127.0.0.1:{self.webhook_port}",
            "--webhook-certificate-lifetime=10m",
        )
        self.process = self._rig.start(OPERATOR, "run", *flags, log=self._name, env=self._env)

    def check(self) -> None:
        output = self.process.output()
        if self.process.returncode is not None:
            raise SystemExit(f"{self._name} ended by itself:\n{output[-4000:]}")
        if "Traceback" in output:
            raise SystemExit(f"{self._name} logged a traceback:\n{output[output.index('Traceback') :][:4000]}")

    async def usage(self) -> Usage:
        async with aiohttp.request("GET", f"http://{self._address}/metrics") as response:
            [tasks] = re.findall(r"^reconciler_tasks (\d+)", await response.text(), re.MULTILINE)
        sockets = len(psutil.Process(self.process.pid).net_connections())
        return Usage(round(mebibytes(self.process, "VmRSS"), 1), int(tasks), sockets)


async def forward(replicas: Sequence[Replica], caller: SocketStream) -> None:
    """Join a connection to the first replica that listens."""

    async def copy(source: SocketStream, sink: SocketStream) -> None:
        with suppress(*_HUNG_UP):
            async for chunk in source:
                await sink.send(chunk)
        tasks.cancel_scope.cancel()

    async with caller:
        for replica in replicas:
            with suppress(*_HUNG_UP):
                async with (
                    await anyio.connect_tcp("127.0.0.1", replica.webhook_port) as callee,
                    anyio.create_task_group() as tasks,
                ):
                    tasks.start_soon(copy, caller, callee)
                    tasks.start_soon(copy, callee, caller)
                return
