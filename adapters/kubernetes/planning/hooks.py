"""A release's way through its hooks, with the meaning that Helm gives them. Pure.

Guarantees: the hooks of one event run one at a time. A hook's object names the run that it was made for, and its
success or failure is in the journal before anything deletes it, so it runs once whenever the operator is killed.
Assumptions: nobody else deletes a hook's Job between its end and the next reconcile. Its TTL is withheld until then.
Caveats: a hook that has failed is tried again alone, so the hooks before it are not cleaned up until it succeeds. A
create that lands late, after its hook has run and been deleted, cannot be refused. Its object is deleted on sight.
"""

import copy
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace

from adapters.kubernetes.objects import marks, release
from adapters.kubernetes.objects.manifest import stamp, with_live_state
from adapters.kubernetes.objects.marks import Identity
from adapters.kubernetes.objects.release import Hook, HookFailed, Phase, Progress, Release
from adapters.kubernetes.planning import adoption, helm_takeover, run_once
from adapters.kubernetes.planning.readiness import readiness_of
from adapters.kubernetes.planning.state import Amendment, Change, Desired, Live, Releasing, Takeover, as_resource
from adapters.kubernetes.planning.steps import ADOPT, CREATE, DELETE, EXPIRE, RUN, UPDATE, Stage
from reconciler import Note, Object, Readiness, Resource, Step

_WAITED_FOR = ("Job.batch", "Pod")
_LONGEST_CAUSE = 200


@dataclass
class Releases:
    """What the releases add to a plan."""

    steps: list[Step] = field(default_factory=list)
    readiness: list[tuple[str, str, Readiness]] = field(default_factory=list)
    """Each with its component and its subject."""
    notes: set[Note] = field(default_factory=set)
    seals: set[str] = field(default_factory=set)
    held: set[Identity] = field(default_factory=set)
    """Not wanted, and not to be pruned yet."""
    warnings: dict[str, str] = field(default_factory=dict)
    rechecks: list[float] = field(default_factory=list)


def plan(desired: Mapping[str, Desired], live: Live, unapplied: Collection[str]) -> Releases:
    """`unapplied` are the components that have an object to create or to update."""
    found, wanted = (
        Releases(seals=seals(live)),
        {each.secret for component in desired.values() for each in component.releases},
    )
    for component, each in ((name, each) for name, one in desired.items() for each in one.releases):
        _deploy(found, component, each, live, is_applied=component not in unapplied)
        found.steps += _moves(component, each, desired, live)
    for identity, secret in live.ours.items():
        if identity not in wanted and release.is_release(secret.data):
            stored = live.releases.get(identity)
            progress = progress_of(release.name_in(identity.name), stored, live.notes)
            found.notes |= {progress, *HookFailed.read(live.notes)} if progress else set()
            # Its render may only have failed, and the engine then withholds every prune.
            if secret.component not in desired:
                _uninstall(found, identity, stored, progress, live)
    return found


def seals(live: Live) -> set[str]:
    return {release.seal_of(live.ours[each].data) for each in live.releases}


def progress_of(name: str, stored: Release | None, notes: Collection[str]) -> Progress | None:
    """The Secret is written first, and the journal outlasts it."""
    noted = [each for each in Progress.read(notes) if each.name == name]
    return max([*noted, *([stored.start] if stored else [])], default=None)


def is_past_pre_hooks(stored: Release, progress: Progress, live: Live) -> bool:
    return progress.phase > Phase.PRE_HOOKS or _Event(Releases(), "", stored, progress, live).run() is None


def has_failed(stored: Release, progress: Progress, live: Live) -> bool:
    found = Releases()
    if progress.phase != Phase.APPLYING:
        _Event(found, "", stored, progress, live).run()
    return any(each.error for _, _, each in found.readiness)


def is_running_a_hook(component: str, live: Live) -> bool:
    """Whether a hook's Pod is at work, as opposed to one that cannot start."""
    return any(map(_is_at_work, _hooks_of(component, live).values()))


