"""What is kept about one pool between reconciles. The cache only paces calls, so losing it costs an early retry."""

from dataclasses import dataclass, field
from datetime import timedelta
from typing import NamedTuple

from adapters.aws.pool.validation import Validator
from adapters.aws.state import CreateFailure
from reconciler import Clock, Scope

_FAILURES_KEPT_SECONDS = 900.0


class Backoff(NamedTuple):
    """A delay in seconds that starts at `first`, and doubles with each repeated failure up to `longest`."""

    first: float
    longest: float
    invalid: bool = False
    transient: bool = False


class _FailureKey(NamedTuple):
    verb: str
    location: str
    transient: bool = False


class _Failure(NamedTuple):
    message: str
    until: float
    invalid: bool
    repeats: int


@dataclass
class PoolCache:
    clock: Clock
    generation: int
    validator: Validator
    wrote_at: float
    """Listings from before this time are stale. It starts at now, since another process may have just written."""
    terminate_singly: bool = False
    removable: set[str] = field(default_factory=set)
    """The verbs whose purchases the policy is known to let us undo."""
    _outage_began: float | None = None
    _failures: dict[_FailureKey, _Failure] = field(default_factory=dict)

    @staticmethod
    def of(scope: Scope) -> "PoolCache":
        new = PoolCache(scope.clock, scope.owner.generation, Validator(scope.clock), scope.clock.monotonic())
        cache: PoolCache = scope.hints.setdefault(PoolCache, new)
        if cache.generation != scope.owner.generation:
            # The edit to the spec may have fixed what was failing, so every backoff ends.
            cache.generation, cache.terminate_singly, cache._failures = scope.owner.generation, False, {}
        return cache

    @property
    def failures(self) -> list[CreateFailure]:
        """The failures of the last 15 minutes. Older ones neither show in status nor lengthen a backoff."""
        now, time_of_day = self.clock.monotonic(), self.clock.now()
        self._failures = {
            key: each for key, each in self._failures.items() if now - each.until < _FAILURES_KEPT_SECONDS
        }
        return [
            CreateFailure(key.location, message, time_of_day + timedelta(seconds=until - now), invalid, key.transient)
            for key, (message, until, invalid, _) in self._failures.items()
        ]

    def record_outage(self, ongoing: bool) -> float | None:
        """Returns how many seconds it has lasted."""
        now, began = self.clock.monotonic(), self._outage_began
        self._outage_began = (now if began is None else began) if ongoing else None
        return None if self._outage_began is None else now - self._outage_began

    def record_failure(self, verb: str, location: str, message: str, backoff: Backoff) -> None:
        key = _FailureKey(verb, location, backoff.transient)
        repeats = self._failures[key].repeats + 1 if key in self._failures else 0
        until = self.clock.monotonic() + min(backoff.first * 2.0 ** min(repeats, 16), backoff.longest)
        self._failures[key] = _Failure(message, until, backoff.invalid, repeats)

    def record_success(self, verb: str, *locations: str) -> None:
        for key in [_FailureKey(verb, "", transient=True), *(_FailureKey(verb, each) for each in ("", *locations))]:
            self._failures.pop(key, None)
