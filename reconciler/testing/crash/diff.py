"""How a trial's state differs from the undisturbed one, in words. Pure."""

import json
from collections import Counter
from collections.abc import Iterator

from reconciler.testing.crash.state import Fields, Key, Snapshot, State, differing_paths

_MOST_FIELDS = 6


def differences(expected: State, found: State) -> list[str]:
    lines: list[str] = []
    for key in sorted(expected.keys() | found.keys()):
        wanted, present = list(expected.get(key, ())), []
        for fields in found.get(key, ()):
            if fields in wanted:
                wanted.remove(fields)
            else:
                present.append(fields)
        for one, other in zip(wanted, present, strict=False):
            lines += _changed(key, one, other)
        lines += (_extra(key, fields) for fields in present[len(wanted) :])
        lines += (f"missing: {_name(key, fields)}" for fields in wanted[len(present) :])
    # Leaked, stuck and missing objects come first, because they often explain the changed fields.
    return sorted(lines, key=lambda line: line.startswith("different"))


def duplicates(most: Counter[tuple[str, str]], snapshot: Snapshot) -> list[str]:
    """Outside resources created more often than in the baseline. A duplicate costs money even if it was removed."""
    lines = []
    for (kind, place), count in sorted(snapshot.created.items()):
        if count > (usual := most[kind, place]):
            of_kind = (each for each in snapshot.outside if (each.kind, each.place) == (kind, place))
            ids = ", ".join(each.id if each.alive else f"{each.id} (since removed)" for each in of_kind)
            lines.append(f"duplicated: {count} of kind {kind} were created{_in(place)}, and {usual} undisturbed: {ids}")
    return lines


def _name(key: Key, fields: Fields) -> str:
    if key.name != f"<{key.kind}>":
        return str(key)
    facts = ", ".join(f"{path} {value}" for path, value in fields.items() if path.isalpha())
    return f"{'an' if key.kind[0] in 'aeio' else 'a'} {key.kind}{_in(key.namespace)} ({facts[:200]})"


def _in(place: str) -> str:
    return f" in {place}" if place else ""


def _extra(key: Key, fields: Fields) -> str:
    finalizers = [value for path, value in fields.items() if path.startswith("metadata.finalizers")]
    if "metadata.deletionTimestamp" in fields and finalizers:
        return f"stuck: {key} is being deleted, and is held by the finalizer {', '.join(finalizers)}"
    return f"leaked: {_name(key, fields)}"


def _changed(key: Key, expected: Fields, found: Fields) -> Iterator[str]:
    def show(fields: Fields, path: str) -> str:
        if path not in fields:
            return "absent"
        return "a secret value" if key.kind == "Secret" and path.startswith("data.") else json.dumps(fields[path])[:200]

    paths = differing_paths(expected, found)
    for path in paths[:_MOST_FIELDS]:
        yield f"different: {_name(key, found)}: {path} is {show(found, path)}, and {show(expected, path)} undisturbed"
    if paths[_MOST_FIELDS:]:
        yield f"different: {_name(key, found)}: {len(paths) - _MOST_FIELDS} more fields"
