"""What /healthz and /readyz say.

Liveness fails only for what a restart fixes, so an API server that is away never restarts the operator. A standby is
ready, or a rolling update of the Deployment could not go on.
"""

import anyio

from reconciler.kube.cache.source import Source
from reconciler.kube.errors import KindNotServed
from reconciler.process.term import Term

WATCH_GRACE = 30.0
"""How long a watch may fail, for a reason that usually passes, before the process is not ready."""


def stuck_workers(term: Term) -> list[str]:
    """A reconcile that outlives its deadline by as much again is ignoring cancellation."""
    limit, now = 2 * term.settings.pass_timeout, anyio.current_time()
    return [
        f"controller {workers.name} has been stuck on {key} for {now - since:.0f}s"
        for workers in term.workers
        for key, since in workers.queue.held_since.items()
        if now - since > limit
    ]


def dead_watches(term: Term) -> list[str]:
    return sorted({problem for source in term.sources() if (problem := _problem(source))})


def not_ready(term: Term) -> list[str]:
    # The API server calls only Pods that are ready, so waiting for a list that it must convert would never end.
    if term.converts:
        return stuck_workers(term)
    waiting = [] if term.listed else ["the owners have not been listed yet"]
    return [*waiting, *dead_watches(term), *stuck_workers(term)]


def _problem(source: Source) -> str:
    if not source.outage:
        return ""
    since, error = source.outage
    # Tenants decide which other kinds are watched, and one tenant's mistake must not take the Pod out.
    if not source.essential and (not source.synced or isinstance(error, KindNotServed)):
        return ""
    return f"{source.kind.name}: {error}" if source.error or source.now() - since > WATCH_GRACE else ""
