"""The `Machines` adapter: one pool of instances, and its hosts, per owner."""

from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from datetime import datetime
from typing import Any, NamedTuple

import anyio

from adapters.aws import tags
from adapters.aws.cleanup.sweeper import key_of
from adapters.aws.ec2.client import Ec2
from adapters.aws.ec2.errors import Ec2Error
from adapters.aws.ec2.inventory import Leads, OwnedMachines, clusters_of
from adapters.aws.planning import images, planner, preview, shrinking, sizing
from adapters.aws.planning.conditions import VALIDATION_FAILED
from adapters.aws.planning.pending import HOST, INSTANCES
from adapters.aws.pool import accounts, nodes, ownership, rollback
from adapters.aws.pool.cache import PoolCache
from adapters.aws.pool.clusters import Clusters, Unreadable, read_nodes
from adapters.aws.pool.executor import Executor, set_replicas
from adapters.aws.pool.limits import Limits
from adapters.aws.pool.settings import AwsSettings
from adapters.aws.pool.site import Site
from adapters.aws.pool.sites import Sites
from adapters.aws.pool.slot_metrics import SlotMetrics
from adapters.aws.state import ADAPTER, COMPONENT, ObservedPool, ObserveOptions, Pool, ResolvedPool
from adapters.kubernetes.objects.marks import is_kept
from reconciler import (
    Adapter,
    Description,
    Intent,
    Kind,
    KubeError,
    Object,
    ObjectKey,
    Outcome,
    Plan,
    ReconcileError,
    Resource,
    Rule,
    Runtime,
    Scope,
    Step,
    Verdict,
)

# A reconcile reuses an EC2 listing up to this many seconds old, or four times as old as a listing takes if that is
# more, unless the pool has written to EC2 since. Listing 1,000 instances takes half a second of CPU.
_MAX_LISTING_AGE = 1.0


class _Access(NamedTuple):
    """How one reconcile has reached its pool's machines."""

    ec2: Ec2
    limits: Limits
    grant: accounts.Grant | None


