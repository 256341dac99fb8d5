"""Bringing a resolved render up to date with our own applies, without resolving it again. Pure."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from adapters.kubernetes.objects.marks import Identity
from adapters.kubernetes.planning.state import Desired, Difference, Live
from reconciler import Object, Resource

# Their bodies follow from the manifest and their own live object. A workload's depends on the configuration that it
# reads, and that of a Job or a Secret on the journal.
_SELF_CONTAINED = {
    *("ConfigMap", "ServiceAccount", "Service"),
    *(f"{kind}.rbac.authorization.k8s.io" for kind in ("Role", "RoleBinding", "ClusterRole", "ClusterRoleBinding")),
}


class Resolved(NamedTuple):
    text: bytes
    """The render, as JSON."""
    desired: Desired
    found: Sequence[Resource | None]
    """What existed then, for each of the desired objects."""

    def after(self, applies: Mapping[Identity, tuple[Object, Object]], live: Live) -> Desired | None:
        """None unless each object is as it was, or is the server's answer to an apply of its body."""
        if self.desired.unserved or self.desired.releases:
            return None
        objects = []
        for each, before in zip(self.desired.objects, self.found, strict=True):
            found = live.ours.get(each.identity)
            if found is None or each.notes or each.identity.kind not in _SELF_CONTAINED:
                return None
            # The owner reference follows the live object's marks, which the apply may have changed.
            if not (found.collectable and each.resource.collectable):
                return None
            # An equal copy would be from a new observation, which must be resolved in full.
            if found is before:
                objects.append(each)
            elif (applied := applies.get(each.identity)) and applied[1] is found.data:
                objects.append(each._replace(difference=Difference.NONE))
            else:
                return None
        return Desired(objects)
