"""Which claims a workload's Pods use, read from its live object or from the details of its outline. Pure."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from adapters.kubernetes.objects import claims
from adapters.kubernetes.objects.pod_specs import at
from reconciler import Object

_CONTAINERS = ("initContainers", "containers")
_MOUNT = dict.fromkeys(("name", "mountPath", "devicePath", "subPath", "subPathExpr"))
_CONTAINER = {"name": None, "volumeMounts": _MOUNT, "volumeDevices": _MOUNT}
_POD = {
    "volumes": {"name": None, "persistentVolumeClaim": {"claimName": None}},
    "containers": _CONTAINER,
    "initContainers": _CONTAINER,
}
TEMPLATE_FIELDS = {"volumeClaimTemplates": {"metadata": {"name": None}}}
SCALE_FIELDS = {"replicas": None, "ordinals": None, claims.RETENTION: {"whenScaled": None}}
POD_FIELDS = _POD | {"template": {"spec": _POD}, "jobTemplate": {"spec": {"template": {"spec": _POD}}}}
"""Under `spec`, wherever a kind has its Pod spec."""

KINDS = {"Pod", "Deployment", "StatefulSet", "DaemonSet", "ReplicaSet", "ReplicationController", "Job", "CronJob"}


class Mount(NamedTuple):
    container: str
    path: str
    claim: str
    """As in "the claim data". It is empty for any other volume."""
    sub_path: str


def of_template(name: str) -> str:
    return f"the claims of the template {name}"


def mounts(workload: Object) -> Iterator[Mount]:
    pod = _pod(workload)
    sources = {
        str(volume.get("name")): f"the claim {at(source).get('claimName', source)}"
        for volume in _items(pod, "volumes")
        if (source := volume.get("persistentVolumeClaim"))
    }
    # A claim template takes the place of a volume of the same name.
    sources |= {name: of_template(name) for name in claims.templates(workload)}
    for container in _items(pod, *_CONTAINERS):
        for mount in _items(container, "volumeMounts", "volumeDevices"):
            path = mount.get("mountPath") or mount.get("devicePath")
            sub_path = mount.get("subPath") or mount.get("subPathExpr") or ""
            yield Mount(str(container.get("name")), str(path), sources.get(str(mount.get("name")), ""), str(sub_path))


def left(before: Object, after: Object) -> set[str]:
    """The claims that a container stops using, or finds another volume in place of."""
    now, names = [*mounts(after)], {str(container.get("name")) for container in _items(_pod(after), *_CONTAINERS)}
    found, unchanged = set(), {*now}
    for old in (mount for mount in mounts(before) if mount.claim and mount not in unchanged):
        # A container that is gone may have been renamed.
        same = [mount for mount in now if mount.container == old.container or old.container not in names]
        in_place = [mount for mount in same if mount.path == old.path] or same
        if not any((mount.claim, mount.sub_path) == (old.claim, old.sub_path) for mount in in_place):
            found.add(old.claim)
    return found


class Scale(NamedTuple):
    """A StatefulSet's. A field is other than a number or a policy if its expression has failed."""

    start: Any
    replicas: Any
    when_scaled: Any

    @classmethod
    def of(cls, stateful_set: Object) -> "Scale":
        spec = at(stateful_set, "spec")

        def field(parent: str, name: str) -> Any:
            return value.get(name) if isinstance(value := spec.get(parent), dict) else value

        return cls(field("ordinals", "start"), spec.get("replicas"), field(claims.RETENTION, "whenScaled"))

    def change(self, before: "Scale", after: "Scale") -> tuple["Scale", "Scale"]:
        """Both with nothing unset, given that this is the live one. What neither sets is someone else's, and stays."""
        old = Scale(*(live if each is None else each for live, each in zip(self, before, strict=True)))
        # The live count is held when a manifest stops setting it.
        unset = Scale(
            self.start if before.start is None else 0, old.replicas, not before.when_scaled and self.when_scaled
        )
        new = Scale(*(default if each is None else each for default, each in zip(unset, after, strict=True)))
        return old._with_defaults(), new._with_defaults()

    def covers(self, other: "Scale") -> bool:
        """Whether it is certain to have every ordinal that the other has."""
        if self[:2] == other[:2] or other.replicas == 0:
            return True
        if not all(isinstance(each, int | float) for each in (*self[:2], *other[:2])):
            return False
        return bool(self.start <= other.start and other.start + other.replicas <= self.start + self.replicas)

    def _with_defaults(self) -> "Scale":
        return Scale(self.start or 0, 1 if self.replicas is None else self.replicas, self.when_scaled or "Retain")


def _pod(workload: Object) -> Object:
    spec = at(workload, "spec")
    return at(spec, "jobTemplate", "spec", "template", "spec") or at(spec, "template", "spec") or spec


def _items(parent: Object, *keys: str) -> list[Object]:
    """An item that is unknown does not hide the others."""
    lists = (parent[key] for key in keys if isinstance(parent.get(key), list))
    return [item for items in lists for item in items if isinstance(item, dict)]
