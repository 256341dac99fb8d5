"""The serving certificate, and the steps by which it is replaced. No I/O. The Secret's keys are a stored format.

Each certificate has a CA of its own, whose key is thrown away. A rotation is three writes to one Secret: add the next
certificate and trust its CA; serve it, once the API server has had that bundle for a while; stop trusting the old CA,
once every replica has had time to switch. After any of them, what is served is trusted.
"""

import base64
import ipaddress
from collections.abc import Collection
from contextlib import suppress
from datetime import datetime, timedelta
from typing import NamedTuple, Self

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

_PEM = serialization.Encoding.PEM
_CLOCK_SKEW = timedelta(hours=1)


class Pair(NamedTuple):
    certificate: bytes
    key: bytes
    authority: bytes

    @classmethod
    def issue(cls, hosts: Collection[str], now: datetime, lifetime: float) -> Self:
        signer, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
        issuer = _name(f"webhook CA {x509.random_serial_number():x}")

        def signed(subject: x509.Name, own: ec.EllipticCurvePrivateKey, *extensions: x509.ExtensionType) -> bytes:
            validity = now - _CLOCK_SKEW, now + timedelta(seconds=lifetime)
            builder = x509.CertificateBuilder(issuer, subject, own.public_key(), x509.random_serial_number(), *validity)
            for each in extensions:
                builder = builder.add_extension(each, critical=isinstance(each, x509.BasicConstraints))
            return builder.sign(signer, hashes.SHA256()).public_bytes(_PEM)

        names = x509.SubjectAlternativeName(map(_alternative_name, sorted(hosts)))
        return cls(
            signed(_name("webhooks"), key, names, x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH])),
            key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()),
            signed(issuer, signer, x509.BasicConstraints(ca=True, path_length=0)),
        )

    @classmethod
    def read(cls, certificate: bytes, key: bytes, bundle: bytes) -> Self | None:
        """None unless the three belong together."""
        with suppress(ValueError, TypeError, UnsupportedAlgorithm, x509.ExtensionNotFound):
            leaf = x509.load_pem_x509_certificate(certificate)
            leaf.extensions.get_extension_for_class(x509.SubjectAlternativeName)
            if serialization.load_pem_private_key(key, None).public_key() == leaf.public_key():
                for authority in x509.load_pem_x509_certificates(bundle):
                    with suppress(ValueError, InvalidSignature):
                        leaf.verify_directly_issued_by(authority)
                        return cls(certificate, key, authority.public_bytes(_PEM))
        return None

    @property
    def hosts(self) -> set[str]:
        extensions = x509.load_pem_x509_certificate(self.certificate).extensions
        return {str(each.value) for each in extensions.get_extension_for_class(x509.SubjectAlternativeName).value}

    def seconds_left(self, now: datetime) -> float:
        return (x509.load_pem_x509_certificate(self.certificate).not_valid_after_utc - now).total_seconds()


class Certificates(NamedTuple):
    serving: Pair
    next: Pair | None = None
    bundle: bytes = b""

    @classmethod
    def read(cls, data: dict[str, str]) -> Self | None:
        def pair(name: str) -> Pair | None:
            return Pair.read(*(base64.b64decode(data.get(key, "")) for key in (f"{name}.crt", f"{name}.key", "ca.crt")))

        return cls(serving, pair("next"), base64.b64decode(data["ca.crt"])) if (serving := pair("tls")) else None

    def data(self) -> dict[str, str | None]:
        """For a merge patch."""
        values = {"ca.crt": self.bundle, "tls.crt": self.serving.certificate, "tls.key": self.serving.key}
        values |= {"next.crt": self.next.certificate, "next.key": self.next.key} if self.next else {}
        return {"next.crt": None, "next.key": None} | {k: base64.b64encode(v).decode() for k, v in values.items()}


class Timing(NamedTuple):
    lifetime: float

    @property
    def interval(self) -> float:
        """Between a replica's reads of the Secret."""
        return min(5.0, self.lifetime / 30)


def advance(
    stored: Certificates | None,
    loaded: Certificates | None,
    hosts: Collection[str],
    now: datetime,
    timing: Timing,
    published_for: float,
) -> Certificates:
    """What the Secret should hold now.

    `loaded` is what this process serves, which bridges the loss of the Secret. `published_for` is how long it has seen
    the Secret as it is, with its bundle in every configuration.
    """
    current = stored or loaded
    if not current or current.serving.seconds_left(now) <= 0:
        pair = Pair.issue(hosts, now, timing.lifetime)
        return Certificates(pair, None, pair.authority)
    serving, following = current.serving, current.next

    def is_good(pair: Pair) -> bool:
        return pair.hosts >= set(hosts) and pair.seconds_left(now) > timing.lifetime / 3

    if not stored or not is_good(following or serving):
        # Other replicas may go by other names.
        pair = Pair.issue({*hosts, *serving.hosts}, now, timing.lifetime)
        # A replica that has yet to switch may still serve under an older CA.
        trusted = current.bundle.replace(following.authority, b"") if following else current.bundle
        return Certificates(serving, pair, trusted + pair.authority)
    if following and published_for >= 2 * timing.interval:
        return Certificates(following, None, current.bundle)
    if not following and published_for >= 6 * timing.interval:
        return Certificates(serving, None, serving.authority)
    return current


def _name(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name)])


def _alternative_name(host: str) -> x509.GeneralName:
    with suppress(ValueError):
        return x509.IPAddress(ipaddress.ip_address(host))
    return x509.DNSName(host)
