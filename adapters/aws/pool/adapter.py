"""The `Machines` adapter: one pool of instances, and its hosts, per owner."""

from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

import anyio
import structlog

from adapters.aws import tags
from adapters.aws.cleanup.sweeper import Sweeper, key_of
from adapters.aws.ec2.client import Ec2, NoRegion, NotConfigured
from adapters.aws.ec2.errors import Ec2Error
from adapters.aws.ec2.inventory import Inventory, OwnedMachines, clusters_of
from adapters.aws.planning import images, planner, preview, sizing
from adapters.aws.planning.pending import HOST, INSTANCES
from adapters.aws.pool import nodes, ownership
from adapters.aws.pool.cache import PoolCache
from adapters.aws.pool.clusters import Clusters, Unreadable, read_nodes
from adapters.aws.pool.executor import Executor, set_replicas
from adapters.aws.pool.limits import Limits
from adapters.aws.state import COMPONENT, Host, Instance, ObservedPool, ObserveOptions, Pool, ResolvedPool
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
)

# A reconcile reuses an EC2 listing up to this many seconds old, or four times as old as a listing takes if that is
# more, unless the pool has written to EC2 since. Listing 1,000 instances takes half a second of CPU.
_MAX_LISTING_AGE = 1.0
_RECONNECT_SECONDS = 5.0

log = structlog.get_logger()


@dataclass(frozen=True, kw_only=True)
class AwsSettings:
    region: str = ""
    cluster_id: str = ""
    """By default, the UID of the kube-system namespace."""
    poll_interval: float = 30.0
    sweep_orphans: bool = False
    orphan_grace_period: float = 900.0
    max_instances: int | None = None
    max_hosts: int | None = None
    allowed_addresses: Sequence[str] = ()
    """IP addresses and ranges that a pool's kubeconfig may lead to, though they would otherwise be refused."""


