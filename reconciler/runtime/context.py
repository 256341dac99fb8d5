"""What a user's function is handed besides its owner."""

from reconciler.api.errors import ReconcileError
from reconciler.kube.client import Client
from reconciler.kube.kinds import KindName, Object
from reconciler.runtime.passes import Pass


class ReadContext:
    def __init__(self, current: Pass) -> None:
        self._pass = current

    async def get(self, kind: str, name: str, namespace: str | None = None) -> Object | None:
        """Read any object, as in `await context.get("v1/Secret", "login")`. A later change to it starts a new pass.

        The namespace defaults to the owner's. None means that the object, or its whole kind, does not exist.
        """
        wanted = KindName.parse(kind)
        served = await self._pass.reader.kind(wanted)
        if served is None:
            if other := await self._pass.reader.kind(wanted._replace(version="")):
                raise ReconcileError(f"this cluster does not serve {kind}; read it as {other.name}")
            return None
        key = served.key(self._pass.owner.key.namespace if namespace is None else namespace, name)
        if obj := await self._pass.reader.get(served, key):
            self._pass.redactor.notice(obj)
        return obj


class ReconcileContext(ReadContext):
    """For `reconcile` and `finalize` functions, which may write."""

    @property
    def client(self) -> Client:
        return self._pass.runtime.client

    async def event(self, reason: str, message: str, *, warning: bool = False) -> None:
        """Record a Kubernetes Event on the owner."""
        await self._pass.owner.event(reason, self._pass.redactor.mask(message), "Warning" if warning else "Normal")
