"""The clusters that pools' Nodes are in: the operator's own, and others through a kubeconfig in a Secret.

Each other cluster has one task, which holds its connection and its Node watch, and which all its pools share. A
reconcile waits for it only briefly, so a cluster that does not answer holds no worker.
"""

import base64
import contextvars
import itertools
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import anyio
from anyio.abc import TaskGroup

from adapters.aws.planning.conditions import VALIDATION_FAILED
from adapters.aws.pool.nodes import Nodes
from adapters.aws.pool.replies import in_own_words, log_in_full
from adapters.aws.state import Node
from reconciler import AddressRefused, ConfigurationError, ReconcileError, Runtime, Scope, Verdict

FIELD = "spec.nodeRegistration.kubeconfigSecretRef"

_FIRST_ANSWER_SECONDS = 3.0
_PROBE_SECONDS, _PROBES_PER_REVIEW = 10.0, 6
_RETRY_SECONDS = 3.0


class Unreadable(NamedTuple):
    """Why a cluster's Nodes are not known."""

    verdict: Verdict
    unusable: bool = False
    """The Secret is missing, or holds no kubeconfig that could work."""


_UNANSWERED = Unreadable(Verdict(None, message=f"{FIELD}: the cluster has not answered yet"))


@dataclass
class _Remote:
    state: Nodes | Unreadable = _UNANSWERED
    answered: anyio.Event = field(default_factory=anyio.Event)
    lifetime: anyio.CancelScope = field(default_factory=anyio.CancelScope)


class Clusters:
    def __init__(
        self,
        runtime: Runtime,
        tasks: TaskGroup,
        node_changed: Callable[[str], None],
        wake: Callable[[str], None],
        allowed_addresses: Sequence[str],
    ) -> None:
        """`node_changed` is called with an instance id, and `wake` with an owner's identity."""
        self._runtime, self._tasks, self._node_changed, self._wake = runtime, tasks, node_changed, wake
        self._allowed_addresses = allowed_addresses
        self._own = Nodes(runtime, node_changed)
        self._remotes: dict[bytes, _Remote] = {}
        self._kubeconfigs: dict[str, bytes] = {}
        """By owner."""

    async def nodes_for(self, scope: Scope, secret: tuple[str, str] | None) -> Nodes | Unreadable:
        """The Nodes of a pool's cluster, or why they are not known."""
        self._kubeconfigs.pop(scope.owner.identity, None)
        if secret is None:
            return self._own
        (name, key), secrets = secret, await self._runtime.client.kind("v1/Secret")
        found = await scope.reader.get(secrets, secrets.key(scope.owner.key.namespace, name))
        if found is None or key not in found.get("data", {}):
            problem = f"Secret {name} has no key {key}" if found else f"there is no Secret {name}"
            return Unreadable(Verdict(False, VALIDATION_FAILED, f"{FIELD}: {problem}"), unusable=True)
        kubeconfig = self._kubeconfigs[scope.owner.identity] = base64.b64decode(found["data"][key])
        if not (remote := self._remotes.get(kubeconfig)):
            remote = self._remotes[kubeconfig] = _Remote()
            # The task serves every pool, so it must not inherit the context of the reconcile that started it.
            contextvars.Context().run(self._tasks.start_soon, self._hold, kubeconfig, remote)
        with scope.clock.timeout(_FIRST_ANSWER_SECONDS):
            await remote.answered.wait()
        return remote.state

    def keep_for(self, owners: Collection[str]) -> None:
        """Close the connections that none of these owners uses."""
        self._kubeconfigs = {owner: each for owner, each in self._kubeconfigs.items() if owner in owners}
        for unused in self._remotes.keys() - self._kubeconfigs.values():
            self._remotes.pop(unused).lifetime.cancel()

    async def _hold(self, kubeconfig: bytes, remote: _Remote) -> None:
        def become(state: Nodes | Unreadable) -> None:
            changed, remote.state = state != remote.state, state
            remote.answered.set()
            for owner in (owner for owner, each in self._kubeconfigs.items() if changed and each == kubeconfig):
                self._wake(owner)

        with remote.lifetime:
            while True:
                try:
                    async with self._runtime.in_cluster(kubeconfig, self._allowed_addresses) as runtime:
                        nodes = Nodes(runtime, self._node_changed, remote=True)
                        # A watch that has lost its server only looks quiet, so the server is asked something too.
                        for probe in itertools.count():
                            if not probe % _PROBES_PER_REVIEW and (missing := await nodes.missing_rights()):
                                raise ReconcileError(f"its user may not {', '.join(missing)}")
                            await nodes.check()
                            become(nodes)
                            await self._runtime.clock.sleep(_PROBE_SECONDS)
                except Exception as error:
                    # The server is a tenant's. Whatever it answers must not end the operator.
                    if (state := _unreadable(error)) != remote.state:
                        log_in_full(error)
                    become(state)
                await self._runtime.clock.sleep(_RETRY_SECONDS)


async def read_nodes(
    nodes: Nodes, instances: Iterable[str], owner_digest: str, at_stake: Collection[str]
) -> dict[str, Node] | Unreadable:
    try:
        return await nodes.of(instances, owner_digest, at_stake)
    except Exception as error:
        if not nodes.remote:
            raise
        log_in_full(error)
        return _unreadable(error)


def _unreadable(error: Exception) -> Unreadable:
    while isinstance(error, ExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, AddressRefused):
        # The cluster may well be there, so its Nodes are not given up as they are for a broken Secret.
        advice = "an administrator can allow its IP address with the operator's --allow-kubeconfig-address"
        return Unreadable(Verdict(False, VALIDATION_FAILED, f"{FIELD}: {error}; {advice}"))
    if isinstance(error, ConfigurationError):
        return Unreadable(Verdict(False, VALIDATION_FAILED, f"{FIELD}: {error}"), unusable=True)
    return Unreadable(Verdict(None, message=f"{FIELD}: the Nodes cannot be read: {in_own_words(error)}"))
