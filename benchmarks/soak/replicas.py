"""One process of the operator, the proxies that it talks through, and what it uses."""

import math
import re
import signal
import time
from typing import NamedTuple

import aiohttp
import psutil

from benchmarks.rig import Rig, mebibytes
from benchmarks.soak.patience import Patience
from benchmarks.soak.writers import Sender
from reconciler.testing import FaultProxy
from reconciler.testing.cluster.local import free_port

OPERATOR = "benchmarks.soak.ledgers"
# What the installed Deployment allows.
_GRACE_SECONDS = 30
# The example lets its HTTP client's errors through, and the engine logs whatever an author raises.
_INJECTED = re.compile(
    r'external/monitors\.py\\", line \d+, in call\\n.*\\naiohttp\.client_exceptions\.\w+: [^\\]*\\n"'
)


class Usage(NamedTuple):
    mebibytes: float
    tasks: int
    sockets: int


class Proxies(NamedTuple):
    """One replica has these at a time, so they tell who sent a request."""

    kubernetes: FaultProxy
    ec2: FaultProxy
    monitors: FaultProxy


class Replica:
    def __init__(self, rig: Rig, sender: Sender, env: dict[str, str], service_port: int) -> None:
        self.name, self.shards = sender
        self._address, self.webhook_port = f"127.0.0.1:{free_port()}", free_port()
        self._has_started, self._thaws_at = False, math.inf
        self._grace: Patience | None = None
        flags = (
            f"--shards={self.shards}",
            "--settle-window=15s",
            "--aws-poll-interval=1s",
            f"--metrics-bind-address={self._address}",
            f"--webhook-url=https://127.0.0.1:{service_port}",
            f"--webhook-bind-address=127.0.0.1:{self.webhook_port}",
            "--webhook-certificate-lifetime=10m",
        )
        self.process = rig.start(OPERATOR, "run", *flags, log=self.name, env=env)

    @property
    def is_leaving(self) -> bool:
        return self._grace is not None

    @property
    def is_frozen(self) -> bool:
        return self._thaws_at < math.inf

    @property
    def is_ready(self) -> bool:
        self._has_started = self._has_started or bool(re.search('"(leading|standing by)"', self.process.output()))
        return self._has_started and not (self.is_leaving or self.is_frozen)

    def end(self, number: signal.Signals) -> None:
        self._grace = Patience(_GRACE_SECONDS)
        self.process.send_signal(number)

    def freeze(self, seconds: float) -> bool:
        """While it waits for an answer or an event. No Lease can stop a write that has passed its check already."""
        process, deadline = psutil.Process(self.process.pid), time.monotonic() + 1
        while time.monotonic() < deadline:
            if process.status() == psutil.STATUS_SLEEPING:
                self.process.send_signal(signal.SIGSTOP)
                self._thaws_at = time.monotonic() + seconds
                return True
        return False

    def thaw_if_due(self) -> None:
        if time.monotonic() > self._thaws_at:
            self._thaws_at = math.inf
            self.process.send_signal(signal.SIGCONT)

    def failures(self) -> list[str]:
        code, output = self.process.returncode, self.process.output()
        if tracebacks := [each for each in output.splitlines() if "Traceback" in each and not _INJECTED.search(each)]:
            return [f"{self.name} logged a traceback:\n{output[output.index(tracebacks[0]) :][:6000]}"]
        if code is None:
            return [f"{self.name} did not end after SIGTERM"] if self._grace and self._grace.has_run_out() else []
        # A process that starts in an outage exits with one line, and relies on the kubelet to start it again.
        # So does one whose port another program on this machine has taken since it was chosen.
        could_not_start = code == 1 and re.search("no answer from|(?i:address already in use)", output.splitlines()[-1])
        if could_not_start or (self.is_leaving and code in (0, -signal.SIGKILL)):
            return []
        return [f"{self.name} ended with {code}:\n{output[-4000:]}"]

    async def held(self) -> list[int]:
        found = re.findall(r'^reconciler_shard_held\{shard="(\d+)"\} 1', await self._metrics(), re.MULTILINE)
        return [*map(int, found)]

    async def usage(self) -> Usage:
        [tasks] = re.findall(r"^reconciler_tasks (\d+)", await self._metrics(), re.MULTILINE)
        sockets = len(psutil.Process(self.process.pid).net_connections())
        return Usage(round(mebibytes(self.process, "VmRSS"), 1), int(tasks), sockets)

    async def _metrics(self) -> str:
        async with aiohttp.request("GET", f"http://{self._address}/metrics") as response:
            return await response.text()
