"""Who may use a Blueprint, and which of its revisions."""

from contextlib import suppress

from controllers.controlplane import revisions, served
from controllers.controlplane.api import ControlPlane, ControlPlaneStatus
from controllers.controlplane.catalog import Catalog, Edition
from controllers.controlplane.served import Record
from controllers.selectors import LabelSelector
from reconciler import Context, Invalid, TerminalError


class NotPermitted(TerminalError):
    condition_reason = "NotPermitted"


async def admit(plane: ControlPlane, record: Record | None, catalog: Catalog, context: Context) -> bool:
    """Raises unless the ControlPlane may use the Blueprint. Returns whether it may have objects anywhere."""
    policy, name = catalog.policy, plane.metadata.namespace
    if policy.namespace_selector is None and not policy.allow_cluster_scope:
        return False
    namespace = await context.get("v1/Namespace", name)
    # `render` need not be given the Namespace.
    if namespace is None and context.preview:
        return policy.allow_cluster_scope
    labels = {"kubernetes.io/metadata.name": name, **(namespace or {}).get("metadata", {}).get("labels", {})}
    if policy.namespace_selector is not None:
        if policy.namespace_selector.matches(labels):
            return policy.allow_cluster_scope
        selector = f"the namespaceSelector of the Blueprint {catalog.name}"
        raise NotPermitted(f"the namespace {name} does not match {selector}, so nothing is changed or pruned")
    # What is served stays served. But removing a selector must not let back in those that it had shut out.
    with suppress(ValueError):
        last = LabelSelector.model_validate_json(catalog.annotations.get(revisions.LAST_SELECTOR, "{}"))
        if record and last.matches(labels):
            return record.cluster_scope
    raise NotPermitted(
        f"the Blueprint {catalog.name} has allowClusterScope and no namespaceSelector, so it takes no further "
        f"ControlPlane; an administrator must give it one that matches the namespace {name}, or {{}} for all"
    )


async def pinned(plane: ControlPlane, record: Record | None, catalog: Catalog) -> Edition | None:
    """None if it has no pin."""
    number, version = plane.spec.revision, plane.spec.version
    if number:
        field, edition = "spec.revision", await _numbered(number, record, catalog)
        if version and (await _named(version, plane, record, catalog)).revision.digest != edition.revision.digest:
            raise Invalid("spec.version", f"revision {number} is not version {version}; remove one of the two pins")
    elif version:
        field, edition = "spec.version", await _named(version, plane, record, catalog)
    else:
        return None
    if not served.has_run(record, edition.revision) and not await catalog.offers(edition):
        name = revisions.object_name(catalog.name, edition.revision.number)
        raise Invalid(
            field,
            f"{edition} is withdrawn, and this ControlPlane has not run it; remove the pin, or have an "
            f'administrator annotate the BlueprintRevision {name} with {revisions.PINNABLE}: "true"',
        )
    return edition


async def _numbered(number: int, record: Record | None, catalog: Catalog) -> Edition:
    if not (edition := await catalog.numbered(number)):
        raise Invalid("spec.revision", f"the Blueprint {catalog.name} has no revision {number}")
    ran = served.present(record)
    if ran and ran.number == number and ran != edition.revision:
        cause = f"the Blueprint was recreated, and its revision {number} is not the one that was pinned"
        raise Invalid("spec.revision", f"{cause}; pin another, or remove the pin")
    return edition


async def _named(version: str, plane: ControlPlane, record: Record | None, catalog: Catalog) -> Edition:
    name, _, stated = version.partition("@")
    if not (edition := await catalog.named(name)):
        remedy = "have an administrator apply the Blueprint as it was at that version, or pin another"
        raise Invalid("spec.version", f"the Blueprint {catalog.name} has no version {name}; {remedy}")
    # After a rebuild the Blueprint has another key, and a record that can no longer be verified is all that is left.
    known = record or served.unverified(plane)
    ran, digest = served.present(known), edition.revision.digest
    expected = stated or (ran.digest if known and ran and known.version == name else digest)
    if expected != digest:
        cause = f"version {name} of the Blueprint {catalog.name} is not the one that was pinned"
        raise Invalid("spec.version", f"{cause}; pin another, or accept what it holds now as {name}@{digest}")
    # A revert gives the same content another number.
    is_there = record and ran and ran.digest == digest
    return (await catalog.find(ran) if is_there else None) or edition


async def assigned(plane: ControlPlane, record: Record | None, catalog: Catalog) -> Edition | None:
    """What a rollout has given it. The tenant can write those annotations too, so it is checked as a pin is."""
    ran = served.running(plane.status or ControlPlaneStatus()), served.present(record)
    for each in revisions.candidates(plane.metadata.annotations, *ran):
        if (edition := await catalog.find(each)) and (served.has_run(record, each) or await catalog.offers(edition)):
            return edition
    return None
