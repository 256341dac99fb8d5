"""Kubernetes Events, with client-go's restraint: a repeat raises the first one's count, and each owner has a budget."""

from collections import OrderedDict
from collections.abc import Hashable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import TypeVar

import anyio
import structlog

from reconciler.api.conditions import shorten, timestamp
from reconciler.kube.client import Client
from reconciler.kube.errors import KubeError, NotFound
from reconciler.kube.kinds import Object

BURST, REFILL_SECONDS = 25, 300.0
_REMEMBERED = 4_096
_Value = TypeVar("_Value")

log = structlog.get_logger()


@dataclass(slots=True)
class _Series:
    name: str = ""
    count: int = 0


@dataclass(slots=True)
class _Budget:
    spent_until: float = 0.0

    def spend(self, now: float) -> bool:
        until = max(self.spent_until, now) + REFILL_SECONDS
        if until - now > BURST * REFILL_SECONDS:
            return False
        self.spent_until = until
        return True


class Recorder:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._series: OrderedDict[Hashable, _Series] = OrderedDict()
        self._budgets: OrderedDict[Hashable, _Budget] = OrderedDict()

    async def record(self, subject: Object, reason: str, message: str, type: str) -> None:
        """`subject` is an object reference. Losing an Event is no reason to fail a reconcile."""
        message = shorten(message, 1_000)
        series = _recent(self._series, (subject["uid"], type, reason, hash(message)), _Series())
        series.count += 1
        # By type, so that a burst of prunes cannot silence a warning.
        if not _recent(self._budgets, (subject["uid"], type), _Budget()).spend(anyio.current_time()):
            return
        now, namespace = timestamp(datetime.now(UTC)), subject["namespace"] or "default"
        latest = {"count": series.count, "lastTimestamp": now}
        event = {
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": {"generateName": f"{subject['name'][:50]}.", "namespace": namespace},
            "involvedObject": subject,
            "reason": reason,
            "message": message,
            "type": type,
            "firstTimestamp": now,
            "source": {"component": self._client.field_manager},
        }
        with anyio.move_on_after(2):
            try:
                if not series.name or not await self._repeat(series.name, namespace, latest):
                    series.name = (await self._client.create(event | latest))["metadata"]["name"]
            except KubeError as error:
                log.debug("event dropped", error=str(error))

    async def _repeat(self, name: str, namespace: str, latest: Object) -> bool:
        try:
            await self._client.patch("v1/Event", name, namespace, latest)
        except NotFound:
            # The server keeps an Event for an hour.
            return False
        return True


def _recent(entries: OrderedDict[Hashable, _Value], key: Hashable, new: _Value) -> _Value:
    value = entries.setdefault(key, new)
    entries.move_to_end(key)
    if len(entries) > _REMEMBERED:
        entries.popitem(last=False)
    return value
