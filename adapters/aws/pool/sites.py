"""Every account and region that the operator works in: its own, and those that AWSAccounts lead to."""

import contextvars
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, suppress
from typing import Self

import anyio
import structlog
from anyio.abc import TaskGroup

from adapters.aws.cleanup.sweeper import places_of
from adapters.aws.ec2.client import NotConfigured
from adapters.aws.ec2.inventory import Inventory
from adapters.aws.pool import ownership
from adapters.aws.pool.accounts import Account, AccountKind, Route
from adapters.aws.pool.limits import Limits, RecentCreates, limits_for
from adapters.aws.pool.settings import AwsSettings
from adapters.aws.pool.site import Site
from adapters.aws.state import ADAPTER
from reconciler import Forbidden, Kind, KindNotServed, KubeError, Runtime, journal_of

log = structlog.get_logger()


class Sites:
    def __init__(
        self,
        runtime: Runtime,
        settings: AwsSettings,
        owner_kind: Kind,
        accounts: AccountKind | None,
        changed: Callable[[str], None],
    ) -> None:
        self.runtime, self.settings, self.owner_kind = runtime, settings, owner_kind
        self._accounts, self._changed = accounts, changed
        self._cluster_id, self._reading = settings.cluster_id, anyio.Lock()
        self._sites: dict[Route, Site] = {}
        self._used: set[Route] = set()
        """Since the last poll."""
        self._own_region = settings.region
        self._recent = defaultdict[tuple[str, str], RecentCreates](
            lambda: RecentCreates(runtime.clock, runtime.settings.settle_window)
        )
        self._has_inherited = False

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[Self]:
        try:
            # The operator's other controllers do not need AWS.
            with suppress(NotConfigured):
                self._own_region = (await self.of(None).client()).region
            yield self
        finally:
            for site in [*self._sites.values()]:
                await site.close()

    def of(self, account: Account | None) -> Site:
        """With None, the operator's own."""
        is_own = not account or account.route == Route(self._own_region)
        route = account.route if account and not is_own else Route(self.settings.region)
        self._used.add(route)
        if route not in self._sites:
            self._sites[route] = Site(route, self.runtime, self.settings, self.owner_kind, self._cluster, self._changed)
        return self._sites[route]

    def inventories(self) -> Iterator[Inventory]:
        return (site.connection.inventory for site in self._sites.values() if site.connection)

    async def limits(self, site: Site, account: Account | None, namespace: str) -> Limits:
        (ec2, inventory, _), limits = await site.connected(), limits_for(self.settings, account, namespace)
        if limits and not self._has_inherited:
            async with self._reading:
                await self._inherit_creates()
        return Limits(limits, namespace, inventory, self._recent[await site.account_id(), ec2.region])

    async def start_polls(self, tasks: TaskGroup) -> None:
        """An AWSAccount is polled even with no pool, since it may have orphans."""
        self.of(None)
        try:
            for account in await self._list_accounts():
                self.of(account)
        except KubeError as error:
            log.warning("cannot list the AWSAccounts", error=str(error))
            self._used.update(self._sites)
        unused = [self._sites.pop(route) for route in self._sites.keys() - self._used]
        self._used = set()
        for site in self._sites.values():
            contextvars.Context().run(tasks.start_soon, site.poll)
        for site in unused:
            await site.close()

    async def _list_accounts(self) -> list[Account]:
        if not self._accounts:
            return []
        try:
            return [*map(self._accounts.parse, await self.runtime.client.list(self._accounts.kind))]
        except (Forbidden, KindNotServed):
            # A process that serves only some namespaces may have been given no use of them.
            return []

    async def _cluster(self) -> str:
        self._cluster_id = self._cluster_id or await ownership.default_cluster_id(self.runtime.client)
        return self._cluster_id

    async def _inherit_creates(self) -> None:
        for namespace in () if self._has_inherited else self.runtime.settings.namespaces:
            for pool in await self.runtime.client.list(self.owner_kind, namespace):
                intents = journal_of(pool, ADAPTER).intents
                for account_id, region in places_of(pool) if intents else ():
                    # The first release wrote no account, and had only its own.
                    recent = self._recent[account_id or await self.of(None).account_id(), region]
                    recent.inherit(intents, pool["metadata"]["namespace"])
        self._has_inherited = True
