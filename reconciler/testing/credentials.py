"""Certificates, keys and kubeconfig files for servers on loopback."""

import base64
import os
import secrets
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path

import yaml

from reconciler.testing.errors import require_local_extra


class Credentials:
    """The secrets of one server, kept in `folder` and made on first use.

    `certificate` holds its private key too, and is good for 127.0.0.1 both as a server and as a client.
    """

    def __init__(self, folder: Path) -> None:
        self.authority = folder / "authority.pem"
        self.authority_key = folder / "authority-key.pem"
        self.certificate = folder / "certificate.pem"
        self.signing_key = folder / "service-account.pem"
        self.token_file = folder / "tokens.csv"
        if not folder.exists():
            self._generate(folder)
        self.admin_token = self.token_file.read_text().partition(",")[0]

    def _generate(self, folder: Path) -> None:
        require_local_extra("trustme")
        import trustme

        authority = trustme.CA()
        contents = {
            self.authority: authority.cert_pem.bytes(),
            self.authority_key: authority.private_key_pem.bytes(),
            self.certificate: authority.issue_cert("127.0.0.1", "localhost").private_key_and_cert_chain_pem.bytes(),
            self.signing_key: trustme.CA().private_key_pem.bytes(),
            self.token_file: f"{secrets.token_hex(24)},admin,admin,system:masters\n".encode(),
        }
        staging = folder.with_suffix(".partial")
        shutil.rmtree(staging, ignore_errors=True)
        staging.mkdir(mode=0o700)
        for path, content in contents.items():
            write_private(staging / path.name, content.decode())
        staging.rename(folder)

    def write_kubeconfig(self, path: Path, url: str, user: Mapping[str, object], namespace: str = "default") -> None:
        authority = base64.b64encode(self.authority.read_bytes()).decode()
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "local",
            "clusters": [{"name": "local", "cluster": {"server": url, "certificate-authority-data": authority}}],
            "users": [{"name": "local", "user": dict(user)}],
            "contexts": [{"name": "local", "context": {"cluster": "local", "user": "local", "namespace": namespace}}],
        }
        write_private(path, yaml.safe_dump(config, sort_keys=False))


def write_private(path: Path, text: str) -> None:
    """Replace `path` in one step with a file that only its owner can read."""
    descriptor, partial = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    with os.fdopen(descriptor, "w") as file:
        file.write(text)
    Path(partial).replace(path)
