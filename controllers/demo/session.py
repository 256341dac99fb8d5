"""What the demo's parts share: a cluster, an operator process to kill, and checks that end the demo on failure."""

import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Self

from anyio.from_thread import BlockingPortal, start_blocking_portal
from rich.console import Console
from rich.markup import escape

from adapters.aws.simulator import Account
from controllers.demo.cluster import DemoCluster
from controllers.demo.isolated import VERSION
from reconciler import ApiError, Client, KindNotServed, NotFound, Object, ReconcileError, read_manifests
from reconciler.testing import Process

_TIMEOUT = 180.0
_OWNERS = ("Blueprint", "ControlPlane", "NodePool")
_CRD = "apiextensions.k8s.io/v1/CustomResourceDefinition"


class DemoSession:
    """Every method blocks. The operator's kinds are given by bare name, and other kinds with their API version."""

    def __init__(self, cluster: DemoCluster, ec2: Account, log: Path, portal: BlockingPortal, client: Client) -> None:
        self.cluster, self.ec2, self.portal = cluster, ec2, portal
        self.console = Console(highlight=False, soft_wrap=True)
        self._log = log
        self._client = client
        self._operator: Process | None = None

    @classmethod
    @contextmanager
    def open(cls, cluster: DemoCluster, ec2: Account, directory: Path) -> Iterator[Self]:
        connection = Client.connect(cluster.kubeconfig, cluster.context, field_manager="demo")
        with (
            start_blocking_portal() as portal,
            portal.wrap_async_context_manager(connection) as client,
            closing(cls(cluster, ec2, directory / "logs" / "operator.log", portal, client)) as session,
        ):
            yield session

    @property
    def server(self) -> str:
        return self._client.connection.server

    def say(self, text: str) -> None:
        self.console.print(f"\n[bold]{escape(text)}[/]")

    def check(self, holds: bool, claim: str) -> None:
        if not holds:
            log = self._operator.output()[-4000:] if self._operator else ""
            raise ReconcileError(f"the demo expected that {claim}, and it is not so. The operator's log ends:\n{log}")
        self.console.print(f"  [green]ok[/] {escape(claim)}")

    def expect(self, condition: Callable[[], object], claim: str) -> None:
        """Check something that takes a moment to come true."""
        deadline = time.monotonic() + _TIMEOUT
        while not (holds := bool(condition())) and time.monotonic() < deadline:
            time.sleep(0.1)
        self.check(holds, claim)

    def create_namespace(self) -> None:
        namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self.cluster.namespace}}
        self.portal.call(self._client.create, namespace)

    def apply(self, file: str) -> None:
        for manifest in read_manifests(Path(__file__).with_name(file)):
            manifest["apiVersion"] = f"{self.cluster.group}/{VERSION}"
            if manifest["kind"] != "Blueprint":
                manifest["metadata"]["namespace"] = self.cluster.namespace
            self.portal.call(self._client.apply, manifest)

    def get(self, kind: str, name: str) -> Object:
        return self.portal.call(self._client.get, self._full(kind), name, self.cluster.namespace) or {}

    def list(self, kind: str) -> Sequence[Object]:
        return self.portal.call(self._client.list, self._full(kind), self.cluster.namespace)

    def patch(self, kind: str, name: str, patch: Object) -> None:
        self.portal.call(self._client.patch, self._full(kind), name, self.cluster.namespace, patch)

    def delete(self, kind: str, name: str) -> None:
        self.portal.call(self._client.delete, self._full(kind), name, self.cluster.namespace)

    def is_ready(self, kind: str, name: str) -> bool:
        owner = self.get(kind, name)
        conditions = owner.get("status", {}).get("conditions", ())
        wanted = ("Ready", "True", owner.get("metadata", {}).get("generation"))
        return any((each["type"], each["status"], each["observedGeneration"]) == wanted for each in conditions)

    def install_crds(self) -> None:
        with self._command("install", "--install-scope=crds") as installer:
            if installer.wait() != 0:
                reason = installer.output().removeprefix("error: ").strip()
                raise ReconcileError(f"the demo cannot install its CRDs: {reason}")

    def start_operator(self, ec2: Mapping[str, str] | None = None) -> None:
        self.close()
        flags = ("--no-leader-elect", "--log-format=text", f"--namespace={self.cluster.namespace}")
        self._operator = self._command("run", *flags, ec2=ec2)
        self.console.print(f"  the operator is process {self._operator.pid}")

    def kill_operator(self) -> None:
        assert self._operator
        self.check(self._operator.kill() == -9, f"process {self._operator.pid} died of SIGKILL")

    def clear(self) -> None:
        """Remove the namespace, the CRDs and their guard, however far the demo got."""
        self.close()
        self.say("Cleaning up")
        self.delete("v1/Namespace", self.cluster.namespace)
        # Simulated machines end with this process, and objects with the namespace, so no finalizer has work left.
        for kind in _OWNERS:
            with suppress(KindNotServed, NotFound):
                for owner in self.list(kind):
                    self.patch(kind, owner["metadata"]["name"], {"metadata": {"finalizers": None}})
        crds = [f"{kind.lower()}s.{self.cluster.group}" for kind in _OWNERS]
        try:
            for name in (name for name in crds if self.get(_CRD, name)):
                self.patch(_CRD, name, {"metadata": {"annotations": {"reconciler.dev/allow-deletion": "true"}}})
                self.delete(_CRD, name)
            self.expect(lambda: not any(self.get(_CRD, name) for name in crds), "the demo's CRDs are gone")
            with self._command("uninstall") as uninstaller:
                if uninstaller.wait() != 0:
                    self.console.print(f"  {escape(uninstaller.output().strip())}")
        except ApiError as error:
            # A user who may not create CRDs may not delete them either, and has already been told why the demo stopped.
            self.console.print(f"  {escape(str(error))}")
        self.expect(lambda: not self.get("v1/Namespace", self.cluster.namespace), "the demo's namespace is gone")

    def close(self) -> None:
        if self._operator:
            self._operator.stop()

    def _full(self, kind: str) -> str:
        return f"{self.cluster.group}/{VERSION}/{kind}" if kind in _OWNERS else kind

    def _command(self, *arguments: str, ec2: Mapping[str, str] | None = None) -> Process:
        # -P, or a `controllers` folder in the working directory would shadow ours.
        argv = [sys.executable, "-P", "-m", self.cluster.module, *arguments, *self.cluster.flags]
        return Process(argv, log=self._log, env=self.cluster.environment(ec2 or self.ec2.environment()))