class Machines(Adapter[ResolvedPool, ObservedPool]):
    """For one component, named `machines`, whose render function returns a `Pool`."""

    name = ADAPTER

    def __init__(
        self,
        owner_kind: Kind,
        options: Callable[[Object], ObserveOptions],
        account_kind: accounts.AccountKind | None = None,
    ) -> None:
        self.settings = AwsSettings()
        self._owner_kind, self._options, self._account_kind = owner_kind, options, account_kind
        self._wake: Callable[[ObjectKey], None] = lambda key: None
        self._is_connected = anyio.Event()

    def rules(self) -> Sequence[Rule]:
        kinds = [self._account_kind.kind] if self._account_kind else []
        granting = [Rule(each.name.group, each.plural, ("get", "list", "watch")) for each in kinds]
        return [*nodes.RULES, Rule("", "namespaces", ("get", "list", "watch") if kinds else ("get",)), *granting]

    @asynccontextmanager
    async def connect(self, runtime: Runtime) -> AsyncIterator[None]:
        self._runtime, self._clock, self._observed = runtime, runtime.clock, set[str]()
        sites = Sites(runtime, self.settings, self._owner_kind, self._account_kind, self._wake_owner)
        async with sites.opened() as self._sites, anyio.create_task_group() as tasks:
            self._clusters = Clusters(
                runtime, tasks, self._node_changed, self._wake_owner, self.settings.allowed_addresses
            )
            self._is_connected.set()
            try:
                with SlotMetrics.served_by(runtime) as self._slots:
                    yield
            finally:
                self._is_connected = anyio.Event()
            tasks.cancel_scope.cancel()

    async def sites(self) -> Sites:
        """For the AWSAccount controller, which shares the pools' connections and polls."""
        await self._is_connected.wait()
        return self._sites

    async def watch(self, wake: Callable[[ObjectKey], None]) -> None:
        self._wake = wake
        async with anyio.create_task_group() as polls:
            while True:
                await self._sites.start_polls(polls)
                await self._clock.sleep(self.settings.poll_interval)
                self._forget_empty_pools()

    def _forget_empty_pools(self) -> None:
        """Nothing tells an adapter that an owner has gone, so what is held for one ends with its machines."""
        inventories = [*self._sites.inventories()]
        active = {owner for each in inventories for owner, owned in each.by_owner.items() if owned.live}
        active, self._observed = active | self._observed, set()
        self._clusters.keep_for(active)
        for inventory in inventories:
            inventory.health_wanted &= active

    async def observe(self, scope: Scope) -> ObservedPool:
        try:
            observed = await self._observe(scope)
        except (ReconcileError, KubeError) as error:
            place = min(scope.kinds, default="ec2")
            transient = isinstance(error, Ec2Error) and error.transient
            is_denied = isinstance(error, Ec2Error | accounts.NotGranted) and not transient
            # Status goes on naming the machines, so that they are still looked for afterwards.
            return ObservedPool(
                ownership.last_reported(scope),
                {place: str(error)},
                place=place,
                seals=rollback.seals(scope, self._options(scope.owner.object)),
                denied=str(error) if is_denied else "",
                deleted=_deleted_at(scope),
                reported=scope.last_result.conditions,
                ec2_outage=PoolCache.of(scope).record_outage(transient),
            )
        if observed.deleted:
            self._slots.record(scope, None, observed)
        return observed

    async def _observe(self, scope: Scope) -> ObservedPool:
        owner, options, cache = scope.owner, self._options(scope.owner.object), PoolCache.of(scope)
        rollback.check_none_dropped(scope, options)
        grant = await accounts.read_grant(scope, self._account_kind, options.account) if options.account else None
        site = self._sites.of(grant.account if grant else None)
        ec2, inventory, _ = await site.connected()
        place = f"ec2/{ec2.region}"
        ownership.check_region(scope, place, options.account)
        account = f"{await site.account_id()}/{inventory.cluster}"
        self._observed.add(owner.identity)
        (inventory.health_wanted.add if options.auto_repair else inventory.health_wanted.discard)(owner.identity)
        owned = await self._owned_machines(scope, site, cache)
        ownership.check_account(scope, account, owned, options.account)
        limits = await self._sites.limits(site, grant.account if grant else None, owner.key.namespace)
        scope.scratch[_Access] = _Access(ec2, limits, grant)
        other_clusters = set[str]()
        # A cluster that is rebuilt gets another default id, and would launch a second set of machines.
        if not (self.settings.cluster_id or owner.deleting or ownership.has_started(scope, account, owned)):
            other_clusters = await clusters_of(ec2, owner.identity) - {inventory.cluster}
        keep = owner.deleting and (scope.orphaning or is_kept(owner.object))
        let_go = {tags.KEPT + owner.identity} if keep else ()
        held = [
            each for each in owned.live if each.tags.get(tags.OWNER) not in let_go and not (keep and each.terminating)
        ]
        cluster = scope.scratch[nodes.Nodes] = await self._clusters.nodes_for(scope, options.kubeconfig)
        ids = (each.id for each in owned.instances)
        at_stake = () if owner.deleting else shrinking.at_stake(owned.instances, scope.notes, options.replicas)
        found = cluster if isinstance(cluster, Unreadable) else await read_nodes(cluster, ids, owner.digest, at_stake)
        missing = f"EC2 has stopped listing {', '.join(owned.missing[:5])} without showing an end"
        return ObservedPool(
            resources=[
                Resource(COMPONENT, type(each).__name__, each.id, journal_entry=place, data=each) for each in held
            ],
            unknown={place: missing} if owned.missing else {},
            place=place,
            owner_tags={tags.CLUSTER: inventory.cluster, tags.OWNER: owner.identity},
            account=account,
            account_name=options.account,
            seals=rollback.seals(scope, options),
            uid=owner.uid,
            generation=owner.generation,
            notes=scope.notes,
            instances=owned.instances,
            hosts=owned.hosts,
            nodes={} if isinstance(found, Unreadable) else found,
            nodes_error=found.verdict if isinstance(found, Unreadable) else None,
            kubeconfig_unusable=isinstance(found, Unreadable) and found.unusable,
            health_error=inventory.health_error if options.auto_repair else "",
            instance_headroom=limits.headroom(INSTANCES),
            host_headroom=limits.headroom(HOST),
            deleted=_deleted_at(scope),
            copies=[each.id for each in owned.copies if not each.terminating],
            keep=keep,
            other_cluster=min(other_clusters, default=""),
            failures=cache.failures,
            drain_timeout=options.drain_timeout,
            ready_drain_timeout=options.ready_drain_timeout,
            seconds_since_write=self._clock.monotonic() - cache.wrote_at,
            terminate_singly=cache.terminate_singly,
            ami_pins=images.pins_in(scope.last_result.status),
            reported=scope.last_result.conditions,
        )

    async def resolve(self, scope: Scope, component: str, rendered: Any, observed: ObservedPool) -> ResolvedPool:
        if component != COMPONENT or not isinstance(rendered, Pool):
            raise ReconcileError(f"the Machines adapter takes one component, named {COMPONENT}, that returns a Pool")
        if observed.unknown:
            raise ReconcileError(next(iter(observed.unknown.values())))
        (ec2, _, grant), cache = scope.scratch[_Access], PoolCache.of(scope)
        rendered = sizing.with_size(rendered, observed)
        if grant and (objection := grant.objection(rendered.aws)):
            return ResolvedPool(rendered, None, Verdict(False, VALIDATION_FAILED, objection))
        resolved = await cache.validator.validate(ec2, rendered, observed, scope.intents, preview=self._runtime.preview)
        self._slots.record(scope, resolved, observed)
        unanswered = resolved.validation.holds is None and not rendered.user_data_error
        return replace(resolved, ec2_outage=cache.record_outage(unanswered))

    def plan(
        self, desired: Mapping[str, ResolvedPool], observed: ObservedPool, intents: Sequence[Intent], now: datetime
    ) -> Plan:
        plan = planner.plan(desired.get(COMPONENT), observed, intents, now)
        # The engine then reads the AWSAccount from the server before a create, so its deletion cannot miss that.
        steps = [
            replace(each, irreversible=True) if each.intent and observed.account_name else each for each in plan.steps
        ]
        return replace(plan, steps=steps, seals=observed.seals)

    async def execute(self, scope: Scope, step: Step, token: str) -> Outcome:
        if step.verb == sizing.SET:
            return await set_replicas(self._runtime.client, scope.owner, step.target.data)
        ec2, limits, _ = scope.scratch[_Access]
        return await Executor(ec2, limits.inventory, limits, scope, PoolCache.of(scope)).execute(step, token)

    def foresee(self, desired: Mapping[str, ResolvedPool], observed: ObservedPool, plan: Plan) -> Sequence[Step]:
        return preview.later_steps(desired.get(COMPONENT), observed, plan, self._clock.now())

    def describe(self, desired: Mapping[str, ResolvedPool], observed: ObservedPool) -> Mapping[Resource, Description]:
        return preview.describe(desired.get(COMPONENT), observed, self._clock.now())

    def documents(self, rendered: Any) -> Sequence[Object]:
        return [preview.document(rendered)]

    async def _owned_machines(self, scope: Scope, site: Site, cache: PoolCache) -> OwnedMachines:
        inventory = (await site.connected()).inventory
        known = {each.name for each in ownership.last_reported(scope)}
        known.update(id for intent in scope.intents for id in (intent.result or {}).get("ids", ()))
        unanswered = [each.token for each in scope.intents if each.kind == INSTANCES and not each.result]
        leads = Leads([id for id in known if id.startswith("i-")], unanswered)
        now = self._clock.monotonic()
        max_age = 0 if scope.fresh else max(_MAX_LISTING_AGE, 4 * inventory.cost)
        try:
            await site.listing(max(cache.wrote_at, now - max_age), leads)
        except Ec2Error as error:
            # After a transient error, use the previous listing for a few polls, as an informer does while reconnecting.
            oldest_usable = max(cache.wrote_at, now - 4 * self.settings.poll_interval)
            if scope.fresh or not error.transient or inventory.read_at <= oldest_usable or not inventory.covers(leads):
                raise
        return inventory.of(scope.owner.identity, known)

    def _wake_owner(self, identity: str) -> None:
        if key := key_of(identity.removeprefix(tags.KEPT), self._owner_kind):
            self._wake(key)

    def _node_changed(self, instance: str) -> None:
        for identity, owned in (each for one in self._sites.inventories() for each in one.by_owner.items()):
            if any(each.id == instance for each in owned.instances):
                self._wake_owner(identity)


def _deleted_at(scope: Scope) -> datetime | None:
    time = scope.owner.object["metadata"].get("deletionTimestamp")
    return datetime.fromisoformat(time) if time else None
