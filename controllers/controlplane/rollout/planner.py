"""Which revisions a Blueprint keeps, and which ControlPlanes move next. Pure.

Guarantees: a move is planned only while fewer than `maxConcurrent` are moving. The choice follows from the fleet alone,
in a fixed order, so a process that takes over repeats its predecessor's last move before it makes another.
Assumptions: the process that serves the Blueprint can see all its ControlPlanes.
Caveats: a moving ControlPlane that is paused or pinned gives up its turn, and takes it back unasked when it resumes.
"""

import heapq
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain
from typing import NamedTuple

from controllers.controlplane.api import Rollout
from controllers.controlplane.limits import REVISIONS_KEPT
from controllers.controlplane.revisions import Content, Revision, object_name
from controllers.controlplane.rollout.fleet import WAITING_FOR_APPROVAL, Fleet, PlaneState
from reconciler import Object, ObjectKey, Plan, Readiness, Resource, Result, Step, Verdict

COMPONENT = "revisions"
CREATE, ADOPT, ANNOUNCE, TRUST, DROP, ASSIGN = "create", "adopt", "announce", "trust", "drop", "assign"
ROLLOUT_COMPLETE, RESTORING, UNTRIED = "RolloutComplete", "Restoring", "OldPodsOnly"

_MOST_AWAITED, _LONGEST_MESSAGE = 20, 1_000


class Stored(NamedTuple):
    """A BlueprintRevision."""

    revision: Revision
    uid: str = ""
    owner_uid: str = ""


@dataclass(frozen=True)
class Wanted:
    name: str
    uid: str
    content: Content
    rollout: Rollout | None = None
    announced: Revision | None = None
    good: Revision | None = None
    """As the Blueprint's annotations have these two."""
    errors: str = ""
    warnings: Mapping[str, str] = field(default_factory=dict)
    misfit: Callable[[Object], str] = lambda values: ""
    good_content: Content | None = None
    """The copy of the last good revision that the Blueprint holds."""
    is_recorded: bool = True
    """Whether it has the annotation that would show a restore."""
    expected_planes: int | None = None
    """If it was restored and has not been edited since: how many ControlPlanes its unfinished rollout had."""
    first_number: int = 1


def revision_resource(blueprint: str, revision: Revision, data: object = None) -> Resource:
    name = object_name(blueprint, revision.number)
    return Resource(COMPONENT, "BlueprintRevision", name, api_version="reconciler.dev/v1alpha1", data=data)


def plan(wanted: Wanted, stored: Mapping[int, Stored], fleet: Fleet) -> Plan:
    # The annotation keeps a number from being used twice when the newest revision has been deleted.
    known = filter(None, (wanted.announced, *(each.revision for each in stored.values())))
    last = max(known, default=Revision(wanted.first_number - 1, ""))
    newest = last if last.digest == wanted.content.digest else Revision(last.number + 1, wanted.content.digest)
    if newest.number not in stored:
        target = revision_resource(wanted.name, newest, (newest, wanted.content))
        return Plan([Step(CREATE, target, "the Blueprint changed", event="RevisionCreated")])
    if (good := wanted.good) and (copy := wanted.good_content) and good.number not in stored:
        return Plan([Step(CREATE, revision_resource(wanted.name, good, (good, copy)), "it is the last good one")])
    progress = _Progress(wanted, newest, stored, fleet)
    verdict, is_under_way = progress.verdict(), wanted.rollout and not wanted.errors and progress.is_under_way
    return Plan(
        [*progress.upkeep(), *(progress.assignments(wanted.rollout) if wanted.rollout else ())],
        readiness={COMPONENT: Readiness(rolling_out=verdict.message if is_under_way else "")},
        result=Result(conditions={ROLLOUT_COMPLETE: verdict}, status=progress.status()),
        warnings=wanted.warnings,
    )


