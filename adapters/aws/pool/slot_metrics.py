"""Each pool's used and free slots as Prometheus series.

Guarantees: two series for a pool that has hosts, for a bounded number of pools.
Caveats: nothing tells an adapter that an owner has gone. A pool's figures are therefore held by its hints alone, and
end when the engine drops those: with the pool, or with the Lease.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Self
from weakref import WeakValueDictionary

from prometheus_client.metrics_core import GaugeMetricFamily, Metric

from adapters.aws.planning import slots
from adapters.aws.state import ObservedPool, ResolvedPool
from reconciler import ObjectKey, Runtime, Scope

MOST_POOLS = 1000


@dataclass
class _Held:
    usage: slots.Usage | None = None


class SlotMetrics:
    def __init__(self) -> None:
        self._pools = WeakValueDictionary[ObjectKey, _Held]()

    @classmethod
    @contextmanager
    def served_by(cls, runtime: Runtime) -> Iterator[Self]:
        runtime.metrics.registry.register(collector := cls())
        try:
            yield collector
        finally:
            runtime.metrics.registry.unregister(collector)

    def record(self, scope: Scope, desired: ResolvedPool | None, observed: ObservedPool) -> None:
        """`desired` is None for a pool that is being deleted."""
        held = self._pools[scope.owner.key] = scope.hints.setdefault(_Held, _Held())
        if desired is None or slots.is_known(desired):
            held.usage = None if observed.keep else slots.of_pool(desired, observed)

    def collect(self) -> Iterator[Metric]:
        family = GaugeMetricFamily(
            "reconciler_aws_host_slots",
            "Slots on a NodePool's Dedicated Hosts.",
            labels=("owner_namespace", "owner_name", "state"),
        )
        pools = [(key, held.usage) for key, held in self._pools.items() if held.usage]
        for key, usage in sorted(pools, key=lambda each: (-each[1].free, each[0]))[:MOST_POOLS]:
            for state, count in usage._asdict().items():
                family.add_metric((key.namespace, key.name, state), count)
        yield family
