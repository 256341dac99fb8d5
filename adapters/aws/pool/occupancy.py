"""What is in an AWSAccount, for its status and for its deletion."""

from adapters.aws.cleanup.sweeper import is_orphaned, key_of
from adapters.aws.pool.accounts import Account, sealed
from adapters.aws.pool.sites import Sites
from adapters.aws.state import ADAPTER, Host, Instance
from reconciler import Object, ObjectKey, journal_of


async def census(sites: Sites, account: Account) -> Object:
    """As of the last poll. This cluster's machines there count whichever AWSAccount they were launched through."""
    site = sites.of(account)
    await site.listing(sites.runtime.clock.monotonic() - 2 * sites.settings.poll_interval)
    connection = await site.connected()
    return {
        "accountID": await site.account_id(),
        "instances": connection.count(Instance),
        "hosts": connection.count(Host),
        "orphans": connection.sweeper.orphans,
    }


async def list_pools(sites: Sites) -> dict[ObjectKey, Object]:
    """From the server, since a pool journals its account and then checks that it is still there, before a launch."""
    pools = await sites.runtime.client.list(sites.owner_kind)
    return {ObjectKey(each["metadata"]["namespace"], each["metadata"]["name"]): each for each in pools}


def users(pools: dict[ObjectKey, Object], account: Account) -> list[str]:
    """The pools that have machines through this AWSAccount, or may be getting some."""

    def uses(pool: Object) -> bool:
        record = journal_of(pool, ADAPTER)
        seals = (pool.get("status") or {}).get("journal", {}).get("seals", {}).get(ADAPTER, ())
        names = {pool["spec"].get("platform", {}).get("aws", {}).get("account"), *sealed(seals)}
        return account.name in names and bool(record.kinds or record.intents)

    return sorted(str(key) for key, pool in pools.items() if uses(pool))


async def orphans(sites: Sites, account: Account) -> list[str]:
    """The ids of machines that no pool would remove. Those that a pool's deletion was told to keep are left out."""
    site = sites.of(account)
    by_owner, region = await site.listing(sites.runtime.clock.monotonic()), account.route.region
    pools, account_id = await list_pools(sites), await site.account_id()
    return sorted(
        each.id
        for identity, owned in by_owner.items()
        if (key := key_of(identity, sites.owner_kind)) and is_orphaned(pools.get(key), account_id, region)
        for each in owned.live
    )
