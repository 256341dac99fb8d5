"""Where the engine gets the time, and how it waits."""

from datetime import UTC, datetime

import anyio


class Clock:
    """The real one. A test passes a subclass to `Operator.run`, to have waits end sooner."""

    def now(self) -> datetime:
        """For what is stored."""
        return datetime.now(UTC)

    def monotonic(self) -> float:
        """In seconds, for what is kept in memory."""
        return anyio.current_time()

    def timeout(self, seconds: float) -> anyio.CancelScope:
        return anyio.move_on_after(seconds)

    async def sleep(self, seconds: float) -> None:
        with self.timeout(seconds):
            await anyio.sleep_forever()
