"""What is kept about one pool between passes. The cache only paces calls, so losing it costs an early retry."""

from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

import anyio

from adapters.aws.pool.validation import Validator
from adapters.aws.state import CreateFailure
from reconciler import Scope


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


@dataclass
class PoolCache:
    generation: int
    validator: Validator = field(default_factory=Validator)
    wrote_at: float = field(default_factory=anyio.current_time)
    """Listings from before this time are stale. It starts at now, since another process may have just written."""
    terminate_singly: bool = False
    removable: set[str] = field(default_factory=set)
    """The verbs whose purchases the policy is known to let us undo."""
    _failures: dict[_FailureKey, CreateFailure] = field(default_factory=dict)

    @staticmethod
    def of(scope: Scope) -> "PoolCache":
        cache: PoolCache = scope.hints.setdefault(PoolCache, PoolCache(scope.owner.generation))
        if cache.generation != scope.owner.generation:
            # The edit to the spec may have fixed what was failing, so every backoff ends.
            cache.generation, cache.terminate_singly, cache._failures = scope.owner.generation, False, {}
        return cache

    @property
    def failures(self) -> list[CreateFailure]:
        """The failures of the last 15 minutes. Older ones neither show in status nor lengthen a backoff."""
        cutoff = datetime.now(UTC) - timedelta(minutes=15)
        self._failures = {key: failure for key, failure in self._failures.items() if failure.until > cutoff}
        return list(self._failures.values())

    def record_failure(self, verb: str, location: str, message: str, backoff: Backoff) -> None:
        key = _FailureKey(verb, location, backoff.transient)
        repeats = self._failures[key].repeats + 1 if key in self._failures else 0
        until = datetime.now(UTC) + timedelta(seconds=min(backoff.first * 2.0 ** min(repeats, 16), backoff.longest))
        self._failures[key] = CreateFailure(location, message, until, backoff.invalid, backoff.transient, repeats)

    def record_success(self, verb: str, *locations: str) -> None:
        for key in [_FailureKey(verb, "", transient=True), *(_FailureKey(verb, each) for each in ("", *locations))]:
            self._failures.pop(key, None)
