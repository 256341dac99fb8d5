import json

import pytest

from reconciler import Client
from reconciler.install.crds import crd_for, install_crds
from tests.fixtures.widgets import manifest
from tests.install.test_crds import Crew
from tests.world import condition, eventually

CREW, AUTOSCALER = "install.reconciler.dev/v1/Crew", "autoscaling/v2/HorizontalPodAutoscaler"


async def test_scale_has_replicas_and_a_selector_for_an_owner_with_no_spec(cluster, namespace):
    async with Client.connect(cluster.kubeconfig) as client:
        await install_crds(client, [crd_for(Crew)])
        await client.create(manifest(CREW, "a", namespace=namespace))
        await client.patch(CREW, "a", namespace, {"status": {"selector": "crew=a"}}, subresource="status")
    scale = json.loads(
        cluster.kubectl("get", f"--raw=/apis/install.reconciler.dev/v1/namespaces/{namespace}/crews/a/scale")
    )
    assert (scale["spec"]["replicas"], scale["status"]["selector"]) == (2, "crew=a")


@pytest.mark.slow
async def test_an_autoscaler_accepts_an_owner_that_leaves_replicas_out(cluster, namespace):
    async def reason():
        return condition(await client.get(AUTOSCALER, "a", namespace), "ScalingActive").get("reason")

    async with Client.connect(cluster.kubeconfig) as client:
        await install_crds(client, [crd_for(Crew)])
        await client.create(manifest(CREW, "a", namespace=namespace))
        await client.patch(CREW, "a", namespace, {"status": {"selector": "crew=a"}}, subresource="status")
        target = {"apiVersion": "install.reconciler.dev/v1", "kind": "Crew", "name": "a"}
        await client.create(
            manifest(AUTOSCALER, "a", namespace=namespace, spec={"scaleTargetRef": target, "maxReplicas": 5})
        )
        # It has read the scale and the selector. This cluster has no metrics to give it.
        assert await eventually(reason, 90) == "FailedGetResourceMetric"
        assert (await client.get(AUTOSCALER, "a", namespace))["status"]["currentReplicas"] == 2
        await client.delete(AUTOSCALER, "a", namespace)
