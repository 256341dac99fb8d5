"""Reading and rewriting `metadata.managedFields`, and lining a manifest up with its live object. Pure."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import msgspec

from reconciler import Object

Path = tuple[str, ...]
"""A field as managedFields names it: `f:spec`, `k:{"name":"web"}`, and here also `i:0` within an atomic list."""

ABSENT: Any = type("Absent", (), {})()

# These apply whole manifests. `before-first-apply` stands for whoever wrote before the server kept track.
_DEPLOY_TOOLS = {
    *("kubectl", "kubectl-client-side-apply", "kubectl-create", "kubectl-replace", "kubectl-last-applied"),
    *("helm", "helm-controller", "kustomize-controller", "argocd-controller", "argocd-application-controller"),
    "before-first-apply",
}


class Field(NamedTuple):
    path: Path
    location: tuple[str | int, ...]
    """Its keys and positions in the manifest or, if it is not there, where it would go."""
    wanted: Any
    live: Any

    def __str__(self) -> str:
        return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in self.location)[1:]


def is_deploy_tool(manager: str) -> bool:
    return manager in _DEPLOY_TOOLS


def entries(live: Object) -> list[Object]:
    """All but those for status, which no manifest sets."""
    return [each for each in live["metadata"].get("managedFields") or () if each.get("subresource") != "status"]


def is_apply_by(entry: Object, manager: str) -> bool:
    return entry.get("manager") == manager and entry.get("operation") == "Apply" and "subresource" not in entry


def applied_by(live: Object, manager: str) -> Object:
    """The field set of that manager's last apply. It shrinks when another writer changes or removes one of them."""
    return next((each.get("fieldsV1") or {} for each in entries(live) if is_apply_by(each, manager)), {})


def covers(field_set: Object, path: Path) -> bool:
    for part in path:
        if part.startswith("i:"):
            return True
        if part not in field_set:
            return False
        field_set = field_set[part]
    return True


def managers_of(live: Object, path: Path) -> list[str]:
    return [each.get("manager", "") for each in entries(live) if covers(each.get("fieldsV1") or {}, path)]


def line_up(body: Object, live: Object) -> Iterator[Field]:
    """Each value that cannot be followed further down in both, with `ABSENT` for the side that lacks it."""
    field_sets = [each.get("fieldsV1") or {} for each in entries(live)]
    return _line_up(Field((), (), body, {key: value for key, value in live.items() if key != "status"}), field_sets)


def with_value(tree: Any, location: tuple[str | int, ...], value: Any) -> Any:
    """A copy with that value, or for `ABSENT` without the field and the maps that it empties.

    A position in a list gets a new item.
    """
    key, *rest = location
    copied = tree.copy()
    if rest:
        copied[key] = with_value(tree[key], tuple(rest), value)
        if copied[key] == {} and isinstance(key, str):
            del copied[key]
    elif value is ABSENT:
        del copied[key]
    elif isinstance(key, int):
        copied.insert(key, value)
    else:
        copied[key] = value
    return copied


def reassigned(
    live: Object, manager: str, api_version: str, moves: Callable[[Object, Path], bool], unowned: Iterable[Path] = ()
) -> list[Object]:
    """managedFields in which the manager's last apply set each field that `moves` takes from an entry.

    Its next apply then removes those of them that it leaves out.
    """
    ours, result = {*_members(applied_by(live, manager)), *unowned}, []
    for entry in live["metadata"].get("managedFields") or ():
        if not is_apply_by(entry, manager):
            members = set(_members(entry.get("fieldsV1") or {}))
            moved = {path for path in members if entry.get("subresource") != "status" and moves(entry, path)}
            ours |= moved
            if members - moved:
                result.append(entry | {"fieldsV1": _field_set(members - moved)})
    entry = {"manager": manager, "operation": "Apply", "apiVersion": api_version, "fieldsType": "FieldsV1"}
    return [*result, entry | {"fieldsV1": _field_set(ours)}]


def without_dropped(value: Any, wanted: Any, ours: Object, others: Sequence[Object]) -> Any:
    """What an apply of `wanted` leaves of a value: it removes the fields that only `ours` has and it does not set."""

    def kept(part: str, item: Any, counterpart: Any) -> Iterator[Any]:
        inner = [each[part] for each in others if part in each]
        if part not in ours or inner or counterpart is not ABSENT:
            yield without_dropped(item, counterpart, ours.get(part, {}), inner)

    if ours and isinstance(value, dict):
        wanted = wanted if isinstance(wanted, dict) else {}
        return {k: left for k, item in value.items() for left in kept(f"f:{k}", item, wanted.get(k, ABSENT))}
    if isinstance(value, list) and (keys := {part: msgspec.json.decode(part[2:]) for part in ours if part[0] == "k"}):
        result: list[Any] = []
        for item in value:
            part = next((part for part, key in keys.items() if key.items() <= item.items()), "")
            matches = (
                each for each in (wanted if isinstance(wanted, list) else ()) if _has_key(each, keys.get(part, {}))
            )
            result += kept(part, item, next(matches, ABSENT))
        return result
    return value


def _line_up(at: Field, field_sets: list[Object]) -> Iterator[Field]:
    def down(part: str, key: str | int, wanted: Any, live: Any) -> Iterator[Field]:
        inner = [each[part] for each in field_sets if part in each]
        return _line_up(Field((*at.path, part), (*at.location, key), wanted, live), inner)

    wanted, live = at.wanted, at.live
    if wanted and isinstance(wanted, dict) and isinstance(live, dict):
        for key in wanted | live:
            yield from down(f"f:{key}", key, wanted.get(key, ABSENT), live.get(key, ABSENT))
    elif not (wanted and isinstance(wanted, list) and isinstance(live, list)):
        yield at
    elif keys := {part: msgspec.json.decode(part[2:]) for each in field_sets for part in each if part[0] == "k"}:
        unmatched = dict(enumerate(wanted))
        for part, key in keys.items():
            item = next((each for each in live if isinstance(each, dict) and key.items() <= each.items()), ABSENT)
            position = next((i for i, each in unmatched.items() if _has_key(each, key)), len(wanted))
            if item is not ABSENT:
                yield from down(part, position, unmatched.pop(position, ABSENT), item)
        for position, item in unmatched.items():
            yield from down("k:", position, item, ABSENT)
    elif len(wanted) == len(live):
        for position, pair in enumerate(zip(wanted, live, strict=True)):
            yield from down(f"i:{position}", position, *pair)
    else:
        yield at


def _has_key(item: Any, key: Object) -> bool:
    """A manifest may leave part of a key to its default, as with a port's protocol."""
    shared = key.keys() & item.keys() if isinstance(item, dict) else ()
    return bool(shared) and all(item[name] == key[name] for name in shared)


def _members(field_set: Object, path: Path = ()) -> Iterator[Path]:
    for part, inner in field_set.items():
        if part == ".":
            yield path
        elif inner:
            yield from _members(inner, (*path, part))
        else:
            yield (*path, part)


def _field_set(members: set[Path]) -> Object:
    root: Object = {}
    # Longest first, so that a member which has others beneath it is known for one, and gets its dot.
    for path in sorted(members, key=len, reverse=True):
        node = root
        for part in path:
            node = node.setdefault(part, {})
        if node:
            node["."] = {}
    return root
