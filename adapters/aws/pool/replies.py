"""Errors from a cluster that a pool's kubeconfig leads to, in our own words.

A tenant chooses that server and reads the pool's status, so status must not carry what the server said.
"""

import re
from http import HTTPStatus

import structlog

from reconciler import ApiError, KubeError, ReconcileError

_PHRASES = {status.value: f" {status.phrase}" for status in HTTPStatus}
_BUDGET = re.compile(r"The disruption budget ([a-z0-9.-]{1,253}) ")

log = structlog.get_logger()


def log_in_full(error: Exception) -> None:
    """Only administrators read the log."""
    log.warning("error from another cluster", error=repr(error)[:500])


def in_own_words(error: Exception) -> str:
    if isinstance(error, ApiError):
        return (
            f"the server answered {error.code if error.code in _PHRASES else 'an error'}{_PHRASES.get(error.code, '')}"
        )
    if isinstance(error, ReconcileError):
        return str(error)
    if isinstance(error, KubeError) and "CERTIFICATE_VERIFY_FAILED" in str(error):
        return "the server's certificate does not match the kubeconfig"
    return "no answer came, or none that an API server would give"


def blocking_budget(error: ApiError) -> str:
    """The name of the disruption budget that refused an eviction, if one did."""
    messages = (str(each.get("message")) for each in error.causes if isinstance(each, dict))
    return next((found[1] for found in map(_BUDGET.match, messages) if found), "")
