"""Bringing tags up to date in place."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from adapters.aws import tags
from adapters.aws.planning.removals import name_of
from adapters.aws.state import COMPONENT, Host, Instance, ObservedPool
from reconciler import Resource, Step

TAG, UNTAG = "tag", "untag"

# Each instance brings a volume and an interface, and a call takes 1,000 ids.
_MAX_BATCH = 300


class Retag(NamedTuple):
    machines: Sequence[Instance | Host]
    values: Mapping[str, str]
    dropped: Sequence[str]


def plan_retagging(
    observed: ObservedPool, machines: Sequence[Instance | Host], wanted: Mapping[str, str]
) -> Iterator[Step]:
    """Keys are deleted first, because setting the new tags overwrites the record of which keys the operator set."""
    by_dropped: dict[tuple[str, ...], list[Instance | Host]] = {}
    for machine in machines:
        # A pending instance does not show its volume yet.
        if machine.state != "pending" and not wanted.items() <= machine.tags.items():
            by_dropped.setdefault(tags.dropped_keys(machine.tags, wanted), []).append(machine)
    for dropped, group in by_dropped.items():
        yield from _steps(observed, Retag(group, wanted, dropped), "the tags differ from the spec")


def plan_keeping(observed: ObservedPool) -> Iterator[Step]:
    """Let go of the machines by changing their owner tag, so that the sweeper leaves them too."""
    kept = {tags.OWNER: tags.KEPT + observed.owner_tags[tags.OWNER]}
    return _steps(observed, Retag([each.data for each in observed.resources], kept, ()), "they outlive the pool")


def _steps(observed: ObservedPool, retag: Retag, reason: str) -> Iterator[Step]:
    for start in range(0, len(retag.machines), _MAX_BATCH):
        batch = retag._replace(machines=retag.machines[start : start + _MAX_BATCH])
        name = name_of([each.id for each in batch.machines])
        target = Resource(COMPONENT, "Machines", name, place=observed.place, data=batch)
        yield Step(UNTAG if retag.dropped else TAG, target, reason, stage=2)
