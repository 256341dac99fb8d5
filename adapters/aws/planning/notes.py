"""What a pool keeps in its journal because neither EC2 nor the cluster could tell it again. This is a stored format.

    account ACCOUNT/CLUSTER-ID          where the machines are; a pool that has this has started there
    subnets known                       the subnets have been looked up since the journal was begun
    subnet FILTER SUBNET                a filter of the spec has matched this subnet
    nodeless UID TIME INSTANCE...       these instances have had no Node since then
    retiring HOST TIME                  EC2 has scheduled this host's retirement
    unjoined SPEC COUNT TIME            so many replacements in a row were given up
    unused SPEC COUNT TIME              so many times in a row, a host was released because launches on it failed

Anyone who can edit the pool can edit its notes, so one that cannot be read is ignored.
"""

from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import NamedTuple

from adapters.aws.planning import requests
from adapters.aws.state import ObservedPool, ResolvedPool

HAND_OVER = "reconciler.dev/aws-account"
"""The annotation with which a person says what the account note is to be."""
UNJOINED, UNUSED = "unjoined", "unused"
_SUBNETS_KNOWN = "subnets known"

# The end of an id is enough to tell a pool's instances apart, and keeps 10,000 within the limit on annotations.
_ID_DIGITS = 8


def accounts(notes: Collection[str]) -> list[str]:
    return sorted(" ".join(rest) for rest in _read(notes, "account"))


def of_account(observed: ObservedPool) -> set[str]:
    return {f"account {observed.account}"}


def matched_subnets(observed: ObservedPool, desired: ResolvedPool) -> set[tuple[str, str]]:
    """Each filter of the spec with the subnets that it matches, or that it once matched and that are still in use."""
    references, refs = desired.pool.aws.subnets, desired.refs
    filters = {at: requests.digest(each.model_dump())[:8] for at, each in enumerate(references) if each.filters}
    in_use = {each.subnet for each in observed.instances if not each.terminating}
    earlier = {(rest[0], rest[1]) for rest in _read(observed.notes, "subnet") if len(rest) == 2}
    if refs and _SUBNETS_KNOWN not in observed.notes:
        # The journal is new, so nothing shows that the spec has changed since these instances were launched.
        earlier = {(each, id) for each in filters.values() for id in in_use - {subnet.id for subnet in refs.subnets}}
    present = {(filters[at], id) for at, id in (refs.matches if refs else ()) if at in filters}
    return present | {(each, id) for each, id in earlier if each in filters.values() and id in in_use}


def of_subnets(observed: ObservedPool, desired: ResolvedPool) -> set[str]:
    known = {_SUBNETS_KNOWN} if desired.refs or _SUBNETS_KNOWN in observed.notes else set()
    return known | {f"subnet {each} {id}" for each, id in matched_subnets(observed, desired)}


def nodeless_since(observed: ObservedPool) -> dict[str, datetime]:
    """By instance id. A pool that is restored from a backup has a new UID, and starts the count again."""
    since: dict[str, datetime] = {}
    for time, *ends in sorted(_read(observed.notes, "nodeless", observed.uid)):
        with suppress(ValueError, OverflowError):
            since = dict.fromkeys(ends, _time(time)) | since
    return {each.id: since[each.id[-_ID_DIGITS:]] for each in observed.instances if each.id[-_ID_DIGITS:] in since}


def of_nodeless(observed: ObservedPool, since: Mapping[str, datetime]) -> set[str]:
    by_time: dict[datetime, list[str]] = {}
    for id, time in sorted(since.items()):
        by_time.setdefault(time, []).append(id[-_ID_DIGITS:])
    return {" ".join(("nodeless", observed.uid, time.isoformat(), *ends)) for time, ends in by_time.items()}


def without_nodeless(observed: ObservedPool) -> set[str]:
    return {note for note in observed.notes if not note.startswith("nodeless ")}


def retiring(observed: ObservedPool) -> dict[str, datetime]:
    dates = {}
    for rest in sorted(_read(observed.notes, "retiring")):
        with suppress(ValueError, IndexError, OverflowError):
            dates[rest[0]] = _time(rest[1])
    return dates


def of_retiring(dates: Mapping[str, datetime]) -> set[str]:
    return {f"retiring {host} {time.isoformat()}" for host, time in dates.items()}


class Streak(NamedTuple):
    """Attempts in a row that came to nothing. An edit to the spec or the launch settings ends it."""

    topic: str
    spec: str
    length: int = 0
    last: datetime = datetime.min.replace(tzinfo=UTC)

    @classmethod
    def read(cls, observed: ObservedPool, topic: str, settings: str) -> "Streak":
        spec = f"{observed.generation}-{settings}"
        found = [cls(topic, spec)]
        for rest in _read(observed.notes, topic, spec):
            with suppress(ValueError, IndexError, OverflowError):
                found.append(cls(topic, spec, int(rest[0]), _time(rest[1])))
        return max(found)

    def extended(self, failed: Iterable[datetime], now: datetime) -> "Streak":
        """`failed` has the start of each machine that is being given up. Only one newer than the streak adds to it."""
        newest = max(failed, default=self.last)
        return self._replace(length=self.length + 1, last=max(now, newest)) if newest > self.last else self

    @property
    def notes(self) -> set[str]:
        return {f"{self.topic} {self.spec} {self.length} {self.last.isoformat()}"} if self.length else set()


def _read(notes: Collection[str], *start: str) -> list[list[str]]:
    """The remaining words of each note that starts with these."""
    prefix = " ".join(start) + " "
    return [note.removeprefix(prefix).split(" ") for note in notes if note.startswith(prefix)]


def _time(text: str) -> datetime:
    time = datetime.fromisoformat(text).astimezone(UTC)
    if time.year > 9000:
        raise ValueError("no deadline could be added to this")
    return time
