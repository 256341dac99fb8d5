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


def why_not_evicted(error: ApiError) -> str:
    """What disruption budgets have against an eviction, if it is they that refused it."""
    if "more than one PodDisruptionBudget" in str(error):
        return "several disruption budgets select it, and Kubernetes evicts no such Pod"
    messages = (str(each.get("message")) for each in error.causes if isinstance(each, dict))
    budget = next((found[1] for found in map(_BUDGET.match, messages) if found), "")
    return budget and f"the disruption budget {budget} does not allow it"
