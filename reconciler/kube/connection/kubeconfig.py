"""Which cluster to talk to, and as whom: from kubeconfig files or the Pod's service account."""

import base64
import os
import socket
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import yaml
from kubernetes_asyncio.client import Configuration
from kubernetes_asyncio.config.incluster_config import SERVICE_TOKEN_FILENAME, InClusterConfigLoader
from kubernetes_asyncio.config.kube_config import ConfigNode, KubeConfigMerger
from yarl import URL

from reconciler.kube.connection.addresses import AddressRule
from reconciler.kube.connection.proxies import choose_proxy
from reconciler.kube.errors import ConfigurationError
from reconciler.kube.files import read_document

Fields = dict[str, Any]
"""A cluster's fields together with its user's, by their names in a kubeconfig."""
SocketFactory = Callable[[tuple[Any, ...]], socket.socket]

PEM_FIELDS = ("certificate-authority", "client-certificate", "client-key")

_NOT_INLINE = (*PEM_FIELDS, "tokenFile", "exec", "auth-provider")
_SERVICE_ACCOUNT = Path(SERVICE_TOKEN_FILENAME).parent
# The library checks no types, and would take `insecure-skip-tls-verify: "false"` for true.
_TYPES: dict[str, dict[str, Any]] = {
    "context": dict.fromkeys(("cluster", "user", "namespace"), str),
    "cluster": {
        **dict.fromkeys(("server", "proxy-url", "tls-server-name"), str),
        **dict.fromkeys(("certificate-authority", "certificate-authority-data"), str),
        "insecure-skip-tls-verify": bool,
        "extensions": list[Fields],
    },
    "user": {
        **dict.fromkeys(("token", "tokenFile", "username", "password", "as", "as-uid"), str),
        **dict.fromkeys(("client-certificate", "client-certificate-data", "client-key", "client-key-data"), str),
        "exec": Fields,
        "auth-provider": Fields,
        "as-groups": list[str],
        "as-user-extra": dict[str, list[str]],
    },
}


@contextmanager
def failing_as(message: str) -> Iterator[None]:
    """The errors of the library and of the parsers are of any type, and can quote a credential."""
    try:
        yield
    except ConfigurationError:
        raise
    except Exception as error:
        mark, reason = getattr(error, "problem_mark", None), getattr(error, "strerror", None)
        detail = f" (line {mark.line + 1})" if mark else f": {reason}" if reason else ""
        raise ConfigurationError(message + detail) from None


@dataclass(frozen=True, repr=False)
class Profile:
    """One context, with absolute paths. A Pod's service account has no `context` and no `files`."""

    origin: str
    """Completes "cannot use ..." in errors."""
    server: str
    proxy: URL | None
    fields: Fields
    namespace: str
    context: str = ""
    files: tuple[str, ...] = ()
    open_socket: SocketFactory | None = None

    def reread(self) -> "Profile":
        """The same context as its files have it now, or this profile if they no longer describe the same server."""
        with suppress(ConfigurationError):
            # A pipe, as from `--kubeconfig <(...)`, can be read only once.
            latest = _from_files(os.pathsep.join(filter(os.path.isfile, self.files)), self.context)
            if latest.server == self.server:
                return replace(self, fields=latest.fields)
        return self


def load_profile(kubeconfig: str | Path | bytes | None, context: str | None) -> Profile:
    if isinstance(kubeconfig, bytes):
        return _from_contents(kubeconfig, context)
    given, home = str(kubeconfig or os.environ.get("KUBECONFIG") or ""), "~/.kube/config"
    in_pod = not given and not context and os.environ.get("KUBERNETES_SERVICE_HOST")
    # Unlike pathlib's, these functions do not raise for a home that is unknown or closed to us.
    if in_pod and (os.path.exists(_SERVICE_ACCOUNT / "token") or not os.path.exists(os.path.expanduser(home))):  # noqa: PTH110, PTH111
        return _from_service_account()
    return _from_files(given or home, context)


async def confined(profile: Profile, allowed_addresses: Iterable[str]) -> Profile:
    """The same profile, held to the `AddressRule`."""
    rule, server = AddressRule(allowed_addresses), URL(profile.server)
    # A request's own path would become part of the fragment, which leaves the whole path to the kubeconfig.
    if server.raw_fragment:
        raise ConfigurationError(f"cannot use {profile.origin}: its server must not have a # in it")
    await rule.check("server", server)
    if profile.proxy and "proxy-url" not in profile.fields:
        # Every socket leads to the proxy of our own environment, which an administrator chose.
        return profile
    if profile.proxy:
        await rule.check("proxy-url", profile.proxy)
    return replace(profile, open_socket=partial(rule.open_socket, (profile.proxy or server).scheme))


def _from_service_account() -> Profile:
    origin, token, authority = "the Pod's service account", _SERVICE_ACCOUNT / "token", _SERVICE_ACCOUNT / "ca.crt"
    found, environment = Configuration(), {"KUBERNETES_SERVICE_PORT": "443", **os.environ}
    advice = "set automountServiceAccountToken, or pass --kubeconfig"
    with failing_as(f"cannot use {origin}: {authority} or {token} is missing or unreadable; {advice}"):
        InClusterConfigLoader(str(token), str(authority), environ=environment).load_and_set(found)
    namespace = ""
    with suppress(OSError):
        namespace = (_SERVICE_ACCOUNT / "namespace").read_text(errors="replace").strip()
    server = _checked_server(origin, str(found.host))
    fields = {"server": server, "certificate-authority": str(authority), "tokenFile": str(token)}
    return Profile(origin, server, choose_proxy(server, "", os.environ), fields, namespace or "default")


