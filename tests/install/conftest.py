import secrets

import pytest

from reconciler import Client
from reconciler.install.crds import install_crds
from reconciler.testing import FaultProxy
from tests.install.bench import Bench, delete_crd, remove_policies
from tests.install.cluster_api import DEFINITION, CapiOperator
from tests.install.sites import CRD, DEPLOYMENT
from tests.world import eventually


@pytest.fixture
async def admin(cluster):
    async with Client.connect(cluster.kubeconfig, field_manager="test") as client:
        yield client


@pytest.fixture
async def bench(cluster, admin, tmp_path):
    async with FaultProxy.for_kubeconfig(cluster.kubeconfig) as proxy:
        made = Bench(f"sites-{secrets.token_hex(4)}", admin, proxy, tmp_path)
        yield made
    # Every CRD and Pod left behind would slow the cluster for later tests.
    installed = (await made.installed()).values()
    for each in installed:
        if each["kind"] == "CustomResourceDefinition":
            await delete_crd(admin, each["metadata"]["name"])
    await remove_policies(admin, made.name)
    await admin.delete(DEPLOYMENT, made.name, made.namespace)


@pytest.fixture
async def capi(admin):
    """Makes the cluster one that serves ClusterAPI. The test plays that operator's part."""
    name = DEFINITION["metadata"]["name"]
    await install_crds(admin, [DEFINITION])
    yield CapiOperator(admin)
    await admin.delete(CRD, name)

    async def gone():
        admin.discovery.forget(DEFINITION["spec"]["group"])
        return not await admin.get(CRD, name) and not await admin.discovery.find(CapiOperator.KIND.name)

    await eventually(gone)
