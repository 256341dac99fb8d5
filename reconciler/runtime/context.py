"""What a user's function is handed besides its owner."""

import threading
from functools import cached_property
from typing import TYPE_CHECKING

from reconciler.api.errors import ReconcileError
from reconciler.kube.client import Client
from reconciler.kube.kinds import Kind, KindName, Object, check_namespace
from reconciler.kube.selectors import Selector
from reconciler.runtime.passes import Pass

if TYPE_CHECKING:
    from kubernetes_asyncio.client import ApiClient

_Objects = list[Object]


class ReadContext:
    def __init__(self, current: Pass) -> None:
        self._pass, self._has_read = current, False

    @property
    def preview(self) -> bool:
        """Whether this is for a command that only looks, such as `plan`, and not for the operator."""
        return self._pass.runtime.preview

    def conceal(self, value: str) -> None:
        """Keep a secret that is made from another out of status, Events, logs and plans. Secrets' own values are."""
        self._pass.redactor.conceal(value)

    async def get(self, kind: str, name: str, namespace: str | None = None, *, status: bool = True) -> Object | None:
        """Read any object, as in `await context.get("v1/Secret", "login")`. A later change to it starts a new pass.

        The namespace defaults to the owner's. None means that the object, or its whole kind, does not exist. With
        `status=False` its status is left out, and a change to that alone starts no pass.
        """
        if not (served := await self._served(kind)):
            return None
        key = served.key(self._pass.owner.key.namespace if namespace is None else namespace, name)
        if obj := await self._pass.reader.get(served, key, status=status):
            self._pass.redactor.notice(obj)
            if not status:
                obj.pop("status", None)
        return obj

    async def list(self, kind: str, namespace: str | None = None, selector: str = "") -> _Objects:
        """The objects whose labels match, sorted by namespace and name. A later change to them starts a new pass.

        The namespace defaults to the owner's, and `"*"` is all. A kind that is not served has none.
        """
        namespace = self._pass.owner.key.namespace if namespace is None else namespace
        try:
            Selector.parse(selector)
            check_namespace("default" if namespace in ("", "*") else namespace)
        except ValueError as error:
            raise ReconcileError(f"cannot list {kind}: {error}") from None
        if not (served := await self._served(kind)):
            return []
        within = namespace if served.namespaced and namespace != "*" else ""
        objects = [*await self._pass.reader.matching(served, within, selector)]
        for obj in objects:
            self._pass.redactor.notice(obj)
        return objects

    async def _served(self, kind: str) -> Kind | None:
        self._has_read, wanted = True, KindName.parse(kind)
        served = await self._pass.reader.kind(wanted)
        if served is None and (other := await self._pass.reader.kind(wanted._replace(version=""))):
            raise ReconcileError(f"this cluster does not serve {kind}; read it as {other.name}")
        return served


class ReconcileContext(ReadContext):
    """For functions that may write: `reconcile`, `finalize`, timers and daemons."""

    @property
    def client(self) -> Client:
        return self._pass.runtime.client

    @cached_property
    def api(self) -> "ApiClient":
        """kubernetes-asyncio's client, as in `CoreV1Api(context.api)`. Exec works too. It needs no closing."""
        return self.client.connection.api_client(self._pass.runtime.check_leadership)

    @cached_property
    def cancelled(self) -> threading.Event:
        """Set when a task, timer or daemon is to end. A plain function runs in a thread, and must look for itself."""
        return threading.Event()

    async def event(self, reason: str, message: str, *, warning: bool = False) -> None:
        """Record a Kubernetes Event on the owner."""
        await self._pass.owner.event(reason, self._pass.redactor.mask(message), "Warning" if warning else "Normal")
