"""How a simulated service outside Kubernetes joins the local cluster and crash tests, which never import it."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from importlib.metadata import entry_points
from pathlib import Path
from typing import Protocol

from reconciler.testing.proxy.faults import Respond
from reconciler.testing.proxy.requests import RawRequest, Request


@dataclass(frozen=True)
class OutsideResource:
    """Something that a service created, whether or not it still exists. Times are seconds on the tenant's clock.

    `attributes` is plain data without the ids and tokens that the service knows to differ between equal runs.
    """

    kind: str
    """The sort of resource, such as an instance or a host."""
    id: str
    """The resource's id in the service."""
    created: float
    """When the resource was created."""
    ended: float | None
    """When the resource was deleted, or None if it still exists."""
    attributes: Mapping[str, object]
    """The fields that the crash explorer compares between runs."""
    named: bool = False
    """The client chose the id, so it is compared as any other text is."""
    place: str = ""
    """Where it is, if the tenant has more than its usual place: another account, say. Each is counted by itself."""

    @property
    def alive(self) -> bool:
        """Whether the resource still exists."""
        return self.ended is None


class OutsideTenant(Protocol):
    """A part of a service that shares no state with any other."""

    def environment(self) -> dict[str, str]:
        """The variables that point a client at this tenant."""

    def record(self) -> Sequence[OutsideResource]:
        """Everything ever created here, as it truly is, whatever the service's API would show."""


class OutsideService(Protocol):
    """A service on loopback. Its methods block, and those that need it running raise `LocalClusterError` if not.

    To inject faults, put `FaultProxy(service.url, service.describe, error_body=service.error_body)` in front of it,
    and give the client the proxy's URL in `endpoint_variable`.
    """

    @property
    def name(self) -> str:
        """A short name, which is also the `group` of its requests."""

    @property
    def url(self) -> str:
        """The URL at which the running service listens."""

    @property
    def endpoint_variable(self) -> str:
        """The variable of `environment` that holds `url`."""

    @property
    def unset_variables(self) -> Sequence[str]:
        """Variables that a client must not inherit, because they could lead it to the real service."""

    def running(self, directory: Path, kubeconfig: Path | None = None) -> AbstractContextManager[object]:
        """Serve for a `with` block, with files under `directory`, beside the cluster of `kubeconfig`."""

    def check(self) -> None:
        """Raise `LocalClusterError` if it has died."""

    def environment(self) -> dict[str, str]:
        """The variables that point a client at the default tenant."""

    def tenant(self, settings: Mapping[str, object] | None = None) -> OutsideTenant:
        """A fresh tenant. `settings` are the service's own, and a bad one raises ValueError."""

    def describe(self, raw: RawRequest) -> Request:
        """Say what a request means in this service's API, such as its verb and whether it is a write."""

    def error_body(self, fault: Respond) -> tuple[str, bytes]:
        """The content type and body with which the service would report `fault`."""


def installed_services() -> list[OutsideService]:
    """A new instance of each service that a package offers under the entry point group `reconciler.services`."""
    return [entry.load()() for entry in sorted(entry_points(group="reconciler.services"), key=lambda each: each.name)]
