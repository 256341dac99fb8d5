"""Putting the values that an owner has had in the place of those that a new render has made up. Pure.

A value is known by its object and field, and by the text before it. One that the render uses in several places is
replaced in all of them, so a new use of an old password gets that password. A value that no render uses any more is
kept all the same, since the edit may be reverted.
"""

import base64
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any, NamedTuple

from adapters.kubernetes.charts import randomness
from adapters.kubernetes.charts.randomness import Field
from adapters.kubernetes.objects import marks
from adapters.kubernetes.objects.release import Generated
from reconciler import Object

_CONFIGURATION = "the configuration that checksums stand for"
_CHECKSUM = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}|[0-9a-f]{128}")


class Slot(NamedTuple):
    """One random part of a render."""

    field: int
    label: str
    fresh: str


class Keeper:
    """For one render, whose `objects` it changes in place."""

    def __init__(self, objects: Sequence[Object], fields: Sequence[Field], namespace: str) -> None:
        self._objects, self._fields, self._namespace = objects, fields, namespace
        self._slots = [
            Slot(i, label, each.value)
            for i, field in enumerate(fields)
            for label, each in randomness.labelled(field.parts)
        ]
        self._kept: dict[int, str] = {}
        """By the position of the slot."""
        self._unused: list[Generated] = []

    def take_stored(self, stored: Sequence[Generated]) -> None:
        by_place, slots = defaultdict[str, list[Generated]](list), defaultdict[str, list[int]](list)
        for each in stored:
            by_place[each.place].append(each)
        for i, slot in enumerate(self._slots):
            place = self._fields[slot.field].place
            if same := next((each for each in by_place[place] if each.label == slot.label), None):
                by_place[place].remove(same)
                self._keep(i, same.value)
            else:
                slots[place].append(i)
        for place, unmatched in slots.items():
            # The text around them has changed.
            if len(unmatched) == len(by_place[place]):
                for i, each in zip(unmatched, by_place.pop(place), strict=True):
                    self._keep(i, each.value)
        self._unused = [each for left in by_place.values() for each in left]
        self._spread()

    @property
    def unknown(self) -> list[int]:
        """The positions of the objects that have a value which is not known yet, Secrets first."""
        positions = {self._position(slot) for i, slot in enumerate(self._slots) if i not in self._kept}
        return sorted(positions, key=lambda each: (self._objects[each]["kind"] != "Secret", each))

    def take_live(self, position: int, live: Object) -> None:
        """From an object that is in use already: one that was kept, or is to be adopted."""
        for number, field in ((n, each) for n, each in enumerate(self._fields) if each.position == position):
            text = _text_at(live, self._objects[position], field.path)
            slots = [i for i, slot in enumerate(self._slots) if slot.field == number]
            for i, value in zip(slots, randomness.read(field.parts, text), strict=True):
                if value and i not in self._kept:
                    self._keep(i, value)
        self._spread()

    @property
    def new_in_secrets(self) -> list[str]:
        return sorted({self._place(i) for i in self._in_secrets() if i not in self._kept})

    @property
    def has_secrets(self) -> bool:
        return bool(self._in_secrets())

    def settle(self, now: datetime, *, has_new_inputs: bool) -> list[Generated]:
        """Write the values into the objects, and return all that are to be stored. It may block for a moment."""
        # This imports cryptography, which an operator with no chart has no use for.
        from adapters.kubernetes.charts import renewal

        pairs = {self._slots[i].fresh: value for i, value in self._kept.items()}
        fresh = [slot.fresh for slot in self._slots]
        outdated = renewal.outdated(pairs, fresh, now) if has_new_inputs else set()
        self._kept = {i: value for i, value in self._kept.items() if self._slots[i].fresh not in outdated}
        self._write()

        # A checksum of random content is random, and must still change when the rest of that content does.
        holders = [self._objects[each] for each in sorted({field.position for field in self._fields})]
        content = marks.digest([(each.get("data"), each.get("stringData")) for each in holders if _is_config(each)])
        if any(each.place == _CONFIGURATION and each.value != content for each in self._unused):
            self._kept = {i: value for i, value in self._kept.items() if not self._is_checksum(self._slots[i])}
            self._write()
        for position in {self._position(self._slots[i]) for i in self._in_secrets()}:
            metadata = self._objects[position]["metadata"]
            metadata["annotations"] = (metadata.get("annotations") or {}) | {marks.GENERATED: "true"}
        return [
            *(
                Generated(self._place(i), slot.label, self._kept.get(i, slot.fresh))
                for i, slot in enumerate(self._slots)
            ),
            *(each for each in self._unused if each.place != _CONFIGURATION),
            *([Generated(_CONFIGURATION, "", content)] if self._slots else []),
        ]

    def _keep(self, i: int, value: str) -> None:
        slot = self._slots[i]
        # A tenant may have written this value, and what lies outside its namespace is not for it to shape.
        is_at_home = self._objects[self._position(slot)]["metadata"].get("namespace") == self._namespace
        is_alike = randomness.PEM.fullmatch(value) or (
            randomness.WORD.fullmatch(value) and len(value) == len(slot.fresh)
        )
        if is_at_home or is_alike:
            self._kept[i] = value

    def _spread(self) -> None:
        known = {self._slots[i].fresh: value for i, value in reversed(self._kept.items())}
        for i, slot in enumerate(self._slots):
            if i not in self._kept and slot.fresh in known:
                self._keep(i, known[slot.fresh])

    def _write(self) -> None:
        values = (self._kept.get(i, slot.fresh) for i, slot in enumerate(self._slots))
        for field in self._fields:
            holder: Any = self._objects[field.position]
            for key in field.path[:-1]:
                holder = holder[key]
            holder[field.path[-1]] = randomness.joined(field.parts, lambda _: next(values))

    def _in_secrets(self) -> list[int]:
        def is_in_secret(field: Field) -> bool:
            return self._objects[field.position]["kind"] == "Secret" and field.path[0] != "metadata"

        return [i for i, slot in enumerate(self._slots) if is_in_secret(self._fields[slot.field])]

    def _is_checksum(self, slot: Slot) -> bool:
        path = self._fields[slot.field].path
        return path[-4:-1] == ("template", "metadata", "annotations") and bool(_CHECKSUM.fullmatch(slot.fresh))

    def _position(self, slot: Slot) -> int:
        return self._fields[slot.field].position

    def _place(self, i: int) -> str:
        return self._fields[self._slots[i].field].place


def _is_config(obj: Object) -> bool:
    return obj["kind"] in ("ConfigMap", "Secret")


def _text_at(live: Any, rendered: Any, path: Sequence[str | int]) -> str:
    """What the live object has at that path of the rendered one."""
    with suppress(LookupError, TypeError, ValueError, StopIteration):
        if path[0] == "stringData":
            return base64.b64decode(live["data"][path[1]]).decode()
        for key in path:
            rendered = rendered[key]
            is_named = isinstance(key, int) and isinstance(rendered, Mapping) and "name" in rendered
            live = next(_named(live, rendered["name"])) if is_named else live[key]
        return live if isinstance(live, str) else ""
    return ""


def _named(items: Any, name: object) -> Iterator[Object]:
    return (each for each in items if isinstance(each, dict) and each.get("name") == name)