class Machines(Adapter[ResolvedPool, ObservedPool]):
    """For one component, named `machines`, whose render function returns a `Pool`."""

    name = "aws"

    def __init__(self, owner_kind: Kind, options: Callable[[Object], ObserveOptions]) -> None:
        self.settings = AwsSettings()
        self._owner_kind = owner_kind
        self._options = options
        self._wake: Callable[[ObjectKey], None] = lambda key: None

    def rules(self) -> Sequence[Rule]:
        return [*nodes.RULES, Rule("", "namespaces", ("get",))]

    @asynccontextmanager
    async def connect(self, runtime: Runtime) -> AsyncIterator[None]:
        self._runtime, self._clock = runtime, runtime.clock
        self._inventory: Inventory | None = None
        self._ec2: Ec2 | NotConfigured | None = None
        self._connecting, self._reconnect_at, self._account = anyio.Lock(), 0.0, ""
        self._starting, self._observed = anyio.Lock(), set[str]()
        async with AsyncExitStack() as self._connections, anyio.create_task_group() as tasks:
            self._clusters = Clusters(
                runtime, tasks, self._node_changed, self._wake_owner, self.settings.allowed_addresses
            )
            # The operator's other controllers do not need AWS.
            with suppress(NotConfigured):
                await self._client()
            yield
            tasks.cancel_scope.cancel()

    async def watch(self, wake: Callable[[ObjectKey], None]) -> None:
        self._wake, settings, sweeper = wake, self.settings, None
        while not isinstance(self._ec2, NoRegion):
            try:
                ec2, inventory = await self._connected()
                sweeper = sweeper or Sweeper(
                    self._runtime, ec2, self._owner_kind, settings.orphan_grace_period, delete=settings.sweep_orphans
                )
                await sweeper.sweep(await inventory.as_of(self._clock.monotonic() - settings.poll_interval / 2))
                self._forget_empty_pools(inventory)
            except NotConfigured:
                pass
            except (ReconcileError, KubeError) as error:
                log.warning("cannot poll EC2", error=str(error))
                if sweeper:
                    sweeper.start_over()
            await self._clock.sleep(settings.poll_interval)

    def _forget_empty_pools(self, inventory: Inventory) -> None:
        """Nothing tells an adapter that an owner has gone, so what is held for one ends with its machines."""
        active = {owner for owner, owned in inventory.by_owner.items() if owned.live} | self._observed
        self._observed = set()
        self._clusters.keep_for(active)
        inventory.health_wanted &= active

    async def observe(self, scope: Scope) -> ObservedPool:
        try:
            return await self._observe(scope)
        except (ReconcileError, KubeError) as error:
            place = min(scope.kinds, default="ec2")
            transient = isinstance(error, Ec2Error) and error.transient
            # Status goes on naming the machines, so that they are still looked for afterwards.
            return ObservedPool(
                ownership.last_reported(scope),
                {place: str(error)},
                place=place,
                denied=str(error) if isinstance(error, Ec2Error) and not transient else "",
                deleted=_deleted_at(scope),
                reported=scope.last_result.conditions,
                ec2_outage=PoolCache.of(scope).record_outage(transient),
            )

    async def _observe(self, scope: Scope) -> ObservedPool:
        ec2, inventory = await self._connected()
        owner, place = scope.owner, f"ec2/{ec2.region}"
        ownership.check_region(scope, place)
        self._account = self._account or f"{await ec2.account_id()}/{inventory.cluster}"
        cache, options = PoolCache.of(scope), self._options(owner.object)
        self._observed.add(owner.identity)
        (inventory.health_wanted.add if options.auto_repair else inventory.health_wanted.discard)(owner.identity)
        owned = await self._owned_machines(scope, inventory, cache)
        ownership.check_account(scope, self._account, owned)
        other_clusters = set[str]()
        # A cluster that is rebuilt gets another default id, and would launch a second set of machines.
        if not (self.settings.cluster_id or owner.deleting or ownership.has_started(scope, self._account, owned)):
            other_clusters = await clusters_of(ec2, owner.identity) - {inventory.cluster}
        keep = owner.deleting and (scope.orphaning or is_kept(owner.object))
        let_go = {tags.KEPT + owner.identity} if keep else ()
        held = [
            each for each in owned.live if each.tags.get(tags.OWNER) not in let_go and not (keep and each.terminating)
        ]
        cluster = scope.scratch[nodes.Nodes] = await self._clusters.nodes_for(scope, options.kubeconfig)
        ids = (each.id for each in owned.instances)
        found = cluster if isinstance(cluster, Unreadable) else await read_nodes(cluster, ids, owner.digest)
        missing = f"EC2 has stopped listing {', '.join(owned.missing[:5])} without showing an end"
        return ObservedPool(
            resources=[
                Resource(COMPONENT, type(each).__name__, each.id, journal_entry=place, data=each) for each in held
            ],
            unknown={place: missing} if owned.missing else {},
            place=place,
            owner_tags={tags.CLUSTER: inventory.cluster, tags.OWNER: owner.identity},
            account=self._account,
            uid=owner.uid,
            generation=owner.generation,
            notes=scope.notes,
            instances=owned.instances,
            hosts=owned.hosts,
            nodes={} if isinstance(found, Unreadable) else found,
            nodes_error=found.verdict if isinstance(found, Unreadable) else None,
            kubeconfig_unusable=isinstance(found, Unreadable) and found.unusable,
            health_error=inventory.health_error if options.auto_repair else "",
            instance_headroom=self._limits.headroom(INSTANCES),
            host_headroom=self._limits.headroom(HOST),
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
        ec2, _ = await self._connected()
        cache, rendered = PoolCache.of(scope), sizing.with_size(rendered, observed)
        resolved = await cache.validator.validate(ec2, rendered, observed, scope.intents, preview=self._runtime.preview)
        unanswered = resolved.validation.holds is None and not rendered.user_data_error
        return replace(resolved, ec2_outage=cache.record_outage(unanswered))

    def plan(
        self, desired: Mapping[str, ResolvedPool], observed: ObservedPool, intents: Sequence[Intent], now: datetime
    ) -> Plan:
        return planner.plan(desired.get(COMPONENT), observed, intents, now)

    async def execute(self, scope: Scope, step: Step, token: str) -> Outcome:
        if step.verb == sizing.SET:
            return await set_replicas(self._runtime.client, scope.owner, step.target.data)
        ec2, inventory = await self._connected()
        return await Executor(ec2, inventory, self._limits, scope, PoolCache.of(scope)).execute(step, token)

    def _register_metrics(self, ec2: Ec2) -> None:
        def held(kind: type) -> int:
            by_owner = self._inventory.by_owner.values() if self._inventory else ()
            return sum(isinstance(each, kind) for owned in by_owner for each in owned.live)

        metrics = self._runtime.metrics
        calls = metrics.counter("reconciler_aws_calls", "Calls to EC2.", ["action", "result"])
        ec2.on_answer = lambda action, result: calls.labels(action, result).inc()
        hosts = metrics.gauge("reconciler_aws_hosts", "Dedicated Hosts with this cluster's tag.")
        instances = metrics.gauge("reconciler_aws_instances", "Instances with this cluster's tag.")
        hosts.set_function(lambda: held(Host))
        instances.set_function(lambda: held(Instance))

    def foresee(self, desired: Mapping[str, ResolvedPool], observed: ObservedPool, plan: Plan) -> Sequence[Step]:
        return preview.later_steps(desired.get(COMPONENT), observed, plan, self._clock.now())

    def describe(self, desired: Mapping[str, ResolvedPool], observed: ObservedPool) -> Mapping[Resource, Description]:
        return preview.describe(desired.get(COMPONENT), observed, self._clock.now())

    def documents(self, rendered: Any) -> Sequence[Object]:
        return [preview.document(rendered)]

    async def _owned_machines(self, scope: Scope, inventory: Inventory, cache: PoolCache) -> OwnedMachines:
        known = {each.name for each in ownership.last_reported(scope)}
        known.update(id for intent in scope.intents for id in (intent.result or {}).get("ids", ()))
        unanswered = (each.token for each in scope.intents if each.kind == INSTANCES and not each.result)
        inventory.expect((id for id in known if id.startswith("i-")), unanswered)
        now = self._clock.monotonic()
        max_age = 0 if scope.fresh else max(_MAX_LISTING_AGE, 4 * inventory.cost)
        try:
            await inventory.as_of(max(cache.wrote_at, now - max_age))
        except Ec2Error as error:
            # After a transient error, use the previous listing for a few polls, as an informer does while reconnecting.
            oldest_usable = max(cache.wrote_at, now - 4 * self.settings.poll_interval)
            if scope.fresh or not error.transient or inventory.read_at <= oldest_usable:
                raise
        return inventory.of(scope.owner.identity, known)

    async def _client(self) -> Ec2:
        """Credentials can arrive after the process has started, so a failure to connect is tried again."""
        if not isinstance(self._ec2, Ec2):
            async with self._connecting:
                if not isinstance(self._ec2, Ec2 | NoRegion) and self._clock.monotonic() >= self._reconnect_at:
                    await self._connect()
        assert self._ec2
        if isinstance(self._ec2, NotConfigured):
            raise self._ec2.with_traceback(None)
        return self._ec2

    async def _connect(self) -> None:
        connection = Ec2.connect(self.settings.region, self._runtime.check_leadership, self._clock)
        try:
            self._ec2 = await self._connections.enter_async_context(connection)
        except NotConfigured as error:
            if str(error) != str(self._ec2):
                log.info("AWS is off", reason=str(error))
            self._ec2, self._reconnect_at = error, self._clock.monotonic() + _RECONNECT_SECONDS
        else:
            self._register_metrics(self._ec2)

    async def _connected(self) -> tuple[Ec2, Inventory]:
        ec2 = await self._client()
        if self._inventory is None:
            async with self._starting:
                self._inventory = self._inventory or await self._start_inventory(ec2)
        return ec2, self._inventory

    async def _start_inventory(self, ec2: Ec2) -> Inventory:
        settings, window = self.settings, self._runtime.settings.settle_window
        cluster = settings.cluster_id or await ownership.default_cluster_id(self._runtime.client)
        inventory = Inventory(
            ec2, self._clock, cluster, window, self._wake_owner, health_period=1.9 * settings.poll_interval
        )
        self._limits = Limits(
            {INSTANCES: settings.max_instances, HOST: settings.max_hosts}, inventory, self._clock, window
        )
        for namespace in self._runtime.settings.namespaces if self._limits else ():
            self._limits.inherit(await self._runtime.client.list(self._owner_kind, namespace), self.name)
        return inventory

    def _wake_owner(self, identity: str) -> None:
        if key := key_of(identity.removeprefix(tags.KEPT), self._owner_kind):
            self._wake(key)

    def _node_changed(self, instance: str) -> None:
        for identity, owned in self._inventory.by_owner.items() if self._inventory else ():
            if any(each.id == instance for each in owned.instances):
                self._wake_owner(identity)


def _deleted_at(scope: Scope) -> datetime | None:
    time = scope.owner.object["metadata"].get("deletionTimestamp")
    return datetime.fromisoformat(time) if time else None
