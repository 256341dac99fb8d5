"""Which Lease a process contends for, and when it must not.

Processes that were given the same shard contend for one Lease. One with another shard has a Lease of its own, and so
must stay out of the way by itself: it stands by while a Lease in the installed operator's namespace is in use for some
of the same owners. The installed operator's own shards give way only to an unsharded one.
"""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from time import monotonic

import msgspec
import structlog

from reconciler.api.settings import Settings
from reconciler.kube.client import Client
from reconciler.kube.kinds import Kind, KindName, Object, ObjectKey
from reconciler.kube.selectors import Selector

LEASE = "coordination.k8s.io/v1/Lease"
NAME_LABEL = "app.kubernetes.io/name"
SHARD = "reconciler.dev/shard"

_LEASES = Kind(KindName.parse(LEASE), "leases", True)
_BINDING = Kind(KindName.parse("rbac.authorization.k8s.io/v1/ClusterRoleBinding"), "clusterrolebindings", False)
# Time for one of a Lease's own standbys to take it over.
_TAKEOVER_SECONDS = 5.0
# Clocks need not agree, but nobody is waited for whose last renewal looks this old.
_LONG_AGO = timedelta(minutes=10)

log = structlog.get_logger()


async def installed_namespace(client: Client, operator: str) -> str:
    """Where the operator is installed, by whichever tool, as its ClusterRoleBinding says. Empty if it is not."""
    binding = await client.get(_BINDING, operator)
    if not binding or binding["metadata"].get("labels", {}).get(NAME_LABEL) != operator:
        return ""
    accounts = (each for each in binding.get("subjects", ()) if each["kind"] == "ServiceAccount")
    return next((each["namespace"] for each in accounts if each["name"] == operator), "")


class Shard(msgspec.Struct, frozen=True, omit_defaults=True):
    """An empty field stands for all. This is a stored format."""

    namespaces: tuple[str, ...] = ()
    selector: str = ""
    controllers: tuple[str, ...] = ()

    def may_overlap(self, other: "Shard") -> bool:
        pairs = ((self.namespaces, other.namespaces), (self.controllers, other.controllers))
        if any(ours and theirs and {*ours}.isdisjoint(theirs) for ours, theirs in pairs):
            return False
        return not Selector.parse(self.selector).excludes(Selector.parse(other.selector))


class Activity:
    """Which Leases are in use, by this process's clock."""

    def __init__(self) -> None:
        self._seen: dict[str, tuple[Object, float]] = {}

    def is_in_use(self, lease: Object, now: float, margin: float = 0.0) -> bool:
        """A Lease counts for `margin` seconds more once it has been seen to be released, or to expire."""
        uid, spec = lease["metadata"]["uid"], lease.get("spec") or {}
        if uid not in self._seen:
            renewed = spec.get("holderIdentity") and spec.get("renewTime")
            is_recent = renewed and datetime.now(UTC) - datetime.fromisoformat(renewed) < _LONG_AGO
            self._seen[uid] = spec, now if is_recent else float("-inf")
        elif spec != self._seen[uid][0]:
            self._seen[uid] = spec, now
        lasts: float = spec.get("leaseDurationSeconds", 0) if spec.get("holderIdentity") else 0
        return now < self._seen[uid][1] + lasts + margin


