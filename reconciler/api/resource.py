"""The types that users declare their custom resources with."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from types import UnionType
from typing import Annotated, Any, ClassVar, Literal, TypeVar, Union, get_args, get_origin

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError, field_validator, model_validator
from pydantic.alias_generators import to_camel

from reconciler.api.kubernetes_types import allow_as_fields
from reconciler.kube.kinds import Kind, KindName, guess_plural

_ModelT = TypeVar("_ModelT", bound=BaseModel)
_CLUSTER_SCOPED = {
    *("Namespace", "Node", "PersistentVolume", "StorageClass.storage.k8s.io", "IngressClass.networking.k8s.io"),
    *(f"{kind}.rbac.authorization.k8s.io" for kind in ("ClusterRole", "ClusterRoleBinding")),
}


class Model(BaseModel):
    """A pydantic model whose fields are camelCase in Kubernetes and documented by their docstrings.

    A field may have one of kubernetes-asyncio's types, such as `V1PodTemplateSpec`.
    """

    # A model that is only ever part of another needs no validator of its own.
    model_config = ConfigDict(
        alias_generator=to_camel, validate_by_name=True, serialize_by_alias=True, defer_build=True
    )

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        allow_as_fields()


class ObjectMeta(Model):
    """The parts of an owner's `metadata` that your functions can read."""

    name: str
    """The object's name."""
    namespace: str = ""
    """The object's namespace. It is empty for a cluster-scoped kind."""
    uid: str = ""
    """The id that the API server gave the object. A restore from a backup may change it."""
    generation: int = 0
    """A number that the API server raises at each change of the spec."""
    labels: dict[str, str] = Field(default_factory=dict)
    """The object's labels."""
    annotations: dict[str, str] = Field(default_factory=dict)
    """The object's annotations."""
    creation_timestamp: datetime | None = None
    """When the object was created."""


class Condition(Model):
    """One aspect of the current state."""

    type: str
    """What the condition is about, such as Ready."""
    status: Literal["True", "False", "Unknown"]
    """Whether the condition is true."""
    reason: str
    """The reason for the status, as one CamelCase word for programs."""
    message: str = ""
    """The reason for the status, as a sentence for people."""
    observed_generation: int | None = None
    """The generation of the spec that this was judged against."""
    last_transition_time: datetime | None = None
    """When the status last changed."""


