"""Whether this process is in the account and the cluster that a pool's machines are in, and what status last showed."""

from dataclasses import replace

from adapters.aws.ec2.inventory import OwnedMachines
from adapters.aws.planning import notes
from adapters.aws.planning.notes import HAND_OVER
from adapters.aws.pool.accounts import FIELD, sealed
from adapters.aws.state import COMPONENT
from reconciler import Client, ReconcileError, Resource, Scope


async def default_cluster_id(client: Client) -> str:
    namespace = await client.get("v1/Namespace", "kube-system")
    if namespace is None:
        raise ReconcileError("there is no kube-system namespace to take a cluster id from; pass --cluster-id")
    return str(namespace["metadata"]["uid"])


def last_reported(scope: Scope) -> list[Resource]:
    """The machines in status. They are only a lead on where to look, and never count as existing."""
    listed = (each for each in scope.last_resources if each.component == COMPONENT and scope.kinds)
    return [replace(each, journal_entry=min(scope.kinds)) for each in listed]


def check_region(scope: Scope, place: str, account_name: str) -> None:
    for entry in sorted(scope.kinds - {place}):
        there, here = entry.removeprefix("ec2/"), place.removeprefix("ec2/")
        who = f"the AWSAccount {account_name} is" if account_name else "the operator runs"
        remedy = _going_back(scope, account_name)
        raise ReconcileError(f"this pool has machines in {there}, and {who} in {here}{remedy and '; '}{remedy}")


def _going_back(scope: Scope, account_name: str) -> str:
    if earlier := sorted(sealed(scope.seals) - {account_name}):
        return f"set {FIELD} back to {' or '.join(earlier)}"
    return f"put {FIELD}, or that AWSAccount, back as it was" if account_name else ""


def has_started(scope: Scope, account: str, found: OwnedMachines) -> bool:
    """Whether the pool is known to belong under this `ACCOUNT/CLUSTER-ID`, whatever other clusters have."""
    named = account in (*notes.accounts(scope.notes), scope.owner.annotations.get(HAND_OVER))
    return named or bool(scope.kinds or scope.intents or found.instances or found.hosts)


def check_account(scope: Scope, account: str, found: OwnedMachines, account_name: str) -> None:
    """`account` is this process's `ACCOUNT/CLUSTER-ID`. A journal that has no place has no machines to strand."""
    recorded, status = notes.accounts(scope.notes), scope.last_result.status
    if not scope.kinds or account in (*recorded, scope.owner.annotations.get(HAND_OVER)):
        return
    if recorded:
        cause = f"this pool has machines under the account and cluster id {recorded[0]}"
    elif found.instances or found.hosts or (status.get("replicas"), status.get("hosts")) == (0, 0):
        # The first release wrote no account. Either the machines show that it is this one, or there are none.
        return
    else:
        cause = "this pool has had machines, none of which can be found"
    who = f"the AWSAccount {account_name} leads to" if account_name else "the operator runs as"
    remedy = _going_back(scope, account_name) or "give it the right credentials and --cluster-id"
    raise ReconcileError(
        f"{cause}, and {who} {account}; {remedy} or, "
        f"to leave those machines behind, annotate the pool with {HAND_OVER}={account}"
    )
