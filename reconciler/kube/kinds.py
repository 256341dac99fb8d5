"""Names for kinds and objects, and the URLs that they stand for."""

import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple
from urllib.parse import quote

Object = dict[str, Any]
"""A Kubernetes object or manifest as plain JSON data: `dict[str, Any]`."""

DNS_LABEL = r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?"
"""The pattern of a namespace, and of each part of an API group."""

_KIND_NAME = re.compile(r"(?:(?P<group>[a-z0-9][a-z0-9.-]*)/)?(?P<version>[a-z][a-z0-9-]*)/(?P<kind>[A-Z][A-Za-z0-9]*)")
# Only convention has a custom kind start with a capital and do without dashes.
_CUSTOM_KIND = re.compile(
    r"(?P<group>[a-z0-9-]+\.[a-z0-9.-]+)/(?P<version>[a-z][a-z0-9-]*)/(?P<kind>[A-Za-z][A-Za-z0-9-]*)"
)
_GROUP_KIND = re.compile(r"(?P<kind>[A-Z][A-Za-z0-9]*)(?:\.(?P<group>[a-z0-9][a-z0-9.-]*))?")

# Some groups under k8s.io, such as the Gateway API's, are CRDs.
_BUILT_IN_GROUPS = {
    f"{name}.k8s.io"
    for name in (
        *("admissionregistration", "apiextensions", "apiregistration", "certificates", "coordination", "discovery"),
        *("events", "flowcontrol.apiserver", "networking", "node", "rbac.authorization", "resource", "scheduling"),
        "storage",
    )
}
_BUILT_IN_WITH_DATA = {
    *("Secret", "PersistentVolumeClaim", "PersistentVolume", "StatefulSet.apps", "Namespace"),
    "CustomResourceDefinition.apiextensions.k8s.io",
}


class ObjectKey(NamedTuple):
    """The namespace and the name of an object."""

    namespace: str
    """The namespace. It is empty for a cluster-scoped object."""
    name: str
    """The object's name."""

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name


class KindName(NamedTuple):
    """The group, version and name of a kind."""

    group: str
    """The API group. The core group is the empty string."""
    version: str
    """The API version. Empty means whichever version the server prefers."""
    kind: str
    """The kind's name, such as `Deployment`."""

    @classmethod
    @lru_cache(maxsize=256)
    def parse(cls, text: str) -> "KindName":
        """Read `apps/v1/Deployment`, `v1/Service`, or the unversioned `Deployment.apps`."""
        if match := _KIND_NAME.fullmatch(text) or _CUSTOM_KIND.fullmatch(text):
            return cls(match["group"] or "", match["version"], match["kind"])
        if match := _GROUP_KIND.fullmatch(text):
            return cls(match["group"] or "", "", match["kind"])
        raise ValueError(f"{text!r} is not a kind; write apiVersion/Kind, such as apps/v1/Deployment")

    @classmethod
    def of(cls, obj: Object) -> "KindName":
        """The kind of a manifest, or of a live object."""
        group, _, version = obj["apiVersion"].rpartition("/")
        return cls(group, version, obj["kind"])

    @property
    def is_custom(self) -> bool:
        """Whether the group is not one of Kubernetes' own, to judge by its name."""
        return "." in self.group and self.group not in _BUILT_IN_GROUPS

    @property
    def holds_data(self) -> bool:
        """Whether objects of this kind hold data that applying the manifest again would not bring back."""
        return self.is_custom or self.unversioned in _BUILT_IN_WITH_DATA

    @property
    def api_version(self) -> str:
        """The `apiVersion` of a manifest, such as `apps/v1`."""
        return f"{self.group}/{self.version}" if self.group else self.version

    @property
    def unversioned(self) -> str:
        """The kind and its group, such as `Deployment.apps`."""
        return f"{self.kind}.{self.group}" if self.group else self.kind

    def __str__(self) -> str:
        return f"{self.api_version}/{self.kind}" if self.version else self.unversioned


@dataclass(frozen=True, slots=True)
class Kind:
    """A kind that the server serves, at one version."""

    name: KindName
    """The group, version and name."""
    plural: str
    """The name in URLs and RBAC rules, such as `deployments`."""
    namespaced: bool
    """Whether its objects are in namespaces."""

    def path(self, namespace: str = "", name: str = "", subresource: str = "") -> str:
        """Return the URL path of the collection, or of one object or its subresource."""
        path = f"/apis/{self.name.api_version}" if self.name.group else f"/api/{self.name.version}"
        if namespace and self.namespaced:
            path += f"/namespaces/{_segment(namespace)}"
        path += f"/{self.plural}"
        if name:
            path += f"/{_segment(name)}"
        return f"{path}/{_segment(subresource)}" if subresource else path

    def key(self, namespace: str, name: str) -> ObjectKey:
        """Return the key of an object. The namespace is dropped if the kind is cluster-scoped."""
        return ObjectKey(namespace if self.namespaced else "", name)


def check_name(text: str) -> None:
    """Refuse what no Kubernetes name may be, since it would address another path."""
    if text in ("", ".", "..") or "/" in text or "%" in text:
        raise ValueError(f"{text!r} is not a valid name: it may not be empty, '.' or '..', nor contain '/' or '%'")


def check_namespace(text: str) -> None:
    if not re.fullmatch(DNS_LABEL, text):
        raise ValueError(f"{text!r} is not a namespace; give one name, such as team-a")


@lru_cache(maxsize=256)
def _segment(text: str) -> str:
    check_name(text)
    return quote(text, safe="")


def guess_plural(kind: str) -> str:
    """The plural by Kubernetes' naming convention, for where there is no server to ask."""
    lower = kind.lower()
    if lower == "endpoints":
        return lower
    if lower.endswith(("s", "x", "z", "ch", "sh")):
        return lower + "es"
    if lower.endswith("y") and lower[-2:-1] not in "aeiou":
        return lower[:-1] + "ies"
    return lower + "s"
