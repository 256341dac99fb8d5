"""The kubelets of simulated instances.

A real kubelet registers its Node once and never deletes it. A simulated one writes only when its instance starts or
stops running, so a test may break or delete a Node without the change being undone.
"""

import sys
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from pathlib import Path

import anyio

from adapters.aws.simulator.model.region import Region
from adapters.aws.simulator.model.resources import Instance
from reconciler import ApiError, Client, KubeError, Object

_POLL_SECONDS = 0.1
_RETRY_SECONDS = 1


class Kubelets:
    def __init__(self, regions: Callable[[], list[Region]]) -> None:
        self._regions = regions
        self._reported: dict[Instance, bool] = {}
        self._writing = anyio.Semaphore(8)
        self._failed = False

    async def run(self, kubeconfig: Path) -> None:
        async with Client.connect(kubeconfig, field_manager="kubelet") as client:
            while True:
                self._failed = False
                async with anyio.create_task_group() as tasks:
                    for instance, ready in list(self._changes()):
                        tasks.start_soon(self._report, client, instance, ready)
                await anyio.sleep(_RETRY_SECONDS if self._failed else _POLL_SECONDS)

    def _changes(self) -> Iterator[tuple[Instance, bool]]:
        for region in self._regions():
            region.tick()
            switches, now = region.switches, region.now
            for instance in region.every(Instance):
                running = instance.state(now) == "running"
                if instance in self._reported:
                    if self._reported[instance] != running:
                        yield instance, running
                elif running and switches.register_nodes and now >= instance.status.since(now) + switches.node_delay:
                    yield instance, True

    async def _report(self, client: Client, instance: Instance, ready: bool) -> None:
        async with self._writing:
            try:
                if instance in self._reported:
                    status = {"status": {"conditions": [_condition(ready)]}}
                    await client.patch("v1/Node", instance.dns_name, "", status, subresource="status")
                else:
                    await client.create(_node(instance))
            except KubeError as error:
                # The Node is gone, or an earlier create whose reply was lost made it.
                expected = 404 if instance in self._reported else 409
                if not (isinstance(error, ApiError) and error.code == expected):
                    print(f"Node {instance.dns_name} will be tried again: {error}", file=sys.stderr, flush=True)
                    self._failed = True
                    return
        self._reported[instance] = ready


def _condition(ready: bool) -> Object:
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    return {
        "type": "Ready",
        "status": str(ready),
        "reason": "KubeletReady" if ready else "KubeletNotReady",
        "lastHeartbeatTime": now,
        "lastTransitionTime": now,
    }


def _node(instance: Instance) -> Object:
    labels = {
        "kubernetes.io/hostname": instance.dns_name,
        "kubernetes.io/os": "linux",
        "kubernetes.io/arch": "amd64" if instance.launch.image.architecture == "x86_64" else "arm64",
        "node.kubernetes.io/instance-type": instance.launch.type.name,
        "topology.kubernetes.io/region": instance.region,
        "topology.kubernetes.io/zone": instance.zone,
    }
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": instance.dns_name, "labels": labels},
        "spec": {"providerID": f"aws:///{instance.zone}/{instance.id}"},
        "status": {"conditions": [_condition(True)]},
    }
