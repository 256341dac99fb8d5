"""Repairs that something else keeps undoing: they slow down, and are named in status. Pure.

The record is a hint. Losing it costs a few early repairs.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from reconciler.api.plan import Resource, Step

FREE_REPAIRS = 4
_FIRST_DELAY, _LONGEST_DELAY = 1.0, 30.0
QUIET_SECONDS = 5.0
"""A repair that has lasted this long is no longer reported as contested."""
_FORGOTTEN_AFTER = 60.0


@dataclass(frozen=True, slots=True)
class _Repair:
    digest: str
    reason: str
    count: int
    done_at: float

    @property
    def next_at(self) -> float:
        if self.count < FREE_REPAIRS:
            return self.done_at
        return self.done_at + min(_FIRST_DELAY * 2.0 ** min(self.count - FREE_REPAIRS, 16), _LONGEST_DELAY)


class Repairs:
    """One owner's. Times are monotonic seconds."""

    def __init__(self) -> None:
        self._repairs: dict[Resource, _Repair] = {}

    def __bool__(self) -> bool:
        return bool(self._repairs)

    def record(self, step: Step, now: float) -> None:
        """Note a step that was done. Routine applies have no Event, and are not repairs."""
        if step.target.digest and step.event and not step.prunes:
            last = self._last(step)
            count = last.count + 1 if last else 1
            self._repairs[replace(step.target, data=None)] = _Repair(step.target.digest, step.reason, count, now)

    def delay(self, step: Step, now: float) -> float:
        last = self._last(step)
        return max(last.next_at - now, 0.0) if last and not step.prunes else 0.0

    def contested(self, steps: Iterable[Step], now: float) -> Iterator[tuple[str, str]]:
        """A component and a message for each repair that keeps being undone, given the steps that are planned now."""
        self._repairs = {key: each for key, each in self._repairs.items() if now < each.next_at + _FORGOTTEN_AFTER}
        undone = {step.target for step in steps if self._last(step) and not step.prunes} if self._repairs else ()
        for target, repair in self._repairs.items():
            if repair.count >= FREE_REPAIRS and (target in undone or now < repair.done_at + QUIET_SECONDS):
                remedy = "stop the other writer, or leave that to it"
                yield target.component, f"{target} is fought over, so repairs slow down ({repair.reason}); {remedy}"

    def _last(self, step: Step) -> _Repair | None:
        last = self._repairs.get(step.target) if self._repairs else None
        return last if last and last.digest == step.target.digest else None
