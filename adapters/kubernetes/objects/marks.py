"""The labels and annotations that say whose an object is, and whether it may be deleted. These are a stored format."""

import hashlib
from functools import lru_cache
from typing import NamedTuple, Self

import msgspec

from adapters.kubernetes.objects import managed_fields
from reconciler import KindName, Object, Scope

# Labels find candidates. Other controllers copy labels, so they prove nothing.
OWNER_KIND = "reconciler.dev/owner-kind"
OWNER = "reconciler.dev/owner"
COMPONENT = "reconciler.dev/component"
SHARD = "reconciler.dev/share"
KEPT = "reconciler.dev/kept"

# Annotations that we write.
OWNERSHIP = "reconciler.dev/ownership"
OWNED_BY = "reconciler.dev/owned-by"
REFERENCED = "reconciler.dev/owner-uid"
DIGEST = "reconciler.dev/digest"
ORIGIN = "reconciler.dev/origin"
KEPT_WITH = "reconciler.dev/kept-with"
GENERATED = "reconciler.dev/generated"
HOOK_RUN = "reconciler.dev/hook-run"

# Annotations that people write.
ADOPT = "reconciler.dev/adopt"
ADOPT_FOR = "reconciler.dev/adopt-for"
PRUNE = "reconciler.dev/prune"
RECREATE = "reconciler.dev/recreate"
READINESS = "reconciler.dev/readiness"
REGENERATE = "reconciler.dev/regenerate"
RETRY_HOOKS = "reconciler.dev/retry-hooks"
SKIP_HOOKS = "reconciler.dev/skip-delete-hooks"

_KEPT_BY_DEFAULT = {"PersistentVolumeClaim", "Namespace", "CustomResourceDefinition.apiextensions.k8s.io"}

_canonical = msgspec.json.Encoder(order="deterministic").encode


class Identity(NamedTuple):
    """An object, whatever the version that it is read at."""

    kind: str
    namespace: str
    name: str

    @staticmethod
    def of(obj: Object) -> "Identity":
        metadata = obj["metadata"]
        return _identity(obj["apiVersion"], obj["kind"], metadata.get("namespace", ""), metadata["name"])


@lru_cache(maxsize=1024)
def _identity(api_version: str, kind: str, namespace: str, name: str) -> Identity:
    """Every plan asks again for that of each of the owner's objects."""
    return Identity(_unversioned(api_version, kind), namespace, name)


@lru_cache(maxsize=256)
def _unversioned(api_version: str, kind: str) -> str:
    group = api_version.rpartition("/")[0]
    return f"{kind}.{group}" if group else kind


def annotations(obj: Object) -> dict[str, str]:
    return obj["metadata"].get("annotations") or {}


def labels(obj: Object) -> dict[str, str]:
    return obj["metadata"].get("labels") or {}


def references(obj: Object) -> list[Object]:
    return obj["metadata"].get("ownerReferences") or []


def is_anchor(reference: Object) -> bool:
    """Of any owner, and under any UID."""
    return reference.get("kind") == "PodTemplate" and str(reference.get("name")).startswith("teardown-anchor-")


def anchors(obj: Object) -> list[Object]:
    return list(filter(is_anchor, references(obj)))


def is_terminating(obj: Object) -> bool:
    return "deletionTimestamp" in obj["metadata"]


def digest(value: object) -> str:
    return hashlib.sha256(_canonical(value)).hexdigest()[:32]


def short_digest(obj: Object) -> str:
    """Of the manifest that the object was applied from, or is."""
    return annotations(obj).get(DIGEST, "")[-12:]


def was_stripped(obj: Object, annotation: str) -> bool:
    """Whether an apply set the annotation, and admission removed it. Any later removal also changes managedFields."""
    is_live = "managedFields" in obj["metadata"]
    return is_live and annotation not in annotations(obj) and bool(_appliers(obj, annotation))


def operators_of(obj: Object) -> list[str]:
    """The names of the operators that have applied the object. A tool may have applied a copy from a backup."""
    return [name for name in _appliers(obj, DIGEST) if not managed_fields.is_deploy_tool(name)]


def _appliers(obj: Object, annotation: str) -> list[str]:
    path = ("f:metadata", "f:annotations", f"f:{annotation}")
    return [
        each["manager"]
        for each in managed_fields.entries(obj)
        if each.get("operation") == "Apply" and managed_fields.covers(each.get("fieldsV1") or {}, path)
    ]


def is_kept(*forms: Object | None) -> bool:
    """Whether an object, given as its manifest, its live self or both, must be released instead of deleted."""
    enabled, kind = False, ""
    for form in filter(None, forms):
        kind = _unversioned(form["apiVersion"], form["kind"])
        if was_stripped(form, PRUNE):
            return True
        for marks in (annotations(form), labels(form)):
            if PRUNE in marks:
                # A mistyped value was surely not meant as permission to delete.
                if marks[PRUNE] != "enabled":
                    return True
                enabled = True
    return not enabled and kind in _KEPT_BY_DEFAULT


