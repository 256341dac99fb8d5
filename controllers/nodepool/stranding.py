"""Which changes to the installed operator's flags would cut a NodePool off from its machines. Pure."""

import json
from contextlib import suppress

from adapters.aws.planning import notes
from controllers.nodepool.api import NodePool
from reconciler import InstallOptions, Object

_UNSEEN = "may be getting its machines just now"


def stranding_checks() -> InstallOptions:
    return InstallOptions(sticky_checks={"--cluster-id": _by_cluster_id, "--aws-region": _by_region})


def _by_cluster_id(owner: Object, running: str, wanted: str) -> str:
    if owner["kind"] != NodePool.definition.kind.name.kind:
        return ""
    if not _journalled(owner, "kinds"):
        # A pool that the operator has seen and holds back may be waiting for exactly this change.
        return _UNSEEN if running != wanted and not owner.get("status") else ""
    recorded = [each.partition("/")[2] for each in notes.accounts(_journalled(owner, "notes"))]
    handed_to = owner["metadata"].get("annotations", {}).get(notes.HAND_OVER, "").partition("/")[2]
    if wanted and wanted in (*recorded, handed_to):
        return ""
    if recorded:
        return f"has machines under the cluster id {recorded[0]}"
    return "has machines under the present cluster id" if running != wanted else ""


def _by_region(owner: Object, running: str, wanted: str) -> str:
    if owner["kind"] != NodePool.definition.kind.name.kind:
        return ""
    if others := sorted({each.removeprefix("ec2/") for each in _journalled(owner, "kinds")} - {wanted}):
        return f"has machines in {others[0]}"
    return _UNSEEN if running and running != wanted and not owner.get("status") else ""


def _journalled(pool: Object, field: str) -> set[str]:
    """From both copies of the journal. A tenant can edit the annotation, so one that cannot be read is ignored."""
    entries = set(pool.get("status", {}).get("journal", {}).get(field, {}).get("aws", ()))
    with suppress(LookupError, TypeError, ValueError, RecursionError):
        entries |= {*map(str, json.loads(pool["metadata"]["annotations"]["reconciler.dev/journal"])[field]["aws"])}
    return entries
