"""What happened to objects along the way, and whether a trial did harm that the undisturbed runs did not. Pure.

An end state cannot show a claim that was deleted and made again, a password that was overwritten, or Pods that were
rolled, since UIDs, random values and times differ in every run. So those events are counted for each object, from the
start of the run, and a trial may have no more of them than an undisturbed run had by the same step.
"""

import enum
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from reconciler.kube.kinds import Object
from reconciler.testing.crash.state import Key, Normalizer, Snapshot, differing_paths, flatten, scrub

_WORKLOADS = ("Deployment.apps", "StatefulSet.apps", "DaemonSet.apps")


class Change(enum.Enum):
    CREATED = enum.auto()
    DELETED = enum.auto()
    OVERWRITTEN = enum.auto()
    ROLLED = enum.auto()


@dataclass(frozen=True, kw_only=True)
class Event:
    change: Change
    key: Key
    """A name that the server generated is its prefix and a star."""
    name: str
    uid: str
    paths: tuple[str, ...] = ()
    step: int = 0
    derived: bool = False
    """Kubernetes made the object, as it makes a StatefulSet's Pods."""
    excusable: bool = False
    """The object was made after its owner had gone, or it was deleted before any step had settled with it."""


def events(key: Key, old: Object | None, new: Object | None) -> Iterator[Event]:
    """A deletion counts when it is asked for, though a finalizer may keep the object."""

    def event(change: Change, obj: Object, *paths: str) -> Event:
        prefix = obj["metadata"].get("generateName")
        general = key._replace(name=f"{prefix}*") if prefix else key
        return Event(change=change, key=general, name=key.name, uid=obj["metadata"]["uid"], paths=paths)

    same = old and new and old["metadata"]["uid"] == new["metadata"]["uid"]
    if old and not _terminating(old) and (not same or (new and _terminating(new))):
        yield event(Change.DELETED, old)
    if new and not same:
        yield event(Change.CREATED, new)
    if old and new and same and key.kind == "Secret":
        for name, value in (old.get("data") or {}).items():
            if value and (new.get("data") or {}).get(name) != value:
                yield event(Change.OVERWRITTEN, new, f"data.{name}")
    if old and new and same and key.kind in _WORKLOADS:
        templates = (dict(flatten(each["spec"]["template"], "spec.template")) for each in (old, new))
        if paths := differing_paths(*templates):
            yield event(Change.ROLLED, new, *paths)


def _terminating(obj: Object) -> bool:
    return "deletionTimestamp" in obj["metadata"]


_Counts = Counter[tuple[Change, Key, str]]


class History:
    """The histories of the undisturbed runs, with the first run's state after each step."""

    def __init__(self, runs: Sequence[Sequence[Event]], snapshots: Sequence[Snapshot], normalizer: Normalizer) -> None:
        self._runs, self._normalizer = runs, normalizer
        first, second = ({_general(each.key) for each in run} for run in runs)
        self._fixed = first & second
        self._generated = {key.kind for key in first - second} & {key.kind for key in second - first}
        made = {each.uid: each.key for each in runs[0]}
        self._wanted = [
            {self._normal(made.get(obj["metadata"]["uid"], key)) for key, obj in each.objects.items()}
            for each in snapshots
        ]

    def harm(self, happened: Sequence[Event], step: int, *, misled: bool) -> list[str]:
        """In words. `misled` says that a late write or an old view was in play.

        No controller can then avoid making an object that is not wanted, so it only has to remove that again.
        """
        undisturbed = [[each for each in run if each.step <= step] for run in self._runs]
        allowed, allowed_spare = _Counts(), _Counts()
        for run in undisturbed:
            allowed |= self._count(run)
            allowed_spare |= self._count([each for each in run if self._is_spare(each)])
        judged = [each for each in happened if not self._is_excused(each, misled=misled)]
        # Removing what is not wanted does no harm, but it uses up the removals of that kind that were undisturbed.
        spare = self._count([each for each in judged if self._is_spare(each)])
        counts = self._count([each for each in judged if not self._is_spare(each)]) + (spare & allowed_spare)
        lines = {}
        for event in judged:
            identity = self._identity(event)
            least = int(event.change is Change.CREATED)
            if counts[identity] > max(allowed[identity], least):
                lines[identity] = _describe(event, identity[1], counts[identity], allowed[identity])
        deleted = {key for change, key, _ in lines if change is Change.DELETED}
        return [line for (change, key, _), line in lines.items() if change is not Change.CREATED or key not in deleted]

    def _is_excused(self, event: Event, *, misled: bool) -> bool:
        if event.change is Change.CREATED:
            return misled or event.excusable
        duplicate = event.change is Change.DELETED and event.excusable and self._normal(event.key).name.endswith("*")
        return misled and duplicate and not event.derived

    def _is_spare(self, event: Event) -> bool:
        wanted = event.derived or self._normal(event.key) in self._wanted[event.step]
        return event.change is Change.DELETED and not wanted

    def _count(self, happened: Sequence[Event]) -> _Counts:
        ignores = self._normalizer.ignores
        judged = (each for each in happened if not all(ignores(each.key, path) for path in each.paths or [""]))
        return Counter(map(self._identity, judged))

    def _identity(self, event: Event) -> tuple[Change, Key, str]:
        key = event.key._replace(name="*") if event.derived else self._normal(event.key)
        return event.change, key, event.paths[0] if event.change is Change.OVERWRITTEN else ""

    def _normal(self, key: Key) -> Key:
        key = _general(key)
        return key._replace(name="*") if key.kind in self._generated and key not in self._fixed else key


def _general(key: Key) -> Key:
    return key._replace(name=scrub(key.name, {}))


def _describe(event: Event, key: Key, count: int, undisturbed: int) -> str:
    def times(number: int) -> str:
        return {0: "never", 1: "once", 2: "twice"}.get(number, f"{number} times")

    how_often = f"{times(count)}, and {times(undisturbed)} undisturbed"
    if event.derived:
        return f"Pods rolled: the controller deleted or evicted a Pod, such as {event.name}, {how_often}"
    return {
        Change.CREATED: f"created again: {key} was created {how_often}",
        Change.DELETED: f"deleted: {key} is wanted, and was deleted {how_often}",
        Change.OVERWRITTEN: f"overwritten: the value of {', '.join(event.paths)} in {key} was replaced {how_often}",
        Change.ROLLED: f"Pods rolled: the template of {key} changed {how_often}, last in {', '.join(event.paths[:3])}",
    }[event.change]
