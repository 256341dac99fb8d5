"""What two undisturbed runs agree on. Every trial is planned from this, and compared with it. Pure."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from reconciler.testing.crash import diff
from reconciler.testing.crash.history import History
from reconciler.testing.crash.recording import Recording
from reconciler.testing.crash.scenario import Scenario, ScenarioError
from reconciler.testing.crash.state import (
    Key,
    Noise,
    Normalizer,
    Snapshot,
    State,
    learn_normalizer,
    noise_between,
    with_ids_of,
)
from reconciler.testing.crash.writes import (
    Records,
    Write,
    content,
    creates_or_deletes,
    has_precondition,
    identify,
    reported_paths,
    what_is_recorded,
)
from reconciler.testing.proxy.requests import Request, may_be_old


class Disagreement(ScenarioError):
    def __init__(self, scenario: Scenario, step: int, lines: Sequence[str]) -> None:
        advice = "give the step a waitFor, raise settle.quiet, or name what may differ in ignore"
        super().__init__(
            "\n  ".join([f"two undisturbed runs differ after {scenario.describe_step(step)}; {advice}", *lines])
        )


class Point(NamedTuple):
    """One write of a step."""

    write: Write
    occurrence: int
    vital: bool = False
    """It creates or deletes, which is where most bugs are."""
    can_conflict: bool = False
    records: Records = Records.NOTHING

    @property
    def slug(self) -> str:
        return f"{self.write.slug}.{self.occurrence}"

    def __str__(self) -> str:
        return f'"{self.write}"' + (f", number {self.occurrence} of its kind" if self.occurrence > 1 else "")


class Baseline:
    """Raises `Disagreement` if the runs differ in more than noise. Whatever is a list here is indexed by step."""

    def __init__(self, scenario: Scenario, first: Recording, second: Recording) -> None:
        runs, pairs = (first, second), list(zip(first.steps, second.steps, strict=True))
        snapshots, others = ([step.snapshot for step in run.steps] for run in runs)
        self.normalizer = learn_normalizer(scenario.ignore, snapshots, others)
        self._snapshots = snapshots
        self.states = [self.normalizer.state(each) for each in snapshots]
        self.history = History([run.history for run in runs], snapshots, self.normalizer)
        self._most_created = [one.snapshot.created | other.snapshot.created for one, other in pairs]
        self.checked = [not one.failed_check and not other.failed_check for one, other in pairs]
        """Whether the scenario's checks hold. They need not until the objects that they look at exist."""

        # A detail is kept only if it tells writes with the same action apart, and is the same in both runs.
        names = [
            {k: v for step in run.steps for k, v in self.normalizer.names_in_writes(step.snapshot).items()}
            for run in runs
        ]
        said = [
            {(identify(each, names[side]), content(each, names[side])) for step in run.steps for each in step.writes}
            for side, run in enumerate(runs)
        ]
        ones, twos = ({write for write, _ in each} for each in said)
        details = Counter(each.action for each in ones)
        self._distinguishing = {each for each in ones & twos if details[each.action] > 1}
        self._said = {(write.action, text) for write, text in said[0] | said[1]}
        self._varying_actions = {write.action for write, _ in said[0] ^ said[1]}

        self.points: list[list[Point]] = []
        self.unrepeated: list[tuple[int, Point]] = []
        """With its step, each write that only one run made. It depends on timing, and a trial would seldom reach it."""
        recorded = {
            request: records
            for writes in ([each for step in run.steps for each in step.writes] for run in runs)
            for request, records in zip(writes, what_is_recorded(writes), strict=True)
        }
        self._most_sent: list[Counter[Write]] = []
        for number, (one, other) in enumerate(pairs):
            mine, theirs = (
                [
                    point._replace(records=recorded[each])
                    for each, point in zip(step.writes, self._points(step.writes, names[side]), strict=True)
                ]
                for side, step in enumerate((one, other))
            )
            sent, also_sent = Counter(each.write for each in mine), Counter(each.write for each in theirs)
            lines = self.differences(number, other.snapshot)
            if min(len(mine), len(theirs)) < max(len(mine), len(theirs)) / 2 - 3:
                lines.append(f"the controller made {len(mine)} writes in one, and {len(theirs)} in the other")
            if lines:
                raise Disagreement(scenario, number, lines)
            self.points.append([each for each in mine if each.occurrence <= also_sent[each.write]])
            both = sent & also_sent
            self.unrepeated += ((number, each) for each in (*mine, *theirs) if each.occurrence > both[each.write])
            self._most_sent.append(sent | also_sent)

        reads = [each for step in first.steps for each in step.reads if each.resource not in ("", "leases", "events")]
        self.watched = {each.resource for each in reads if each.verb == "watch"}
        self.read_at_any_age = {each.resource for each in reads if may_be_old(each)}
        started = [{(each.verb, each.path) for each in step.reads if each.verb == "watch"} for step in pairs[0]]
        self.start_up = started[0] & started[1]
        """The watches that the controller has opened once it has started."""
        reactions = (each.pauses[0] for pair in pairs[1:] for each in pair if each.pauses)
        self.quiet = scenario.settle.quiet
        """How long the controller must be silent before nothing more is expected of it."""
        self.allow_for([*reactions, *(pause for each in pairs[0] for pause in each.pauses)])
        self.patience = max(
            scenario.settle.patience, 3 * max((p for pair in pairs for e in pair for p in e.pauses), default=0)
        )

    def allow_for(self, pauses: Sequence[float]) -> None:
        """The controller has been silent for this long, and then gone on."""
        self.quiet = max(self.quiet, 1.5 * max(pauses, default=0))

    def differences(self, step: int, snapshot: Snapshot) -> list[str]:
        return diff.differences(self.states[step], self._state(step, snapshot))

    def duplicates(self, step: int, snapshot: Snapshot) -> list[str]:
        judged = [each for each in snapshot.outside if not self.normalizer.ignores(Key(each.kind, "", ""))]
        return diff.duplicates(self._most_created[step], replace(snapshot, outside=judged))

    def suspects(self, step: int, snapshot: Snapshot) -> Noise:
        """The fields that would have to be noise for the snapshot to match. Empty if it differs in more than values."""
        noise = noise_between(self.states[step], self._state(step, snapshot))
        lenient, usual = replace(self.normalizer, varying=self.normalizer.varying | noise), self._snapshots[step]
        expected = lenient.state(usual)
        found = with_ids_of(expected, usual, lenient.state(snapshot.with_finalizers_of(usual)), snapshot)
        return Noise() if diff.differences(expected, found) else noise

    def learn(self, noise: Noise) -> None:
        """A later undisturbed run has shown that these fields vary."""
        self.normalizer = replace(self.normalizer, varying=self.normalizer.varying | noise)
        self.states = [self.normalizer.state(each) for each in self._snapshots]

    def identify(self, request: Request, snapshot: Snapshot) -> Write:
        return self._coarse(identify(request, self.normalizer.names_in_writes(snapshot)))

    def recovery_points(
        self, before: Sequence[Request], after: Sequence[Request], steps: range, snapshots: Sequence[Snapshot]
    ) -> list[Point]:
        """Of the writes `after` a restart, those that no undisturbed run made, given those committed `before` it."""
        names = {k: v for each in snapshots for k, v in self.normalizer.names_in_writes(each).items()}
        usual = sum((self._most_sent[each] for each in {0, *steps}), Counter[Write]())
        left, found = usual - Counter(each.write for each in self._points(before, names)), []
        for request, point in zip(after, self._points(after, names), strict=True):
            action = point.write.action
            is_new = action not in self._varying_actions and (action, content(request, names)) not in self._said
            if is_new or point.write not in usual or (point.vital and point.occurrence > left[point.write]):
                found += [point] if (request.status or 0) < 400 and not self._is_ignored(request, snapshots) else []
        return found

    def _is_ignored(self, request: Request, snapshots: Sequence[Snapshot]) -> bool:
        """Whether it only reports what the scenario ignores, such as a count that every restart brings up to date."""
        target = (request.group, request.namespace, request.name)
        keys = {key for each in snapshots for key in each.objects if (key.kind.partition(".")[2], *key[1:]) == target}
        fields = [(key, path) for key in keys for path in reported_paths(request)]
        # A framework's records are left out of every verdict, but a recovery depends on them.
        always = Normalizer()
        return bool(fields) and all(self.normalizer.ignores(*each) and not always.ignores(*each) for each in fields)

    def _state(self, step: int, snapshot: Snapshot) -> State:
        usual = self._snapshots[step]
        found = self.normalizer.state(snapshot.with_finalizers_of(usual))
        return with_ids_of(self.states[step], usual, found, snapshot)

    def _points(self, requests: Sequence[Request], names: dict[str, str]) -> Iterator[Point]:
        seen = Counter[Write]()
        for request in requests:
            seen[write := self._coarse(identify(request, names))] += 1
            yield Point(write, seen[write], creates_or_deletes(request), has_precondition(request))

    def _coarse(self, write: Write) -> Write:
        return write if write in self._distinguishing else write._replace(detail="")
