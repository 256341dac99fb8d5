"""What all the reconciles of one controller share, and the access to one owner that its functions' contexts rest on."""

import hashlib
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from anyio.abc import TaskGroup

from reconciler.kube.cache.reader import Reader
from reconciler.kube.errors import ConfigurationError, KubeError
from reconciler.kube.kinds import Kind, Object
from reconciler.kube.redaction import Redactor
from reconciler.kube.selectors import Selector
from reconciler.loop.owner import Serving, StoredOwner
from reconciler.runtime import boundary
from reconciler.runtime.boundary import Function
from reconciler.runtime.runtime import Runtime
from reconciler.runtime.store import Store

if TYPE_CHECKING:
    from reconciler.loop.program import Program


@dataclass
class Loop:
    """It does no I/O but through its store, its adapters and the author's functions. Its clock is the runtime's."""

    program: "Program"
    operator: str
    kind: Kind
    runtime: Runtime
    store: Store
    tasks: TaskGroup | None = None
    """Where jobs run. It ends with the term, so they run only in the leader. A preview has none."""

    @cached_property
    def serving(self) -> Serving:
        return self.program.serving(self.operator)

    @cached_property
    def shard(self) -> str:
        """A digest of the kind and the process's `--selector`, or empty if it has none. This is a stored format."""
        selector = Selector.parse(self.runtime.settings.selector).canonical
        return selector and hashlib.sha256(f"{self.kind.name.unversioned} {selector}".encode()).hexdigest()[:12]

    @asynccontextmanager
    async def connected(self) -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            for name, adapter in self.program.adapters.items():
                try:
                    with boundary.Boundary(redactor := Redactor(bounded=True)):
                        await stack.enter_async_context(adapter.connect(self.runtime))
                except KubeError:
                    raise
                except Exception as error:
                    cause = boundary.describe(error, redactor)
                    raise ConfigurationError(f"adapter {name} cannot connect: {cause}") from None
            yield

    def owner(self, obj: Object) -> StoredOwner:
        return StoredOwner(self.store, self.kind, obj, self.serving, self.shard)


@dataclass
class Access:
    """One reconcile's, or that of one call of a job."""

    loop: Loop
    owner: StoredOwner
    reader: Reader
    redactor: Redactor
    _logged: set[str] = field(default_factory=set, init=False)
    _noticed: object = field(default=None, init=False)

    def __post_init__(self) -> None:
        self.redactor.notice(self.owner.object)

    async def call(self, function: Function, owner: object, context: object, late: list[Any] | None = None) -> Any:
        if owner is not self._noticed:
            self._noticed = owner
            self.redactor.notice_fields(owner)
        return await function(owner, context, self.redactor, self.owner.uid, late)

    def explain(self, error: Exception, *, quietly: bool = False) -> str:
        """One line for status. An unexpected error also has its traceback logged, once."""
        message = boundary.describe(error, self.redactor)
        if not (quietly or boundary.is_expected(error) or message in self._logged):
            self._logged.add(message)
            boundary.log_traceback(error, self.redactor)
        return message

    async def event(self, reason: str, message: str, *, warning: bool = False) -> None:
        owner, kind = self.owner, self.owner.kind.name
        subject = {"apiVersion": kind.api_version, "kind": kind.kind, **owner.key._asdict(), "uid": owner.uid}
        await self.loop.store.record(subject, reason, self.redactor.mask(message), "Warning" if warning else "Normal")
