"""Which failures are the user's to fix, and so end in one line."""

from reconciler.api.errors import ReconcileError
from reconciler.kube.errors import KubeError
from reconciler.kube.files import FileError

FIXABLE = (KubeError, FileError, ReconcileError)


def first_of(error: BaseException) -> BaseException:
    """The failure itself, out of the groups that tasks have wrapped it in."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error