def foreseen(desired: Mapping[str, Desired], live: Live, planned: Collection[Resource]) -> Iterator[Step]:
    """The hooks that are yet to run."""
    for component, each in ((name, each) for name, one in desired.items() for each in one.releases):
        for phase in (Phase.PRE_HOOKS, Phase.POST_HOOKS):
            event = _event_of(each.progress.at(phase))
            for i, hook in enumerate(each.release.hooks_for(event)):
                target = as_resource(hook.manifest, Identity.of(hook.manifest), component, live.owner)
                if each.progress <= each.progress.at(phase, i) and target not in planned:
                    yield Step(RUN, target, f"it is a {event} hook")


def _deploy(found: Releases, component: str, wanted: Releasing, live: Live, *, is_applied: bool) -> None:
    new, progress = wanted.release, wanted.progress
    found.seals.add(wanted.seal)
    if not wanted.is_stored:
        found.notes |= {each for each in Progress.read(live.notes) if each.name == progress.name}
    if wanted.is_stored and progress.phase == Phase.PRE_HOOKS:
        progress = _Event(found, component, new, progress, live).run() or progress.at(Phase.APPLYING)
    if wanted.takeover:
        is_applied &= _take_over(found, component, wanted._replace(progress=progress), wanted.takeover, live)
    if wanted.is_stored and progress.phase == Phase.APPLYING and is_applied:
        progress = progress.at(Phase.POST_HOOKS)
    if wanted.is_stored and progress.phase == Phase.POST_HOOKS:
        progress = _Event(found, component, new, progress, live).run() or progress.at(Phase.DEPLOYED)
    if wanted.is_stored:
        _Event(found, component, new, progress, live).delete_spent()
        found.notes.add(progress)
    if wanted.stuck_in is not None:
        waiting = Readiness(rolling_out="waits for the one before it to finish")
        found.readiness.append((component, f"the latest change to the release {progress.name}", waiting))
        found.rechecks.append(0 if progress.phase == Phase.DEPLOYED else wanted.stuck_in)

    # A hook's ConfigMap or Secret may serve the Pods for good, though the chart renders it only for an install.
    known = {Identity.of(each.manifest) for each in new.hooks}
    found.held |= {each for each in known & live.ours.keys() if _is_hook(live.ours[each])}
    for identity in _hooks_of(component, live):
        if identity.kind not in _WAITED_FOR or progress.phase != Phase.DEPLOYED:
            found.held.add(identity)
    if not wanted.is_in_force:
        found.held |= {each for each, resource in live.ours.items() if resource.component == component}
        found.held |= {Identity.of(each) for each in new.objects}


def _take_over(found: Releases, component: str, wanted: Releasing, takeover: Takeover, live: Live) -> bool:
    """Returns whether nothing is left of Helm's."""
    if not takeover.is_offered:
        error = helm_takeover.waiting(wanted.progress.name, live.owner)
        found.readiness.append((component, "the release waits:", Readiness(error=error)))
    elif wanted.is_stored and wanted.progress.phase == Phase.APPLYING:
        _Event(found, component, wanted.release, wanted.progress, live).take_leftovers(takeover.untaken)
        found.steps += () if takeover.untaken else helm_takeover.deletions(wanted, takeover, live)
    return not (takeover.records or takeover.untaken)


def _moves(component: str, wanted: Releasing, desired: Mapping[str, Desired], live: Live) -> Iterator[Step]:
    """Hooks follow a release to another component. They go before its Secret, which tells where they were."""
    secret = live.ours.get(wanted.secret)
    if secret and secret.component != component:
        others = (each for one in desired.values() for each in one.releases if each is not wanted)
        staying = {Identity.of(hook.manifest) for each in others for hook in each.release.hooks}
        for identity, hook in _hooks_of(secret.component, live).items():
            if identity not in staying:
                patch = {"metadata": {"labels": {marks.COMPONENT: component}}}
                target = replace(hook, component=component, data=Amendment(hook.data, patch))
                yield Step(UPDATE, target, "its release has moved here", repairs=True, stage=Stage.CONTAINERS)


