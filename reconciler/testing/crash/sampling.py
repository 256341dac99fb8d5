"""Which trials a sample or a shard runs. Pure.

Each sort of moment shows its own sort of bug, so the sorts take turns, and no number of creates can crowd one out.
"""

import enum
import random
from collections import Counter
from collections.abc import Sequence

from reconciler.testing.crash.trials import Answer, Error, Kill, Moment, Stale, Trial


class _Sort(enum.Enum):
    """When a sort has its first turn, and how long it waits for each further one."""

    KILLED_AFTER_CREATING = 0, 1
    KILLED_BEFORE_RECORDING = 0.1, 1
    CREATED_BUT_TOLD_OTHERWISE = 0.2, 2
    CREATE_REFUSED = 0.3, 2
    STALE = 0.4, 2
    RESTARTED = 0.5, 4
    CREATED_LATE = 1.2, 3
    RECORD_REFUSED = 1.3, 3
    KILLED_BEFORE_CREATING = 2.4, 4
    OTHER = 3.5, 3


def sample(trials: Sequence[Trial], size: int | None, seed: int) -> list[Trial]:
    """In the order given. A larger sample holds every trial of a smaller one with the same seed."""
    # Seeded by id, so that a write which comes and goes with timing does not reshuffle the others.
    ranked = sorted(trials, key=lambda each: _rank(each) + random.Random(f"{seed}/{each.id}").random())
    tried, rounds = Counter[object](), dict[Trial, int]()
    for each in ranked:
        # Within a sort, every write gets one trial before any gets a second.
        place = (_sort(each), each.step, None if isinstance(each, Stale) else each.point)
        rounds[each] = tried[place]
        tried[place] += 1
    taken, turns = Counter[_Sort](), dict[Trial, float]()
    for each in sorted(ranked, key=rounds.__getitem__):
        first, wait = (sort := _sort(each)).value
        turns[each] = first + wait * taken[sort]
        taken[sort] += 1
    chosen = set(sorted(turns, key=turns.__getitem__)[:size])
    return [each for each in trials if each in chosen]


def in_shard(trial: Trial, index: int, count: int) -> bool:
    """By id, since each shard makes its own plan. `index` counts from 1."""
    return random.Random(trial.id).randrange(count) == index - 1


def _sort(trial: Trial) -> _Sort:
    """A delete counts as a create does."""
    if isinstance(trial, Stale):
        return _Sort.STALE
    if trial.point is None:
        return _Sort.RESTARTED
    how = trial.moment if isinstance(trial, Kill) else trial.answer
    if trial.point.vital and how in _WHEN_CREATING:
        return _WHEN_CREATING[how]
    return _WHEN_RECORDING.get(how, _Sort.OTHER) if trial.point.records else _Sort.OTHER


_WHEN_CREATING: dict[Moment | Answer, _Sort] = {
    Moment.AFTER: _Sort.KILLED_AFTER_CREATING,
    Moment.BEFORE: _Sort.KILLED_BEFORE_CREATING,
    Moment.LATE: _Sort.CREATED_LATE,
    Answer.COMMITTED: _Sort.CREATED_BUT_TOLD_OTHERWISE,
    Answer.LOST: _Sort.CREATED_BUT_TOLD_OTHERWISE,
    Answer.REFUSED: _Sort.CREATE_REFUSED,
}
_WHEN_RECORDING: dict[Moment | Answer, _Sort] = {
    Moment.BEFORE: _Sort.KILLED_BEFORE_RECORDING,
    Answer.REFUSED: _Sort.RECORD_REFUSED,
}


def _rank(trial: Trial) -> float:
    """Within its sort, lowest first. The seed can overcome a difference of less than 1."""
    if isinstance(trial, Stale):
        return trial.scope != "all" or trial.how == "lag"
    if trial.point is None:
        return 0
    if isinstance(trial, Error):
        rank = {Answer.COMMITTED: 0.3, Answer.REFUSED: 0.4, Answer.LOST: 0.8}.get(trial.answer, 2)
    else:
        rank = {Moment.AFTER: 0, Moment.BEFORE: 1, Moment.LATE: 1.5}[trial.moment]
        # A restart may find again what was not recorded, but seldom once the spec has moved on.
        rank += (not trial.next_step_while_down) * (1 if _sort(trial) is _Sort.KILLED_BEFORE_RECORDING else 0.5)
    if _sort(trial) in _WHEN_RECORDING.values():
        return rank - 2 * trial.point.records
    if _sort(trial) is _Sort.KILLED_AFTER_CREATING and trial.point.write.is_post_or_put:
        # This kill loses the id that the service chose, so no seed may put another before it.
        return rank - 2
    # Kubernetes refuses a second object of the same name, and most other services do not.
    return rank - 0.5 * trial.point.write.is_outside
