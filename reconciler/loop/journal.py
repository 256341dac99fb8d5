"""The journal: who writes for an owner, where to look for its resources, and which creates are in flight.

It never says what exists. It is kept twice, because `kubectl replace` wipes annotations and a restore from backup drops
status. Readers take the union. Intents are in status alone, so that a copy of an owner never replays the original's.

What is *bound* to an owner gives it a resource that carries no mark, so the rules are stricter. Bound notes and intents
are in both copies, and count only under the name that they were written for. The annotation, which a tenant can edit,
supplies them only while status has no journal, as after a restore.
"""

import re
from collections.abc import Container, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Self

import msgspec

from reconciler.api.errors import TerminalError
from reconciler.api.plan import Intent
from reconciler.kube.kinds import Object
from reconciler.kube.patches import without_nulls
from reconciler.loop.intents import BINDING, BOUND_TO, binding, is_bound
from reconciler.loop.owner import JOURNAL, StoredOwner

ANNOTATION = JOURNAL
ANSWER = "reconciler.dev/answer-"
"""On someone else's kind, each of `Journal.answers` is an annotation whose name starts with this."""
VERSION = 2
"""That of a journal whose owner has sealed resources. Releases before 0.3.0 would prune those, and must stand aside."""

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
    seals: dict[str, list[str]] = {}
    answers: dict[str, str | int] = {}


@dataclass(slots=True)
class Record:
    """One adapter's part of a journal."""

    kinds: set[str] = field(default_factory=set)
    """Where to look."""
    notes: set[str] = field(default_factory=set)
    """What could not be observed again. A `Note` class reads those of its own form."""
    intents: list[Intent] = field(default_factory=list)
    seals: set[str] = field(default_factory=set)


