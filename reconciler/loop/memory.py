"""What a process keeps of one owner between reconciles. A restart loses it, and changes no outcome by that."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import anyio

from reconciler.api.result import Result
from reconciler.kube.cache.reader import Reader
from reconciler.kube.kinds import Object
from reconciler.kube.redaction import Redactor
from reconciler.loop.repairs import Repairs
from reconciler.runtime.boundary import Function

if TYPE_CHECKING:
    from reconciler.loop.jobs import Jobs


class Unstored(NamedTuple):
    """What a function has returned, until it is in the owner's status. The function is not called again before."""

    result: Result
    generation: int
    """Of the owner that the function was called with."""
    stored: anyio.Event


class Late(NamedTuple):
    """A call that was cancelled while a thread ran it."""

    returned: list[Any]
    """Empty until the thread returns."""
    generation: int
    redactor: Redactor


@dataclass(slots=True)
class Memory:
    uid: str
    reader: Reader
    """Holds the owner's subscriptions to the caches."""
    confirmed: bool = True
    """False while the cache may be wrong about the owner, as after a takeover."""

    hints: dict[str, dict[Any, Any]] = field(default_factory=dict)
    """By adapter."""
    repairs: Repairs = field(default_factory=Repairs)
    empty_since: dict[tuple[str, str], float] = field(default_factory=dict)
    """By adapter and journal entry: when an uncached lookup first found nothing."""
    jobs: "Jobs | None" = None
    unstored: dict[Function, Unstored] = field(default_factory=dict)
    late: dict[Function, Late] = field(default_factory=dict)

    is_orphaning: bool = False
    """Whether it is known to be deleted with `--cascade=orphan`. The sign of that may last for only one event."""
    is_writer: bool = False
    """Whether this process has written for the owner."""
    unanswered: tuple[str, float] = ("", 0.0)
    """The owner's resource version, and since when it has stood there with another slice as its writer."""
    warning: str = ""
    """The last one that lasts from reconcile to reconcile, so that it is recorded once."""

    conditions: list[Object] | None = None
    """On someone else's kind, in place of status."""
    journal: str | None = None
    """On someone else's kind, in place of the copy in status."""

    state: str = ""
    open_intents: int = 0
    """These two are for metrics."""

    def close(self) -> None:
        """The owner has gone, or is no longer this process's."""
        self.reader.close()
        if self.jobs:
            self.jobs.stop()
