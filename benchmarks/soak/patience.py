"""The soak's deadlines. A busy machine stretches them, and an idle one has them as they are written."""

import os
import time


class Patience:
    """Counts only the time for which a runnable process would have had a core. Ask it every few seconds."""

    def __init__(self, seconds: float) -> None:
        self._left, self._asked_at = seconds, time.monotonic()

    def has_run_out(self) -> bool:
        now, waiting_per_core = time.monotonic(), os.getloadavg()[0] / (os.cpu_count() or 1)
        self._left, self._asked_at = self._left - (now - self._asked_at) / max(1, waiting_per_core), now
        return self._left < 0
