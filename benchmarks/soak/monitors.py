"""The outside service of the soak's `External`, which is that of examples/external."""

import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

from aiohttp import web

from examples.external.service import application
from reconciler import Object
from reconciler.testing import FaultProxy
from reconciler.testing.proxy.requests import RawRequest, Request


@dataclass
class Monitors:
    url: str
    by_id: dict[str, Object]

    def proxy(self) -> FaultProxy:
        return FaultProxy(self.url, self._describe)

    def _describe(self, raw: RawRequest) -> Request:
        """A request has the name of its monitor's owner. One for a monitor that has gone can change nothing."""
        monitor = json.loads(raw.body) if raw.method == "POST" else self.by_id.get(raw.path.rpartition("/")[2])
        name = monitor["name"].rpartition("/")[2] if monitor else ""
        return Request(verb=raw.method.lower(), path=raw.path, name=name, is_write=raw.method != "GET" and bool(name))


@asynccontextmanager
async def monitoring_service() -> AsyncIterator[Monitors]:
    by_id: dict[str, Object] = {}
    runner = web.AppRunner(application(by_id), access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        yield Monitors(f"http://127.0.0.1:{runner.addresses[0][1]}", by_id)
    finally:
        await runner.cleanup()