@dataclass
class Journal:
    operator: str = ""
    """The name of the one operator that writes for this owner. The first release left it out."""
    shard: str = ""
    """The `--namespace` and `--selector` of its process, as `NAMESPACE;SELECTOR`, if it has either."""
    origin: str = ""
    """The owner's UID when the journal was begun."""
    depends_on: dict[str, list[str]] = field(default_factory=dict)
    """By component, so that pruning keeps its order when the code or the spec can no longer tell it."""
    applied: dict[str, set[str]] = field(default_factory=dict)
    """By component that has dependencies: the digests that it may restore without waiting for them."""
    records: dict[str, Record] = field(default_factory=dict)
    version: int = 1
    answers: dict[str, str] = field(default_factory=dict)
    """What a person has told the operator, by the name of the question. Only status has them."""

    def __getitem__(self, adapter: str) -> Record:
        return self.records.get(adapter) or self.records.setdefault(adapter, Record())

    @property
    def entries(self) -> list[tuple[str, str]]:
        """Each with the name of its adapter."""
        return [(adapter, entry) for adapter, record in self.records.items() for entry in record.kinds]

    @property
    def open_intents(self) -> int:
        return sum(len(record.intents) for record in self.records.values())

    def missing_among(self, adapters: Container[str]) -> list[str]:
        """The other adapters that may have resources. The engine's own tasks leave nothing to prune."""
        return sorted(
            name
            for name, record in self.records.items()
            if name not in adapters and (record.kinds or record.intents)
            if not (name == "tasks" and record.kinds == {"Task"} and record.notes)
        )

    @classmethod
    def of(cls, owner: StoredOwner, remembered: str | None = None) -> Self:
        """`remembered` stands in for an annotation that has been wiped."""
        annotation = owner.annotations.get(owner.serving.name(ANNOTATION), remembered)
        journal = cls.read(annotation, owner.status.get("journal"))
        # There the mirror is an annotation, which whoever may edit the owner can write.
        for record in journal.records.values() if owner.serving.existing else ():
            record.seals.clear()
        journal._keep_bound(owner, annotation or "")
        if journal == cls():
            journal.origin = owner.uid
        return journal

    @classmethod
    def read(cls, annotation: str | None, mirror: Any) -> Self:
        """Merge the two copies. A damaged annotation is made good from the mirror; nothing else is guessed at."""
        journal = cls()
        if mirror is not None:
            stored, intents = _load(msgspec.json.encode(mirror), "status.journal")
            journal.records = {adapter: Record(intents=each) for adapter, each in intents.items()}
            journal.applied = {component: set(digests) for component, digests in stored.applied.items()}
            for adapter, seals in stored.seals.items():
                journal[adapter].seals.update(seals)
            journal.answers = {question: str(answer) for question, answer in stored.answers.items()}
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
        bound = {name: [*map(_store, filter(is_bound, each.intents))] for name, each in self.records.items()}
        stored.intents = {name: each for name, each in bound.items() if each}
        worth_a_write = stored.kinds or stored.notes
        return msgspec.json.encode(stored, order="deterministic").decode() if worth_a_write else None

    def mirror(self) -> Object:
        stored = self._stored()
        stored.applied, stored.answers = _sorted(self.applied), dict(self.answers)
        stored.seals = _sorted({name: each.seals for name, each in self.records.items()})
        stored.intents = {name: list(map(_store, each.intents)) for name, each in self.records.items() if each.intents}
        return msgspec.json.decode(msgspec.json.encode(stored), type=Object)

    def _stored(self) -> _Stored:
        names = (self.operator, self.shard, self.origin)
        kinds = _sorted({name: each.kinds for name, each in self.records.items()})
        notes = _sorted({name: each.notes for name, each in self.records.items()})
        return _Stored(self.version, *names, kinds, self.depends_on, notes)

    def _keep_bound(self, owner: StoredOwner, annotation: str) -> None:
        """Take bound notes and intents from the one copy that counts."""
        mirror, own = owner.status.get("journal"), binding(owner.key)
        if owner.serving.existing:
            prefix, annotations = owner.serving.name(ANSWER), owner.annotations.items()
            self.answers = {name.removeprefix(prefix): each for name, each in annotations if name.startswith(prefix)}
        notes: dict[str, list[str]] = {}
        intents: dict[str, list[Intent]] = {}
        if mirror is not None and not owner.serving.existing:
            notes, intents = mirror.get("notes", {}), {name: each.intents for name, each in self.records.items()}
        # The admission policy sees only the text, so a binding that is spelled with escapes must not count.
        elif own in annotation:
            stored, intents = _load(annotation, f"annotation {ANNOTATION}")
            notes = stored.notes
        for name in {*self.records, *intents}:
            record = self[name]
            record.notes = {each for each in record.notes if not each.startswith(BINDING)}
            record.notes.update(each for each in notes.get(name, ()) if each.startswith(own))
            bound = [each for each in intents.get(name, ()) if each.parameters.get(BOUND_TO) == own]
            record.intents = [each for each in record.intents if not is_bound(each)] + bound

    def _merge(self, stored: _Stored) -> None:
        if stored.operator:
            self.operator, self.shard = stored.operator, stored.shard
        self.origin, self.version = stored.origin or self.origin, max(stored.version, self.version)
        for adapter, kinds in stored.kinds.items():
            self[adapter].kinds.update(kinds)
        for adapter, notes in stored.notes.items():
            self[adapter].notes.update(notes)
        self.depends_on |= stored.depends_on


def journal_of(owner: Object, adapter: str) -> Record:
    """Return the `kinds`, `notes` and `intents` in an owner's journal for the adapter with this name.

    This is for code that runs outside the owner's reconcile. Within one, use the `Scope`.
    """
    record = Record()
    for journal in readable_copies(owner):
        record.kinds |= journal[adapter].kinds
        record.notes |= journal[adapter].notes
        record.intents += journal[adapter].intents
    return record


def readable_copies(owner: Object) -> Iterator[Journal]:
    """One at a time, since a tenant can edit the annotation, and a copy that is damaged must not hide the other."""
    # On someone else's kind, the annotation's name starts with the operator's.
    annotations = (
        text for name, text in (owner["metadata"].get("annotations") or {}).items() if name.endswith(ANNOTATION)
    )
    for copies in (*((each, None) for each in annotations), (None, (owner.get("status") or {}).get("journal"))):
        with suppress(TerminalError):
            yield Journal.read(*copies)


class _Damaged(TerminalError):
    def __init__(self, where: str, fault: object) -> None:
        super().__init__(f"{where} is damaged ({fault}); fix it, or remove it to start a new journal")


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
