"""Exec plugins."""

import base64
import math
import os
import re
import signal
import subprocess
import sys
import time
from contextlib import suppress

import anyio
import msgspec
from anyio.abc import ByteReceiveStream
from kubernetes_asyncio.config.dateutil import parse_rfc3339
from kubernetes_asyncio.config.exec_provider import ExecProvider
from kubernetes_asyncio.config.kube_config import ConfigNode

from reconciler.kube.connection.kubeconfig import Fields, failing_as
from reconciler.kube.errors import ConfigurationError

_OUTPUT_KEPT = 1 << 20
_GROUP = "client.authentication.k8s.io"
_LIKE_A_KEY = re.compile(r"(?=[\w+/=.~-]*\d)[\w+/=.~-]{20,}")


class Plugin(ExecProvider):
    """The library's `run` cannot be killed, shares our stdin, lacks `provideClusterInfo`, and quotes all of stderr."""

    def __init__(self, fields: Fields, timeout: float) -> None:
        self._fields, self._entry, self._timeout = fields, fields["exec"], timeout
        with failing_as("its exec plugin needs a command and an apiVersion, and text in its args and env"):
            super().__init__(ConfigNode("exec", self._entry))
            msgspec.convert([*self.args, *self.env.values()], list[str])
        self._name = f"the exec plugin {self.args[0]}"
        if self.api_version not in (f"{_GROUP}/v1", f"{_GROUP}/v1beta1"):
            raise ConfigurationError(f"{self._name} needs apiVersion {_GROUP}/v1 or v1beta1")
        if self._entry.get("interactiveMode") == "Always":
            raise ConfigurationError(f"{self._name} has interactiveMode Always, but plugins get no input here")

    async def issue(self) -> tuple[Fields, float]:
        """The credential, as flattened fields, and the seconds for which it is good."""
        output = await self._output()
        with failing_as(f"{self._name} did not print an ExecCredential"):
            answer = msgspec.json.decode(output)
            version, status = answer["apiVersion"], answer["status"]
            issued = {
                "token": (status.get("token") or "").strip(),
                "client-certificate": (status.get("clientCertificateData") or "").encode(),
                "client-key": (status.get("clientKeyData") or "").encode(),
            }
            expiry = status.get("expirationTimestamp")
            lifetime = parse_rfc3339(expiry).timestamp() - time.time() if expiry else math.inf
        if version != self.api_version:
            raise ConfigurationError(f"{self._name} did not answer in {self.api_version}; correct its apiVersion")
        if not issued["token"] and not (issued["client-certificate"] and issued["client-key"]):
            raise ConfigurationError(f"{self._name} printed neither a token nor a certificate with its key")
        return {name: value for name, value in issued.items() if value}, lifetime

    async def _output(self) -> bytes:
        output, complaint = bytearray(), bytearray()
        environment = self.env | {"KUBERNETES_EXEC_INFO": self._exec_info()}
        # At a terminal, a plugin may need to show where to log in.
        stderr = None if sys.stderr and sys.stderr.isatty() else subprocess.PIPE
        try:
            process = await anyio.open_process(
                self.args, stdin=subprocess.DEVNULL, stderr=stderr, env=environment, start_new_session=True
            )
        except FileNotFoundError:
            hint = " ".join(str(self._entry.get("installHint") or "install it, or correct the command").split())
            raise ConfigurationError(f"{self._name} was not found: {hint}") from None
        except (OSError, ValueError) as error:
            raise ConfigurationError(f"{self._name} cannot be run: {getattr(error, 'strerror', error)}") from None
        code = None
        async with process:
            try:
                with anyio.move_on_after(self._timeout):
                    async with anyio.create_task_group() as readers:
                        readers.start_soon(_keep_tail, process.stdout, output)
                        readers.start_soon(_keep_tail, process.stderr, complaint)
                    code = await process.wait()
            finally:
                if code is None:
                    # The whole group, because a plugin is often a script around the program that hangs.
                    with suppress(ProcessLookupError, PermissionError):
                        os.killpg(process.pid, signal.SIGKILL)
        if code is None:
            raise ConfigurationError(f"{self._name} gave no answer in {self._timeout:g} s")
        if code:
            raise ConfigurationError(f"{self._name} failed with code {code}: {self._last_line(complaint)}")
        return bytes(output)

    def _exec_info(self) -> str:
        fields, spec = self._fields, Fields(interactive=False)
        if self._entry.get("provideClusterInfo"):
            extensions = {str(each.get("name")): each.get("extension") for each in fields.get("extensions", ())}
            told = {
                key: fields.get(key) for key in ("server", "tls-server-name", "insecure-skip-tls-verify", "proxy-url")
            }
            told["certificate-authority-data"] = base64.b64encode(fields.get("certificate-authority", b"")).decode()
            told["config"] = extensions.get(f"{_GROUP}/exec")
            spec["cluster"] = {key: value for key, value in told.items() if value}
        return msgspec.json.encode({"apiVersion": self.api_version, "kind": "ExecCredential", "spec": spec}).decode()

    def _last_line(self, complaint: bytearray) -> str:
        """That line usually says what to do. What the plugin was given is masked, as is whatever resembles a key."""
        line = "".join(complaint.decode(errors="replace").strip().splitlines()[-1:])
        given = [variable["value"] for variable in self._entry.get("env") or ()]
        given += [arg.partition("=")[2] if arg.startswith("-") else arg for arg in self.args[1:]]
        for text in sorted(given, key=len, reverse=True):
            if len(text) >= 6:
                line = line.replace(text, "***")
        return _LIKE_A_KEY.sub("***", "".join(filter(str.isprintable, line[:1000])))[:300] or "no message"


async def _keep_tail(stream: ByteReceiveStream | None, kept: bytearray) -> None:
    if stream:
        async for chunk in stream:
            kept += chunk
            del kept[:-_OUTPUT_KEPT]
