"""Reading and planning: observe, render, resolve, plan. Nothing here writes.

Observing comes before rendering, so that a render and its plan see the same world. A password that was generated
because no Secret existed is then never planned as an update to a Secret that has just appeared.
"""

import copy
import math
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import TYPE_CHECKING, Any, NamedTuple

from reconciler.api.conditions import WAITING_FOR_ROLLOUT, Verdict
from reconciler.api.errors import ReconcileError, TerminalError, Waiting
from reconciler.api.plan import Done, Observation, Plan, Readiness, Step
from reconciler.api.result import as_verdict
from reconciler.kube.tracing import Span
from reconciler.loop import completion, intents
from reconciler.loop.component import Component
from reconciler.loop.context import ANYTHING, Context, View
from reconciler.loop.owner import OwnerChanged
from reconciler.loop.spans import record_failure
from reconciler.loop.witness import ORPHANING, Orphaned
from reconciler.runtime.boundary import Boundary, Function, is_expected

if TYPE_CHECKING:
    from reconciler.loop.reconcile import Reconcile

EVERYWHERE = "*"
"""The key in `Observation.unknown` when the adapter could see nothing at all."""

_JUDGE_AGAIN = 10.0

ActionKey = tuple[str, str, str, str, str]


class Action(NamedTuple):
    """A step, and whose it is."""

    adapter: str
    step: Step

    @property
    def key(self) -> ActionKey:
        target = self.step.target
        return self.adapter, self.step.verb, target.journal_entry, target.namespace, target.name


class Rendered(NamedTuple):
    """A component that is not known to be disabled."""

    name: str
    adapter: str
    error: str = ""
    """Why it is unknown what the component wants."""
    failure: Exception | None = None

    @property
    def retry(self) -> bool:
        return bool(self.failure) and not isinstance(self.failure, TerminalError | Waiting)

    @property
    def retry_after(self) -> float:
        return self.failure.retry_after if isinstance(self.failure, Waiting) else math.inf


@dataclass
class Snapshot:
    """What exists and what is wanted, and the plans that close the gap."""

    time: datetime
    rendered: dict[str, Rendered] = field(default_factory=dict)
    """By component, dependencies first."""
    dependencies: dict[str, list[str]] = field(default_factory=dict)
    """By component, disabled ones included."""
    observed: dict[str, Observation] = field(default_factory=dict)
    """By adapter, as are the next two."""
    desired: dict[str, dict[str, Any]] = field(default_factory=dict)
    plans: dict[str, Plan] = field(default_factory=dict)
    tearing_down: bool = False
    orphaning: bool | None = False
    """Whether the owner is being deleted with `--cascade=orphan`. None while a failed lookup could hide that."""
    seconds: float = 0.0
    """How long it took."""

    components: dict[str, Component] = field(default_factory=dict)
    adapter_of: dict[str, str] = field(default_factory=dict)
    read_by_renders: dict[str, set[str]] = field(default_factory=dict)
    """By component: the names of the components and objects that its render or its predicate has read."""
    read_by_judges: dict[str, set[str]] = field(default_factory=dict)
    """The same for each `ready` function."""

    @property
    def actions(self) -> list[Action]:
        return [Action(name, step) for name, plan in self.plans.items() for step in plan.steps]

    @property
    def view(self) -> View:
        return View(self.observed, self.adapter_of)


async def take_snapshot(reconcile: "Reconcile", components: Sequence[tuple[Component, str]] = ()) -> Snapshot:
    """`components` come dependencies first, each with the name of its adapter. With none, this plans a teardown."""
    while True:
        snapshot = await _take(reconcile, components)
        # An intent that has expired counted as capacity in the plans, which are therefore stale.
        if not _close_intents(reconcile, snapshot):
            return snapshot


