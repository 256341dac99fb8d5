"""Conditions as they are written to status."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from reconciler.kube.kinds import Object

READY = "Ready"

AS_EXPECTED = "AsExpected"
RECONCILIATION_ERROR = "ReconciliationError"
INVALID_SPEC = "InvalidSpec"
DELETING = "Deleting"
PAUSED = "Paused"
WAITING = "Waiting"
WAITING_FOR_ROLLOUT = "WaitingForRolloutComplete"

_LONGEST_MESSAGE = 2_000


class Verdict(NamedTuple):
    """The content of a condition, such as `Verdict(False, "NoQuorum", "1 of 3 members is up")`."""

    holds: bool | None
    """The condition's status: True, False, or None for Unknown."""
    reason: str = AS_EXPECTED
    """The reason for the status, as one CamelCase word."""
    message: str = ""
    """The reason for the status, as a sentence for people."""


def timestamp(time: datetime) -> str:
    return time.astimezone(UTC).isoformat()[:19] + "Z"


def shorten(message: str, limit: int = _LONGEST_MESSAGE) -> str:
    """Cut the middle: the server's messages name the field first and the fault last."""
    if len(message) <= limit:
        return message
    return f"{message[: limit * 3 // 4]} ... {message[-(limit // 4 - 5) :]}"


def merge_conditions(
    existing: Sequence[Object], verdicts: Mapping[str, Verdict | None], generation: int, now: datetime
) -> list[Object]:
    """Set each verdict, or remove the condition for None. Other types stay, and times move only on a transition."""
    merged = {condition.get("type"): condition for condition in existing}
    for name, verdict in verdicts.items():
        if verdict is None:
            merged.pop(name, None)
            continue
        status = "Unknown" if verdict.holds is None else str(bool(verdict.holds))
        old = merged.get(name, {})
        since = old.get("lastTransitionTime") if old.get("status") == status else None
        merged[name] = {
            "type": name,
            "status": status,
            "reason": verdict.reason,
            "message": shorten(verdict.message),
            "observedGeneration": generation,
            "lastTransitionTime": since or timestamp(now),
        }
    return list(merged.values())
