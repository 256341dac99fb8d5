"""JSON merge patches."""

from collections.abc import Mapping
from typing import Any

from reconciler.kube.kinds import Object


def merge_patch(old: Mapping[str, Any], new: Mapping[str, Any]) -> Object:
    """Return the smallest JSON merge patch that turns `old` into `new`."""
    patch: Object = dict.fromkeys(old.keys() - new.keys())
    for key, value in new.items():
        before = old.get(key)
        if isinstance(value, dict) and isinstance(before, dict):
            if inner := merge_patch(before, value):
                patch[key] = inner
        elif value != before:
            patch[key] = value
    return patch


def without_nulls(value: Any) -> Any:
    """A value as a merge patch stores it: the server drops each null entry of a map, even inside a list."""
    if isinstance(value, Mapping):
        return {key: without_nulls(item) for key, item in value.items() if item is not None}
    return [without_nulls(item) for item in value] if isinstance(value, list) else value
