"""What a function, or an adapter's plan, has to say about an owner."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum
from types import NoneType
from typing import Any, get_args

import msgspec
from pydantic import ValidationError
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from reconciler.api.cel import Immutable
from reconciler.api.conditions import AS_EXPECTED, Verdict
from reconciler.api.errors import TerminalError, invalid_fields
from reconciler.api.resource import OwnerModel, Status
from reconciler.kube.patches import without_nulls


@dataclass(frozen=True, kw_only=True)
class Result:
    """What a `reconcile`, `finalize` or status function, a task or a timer may return. None stands for `Result()`."""

    requeue_after: float | None = None
    """Seconds until the next reconcile, if no event comes first. From `finalize`, it also means "not finished"."""
    status: Mapping[str, Any] = field(default_factory=dict)
    """Values for fields of your `Status` subclass. None clears a field; one that is left out keeps its value."""
    conditions: Mapping[str, Verdict | None] = field(default_factory=dict)
    """Conditions to set, by type. None removes one."""


def checked(returned: object, model: type[OwnerModel]) -> Result:
    """What an author returned, in a form that can be stored. Raises `TerminalError` if there is none."""
    if returned is None:
        return Result()
    if not isinstance(returned, Result):
        raise TerminalError(f"the function returned {type(returned).__name__}; return a Result or None")
    seconds: object = returned.requeue_after
    if seconds is not None and (
        isinstance(seconds, bool) or not isinstance(seconds, int | float) or seconds != seconds
    ):
        raise TerminalError(f"requeue_after is {seconds!r}; give a number of seconds, or None")
    if not isinstance(returned.status, Mapping) or not isinstance(returned.conditions, Mapping):
        raise TerminalError("the status and the conditions of a Result must be dicts")
    return Result(
        requeue_after=None if seconds in (None, math.inf) else max(returned.requeue_after or 0, 0),
        status=_status_fields(returned.status, model) if returned.status else {},
        conditions={name: _condition(name, each) for name, each in returned.conditions.items()},
    )


def as_verdict(value: object, what: str, reason_if_false: str) -> Verdict:
    if isinstance(value, bool):
        return Verdict(value, AS_EXPECTED if value else reason_if_false)
    if not isinstance(value, Verdict):
        raise TerminalError(f"{what} is {type(value).__name__}; it must be a bool or a Verdict")
    reason: object = value.reason
    if not (isinstance(reason, str) and reason and reason.isprintable()):
        raise TerminalError(f"{what} has the reason {reason!r}; give one CamelCase word")
    return Verdict(None if value.holds is None else bool(value.holds), reason, str(value.message or ""))


def _condition(name: object, value: object) -> Verdict | None:
    if not (isinstance(name, str) and name and name.isprintable()):
        raise TerminalError(f"{name!r} is not the type of a condition; give one CamelCase word")
    return None if value is None else as_verdict(value, f"the condition {name}", f"Not{name}")


def _status_fields(values: Mapping[str, Any], owner: type[OwnerModel]) -> dict[str, Any]:
    if owner.definition.existing:
        kind = owner.definition.kind.name.kind
        raise TerminalError(f"the status of a {kind} is not ours to write; record an Event instead")
    annotation = owner.model_fields["status"].annotation
    model = next(each for each in getattr(annotation, "__args__", [annotation]) if issubclass(each, Status))
    aliases = {name: f.alias or name for name, f in model.model_fields.items() if name not in Status.model_fields}
    aliases |= {alias: alias for alias in aliases.values()}
    if unknown := sorted(map(str, values.keys() - aliases.keys())):
        raise TerminalError(f"status has no field {unknown[0]}; declare it on a subclass of Status")
    fields = {}
    for name, value in values.items():
        try:
            stored = msgspec.json.encode(to_jsonable_python(value))
        except (ValueError, TypeError, RecursionError) as error:
            raise TerminalError(f"status.{aliases[name]} cannot be written as JSON: {type(error).__name__}") from None
        fields[aliases[name]] = msgspec.json.decode(stored)
    # The server would refuse the whole status for one bad field. Those that are left out keep their values.
    try:
        model.model_validate({name: value for name, value in fields.items() if value is not None})
    except ValidationError as error:
        faults = zip(error.errors(), invalid_fields(error), strict=True)
        if wrong := [str(each) for fault, each in faults if fault["type"] != "missing" or len(fault["loc"]) > 1]:
            raise TerminalError(f"status.{'; status.'.join(wrong)}") from None
    # As the server will store them, or every reconcile would find a difference.
    declared = {f.alias or name: f for name, f in model.model_fields.items()}
    return {name: _cleared(declared[name]) if value is None else without_nulls(value) for name, value in fields.items()}


def _cleared(declared: FieldInfo) -> Any:
    """The default that the CRD puts in place of None, if it has one."""
    is_plain = isinstance(declared.default, str | int | float | Enum) and Immutable not in declared.metadata
    return to_jsonable_python(declared.default) if is_plain and NoneType not in get_args(declared.annotation) else None