Conditions = Annotated[
    list[Condition],
    Field(json_schema_extra={"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["type"]}),
]


class ResourceReference(Model):
    """A live resource."""

    api_version: str | None = None
    """The API version, for a Kubernetes object."""
    kind: str
    """The kind of resource."""
    name: str
    """The resource's name or id."""
    namespace: str | None = None
    """The resource's namespace, if it has one."""


class ComponentStatus(Model):
    """The state of one component."""

    name: str
    """The component's name."""
    conditions: Conditions = Field(default_factory=list)
    """Available and RolloutComplete."""
    resources: list[ResourceReference] = Field(default_factory=list)
    """What exists for this component now."""
    omitted_resources: int | None = None
    """How many more resources exist than are listed."""


class Status(Model):
    """What the operator last saw."""

    observed_generation: int | None = None
    """The generation of the spec that this status describes."""
    conditions: Conditions = Field(default_factory=list)
    """Ready, and any others that the controller reports."""
    components: list[ComponentStatus] = Field(default_factory=list)
    """The enabled components, and those still being pruned."""
    journal: dict[str, Any] | None = None
    """Where the operator looks for its resources, and its creates in flight. Do not edit."""


@dataclass(frozen=True)
class Column:
    """A column of `kubectl get`, for the `columns` of a `CustomResource`."""

    name: str
    """The column's heading."""
    json_path: str
    """The field to show, such as `.status.replicas`."""
    type: Literal["string", "integer", "number", "boolean", "date"] = "string"
    """The field's type. A `date` is shown as an age."""
    wide: bool = False
    """Show the column only with `-o wide`."""


@dataclass(frozen=True)
class Definition:
    """What a CRD needs beyond the schema."""

    kind: Kind
    short_names: Sequence[str] = ()
    columns: Sequence[Column] = ()
    scale: bool = False
    existing: bool = False
    """Someone else defines the kind, and owns its status."""
    user_roles: bool = False
    singular: str = ""
    categories: Sequence[str] = ()


class OwnerModel(Model):
    definition: ClassVar[Definition]
    """What the class keywords have declared. `definition.kind` is the model's `Kind`."""

    metadata: ObjectMeta
    """The object's name, namespace, labels and other metadata."""


class ExistingResource(OwnerModel):
    """The base class for a kind that someone else defines. Declare only the fields that you read.

    No CRD is installed. The status is never written, so results go to Events. The class keywords are:

    - `api_version`, which is required, such as `"apps/v1"`.
    - `kind` and `plural`. By default they come from the class's name.
    - `namespaced=False`, for a cluster-scoped custom kind.
    """

    def __init_subclass__(
        cls, *, api_version: str = "", kind: str = "", plural: str = "", namespaced: bool = True, **kwargs: Any
    ) -> None:
        super().__init_subclass__(**kwargs)
        if not api_version:
            raise TypeError(f'{cls.__name__} needs the API version of its kind, such as api_version="apps/v1"')
        name = KindName.parse(f"{api_version}/{kind or cls.__name__}")
        namespaced = namespaced and name.unversioned not in _CLUSTER_SCOPED
        cls.definition = Definition(Kind(name, plural or guess_plural(name.kind), namespaced), existing=True)


class CustomResource(OwnerModel):
    """The base class for a kind of your own. Give your subclass a `spec` field.

    For status fields of your own, subclass `Status` and declare that as `status`. The class keywords are:

    - `group` and `version`, which are required, such as `"example.com"` and `"v1"`.
    - `kind`, `plural` and `singular`. By default they come from the class's name.
    - `namespaced=False`, for a cluster-scoped kind.
    - `short_names`, `categories` and `columns`, for `kubectl get`.
    - `scale=True` lets `kubectl scale` set `spec.replicas`. An autoscaler also needs `status.selector`.
    - `user_roles=True` lets the built-in `view` role read the kind, and installs a role for writing it.
    """

    status: Status | None = None
    """What the operator last reported, or None for a new object."""

    @model_validator(mode="before")
    @classmethod
    def _with_status(cls, stored: Any) -> Any:
        """A new object has no status, even if its model requires one."""
        is_lacking = isinstance(stored, dict) and "status" not in stored and cls.model_fields["status"].is_required()
        return stored | {"status": {}} if is_lacking else stored

    @field_validator("status", mode="wrap")
    @classmethod
    def _partly_written(cls, stored: Any, validate: Callable[[Any], Any]) -> Any:
        """Status is written a few fields at a time. One that is still missing is None, and must not hide the others."""
        try:
            return validate(stored)
        except ValidationError as error:
            if any(fault["type"] != "missing" for fault in error.errors()):
                raise
        return _lenient_field(cls.model_fields["status"].annotation, stored)

    def __init_subclass__(
        cls,
        *,
        group: str = "",
        version: str = "",
        kind: str = "",
        plural: str = "",
        namespaced: bool = True,
        singular: str = "",
        short_names: Sequence[str] = (),
        categories: Sequence[str] = (),
        columns: Sequence[Column] = (),
        scale: bool = False,
        user_roles: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init_subclass__(**kwargs)
        if not re.fullmatch(r"[a-z0-9-]+(\.[a-z0-9-]+)+", group) or not version:
            raise TypeError(f'{cls.__name__} needs a group with a dot and a version: group="example.com", version="v1"')
        name = KindName.parse(f"{group}/{version}/{kind or cls.__name__}")
        cls.definition = Definition(
            Kind(name, plural or guess_plural(name.kind), namespaced),
            short_names,
            columns,
            scale,
            user_roles=user_roles,
            singular=singular,
            categories=categories,
        )


def leniently(model: type[_ModelT], stored: Mapping[str, Any]) -> _ModelT:
    """Parse what validates, and leave the rest as it is stored. A required field that is missing is None."""
    # A validator that calls sys.exit() has refused its value like any other, and must not stop a teardown.
    with suppress(BaseException):
        return model.model_validate(stored)
    values: dict[str, Any] = {}
    for name, field in model.model_fields.items():
        if (key := field.alias or name) in stored or field.is_required():
            values[name] = _lenient_field(field.annotation, stored.get(key))
    return model.model_construct(**values)


def _lenient_field(annotation: Any, stored: Any) -> Any:
    with suppress(BaseException):
        return TypeAdapter(annotation).validate_python(stored)
    if isinstance(stored, list) and get_origin(annotation) is list:
        return [_lenient_field(get_args(annotation)[0], item) for item in stored]
    for option in get_args(annotation) if get_origin(annotation) in (Union, UnionType) else (annotation,):
        if isinstance(stored, dict) and isinstance(option, type) and issubclass(option, BaseModel):
            return leniently(option, stored)
    return stored
