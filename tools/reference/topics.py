"""Which page of the Python reference each public name is on, in the order in which a reader needs them."""

from typing import NamedTuple


class Topic(NamedTuple):
    title: str
    introduction: str
    names: str


TOPICS = {
    "operators": Topic(
        "Operators and controllers",
        "A `Controller` collects your functions for one kind. An `Operator` runs one or more controllers, and gives "
        "your program its [commands](../commands.md). See [how the engine works](../../concepts/overview.md).",
        "Controller Component ComponentSet Operator Rule Settings InstallOptions duration_option Clock",
    ),
    "models": Topic(
        "Models",
        "You describe the kind that a controller reconciles with pydantic models. They result in its CRD, its "
        "validation and the text of `kubectl explain`.",
        "CustomResource ExistingResource Model ObjectMeta Status Column CelRule Immutable PausedUntil",
    ),
    "contexts": Topic(
        "Contexts, results and errors",
        "Each of your functions gets the owner and, if it has a second parameter, a context. It reports back by "
        "returning a `Result`, or by raising one of the errors on this page.",
        "Context ReconcileContext TaskContext AdmissionContext Result Verdict ReconcileError TerminalError Invalid "
        "Waiting Span",
    ),
    "resources": Topic(
        "Built-in adapters",
        "An adapter applies and prunes what your render functions return. These cover Kubernetes objects, Helm "
        "charts, fields of other people's objects, and resources in an outside API.",
        "Manifests Chart Confined Patches External ExternalContext ExternalItem NotCreated",
    ),
    "client": Topic(
        "The Kubernetes client",
        "Functions that may write get a `Client` as `context.client`. This page also has its errors, and functions "
        "that read and write manifests.",
        "Client Object ObjectKey KindName Kind KubeError ApiError Unauthorized Forbidden NotFound Conflict Expired "
        "UnprocessableEntity TooManyRequests Unreachable KindNotServed ConfigurationError AddressRefused "
        "read_manifests parse_manifests read_values to_yaml FileError merge_patch read_schema parse_duration",
    ),
    "adapters": Topic(
        "Writing an adapter",
        "You need these types only to write an [adapter](../../concepts/adapters.md) of your own. For most outside "
        "services, a subclass of [`External`](resources.md#external) is enough.",
        "Adapter Scope Owner Runtime Observation Resource Plan Step Readiness Intent Note Outcome Done Refused "
        "Unknown Effect Description Leftover journal_of",
    ),
    "testing": Topic(
        "Testing",
        "`render` and `call` test your functions with no cluster. `LocalCluster` runs a real API server, and "
        "`explore` runs the [crash explorer](../../concepts/crashtest.md). The package also installs "
        "[pytest fixtures](#pytest-fixtures).",
        "render call Called Event LocalCluster LocalClusterError Process explore Report ScenarioError fetch_helm "
        "cached_helm offer_helm",
    ),
    "faults": Topic(
        "Faults and simulated services",
        "A `FaultProxy` stands between a controller and a server, and fails the requests that you choose. An "
        "`OutsideService` adds a simulated service to local clusters and crash tests.",
        "FaultProxy Request RawRequest Respond Delay DropRequest DropReply HoldRequest HoldReply DelayEvents "
        "ExpireWatch OutsideService OutsideTenant OutsideResource installed_services",
    ),
    "simulator": Topic(
        "The EC2 simulator's API",
        "Tests use these classes to start the [EC2 simulator](../simulator.md), fill an account and make calls fail. "
        "The simulator has never been compared with real AWS.",
        "Ec2Simulator Account Switches",
    ),
}