async def plan_again(
    reconcile: "Reconcile", snapshot: Snapshot, done: Sequence[tuple[Action, Done]]
) -> Snapshot | None:
    """Put what steps have written into the snapshot, and return a snapshot of the components that this affects.

    If a function has read what was written, that is `snapshot` itself, with new plans of all its components.
    None means that more may have changed than the steps have handed back, so a whole new snapshot is needed.
    """
    adapter = done[0][0].adapter
    affected = {name for action, each in done for name in (action.step.component, *each.affects)}
    touched = {ANYTHING, *affected, *(action.step.target.name for action, _ in done)}
    if (
        any(action.adapter != adapter or each.wrote is None for action, each in done)
        or not all(name in snapshot.plans[adapter].immediate for name in affected)
        or any(_has_a_part(snapshot, other, affected) for other in snapshot.plans.keys() - {adapter})
    ):
        return None
    gone = {(action.step.target.kind, action.step.target.namespace, action.step.target.name) for action, _ in done}
    observed = snapshot.observed[adapter]
    resources = [each for each in observed.resources if (each.kind, each.namespace, each.name) not in gone]
    resources += (resource for _, each in done for resource in each.wrote or ())
    observed = snapshot.observed[adapter] = replace(observed, resources=resources)

    readers = {name for name, reads in snapshot.read_by_renders.items() if reads & touched}
    if readers or any(name not in affected and reads & touched for name, reads in snapshot.read_by_judges.items()):
        return await _revise(reconcile, snapshot, affected | readers)

    part = Snapshot(snapshot.time, desired={adapter: {}}, dependencies={name: [] for name in affected})
    for name in sorted(affected & snapshot.rendered.keys()):
        had_failed = snapshot.rendered[name].error
        rendered = await _render(reconcile, snapshot, snapshot.components[name], adapter)
        if had_failed or not rendered or rendered.error:
            return None
        part.rendered[name], part.desired[adapter][name] = rendered, snapshot.desired[adapter][name]
    part.observed[adapter] = replace(observed, resources=[each for each in resources if each.component in affected])
    part.plans[adapter] = plan = await _plan(
        reconcile, snapshot, adapter, part.desired[adapter], part.observed[adapter]
    )
    waits = [each.recheck_after for each in (plan, snapshot.plans[adapter]) if each.recheck_after is not None]
    snapshot.plans[adapter] = replace(snapshot.plans[adapter], recheck_after=min(waits, default=None))
    record = reconcile.journal[adapter]
    record.intents = [each for each in record.intents if each.token not in plan.seen]
    return part


async def _revise(reconcile: "Reconcile", snapshot: Snapshot, stale: set[str]) -> Snapshot | None:
    """Render only the `stale` components again. They may now want anything, so all are planned together."""
    adapters = {snapshot.adapter_of[name] for name in stale if name in snapshot.adapter_of}
    # Another adapter would by now observe something else, and a teardown is to use no cache.
    if snapshot.tearing_down or len(adapters) > 1 or not adapters <= snapshot.observed.keys():
        return None
    # What bears on the notes must be resolved and observed with the same ones, and the journal may have newer.
    if any(stale & snapshot.desired[each].keys() - set(snapshot.plans[each].immediate) for each in adapters):
        return None
    await _render_and_plan(reconcile, snapshot, stale)
    return None if _close_intents(reconcile, snapshot) else snapshot


async def observe(
    reconcile: "Reconcile", adapter: str, *, fresh: bool = False, kinds: frozenset[str] | None = None
) -> Observation:
    # One that hangs must leave the other adapters time to act.
    seconds = (reconcile.deadline - reconcile.clock.monotonic()) * 0.75 if len(reconcile.adapters) > 1 else math.inf
    try:
        with reconcile.clock.timeout(seconds) as timeout, Boundary(reconcile.redactor):
            observation = await reconcile.adapters[adapter].observe(reconcile.scope(adapter, fresh=fresh, kinds=kinds))
        if timeout.cancelled_caught:
            raise ReconcileError(f"adapter {adapter}: observe did not return in time")
        if not isinstance(observation, Observation):
            raise ReconcileError(
                f"adapter {adapter}: observe returned {type(observation).__name__}, not an Observation"
            )
    except Exception as error:
        return _blind(reconcile, adapter, error)
    return observation


def _blind(reconcile: "Reconcile", adapter: str, error: Exception) -> Observation:
    whose = "" if is_expected(error) else f"adapter {adapter}: "
    return Observation(unknown={EVERYWHERE: whose + reconcile.explain(error)})


async def _take(reconcile: "Reconcile", components: Sequence[tuple[Component, str]]) -> Snapshot:
    began, snapshot = (
        reconcile.clock.monotonic(),
        Snapshot(reconcile.clock.now(), tearing_down=reconcile.owner.deleting),
    )
    reconcile.reader.rereading_children()
    await _find_order(reconcile, components)
    await (_observe_teardown if snapshot.tearing_down else _observe_all)(reconcile, snapshot)
    for component, adapter in components:
        snapshot.components[component.name], snapshot.adapter_of[component.name] = component, adapter
        snapshot.dependencies[component.name] = list(component.depends_on)
    await _render_and_plan(reconcile, snapshot, snapshot.components.keys())
    snapshot.seconds = reconcile.clock.monotonic() - began
    return snapshot


