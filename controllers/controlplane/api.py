"""The Blueprint, BlueprintRevision and ControlPlane kinds."""

from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from controllers.selectors import LabelSelector
from reconciler import CelRule, Column, CustomResource, Immutable, Model, PausedUntil, Status, parse_duration

COMPONENT_NAME = r"^[A-Za-z0-9]([A-Za-z0-9_.-]{0,61}[A-Za-z0-9])?$"
BLUEPRINT, CONTROL_PLANE, REVISION = (
    f"reconciler.dev/v1alpha1/{kind}" for kind in ("Blueprint", "ControlPlane", "BlueprintRevision")
)

_BlueprintName = Annotated[str, Field(max_length=253, pattern=r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$")]
_Duration = Annotated[str, Field(max_length=32, pattern=r"^([0-9]{1,5}(\.[0-9]+)?(ms|s|m|h))+$")]
_VERSION = r"[A-Za-z0-9][A-Za-z0-9_.+-]{0,62}"
_USUAL_DEADLINE = "10m"
_COUNT_OR_SHARE = "must be a number above 0, or a percentage such as 10%"


class BlueprintResource(Model):
    """One object of a component or, with forEach, one for each item."""

    id: Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_-]{0,62}$")] | None = None
    """The name under which outputs, and components that depend on this one, read the live object: `live.ID`."""
    when: str | None = None
    """A CEL expression. While it is false, the object is not wanted."""
    for_each: str | None = None
    """A CEL expression that results in a list or a map. The manifest is rendered for each item or key, as `item`."""
    ready_when: str | None = None
    """A CEL expression over the live object, `self`, in place of the usual rules of readiness."""
    manifest: dict[str, Any]
    """The object. Any string in it but apiVersion and kind may hold `${{ CEL }}`."""


class SecretReference(Model):
    """A Secret in any namespace."""

    namespace: str
    """The Secret's namespace."""
    name: str
    """The Secret's name."""


@CelRule("has(self.archive) != has(self.repository)", "needs either archive or repository")
@CelRule(
    "has(self.repository) || !(has(self.name) || has(self.version) || has(self.secretRef))",
    "name, version and secretRef go with repository",
)
class BlueprintChart(Model):
    """A Helm chart, rendered for each ControlPlane."""

    archive: str | None = None
    """The packaged chart, in base64."""
    repository: str | None = None
    """The URL of a chart repository, or oci://HOST/PATH for a registry."""
    name: str | None = None
    """The chart's name in the repository."""
    version: str | None = None
    """The chart's exact version in the repository."""
    secret_ref: SecretReference | None = None
    """A Secret with username and password, or .dockerconfigjson, and with ca.crt for a private CA."""
    digest: Annotated[str, Field(pattern=r"^sha256:[0-9a-f]{64}$")] | None = None
    """The archive's SHA-256, as sha256:HEX. Any other archive is refused."""
    release_name: str | None = None
    """The release's name, which may hold `${{ CEL }}`. By default it is the ControlPlane's."""
    values: dict[str, Any] | None = None
    """The chart's values. Any string may hold `${{ CEL }}`."""


@CelRule("!has(self.chart) || !has(self.resources) || size(self.resources) == 0", "has either chart or resources")
class BlueprintComponent(Model):
    """Objects that are enabled, ordered and reported on together."""

    name: Annotated[str, Field(pattern=COMPONENT_NAME)]
    """The component's name, unique within the Blueprint and those that it includes."""
    when: str | None = None
    """A CEL expression. While it is false, the component's objects are pruned."""
    depends_on: list[str] = Field(default_factory=list)
    """Components that must be ready before this one is applied, and that are pruned after it."""
    resources: list[BlueprintResource] = Field(default_factory=list)
    """The component's objects."""
    chart: BlueprintChart | None = None
    """A chart that gives the component's objects, in place of resources."""


class Wave(Model):
    """ControlPlanes that get a new revision before those of later waves."""

    selector: LabelSelector
    """Selects ControlPlanes by their labels. A ControlPlane belongs to the first wave that matches it."""
    soak: _Duration | None = None
    """How long the wave's ControlPlanes must all stay Ready before the next wave begins, such as 30m."""


class Rollout(Model):
    """How a new revision reaches the ControlPlanes."""

    max_concurrent: Annotated[
        int | str, CelRule("type(self) == int ? self > 0 : self.matches('^([1-9][0-9]?|100)%$')", _COUNT_OR_SHARE)
    ] = 1
    """How many ControlPlanes may be updating at once: a number, or a percentage (rounded down, but at least 1)."""
    waves: Annotated[list[Wave], Field(max_length=20)] | None = None
    """The order in which ControlPlanes are updated. Those that match no wave go last."""
    progress_deadline: Annotated[_Duration, CelRule("duration(self) > duration('0s')", "must be above 0")] | None = None
    """How long an updated ControlPlane may stay unready. The default is no limit or, with onFailure, 10m."""
    on_failure: Literal["Halt", "Rollback"] | None = None
    """What a missed deadline does. Halt, the default, updates no more. Rollback returns to the last good revision."""

    @field_validator("max_concurrent")
    @classmethod
    def _is_count_or_share(cls, value: int | str) -> int | str:
        if not (value > 0 if isinstance(value, int) else value in {f"{share}%" for share in range(1, 101)}):
            raise ValueError(_COUNT_OR_SHARE)
        return value

    @property
    def deadline(self) -> float | None:
        """In seconds."""
        written = self.progress_deadline or (self.on_failure and _USUAL_DEADLINE)
        return parse_duration(written) if written else None

    def slots(self, total: int) -> int:
        limit = self.max_concurrent
        return limit if isinstance(limit, int) else max(total * int(limit.removesuffix("%")) // 100, 1)


class BlueprintPolicy(Model):
    """The fields that take effect at once, on every revision."""

    allow_cluster_scope: bool = False
    """Allow cluster-scoped objects, and objects outside the ControlPlane's namespace."""
    namespace_selector: LabelSelector | None = None
    """The namespaces whose ControlPlanes may use this Blueprint. By default all or, with allowClusterScope, none."""
    rollout: Rollout | None = None
    """Update a few ControlPlanes at a time. By default, all of them follow an edit at once."""
    # A default in the CRD would change every Blueprint's digest for an earlier operator, which runs during an upgrade.
    prune_policy: Literal["Guarded", "Automatic"] | None = None
    """With Guarded, the default, a revision needs approval if it removes data or, with `rollout`, deletes anything."""


class BlueprintSpec(BlueprintPolicy):
    """The stack that this Blueprint describes."""

    version: Annotated[str, Field(pattern=f"^{_VERSION}$")] | None = None
    """A name for this revision, by which ControlPlanes can pin it. Changed content needs a new name."""
    values_schema: dict[str, Any] | None = Field(default=None, alias="schema")
    """A JSON Schema for the values. Keys that it does not name are errors."""
    defaults: dict[str, Any] = Field(default_factory=dict)
    """The values that a ControlPlane gets unless it sets its own."""
    include: list[_BlueprintName] = Field(default_factory=list)
    """Other Blueprints, whose components and defaults become part of this one's revisions."""
    batch: str | None = None
    """Makes Blueprints change together: no revision is made while an included Blueprint names another batch."""
    components: list[BlueprintComponent] = Field(default_factory=list)
    """The parts of the stack."""
    outputs: dict[str, Any] = Field(default_factory=dict)
    """Values for each ControlPlane's status.outputs. Any string may hold `${{ CEL }}`."""


class RevisionCount(Model):
    """The ControlPlanes that run one revision."""

    revision: int
    """The revision's number."""
    control_planes: int
    """How many ControlPlanes run the revision."""
    ready: int
    """How many of those ControlPlanes are Ready."""


class Awaited(Model):
    """A ControlPlane that the rollout waits for."""

    namespace: str
    """The ControlPlane's namespace."""
    name: str
    """The ControlPlane's name."""
    reason: str
    """Why the rollout waits for it, as one word."""
    message: str = ""
    """Why the rollout waits for it, as a sentence."""


class WaveStatus(Model):
    """How far the newest revision has come in one wave."""

    state: str
    """Waiting, Progressing, Soaking, Stalled, Failed, Done or Empty."""
    control_planes: int
    """How many ControlPlanes are in the wave."""
    updated: int
    """How many of those ControlPlanes are Ready on the newest revision."""
    soak_ends: datetime | None = None
    """When the next wave begins, if this wave's ControlPlanes all stay Ready."""


class PinnedChart(Model):
    """A chart from a repository, as a revision holds it."""

    component: str
    """The component that renders the chart."""
    repository: str
    """The repository that the chart came from."""
    name: str
    """The chart's name."""
    version: str
    """The chart's version."""
    digest: str
    """The archive's SHA-256, as sha256:HEX."""


class BlueprintStatus(Status):
    """The Blueprint's revisions, and its ControlPlanes."""

    revision: int | None = None
    """The newest revision."""
    revision_digest: str | None = None
    """A digest of the newest revision's content."""
    version: str | None = None
    """The newest revision's spec.version."""
    charts: list[PinnedChart] | None = None
    """The charts that the newest revision has fetched from repositories."""
    last_good_revision: int | None = None
    """The latest revision that is known to work. With `rollout`, new ControlPlanes start on it."""
    control_planes: int | None = None
    """How many ControlPlanes use this Blueprint."""
    ready_control_planes: int | None = None
    """How many ControlPlanes are Ready, on any revision."""
    updated_control_planes: int | None = None
    """How many ControlPlanes are Ready on the newest revision."""
    moving_control_planes: int | None = None
    """How many ControlPlanes are updating, and so count against rollout.maxConcurrent."""
    held_control_planes: int | None = None
    """How many ControlPlanes stay on their revision because they are pinned, paused, deleted or not permitted."""
    revisions: list[RevisionCount] | None = None
    """The revisions that are kept."""
    waves: list[WaveStatus] | None = None
    """One entry for each of rollout.waves, and a last entry for the other ControlPlanes."""
    waiting_for: list[Awaited] | None = None
    """The first of the ControlPlanes that the rollout waits for."""


class Blueprint(
    CustomResource,
    group="reconciler.dev",
    version="v1alpha1",
    namespaced=False,
    columns=[
        Column("Revision", ".status.revision", "integer"),
        Column("Version", ".status.version", wide=True),
        Column("Planes", ".status.controlPlanes", "integer"),
        Column("Available", ".status.readyControlPlanes", "integer"),
        Column("Up-to-date", ".status.updatedControlPlanes", "integer"),
    ],
):
    """A stack of conditional components, described once by an administrator."""

    spec: BlueprintSpec
    status: BlueprintStatus | None = None


class BlueprintRevisionSpec(Model):
    """The stored revision, which cannot be changed."""

    blueprint: _BlueprintName
    """The name of the Blueprint."""
    revision: int
    """The revision's number, counted from 1."""
    digest: Annotated[str, Field(max_length=64)]
    """A digest of the content."""
    version: Annotated[str, Field(max_length=63)] | None = None
    """The spec.version in the content."""
    content: Annotated[str, Field(max_length=1_500_000)]
    """The specs of the Blueprint and those that it includes: JSON, compressed by gzip, as base64."""


class BlueprintRevision(
    CustomResource,
    group="reconciler.dev",
    version="v1alpha1",
    namespaced=False,
    columns=[
        Column("Blueprint", ".spec.blueprint"),
        Column("Revision", ".spec.revision", "integer"),
        Column("Version", ".spec.version"),
    ],
):
    """A Blueprint as it was at one time. The operator creates and deletes these objects itself."""

    spec: Annotated[BlueprintRevisionSpec, Immutable]


class ControlPlaneSpec(Model):
    """Which stack is wanted, and how it differs from the Blueprint's defaults."""

    blueprint: _BlueprintName
    """The name of the Blueprint."""
    revision: Annotated[int, Field(ge=1)] | None = None
    """Pin this revision of the Blueprint. It must be one that this ControlPlane has run, or that a new one
    could get.
    """
    version: Annotated[str, Field(pattern=f"^{_VERSION}(@[0-9a-f]{{16}})?$")] | None = None
    """Pin the revision that has this spec.version. NAME@DIGEST also requires that its content has that digest."""
    values: dict[str, Any] = Field(default_factory=dict)
    """Values that are merged over the Blueprint's defaults. Maps are merged by key, and anything else is replaced."""
    paused_until: PausedUntil | None = None
    """Change nothing until this RFC 3339 time or, if "true", until further notice. Deletion is not paused."""


class Served(Model):
    """What the operator has granted to a ControlPlane, and what it may therefore keep."""

    blueprint: str
    """The Blueprint that the other fields are about."""
    revision: str | None = None
    """The revision that it runs, as NUMBER/DIGEST. The number is 0 for an edit that is not stored as a revision."""
    version: str | None = None
    """The spec.version of that revision."""
    cluster_scope: bool = False
    """Whether the ControlPlane has been allowed objects outside its namespace."""
    unread_values: list[str] | None = None
    """The keys in spec.values that the Blueprint does not read, but that the ControlPlane may keep."""


class ControlPlaneStatus(Status):
    """What the operator last saw."""

    revision: int | None = None
    """The revision of the Blueprint that is being run."""
    revision_digest: str | None = None
    """A digest of that revision's content."""
    version: str | None = None
    """That revision's spec.version."""
    revision_time: datetime | None = None
    """When the ControlPlane began to run that revision, if the rollout has waves or a deadline."""
    previous_revision: int | None = None
    """The revision before the update, until the ControlPlane is Ready again. 0 if that is unknown."""
    served: Served | None = None
    """What the operator has granted to this ControlPlane so far."""
    pods_updated: dict[str, bool] | None = None
    """For each component that keeps old Pods, as under OnDelete: whether each workload has an up-to-date Pod."""
    outputs: dict[str, Any] | None = None
    """The Blueprint's outputs."""
    values_schema: str | None = None
    """The JSON Schema that spec.values must fit, as JSON, with no secret's default. A large one is abridged."""


class ControlPlane(
    CustomResource,
    group="reconciler.dev",
    version="v1alpha1",
    user_roles=True,
    columns=[
        Column("Blueprint", ".spec.blueprint"),
        Column("Paused Until", ".spec.pausedUntil", wide=True),
        Column("Revision", ".status.revision", "integer", wide=True),
        Column("Version", ".status.version", wide=True),
    ],
):
    """One copy of a Blueprint's stack, in this namespace."""

    spec: ControlPlaneSpec
    status: ControlPlaneStatus | None = None
