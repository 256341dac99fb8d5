"""Keys of a Secret whose first value is the only one: a password that a database has been given. Pure.

The value is in the Secret alone. The journal notes only that there has been one, so that its loss is an error, and not
a reason to make another. The note is a stored format.
"""

from collections.abc import Collection, Mapping

from adapters.kubernetes.objects import marks
from adapters.kubernetes.objects.marks import Identity, Marks, digest
from reconciler import Object, ReconcileError, TerminalError

ANNOTATION = "reconciler.dev/generate-once"
REGENERATE = "reconciler.dev/regenerate"


def keep_values(
    body: Object, live: Object | None, owner: Marks, owner_annotations: Mapping[str, str], notes: Collection[str]
) -> list[str]:
    """Put the live values in place of the rendered ones. Returns the notes that the journal must hold."""
    if not (keys := marks.annotations(body).get(ANNOTATION, "").replace(",", " ").split()):
        return []
    what, rendered = f"{body['kind']} {body['metadata']['name']}", body.get("data", {})
    if Identity.of(body).kind != "Secret" or not rendered.keys() >= set(keys):
        raise ReconcileError(f"{what}: {ANNOTATION} is for a Secret, and must name keys that it has")
    stored, kept = (live or {}).get("data") or {}, []
    for key in keys:
        # Any new value of the owner's annotation voids the earlier notes, and so forgives one loss.
        note = f"generated:{digest((owner.identity, *Identity.of(body), key, owner_annotations.get(REGENERATE)))[:12]}"
        if stored.get(key):
            rendered[key] = stored[key]
            kept.append(note)
        elif note in notes:
            raise TerminalError(
                f"{what}: its generated {key} is lost. Restore it or, to have a new one, "
                f"annotate the {owner.kind.kind} with {REGENERATE} and a value that it has not had"
            )
    return kept