def _uninstall(
    found: Releases, secret: Identity, stored: Release | None, progress: Progress | None, live: Live
) -> None:
    component = live.ours[secret].component
    if not stored or not progress:
        if (unsealed := Release.in_secret(live.ours[secret].data)) and unsealed.has_delete_hooks:
            message = f"{live.ours[secret]} has been changed or restored, so its delete hooks are not run"
            found.warnings["DeleteHooksSkipped"] = message
        return
    was_applied = (progress.pre, progress.phase) != (release.INSTALL, Phase.PRE_HOOKS) and not progress.is_taking_over
    if not (was_applied and stored.has_delete_hooks) or live.skips_delete_hooks:
        return
    own, hooks = {each for each, it in live.ours.items() if it.component == component}, _hooks_of(component, live)
    reached = max(progress, progress.at(Phase.PRE_DELETE_HOOKS))
    if reached.phase == Phase.PRE_DELETE_HOOKS and (stopped := _Event(found, component, stored, reached, live).run()):
        found.held |= own
        reached = stopped
    else:
        reached = max(reached, reached.at(Phase.POST_DELETE_HOOKS))
        is_emptied = not any(each != secret and not release.is_release(live.ours[each].data) for each in own - {*hooks})
        stopped = _Event(found, component, stored, reached, live).run() if is_emptied else reached
        if stopped:
            _Event(found, component, stored, reached, live).delete_spent()
            found.held |= {secret, *hooks}
        reached = stopped or reached.at(reached.phase, len(stored.hooks_for(_event_of(reached))))
    # Until a hook has run, nothing says that the component is really on its way out.
    events = (_Event(found, component, stored, progress.at(each), live) for each in Phase if each > Phase.DEPLOYED)
    has_begun = progress.phase > Phase.DEPLOYED or any(each.has_begun for each in events)
    if has_begun and (
        reached.hooks_done or (reached.phase == Phase.POST_DELETE_HOOKS and stored.hooks_for("pre-delete"))
    ):
        found.notes = found.notes - {progress} | {reached}


def _hooks_of(component: str, live: Live) -> dict[Identity, Resource]:
    own = ((identity, each) for identity, each in live.ours.items() if each.component == component)
    return {identity: each for identity, each in own if _is_hook(each)}


def _is_hook(ours: Resource) -> bool:
    return marks.HOOK_RUN in marks.annotations(ours.data)


def _is_at_work(ours: Resource) -> bool:
    status = ours.data.get("status") or {}
    return bool(status.get("ready") or status.get("phase") == "Running")


def _event_of(progress: Progress) -> str:
    before, after = (progress.pre, progress.post) if progress.phase <= Phase.DEPLOYED else [release.DELETE] * 2
    return f"pre-{before}" if progress.phase in (Phase.PRE_HOOKS, Phase.PRE_DELETE_HOOKS) else f"post-{after}"


