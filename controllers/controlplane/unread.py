"""The keys of a ControlPlane's values that no expression reads. With no schema, that is how a misspelt one shows."""

import difflib
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

from controllers.controlplane import served
from controllers.controlplane.api import ControlPlane
from controllers.controlplane.catalog import Catalog, Edition
from controllers.controlplane.expressions.reading import EACH
from controllers.controlplane.expressions.references import Path
from controllers.controlplane.served import Record
from reconciler import Invalid

_MOST_RECORDED, _LONGEST_NAME, _MOST_FAULTS = 100, 100, 10


async def check(plane: ControlPlane, record: Record | None, edition: Edition, catalog: Catalog) -> list[str] | None:
    """Raises for an unread key that the tenant has added. Returns the others, for the record, unless they are many."""
    read = edition.blueprint.value_paths
    unread = list(unread_keys([plane.spec.values], read))
    known = set(record.unread_values or ()) if record else set()
    new = [key for key in unread if not any(_name(key[:depth]) in known for depth in range(1, len(key) + 1))]
    if new and (faults := await _unexcused(new, plane, record, edition, catalog)):
        described = [f"spec.values.{_name(key)}: {_fault(key, read, catalog.name)}" for key in faults[:_MOST_FAULTS]]
        more = [f"and {len(faults) - _MOST_FAULTS:,} more"] if faults[_MOST_FAULTS:] else []
        raise Invalid("", "; ".join(described + more))
    return sorted(map(_name, unread)) if len(unread) <= _MOST_RECORDED else None


def unread_keys(values: Sequence[object], read: Collection[Path], above: Path = ()) -> Iterator[Path]:
    """`values` is all that lies at `above`: the items of a list are taken together."""
    if above in read:
        return
    below, inner = defaultdict[str, set[Path]](set), defaultdict[str, list[object]](list)
    for path in read:
        below[path[len(above)]].add(path)
    for value in values:
        if isinstance(value, list) and EACH in below:
            inner[EACH] += value
        elif isinstance(value, dict) and EACH not in below:
            for key, item in value.items():
                inner[key].append(item)
    for key, items in inner.items():
        yield from unread_keys(items, below[key], (*above, key)) if key in below else [(*above, key)]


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
        keys = [key for key in keys if not any(_meets(key, path) for path in read)]
    if record and (record.unread_values is None or not before):
        # Which keys it had is not known, so only what looks like a misspelling is refused.
        return [key for key in keys if _closest(key, edition.blueprint.value_paths)]
    return keys


def _meets(key: Path, path: Path) -> bool:
    return next((step == EACH for name, step in zip(key, path, strict=False) if name != step), True)


def _fault(key: Path, read: Collection[Path], blueprint: str) -> str:
    closest = _closest(key, read)
    return f"the Blueprint {blueprint} reads no such value{f'; did you mean {closest}?' if closest else ''}"


def _closest(key: Path, read: Collection[Path]) -> str:
    siblings = {path[len(key) - 1] for path in read if len(path) >= len(key) and path[: len(key) - 1] == key[:-1]}
    return next(iter(difflib.get_close_matches(key[-1][:_LONGEST_NAME], sorted(siblings), 1)), "")


def _name(key: Path) -> str:
    return ".".join(key).replace(f".{EACH}", EACH)[:_LONGEST_NAME]
