"""`pausedUntil`, as specs write it."""

import math
from datetime import datetime
from typing import Annotated

from pydantic import AfterValidator, Field

_EXISTS = "self in ['true', 'false'] || timestamp(self) >= timestamp('0001-01-01T00:00:00Z')"


def seconds_paused(paused_until: str | None, now: datetime) -> float:
    """How much of the pause is left: 0 for none, and infinity for `"true"`."""
    if paused_until is None or paused_until == "false":
        return 0.0
    if paused_until == "true":
        return math.inf
    try:
        return max((datetime.fromisoformat(paused_until) - now).total_seconds(), 0.0)
    except (ValueError, TypeError):
        raise ValueError(f'{paused_until!r} is neither "true" nor a time such as 2030-01-01T00:00:00Z') from None


def _checked(value: str) -> str:
    seconds_paused(value, datetime.now().astimezone())
    return value


PausedUntil = Annotated[
    str,
    Field(
        pattern=r"^(true|false|\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d))$",
        max_length=40,
        json_schema_extra={"x-kubernetes-validations": [{"rule": _EXISTS, "message": "there is no such time"}]},
    ),
    AfterValidator(_checked),
]
"""The type of a spec field that holds `"true"`, `"false"` or an RFC 3339 time."""
