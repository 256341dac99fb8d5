"""The errors that an author raises to say why an owner is not ready."""

import math
from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError

from reconciler.api.conditions import INVALID_SPEC, RECONCILIATION_ERROR, WAITING


class ReconcileError(Exception):
    """A failure that its message explains. Status shows the message as it is, and the reconcile is tried again."""

    condition_reason = RECONCILIATION_ERROR
    """The reason of the Ready condition when this error ends the whole reconcile. A subclass may set its own."""
    component_reason = RECONCILIATION_ERROR
    """The reason when this error fails only one component's render. A subclass may set it to `InvalidSpec`."""
    status_fields: Mapping[str, Any] = {}
    """Fields to write to status beside the condition, as in a `Result`. Use them for what helps to fix the failure."""


class TerminalError(ReconcileError):
    """A failure that trying again cannot fix. The next reconcile comes when something that was read changes."""


class Invalid(TerminalError):
    """A field of the owner is wrong, as in `Invalid("spec.size", "cannot shrink")`."""

    condition_reason = INVALID_SPEC

    def __init__(self, field: str, message: str) -> None:
        super().__init__(f"{field}: {message}" if field else message)
        self.field = field
        """The path of the field. It is empty if the owner as a whole is wrong."""
        self.message = message
        """What is wrong with the field."""


class NotCreated(ReconcileError):
    """Raise this from the `create` of an `External` if the service certainly made nothing, so a retry is safe."""


class Waiting(ReconcileError):
    """Raise this to say "not yet", which is not a failure.

    The function is called again when something that it read changes, or after `retry_after` seconds.
    """

    condition_reason = WAITING

    def __init__(self, message: str, retry_after: float | None = None) -> None:
        super().__init__(message)
        if retry_after is not None and not (isinstance(retry_after, int | float) and retry_after > 0):
            raise TypeError(f"retry_after is {retry_after!r}; give a number of seconds above 0, or None")
        self.retry_after = math.inf if retry_after is None else retry_after
        """Seconds until the next try. It is infinite if none was given."""


def invalid_fields(error: ValidationError) -> list[Invalid]:
    """Each field and its fault. pydantic's own text would quote the values, which may be secret."""
    faults = []
    for fault in error.errors(include_input=False, include_url=False):
        path = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in fault["loc"]).lstrip(".")
        faults.append(Invalid(path, fault["msg"].removeprefix("Value error, ")))
    return faults


def describe_invalid(error: ValidationError) -> str:
    return "; ".join(map(str, invalid_fields(error)))
