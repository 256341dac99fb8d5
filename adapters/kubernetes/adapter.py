"""The `Manifests` adapter."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any

from adapters.kubernetes import dry_run, executor, inventory, observer
from adapters.kubernetes.charts import rendering
from adapters.kubernetes.charts.chart import charts_among
from adapters.kubernetes.objects.manifest import normalize
from adapters.kubernetes.objects.marks import Marks
from adapters.kubernetes.planning import adoption, hooks, planner
from adapters.kubernetes.planning.readiness import readiness_of
from adapters.kubernetes.planning.state import ANYWHERE, Desired, Live, kind_of
from adapters.kubernetes.resolver import Resolver
from adapters.kubernetes.schemas import Schemas
from reconciler import (
    Adapter,
    Client,
    Description,
    Effect,
    Intent,
    Kind,
    KindName,
    Leftover,
    Object,
    Outcome,
    Plan,
    Refused,
    Resource,
    Rule,
    Runtime,
    Scope,
    Step,
)

_VERBS = ("get", "list", "watch", "create", "patch", "delete")
_NEIGHBOURS = {
    "StatefulSet.apps": (
        Rule("", "persistentvolumeclaims", ("get", "list", "watch", "patch")),
        Rule("", "pods", ("get", "list", "delete")),
    ),
    "PersistentVolume": (Rule("", "persistentvolumeclaims"),),
}


class Manifests(Adapter[Desired, Live]):
    """The adapter for render functions that return Kubernetes objects, as dicts or kubernetes-asyncio's models.

    `kinds`, such as `"apps/v1/Deployment"`, go into the operator's RBAC role. They start no watch, and do not limit
    what a render may return. If ConfigMap or Secret is among them, a workload also rolls when one that it uses changes,
    even if this operator does not render it.
    """

    name = "kubernetes"
    steps_at_once = 16

    def __init__(self, *kinds: str) -> None:
        self._kinds = tuple(dict.fromkeys(kinds))
        self._granted = {KindName.parse(kind).unversioned for kind in kinds}
        self._schemas = Schemas()

    def rules(self) -> Sequence[Rule]:
        own = [Rule.for_kind(kind, _VERBS) for kind in self._kinds]
        return [*own, *(rule for kind, rules in _NEIGHBOURS.items() if kind in self._granted for rule in rules)]

    def combine(self, other: Adapter[Any, Any]) -> Adapter[Desired, Live]:
        if not isinstance(other, Manifests):
            return super().combine(other)
        # A plain one adds only its kinds. Two of a subclass may differ in more, unless they have nothing else.
        special = [each for each in (self, other) if type(each) is not Manifests]
        if special[1:] and (type(self) is not type(other) or _own_state(self) != _own_state(other)):
            return super().combine(other)
        combined = copy.copy(special[0] if special else self)
        Manifests.__init__(combined, *self._kinds, *other._kinds)
        return combined

    async def find_entries(self, runtime: Runtime, owner_kind: Kind) -> Mapping[str, Iterable[str]]:
        return await inventory.entries_by_origin(runtime, owner_kind, self._kinds)

    def needs_finalizer(self, entry: str) -> bool:
        # Without it, the garbage collector would delete data at once, with no regard to what is marked to be kept.
        return entry.endswith(ANYWHERE) or bool((kind := kind_of(entry)) and kind.holds_data)

    async def check_access(self, scope: Scope, entry: str) -> None:
        await observer.find(scope, Marks.of(scope), entry)

    async def observe(self, scope: Scope) -> Live:
        return await observer.observe(scope)

    async def resolve(self, scope: Scope, component: str, rendered: Any, observed: Live) -> Desired:
        return await Resolver(scope, component, observed, self._granted, self._schemas).resolve(rendered)

    def plan(self, desired: Mapping[str, Desired], observed: Live, intents: Sequence[Intent], now: datetime) -> Plan:
        return planner.plan(desired, observed, intents)

    async def execute(self, scope: Scope, step: Step, token: str) -> Outcome:
        return await executor.execute(scope, step)

    async def rehearse(self, scope: Scope, step: Step) -> Effect | Refused:
        return await dry_run.rehearse(scope, step)

    def foresee(self, desired: Mapping[str, Desired], observed: Live, plan: Plan) -> Sequence[Step]:
        return [
            *hooks.foreseen(desired, observed, [each.target for each in plan.steps]),
            *dry_run.restarts(desired, observed),
        ]

    def adoptions(self, desired: Mapping[str, Desired], observed: Live) -> Sequence[Step]:
        return list(adoption.adoptions(desired, observed))

    async def leftovers(self, client: Client, namespace: str) -> tuple[Sequence[Leftover], Sequence[str]]:
        return await inventory.leftovers(client, namespace)

    async def obstacle(self, client: Client, leftover: Leftover) -> str:
        return await inventory.obstacle(client, leftover)

    def describe(self, desired: Mapping[str, Desired], observed: Live) -> Mapping[Resource, Description]:
        silent = {each.identity for component in desired.values() for each in component.objects if each.awaits_report}
        judged = {found: readiness_of(found.data, awaits_report=key in silent) for key, found in observed.ours.items()}
        return {
            key: Description(waiting=each.error or each.rolling_out or each.unavailable) for key, each in judged.items()
        }

    async def expand(self, scope: Scope, rendered: Any) -> Any:
        charts, others = charts_among(rendered)
        for chart in charts:
            others += await rendering.printed(chart, scope.owner.object, scope.redactor.conceal)
        return others

    def documents(self, rendered: Any) -> Sequence[Object]:
        return normalize(rendered)


def _own_state(adapter: Manifests) -> dict[str, Any]:
    return {name: value for name, value in vars(adapter).items() if name not in vars(Manifests())}
