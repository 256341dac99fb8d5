"""Where the engine gets the time, and how it waits."""

from datetime import UTC, datetime

import anyio


class Clock:
    """The engine's source of time. A test can pass a subclass to `Operator.run`, so that waits end sooner."""

    def now(self) -> datetime:
        """Return the time in UTC. The engine uses this for times that it stores."""
        return datetime.now(UTC)

    def monotonic(self) -> float:
        """Return seconds on a clock that never goes back. The engine uses this for times that it keeps in memory."""
        return anyio.current_time()

    def timeout(self, seconds: float) -> anyio.CancelScope:
        """Return a scope that cancels its `with` block after `seconds`, and raises nothing."""
        return anyio.move_on_after(seconds)

    async def sleep(self, seconds: float) -> None:
        """Wait for `seconds`, by means of `timeout`."""
        with self.timeout(seconds):
            await anyio.sleep_forever()
