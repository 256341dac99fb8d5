"""Which Lease a process contends for, and when it must not.

Processes that were given the same slice contend for one Lease. One with another slice has a Lease of its own, and so
must stay out of the way by itself: it stands by while the Lease of a slice that clashes with its own is in use. One
that was started by hand also stands by for any of the installed operator's slices that may have some of its owners.
"""

from collections.abc import Sequence
from time import monotonic

import anyio
import msgspec
import structlog

from reconciler.api.settings import Settings
from reconciler.kube.client import Client
from reconciler.kube.errors import ApiError
from reconciler.kube.kinds import Kind, KindName, ObjectKey
from reconciler.process.peers import LEASES, SLICE, Activity, Peers
from reconciler.process.retries import START_BACKOFF
from reconciler.process.slices import Slice

NAME_LABEL = "app.kubernetes.io/name"

_BINDING = Kind(KindName.parse("rbac.authorization.k8s.io/v1/ClusterRoleBinding"), "clusterrolebindings", False)

log = structlog.get_logger()


async def installed_namespace(client: Client, operator: str) -> str:
    """Where the operator is installed, by whichever tool, as its ClusterRoleBinding says. Empty if it is not."""
    binding = await client.get(_BINDING, operator)
    if not binding or binding["metadata"].get("labels", {}).get(NAME_LABEL) != operator:
        return ""
    accounts = (each for each in binding.get("subjects", ()) if each["kind"] == "ServiceAccount")
    return next((each["namespace"] for each in accounts if each["name"] == operator), "")


class LeaseFinder:
    def __init__(
        self, client: Client, operator: str, controllers: Sequence[str], settings: Settings, known: Sequence[str] = ()
    ) -> None:
        """`controllers` is empty if all of the `known` ones run."""
        self._slice = Slice(tuple(filter(None, settings.namespaces)), settings.selector, tuple(sorted(controllers)))
        self.peers = Peers(client, operator, self._slice, known)
        self._pod_namespace = client.connection.namespace if client.connection.in_cluster else ""
        # Two people's contexts may name different namespaces, and their processes must still meet at one Lease.
        usual = settings.leader_election_namespace or settings.namespaces[0] or self._pod_namespace or "default"
        self.usual = ObjectKey(usual, self._slice.lease_name(operator))
        """The Lease, unless the operator is installed."""
        self.annotations = {SLICE: msgspec.json.encode(self._slice).decode()}
        """For the Lease, so that processes with other slices can tell whether they overlap."""
        self._client, self._operator = client, operator
        self._is_fixed = bool(settings.leader_election_namespace)
        self._rights: dict[tuple[str, Kind, str], bool] = {}
        self._activity = Activity()
        self._rival: ObjectKey | None = None
        self._deferring_to = ""
        self._is_installed = False

    async def locate(self) -> ObjectKey:
        """For a process that is starting, which waits for a busy server."""
        failures = 0
        while True:
            try:
                return self.usual if self._is_fixed else await self._lease(await self._home())
            except ApiError as error:
                if not error.busy:
                    raise
                log.warning("cannot start yet", error=str(error))
            await anyio.sleep(START_BACKOFF.delay(failures := failures + 1))

    async def find(self) -> ObjectKey | None:
        """None while this process must stand by. Ask before each renewal, since the operator may be installed later."""
        home = "" if self._is_fixed else await self._home()
        lease = self.usual if self._is_fixed else await self._lease(home)
        is_by_hand = home not in ("", self._pod_namespace) and (
            lease.namespace != home or await self._may("create", LEASES, self.usual.namespace)
        )
        self._deferring_to = home if is_by_hand else ""
        await self.peers.read(await self._places(lease, home))
        rival = self.peers.rival(self._deferring_to)
        if rival and rival != self._rival:
            log.warning("a process with other flags serves the same owners, so this one stands by", lease=str(rival))
        self._rival = rival
        return None if rival else lease

    async def supersede(self, *, leaving: bool = False) -> None:
        await self.peers.supersede(self._deferring_to, leaving=leaving)

    async def is_vacant(self) -> bool:
        """Whether no process leads, so that this one is about to."""
        if not (key := await self.find()):
            return False
        lease = await self._client.get(LEASES, key.name, key.namespace)
        return not lease or not self._activity.is_in_use(lease, monotonic())

    async def _home(self) -> str:
        """Where the operator is installed. Empty if it is not, or if this process may not know."""
        if self._is_installed:
            return self._pod_namespace
        if await self._may("get", _BINDING, name=self._operator):
            home = await installed_namespace(self._client, self._operator)
            self._is_installed = bool(home) and home == self._pod_namespace
            # A process for all owners that may not use the installed Lease is told so. A slice may have no use for it.
            is_usable = not home or self.usual.name == self._operator or await self._may("get", LEASES, home)
            return home if is_usable else ""
        guess, names = f"{self._operator}-system", dict.fromkeys([self.usual.name, self._operator])
        if await self._may("get", LEASES, guess):
            return guess if any([await self._client.get(LEASES, name, guess) for name in names]) else ""
        return ""

    async def _lease(self, home: str) -> ObjectKey:
        name = self.usual.name
        if home and (name == self._operator or await self._client.get(LEASES, name, home)):
            return ObjectKey(home, name)
        # The installed operator's role allows Leases in its own namespace alone, whichever namespaces it serves.
        own = home or self._pod_namespace
        if own not in ("", self.usual.namespace) and not await self._may("create", LEASES, self.usual.namespace):
            return ObjectKey(own, name)
        return self.usual

    async def _places(self, lease: ObjectKey, home: str) -> dict[str, bool]:
        """Where the Leases of other slices may be, and whether they may be listed there."""
        if self._is_fixed:
            return {lease.namespace: await self._may("list", LEASES, lease.namespace)}
        # The installed operator does not look for processes that were started by hand: they look for it.
        if lease.namespace != home and not self._pod_namespace and await self._may("list", LEASES):
            return {"": True}
        places = {lease.namespace: await self._may("list", LEASES, lease.namespace)}
        if await self._may("get", LEASES, whole := home or self._pod_namespace or "default"):
            places[whole] = await self._may("list", LEASES, whole)
        return places | {each: True for each in self._slice.namespaces if await self._may("list", LEASES, each)}

    async def _may(self, verb: str, kind: Kind, namespace: str = "", name: str = "") -> bool:
        """Asked first, since a 403 at every start would look like a fault to whoever watches for them."""
        if (key := (verb, kind, namespace)) not in self._rights:
            asked = {"verb": verb, "group": kind.name.group, "resource": kind.plural, "namespace": namespace}
            review = {"apiVersion": "authorization.k8s.io/v1", "kind": "SelfSubjectAccessReview", "metadata": {}}
            spec = {"resourceAttributes": asked | {"name": name}}
            self._rights[key] = (await self._client.create(review | {"spec": spec}, dry_run=True))["status"]["allowed"]
        return self._rights[key]
