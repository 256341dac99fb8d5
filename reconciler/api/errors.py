"""The errors that an author raises to say why an owner is not ready."""

from pydantic import ValidationError


class ReconcileError(Exception):
    """A failure whose message says it all. It is shown in status as it is, and the pass is tried again."""


class TerminalError(ReconcileError):
    """A failure that trying again cannot mend. The next pass comes when something that was read changes."""


def describe_invalid(error: ValidationError) -> str:
    """Name each field and its fault. pydantic's own text would quote the values, which may be secret."""
    faults = []
    for fault in error.errors(include_input=False, include_url=False):
        path = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in fault["loc"]).lstrip(".")
        message = fault["msg"].removeprefix("Value error, ")
        faults.append(f"{path}: {message}" if path else message)
    return "; ".join(faults)
