"""The component loop: take a snapshot, decide, act, and again while acting changed something.

`converger.py` acts by executing steps, and the preview by rehearsing them. All else is shared.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

from reconciler.components import intents
from reconciler.components.adapter import Adapter
from reconciler.components.component import Component
from reconciler.components.journal import Journal
from reconciler.components.order import Attempt, Decision
from reconciler.components.snapshot import ActionKey, Lookups, Snapshot
from reconciler.runtime.passes import Pass


class Loop(ABC):
    """For one pass."""

    def __init__(self, current: Pass, adapters: Mapping[str, Adapter[Any, Any]]) -> None:
        self.current, self.adapters = current, adapters
        self.journal = Journal.of(current.owner)
        self.lookups = Lookups(current, self.journal, adapters)
        self.tried: dict[ActionKey, Attempt] = {}

    async def run(self, components: Sequence[tuple[Component, str]], owner: Any) -> tuple[Snapshot, Decision]:
        """Returns the last look, and what was decided on it. With no components, this is teardown."""
        while True:
            snapshot = await self.lookups.snapshot(components, owner)
            # An intent that has expired counted as capacity in the plans, which are therefore stale.
            if not self._close_intents(snapshot) and (decision := await self.act(snapshot)):
                return snapshot, decision

    @abstractmethod
    async def act(self, snapshot: Snapshot) -> Decision | None:
        """Return the final decision, or None to have another snapshot taken."""

    def _close_intents(self, snapshot: Snapshot) -> bool:
        """Close what was seen or has expired. Returns whether any expired unseen."""
        expired, window = False, self.current.runtime.settings.settle_window
        for name, plan in snapshot.plans.items():
            before = self.journal.intents.get(name, [])
            after = intents.still_open(before, plan, snapshot.observed[name], snapshot.time, window)
            self.journal.intents[name] = after
            expired |= len(after) < sum(each.token not in plan.seen for each in before)
        return expired