class _Event:
    """The hooks of one event of one release."""

    def __init__(self, found: Releases, component: str, stored: Release, progress: Progress, live: Live) -> None:
        self._found, self._component, self._progress, self._live = found, component, progress, live
        self._name, self._stored = _event_of(progress), stored
        self._hooks = stored.hooks_for(self._name)
        self._run = marks.digest((live.owner.origin, progress.name, progress.number, progress.inputs, self._name))[:12]
        self._attempt = f"{self._run}/{marks.digest(live.retry_hooks)[:6]}"
        # As prunes, they wait for dependents, and for certainty that the component is no longer wanted.
        self._prunes = progress.phase > Phase.DEPLOYED
        self._stage = Stage.CONFIGURATION if progress.phase == Phase.PRE_HOOKS else Stage.EVERYTHING_ELSE

    def run(self) -> Progress | None:
        """Add what is to be done now. Returns where that leaves the release, or None once the event is over."""
        done = min(self._progress.hooks_done, len(self._hooks))
        while done < len(self._hooks) and self._succeeds(self._hooks[done], done):
            done += 1
        cleanup = [*self._cleanup()] if done == len(self._hooks) else None
        self._found.steps += cleanup or ()
        return None if cleanup == [] else self._progress.at(self._progress.phase, done)

    @property
    def has_begun(self) -> bool:
        return any(self._made_for(each).startswith(self._run) for each in self._live.ours.values())

    def take_leftovers(self, foreign: Mapping[Identity, Object]) -> None:
        """Adopt what the hooks of any event have left, without running them."""
        for identity, hook in {Identity.of(each.manifest): each for each in self._stored.hooks}.items():
            if identity in foreign and not self._is_an_object(identity):
                target = self._target(hook)
                # It may be of an older chart that meant it to stay.
                marks.annotations(target.data).pop(release.DELETE_POLICY, None)
                self._take(target, foreign[identity], "a hook has left it")

    def delete_spent(self) -> None:
        """Delete what events that are over would have cleaned up, if they had seen it. Its own policy decides."""
        in_hand = () if self._progress.phase in (Phase.APPLYING, Phase.DEPLOYED) else self._hooks
        known, skipped = ({Identity.of(each.manifest) for each in hooks} for hooks in (self._stored.hooks, in_hand))
        for identity, ours in _hooks_of(self._component, self._live).items():
            if identity not in known or identity in skipped or ours.kept or marks.is_terminating(ours.data):
                continue
            must_stay = identity.kind in _WAITED_FOR and (_is_at_work(ours) or run_once.has_failed(ours.data))
            policies = marks.annotations(ours.data).get(release.DELETE_POLICY, "").lower()
            if release.ON_SUCCESS in policies and not must_stay and not self._is_an_object(identity):
                self._delete(ours, "its event is over, and its policy is hook-succeeded")

    def _is_an_object(self, identity: Identity) -> bool:
        return any(Identity.of(each) == identity for each in self._stored.objects)

    def _succeeds(self, hook: Hook, position: int) -> bool:
        identity = Identity.of(hook.manifest)
        target, ours = self._target(hook), self._live.ours.get(identity)
        foreign = self._live.foreign.get(identity)
        failure = next(
            (each for each in HookFailed.read(self._live.notes) if each.attempt == self._key(position)), None
        )
        if failure:
            self._fail(target, failure.cause, hook)
            self._found.notes.add(failure)
            if ours and self._made_for(ours) == self._attempt and not marks.is_terminating(ours.data):
                self._delete(ours, "it has failed, and its policy is hook-failed")
        elif self._is_an_object(identity) and (foreign or (ours and not _is_hook(ours))):
            # The chart has it as a hook only so that it exists early. To make it anew would delete the real one.
            return True
        elif foreign:
            self._take(target, foreign)
        elif target.journal_entry in self._live.unknown:
            self._report(target, Readiness("cannot be seen"))
        elif ours is None:
            could_leak = not self._live.owner.is_referenced_by(target.data) and not target.kept
            self._step(CREATE, replace(target, data=Change(target.data, None)), could_leak=could_leak)
        elif marks.is_terminating(ours.data):
            self._report(target, Readiness("is being deleted"))
        elif ours.kept and identity.kind not in _WAITED_FOR:
            return True
        elif not self._made_for(ours).startswith(self._run):
            self._delete(ours, "it is made anew for each run")
        else:
            return identity.kind not in _WAITED_FOR or self._has_succeeded(hook, position, ours)
        return False

    def _has_succeeded(self, hook: Hook, position: int, ours: Resource) -> bool:
        if run_once.has_succeeded(ours.data):
            return True
        if not run_once.has_failed(ours.data):
            self._report(ours, Readiness("has not finished"))
        elif self._made_for(ours) != self._attempt:
            self._delete(ours, "it is to be tried again")
        else:
            cause = (readiness_of(ours.data).error or "failed")[:_LONGEST_CAUSE]
            self._fail(ours, cause, hook)
            if release.ON_FAILURE in hook.policies:
                self._found.notes.add(HookFailed(self._key(position), cause))
                self._delete(ours, "it has failed, and its policy is hook-failed")
        return False

    def _cleanup(self) -> Iterator[Step]:
        for hook in reversed(self._hooks):
            ours = self._live.ours.get(Identity.of(hook.manifest))
            if not ours or marks.is_terminating(ours.data) or not self._made_for(ours).startswith(self._run):
                continue
            if release.ON_SUCCESS in hook.policies and not ours.kept:
                yield Step(DELETE, ours, "its policy is hook-succeeded", prunes=self._prunes, stage=self._stage)
            elif _has_ttl(hook.manifest) and not run_once.has_ttl(ours.data):
                patch = {"spec": {run_once.TTL: hook.manifest["spec"][run_once.TTL]}}
                target = replace(ours, data=Amendment(ours.data, patch))
                yield Step(EXPIRE, target, "it has succeeded, so its TTL may run", stage=self._stage)

    def _take(self, target: Resource, foreign: Object, reason: str = "") -> None:
        if adoption.is_permitted(target.data, foreign):
            self._step(ADOPT, replace(target, data=Change(target.data, foreign)), reason)
        else:
            conflict = adoption.conflict(target, target.data, foreign, self._live.owner)
            self._report(target, Readiness("belongs to someone else", error=f"cannot run: {conflict}"))

    def _target(self, hook: Hook) -> Resource:
        body, identity, owner = copy.deepcopy(hook.manifest), Identity.of(hook.manifest), self._live.owner
        body["metadata"]["annotations"][marks.HOOK_RUN] = self._attempt
        body = run_once.without_ttl(body) if _has_ttl(body) else body
        stamp(body, identity, self._component, owner)
        body = with_live_state(body, identity, owner, None, self._live.field_manager)
        if self._prunes:
            # The garbage collector would take it at once from an owner that is deleted in the foreground.
            body["metadata"].pop("ownerReferences", None)
            body["metadata"]["annotations"].pop(marks.REFERENCED, None)
        return as_resource(body, identity, self._component, owner)

    def _step(self, verb: str, target: Resource, reason: str = "", *, could_leak: bool = False) -> None:
        intent = Identity.of(target.data.body)._asdict() if could_leak else None
        reason = reason or f"it is a {self._name} hook"
        self._found.steps.append(Step(verb, target, reason, prunes=self._prunes, stage=self._stage, intent=intent))

    def _delete(self, ours: Resource, reason: str) -> None:
        self._found.steps.append(Step(DELETE, ours, reason, prunes=self._prunes, stage=self._stage))

    def _fail(self, target: Resource, cause: str, hook: Hook) -> None:
        owner = f"the {self._live.owner.kind.kind}"
        remedy = f"annotate {owner} with {marks.RETRY_HOOKS} and a value that it has not had"
        remedy = remedy if release.ON_FAILURE in hook.policies else f"delete it, or {remedy}"
        self._report(target, Readiness("failed", error=f"{cause}; to run it again, {remedy}"))

    def _report(self, target: Resource, readiness: Readiness) -> None:
        skipping = f'; to go on without it, annotate the {self._live.owner.kind.kind} with {marks.SKIP_HOOKS}: "true"'
        # The release that is in force goes on serving while an upgrade's hook is at work.
        is_serving = self._progress.pre != release.INSTALL and not self._prunes
        waiting = readiness.unavailable + (skipping if self._prunes and not readiness.error else "")
        error = readiness.error and readiness.error + (skipping if self._prunes else "")
        told = Readiness("" if is_serving else waiting, waiting, error)
        title = "hook" if self._progress.phase == Phase.APPLYING else f"{self._name} hook"
        self._found.readiness.append((self._component, f"the {title} {target}", told))

    def _key(self, position: int) -> str:
        return f"{self._attempt}/{position}"

    @staticmethod
    def _made_for(ours: Resource) -> str:
        return marks.annotations(ours.data).get(marks.HOOK_RUN, "")


def _has_ttl(manifest: Object) -> bool:
    return run_once.applies_to(manifest) and run_once.has_ttl(manifest)
