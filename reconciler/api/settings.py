"""How an operator process is to run."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The flags of `run`, for programs that call `Operator.run` themselves. Durations are in seconds."""

    kubeconfig: str | Path | None = None
    context: str | None = None
    namespace: str = ""
    """One, or several separated by commas. Empty for all."""
    selector: str = ""
    controllers: Sequence[str] = ()
    shards: int = 1
    workers: int = 16
    leader_elect: bool = True
    leader_election_namespace: str = ""
    metrics_bind_address: str = "0"
    health_probe_bind_address: str = "0"
    settle_window: float = 300.0
    pass_timeout: float = 120.0
    webhook_bind_address: str = ""
    webhook_url: str = ""
    webhook_certificate_lifetime: float = 365 * 24 * 3600.0

    @property
    def namespaces(self) -> list[str]:
        """Those that are served. One empty name stands for all."""
        return sorted(set(self.namespace.split(",")))
