"""Which changes to the installed operator's flags would cut a NodePool off from its machines."""

from adapters.aws.planning import notes
from adapters.aws.pool.ownership import default_cluster_id
from adapters.aws.state import ADAPTER
from controllers.nodepool.api import NodePool
from controllers.nodepool.controller import observe_options
from reconciler import InstallOptions, Object, journal_of

_UNSEEN = "may be getting its machines just now"


def stranding_checks() -> InstallOptions:
    return InstallOptions(
        sticky_checks={"--cluster-id": _by_cluster_id, "--aws-region": _by_region},
        sticky_defaults={"--cluster-id": default_cluster_id},
    )


def _by_cluster_id(owner: Object, running: str, wanted: str) -> str:
    if owner["kind"] != NodePool.definition.kind.name.kind:
        return ""
    if not journal_of(owner, ADAPTER).kinds:
        # A pool that the operator has seen and holds back may be waiting for exactly this change.
        return _UNSEEN if running != wanted and not owner.get("status") else ""
    recorded = [each.partition("/")[2] for each in notes.accounts(journal_of(owner, ADAPTER).notes)]
    handed_to = owner["metadata"].get("annotations", {}).get(notes.HAND_OVER, "").partition("/")[2]
    if (wanted and wanted in (*recorded, handed_to)) or not (running or wanted):
        return ""
    if recorded:
        return f"has machines under the cluster id {recorded[0]}"
    return "has machines under the present cluster id" if running != wanted else ""


def _by_region(owner: Object, running: str, wanted: str) -> str:
    # With no flag the region is the Pod's $AWS_REGION, which cannot be known here.
    if owner["kind"] != NodePool.definition.kind.name.kind or not (running or wanted):
        return ""
    if observe_options(owner).account:
        return ""
    if others := sorted({each.removeprefix("ec2/") for each in journal_of(owner, ADAPTER).kinds} - {wanted}):
        return f"has machines in {others[0]}"
    return _UNSEEN if running and running != wanted and not owner.get("status") else ""
