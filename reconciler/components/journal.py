"""The journal: who writes for an owner, where to look for its resources, and which creates are in flight.

It never says what exists. It is kept twice, because `kubectl replace` wipes annotations and a restore from backup drops
status. Readers take the union. Intents are in status alone, so that a copy of an owner never replays the original's.
"""

import re
from dataclasses import dataclass, field
from typing import Any, Self

import msgspec

from reconciler.api.errors import TerminalError
from reconciler.api.plan import Intent
from reconciler.kube.kinds import Object
from reconciler.kube.patches import without_nulls
from reconciler.runtime.owner import JOURNAL, Owner

ANNOTATION = JOURNAL
VERSION = 1

# A merge patch drops nulls, and the server rounds long numbers.
_LOSSY = re.compile(rb"null|\d{16}")


class _Versioned(msgspec.Struct):
    version: int


class _Stored(_Versioned, rename="camel", omit_defaults=True):
    operator: str = ""
    shard: str = ""
    origin: str = ""
    kinds: dict[str, list[str]] = {}
    depends_on: dict[str, list[str]] = {}
    notes: dict[str, list[str]] = {}
    applied: dict[str, list[str]] = {}
    intents: dict[str, list[Object]] = {}


@dataclass
class Journal:
    operator: str = ""
    """The name of the one operator that writes for this owner. The first release left it out."""
    shard: str = ""
    """The `--namespace` and `--selector` of its process, as `NAMESPACE;SELECTOR`, if it has either."""
    origin: str = ""
    """The owner's UID when the journal was begun."""
    kinds: dict[str, set[str]] = field(default_factory=dict)
    """By adapter."""
    depends_on: dict[str, list[str]] = field(default_factory=dict)
    """By component, so that pruning keeps its order when the code or the spec can no longer tell it."""
    notes: dict[str, set[str]] = field(default_factory=dict)
    """By adapter: facts that could not be observed again."""
    applied: dict[str, set[str]] = field(default_factory=dict)
    """By component that has dependencies: the digests that it may restore without waiting for them."""
    intents: dict[str, list[Intent]] = field(default_factory=dict)
    """By adapter."""

    @classmethod
    def of(cls, owner: Owner) -> Self:
        journal = cls.read(owner.annotations.get(owner.serving.name(ANNOTATION)), owner.status.get("journal"))
        if journal == cls():
            journal.origin = owner.uid
        return journal

    @classmethod
    def read(cls, annotation: str | None, mirror: Any) -> Self:
        """Merge the two copies. A damaged annotation is made good from the mirror; nothing else is guessed at."""
        journal = cls()
        if mirror is not None:
            stored, journal.intents = _load(msgspec.json.encode(mirror), "status.journal")
            journal.applied = {component: set(digests) for component, digests in stored.applied.items()}
            journal._merge(stored)
        if annotation is not None:
            try:
                journal._merge(_load(annotation, f"annotation {ANNOTATION}")[0])
            except _Damaged:
                if mirror is None:
                    raise
        return journal

    def annotation(self) -> str | None:
        stored = self._stored()
        worth_a_write = stored.kinds or stored.notes
        return msgspec.json.encode(stored, order="deterministic").decode() if worth_a_write else None

    def mirror(self) -> Object:
        stored = self._stored()
        stored.applied = _sorted(self.applied)
        stored.intents = {adapter: list(map(_store, intents)) for adapter, intents in self.intents.items() if intents}
        return msgspec.json.decode(msgspec.json.encode(stored), type=Object)

    def _stored(self) -> _Stored:
        names = (self.operator, self.shard, self.origin)
        return _Stored(VERSION, *names, _sorted(self.kinds), self.depends_on, _sorted(self.notes))

    def _merge(self, stored: _Stored) -> None:
        if stored.operator:
            self.operator, self.shard = stored.operator, stored.shard
        self.origin = stored.origin or self.origin
        for mine, theirs in ((self.kinds, stored.kinds), (self.notes, stored.notes)):
            for adapter, entries in theirs.items():
                mine.setdefault(adapter, set()).update(entries)
        self.depends_on |= stored.depends_on


class _Damaged(TerminalError):
    def __init__(self, where: str, fault: object) -> None:
        super().__init__(f"{where} is damaged ({fault}); mend it, or remove it to start a new journal")


def _sorted(sets: dict[str, set[str]]) -> dict[str, list[str]]:
    return {name: sorted(entries) for name, entries in sets.items() if entries}


def _store(intent: Intent) -> Object:
    """An intent that status would not give back as it is also gets a copy as text."""
    content = msgspec.json.encode({"parameters": intent.parameters, "result": intent.result or {}})
    verbatim = {"verbatim": msgspec.json.encode(intent).decode()} if _LOSSY.search(content) else {}
    return {**without_nulls(msgspec.to_builtins(intent)), **verbatim}


def _restore(stored: Object) -> Intent:
    return msgspec.json.decode(str(stored.get("verbatim", "")) or msgspec.json.encode(stored), type=Intent)


def _load(text: str | bytes, where: str) -> tuple[_Stored, dict[str, list[Intent]]]:
    try:
        version = msgspec.json.decode(text, type=_Versioned).version
        if version > VERSION:
            raise TerminalError(f"{where} has version {version}, from a newer operator; this one reads up to {VERSION}")
        stored = msgspec.json.decode(text, type=_Stored)
        intents = {adapter: list(map(_restore, each)) for adapter, each in stored.intents.items()}
    except msgspec.DecodeError as error:
        raise _Damaged(where, error) from None
    except RecursionError:
        raise _Damaged(where, "it is nested too deeply") from None
    if any(intent.sent.tzinfo is None for each in intents.values() for intent in each):
        raise _Damaged(where, "a time has no zone")
    return stored, intents
