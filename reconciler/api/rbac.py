"""The permissions that controllers and adapters say they need."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Self

from reconciler.kube.kinds import KindName, guess_plural

READ = ("get", "list", "watch")


@dataclass(frozen=True)
class Rule:
    """An RBAC rule for the operator's role, such as `Rule("", "pods/eviction", ["create"])`."""

    group: str
    """The API group. The core group is the empty string."""
    resource: str
    """The plural name, with a subresource if there is one."""
    verbs: Sequence[str] = READ
    """What is allowed. The default is `get`, `list` and `watch`."""
    _: KW_ONLY
    resource_names: Sequence[str] | None = None
    """Limits the rule to objects with these exact names, in any namespace."""

    def __post_init__(self) -> None:
        for field, value in (("verbs", self.verbs), ("resource_names", self.resource_names)):
            if isinstance(value, str):
                raise TypeError(f"the rule for {self.resource}: {field} must be a list, such as [{value!r}]")
        # To RBAC an empty list means every object, and a star is a name like any other.
        names = self.resource_names
        if names is not None and not (names and all(each and "*" not in each for each in names)):
            raise ValueError(f"the rule for {self.resource}: resource_names must be exact names; leave it out for all")

    @classmethod
    def for_kind(cls, kind: str, verbs: Sequence[str] = READ, *, resource_names: Sequence[str] | None = None) -> Self:
        """The rule for a kind such as `apps/v1/Deployment` whose plural is the conventional one."""
        name = KindName.parse(kind)
        return cls(name.group, guess_plural(name.kind), verbs, resource_names=resource_names)
