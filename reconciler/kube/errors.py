"""What can go wrong between here and the API server, as types."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import msgspec


class KubeError(Exception):
    """Anything that stopped a request to Kubernetes."""


class ConfigurationError(KubeError):
    """The process cannot work as it was set up: its kubeconfig, its flags, its CRDs or its controllers."""


class AddressRefused(ConfigurationError):
    """Someone else's kubeconfig leads to an address that an administrator has not allowed."""


class Unreachable(KubeError):
    """No answer came. A write may or may not have happened."""


class KindNotServed(KubeError):
    """The server has no such kind, so it has no objects of it either."""

    def __init__(self, kind: str) -> None:
        super().__init__(f"this cluster does not serve {kind}; install its CRD")


class RevisionsWentBackwards(KubeError):
    """The server is behind what it told us earlier, as after a restore of etcd. No cache can be trusted."""


class ApiError(KubeError):
    """The server answered with an error status."""

    def __init__(self, action: str, code: int, status: Mapping[str, Any], retry_after: float | None = None) -> None:
        self.code = code
        """The HTTP status code."""
        self.reason: str = status.get("reason") or f"HTTP {code}"
        """The server's one-word reason, such as `AlreadyExists`."""
        self.message: str = status.get("message") or self.reason
        """The server's explanation."""
        details = status.get("details") or {}
        self.causes: list[dict[str, str]] = details.get("causes") or []
        """The entries of the reply's `details.causes`, such as each field that failed validation."""
        self.absent: str = details.get("name", "") if (code, self.reason) == (404, "NotFound") else ""
        """The name of the object, if the API server itself says that it does not exist. No other 404 proves that."""
        self.retry_after = retry_after
        """The seconds in the `Retry-After` header, or None."""
        super().__init__(f"cannot {action}: {self.message}")

    @property
    def refused(self) -> bool:
        """Whether the request certainly changed nothing. After a 5xx or a timeout it may have."""
        return self.code < 500 and self.code != 408

    @property
    def busy(self) -> bool:
        """Whether the code is 429 or a 5xx, so that a later try may succeed."""
        return self.code == 429 or self.code >= 500


class Unauthorized(ApiError):
    """401: the credentials were rejected."""


class Forbidden(ApiError):
    """403: RBAC, admission or a quota said no."""


class NotFound(ApiError):
    """404: the object, its namespace or its kind is absent, or something on the way to the server says so."""


class Conflict(ApiError):
    """409: the object exists already, or a precondition no longer holds."""


class Expired(ApiError):
    """410: the resource version or continue token is too old."""


class UnprocessableEntity(ApiError):
    """422: the object failed validation. `causes` has the fields."""


class TooManyRequests(ApiError):
    """429: the server is shedding load, or a disruption budget refused an eviction."""


_BY_CODE: dict[int, type[ApiError]] = {
    401: Unauthorized,
    403: Forbidden,
    404: NotFound,
    409: Conflict,
    410: Expired,
    422: UnprocessableEntity,
    429: TooManyRequests,
}


class _Status(msgspec.Struct):
    code: int = 0
    reason: str = ""
    message: str = ""
    details: dict[str, Any] | None = None


@contextmanager
def expecting_json(action: str) -> Iterator[None]:
    """A proxy or a login page can answer 200 with anything. That is no answer from the server."""
    try:
        yield
    except (msgspec.DecodeError, UnicodeError) as error:
        raise Unreachable(f"cannot {action}: the answer was garbled, or is not the API server's: {error}") from None


def error_from_response(action: str, body: bytes, code: int = 0, retry_after: str = "") -> ApiError:
    """Type a failed response. Without `code`, as inside a watch stream, the Status body supplies it."""
    try:
        status = msgspec.to_builtins(msgspec.json.decode(body, type=_Status))
    except (msgspec.DecodeError, RecursionError):
        # Load balancers and proxies answer in HTML or plain text.
        status = {"message": " ".join(body[:200].decode(errors="replace").split())}
    code = code or status.get("code") or 500
    return _BY_CODE.get(code, ApiError)(action, code, status, float(retry_after) if retry_after.isdecimal() else None)
