"""What a pool keeps in its journal because neither EC2 nor the cluster could tell it again. This is a stored format."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from datetime import UTC, datetime
from typing import Annotated, Self

import msgspec

from adapters.aws.planning import requests
from adapters.aws.state import ObservedPool, ResolvedPool
from reconciler import Note

HAND_OVER = "reconciler.dev/aws-account"
"""The annotation with which a person says what the account note is to be."""

# The end of an id is enough to tell a pool's instances apart, and keeps 10,000 within the limit on annotations.
_ID_DIGITS = 8
_NEVER, _LATEST = datetime.min.replace(tzinfo=UTC), datetime(9000, 1, 1, tzinfo=UTC)
_Time = Annotated[datetime, msgspec.Meta(tz=True)]


class Account(Note, frozen=True):
    """Where the machines are. A pool that has this has started there."""

    formats = ("account {name:...}",)

    name: str
    """`ACCOUNT/CLUSTER-ID`."""


class SubnetsKnown(Note, frozen=True):
    """The subnets have been looked up since the journal was begun."""

    formats = ("subnets known",)


class SubnetMatch(Note, frozen=True):
    """A filter of the spec, given by its digest, has matched this subnet."""

    formats = ("subnet {filter} {subnet}",)

    filter: str
    subnet: str


class _Dated(Note, frozen=True):
    def __post_init__(self) -> None:
        # Anyone who can edit the pool can edit its notes.
        if any(isinstance(each, datetime) and not _NEVER <= each < _LATEST for each in msgspec.structs.astuple(self)):
            raise ValueError("no deadline could be counted from this time")


class _Since(_Dated, frozen=True):
    """Something has been true of these instances, given by the ends of their ids, since then."""

    uid: str
    """The pool's. One that is restored from a backup has a new UID, and starts the count again."""
    since: _Time
    instances: tuple[str, ...]

    @classmethod
    def by_instance(cls, observed: ObservedPool) -> dict[str, datetime]:
        """The earliest time counts."""
        latest_first = (each for each in reversed(cls.read(observed.notes)) if each.uid == observed.uid)
        since = {end: each.since for each in latest_first for end in each.instances}
        return {each.id: since[each.id[-_ID_DIGITS:]] for each in observed.instances if each.id[-_ID_DIGITS:] in since}

    @classmethod
    def of(cls, observed: ObservedPool, since: Mapping[str, datetime]) -> list[Self]:
        by_time: dict[datetime, list[str]] = {}
        for id, time in sorted(since.items()):
            by_time.setdefault(time, []).append(id[-_ID_DIGITS:])
        return [cls(observed.uid, time, tuple(ends)) for time, ends in by_time.items()]


class Nodeless(_Since, frozen=True):
    """They should have a Node, and have none."""

    formats = ("nodeless {uid} {since} {instances}",)


class Draining(_Since, frozen=True):
    """A copy of what their Nodes say, since those can lose it."""

    formats = ("draining {uid} {since} {instances}",)


class NodeDeleted(_Since, frozen=True):
    """Their Nodes were deleted during their drains."""

    formats = ("node-deleted {uid} {since} {instances}",)


class Retiring(_Dated, frozen=True):
    """EC2 has scheduled this host's retirement."""

    formats = ("retiring {host} {at}",)
    identified_by = ("host",)

    host: str
    at: _Time


class InZone(Note, frozen=True):
    """This many of the replicas belong in this zone, whether or not their instances exist at the moment."""

    formats = ("zone {zone} {count}",)
    identified_by = ("zone",)

    zone: str
    count: int

    @classmethod
    def layout(cls, notes: Iterable[str]) -> Counter[str]:
        return +Counter({each.zone: each.count for each in cls.read(notes)})


class AtSize(Note, frozen=True):
    """When the pool last had this many replicas, this many of them were in this zone."""

    formats = ("at-size {size} {zone} {count}",)
    identified_by = ("size", "zone")

    size: int
    zone: str
    count: int


class NoRoom(_Dated, frozen=True):
    """This zone has had no room for a replacement since then."""

    formats = ("no-room {zone} {filled} {since}",)

    zone: str
    filled: int
    """How many of its instances needed no replacement. The note holds only while that stays so."""
    since: _Time


class ZoneLeft(Note, frozen=True):
    """Under this generation of the spec, replacements left a zone that had this many instances."""

    formats = ("left {zone} {generation} {had}",)
    identified_by = ("zone",)

    zone: str
    generation: int
    had: int


class Streak(_Dated, frozen=True):
    """Attempts in a row that came to nothing. An edit to the spec or the launch settings ends it."""

    spec: str
    length: int = 0
    last: _Time = _NEVER

    @classmethod
    def of(cls, observed: ObservedPool, settings: str) -> Self:
        spec = f"{observed.generation}-{settings}"
        return max([cls(spec), *(each for each in cls.read(observed.notes) if each.spec == spec)])

    def extended(self, failed: Iterable[datetime], now: datetime) -> Self:
        """`failed` has the start of each machine that is being given up. Only one newer than the streak adds to it."""
        newest = max(failed, default=self.last)
        return type(self)(self.spec, self.length + 1, max(now, newest)) if newest > self.last else self


class Unjoined(Streak, frozen=True):
    """Replacements that were given up."""

    formats = ("unjoined {spec} {length} {last}",)


class Unused(Streak, frozen=True):
    """Hosts that were released because launches on them failed."""

    formats = ("unused {spec} {length} {last}",)


def accounts(notes: Collection[str]) -> list[str]:
    return [each.name for each in Account.read(notes)]


def matched_subnets(observed: ObservedPool, desired: ResolvedPool) -> set[SubnetMatch]:
    """Each filter of the spec with the subnets that it matches, or that it once matched and that are still in use."""
    references, refs = desired.pool.aws.subnets, desired.refs
    filters = {at: requests.digest(each.model_dump())[:8] for at, each in enumerate(references) if each.filters}
    in_use = {each.subnet for each in observed.instances if not each.terminating}
    earlier = SubnetMatch.read(observed.notes)
    if refs and not SubnetsKnown.read(observed.notes):
        # The journal is new, so nothing shows that the spec has changed since these instances were launched.
        unmatched = in_use - {subnet.id for subnet in refs.subnets}
        earlier = [SubnetMatch(each, id) for each in filters.values() for id in unmatched]
    present = {SubnetMatch(filters[at], id) for at, id in (refs.matches if refs else ()) if at in filters}
    return present | {each for each in earlier if each.filter in filters.values() and each.subnet in in_use}


def of_subnets(observed: ObservedPool, desired: ResolvedPool) -> list[Note]:
    known = [SubnetsKnown()] if desired.refs else SubnetsKnown.read(observed.notes)
    return [*known, *matched_subnets(observed, desired)]


def without_nodeless(observed: ObservedPool) -> list[str]:
    return [text for text in observed.notes if not Nodeless.read([text])]
