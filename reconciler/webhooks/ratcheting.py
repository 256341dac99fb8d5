"""Whether an edit has touched the field that a fault names. Pure."""

import re
from typing import Any

from pydantic.alias_generators import to_camel

from reconciler.kube.kinds import Object

_NOT_CONTENT = ("metadata", "status", "apiVersion", "kind")


def is_untouched(field: str, old: Object, new: Object) -> bool:
    """A field is named by an author, so where the name cannot be followed, all that it might mean must be the same."""
    first = re.split(r"[.\[]", field)[0]
    if first not in old | new:
        if first not in {*(old.get("spec") or ()), *(new.get("spec") or ())}:
            return _content(old) == _content(new)
        field = f"spec.{field}"
    return _is_same_at(field, old, new)


def _is_same_at(path: str, old: Any, new: Any) -> bool:
    path = path.lstrip(".")
    if not path or old == new:
        return bool(old == new)
    if isinstance(old, list) and isinstance(new, list) and (index := re.match(r"\[?(\d+)\]?", path)):
        position, rest = int(index[1]), path[index.end() :]
        if position >= len(new):
            return False
        # An item that has only moved is untouched, and a second copy of it is not.
        has_moved = 0 < new.count(new[position]) <= old.count(new[position])
        return has_moved or (position < len(old) and _is_same_at(rest, old[position], new[position]))
    if not all(isinstance(each, dict | None) for each in (old, new)):
        return False
    old, new = old or {}, new or {}
    # The longest first, since a label's name has dots in it.
    for key in sorted(old | new, key=len, reverse=True):
        if written := re.match(rf"""\[?["']?{re.escape(key)}["']?\]?(?=$|[.\[])""", path):
            return _is_same_at(path[written.end() :], old.get(key), new.get(key))
    name = re.split(r"[.\[]", path)[0]
    if (camel := to_camel(name)) in old | new:
        return _is_same_at(path[len(name) :], old.get(camel), new.get(camel))
    # It is in neither, as for a fault that says that it is required.
    return "*" not in name


def _content(obj: Object) -> Object:
    return {key: value for key, value in obj.items() if key not in _NOT_CONTENT}
