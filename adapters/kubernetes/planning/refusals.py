"""What the server's refusal of an apply means, and how to say it."""

import re

from adapters.kubernetes.objects import marks
from adapters.kubernetes.objects.marks import RECREATE
from reconciler import ApiError, Object

# The server has no reason code for this, and each kind words it in its own way.
_IMMUTABLE = re.compile(
    r"immutable|may not change once set|cannot change roleRef|updates to \w+( \w+)? .*are forbidden"
    r"|pod updates may not change|may not be changed|can ?not be (changed|modified)"
)


def is_about_immutability(error: ApiError) -> bool:
    # The middle of a long message is the quoted value, or for a Pod a diff.
    messages = (cause.get("message", "") for cause in error.causes)
    return error.code == 422 and any(_IMMUTABLE.search(f"{each[:60]} {each[-400:]}") for each in messages)


def changed_nothing(error: ApiError) -> bool:
    # A manifest that does not fit the schema is answered with a 500, as is any write while its webhook is down.
    causes = ("failed to create typed patch object", "failed calling webhook")
    return error.refused or any(cause in error.message for cause in causes)


def stripped_labels(body: Object, stored: Object) -> str:
    """The fault, if admission has changed a label by which the object is found."""
    for name in (marks.OWNER_KIND, marks.OWNER, marks.COMPONENT, marks.SHARD):
        if marks.labels(stored).get(name) != marks.labels(body).get(name):
            return f"admission removes its label {name}, without which it could never be pruned; exempt that label"
    return ""


def describe(error: ApiError, action: str) -> str:
    if not is_about_immutability(error):
        return f"cannot {action}: {error.message}"
    # The server's own message repeats the whole value, which for a Job is its entire Pod template.
    fields = dict.fromkeys(
        each.get("field", "a field") for each in error.causes if _IMMUTABLE.search(each.get("message", ""))
    )
    return (
        f"cannot {action}: {', '.join(fields)} is immutable; undo the change, or annotate the manifest with "
        f'{RECREATE}: "true" to have the object deleted and created again (a kept object never is)'
    )
