"""The way of a result from a function with side effects into the owner's status.

Guarantees: it stays in the owner's memory until the server's answer shows it stored. That holds for a call that was
cancelled too, if its thread returns after all.
Caveats: a kill before the status write loses it, and the function is called again.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from typing import Any

import anyio

from reconciler.api.conditions import READY, merge_conditions
from reconciler.api.errors import TerminalError
from reconciler.api.resource import OwnerModel
from reconciler.api.result import Result, checked
from reconciler.kube.kinds import Object
from reconciler.kube.patches import merge_patch
from reconciler.kube.redaction import Redactor
from reconciler.loop.context import ReconcileContext
from reconciler.loop.loop import Access
from reconciler.loop.memory import Late, Memory, Unstored
from reconciler.loop.owner import StoredOwner
from reconciler.runtime.boundary import Boundary, Function

_ANY_TIME = datetime.fromisoformat("2000-01-01T00:00:00Z")


async def wait_until_stored(access: Access, memory: Memory, function: Function) -> None:
    """For a job, before it calls the function again."""
    await function.idle(memory.uid)
    collect_late(memory, access.loop.program.model)
    if unstored := memory.unstored.get(function):
        memory.reader.wake()
        await unstored.stored.wait()


async def call(
    access: Access, memory: Memory, function: Function, owner: OwnerModel, context: ReconcileContext
) -> Result:
    """Call a function that has side effects."""
    return accepted(await call_for_anything(access, memory, function, owner, context, []), access)


async def call_for_anything(
    access: Access, memory: Memory, function: Function, owner: OwnerModel, context: ReconcileContext, late: list[Any]
) -> object:
    """`late` is given what a thread returns, even after the call has been cancelled."""
    await function.idle(memory.uid)
    # The waits before this may have outlasted the Lease.
    access.loop.runtime.check_leadership()
    memory.late[function] = Late(late, access.owner.generation, access.redactor)
    try:
        returned = await access.call(function, owner, context, late)
    except Exception:
        memory.late.pop(function, None)
        raise
    finally:
        context.cancelled.set()
    memory.late.pop(function, None)
    return returned


def accepted(returned: object, access: Access) -> Result:
    return _accepted(returned, access.loop.program.model, access.redactor)


def keep(memory: Memory, function: Function, result: Result, generation: int) -> anyio.Event:
    """Returns the event that is set once it is stored. Ready is judged anew in each reconcile, so it is left out."""
    conditions = {name: each for name, each in result.conditions.items() if name != READY}
    unstored = Unstored(replace(result, conditions=conditions), generation, anyio.Event())
    if result.status or conditions:
        memory.unstored[function] = unstored
    else:
        unstored.stored.set()
    return unstored.stored


def collect_late(memory: Memory, model: type[OwnerModel]) -> None:
    for function, late in [(function, late) for function, late in memory.late.items() if late.returned]:
        del memory.late[function]
        with suppress(Exception):
            keep(memory, function, _accepted(late.returned[0], model, late.redactor), late.generation)


def is_news(result: Result, generation: int, owner: StoredOwner, memory: Memory) -> bool:
    before = conditions_of(owner, memory)
    has_new_fields = merge_patch({name: owner.status.get(name) for name in result.status}, result.status)
    return bool(has_new_fields) or merge_conditions(before, result.conditions, generation, _ANY_TIME) != before


def conditions_of(owner: StoredOwner, memory: Memory) -> list[Object]:
    return (memory.conditions if owner.serving.existing else owner.status.get("conditions")) or []


def as_status(unstored: Mapping[Function, Unstored], conditions: list[Object], now: datetime) -> Object:
    """The fields that store these results, beside the conditions that there are."""
    fields: Object = {}
    for each in unstored.values():
        fields |= each.result.status
        conditions = merge_conditions(conditions, each.result.conditions, each.generation, now)
    return fields | {"conditions": conditions}


def settle(memory: Memory, written: Mapping[Function, Unstored], status: Object) -> None:
    """After a write. The server drops in silence a field that its CRD lacks, and that result is then not stored."""
    dropped, overwritten = "", set[str]()
    for function, each in reversed([*written.items()]):
        own = {name: value for name, value in each.result.status.items() if name not in overwritten}
        overwritten |= own.keys()
        if missing := next(_missing(own, status, "status"), ""):
            dropped = missing
        elif memory.unstored.get(function) is each:
            memory.unstored.pop(function).stored.set()
    if dropped:
        raise TerminalError(f"the server drops {dropped}, so the installed CRD is older than the model; run `install`")


def _accepted(returned: object, model: type[OwnerModel], redactor: Redactor) -> Result:
    """Its messages are masked here, by the redactor that knows what the function has read."""
    with Boundary(redactor):
        result = checked(returned, model)
    masked = {
        name: each and each._replace(message=redactor.mask(each.message)) for name, each in result.conditions.items()
    }
    return replace(result, conditions=masked)


def _missing(wanted: Any, stored: Any, path: str) -> Iterator[str]:
    if isinstance(wanted, dict) and isinstance(stored, dict):
        for name, value in wanted.items():
            if value is not None and name not in stored:
                yield f"{path}.{name}"
            yield from _missing(value, stored.get(name), f"{path}.{name}")
    elif isinstance(wanted, list) and isinstance(stored, list):
        for pair in zip(wanted, stored, strict=False):
            yield from _missing(*pair, f"{path}[]")
