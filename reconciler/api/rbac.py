"""The permissions that controllers and adapters say they need."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from reconciler.kube.kinds import KindName, guess_plural

READ = ("get", "list", "watch")


@dataclass(frozen=True)
class Rule:
    """Verbs on one resource, such as `Rule("", "pods/eviction", ["create"])`."""

    group: str
    resource: str
    verbs: Sequence[str] = READ

    @classmethod
    def for_kind(cls, kind: str, verbs: Sequence[str] = READ) -> Self:
        """The rule for a kind such as `apps/v1/Deployment` whose plural is the conventional one."""
        name = KindName.parse(kind)
        return cls(name.group, guess_plural(name.kind), verbs)
