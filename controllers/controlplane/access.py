"""Who may use a Blueprint, and which of its revisions."""

from contextlib import suppress

from controllers.controlplane import revisions, served
from controllers.controlplane.api import ControlPlane, ControlPlaneStatus, LabelSelector
from controllers.controlplane.catalog import Catalog, Edition
from controllers.controlplane.revisions import Revision
from controllers.controlplane.served import Record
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


async def pinned(number: int, record: Record | None, catalog: Catalog) -> Edition:
    if not (edition := await catalog.numbered(number)):
        raise Invalid("spec.revision", f"the Blueprint {catalog.name} has no revision {number}")
    ran = served.present(record)
    if ran and ran.number == number and ran != edition.revision:
        cause = f"the Blueprint was recreated, and its revision {number} is not the one that was pinned"
        raise Invalid("spec.revision", f"{cause}; pin another, or remove the pin")
    if not served.has_run(record, edition.revision) and not await catalog.offers(edition):
        name = revisions.object_name(catalog.name, number)
        raise Invalid(
            "spec.revision",
            f"revision {number} is withdrawn, and this ControlPlane has not run it; remove the pin, or have an "
            f'administrator annotate the BlueprintRevision {name} with {revisions.PINNABLE}: "true"',
        )
    return edition


async def assigned(plane: ControlPlane, record: Record | None, catalog: Catalog) -> Edition | None:
    """What a rollout has given it. The tenant can write that annotation too, so it is checked as a pin is."""
    given = Revision.parse(plane.metadata.annotations.get(revisions.ANNOTATION))
    ran = served.running(plane.status or ControlPlaneStatus()), served.present(record)
    for each in sorted(filter(None, {given, *ran}), reverse=True):
        if (edition := await catalog.find(each)) and (served.has_run(record, each) or await catalog.offers(edition)):
            return edition
    return None
