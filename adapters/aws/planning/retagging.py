"""Bringing tags up to date in place."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from adapters.aws import tags
from adapters.aws.planning import requests
from adapters.aws.planning.removals import name_of
from adapters.aws.state import COMPONENT, Host, Instance, ObservedPool, Pool
from reconciler import Resource, Step

TAG, UNTAG = "tag", "untag"

_MOST_IDS = 900


class Retag(NamedTuple):
    machines: Sequence[Instance | Host]
    values: Mapping[str, str]
    dropped: Sequence[str] = ()
    devices: Collection[str] = ()
    """The data volumes to tag too. Any other volume may be someone else's, which would fail the whole call."""

    @property
    def ids(self) -> list[str]:
        instances = [each for each in self.machines if isinstance(each, Instance)]
        volumes = (id for each in instances for device, id in each.other_volumes if device in self.devices)
        return [*(each.id for each in self.machines), *(id for each in instances for id in each.attachments), *volumes]


def plan_retagging(observed: ObservedPool, machines: Sequence[Instance | Host], pool: Pool) -> Iterator[Step]:
    """Keys are deleted first, because setting the new tags overwrites the record of which keys the operator set."""
    wanted = {**requests.wanted_tags(pool), **observed.owner_tags}
    settings = requests.settings_digest(pool)
    spellings, exact_spellings = requests.Spellings(pool), requests.Spellings(pool, exact=True)
    devices = tuple(each.device_name for each in pool.aws.data_volumes)
    groups: dict[tuple[tuple[str, ...], str, tuple[str, ...]], list[Instance | Host]] = {}
    # A pending instance does not show its volumes yet.
    for machine in (each for each in machines if each.state != "pending"):
        launch_tag, current = "", isinstance(machine, Instance) and machine.launched_with(settings)
        if not current and not pool.user_data_error and isinstance(machine, Instance):
            current = spellings.match(machine)
            if not current and exact_spellings.match(machine):
                # It has the present user data, and must still count as up to date once that has changed.
                launch_tag = tags.with_first_digest(machine.tags[tags.LAUNCH], settings)
        own_devices = devices if current or launch_tag else ()
        if isinstance(machine, Instance) and machine.image == pool.aws.ami:
            # An edit has changed only where the same AMI comes from. After a restore, nothing else would show that.
            before = launch_tag or machine.tags.get(tags.LAUNCH, "")
            after = tags.with_ami_source(before, pool.ami_source)
            launch_tag = launch_tag if after == before else after
        if launch_tag or not wanted.items() <= machine.tags.items():
            groups.setdefault((tags.dropped_keys(machine.tags, wanted), launch_tag, own_devices), []).append(machine)
    for (dropped, launch_tag, own_devices), group in groups.items():
        values = wanted | ({tags.LAUNCH: launch_tag} if launch_tag else {})
        yield from _steps(observed, Retag(group, values, dropped, own_devices), "the tags differ from the spec")


def plan_keeping(observed: ObservedPool) -> Iterator[Step]:
    """Let go of the machines by changing their owner tag, so that the sweeper leaves them too."""
    kept = {tags.OWNER: tags.KEPT + observed.owner_tags[tags.OWNER]}
    tagging = _steps(observed, Retag([each.data for each in observed.resources], kept), "they outlive the pool")
    return (replace(step, prunes=True, releases=True) for step in tagging)


def _steps(observed: ObservedPool, retag: Retag, reason: str) -> Iterator[Step]:
    size = _MOST_IDS // (3 + len(retag.devices))
    for start in range(0, len(retag.machines), size):
        batch = retag._replace(machines=retag.machines[start : start + size])
        name = name_of([each.id for each in batch.machines])
        target = Resource(COMPONENT, "Machines", name, journal_entry=observed.place, data=batch)
        yield Step(UNTAG if retag.dropped else TAG, target, reason, stage=2, count=len(batch.machines))
