"""Typed state in the journal: facts that could not be observed again."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from functools import cache
from string import Formatter
from typing import Any, ClassVar, Self, get_origin

import msgspec


class Note(msgspec.Struct, frozen=True, order=True):
    """A small fact that an adapter stores in the owner's journal, because it could not be observed again.

    Subclass this with typed fields, and put instances in `Plan.notes`. A field is text with no space in it, a number, a
    bool or a datetime. The last field may also be a tuple of such texts.
    """

    formats: ClassVar[tuple[str, ...]]
    """The stored forms, such as `"retiring {host} {time}"`. The first is written, and all are read.

    To change a note, put a new form first and give the new fields defaults. A bool is written as `{name:no|yes}`.
    Text that may hold spaces comes last, as `{name:...}`.
    """
    identified_by: ClassVar[tuple[str, ...] | None] = None
    """The two copies of a journal may differ. Of the notes that agree in these fields, the greatest counts."""

    @classmethod
    def read(cls, notes: Iterable[str]) -> list[Self]:
        """Return the notes of this class among `scope.notes`, sorted.

        A tenant can edit the journal, so a note that does not fit the fields' types is skipped.
        """
        found = sorted({note for text in notes for note in cls._parse(text)})
        if cls.identified_by is None:
            return found
        return [*{tuple(getattr(each, name) for name in cls.identified_by): each for each in found}.values()]

    @classmethod
    def _parse(cls, text: str) -> Iterator[Self]:
        for pattern, words in _readers(cls):
            if match := pattern.fullmatch(text):
                fields = {name: words[name](value) for name, value in match.groupdict().items()}
                with suppress(msgspec.ValidationError):
                    yield msgspec.convert(fields, cls, strict=False)
                    return

    def __str__(self) -> str:
        parts = Formatter().parse(self.formats[0])
        return "".join(text + (_word(getattr(self, name), spec or "") if name else "") for text, name, spec, _ in parts)


def _word(value: object, spec: str) -> str:
    if isinstance(value, bool):
        return spec.split("|")[value]
    if isinstance(value, tuple):
        return " ".join(value)
    return value.isoformat() if isinstance(value, datetime) else str(value)


@cache
def _readers(note: type[Note]) -> list[tuple[re.Pattern[str], dict[str, Any]]]:
    lists = {each.name for each in msgspec.structs.fields(note) if get_origin(each.type) is tuple}
    readers = []
    for form in note.formats:
        pattern, words = "", dict[str, Any]()
        for text, name, spec, _ in Formatter().parse(form):
            pattern += re.escape(text)
            if name and spec == "...":
                pattern, words[name] = pattern + f"(?P<{name}>(?s:.+))", str
            elif name:
                pattern += f"(?P<{name}>{spec or ('.*' if name in lists else '[^ ]+')})"
                words[name] = spec.split("|")[1].__eq__ if spec else str.split if name in lists else str
        readers.append((re.compile(pattern), words))
    return readers
