"""Cycles that cost money and make no progress. They are counted in the journal, so a restart does not reset them.

Replacements that never become Ready Nodes are launched ever more slowly. So are hosts bought that are then released
because every launch on them fails.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Self

from adapters.aws.planning.members import Member
from adapters.aws.planning.notes import Streak, Unjoined, Unused
from adapters.aws.state import CreateFailure, Host, ObservedPool, Pool

_LONGEST_DELAY = 1800.0
_FREE_HOSTS, _FIRST_HOST_DELAY = 3, timedelta(minutes=10)


@dataclass(frozen=True)
class Breakers:
    unjoined: Streak
    unused: Streak

    @classmethod
    def read(cls, observed: ObservedPool, members: Sequence[Member], settings: str, with_user_data: str) -> Self:
        """A streak has ended if an instance that was launched since is ready."""

        def unbroken(kind: type[Streak], digest: str) -> Streak:
            streak = kind.of(observed, digest)
            ended = any(each.ready and each.instance.launched > streak.last for each in members)
            return kind(streak.spec) if ended else streak

        return cls(unbroken(Unjoined, with_user_data), unbroken(Unused, settings))

    @property
    def next_host_at(self) -> datetime:
        """The delay grows fourfold each time, to weeks, so what is spent on a lasting fault stays small."""
        excess = self.unused.length - _FREE_HOSTS
        return self.unused.last + (_FIRST_HOST_DELAY * 4 ** min(excess, 6) if excess >= 0 else timedelta())

    def failures(self, pool: Pool) -> list[CreateFailure]:
        failures = []
        if (length := self.unjoined.length) > 1 and pool.registration_timeout:
            delay = min(pool.registration_timeout * 2.0 ** min(length - 2, 16), _LONGEST_DELAY)
            message = f"{length} instances in a row were not Ready Nodes in time, so the next launch waits {delay:g}s"
            failures.append(CreateFailure("", message, self.unjoined.last + timedelta(seconds=delay)))
        if self.unused.length >= _FREE_HOSTS:
            until = f"{self.next_host_at:%Y-%m-%dT%H:%M:%SZ}, or an edit to the spec"
            message = f"no launch has worked on the last {self.unused.length} hosts, so the next waits for {until}"
            # The location is none that a launch has, so launches on the hosts that the pool holds go on.
            failures.append(CreateFailure("new hosts", message, self.next_host_at))
        return failures

    def notes(self, replaced: Collection[Member], wasted: Collection[Host], now: datetime) -> list[Streak]:
        """The streaks, with the unhealthy instances and the unused hosts that this plan gives up."""
        launched = (each.instance.launched for each in replaced if each.unhealthy and not each.stopped)
        allocated = (host.allocated or now for host in wasted)
        streaks = self.unjoined.extended(launched, now), self.unused.extended(allocated, now)
        return [each for each in streaks if each.length]
