"""The plain data that passes between the engine and an adapter."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from datetime import datetime
from typing import Any

from reconciler.api.notes import Note
from reconciler.api.result import Result


@dataclass(frozen=True, slots=True)
class Resource:
    """Something that exists for a component, or that a step is to bring about."""

    component: str
    """The name of the component that the resource belongs to."""
    kind: str
    """The sort of resource, such as `ConfigMap` or `Instance`."""
    name: str
    """The resource's name or id."""
    _: KW_ONLY
    namespace: str = ""
    """The resource's namespace, if it has one."""
    api_version: str = ""
    """The `apiVersion` of a Kubernetes object. It is empty for anything else."""
    journal_entry: str = ""
    """The entry that the journal needs for `observe` to find this resource again. By default, the kind."""
    digest: str = field(default="", compare=False)
    """A short digest of what was applied to it or, for a step's target, of what is to be.

    With it, the engine knows a step that only restores what was applied before, and one that keeps being undone.
    """
    holds_data: bool = field(default=True, compare=False)
    """Whether deleting it loses something for good. If so, it is never pruned while a render is waiting."""
    kept: bool = field(default=False, compare=False)
    """Whether the resource stays when its owner is deleted."""
    referenced: bool = field(default=False, compare=False)
    """Whether it has an owner reference while it is wanted. Losing that shows a delete with `--cascade=orphan`."""
    collectable: bool = field(default=False, compare=False)
    """Whether Kubernetes' garbage collector would delete it with its owner."""
    data: Any = field(default=None, repr=False, compare=False)
    """The adapter's own form of it. This is what render functions get from their context."""

    def __post_init__(self) -> None:
        if not self.journal_entry:
            object.__setattr__(self, "journal_entry", self.kind)

    def __str__(self) -> str:
        return f"{self.kind} {self.namespace}/{self.name}" if self.namespace else f"{self.kind} {self.name}"


@dataclass(frozen=True)
class Observation:
    """What `Adapter.observe` found for an owner. An adapter may subclass this to tell its planner more."""

    resources: Sequence[Resource] = ()
    """The owner's resources that exist now."""
    unknown: Mapping[str, str] = field(default_factory=dict)
    """The journal entries that could not be looked at, and why. While there are any, nothing is pruned."""
    written_by: str = field(default="", kw_only=True)
    """The name of another operator, if the resources show that they are its work and not ours."""
    orphaned: bool | None = field(default=None, kw_only=True)
    """Whether the resources that were given an owner reference have all lost it. None if there are none."""
    unrendered: Collection[str] = field(default=(), kw_only=True)
    """The engine fills this in for `plan`: the components that `desired` lacks because their render has failed."""


@dataclass(frozen=True, slots=True)
class Step:
    """One write. The verb and the target identify it, and a reconcile attempts it once."""

    verb: str
    """What the step does, as one word such as `create`."""
    target: Resource
    """The resource that the step writes."""
    reason: str = ""
    """Why the step is needed, for logs and the `plan` command."""
    _: KW_ONLY
    prunes: bool = False
    """The step gives a resource up. The engine runs it after the others, and withholds it when unsure."""
    releases: bool = False
    """The step is a prune that leaves the resource in place. Only these prunes run under `--cascade=orphan`."""
    superseded: bool = False
    """The step prunes something that has been replaced, so it waits until its component is ready."""
    repairs: bool = False
    """The step only restores what was applied before, so it need not wait for dependencies."""
    protects: bool = False
    """The step only guards a resource against deletion, so it also runs while the owner is paused or invalid."""
    isolated: bool = False
    """Nothing depends on this step. If it fails, status says so, and later stages and dependents go on."""
    irreversible: bool = False
    """The step cannot be undone, so the engine first re-reads the owner from the server. So does every prune."""
    stage: int = 0
    """Lower stages go first, with a new plan in between. A failure holds back its component's later stages."""
    turn: int = 0
    """If the adapter takes several steps at once, neighbours in a plan run together only if this number is equal."""
    intent: Mapping[str, Any] | None = None
    """For a create that could outlive its owner: the request's parameters, as JSON, with secrets only as digests.

    The engine journals them before the send and gives `execute` a token. The same target and parameters get the same
    token for as long as the intent is open.
    """
    notes: Collection[Note] = ()
    """Added to the journal only when the step is about to run. Later plans must list them for them to stay."""
    event: str = ""
    """The reason of a Kubernetes Event to record once it is done."""
    count: int = 1
    """How many resources it stands for in the summary of `plan`; 0 for a foreseen step that may not be needed."""

    @property
    def component(self) -> str:
        """The name of the target's component."""
        return self.target.component

    def __str__(self) -> str:
        return f"{self.verb} {self.target}"


