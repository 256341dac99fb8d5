"""What one controller serves, and the context that its `validate` and `mutate` functions get."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Generic

from typing_extensions import TypeVar

from reconciler.api.cel import VALIDATIONS
from reconciler.api.conversion import Version
from reconciler.api.resource import OwnerModel
from reconciler.kube.client import Client
from reconciler.kube.errors import KindNotServed
from reconciler.kube.kinds import Kind, Object

_OwnerT = TypeVar("_OwnerT", bound=OwnerModel, default=Any)
# Inside `AdmissionContext`, Python 3.14 takes `list` in an annotation for the method.
_Objects = list[Object]
_Texts = list[str]


@dataclass
class Hooks:
    model: type[OwnerModel]
    selector: str = ""
    validators: list[Callable[..., Any]] = field(default_factory=list)
    mutators: list[Callable[..., Any]] = field(default_factory=list)
    versions: list[Version] = field(default_factory=list)

    def __bool__(self) -> bool:
        return bool(self.validators or self.mutators or self.versions)

    @property
    def kind(self) -> Kind:
        return self.model.definition.kind

    @property
    def resource(self) -> str:
        """As a CRD is named."""
        return f"{self.kind.plural}.{self.kind.name.group}".removesuffix(".")

    @property
    def validates(self) -> bool:
        """With versions too: the server checks only the version that was sent, and not what it converts to."""
        return bool(self.validators or self.versions)

    @cached_property
    def needs_dry_runs(self) -> bool:
        """Whether the model has CEL rules, which a write in another version would get past."""
        return bool(self.versions) and VALIDATIONS in str(self.model.model_json_schema())


@dataclass(repr=False)
class AdmissionContext(Generic[_OwnerT]):
    """The context of a `validate` or `mutate` function. It describes one request to create or change an owner."""

    old: _OwnerT | None
    """The owner before the change, or None for a create. Fields that do not validate have their stored values."""
    user: str
    """The name of the user who made the request."""
    groups: Sequence[str]
    """That user's groups."""
    _client: Client
    _namespace: str
    _warnings: _Texts

    def warn(self, text: str) -> None:
        """Send a warning, which kubectl prints whether or not the request is refused."""
        self._warnings.append(text)

    async def get(self, kind: str, name: str, namespace: str | None = None) -> Object | None:
        """Read one object, as `Context.get` does, but from the API server each time."""
        try:
            obj = await self._client.get(kind, name, self._namespace if namespace is None else namespace)
        except KindNotServed:
            return None
        return obj

    async def list(self, kind: str, namespace: str | None = None, selector: str = "") -> _Objects:
        """List objects, as `Context.list` does, but from the API server each time."""
        namespace = self._namespace if namespace is None else namespace
        try:
            objects = await self._client.list(kind, "" if namespace == "*" else namespace, selector=selector)
        except KindNotServed:
            return []
        return objects
