"""What is to be installed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum

from reconciler.controller.operator import BaseOperator
from reconciler.kube.kinds import Object


class InstallScope(StrEnum):
    ALL = "all"
    CRDS = "crds"
    RESOURCES = "resources"

    @property
    def has_crds(self) -> bool:
        return self is not InstallScope.RESOURCES

    @property
    def has_resources(self) -> bool:
        return self is not InstallScope.CRDS


@dataclass(frozen=True, kw_only=True)
class InstallOptions:
    """What an `install_options` function adds to the operator's Deployment. Values reach the process as written."""

    args: Sequence[str] = ()
    """Further arguments of `run`, each as `--flag=value`."""
    env: Mapping[str, str] = field(default_factory=dict)
    service_account_annotations: Mapping[str, str] = field(default_factory=dict)
    sticky_flags: Sequence[str] = ()
    """Flags that say where the owners' resources are. While owners exist, `install` will not change or drop one."""
    env_from_secrets: Sequence[str] = ()
    """Secrets in the operator's namespace, each key of which becomes a variable."""

    def __or__(self, other: "InstallOptions") -> "InstallOptions":
        return InstallOptions(
            args=[*self.args, *other.args],
            env={**self.env, **other.env},
            service_account_annotations={**self.service_account_annotations, **other.service_account_annotations},
            sticky_flags=[*self.sticky_flags, *other.sticky_flags],
            env_from_secrets=[*self.env_from_secrets, *other.env_from_secrets],
        )


@dataclass(frozen=True, kw_only=True)
class Installation:
    operator: BaseOperator
    crds: Sequence[Object]
    """The operator's own, and any further ones."""
    namespace: str
    image: str
    replicas: int
    options: InstallOptions = field(default_factory=InstallOptions)

    @property
    def name(self) -> str:
        return self.operator.name
