"""How an operator process is to run."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The flags of `run`, for programs that call `Operator.run` themselves. Durations are in seconds."""

    kubeconfig: str | Path | None = None
    """The kubeconfig file. The default is `$KUBECONFIG`, then the Pod's service account, then `~/.kube/config`."""
    context: str | None = None
    """The context in the kubeconfig. The default is the current one."""
    namespace: str = ""
    """The namespaces whose owners are served, separated by commas. Empty means all."""
    selector: str = ""
    """A label selector. Only the owners that match are served."""
    controllers: Sequence[str] = ()
    """The names of the controllers to run. Empty means all."""
    shards: int = 1
    """How many shards the owners are hashed into. The replicas divide the shards between them."""
    workers: int = 16
    """How many owners of one namespace a controller reconciles at once."""
    leader_elect: bool = True
    """Whether to write only while holding the operator's Lease."""
    leader_election_namespace: str = ""
    """The namespace of the Lease. If empty, it is chosen as `run` chooses it."""
    metrics_bind_address: str = "0"
    """`HOST:PORT` for `/metrics`, or `"0"` for none."""
    health_probe_bind_address: str = "0"
    """`HOST:PORT` for `/healthz` and `/readyz`, or `"0"` for none."""
    settle_window: float = 300.0
    """The longest that a write is assumed to take to become visible."""
    pass_timeout: float = 120.0
    """How long one reconcile may take."""
    webhook_bind_address: str = ""
    """`HOST:PORT` for webhooks. The default is port 9443, or what `webhook_url` says."""
    webhook_url: str = ""
    """The URL at which the API server reaches a process that runs outside the cluster."""
    webhook_certificate_lifetime: float = 365 * 24 * 3600.0
    """How long the webhooks' certificate is valid. It is replaced after two thirds of that time."""

    @property
    def namespaces(self) -> list[str]:
        """`namespace` as a list. A list with only the empty string means all namespaces."""
        return sorted(set(self.namespace.split(",")))
