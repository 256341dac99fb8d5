"""The methods of an adapter that only commands call. An adapter works without any of them, and none may write."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from pydantic_core import to_jsonable_python

from reconciler.api.plan import Observation, Plan, Refused, Resource, Step
from reconciler.kube.client import Client
from reconciler.kube.kinds import Object

if TYPE_CHECKING:
    from reconciler.loop.adapter import Scope

DesiredT = TypeVar("DesiredT")
ObservedT = TypeVar("ObservedT", bound=Observation)


@dataclass(frozen=True, slots=True, kw_only=True)
class Effect:
    """What a step would do to its target. The `plan` command prints the difference."""

    before: Object | None = None
    """The target now, as JSON, or None if it does not exist."""
    after: Object | None = None
    """The target after the step, as JSON, or None if it would not exist."""
    note: str = ""
    """A remark to print beside the step."""
    is_bookkeeping: bool = False
    """The target is the adapter's own record, which `plan` leaves out."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Description:
    """A live resource, as `status` shows it."""

    summary: str = ""
    """A few words to show beside the resource."""
    waiting: str = ""
    """Why the resource is not ready. It is empty if the resource is ready."""
    within: Resource | None = None
    """The resource to show it under."""


@dataclass(frozen=True, slots=True)
class Leftover:
    """A Kubernetes object that an owner has released, or that would be left if its owner were gone."""

    owner: str
    """The `Owner.identity` of the owner that left the object."""
    resource: Resource
    """The object. Its `data` has the object's metadata."""
    _: KW_ONLY
    released: bool
    """Whether the owner has already released the object."""
    last_patch: Object | None = None
    """A merge patch to send before the object is deleted."""
    rank: int = 0
    """Objects are purged from the lowest rank up, since those of a lower rank may need this one."""


class Previews(Generic[DesiredT, ObservedT]):
    """For `plan`, `render`, `status`, `adopt` and `kept`."""

    async def rehearse(self, scope: "Scope", step: Step) -> Effect | Refused:
        """For the `plan` command: return what `execute` would change, or how it would be refused. Write nothing."""
        return Effect()

    def foresee(self, desired: Mapping[str, DesiredT], observed: ObservedT, plan: Plan) -> Sequence[Step]:
        """For the `plan` command: return the steps that later plans are expected to add. They are only shown."""
        return ()

    def adoptions(self, desired: Mapping[str, DesiredT], observed: ObservedT) -> Sequence[Step]:
        """For the `adopt` command: return a step for each object that is wanted and exists, but is not this owner's.

        - The target's `data` is the merge patch that lets the owner take the object. With no `data`, the step is only
          printed.
        - For a target outside Kubernetes, which has no `api_version`, the patch is applied to the owner.
        - The step's `reason` says who else claims the object.
        - The step is `irreversible` if taking the object would overwrite a secret.
        - A step with a later `stage` starts the takeover of its whole component. It is sent last, and only together
          with all the others.
        """
        return ()

    async def leftovers(self, client: Client, namespace: str) -> tuple[Sequence[Leftover], Sequence[str]]:
        """For the `kept` command: return the leftovers in this namespace or in none, and any kinds that
        failed to list.
        """
        return (), ()

    async def obstacle(self, client: Client, leftover: Leftover) -> str:
        """For `kept --purge`: return why the object must not be deleted now, or the empty string."""
        return ""

    def describe(self, desired: Mapping[str, DesiredT], observed: ObservedT) -> Mapping[Resource, Description]:
        """For the `status` command: describe the observed resources. One that is left out counts as ready."""
        return {}

    async def expand(self, scope: "Scope", rendered: Any) -> Any:
        """For the `render` command, which has no cluster: do any I/O that `documents` needs for this render."""
        return rendered

    def documents(self, rendered: Any) -> Sequence[Object]:
        """For the `render` command: turn one component's render into JSON documents, with no I/O. Raising fails it."""
        value = to_jsonable_python(rendered)
        items = value if isinstance(value, list) else [value]
        return [item if isinstance(item, dict) else {"value": item} for item in items]
