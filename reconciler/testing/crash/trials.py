"""The trials that a recording calls for, and the result of a trial. Pure."""

import enum
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from reconciler.testing.crash.scenario import Scenario
from reconciler.testing.crash.writes import Write

WRITES_HEADING = "--- its writes ---"


class Moment(enum.Enum):
    """When the controller is killed, relative to a write."""

    BEFORE = "before it commits"
    AFTER = "after it commits, before the reply"
    LATE = "with the write held, so that it lands after the restart"


@dataclass(frozen=True)
class Trial:
    step: int
    write: Write | None = None
    """With None, the kill comes once the step has settled."""
    occurrence: int = 1
    moment: Moment = Moment.BEFORE
    next_step_while_down: bool = False

    @property
    def id(self) -> str:
        if self.write is None:
            return f"{self.step}.restart"
        suffix = "+next" if self.next_step_while_down else ""
        return f"{self.step}.{self.write.slug}.{self.occurrence}.{self.moment.name.lower()}{suffix}"

    def describe(self, scenario: Scenario) -> str:
        step = scenario.describe_step(self.step)
        if self.write is None:
            return f"Killed and restarted between {step} and {scenario.describe_step(self.step + 1)}."
        again = f", number {self.occurrence} of its kind" if self.occurrence > 1 else ""
        down = ""
        if self.next_step_while_down:
            down = f" While it was down, {scenario.describe_step(self.step + 1)} was taken."
        return f'Killed during {step}, at "{self.write}"{again}, {self.moment.value}.{down}'


@dataclass(frozen=True)
class TrialResult:
    id: str
    description: str
    outcome: Literal["passed", "diverged", "not reached"]
    differences: Sequence[str] = ()
    log: str = ""
    """The controller's output and its writes, for a trial that diverged."""
    seconds: float = 0.0


def plan_trials(writes: Sequence[Sequence[Write]]) -> Iterator[Trial]:
    last = len(writes) - 1
    for step, step_writes in enumerate(writes):
        seen = Counter[Write]()
        for write in step_writes:
            seen[write] += 1
            for moment in Moment:
                for next_step in (False, True) if step < last else (False,):
                    yield Trial(step, write, seen[write], moment, next_step)
        if 0 < step < last:
            yield Trial(step)
