"""The fields in which two documents differ, and documents without their secret values. Pure."""

import difflib
import json
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from reconciler.kube.kinds import Object

MASK = "***"

_USER_MAPS = ("data", "binaryData", "labels", "annotations")
USER_KEY = re.compile(rf"\b(?:{'|'.join(_USER_MAPS)})([.\[].*)")
"""In a path, a key that is the author's own text and not the API's."""


class Difference(NamedTuple):
    """None stands for a field that is not set."""

    path: str
    before: Any
    after: Any


def differences(before: Any, after: Any, path: str = "") -> Iterator[Difference]:
    """Maps are followed to their leaves. List items are matched by name if they have one, and else by position."""
    if _json(before) == _json(after):
        return
    if all(isinstance(each, dict | None) for each in (before, after)) and (before or after):
        before, after = before or {}, after or {}
        for key in before | after:
            step = f".{key}" if re.fullmatch(r"[\w-]+", key) else f"[{json.dumps(key)}]"
            yield from differences(before.get(key), after.get(key), (path + step).removeprefix("."))
    elif isinstance(before, list) and isinstance(after, list):
        for label, old, new in _pairs(before, after):
            if old is None or new is None:
                yield Difference(f"{path}[{label}]", old, new)
            else:
                yield from differences(old, new, f"{path}[{label}]")
    else:
        yield Difference(path, before, after)


def masked_differences(before: Object, after: Object, mask: Callable[[str], str]) -> Iterator[Difference]:
    """Compared first and masked afterwards, so that a change to a secret value still shows."""
    is_secret = "Secret" in (before.get("kind"), after.get("kind"))
    for path, *values in differences(before, after):
        hidden = is_secret and re.match(r"(data|stringData)\b", path)
        if not hidden and (key := USER_KEY.search(path)):
            path = path[: key.start(1)] + _mask(key[1], mask)
        yield Difference(path, *(MASK if hidden and each is not None else _mask(each, mask) for each in values))


def masked(document: Object, mask: Callable[[str], str]) -> Object:
    """What names the object stays, as it does in status."""
    shown: Object = _mask(document, mask) | {key: document[key] for key in ("apiVersion", "kind") if key in document}
    if isinstance(metadata := document.get("metadata"), dict):
        shown["metadata"] |= {key: metadata[key] for key in ("name", "namespace") if key in metadata}
    if document.get("kind") == "Secret":
        shown |= {key: dict.fromkeys(document[key], MASK) for key in ("data", "stringData") if document.get(key)}
    return shown


def _mask(value: Any, mask: Callable[[str], str], parent: str = "") -> Any:
    if isinstance(value, dict):
        return {mask(key) if parent in _USER_MAPS else key: _mask(item, mask, key) for key, item in value.items()}
    if isinstance(value, list):
        return [_mask(item, mask) for item in value]
    return mask(value) if isinstance(value, str) else value


def _pairs(before: list[Any], after: list[Any]) -> Iterator[tuple[str, Any, Any]]:
    old, new = _by_name(before), _by_name(after)
    # Order can matter, as among environment variables, so a reordering falls through to positions.
    if old is not None and new is not None and [k for k in old if k in new] == [k for k in new if k in old]:
        yield from ((f"name={name}", old.get(name), new.get(name)) for name in old | new)
        return
    matcher = difflib.SequenceMatcher(None, list(map(_json, before)), list(map(_json, after)), autojunk=False)
    for tag, i, i_end, j, j_end in matcher.get_opcodes():
        for offset in range(0 if tag == "equal" else max(i_end - i, j_end - j)):
            was, now = i + offset < i_end, j + offset < j_end
            position = (j if now else i) + offset
            yield str(position), before[i + offset] if was else None, after[j + offset] if now else None


def _by_name(items: list[Any]) -> dict[str, Any] | None:
    named = {item["name"]: item for item in items if isinstance(item, dict) and isinstance(item.get("name"), str)}
    return named if len(named) == len(items) else None


def _json(value: Any) -> str:
    """Python holds True equal to 1."""
    return json.dumps(value, sort_keys=True)
