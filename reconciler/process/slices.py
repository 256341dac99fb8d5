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


class Slice(msgspec.Struct, frozen=True, omit_defaults=True):
    """An empty field stands for all. This is a stored format."""

    namespaces: tuple[str, ...] = ()
    selector: str = ""
    controllers: tuple[str, ...] = ()

    def lease_name(self, operator: str) -> str:
        parts = (",".join(self.namespaces), Selector.parse(self.selector).canonical, ",".join(self.controllers))
        return operator + ("-" + hashlib.sha256("\n".join(parts).encode()).hexdigest()[:10] if any(parts) else "")

    def may_overlap(self, other: "Slice") -> bool:
        pairs = ((self.namespaces, other.namespaces), (self.controllers, other.controllers))
        if any(ours and theirs and {*ours}.isdisjoint(theirs) for ours, theirs in pairs):
            return False
        return not Selector.parse(self.selector).excludes(Selector.parse(other.selector))

    def clashes(self, other: "Slice") -> bool:
        """Whether only one of the two may lead.

        Different selectors may well share no owner, and an owner's journal says which of them has it.
        """
        is_alike = Selector.parse(self.selector) == Selector.parse(other.selector)
        return self.may_overlap(other) and (is_alike or Slice() in (self, other))

    def writes_as(self, namespace: str, selector: str, controller: str) -> bool:
        """Whether this slice puts that namespace and selector in the journals of that controller's owners."""
        return (
            (namespace in self.namespaces if namespace else not self.namespaces)
            and Selector.parse(self.selector) == Selector.parse(selector)
            and controller in (self.controllers or (controller,))
        )


@lru_cache(maxsize=1024)
def slice_named(
    lease: str, operator: str, namespaces: tuple[tuple[str, ...], ...], selector: str, controllers: tuple[str, ...]
) -> Slice | None:
    """The slice whose Lease has this name, if it has this selector, one of these lists, and some of the controllers."""
    slices = (Slice(each, selector, chosen) for each in namespaces for chosen in choices_of(controllers))
    return next((each for each in slices if each.lease_name(operator) == lease), None)


def choices_of(controllers: Sequence[str]) -> Iterable[tuple[str, ...]]:
    """What `--controllers` can select, fewest first. A controller named `a.b` runs with `a`.

    Then come the same without one such companion, as a release that lacked it would have selected them.
    """
    names = sorted({each.partition(".")[0] for each in controllers})
    subsets = (subset for size in range(len(names) + 1) for subset in itertools.combinations(names, size))
    choices = [
        tuple(sorted(each for each in controllers if each.partition(".")[0] in subset))
        for subset in itertools.islice(subsets, _MOST_COMBINATIONS)
    ]
    earlier = (tuple(n for n in choice if n != each) for choice in choices for each in choice if "." in each)
    return dict.fromkeys([*choices, *earlier])


def workload_of(host: str) -> str:
    """The Deployment of a Pod with this host name. Any other host stands for itself."""
    return _POD_SUFFIX.sub("", host)