class _Progress:
    def __init__(self, wanted: Wanted, newest: Revision, stored: Mapping[int, Stored], fleet: Fleet) -> None:
        self._wanted, self._newest, self._stored, self._fleet = wanted, newest, stored, fleet
        self._kept = {each.revision for each in stored.values()}
        self._due = {s: next((c for c in s.candidates if c in self._kept), None) for s in fleet.groups}
        self._free = [state for state in fleet.groups if not state.held]
        self._updated = [state for state in fleet.groups if state.ready and state.running == newest]
        self._unfinished = [state for state in self._free if state not in self._updated]
        # The ControlPlanes that a restore has yet to bring back may be the very ones that this revision broke.
        self._is_restoring = len(fleet.planes) < (wanted.expected_planes or 0)
        self._is_halted = self._is_restoring and wanted.announced == newest != wanted.good
        self._untried = self._untried_components()
        self._good = self._find_good()
        self._moving = [state for state in self._free if wanted.rollout and self._is_moving(state)]
        self.is_under_way = bool(self._moving) or any(state.running != newest for state in self._free)

    def _find_good(self) -> Revision | None:
        wanted = self._wanted
        if self._is_restoring:
            return wanted.good
        if not self._fleet.planes:
            # The next ControlPlane starts on the newest, unless that was halted or the others are yet to be restored.
            is_kept = wanted.good != self._newest or wanted.expected_planes is not None
            return wanted.good if is_kept and wanted.announced == self._newest else None
        has_reached_all = self._updated and not any(state.fits for state in self._unfinished)
        if has_reached_all and not wanted.errors and not self._untried:
            return self._newest
        # One that is not stored may yet be restored.
        if wanted.good or any(state.has_objects and not self._due[state] for state in self._free):
            return wanted.good
        # With nothing on record, it is what most are Ready on.
        votes = Counter[Revision]()
        for state in self._free:
            has_run = all(is_updated for _, is_updated in state.pods_updated)
            if state.ready and has_run and state.running in self._kept and state.running:
                votes[state.running] += self._count([state])
        return max(sorted(votes), key=votes.__getitem__, default=None)

    def _untried_components(self) -> list[str]:
        """Those that are Ready on the newest revision with their old Pods alone, in every ControlPlane."""
        reports = {each for state in self._updated for each in state.pods_updated}
        return sorted(name for name, _ in reports if (name, True) not in reports)

    def _is_on_its_way(self, state: PlaneState) -> bool:
        """One that starts out is not: its first revision is the good one, or there is none."""
        due, is_first = self._due[state], not state.has_objects and self._good in (None, self._due[state])
        return state.arriving or (state.running != due and not is_first)

    def _is_moving(self, state: PlaneState) -> bool:
        """It has yet to be Ready where it was sent or, on a revision that is not known to be good, has relapsed."""
        due = self._due[state]
        return bool(due) and (self._is_on_its_way(state) or (not state.ready and self._good not in (None, due)))

    def upkeep(self) -> Iterator[Step]:
        wanted, newest = self._wanted, self._newest
        are_all_back = wanted.expected_planes and not self._is_restoring
        if (wanted.announced, wanted.good) != (newest, self._good) or not wanted.is_recorded or are_all_back:
            verb, reason = (
                (TRUST, "the last good one changed") if wanted.announced == newest else (ANNOUNCE, "it is new")
            )
            yield Step(verb, revision_resource(wanted.name, newest, (newest, self._good)), reason)
        in_use = {state.pin for state in self._due} | {each.number for s in self._due for each in s.candidates}
        in_use |= {self._good and self._good.number}
        for position, (number, each) in enumerate(sorted(self._stored.items(), reverse=True)):
            target = revision_resource(wanted.name, each.revision, each.uid)
            # A ControlPlane that has not been restored yet may be pinned to it.
            if position >= REVISIONS_KEPT and number not in in_use and wanted.expected_planes is None:
                yield Step(DROP, target, "it is old, and nothing uses it", prunes=True)
            elif each.owner_uid != wanted.uid:
                yield Step(ADOPT, target, "it is from an earlier Blueprint of this name")

    def assignments(self, rollout: Rollout) -> Iterator[Step]:
        newest, outdated = self._newest, []
        for state, due in self._due.items():
            if state.pin is None and not due and (start := self._start_of(state)):
                yield from (self._assign(key, start, "starts on") for key in sorted(self._fleet.groups[state]))
            elif not state.held and state.fits and not self._wanted.errors and not self._is_halted and due != newest:
                outdated.append(state)

        # Those that are stuck on an earlier revision go first. Of the rest, the unready have the least to lose.
        def turn(state: PlaneState) -> int:
            if state in self._moving:
                return 0 if self._is_on_its_way(state) else 1
            return 3 if state.ready else 2

        room = rollout.slots(len(self._fleet.planes)) - self._count(s for s in self._moving if s not in outdated)
        chosen: list[ObjectKey] = []
        for number in range(4):
            chosen += self._first((state for state in outdated if turn(state) == number), room - len(chosen))
        yield from (self._assign(key, newest, "moves to") for key in chosen)

    def _start_of(self, state: PlaneState) -> Revision | None:
        """For a ControlPlane with no revision that exists. None if what it runs would change, to something untried."""
        alike = [each for each in self._kept if state.running and each.digest == state.running.digest]
        alike += (each for each in self._kept for given in state.candidates[:1] if each.digest == given.digest)
        if self._good:
            return max(alike, default=self._good if self._good in self._kept else None)
        return max(alike, default=None if state.has_objects else self._newest)

    def _assign(self, key: ObjectKey, revision: Revision, verb: str) -> Step:
        data = revision, self._fleet.planes[key].resource_version
        target = Resource(
            COMPONENT, "ControlPlane", key.name, namespace=key.namespace, journal_entry="BlueprintRevision", data=data
        )
        return Step(ASSIGN, target, f"it {verb} revision {revision.number}")

    def verdict(self) -> Verdict:
        if self._wanted.errors:
            return Verdict(False, "InvalidSpec", self._wanted.errors)
        if self._is_halted and self._wanted.rollout:
            back = f"{len(self._fleet.planes)} of its {self._wanted.expected_planes} ControlPlanes are back"
            remedy = f"to go on without the others, run `reconciler rollout approve blueprint/{self._wanted.name}`"
            return Verdict(False, RESTORING, f"the Blueprint was restored, and {back}; {remedy}")
        if not self._unfinished and self._untried:
            cause = f"no Pod of {', '.join(self._untried)} has run it yet"
            return Verdict(True, UNTRIED, f"revision {self._newest.number} is not known to be good, since {cause}")
        if not self._unfinished:
            return Verdict(True)
        done, total = self._count(self._free) - self._count(self._unfinished), self._count(self._free)
        parts = [f"{done} of {total} ControlPlanes are Ready on revision {self._newest.number}"]
        awaited = self._awaited()
        gravest = next((each for each in awaited if each["reason"] == WAITING_FOR_APPROVAL), None)
        parts += (
            f"{e['namespace']}/{e['name']}: {e['message'] or e['reason']}"
            for e in ([gravest] if gravest else awaited[:1])
        )
        return Verdict(False, gravest["reason"] if gravest else "Progressing", "; ".join(parts))

    def status(self) -> Object:
        def counts(revision: Revision) -> Object:
            states = [state for state in self._due if state.running == revision]
            ready = self._count(state for state in states if state.ready)
            return {"revision": revision.number, "controlPlanes": self._count(states), "ready": ready}

        return {
            "revision": self._newest.number,
            "revisionDigest": self._newest.digest,
            "lastGoodRevision": self._good and self._good.number,
            "controlPlanes": len(self._fleet.planes),
            "readyControlPlanes": self._count(state for state in self._due if state.ready),
            "updatedControlPlanes": self._count(self._updated),
            "movingControlPlanes": self._count(self._moving),
            "heldControlPlanes": self._count(s for s in self._due if s.held and s not in self._updated),
            "revisions": [counts(each) for each in sorted(self._kept)],
            "waitingFor": self._awaited() or None,
        }

    def _awaited(self) -> list[Object]:
        troubled = (s for s in self._unfinished if s not in self._moving and not (s.ready and s.fits))
        keys = self._first(self._moving, _MOST_AWAITED)
        awaited = []
        for key in keys + self._first(troubled, _MOST_AWAITED - len(keys)):
            plane, misfit = self._fleet.planes[key], self._fleet.misfits.get(key)
            reason, message = ("InvalidSpec", misfit) if misfit else (plane.reason, plane.message)
            awaited.append({**key._asdict(), "reason": reason, "message": message[:_LONGEST_MESSAGE]})
        return awaited

    def _count(self, states: Iterable[PlaneState]) -> int:
        return sum(len(self._fleet.groups[state]) for state in states)

    def _first(self, states: Iterable[PlaneState], most: int) -> list[ObjectKey]:
        return heapq.nsmallest(most, chain.from_iterable(self._fleet.groups[state] for state in states))
