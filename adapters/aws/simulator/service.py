"""Starting and stopping the simulator's process, as an outside service of the local cluster or by itself."""

import os
import re
import sys
import time
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import msgspec

from adapters.aws.simulator.account import ENDPOINT_VARIABLE, Account
from adapters.aws.simulator.protocol import traffic
from reconciler.testing import LocalClusterError, Process, RawRequest, Request, Respond

_START_SECONDS = 60
_READY = re.compile(r"simulating EC2 at (http://127\.0\.0\.1:\d+)/")


class Ec2Simulator:
    """Starts and stops the simulator. It is an `OutsideService`, whose state ends with the `running` block."""

    name = "ec2"
    """The service's name in a crash scenario."""
    endpoint_variable = ENDPOINT_VARIABLE
    """The environment variable that points an AWS SDK at the simulator."""
    unset_variables: tuple[str, ...] = (
        "AWS_PROFILE",
        "AWS_DEFAULT_PROFILE",
        "AWS_SESSION_TOKEN",
        "AWS_SECURITY_TOKEN",
        "AWS_ENDPOINT_URL_EC2",
        "AWS_ENDPOINT_URL_STS",
        "AWS_IGNORE_CONFIGURED_ENDPOINT_URLS",
    )
    """The variables that a client must not inherit, because they could lead it to real AWS."""

    def __init__(self) -> None:
        self._process: Process | None = None
        self._url: str | None = None

    @contextmanager
    def running(self, directory: Path, kubeconfig: Path | None = None) -> Iterator[Self]:
        """Serve for a `with` block, logging under `directory`. Nodes are registered in the `kubeconfig` cluster."""
        if self._process is not None:
            raise LocalClusterError("this EC2 simulator is already running")
        # -P, or an operator.py in the working directory would shadow the standard library's.
        argv: list[str | Path] = [sys.executable, "-P", "-m", "adapters.aws.simulator.server"]
        if kubeconfig is not None:
            argv += ["--kubeconfig", kubeconfig]
        env = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
        self._process = process = Process(argv, log=directory / "logs" / "ec2-simulator.log", env=env)
        try:
            deadline = time.monotonic() + _START_SECONDS
            while not (ready := _READY.search(process.output())):
                self.check()
                if time.monotonic() > deadline:
                    raise LocalClusterError(f"the EC2 simulator was not ready in {_START_SECONDS} s; see {process.log}")
                time.sleep(0.02)
            self._url = ready[1]
            yield self
        finally:
            self._process = self._url = None
            process.kill()

    def check(self) -> None:
        """Raise `LocalClusterError` if the process has died."""
        process = self._process
        if process is not None and (code := process.returncode) is not None:
            tail = "\n".join(process.output().splitlines()[-15:])
            raise LocalClusterError(f"the EC2 simulator ended with code {code}. The end of {process.log}:\n{tail}")

    @property
    def url(self) -> str:
        """The URL at which the running simulator listens."""
        if self._url is None:
            raise LocalClusterError("the EC2 simulator is not running; use it inside `with simulator.running(...)`")
        return self._url

    @property
    def default(self) -> Account:
        """The account that a local cluster's `env` file points at."""
        return self.account("default")

    def account(self, name: str | None = None) -> Account:
        """The account whose access key id is `name`, or a new one."""
        return Account(self.url, f"account-{uuid.uuid4().hex[:12]}" if name is None else name)

    def environment(self) -> dict[str, str]:
        """Return the variables that point an AWS SDK at the default account."""
        return self.default.environment()

    def tenant(self, settings: Mapping[str, object] | None = None) -> Account:
        """A new account with these switches. `accounts` lists other accounts and regions to go with it.

        Each has an `id`, a `region` or both, its own switches, and `roles`: the arguments of `put_role`, by name.
        """
        account, switches = self.account(), dict(settings or {})
        try:
            others = msgspec.convert(switches.pop("accounts", []), list[dict[str, Any]])
            account.configure(**switches)
            for each in map(dict, others):
                other = account.other(each.pop("id", None), region=each.pop("region", None))
                for name, role in msgspec.convert(each.pop("roles", {}), dict[str, dict[str, Any]]).items():
                    other.put_role(name, **role)
                other.configure(**each)
        except (msgspec.ValidationError, TypeError) as error:
            raise ValueError(f"bad accounts: {error}") from None
        return account

    def describe(self, raw: RawRequest) -> Request:
        """Say what a request to AWS means, for a `FaultProxy`."""
        return traffic.describe(raw)

    def error_body(self, fault: Respond) -> tuple[str, bytes]:
        """Return the content type and the body with which EC2 would report `fault`."""
        return traffic.error_body(fault)
