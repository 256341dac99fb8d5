"""What follows from the specs that an owner has had. A crash can merge two edits, so that one is never seen. Pure."""

import json
from collections.abc import Iterable
from contextlib import suppress

from reconciler.kube.kinds import Object
from reconciler.loop.journal import ANNOTATION
from reconciler.loop.owner import FINALIZER


def drop_past_sizes(obj: Object) -> None:
    """A NodePool notes its zones at each size that it has grown through."""
    with suppress(KeyError, TypeError, AttributeError):
        notes = obj["status"]["journal"]["notes"]
        notes["aws"] = [each for each in notes["aws"] if not each.startswith("at-size ")]


def with_finalizer_of(usual: Object, owner: Object, objects: Iterable[Object]) -> Object:
    """`owner`, with the engine's finalizer as `usual` has it, if their journals have other kinds.

    A kind stays in the journal for a settle window after its last object, and so does a finalizer that it calls for.
    An owner that has never had a child has no journal at all, which is right only if none of `objects` names it.
    """
    if "deletionTimestamp" in owner["metadata"] or _kinds(usual) in (None, _kinds(owner)):
        return owner
    mentions = (owner["metadata"]["uid"] in json.dumps(each["metadata"]) for each in objects if each is not owner)
    if not _kinds(owner) and any(mentions):
        return owner
    finalizers = [each for each in owner["metadata"].get("finalizers", ()) if not each.endswith(FINALIZER)]
    for place, each in enumerate(usual["metadata"].get("finalizers", ())):
        if each.endswith(FINALIZER):
            finalizers.insert(place, each)
    return owner | {"metadata": owner["metadata"] | {"finalizers": finalizers}}


def _kinds(owner: Object) -> list[object] | None:
    """Of each operator that serves it."""
    texts = (
        text for name, text in sorted(owner["metadata"].get("annotations", {}).items()) if name.endswith(ANNOTATION)
    )
    with suppress(ValueError, AttributeError):
        return [json.loads(each).get("kinds") for each in texts] or None
    return None
