"""Trying again at what must succeed before a controller, or one of its shards, can be served."""

import itertools
from collections.abc import Awaitable, Callable

import anyio
import structlog

from reconciler.api.errors import ReconcileError
from reconciler.kube.backoff import Backoff
from reconciler.kube.errors import ApiError, KubeError, Unreachable

START_BACKOFF = Backoff(first=0.2, longest=15.0)

log = structlog.get_logger()


async def failure_of(attempt: Callable[[], Awaitable[None]]) -> Exception | None:
    try:
        await attempt()
    except (KubeError, ReconcileError) as error:
        return error
    return None


async def until_done(attempt: Callable[[], Awaitable[None]], warning: str) -> None:
    for failures in itertools.count(1):
        if not (error := await failure_of(attempt)):
            return
        log.warning(warning, error=str(error))
        await anyio.sleep(START_BACKOFF.delay(failures))


def is_busy(error: Exception) -> bool:
    return isinstance(error, ApiError) and error.busy


def may_pass(error: Exception) -> bool:
    return is_busy(error) or isinstance(error, Unreachable)