class _Merger(KubeConfigMerger):
    def load_config(self, path: str) -> None:
        """The library's own fails on an empty file, and on one that is not in the locale's encoding."""
        self.config_merged = self.config_merged or ConfigNode("kubeconfig", {f"{each}s": [] for each in _TYPES})
        with failing_as(f"cannot use {path}: it cannot be read as a kubeconfig"):
            file = Path(path).absolute()
            if (document := yaml.load(file.read_bytes(), yaml.CSafeLoader)) is not None:
                self.add(str(file), document)

    def add(self, origin: str, document: Fields) -> None:
        self.config_files[origin] = document
        for section in ("clusters", "contexts", "users"):
            self._merge(section, [each | {"name": str(each["name"])} for each in document.get(section) or ()], origin)


def _from_contents(data: bytes, context: str | None) -> Profile:
    """Someone else wrote this kubeconfig, so it may neither run a program here nor send one of our files away."""
    origin, merger = "the kubeconfig", _Merger(os.devnull)
    with failing_as(f"cannot use {origin}: it is not the YAML or JSON of one"):
        merger.add(origin, read_document(Path(origin), data))
    profile = _choose_context(merger, origin, context)
    if refused := [name for name in _NOT_INLINE if name in profile.fields]:
        inline = "token, certificate-authority-data, client-certificate-data and client-key-data"
        raise ConfigurationError(f"cannot use {origin}: it has {refused[0]}, and only {inline} are accepted")
    return replace(profile, files=())


def _from_files(origin: str, context: str | None) -> Profile:
    # Given no file that exists, the library would log a line of its own.
    merger = _Merger(f"{origin}{os.pathsep}{os.devnull}")
    if not merger.config_files:
        raise ConfigurationError(f"no cluster is configured: {origin} is missing or empty; pass --kubeconfig")
    return _choose_context(merger, origin, context)


def _choose_context(merger: _Merger, origin: str, context: str | None) -> Profile:
    # As in kubectl, the first file to name one wins. The library would take the last.
    named = (str(name) for document in merger.config_files.values() if (name := document.get("current-context")))
    context = context or next(named, None)
    if not context:
        raise ConfigurationError(f"cannot use {origin}: it has no current-context; set one, or pass --context")

    def entry(section: str, name: str) -> Fields:
        assert merger.config
        if not (node := merger.config[f"{section}s"].get_with_name(name, safe=True)):
            raise ConfigurationError(f"cannot use {origin}: it has no {section} named {name!r}")
        return _checked_fields(node, section, f"cannot use {node.path}: {section} {name!r}")

    chosen = entry("context", context)
    fields = entry("cluster", chosen.get("cluster", ""))
    server = fields["server"] = _checked_server(origin, fields.get("server", ""))
    # As kubectl does, keep credentials off a connection that is not encrypted.
    if "user" in chosen and server.startswith("https:"):
        fields |= entry("user", chosen["user"])
    proxy = choose_proxy(server, fields.get("proxy-url", ""), os.environ)
    return Profile(origin, server, proxy, fields, chosen.get("namespace", "default"), context, (*merger.config_files,))


def _checked_fields(node: ConfigNode, section: str, subject: str) -> Fields:
    """The fields that are set, with their paths taken from the folder of the file that holds them."""
    fields, folder = {}, Path(node.path or "").parent
    for name, shape in _TYPES[section].items():
        with failing_as(f"{subject}: {name} has the wrong type"):
            if (value := (node.safe_get(section) or {}).get(name)) not in (None, ""):
                fields[name] = msgspec.convert(value, shape)
    fields |= {name: str(folder / fields[name]) for name in (*PEM_FIELDS, "tokenFile") if name in fields}
    # A bare command name is for PATH to find.
    if os.sep in (command := str(fields.get("exec", {}).get("command"))):
        fields["exec"]["command"] = str(folder / command)
    return fields


def _checked_server(origin: str, server: str) -> str:
    with suppress(ValueError):
        url = URL(server)
        if url.scheme in ("http", "https") and url.host and not (url.user or url.password or url.query_string):
            return str(url).rstrip("/")
    raise ConfigurationError(f"cannot use {origin}: its cluster needs a server, such as https://example.com:6443")


def flatten(fields: Fields) -> Fields:
    """With the present contents of each file in place of its path, so that a rotation shows as a difference."""
    flat = {name: value for name, value in fields.items() if not name.endswith(("-data", "File"))}
    for name in PEM_FIELDS:
        if data := fields.get(f"{name}-data"):
            with failing_as(f"its {name}-data is not base64"):
                flat[name] = base64.b64decode(data)
        elif name in fields:
            flat[name] = _read(name, fields[name])
    # The library's order is the reverse of kubectl's: tokenFile, then token, and a plugin only when there is neither.
    if (path := fields.get("tokenFile")) and ("token" not in fields or os.access(path, os.R_OK)):
        flat["token"] = _read("tokenFile", path).decode(errors="replace").strip() or fields.get("token", "")
        if not flat["token"]:
            raise ConfigurationError(f"its tokenFile {path} is empty")
    if "token" in flat:
        flat["token"] = flat["token"].strip()
    if flat.keys() & {"token", "username", "client-certificate"}:
        return {name: value for name, value in flat.items() if name not in ("exec", "auth-provider")}
    return flat


def _read(name: str, path: str) -> bytes:
    # Someone may have pasted the credential itself where its path belongs.
    shown = f" {path}" if path.isprintable() and len(path) < 256 else ""
    with failing_as(f"cannot read its {name}{shown}"):
        return Path(path).read_bytes()
