"""A TLS context from certificates held in memory."""

import os
import ssl
import tempfile
from dataclasses import dataclass
from pathlib import Path

from reconciler.kube.errors import ConfigurationError


@dataclass(frozen=True, repr=False)
class Certificates:
    """PEM text. Without an `authority`, the system's are trusted."""

    authority: bytes | None
    certificate: bytes | None
    key: bytes | None
    insecure: bool

    def context(self) -> ssl.SSLContext:
        # Not `create_default_context`: from Python 3.13 its strict checks refuse the CAs of many older clusters.
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        # As in kubectl, an intermediate authority is trusted without its root.
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        if self.insecure:
            context.check_hostname = False
            context.verify_mode = ssl.CERT_NONE
        elif self.authority is None:
            context.load_default_certs()
        else:
            try:
                context.load_verify_locations(cadata=self.authority.decode("ascii", errors="ignore"))
            except (ssl.SSLError, ValueError):
                raise ConfigurationError("its certificate authority is not a PEM certificate") from None
        if self.certificate is not None:
            try:
                _load_chain(context, b"\n".join((self.certificate, self.key or b"")))
            except ssl.SSLError:
                raise ConfigurationError(
                    "its client certificate and key are not a matching, unencrypted pair"
                ) from None
            except OSError as error:
                raise ConfigurationError(f"cannot load its client certificate: {error.strerror}") from None
        return context


def _load_chain(context: ssl.SSLContext, pem: bytes) -> None:
    # The ssl module reads keys only from files. One in memory keeps the key off the disk, which may be read-only too.
    in_memory = hasattr(os, "memfd_create") and Path("/proc/self/fd").is_dir()
    with os.fdopen(os.memfd_create("key"), "wb") if in_memory else tempfile.NamedTemporaryFile() as file:
        file.write(pem)
        file.flush()
        # Given no password, OpenSSL would ask the terminal for one.
        context.load_cert_chain(f"/proc/self/fd/{file.fileno()}" if in_memory else file.name, password="")