@dataclass(frozen=True, slots=True)
class Intent:
    """A create that may have happened, but whose resources have not been seen yet. Plan as if they exist."""

    token: str
    """The idempotency token. List it in `Plan.seen` once the resources have been observed."""
    component: str
    """The component of the step's target."""
    kind: str
    """The kind of the step's target."""
    name: str
    """The name of the step's target."""
    parameters: Mapping[str, Any]
    """The request's parameters, from `Step.intent`."""
    sent: datetime
    """When it was last sent, not counting sends that were refused."""
    result: Mapping[str, Any] | None = None
    """What `Done` returned, once a send has been answered. An answered intent is not sent again."""
    namespace: str | None = None
    """The namespace of the step's target. None if a release before 0.3.0 stored the intent."""
    journal_entry: str | None = None
    """The journal entry of the step's target. None if a release before 0.3.0 stored the intent."""


@dataclass(frozen=True, slots=True)
class Readiness:
    """Why a component is not ready; empty when it is. The engine adds what follows from its outstanding steps."""

    unavailable: str = ""
    """Why the component does not work yet."""
    rolling_out: str = ""
    """Why the component's latest change is still being rolled out."""
    error: str = ""
    """A fault that no step of this plan will fix."""
    unfinished: str = field(default="", kw_only=True)
    """A change that has not taken effect. The owner is not ready, but dependents do not wait for it."""
    waiting: bool = field(default=False, kw_only=True)
    """It is the author's code that says "not yet", so status gives the reason `Waiting`."""


@dataclass(frozen=True, slots=True)
class Plan:
    """What `Adapter.plan` returns: the steps to take now, and what to report."""

    steps: Sequence[Step] = ()
    """The writes that would bring the resources to the desired state."""
    _: KW_ONLY
    readiness: Mapping[str, Readiness] = field(default_factory=dict)
    """The readiness of each component. One that is left out is available once it has no outstanding steps."""
    seen: Collection[str] = ()
    """The tokens of intents whose resources have all been observed."""
    recheck_after: float | None = None
    """Seconds until the owner is reconciled again, if no event comes first."""
    result: Result = field(default_factory=Result)
    """Further conditions for the owner, and fields for its status, as JSON."""
    notes: Collection[Note | str] = ()
    """Short facts that could not be observed again, such as that a Job has run. Leave one out to have it dropped.

    They are journalled before any step of this plan runs, and come back in `Scope.notes`.
    """
    seals: Collection[str] = ()
    """Digests of what the adapter stores where others can write. They come back in `Scope.seals`.

    Unlike notes they are only in status, which tenants cannot write. A restore loses them, and so does a restart if
    the owner is of someone else's kind.
    """
    warnings: Mapping[str, str] = field(default_factory=dict)
    """Warning Events for the owner, by reason."""
    immediate: Collection[str] = ()
    """Components that can be planned by themselves, and whose steps change neither the notes nor the result.

    If their steps hand back what they wrote, `plan` is next called with only these, and with only their resources.
    """


@dataclass(frozen=True, slots=True)
class Done:
    """The step succeeded."""

    result: Mapping[str, Any] = field(default_factory=dict)
    """For a step with an intent: JSON to keep on it, such as the ids that came back."""
    _: KW_ONLY
    wrote: Sequence[Resource] | None = None
    """The target as `observe` would find it now, or nothing if it is gone. With None, everything is observed again."""
    affects: Collection[str] = ()
    """Other components whose steps may differ because of this write."""


@dataclass(frozen=True, slots=True)
class Refused:
    """The step certainly changed nothing."""

    message: str
    """Why the step was refused, for the owner's status."""
    _: KW_ONLY
    replan: bool = False
    """The refusal told the adapter something, and the next plan will differ. It is not an error unless it repeats."""
    retry_after: float | None = None
    """The refusal is an expected one, not an error. Status shows the message, and the step is tried again then."""


@dataclass(frozen=True, slots=True)
class Unknown:
    """The step may or may not have happened. An exception from `execute` counts as this."""

    message: str
    """What went wrong, for the owner's status."""


Outcome = Done | Refused | Unknown
"""What `Adapter.execute` returns: `Done`, `Refused` or `Unknown`."""
