"""Machines whose owner no longer exists, as after a finalizer was removed by hand, or has started anew elsewhere.

Guarantees: nothing is deleted without `--sweep-orphans`, and then only after every uncached GET of the owner,
throughout the grace period, has shown that.
Assumptions: no other cluster has this cluster id.
Caveats: the grace period starts again with the process. Nodes are not drained.
"""

from collections.abc import Mapping

import structlog

from adapters.aws.cleanup.destroyer import terminate_each
from adapters.aws.ec2.client import Ec2
from adapters.aws.ec2.errors import Ec2Error
from adapters.aws.ec2.inventory import OwnedMachines
from adapters.aws.planning import notes
from adapters.aws.state import ADAPTER, Host, Instance
from reconciler import Kind, KubeError, Object, ObjectKey, Runtime, journal_of

log = structlog.get_logger()


def key_of(identity: str, kind: Kind) -> ObjectKey | None:
    """The owner that an owner tag names, if it is one of this kind."""
    match identity.split("/"):
        case [name_of_kind, namespace, name] if name_of_kind == kind.name.unversioned and name:
            return ObjectKey(namespace, name)
    return None


def places_of(pool: Object) -> set[tuple[str, str]]:
    """The account ids and regions that a pool's journal has. The first release wrote no account, so that is empty."""
    record = journal_of(pool, ADAPTER)
    ids = [each.partition("/")[0] for each in notes.accounts(record.notes)] or [""]
    return {(id, entry.removeprefix("ec2/")) for id in ids for entry in record.kinds}


def is_orphaned(pool: Object | None, account_id: str, region: str) -> bool:
    """Whether machines in this account and region are beyond the reach of the pool that their tag names."""
    if pool is None:
        return True
    places = places_of(pool)
    return bool(places) and places.isdisjoint([(account_id, region), ("", region)])


class Sweeper:
    def __init__(self, runtime: Runtime, ec2: Ec2, kind: Kind, grace: float, *, delete: bool) -> None:
        self._runtime, self._ec2, self._kind, self._grace, self._delete = runtime, ec2, kind, grace, delete
        self._absent_since: dict[str, float] = {}
        self.orphans = 0

    async def sweep(self, by_owner: Mapping[str, OwnedMachines], account_id: str) -> None:
        """EC2 is listed before owners are read, so a pool created in between cannot look like an orphan."""
        before, self._absent_since = self._absent_since, {}
        clock = self._runtime.clock
        for identity, owned in by_owner.items():
            if not owned.live or not await self._is_absent(identity, account_id):
                continue
            since = self._absent_since[identity] = before.get(identity, clock.monotonic())
            if identity not in before:
                remedy = f"deleting them in {self._grace:g}s" if self._delete else "pass --sweep-orphans to delete them"
                log.warning(
                    "orphaned machines",
                    owner=identity,
                    ids=[each.id for each in owned.live],
                    account=account_id,
                    region=self._ec2.region,
                    remedy=remedy,
                )
            if self._delete and clock.monotonic() - since >= self._grace:
                await self._remove(identity, owned)
        self.orphans = sum(len(by_owner[identity].live) for identity in self._absent_since)

    def start_over(self) -> None:
        """Restart every grace period. During a missed sweep, an owner may have come and gone unseen."""
        self._absent_since = {}

    async def _is_absent(self, identity: str, account_id: str) -> bool:
        key = key_of(identity, self._kind)
        if key is None or {"", key.namespace}.isdisjoint(self._runtime.settings.namespaces):
            return False
        try:
            pool = await self._runtime.client.get(self._kind, key.name, key.namespace)
        except (KubeError, ValueError) as error:
            log.warning("cannot look for an owner", owner=identity, error=str(error))
            return False
        return is_orphaned(pool, account_id, self._ec2.region)

    async def _remove(self, identity: str, owned: OwnedMachines) -> None:
        removable = [each for each in owned.live if not each.terminating and each.id not in owned.missing]
        ids = [each.id for each in removable if isinstance(each, Instance)]
        refusals = await terminate_each(self._ec2, ids)
        in_use = {each.host for each in owned.instances if not each.gone}
        for host in (each for each in removable if isinstance(each, Host) and each.id not in in_use):
            ids.append(host.id)
            try:
                await self._ec2.release(host.id)
            except Ec2Error as error:
                refusals[host.id] = error
        if swept := [id for id in ids if id not in refusals]:
            log.info("swept", owner=identity, ids=swept)
        if refusals:
            errors = sorted(set(map(str, refusals.values())))
            log.warning("cannot sweep", owner=identity, ids=list(refusals), errors=errors)
