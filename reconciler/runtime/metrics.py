"""Prometheus metrics, under controller-runtime's names where it has one."""

from collections.abc import Sequence
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from reconciler.runtime.owner_metrics import OwnerCollector

_SECONDS = (0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120)


class Metrics:
    """One registry per running operator, so that several can share a process.

    Asking for a name again gives the same metric, since adapters connect anew after a lost Lease.
    """

    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self.owners = OwnerCollector()
        self.registry.register(self.owners)
        self._by_name: dict[str, Any] = {}

    def counter(self, name: str, help: str, labels: Sequence[str] = ()) -> Counter:
        counter: Counter = self._get(Counter, name, help, labels)
        return counter

    def gauge(self, name: str, help: str, labels: Sequence[str] = ()) -> Gauge:
        gauge: Gauge = self._get(Gauge, name, help, labels)
        return gauge

    def histogram(self, name: str, help: str, labels: Sequence[str] = ()) -> Histogram:
        """With buckets for durations in seconds."""
        histogram: Histogram = self._get(Histogram, name, help, labels, buckets=_SECONDS)
        return histogram

    def _get(self, kind: type, name: str, help: str, labels: Sequence[str], **options: Any) -> Any:
        if name not in self._by_name:
            self._by_name[name] = kind(name, help, labels, registry=self.registry, **options)
        return self._by_name[name]


class QueueMetrics:
    def __init__(self, metrics: Metrics, controller: str) -> None:
        def one(make: Any, name: str, help: str) -> Any:
            return make(f"workqueue_{name}", help, ["name", "controller"]).labels(controller, controller)

        self.depth: Gauge = one(metrics.gauge, "depth", "Owners waiting for a worker.")
        self.adds: Counter = one(metrics.counter, "adds", "Owners put in the queue by an event.")
        self.retries: Counter = one(metrics.counter, "retries", "Owners put back with a delay.")
        self.waited: Histogram = one(metrics.histogram, "queue_duration_seconds", "From an event to its reconcile.")
        self.worked: Histogram = one(metrics.histogram, "work_duration_seconds", "How long a worker held an owner.")
        self.unfinished: Gauge = one(metrics.gauge, "unfinished_work_seconds", "Summed age of running reconciles.")
        self.longest: Gauge = one(metrics.gauge, "longest_running_processor_seconds", "Age of the oldest reconcile.")

    def reset(self) -> None:
        _reset(self.depth, self.unfinished, self.longest)


class ReconcileMetrics:
    def __init__(self, metrics: Metrics, controller: str) -> None:
        def one(make: Any, name: str, help: str) -> Any:
            return make(name, help, ["controller"]).labels(controller)

        prefix = "controller_runtime"
        total = metrics.counter(f"{prefix}_reconcile", "Reconciles, by result.", ["controller", "result"])
        self.results = {
            result: total.labels(controller, result) for result in ("success", "error", "requeue", "requeue_after")
        }
        self.errors: Counter = one(metrics.counter, f"{prefix}_reconcile_errors", "Reconciles that failed.")
        self.terminal: Counter = one(
            metrics.counter, f"{prefix}_terminal_reconcile_errors", "Reconciles that failed, and wait for a change."
        )
        self.seconds: Histogram = one(metrics.histogram, f"{prefix}_reconcile_time_seconds", "Length of a reconcile.")
        self.workers: Gauge = one(metrics.gauge, f"{prefix}_max_concurrent_reconciles", "Workers.")
        self.active: Gauge = one(metrics.gauge, f"{prefix}_active_workers", "Workers in a reconcile.")
        self.prunes: Counter = one(metrics.counter, "reconciler_prunes", "Steps that gave something up.")
        self.intents: Gauge = one(metrics.gauge, "reconciler_open_intents", "Creates not yet seen to have landed.")
        owners = metrics.gauge("reconciler_owners", "Owners, as of their last reconcile.", ["controller", "state"])
        self.owners = {state: owners.labels(controller, state) for state in ("ready", "not_ready", "deleting")}

    def reset(self) -> None:
        _reset(self.active, self.intents, *self.owners.values())


def _reset(*gauges: Gauge) -> None:
    """Their functions would go on reporting a term that has ended, and keep it in memory."""
    for gauge in gauges:
        gauge.set_function(lambda: 0)
