"""The search for resources of owners of someone else's kind, whose only journal `kubectl replace` can wipe."""

import itertools
import math
from typing import Any

import anyio
import structlog

from reconciler.kube.redaction import Redactor
from reconciler.loop.adapter import Adapter
from reconciler.loop.journal import Journal
from reconciler.loop.loop import Loop
from reconciler.process.retries import START_BACKOFF, may_pass
from reconciler.runtime.boundary import Boundary, describe

log = structlog.get_logger()


class Recovery:
    def __init__(self, loop: Loop) -> None:
        self._loop, self._searching, self._askers = loop, anyio.Lock(), 0
        self._found: dict[str, Journal] = {}
        self._began = -math.inf

    async def journals(self, since: float) -> dict[str, Journal]:
        """By UID, from a search that began at this time or later. Shards that were gained together share one."""
        self._askers += 1
        try:
            async with self._searching:
                if self._loop.serving.existing and self._began < since:
                    began, self._found = anyio.current_time(), {}
                    for name, adapter in self._loop.program.adapters.items():
                        await self._search(name, adapter)
                    self._began = began
                return dict(self._found)
        finally:
            self._askers -= 1
            if not self._askers:
                self._found, self._began = {}, -math.inf

    async def _search(self, name: str, adapter: Adapter[Any, Any]) -> None:
        for failures in itertools.count(1):
            try:
                with Boundary(redactor := Redactor()):
                    for origin, entries in (await adapter.find_entries(self._loop.runtime, self._loop.kind)).items():
                        self._found.setdefault(origin, Journal(origin=origin))[name].kinds.update(entries)
                return
            except Exception as error:
                cause = describe(error, redactor)
                log.warning("cannot search for resources whose journal was wiped", adapter=name, error=cause)
                if not may_pass(error):
                    return
            await anyio.sleep(START_BACKOFF.delay(failures))
