"""Which of the planned steps may run now, and where that leaves each component. Pure."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from reconciler.components import intents
from reconciler.components.component import reachable
from reconciler.components.journal import Journal
from reconciler.components.plan import Intent, Readiness, Resource, Step
from reconciler.components.survey import Survey

ActionKey = tuple[str, str, str, str, str]


class Action:
    __slots__ = ("adapter", "key", "step")

    def __init__(self, adapter: str, step: Step) -> None:
        self.adapter, self.step, target = adapter, step, step.target
        self.key: ActionKey = (adapter, step.verb, target.journal_entry, target.namespace, target.name)


class Attempt(NamedTuple):
    """How a step ended in this pass. With neither field, it was done."""

    error: str = ""
    postponed: str = ""
    slowed: bool = False
    """It was left for later because it keeps being undone. That holds back no other step."""


@dataclass
class Standing:
    """One component, enabled or on its way out."""

    name: str
    enabled: bool = False
    unknown: str = ""
    """Why it is not known what the component wants."""
    readiness: Readiness | None = None
    resources: list[Resource] = field(default_factory=list)
    intents: list[Intent] = field(default_factory=list)
    outstanding: list[Action] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    postponed: list[str] = field(default_factory=list)
    waiting_for: list[str] = field(default_factory=list)
    """Dependencies that are not ready or, on the way out, dependents that are not gone."""
    withheld: str = ""
    """Why its prunes may not run."""

    @property
    def errors(self) -> list[str]:
        planned = self.readiness.error if self.readiness else ""
        return [error for error in (self.unknown, planned, *self.failures) if error]

    @property
    def ready(self) -> bool:
        """Whether its dependents may go ahead. What it has yet to prune does not concern them."""
        return not (
            self.errors
            or self.waiting_for
            or (self.readiness and (self.readiness.unavailable or self.readiness.rolling_out))
            or any(not action.step.prunes for action in self.outstanding)
        )


@dataclass(frozen=True)
class Decision:
    standings: list[Standing]
    allowed: list[Action]
    """What the rules permit, whether or not this pass has tried it."""
    next: list[Action]
    """The untried steps of the earliest stage."""


def decide(
    survey: Survey, journal: Journal, tried: Mapping[ActionKey, Attempt], fights: Iterable[tuple[str, str]] = ()
) -> Decision:
    """`tried` has the steps that this pass has attempted, and `fights` a component and a message for each fight."""
    standings = _gather(survey, journal, tried)
    for component, message in fights:
        if component in standings:
            standings[component].failures.append(message)
    doubts = _doubts(survey)
    _find_waits(standings, survey, journal)

    allowed = []
    for standing in standings.values():
        failed = [a.step.stage for a in standing.outstanding if any(tried.get(a.key, ())[:2])] if tried else []
        failed_stage = min(failed, default=None)
        for action in standing.outstanding:
            step = action.step
            replayed = intents.matching(journal.intents.get(action.adapter, ()), step)
            repairs = step.repairs or (not step.prunes and step.target.digest in journal.applied.get(standing.name, ()))
            if step.prunes and action.adapter in doubts:
                standing.withheld = doubts[action.adapter]
            elif not (
                (standing.waiting_for and not repairs)
                or (failed_stage is not None and step.stage > failed_stage)
                or (replayed and replayed.result is not None)
            ):
                allowed.append(action)

    untried = [action for action in allowed if action.key not in tried]
    earliest = min((_turn(action) for action in untried), default=None)
    return Decision(list(standings.values()), allowed, [action for action in untried if _turn(action) == earliest])


def _turn(action: Action) -> tuple[bool, int]:
    return action.step.prunes, action.step.stage


def _gather(survey: Survey, journal: Journal, tried: Mapping[ActionKey, Attempt]) -> dict[str, Standing]:
    wanted = {
        wish.name: Standing(wish.name, True, wish.error, survey.plans[wish.adapter].readiness.get(wish.name))
        for wish in survey.wishes
    }
    leaving: defaultdict[str, Standing] = defaultdict(lambda: Standing(""))

    def standing_of(name: str) -> Standing:
        standing = wanted.get(name) or leaving[name]
        standing.name = name
        return standing

    for adapter, plan in survey.plans.items():
        for resource in survey.observed[adapter].resources:
            standing_of(resource.component).resources.append(resource)
        for intent in journal.intents.get(adapter, ()):
            standing_of(intent.component).intents.append(intent)
        for step in plan.steps:
            standing, action = standing_of(step.component), Action(adapter, step)
            standing.outstanding.append(action)
            if attempt := tried.get(action.key):
                standing.failures += filter(None, [attempt.error])
                standing.postponed += filter(None, [attempt.postponed])
        for name in plan.readiness.keys() & leaving.keys():
            leaving[name].readiness = plan.readiness[name]
    return wanted | dict(sorted(leaving.items()))


def _doubts(survey: Survey) -> dict[str, str]:
    """Why an adapter must not prune: anything that it cannot see or render might be what wants the resource."""
    doubts = {name: next(iter(seen.unknown.values())) for name, seen in survey.observed.items() if seen.unknown}
    for wish in survey.wishes:
        if wish.error:
            doubts.setdefault(wish.adapter, f"it is unknown what {wish.name} wants")
    return doubts


def _find_waits(standings: Mapping[str, Standing], survey: Survey, journal: Journal) -> None:
    for wish in survey.wishes:
        dependencies = (standings.get(name) for name in wish.depends_on)
        standings[wish.name].waiting_for = [
            each.name for each in dependencies if each and each.enabled and not each.ready
        ]
    leaving = {name: reachable(journal.depends_on, [name]) for name, each in standings.items() if not each.enabled}
    blind = any(observation.unknown for observation in survey.observed.values())
    for name, below in leaving.items():
        # An adapter that cannot see may be hiding a dependent that is still there.
        hidden = [
            other for other, needs in journal.depends_on.items() if blind and name in needs and other not in standings
        ]
        # A cycle can only come from a journal that was edited by hand, and must not block pruning for ever.
        standings[name].waiting_for = hidden + [
            other for other, needs in leaving.items() if name in needs and other not in below
        ]
