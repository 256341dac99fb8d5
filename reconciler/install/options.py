"""What is to be installed."""

from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum

from reconciler.kube.client import Client
from reconciler.kube.kinds import Object
from reconciler.operator import Operator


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
    """Environment variables for the operator's container."""
    service_account_annotations: Mapping[str, str] = field(default_factory=dict)
    """Annotations for the operator's ServiceAccount."""
    sticky_flags: Sequence[str] = ()
    """Flags that say where the owners' resources are, such as a region.

    While owners exist, `install` refuses to add, change or drop one of these, since that would strand the resources.
    """
    env_from_secrets: Sequence[str] = ()
    """Secrets in the operator's namespace, each key of which becomes a variable."""
    sticky_checks: Mapping[str, Callable[[Object, str, str], str]] = field(default_factory=dict)
    """Maps a sticky flag to a function that says whether a change would strand one owner, if not all are affected.

    The function gets an owner, the flag's running value and its new value, each empty if unset. With no Deployment,
    both values are the new one. It returns a reason such as "has machines in eu-west-1", or the empty string.
    """
    sticky_defaults: Mapping[str, Callable[[Client], Awaitable[str]]] = field(default_factory=dict)
    """Maps a sticky flag to a function that reads, from the cluster, the value that `run` uses without the flag.

    The checks then get that value. The installer's printed role allows reading the Namespace `kube-system`.
    """
    setting_names: Mapping[str, str] = field(default_factory=dict)
    """Maps a flag of `install` to the variable or annotation that it sets, so that `--drop` accepts the flag too."""

    def __or__(self, other: "InstallOptions") -> "InstallOptions":
        return InstallOptions(
            args=[*self.args, *other.args],
            env={**self.env, **other.env},
            service_account_annotations={**self.service_account_annotations, **other.service_account_annotations},
            sticky_flags=[*self.sticky_flags, *other.sticky_flags],
            env_from_secrets=[*self.env_from_secrets, *other.env_from_secrets],
            sticky_checks={**self.sticky_checks, **other.sticky_checks},
            sticky_defaults={**self.sticky_defaults, **other.sticky_defaults},
            setting_names={**self.setting_names, **other.setting_names},
        )


@dataclass(frozen=True, kw_only=True)
class Carry:
    """What the command line left unsaid, and so stays as the running operator has it."""

    defaults: InstallOptions = field(default_factory=InstallOptions)
    """The options when no flag is given. Whatever differs from these was asked for."""
    stated: InstallOptions = field(default_factory=InstallOptions)
    """Options that count as asked for although they equal the defaults."""
    unset: Collection[str] = ()
    """Those of `image` and `replicas` that were not given."""
    drop: Sequence[str] = ()
    """Names of the settings that are not to be kept."""


@dataclass(frozen=True, kw_only=True)
class Installation:
    operator: Operator
    crds: Sequence[Object]
    """The operator's own, and any further ones."""
    namespace: str
    image: str
    replicas: int
    options: InstallOptions = field(default_factory=InstallOptions)
    carry: Carry = field(default_factory=Carry)

    @property
    def name(self) -> str:
        return self.operator.name
