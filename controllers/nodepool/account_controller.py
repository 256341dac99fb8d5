"""The AWSAccount controller. It says whether an account can be reached, and keeps it for as long as it has machines."""

from adapters.aws.ec2.client import NotConfigured
from adapters.aws.ec2.errors import Ec2Error
from adapters.aws.planning.removals import name_of
from adapters.aws.pool import occupancy
from controllers.nodepool.account_api import AWSAccount, account_of
from controllers.nodepool.controller import ec2
from reconciler import Controller, ReconcileError, Result, Waiting

_RECHECK_SECONDS = 5.0

aws_accounts = Controller(AWSAccount, name="nodepool.awsaccount", sharded=False)


@aws_accounts.reconcile
async def count_machines(stored: AWSAccount) -> Result:
    sites = await ec2.sites()
    try:
        status = await occupancy.census(sites, account_of(stored.metadata.name, stored.spec))
    except NotConfigured as error:
        # Credentials can arrive later, and no event would say so.
        raise ReconcileError(str(error)) from None
    return Result(status=status, requeue_after=sites.settings.poll_interval)


@aws_accounts.finalize
async def wait_for_machines(stored: AWSAccount) -> None:
    sites, account = await ec2.sites(), account_of(stored.metadata.name, stored.spec)
    if users := occupancy.users(await occupancy.list_pools(sites), account):
        raise Waiting(f"in use by the NodePool {name_of(users)}, which must be deleted first", _RECHECK_SECONDS)
    try:
        orphans = await occupancy.orphans(sites, account)
    except (Ec2Error, NotConfigured) as error:
        # Its owners may well delete the role once the pools have gone, and an account may never have worked.
        is_closed = not (isinstance(error, Ec2Error) and error.transient)
        if is_closed and not (stored.status and stored.status.orphans):
            return
        raise Waiting(f"cannot tell whether machines are left: {error}", _RECHECK_SECONDS) from None
    if orphans:
        remedy = "run the operator with --sweep-orphans, or remove them by hand"
        raise Waiting(f"{name_of(orphans)} would be left to bill with no NodePool; {remedy}", _RECHECK_SECONDS)