def is_collectable(*forms: Object | None) -> bool:
    """Whether an object may have an owner reference. The garbage collector reads no marks."""
    return not is_kept(*forms) and not is_kept_with_data(*forms)


def is_kept_with_data(*forms: Object | None) -> bool:
    return any(KEPT_WITH in annotations(each) for each in forms if each)


class Marks(NamedTuple):
    """One owner's marks."""

    kind: KindName
    namespace: str
    name: str
    uid: str
    identity: str
    digest: str
    shard: str = ""
    origin: str = ""
    may_stop_matching: bool = False
    """The owner can be torn down and live on, and then the garbage collector takes nothing."""
    regenerate: str | None = None
    """The value of that annotation on the owner."""

    @classmethod
    def of(cls, scope: Scope) -> Self:
        owner = scope.owner
        return cls(
            owner.kind.name,
            *owner.key,
            owner.uid,
            owner.identity,
            owner.digest,
            owner.shard,
            scope.origin,
            owner.may_stop_matching,
            owner.annotations.get(REGENERATE),
        )

    @property
    def kind_label(self) -> str:
        return kind_label(self.kind)

    def labels(self, component: str) -> dict[str, str]:
        return {OWNER_KIND: self.kind_label, OWNER: self.digest, COMPONENT: component}

    def annotations(self, identity: Identity) -> dict[str, str]:
        return {OWNERSHIP: ownership(self.identity, identity), OWNED_BY: self.identity}

    def reference(self) -> Object:
        return {
            "apiVersion": self.kind.api_version,
            "kind": self.kind.kind,
            "name": self.name,
            "uid": self.uid,
            "controller": True,
            "blockOwnerDeletion": True,
        }

    def can_be_referenced(self, identity: Identity, *, outlasts: bool) -> bool:
        """A cluster-scoped owner has no anchor, so an object that must outlast others is kept from the collector."""
        return identity.namespace == self.namespace if self.namespace else not outlasts

    def is_remote(self, identity: Identity) -> bool:
        """Whether the object is cluster-scoped or in another namespace."""
        return not identity.namespace or identity.namespace != self.namespace

    def is_in_another_shard(self, obj: Object) -> bool:
        return bool(self.shard) and labels(obj).get(SHARD) != self.shard

    def is_listed(self, obj: Object) -> bool:
        """Whether observing finds this object of ours by its labels."""
        return OWNER in labels(obj) and not self.is_in_another_shard(obj) and not self.is_left_by_predecessor(obj)

    def owns(self, obj: Object, identity: Identity) -> bool:
        marked = annotations(obj).get(OWNERSHIP) == ownership(self.identity, identity) or (
            labels(obj).get(OWNER) == self.digest and was_stripped(obj, OWNERSHIP)
        )
        return marked and not self.other_controller(obj)

    def is_left_by_predecessor(self, obj: Object) -> bool:
        """Whether an earlier owner of this name left the object behind, and this one has never applied it."""
        if not self.origin or annotations(obj).get(ORIGIN) == self.origin or was_stripped(obj, ORIGIN):
            return False
        return not any(map(self.names_us, references(obj)))

    def goes_with_predecessor(self, obj: Object) -> bool:
        """Whether it belongs to a deleted owner of this name, so that the garbage collector is about to take it."""
        is_foreign = bool(self.origin) and annotations(obj).get(ORIGIN, self.origin) != self.origin
        return is_foreign and any(self.names_us(each) and each["uid"] != self.uid for each in references(obj))

    def other_controller(self, obj: Object) -> Object | None:
        for each in references(obj):
            if each.get("controller") and not self.names_us(each):
                return each
        return None

    def names_us(self, reference: Object) -> bool:
        """True under any UID: an owner that was restored or recreated is the same owner."""
        group = reference["apiVersion"].rpartition("/")[0]
        return (group, reference["kind"], reference["name"]) == (self.kind.group, self.kind.kind, self.name)

    def is_our_hold(self, reference: Object) -> bool:
        """Whether we set this reference. An object that is to stay must lose all of those."""
        return self.names_us(reference) or is_anchor(reference)

    def is_referenced_by(self, obj: Object) -> bool:
        return any(reference["uid"] == self.uid for reference in references(obj))


def kind_label(kind: KindName) -> str:
    return kind.unversioned if len(kind.unversioned) <= 63 else digest(kind.unversioned)


@lru_cache(maxsize=1024)
def ownership(owner: str, identity: Identity) -> str:
    # With the object's own identity in it, the mark is void on any copy.
    return digest((owner, *identity))
