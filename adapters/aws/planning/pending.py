"""Creates that were sent and that EC2 does not list yet, read from open intents.

The intent parameters written here are a stored format."""

from collections.abc import Sequence
from dataclasses import dataclass

from adapters.aws.planning import requests
from adapters.aws.state import Host, Instance, Launch, ObservedPool, Pool, Subnet
from reconciler import Intent, Object

INSTANCES, HOST = "Instances", "Host"


def launch_parameters(pool: Pool, launch: Launch, request: Object) -> Object:
    """Enough to count the launch and to rebuild it. User data and tags are too large, so a digest stands for them."""
    return {
        "instanceType": pool.aws.instance_type,
        "ami": pool.aws.ami,
        "settings": requests.settings_digest(pool),
        "zone": launch.subnet.zone,
        "subnet": launch.subnet.id,
        "host": launch.host,
        "count": launch.size,
        "request": requests.digest(request),
    }


def allocate_parameters(request: Object) -> Object:
    return {
        "instanceType": request["InstanceType"],
        "zone": request["AvailabilityZone"],
        "request": requests.digest(request),
    }


@dataclass(frozen=True, slots=True)
class PendingCreate:
    intent: Intent
    unseen: int
    """How many resources may yet appear."""
    unseen_ids: frozenset[str]
    """The ids of those resources, if EC2's response arrived."""

    @property
    def zone(self) -> str:
        return str(self.intent.parameters["zone"])

    @property
    def instance_type(self) -> str:
        return str(self.intent.parameters["instanceType"])

    @property
    def settings(self) -> str:
        return str(self.intent.parameters["settings"])

    @property
    def launch(self) -> Launch:
        parameters = self.intent.parameters
        return Launch(Subnet(parameters["subnet"], parameters["zone"]), parameters["count"], parameters["host"])


@dataclass(frozen=True, slots=True)
class PendingCreates:
    launches: Sequence[PendingCreate] = ()
    allocations: Sequence[PendingCreate] = ()
    seen: Sequence[str] = ()
    """The tokens of the intents whose resources EC2 now lists in full."""


def read_pending(intents: Sequence[Intent], observed: ObservedPool) -> PendingCreates:
    by_token: dict[str, set[str]] = {}
    for machine in list[Instance | Host]([*observed.instances, *observed.hosts]):
        by_token.setdefault(machine.token, set()).add(machine.id)
    listed = set().union(*by_token.values())
    pending = []
    for intent in intents:
        if intent.result and "ids" in intent.result:
            ids = frozenset(intent.result["ids"]) - listed
            pending.append(PendingCreate(intent, len(ids), ids))
        else:
            asked = intent.parameters.get("count", 1)
            pending.append(PendingCreate(intent, max(asked - len(by_token.get(intent.token, ())), 0), frozenset()))
    return PendingCreates(
        [each for each in pending if each.unseen and each.intent.kind == INSTANCES],
        [each for each in pending if each.unseen and each.intent.kind == HOST],
        [each.intent.token for each in pending if not each.unseen],
    )