class LeaseFinder:
    def __init__(self, client: Client, operator: str, controllers: Sequence[str], settings: Settings) -> None:
        """`controllers` is empty if all of them run."""
        self._shard = Shard(tuple(filter(None, settings.namespaces)), settings.selector, tuple(sorted(controllers)))
        owners = (",".join(settings.namespaces), Selector.parse(settings.selector).canonical)
        shard = (*owners, ",".join(sorted(controllers)))
        name = operator + ("-" + hashlib.sha256("\n".join(shard).encode()).hexdigest()[:10] if any(shard) else "")
        self._pod_namespace = client.connection.namespace if client.connection.in_cluster else ""
        # Two people's contexts may name different namespaces, and their processes must still meet at one Lease.
        usual = settings.leader_election_namespace or settings.namespaces[0] or self._pod_namespace or "default"
        self.usual = ObjectKey(usual, name)
        """The Lease, unless the operator is installed."""
        self.annotations = {SHARD: msgspec.json.encode(self._shard).decode()}
        """For the Lease, so that processes with other shards can tell whether they overlap."""
        self._client, self._operator = client, operator
        self._is_fixed = bool(settings.leader_election_namespace)
        self._rights: dict[tuple[str, Kind, str], bool] = {}
        self._activity = Activity()
        self._rival = ""
        self._is_installed = False

    async def locate(self) -> ObjectKey:
        return self.usual if self._is_fixed else await self._lease(await self._home())

    async def find(self) -> ObjectKey | None:
        """None while this process must stand by. Ask before each renewal, since the operator may be installed later."""
        if self._is_fixed:
            return self.usual
        home = await self._home()
        lease = await self._lease(home)
        rivals = [each for each in await self._overlapping(home) if (home, each["metadata"]["name"]) != lease]
        in_use = [each for each in rivals if self._activity.is_in_use(each, monotonic(), _TAKEOVER_SECONDS)]
        rival = f"{home}/{in_use[0]['metadata']['name']}" if in_use else ""
        if rival and rival != self._rival:
            log.warning("the installed operator serves the same owners, so this process stands by", lease=rival)
        self._rival = rival
        return None if rival else lease

    async def is_vacant(self) -> bool:
        """Whether no process leads, so that this one is about to."""
        if not (key := await self.find()):
            return False
        lease = await self._client.get(_LEASES, key.name, key.namespace)
        return not lease or not self._activity.is_in_use(lease, monotonic())

    async def _home(self) -> str:
        """Where the operator is installed. Empty if it is not, or if this process may not know."""
        if self._is_installed:
            return self._pod_namespace
        if await self._may("get", _BINDING, name=self._operator):
            home = await installed_namespace(self._client, self._operator)
            self._is_installed = bool(home) and home == self._pod_namespace
            # An unsharded process that may not use the installed Lease is told so. A shard may have no use for it.
            is_usable = not home or self.usual.name == self._operator or await self._may("get", _LEASES, home)
            return home if is_usable else ""
        guess, names = f"{self._operator}-system", dict.fromkeys([self.usual.name, self._operator])
        if await self._may("get", _LEASES, guess):
            return guess if any([await self._client.get(_LEASES, name, guess) for name in names]) else ""
        return ""

    async def _lease(self, home: str) -> ObjectKey:
        name = self.usual.name
        if home and (name == self._operator or await self._client.get(_LEASES, name, home)):
            return ObjectKey(home, name)
        # The installed operator's role allows Leases in its own namespace alone, whichever namespaces it serves.
        own = home or self._pod_namespace
        if own not in ("", self.usual.namespace) and not await self._may("create", _LEASES, self.usual.namespace):
            return ObjectKey(own, name)
        return self.usual

    async def _overlapping(self, home: str) -> list[Object]:
        if not home:
            return []
        if home != self._pod_namespace and await self._may("list", _LEASES, home):
            return [each for each in await self._client.list(_LEASES, home) if self._overlaps(each)]
        unsharded = self.usual.name != self._operator and await self._client.get(_LEASES, self._operator, home)
        return [unsharded] if unsharded else []

    def _overlaps(self, lease: Object) -> bool:
        name: str = lease["metadata"]["name"]
        if name.rpartition("-")[0] == self._operator:
            with suppress(KeyError, ValueError):
                return self._shard.may_overlap(msgspec.json.decode(lease["metadata"]["annotations"][SHARD], type=Shard))
        return name == self._operator

    async def _may(self, verb: str, kind: Kind, namespace: str = "", name: str = "") -> bool:
        """Asked first, since a 403 at every start would look like a fault to whoever watches for them."""
        if (key := (verb, kind, namespace)) not in self._rights:
            asked = {"verb": verb, "group": kind.name.group, "resource": kind.plural, "namespace": namespace}
            review = {"apiVersion": "authorization.k8s.io/v1", "kind": "SelfSubjectAccessReview", "metadata": {}}
            spec = {"resourceAttributes": asked | {"name": name}}
            self._rights[key] = (await self._client.create(review | {"spec": spec}, dry_run=True))["status"]["allowed"]
        return self._rights[key]