async def _render_and_plan(reconcile: "Reconcile", snapshot: Snapshot, stale: Container[str]) -> None:
    """Both mappings are filled anew, since their order is that of the components."""
    were_rendered, were_desired = snapshot.rendered, snapshot.desired
    snapshot.rendered, snapshot.desired = {}, {name: {} for name in reconcile.adapters}
    for name, adapter in snapshot.adapter_of.items():
        if name in stale:
            rendered = await _render(reconcile, snapshot, snapshot.components[name], adapter)
        elif (rendered := were_rendered.get(name)) and name in were_desired[adapter]:
            snapshot.desired[adapter][name] = were_desired[adapter][name]
        if rendered:
            snapshot.rendered[name] = rendered
    _drop_unused_adapters(reconcile, snapshot)
    for name, observed in snapshot.observed.items():
        try:
            snapshot.plans[name] = await _plan(reconcile, snapshot, name, snapshot.desired[name], observed)
        except Exception as error:
            if is_expected(error):
                raise
            # The other adapters go on, as they do when this one cannot observe.
            snapshot.plans[name], snapshot.observed[name] = Plan(), _blind(reconcile, name, error)
            cause = snapshot.observed[name].unknown[EVERYWHERE]
            for each in [each for each in snapshot.rendered.values() if each.adapter == name]:
                snapshot.rendered[each.name] = Rendered(each.name, name, cause)


async def _find_order(reconcile: "Reconcile", components: Sequence[tuple[Component, str]]) -> None:
    """A preview sees no anchor, and so plans no step about it."""
    program = reconcile.loop.program
    edges = reconcile.journal.depends_on | {each.name: each.depends_on for each, _ in (*components, *program.on_delete)}
    reconcile.depended_on = {name for needs in edges.values() for name in needs}
    if program.may_have_anchors and not reconcile.loop.runtime.preview:
        await reconcile.anchor.look()


def _drop_unused_adapters(reconcile: "Reconcile", snapshot: Snapshot) -> None:
    """One that cannot see hides nothing if the journal names only others. An empty journal may have been wiped."""
    wanted = {each.adapter for each in snapshot.rendered.values()}
    for name in [name for name, each in snapshot.observed.items() if EVERYWHERE in each.unknown]:
        record = reconcile.journal[name]
        if reconcile.journal.entries and not (name in wanted or record.kinds or record.intents or record.notes):
            del snapshot.observed[name]
    if snapshot.orphaning is None and not any(each.unknown for each in snapshot.observed.values()):
        snapshot.orphaning = False


async def _observe_all(reconcile: "Reconcile", snapshot: Snapshot) -> None:
    window = reconcile.loop.runtime.settings.settle_window
    for name in reconcile.adapters:
        expiring = any(
            intents.seconds_left(each, snapshot.time, window) <= 0 for each in reconcile.journal[name].intents
        )
        snapshot.observed[name] = await observe(reconcile, name, fresh=snapshot.tearing_down or expiring)


async def _observe_teardown(reconcile: "Reconcile", snapshot: Snapshot) -> None:
    """What one adapter's resources show of an orphaning delete counts for all the adapters."""
    notes = reconcile.journal[ORPHANING].notes
    orphaning: bool | None = reconcile.memory.is_orphaning or Orphaned(reconcile.owner.uid) in Orphaned.read(notes)
    if not orphaning and reconcile.journal.entries:
        testimony = await reconcile.witness.testify(reconcile.owner.uid)
        orphaning = "orphan" in reconcile.owner.finalizers or testimony
    reconcile.memory.is_orphaning = bool(orphaning)
    await _observe_all(reconcile, snapshot)
    if orphaning is None:
        shown = {each.orphaned for each in snapshot.observed.values()}
        if True in shown:
            orphaning = reconcile.memory.is_orphaning = True
            await _observe_all(reconcile, snapshot)
        elif False in shown or not any(each.unknown for each in snapshot.observed.values()):
            orphaning = False
    snapshot.orphaning = orphaning
    if orphaning:
        notes.add(str(Orphaned(reconcile.owner.uid)))


async def _render(reconcile: "Reconcile", snapshot: Snapshot, component: Component, adapter: str) -> Rendered | None:
    name, observed = component.name, snapshot.observed[adapter]
    reads = snapshot.read_by_renders.setdefault(name, set())
    view = View(snapshot.observed, snapshot.adapter_of, component, None, reads, reconcile.paused)
    with Span(f"render {name}") as span:
        try:
            enabled = await _call(reconcile, component.when, view) if component.when else True
            if not isinstance(enabled, bool):
                raise ReconcileError(f"the predicate returned {type(enabled).__name__}; it must return True or False")
            if not enabled or EVERYWHERE in observed.unknown:
                return Rendered(name, adapter, observed.unknown[EVERYWHERE]) if enabled else None
            output = await _call(reconcile, component.render, view)
            with Boundary(reconcile.redactor):
                resolve = reconcile.adapters[adapter].resolve
                snapshot.desired[adapter][name] = await resolve(reconcile.scope(adapter), name, output, observed)
        except OwnerChanged:
            raise
        except Exception as error:
            record_failure(span, error, reconcile)
            # Whether this is worth a traceback depends on the dependencies, which are not judged yet.
            return Rendered(
                name, adapter, reconcile.explain(error, quietly=bool(component.depends_on)) or "not yet", error
            )
    return Rendered(name, adapter)


