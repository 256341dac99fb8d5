"""Creates that were sent and that EC2 does not list yet, read from open intents."""

from collections.abc import Sequence
from dataclasses import dataclass

from adapters.aws.state import Host, Instance, Launch, ObservedPool, Subnet
from reconciler import Intent

INSTANCES, HOST = "Instances", "Host"


@dataclass(frozen=True, slots=True)
class PendingCreate:
    intent: Intent
    unseen: int
    """How many resources may yet appear."""
    unseen_ids: frozenset[str]
    """The ids of those resources, if EC2's response arrived."""
    zone: str
    instance_type: str
    settings: str
    """The digest of a launch's settings; empty for an allocation."""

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
        sent, ids = intent.parameters, frozenset[str]()
        if intent.result and "ids" in intent.result:
            ids = frozenset(intent.result["ids"]) - listed
            unseen = len(ids)
        else:
            unseen = max(sent.get("count", 1) - len(by_token.get(intent.token, ())), 0)
        pending.append(PendingCreate(intent, unseen, ids, sent["zone"], sent["instanceType"], sent.get("settings", "")))
    return PendingCreates(
        [each for each in pending if each.unseen and each.intent.kind == INSTANCES],
        [each for each in pending if each.unseen and each.intent.kind == HOST],
        [each.intent.token for each in pending if not each.unseen],
    )
