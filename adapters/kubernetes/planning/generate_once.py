"""Keys of a Secret whose first value is the only one: a password that a database has been given. Pure.

The value is in the Secret alone. The journal notes only that there has been one, so that its loss is an error, and not
a reason to make another. The note is a stored format.
"""

from collections.abc import Collection, Iterable

from adapters.kubernetes.objects import marks
from adapters.kubernetes.objects.marks import Identity, Marks, digest
from reconciler import Object, ReconcileError, TerminalError

ANNOTATION = "reconciler.dev/generate-once"

_NOTE = "generated:"


def keys_of(obj: Object) -> list[str]:
    return marks.annotations(obj).get(ANNOTATION, "").replace(",", " ").split()


def keep_values(body: Object, live: Object | None, owner: Marks, notes: Collection[str]) -> list[str]:
    """Put the live values in place of the rendered ones. Returns the notes that the journal must hold."""
    if not (keys := keys_of(body)):
        return []
    what, rendered = f"{body['kind']} {body['metadata']['name']}", body.get("data", {})
    if Identity.of(body).kind != "Secret" or not rendered.keys() >= set(keys):
        raise ReconcileError(f"{what}: {ANNOTATION} is for a Secret, and must name keys that it has")
    stored, kept = (live or {}).get("data") or {}, []
    for key in keys:
        note = _note(body, key, owner)
        if stored.get(key):
            rendered[key] = stored[key]
            kept.append(note)
        elif note in notes:
            raise TerminalError(
                f"{what}: its generated {key} is lost. Restore it or, to have a new one, "
                f"annotate the {owner.kind.kind} with {marks.REGENERATE} and a value that it has not had"
            )
    return kept


def still_noted(notes: Collection[str], given_up: Iterable[Object], owner: Marks) -> set[str]:
    """A value that nothing uses for now can be lost too. So a note goes only with a live value that is given up."""
    ended = {_note(obj, key, owner) for obj in given_up for key in keys_of(obj) if (obj.get("data") or {}).get(key)}
    return {note for note in notes if note.startswith(_NOTE)} - ended


def _note(secret: Object, key: str, owner: Marks) -> str:
    # Any new value of the owner's annotation voids the earlier notes, and so forgives one loss.
    return _NOTE + digest((owner.identity, *Identity.of(secret), key, owner.regenerate))[:12]
