"""The operator's AWS flags."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class AwsSettings:
    region: str = ""
    cluster_id: str = ""
    """By default, the UID of the kube-system namespace."""
    poll_interval: float = 30.0
    sweep_orphans: bool = False
    orphan_grace_period: float = 900.0
    max_instances: int | None = None
    max_hosts: int | None = None
    allowed_addresses: Sequence[str] = ()
    """IP addresses and ranges that a pool's kubeconfig may lead to, though they would otherwise be refused."""
