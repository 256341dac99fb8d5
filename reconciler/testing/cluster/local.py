"""A real Kubernetes control plane on loopback, with simulated Pods and no containers.

Everything here blocks. Each component is a `Process`, so none outlives the program that started it, and a file
lock keeps a directory to one cluster at a time.
"""

import fcntl
import http.client
import json
import os
import random
import re
import shlex
import shutil
import signal
import socket
import ssl
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any, Self

from reconciler.testing.cluster.binaries import find_binaries, helm_folders
from reconciler.testing.credentials import Credentials, write_private
from reconciler.testing.errors import LocalClusterError
from reconciler.testing.outside import OutsideService
from reconciler.testing.process import Process

_START_SECONDS = 120
_PORT_ATTEMPTS = 5
_LOG_TAIL_LINES = 15
# What macOS says of an Intel program on Apple Silicon without Rosetta. The errno module has the name only there.
_EBADARCH = 86


class _PortTakenError(LocalClusterError):
    """Someone bound the port between our choosing it and the component's start."""


class LocalCluster:
    """etcd, kube-apiserver, kube-controller-manager and the pod simulator, running for a `with` block.

    State and logs are kept in `directory`, and a later cluster in the same directory has the same objects.
    `binaries` is a folder of programs to use instead of the fetched ones, and `kubernetes_version` chooses which are
    fetched. `services` start once the cluster is ready, and stop before it does.
    """

    def __init__(
        self,
        directory: Path,
        *,
        binaries: Path | None = None,
        services: Sequence[OutsideService] = (),
        kubernetes_version: str | None = None,
    ) -> None:
        self.services = tuple(services)
        """The simulated services that run with the cluster."""
        self.directory = directory.absolute()
        """The folder with the cluster's state and logs."""
        self.kubeconfig = self.directory / "kubeconfig"
        """The path of an administrator's kubeconfig."""
        self._env_file = self.directory / "env"
        self._given_binaries, self._version = binaries, kubernetes_version
        self._components: dict[str, Process] = {}

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self._lock_directory(stack)
            self._env_file.unlink(missing_ok=True)
            stack.callback(self._shut_down)
            self._start()
            for service in self.services:
                stack.enter_context(service.running(self.directory, self.kubeconfig))
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._cleanup.close()

    @property
    def url(self) -> str:
        """The API server's URL, on 127.0.0.1."""
        return f"https://127.0.0.1:{self._api_port}"

    def environment(self) -> dict[str, str]:
        """The variables that point a client at this cluster and its services, and past any HTTP proxy."""
        variables = {"KUBECONFIG": str(self.kubeconfig)}
        for service in self.services:
            variables |= service.environment()
        if any(name.lower() in ("http_proxy", "https_proxy", "all_proxy") for name in os.environ):
            exempt = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
            if exempt != "*":
                variables["NO_PROXY"] = variables["no_proxy"] = f"{exempt},127.0.0.1" if exempt else "127.0.0.1"
        return variables

    def unset_variables(self) -> list[str]:
        """The variables that a client must not inherit, because they would override `environment`."""
        return [name for service in self.services for name in service.unset_variables]

    def write_env(self) -> Path:
        """Write `env` in the directory, for a shell to source. It is removed when the cluster stops."""
        lines = [f"export {name}={shlex.quote(value)}\n" for name, value in self.environment().items()]
        lines += [f"unset {name}\n" for name in self.unset_variables()]
        folders = os.pathsep.join([str(self._binaries), *helm_folders()])
        lines.append(f'export PATH={shlex.quote(folders)}:"$PATH"\n')
        write_private(self._env_file, "".join(lines))
        return self._env_file

    def kubectl(self, *args: str | Path, stdin: str | None = None, check: bool = True) -> str:
        """Run kubectl as the administrator and return its stdout. With `check`, a failure raises with its stderr."""
        own = {"KUBECACHEDIR": str(self.directory / "kubectl-cache"), "KUBERC": "off"}
        result = subprocess.run(
            [self._binaries / "kubectl", *args],
            input=stdin or "",
            capture_output=True,
            encoding="utf-8",
            env={**os.environ, **self.environment(), **own},
        )
        if check and result.returncode != 0:
            raise LocalClusterError(f"kubectl {shlex.join(map(str, args))} failed: {result.stderr.strip()}")
        return result.stdout

    def service_account_kubeconfig(self, namespace: str, name: str) -> Path:
        """Return a kubeconfig with the rights of an existing ServiceAccount, good for a day."""
        status, reply = self._request(
            "POST",
            f"/api/v1/namespaces/{namespace}/serviceaccounts/{name}/token",
            {"spec": {"expirationSeconds": 86400}},
        )
        if status != 201:
            raise LocalClusterError(f"no token for ServiceAccount {namespace}/{name}: {reply}")
        path = self.directory / f"kubeconfig.{namespace}.{name}"
        self._credentials.write_kubeconfig(path, self.url, {"token": json.loads(reply)["status"]["token"]}, namespace)
        return path

    def stop_api_server(self) -> None:
        """Kill the API server, as an outage would. `wait` does not count this as a death."""
        self._kill("kube-apiserver")

    def start_api_server(self) -> None:
        """Bring the API server back at the same address, and return once it is ready."""
        if "kube-apiserver" not in self._components:
            self._start_api_server(self._api_port)

    def back_up_etcd(self) -> None:
        """Keep a copy of what is stored now, for `restore_etcd`. The cluster stays up."""
        shutil.rmtree(self.directory / "backup", ignore_errors=True)
        # A copy of etcd's folder is whole while nothing writes to it.
        self._components["etcd"].send_signal(signal.SIGSTOP)
        try:
            shutil.copytree(self.directory / "etcd", self.directory / "backup")
        finally:
            self._components["etcd"].send_signal(signal.SIGCONT)

    def restore_etcd(self) -> None:
        """Restart the control plane on the last copy, so that its revisions go backwards."""
        self.stop_api_server()
        self._kill("etcd")
        shutil.rmtree(self.directory / "etcd")
        shutil.copytree(self.directory / "backup", self.directory / "etcd")
        self._start_etcd(self._etcd_port)
        self.start_api_server()
        # Their caches are ahead of the copy too.
        self._kill("pod-simulator")
        self._spawn_pod_simulator()
        self.refresh_garbage_collector()

    def refresh_garbage_collector(self, *, wait: bool = True) -> None:
        """Return once the garbage collector watches every kind that is served now.

        It looks for new kinds only every 30 seconds, which no flag changes, and until then deleting a custom
        resource does not reach its dependents. It also looks at start-up, so this restarts the controller manager.
        Call it after new CRDs are established.
        """
        self._kill("kube-controller-manager")
        self._spawn_controller_manager()
        if wait:
            self._await_garbage_collector()

    def wait(self) -> None:
        """Block until a component or a service dies, then raise `LocalClusterError` naming it."""
        while True:
            self.check()
            time.sleep(0.2)

    def check(self) -> None:
        """Raise `LocalClusterError`, naming it, if a component or a service has died."""
        self._check_components()
        for service in self.services:
            service.check()

    def _lock_directory(self, stack: ExitStack) -> None:
        try:
            self.directory.mkdir(parents=True, exist_ok=True)
            lock = stack.enter_context((self.directory / "lock").open("w"))
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise LocalClusterError(
                f"a local cluster is already running in {self.directory}; stop it, or choose another directory"
            ) from None
        except OSError as error:
            raise LocalClusterError(f"cannot keep a local cluster in {self.directory}: {error.strerror}") from error

    def _start(self) -> None:
        self._binaries = find_binaries(self._given_binaries, self._version)
        self._credentials = Credentials(self.directory / "credentials")
        self._tls = ssl.create_default_context(cafile=self._credentials.authority)
        self._tls.load_cert_chain(self._credentials.certificate)

        self._on_free_port("etcd", self._start_etcd)
        self._on_free_port("kube-apiserver", self._start_api_server)
        self._credentials.write_kubeconfig(self.kubeconfig, self.url, {"token": self._credentials.admin_token})
        simulator = self._spawn_pod_simulator()
        self._spawn_controller_manager()
        self._await_garbage_collector()
        self._await(
            "kube-controller-manager",
            lambda: self._request("GET", "/api/v1/namespaces/default/serviceaccounts/default")[0] == 200,
        )
        self._await("pod-simulator", lambda: "simulating Pods" in simulator.output())

    def _shut_down(self) -> None:
        self._env_file.unlink(missing_ok=True)
        # The API server's graceful stop waits on open watches, and etcd's log makes a kill safe.
        for name in reversed(list(self._components)):
            self._kill(name)

    def _on_free_port(self, name: str, start: Callable[[int], None]) -> None:
        for _ in range(_PORT_ATTEMPTS - 1):
            with suppress(_PortTakenError):
                return start(free_port())
            self._kill(name)
        return start(free_port())

    def _start_etcd(self, port: int) -> None:
        self._etcd_port, self._etcd_url = port, f"https://127.0.0.1:{port}"
        flags: dict[str, object] = {
            "data-dir": self.directory / "etcd",
            "listen-client-urls": self._etcd_url,
            "advertise-client-urls": self._etcd_url,
            "listen-peer-urls": "https://127.0.0.1:0",
            "initial-advertise-peer-urls": "https://127.0.0.1:0",
            "initial-cluster": "default=https://127.0.0.1:0",
            "enable-grpc-gateway": "false",
            "unsafe-no-fsync": "true",
            # A lone member still waits out an election before it serves. A shorter one needs a costly heartbeat.
            "election-timeout": 500,
            "logger": "zap",
        }
        # Without client certificates, any user of this machine could go around the API server.
        for prefix in ("", "peer-"):
            flags[f"{prefix}cert-file"] = flags[f"{prefix}key-file"] = self._credentials.certificate
            flags[f"{prefix}trusted-ca-file"] = self._credentials.authority
            flags[f"{prefix}client-cert-auth"] = "true"
        self._spawn_binary("etcd", flags)
        self._await("etcd", lambda: self._request("GET", "/health", port=port)[0] == 200)

    def _start_api_server(self, port: int) -> None:
        self._api_port = port
        credentials, gates = self._credentials, "WatchList=false" if self._has_feature_gate("WatchList") else ""
        self._spawn_binary(
            "kube-apiserver",
            {
                "bind-address": "127.0.0.1",
                "advertise-address": "127.0.0.1",
                "secure-port": port,
                # The default reconciler refuses a loopback address.
                "endpoint-reconciler-type": "none",
                "tls-cert-file": credentials.certificate,
                "tls-private-key-file": credentials.certificate,
                "etcd-servers": self._etcd_url,
                "etcd-cafile": credentials.authority,
                "etcd-certfile": credentials.certificate,
                "etcd-keyfile": credentials.certificate,
                "client-ca-file": credentials.authority,
                "token-auth-file": credentials.token_file,
                "authorization-mode": "RBAC",
                "service-account-issuer": "https://kubernetes.default.svc",
                "service-account-key-file": credentials.signing_key,
                "service-account-signing-key-file": credentials.signing_key,
                "service-cluster-ip-range": "10.96.0.0/16",
                # A call to a webhook or an aggregated API then fails for want of endpoints, instead of dialling a
                # cluster IP on the machine's real network.
                "enable-aggregator-routing": "true",
                "allow-privileged": "true",
                # This etcd cannot serve streaming lists, and with them on, a watch that names no resource version
                # is taken for one and fails.
                "feature-gates": gates,
                # Only the node lifecycle controller, which is off, would lift this plugin's taint from a new Node.
                "disable-admission-plugins": "TaintNodesByCondition",
            },
        )
        self._await("kube-apiserver", lambda: self._request("GET", "/readyz")[0] == 200)

    def _has_feature_gate(self, name: str) -> bool:
        """A server refuses to start with a gate that it does not know."""
        with suppress(OSError):
            usage = subprocess.run([self._binaries / "kube-apiserver", "--help"], capture_output=True).stdout
            return re.search(rf"\b{name}=".encode(), usage) is not None
        return False

    def _spawn_pod_simulator(self) -> Process:
        # -P, or an operator.py in the working directory would shadow the standard library's.
        module = "reconciler.testing.cluster.pods"
        return self._spawn("pod-simulator", [sys.executable, "-P", "-m", module, self.kubeconfig])

    def _spawn_controller_manager(self) -> None:
        # Admission policies and webhooks know it by the user name that it has in a real cluster.
        user = {"as": "system:kube-controller-manager", "as-groups": ["system:masters"]}
        kubeconfig = self.directory / "kubeconfig.kube-controller-manager"
        self._credentials.write_kubeconfig(kubeconfig, self.url, {"token": self._credentials.admin_token, **user})
        self._spawn_binary(
            "kube-controller-manager",
            {
                "kubeconfig": kubeconfig,
                "secure-port": 0,
                "leader-elect": "false",
                # Simulated Nodes send no heartbeats, so this controller would soon evict their Pods.
                "controllers": "*,-nodelifecycle",
                "kube-api-qps": 1000,
                "kube-api-burst": 2000,
                "root-ca-file": self._credentials.authority,
                "service-account-private-key-file": self._credentials.signing_key,
                # It creates this folder, by default under /usr.
                "flex-volume-plugin-dir": self.directory / "volume-plugins",
            },
        )

    def _await_garbage_collector(self) -> None:
        # The collector starts work once it has listed every kind, and shows that only by collecting something.
        configmaps = "/api/v1/namespaces/kube-system/configmaps"
        name = "garbage-collector-probe"
        owner = {"apiVersion": "v1", "kind": "ConfigMap", "name": f"{name}-owner", "uid": "absent"}
        probe = {"metadata": {"name": name, "ownerReferences": [owner]}}
        self._await("kube-apiserver", lambda: self._request("POST", configmaps, probe)[0] in (201, 409))
        self._await("kube-controller-manager", lambda: self._request("GET", f"{configmaps}/{name}")[0] == 404)

    def _spawn_binary(self, name: str, flags: dict[str, object]) -> None:
        self._spawn(name, [self._binaries / name, *(f"--{flag}={value}" for flag, value in flags.items())])

    def _spawn(self, name: str, argv: Sequence[str | Path]) -> Process:
        # etcd reads flags from ETCD_* too, and nothing here talks to anything but loopback.
        env = {
            key: value
            for key, value in os.environ.items()
            if not key.startswith(("ETCD_", "KUBERNETES_SERVICE_")) and not key.lower().endswith("_proxy")
        }
        try:
            process = Process(argv, log=self.directory / "logs" / f"{name}.log", env=env)
        except OSError as error:
            advice = "; run `softwareupdate --install-rosetta`" if error.errno == _EBADARCH else ""
            raise LocalClusterError(f"cannot start {name}: {error}{advice}") from error
        self._components[name] = process
        return process

    def _kill(self, name: str) -> None:
        if process := self._components.pop(name, None):
            process.kill()

    def _await(self, name: str, ready: Callable[[], bool]) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while time.monotonic() < deadline:
            self._check_components()
            with suppress(OSError, http.client.HTTPException):
                if ready():
                    return
            time.sleep(0.05)
        raise LocalClusterError(f"{name} was not ready after {_START_SECONDS} s. {_log_tail(self._components[name])}")

    def _check_components(self) -> None:
        for name, process in list(self._components.items()):
            # The second look is for `wait` in one thread and `stop_api_server` in another.
            if (code := process.returncode) is not None and self._components.get(name) is process:
                tail = _log_tail(process)
                ending = f"was killed by signal {-code}" if code < 0 else f"exited with code {code}"
                error = _PortTakenError if "address already in use" in tail else LocalClusterError
                raise error(f"{name} {ending}. {tail}")

    def _request(self, method: str, path: str, body: Any = None, *, port: int | None = None) -> tuple[int, str]:
        headers = {"Authorization": f"Bearer {self._credentials.admin_token}", "Content-Type": "application/json"}
        # http.client, unlike urllib, pays no attention to proxy variables.
        connection = http.client.HTTPSConnection("127.0.0.1", port or self._api_port, timeout=5, context=self._tls)
        with closing(connection):
            connection.request(method, path, None if body is None else json.dumps(body), headers)
            response = connection.getresponse()
            return response.status, response.read().decode()


def free_port() -> int:
    # Below the ephemeral range, so that no outgoing connection takes the API server's port while it is stopped.
    # SystemRandom, because test runners seed the shared generator alike in every worker.
    for port in random.SystemRandom().sample(range(20000, 32000), 100):
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port
    raise LocalClusterError("found no free port on 127.0.0.1")


def _log_tail(process: Process) -> str:
    return "\n".join([f"The end of {process.log}:", *process.output().splitlines()[-_LOG_TAIL_LINES:]])