async def _plan(
    reconcile: "Reconcile", snapshot: Snapshot, adapter: str, desired: Mapping[str, Any], observed: Observation
) -> Plan:
    if EVERYWHERE in observed.unknown:
        return Plan()
    if unrendered := {each.name for each in snapshot.rendered.values() if each.error and each.adapter == adapter}:
        # An adapter's subclass may have a constructor of its own, which `replace` could not call.
        observed = copy.copy(observed)
        object.__setattr__(observed, "unrendered", unrendered)
    with Boundary(reconcile.redactor):
        plan = reconcile.adapters[adapter].plan(desired, observed, reconcile.journal[adapter].intents, snapshot.time)
    if not isinstance(plan, Plan):
        raise ReconcileError(f"adapter {adapter}: plan returned {type(plan).__name__}, not a Plan")
    if reconcile.loop.program.run_once:
        with Boundary(reconcile.redactor):
            plan = completion.without_reruns(reconcile, adapter, desired, observed, plan)
    if snapshot.orphaning:
        plan = replace(plan, steps=[step for step in plan.steps if step.releases or not step.prunes])
    # The author's judgement replaces the adapter's, once everything is applied.
    judged = [snapshot.components[name] for name in desired if snapshot.components[name].ready]
    unapplied = {step.component for step in plan.steps if not (step.prunes or step.isolated)} if judged else ()
    readiness, recheck = dict(plan.readiness), math.inf if plan.recheck_after is None else plan.recheck_after
    for component in (each for each in judged if each.name not in unapplied):
        theirs = readiness.get(component.name, Readiness())
        readiness[component.name], again = await _judge(reconcile, snapshot, component, theirs)
        recheck = min(recheck, again)
    return replace(plan, readiness=readiness, recheck_after=recheck) if judged else plan


async def _judge(
    reconcile: "Reconcile", snapshot: Snapshot, component: Component, theirs: Readiness
) -> tuple[Readiness, float]:
    """Also returns when to ask again."""
    assert component.ready
    obstacle = theirs.error or theirs.rolling_out or theirs.unavailable
    verdict = Verdict(False, WAITING_FOR_ROLLOUT, obstacle) if obstacle else Verdict(True)
    reads = snapshot.read_by_judges.setdefault(component.name, set())
    view = View(snapshot.observed, snapshot.adapter_of, component, verdict, reads, reconcile.paused)
    blank = Readiness(unfinished=theirs.unfinished)
    try:
        verdict = as_verdict(await _call(reconcile, component.ready, view), "what ready returned", WAITING_FOR_ROLLOUT)
    except Waiting as waiting:
        return replace(blank, unavailable=reconcile.explain(waiting) or "not yet", waiting=True), waiting.retry_after
    except Exception as error:
        return replace(blank, error=reconcile.explain(error)), _JUDGE_AGAIN
    unavailable = "" if verdict.holds else verdict.message or "its ready function says not yet"
    return replace(blank, unavailable=unavailable, error=theirs.error), math.inf


async def _call(reconcile: "Reconcile", function: Function, view: View) -> Any:
    if function.takes_context:
        return await reconcile.call(function, reconcile.model, Context[Any](reconcile, view))
    # A function that sees only the owner gives the same all through a reconcile.
    if function not in reconcile.answers:
        reconcile.answers[function] = await reconcile.call(function, reconcile.model, None)
    return reconcile.answers[function]


def _has_a_part(snapshot: Snapshot, adapter: str, components: set[str]) -> bool:
    """A component that has changed its adapter has resources in both."""
    resources = [*snapshot.observed[adapter].resources, *(step.target for step in snapshot.plans[adapter].steps)]
    has_resources = any(each.component in components for each in resources)
    return has_resources or any(snapshot.adapter_of.get(name) == adapter for name in components)


def _close_intents(reconcile: "Reconcile", snapshot: Snapshot) -> bool:
    """Close what was seen or has expired. Returns whether any expired unseen."""
    expired, window = False, reconcile.loop.runtime.settings.settle_window
    for name, plan in snapshot.plans.items():
        record = reconcile.journal[name]
        unseen = sum(each.token not in plan.seen for each in record.intents)
        record.intents = intents.still_open(record.intents, plan, snapshot.observed[name], snapshot.time, window)
        expired |= len(record.intents) < unseen
    return expired
