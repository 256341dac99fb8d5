"""Keeping the certificate's Secret, the configurations and the CRDs' bundles current.

Guarantees: each renewal starts from what the server has, and each write has a precondition. So replicas that start
together agree, and a kill or a late write undoes nothing.
Assumptions: every API server sees a changed bundle within two renewals, and every replica a changed Secret within six.
"""

import base64
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from time import monotonic

import structlog

from reconciler.kube.client import Client
from reconciler.kube.errors import ConfigurationError, Forbidden
from reconciler.kube.kinds import Object
from reconciler.kube.patches import merge_patch, without_nulls
from reconciler.webhooks import certificates, configurations
from reconciler.webhooks.certificates import Certificates, Pair, Timing
from reconciler.webhooks.configurations import LABEL, MUTATING, VALIDATING, Endpoint
from reconciler.webhooks.hooks import Hooks
from reconciler.webhooks.migration import CRD

log = structlog.get_logger()


@dataclass
class Registration:
    client: Client
    served: Sequence[Hooks]
    endpoint: Endpoint
    hosts: Collection[str]
    home: str
    """The namespace in which the operator runs, or would."""
    namespaces: Sequence[str]
    timing: Timing
    load: Callable[[Pair], None]
    _loaded: Certificates | None = None
    _published_since: float | None = None

    async def renew(self, *, may_configure: bool) -> None:
        """Raises `KubeError`, with `Conflict` if another replica was quicker."""
        since, self._published_since = self._published_since, None
        before, current = self._loaded, await self._keep_secret(0 if since is None else monotonic() - since)
        self._serve(current)
        bundle = base64.b64encode(current.bundle).decode()
        if not may_configure:
            return
        # Conversion first: a validating webhook is asked in one version, whichever was written.
        written = [await self._keep_crd(each, bundle) for each in self.served if each.versions]
        written += [await self._keep_configuration(kind, bundle) for kind in (MUTATING, VALIDATING)]
        self._published_since = since if since is not None and before == current and not any(written) else monotonic()

    async def follow(self) -> None:
        """Serve the certificate that another process keeps, and write nothing."""
        self._published_since = None
        if stored := (await self._read_secret())[1]:
            self._serve(stored)

    def _serve(self, current: Certificates) -> None:
        if not self._loaded or self._loaded.serving != current.serving:
            self.load(current.serving)
        self._loaded = current

    async def _read_secret(self) -> tuple[Object | None, Certificates | None]:
        name = configurations.object_name(self.endpoint.operator)
        live = await self.client.get("v1/Secret", name, self.endpoint.namespace)
        return live, Certificates.read(live.get("data") or {}) if live else None

    async def _keep_secret(self, published_for: float) -> Certificates:
        name, namespace = configurations.object_name(self.endpoint.operator), self.endpoint.namespace
        live, stored = await self._read_secret()
        published_for = published_for if stored == self._loaded else 0
        wanted = certificates.advance(stored, self._loaded, self.hosts, datetime.now(UTC), self.timing, published_for)
        if wanted != stored:
            await self._write("v1/Secret", name, namespace, live, {"type": "kubernetes.io/tls", "data": wanted.data()})
            log.info("the webhooks' certificates changed", secret=f"{namespace}/{name}")
        return wanted

    async def _keep_configuration(self, kind: str, bundle: str) -> bool:
        operator = self.endpoint.operator
        name = configurations.configuration_name(operator, self.namespaces)
        wanted = configurations.webhooks(kind, self.served, self.endpoint, bundle, self.home, self.namespaces)
        live = await self.client.get(kind, name)
        if wanted == (live or {}).get("webhooks", []):
            return False
        if wanted:
            await self._write(kind, name, "", live, {"webhooks": wanted}, await self._owner_references())
        elif live:
            await self.client.delete(kind, name, uid=live["metadata"]["uid"])
        return True

    async def _owner_references(self) -> list[Object]:
        """Whatever tool removes the installed role thereby removes a configuration that nothing would answer for."""
        head = {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole"}
        name = configurations.object_name(self.endpoint.operator)
        with suppress(Forbidden):
            if role := await self.client.get(f"{head['apiVersion']}/ClusterRole", name):
                return [head | {"name": name, "uid": role["metadata"]["uid"]}]
        return []

    async def _keep_crd(self, hooks: Hooks, bundle: str) -> bool:
        live = await self.client.get(CRD, hooks.resource)
        if not live or hooks.kind.name.version not in (each["name"] for each in live["spec"]["versions"]):
            raise ConfigurationError(
                f"this cluster does not serve {hooks.kind.name}; run `install --install-scope crds`"
            )
        wanted = self.endpoint.conversion(hooks)
        wanted["webhook"]["clientConfig"]["caBundle"] = bundle
        if patch := merge_patch(live["spec"].get("conversion", {}), wanted):
            metadata = {"resourceVersion": live["metadata"]["resourceVersion"]}
            await self.client.patch(CRD, hooks.resource, "", {"metadata": metadata, "spec": {"conversion": patch}})
        return bool(patch)

    async def _write(
        self, kind: str, name: str, namespace: str, live: Object | None, fields: Object, owners: Sequence[Object] = ()
    ) -> None:
        metadata: Object = {
            "labels": {LABEL: self.endpoint.operator},
            **({"ownerReferences": owners} if owners else {}),
        }
        if live:
            metadata["resourceVersion"] = live["metadata"]["resourceVersion"]
            await self.client.patch(kind, name, namespace, {**fields, "type": live.get("type"), "metadata": metadata})
        else:
            # An apply, which RBAC can allow by name. At this resource version it only ever creates.
            api_version, _, kind = kind.rpartition("/")
            metadata |= {"name": name, "resourceVersion": "1", **({"namespace": namespace} if namespace else {})}
            await self.client.apply(
                {"apiVersion": api_version, "kind": kind, "metadata": metadata, **without_nulls(fields)}
            )
