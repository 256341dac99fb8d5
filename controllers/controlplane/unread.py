"""The keys of a ControlPlane's values that no expression reads. With no schema, that is how a misspelt one shows."""

import difflib
from collections.abc import Collection, Iterator

from controllers.controlplane import served
from controllers.controlplane.api import ControlPlane
from controllers.controlplane.catalog import Catalog, Edition
from controllers.controlplane.expressions.references import Path
from controllers.controlplane.served import Record
from reconciler import Invalid, Object

_MOST_RECORDED, _LONGEST_NAME, _MOST_FAULTS = 100, 100, 10


async def check(plane: ControlPlane, record: Record | None, edition: Edition, catalog: Catalog) -> list[str] | None:
    """Raises for an unread key that the tenant has added. Returns the others, for the record, unless they are many."""
    read = edition.blueprint.value_paths
    unread = list(unread_keys(plane.spec.values, read))
    known = set(record.unread_values or ()) if record else set()
    new = [key for key in unread if not any(_name(key[:depth]) in known for depth in range(1, len(key) + 1))]
    if new and (faults := await _unexcused(new, plane, record, edition, catalog)):
        described = [f"spec.values.{_name(key)}: {_fault(key, read, catalog.name)}" for key in faults[:_MOST_FAULTS]]
        more = [f"and {len(faults) - _MOST_FAULTS:,} more"] if faults[_MOST_FAULTS:] else []
        raise Invalid("", "; ".join(described + more))
    return sorted(map(_name, unread)) if len(unread) <= _MOST_RECORDED else None


def unread_keys(values: Object, read: Collection[Path], above: Path = ()) -> Iterator[Path]:
    if above in read:
        return
    below = {path[len(above)] for path in read if path[: len(above)] == above}
    for key, value in values.items():
        if key not in below:
            yield (*above, key)
        elif isinstance(value, dict):
            yield from unread_keys(value, read, (*above, key))


async def _unexcused(
    keys: list[Path], plane: ControlPlane, record: Record | None, edition: Edition, catalog: Catalog
) -> list[Path]:
    if served.is_restored(plane) or (record and served.is_unedited(plane)):
        return []
    ran = served.present(record)
    before = edition if ran and ran.digest == edition.revision.digest else await catalog.find(ran)
    # A tenant may get ready for the newest revision. A new one may come from a file that was written for an older one.
    others = [before, await catalog.newest(), *([] if record else [each async for each in catalog.recent()])]
    for read in (each.blueprint.value_paths for each in filter(None, others)):
        keys = [key for key in keys if not any(key[: len(path)] == path[: len(key)] for path in read)]
    if record and (record.unread_values is None or not before):
        # Which keys it had is not known, so only what looks like a misspelling is refused.
        return [key for key in keys if _closest(key, edition.blueprint.value_paths)]
    return keys


def _fault(key: Path, read: Collection[Path], blueprint: str) -> str:
    closest = _closest(key, read)
    return f"the Blueprint {blueprint} reads no such value{f'; did you mean {closest}?' if closest else ''}"


def _closest(key: Path, read: Collection[Path]) -> str:
    siblings = {path[len(key) - 1] for path in read if len(path) >= len(key) and path[: len(key) - 1] == key[:-1]}
    return next(iter(difflib.get_close_matches(key[-1][:_LONGEST_NAME], sorted(siblings), 1)), "")


def _name(key: Path) -> str:
    return ".".join(key)[:_LONGEST_NAME]
