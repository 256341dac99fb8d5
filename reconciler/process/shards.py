"""The part of the work that a process was given, and how two such parts relate. Pure."""

import hashlib
import itertools
import re
from collections.abc import Iterable, Sequence
from functools import lru_cache

import msgspec

from reconciler.kube.selectors import Selector

_MOST_COMBINATIONS = 256
# What a ReplicaSet adds to its Deployment's name. A long name leaves room for only a part of the template's hash.
_POD_SUFFIX = re.compile(r"-([bcdfghjklmnpqrstvwxz24-9]{1,10}-?)?[bcdfghjklmnpqrstvwxz24-9]{5}$")


class Shard(msgspec.Struct, frozen=True, omit_defaults=True):
    """An empty field stands for all. This is a stored format."""

    namespaces: tuple[str, ...] = ()
    selector: str = ""
    controllers: tuple[str, ...] = ()

    def lease_name(self, operator: str) -> str:
        parts = (",".join(self.namespaces), Selector.parse(self.selector).canonical, ",".join(self.controllers))
        return operator + ("-" + hashlib.sha256("\n".join(parts).encode()).hexdigest()[:10] if any(parts) else "")

    def may_overlap(self, other: "Shard") -> bool:
        pairs = ((self.namespaces, other.namespaces), (self.controllers, other.controllers))
        if any(ours and theirs and {*ours}.isdisjoint(theirs) for ours, theirs in pairs):
            return False
        return not Selector.parse(self.selector).excludes(Selector.parse(other.selector))

    def clashes(self, other: "Shard") -> bool:
        """Whether only one of the two may lead.

        Different selectors may well share no owner, and an owner's journal says which of them has it.
        """
        is_alike = Selector.parse(self.selector) == Selector.parse(other.selector)
        return self.may_overlap(other) and (is_alike or Shard() in (self, other))

    def writes_as(self, namespace: str, selector: str, controller: str) -> bool:
        """Whether this shard puts that namespace and selector in the journals of that controller's owners."""
        return (
            (namespace in self.namespaces if namespace else not self.namespaces)
            and Selector.parse(self.selector) == Selector.parse(selector)
            and controller in (self.controllers or (controller,))
        )


@lru_cache(maxsize=1024)
def shard_named(
    lease: str, operator: str, namespaces: tuple[tuple[str, ...], ...], selector: str, controllers: tuple[str, ...]
) -> Shard | None:
    """The shard whose Lease has this name, if it has this selector, one of these lists, and some of the controllers."""
    shards = (Shard(each, selector, chosen) for each in namespaces for chosen in choices_of(controllers))
    return next((each for each in shards if each.lease_name(operator) == lease), None)


def choices_of(controllers: Sequence[str]) -> Iterable[tuple[str, ...]]:
    """What `--controllers` can select, or could in a release that had fewer of those named `a.b`, which run with `a`."""
    subsets = (
        each for size in range(len(controllers) + 1) for each in itertools.combinations(sorted(controllers), size)
    )
    whole = (each for each in subsets if {name.partition(".")[0] for name in each} & {*controllers} <= {*each})
    return itertools.islice(whole, _MOST_COMBINATIONS)


def workload_of(host: str) -> str:
    """The Deployment of a Pod with this host name. Any other host stands for itself."""
    return _POD_SUFFIX.sub("", host)
