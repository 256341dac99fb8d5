"""One pass over one owner: what it is given, what it results in, and the status write that ends it."""

import math
import traceback
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from time import monotonic
from typing import Any

import structlog
from pydantic import ValidationError

from reconciler.api.conditions import INVALID_SPEC, READY, RECONCILIATION_ERROR, Verdict, merge_conditions
from reconciler.api.errors import ReconcileError, describe_invalid
from reconciler.api.settings import Settings
from reconciler.kube.cache.cache import Cache
from reconciler.kube.cache.reader import Reader
from reconciler.kube.cache.store import Change
from reconciler.kube.client import Client
from reconciler.kube.connection import Connection
from reconciler.kube.errors import KubeError
from reconciler.kube.items import decode
from reconciler.kube.kinds import Object
from reconciler.runtime.metrics import Metrics
from reconciler.runtime.owner import Owner, OwnerChanged
from reconciler.runtime.redaction import Redactor

log = structlog.get_logger()


@dataclass(frozen=True)
class Runtime:
    """What all the controllers of one process share."""

    settings: Settings
    cache: Cache
    metrics: Metrics
    check_leadership: Callable[[], None]
    """Raises unless this process may still write. Call it just before each write to an outside service."""
    preview: bool = False
    """This is a command that only looks, such as `plan`, and not the operator."""

    async def mirror(self, kind: str, changed: Callable[[Object, bool], None]) -> Callable[[], Awaitable[None]]:
        """Call `changed(obj, exists)` for each object of a kind, now and on every change, until the process ends.

        What this returns waits for the first list, and raises while the objects cannot be known.
        """
        served = await self.cache.client.kind(kind)

        def listener(change: Change, initial: bool) -> None:
            if entry := change.new or change.old:
                changed(decode(entry.raw, served), change.new is not None)

        informers = {self.cache.informer(served, namespace) for namespace in self.cache.namespace.split(",")}
        for informer in informers:
            informer.listen(listener)

        async def ready() -> None:
            for informer in informers:
                await informer.ready()

        return ready

    @asynccontextmanager
    async def in_cluster(self, kubeconfig: bytes, allowed_addresses: Sequence[str] = ()) -> AsyncIterator["Runtime"]:
        """The same for another cluster, with caches of its own, and with writes behind the same leadership check.

        The kubeconfig may be a tenant's, so one that names a file or a plugin raises `ConfigurationError`. One
        that leads to plain HTTP, or to a local address outside `allowed_addresses`, raises `AddressRefused`.
        """
        agent = self.client.field_manager
        async with Connection.open(kubeconfig, agent=agent, allowed_addresses=allowed_addresses) as connection:
            client = Client(connection, self.client.field_manager)
            client.before_write = self.check_leadership
            async with Cache.open(client) as cache:
                yield replace(self, cache=cache)

    @property
    def client(self) -> Client:
        return self.cache.client


@dataclass(frozen=True)
class Pass:
    """What every stage of a pass may use. Stages answer with a `PassResult`."""

    runtime: Runtime
    owner: Owner
    reader: Reader
    hints: dict[Any, Any]
    """Kept between this owner's passes, and lost on restart: it may save work, but never decide an outcome."""
    started: float = field(default_factory=monotonic)
    redactor: Redactor = field(default_factory=Redactor)
    _logged: set[str] = field(default_factory=set)

    async def confirm(self) -> None:
        """Raise `OwnerChanged` unless the server still has the owner, and all that was read for it, as we saw them."""
        await self.owner.confirm()
        if not await self.reader.is_current():
            raise OwnerChanged

    def __post_init__(self) -> None:
        self.redactor.notice(self.owner.object)

    def explain(self, error: Exception, *, quietly: bool = False) -> str:
        """One line for status, free of secret values. An unexpected error also gets its traceback logged."""
        if isinstance(error, ReconcileError | KubeError):
            return self.redactor.mask(str(error))
        if isinstance(error, ValidationError):
            return self.redactor.mask(describe_invalid(error))
        message = self.redactor.mask(f"{type(error).__name__}: {error}")
        if message not in self._logged and not quietly:
            self._logged.add(message)
            log.error("unexpected error", exception=self.redactor.mask("".join(traceback.format_exception(error))))
        return message


@dataclass(frozen=True, kw_only=True)
class PassResult:
    """What a stage has concluded. In `earlier | later`, the later one's fields and conditions win."""

    status: Mapping[str, Any] = field(default_factory=dict)
    conditions: Mapping[str, Verdict | None] = field(default_factory=dict)
    retry: bool = False
    """Whether to try again after a backoff."""
    requeue_after: float = math.inf
    failed: bool = False
    """An error ended the pass."""
    skip_status: bool = False
    """The owner has changed, has been let go, or is another's."""
    steps: int = 0
    prunes: int = 0
    open_intents: int = 0

    def __or__(self, later: "PassResult") -> "PassResult":
        return PassResult(
            status={**self.status, **later.status},
            conditions={**self.conditions, **later.conditions},
            retry=self.retry or later.retry,
            requeue_after=max(min(self.requeue_after, later.requeue_after), 0.0),
            failed=self.failed or later.failed,
            skip_status=self.skip_status or later.skip_status,
            steps=self.steps + later.steps,
            prunes=self.prunes + later.prunes,
            open_intents=self.open_intents + later.open_intents,
        )

    @property
    def is_ready(self) -> bool:
        return bool((ready := self.conditions.get(READY)) and ready.holds)

    @property
    def has_error(self) -> bool:
        ready = self.conditions.get(READY)
        return self.failed or bool(ready and ready.reason in (RECONCILIATION_ERROR, INVALID_SPEC))


async def write_status(current: Pass, result: PassResult) -> None:
    """Write status, if it has changed, and announce a new failure."""
    owner, mask = current.owner, current.redactor.mask
    verdicts = {name: each and each._replace(message=mask(each.message)) for name, each in result.conditions.items()}
    # With no status to hold them, the last conditions are a hint, and only Events tell of a change.
    before = (current.hints.get(READY) if owner.serving.existing else owner.status.get("conditions")) or []
    after = merge_conditions(before, verdicts, owner.generation, datetime.now(UTC))
    await owner.write_status(
        {**result.status, "observedGeneration": owner.generation, "conditions": after}, despite_edits=True
    )
    if result.has_error and (ready := verdicts[READY]) and _ready_message(before) != _ready_message(after):
        log.warning("not ready", reason=ready.reason, message=ready.message)
        await owner.event(ready.reason, ready.message, "Warning")
    # To an owner with no status, success is told too, unless the process has only started again.
    elif owner.serving.existing and (before or result.steps) and _ready_message(before) != _ready_message(after):
        ready = verdicts.get(READY) or Verdict(True)
        await owner.event(READY if ready.holds else ready.reason, ready.message or f"{owner.serving.operator} is done")
    if owner.serving.existing:
        current.hints[READY] = after


def _ready_message(conditions: list[Object]) -> str | None:
    return next((condition.get("message") for condition in conditions if condition.get("type") == READY), None)
