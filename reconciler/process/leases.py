"""Which Lease a process contends for."""

import hashlib
from collections.abc import Sequence
from contextlib import suppress

from reconciler.api.settings import Settings
from reconciler.kube.client import Client
from reconciler.kube.errors import Forbidden
from reconciler.kube.kinds import Kind, KindName, ObjectKey
from reconciler.kube.selectors import Selector

LEASE = "coordination.k8s.io/v1/Lease"
NAME_LABEL = "app.kubernetes.io/name"

_BINDING = Kind(KindName.parse("rbac.authorization.k8s.io/v1/ClusterRoleBinding"), "clusterrolebindings", False)


async def installed_namespace(client: Client, operator: str) -> str:
    """Where the operator is installed, by whichever tool, as its ClusterRoleBinding says. Empty if it is not."""
    binding = await client.get(_BINDING, operator)
    if not binding or binding["metadata"].get("labels", {}).get(NAME_LABEL) != operator:
        return ""
    accounts = (each for each in binding.get("subjects", ()) if each["kind"] == "ServiceAccount")
    return next((each["namespace"] for each in accounts if each["name"] == operator), "")


class LeaseFinder:
    """Processes contend for one Lease when they were given the same shard of the work."""

    def __init__(self, client: Client, operator: str, controllers: Sequence[str], settings: Settings) -> None:
        """`controllers` is empty if all of them run."""
        owners = (",".join(settings.namespaces), Selector.parse(settings.selector).canonical)
        shard = (*owners, ",".join(sorted(controllers)))
        name = operator + ("-" + hashlib.sha256("\n".join(shard).encode()).hexdigest()[:10] if any(shard) else "")
        # Two people's contexts may name different namespaces, and their processes must still meet at one Lease.
        home = client.connection.namespace if client.connection.in_cluster else "default"
        self.usual = ObjectKey(settings.leader_election_namespace or settings.namespaces[0] or home, name)
        """The Lease, unless the operator is installed."""
        self._client, self._operator = client, operator
        # Nothing but the Lease keeps two processes apart that serve the same owners with different controllers.
        self._names = [name] if any(owners) else list(dict.fromkeys([name, operator]))
        self._settled = self.usual if settings.leader_election_namespace else None

    async def find(self) -> ObjectKey:
        """Ask before each renewal, since the operator may be installed while this process runs."""
        if self._settled:
            return self._settled
        try:
            home = await installed_namespace(self._client, self._operator)
        except Forbidden:
            self._settled = await self._existing(f"{self._operator}-system") or self.usual
            return self._settled
        if not home:
            return self.usual
        if self.usual.name == self._operator:
            return ObjectKey(home, self._operator)
        return await self._existing(home) or self.usual

    async def _existing(self, namespace: str) -> ObjectKey | None:
        for name in self._names:
            with suppress(Forbidden):
                if await self._client.get(LEASE, name, namespace):
                    return ObjectKey(namespace, name)
        return None
