"""One turn of one owner: what it may use, and what it has concluded so far."""

import math
import traceback
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from time import monotonic
from typing import Any

import structlog
from pydantic import ValidationError

from reconciler.kube.cache import Cache
from reconciler.kube.client import Client
from reconciler.kube.errors import KubeError
from reconciler.kube.items import decode
from reconciler.kube.kinds import Object
from reconciler.kube.reader import Reader
from reconciler.kube.store import Change
from reconciler.runtime.conditions import INVALID_SPEC, READY, RECONCILIATION_ERROR, Verdict, merge_conditions
from reconciler.runtime.metrics import Metrics
from reconciler.runtime.owner import Owner, OwnerChanged
from reconciler.runtime.redaction import Redactor
from reconciler.runtime.settings import Settings

log = structlog.get_logger()


class ReconcileError(Exception):
    """A failure whose message says it all. It is shown in status as it is, and the pass is tried again."""


class TerminalError(ReconcileError):
    """A failure that trying again cannot mend. The next pass comes when something that was read changes."""


@dataclass(frozen=True)
class Runtime:
    """What all the controllers of one process share."""

    settings: Settings
    cache: Cache
    metrics: Metrics
    check_leadership: Callable[[], None]
    """Raises unless this process may still write. Call it just before each write to an outside service."""

    async def mirror(self, kind: str, changed: Callable[[Object, bool], None]) -> Callable[[], Awaitable[None]]:
        """Call `changed(obj, exists)` for each object of a kind, now and on every change, until the process ends.

        What this returns waits for the first list, and raises while the objects cannot be known.
        """
        served = await self.cache.client.kind(kind)

        def listener(change: Change, initial: bool) -> None:
            if entry := change.new or change.old:
                changed(decode(entry.raw, served), change.new is not None)

        informer = self.cache.informer(served, self.cache.namespace)
        informer.listen(listener)
        return informer.ready

    @property
    def client(self) -> Client:
        return self.cache.client


@dataclass
class Pass:
    runtime: Runtime
    owner: Owner
    reader: Reader
    hints: dict[Any, Any]
    """Kept between this owner's passes, and lost on restart: it may save work, but never decide an outcome."""
    started: float = field(default_factory=monotonic)
    redactor: Redactor = field(default_factory=Redactor)
    status: dict[str, Any] = field(default_factory=dict)
    conditions: dict[str, Verdict | None] = field(default_factory=dict)
    failed: bool = False
    """Whether to try again after a backoff."""
    again_after: float = math.inf
    prunes: int = 0
    open_intents: int = 0
    _logged: set[str] = field(default_factory=set)

    def look_again(self, seconds: float | None) -> None:
        if seconds is not None:
            self.again_after = min(self.again_after, max(seconds, 0.0))

    async def confirm(self) -> None:
        """Raise `OwnerChanged` unless the server still has the owner, and all that was read for it, as we saw them."""
        await self.owner.confirm()
        if not await self.reader.is_current():
            raise OwnerChanged

    def explain(self, error: Exception) -> str:
        """One line for status, free of secret values. A surprise also gets its traceback logged."""
        self.failed |= not isinstance(error, TerminalError)
        if isinstance(error, ReconcileError | KubeError):
            return self.redactor.mask(str(error))
        if isinstance(error, ValidationError):
            return self.redactor.mask(describe_invalid(error))
        message = self.redactor.mask(f"{type(error).__name__}: {error}")
        if message not in self._logged:
            self._logged.add(message)
            log.error("unexpected error", exception=self.redactor.mask("".join(traceback.format_exception(error))))
        return message

    async def report(self) -> None:
        """Write status, if it has changed, and announce a new failure."""
        before = self.owner.status.get("conditions") or []
        mask = self.redactor.mask
        verdicts = {
            name: verdict and verdict._replace(message=mask(verdict.message))
            for name, verdict in self.conditions.items()
        }
        after = merge_conditions(before, verdicts, self.owner.generation, datetime.now(UTC))
        fields = {**self.status, "observedGeneration": self.owner.generation, "conditions": after}
        await self.owner.write_status(fields, despite_edits=True)
        ready = verdicts.get(READY)
        if ready and ready.reason in (RECONCILIATION_ERROR, INVALID_SPEC) and _ready(before) != _ready(after):
            log.warning("not ready", reason=ready.reason, message=ready.message)
            await self.owner.event(ready.reason, ready.message, "Warning")


def _ready(conditions: list[dict[str, Any]]) -> str | None:
    return next((condition.get("message") for condition in conditions if condition.get("type") == READY), None)


def describe_invalid(error: ValidationError) -> str:
    """Name each field and its fault. pydantic's own text would quote the values, which may be secret."""
    faults = []
    for fault in error.errors(include_input=False, include_url=False):
        path = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in fault["loc"]).lstrip(".")
        message = fault["msg"].removeprefix("Value error, ")
        faults.append(f"{path}: {message}" if path else message)
    return "; ".join(faults)
