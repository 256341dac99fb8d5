"""One region of one AWS account: its client, its listing of machines, and its sweeper. It shares none with another."""

from collections.abc import Awaitable, Callable, Mapping
from contextlib import AsyncExitStack, suppress
from typing import NamedTuple, TypeVar

import anyio
import structlog

from adapters.aws.cleanup.sweeper import Sweeper
from adapters.aws.ec2.client import Ec2, NoRegion, NotConfigured
from adapters.aws.ec2.errors import Ec2Error, ErrorKind
from adapters.aws.ec2.inventory import NO_LEADS, Inventory, Leads, OwnedMachines
from adapters.aws.pool.accounts import Route
from adapters.aws.pool.settings import AwsSettings
from adapters.aws.state import Host, Instance
from reconciler import Kind, KubeError, ReconcileError, Runtime

_RECONNECT_SECONDS = 5.0
# However slow EC2 is, this many reconciles wait for it. The others give their workers up, and try again later.
_MOST_WAITING, _PATIENCE_SECONDS = 4, 5.0
_GAUGES = {
    "hosts": "Dedicated Hosts with this cluster's tag.",
    "instances": "Instances with this cluster's tag.",
    "orphans": "Instances and hosts whose owner does not exist.",
}

_Answer = TypeVar("_Answer")

log = structlog.get_logger()


class Connection(NamedTuple):
    ec2: Ec2
    inventory: Inventory
    sweeper: Sweeper

    def count(self, kind: type[Instance | Host]) -> int:
        return sum(isinstance(each, kind) for owned in self.inventory.by_owner.values() for each in owned.live)


class Site:
    def __init__(
        self,
        route: Route,
        runtime: Runtime,
        settings: AwsSettings,
        owner_kind: Kind,
        cluster_id: Callable[[], Awaitable[str]],
        changed: Callable[[str], None],
    ) -> None:
        """`changed` is called with the identity of each owner whose machines have changed."""
        self.route = route
        self.connection: Connection | None = None
        self._runtime, self._clock, self._settings = runtime, runtime.clock, settings
        self._owner_kind, self._cluster_id, self._changed = owner_kind, cluster_id, changed
        self._account_id = route.role.account_id if route.role else ""
        self._ec2: Ec2 | NotConfigured | None = None
        self._stack, self._connecting, self._reconnect_at = AsyncExitStack(), anyio.Lock(), 0.0
        self._is_polling, self._waiting = False, 0

    async def client(self) -> Ec2:
        """Credentials can arrive after the process has started, so a failure to connect is tried again."""
        if not isinstance(self._ec2, Ec2):
            async with self._connecting:
                if not isinstance(self._ec2, Ec2 | NoRegion) and self._clock.monotonic() >= self._reconnect_at:
                    await self._connect()
        assert self._ec2
        if isinstance(self._ec2, NotConfigured):
            raise self._ec2.with_traceback(None)
        return self._ec2

    async def connected(self) -> Connection:
        while not self.connection:
            ec2, settings = await self.client(), self._settings
            cluster, window = await self._cluster_id(), self._runtime.settings.settle_window
            if not self.connection and ec2 is self._ec2:
                inventory = Inventory(ec2, self._clock, cluster, window, self._changed, 1.9 * settings.poll_interval)
                grace, delete = settings.orphan_grace_period, settings.sweep_orphans
                sweeper = Sweeper(self._runtime, ec2, self._owner_kind, grace, delete=delete)
                self.connection = Connection(ec2, inventory, sweeper)
        return self.connection

    async def account_id(self) -> str:
        self._account_id = self._account_id or await self._patiently((await self.client()).account_id)
        return self._account_id

    async def listing(self, since: float, leads: Leads = NO_LEADS) -> Mapping[str, OwnedMachines]:
        """One that began at this time or later, and that has followed the leads."""
        inventory = (await self.connected()).inventory
        return await self._patiently(lambda: inventory.as_of(since, leads))

    async def poll(self) -> None:
        """Read EC2, and sweep. A poll that is still under way stands for this one."""
        if self._is_polling:
            return
        self._is_polling = True
        try:
            connection = await self.connected()
            since = self._clock.monotonic() - self._settings.poll_interval / 2
            by_owner = await connection.inventory.as_of(since)
            # An operator that has no machines need not reach STS.
            await connection.sweeper.sweep(by_owner, await self.account_id() if by_owner else "")
        except NotConfigured:
            pass
        except (ReconcileError, KubeError) as error:
            log.warning("cannot poll EC2", error=str(error), **self._labels)
            if self.connection:
                self.connection.sweeper.start_over()
            if isinstance(error, Ec2Error) and not error.transient:
                # A pool at rest would not find out, and its tenant may read nothing else.
                for identity in self.connection.inventory.by_owner if self.connection else ():
                    self._changed(identity)
                # The sessions of a role that was recreated, or whose sessions were revoked, would fail for an hour.
                if self.route.role:
                    await self._disconnect()
        finally:
            self._is_polling = False
        if isinstance(self._ec2, Ec2):
            self._publish_gauges()

    async def close(self) -> None:
        for name, help in _GAUGES.items() if self._ec2 and self.route.role else ():
            with suppress(KeyError):
                self._runtime.metrics.gauge(f"reconciler_aws_{name}", help, [*self._labels]).remove(
                    *self._labels.values()
                )
        await self._disconnect()

    async def _patiently(self, call: Callable[[], Awaitable[_Answer]]) -> _Answer:
        self._waiting += 1
        try:
            with self._clock.timeout(_PATIENCE_SECONDS) if self._waiting > _MOST_WAITING else anyio.CancelScope():
                return await call()
        finally:
            self._waiting -= 1
        raise Ec2Error("DescribeInstances", "Timeout", "AWS is slow to answer", ErrorKind.UNKNOWN)

    async def _connect(self) -> None:
        connection = Ec2.connect(self.route.region, self._runtime.check_leadership, self._clock, self.route.role)
        try:
            self._ec2 = ec2 = await self._stack.enter_async_context(connection)
        except NotConfigured as error:
            if str(error) != str(self._ec2):
                log.info("AWS is off", reason=str(error))
            self._ec2, self._reconnect_at = error, self._clock.monotonic() + _RECONNECT_SECONDS
        else:
            labels = self._labels
            calls = self._runtime.metrics.counter(
                "reconciler_aws_calls", "Calls to EC2.", [*labels, "action", "result"]
            )
            ec2.on_answer = lambda action, result: calls.labels(*labels.values(), action, result).inc()
            self._publish_gauges()

    async def _disconnect(self) -> None:
        stack, self._stack, self._ec2, self.connection = self._stack, AsyncExitStack(), None, None
        await stack.aclose()

    @property
    def _labels(self) -> dict[str, str]:
        region = self._ec2.region if isinstance(self._ec2, Ec2) else self.route.region
        return {"account": self.route.role.account_id if self.route.role else "", "region": region}

    def _publish_gauges(self) -> None:
        counts: dict[str, Callable[[], float]] = {
            "hosts": lambda: self.connection.count(Host) if self.connection else 0,
            "instances": lambda: self.connection.count(Instance) if self.connection else 0,
            "orphans": lambda: self.connection.sweeper.orphans if self.connection else 0,
        }
        for name, help in _GAUGES.items():
            gauge = self._runtime.metrics.gauge(f"reconciler_aws_{name}", help, [*self._labels])
            gauge.labels(**self._labels).set_function(counts[name])
