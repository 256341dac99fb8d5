"""The calls of an author's methods, and what their failures say about a create."""

import socket
import ssl
from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel

from reconciler.api.errors import NotCreated, ReconcileError
from reconciler.api.resource import leniently
from reconciler.loop.context import Context, OwnerT, View
from reconciler.loop.external.state import Terms
from reconciler.runtime.boundary import Boundary, Function

if TYPE_CHECKING:
    from reconciler.loop.reconcile import Reconcile


class ExternalContext(Context[OwnerT]):
    """The context that the methods of an `External` get. `get` and `list` read as they do in a render."""

    owner: OwnerT
    """The owner. While it is being deleted, fields that do not validate have their raw, stored values."""
    key: str
    """The key under which the render returned this spec. It is empty if the render returned a single spec."""
    token: str
    """In `create`, an idempotency token of 32 hex digits, the same for each repeat of this create. Otherwise empty."""


class Calls:
    """For one reconcile."""

    def __init__(self, reconcile: "Reconcile", methods: Any, terms: Terms) -> None:
        self._reconcile, self._methods, self._terms = reconcile, methods, terms
        self._writes = f"writes of {terms.name}"

    async def read(self, id: str, key: str) -> BaseModel | None:
        value = await self._call(self._methods.read, (id,), key, f"read of {self._terms.name} {id}")
        if not isinstance(value, self._terms.schema.model | None):
            expected = self._terms.schema.model.__name__
            raise ReconcileError(f"read returned {type(value).__name__}; return a {expected}, or None if it is gone")
        self._reconcile.redactor.notice_fields(value)
        return value

    async def search(self, method: str, spec: BaseModel, key: str) -> str:
        """By `find` or `existing_id`. Empty if there is none."""
        found = await self._call(getattr(self._methods, method), (spec,), key, f"search of {self._terms.name}")
        if found is not None and not as_id(found):
            raise ReconcileError(f"{method} returned {type(found).__name__}; return an id, or None if there is none")
        return as_id(found)

    async def write(self, method: str, *arguments: object, key: str, token: str = "", late: Any = None) -> Any:
        await self.idle()
        # That wait, or the write of the journal before it, may have outlasted the Lease.
        self._reconcile.loop.runtime.check_leadership()
        return await self._call(getattr(self._methods, method), arguments, key, self._writes, token, late)

    async def idle(self) -> None:
        """A plain method goes on in its thread when a reconcile runs out of time, and no lookup may overtake it."""
        await Function(lambda _: None, self._writes).idle(self._reconcile.owner.uid)

    async def _call(
        self, method: Callable[..., Any], arguments: Any, key: str, group: str, token: str = "", late: Any = None
    ) -> Any:
        reconcile = self._reconcile
        context = ExternalContext[Any](reconcile, View(paused=reconcile.paused))
        with Boundary(reconcile.redactor):
            context.owner = reconcile.model or leniently(reconcile.loop.program.model, reconcile.owner.object)
        context.key, context.token = key, token
        reconcile.redactor.notice_fields([context.owner, *arguments])
        function = Function(partial(method, *arguments), group)
        return await function(context, None, reconcile.redactor, reconcile.owner.uid, late)


def as_id(returned: object) -> str:
    """Empty if it is none. Many services number their resources, and an id that has been made must not be lost."""
    return str(returned) if isinstance(returned, str | int) and not isinstance(returned, bool) else ""


def made_nothing(error: Exception) -> bool:
    """A client that retries may fail to connect after a first try has got through, so any sign of that counts."""
    # Commands such as `--help` do without it.
    import aiohttp

    no_connection = (ConnectionRefusedError, socket.gaierror, ssl.SSLCertVerificationError)
    unsent = (*no_connection, aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError)
    sent = (ConnectionResetError, BrokenPipeError, aiohttp.ServerDisconnectedError, aiohttp.ClientResponseError)
    chain = [*_causes(error)]
    has_failed_to_connect = any(isinstance(each, unsent) for each in chain)
    return isinstance(error, NotCreated) or (
        has_failed_to_connect and not any(isinstance(each, sent) for each in chain)
    )


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error and id(error) not in seen:
        seen.add(id(error))
        yield error
        # Some clients try each address of a name, and group the failures.
        inner = error.exceptions[0] if isinstance(error, BaseExceptionGroup) else None
        error = inner or error.__cause__ or error.__context__
