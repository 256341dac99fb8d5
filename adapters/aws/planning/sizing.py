"""The size of a pool whose spec has no `replicas`, and the step that writes it there.

`/scale` cannot be read without the field. A default in the CRD would also apply when the field leaves the manifest of a
running pool, and shrink it.
"""

from collections import Counter
from dataclasses import replace

from adapters.aws.state import COMPONENT, ObservedPool, Pool
from reconciler import Resource, Step

SET = "set"


def with_size(pool: Pool, observed: ObservedPool) -> Pool:
    """The size that the pool last had, and never one that would remove an instance."""
    if pool.replicas_from == "spec":
        return pool
    draining = {id for id, node in observed.nodes.items() if node.drain_started}
    staying = [each for each in observed.instances if not (each.terminating or each.id in draining)]
    # Status can be out of date. A roll's surge has other launch settings, and so is not mistaken for growth.
    alike = max(Counter(each.settings for each in staying).values(), default=0)
    return replace(pool, replicas=max(pool.replicas, alike if pool.replicas_from == "status" else len(staying)))


def plan_size(pool: Pool, observed: ObservedPool) -> list[Step]:
    if pool.replicas_from == "spec":
        return []
    target = Resource(COMPONENT, "field", "spec.replicas", journal_entry=observed.place, data=pool.replicas)
    reason = f"it is not set, and the pool's size is {pool.replicas}"
    return [Step(SET, target, reason, protects=True, stage=-1, event="ReplicasSet")]
