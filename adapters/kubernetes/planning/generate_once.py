"""Keys of a Secret whose first value is the only one: a password that a database has been given. Pure.

The value is in the Secret alone. The journal notes only that there has been one, so that its loss is an error, and not
a reason to make another.
"""

from collections.abc import Collection, Iterable

from adapters.kubernetes.objects import marks
from adapters.kubernetes.objects.marks import Identity, Marks, digest
from adapters.kubernetes.objects.notes import Generated
from reconciler import Note, Object, ReconcileError, TerminalError

ANNOTATION = "reconciler.dev/generate-once"


def keys_of(obj: Object) -> list[str]:
    return marks.annotations(obj).get(ANNOTATION, "").replace(",", " ").split()


def keep_values(body: Object, live: Object | None, owner: Marks, notes: Collection[str]) -> list[Note]:
    """Put the live values in place of the rendered ones. Returns the notes that the journal must hold."""
    if not (keys := keys_of(body)):
        return []
    what, rendered = f"{body['kind']} {body['metadata']['name']}", body.get("data", {})
    if Identity.of(body).kind != "Secret" or not rendered.keys() >= set(keys):
        raise ReconcileError(f"{what}: {ANNOTATION} is for a Secret, and must name keys that it has")
    stored, kept = (live or {}).get("data") or {}, list[Note]()
    for key in keys:
        note = _note(body, key, owner)
        if stored.get(key):
            rendered[key] = stored[key]
            kept.append(note)
        elif str(note) in notes:
            raise TerminalError(
                f"{what}: its generated {key} is lost. Restore it or, to have a new one, "
                f"annotate the {owner.kind.kind} with {marks.REGENERATE} and a value that it has not had"
            )
    return kept


def still_noted(notes: Collection[str], given_up: Iterable[Object], owner: Marks) -> set[Generated]:
    """A value that nothing uses for now can be lost too. So a note goes only with a live value that is given up."""
    ended = {_note(obj, key, owner) for obj in given_up for key in keys_of(obj) if (obj.get("data") or {}).get(key)}
    return {*Generated.read(notes)} - ended


def _note(secret: Object, key: str, owner: Marks) -> Generated:
    # Any new value of the owner's annotation voids the earlier notes, and so forgives one loss.
    return Generated(digest((owner.identity, *Identity.of(secret), key, owner.regenerate))[:12])
